//! Tools: what the model is offered, and the arguments of each.

mod action;
pub(crate) mod arguments;
pub(crate) mod delegation;
mod question;
mod specs;

use std::path::{Component, Path, PathBuf};

use rollbook_core::wire::ToolSpec;
use serde::{Deserialize, Serialize};

pub use self::action::{Action, Code, Escalation, Exec, Plan, Wait, WriteStdin};
pub use self::action::{PlanStep, StepStatus};
pub use self::arguments::raw_text;
pub use self::delegation::{Delegation, Spawn, is_delegation};
pub use self::question::Question;
pub(crate) use self::specs::built_in;
use crate::mcp::McpTool;

/// A tool in the registry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub spec: ToolSpec,
    /// Whether its calls may overlap those of other such tools.
    pub parallel: bool,
    /// Whether the embedding program or an MCP server supplies it.
    pub custom: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mcp: Option<McpTool>,
}

impl Offer {
    /// Whether a code cell may call it. A question could not be put again after a kill, since its cell would be gone.
    pub(crate) fn is_nestable(&self) -> bool {
        !["exec", "wait", "request_user_input"].contains(&self.spec.name.as_str()) && !is_delegation(&self.spec.name)
    }
}

/// `path` from `base`, with `.` and `..` worked out from the text alone.
pub(crate) fn resolve(base: &Path, path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in base.join(path).components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            Component::CurDir => {}
            component => resolved.push(component),
        }
    }
    resolved
}
