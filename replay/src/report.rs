//! The result of a replay.

use rollbook_trace::event::{Failure, Gap, Outcome};
use rollbook_trace::{Seq, ThreadId, Trace};
use serde::Serialize;

use crate::Cause;

/// The result of a replay. The same session and options always give the same one.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether the session replayed. It may have replayed a failure.
    pub ok: bool,
    /// How many requests were replayed.
    pub requests: u32,
    /// How the last turn ended.
    pub outcome: Outcome,
    /// The first point at which the replay diverged.
    pub divergence: Option<Divergence>,
    /// What kind of replay it was.
    pub mode: Mode,
    /// The session's id.
    pub session: String,
    /// How many of the machine's decisions matched the record.
    pub decisions: u64,
    /// Every turn that failed, even if the user continued afterwards.
    pub failures: Vec<TurnFailure>,
    /// What the machine would do after the last event that was replayed.
    pub next: Option<String>,
    /// Damage to the log, before which the replay stopped.
    pub damage: Option<String>,
    /// What the session's source cannot know.
    pub not_recorded: Vec<Gap>,
}

/// A kind of replay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Rollbook's machine ran again, on the recorded bytes and results.
    Verified,
    /// The requests were put together again and checked.
    Rebuilt,
    /// The commands and patches were run again by [`live::replay`](crate::live::replay).
    Live,
    /// The agent that wrote the session ran again, on the recorded prompts and answers.
    Redriven,
}

/// A turn that failed.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TurnFailure {
    /// The turn's number in its thread.
    pub turn: u32,
    /// Its thread.
    pub thread: ThreadId,
    /// The turn's last request.
    pub request: Option<u32>,
    /// The event that ended it.
    pub event: Seq,
    /// That event's line in another agent's file.
    pub line: Option<u64>,
    /// Why it failed.
    pub error: Option<Failure>,
}

/// A point at which a replay differs from the recording.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Divergence {
    /// What kind of thing differs.
    pub cause: Cause,
    /// The first request that carries the difference; for `model_output`, the one whose answer differs.
    pub request: Option<u32>,
    /// The call that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// The event at which it shows.
    pub event: Seq,
    /// That event's line in another agent's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The number of the turn that it is in.
    pub turn: Option<u32>,
    /// The field that differs, such as `input[7].output`.
    pub field: String,
    /// What the record has there.
    pub recorded: String,
    /// What this build has there; in a rebuilt session, what the fake provider says.
    pub now: String,
}

pub(crate) fn line_of(trace: &Trace, event: Seq) -> Option<u64> {
    trace.record(event)?.place.map(|place| place.line)
}
