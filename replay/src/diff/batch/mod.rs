//! Why a pass rate fell: two sets of runs of the same tasks, compared.
//!
//! Each session is reduced to a small [`Run`] as soon as it is read, so that thousands fit in memory.

mod labels;
mod run;
mod suspects;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

pub use self::labels::{Labels, LabelsError, UnmatchedLabel, Verdicts};
pub use self::run::Run;
pub use self::suspects::{Suspect, SuspectKind};

/// The runs of both sets, by task.
#[derive(Default)]
pub struct Batch {
    tasks: BTreeMap<String, [Vec<Run>; 2]>,
    /// Most runs have the same instructions and tools, which are kept once.
    shared: HashSet<Arc<Value>>,
    tallies: [Tally; 2],
    unmatched_labels: Vec<UnmatchedLabel>,
    has_misnamed_run: bool,
}

/// How two sets of runs, A and B, compare.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether no task flipped, and none may have flipped behind a misspelt label.
    pub same: bool,
    /// How many tasks have a judged run in both.
    pub tasks: usize,
    /// A's runs.
    pub a: Tally,
    /// B's runs.
    pub b: Tally,
    /// The tasks that pass in A and fail in B. A task passes if more than half of its runs do.
    pub broke: Vec<Flip>,
    /// The tasks that fail in A and pass in B.
    pub fixed: Vec<Flip>,
    /// The sum over the tasks of how far each task's pass rate fell.
    pub lost: f64,
    /// Whether more tasks flipped one way than chance would make them, by a sign test at 5%.
    pub beyond_noise: bool,
    /// What changed or became more frequent, the likeliest cause of the failures first.
    pub suspects: Vec<Suspect>,
    /// The labels that name no run.
    pub unmatched_labels: Vec<UnmatchedLabel>,
}

/// The runs of one set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// How many runs were compared.
    pub runs: usize,
    /// How many of those passed.
    pub passed: usize,
    /// Those left out because the other set has no judged run of their task.
    pub unpaired: usize,
    /// Those left out because they have no key.
    pub without_key: usize,
    /// Those left out because nothing says whether they passed.
    pub unjudged: usize,
}

/// A run from each set, of one task.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Example {
    /// The task's key.
    pub task: String,
    /// A's run.
    pub a: PathBuf,
    /// B's run.
    pub b: PathBuf,
}

/// A task that passes in one set and fails in the other.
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
}

/// A task with runs on both sides.
struct Task<'a> {
    key: &'a str,
    runs: [&'a [Run]; 2],
}

impl Task<'_> {
    fn passed(&self) -> [usize; 2] {
        self.runs.map(|runs| runs.iter().filter(|run| run.passed).count())
    }

    /// By how much its pass rate fell, from -1 to 1.
    fn loss(&self) -> f64 {
        let rate = |side: usize| self.passed()[side] as f64 / self.runs[side].len() as f64;
        rate(0) - rate(1)
    }

    /// The run on each side that `rank` puts highest.
    fn example<K: Ord>(&self, rank: impl Fn(usize, &Run) -> K) -> Example {
        let best = |side: usize| self.runs[side].iter().rev().max_by_key(|run| rank(side, run));
        let [a, b] = [0, 1].map(|side| best(side).map(|run| run.path.clone()).unwrap_or_default());
        Example { task: self.key.to_owned(), a, b }
    }
}

impl Batch {
    /// Adds a run to A or, with `to_b`, to B. One without a `key` or a verdict is only counted.
    pub fn add(&mut self, to_b: bool, key: Option<String>, passed: Option<bool>, mut run: Run) {
        let side = usize::from(to_b);
        let Some(key) = key else { return self.tallies[side].without_key += 1 };
        let Some(passed) = passed else { return self.tallies[side].unjudged += 1 };
        run.passed = passed;
        self.share_inputs(&mut run);
        self.tasks.entry(key).or_default()[side].push(run);
    }

    /// Makes a run that waits for its verdict as small as one that has been added.
    pub fn share_inputs(&mut self, run: &mut Run) {
        for value in run.inputs.values_mut() {
            match self.shared.get(value) {
                Some(known) => *value = known.clone(),
                None => drop(self.shared.insert(value.clone())),
            }
        }
    }

    /// Notes the labels of one file that name no run. If a run has no label either, one of them may be meant for it.
    pub fn note_unmatched(&mut self, verdicts: &Verdicts) {
        self.has_misnamed_run |= !verdicts.unmatched.is_empty() && verdicts.passed.contains(&None);
        self.unmatched_labels.extend_from_slice(&verdicts.unmatched);
    }

    /// Compares the two sets.
    pub fn report(&self) -> Report {
        let mut tallies = self.tallies;
        let mut tasks = Vec::new();
        for (key, runs) in &self.tasks {
            let task = Task { key, runs: runs.each_ref().map(Vec::as_slice) };
            let is_paired = runs.iter().all(|runs| !runs.is_empty());
            for ((tally, runs), passed) in tallies.iter_mut().zip(runs).zip(task.passed()) {
                if is_paired {
                    tally.runs += runs.len();
                    tally.passed += passed;
                } else {
                    tally.unpaired += runs.len();
                }
            }
            tasks.extend(is_paired.then_some(task));
        }
        let mut broke = Vec::new();
        let mut fixed = Vec::new();
        for task in &tasks {
            let passed = task.passed();
            let runs = task.runs.map(<[Run]>::len);
            let passes = [0, 1].map(|side| 2 * passed[side] > runs[side]);
            if passes[0] != passes[1] {
                let flip = Flip { example: task.example(|side, run| run.passed == passes[side]), passed, runs };
                if passes[0] { broke.push(flip) } else { fixed.push(flip) }
            }
        }
        Report {
            same: broke.is_empty() && fixed.is_empty() && !self.has_misnamed_run,
            tasks: tasks.len(),
            a: tallies[0],
            b: tallies[1],
            lost: (tasks.iter().map(Task::loss).sum::<f64>() * 10.0).round() / 10.0,
            beyond_noise: is_significant(broke.len(), fixed.len(), 1.96),
            broke,
            fixed,
            suspects: suspects::ranked(&tasks),
            unmatched_labels: self.unmatched_labels.clone(),
        }
    }
}

/// Whether two counts that chance would make equal are more than `deviations` standard deviations apart.
fn is_significant(a: usize, b: usize, deviations: f64) -> bool {
    a.abs_diff(b) as f64 - 1.0 > deviations * ((a + b) as f64).sqrt()
}
