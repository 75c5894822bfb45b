//! One call, and how far it has come.

use rollbook_core::event::{CallKind, CallResult, Event, Requester};
use rollbook_core::{CallId, Digest, InferenceId, Seq, ToolCall};

use super::asking::Asking;
use crate::machine::Scene;
use crate::machine::gate::Permit;
use crate::machine::hooks::Hooks;
use crate::tool::{Action, Delegation};
use crate::{Effect, Job, Setup, policy};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Slot {
    pub(super) requester: Requester,
    /// As the model wrote it, or as a hook rewrote it.
    pub(super) call: ToolCall,
    /// Given by its `CallRequested`.
    pub(super) id: CallId,
    /// What it comes to, or what the model is told is wrong with it.
    pub(super) action: Result<Action, String>,
    pub(super) stage: Stage,
    pub(super) hooks: Hooks,
    /// Approval has been asked for.
    pub(super) asked: bool,
    /// It waited for a person when the process died, or stands behind a call that did.
    pub(super) carried: bool,
    /// The process died before it was started.
    pub(super) dropped: bool,
    /// It waits for sub-agents, and its time is up.
    pub(super) due: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Stage {
    Written,
    Requested,
    Asking(Asking),
    Approved(Option<Digest>),
    Refused(String),
    Running(Permit),
    /// It was running when the process died.
    Lost,
    /// Hooks have yet to see its result.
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
            hooks: Default::default(),
            asked: Default::default(),
            carried: Default::default(),
            dropped: Default::default(),
            due: Default::default(),
        }
    }

    pub(super) fn is_nested(&self) -> bool {
        matches!(self.requester, Requester::CodeCell(_))
    }

    /// Whether `object` is this call, or something under way for it.
    pub(super) fn knows(&self, object: Seq) -> bool {
        match &self.stage {
            Stage::Written => self.requester == Requester::Model(InferenceId(object)),
            Stage::Asking(asking) if asking.knows(object) => true,
            _ => self.id.0 == object || self.hooks.running() == Some(object),
        }
    }

    /// The hook, answer or run that it waits for. What an `exec` or `wait` call waits for belongs to its cell.
    pub(super) fn open_effect(&self) -> Option<Seq> {
        self.hooks.running().or(match (&self.stage, &self.action) {
            (Stage::Asking(asking), _) => asking.open_effect(),
            (Stage::Running(_), Ok(Action::Delegate(Delegation::Wait(_)))) if !self.due => Some(self.id.0),
            (Stage::Running(_), Ok(Action::Code(_) | Action::Wait(_) | Action::Delegate(_))) => None,
            (Stage::Running(_), _) => Some(self.id.0),
            _ => None,
        })
    }

    /// Whether a hook or a reviewer is at work on it, whose end is recorded before the call's.
    pub(super) fn is_being_judged(&self) -> bool {
        self.hooks.running().is_some() || matches!(&self.stage, Stage::Asking(asking) if asking.is_out())
    }

    pub(super) fn is_open_question(&self) -> bool {
        matches!((&self.stage, &self.action), (Stage::Running(_), Ok(Action::Questions(_))))
    }

    /// An MCP call is logged under its namespace and bare name, whichever way the model named it.
    pub(super) fn requested(&self, setup: &Setup) -> Event {
        let offer = setup.tool_for(&self.call);
        let is_cell = !self.is_nested() && offer.is_some_and(|offer| offer.spec.name == "exec");
        let kind = if is_cell { CallKind::CodeCell } else { CallKind::Tool };
        let mut event = Event::call_requested(self.requester, kind, &self.call);
        if let Some(tool) = offer.and_then(|offer| offer.mcp.as_ref())
            && let Event::CallRequested { name, namespace, command, .. } = &mut event
        {
            // An argument that happens to be called `command` is no shell command.
            *name = tool.name.clone();
            *namespace = Some(tool.namespace());
            *command = None;
        }
        event
    }

    /// What running it comes to in the world.
    pub(super) fn run(&self, Scene { setup, thread, .. }: &Scene<'_>) -> Option<Effect> {
        let (Stage::Running(permit), Ok(action)) = (&self.stage, &self.action) else { return None };
        if let Action::Delegate(Delegation::Wait(wait)) = action {
            return Some(Effect::Timer { timer: self.id.0, delay_ms: wait.patience_ms() });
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
    pub(super) fn lasting_rule(&self, permit: &Permit) -> Option<(Vec<String>, bool)> {
        let Ok(Action::Exec(exec)) = &self.action else { return None };
        // A rule cannot name extra folders or the network.
        if !permit.unconfined && !permit.is_plain() {
            return None;
        }
        Some((policy::lasting_prefix(&exec.cmd, exec.prefix_rule.as_deref())?, !permit.unconfined))
    }
}
