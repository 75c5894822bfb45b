//! What comparing two sets of runs costs beside counting them.
//!
//! Each run is a Codex rollout of eight commands, of which some fail, and B has another model and a broken tool. The
//! benchmark fails if `diff --batch` takes more than twice as long as `stats`, holds 500 MB, or takes much longer for
//! each run than it does for a quarter of them. `RUNS=N` changes the number of runs a side.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use rollbook_tests::Rollout;

use crate::reading::{Run, verdict};
use crate::support::{ROLLBOOK, size};

const MAX_RATIO: f64 = 2.0;
const MAX_MB: f64 = 500.0;
/// How much more time each run may take among four times as many.
const MAX_GROWTH: f64 = 1.3;
const ROUNDS: usize = 5;
const RUNS_OF_A_TASK: usize = 2;
const PLANTED: &str = "psql: could not connect to server";

pub(crate) fn run() -> ExitCode {
    let runs = std::env::var("RUNS").map_or(10_000, |runs| runs.parse().expect("a number in RUNS"));
    println!("{:>12}{:>10}{:>12}{:>12}{:>9}{:>10}", "runs a side", "MB", "stats, s", "diff, s", "ratio", "peak, MB");
    let [(_, quarter), (stats, diff)] = [runs / 4, runs].map(measure);
    let growth = diff.cpu / quarter.cpu / 4.0;
    let first = diff.printed["suspects"][0]["name"].as_str().unwrap_or_default();
    let verdicts = [
        verdict("it ranks the broken tool first", first.ends_with(PLANTED)),
        verdict(&format!("it takes at most {MAX_RATIO}x the time of stats"), diff.wall <= MAX_RATIO * stats.wall),
        verdict(&format!("it stays under {MAX_MB} MB"), diff.peak < MAX_MB),
        verdict(&format!("it grows linearly: {growth:.2}x the CPU for each run"), growth <= MAX_GROWTH),
    ];
    if verdicts.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn measure(runs: usize) -> (Run, Run) {
    let folder = tempfile::tempdir().expect("a folder");
    let folder = folder.path();
    write_runs(folder, runs);
    let commands =
        [&["stats", "a", "b", "--json"][..], &["diff", "--batch", "a", "b", "--labels", "labels.csv", "--json"]];
    // They take turns, so that a change in the machine's load falls on both alike.
    let rounds: Vec<_> = (0..ROUNDS).map(|_| commands.map(|words| Run::of(folder, ROLLBOOK.as_ref(), words))).collect();
    let [stats, diff] = [0, 1].map(|at| Run::typical(rounds.iter().map(|round| &round[at]).collect()));
    assert_eq!(diff.printed["b"]["runs"], runs / RUNS_OF_A_TASK * RUNS_OF_A_TASK);
    let megabytes = size(folder) as f64 / 1e6;
    let ratio = diff.wall / stats.wall;
    println!("{runs:12}{megabytes:10.0}{:12.2}{:12.2}{ratio:8.2}x{:10.0}", stats.wall, diff.wall, diff.peak);
    (stats, diff)
}

fn write_runs(folder: &Path, runs: usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    let instructions = "Read the code before you change it, and run the tests after.\n".repeat(40);
    let mut labels = String::new();
    for (side, model) in [("a", "large"), ("b", "newer")] {
        fs::create_dir(folder.join(side)).expect("a folder");
        for number in 0..runs / RUNS_OF_A_TASK * RUNS_OF_A_TASK {
            let task = number / RUNS_OF_A_TASK;
            let prompt = format!("Fix bug {task}.\n{}", "The total is wrong when the basket is empty. ".repeat(20));
            let mut run = Rollout::new(rng.u64(..), model, &instructions, &prompt);
            for step in 0..8 {
                let mut output = format!("value_{:06x} = load(\"part\", {step})\n", rng.u32(..1 << 24)).repeat(30);
                let fails = rng.u8(..8) == 0;
                if fails {
                    let _ =
                        write!(output, "{}Error: no key 'k{}' in /src/m{task}.py", rng.uppercase(), rng.lowercase());
                }
                run.step("Looking.", &format!("python m{step}.py"), fails.into(), &output);
            }
            let is_hit = side == "b" && task.is_multiple_of(10);
            if is_hit {
                run.step("Testing.", "psql -f schema.sql", 2, PLANTED);
            }
            let name = format!("{side}/{number}.jsonl");
            let _ = writeln!(labels, "{name},{}", !is_hit && rng.usize(..10) > task % 7);
            fs::write(folder.join(name), run.answer("Done.")).expect("a file");
        }
    }
    fs::write(folder.join("labels.csv"), labels).expect("a file");
}
