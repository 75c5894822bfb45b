//! A session as the prompts to give its agent, and the requests that the agent is then expected to send.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use rollbook_sources::redrive::Redriver;
use rollbook_trace::event::{CallStatus, InferenceStatus, ItemKind, Origin, Outcome, Owner, Role};
use rollbook_trace::{Context, Inference, InferenceId, Seq, Session, Thread, ThreadId, Trace, Turn, TurnId};

/// What is typed for a prompt that had no text, such as an image alone.
const NO_TEXT: &str = "(no text)";

/// One run of the agent's program: a prompt, and all that followed until the next.
#[derive(Debug, Clone)]
pub(crate) struct Prompt {
    pub(crate) text: String,
    /// The position of its item in the root thread.
    pub(super) item: usize,
    /// The events from its turn's start to the next prompt's.
    pub(super) events: Range<Seq>,
    /// The last turn among them. An agent may start one by itself, when a background job ends.
    pub(super) turn: TurnId,
    pub(crate) ending: Ending,
    /// The longest that one of its calls or retries took.
    pub(crate) slowest: Duration,
}

/// How a recorded turn ended, and so what the agent does after its last recorded request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It exits.
    Answered,
    /// Any further request fails too, and then it exits.
    Failed,
    /// It was interrupted or killed, and must be stopped again.
    Cut,
}

/// A request that is expected of one thread.
#[derive(Clone)]
pub(super) struct Step {
    /// `None` for the request that follows the last recorded one of a turn that was not answered.
    pub(super) inference: Option<InferenceId>,
    pub(super) turn: TurnId,
    /// Whether the agent must send it.
    pub(super) is_required: bool,
    /// The positions of the thread's items that were added since its previous step.
    pub(super) new_items: Range<usize>,
    /// All that it carried, if the thread's history had only ever grown until then.
    pub(super) history: Option<Context>,
}

pub(super) struct Steps {
    pub(super) prompts: Vec<Prompt>,
    pub(super) by_thread: BTreeMap<ThreadId, VecDeque<Step>>,
}

/// Each turn's requests, without those for a summary.
type Requests<'a> = BTreeMap<TurnId, Vec<&'a Inference>>;

impl Steps {
    pub(super) fn of(trace: &Trace, redriver: &Redriver) -> Self {
        let session = trace.session();
        let mut requests = Requests::new();
        for inference in session.inferences.values() {
            if let Owner::Turn(turn) = inference.owner {
                requests.entry(turn).or_default().push(inference);
            }
        }
        let mut turns = BTreeMap::<_, Vec<_>>::new();
        let asked = session.turns.values().filter(|it| requests.contains_key(&it.id) || it.outcome == Outcome::Failed);
        asked.for_each(|turn| turns.entry(turn.thread).or_default().push(turn));
        let root = session.root().and_then(|root| Some((root, turns.get(&root.id)?)));
        let prompts = root.map(|(root, turns)| prompts(trace, redriver, root, turns, &requests)).unwrap_or_default();
        let threads = turns.iter().filter_map(|(id, turns)| Some((session.threads.get(id)?, turns)));
        let by_thread = threads.map(|(thread, turns)| (thread.id, steps(session, thread, turns, &requests))).collect();
        Self { prompts, by_thread }
    }
}

fn requests_of<'r, 'a>(requests: &'r Requests<'a>, turn: &Turn) -> &'r [&'a Inference] {
    requests.get(&turn.id).map_or(&[], Vec::as_slice)
}

fn items_before(thread: &Thread, seq: Seq) -> usize {
    thread.items.partition_point(|entry| entry.seq < seq)
}

/// The event before which the turn at this place among `turns` has all its items.
fn end_of(turns: &[&Turn], at: usize) -> Seq {
    turns.get(at + 1).map_or(Seq(u64::MAX), |next| next.id.0)
}

pub(super) fn is_answer(response: &Inference) -> bool {
    response.status == InferenceStatus::Completed && response.calls.is_empty()
}

