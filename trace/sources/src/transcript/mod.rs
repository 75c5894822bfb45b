//! What most agents' files have in common: threads of prompts, whole replies and results, with no record of turns or
//! requests. An importer lists each thread's [`Step`]s, and this module derives the events.

pub(crate) mod blocks;
mod context;
mod list;
pub(crate) mod parts;
mod recorded;
pub(crate) mod spawns;
mod thread;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use rollbook_core::builder::{CallRequest, EventWriter, SessionStart};
use rollbook_core::event::{
    CallResult, CallStatus, Failure, Gap, InferenceStatus, Item, ItemKind, Outcome, Response, Settings, SidePurpose,
    Trigger, Verdict,
};
use rollbook_core::{CallId, Payload, ThreadId, Timestamp};

pub(crate) use self::list::StepList;
pub(crate) use self::recorded::{Permission, RequestBody, SentRequest};
use self::thread::StepReader;
use crate::derived::{At, Derived};

const CLEARED: &str = "[The agent cleared this output to save space.]";

pub(crate) struct Thread {
    pub(crate) at: At,
    pub(crate) name: Option<String>,
    pub(crate) settings: Settings,
    pub(crate) spawn: Option<Spawn>,
    /// How its last turn ended, where that is known from elsewhere. But for a failure, the steps count for more.
    pub(crate) ending: Option<Outcome>,
    /// What the model is sent in place of an output that was cleared.
    pub(crate) cleared_output: &'static str,
    pub(crate) steps: Vec<Step>,
}

impl Thread {
    pub(crate) fn new(at: At, settings: Settings, steps: Vec<Step>) -> Self {
        Self { at, name: None, settings, spawn: None, ending: None, cleared_output: CLEARED, steps }
    }
}

/// The step of another thread that started a thread, and the call in that step.
pub(crate) struct Spawn {
    pub(crate) thread: usize,
    pub(crate) step: usize,
    pub(crate) call_id: Option<String>,
}

pub(crate) struct Step {
    pub(crate) at: At,
    /// False for a copy of work that is counted elsewhere, and is only history here.
    pub(crate) is_own: bool,
    pub(crate) body: Body,
}

pub(crate) enum Body {
    /// A message to the model. One from a person or another agent starts a turn, unless it joins a running one.
    Input(Item),
    Reply(Box<Reply>),
    Result(Box<ToolResult>),
    /// The agent says that a turn starts. One that was running has no end.
    TurnStart,
    /// The agent says that the turn is over, and with which failure.
    TurnEnd(Option<Failure>),
    /// A person stopped the turn.
    Interrupt,
    /// The turn is over, if it was still running. As `Unfinished` it gets no end, and the next prompt starts another.
    EndIfRunning(Outcome, Option<Box<Failure>>),
    /// The calls that have no result will get none, and the agent does not send them again.
    Abandon,
    /// The context goes back to what it was after this step, or to nothing.
    Rewind(Option<usize>),
    /// The context becomes the items of these steps, in this order.
    Keep(Vec<Range<usize>>),
    /// An item that joins the context only when a later step keeps this one.
    Held(Item),
    Compaction(Box<Compaction>),
    /// The settings that are given here replace the thread's.
    Configure(Box<Settings>),
    /// A request that is no part of the conversation.
    Side(SidePurpose, Box<Reply>),
    /// The model is sent this item in place of its own call with this id.
    SendCallAs(String, Payload),
    /// The outputs of these calls leave the context.
    Clear(Vec<String>),
    /// A record of this type, which the importer does not know.
    Unknown(String),
}

/// One attempt at a request.
pub(crate) struct Reply {
    pub(crate) parts: Vec<Part>,
    pub(crate) response: Response,
    pub(crate) end: At,
    pub(crate) model: Option<String>,
    pub(crate) provider: Option<String>,
    /// It was written only in part, so its having no call does not show that the turn is over.
    pub(crate) is_partial: bool,
    /// The pause before a failed attempt was repeated.
    pub(crate) retry_ms: Option<u64>,
    pub(crate) request: Option<Box<SentRequest>>,
}

impl Reply {
    pub(crate) fn new(end: At, response: Response) -> Self {
        Self {
            parts: Vec::new(),
            response,
            end,
            model: None,
            provider: None,
            is_partial: false,
            retry_ms: None,
            request: None,
        }
    }

    pub(crate) fn call_ids(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let ItemKind::Call(id) = &part.kind { Some(id.as_str()) } else { None })
    }

    fn is_complete(&self) -> bool {
        self.response.status == InferenceStatus::Completed
    }
}

/// One block of a reply.
pub(crate) struct Part {
    pub(crate) at: At,
    pub(crate) kind: ItemKind,
    pub(crate) json: Payload,
    pub(crate) call: Option<Box<Invocation>>,
}

/// What a call asks for.
pub(crate) struct Invocation {
    pub(crate) request: CallRequest,
    /// The file that it writes, if it succeeds.
    pub(crate) writes: Option<String>,
}

pub(crate) struct ToolResult {
    pub(crate) call_id: String,
    pub(crate) json: Payload,
    pub(crate) result: CallResult,
    /// If the call is a command and succeeded, its exit status was 0.
    pub(crate) success_means_zero: bool,
    /// The file that the call wrote is new.
    pub(crate) created_file: bool,
    /// The tool ends the turn, so the model is not asked again.
    pub(crate) ends_turn: bool,
    /// The call was written in the text of a reply, and `json` is the message that answers it.
    pub(crate) is_message: bool,
    pub(crate) permission: Option<Permission>,
}

