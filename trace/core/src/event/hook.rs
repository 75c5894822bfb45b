//! The parts of events about hooks: a user's commands, which the agent runs at fixed points of its work.

use serde::{Deserialize, Serialize};

use crate::{ApprovalId, CallId, CompactionId, Payload, TurnId, words};

words! {
    /// When a hook runs.
    HookPoint {
        /// Before the first request after a start, a resume or a compaction.
        SessionStart = "session_start",
        /// Before a user's message joins the context.
        UserPromptSubmit = "user_prompt_submit",
        /// Before a call is judged.
        PreToolUse = "pre_tool_use",
        /// Before anyone is asked to approve a call.
        PermissionRequest = "permission_request",
        /// Before a tool's result is passed on.
        PostToolUse = "post_tool_use",
        /// Before a summary is asked for.
        PreCompact = "pre_compact",
        /// Before that summary replaces the context.
        PostCompact = "post_compact",
        /// Before a turn completes.
        Stop = "stop",
    }
}

impl HookPoint {
    /// Whether a hook that fails here stops what it was asked about.
    pub fn is_guard(self) -> bool {
        matches!(self, Self::UserPromptSubmit | Self::PreToolUse | Self::PermissionRequest)
    }
}

/// What a hook was run for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HookOwner {
    /// A turn.
    Turn(TurnId),
    /// A call.
    Call(CallId),
    /// An approval request.
    Approval(ApprovalId),
    /// A compaction.
    Compaction(CompactionId),
}

words! {
    /// What came of a hook.
    HookVerdict {
        /// It had no objection.
        Passed = "passed",
        /// It gave the approval that was asked for.
        Approved = "approved",
        /// It objected.
        Blocked = "blocked",
        /// It crashed, ran out of time or gave an answer that cannot be read.
        Failed = "failed",
        /// It was stopped with its turn.
        Cancelled = "cancelled",
    }
}

/// What a hook printed, and what that means.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HookResult {
    /// What came of it.
    pub verdict: HookVerdict,
    /// Why it objected, or how it failed.
    pub reason: Option<String>,
    /// Its exit status.
    pub exit_code: Option<i32>,
    /// Its standard output.
    pub stdout: Payload,
    /// Its standard error.
    pub stderr: Payload,
    /// Text that it adds to the model's context.
    pub context: Option<Payload>,
    /// The arguments that it puts in the place of its call's.
    pub input: Option<Payload>,
    /// The shell command in those.
    pub command: Option<Payload>,
}

impl HookResult {
    /// A result that is only a verdict.
    pub fn new(verdict: HookVerdict, reason: Option<String>) -> Self {
        let stdout = "".into();
        let stderr = "".into();
        Self { verdict, reason, exit_code: None, stdout, stderr, context: None, input: None, command: None }
    }
}
