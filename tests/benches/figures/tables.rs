//! What exporting Parquet tables costs beside `check`, and how its memory grows with the number of sessions.
//!
//! It needs the corpus's path in `ROLLBOOK_CORPUS`, and GNU `time`. `TABLES_DIVISOR` makes all input that much smaller.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use rollbook_tests::Rollout;
use serde_json::json;

use crate::reading::{MIXED_BYTES, corpus_sessions, fill};
use crate::support::{ROLLBOOK, command_in, median, timed};

const SESSIONS: [u64; 2] = [10_000, 100_000];
const MAX_RATIO: f64 = 2.0;
/// For ten times the sessions.
const MAX_MEMORY_GROWTH: f64 = 1.5;
const ROUNDS: usize = 3;

pub(crate) fn run() -> ExitCode {
    let Some(corpus) = std::env::var_os("ROLLBOOK_CORPUS") else {
        eprintln!("Set ROLLBOOK_CORPUS to the corpus, as an absolute path.");
        return ExitCode::FAILURE;
    };
    let divisor = std::env::var("TABLES_DIVISOR").map_or(1, |it| it.parse().expect("a number"));
    println!("{:26}{:>10}{:>11}{:>8}{:>12}{:>12}", "", "check, s", "export, s", "ratio", "check, MB", "export, MB");
    let originals = corpus_sessions(&Path::new(&corpus).join("public"));
    let bytes = MIXED_BYTES / divisor;
    let (real, _) =
        measure(&format!("{} MB of the corpus", bytes / 1_000_000), &|runs| _ = fill(runs, &originals, bytes));
    let [(few, few_peak), (many, many_peak)] = SESSIONS
        .map(|sessions| sessions / divisor)
        .map(|sessions| measure(&format!("{sessions} short sessions"), &|runs| write_short(runs, sessions)));
    let growth = many_peak / few_peak;
    println!("Ten times the sessions take {growth:.2}x the memory.");
    let holds = real.max(few).max(many) <= MAX_RATIO && growth <= MAX_MEMORY_GROWTH;
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Every fourth fails with a message, whose secrets must be looked for.
fn write_short(runs: &Path, sessions: u64) {
    for seed in 0..sessions {
        let mut rollout = Rollout::new(seed, "gpt-5", "Be brief.", "Make the tests pass.");
        (0..4).for_each(|step| rollout.step("Look.", &format!("cat part{step}.py"), 0, &"value = load()\n".repeat(40)));
        let mut text = rollout.answer("They pass.");
        if seed % 4 == 0 {
            let error =
                json!({"message": format!("stream disconnected before completion: request req_{seed:08} timed out")});
            text = text.replace(r#""type":"task_complete""#, &format!(r#""type":"task_complete","error":{error}"#));
        }
        let folder = runs.join((seed / 1000).to_string());
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(format!("{seed}.jsonl")), text)).expect("room");
    }
}

/// Prints a row for the sessions that `write` makes. Returns the ratio of the times, and the export's peak megabytes.
fn measure(name: &str, write: &dyn Fn(&Path)) -> (f64, f64) {
    let folder = tempfile::tempdir().expect("a folder");
    write(&folder.path().join("runs"));
    let commands = [["check", "runs"].as_slice(), &["export", "runs", "--format", "parquet", "-o", "tables"]];
    // They take turns, so that a change in the machine's load falls on both alike.
    let rounds =
        Vec::from_iter((0..ROUNDS).map(|_| commands.map(|arguments| seconds_and_peak(folder.path(), arguments))));
    let typical = |command: usize| [0, 1].map(|figure| median(rounds.iter().map(|it| it[command][figure]).collect()));
    let [[check, check_peak], [export, export_peak]] = [0, 1].map(typical);
    println!("{name:26}{check:10.2}{export:11.2}{:7.2}x{check_peak:12.1}{export_peak:12.1}", export / check);
    (export / check, export_peak)
}

fn seconds_and_peak(folder: &Path, arguments: &[&str]) -> [f64; 2] {
    let statuses: &[i32] = if arguments[0] == "check" { &[0, 1] } else { &[0] };
    let (elapsed, output) =
        timed(command_in(folder, "time").args(["--format", "%M", ROLLBOOK]).args(arguments), statuses);
    let kilobytes = String::from_utf8_lossy(&output.stderr).lines().last().and_then(|it| it.parse::<f64>().ok());
    [elapsed.as_secs_f64(), kilobytes.expect("a peak") / 1e3]
}
