//! The tools with which a model runs sub-agents: what it is told of them, and their arguments.

use serde::{Deserialize, Serialize};

/// Each tool's name, description and parameters.
pub(crate) const TOOLS: [(&str, &str, &str); 4] = [
    (
        "spawn_agent",
        "Starts a sub-agent in your folder, and returns its ID at once. Use it only when the user asks for sub-agents \
         or parallel work. It sees only your message. Its last message comes back to you, and your turn waits for it.",
        r#"{"type":"object","required":["message"],"properties":{"message":{"type":"string"},
"agent_type":{"type":"string","description":"A role, if you were told of any."}}}"#,
    ),
    (
        "send_input",
        "Sends a sub-agent another message.",
        r#"{"type":"object","required":["target","message"],"properties":{"target":{"type":"string"},
"message":{"type":"string"},"interrupt":{"type":"boolean","description":"Whether to stop its work first."}}}"#,
    ),
    (
        "wait_agent",
        "Waits until one of these sub-agents, by default any, has finished.",
        r#"{"type":"object","properties":{"targets":{"type":"array","items":{"type":"string"}},
"timeout_ms":{"type":"integer"}}}"#,
    ),
    (
        "close_agent",
        "Ends a sub-agent, which frees its place.",
        r#"{"type":"object","required":["target"],"properties":{"target":{"type":"string"}}}"#,
    ),
];

pub fn is_delegation(tool: &str) -> bool {
    TOOLS.iter().any(|(name, ..)| *name == tool)
}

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
        self.agent_type.as_deref().filter(|role| !role.is_empty()).unwrap_or(crate::role::USUAL)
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

    /// Each wait that runs out costs a request, so the usual one is long.
    pub(crate) fn patience_ms(&self) -> u64 {
        self.timeout_ms.unwrap_or(600_000).min(3_600_000)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CloseAgent {
    #[serde(alias = "id")]
    pub(crate) target: String,
}
