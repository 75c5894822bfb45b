//! The terminal UI in a real pseudo-terminal, whose screen is read back through a terminal emulator.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rollbook_trace::event::{CallStatus, Decider, Event, Outcome, Owner, Scope, Verdict};
use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::support::{Place, Server, wait_until};
use crate::terminal::pty;

const ENTER: &str = "\r";
const ESCAPE: &str = "\x1b";
const CONTROL_D: &str = "\x04";
const CONTROL_O: &str = "\x0f";
const PAGE_UP: &str = "\x1b[5~";
const IDLE: &str = "Ask for anything";

struct Ui {
    child: Child,
    keys: File,
    emulator: Arc<Mutex<vt100::Parser>>,
    reader: Option<JoinHandle<()>>,
}

fn size(cells: u16) -> NonZeroU16 {
    cells.try_into().unwrap()
}

impl Ui {
    fn open(mut command: Command) -> Self {
        let keys = pty(&mut command);
        tcsetwinsize(&keys, Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let take_terminal =
            || Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(std::io::stdin()))?);
        // SAFETY: between fork and exec it makes two system calls, and neither allocates nor locks: `stdin` is set up here.
        #[allow(unsafe_code, reason = "only a process's own terminal tells it of a resize")]
        let child = unsafe {
            drop(std::io::stdin());
            command.pre_exec(take_terminal).spawn().unwrap()
        };
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(size(30), size(100), 0)));
        let screen = emulator.clone();
        let mut output = keys.try_clone().unwrap();
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = output.read(&mut buffer) {
                screen.lock().unwrap().process(&buffer[..len]);
            }
        });
        Self { child, keys, emulator, reader: Some(reader) }
    }

    /// `rollbook chat` with a script for a model, once it takes keys.
    fn scripted(place: &Place, script: &str, arguments: &[&str]) -> Self {
        let path = place.root().join("chat.script");
        place.write(&path, script);
        let mut ui = Self::open(place.command(&[&["chat", "--script", path.to_str().unwrap()], arguments].concat()));
        ui.shows("────");
        ui
    }

    fn screen(&self) -> String {
        self.emulator.lock().unwrap().screen().rows(0, u16::MAX).map(|row| row.trim_end().to_owned() + "\n").collect()
    }

    #[track_caller]
    fn until(&mut self, what: &str, holds: impl Fn(&str) -> bool) -> &mut Self {
        for _ in 0..6000 {
            if holds(&self.screen()) {
                return self;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("gave up waiting for {what:?} on\n{}", self.screen());
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        self.until(text, |screen| screen.contains(text))
    }

    fn presses(&mut self, keys: &str) -> &mut Self {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self
    }

    fn sends(&mut self, line: &str) -> &mut Self {
        self.presses(line).presses(ENTER)
    }

    fn resize(&mut self, ws_row: u16, ws_col: u16) -> &mut Self {
        self.emulator.lock().unwrap().set_size(size(ws_row), size(ws_col));
        tcsetwinsize(&self.keys, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        self
    }

    /// The program ends well, and leaves the terminal as it found it.
    #[track_caller]
    fn exits(&mut self) -> &mut Self {
        assert!(self.child.wait().unwrap().success(), "{}", self.screen());
        self.reader.take().unwrap().join().unwrap();
        let screen = self.emulator.lock().unwrap().screen().clone();
        assert!(!screen.alternate_screen() && !screen.bracketed_paste() && !screen.hide_cursor());
        let modes = tcgetattr(&self.keys).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG));
        self
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_session_with_an_approval_a_steer_and_an_interrupt_replays() {
    let place = Place::new();
    let script = r#"call update_plan {"plan": [{"step": "Build it", "status": "in_progress"}]}
call exec_command {"cmd": "echo $((6 * 7)) so far; while [ ! -e go ]; do sleep 0.02; done", "yield_time_ms": 30000}
---
say Half an **answer**
usage 1200 34
stall
---
say Back again.
usage 1200 34"#;
    let mut ui = Ui::scripted(&place, script, &["-a", "untrusted", "-c", "model_context_window=12340"]);
    ui.sends("Build it.")
        .shows("Approval needed")
        .shows("│ echo $((6 * 7)) so far; while [ ! -e go ]; do sleep 0.02; done");
    // Neither a pasted answer nor a message that starts like one is an answer.
    ui.presses("\x1b[200~y\r\x1b[201~")
        .shows("▸ y")
        .presses("\x03")
        .sends("yes, and be quick")
        .shows("› yes, and be quick");
    assert_eq!(place.trace().session().approvals.values().next().unwrap().answer, None);
    ui.sends("y").shows("│ 42 so far").shows("running · approved by the user").shows("▸ Build it");
    ui.sends("Use French.")
        .until("the steer", |screen| screen.contains("› Use French.") && screen.contains("Type to steer"));
    place.write("go", "");
    ui.shows("exit 0").shows("• Half an answer").presses(ESCAPE).shows("■ Interrupted").shows("• Half an answer");
    ui.sends("Go on.")
        .shows("• Back again.")
        .shows("context 10%")
        .shows(IDLE)
        .presses(CONTROL_D)
        .exits()
        .shows("chat --resume");

    let trace = place.verified();
    let outcomes: Vec<_> = trace.session().turns.values().map(|turn| turn.outcome).collect();
    assert_eq!(outcomes, [Outcome::Interrupted, Outcome::Completed]);
    let approval = trace.session().approvals.values().next().unwrap();
    assert_eq!(approval.answer, Some((Verdict::Approved, Decider::User, Scope::Once)));
    place
        .run(&["context", "last", "--request", "2"])
        .stdout_contains("Use French.")
        .stdout_contains("yes, and be quick");
    assert_eq!(place.run(&["replay", "last", "--json"]).exits(0).json()["ok"], true);
}

#[test]
fn a_reviewers_warning_goes_from_http_400_through_the_log_to_the_screen() {
    let place = Place::new();
    let provider = Server::new(&["run touch made", "http 400 invalid_value No such reviewer.", "say It was denied."]);
    let policy = "approval_policy = 'untrusted'\napprovals_reviewer = 'auto_review'";
    place.configure(&format!("{policy}\n{}", provider.config("responses")));
    let mut ui = Ui::open(place.command(&[]));
    let screen = ui.shows(IDLE).sends("Make it.").shows("It was denied.").shows(IDLE).screen();
    ui.presses(CONTROL_D).exits();

    let trace = place.verified();
    let (title, text) = screen.split_once("! Warning").unwrap().1.split_once('\n').unwrap();
    let id = title.rsplit(' ').next().unwrap();
    let record = trace.locate(id).unwrap();
    let Event::Warned { approval: Some(approval), message, .. } = &record.event else { panic!("{record:?}") };
    assert!(record.id.unwrap().to_string().starts_with(id) && message.contains("No such reviewer."));
    assert!(text.split_whitespace().collect::<Vec<_>>().join(" ").starts_with(message), "{screen}");
    let review = trace.session().inferences.values().find(|it| it.owner == Owner::Approval(*approval)).unwrap();
    assert_eq!(review.error.as_ref().unwrap().http_status, Some(400));
    assert!(screen.contains("$ touch made\n  │ Not run") && place.read("made").is_none(), "{screen}");
}

#[test]
fn a_paste_is_one_message_and_wide_text_survives_a_resize() {
    let place = Place::new();
    let mut ui = Ui::scripted(&place, &format!("say {}終", "日本語".repeat(20)), &[]);
    ui.presses("\x1b[200~first\rsecond\r\n漢字\x1b[201~").shows("› first\n  second\n  漢字\n");
    let emulator = ui.emulator.clone();
    wait_until("the cursor is behind the text", || emulator.lock().unwrap().screen().cursor_position() == (27, 6));
    ui.presses("\x7f").sends("🙂").shows("語終").shows(IDLE);
    ui.resize(20, 31).shows("• 日本語日本語日本語日本語日本\n  語日本語").shows("語終");
    ui.resize(2, 3).presses("x\x03").resize(30, 130).shows(&format!("• {}終", "日本語".repeat(20))).shows(IDLE);
    ui.presses(CONTROL_D).exits();
    let trace = place.verified();
    let prompts: Vec<_> =
        trace.session().turns.values().map(|it| trace.content(it.prompt.as_ref().unwrap()).text).collect();
    assert_eq!(prompts, ["first\nsecond\n漢🙂"]);
}

#[test]
fn an_approval_hides_nothing_and_logged_text_cannot_drive_the_terminal() {
    let place = Place::new();
    let command = format!(r"touch head\u001b[2K\rls\u200b{}\necho tail", r"\n:".repeat(40));
    let script = format!("call exec_command {{\"cmd\": \"{command}\"}}\n---\nsay Fine.\x1b[?1049l");
    let mut ui = Ui::scripted(&place, &script, &["-a", "untrusted", "Go."]);
    ui.shows("│ echo tail").shows("of this request above").presses(PAGE_UP).presses(PAGE_UP);
    ui.shows(r"│ touch head\x1b[2K\rls\u{200b}").sends("no, that looks odd").shows(r"Fine.\x1b[?1049l");
    assert!(ui.emulator.lock().unwrap().screen().alternate_screen());
    ui.shows(IDLE).sends("/quit").exits();
    assert_eq!(place.verified().session().calls.values().next().unwrap().status, CallStatus::Denied);
    place.run(&["context", "last"]).stdout_contains("refused: that looks odd");
}

#[test]
fn patches_are_diffs_output_unfolds_and_questions_are_answered() {
    let place = Place::new();
    place.write("café.txt", "\u{feff}keep\r\nold\r\n");
    let question = r#"{"questions": [{"id": "db", "question": "Which?", "options": [{"label": "SQLite"}, {"label": "Postgres"}]}]}"#;
    let patch = "patch\n  *** Update File: café.txt\n  @@\n   keep\n  -old\n  +new";
    let script = format!("call request_user_input {question}\n---\n{patch}\nrun seq 101 112\n---\nsay Done.");
    let mut ui = Ui::scripted(&place, &script, &["Go."]);
    ui.shows("2. Postgres").sends("2").shows("Done.").shows("± Edit café.txt +1 -1\n  │  keep\n  │ -old\n  │ +new\n");
    let row = ui.shows(IDLE).screen().lines().position(|row| row.ends_with("+new")).unwrap() as u16;
    assert_eq!(ui.emulator.lock().unwrap().screen().cell(row, 4).unwrap().fgcolor(), vt100::Color::Idx(2));
    assert!(!ui.shows("6 more lines").screen().contains("│ 105"));
    ui.presses(CONTROL_O).shows("│ 105").presses(CONTROL_D).exits();
    place.run(&["context", "last"]).stdout_contains(r#"["Postgres"]"#);
}

#[test]
fn a_session_is_resumed_from_a_list_and_compacted() {
    let place = Place::new();
    for (prompt, answer) in [("About apples.", "say They are red."), ("About pears.", "say They are green.")] {
        place.play(answer, &[prompt]).exits(0);
    }
    let mut ui = Ui::scripted(&place, "say A summary.\n---\nsay Still red.", &[]);
    ui.sends("/nonsense").shows("There is no command /nonsense").presses("\x15").sends("/res").shows("2 sessions");
    ui.presses("APPLES").shows("1 session\n").presses(ENTER).shows("• They are red.");
    ui.sends("/compact").shows("replaced by a summary").shows(IDLE).sends("And now?").shows("• Still red.").shows(IDLE);
    ui.sends("/new").until("an empty screen", |screen| !screen.contains("red.")).presses(CONTROL_D).exits();
    let trace = place.verified();
    assert_eq!((trace.session().turns.len(), trace.session().compactions.len()), (2, 1));
    assert_eq!(place.run(&["list", "--json"]).json()["sessions"].as_array().unwrap().len(), 2);
}

#[test]
fn a_signal_restores_the_terminal_and_leaves_an_approval_pending() {
    for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT] {
        let place = Place::new();
        let mut ui = Ui::scripted(&place, "run touch made", &["-a", "untrusted", "Make it."]);
        ui.shows("Approval needed");
        kill_process(Pid::from_child(&ui.child), signal).unwrap();
        ui.exits();
        assert_eq!(place.verified().session().approvals.values().next().unwrap().answer, None);

        let mut ui = Ui::scripted(&place, "say Made.", &["-a", "untrusted", "--resume", "last"]);
        ui.shows("still waits for your answer").sends("Go on.").shows("Approval needed").sends("y").shows("• Made.");
        ui.shows(IDLE).presses("\x03").shows("again to leave").presses("\x03").exits();
        assert!(place.read("made").is_some());
    }
}

#[test]
fn with_no_provider_it_explains_and_offers_the_demo() {
    let mut place = Place::new();
    place.env.push(("TMPDIR".into(), place.root().display().to_string()));
    place.run(&[]).exits(2).stderr_contains("needs a terminal").stderr_contains("--help");
    let mut ui = Ui::open(place.command(&[]));
    ui.shows("no model provider is set up").shows("export ANTHROPIC_API_KEY").shows("home/config.toml");
    ui.shows("Run the demo now?").sends("n").exits();
    place.run(&["list"]).stdout_contains("No sessions");
    Ui::open(place.command(&[])).shows("Run the demo now?").presses(ENTER).exits().shows("Both sessions are in");
}
