//! Comparing the calls that were made with a list of steps: exactly, in order, or in any order.
//!
//! The comparison is made twice: on what is certain, which can show that it holds, and on all that is possible, which
//! can show that it does not.

use super::predicate::{Predicate, Truth};

/// A finding lists no more calls than this.
const MAX_LISTED: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrangement {
    /// The steps are all the calls, in this order.
    Exactly,
    /// Other calls may stand between them.
    InOrder,
    /// Each step has a call of its own.
    AnyOrder,
}

pub(super) struct Sequence {
    pub(super) arrangement: Arrangement,
    pub(super) steps: Vec<Step>,
}

pub(super) struct Step {
    /// As written: a tool's name, or a condition.
    pub(super) label: String,
    pub(super) predicate: Predicate,
}

/// A call that may be among those compared.
pub(super) struct Candidate {
    pub(super) presence: Presence,
    /// Whether it meets each step.
    pub(super) meets: Vec<Truth>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    Certain,
    /// It was made, and the rule may not select it.
    Doubtful,
    /// It stands for any number of calls that were not recorded, at any place.
    Unseen,
}

/// Where the calls first depart from the steps, as indexes of each.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Departure {
    /// This call stands where this step is needed.
    Other { call: usize, step: usize },
    /// No step is left for this call.
    Extra { call: usize },
    /// No call is left for this step.
    Missing { step: usize },
}

impl Sequence {
    /// Whether the calls fit the steps whatever is not recorded.
    pub(super) fn surely_holds(&self, calls: &[Candidate]) -> bool {
        let is_certain = |call: &Candidate| call.presence == Presence::Certain;
        let meets = |call: usize, step: usize| is_certain(&calls[call]) && calls[call].meets[step] == Ok(true);
        self.departure_by(calls.len(), &meets, &|_| false, &|_| false).is_none()
    }

    /// Why the calls cannot fit the steps, whatever is not recorded.
    pub(super) fn departure(&self, calls: &[Candidate]) -> Option<Departure> {
        let may_meet = |call: &Candidate, step: usize| call.meets[step] != Ok(false);
        let unseen: Vec<_> = calls.iter().filter(|call| call.presence == Presence::Unseen).collect();
        let is_optional_step = |step: usize| unseen.iter().any(|call| may_meet(call, step));
        let is_optional_call = |call: usize| calls[call].presence != Presence::Certain;
        self.departure_by(calls.len(), &|call, step| may_meet(&calls[call], step), &is_optional_call, &is_optional_step)
    }

    fn departure_by(
        &self,
        calls: usize,
        meets: &dyn Fn(usize, usize) -> bool,
        is_optional_call: &dyn Fn(usize) -> bool,
        is_optional_step: &dyn Fn(usize) -> bool,
    ) -> Option<Departure> {
        let mut needed = (0..self.steps.len()).filter(|step| !is_optional_step(*step));
        let step = match self.arrangement {
            Arrangement::Exactly => return self.exact_departure(calls, meets, is_optional_call, is_optional_step),
            Arrangement::InOrder => {
                let mut rest = 0..calls;
                needed.find(|step| !rest.any(|call| meets(call, *step)))
            }
            Arrangement::AnyOrder => {
                let mut step_of = vec![None; calls];
                needed.find(|step| !assign(*step, meets, &mut step_of, &mut vec![false; calls]))
            }
        };
        step.map(|step| Departure::Missing { step })
    }

    fn exact_departure(
        &self,
        calls: usize,
        meets: &dyn Fn(usize, usize) -> bool,
        is_optional_call: &dyn Fn(usize) -> bool,
        is_optional_step: &dyn Fn(usize) -> bool,
    ) -> Option<Departure> {
        let steps = self.steps.len();
        let skip_optional = |mut reached: Vec<bool>| {
            (0..steps).for_each(|step| reached[step + 1] |= reached[step] && is_optional_step(step));
            reached
        };
        let furthest = |reached: &[bool]| reached.iter().rposition(|is_reached| *is_reached);
        // For each number of steps, whether the calls so far can stand for that many.
        let mut reached = skip_optional((0..=steps).map(|done| done == 0).collect());
        for call in 0..calls {
            let after = |done: usize| {
                (reached[done] && is_optional_call(call)) || (done > 0 && reached[done - 1] && meets(call, done - 1))
            };
            let next = skip_optional((0..=steps).map(after).collect());
            if furthest(&next).is_none() {
                let step = furthest(&reached).filter(|step| *step < steps);
                return Some(step.map_or(Departure::Extra { call }, |step| Departure::Other { call, step }));
            }
            reached = next;
        }
        furthest(&reached).filter(|step| *step < steps).map(|step| Departure::Missing { step })
    }

    /// Both sides of a departure, and what it is. `names` has the tool of each call, and `call` describes one.
    pub(super) fn explain(
        &self,
        departure: &Departure,
        mut names: impl Iterator<Item = String>,
        call: impl Fn(usize) -> String,
    ) -> String {
        let label = |step: usize| format!("`{}`", self.steps[step].label);
        let cause = match (departure, self.arrangement) {
            (Departure::Other { call: at, step }, _) => {
                format!("{} stands where {} is needed", call(*at), label(*step))
            }
            (Departure::Extra { call: at }, _) => format!("{} is one call too many", call(*at)),
            (Departure::Missing { step: step @ 1.. }, Arrangement::Exactly | Arrangement::InOrder) => {
                format!("no call after {} fits {}", label(step - 1), label(*step))
            }
            (Departure::Missing { step }, _) => format!("no call is left to fit {}", label(*step)),
        };
        let needs = match self.arrangement {
            Arrangement::Exactly => "exactly",
            Arrangement::InOrder => "in this order",
            Arrangement::AnyOrder => "in any order",
        };
        let mut made: Vec<_> = names.by_ref().take(MAX_LISTED).collect();
        made.extend(Some(names.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
        let steps: Vec<_> = self.steps.iter().map(|step| step.label.as_str()).collect();
        format!("has the calls [{}], and needs {needs} [{}]: {cause}", made.join(", "), steps.join(", "))
    }
}

/// Gives `step` a call of its own, moving other steps to other calls where that frees one.
fn assign(
    step: usize,
    meets: &dyn Fn(usize, usize) -> bool,
    step_of: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    for call in (0..step_of.len()).filter(|call| meets(*call, step)) {
        if !std::mem::replace(&mut tried[call], true)
            && step_of[call].is_none_or(|other| assign(other, meets, step_of, tried))
        {
            step_of[call] = Some(step);
            return true;
        }
    }
    false
}
