//! What the machine answers to `spawn_agent`, `send_input`, `wait_agent` and `close_agent`.

use rollbook_core::event::{CallResult, CallStatus, Event, Item, Origin, Role};
use rollbook_core::{CallId, Payload, ThreadId, build};
use serde_json::{Map, Value, json};

use super::{Child, Delivery, Task};
use crate::machine::Machine;
use crate::tool::{Delegation, SendInput, Spawn};
use crate::{Setup, role};

/// The next decision about a call.
pub(crate) struct Answer {
    pub(super) event: Event,
    /// The children whose state the result reports.
    pub(super) about: Vec<ThreadId>,
    /// The message that is to be sent to those children.
    pub(super) task: Option<Task>,
}

impl Answer {
    fn with_status(call: CallId, status: CallStatus, output: String) -> Self {
        let result = CallResult::new(status, Payload::new(output)).into();
        Self { event: build!(Event::CallFinished { call, result }), about: Vec::new(), task: None }
    }

    fn success(call: CallId, about: Vec<ThreadId>, mut output: Value) -> Self {
        output.sort_all_objects();
        Self { about, ..Self::with_status(call, CallStatus::Succeeded, output.to_string()) }
    }

    /// A successful result, after which `message` is sent to `child`.
    fn sending(call: CallId, child: ThreadId, output: Value, message: &str, interrupts: bool) -> Self {
        let message = Item::message(Role::User, Origin::Agent, message, &[]).json;
        Self { task: Some(Task { call, message, interrupts }), ..Self::success(call, vec![child], output) }
    }
}

impl Machine {
    /// The next decision about the sub-agent call that `parent` is running, or `None` while that call must wait.
    pub(super) fn answer(&self, parent: ThreadId) -> Option<Answer> {
        let thread = self.threads.get(&parent)?;
        let (call, delegation, timed_out) = thread.calls.delegation()?;
        let setup = thread.setup()?;
        let answer = match delegation {
            _ if thread.is_interrupting_turn() => {
                Ok(Some(Answer::with_status(call, CallStatus::Interrupted, String::new())))
            }
            Delegation::Spawn(spawn) => self.spawn(parent, call, spawn, setup).map(Some),
            Delegation::Send(send) => self.send_input(parent, call, send, setup).map(Some),
            Delegation::Wait(wait) => self.wait(parent, call, wait.targets(), timed_out, !thread.inbox.is_empty()),
            Delegation::Close(close) => self
                .child_named(parent, &close.target)
                .map(|(id, child)| child.closed.then(|| Answer::success(call, vec![id], child.report()))),
        };
        answer.unwrap_or_else(|problem| Some(Answer::with_status(call, CallStatus::Failed, problem)))
    }

    /// A thread can name only its own children.
    fn child_named(&self, parent: ThreadId, name: &str) -> Result<(ThreadId, &Child), String> {
        self.children_of(parent).find(|(_, child)| child.name == name).ok_or_else(|| {
            let open: Vec<_> = self.children_of(parent).filter(|(_, it)| !it.closed).map(|(_, it)| &*it.name).collect();
            let open = if open.is_empty() { "none".into() } else { open.join(", ") };
            format!("You have no sub-agent {name}. Those that are open: {open}.")
        })
    }

    fn send_input(&self, parent: ThreadId, call: CallId, send: &SendInput, setup: &Setup) -> Result<Answer, String> {
        let (id, child) = self.child_named(parent, &send.target)?;
        if child.closed {
            return Err(format!("{} is closed. Spawn another.", child.name));
        }
        if !setup.has_role(&child.role) {
            return Err(format!("The role {} is no longer defined. Close {}.", child.role, child.name));
        }
        let mut output = json!({"agent_id": child.name, "sent": true});
        if child.delivery == Delivery::Pending {
            output["previous_status"] = json!(child.status);
        }
        Ok(Answer::sending(call, id, output, &send.message, send.interrupt == Some(true)))
    }

    fn spawn(&self, parent: ThreadId, call: CallId, spawn: &Spawn, setup: &Setup) -> Result<Answer, String> {
        if let Some((id, child)) = self.children_of(parent).find(|(_, child)| child.spawned_by == call) {
            return Ok(Answer::sending(call, id, json!({"agent_id": child.name}), &spawn.message, false));
        }
        if !setup.has_role(spawn.role()) {
            let others = setup.roles.keys().map(String::as_str).filter(|name| *name != role::DEFAULT_ROLE);
            let roles: Vec<_> = [role::DEFAULT_ROLE].into_iter().chain(others).collect();
            return Err(format!("There is no role {}. The roles are: {}.", spawn.role(), roles.join(", ")));
        }
        let max_threads = setup.settings.agents.max_threads;
        if self.open_children().count() >= max_threads as usize {
            return Err(format!("{max_threads} sub-agents are open, which is the limit. Close one that has finished."));
        }
        let stem = if spawn.role() == role::DEFAULT_ROLE { "agent" } else { spawn.role() };
        let name = Some(format!("{stem}_{}", self.children.len() + 1));
        let event = build!(Event::ThreadStarted { name, parent: Some(parent), spawned_by: Some(call), side: None });
        Ok(Answer { event, about: Vec::new(), task: None })
    }

    /// Also ends the wait when it has `timed_out`, or when the parent has input that the model should read first.
    fn wait(
        &self,
        parent: ThreadId,
        call: CallId,
        targets: &[String],
        timed_out: bool,
        has_input: bool,
    ) -> Result<Option<Answer>, String> {
        let mut awaited = targets.iter().map(|name| self.child_named(parent, name)).collect::<Result<Vec<_>, _>>()?;
        if targets.is_empty() {
            awaited
                .extend(self.children_of(parent).filter(|(_, it)| it.is_running() || it.delivery == Delivery::Pending));
        }
        let children = || awaited.iter().map(|(_, child)| child);
        let finished =
            children().any(|child| child.delivery == Delivery::Pending) || !children().any(|child| child.is_running());
        let status: Map<_, _> = children().map(|child| (child.name.clone(), json!(child.status))).collect();
        let output = json!({"status": status, "timed_out": timed_out && !finished});
        Ok((finished || timed_out || has_input)
            .then(|| Answer::success(call, awaited.iter().map(|(id, _)| *id).collect(), output)))
    }
}
