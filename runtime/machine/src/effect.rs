//! What the machine asks its driver to do.

use std::path::PathBuf;

use rollbook_core::{ApprovalId, CallId, HookId, InferenceId, Seq, ThreadId};

use crate::cell::CellStepInput;
use crate::hook::HookJob;
use crate::tool::Action;
use crate::{ApprovalRequest, Confinement, Outgoing};

/// Something to do outside the machine.
#[derive(Debug, Clone)]
pub enum Effect {
    /// Send a request, and report its head, its body and its end.
    Infer { inference: InferenceId, request: Outgoing, idle_timeout_ms: u64 },
    /// Wait before that request is repeated, and report that the retry is due.
    Pause { inference: InferenceId, delay_ms: u64 },
    /// Run a tool, and report its output and its result.
    Run { call: CallId, job: Box<Job> },
    /// Run one step of a code cell, and report its pause.
    Step { step: Seq, cell: CallId, wake: Box<CellStepInput> },
    /// Wait, and report that the timer fired.
    Timer { timer: Seq, delay_ms: u64 },
    /// Run a hook, and report its result.
    Hook { hook: HookId, job: Box<HookJob> },
    /// Ask for approval, and report the answer.
    Ask { approval: ApprovalId, request: Box<ApprovalRequest> },
}

impl Effect {
    /// The event that the effect belongs to, which identifies it for cancellation.
    pub fn id(&self) -> Seq {
        match self {
            Self::Infer { inference, .. } | Self::Pause { inference, .. } => inference.0,
            Self::Run { call, .. } => call.0,
            Self::Step { step: seq, .. } | Self::Timer { timer: seq, .. } => *seq,
            Self::Hook { hook, .. } => hook.0,
            Self::Ask { approval, .. } => approval.0,
        }
    }
}

/// A call that has been validated and allowed, with all that running it needs.
#[derive(Debug, Clone)]
pub struct Job {
    /// The tool's name.
    pub tool: String,
    pub thread: ThreadId,
    pub action: Action,
    pub cwd: PathBuf,
    pub shell: String,
    pub confinement: Option<Confinement>,
    /// The paths that the user has allowed this call to write to, beyond what its sandbox gives.
    pub approved_roots: Vec<PathBuf>,
}
