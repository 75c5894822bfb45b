//! Seeded simulations of whole comparisons: how often they raise a false alarm, and how often they find a cause.
//!
//! `--nocapture` prints the rates that the guide gives.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value;

use super::run::Symptom;
use super::{Report, Run, SuspectKind, Verdict};
use crate::Cause;

const PLANTED: &str = "db: Connection refused";
const WORDINGS: [&str; 4] =
    [PLANTED, "db: connect ECONNREFUSED …", "db: could not connect to server", "db: [Errno …] Connection refused"];

/// A system and the runs that are made of it.
#[derive(Clone, Copy)]
struct Regime {
    tasks: usize,
    /// The fewest and the most runs of a task, on each side.
    runs: [(usize, usize); 2],
    /// Draws a task's chance to pass.
    chance: fn(&mut Rng) -> f64,
    /// Whether each run draws its model, of which one is worse.
    mixes_models: bool,
    /// How much of its chance each task loses in B, to another model.
    new_model: Option<f64>,
    /// The wordings of an error that a tenth of the tasks meet in B, and that fails nine runs in ten.
    planted: &'static [&'static str],
    /// Whether two in five of B's runs print a new error that does no harm.
    has_harmless_error: bool,
}

const ONE_RUN: Regime = Regime {
    tasks: 300,
    runs: [(1, 1); 2],
    chance: |rng| 0.5 + rng.f64() / 2.0,
    mixes_models: false,
    new_model: None,
    planted: &[],
    has_harmless_error: false,
};
const FOUR_RUNS: Regime = Regime { tasks: 50, runs: [(4, 4); 2], chance: Rng::f64, ..ONE_RUN };
const UNEQUAL: Regime = Regime { tasks: 30, runs: [(1, 2), (1, 6)], ..FOUR_RUNS };

fn very_different(rng: &mut Rng) -> f64 {
    [0.02, 0.5, 0.98, 0.98][rng.usize(..4)]
}

impl Regime {
    fn compare(&self, seed: u64) -> Report {
        let mut rng = Rng::with_seed(seed);
        let models = ["large", "small"].map(|name| Arc::new(Value::from(name)));
        let mut sides = [Vec::new(), Vec::new()];
        for task in 0..self.tasks {
            let key = Arc::<str>::from(task.to_string());
            let chance = (self.chance)(&mut rng);
            for (side, (fewest, most)) in self.runs.into_iter().enumerate() {
                for _ in 0..rng.usize(fewest..=most) {
                    let is_small = if self.mixes_models { rng.bool() } else { side == 1 && self.new_model.is_some() };
                    let chance = if is_small { chance * (1.0 - self.new_model.unwrap_or(0.5)) } else { chance };
                    let mut run = self.run(&mut rng, chance, side == 1, task % 10 == 0);
                    run.key = Some(key.clone());
                    run.inputs.insert((Cause::Settings, "model".into()), models[usize::from(is_small)].clone());
                    sides[side].push(run);
                }
            }
        }
        Report::of([&sides[0], &sides[1]])
    }

    fn run(&self, rng: &mut Rng, chance: f64, is_in_b: bool, is_in_tenth: bool) -> Run {
        let is_hit = is_in_b && is_in_tenth && !self.planted.is_empty();
        let passed = rng.f64() < if is_hit { chance / 10.0 } else { chance };
        let mut run = Run { passed: Some(passed), ..Run::default() };
        let mut meet = |error: &str| {
            let status = format!("{}: exit 1", error.split(':').next().unwrap());
            run.symptoms.push(Symptom { kind: SuspectKind::Error, name: error.into() });
            run.symptoms.push(Symptom { kind: SuspectKind::Ending, name: status });
        };
        // On both sides, hard tasks meet more errors, and one error marks most failures.
        if rng.f64() > chance {
            meet(["sh: KeyError", "sh: TypeError", "sh: ValueError", "db: locked", "web: gone"][rng.usize(..5)]);
        }
        if !passed && rng.f64() < 0.8 {
            meet("test: AssertionError");
        }
        if is_in_b && self.has_harmless_error && rng.f64() < 0.4 {
            meet("lint: line too long");
        }
        if is_hit {
            meet(self.planted[rng.usize(..self.planted.len())]);
        }
        run.symptoms.sort();
        run.symptoms.dedup();
        run
    }