pub(super) fn ending(turn: &Turn, last: Option<&Inference>) -> Ending {
    match turn.outcome {
        Outcome::Completed => Ending::Answered,
        Outcome::Failed => Ending::Failed,
        Outcome::Unknown if last.is_some_and(is_answer) => Ending::Answered,
        _ => Ending::Cut,
    }
}

/// Whether a call ran to its end or was refused, so that the agent went on by itself.
pub(super) fn has_ended(status: CallStatus) -> bool {
    !matches!(status, CallStatus::Interrupted | CallStatus::OutcomeUnknown | CallStatus::Unfinished)
}

/// None at all if the first turn has no prompt.
fn prompts(trace: &Trace, redriver: &Redriver, root: &Thread, turns: &[&Turn], requests: &Requests<'_>) -> Vec<Prompt> {
    let mut prompts = Vec::<Prompt>::new();
    for (at, turn) in turns.iter().enumerate() {
        let own = requests_of(requests, turn);
        let end = end_of(turns, at);
        let opening = items_before(root, turn.id.0)..items_before(root, own.first().map_or(end, |first| first.id.0));
        let is_typed = |at: &usize| {
            let item = &root.items[*at].item;
            item.origin == Origin::User && item.kind == ItemKind::Message(Role::User)
        };
        let ending = ending(turn, own.last().copied());
        let slowest = slowest(trace.session(), turn.id.0..end);
        if let Some(item) = opening.rev().find(is_typed) {
            let mut text = trace.content(&root.items[item].item.json).text;
            text.truncate(redriver.mentioned_files.and_then(|start| text.find(start)).unwrap_or(text.len()));
            let text = if text.trim().is_empty() { NO_TEXT.into() } else { text };
            prompts.push(Prompt { text, item, events: turn.id.0..end, turn: turn.id, ending, slowest });
        } else if let Some(earlier) = prompts.last_mut() {
            earlier.events.end = end;
            earlier.turn = turn.id;
            earlier.ending = ending;
            earlier.slowest = earlier.slowest.max(slowest);
        } else {
            break;
        }
    }
    prompts
}

fn slowest(session: &Session, events: Range<Seq>) -> Duration {
    let requests = session.inferences.range(InferenceId(events.start)..InferenceId(events.end)).map(|(_, it)| it);
    let waits = requests.flat_map(|request| {
        request.calls.iter().filter_map(|id| session.calls.get(id)).map(|call| call.life).chain(request.retry)
    });
    Duration::from_millis(waits.filter_map(|life| life.duration_ms()).max().unwrap_or(0))
}

fn steps(session: &Session, thread: &Thread, turns: &[&Turn], requests: &Requests<'_>) -> VecDeque<Step> {
    let mut steps = VecDeque::new();
    let mut done = 0;
    let mut new_items = |before: Seq| {
        let end = items_before(thread, before).max(done);
        std::mem::replace(&mut done, end)..end
    };
    let mut previous: Option<&Context> = None;
    let mut has_only_grown = true;
    for (at, turn) in turns.iter().enumerate() {
        let own = requests_of(requests, turn);
        for request in own {
            let earlier = previous.replace(&request.context);
            has_only_grown &= earlier.is_none_or(|earlier| request.context.added_since(earlier).is_some());
            steps.push_back(Step {
                inference: Some(request.id),
                turn: turn.id,
                is_required: true,
                new_items: new_items(request.id.0),
                history: has_only_grown.then(|| request.context.clone()),
            });
        }
        let last = own.last().copied();
        if ending(turn, last) != Ending::Answered {
            has_only_grown = false;
            let is_required = last.is_none_or(|last| leads_to_a_request(session, last));
            let new_items = new_items(end_of(turns, at));
            steps.push_back(Step { inference: None, turn: turn.id, is_required, new_items, history: None });
        }
    }
    steps
}

fn leads_to_a_request(session: &Session, response: &Inference) -> bool {
    let mut calls = response.calls.iter().filter_map(|id| session.calls.get(id));
    response.status == InferenceStatus::Completed && !response.calls.is_empty() && calls.all(|it| has_ended(it.status))
}
