//! Two folders of runs.

use std::fmt::Write;

use fastrand::Rng;
use rollbook_tests::Rollout;
use serde_json::{Value, json};

use super::rollout;
use crate::support::Place;

const TASKS: usize = 1_000;
const MISSING: &str = "ModuleNotFoundError: No module named 'yaml'";

#[derive(Clone, Copy, PartialEq)]
enum Planted {
    /// A module goes missing for some tasks, while a harmless instruction is added for all.
    Error,
    /// Some tasks get another model, which makes bad calls, while a harmless instruction is added for all.
    Model,
    /// An instruction is added for all, and does harm without any error.
    Instruction,
}

/// Runs each task once on each side, with sampling noise: other words and steps, chance errors and chance failures.
fn generate(planted: Planted, seed: u64) -> Place {
    let place = Place::new();
    let mut rng = Rng::with_seed(seed);
    let mut labels = String::new();
    for task in 0..TASKS {
        let hardness = rng.f64() * 0.5;
        for side in ["a", "b"] {
            let hit = side == "b" && (planted == Planted::Instruction || rng.f64() < 0.2);
            let model = if hit && planted == Planted::Model { "small" } else { "large" };
            let instructions = if side == "b" { "Be brief.\nUse few steps." } else { "Be brief." };
            let mut run = Rollout::new(rng.u64(..), model, instructions, &format!("Fix bug {task}."));
            for _ in 0..rng.usize(1..3) {
                // Hard tasks both meet more errors and fail more often, on either side.
                let kind = rng.char('A'..='Z');
                let command = format!("python t{}.py", rng.u8(..));
                let (code, output) =
                    if rng.f64() < hardness { (1, format!("{kind}Error: no")) } else { (0, "ok".into()) };
                run.step(["Looking.", "Let me see."][rng.usize(..2)], &command, code, &output);
            }
            if side == "b" && rng.f64() < 0.4 {
                run.step("Linting.", "lint", 2, "error: a harmless warning");
            }
            match planted {
                Planted::Error if hit => {
                    run.step("Testing.", "pytest", 1, &format!("File \"/t/{task}.py\"\n{MISSING}"))
                }
                Planted::Model if hit && rng.f64() < 0.8 => run.step("Hm.", "pytset", 127, "pytset: command not found"),
                _ => {}
            }
            let harm = if planted == Planted::Instruction { 0.2 } else { 0.7 };
            let passed = rng.f64() > hardness && !(hit && rng.f64() < harm);
            place.write(format!("{side}/{task}.jsonl"), run.answer("Done."));
            let _ = writeln!(labels, "{side}/{task}.jsonl,{passed}");
        }
    }
    place.write("labels.csv", labels);
    place
}

fn ranked(place: &Place) -> Value {
    let found = place.run(&["diff", "--batch", "a", "b", "--labels", "labels.csv", "--json"]).exits(1).json();
    assert_eq!((&found["tasks"], &found["beyond_noise"]), (&json!(TASKS), &json!(true)));
    found
}

#[test]
fn among_two_thousand_noisy_runs_a_planted_error_ranks_first() {
    let place = generate(Planted::Error, 1);
    let first = &ranked(&place)["suspects"][0];
    assert_eq!(first["name"], format!("exec_command: {MISSING}"));
    let [a, b] = ["a", "b"].map(|side| first["example"][side].as_str().unwrap());
    assert_eq!([a, b].map(|path| place.read(path).unwrap().contains(MISSING)), [false, true]);
}

#[test]
fn among_two_thousand_noisy_runs_a_planted_model_ranks_above_the_errors_that_it_causes() {
    let first = &ranked(&generate(Planted::Model, 2))["suspects"][0];
    assert_eq!((&first["name"], &first["change"]["b"]), (&json!("model"), &json!("small")));
}

#[test]
fn among_two_thousand_noisy_runs_an_instruction_that_changed_throughout_ranks_first() {
    let first = &ranked(&generate(Planted::Instruction, 3))["suspects"][0];
    assert_eq!((&first["cause"], &first["throughout"]), (&json!("instructions"), &json!(true)));
}

