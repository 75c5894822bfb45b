//! What a comparison of two sessions found.

use rollbook_trace::event::Gap;
use rollbook_trace::{Seq, ThreadId};
use serde::Serialize;

use super::{Change, FileDiff, Totals};
use crate::Cause;

/// How two sessions, A and B, compare.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// Whether they differ in nothing but what is ignored.
    pub same: bool,
    /// The first of `differences`.
    pub first: Option<Difference>,
    /// Whether they have nothing in common: their prompts are not alike, and hardly any step is.
    pub unrelated: bool,
    /// Every difference, in the order in which they arose. The results of two different calls are not compared.
    pub differences: Vec<Difference>,
    /// Their threads side by side. Each conversation is followed by its sub-agents.
    pub threads: Vec<ThreadPair>,
    /// The files that either is known to have changed.
    pub files: Vec<FileDiff>,
    /// A's totals.
    pub a: Totals,
    /// B's totals.
    pub b: Totals,
    /// The names of the normalisers that hid something.
    pub ignored: Vec<String>,
    /// What could not be compared, because one of them does not record it.
    pub not_compared: Vec<Gap>,
}

/// One thing in which two sessions differ.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// What kind of thing differs.
    pub cause: Cause,
    /// The first request that carries it; for `model_output`, the one whose answer differs; for `outcome`, the last
    /// one that both made. The number is A's, or B's if A has no such request.
    pub request: Option<u32>,
    /// The call that it is about, by A's id if A has the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// The method and path of the exchange that it is in, if that went to a route that was not decoded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// The number of the turn that it is in.
    pub turn: Option<u32>,
    /// The sub-agent that it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// How it affects the run.
    pub nature: Nature,
    /// Whether both have the same things, in another order.
    pub order_only: bool,
    /// What it is about, in a few words.
    pub subject: String,
    /// Where it is in A.
    pub a: Option<Location>,
    /// Where it is in B.
    pub b: Option<Location>,
    /// The fields that differ, normalised.
    pub changes: Vec<Change>,
}

/// How a difference affects a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Nature {
    /// The agent was given something else: a setting, a prompt, a verdict, or another result for the same call.
    Input,
    /// It did something else.
    Action,
    /// It did the same in other words.
    Wording,
    /// Its turn ended differently.
    Outcome,
}

/// A place in one session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Location {
    /// The event.
    pub event: Seq,
    /// Its line in another agent's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
}

/// A thread of A beside the thread of B that does the same work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ThreadPair {
    /// A's thread.
    pub a: Option<ThreadId>,
    /// B's thread.
    pub b: Option<ThreadId>,
    /// The sub-agent's name; `None` for the roots.
    pub name: Option<String>,
    /// Their steps, in order.
    pub rows: Vec<Row>,
}

/// A step of A beside the step of B that corresponds to it. Each is named by the event that created it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// What they are.
    pub kind: RowKind,
    /// A's step.
    pub a: Option<Seq>,
    /// B's step.
    pub b: Option<Seq>,
    /// How they compare.
    pub mark: Mark,
    /// The indexes in [`Diff::differences`] of the differences in this row.
    pub differences: Vec<usize>,
}

/// What a row holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RowKind {
    /// The start of a turn.
    Turn,
    /// A prompt, an instruction or a notice; or a rollback of the context.
    Item,
    /// A request, with its settings and the words of its answer.
    Request,
    /// A call, with its approval and its result.
    Call,
    /// A compaction, with its own requests.
    Compaction,
    /// The end of a turn. If none was recorded, the turn's start stands for it.
    End,
}

/// How the two sides of a row compare.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    /// They are the same.
    Same,
    /// They differ.
    Changed,
    /// B has no such step.
    OnlyA,
    /// A has no such step.
    OnlyB,
}

impl Diff {
    /// The result in one sentence: `1 difference: tool output, first sent in request 3`.
    pub fn headline(&self) -> String {
        let Some(first) = &self.first else { return "No difference".into() };
        if self.unrelated {
            return "Nothing in common: the prompts and the steps differ".into();
        }
        let only = if self.differences.iter().all(|it| it.order_only) { ", of order only" } else { "" };
        match self.differences.len() {
            1 => format!("1 difference{only}: {}", first.summary()),
            count => format!("{count} differences{only}. The first: {}", first.summary()),
        }
    }

    /// The first difference in what the agent did.
    pub fn first_action(&self) -> Option<&Difference> {
        self.differences.iter().find(|it| it.nature == Nature::Action)
    }
}

impl Difference {
    /// Its cause and place: `tool output, first sent in request 3`.
    pub fn summary(&self) -> String {
        if let Some(route) = &self.route {
            return format!("{}, in {route}", self.cause.describe());
        }
        let place = match (self.cause, self.request) {
            (Cause::ModelOutput, Some(request)) => format!(", in the answer to request {request}"),
            (Cause::Outcome, Some(request)) => format!(", after request {request}"),
            (Cause::Compaction, Some(request)) => format!(", from request {request} on"),
            (Cause::Settings | Cause::Approval, Some(request)) => format!(", first felt in request {request}"),
            (Cause::ModelOutput | Cause::Outcome, None) => String::new(),
            (_, Some(request)) => format!(", first sent in request {request}"),
            (_, None) => ", after the last request".into(),
        };
        let thread = self.thread.as_ref().map(|name| format!(" of sub-agent {name}")).unwrap_or_default();
        format!("{}{thread}{place}", self.cause.describe())
    }
}
