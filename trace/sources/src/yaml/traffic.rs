//! Whole exchanges with a provider, as a recording is written from them and read back to them.

use bytes::Bytes;
use rollbook_core::Timestamp;
use rollbook_core::event::{CallStatus, Exchange, Gap, Response, SidePurpose};
use rollbook_core::wire::Wire;
use rollbook_core::wire::gemini::Route;
use rollbook_core::{InferenceId, build};

use super::aftermath::Aftermath;
use crate::exchanges::ResponseReader;

/// The version of the format that is written, and the latest that is read.
pub(super) const VERSION: usize = 1;

/// The statuses that a step may give calls, each under its own word as a key.
pub const STATED_STATUSES: [CallStatus; 7] = [
    CallStatus::Succeeded,
    CallStatus::Failed,
    CallStatus::Invalid,
    CallStatus::Denied,
    CallStatus::Interrupted,
    CallStatus::OutcomeUnknown,
    CallStatus::NotRecorded,
];

/// What a recording says before its steps.
#[derive(Debug, Clone, Default)]
pub struct Header {
    pub agent: String,
    /// What it lacks, beyond what every proxy's recording lacks.
    pub not_recorded: Vec<Gap>,
}

/// One request and its response.
#[derive(Debug, Clone)]
pub struct Step {
    pub sent: Sent,
    pub received: Received,
    /// How many of the following requests were sent before the response had ended.
    pub overlaps: usize,
    /// When the request was sent. It is given only if the request's text has a reading of the clock.
    pub clock: Option<Timestamp>,
}

#[derive(Debug, Clone)]
pub enum Sent {
    ToModel { wire: Wire, route: Option<Route>, body: Bytes, placement: Placement },
    ToOtherRoute { method: String, path: String, body: Bytes },
}

/// What is known of a request to a model from elsewhere than its body, such as its headers.
#[derive(Debug, Clone, Default)]
pub struct Placement {
    /// The host that it went to.
    pub provider: Option<String>,
    /// The number of its thread, unless the requests themselves show that there is only one.
    pub conversation: Option<usize>,
    pub parent: Option<usize>,
    pub side: Option<SidePurpose>,
    pub is_compaction: bool,
    /// The number of its turn, if its agent says where turns start.
    pub turn: Option<usize>,
    /// The ids that the agent calls its session's and that the text mentions, each after the word for it.
    pub own_ids: Vec<String>,
    /// What its source knows of how the calls ended whose results it is the first to carry.
    pub call_statuses: Vec<(String, CallStatus)>,
    pub aftermath: Aftermath,
}

#[derive(Debug, Clone)]
pub struct Received {
    /// `None` if no end of the response was recorded.
    pub exchange: Option<Exchange>,
    pub body: Bytes,
}

impl Received {
    /// A whole response with the status 200.
    pub(super) fn success(body: String) -> Self {
        let closed = Exchange::new(rollbook_core::event::Ending::Closed);
        Self { exchange: Some(build!(Exchange { status: Some(200), ..closed })), body: body.into() }
    }

    pub(super) fn decode(&self, wire: Wire, inference: InferenceId) -> Option<Response> {
        let exchange = self.exchange.as_ref()?;
        let mut reader = ResponseReader::new(wire, inference, exchange.status);
        reader.push(&self.body);
        Some(reader.finish(&exchange.ending))
    }
}
