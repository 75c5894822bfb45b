//! Code cells: the model's JavaScript, run in steps.
//!
//! A step takes a [`CellStepInput`], runs until the program can only wait, and gives a [`Pause`]. The program can see nothing
//! but its wakes, which all come from the log: its source, the time, the seed of its random numbers, and each result
//! in the order that it settled. So the same wakes give the same pauses, and replay can run it again.

use std::collections::BTreeMap;

use rollbook_core::Payload;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a step of a cell is given.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CellStepInput {
    pub(crate) now_ms: i64,
    pub(crate) cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub(crate) enum Cause {
    Start {
        source: String,
        seed: u32,
        tools: Vec<CallableTool>,
        store: BTreeMap<String, String>,
    },
    /// The call with this ticket ended. If `ok` is false, `value` is the message of the error that the program gets.
    Settled {
        ticket: u64,
        ok: bool,
        value: Value,
    },
    Timer,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct CallableTool {
    pub(crate) name: String,
    pub(crate) description: String,
}

/// What a step of a cell did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pause {
    pub calls: Vec<NestedCall>,
    pub text: String,
    pub images: Vec<String>,
    /// The values that the program stored, as JSON text.
    pub stored: BTreeMap<String, String>,
    /// The time until the program's next timer.
    pub sleep_ms: Option<u64>,
    /// Whether the program asked for its output to go to the model now.
    pub yields: bool,
    pub end: Option<End>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NestedCall {
    pub(crate) ticket: u64,
    pub(crate) name: String,
    pub(crate) input: String,
    /// Whether the argument was a string, and not an object.
    pub(crate) freeform: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Completed,
    Failed,
    /// It ran out of memory, stack or work.
    Limit,
    Stopped,
}

impl Pause {
    /// The step of a cell that was stopped from outside.
    pub fn stopped() -> Self {
        Self { end: Some(End::Stopped), ..Self::default() }
    }

    pub fn limit(reason: &str) -> Self {
        Self { text: format!("Script error:\n{reason}\n"), end: Some(End::Limit), ..Self::default() }
    }

    /// Reads the payload of a `CellPaused` event.
    ///
    /// # Errors
    /// If it is not a pause.
    pub fn from_payload(json: &Payload) -> Result<Self, String> {
        serde_json::from_slice(crate::payload::bytes(json))
            .map_err(|error| format!("a cell's step cannot be read: {error}"))
    }

    /// The payload of a `CellPaused` event.
    pub fn to_payload(&self) -> Payload {
        Payload::new(serde_json::to_vec(self).unwrap_or_default())
    }

    /// Whether running the step again must give the same pause. A limit or a stop depends on the build and on timing.
    pub fn is_repeatable(&self) -> bool {
        !matches!(self.end, Some(End::Limit | End::Stopped))
    }
}
