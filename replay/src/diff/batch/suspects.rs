//! Ranking what changed between two sets of runs by how many of the lost passes it accounts for.
//!
//! Each task has a *loss*, which is the fall in its pass rate. For each suspect it also has a *rise*, which is the
//! change in the share of its runs that have the suspect. A suspect accounts for the regression slope of loss on rise,
//! times the total rise. Each task is compared only with itself, so the usual errors of hard tasks are not blamed.
//!
//! A change that reached every task has no slope. It is credited with the loss that no other suspect accounts for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rollbook_core::wire::diff::Difference;
use serde::Serialize;
use serde_json::Value;

use super::{Example, Run, Task, is_significant};
use crate::Cause;
use crate::diff::Change;

/// The share of tasks from which a change counts as made throughout.
const THROUGHOUT_SHARE: f64 = 0.9;
/// One way in which a field changed is a suspect of its own if at least this share of the tasks have it.
const MIN_VARIANT_SHARE: f64 = 0.05;
/// Hundreds of errors are tested at once, so a rise must be this many standard deviations to be more than noise.
const DEVIATIONS: f64 = 3.0;

/// Something that changed between the sets, or became more frequent.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Suspect {
    /// What sort of thing it is.
    pub kind: SuspectKind,
    /// For an input, what kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The field, the error or the rule.
    pub name: String,
    /// For an input, its commonest change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
    /// How many runs of A and of B have it. For an input, A has none.
    pub runs: [usize; 2],
    /// Whether it is an input that changed for nine tasks in ten or more.
    pub throughout: bool,
    /// Whether it rose by more than chance would make it. An input that changed always did.
    pub beyond_noise: bool,
    /// About how many tasks' worth of lost passes it accounts for.
    pub accounts_for: f64,
    /// A pair of runs that shows it, from a task that broke if there is one.
    pub example: Example,
}

/// What sort of thing a suspect is. The earlier ones can cause the later ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SuspectKind {
    /// A setting, an instruction, a tool or a prompt.
    Input,
    /// What a failed call printed, or why a request failed.
    Error,
    /// The status of a call or a turn that did not succeed.
    Ending,
    /// A rule that was broken.
    Finding,
}

impl SuspectKind {
    /// Ranks causes above symptoms. An error accounts for as much as the input that caused it, and a finding may be the
    /// very definition of failure.
    fn weight(self) -> f64 {
        match self {
            Self::Input => 1.0,
            Self::Error => 0.75,
            Self::Ending => 0.5,
            Self::Finding => 0.4,
        }
    }
}

/// The runs that have a suspect, by the index of their task and then by side.
#[derive(Default, Clone)]
struct AffectedRuns<'a>(BTreeMap<usize, [Vec<&'a Run>; 2]>);

impl<'a> AffectedRuns<'a> {
    fn add(&mut self, task: usize, side: usize, run: &'a Run) {
        self.0.entry(task).or_default()[side].push(run);
    }
}

/// The tasks, with the loss of each.
struct Losses<'a> {
    tasks: &'a [Task<'a>],
    each: Vec<f64>,
    total: f64,
    /// The sum of the squares of their distances from the mean.
    spread: f64,
}

