//! Faults in a source that did not stop its reader.

use serde::Serialize;

use crate::{Seq, words};

/// A fault that was found while a session was read. `check` reports each one under a rule.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Flaw {
    /// What kind of fault it is.
    pub kind: FlawKind,
    /// Where it is.
    pub at: Position,
    /// What is wrong.
    pub message: String,
    /// For a record whose parent is missing, how much older the record before it is.
    #[serde(skip)]
    pub pause_ms: Option<u64>,
}

impl Flaw {
    /// A fault of this kind at this position.
    pub fn new(kind: FlawKind, at: Position, message: String) -> Self {
        Self { kind, at, message, pause_ms: None }
    }
}

/// What kind of fault a [`Flaw`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FlawKind {
    /// The file ends inside a record, as it does after a crash or when it is copied while being written.
    TornTail,
    /// Whole records share a line. Nothing is lost.
    Glued,
    /// A record is not what was written, or is gone.
    Damage,
    /// A sequence number repeats or goes back.
    Disorder,
    /// A record names a parent or owner that is not there.
    MissingParent,
}

/// A position in a source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Position {
    /// A byte offset in a log or bundle, and the last event that was read before it.
    Byte {
        /// The offset.
        offset: u64,
        /// The event.
        after: Option<Seq>,
    },
    /// A line of another agent's file.
    Line {
        /// Which of `Trace::files`.
        file: u32,
        /// The line, counted from 1.
        line: u64,
    },
    /// An event.
    Event(Seq),
}

words! {
    /// How bad a finding is.
    Severity {
        /// Worth a look.
        Warning = "warning",
        /// Data was lost, a provider would refuse the next request, or a safety promise was broken.
        Error = "error",
    }
}

/// How two sources of one session compare.
#[derive(Debug, Clone)]
pub struct Comparison {
    /// Whether the sources overlap, and both are intact enough for `differences` to be complete.
    pub complete: bool,
    pub differences: Vec<Difference>,
}

/// A record of one source that the other lacks or contradicts.
#[derive(Debug, Clone)]
pub struct Difference {
    pub severity: Severity,
    pub place: crate::event::Place,
    pub message: String,
}
