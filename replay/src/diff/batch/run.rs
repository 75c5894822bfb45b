//! What is kept of one session: its inputs, and what went wrong in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rollbook_trace::Seq;
use serde::Serialize;
use serde_json::Value;

use crate::Cause;

/// The settings, instructions and tools of a first request, normalised. Equal values share one allocation.
pub(super) type Inputs = BTreeMap<(Cause, String), Arc<Value>>;

/// One session, reduced by a [`Summariser`](super::Summariser). The caller says what it is a run of, and how it did.
#[derive(Debug, Clone, Default)]
pub struct Run {
    /// The task that it is a run of.
    pub key: Option<Arc<str>>,
    /// Whether it passed.
    pub passed: Option<bool>,
    /// Where it is.
    pub place: Place,
    pub(super) inputs: Inputs,
    /// Sorted, and each once.
    pub(super) symptoms: Vec<Symptom>,
    /// How it would be said to have failed.
    pub(super) signs: Vec<Sign>,
}

impl Run {
    pub(super) fn has_failed(&self) -> bool {
        self.passed == Some(false)
    }
}

/// Where a run is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// Its file.
    pub path: String,
    /// Its id, if that file holds other sessions too.
    pub session: Option<String>,
    /// A number by which the caller finds it again.
    #[serde(skip)]
    pub source: usize,
}

/// What sort of thing a suspect is. The earlier ones can cause the later ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SuspectKind {
    /// A setting, an instruction, a tool or a prompt.
    Input,
    /// What a failed call printed, or why a request failed.
    Error,
    /// The status of a call or a turn that did not succeed.
    Ending,
    /// A rule that was broken.
    Finding,
}

/// Something that went wrong. The name of an error is its tool, a colon and its wording.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Symptom {
    pub(super) kind: SuspectKind,
    pub(super) name: String,
}

/// A way to sort failed runs into groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GroupBy {
    /// The last error of a call, a request or a turn.
    Error,
    /// The last tool whose call failed.
    Tool,
    /// How the last turn ended, if it did not complete.
    Ending,
    /// Each rule that was broken.
    Rule,
}

/// What puts a run into a group, and the event that shows it.
#[derive(Debug, Clone)]
pub(super) struct Sign {
    pub(super) by: GroupBy,
    pub(super) name: String,
    pub(super) event: Option<Seq>,
}
