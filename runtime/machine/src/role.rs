//! The kinds of sub-agent.

use serde::{Deserialize, Serialize};

use crate::SandboxMode;

/// The role of a sub-agent that is spawned without one. It need not be defined.
pub(crate) const DEFAULT_ROLE: &str = "default";

/// A kind of sub-agent. Whatever it leaves unset is inherited from the parent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Role {
    /// What it is for, which the model reads when it chooses one.
    pub description: String,
    /// More instructions, beside the parent's.
    pub developer_instructions: Option<String>,
    /// Its model, on the session's provider.
    pub model: Option<String>,
    /// The reasoning effort of its model.
    pub model_reasoning_effort: Option<String>,
    /// The context window of its model, in tokens.
    pub model_context_window: Option<u64>,
    /// Whether its model accepts images.
    pub model_takes_images: Option<bool>,
    /// Its sandbox, where that is narrower than the parent's.
    pub sandbox_mode: Option<SandboxMode>,
    /// Tools that it does not get.
    pub disabled_tools: Vec<String>,
}

/// The identity of a sub-agent. A root thread's setup has none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Delegate {
    pub(crate) name: String,
    pub(crate) role: String,
    /// 1 for a child of the root.
    pub(crate) depth: u32,
}
