//! The interface between a driver and its effects: the [`World`] trait, and the reports that come back.

use bytes::Bytes;
use rollbook_core::wire::Delta;
use rollbook_machine::Effect;
use rollbook_machine::cell::Pause;
use rollbook_trace::event::{CallResult, Decider, Ending, HookResult, Record};
use rollbook_trace::{ApprovalId, CallId, HookId, InferenceId, Seq, Timestamp};

use crate::Consent;
use crate::workspace::{PackedSnapshot, SnapshotPoint};

/// The clock, the effects and the progress listener of a session. It is implemented on tokio, and by the simulation.
pub trait World {
    /// The time, which is stamped on each event.
    fn now(&mut self) -> Timestamp;

    /// Begins an effect whose event is durable. Its outcome comes back through
    /// [`Driver::report`](super::Driver::report).
    fn start(&mut self, effect: Effect);

    /// Cancels the effect that belongs to this event. A tool or a cell's step must still report its end. Others need
    /// not.
    fn cancel(&mut self, effect: Seq);

    /// The snapshots of the working folder to log at this moment.
    ///
    /// # Errors
    /// If one cannot be taken. The run then stops, as it does when a write fails.
    fn snapshots(&mut self, _point: SnapshotPoint<'_>) -> crate::Result<Vec<PackedSnapshot>> {
        Ok(Vec::new())
    }

    /// An event is durable, and may be shown as final.
    fn committed(&mut self, _record: &Record) {}

    /// More of the model's answer arrived.
    fn model_progress(&mut self, _inference: InferenceId, _delta: Delta<'_>) {}

    /// A running call printed something.
    fn call_progress(&mut self, _call: CallId, _bytes: &[u8]) {}
}

/// The progress or outcome of an effect. A report about an effect that is over is ignored.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub enum Report {
    /// A response began.
    Head { inference: InferenceId, status: u16, headers: Vec<(String, String)> },
    /// More of its body arrived.
    Body { inference: InferenceId, bytes: Bytes },
    /// It ended, or never began.
    End { inference: InferenceId, ending: Ending },
    /// The pause before a retry is over.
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
