//! What the runs say about one candidate: whether it rose, whether its tasks lost, and whether it sets them apart.
//!
//! Once a suspect is named its runs are set aside, and the other candidates are judged on the runs that are left.

use std::collections::BTreeMap;

use super::exact::{Strata, Table};
use super::paired::Paired;

/// A task counts as broken if it lost at all and, in a second test, if it lost half of its runs' passes or more.
const LOSS_THRESHOLDS: [f64; 2] = [1e-9, 0.5 - 1e-9];

/// The runs that no suspect has claimed yet.
pub(super) struct Remaining<'a> {
    paired: &'a Paired<'a>,
    is_claimed: Vec<bool>,
    /// Each task's failures among them.
    failures: Vec<Table>,
    /// Of the tasks that still have runs on both sides: how many, their loss, and how many reach each threshold.
    tasks: usize,
    loss: f64,
    broken: [usize; 2],
    failed_runs: [usize; 2],
}

/// One task that has a candidate.
#[derive(Clone, Copy)]
struct Touched {
    task: usize,
    /// The failures of all its remaining runs.
    all: Table,
    /// The failures of those that have the candidate.
    with: Table,
}

impl Touched {
    fn presence(self) -> Table {
        Table { runs: self.all.runs, hits: self.with.runs }
    }

    fn has_risen(self) -> bool {
        self.presence().rise() > 0.0
    }

    fn without(self) -> Table {
        let less = |all: [usize; 2], with: [usize; 2]| [all[0] - with[0], all[1] - with[1]];
        Table { runs: less(self.all.runs, self.with.runs), hits: less(self.all.hits, self.with.hits) }
    }

    /// The failures of its runs that have the candidate beyond those expected at `usual_rate`, in B less in A.
    fn excess(self, usual_rate: f64) -> f64 {
        let of = |side: usize| {
            (self.with.hits[side] as f64 - usual_rate * self.with.runs[side] as f64) / self.all.runs[side] as f64
        };
        of(1) - of(0)
    }

    /// How often the task fails without the candidate, by A's runs if there are any such.
    fn usual_rate(self) -> f64 {
        let without = self.without();
        (0..2).find(|side| without.runs[*side] > 0).map_or(self.all.rate(0), |side| without.rate(side))
    }
}

/// The tasks that have a candidate.
pub(super) struct Evidence<'a> {
    remaining: &'a Remaining<'a>,
    touched: Vec<Touched>,
}

impl<'a> Remaining<'a> {
    pub(super) fn all(paired: &'a Paired<'a>) -> Self {
        Self::of(paired, vec![false; paired.members.len()], paired.tasks.iter().map(|task| task.failures).collect())
    }

    fn of(paired: &'a Paired<'a>, is_claimed: Vec<bool>, failures: Vec<Table>) -> Self {
        let tables = || failures.iter().filter(|table| table.has_both_groups());
        Self {
            paired,
            is_claimed,
            tasks: tables().count(),
            loss: tables().map(|table| table.rise()).sum(),
            broken: LOSS_THRESHOLDS.map(|least| tables().filter(|table| table.rise() >= least).count()),
            failed_runs: [0, 1].map(|side| tables().map(|table| table.hits[side]).sum()),
            failures,
        }
    }

    /// Sets `members` aside, and returns those of them that were still here.
    pub(super) fn claim(&mut self, members: &[usize]) -> Vec<usize> {
        let claimed: Vec<_> = members.iter().copied().filter(|at| !self.is_claimed[*at]).collect();
        for at in &claimed {
            let member = self.paired.members[*at];
            self.is_claimed[*at] = true;
            self.failures[member.task].runs[member.side] -= 1;
            self.failures[member.task].hits[member.side] -= usize::from(member.run.has_failed());
        }
        *self = Self::of(self.paired, std::mem::take(&mut self.is_claimed), std::mem::take(&mut self.failures));
        claimed
    }

    /// The one-sided p-value for more failures in B.
    pub(super) fn p_of_loss(&self) -> f64 {
        Strata::of(self.failures.iter().copied()).p_of_rise()
    }

    /// The one-sided p-value for fewer.
    pub(super) fn p_of_gain(&self) -> f64 {
        let swapped = |it: &Table| Table { runs: [it.runs[1], it.runs[0]], hits: [it.hits[1], it.hits[0]] };
        Strata::of(self.failures.iter().map(swapped)).p_of_rise()
    }

