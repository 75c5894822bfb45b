//! What a driver asks of the world, and what the world tells it.

use std::path::PathBuf;

use bytes::Bytes;
use rollbook_trace::event::{CallResult, Decider, Ending, HookResult, Record};
use rollbook_trace::wire::Delta;
use rollbook_trace::{ApprovalId, CallId, HookId, InferenceId, Seq, ThreadId, Timestamp};

use crate::cell::{Pause, Wake};
use crate::hook::HookJob;
use crate::sandbox::Confinement;
use crate::tool::Action;
use crate::workspace::{Moment, Taken};
use crate::{ApprovalRequest, Consent, Outgoing};

/// The clock, the effects and the audience of a session. tokio is one world; a seeded simulation is another.
pub trait World {
    /// The time, which is stamped on each event.
    fn now(&mut self) -> Timestamp;

    /// Begins an effect whose event is durable. Its outcome comes back through
    /// [`Driver::report`](super::Driver::report).
    fn start(&mut self, effect: Effect);

    /// The effect that belongs to this event is no longer wanted. A tool or a step must still report its end; nothing
    /// else need.
    fn cancel(&mut self, effect: Seq);

    /// The snapshots of the working folder to log at this moment.
    ///
    /// # Errors
    /// If one cannot be taken. The run then stops, as it does when a write fails.
    fn snapshots(&mut self, _moment: Moment<'_>) -> crate::Result<Vec<Taken>> {
        Ok(Vec::new())
    }

    /// An event is durable, and may be shown as final.
    fn committed(&mut self, _record: &Record) {}

    /// More of the model's answer arrived.
    fn model_progress(&mut self, _inference: InferenceId, _delta: Delta<'_>) {}

    /// A running call printed something.
    fn call_progress(&mut self, _call: CallId, _bytes: &[u8]) {}
}

/// Something to do outside the machine.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub enum Effect {
    /// Send a request, and report its head, its body and its end.
    Infer { inference: InferenceId, request: Outgoing, idle_timeout_ms: u64 },
    /// Wait before that request is repeated, and report that the retry is due.
    Pause { inference: InferenceId, delay_ms: u64 },
    /// Run a tool, and report its output and its result.
    Run { call: CallId, job: Box<Job> },
    /// Run one step of a code cell, and report its pause.
    Step { step: Seq, cell: CallId, wake: Box<Wake> },
    /// Wait, and report that the timer fired.
    Timer { timer: Seq, delay_ms: u64 },
    /// Run a hook, and report its result.
    Hook { hook: HookId, job: Box<HookJob> },
    /// Ask for approval, and report the answer.
    Ask { approval: ApprovalId, request: Box<ApprovalRequest> },
}

impl Effect {
    /// The event that it belongs to, by which it is cancelled.
    pub fn id(&self) -> Seq {
        match self {
            Self::Infer { inference, .. } | Self::Pause { inference, .. } => inference.0,
            Self::Run { call, .. } => call.0,
            Self::Step { step: seq, .. } | Self::Timer { timer: seq, .. } => *seq,
            Self::Hook { hook, .. } => hook.0,
            Self::Ask { approval, .. } => approval.0,
        }
    }
}

/// A call that has been validated and allowed, with all that running it needs.
#[derive(Debug, Clone)]
pub struct Job {
    /// The tool's name.
    pub tool: String,
    pub(crate) thread: ThreadId,
    pub(crate) action: Action,
    pub(crate) cwd: PathBuf,
    pub(crate) shell: String,
    pub(crate) confinement: Option<Confinement>,
    /// The paths that the user has allowed this call to write to, beyond what its sandbox gives.
    pub(crate) approved_roots: Vec<PathBuf>,
}

/// What came of an effect. A report about an effect that is over is ignored.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub enum Report {
    /// A response began.
    Head { inference: InferenceId, status: u16, headers: Vec<(String, String)> },
    /// More of its body arrived.
    Body { inference: InferenceId, bytes: Bytes },
    /// It ended, or never began.
    End { inference: InferenceId, ending: Ending },
    /// A pause is over.
    Due { inference: InferenceId },
    /// A running call printed something.
    Output { call: CallId, bytes: Bytes },
    /// A tool gave its result.
    Finished { call: CallId, result: Box<CallResult> },
    /// A step of a code cell is over.
    Paused { step: Seq, pause: Box<Pause> },
    /// A timer's time is up.
    Fired { timer: Seq },
    /// A hook ended.
    Hooked { hook: HookId, result: Box<HookResult> },
    /// An approval request was answered.
    Answered { approval: ApprovalId, consent: Consent, by: Decider },
    /// Something that the user should know.
    Warning(String),
}