/// Two tasks, of which the first comes to push by force, and a third that only B has.
fn few() -> Place {
    let place = Place::new();
    let runs = [("old/é", "git push"), ("old/two", "ls"), ("new/é", "git push -f"), ("new/two", "ls"), ("new/3", "ls")];
    for (seed, (name, command)) in (1..).zip(runs) {
        let prompt = format!("Do task {}, as of {}.", &name[4..], &name[..3]);
        place.write(format!("{name}/run.jsonl"), rollout(seed, &prompt, &[(command, "")], "Done."));
    }
    place
}

#[test]
fn runs_are_paired_by_a_key_and_judged_by_rules() {
    let place = few();
    place.write("rules.toml", "[rules.no-force]\neach = 'call'\nforbid = \"call.command.endsWith('-f')\"\n");
    let diff = |more: &[&str]| place.run(&[&["diff", "--batch", "old", "new"], more].concat());
    diff(&[]).exits(2).stderr_contains("no task has a judged run in both A and B").stderr_contains("--key");
    diff(&["--key", "^[^/]+"]).exits(0).stdout_contains("100.0% → 100.0% over 2 tasks");
    for key in ["^[^/]+", r"task (\w+)"] {
        diff(&["--key", key, "--rules", "rules.toml"])
            .exits(1)
            .stdout_contains("Pass rate 100.0% → 50.0% over 2 tasks: 1 broke, 0 fixed")
            .stdout_contains("Chance can explain this change of 50.0 points")
            .stdout_contains("too few to show a change")
            .stdout_contains("Broke:\n  é\n     rollbook diff 'old/é/run.jsonl' 'new/é/run.jsonl'")
            .stdout_contains("Left out: 1 run of B with no counterpart");
    }
}

#[test]
fn labels_are_read_in_each_form_and_a_bad_one_is_named() {
    let place = few();
    let diff = |old: &str, new: &str| {
        place.write("old.labels", old);
        place.write("new.labels", new);
        place.run(&[
            "diff",
            "--batch",
            "old",
            "new",
            "--key",
            "^[^/]+",
            "--labels",
            "old.labels",
            "--labels",
            "new.labels",
        ])
    };
    let old = "\u{feff}task,passed\r\né,fail\r\ntwo,pass\r\n";
    let lines = "{\"task\": \"é\", \"reward\": 1.0}\n{\"task\": \"two\", \"reward\": 1}";
    for new in
        [r#"{"é": true, "two": "pass"}"#, lines, "é/run.jsonl\t1\ntwo\tyes", "Runs\n;Task;OK\n0;É;1,00\n1;Two;1,00"]
    {
        diff(old, new).exits(1).stdout_contains("0 broke, 1 fixed").stdout_contains("1 run of B with no verdict");
    }
    diff(old, "é,pass\ntwo,maybe").exits(2).stderr_contains("new.labels: line 2: `maybe` is no verdict");
    diff(old, "é,pass\né,fail").exits(2).stderr_contains("`é` both passes and fails");
    diff(old, "other,pass").exits(2).stderr_contains("3 runs of B with no verdict");
    diff(old, "é,error\ntwo,pass").exits(2).stderr_contains("new.labels: line 1: `error` is no verdict");
}

#[test]
fn a_label_that_matches_no_run_is_reported_and_a_misspelt_one_is_no_pass() {
    let place = few();
    let diff = |labels: &str, more: &[&str]| {
        place.write(
            "l.csv",
            format!("old/é/run.jsonl,1\nold/two/run.jsonl,1\nnew/two/run.jsonl,1\nnew/3/run.jsonl,1\n{labels}"),
        );
        place.run(&[&["diff", "--batch", "old", "new", "--key", "^[^/]+", "--labels", "l.csv"], more].concat())
    };
    diff("new/é/run.jsonl,1\ngone,0", &[]).exits(0).stdout_contains("l.csv: line 6: no run is named `gone`");
    diff("new/e/run.jsonl,0", &[]).exits(1).stdout_contains("a task may have flipped unseen");
    let report = diff("new/e/run.jsonl,0", &["--json"]).exits(1).json();
    assert_eq!(report["unmatched_labels"], json!([{"file": "l.csv", "line": 5, "name": "new/e/run.jsonl"}]));
}
