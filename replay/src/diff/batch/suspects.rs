//! Naming and ranking suspects. `docs/guide/evals.md` states the method in full.
//!
//! | Rank | A suspect that | Is credited with |
//! | --- | --- | --- |
//! | First | rose, and separates the tasks that broke from the rest | The failures of its runs beyond the usual ones |
//! | Then | reached every task | An equal part of the loss that is left, if that is more than chance |
//! | Without one of those | rose only as far as failures did, and marked A's failures too | As the first |

use std::collections::BTreeSet;

use serde::Serialize;

use super::candidates::{Candidate, Scope, input_order};
use super::evidence::{Evidence, Remaining};
use super::exact::Strata;
use super::paired::{Example, Paired};
use super::rates::LEVEL;
use super::rewordings;
use super::run::SuspectKind;
use crate::Cause;
use crate::diff::Change;

/// The share of tasks from which a change counts as made throughout.
const THROUGHOUT_SHARE: f64 = 0.9;
/// What fewer runs have is not tried, since with equal sides no test could find it.
const MIN_RUNS: usize = 5;
/// The level for a rise when the pass rate as a whole shows nothing. It is all that suspects add to the false alarms.
const LEVEL_ALONE: f64 = 0.005;
/// Each suspect takes a pass over the runs.
const MAX_SEPARATING: usize = 20;
const MAX_WORDINGS: usize = 10;

/// Something that changed between the sides, or became more frequent, and that goes with the lost passes.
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
    /// How many runs of A and of B have it.
    pub runs: [usize; 2],
    /// In how many tasks it became more frequent.
    pub tasks: usize,
    /// How many of those lost passes.
    pub tasks_that_lost: usize,
    /// Whether it is new in nine tasks in ten or more.
    pub throughout: bool,
    /// Whether it separates the tasks that broke from the rest.
    pub separates: bool,
    /// False for a change that reached every task, if chance explains the loss that the other suspects leave.
    pub beyond_noise: bool,
    /// For one that separates, the largest p-value of its tests, corrected for how many candidates were tried.
    pub p_value: Option<f64>,
    /// About how many tasks' worth of lost passes it accounts for.
    pub accounts_for: f64,
    /// For an error in several wordings, the first of them.
    pub wordings: Vec<Wording>,
    /// How many wordings it has in all.
    pub wording_count: usize,
    /// The errors, statuses and rules that rose in the same runs, and that account for nothing more.
    pub comes_with: Vec<String>,
    /// A pair of runs that shows it, from a task that broke if there is one.
    pub example: Example,
}

/// One wording of an error.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Wording {
    /// The tool and its message.
    pub name: String,
    /// How many runs of A and of B have it.
    pub runs: [usize; 2],
}

/// Ranks causes above what they cause, which accounts for just as much. A status is shared by unrelated errors, and a
/// finding may be the very definition of failure.
fn weight(kind: SuspectKind) -> f64 {
    match kind {
        SuspectKind::Input => 1.0,
        SuspectKind::Error => 0.75,
        SuspectKind::Ending => 0.3,
        SuspectKind::Finding => 0.25,
    }
}

/// A candidate that has passed the tests on the remaining runs.
#[derive(Clone, Copy)]
struct Supported {
    candidate: usize,
    p_value: f64,
    /// Whether it marked A's failures too, and is no more common among B's.
    is_usual: bool,
}

/// A candidate that has been named.
#[derive(Default)]
struct Named {
    candidate: usize,
    /// `None` for one that reached every task.
    p_value: Option<f64>,
    /// The candidates that are the same error in other words.
    rewordings: Vec<usize>,
    claimed: Vec<usize>,
    comes_with: Vec<usize>,
    share: f64,
}

struct Search<'a> {
    paired: &'a Paired<'a>,
    candidates: &'a [Candidate],
    remaining: Remaining<'a>,
    /// Whether the pass rate as a whole fell by more than chance.
    has_fallen: bool,
    /// How many candidates were tried, and how many of them rose. Those with the same runs count once.
    tried: usize,
    risen: usize,
    /// The candidates that rose, and have not been named.
    open: Vec<usize>,
    named: Vec<Named>,
}

