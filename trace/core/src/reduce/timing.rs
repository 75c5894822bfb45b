//! Where a session's time went.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{Lifetime, Session};
use crate::event::{InferenceStatus, Outcome};
use crate::{Seq, Timestamp, words};

/// How many of the longest intervals are named.
const MAX_LONGEST: usize = 3;
/// The tool through which a model asks its user a question. Its time is a person's, not a tool's.
const QUESTION_TOOLS: [&str; 3] = ["request_user_input", "AskUserQuestion", "ExitPlanMode"];

words! {
    /// What a session was waiting for. Where several overlap, the moment counts for the first in this list.
    Activity {
        /// An approval, an answer, or the next prompt.
        Person = "person",
        /// A request that failed and was repeated, or the pause before the repeat.
        Retries = "retries",
        /// The model.
        Model = "model",
        /// A tool.
        Tools = "tools",
    }
}

/// One stretch of waiting.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Interval {
    /// What for.
    pub activity: Activity,
    /// How long.
    pub ms: u64,
    /// The session.
    pub session: String,
    /// The event that it is about.
    pub event: Seq,
    /// That event in a few words, such as `request 3`.
    pub label: String,
}

/// Wall time, split so that the parts add up to the total. Parallel work counts once.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// From the first event to the last.
    pub total_ms: u64,
    /// See [`Activity::Model`].
    pub model_ms: u64,
    /// See [`Activity::Tools`].
    pub tools_ms: u64,
    /// See [`Activity::Retries`].
    pub retries_ms: u64,
    /// See [`Activity::Person`].
    pub person_ms: u64,
    /// The rest: the agent's own work, and time that the record does not explain.
    pub other_ms: u64,
    /// The longest single waits, longest first.
    pub longest: Vec<Interval>,
}

impl Timing {
    /// The timing of one session.
    pub fn of(session: &Session) -> Self {
        let waits = waits(session);
        let mut edges: Vec<_> = waits
            .iter()
            .flat_map(|wait| [(wait.from, wait.interval.activity, 1), (wait.to, wait.interval.activity, -1)])
            .collect();
        edges.sort_unstable();
        let mut open = [0_i64; 4];
        let mut spent = [0_u64; 4];
        for pair in edges.windows(2) {
            let (from, activity, step) = pair[0];
            let (to, ..) = pair[1];
            open[activity as usize] += step;
            if let Some(first) = open.iter().position(|count| *count > 0) {
                spent[first] += to.since_ms(from);
            }
        }
        let explained: u64 = spent.iter().sum();
        let total_ms = session.life.duration_ms().unwrap_or(0).max(explained);
        let [person_ms, retries_ms, model_ms, tools_ms] = spent;
        let other_ms = total_ms - explained;
        let mut timing = Self { total_ms, model_ms, tools_ms, retries_ms, person_ms, other_ms, longest: Vec::new() };
        timing.rank(waits.into_iter().map(|wait| wait.interval));
        timing
    }

    pub(super) fn add(&mut self, other: Self) {
        for (sum, part) in [
            (&mut self.total_ms, other.total_ms),
            (&mut self.model_ms, other.model_ms),
            (&mut self.tools_ms, other.tools_ms),
            (&mut self.retries_ms, other.retries_ms),
            (&mut self.person_ms, other.person_ms),
            (&mut self.other_ms, other.other_ms),
        ] {
            *sum = sum.saturating_add(part);
        }
        self.rank(other.longest);
    }

    fn rank(&mut self, more: impl IntoIterator<Item = Interval>) {
        self.longest.extend(more);
        self.longest.sort_by_key(|interval| Reverse(interval.ms));
        self.longest.truncate(MAX_LONGEST);
    }
}

struct Wait {
    from: Timestamp,
    to: Timestamp,
    interval: Interval,
}

fn waits(session: &Session) -> Vec<Wait> {
    let mut waits = Vec::new();
    let mut add = |activity, life: Lifetime, event, label| {
        if let Some((from, to)) = life.started.zip(life.ended).filter(|(from, to)| from < to) {
            let interval = Interval { activity, ms: to.since_ms(from), session: session.id.clone(), event, label };
            waits.push(Wait { from, to, interval });
        }
    };
    let mut next_attempts = BTreeMap::new();
    for inference in session.inferences.values().rev() {
        // Not every source records the pause, but each numbers the attempts.
        let repeated = next_attempts.insert(inference.thread, inference.attempt).is_some_and(|next| next > 1);
        let retried = inference.status == InferenceStatus::Failed && (inference.retry.is_some() || repeated);
        let label = format!("request {}", inference.number);
        add(Activity::Retries, inference.retry.unwrap_or_default(), inference.id.0, format!("pause after {label}"));
        add(if retried { Activity::Retries } else { Activity::Model }, inference.life, inference.id.0, label);
    }
    // A call whose outcome is unknown ends at the resume, which says nothing of how long it ran.
    for call in session.calls.values().filter(|call| call.status != crate::event::CallStatus::OutcomeUnknown) {
        let activity = if QUESTION_TOOLS.contains(&call.name.as_str()) { Activity::Person } else { Activity::Tools };
        add(activity, call.life, call.id.0, format!("{} {}", call.name, call.call_id));
    }
    let by_hook = |approval: &super::Approval| matches!(approval.answer, Some((_, crate::event::Decider::Hook, _)));
    for approval in session.approvals.values().filter(|it| it.reviewer.is_none() && !by_hook(it)) {
        add(Activity::Person, approval.life, approval.id.0, "an approval".into());
    }
    let asked = user_requests(session);
    for ((before, _), (event, (next, label))) in asked.values().zip(asked.iter().skip(1)) {
        let pause = Lifetime { started: before.ended, ended: next.started, end: None };
        add(Activity::Person, pause, *event, label.clone());
    }
    waits.sort_by_key(|wait| wait.interval.event);
    waits
}

/// What the user asked the root thread to do, each with a name for the wait before it.
fn user_requests(session: &Session) -> BTreeMap<Seq, (Lifetime, String)> {
    let root = session.root().map(|thread| thread.id);
    // The pause before another conversation of a recording is no wait for a person.
    let turns = session
        .root_turns()
        .filter(|turn| Some(turn.thread) == root)
        .map(|turn| (turn.id.0, (turn.life, format!("the prompt of turn {}", turn.number))));
    let mut asked: BTreeMap<_, _> = turns.collect();
    // Where the format records no ends, a turn lasted until its last response.
    for inference in session.inferences.values() {
        let turn = inference.turn.and_then(|turn| session.turns.get(&turn));
        if let Some((life, _)) =
            turn.filter(|turn| turn.outcome == Outcome::Unknown).and_then(|turn| asked.get_mut(&turn.id.0))
        {
            life.ended = life.ended.max(inference.life.ended);
        }
    }
    let between_turns = session.compactions.values().filter(|it| it.turn.is_none() && Some(it.thread) == root);
    asked.extend(between_turns.map(|it| (it.id.0, (it.life, "the request to compact".into()))));
    asked
}
