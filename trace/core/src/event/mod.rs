//! The one event model that the runtime, the recorder and every importer write.
//!
//! An event that creates an object (a thread, turn, inference, call, approval, hook or compaction) names it by its own
//! sequence number, and names the object's owner. `docs/reference/format.md` lists the fields as they are stored.
//!
//! A later release may add kinds of event, fields and words. So a `match` needs a `_` arm and a pattern needs `..`. A
//! record is made by its constructor or by `default`, and then has its fields set:
//!
//! ```
//! use rollbook_core::event::{CallResult, Event};
//!
//! let mut result = CallResult::exited(0, "ok\n");
//! result.duration_ms = Some(12);
//!
//! fn exit_code(event: &Event) -> Option<i32> {
//!     match event {
//!         Event::CallFinished { result, .. } => result.exit_code,
//!         _ => None,
//!     }
//! }
//! ```
//!
//! Events themselves are written through a `Recorder`.

mod call;
mod hook;
mod inference;
mod item;
mod request;
mod session;
mod snapshot;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::call::{
    Access, CallKind, CallResult, CallStatus, Change, Decider, FileChange, Requester, Scope, Verdict,
};
pub use self::hook::{HookOwner, HookPoint, HookResult, HookVerdict};
pub use self::inference::{Ending, Exchange, Failure, FailureKind, InferenceStatus, Owner, Response, Usage};
pub use self::item::{Item, ItemKind, Origin};
pub use self::request::{Request, Run, Wire};
pub use self::session::{Gap, Outcome, Settings, SidePurpose, Trigger};
pub use self::snapshot::{BlobName, Part, Snapshot};
use crate::declare::{events, known_words};
pub use crate::role::Role;
use crate::{ApprovalId, CallId, CompactionId, Digest, HookId, InferenceId, Payload, Seq, ThreadId, Timestamp, TurnId};

/// An event with its position.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Record {
    /// Its position in the session.
    pub seq: Seq,
    /// When it happened, if the source says.
    #[serde(rename = "time_ms")]
    pub time: Option<Timestamp>,
    /// The hash of its stored bytes. Events derived from another agent's file have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Digest>,
    /// The line of another agent's file that it was derived from.
    #[serde(skip)]
    pub place: Option<Place>,
    /// What happened.
    pub event: Event,
}

impl Record {
    /// A record that is not stored, and so has no id.
    pub fn new(seq: Seq, time: Option<Timestamp>, event: Event) -> Self {
        Self { seq, time, id: None, place: None, event }
    }
}

/// A line of another agent's file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// Which of `Trace::files`.
    pub file: u32,
    /// The line, counted from 1.
    pub line: u64,
}

impl Place {
    /// The line `line`, counted from 1, of the file `file`.
    pub fn new(file: u32, line: u64) -> Self {
        Self { file, line }
    }
}

