//! The arguments of the built-in tools, in the shapes that models know from Codex.
//!
//! An action's serialised form is what an approval is bound to. It leaves out only what cannot change what runs.

use std::fmt;
use std::path::PathBuf;

use rollbook_core::{CallId, Seq};
use serde::{Deserialize, Serialize};

use super::Delegation;
use crate::Question;
use crate::mcp::McpTool;

/// A call that the router has accepted.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Exec(Exec),
    WriteStdin(WriteStdin),
    Patch { patch: String },
    Plan(Plan),
    Code(Code),
    Wait(Wait),
    Delegate(Delegation),
    ViewImage { path: PathBuf },
    Questions(Vec<Question>),
    Custom { name: String, arguments: String },
    Mcp { tool: McpTool, arguments: String },
}

impl Action {
    /// Whether the sandbox applies to it.
    pub(crate) fn is_confined(&self) -> bool {
        matches!(self, Self::Exec(_) | Self::WriteStdin(_) | Self::Patch { .. })
    }

    pub(crate) fn max_output_tokens(&self) -> Option<u64> {
        match self {
            Self::Exec(Exec { max_output_tokens, .. }) | Self::WriteStdin(WriteStdin { max_output_tokens, .. }) => {
                *max_output_tokens
            }
            Self::Code(code) => code.options.max_output_tokens,
            Self::Wait(wait) => wait.max_tokens,
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exec {
    pub cmd: String,
    pub workdir: Option<PathBuf>,
    pub shell: Option<String>,
    pub login: Option<bool>,
    pub tty: Option<bool>,
    #[serde(skip_serializing)]
    pub yield_time_ms: Option<u64>,
    #[serde(skip_serializing)]
    pub(crate) max_output_tokens: Option<u64>,
    // The next two fields determine the permit, and the approval is bound to the permit too.
    #[serde(skip_serializing)]
    pub(crate) sandbox_permissions: Option<Escalation>,
    #[serde(skip_serializing)]
    pub(crate) additional_permissions: Option<Permissions>,
    #[serde(skip_serializing)]
    pub(crate) justification: Option<String>,
    #[serde(skip_serializing)]
    pub(crate) prefix_rule: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Escalation {
    UseDefault,
    RequireEscalated,
    WithAdditionalPermissions,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Permissions {
    pub(crate) network: Network,
    pub(crate) file_system: FileSystem,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Network {
    pub(crate) enabled: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct FileSystem {
    pub(crate) write: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WriteStdin {
    pub session_id: u64,
    #[serde(default)]
    pub chars: String,
    #[serde(skip_serializing)]
    pub yield_time_ms: Option<u64>,
    #[serde(skip_serializing)]
    pub(crate) max_output_tokens: Option<u64>,
}

/// The longest that the model may wait for a cell in one call.
const MAX_WAIT_MS: u64 = 300_000;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Code {
    pub(crate) source: String,
    pub(crate) options: CodeOptions,
}

/// What a cell's first line may say, after `// @exec:`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CodeOptions {
    yield_time_ms: Option<u64>,
    max_output_tokens: Option<u64>,
}

impl Code {
    pub(crate) fn wait_ms(&self) -> u64 {
        self.options.yield_time_ms.unwrap_or(30_000).min(MAX_WAIT_MS)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// Models write it as a string or as a number.
    pub(crate) cell_id: serde_json::Value,
    yield_time_ms: Option<u64>,
    max_tokens: Option<u64>,
    pub(crate) terminate: Option<bool>,
}

impl Wait {
    pub(crate) fn cell(&self) -> Option<CallId> {
        self.cell_id.as_u64().or_else(|| self.cell_id.as_str()?.parse().ok()).map(|number| CallId(Seq(number)))
    }

    pub(crate) fn wait_ms(&self) -> u64 {
        self.yield_time_ms.unwrap_or(10_000).min(MAX_WAIT_MS)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub plan: Vec<PlanStep>,
}

/// One step of the model's plan.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlanStep {
    /// What is to be done.
    pub step: String,
    /// Its progress.
    pub status: StepStatus,
}

/// The progress of one step of a plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepStatus {
    /// Not begun.
    Pending,
    /// Being worked on.
    InProgress,
    /// Done.
    Completed,
}

impl fmt::Display for PlanStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = match self.status {
            StepStatus::Pending => ' ',
            StepStatus::InProgress => '>',
            StepStatus::Completed => 'x',
        };
        write!(f, "[{mark}] {}", self.step)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plan.iter().map(PlanStep::to_string).collect::<Vec<_>>().join("\n"))
    }
}
