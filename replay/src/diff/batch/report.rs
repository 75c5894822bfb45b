//! Two sets of runs of the same tasks, compared.

use std::collections::BTreeMap;

use serde::Serialize;

use super::candidates::{self, ChangedInput};
use super::labels::{UnmatchedLabel, Verdicts};
use super::paired::{Example, Paired, Task};
use super::rates::{Passes, RateChange, Scores};
use super::run::Run;
use super::suspects::{self, Suspect};

/// How two sets of runs, A and B, compare.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether no task flipped, and none may have flipped behind a misspelt label.
    pub same: bool,
    /// What the change amounts to.
    pub verdict: Verdict,
    /// Whether the verdict is other than chance.
    pub beyond_noise: bool,
    /// How many tasks have a judged run in both.
    pub tasks: usize,
    /// A's runs.
    pub a: Tally,
    /// B's runs.
    pub b: Tally,
    /// The change of the pass rate, and its test.
    pub change: RateChange,
    /// The tasks that pass in A and fail in B. A task passes if more than half of its runs do.
    pub broke: Vec<Flip>,
    /// The tasks that fail in A and pass in B.
    pub fixed: Vec<Flip>,
    /// The tasks that both passed and failed on one side, whether or not they flipped, the largest fall first.
    pub flaky: Vec<Flip>,
    /// The sum over the tasks of how far each task's pass rate fell.
    pub lost: f64,
    /// The likeliest cause of the loss first. There is none if chance explains the change.
    pub suspects: Vec<Suspect>,
    /// How many candidates their p-values are corrected for.
    pub candidates: usize,
    /// The inputs that are not the same on both sides.
    pub changed_inputs: Vec<ChangedInput>,
    /// The labels that name no run.
    pub unmatched_labels: Vec<UnmatchedLabel>,
    /// Whether one of those may be meant for a run that has no label.
    #[serde(skip)]
    pub has_misnamed_run: bool,
    /// How many tasks have each pair of pass rates, in tenths.
    #[serde(skip)]
    pub tasks_by_rates: BTreeMap<[u8; 2], usize>,
}

/// What a change amounts to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Chance can explain it.
    Chance,
    /// The pass rate fell by more than chance.
    Fell,
    /// The tasks that have a suspect lost more than chance explains, though the noise of the others hides it in the rate.
    FellInPart,
    /// The pass rate rose by more than chance.
    Rose,
}

/// The runs of one set.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// How those that were compared did.
    #[serde(flatten)]
    pub scores: Scores,
    /// Those left out because the other set has no judged run of their task.
    pub unpaired: usize,
    /// Those left out because they have no key.
    pub without_key: usize,
    /// Those left out because nothing says whether they passed.
    pub unjudged: usize,
}

/// A task that did not come out the same each time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Flip {
    /// The task, with two runs that show it.
    #[serde(flatten)]
    pub example: Example,
    /// How many of its runs passed, in A and in B.
    pub passed: [usize; 2],
    /// How many runs it has.
    pub runs: [usize; 2],
    /// Whether it both passed and failed on one side.
    pub flaky: bool,
}

impl Report {
    /// Compares the runs of A and of B. One without a key or a verdict is only counted.
    pub fn of(sides: [&[Run]; 2]) -> Self {
        let paired = Paired::of(sides);
        let change = RateChange::of(&Vec::from_iter(paired.tasks.iter().map(|task| task.failures)));
        // Adding zero turns a negative zero into a plain one.
        let lost = (-change.estimate * paired.tasks.len() as f64 * 10.0).round() / 10.0 + 0.0;
        let (all_candidates, changed_inputs) = candidates::all(&paired);
        let (suspects, candidates) = match change.estimate < 0.0 {
            true => suspects::ranked(&paired, &all_candidates, lost, change.significant),
            false => (Vec::new(), 0),
        };
        let verdict = match change.significant {
            true if change.estimate < 0.0 => Verdict::Fell,
            true => Verdict::Rose,
            false if suspects.is_empty() => Verdict::Chance,
            false => Verdict::FellInPart,
        };

        let flips = |wanted: [bool; 2]| {
            let tasks = paired.tasks.iter().filter(|task| passes(task) == wanted);
            Vec::from_iter(tasks.map(|task| flip(&paired, task)))
        };
        let broke = flips([true, false]);
        let fixed = flips([false, true]);
        let mut flaky: Vec<_> = paired.tasks.iter().filter(|task| is_flaky(task)).collect();
        flaky.sort_by(|a, b| b.failures.rise().total_cmp(&a.failures.rise()));
        let [a, b] = [0, 1].map(|side| tally(&paired, side, sides[side]));
        Self {
            same: broke.is_empty() && fixed.is_empty(),
            verdict,
            beyond_noise: verdict != Verdict::Chance,
            tasks: paired.tasks.len(),
            a,
            b,
            change,
            broke,
            fixed,
            flaky: flaky.into_iter().map(|task| flip(&paired, task)).collect(),
            lost,
            suspects,
            candidates,
            changed_inputs,
            unmatched_labels: Vec::new(),
            has_misnamed_run: false,
            tasks_by_rates: tasks_by_rates(&paired),
        }
    }

    /// Notes the labels of one file that name no run. If a run has no label either, one of them may be meant for it.
    pub fn note_unmatched(&mut self, verdicts: &Verdicts) {
        self.has_misnamed_run |= !verdicts.unmatched.is_empty() && verdicts.passed.contains(&None);
        self.same &= !self.has_misnamed_run;
        self.unmatched_labels.extend_from_slice(&verdicts.unmatched);
    }

    /// Whether passes were lost by more than chance.
    pub fn is_regression(&self) -> bool {
        matches!(self.verdict, Verdict::Fell | Verdict::FellInPart)
    }
}

fn passes(task: &Task<'_>) -> [bool; 2] {
    [0, 1].map(|side| 2 * task.passed()[side] > task.failures.runs[side])
}

fn is_flaky(task: &Task<'_>) -> bool {
    (0..2).any(|side| task.failures.hits[side] > 0 && task.passed()[side] > 0)
}

fn flip(paired: &Paired<'_>, task: &Task<'_>) -> Flip {
    let worse_side = usize::from(task.failures.rise() >= 0.0);
    let example = paired.example(task, |_, member| member.run.has_failed() == (member.side == worse_side));
    Flip { example, passed: task.passed(), runs: task.failures.runs, flaky: is_flaky(task) }
}

fn tally(paired: &Paired<'_>, side: usize, runs: &[Run]) -> Tally {
    let passes = |task: &Task<'_>| Passes { passed: task.passed()[side], runs: task.failures.runs[side] };
    let scores = Scores::of(paired.tasks.iter().map(passes));
    let without_key = runs.iter().filter(|run| run.key.is_none()).count();
    let unjudged = runs.iter().filter(|run| run.key.is_some() && run.passed.is_none()).count();
    Tally { unpaired: runs.len() - scores.runs - without_key - unjudged, scores, without_key, unjudged }
}

fn tasks_by_rates(paired: &Paired<'_>) -> BTreeMap<[u8; 2], usize> {
    let mut counts = BTreeMap::new();
    for task in &paired.tasks {
        *counts.entry([0, 1].map(|side| (10.0 * (1.0 - task.failures.rate(side))).round() as u8)).or_default() += 1;
    }
    counts
}
