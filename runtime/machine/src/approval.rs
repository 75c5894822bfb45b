//! What a person, a hook or the reviewer is asked about a call.

use std::path::PathBuf;

use rollbook_core::{CallId, ToolCall};

use crate::Setup;
use crate::tool::{Action, resolve};

/// A call that needs approval. All its text but `reason` and `permissions` is the model's.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The sub-agent that asks, unless it is the thread itself.
    pub agent: Option<String>,
    /// The event that requested the call.
    pub call: CallId,
    /// The provider's id for the call.
    pub call_id: String,
    /// The tool. An MCP tool is `mcp__<server>__<tool>`.
    pub tool: String,
    /// Exactly what will run: the command, the patch, the input to a process, or an MCP tool with its arguments.
    pub subject: String,
    /// The folder that it will run in.
    pub folder: PathBuf,
    /// Why it needs approval.
    pub reason: String,
    /// What it will be allowed beyond the sandbox, such as `use the network`.
    pub permissions: Vec<String>,
    /// Why the model says it needs that.
    pub justification: Option<String>,
    /// The first words of the commands that `Scope::Rule` would allow for good. Without them it acts as
    /// `Scope::Session`.
    pub rule: Option<Vec<String>>,
    pub rule_keeps_sandbox: bool,
}

impl ApprovalRequest {
    pub(crate) fn new(
        (id, call): (CallId, &ToolCall),
        action: &Action,
        setup: &Setup,
        reason: &str,
        permissions: Vec<String>,
        rule: Option<(Vec<String>, bool)>,
    ) -> Self {
        let cwd = &setup.surroundings.cwd;
        let mcp_call;
        let (subject, folder, justification) = match action {
            Action::Exec(exec) => {
                (&exec.cmd, exec.workdir.as_ref().map(|folder| resolve(cwd, folder)), exec.justification.clone())
            }
            Action::WriteStdin(input) => (&input.chars, None, None),
            Action::Patch { patch } => (patch, None, None),
            Action::Mcp { tool, arguments } => {
                mcp_call = format!("{}.{} {arguments}", tool.server, tool.name);
                (&mcp_call, None, None)
            }
            _ => (&call.input, None, None),
        };
        let (rule, sandboxed) = rule.unzip();
        // With its server, or a tool that is called `apply_patch` there could pass for the built-in one.
        let tool = match action {
            Action::Mcp { tool, .. } => format!("{}__{}", tool.namespace(), tool.name),
            _ => call.name.clone(),
        };
        Self {
            agent: setup.delegate.as_ref().map(|delegate| delegate.name.clone()),
            call: id,
            call_id: call.call_id.clone(),
            tool,
            subject: subject.clone(),
            folder: folder.unwrap_or_else(|| cwd.to_owned()),
            reason: reason.to_owned(),
            permissions,
            justification,
            rule,
            rule_keeps_sandbox: sandboxed.unwrap_or(true),
        }
    }
}