    /// The share of `count` comparisons of which `holds` is true. Each is checked for what must always hold.
    fn share(&self, name: &str, count: u64, holds: impl Fn(&Report) -> bool) -> f64 {
        let checked = |seed: &u64| {
            let report = self.compare(*seed);
            assert!(report.suspects.iter().map(|it| it.accounts_for).sum::<f64>() <= report.lost.max(0.0));
            assert!(report.suspects.is_sorted_by_key(|it| !it.separates));
            assert!(report.is_regression() || report.suspects.is_empty());
            holds(&report)
        };
        let share = (0..count).filter(checked).count() as f64 / count as f64;
        println!("{name}: {:.1}% of {count}", 100.0 * share);
        share
    }
}

#[test]
fn a_system_that_is_compared_with_itself_seldom_raises_an_alarm() {
    for (name, regime) in [
        ("one run", ONE_RUN),
        ("four runs", FOUR_RUNS),
        ("unequal runs", UNEQUAL),
        ("very different tasks", Regime { runs: [(2, 2); 2], chance: very_different, ..FOUR_RUNS }),
        ("five tasks", Regime { tasks: 5, runs: [(10, 10); 2], ..FOUR_RUNS }),
        ("models drawn at random", Regime { tasks: 60, runs: [(1, 1), (2, 2)], mixes_models: true, ..ONE_RUN }),
        ("a new, harmless error", Regime { tasks: 100, has_harmless_error: true, ..ONE_RUN }),
    ] {
        assert!(
            regime.share(name, 1000, |report| report.beyond_noise || !report.suspects.is_empty()) <= 0.06,
            "{name}"
        );
    }
}

#[test]
fn a_cause_in_a_tenth_of_the_tasks_ranks_first() {
    let planted = Regime { planted: &[PLANTED], ..ONE_RUN };
    for (name, regime) in [
        ("one run", planted),
        ("three runs", Regime { runs: [(3, 3); 2], chance: Rng::f64, ..planted }),
        ("unequal runs", Regime { runs: [(1, 2), (1, 4)], ..planted }),
        ("very different tasks", Regime { chance: very_different, ..planted }),
        ("four wordings", Regime { planted: &WORDINGS, ..planted }),
        ("a new, harmless error", Regime { has_harmless_error: true, ..planted }),
        ("a new, harmless model", Regime { new_model: Some(0.0), ..planted }),
        ("a new, worse model", Regime { runs: [(2, 2); 2], new_model: Some(0.15), ..planted }),
    ] {
        let is_planted = |name: &String| WORDINGS.contains(&name.as_str());
        let is_first_and_alone = |report: &Report| {
            report.suspects.first().is_some_and(|first| is_planted(&first.name))
                && !report.suspects[1..].iter().any(|other| is_planted(&other.name))
        };
        assert!(regime.share(name, 200, is_first_and_alone) >= 0.9, "{name}");
    }
}

#[test]
fn a_cause_is_also_found_where_the_noise_of_the_other_tasks_hides_it_in_the_pass_rate() {
    let regime = Regime { planted: &[PLANTED], ..ONE_RUN };
    assert!(regime.share("fell in part", 200, |report| report.verdict == Verdict::FellInPart) >= 0.2);
}

#[test]
fn a_worse_model_ranks_above_the_errors_that_only_mark_failure_or_do_no_harm() {
    let regime = Regime { new_model: Some(0.3), has_harmless_error: true, ..ONE_RUN };
    assert!(regime.share("model", 200, |it| it.suspects.first().is_some_and(|first| first.name == "model")) >= 0.9);
}

