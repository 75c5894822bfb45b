//! Real processes. The helpers serve the sandbox's tests too.

use std::future::pending;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, thread};

use rollbook_machine::Confinement;
use rollbook_trace::event::{CallResult, CallStatus};
use rustix::fs::{Mode, OFlags};
use tempfile::tempdir;
use tokio::sync::Notify;

use super::output::{MAX_BYTES, Output};
use super::{Command, MAX_PROCESSES, Processes};

/// Longer than any test should take: what waits this long has hung.
pub(crate) const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(10);

pub(crate) fn processes() -> Processes {
    Processes::new(env::temp_dir())
}

pub(crate) fn shell(script: &str, cwd: &Path) -> Command {
    let argv = ["sh", "-c", script].map(String::from).to_vec();
    let env = vec![("PATH".into(), env::var_os("PATH").unwrap())];
    Command {
        number: 1,
        argv,
        cwd: cwd.to_owned(),
        tty: false,
        yield_time: LONG,
        confinement: None,
        sandbox: None,
        env,
    }
}

fn anywhere(script: &str) -> Command {
    shell(script, Path::new("/"))
}

pub(crate) async fn run(processes: &Processes, command: Command) -> CallResult {
    processes.exec(command, |_| {}, pending()).await
}

pub(crate) async fn send(processes: &Processes, chars: &str, wait: Duration) -> CallResult {
    processes.write_stdin(1, chars, wait, |_| {}, pending()).await
}

pub(crate) fn text(result: &CallResult) -> String {
    String::from_utf8(result.output.bytes().unwrap().to_vec()).unwrap()
}

/// Starts `command`, and returns what it printed once that includes `ready`, with the command still running.
pub(crate) async fn start(processes: &Processes, command: Command) -> String {
    let number = command.number;
    let deadline = Instant::now() + LONG;
    let mut result = run(processes, Command { yield_time: SHORT, ..command }).await;
    let mut printed = String::new();
    loop {
        printed += &text(&result);
        assert_eq!((result.status, result.process), (CallStatus::Succeeded, Some(number)), "{printed}");
        assert!(Instant::now() < deadline, "{printed}");
        if printed.contains("ready") {
            return printed;
        }
        result = processes.write_stdin(number, "", SHORT, |_| {}, pending()).await;
    }
}

/// The name by which a test can run itself again in a process of its own.
pub(crate) fn this_test() -> [String; 5] {
    let program = env::current_exe().unwrap().to_str().unwrap().to_owned();
    let name = thread::current().name().unwrap().to_owned();
    [program, name, "--exact".into(), "--include-ignored".into(), "--nocapture".into()]
}

/// A named pipe `alive`. A script opens it and all its descendants inherit it, in whatever PID namespace.
pub(crate) struct Witness(OwnedFd);

impl Witness {
    pub(crate) fn in_folder(folder: &Path) -> Self {
        let path = folder.join("alive");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        Self(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).unwrap())
    }

    pub(crate) fn sees_life(&self) -> bool {
        rustix::io::read(&self.0, &mut [0]) != Ok(0)
    }
}

/// Leaves a job that ignores SIGTERM and, on Linux, one that has left the session and lost its parent.
const STUBBORN: &str = if cfg!(target_os = "linux") {
    "exec 3>alive; trap '' TERM HUP; sleep 90 & setsid sh -c 'sleep 90 &'; echo ready; wait"
} else {
    "exec 3>alive; trap '' TERM HUP; sleep 90 & echo ready; wait"
};

pub(crate) fn eventually(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + LONG / 2;
    while !holds() {
        assert!(Instant::now() < deadline, "never: {what}");
        thread::sleep(SHORT);
    }
}

pub(crate) async fn check_cancel_ends_everything(confine: impl Fn(&Path) -> Option<Confinement>) {
    let folder = tempdir().unwrap();
    let processes = processes();
    let ready = Notify::new();
    let witness = Witness::in_folder(folder.path());
    let command = Command { confinement: confine(folder.path()), ..shell(STUBBORN, folder.path()) };
    let cancel = async {
        ready.notified().await;
        assert!(witness.sees_life());
    };
    let result = processes.exec(command, |_| ready.notify_one(), cancel).await;
    assert_eq!((result.status, result.process, text(&result)), (CallStatus::Interrupted, None, "ready\n".into()));
    assert!(!witness.sees_life());
}

