//! A conversation as its user sees it: turns, and the items in them.

use rollbook_trace::event::{CallStatus, Decider, Failure, Outcome, Scope, Usage, Verdict};
use rollbook_trace::{Digest, Seq, Timestamp};

use crate::{CallInfo, PlanStep};

/// A change to what the user sees.
#[derive(Debug, Clone)]
pub enum Update {
    /// The session was started or resumed.
    Opened,
    TurnStarted(Turn),
    TurnEnded(Turn),
    /// A call starts again if a hook rewrites it, or in the next turn if it outlived its process waiting for an answer.
    ItemStarted(Item),
    /// More of an item that has started.
    Delta {
        item: String,
        stream: Stream,
        text: String,
    },
    /// A call reached another [`Stage`].
    ItemChanged(Item),
    /// The item in its final form. An item that a failed attempt had streamed completes with no text.
    ItemCompleted(Item),
    /// The automatic reviewer began to judge this call.
    ReviewStarted {
        approval: Seq,
        item: Item,
        started: Timestamp,
    },
    ReviewEnded {
        approval: Seq,
        item: Item,
        started: Timestamp,
        verdict: Verdict,
        reason: Option<String>,
    },
    Plan(Vec<PlanStep>),
    Tokens(Tokens),
    Retrying {
        delay_ms: u64,
        error: Failure,
    },
    Warning(Warning),
}

/// A turn, or a compaction that the user asked for.
#[derive(Debug, Clone)]
pub struct Turn {
    /// The event that started it.
    pub id: Seq,
    pub is_compaction: bool,
    /// `None` while it runs and nobody has interrupted it.
    pub outcome: Option<Outcome>,
    pub error: Option<Failure>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
}

#[derive(Debug, Clone)]
pub struct Item {
    /// The number of the event that began the item. For a model's text, its position in the response is appended.
    pub id: String,
    pub turn: Seq,
    /// The sub-agent whose item it is.
    pub agent: Option<String>,
    pub body: Body,
}

#[derive(Debug, Clone)]
pub enum Body {
    User {
        text: String,
        images: Vec<String>,
    },
    Message(String),
    Reasoning(String),
    Call(Box<Call>),
    /// Whether it succeeded, once it has ended.
    Compaction(Option<bool>),
}

#[derive(Debug, Clone)]
pub struct Call {
    pub info: CallInfo,
    pub stage: Stage,
    pub approval: Option<(Verdict, Decider, Scope)>,
    pub output: String,
    pub exit_code: Option<i32>,
    /// The number of its process, if that goes on running.
    pub process: Option<u64>,
    pub duration_ms: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Requested,
    /// It waits for the approval that this event asked for.
    Asking(Seq),
    /// The automatic reviewer is judging that approval.
    Reviewing(Seq),
    Running,
    Ended(CallStatus),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Message,
    Reasoning,
    Output,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Tokens {
    /// The usage of the whole session, including earlier runs, sub-agents and reviews.
    pub total: Usage,
    /// The usage of a turn's latest request, which shows how full the context is. It is zero after a compaction.
    pub last: Usage,
    pub window: Option<u64>,
}

#[derive(Debug, Clone)]
pub struct Warning {
    pub seq: Seq,
    /// The event's id.
    pub id: Option<Digest>,
    pub message: String,
    pub agent: Option<String>,
    /// Whether it is about the automatic reviewer's work.
    pub of_review: bool,
}

impl Item {
    pub fn call(&self) -> Option<&Call> {
        if let Body::Call(call) = &self.body { Some(call) } else { None }
    }
}