#[test]
fn a_broken_tool_and_a_worse_model_each_get_their_share() {
    let report =
        Regime { tasks: 2000, runs: [(2, 2); 2], new_model: Some(0.2), planted: &WORDINGS, ..ONE_RUN }.compare(1);
    let [tool, model] = &report.suspects[..] else { panic!("{:#?}", report.suspects) };
    // The model costs 2,000 x 0.75 x 0.2 passes, and the tool 200 x 0.6 x 0.9 more.
    assert!(
        (tool.accounts_for - 108.0).abs() < 20.0 && (model.accounts_for - 300.0).abs() < 45.0,
        "{tool:?} {model:?}"
    );
    assert_eq!((tool.wording_count, model.throughout, model.separates), (4, true, false));
}

#[test]
fn the_intervals_cover_the_truth_and_a_change_of_the_detectable_size_is_found() {
    let covers = |[low, high]: [f64; 2], truth: f64| low <= truth && truth <= high;
    for (name, regime) in [("rate, four runs", FOUR_RUNS), ("rate, five tasks", Regime { tasks: 5, ..FOUR_RUNS })] {
        assert!(regime.share(name, 400, |report| covers(report.a.scores.interval, 0.5)) >= 0.92, "{name}");
    }
    for (name, regime) in
        [("one run", Regime { tasks: 100, ..ONE_RUN }), ("four runs", FOUR_RUNS), ("unequal", UNEQUAL)]
    {
        let regime = Regime { chance: |_| 0.8, ..regime };
        let size = (0..20).filter_map(|seed| regime.compare(seed).change.detectable).sum::<f64>() / 20.0;
        let worse = Regime { new_model: Some(size / 0.8), ..regime };
        assert!(worse.share(&format!("change, {name}"), 300, |it| covers(it.change.interval, -size)) >= 0.92);
        let power = worse.share(&format!("power, {name}"), 300, |report| report.verdict == Verdict::Fell);
        assert!((0.7..0.95).contains(&power), "{name}");
    }
}

#[test]
fn failures_that_only_change_their_wording_are_no_regression() {
    let side = |error: &str, fails: fn(usize) -> bool| {
        let run = |task: usize| {
            let symptoms =
                Vec::from_iter(fails(task).then(|| Symptom { kind: SuspectKind::Error, name: error.into() }));
            Run { key: Some(task.to_string().into()), passed: Some(!fails(task)), symptoms, ..Run::default() }
        };
        Vec::from_iter((0..200).map(run))
    };
    let report = Report::of([&side("sh: KeyError", |task| task < 40), &side("db: locked", |task| task >= 158)]);
    assert_eq!((report.verdict, report.lost), (Verdict::Chance, 2.0));
}

#[test]
fn a_new_error_is_one_suspect_in_wordings_that_share_only_their_subject_or_their_tasks() {
    let wording_counts = |planted, runs| {
        let report = Regime { tasks: 1000, runs: [(runs, runs); 2], planted, ..ONE_RUN }.compare(1);
        Vec::from_iter(report.suspects.iter().map(|it| it.wording_count))
    };
    let paraphrases = &["db: index shard is corrupt", "db: IndexCorruptedError at offset …"];
    assert_eq!(wording_counts(paraphrases, 1), [2]);
    let unlike = &["db: index shard is corrupt", "db: bad magic number"];
    assert_eq!(wording_counts(unlike, 3), [2]);
    // Nothing says that these are one error.
    assert_eq!(wording_counts(unlike, 1), [1, 1]);
    assert_eq!(wording_counts(&["db: index shard is corrupt", "web: index is gone"], 1), [1, 1]);
    assert_eq!(wording_counts(&["db: replica timed out", "db: replica: permission denied"], 1), [1, 1]);
}
