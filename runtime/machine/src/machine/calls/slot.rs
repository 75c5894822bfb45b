//! One call and the stage that it has reached.

use rollbook_core::event::{CallKind, CallResult, Event, Requester};
use rollbook_core::{CallId, Digest, InferenceId, Seq, ToolCall};

use super::approval::PendingApproval;
use crate::machine::ThreadView;
use crate::machine::gate::Permit;
use crate::machine::hooks::Hooks;
use crate::tool::{Action, Delegation, name};
use crate::{Effect, Job, Setup, policy};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Slot {
    pub(super) requester: Requester,
    /// The call as the model wrote it, or as a hook rewrote it.
    pub(super) call: ToolCall,
    /// The call's id, which is set by its `CallRequested` event.
    pub(super) id: CallId,
    /// The parsed call, or the error that the model is given for it.
    pub(super) action: Result<Action, String>,
    pub(super) stage: Stage,
    pub(super) hooks: Hooks,
    /// Approval has been asked for.
    pub(super) asked: bool,
    /// The call was waiting for a person when the process died, or is queued after such a call. It survives the resume.
    pub(super) carried: bool,
    /// The process died before the call started, so it is closed without being run.
    pub(super) dropped: bool,
    /// The call waits for sub-agents, and its timeout has passed.
    pub(super) due: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Stage {
    /// It is in a response or a cell's step, and has no `CallRequested` event yet.
    Written,
    Requested,
    Asking(PendingApproval),
    Approved(Option<Digest>),
    Refused(String),
    Running(Permit),
    /// It was running when the process died.
    Lost,
    /// It has finished, and hooks have yet to see its result.
    Ran(Box<CallResult>),
    Done {
        result: Box<CallResult>,
        ran: bool,
    },
}

impl Slot {
    pub(super) fn new(requester: Requester, call: ToolCall) -> Self {
        Self {
            requester,
            call,
            id: Default::default(),
            action: Err(String::new()),
            stage: Stage::Written,
            hooks: Hooks::default(),
            asked: false,
            carried: false,
            dropped: false,
            due: false,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done { .. })
    }

    pub(super) fn is_nested(&self) -> bool {
        matches!(self.requester, Requester::CodeCell(_))
    }

    /// Whether `object` is this call, or a hook, approval or review that is under way for it.
    pub(super) fn owns(&self, object: Seq) -> bool {
        match &self.stage {
            Stage::Written => self.requester == Requester::Model(InferenceId(object)),
            Stage::Asking(asking) if asking.owns(object) => true,
            _ => self.id.0 == object || self.hooks.running() == Some(object),
        }
    }

    /// The hook, answer or run that the call waits for. The effects of `exec` and `wait` belong to their cell.
    pub(super) fn open_effect(&self) -> Option<Seq> {
        self.hooks.running().or(match (&self.stage, &self.action) {
            (Stage::Asking(asking), _) => asking.open_effect(),
            (Stage::Running(_), Ok(Action::Delegate(Delegation::Wait(_)))) if !self.due => Some(self.id.0),
            (Stage::Running(_), Ok(Action::Code(_) | Action::Wait(_) | Action::Delegate(_))) => None,
            (Stage::Running(_), _) => Some(self.id.0),
            _ => None,
        })
    }

    /// Whether a hook or a review is running for the call. Its end must be recorded before the call's.
    pub(super) fn is_being_judged(&self) -> bool {
        self.hooks.running().is_some() || matches!(&self.stage, Stage::Asking(asking) if asking.is_request_in_flight())
    }

    pub(super) fn is_open_question(&self) -> bool {
        matches!((&self.stage, &self.action), (Stage::Running(_), Ok(Action::Questions(_))))
    }

    /// An MCP call is logged under its namespace and bare name, whichever way the model named it.
    pub(super) fn requested(&self, setup: &Setup) -> Event {
        let entry = setup.tool_for(&self.call);
        let is_cell = !self.is_nested() && entry.is_some_and(|entry| entry.spec.name == name::EXEC);
        let kind = if is_cell { CallKind::CodeCell } else { CallKind::Tool };
        let mut event = Event::call_requested(self.requester, kind, &self.call);
        if let Some(tool) = entry.and_then(|entry| entry.mcp.as_ref())
            && let Event::CallRequested { name, namespace, command, .. } = &mut event
        {
            // An argument that happens to be called `command` is no shell command.
            *name = tool.name.clone();
            *namespace = Some(tool.namespace());
            *command = None;
        }
        event
    }

    /// The effect that runs the call.
    pub(super) fn run(&self, ThreadView { setup, thread, .. }: &ThreadView<'_>) -> Option<Effect> {
        let (Stage::Running(permit), Ok(action)) = (&self.stage, &self.action) else { return None };
        if let Action::Delegate(Delegation::Wait(wait)) = action {
            return Some(Effect::Timer { timer: self.id.0, delay_ms: wait.wait_ms() });
        }
        let job = Job {
            tool: self.call.name.clone(),
            thread: *thread,
            action: action.clone(),
            cwd: setup.surroundings.cwd.clone(),
            shell: setup.surroundings.shell.clone(),
            confinement: permit.confinement(setup),
            approved_roots: permit.writable.clone(),
        };
        Some(Effect::Run { call: self.id, job: job.into() })
    }

    /// The prefix that "always allow" would save for this call, and whether that rule keeps the sandbox.
    pub(super) fn rule_to_save(&self, permit: &Permit) -> Option<(Vec<String>, bool)> {
        let Ok(Action::Exec(exec)) = &self.action else { return None };
        // A rule cannot name extra folders or the network.
        if !permit.unconfined && !permit.is_plain() {
            return None;
        }
        Some((policy::prefix_to_save(&exec.cmd, exec.prefix_rule.as_deref())?, !permit.unconfined))
    }
}