/// The calling test runs again as the agent, and is killed.
pub(crate) async fn check_nothing_outlives_a_killed_agent(confine: impl Fn(&Path) -> Option<Confinement>) {
    const FOLDER: &str = "ROLLBOOK_TEST_AGENT_IN";
    if let Some(folder) = env::var_os(FOLDER) {
        let folder = Path::new(&folder);
        let processes = processes();
        start(&processes, Command { confinement: confine(folder), ..shell(STUBBORN, folder) }).await;
        println!("started");
        return thread::sleep(LONG);
    }
    let folder = tempdir().unwrap();
    let witness = Witness::in_folder(folder.path());
    let [program, arguments @ ..] = this_test();
    let mut agent = std::process::Command::new(program);
    let mut agent = agent.args(arguments).env(FOLDER, folder.path()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(agent.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("started")));
    assert!(witness.sees_life());
    agent.kill().unwrap();
    agent.wait().unwrap();
    eventually("the command's processes end", || !witness.sees_life());
    eventually("only the witness is left in the folder", || folder.path().read_dir().unwrap().count() == 1);
}

pub(crate) async fn check_terminal(confinement: Option<Confinement>) {
    let processes = processes();
    let script = "read -r word </dev/tty; trap 'echo caught $word >/dev/stderr; exit 5' INT; echo ready; read -r _";
    let command = Command { tty: true, confinement, ..anywhere(&format!("test -t 0 && echo ready; {script}")) };
    start(&processes, command).await;
    let mut printed = text(&send(&processes, "grüß\n", SHORT).await);
    while !printed.contains("ready") {
        let result = send(&processes, "", SHORT).await;
        printed += &text(&result);
        assert_eq!(result.process, Some(1), "{printed}");
    }
    // The line ends a `read` that began just after the signal.
    let result = send(&processes, "\u{3}\n", LONG).await;
    assert_eq!((result.exit_code, result.process), (Some(5), Some(1)), "{result:?}");
    assert!(text(&result).contains("caught grüß"), "{result:?}");
}

#[tokio::test]
async fn both_streams_arrive_in_order_with_the_exit_code() {
    let shown = Mutex::new(Vec::<u8>::new());
    let command = anywhere("echo 1; echo 2 >&2; echo 3; exit 7");
    let result = processes().exec(command, |bytes| shown.lock().unwrap().extend(bytes), pending()).await;
    assert_eq!((result.status, result.exit_code, result.process), (CallStatus::Failed, Some(7), None));
    assert_eq!(text(&result), "1\n2\n3\n");
    assert_eq!(*shown.lock().unwrap(), b"1\n2\n3\n");
    assert!(result.duration_ms.is_some());
}

#[tokio::test]
async fn a_signal_is_reported_above_128() {
    assert_eq!(run(&processes(), anywhere("kill -TERM $$")).await.exit_code, Some(143));
}

#[tokio::test]
async fn only_the_given_environment_is_inherited() {
    let command =
        Command { argv: vec!["/usr/bin/env".into()], env: vec![("ONLY".into(), "this".into())], ..anywhere("") };
    let result = run(&processes(), command).await;
    assert_eq!(text(&result), "ONLY=this\n");
}

#[tokio::test]
async fn a_command_that_cannot_start_says_why() {
    for (command, reason) in [
        (Command { argv: vec!["no-such-program".into()], ..anywhere("") }, "Cannot run no-such-program: No such file"),
        (Command { argv: Vec::new(), ..anywhere("") }, "empty"),
        (shell("true", Path::new("/no/such/folder")), "/no/such/folder: there is no such folder"),
        (anywhere("a\0b"), "nul byte"),
    ] {
        let result = run(&processes(), command).await;
        assert_eq!((result.status, result.exit_code), (CallStatus::Failed, None));
        assert!(text(&result).contains(reason) && result.duration_ms.is_some(), "{result:?}");
    }
}

#[tokio::test]
async fn a_poll_gives_only_what_is_new_and_breaks_no_character() {
    let folder = tempdir().unwrap();
    let processes = processes();
    let script = r"printf 'ready\342\202'; until test -e go; do sleep 0.01; done; printf '\254'";
    assert_eq!(start(&processes, shell(script, folder.path())).await, "ready");
    std::fs::write(folder.path().join("go"), "").unwrap();
    let result = send(&processes, "", LONG).await;
    assert_eq!((result.exit_code, text(&result)), (Some(0), "€".into()));

    let result = send(&processes, "", LONG).await;
    assert_eq!(result.status, CallStatus::Failed);
    assert!(text(&result).contains("There is no process 1"));
}

#[tokio::test]
async fn without_a_terminal_input_is_closed_but_ctrl_c_works() {
    let processes = processes();
    start(&processes, anywhere("cat; echo ready; exec sleep 90")).await;
    let refused = send(&processes, "text\n", LONG).await;
    assert!(refused.status == CallStatus::Failed && text(&refused).contains("tty"));
    assert_eq!(send(&processes, "\u{3}", LONG).await.exit_code, Some(130));
}

