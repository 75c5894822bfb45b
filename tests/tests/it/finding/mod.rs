//! Finding sessions on a machine, searching them, and what they cost.

mod costs;
mod discovery;
mod search;

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Place, files_below};

/// Each agent, the folder of a home that its fixtures go into, and the variable that moves the start of that.
const FOLDERS: [(&str, &str, &str, &str); 7] = [
    ("claude-code", ".claude", "projects/-home-user-project", "CLAUDE_CONFIG_DIR"),
    ("codex", ".codex", "sessions/2026/12/31", "CODEX_HOME"),
    ("copilot", ".copilot", "session-state", "COPILOT_HOME"),
    ("gemini", "", ".gemini/tmp/project/chats", "GEMINI_CLI_HOME"),
    ("opencode", ".local/share", "opencode", "XDG_DATA_HOME"),
    ("pi", ".pi/agent", "sessions/--home-user-project--", "PI_CODING_AGENT_DIR"),
    ("qwen", ".qwen", "projects/-home-user-project", "QWEN_HOME"),
];

/// Copies a session that the real `agent` wrote, with a sub-agent if it has those, into `folder`.
fn install(place: &Place, agent: &str, folder: &Path) {
    let scenario = if agent == "pi" { "tools" } else { "sub-agent" };
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures/agents").join(agent).join(scenario);
    for file in files_below(&from) {
        place.write(folder.join(file.strip_prefix(&from).unwrap()), std::fs::read(&file).unwrap());
    }
}

/// A home with one session of each agent.
fn full_home() -> Place {
    let place = Place::new();
    FOLDERS.iter().for_each(|(agent, own, below, _)| install(&place, agent, &place.root().join(own).join(below)));
    place
}

/// A Claude Code session, in which each reply takes 100,000 tokens and gives 10,000.
#[derive(Clone)]
struct Transcript {
    id: String,
    cwd: String,
    lines: Vec<Value>,
}

impl Transcript {
    fn new(number: u32) -> Self {
        Self { id: id(number), cwd: "/elsewhere".into(), lines: Vec::new() }
    }

    /// A session that starts with a copy of this one's lines.
    fn fork(&self, number: u32) -> Self {
        Self { id: id(number), ..self.clone() }
    }

    fn line(mut self, time: &str, kind: &str, message: &Value) -> Self {
        let parent = self.lines.last().map(|line| line["uuid"].clone());
        self.lines
            .push(json!({"type": kind, "uuid": format!("{}-{}", self.id, self.lines.len()), "parentUuid": parent,
            "sessionId": self.id, "cwd": self.cwd, "timestamp": format!("{time}:00Z"), "message": message}));
        self
    }

    /// `time` is as in `2026-06-01T10:00`.
    fn turn(self, time: &str, model: &str, prompt: &str) -> Self {
        let reply = json!({"id": format!("{}{}", self.id, self.lines.len()), "role": "assistant", "model": model,
            "stop_reason": "end_turn", "content": [{"type": "text", "text": "Done."}],
            "usage": {"input_tokens": 100_000, "output_tokens": 10_000}});
        self.line(time, "user", &json!({"role": "user", "content": prompt})).line(time, "assistant", &reply)
    }

    fn failed_turn(self, time: &str) -> Self {
        let error = json!({"role": "assistant", "model": "<synthetic>", "content": [{"type": "text", "text": "API Error: 500"}]});
        let mut this =
            self.line(time, "user", &json!({"role": "user", "content": "Go."})).line(time, "assistant", &error);
        this.lines.last_mut().unwrap()["isApiErrorMessage"] = true.into();
        this
    }

    fn path(&self) -> String {
        format!("../.claude/projects/p/{}.jsonl", self.id)
    }

    fn save(self, place: &Place) -> Self {
        place.write(self.path(), self.lines.iter().map(|line| format!("{line}\n")).collect::<String>());
        self
    }
}

/// A turn of it costs $0.15.
const HAIKU: &str = "claude-haiku-4-5";

fn id(number: u32) -> String {
    format!("{number:08}-0000-4000-8000-000000000000")
}

/// The string `key` of each element of `list`.
fn column<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|element| element[key].as_str().unwrap()).collect()
}

/// What `command --json` prints. Its words have no spaces.
#[track_caller]
fn json_of(place: &Place, command: &str) -> Value {
    place.run(&Vec::from_iter(command.split(' ').chain(["--json"]))).exits(0).json()
}
