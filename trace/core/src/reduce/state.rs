//! The state of a session: each object that its events created, as it stands after the last of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Context, Entry};
use crate::event::{
    Access, CallKind, CallResult, CallStatus, Decider, Failure, Gap, HookOwner, HookPoint, HookResult, InferenceStatus,
    Item, Outcome, Owner, Requester, Scope, Settings, SidePurpose, Trigger, Usage, Verdict,
};
use crate::{ApprovalId, CallId, CompactionId, Digest, HookId, InferenceId, Payload, Seq, ThreadId, Timestamp, TurnId};

/// A session, reduced from its events. Each map is in the order in which its objects were created.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Session {
    /// Its id.
    pub id: String,
    /// The program that ran it.
    pub agent: String,
    /// That program's version when the session started.
    pub version: String,
    /// The version of its decisions, if Rollbook's runtime ran it.
    pub behaviour: Option<u32>,
    /// The session that it was forked from.
    pub forked_from: Option<String>,
    /// If Rollbook forked it: the event from which it is a session of its own, and the time of that event.
    pub forked_at: Option<(Seq, Option<Timestamp>)>,
    /// What its source cannot know.
    pub not_recorded: Vec<Gap>,
    /// From its first event to its latest.
    pub life: Lifetime,
    /// Its threads. The first that is not for side requests is the root.
    pub threads: BTreeMap<ThreadId, Thread>,
    /// The turns of all threads.
    pub turns: BTreeMap<TurnId, Turn>,
    /// Every attempt at a model request, in the order sent.
    pub inferences: BTreeMap<InferenceId, Inference>,
    /// Tool calls and code cells.
    pub calls: BTreeMap<CallId, Call>,
    /// Approval requests.
    pub approvals: BTreeMap<ApprovalId, Approval>,
    /// Runs of hooks.
    pub hooks: BTreeMap<HookId, Hook>,
    /// Compactions.
    pub compactions: BTreeMap<CompactionId, Compaction>,
    /// The times that another agent took a thread over.
    pub handoffs: Vec<Handoff>,
    /// The requests for embeddings that a proxy forwarded and the provider did not refuse.
    pub embeddings: Vec<Embedding>,
    /// The first POST that a proxy could not decode, and that may hide a model's work.
    pub first_undecoded: Option<Seq>,
    /// Warnings.
    pub warnings: Vec<Warning>,
    /// How many records there are of each type that this build does not know.
    pub unknown_records: BTreeMap<String, u64>,
    /// The processes that outlived their calls, with the call that started each.
    pub(crate) running: BTreeMap<(ThreadId, u64), CallId>,
    /// The number of the latest root turn.
    pub(crate) root_turn_number: u32,
    /// Each event that names a missing object, with the kind and the id of that object.
    pub dangling: Vec<(Seq, &'static str, Seq)>,
}

/// When something began and ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lifetime {
    /// When it began.
    pub started: Option<Timestamp>,
    /// When it ended.
    pub ended: Option<Timestamp>,
    /// The event that ended it.
    pub end: Option<Seq>,
}

impl Lifetime {
    /// How long it lasted, if both times are known.
    pub fn duration_ms(&self) -> Option<u64> {
        Some(self.ended?.since_ms(self.started?))
    }
}

/// A conversation with a model: the session's root, a sub-agent, or a side request such as one for a title.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Thread {
    /// Its id.
    pub id: ThreadId,
    /// What its agent calls it.
    pub name: Option<String>,
    /// The thread that started it.
    pub parent: Option<ThreadId>,
    /// The call that started it.
    pub spawned_by: Option<CallId>,
    /// What its requests are for, if they are side requests. It then has no parent and no turns.
    pub side: Option<SidePurpose>,
    /// The calls that sent it a message.
    pub messaged_by: Vec<CallId>,
    /// For each of its results that reached its parent, the call that carried it, if it did not come as a message.
    pub delivered_by: Vec<Option<CallId>>,
    /// The event that closed it.
    pub closed: Option<Seq>,
    /// Its latest settings.
    pub settings: Arc<Settings>,
    /// Every item that was ever in its context, in the order added.
    pub items: Vec<Entry>,
    /// The items that are in its context now.
    pub context: Context,
    /// Its latest turn.
    pub turn: Option<TurnId>,
}

/// One user request, and all the work on it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Turn {
    /// Its id.
    pub id: TurnId,
    /// Its thread.
    pub thread: ThreadId,
    /// Its place among the session's root turns, or among a sub-agent's own, from 1.
    pub number: u32,
    /// The message that it began with, as a Responses item.
    pub prompt: Option<Payload>,
    /// How it ended.
    pub outcome: Outcome,
    /// Why it failed.
    pub error: Option<Failure>,
    /// When it ran.
    pub life: Lifetime,
}

