//! How a session's cost grows with its length.
//!
//! Each step is a real command with 4 KB of distinct output. The benchmark fails if ten times the steps cost more than
//! 15 times the bytes, the replay time or the replay memory. It needs GNU `time`.

use std::fmt::Write;
use std::path::Path;
use std::process::ExitCode;

use crate::support::{ROLLBOOK, command_in, size, timed};

const STEPS: [usize; 3] = [100, 1_000, 10_000];
const MAX_GROWTH: f64 = 15.0;
const WORDS: [&str; 8] = ["parse", "load", "merge", "index", "token", "cache", "route", "queue"];

pub(crate) fn run() -> ExitCode {
    let [short, medium, long] = STEPS.map(measure);
    println!("{:18}{:>12}{:>12}{:>12}{:>18}", "steps", STEPS[0], STEPS[1], STEPS[2], "growth");
    let mut holds = true;
    for (row, name) in ["store, kB", "replay, ms", "replay peak, MB"].into_iter().enumerate() {
        let short = short[row];
        let medium = medium[row];
        let long = long[row];
        println!("{name:18}{short:12.1}{medium:12.1}{long:12.1}{:8.1}x{:8.1}x", medium / short, long / medium);
        holds &= (medium / short).max(long / medium) <= MAX_GROWTH;
    }
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn measure(steps: usize) -> [f64; 3] {
    let folder = tempfile::tempdir().expect("a folder");
    let mut rng = fastrand::Rng::with_seed(1);
    let mut script = String::new();
    for step in 0..steps {
        let mut module = String::new();
        while module.len() < 4096 {
            let _ = writeln!(
                module,
                "{}_{:06x} = {}({})",
                WORDS[rng.usize(..8)],
                rng.u32(..1 << 24),
                WORDS[rng.usize(..8)],
                rng.u32(..1 << 20)
            );
        }
        std::fs::write(folder.path().join(format!("m{step}")), &module[..4096]).expect("a file");
        let _ = writeln!(script, "think Reading module {step}\nrun cat m{step}\n---");
    }
    std::fs::write(folder.path().join("script"), script + "say I read them all.").expect("a file");
    rollbook(folder.path(), &["run", "--script", "script", "--sandbox", "danger-full-access", "Read every module."]);
    let replays: Vec<_> = (0..9).map(|_| rollbook(folder.path(), &["replay", "last", "--json"])).collect();
    let least = |pick: fn(&(f64, f64)) -> f64| replays.iter().map(pick).fold(f64::MAX, f64::min);
    [size(&folder.path().join("home")) as f64 / 1e3, least(|run| run.0), least(|run| run.1)]
}

/// Runs a command that must succeed. Returns its milliseconds and its peak megabytes.
fn rollbook(folder: &Path, arguments: &[&str]) -> (f64, f64) {
    let mut command = command_in(folder, "time");
    command.args(["--format", "%M", ROLLBOOK]);
    let (elapsed, output) = timed(command.args(arguments), &[0]);
    let said = String::from_utf8_lossy(&output.stderr);
    (elapsed.as_secs_f64() * 1e3, said.lines().last().and_then(|kb| kb.parse::<f64>().ok()).expect("a peak") / 1e3)
}
