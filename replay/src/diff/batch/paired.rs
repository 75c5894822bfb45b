//! The runs of the tasks that both sides have.

use std::collections::BTreeMap;

use serde::Serialize;

use super::exact::Table;
use super::run::{Place, Run};

/// A run from each side, of one task.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Example {
    /// The task's key.
    pub task: String,
    /// The file of A's run.
    pub a: String,
    /// The file of B's run.
    pub b: String,
    /// The id of each, where its file holds other sessions too.
    pub sessions: [Option<String>; 2],
    /// The [`Place::source`] of each.
    #[serde(skip)]
    pub sources: [usize; 2],
}

/// A judged run of a paired task.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub(super) run: &'a Run,
    pub(super) task: usize,
    pub(super) side: usize,
}

pub(super) struct Task<'a> {
    pub(super) key: &'a str,
    /// The number of its first member. A's come first, and B's follow.
    start: usize,
    /// Its runs on each side. The hits are the failures, so the table's rise is the task's loss.
    pub(super) failures: Table,
}

impl Task<'_> {
    /// The numbers of its members on one side.
    pub(super) fn members(&self, side: usize) -> std::ops::Range<usize> {
        let start = self.start + side * self.failures.runs[0];
        start..start + self.failures.runs[side]
    }

    pub(super) fn passed(&self) -> [usize; 2] {
        [0, 1].map(|side| self.failures.runs[side] - self.failures.hits[side])
    }
}

/// The tasks in the order of their keys, and their runs in the order of the tasks.
#[derive(Default)]
pub(super) struct Paired<'a> {
    pub(super) tasks: Vec<Task<'a>>,
    pub(super) members: Vec<Member<'a>>,
}

impl<'a> Paired<'a> {
    pub(super) fn of(sides: [&'a [Run]; 2]) -> Self {
        let mut by_key: BTreeMap<&str, [Vec<&Run>; 2]> = BTreeMap::new();
        for (side, runs) in sides.into_iter().enumerate() {
            for (key, run) in runs.iter().filter_map(|run| Some((run.passed.and(run.key.as_deref())?, run))) {
                by_key.entry(key).or_default()[side].push(run);
            }
        }
        let mut paired = Self::default();
        for (key, runs) in by_key.into_iter().filter(|(_, runs)| runs.iter().all(|runs| !runs.is_empty())) {
            let task = paired.tasks.len();
            let hits = runs.each_ref().map(|runs| runs.iter().filter(|run| run.has_failed()).count());
            let failures = Table { runs: runs.each_ref().map(Vec::len), hits };
            paired.tasks.push(Task { key, start: paired.members.len(), failures });
            for (side, runs) in runs.into_iter().enumerate() {
                paired.members.extend(runs.into_iter().map(|run| Member { run, task, side }));
            }
        }
        paired
    }

    /// The first run on each side that `rank` puts highest, given its number.
    pub(super) fn example<K: Ord>(&self, task: &Task<'_>, rank: impl Fn(usize, Member<'_>) -> K) -> Example {
        let best = |side: usize| task.members(side).rev().max_by_key(|at| rank(*at, self.members[*at]));
        let [a, b]: [Place; 2] =
            [0, 1].map(|side| best(side).map(|at| self.members[at].run.place.clone()).unwrap_or_default());
        let sources = [a.source, b.source];
        Example { task: task.key.to_owned(), a: a.path, b: b.path, sessions: [a.session, b.session], sources }
    }

    /// How many of these members are on each side.
    pub(super) fn by_side(&self, members: &[usize]) -> [usize; 2] {
        let in_b = members.iter().filter(|at| self.members[**at].side == 1).count();
        [members.len() - in_b, in_b]
    }

    /// Sorted members, split by task.
    pub(super) fn by_task<'m>(&self, members: &'m [usize]) -> impl Iterator<Item = (usize, &'m [usize])> {
        let task = |at: &usize| self.members[*at].task;
        members.chunk_by(move |a, b| task(a) == task(b)).map(move |members| (task(&members[0]), members))
    }
}
