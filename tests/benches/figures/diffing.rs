//! What a diff costs beside reading its two sessions.
//!
//! Each step is a command with 4 KB of distinct output. The two sessions have ids and times of their own, and differ in
//! one output and one inserted step. `stats` stands for reading. The benchmark fails if `diff` takes more than twice as
//! long. `STEPS=N` changes the length.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use rollbook_tests::Rollout;
use serde_json::Value;

use crate::support::{ROLLBOOK, command_in, timed};

const MAX_RATIO: f64 = 2.0;
const ROUNDS: usize = 15;

pub(crate) fn run() -> ExitCode {
    let steps = std::env::var("STEPS").map_or(1_000, |steps| steps.parse().expect("a number in STEPS"));
    let folder = tempfile::tempdir().expect("a folder");
    let folder = folder.path();
    let both = [false, true].map(|changed| outputs(steps, changed));
    let pairs = [
        ("Rollbook logs", [0, 1].map(|side| log(folder, side, &both[side]))),
        ("Codex rollouts", [0, 1].map(|side| rollout(folder, side, &both[side]))),
    ];
    println!("{:20}{:>12}{:>12}{:>9}", format!("{steps} steps"), "read, ms", "diff, ms", "ratio");
    let mut holds = true;
    for (name, [a, b]) in &pairs {
        let run = |command: &str, status| timed(command_in(folder, ROLLBOOK).args([command, a, b]), &[status]).0;
        // They take turns, so that a change in the machine's load falls on both alike.
        let rounds: Vec<_> = (0..ROUNDS).map(|_| [run("stats", 0), run("diff", 1)]).collect();
        let least = |at: usize| rounds.iter().map(|round| round[at].as_secs_f64() * 1e3).fold(f64::MAX, f64::min);
        let read = least(0);
        let diff = least(1);
        println!("{name:20}{read:12.1}{diff:12.1}{:8.2}x", diff / read);

        let printed = timed(command_in(folder, ROLLBOOK).args(["diff", "--json", a, b]), &[1]).1.stdout;
        let found: Value = serde_json::from_slice(&printed).expect("JSON");
        assert_eq!(found["first"]["request"], steps / 2 + 2, "{}", found["first"]);
        assert_eq!(found["differences"].as_array().map(Vec::len), Some(2));
        holds &= diff <= MAX_RATIO * read;
    }
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Each step's file, with its content.
fn outputs(steps: usize, changed: bool) -> Vec<(String, String)> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut module = |step| {
        let mut text = String::new();
        while text.len() < 4096 {
            let _ = writeln!(text, "value_{:06x} = load(\"part\", {})", rng.u32(..1 << 24), rng.u32(..1 << 20));
        }
        (format!("m{step}"), text)
    };
    let mut all: Vec<_> = (0..steps).map(&mut module).collect();
    if changed {
        all[steps / 2].1.push_str("one_more = 1\n");
        all.insert(steps * 3 / 4, module(steps));
    }
    all
}

fn log(folder: &Path, side: usize, outputs: &[(String, String)]) -> String {
    let project = folder.join(format!("project-{side}"));
    let bundle = format!("{side}.rollbook");
    fs::create_dir(&project).expect("a folder");
    let mut script = String::new();
    for (name, text) in outputs {
        fs::write(project.join(name), text).expect("a file");
        let _ = writeln!(script, "think Reading {name}\nrun cat {name}\n---");
    }
    fs::write(folder.join("script"), script + "say I read them all.").expect("a file");
    let run = ["run", "--script", "script", "--sandbox", "danger-full-access", "-c", "outline_max_bytes=0", "-C"];
    timed(command_in(folder, ROLLBOOK).args(run).arg(&project).arg("Read every module."), &[0]);
    timed(command_in(folder, ROLLBOOK).args(["export", "last", "-o", &bundle]), &[0]);
    bundle
}

fn rollout(folder: &Path, side: usize, outputs: &[(String, String)]) -> String {
    let mut rollout = Rollout::new(side as u64, "some-model", "Be brief.", "Read every module.");
    outputs.iter().for_each(|(name, text)| rollout.step(&format!("Reading {name}"), &format!("cat {name}"), 0, text));
    let name = format!("rollout-{side}.jsonl");
    fs::write(folder.join(&name), rollout.answer("I read them all.")).expect("a file");
    name
}
