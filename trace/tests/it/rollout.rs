//! A builder of Codex rollouts, and short views of what is read from them.

use std::path::{Path, PathBuf};

use rollbook_trace::event::ItemKind;
use rollbook_trace::{Source, Stats, Trace};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::bounded::agreed;

/// A rollout in the making. Each line is stamped one second after the one before it.
#[derive(Clone)]
#[must_use]
pub(crate) struct Rollout {
    id: String,
    pub(crate) lines: Vec<Value>,
    second: i64,
    /// The next line's ordinal, in a paginated file.
    ordinal: Option<u64>,
    total_input: u64,
}

impl Rollout {
    /// A file as 0.144 writes it.
    pub(crate) fn legacy(id: &str) -> Self {
        Self::start(id, "0.144.6", None)
    }

    /// A file as 0.177 writes it, with ordinals and usage records.
    pub(crate) fn paginated(id: &str) -> Self {
        Self::start(id, "0.177.3", Some(0))
    }

    /// One of each.
    pub(crate) fn both() -> [Self; 2] {
        [Self::legacy("a"), Self::paginated("a")]
    }

    pub(crate) fn start(id: &str, version: &str, ordinal: Option<u64>) -> Self {
        Self { id: id.into(), lines: Vec::new(), second: 0, ordinal, total_input: 0 }.meta(version)
    }

    fn meta(self, version: &str) -> Self {
        let meta = json!({"id": self.id, "timestamp": self.time(), "cwd": "/shop", "cli_version": version});
        self.line("session_meta", meta)
    }

    /// A file that starts at this point of this one, in its format, and goes on from its token total.
    pub(crate) fn branch(&self, id: &str) -> Self {
        let version = self.lines[0]["payload"]["cli_version"].as_str().unwrap();
        Self { id: id.into(), lines: Vec::new(), ..self.clone() }.meta(version)
    }

    /// A paginated file whose history is this one so far, which it calls `base`.
    pub(crate) fn continued(&self, id: &str, base: &str) -> Self {
        self.branch(id).with("history_base", json!({"thread_id": base, "end_ordinal_exclusive": self.ordinal}))
    }

    /// Sets a member of the first line.
    pub(crate) fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.lines[0]["payload"][key] = value.into();
        self
    }

    pub(crate) fn child_of(self, parent: &str) -> Self {
        let spawn = json!({"parent_thread_id": parent, "depth": 1, "agent_nickname": "Ada"});
        self.with("source", json!({"subagent": {"thread_spawn": spawn}}))
    }

    pub(crate) fn copying(self, parent: &Self) -> Self {
        let copy = |this: Self, line: &Value| this.line(line["type"].as_str().unwrap(), line["payload"].clone());
        parent.lines.iter().fold(self, copy)
    }

    fn time(&self) -> String {
        jiff::Timestamp::from_second(1_800_000_000 + self.second).unwrap().to_string()
    }

    pub(crate) fn wait(self, seconds: i64) -> Self {
        Self { second: self.second + seconds, ..self }
    }

    pub(crate) fn line(mut self, kind: &str, payload: Value) -> Self {
        let mut line = json!({"timestamp": self.time(), "type": kind, "payload": payload});
        if let Some(ordinal) = &mut self.ordinal {
            line["ordinal"] = json!(ordinal);
            *ordinal += 1;
        }
        self.lines.push(line);
        self.wait(1)
    }

    pub(crate) fn event(self, kind: &str, mut fields: Value) -> Self {
        fields["type"] = kind.into();
        self.line("event_msg", fields)
    }

    pub(crate) fn item(self, item: Value) -> Self {
        self.line("response_item", item)
    }

    pub(crate) fn begin(self) -> Self {
        let turn = json!({"turn_id": format!("{}-{}", self.id, self.second), "model_context_window": 5000});
        self.event("task_started", turn).line("turn_context", json!({"model": "small", "cwd": "/shop"}))
    }

    pub(crate) fn user(self, text: &str) -> Self {
        self.item(message("user", text))
    }

    /// Starts a turn. The prompt is stored twice, as Codex stores it.
    pub(crate) fn prompt(self, text: &str) -> Self {
        self.begin().user(text).event("user_message", json!({"message": text}))
    }

    pub(crate) fn say(self, text: &str) -> Self {
        self.item(message("assistant", text))
    }

    pub(crate) fn call(self, id: &str, name: &str, arguments: Value) -> Self {
        self.item(json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string()}))
    }

    pub(crate) fn command(self, id: &str, cmd: &str) -> Self {
        self.call(id, "exec_command", json!({"cmd": cmd}))
    }

    pub(crate) fn output(self, id: &str, output: &str) -> Self {
        self.item(json!({"type": "function_call_output", "call_id": id, "output": output}))
    }

    /// The usage record of a response, in the formats that have one.
    pub(crate) fn record(self, input: u64) -> Self {
        let record = json!({"response_id": format!("{}-{}", self.id, self.second), "usage": usage(input)});
        if self.ordinal.is_some() { self.line("token_usage_record", record) } else { self }
    }

    /// A `token_count` whose total has grown by `input`.
    pub(crate) fn count(mut self, input: u64) -> Self {
        self.total_input += input;
        let total = self.total_input;
        self.raw_count(usage(total), usage(input))
    }

    /// A `token_count` that says again what the last one did.
    pub(crate) fn recount(self) -> Self {
        let last = self.lines.iter().rfind(|line| line["payload"]["type"] == "token_count");
        let info = last.map(|line| line["payload"]["info"].clone());
        self.event("token_count", json!({"info": info}))
    }

    pub(crate) fn raw_count(self, total: Value, last: Value) -> Self {
        self.event("token_count", json!({"info": {"total_token_usage": total, "last_token_usage": last}}))
    }

    pub(crate) fn spend(self, input: u64) -> Self {
        self.record(input).count(input)
    }

    /// A response that runs one command, for 100 tokens.
    pub(crate) fn step(self, id: &str, cmd: &str, exit_code: i32) -> Self {
        self.command(id, cmd).record(100).output(id, &exited(exit_code, "out")).count(100)
    }

    pub(crate) fn end(self) -> Self {
        self.event("task_complete", json!({}))
    }

    pub(crate) fn fail(self, class: Value, message: &str) -> Self {
        self.event("task_complete", json!({"error": {"message": message, "codex_error_info": class}}))
    }

    /// Ends the turn with a response, for 100 tokens.
    pub(crate) fn answer(self, text: &str) -> Self {
        self.say(text).spend(100).end()
    }

    pub(crate) fn turn(self, prompt: &str, answer: &str) -> Self {
        self.prompt(prompt).answer(answer)
    }

    pub(crate) fn compacted(self, summary: &str, history: &[Value]) -> Self {
        self.line("compacted", json!({"message": summary, "replacement_history": history}))
    }

    pub(crate) fn text(&self) -> String {
        self.lines.iter().map(|line| format!("{line}\n")).collect()
    }

    pub(crate) fn file_name(&self) -> String {
        format!("rollout-2027-01-15T08-00-00-{}.jsonl", self.id)
    }

    pub(crate) fn read(&self) -> Read {
        Folder::of(&[self]).only()
    }
}