impl ToolResult {
    pub(crate) fn new(call_id: String, json: Payload, result: CallResult) -> Self {
        Self {
            call_id,
            json,
            result,
            success_means_zero: false,
            created_file: false,
            ends_turn: false,
            is_message: false,
            permission: None,
        }
    }

    /// The result with the answer that its call got, if someone was asked. A refused call that failed did not run.
    pub(crate) fn with_permission(mut self, permission: Option<Permission>) -> Self {
        let was_refused = permission.as_ref().is_some_and(|it| it.verdict != Verdict::Approved);
        if was_refused && self.result.status != CallStatus::Succeeded && self.result.exit_code.is_none() {
            self.result.status = CallStatus::Denied;
        }
        Self { permission, ..self }
    }
}

pub(crate) struct Compaction {
    pub(crate) trigger: Trigger,
    pub(crate) summary: Option<Payload>,
    /// The items of these steps follow the summary.
    pub(crate) kept_steps: Vec<Range<usize>>,
    /// What the context has from this step on is kept, after those.
    pub(crate) keep_from: Option<usize>,
    /// The requests for the summary.
    pub(crate) requests: Vec<Reply>,
    /// Why it left the context as it was, if it did.
    pub(crate) error: Option<Failure>,
}

impl Compaction {
    pub(crate) fn new(trigger: Trigger) -> Self {
        Self { trigger, summary: None, kept_steps: Vec::new(), keep_from: None, requests: Vec::new(), error: None }
    }

    fn lacks_tokens(&self) -> bool {
        self.summary.is_some() && self.requests.is_empty()
    }
}

impl Body {
    pub(crate) fn compaction(trigger: Trigger, summary: Option<Payload>, keep_from: Option<usize>) -> Self {
        Self::Compaction(Compaction { summary, keep_from, ..Compaction::new(trigger) }.into())
    }
}

/// The options of a thread whose requests went to this API: `chat`, `responses`, `messages` or `gemini`.
pub(crate) fn wire_option(api: &str) -> Payload {
    Payload::new(format!(r#"{{"wire_api":"{api}"}}"#))
}

/// Indexes as the shortest list of ranges.
pub(crate) fn ranges(indexes: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for index in indexes {
        match ranges.last_mut().filter(|range| range.end == index) {
            Some(range) => range.end += 1,
            None => ranges.push(index..index + 1),
        }
    }
    ranges
}

/// Derives the events of a session. The first of `threads` is its root.
///
/// Threads ran at once, so their steps are merged by time. A child waits for the step that spawned it.
pub(crate) fn write_events(mut start: SessionStart, threads: Vec<Thread>, out: &mut Derived) {
    let Some(root) = threads.first() else { return };
    let lacks_tokens = |step: &Step| step.is_own && matches!(&step.body, Body::Compaction(it) if it.lacks_tokens());
    start.not_recorded.extend(threads.iter().flat_map(|it| &it.steps).any(lacks_tokens).then_some(Gap::SummaryTokens));
    let records_turn_ends = !start.not_recorded.contains(&Gap::TurnEnds);
    out.stream();
    out.at(root.at).write(start.into());

    let mut spawned_at: HashMap<(usize, usize), Vec<usize>> = HashMap::new();
    let mut queue = Queue::default();
    queue.push(0, None);
    for (index, thread) in threads.iter().enumerate().skip(1) {
        match &thread.spawn {
            Some(spawn) => spawned_at.entry((spawn.thread, spawn.step)).or_default().push(index),
            None => queue.push(index, Some(thread.at.time.unwrap_or(Timestamp(i64::MAX)))),
        }
    }
    let mut readers: Vec<Option<StepReader>> = threads.iter().map(|_| None).collect();
    let mut unstarted: Vec<_> = threads.into_iter().map(Some).collect();
    // Threads that claim to have spawned each other never get into the queue. They start last, as the root's children.
    let mut left_over = 1..readers.len();
    while let Some((index, now)) = queue.pop().or_else(|| Some((left_over.find(|it| unstarted[*it].is_some())?, None)))
    {
        if let Some(thread) = unstarted[index].take() {
            let parent = parent_and_call(&readers, thread.spawn.as_ref());
            readers[index] = Some(StepReader::start(thread, parent, records_turn_ends, out));
        } else if let Some(step) = readers[index].as_mut().and_then(|reader| reader.step(out)) {
            for child in spawned_at.remove(&(index, step)).unwrap_or_default() {
                queue.push(child, now);
            }
        } else {
            continue;
        }
        queue.push(index, now.max(readers[index].as_ref().and_then(StepReader::next_time)));
    }
}

/// The thread and the call that `spawn` names, or else the root, once that has started.
fn parent_and_call(readers: &[Option<StepReader>], spawn: Option<&Spawn>) -> (Option<ThreadId>, Option<CallId>) {
    let thread = |index: usize| Some(&readers.get(index)?.as_ref()?.thread);
    match spawn.and_then(|spawn| Some((thread(spawn.thread)?, spawn.call_id.as_deref()))) {
        Some((parent, call_id)) => (Some(parent.id()), call_id.and_then(|call_id| parent.call(call_id))),
        None => (thread(0).map(|root| root.id()), None),
    }
}

/// Threads by the time of their next step. Where times are equal or missing, a child goes before the root.
#[derive(Default)]
struct Queue(BinaryHeap<Reverse<(Option<Timestamp>, bool, usize)>>);

impl Queue {
    fn push(&mut self, thread: usize, time: Option<Timestamp>) {
        self.0.push(Reverse((time, thread == 0, thread)));
    }

    fn pop(&mut self) -> Option<(usize, Option<Timestamp>)> {
        self.0.pop().map(|Reverse((time, _, thread))| (thread, time))
    }
}
