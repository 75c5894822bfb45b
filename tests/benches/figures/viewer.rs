//! How fast the viewer opens and scrolls a long session.
//!
//! The session is a real run of 10,000 events or more, in which each command prints 4 KB of its own. The benchmark
//! fails if writing its page and drawing that take more than two seconds together, or if more than one frame in twenty
//! takes two refreshes of a 60 Hz screen or longer while its list scrolls. It needs what the browser tests need.

use std::fmt::Write;
use std::path::Path;
use std::process::ExitCode;

use rollbook_trace::Store;

use crate::support::{ROLLBOOK, command_in, size, timed};

const EVENTS: usize = 10_000;
/// A step is a request and its command, which log at least this many events.
const EVENTS_A_STEP: usize = 7;
const MAX_OPEN_MS: f64 = 2_000.0;
const MAX_FRAME_MS: f64 = 33.0;

pub(crate) fn run() -> ExitCode {
    let wanted = std::env::var("EVENTS").map_or(EVENTS, |events| events.parse().expect("EVENTS is a number"));
    let folder = tempfile::tempdir().expect("a folder");
    let events = record(folder.path(), wanted.div_ceil(EVENTS_A_STEP));
    assert!(events >= wanted, "only {events} events");

    // The page that `view` opens in a browser is not redacted.
    let write = |_| rollbook(folder.path(), &["view", "last", "--keep-secrets", "-o", "page.html"]);
    let mut writes: Vec<_> = (0..5).map(write).collect();
    writes.sort_by(f64::total_cmp);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/opening.mjs");
    let (_, output) = timed(command_in(folder.path(), "node").args([script, "page.html"]), &[0]);
    let measured: serde_json::Value = serde_json::from_slice(&output.stdout).expect("JSON");
    let [open, frame] = ["open", "frame"].map(|name| measured[name].as_f64().expect("milliseconds"));
    let write = writes[writes.len() / 2];

    println!("{events} events, a page of {:.1} MB", size(&folder.path().join("page.html")) as f64 / 1e6);
    println!("{:32}{write:8.0} ms\n{:32}{open:8.0} ms", "writing the page", "drawing it in Chromium");
    let judged = [("both", write + open, MAX_OPEN_MS), ("frame in a scroll, 95th of 100", frame, MAX_FRAME_MS)];
    for (name, ms, most) in judged {
        println!("{name:32}{ms:8.0} ms{:8.2}x the target of {most} ms", ms / most);
    }
    if judged.iter().all(|(_, ms, most)| ms <= most) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs a session of this many steps, and says how many events it has.
fn record(folder: &Path, steps: usize) -> usize {
    let mut script = String::new();
    for step in 0..steps {
        let first = 1_000_000 + step * 512;
        let _ = writeln!(script, "think Reading part {step}\nrun seq {first} {}\n---", first + 511);
    }
    std::fs::write(folder.join("script"), script + "say I read them all.").expect("a file");
    std::fs::create_dir(folder.join("project")).expect("a folder");
    rollbook(folder, &["run", "--script", "script", "-C", "project", "--sandbox", "danger-full-access", "Read on."]);
    Store::new(folder.join("home")).find("last").and_then(|source| source.read()).expect("a session").records().len()
}

/// Runs a command that must succeed, and returns its milliseconds.
fn rollbook(folder: &Path, arguments: &[&str]) -> f64 {
    let mut command = command_in(folder, ROLLBOOK);
    timed(command.args(arguments), &[0]).0.as_secs_f64() * 1e3
}