pub(super) fn ranked(tasks: &[Task<'_>]) -> Vec<Suspect> {
    let each: Vec<_> = tasks.iter().map(Task::loss).collect();
    let total: f64 = each.iter().sum();
    let spread = each.iter().map(|loss| (loss - total / tasks.len() as f64).powi(2)).sum();
    let losses = Losses { tasks, each, total, spread };

    let mut scored = changed_inputs(&losses);
    let mut symptoms: BTreeMap<_, AffectedRuns<'_>> = BTreeMap::new();
    for (at, task) in tasks.iter().enumerate() {
        for (side, run) in (0..2).flat_map(|side| task.runs[side].iter().map(move |run| (side, run))) {
            run.symptoms.iter().for_each(|symptom| symptoms.entry(symptom).or_default().add(at, side, run));
        }
    }
    scored.extend(symptoms.into_iter().filter_map(|((kind, name), affected)| losses.score(*kind, name, &affected)));

    let explanations =
        scored.iter().map(|(_, it)| it).filter(|it| !it.throughout && it.beyond_noise && it.kind <= SuspectKind::Error);
    let unexplained = (total - explanations.map(|it| it.accounts_for).fold(0.0, f64::max)).max(0.0);
    for (score, suspect) in scored.iter_mut().filter(|(_, suspect)| suspect.throughout) {
        *score = unexplained;
        suspect.accounts_for = unexplained;
    }
    scored.sort_by(|(x, a), (y, b)| {
        let by_score = y.total_cmp(x).then(b.accounts_for.total_cmp(&a.accounts_for));
        // Among changes with equal scores, a change of model comes first.
        let by_kind =
            |it: &Suspect| (it.kind, !it.throughout, it.name != "model", it.name == "agent" || it.name == "cwd");
        by_score.then(by_kind(a).cmp(&by_kind(b))).then(b.runs[1].cmp(&a.runs[1]))
    });
    let rounded = |suspect: Suspect| Suspect { accounts_for: (suspect.accounts_for * 10.0).round() / 10.0, ..suspect };
    scored.into_iter().map(|(_, suspect)| rounded(suspect)).collect()
}

/// A change with its cause and the text of its changed lines. The context lines are left out, since they may differ
/// from task to task.
type Changed = (Cause, Change, String);

fn changes(name: &(Cause, String), values: [Option<&Arc<Value>>; 2]) -> Vec<Changed> {
    let changed = |change: Change| {
        let lines = change.lines().into_iter().filter(|line| matches!(line.sign, '-' | '+'));
        let words =
            lines.flat_map(|line| [line.sign.to_string()].into_iter().chain(line.words.into_iter().map(|it| it.1)));
        let changed_text = words.collect();
        (name.0, change, changed_text)
    };
    let sides = values.map(|value| value.map(Arc::as_ref));
    Change::of(Difference { path: name.1.clone(), sides }).into_iter().map(changed).collect()
}

fn changed_inputs(losses: &Losses<'_>) -> Vec<(f64, Suspect)> {
    // Equal values share one allocation, so a pair of addresses names a change.
    let address = |value: Option<&Arc<Value>>| value.map(Arc::as_ptr);
    let mut known = HashMap::new();
    let mut fields: BTreeMap<(Cause, String), BTreeMap<String, (Change, AffectedRuns<'_>)>> = BTreeMap::new();
    for (at, Task { runs: [before, after], .. }) in losses.tasks.iter().enumerate() {
        for run in *after {
            for name in BTreeSet::from_iter(before[0].inputs.keys().chain(run.inputs.keys())) {
                let values = [before[0].inputs.get(name), run.inputs.get(name)];
                if before.iter().any(|old| address(old.inputs.get(name)) == address(values[1])) {
                    continue;
                }
                for (cause, change, changed_text) in
                    known.entry((name, values.map(address))).or_insert_with(|| changes(name, values))
                {
                    let variants = fields.entry((*cause, change.field.clone())).or_default();
                    variants
                        .entry(changed_text.clone())
                        .or_insert_with(|| (change.clone(), AffectedRuns::default()))
                        .1
                        .add(at, 1, run);
                }
            }
        }
    }
    let mut scored = Vec::new();
    for ((cause, field), variants) in fields {
        let mut variants: Vec<_> = variants.into_values().collect();
        variants.sort_by_key(|(_, affected)| std::cmp::Reverse(affected.0.len()));
        let mut all = AffectedRuns::default();
        for (task, runs) in variants.iter().flat_map(|(_, affected)| &affected.0) {
            runs[1].iter().for_each(|run| all.add(*task, 1, run));
        }
        let judged = |change: &Change, affected| {
            let (score, suspect) = losses.score(SuspectKind::Input, &field, affected)?;
            Some((score, Suspect { cause: Some(cause), change: Some(change.clone()), ..suspect }))
        };
        let (commonest, commonest_runs) = &variants[0];
        let Some(((score, whole), (_, shown))) = judged(commonest, &all).zip(judged(commonest, commonest_runs)) else {
            continue;
        };
        let min_tasks = (MIN_VARIANT_SHARE * losses.tasks.len() as f64).max(2.0);
        let common = variants.iter().filter(|(_, affected)| variants.len() > 1 && affected.0.len() as f64 >= min_tasks);
        let explains_more =
            |(own, it): &(f64, Suspect)| !it.throughout && *own > if whole.throughout { 0.0 } else { score };
        scored.extend(common.filter_map(|(change, affected)| judged(change, affected)).filter(explains_more));
        scored.push((score, Suspect { example: shown.example, ..whole }));
    }
    scored
}

impl Losses<'_> {
    /// The suspect and its score, unless it became no more frequent.
    fn score(&self, kind: SuspectKind, name: &str, affected: &AffectedRuns<'_>) -> Option<(f64, Suspect)> {
        let count = self.tasks.len() as f64;
        let rise = |task: usize, runs: &[Vec<&Run>; 2]| {
            let share = |side: usize| runs[side].len() as f64 / self.tasks[task].runs[side].len() as f64;
            share(1) - share(0)
        };
        let rises: Vec<_> = affected.0.iter().map(|(task, runs)| (*task, rise(*task, runs))).collect();
        let total: f64 = rises.iter().map(|(_, rise)| rise).sum();
        if total < 1e-9 {
            return None;
        }
        let spread = rises.iter().map(|(_, rise)| rise * rise).sum::<f64>() - total * total / count;
        let joint = rises.iter().map(|(task, rise)| rise * self.each[*task]).sum::<f64>() - total * self.total / count;
        let (slope, error) = if spread > 1e-9 && total < THROUGHOUT_SHARE * count {
            let unexplained = (self.spread - joint * joint / spread).max(0.0) / (count - 2.0).max(1.0);
            (joint / spread, (unexplained / spread).sqrt())
        } else {
            (self.total / total, 0.0)
        };
        let accounted = |slope: f64| (slope.clamp(0.0, 1.0) * total).min(self.total.max(0.0));
        let [up, down] = [1.0, -1.0].map(|sign| rises.iter().filter(|(_, rise)| sign * rise > 0.0).count());
        let beyond_noise = kind == SuspectKind::Input || is_significant(up, down, DEVIATIONS);
        // The standard error is subtracted, so that a slope that rests on few tasks counts for less.
        let score = kind.weight() * accounted(slope - error) * if beyond_noise { 1.0 } else { 0.5 };

        let risen = rises.iter().rev().filter(|(_, rise)| *rise > 0.0).map(|(task, _)| *task);
        let task = risen.max_by(|a, b| self.each[*a].total_cmp(&self.each[*b]))?;
        let has = |side: usize, run: &Run| affected.0[&task][side].iter().any(|it| std::ptr::eq(*it, run));
        let suspect = Suspect {
            kind,
            cause: None,
            name: name.to_owned(),
            change: None,
            runs: [0, 1].map(|side| affected.0.values().map(|runs| runs[side].len()).sum()),
            throughout: kind == SuspectKind::Input && total >= THROUGHOUT_SHARE * count,
            beyond_noise,
            accounts_for: accounted(slope),
            example: self.tasks[task].example(|side, run| (has(side, run) == (side == 1), run.passed == (side == 0))),
        };
        Some((score, suspect))
    }
}
