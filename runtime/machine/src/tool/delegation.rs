//! The arguments of the tools with which a model runs sub-agents.

use serde::{Deserialize, Serialize};

/// A call about sub-agents. The machine answers it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Delegation {
    Spawn(Spawn),
    Send(SendInput),
    Wait(WaitAgent),
    Close(CloseAgent),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    pub(crate) message: String,
    agent_type: Option<String>,
}

impl Spawn {
    pub(crate) fn role(&self) -> &str {
        self.agent_type.as_deref().filter(|role| !role.is_empty()).unwrap_or(crate::role::DEFAULT_ROLE)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SendInput {
    #[serde(alias = "id")]
    pub(crate) target: String,
    pub(crate) message: String,
    pub(crate) interrupt: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitAgent {
    #[serde(alias = "ids")]
    targets: Option<Vec<String>>,
    timeout_ms: Option<u64>,
}

impl WaitAgent {
    pub(crate) fn targets(&self) -> &[String] {
        self.targets.as_deref().unwrap_or_default()
    }

    /// Each wait that times out costs a model request, so the default is long.
    pub(crate) fn wait_ms(&self) -> u64 {
        self.timeout_ms.unwrap_or(600_000).min(3_600_000)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CloseAgent {
    #[serde(alias = "id")]
    pub(crate) target: String,
}