/// The suspects for a loss of `lost` passes, and how many candidates were tried.
pub(super) fn ranked(
    paired: &Paired<'_>,
    candidates: &[Candidate],
    lost: f64,
    has_fallen: bool,
) -> (Vec<Suspect>, usize) {
    let mut search = Search::new(paired, candidates, has_fallen);
    search.name_those_that_separate(false);
    if !has_fallen && search.remaining.p_of_gain() <= LEVEL / 2.0 {
        // The other runs gained what these lost, so the failures only look different.
        return (Vec::new(), search.tried);
    }
    let is_loss_left = has_fallen && (search.named.is_empty() || search.remaining.p_of_loss() <= LEVEL / 2.0);
    let mut throughout = if has_fallen { search.throughout() } else { Vec::new() };
    match throughout.first_mut() {
        Some(first) if is_loss_left => first.comes_with.extend(search.supported().iter().map(|it| it.candidate)),
        _ if is_loss_left => search.name_those_that_separate(true),
        _ => {}
    }
    let all = Remaining::all(paired);
    let shares = all.shares(&Vec::from_iter(search.named.iter().map(|named| named.claimed.as_slice())));
    let total: f64 = shares.iter().sum();
    let scale = if total > lost { lost / total } else { 1.0 };
    search.named.iter_mut().zip(shares).for_each(|(named, share)| named.share = share * scale);
    let part = if is_loss_left { (lost - total).max(0.0) / throughout.len().max(1) as f64 } else { 0.0 };
    throughout.iter_mut().for_each(|named| named.share = part);

    let named = search.named.iter().chain(&throughout);
    let mut suspects: Vec<_> = named.filter_map(|named| search.suspect(named, &all, is_loss_left)).collect();
    round_shares(&mut suspects, lost);
    (suspects, search.tried)
}

/// Rounds to tenths, so that the sum is still at most `lost`.
fn round_shares(suspects: &mut [Suspect], lost: f64) {
    suspects.iter_mut().for_each(|it| it.accounts_for = (it.accounts_for * 10.0).round() / 10.0);
    while suspects.iter().map(|it| it.accounts_for).sum::<f64>() > lost {
        let Some(last) = suspects.iter_mut().rev().find(|it| it.accounts_for > 0.0) else { return };
        last.accounts_for = ((last.accounts_for * 10.0).round() - 1.0) / 10.0;
    }
}

impl<'a> Search<'a> {
    fn new(paired: &'a Paired<'a>, candidates: &'a [Candidate], has_fallen: bool) -> Self {
        let distinct = |open: &[usize]| BTreeSet::from_iter(open.iter().map(|at| &candidates[*at].members)).len();
        let all: Vec<_> = (0..candidates.len()).filter(|at| candidates[*at].members.len() >= MIN_RUNS).collect();
        let remaining = Remaining::all(paired);
        let tried = distinct(&all);
        let mut search =
            Self { paired, candidates, remaining, has_fallen, tried, risen: 0, open: Vec::new(), named: Vec::new() };
        let has_risen = |at: &usize| search.p_of_rise(*at, &search.evidence(*at)).is_some();
        search.open = all.into_iter().filter(has_risen).collect();
        search.risen = distinct(&search.open);
        search
    }

