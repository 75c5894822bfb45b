//! The failed runs of one set, in groups by how they failed. A group is a fact about its runs, and not their cause.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rollbook_trace::Seq;
use serde::Serialize;

use super::rates::{Passes, Scores};
use super::run::{GroupBy, Place, Run, Sign};
use super::wording::families;

const MAX_WORDINGS: usize = 10;

/// How the runs of one set failed.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Failures {
    /// How many runs have a verdict.
    pub runs: usize,
    /// How many of those failed.
    pub failed: usize,
    /// How many runs have no verdict, and are left out.
    pub unjudged: usize,
    /// The pass rate and the like. A run without a key is a task of its own.
    pub scores: Scores,
    /// For each way to group, the largest group first.
    pub groups: Vec<Group>,
    /// The failed runs that are in no group, if there are any.
    pub ungrouped: Option<GroupRuns>,
}

/// The runs that failed in one way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// What they have in common.
    pub by: GroupBy,
    /// The error in its commonest wording, the tool, the ending or the rule.
    pub name: String,
    /// The commonest of an error's other wordings.
    pub other_wordings: Vec<String>,
    /// The runs.
    #[serde(flatten)]
    pub runs: GroupRuns,
}

/// The size of a group, and one of its runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupRuns {
    /// How many failed runs it has.
    pub failed: usize,
    /// How many runs show the same and passed.
    pub passed: usize,
    /// How many tasks the failed ones are runs of.
    pub tasks: usize,
    /// One of the failed runs.
    pub example: FailedRun,
}

/// A run that failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FailedRun {
    /// Its task's key.
    pub task: Option<String>,
    /// Where it is.
    #[serde(flatten)]
    pub place: Place,
    /// The event that puts it in its group.
    pub event: Option<Seq>,
}

impl Failures {
    /// Groups the failed ones among `runs`.
    pub fn of(runs: &[Run]) -> Self {
        let judged: Vec<_> = runs.iter().filter(|run| run.passed.is_some()).collect();
        let signs = || judged.iter().flat_map(|run| run.signs.iter().map(move |sign| (*run, sign)));
        let mut errors = BTreeMap::new();
        for (_, sign) in signs().filter(|(_, sign)| sign.by == GroupBy::Error) {
            *errors.entry(sign.name.as_str()).or_default() += 1;
        }
        let family_of = families(&errors);
        let mut members: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (run, sign) in signs() {
            let name = sign.name.as_str();
            let key = if sign.by == GroupBy::Error { (family_of[name], "") } else { (0, name) };
            members.entry((sign.by, key)).or_default().push((run, sign));
        }
        let mut groups: Vec<_> = members.values().filter_map(|members| group(members)).collect();
        groups.sort_by_key(|group| (group.by, Reverse(group.runs.failed), group.runs.passed));

        let without_signs: Vec<_> = judged.iter().copied().filter(|run| run.signs.is_empty()).collect();
        let example = without_signs.iter().find(|run| run.has_failed());
        let scores = scores(&judged);
        Self {
            runs: judged.len(),
            failed: scores.runs - scores.passed,
            unjudged: runs.len() - judged.len(),
            scores,
            groups,
            ungrouped: example.map(|example| group_runs(&without_signs, example, None)),
        }
    }
}

/// The group of these runs, unless all of them passed.
fn group(members: &[(&Run, &Sign)]) -> Option<Group> {
    let failed = || members.iter().filter(|(run, _)| run.has_failed());
    let mut counts = BTreeMap::<_, usize>::new();
    failed().for_each(|(_, sign)| *counts.entry(&sign.name).or_default() += 1);
    let mut names: Vec<_> = counts.keys().copied().collect();
    names.sort_by_key(|name| Reverse(counts[name]));
    let (example, sign) = failed().find(|(_, sign)| sign.name == *names[0])?;
    Some(Group {
        by: sign.by,
        name: sign.name.clone(),
        other_wordings: names.into_iter().skip(1).take(MAX_WORDINGS).cloned().collect(),
        runs: group_runs(&Vec::from_iter(members.iter().map(|(run, _)| *run)), example, sign.event),
    })
}

fn group_runs(runs: &[&Run], example: &Run, event: Option<Seq>) -> GroupRuns {
    let failed = || runs.iter().filter(|run| run.has_failed());
    let keys = BTreeSet::from_iter(failed().filter_map(|run| run.key.as_deref()));
    GroupRuns {
        failed: failed().count(),
        passed: runs.len() - failed().count(),
        tasks: keys.len() + failed().filter(|run| run.key.is_none()).count(),
        example: FailedRun { task: example.key.as_deref().map(String::from), place: example.place.clone(), event },
    }
}

fn scores(judged: &[&Run]) -> Scores {
    let mut tasks = BTreeMap::<_, Passes>::new();
    for (at, run) in judged.iter().enumerate() {
        let task = tasks.entry(run.key.as_deref().ok_or(at)).or_default();
        task.runs += 1;
        task.passed += usize::from(!run.has_failed());
    }
    Scores::of(tasks.into_values())
}