events! {
    /// The first event of every session.
    SessionStarted = "session_started" {
        id: String,
        /// The program that ran the session: `rollbook`, `codex`, or what a recorder's user gave.
        agent: String,
        version: String,
        /// Set only by Rollbook's own runtime: the version of its decisions.
        behaviour: Option<u32>,
        forked_from: Option<String>,
        /// What this kind of source cannot know.
        #[serde(deserialize_with = "known_words")]
        not_recorded: Vec<Gap>,
    },
    /// A new process resumed the session. Whatever was running before is gone.
    SessionResumed = "session_resumed" { version: String, behaviour: Option<u32> },
    /// From here on this is the session `id`, and the earlier events are those of `forked_from`. If another agent ran
    /// that session, its events are not here, and its conversation joins the root's context as `history`.
    Forked = "forked" {
        id: String,
        forked_from: String,
        history: Vec<Item>,
        /// The version of the runtime's decisions from here on. Without one, the parent's holds.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        behaviour: Option<u32>,
    },
    /// The process closed the session cleanly.
    SessionStopped = "session_stopped" {},
    /// A conversation with a model began. The first one that is not for side requests is the session's root.
    ThreadStarted = "thread_started" {
        name: Option<String>,
        parent: Option<ThreadId>,
        spawned_by: Option<CallId>,
        /// Set if it holds side requests. It then has no parent and no turns.
        #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "session::side_or_other")]
        side: Option<SidePurpose>,
    },
    /// The call that spawned a thread was learnt after the thread's start.
    ThreadLinked = "thread_linked" { thread: ThreadId, spawned_by: CallId },
    /// `call` sent a sub-agent a Responses message, which reaches its model through a later `ItemAdded`.
    MessageSent = "message_sent" { thread: ThreadId, call: CallId, message: Payload },
    /// How a sub-agent's work ended reached its parent: in the result of `call`, or else as a message.
    ResultDelivered = "result_delivered" { thread: ThreadId, call: Option<CallId> },
    /// A sub-agent was closed.
    ThreadClosed = "thread_closed" { thread: ThreadId },
    /// Another agent took the thread over, with its own instructions and tools. `call` asked for that, and `to` names it.
    HandedOff = "handed_off" { thread: ThreadId, call: Option<CallId>, to: Option<String> },
    /// From here on the thread runs under these settings.
    Configured = "configured" { thread: ThreadId, settings: Box<Settings> },
    /// A person said something. It is a Responses message, and reaches the model through a later `ItemAdded`.
    InputReceived = "input_received" { thread: ThreadId, message: Payload },
    /// A person, or a sub-agent's parent, asked the thread to stop.
    InterruptRequested = "interrupt_requested" { thread: ThreadId },
    /// Work on one user request began.
    TurnStarted = "turn_started" { thread: ThreadId },
    /// A turn ended.
    TurnEnded = "turn_ended" { turn: TurnId, outcome: Outcome, error: Option<Failure> },
    /// An item joined the end of the thread's context.
    ItemAdded = "item_added" { thread: ThreadId, item: Item },
    /// The context became these earlier items, which are numbered from 0 in each thread: a rollback or a branch.
    ContextReplaced = "context_replaced" { thread: ThreadId, keep: Vec<Range<u32>> },
    /// A request went to the model. `attempt` counts from 1.
    InferenceStarted = "inference_started" { owner: Owner, attempt: u32, request: Option<Box<Request>> },
    /// More of a response's body arrived, exactly as the provider sent it.
    BytesReceived = "bytes_received" { inference: InferenceId, bytes: Payload },
    /// The attempt ended. `response` is what the bytes decode to; `exchange` is how they were carried.
    InferenceFinished = "inference_finished" {
        inference: InferenceId,
        response: Box<Response>,
        exchange: Option<Box<Exchange>>,
    },
    /// A failed attempt will be repeated after a pause.
    RetryScheduled = "retry_scheduled" { inference: InferenceId, delay_ms: u64 },
    /// The pause is over.
    RetryDue = "retry_due" { inference: InferenceId },
    /// The model, or a code cell, asked for a tool.
    CallRequested = "call_requested" {
        requester: Requester,
        /// The requester was worked out by an importer, because the source does not name it.
        inferred: bool,
        kind: CallKind,
        call_id: String,
        name: String,
        namespace: Option<String>,
        /// The arguments as written: JSON, or raw text such as a patch.
        input: Payload,
        /// The shell command in them, whatever the vendor calls it.
        command: Option<Payload>,
    },
    /// The tool is about to run. `grant` hashes exactly what will run, for comparison with an approval.
    CallStarted = "call_started" { call: CallId, access: Option<Access>, grant: Option<Digest> },
    /// A long-running call printed something.
    OutputReceived = "output_received" { call: CallId, bytes: Payload },
    /// The tool gave its result, before any truncation or layout for the model.
    CallFinished = "call_finished" { call: CallId, result: Box<CallResult> },
    /// The call ended with no result from its tool: it was refused, its process was killed, or a proxy saw none.
    CallClosed = "call_closed" { call: CallId, status: CallStatus, message: String },
    /// A code cell runs on: with the result of this nested call, or else from its start or for a timer.
    CellResumed = "cell_resumed" { cell: CallId, result_of: Option<CallId> },
    /// A code cell is waiting, or has ended. `json` has what it called, printed and stored since it was resumed.
    CellPaused = "cell_paused" { cell: CallId, json: Payload },
    /// The wait that the event `timer` began is over.
    TimerFired = "timer_fired" { timer: Seq },
    /// A call needs someone's consent. `grant` hashes exactly what is being asked for.
    ApprovalRequested = "approval_requested" { call: CallId, reason: String, grant: Option<Digest> },
    /// A model is to review an approval request, under these settings.
    ReviewStarted = "review_started" { approval: ApprovalId, settings: Box<Settings> },
    /// An approval was given or refused.
    ApprovalResolved = "approval_resolved" {
        approval: ApprovalId,
        verdict: Verdict,
        by: Decider,
        scope: Scope,
        reason: Option<String>,
    },
    /// The shell command `handler` is about to run as a hook, with `input` on its standard input.
    HookStarted = "hook_started" { owner: HookOwner, point: HookPoint, handler: String, input: Payload },
    /// A hook ended.
    HookFinished = "hook_finished" { hook: HookId, result: Box<HookResult> },
    /// The context is to be made smaller.
    CompactionStarted = "compaction_started" { thread: ThreadId, turn: Option<TurnId>, trigger: Trigger },
    /// Unless it has an `error`, the context became the items in `keep` followed by `summary`.
    CompactionFinished = "compaction_finished" {
        compaction: CompactionId,
        keep: Vec<Range<u32>>,
        summary: Vec<Item>,
        error: Option<Failure>,
    },
    /// Something that the user should know, and that stopped nothing. It names an `approval` whose review failed.
    Warned = "warned" { thread: Option<ThreadId>, approval: Option<ApprovalId>, message: String },
    /// The working folder was scanned, and the snapshot has what is new. No decision depends on it.
    SnapshotTaken = "snapshot_taken" { snapshot: Box<Snapshot> },
    /// A proxy forwarded a request that is not a model request. `path` has its query, without credentials.
    HttpExchanged = "http_exchanged" {
        method: String,
        path: String,
        request: Payload,
        response: Payload,
        exchange: Box<Exchange>,
    },
    /// One file of an imported session. Such a log stores only files; events are derived from them on each read.
    FileStored = "file_stored" {
        name: String,
        chunks: Vec<Payload>,
        /// For each chunk, the values that were extracted from it.
        #[serde(default)]
        stamps: Vec<Payload>,
        /// For each chunk, its size with those values put back.
        #[serde(default)]
        sizes: Vec<u64>,
    },
}

