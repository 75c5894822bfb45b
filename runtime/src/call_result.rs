//! Shorthands for the results that tools give.

use std::time::Instant;

use rollbook_core::event::{CallResult, CallStatus};
use rollbook_core::{Payload, build};

pub(crate) fn failed(message: impl Into<String>) -> CallResult {
    CallResult::new(CallStatus::Failed, Payload::new(message.into()))
}

pub(crate) fn interrupted() -> CallResult {
    CallResult::new(CallStatus::Interrupted, "")
}

/// `result` with the time since `started` as its duration.
pub(crate) fn timed(result: CallResult, started: Instant) -> CallResult {
    build!(CallResult { duration_ms: Some(started.elapsed().as_millis() as u64), ..result })
}