#[tokio::test]
async fn a_terminal_takes_input_and_ctrl_c() {
    check_terminal(None).await;
}

#[tokio::test]
async fn input_larger_than_a_terminal_holds_arrives_whole() {
    let processes = processes();
    start(&processes, Command { tty: true, ..anywhere("stty raw -echo; echo ready; head -c 300000 | wc -c") }).await;
    assert_eq!(text(&send(&processes, &"x".repeat(300_000), LONG).await).trim(), "300000");
}

#[tokio::test]
async fn long_output_keeps_its_head_and_tail() {
    let result = run(&processes(), anywhere("echo first; head -c 5000000 /dev/zero; echo last")).await;
    let output = text(&result);
    assert!(output.starts_with("first\n") && output.ends_with("last\n"));
    assert_eq!((output.len(), output.len() as u64 + result.dropped_bytes), (MAX_BYTES, 5_000_011));
}

#[tokio::test]
async fn endless_output_still_yields() {
    let result = run(&processes(), Command { yield_time: 10 * SHORT, ..anywhere("yes") }).await;
    assert_eq!(result.process, Some(1));
}

#[test]
fn output_is_cut_between_characters_whatever_the_chunks() {
    for (lead, characters, chunk) in
        [(0, 300_000, 4097), (1, 262_144, 65_536), (2, 900_001, 1001), (3, 2_000_000, 7777)]
    {
        let whole = "a".repeat(lead) + &"𝄞".repeat(characters) + &"z".repeat(lead);
        let mut output = Output::default();
        let mut shown = Vec::new();
        for piece in whole.as_bytes().chunks(chunk) {
            output.push(piece);
            shown.extend(String::from_utf8(output.progress()).unwrap().bytes());
        }
        assert!(whole.as_bytes().starts_with(&shown) && (MAX_BYTES - 3..=MAX_BYTES).contains(&shown.len()));
        let (bytes, dropped) = output.take(false);
        assert!((MAX_BYTES - 6..=MAX_BYTES).contains(&bytes.len()));
        assert_eq!(bytes.len() + dropped as usize, whole.len());
        assert!(String::from_utf8(bytes).unwrap().ends_with(&"z".repeat(lead)));
    }
}

#[test]
fn bytes_that_are_no_text_come_through() {
    let mut output = Output::default();
    output.push(b"\xff\x80\xe2");
    assert_eq!(output.take(false).0, b"\xff\x80");
    assert_eq!(output.take(true).0, b"\xe2");
}

#[tokio::test]
async fn a_background_job_does_not_hold_up_the_call_and_ends_with_the_session() {
    let folder = tempdir().unwrap();
    let processes = processes();
    let witness = Witness::in_folder(folder.path());
    let result = run(&processes, shell("exec 3>alive; sleep 90 & echo done", folder.path())).await;
    assert_eq!((result.exit_code, text(&result)), (Some(0), "done\n".into()));
    assert!(witness.sees_life() || !cfg!(target_os = "linux"));
    drop(processes);
    assert!(!witness.sees_life());
}

#[tokio::test]
async fn cancel_ends_everything() {
    check_cancel_ends_everything(|_| None).await;
}

#[tokio::test]
async fn a_cancelled_command_may_clean_up() {
    let processes = processes();
    start(&processes, anywhere("trap 'echo cleaned; exit' TERM; sleep 90 & echo ready; wait")).await;
    let result = processes.write_stdin(1, "", LONG, |_| {}, async {}).await;
    assert_eq!((result.status, text(&result)), (CallStatus::Interrupted, "cleaned\n".into()));
}

#[tokio::test]
async fn nothing_outlives_a_killed_agent() {
    check_nothing_outlives_a_killed_agent(|_| None).await;
}

#[tokio::test]
async fn the_number_of_running_processes_is_limited() {
    let processes = processes();
    for number in 1..=MAX_PROCESSES as u64 {
        let command = Command { number, yield_time: Duration::ZERO, ..anywhere("exec sleep 90") };
        assert_eq!(run(&processes, command).await.process, Some(number));
    }
    let one_more = Command { number: 100, ..anywhere("true") };
    assert!(text(&run(&processes, one_more.clone()).await).contains("which is the limit"));
    send(&processes, "\u{3}", LONG).await;
    assert_eq!(run(&processes, one_more).await.exit_code, Some(0));
}

#[tokio::test]
async fn calls_can_run_as_tasks() {
    let task = tokio::spawn(async {
        let processes = processes();
        start(&processes, anywhere("echo ready; exec sleep 90")).await;
        processes.kill_all();
        send(&processes, "", LONG).await
    });
    assert!(text(&task.await.unwrap()).contains("There is no process 1"));
}
