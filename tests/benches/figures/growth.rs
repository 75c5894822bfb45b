//! How a session's cost grows with its length.
//!
//! Each step is a real command with 4 KB of distinct output. The benchmark fails if ten times the steps cost more than
//! 15 times the bytes, the replay time or the replay memory. It needs GNU `time`.
//!
//! It also fails if the last 200 of 10,000 steps take more than 1.2 times the CPU of the first 200. A shared machine's
//! speed drifts by more than that, so each figure is divided by the CPU that the commands themselves took meanwhile,
//! which is the same work at both ends.
//!
//! The context is never compacted, so the last request has all 10,000 steps. The scripted provider is in the process,
//! and reads only what is new in a request. Sending one over HTTP costs time in proportion to its size, which only
//! compaction bounds; that is in `racing`, and not here.

use std::fmt::Write;
use std::path::Path;
use std::process::ExitCode;

use tempfile::TempDir;

use crate::support::{ROLLBOOK, command_in, size, timed};

const STEPS: [usize; 3] = [100, 1_000, 10_000];
const MAX_GROWTH: f64 = 15.0;
const MAX_CPU_GROWTH: f64 = 1.2;
/// How many steps at each end of the longest session have their CPU measured.
const WINDOW: usize = 200;
/// Appends the statistics of the processes above it to `cpu`: two keepers with the helper between them, and the agent.
const CPU_PROBE: &str =
    "run p=$PPID; for _ in 1 2 3 4; do read -r stat </proc/$p/stat; echo $stat; set -- $stat; p=$4; done >>cpu\n---\n";
const WORDS: [&str; 8] = ["parse", "load", "merge", "index", "token", "cache", "route", "queue"];

pub(crate) fn run() -> ExitCode {
    let folders = STEPS.map(record);
    let [short, medium, long] = folders.each_ref().map(|folder| measure(folder.path()));
    println!("{:18}{:>12}{:>12}{:>12}{:>18}", "steps", STEPS[0], STEPS[1], STEPS[2], "growth");
    let mut holds = true;
    for (row, name) in ["store, kB", "replay, ms", "replay peak, MB"].into_iter().enumerate() {
        let short = short[row];
        let medium = medium[row];
        let long = long[row];
        println!("{name:18}{short:12.1}{medium:12.1}{long:12.1}{:8.1}x{:8.1}x", medium / short, long / medium);
        holds &= (medium / short).max(long / medium) <= MAX_GROWTH;
    }
    let [early, late] = step_cpu(folders[2].path());
    let growth = (late.all_ms / late.command_ms) / (early.all_ms / early.command_ms);
    println!("{:18}{:12.2}{:24.2}{growth:17.2}x", "a step's CPU, ms", early.all_ms, late.all_ms);
    println!("{:18}{:12.2}{:24.2}", "  its command's", early.command_ms, late.command_ms);
    holds &= growth <= MAX_CPU_GROWTH;
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs a session of this many steps, and gives its folder.
fn record(steps: usize) -> TempDir {
    let folder = tempfile::tempdir().expect("a folder");
    let mut rng = fastrand::Rng::with_seed(1);
    let mut script = String::new();
    let probe_before =
        |step| if steps == STEPS[2] && [0, WINDOW, steps - WINDOW, steps].contains(&step) { CPU_PROBE } else { "" };
    for step in 0..steps {
        script += probe_before(step);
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
    std::fs::write(folder.path().join("script"), script + probe_before(steps) + "say I read them all.")
        .expect("a file");
    rollbook(folder.path(), &["run", "--script", "script", "--sandbox", "danger-full-access", "Read every module."]);
    folder
}

fn measure(folder: &Path) -> [f64; 3] {
    let replays: Vec<_> = (0..9).map(|_| rollbook(folder, &["replay", "last", "--json"])).collect();
    let least = |pick: fn(&(f64, f64)) -> f64| replays.iter().map(pick).fold(f64::MAX, f64::min);
    [size(&folder.join("home")) as f64 / 1e3, least(|run| run.0), least(|run| run.1)]
}

/// The CPU time of an average step.
struct StepCpu {
    all_ms: f64,
    command_ms: f64,
}

/// That of the first steps and that of the last, from what the probes wrote.
fn step_cpu(folder: &Path) -> [StepCpu; 2] {
    // Linux counts in hundredths of a second: user and system time, then the same for the children that have ended.
    let times_ms = |stat: &str| -> Vec<f64> {
        stat.split(' ').skip(13).take(4).map(|ticks| ticks.parse::<f64>().expect("a time") * 10.0).collect()
    };
    let text = std::fs::read_to_string(folder.join("cpu")).expect("the probes ran");
    let processes: Vec<_> = text.lines().map(times_ms).collect();
    let probes: Vec<_> = processes.chunks(4).collect();
    let all = |probe: usize| probes[probe].iter().flatten().sum::<f64>();
    let commands = |probe: usize| probes[probe][1][2..].iter().sum::<f64>();
    [0, 2].map(|probe| StepCpu {
        all_ms: (all(probe + 1) - all(probe)) / WINDOW as f64,
        command_ms: (commands(probe + 1) - commands(probe)) / WINDOW as f64,
    })
}

/// Runs a command that must succeed. Returns its milliseconds and its peak megabytes.
fn rollbook(folder: &Path, arguments: &[&str]) -> (f64, f64) {
    let mut command = command_in(folder, "time");
    command.args(["--format", "%M", ROLLBOOK]);
    let (elapsed, output) = timed(command.args(arguments), &[0]);
    let said = String::from_utf8_lossy(&output.stderr);
    (elapsed.as_secs_f64() * 1e3, said.lines().last().and_then(|kb| kb.parse::<f64>().ok()).expect("a peak") / 1e3)
}