    pub(super) fn evidence(&'a self, members: &[usize]) -> Evidence<'a> {
        let touched = self.paired.by_task(members).map(|(task, members)| {
            let mut with = Table::default();
            for member in members.iter().filter(|at| !self.is_claimed[**at]).map(|at| self.paired.members[*at]) {
                with.runs[member.side] += 1;
                with.hits[member.side] += usize::from(member.run.has_failed());
            }
            Touched { task, all: self.failures[task], with }
        });
        Evidence { remaining: self, touched: touched.filter(|it| it.all.has_both_groups()).collect() }
    }

    /// The lost passes that each of some sets of members accounts for. No member may be in two of them.
    ///
    /// A set is credited with its failures beyond those of the same tasks' other runs, less the loss that the runs in
    /// none of the sets suffered too.
    pub(super) fn shares(&self, sets: &[&[usize]]) -> Vec<f64> {
        let mut union = sets.concat();
        union.sort_unstable();
        let union = self.evidence(&union);
        let usual: BTreeMap<_, _> = union.touched.iter().map(|it| (it.task, it.usual_rate())).collect();
        let excess =
            |evidence: &Evidence<'_>| evidence.touched.iter().map(|it| it.excess(usual[&it.task])).sum::<f64>();
        let others = self.tasks as f64 - union.rise();
        let general_loss = if others < 1.0 { 0.0 } else { ((self.loss - excess(&union)) / others).max(0.0) };
        let each = sets.iter().map(|members| self.evidence(members));
        each.map(|evidence| (excess(&evidence) - general_loss * evidence.rise()).max(0.0)).collect()
    }
}

impl Evidence<'_> {
    fn risen(&self) -> impl Iterator<Item = &Touched> + Clone {
        self.touched.iter().filter(|it| it.has_risen())
    }

    /// By how many tasks' worth of runs it became more frequent.
    pub(super) fn rise(&self) -> f64 {
        self.touched.iter().map(|it| it.presence().rise()).sum()
    }

    /// In how many tasks it became more frequent, and how many of those lost passes.
    pub(super) fn tasks(&self) -> (usize, usize) {
        (self.risen().count(), self.risen().filter(|it| it.all.rise() > 0.0).count())
    }

    /// Of the tasks in which it became more frequent, the first that lost most.
    pub(super) fn worst_task(&self) -> Option<usize> {
        let gain = |it: &Touched| -it.all.rise();
        self.risen().min_by(|a, b| gain(a).total_cmp(&gain(b))).map(|it| it.task)
    }

    /// Is it more frequent in B than in A's runs of the same tasks?
    pub(super) fn p_of_rise(&self) -> f64 {
        Strata::of(self.touched.iter().map(|it| it.presence())).p_of_rise()
    }

    /// Did the tasks in which it rose lose passes?
    pub(super) fn p_of_loss(&self) -> f64 {
        Strata::of(self.risen().map(|it| it.all)).p_of_rise()
    }

    /// Did those tasks break more often than the rest or, within a task, do B's runs that have it fail more often than
    /// B's other runs? The smallest p-value is multiplied by the number of tests.
    pub(super) fn p_of_separation(&self) -> f64 {
        let Remaining { tasks, broken, .. } = *self.remaining;
        let risen = self.risen().count();
        let between = [0, 1].map(|at| {
            let own = self.risen().filter(|it| it.all.rise() >= LOSS_THRESHOLDS[at]).count();
            Table { runs: [tasks - risen, risen], hits: [broken[at] - own, own] }
        });
        let within = self.touched.iter().map(|it| Table {
            runs: [it.without().runs[1], it.with.runs[1]],
            hits: [it.without().hits[1], it.with.hits[1]],
        });
        let halved = Some(between[1]).filter(|table| *table != between[0]);
        let tests = [Strata::of([between[0]]), Strata::of(halved), Strata::of(within)];
        let tests: Vec<_> = tests.iter().filter(|strata| !strata.is_empty()).map(Strata::p_of_rise).collect();
        (tests.iter().copied().fold(1.0, f64::min) * tests.len().max(1) as f64).min(1.0)
    }

    /// The failed runs of each side, and how many of them have it.
    pub(super) fn among_failures(&self) -> Table {
        let hits = [0, 1].map(|side| self.touched.iter().map(|it| it.with.hits[side]).sum());
        Table { runs: self.remaining.failed_runs, hits }
    }
}
