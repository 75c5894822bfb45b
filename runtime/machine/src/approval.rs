//! What a person, a hook or the reviewer is asked about a call.

use std::path::PathBuf;

use rollbook_core::{CallId, ToolCall};

use crate::Setup;
use crate::path::resolve;
use crate::tool::Action;

/// A call that needs approval. All its text but `reason` and `permissions` is the model's.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The name of the sub-agent that asks, or `None` for the root thread.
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
    /// The model's reason for wanting those permissions.
    pub justification: Option<String>,
    /// The command prefix that `Scope::Rule` would allow permanently. Without one, it acts as `Scope::Session`.
    pub rule: Option<Vec<String>>,
    /// Whether the commands that the saved rule allows still run in the sandbox.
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
        let (rule, sandboxed) = rule.unzip();
        let mut request = Self {
            agent: setup.agent_name().map(str::to_owned),
            call: id,
            call_id: call.call_id.clone(),
            tool: call.name.clone(),
            subject: call.input.clone(),
            folder: cwd.clone(),
            reason: reason.to_owned(),
            permissions,
            justification: None,
            rule,
            rule_keeps_sandbox: sandboxed.unwrap_or(true),
        };
        match action {
            Action::Exec(exec) => {
                request.subject.clone_from(&exec.cmd);
                request.folder = exec.workdir.as_ref().map_or(request.folder, |folder| resolve(cwd, folder));
                request.justification.clone_from(&exec.justification);
            }
            Action::WriteStdin(input) => request.subject.clone_from(&input.chars),
            Action::Patch { patch } => request.subject.clone_from(patch),
            Action::Mcp { tool, arguments } => {
                // The name includes the server, so that an MCP tool called `apply_patch` cannot pass for the built-in one.
                request.tool = format!("{}__{}", tool.namespace(), tool.name);
                request.subject = format!("{}.{} {arguments}", tool.server, tool.name);
            }
            _ => {}
        }
        request
    }
}
