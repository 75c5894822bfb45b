//! What a snapshot costs beside `git status`. It needs git.
//!
//! A session runs commands that may write and do not, in a committed tree of 20,000 files. A snapshot's cost is what a
//! step takes with snapshots, less what it takes without. The benchmark fails if that is more than twice `git status`,
//! or if such a step logs a snapshot.
//!
//! Other sessions start with a command that reads, in the sandbox and on an empty store. The benchmark also fails if
//! the first snapshot puts off their second request by more than one `git status`. That needs Landlock. A first
//! command that may write has to wait for the whole snapshot, and that wait is only reported.

use std::path::Path;
use std::process::ExitCode;

use rollbook_trace::{Store, Trace};

use crate::support::{ROLLBOOK, command_in, median, size, timed};

const FILES: usize = 20_000;
const STEPS: usize = 41;
const MAX_RATIO: f64 = 2.0;
const MAX_DELAY_RATIO: f64 = 1.0;
const STARTS: usize = 5;
const UNCONFINED: &str = "danger-full-access";

pub(crate) fn run() -> ExitCode {
    let files = std::env::var("FILES").map_or(FILES, |files| files.parse().expect("FILES is a number"));
    let folder = tempfile::tempdir().expect("a folder");
    let folder = folder.path();
    plant(&folder.join("tree"), files);
    let git = |arguments: &[&str]| {
        let mut command = command_in(folder, "git");
        command.args(["-C", "tree", "-c", "user.name=b", "-c", "user.email=b@example.invalid", "-c", "gc.auto=0"]);
        timed(command.args(arguments), &[0]).0.as_secs_f64() * 1e3
    };
    for arguments in [&["init"][..], &["add", "."], &["commit", "-m", "All"]] {
        git(arguments);
    }
    // Git reads again whatever is as young as its index.
    std::thread::sleep(std::time::Duration::from_secs(2));
    git(&["status"]);
    let status = median((0..STEPS).map(|_| git(&["status", "--porcelain"])).collect());

    std::fs::write(folder.join("script"), "run sh -c ': > ../outside'\n---\n".repeat(STEPS) + "say Done.")
        .expect("a file");
    let without = session(folder, UNCONFINED, false);
    let first = session(folder, UNCONFINED, true);
    let stored = size(&folder.join("home"));
    let with = session(folder, UNCONFINED, true);
    let stored_again = size(&folder.join("home")) - stored;
    let snapshot = step_ms(&with) - step_ms(&without);
    println!("{files} files, {:.1} MB with .git", size(&folder.join("tree")) as f64 / 1e6);
    println!("{:28}{status:9.1}", "git status, ms");
    println!("{:28}{snapshot:9.1}{:8.2}x", "unchanged snapshot, ms", snapshot / status);
    println!("{:28}{:>9}{:>9}{:>9}", "snapshots", "off", "first", "again");
    let row = |name: &str, figure: fn(&Trace) -> f64| {
        println!("{name:28}{:9.1}{:9.1}{:9.1}", figure(&without), figure(&first), figure(&with));
    };
    row("to the first request, ms", |trace| since_start(trace, trace.session().request(1)));
    row("to the second, after a write", |trace| since_start(trace, trace.session().request(2)));
    row("a later step, ms", step_ms);
    row("log, kB", |trace| trace.intact_bytes() as f64 / 1e3);
    println!("{:28}{:9}{:9.1}{:9.1}", "growth of the store, kB", "", stored as f64 / 1e3, stored_again as f64 / 1e3);
    let (_, whole) = with.snapshots().next().expect("a snapshot");
    assert!(
        whole.left_out == 0 && with.snapshots().count() == 1,
        "all files are in one snapshot, and there is no other"
    );
    let delay = second_request_after_reading(folder, true) - second_request_after_reading(folder, false);
    println!("{:28}{delay:9.1}{:8.2}x", "delay after a read, ms", delay / status);
    let holds = snapshot <= MAX_RATIO * status && delay <= MAX_DELAY_RATIO * status;
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The median milliseconds to the second request of a session that starts by reading, in an empty store.
fn second_request_after_reading(folder: &Path, snapshots: bool) -> f64 {
    std::fs::write(folder.join("script"), "run cat .gitignore\n---\nsay Done.").expect("a file");
    let start = |_| {
        std::fs::remove_dir_all(folder.join("home")).expect("an empty store");
        let trace = session(folder, "workspace-write", snapshots);
        let has_read = |call: &rollbook_trace::Call| call.result.as_ref().is_some_and(|it| it.exit_code == Some(0));
        assert!(trace.session().calls.values().any(has_read), "the command ran");
        let complete = trace.snapshots().filter(|(_, snapshot)| snapshot.whole && snapshot.left_out == 0);
        assert_eq!(complete.count(), usize::from(snapshots));
        since_start(&trace, trace.session().request(2))
    };
    median((0..STARTS).map(start).collect())
}

/// Source files of about 2 KB, ten in a folder, beside some that are ignored.
fn plant(tree: &Path, files: usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    for number in 0..files {
        let folder = tree.join(format!("package{}/module{}", number / 400, number / 10 % 40));
        std::fs::create_dir_all(&folder).expect("a folder");
        let text: String =
            (0..rng.usize(20..120)).map(|line| format!("let value_{line} = load({});\n", rng.u32(..))).collect();
        std::fs::write(folder.join(format!("file{number}.rs")), text).expect("a file");
        if number % 100 == 0 {
            std::fs::write(folder.join("build.log"), "ignored").expect("a file");
        }
    }
    std::fs::write(tree.join(".gitignore"), "*.log\n/target/\n").expect("a file");
}

fn session(folder: &Path, sandbox: &str, snapshots: bool) -> Trace {
    let mut command = command_in(folder, ROLLBOOK);
    command.args(["run", "--script", "script", "-C", "tree", "--sandbox", sandbox]);
    // A real project is not inside the temporary folder.
    for setting in ["exclude_slash_tmp", "exclude_tmpdir_env_var"] {
        command.args(["-c", &format!("sandbox_workspace_write.{setting}=true")]);
    }
    timed(command.args(["-c", &format!("snapshots.enabled={snapshots}"), "Go."]), &[0]);
    Store::new(folder.join("home")).find("last").and_then(|source| source.read()).expect("the session")
}

fn since_start(trace: &Trace, request: Option<&rollbook_trace::Inference>) -> f64 {
    let (start, sent) = trace.session().life.started.zip(request.and_then(|it| it.life.started)).expect("times");
    sent.since_ms(start) as f64
}

/// From one request to the next.
fn step_ms(trace: &Trace) -> f64 {
    let times: Vec<_> = trace.session().inferences.values().map(|it| since_start(trace, Some(it))).collect();
    median(times.windows(2).skip(1).map(|pair| pair[1] - pair[0]).collect())
}