/// One attempt at a model request.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Inference {
    /// Its id.
    pub id: InferenceId,
    /// Its place among the session's requests, from 1.
    pub number: u32,
    /// What it was made for.
    pub owner: Owner,
    /// Its thread.
    pub thread: ThreadId,
    /// The turn that it was made in.
    pub turn: Option<TurnId>,
    /// Which attempt it was, from 1.
    pub attempt: u32,
    /// The settings that it was made under.
    pub settings: Arc<Settings>,
    /// The items that it saw.
    pub context: Context,
    /// How it ended.
    pub status: InferenceStatus,
    /// Why it failed.
    pub error: Option<Failure>,
    /// What the provider says it cost.
    pub usage: Option<Usage>,
    /// What the model said.
    pub output: Vec<Item>,
    /// The calls that it asked for.
    pub calls: Vec<CallId>,
    /// The pause before it was tried again.
    pub retry: Option<Lifetime>,
    /// When it ran.
    pub life: Lifetime,
}

impl Inference {
    /// The time that decides its price and its day: when it ended, or else when it was sent.
    pub fn time(&self) -> Option<Timestamp> {
        self.life.ended.or(self.life.started)
    }
}

/// A request for embeddings. Its model and usage are in its bodies, so only a `Trace` fills them in.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Embedding {
    /// The event.
    pub seq: Seq,
    /// The model that it names.
    pub model: Option<String>,
    /// What the provider says it cost.
    pub usage: Option<Usage>,
}

/// A tool call or a code cell.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Call {
    /// Its id.
    pub id: CallId,
    /// Who asked for it.
    pub requester: Requester,
    /// Whether the requester was worked out, not recorded.
    pub inferred: bool,
    /// Its thread.
    pub thread: ThreadId,
    /// The turn that it was asked for in.
    pub turn: Option<TurnId>,
    /// Whether it is a tool call or a code cell.
    pub kind: CallKind,
    /// The provider's id for it.
    pub call_id: String,
    /// The tool's name, without a namespace.
    pub name: String,
    /// The arguments as written, or as a hook rewrote them.
    pub input: Payload,
    /// The shell command in them.
    pub command: Option<Payload>,
    /// The event that started it, and the hash of what ran.
    pub start: Option<(Seq, Option<Digest>)>,
    /// What it was allowed to touch.
    pub access: Option<Access>,
    /// The latest approval that it asked for.
    pub approval: Option<ApprovalId>,
    /// How it ended.
    pub status: CallStatus,
    /// What it gave back, or why it did not run.
    pub result: Option<Box<CallResult>>,
    /// The later call that saw its process exit. The exit code and status here are then those that the later call saw.
    pub exit_seen_by: Option<CallId>,
    /// From its start, or from its request if no start was recorded, to its end.
    pub life: Lifetime,
    /// Events that start or end it a second time.
    pub repeats: Vec<Seq>,
}

/// A request for consent to a call.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Approval {
    /// Its id.
    pub id: ApprovalId,
    /// The call.
    pub call: CallId,
    /// Why the call needs it.
    pub reason: String,
    /// The hash of what was asked for.
    pub grant: Option<Digest>,
    /// The settings of the model that was to judge it.
    pub reviewer: Option<Arc<Settings>>,
    /// The answer, who gave it, and for how long.
    pub answer: Option<(Verdict, Decider, Scope)>,
    /// From the question to the answer.
    pub life: Lifetime,
}

/// One run of a hook.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Hook {
    /// Its id.
    pub id: HookId,
    /// What it was run for.
    pub owner: HookOwner,
    /// Its thread.
    pub thread: ThreadId,
    /// The turn that it ran in.
    pub turn: Option<TurnId>,
    /// When it ran.
    pub point: HookPoint,
    /// Its shell command.
    pub handler: String,
    /// What came of it.
    pub result: Option<Box<HookResult>>,
    /// How long it ran.
    pub life: Lifetime,
}

/// An attempt to make a context smaller.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Compaction {
    /// Its id.
    pub id: CompactionId,
    /// Its thread.
    pub thread: ThreadId,
    /// The turn that it ran in.
    pub turn: Option<TurnId>,
    /// Why it ran.
    pub trigger: Trigger,
    /// The context that it started from.
    pub before: Context,
    /// Why it failed.
    pub error: Option<Failure>,
    /// When it ran.
    pub life: Lifetime,
}

