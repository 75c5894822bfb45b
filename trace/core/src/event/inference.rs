//! The parts of events about model requests.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::Item;
use crate::declare::known_word;
use crate::{ApprovalId, CompactionId, ThreadId, TurnId, words};

/// What a model request was made for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Owner {
    /// The next step of a turn.
    Turn(TurnId),
    /// A summary of the context.
    Compaction(CompactionId),
    /// A model's review of an approval request.
    Approval(ApprovalId),
    /// Something that the agent asks beside its conversations. The thread says [what](super::SidePurpose).
    Side(ThreadId),
}

impl Owner {
    /// `turn`, `compaction`, `approval` or `side`.
    pub fn purpose(self) -> &'static str {
        match self {
            Self::Turn(_) => "turn",
            Self::Compaction(_) => "compaction",
            Self::Approval(_) => "approval",
            Self::Side(_) => "side",
        }
    }

    /// Whether the request carries its thread's context, and its output joins that context.
    pub fn extends_context(self) -> bool {
        matches!(self, Self::Turn(_) | Self::Side(_))
    }
}

words! {
    /// How an attempt at a model request ended.
    InferenceStatus {
        /// The whole response arrived.
        Completed = "completed",
        /// The provider refused it, or the stream broke.
        Failed = "failed",
        /// The agent stopped listening.
        Cancelled = "cancelled",
        /// No end was recorded.
        Unfinished = "unfinished",
    }
}

/// What a provider's answer means.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Response {
    /// How it ended.
    pub status: InferenceStatus,
    /// Why it failed.
    pub error: Option<Failure>,
    /// The provider's id for it.
    pub id: Option<String>,
    /// What the provider says it cost.
    pub usage: Option<Usage>,
    /// The items that arrived whole. They join the context only if this completed a step of a turn.
    pub output: Vec<Item>,
}

impl Response {
    /// A response with this status, and no output, usage or error.
    pub fn empty(status: InferenceStatus) -> Self {
        Self { status, error: None, id: None, usage: None, output: Vec::new() }
    }

    /// A response that failed and carries nothing.
    pub fn failed(error: Failure) -> Self {
        Self { error: Some(error), ..Self::empty(InferenceStatus::Failed) }
    }
}

/// How a response was transported. Decoding the response needs only this and its bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exchange {
    /// The HTTP status, if one arrived.
    pub status: Option<u16>,
    /// The response headers about request ids, retries and rate limits, with lower-case names.
    pub headers: BTreeMap<String, String>,
    /// How the body ended.
    pub ending: Ending,
}

impl Exchange {
    /// An exchange that ended this way, with no status or headers.
    pub fn new(ending: Ending) -> Self {
        Self { status: None, headers: BTreeMap::new(), ending }
    }
}

/// How the body of a response ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// The provider had no more to send, or had sent its last event.
    Closed,
    /// The connection failed, for this reason.
    Broken(String),
    /// The provider was silent for too long.
    TimedOut,
    /// The agent stopped listening.
    Cancelled,
}

/// Token counts, in the same terms for every vendor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The whole prompt, cache reads and writes included.
    pub input: u64,
    /// The part of `input` that was read from the cache.
    pub cached_input: u64,
    /// The part of `input` that was written to the cache.
    pub cache_write_input: u64,
    /// The part of `cache_write_input` that is kept for an hour, which costs more than the usual five minutes.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write_1h_input: u64,
    /// The whole answer, reasoning included.
    pub output: u64,
    /// The part of `output` that was reasoning.
    pub reasoning_output: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Usage {
    /// Counts with no cached or reasoning part.
    pub fn new(input: u64, output: u64) -> Self {
        Self { input, output, ..Self::default() }
    }

    /// What each of these counts has beyond that of `part`.
    #[must_use]
    pub fn beyond(self, part: Self) -> Self {
        Self {
            input: self.input.saturating_sub(part.input),
            cached_input: self.cached_input.saturating_sub(part.cached_input),
            cache_write_input: self.cache_write_input.saturating_sub(part.cache_write_input),
            cache_write_1h_input: self.cache_write_1h_input.saturating_sub(part.cache_write_1h_input),
            output: self.output.saturating_sub(part.output),
            reasoning_output: self.reasoning_output.saturating_sub(part.reasoning_output),
        }
    }

    /// Limits each partial count to its total. Gateways count some parts themselves, and can exceed the total.
    #[must_use]
    pub fn clamped(self) -> Self {
        let cached_input = self.cached_input.min(self.input);
        let cache_write_input = self.cache_write_input.min(self.input - cached_input);
        Self {
            cached_input,
            cache_write_input,
            cache_write_1h_input: self.cache_write_1h_input.min(cache_write_input),
            reasoning_output: self.reasoning_output.min(self.output),
            ..self
        }
    }

    /// Input and output together.
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.cached_input = self.cached_input.saturating_add(other.cached_input);
        self.cache_write_input = self.cache_write_input.saturating_add(other.cache_write_input);
        self.cache_write_1h_input = self.cache_write_1h_input.saturating_add(other.cache_write_1h_input);
        self.output = self.output.saturating_add(other.output);
        self.reasoning_output = self.reasoning_output.saturating_add(other.reasoning_output);
    }
}

/// Why a request, a compaction or a turn failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The class of the cause.
    #[serde(deserialize_with = "kind_or_other")]
    pub kind: FailureKind,
    /// The provider's or the agent's own words.
    pub message: String,
    /// The HTTP status, where one is known and was not a success.
    pub http_status: Option<u16>,
}

fn kind_or_other<'de, D: serde::Deserializer<'de>>(from: D) -> Result<FailureKind, D::Error> {
    Ok(known_word(from)?.unwrap_or(FailureKind::Other))
}

impl Failure {
    /// A failure with no HTTP status.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), http_status: None }
    }
}

words! {
    /// The class of a failure.
    FailureKind {
        /// The request was longer than the model takes.
        ContextOverflow = "context_overflow",
        /// Too many requests for now.
        RateLimit = "rate_limit",
        /// The account has no credit or quota left.
        Quota = "quota",
        /// The key was missing or refused.
        Auth = "auth",
        /// The provider refused the request as it stands.
        BadRequest = "bad_request",
        /// The provider had an error of its own.
        Server = "server",
        /// The stream ended before its last event.
        StreamCut = "stream_cut",
        /// The provider was silent for too long.
        Timeout = "timeout",
        /// The provider could not be reached.
        Network = "network",
        /// The model was stopped before the end of its answer.
        Incomplete = "incomplete",
        /// The agent reached a limit that its user set, or could not free enough context.
        Limit = "limit",
        /// Anything else.
        Other = "other",
    }
}

impl FailureKind {
    /// The words for it in a sentence.
    pub fn describe(self) -> &'static str {
        match self {
            Self::ContextOverflow => "context window exceeded",
            Self::RateLimit => "rate limited",
            Self::Quota => "out of quota",
            Self::Auth => "not authorised",
            Self::BadRequest => "request refused",
            Self::Server => "provider error",
            Self::StreamCut => "stream ended early",
            Self::Timeout => "provider timed out",
            Self::Network => "provider unreachable",
            Self::Incomplete => "answer cut short",
            Self::Limit => "limit reached",
            Self::Other => "error",
        }
    }
}
