//! The plan and the latest failure, which the machine itself writes into each summary.

use rollbook_core::event::{CallResult, CallStatus};

use super::Slot;
use crate::layout;
use crate::tool::Action;

/// How much of a failure's output a summary repeats.
const FAILURE_TOKENS: u64 = 250;

/// The facts from earlier calls that a compaction must not lose.
#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::machine) struct Memo {
    pub(in crate::machine) plan: Option<String>,
    /// A short name for the failed call, and its truncated output. Both are cleared when the same call succeeds.
    pub(in crate::machine) failure: Option<(String, String)>,
}

impl Memo {
    pub(super) fn update(&mut self, slot: &Slot, result: &CallResult) {
        let name = || match &slot.action {
            Ok(Action::Exec(exec)) => format!("`{}`", layout::truncate(&exec.cmd, 0, FAILURE_TOKENS)),
            _ => slot.call.name.clone(),
        };
        match (result.status, &slot.action) {
            (CallStatus::Succeeded, Ok(Action::Plan(plan))) => self.plan = Some(plan.to_string()),
            (CallStatus::Succeeded, _) => drop(self.failure.take_if(|(failed, _)| *failed == name())),
            (CallStatus::Failed, _) => self.failure = Some((name(), layout::truncated_output(result, FAILURE_TOKENS))),
            _ => {}
        }
    }
}