    fn evidence(&self, candidate: usize) -> Evidence<'_> {
        self.remaining.evidence(&self.candidates[candidate].members)
    }

    /// The corrected p-value of a candidate's rise, if that is significant.
    fn p_of_rise(&self, candidate: usize, evidence: &Evidence<'_>) -> Option<f64> {
        let is_one_sided = self.candidates[candidate].scope == Scope::AnyChange;
        let p_value = if is_one_sided { evidence.p_of_loss() } else { evidence.p_of_rise() } * self.tried as f64;
        (p_value <= if self.has_fallen { LEVEL } else { LEVEL_ALONE }).then_some(p_value)
    }

    fn test(&self, candidate: usize) -> Option<Supported> {
        let evidence = self.evidence(candidate);
        let level = if self.has_fallen { LEVEL } else { LEVEL / 2.0 };
        let significant = |p_value: f64| Some(p_value * self.risen as f64).filter(|corrected| *corrected <= level);
        let of_rise = self.p_of_rise(candidate, &evidence)?;
        let p_value = of_rise.max(significant(evidence.p_of_loss())?).max(significant(evidence.p_of_separation())?);
        let failures = evidence.among_failures();
        let is_usual = self.candidates[candidate].kind != SuspectKind::Input
            && failures.hits[0] >= MIN_RUNS
            && significant(Strata::of([failures]).p_of_rise()).is_none();
        Some(Supported { candidate, p_value, is_usual })
    }

    /// The open candidates that pass. A wording stands for itself only where its family does not pass as well.
    fn supported(&self) -> Vec<Supported> {
        let all: Vec<_> = self.open.iter().filter_map(|at| self.test(*at)).collect();
        let is_covered = |it: &Supported| {
            let covers = |family: &Supported| self.candidates[it.candidate].scope == Scope::WordingOf(family.candidate);
            all.iter().any(|family| covers(family) && (it.is_usual || !family.is_usual))
        };
        all.iter().copied().filter(|it| !is_covered(it)).collect()
    }

    fn name_those_that_separate(&mut self, allows_usual: bool) {
        let mut supported = self.supported();
        while self.named.len() < MAX_SEPARATING {
            let scored = supported.iter().filter(|it| allows_usual || !it.is_usual).map(|it| (self.score(it), *it));
            let Some((_, best)) =
                scored.min_by(|(x, a), (y, b)| y.total_cmp(x).then(self.order(a).cmp(&self.order(b))))
            else {
                return;
            };
            let Supported { candidate, p_value, .. } = best;
            let mut rewordings = rewordings::of(self.paired, self.candidates, candidate);
            rewordings.retain(|at| !self.is_named(*at));
            let claimed = self.remaining.claim(&self.members(candidate, &rewordings));
            self.open.retain(|at| *at != candidate && !rewordings.contains(at));
            let still = self.supported();
            let spent = supported.iter().map(|it| it.candidate).filter(|at| still.iter().all(|it| it.candidate != *at));
            let comes_with =
                spent.filter(|at| !rewordings.contains(at) && self.is_mostly_within(*at, &claimed)).collect();
            self.named.push(Named { candidate, p_value: Some(p_value), rewordings, claimed, comes_with, share: 0.0 });
            supported = still;
        }
    }

    fn is_named(&self, at: usize) -> bool {
        self.named.iter().any(|it| it.candidate == at || it.rewordings.contains(&at) || it.comes_with.contains(&at))
    }

    /// The members that have `candidate` or one of its `rewordings`, sorted.
    fn members(&self, candidate: usize, rewordings: &[usize]) -> Vec<usize> {
        let all = [&candidate].into_iter().chain(rewordings).flat_map(|at| &self.candidates[*at].members);
        BTreeSet::from_iter(all.copied()).into_iter().collect()
    }

    /// Each wording of a suspect with its runs, unless it has only one.
    fn wordings(&self, named: &Named) -> Vec<(String, [usize; 2])> {
        let of = |at: &usize| match &self.candidates[*at] {
            Candidate { scope: Scope::Family(wordings), .. } => wordings.clone(),
            Candidate { name, members, .. } => vec![(name.clone(), self.paired.by_side(members))],
        };
        let all: Vec<_> = [&named.candidate].into_iter().chain(&named.rewordings).flat_map(of).collect();
        if all.len() > 1 { all } else { Vec::new() }
    }

    fn score(&self, supported: &Supported) -> f64 {
        let candidate = &self.candidates[supported.candidate];
        weight(candidate.kind) * self.remaining.shares(&[&candidate.members])[0]
    }

    fn order(&self, supported: &Supported) -> (SuspectKind, (bool, bool)) {
        let candidate = &self.candidates[supported.candidate];
        (candidate.kind, input_order(&candidate.name))
    }

    /// Whether `claimed` holds half or more of the runs by which a candidate rose.
    fn is_mostly_within(&self, candidate: usize, claimed: &[usize]) -> bool {
        let members = &self.candidates[candidate].members;
        let shared: Vec<_> = members.iter().copied().filter(|at| claimed.binary_search(at).is_ok()).collect();
        let all = Remaining::all(self.paired);
        2.0 * all.evidence(&shared).rise() >= all.evidence(members).rise()
    }

    fn is_throughout(&self, evidence: &Evidence<'_>) -> bool {
        evidence.rise() >= THROUGHOUT_SHARE * self.paired.tasks.len() as f64
    }

    /// What reached every task and has not been named: each changed field once, and then the errors. Statuses and rules
    /// go with the first error, if there is one.
    fn throughout(&self) -> Vec<Named> {
        let all = Remaining::all(self.paired);
        let reaches_all = |at: &usize| {
            let candidate = &self.candidates[*at];
            (candidate.kind == SuspectKind::Input || self.open.contains(at))
                && !matches!(candidate.scope, Scope::WordingOf(_))
                && !self.is_named(*at)
                && self.is_throughout(&all.evidence(&candidate.members))
        };
        let mut found: Vec<_> = (0..self.candidates.len()).filter(reaches_all).collect();
        let of = |at: &usize| &self.candidates[*at];
        found
            .sort_by_key(|at| (of(at).kind, input_order(&of(at).name), &of(at).name, of(at).scope != Scope::AnyChange));
        found.dedup_by_key(|at| (of(at).kind, &of(at).name));
        let mut named: Vec<Named> = Vec::new();
        for candidate in found {
            match named.iter_mut().find(|it| of(&it.candidate).kind != SuspectKind::Input) {
                Some(first) if of(&candidate).kind > SuspectKind::Error => first.comes_with.push(candidate),
                _ => named.push(Named { candidate, ..Named::default() }),
            }
        }
        named
    }

    fn suspect(&self, named: &Named, all: &Remaining<'_>, is_loss_left: bool) -> Option<Suspect> {
        let Candidate { kind, name, input, .. } = &self.candidates[named.candidate];
        let members = &self.members(named.candidate, &named.rewordings);
        let evidence = all.evidence(members);
        let (tasks, tasks_that_lost) = evidence.tasks();
        let wordings = self.wordings(named);
        let others = named.comes_with.iter().map(|at| &self.candidates[*at]).filter(|other| other.name != *name);
        let mut comes_with: Vec<_> = others.map(|other| (other.kind, other.name.clone())).collect();
        comes_with.sort();
        comes_with.dedup();
        let example = self.paired.example(&self.paired.tasks[evidence.worst_task()?], |at, member| {
            let is_in_b = member.side == 1;
            (members.binary_search(&at).is_ok() == is_in_b, member.run.has_failed() == is_in_b)
        });
        let wording = |(name, runs): &(String, _)| Wording { name: name.clone(), runs: *runs };
        Some(Suspect {
            kind: *kind,
            cause: input.as_ref().map(|(cause, _)| *cause),
            name: name.clone(),
            change: input.as_ref().map(|(_, change)| change.clone()),
            runs: self.paired.by_side(members),
            tasks,
            tasks_that_lost,
            throughout: self.is_throughout(&evidence),
            separates: named.p_value.is_some(),
            beyond_noise: named.p_value.is_some() || is_loss_left,
            p_value: named.p_value,
            accounts_for: named.share,
            wordings: wordings.iter().take(MAX_WORDINGS).map(wording).collect(),
            wording_count: wordings.len().max(usize::from(*kind == SuspectKind::Error)),
            comes_with: comes_with.into_iter().map(|(_, name)| name).collect(),
            example,
        })
    }
}