impl Event {
    /// Every payload in the event.
    pub fn payloads_mut(&mut self) -> Vec<&mut Payload> {
        fn bodies(items: &mut [Item]) -> Vec<&mut Payload> {
            items.iter_mut().map(|item| &mut item.json).collect()
        }
        match self {
            Self::Configured { settings, .. } | Self::ReviewStarted { settings, .. } => {
                let Settings { instructions, tools, options, .. } = &mut **settings;
                [instructions, tools, options].into_iter().flatten().collect()
            }
            Self::InputReceived { message: payload, .. }
            | Self::MessageSent { message: payload, .. }
            | Self::HookStarted { input: payload, .. }
            | Self::BytesReceived { bytes: payload, .. }
            | Self::OutputReceived { bytes: payload, .. }
            | Self::CellPaused { json: payload, .. }
            | Self::ItemAdded { item: Item { json: payload, .. }, .. } => vec![payload],
            Self::InferenceStarted { request: Some(request), .. } => {
                let Request { head, pieces, tail, .. } = &mut **request;
                let new =
                    pieces.iter_mut().filter_map(|run| if let Run::New(piece) = run { Some(piece) } else { None });
                [head].into_iter().chain(new).chain([tail]).collect()
            }
            Self::InferenceFinished { response, .. } => bodies(&mut response.output),
            Self::CompactionFinished { summary: items, .. } | Self::Forked { history: items, .. } => bodies(items),
            Self::CallRequested { input, command, .. } => [input].into_iter().chain(command).collect(),
            Self::CallFinished { result, .. } => {
                let CallResult { output, images, .. } = &mut **result;
                [output].into_iter().chain(images).collect()
            }
            Self::HookFinished { result, .. } => {
                let HookResult { stdout, stderr, context, input, command, .. } = &mut **result;
                [stdout, stderr].into_iter().chain([context, input, command].into_iter().flatten()).collect()
            }
            Self::HttpExchanged { request, response, .. } => vec![request, response],
            Self::FileStored { chunks, stamps, .. } => chunks.iter_mut().chain(stamps).collect(),
            Self::SessionStarted { .. }
            | Self::SessionResumed { .. }
            | Self::SessionStopped {}
            | Self::ThreadStarted { .. }
            | Self::ThreadLinked { .. }
            | Self::ResultDelivered { .. }
            | Self::ThreadClosed { .. }
            | Self::HandedOff { .. }
            | Self::InterruptRequested { .. }
            | Self::TurnStarted { .. }
            | Self::TurnEnded { .. }
            | Self::ContextReplaced { .. }
            | Self::InferenceStarted { request: None, .. }
            | Self::RetryScheduled { .. }
            | Self::RetryDue { .. }
            | Self::CallStarted { .. }
            | Self::CallClosed { .. }
            | Self::CellResumed { .. }
            | Self::TimerFired { .. }
            | Self::ApprovalRequested { .. }
            | Self::ApprovalResolved { .. }
            | Self::CompactionStarted { .. }
            | Self::Warned { .. }
            | Self::SnapshotTaken { .. }
            | Self::Unknown { .. } => Vec::new(),
        }
    }
}
