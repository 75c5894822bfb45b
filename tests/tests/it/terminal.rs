//! `rollbook run` with a person at a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use rollbook_trace::event::{Decider, Scope, Verdict};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::support::{Place, wait_until};

pub(crate) struct Terminal {
    child: Child,
    keys: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen has been waited for.
    read: usize,
}

/// Gives `command` a new pseudo-terminal, and returns its other end.
pub(crate) fn pty(command: &mut Command) -> File {
    let keys = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
    grantpt(&keys).and_then(|()| unlockpt(&keys)).unwrap();
    let name = ptsname(&keys, Vec::new()).unwrap();
    let end = || {
        rustix::fs::open(
            &name,
            rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC,
            rustix::fs::Mode::empty(),
        )
        .unwrap()
    };
    command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end());
    keys
}

impl Terminal {
    pub(crate) fn open(mut command: Command) -> Self {
        let keys = pty(&mut command);
        let child = command.spawn().unwrap();
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let mut output = keys.try_clone().unwrap();
        let written = screen.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = output.read(&mut buffer) {
                written.lock().unwrap().extend_from_slice(&buffer[..len]);
            }
        });
        Self { child, keys, screen, read: 0 }
    }

    fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    #[track_caller]
    pub(crate) fn shows(&mut self, text: &str) -> &mut Self {
        wait_until(text, || self.screen()[self.read..].contains(text));
        self.read += self.screen()[self.read..].find(text).unwrap() + text.len();
        self
    }

    pub(crate) fn types(&mut self, line: &str) -> &mut Self {
        writeln!(self.keys, "{line}").unwrap();
        self
    }

    pub(crate) fn succeeds(&mut self) {
        assert!(self.child.wait().unwrap().success(), "{}", self.screen());
    }
}

#[test]
fn a_person_approves_refuses_answers_and_steers() {
    let place = Place::new();
    let hidden = r#"call exec_command {"cmd": "touch one\u001b[2K\rls"}"#;
    let question = r#"call request_user_input {"questions": [{"id": "db", "question": "Which database?", "options": [{"label": "SQLite"}, {"label": "Postgres"}]}]}"#;
    let script =
        format!("{hidden}\n---\nrun while [ ! -e go ]; do sleep 0.02; done\n---\n{question}\n---\nsay Postgres it is.");
    let mut terminal = Terminal::open(place.scripted(&script, &["-a", "untrusted", "Set it up."]));
    terminal.shows("Approval needed").shows(r"touch one\x1b[2K\rls").shows("[q]uit the turn:").types("maybe");
    terminal
        .shows("[q]uit the turn:")
        .types("n that looks odd")
        .shows("sleep 0.02")
        .shows("[q]uit the turn:")
        .types("y");
    terminal.shows("$ while").types("Keep it small.");
    wait_until("the message is logged", || {
        place.trace().records().iter().filter(|it| it.event.kind() == "input_received").count() == 2
    });
    place.write("go", "");
    terminal.shows("Which database?").shows("2. Postgres").shows("Answer:").types("2").shows("tokens in").succeeds();
    assert!(
        terminal.screen().matches("Postgres it is.").count() == 1
            && terminal.screen().contains("\x1b[36m")
            && !terminal.screen().contains("\x1b[2K")
    );

    let answers: Vec<_> =
        place.verified().session().approvals.values().map(|approval| approval.answer.unwrap()).collect();
    assert_eq!(
        answers,
        [(Verdict::Denied, Decider::User, Scope::Once), (Verdict::Approved, Decider::User, Scope::Once)]
    );
    place
        .run(&["context", "last"])
        .stdout_contains("refused: that looks odd")
        .stdout_contains("Keep it small.")
        .stdout_contains(r#"{"db":{"answers":["Postgres"]}}"#);
}

#[test]
fn a_pending_approval_is_asked_again_after_a_kill_and_always_saves_a_rule() {
    let place = Place::new();
    let call = r#"call exec_command {"cmd": "touch made one", "prefix_rule": ["touch", "made"]}"#;
    let mut killed = Terminal::open(place.scripted(call, &["-a", "untrusted", "Make it."]));
    killed.shows("[a]lways for `touch made`").child.kill().unwrap();
    killed.child.wait().unwrap();
    let mut resumed =
        Terminal::open(place.scripted("run touch made two\n---\nsay Made.", &["-a", "untrusted", "resume", "--last"]));
    resumed.shows("touch made one").shows("[q]uit the turn:").types("a").succeeds();
    assert_eq!(place.verified().session().approvals.len(), 2);

    place.play("run touch made three\nrun touch four\n---\nsay Made.", &["-a", "untrusted", "A new session."]).exits(0);
    assert_eq!(["one", "two", "three", "four"].map(|name| place.read(name).is_some()), [true, true, true, false]);
}