impl Compaction {
    /// Whether it replaced the context.
    pub fn succeeded(&self) -> bool {
        self.life.end.is_some() && self.error.is_none()
    }
}

/// Another agent took a thread over, with its own instructions and tools.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Handoff {
    /// The event.
    pub seq: Seq,
    /// The thread.
    pub thread: ThreadId,
    /// The turn that it happened in.
    pub turn: Option<TurnId>,
    /// The call that asked for it.
    pub call: Option<CallId>,
    /// The name of the agent that took over, if the source has it.
    pub to: Option<String>,
}

/// Something that the user should know.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Warning {
    /// The event.
    pub seq: Seq,
    /// What it says.
    pub message: String,
}

impl Session {
    /// The thread that the user talks to.
    pub fn root(&self) -> Option<&Thread> {
        self.main_threads().next()
    }

    /// The conversations and their sub-agents: every thread but those of side requests.
    pub fn main_threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.values().filter(|thread| thread.side.is_none())
    }

    /// What `inference` was for, if it is a side request.
    pub fn side_purpose(&self, inference: &Inference) -> Option<SidePurpose> {
        self.threads.get(&inference.thread)?.side
    }

    /// The turns of the threads that have no parent. A recording of several conversations has one such thread for each.
    pub fn root_turns(&self) -> impl DoubleEndedIterator<Item = &Turn> {
        self.turns.values().filter(|turn| self.is_root(turn.thread))
    }

    pub(super) fn is_root(&self, thread: ThreadId) -> bool {
        let is_first = self.root().is_some_and(|root| root.id == thread);
        is_first || self.threads.get(&thread).is_some_and(|thread| thread.parent.is_none())
    }

    /// The last turn of each conversation, in the order in which they started.
    pub fn last_turns(&self) -> impl DoubleEndedIterator<Item = &Turn> {
        self.root_turns().filter(|turn| self.threads.get(&turn.thread).is_some_and(|it| it.turn == Some(turn.id)))
    }

    /// The session's last turn. Of several conversations, one that did not complete goes first, so that a later
    /// one does not hide it.
    pub fn final_turn(&self) -> Option<&Turn> {
        self.last_turns().max_by_key(|turn| turn.outcome != Outcome::Completed)
    }

    /// How the [final turn](Session::final_turn) ended.
    pub fn outcome(&self) -> Outcome {
        self.final_turn().map_or(Outcome::Unknown, |turn| turn.outcome)
    }

    /// The turn of `thread` that was running at the event `seq`.
    pub fn turn_at(&self, thread: ThreadId, seq: Seq) -> Option<TurnId> {
        let latest = self.turns.range(..TurnId(seq)).rev().map(|(_, turn)| turn).find(|turn| turn.thread == thread)?;
        latest.life.end.is_none_or(|end| seq < end).then_some(latest.id)
    }

    /// The request with this number.
    pub fn request(&self, number: u32) -> Option<&Inference> {
        self.inferences.values().nth(number.checked_sub(1)? as usize)
    }

    /// The model that asked for `call`, or wrote the code cell that did.
    pub fn model_behind<'a>(&'a self, mut call: &'a Call) -> Option<&'a String> {
        loop {
            match call.requester {
                Requester::Model(inference) => return self.inferences.get(&inference)?.settings.model.as_ref(),
                Requester::CodeCell(cell) => call = self.calls.get(&cell).filter(|cell| cell.id < call.id)?,
            }
        }
    }

    /// The items that `inference` saw, in order.
    pub fn seen_by<'a>(&'a self, inference: &'a Inference) -> impl Iterator<Item = &'a Entry> {
        let items = self.threads.get(&inference.thread).map_or(&[][..], |thread| &thread.items);
        inference.context.positions().filter_map(|at| items.get(at))
    }

    /// The calls of the same response that overlapped `call`, itself included. It is empty if none did.
    pub fn parallel_with(&self, call: &Call) -> Vec<&Call> {
        let Requester::Model(inference) = call.requester else { return Vec::new() };
        let span = |call: &Call| (call.start.map_or(call.id.0, |(seq, _)| seq), call.life.end.unwrap_or(Seq(u64::MAX)));
        let ran = |call: &Call| call.start.is_some() || self.behaviour.is_none();
        let overlaps =
            |other: &&Call| ran(call) && ran(other) && span(other).0 < span(call).1 && span(call).0 < span(other).1;
        let siblings = self.inferences.get(&inference).map_or(&[][..], |inference| &inference.calls);
        let group: Vec<_> = siblings.iter().filter_map(|id| self.calls.get(id)).filter(overlaps).collect();
        if group.len() > 1 { group } else { Vec::new() }
    }
}
