//! Finding the other wordings of a suspect whose words alone do not show them to be one error.
//!
//! This looks at sides and verdicts, so it is done only once the suspect has passed its tests.

use std::collections::BTreeSet;

use super::candidates::{Candidate, Scope};
use super::paired::Paired;
use super::run::SuspectKind;
use super::wording::{have_one_subject, tool_of};

/// An error is new if B has it in this many times as many runs as A.
const NEW_RATIO: usize = 10;
/// Only the first wordings of a family are compared with others.
const MAX_COMPARED: usize = 5;

/// The candidates that are the new error `suspect` in other words. Each is a new error of the same tool in other runs,
/// most of which failed, and it speaks of the same thing or strikes the same tasks.
pub(super) fn of(paired: &Paired<'_>, candidates: &[Candidate], suspect: usize) -> Vec<usize> {
    let own = &candidates[suspect];
    if !is_new_error(paired, own) {
        return Vec::new();
    }
    let own_tasks = tasks(paired, own);
    let is_most = |other: &Candidate, holds: &dyn Fn(&usize) -> bool| {
        2 * other.members.iter().filter(|at| holds(at)).count() > other.members.len()
    };
    let strikes_the_same_tasks = |other: &Candidate| {
        let tasks = tasks(paired, other);
        let shared = tasks.intersection(&own_tasks).count();
        shared > 1 && 2 * shared >= tasks.len() && 4 * own_tasks.len() <= paired.tasks.len()
    };
    let has_its_subject =
        |other: &Candidate| names(own).any(|one| names(other).any(|another| have_one_subject([one, another])));
    let is_rewording = |at: &usize| {
        let other = &candidates[*at];
        !matches!(other.scope, Scope::WordingOf(_))
            && own.scope != Scope::WordingOf(*at)
            && tool_of(&other.name) == tool_of(&own.name)
            && is_new_error(paired, other)
            && is_most(other, &|at| own.members.binary_search(at).is_err())
            && is_most(other, &|at| paired.members[*at].run.has_failed())
            && (strikes_the_same_tasks(other) || has_its_subject(other))
    };
    (0..candidates.len()).filter(is_rewording).collect()
}

fn is_new_error(paired: &Paired<'_>, candidate: &Candidate) -> bool {
    let [a, b] = paired.by_side(&candidate.members);
    candidate.kind == SuspectKind::Error && NEW_RATIO * a <= b
}

fn tasks(paired: &Paired<'_>, candidate: &Candidate) -> BTreeSet<usize> {
    candidate.members.iter().map(|at| paired.members[*at].task).collect()
}

fn names(candidate: &Candidate) -> impl Iterator<Item = &str> {
    let wordings = if let Scope::Family(wordings) = &candidate.scope { &wordings[1..] } else { &[] };
    [&candidate.name].into_iter().chain(wordings.iter().map(|(name, _)| name)).take(MAX_COMPARED).map(String::as_str)
}
