//! Tools: what the model is offered, and the arguments of each.

mod action;
pub(crate) mod arguments;
mod delegation;
pub mod name;
mod question;
mod specs;

use rollbook_core::wire::ToolSpec;
use serde::{Deserialize, Serialize};

pub use self::action::{Action, Code, Escalation, Exec, Plan, PlanStep, StepStatus, Wait, WriteStdin};
pub use self::arguments::raw_text;
pub use self::delegation::{Delegation, SendInput, Spawn};
pub use self::question::Question;
pub(crate) use self::specs::built_in;
use crate::mcp::McpTool;

/// A tool in the registry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolEntry {
    pub spec: ToolSpec,
    /// Whether its calls may overlap those of other such tools.
    pub parallel: bool,
    /// Whether the embedding program or an MCP server supplies it.
    pub custom: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mcp: Option<McpTool>,
}

impl ToolEntry {
    /// Whether a code cell may call the tool. A kill ends a cell, so its question could not be asked again.
    pub(crate) fn is_nestable(&self) -> bool {
        !name::is_answered_by_machine(&self.spec.name) && self.spec.name != name::REQUEST_USER_INPUT
    }
}
