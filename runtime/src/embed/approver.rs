//! How the agent reaches a person.

use std::path::PathBuf;

use rollbook_trace::event::{Decider, Scope, Verdict};
use rollbook_trace::{CallId, ToolCall};
use serde::{Deserialize, Serialize};

use crate::BoxFuture;
use crate::machine::Setup;
use crate::tool::{Action, resolve};

/// Answers the agent's approval requests and the model's questions. Without one, every request is denied.
///
/// A future is dropped if the turn is interrupted. If the process dies first, the request is made again after a resume.
pub trait Approver: Send + Sync {
    /// Whether a call may run.
    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Consent>;

    /// Who gives the answers, for the record.
    fn decider(&self) -> Decider {
        Decider::User
    }

    /// Whether it answers questions. If not, the model is not offered `request_user_input`.
    fn takes_questions(&self) -> bool {
        false
    }

    /// The answer to one of the model's questions, or `None` if there is none.
    fn answer(&self, _question: Question) -> BoxFuture<'_, Option<String>> {
        Box::pin(async { None })
    }
}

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
    /// The first words of the commands that [`Scope::Rule`] would allow for good. Without them it acts as
    /// [`Scope::Session`].
    pub rule: Option<Vec<String>>,
    pub(crate) rule_keeps_sandbox: bool,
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

/// The answer to an [`ApprovalRequest`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consent {
    /// Run it, and for this long run equal calls without asking.
    Approve(Scope),
    /// Do not run it. The turn goes on, and the model is told the reason if there is one.
    Deny(Option<String>),
    /// Do not run it, and interrupt the turn.
    Abort,
}

impl Consent {
    pub(crate) fn into_parts(self) -> (Verdict, Scope, Option<String>) {
        match self {
            Self::Approve(scope) => (Verdict::Approved, scope, None),
            Self::Deny(reason) => (Verdict::Denied, Scope::Once, reason),
            Self::Abort => (Verdict::Aborted, Scope::Once, None),
        }
    }
}

/// A question from the model to its user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    /// The model's name for it.
    pub id: String,
    /// The question.
    pub question: String,
    #[serde(default)]
    options: Vec<Choice>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Choice {
    label: String,
    #[serde(default)]
    description: String,
}

impl Question {
    /// The answers that the model suggests, each with a description that may be empty.
    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().map(|choice| (choice.label.as_str(), choice.description.as_str()))
    }
}
