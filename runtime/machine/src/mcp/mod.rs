//! The tools of MCP servers, as they are recorded.

pub mod result;

use rollbook_core::ToolCall;
use serde::{Deserialize, Serialize};

pub const PREFIX: &str = "mcp__";

/// When a call to an MCP tool needs approval. The policy `never` refuses a call that does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum McpApproval {
    /// Under the policy `untrusted`, unless the server says that the tool only reads.
    #[default]
    Auto,
    /// Always.
    Prompt,
    /// Never.
    Approve,
}

/// What is recorded about an MCP tool: its server, its name there and its approval mode.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct McpTool {
    pub server: String,
    /// The server's own name for it.
    pub name: String,
    pub read_only: bool,
    pub approval: McpApproval,
}

impl McpTool {
    pub(crate) fn namespace(&self) -> String {
        format!("{PREFIX}{}", self.server)
    }

    /// Whether `call` names it by its namespace and its bare name.
    pub(crate) fn is_named_by(&self, call: &ToolCall) -> bool {
        let server = call.namespace.as_deref().and_then(server_in);
        self.name == call.name
            && server.is_some_and(|id| id == self.server || id.strip_suffix("__") == Some(&self.server))
    }
}

/// The server that a call's namespace names, if it names one.
pub fn server_in(namespace: &str) -> Option<&str> {
    namespace.strip_prefix(PREFIX)
}
