//! A session of pi's, and a stand-in for pi that is installed below the user's home.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Place, Ran};

const PROGRAM: &str = "lib/node_modules/pi/cli";
pub(super) const SESSION: &str = "../session.jsonl";

/// A session that is being written.
pub(super) struct Session {
    lines: Vec<Value>,
    calls: usize,
    pub(super) model: &'static str,
}

impl Session {
    pub(super) fn in_folder(cwd: impl AsRef<Path>) -> Self {
        let header = json!({"type": "session", "version": 3, "id": "s1", "cwd": cwd.as_ref()});
        Self { lines: vec![header], calls: 0, model: "m" }
    }

    fn add(mut self, message: Value) -> Self {
        let at = self.lines.len();
        let parent = (at > 1).then(|| format!("e{}", at - 1));
        self.lines.push(json!({"type": "message", "id": format!("e{at}"), "parentId": parent, "message": message}));
        self
    }

    fn reply(self, content: Value, stop: &str) -> Self {
        let model = self.model;
        self.add(json!({"role": "assistant", "content": content, "model": model, "stopReason": stop}))
    }

    pub(super) fn prompt(self, text: &str) -> Self {
        self.add(json!({"role": "user", "content": [{"type": "text", "text": text}]}))
    }

    /// One response with a call for each command, and the output of each that has one.
    pub(super) fn calls(mut self, tool: &str, commands: &[(&str, Option<&str>)]) -> Self {
        let ids: Vec<_> = (1..=commands.len()).map(|number| format!("call_{}", self.calls + number)).collect();
        self.calls += commands.len();
        let call = |(id, (command, _)): (&String, &(&str, _))| json!({"type": "toolCall", "id": id, "name": tool, "arguments": {"command": command}});
        let asked = self.reply(ids.iter().zip(commands).map(call).collect(), "toolUse");
        ids.iter().zip(commands).filter_map(|(id, (_, output))| Some((id, (*output)?))).fold(
            asked,
            |session, (id, text)| {
                let content = json!([{"type": "text", "text": text}]);
                session.add(json!({"role": "toolResult", "toolCallId": id, "toolName": tool, "content": content}))
            },
        )
    }

    pub(super) fn run(self, command: &str, output: &str) -> Self {
        self.calls("bash", &[(command, Some(output))])
    }

    pub(super) fn answer(self, text: &str) -> Self {
        self.reply(json!([{"type": "text", "text": text}]), "stop")
    }

    pub(super) fn fail(self, message: &str) -> Self {
        self.add(json!({"role": "assistant", "content": [], "stopReason": "error", "errorMessage": message}))
    }

    pub(super) fn save(self, place: &Place) {
        place.write(SESSION, String::from_iter(self.lines.iter().map(|line| format!("{line}\n"))));
    }
}

/// A place whose home has the stand-in, as npm would install it, and a link to it on PATH.
pub(super) fn installed() -> Place {
    let mut place = Place::new();
    let program = place.root().join(PROGRAM);
    place.write(&program, "");
    std::fs::copy(env!("CARGO_BIN_EXE_stand-in-agent"), &program).unwrap();
    let folder = place.root().join("bin");
    std::fs::create_dir(&folder).unwrap();
    symlink(Path::new("..").join(PROGRAM), folder.join("pi")).unwrap();
    place.env.push(("PATH".into(), format!("{}:/usr/bin:/bin", folder.display())));
    place
}

/// Puts a script in the place of the stand-in.
pub(super) fn replace_agent(place: &Place, script: &str) {
    write_program(place.root().join(PROGRAM), script);
}

pub(super) fn write_program(path: PathBuf, script: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, script).unwrap();
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

pub(super) fn redrive(place: &Place, more: &[&str]) -> Ran {
    place.run(&[&["replay", SESSION, "--redrive"], more].concat())
}

/// The report, whose `ok` must agree with the exit status.
#[track_caller]
pub(super) fn report(place: &Place, more: &[&str]) -> Value {
    let ran = redrive(place, &[&["--json"], more].concat());
    let report = ran.json();
    ran.exits(if report["ok"] == true { 0 } else { 1 });
    report
}

/// The cause, the request and the present side of the divergence, or null.
#[track_caller]
pub(super) fn departure(place: &Place, more: &[&str]) -> Value {
    let found = &report(place, more)["divergence"];
    if found.is_null() { Value::Null } else { json!([found["cause"], found["request"], found["now"]]) }
}