pub(crate) fn message(role: &str, text: &str) -> Value {
    let kind = if role == "assistant" { "output_text" } else { "input_text" };
    json!({"type": "message", "role": role, "content": [{"type": kind, "text": text}]})
}

/// A tenth as much output as input. Half of each is cached or reasoning, which adds nothing to the sum.
pub(crate) fn usage(input: u64) -> Value {
    json!({
        "input_tokens": input, "cached_input_tokens": input / 2,
        "output_tokens": input / 10, "reasoning_output_tokens": input / 20, "total_tokens": input + input / 10,
    })
}

pub(crate) fn exited(code: i32, output: &str) -> String {
    format!("Chunk ID: 1a\nWall time: 0.1 seconds\nProcess exited with code {code}\nOutput:\n{output}")
}

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn of(rollouts: &[&Rollout]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        for rollout in rollouts {
            folder.write(&rollout.file_name(), rollout.text());
        }
        folder
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path
    }

    /// Its one session.
    pub(crate) fn only(self) -> Read {
        Read::of(Source::one(self.path()).unwrap(), self)
    }

    /// The session `id`, of several.
    pub(crate) fn session(self, id: &str) -> Read {
        let (sources, _) = Source::find(&[self.path()]).unwrap();
        Read::of(sources.into_iter().find(|source| source.id() == id).unwrap(), self)
    }
}

/// A session, with the files that its payloads are still in.
pub(crate) struct Read {
    pub(crate) trace: Trace,
    source: Source,
    _folder: Folder,
}

impl Read {
    fn of(source: Source, folder: Folder) -> Self {
        Self { trace: source.read().unwrap(), source, _folder: folder }
    }

    pub(crate) fn bytes(bytes: impl AsRef<[u8]>) -> Self {
        let folder = Folder::of(&[]);
        folder.write("rollout-ü.jsonl", bytes);
        folder.only()
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats::of(self.trace.session())
    }

    /// Each request, as its status and its input: `completed: hi, call c1, result c1`.
    pub(crate) fn requests(&self) -> Vec<String> {
        let session = self.trace.session();
        let word = |entry: &rollbook_trace::Entry| match &entry.item.kind {
            ItemKind::Call(id) => format!("call {id}"),
            ItemKind::Result(id) => format!("result {id}"),
            ItemKind::Other(kind) => kind.clone(),
            _ => self.trace.content(&entry.item.json).text,
        };
        let input = |request| session.seen_by(request).map(word).collect::<Vec<_>>().join(", ");
        session.inferences.values().map(|request| format!("{}: {}", request.status, input(request))).collect()
    }

    pub(crate) fn outcomes(&self) -> Vec<&'static str> {
        self.trace.session().root_turns().map(|turn| turn.outcome.as_str()).collect()
    }

    pub(crate) fn calls(&self) -> Vec<String> {
        self.trace.session().calls.values().map(|call| format!("{} {}", call.name, call.status)).collect()
    }

    /// Each finding, as `severity rule:line`. A check that holds little of the session must find the same.
    pub(crate) fn findings(&self) -> Vec<String> {
        let findings = agreed(&self.source).findings.into_iter();
        findings.map(|it| format!("{} {}:{}", it.severity, it.rule, it.line.unwrap())).collect()
    }

    #[track_caller]
    pub(crate) fn assert_clean(&self) {
        assert_eq!(self.findings(), [""; 0]);
    }
}
