//! What the machine answers to `spawn_agent`, `send_input`, `wait_agent` and `close_agent`.

use rollbook_core::event::{CallResult, CallStatus, Event, Item, Origin, Role};
use rollbook_core::{CallId, Payload, ThreadId, build};
use serde_json::{Map, Value, json};

use super::{Child, News, Task};
use crate::machine::Machine;
use crate::tool::{Delegation, Spawn};
use crate::{Setup, role};

/// The next decision about a call.
pub(crate) struct Answer {
    pub(super) event: Event,
    /// The children whose state it tells.
    pub(super) about: Vec<ThreadId>,
    /// What it promises to send them.
    pub(super) task: Option<Task>,
}

impl Answer {
    fn ending(call: CallId, status: CallStatus, output: String) -> Self {
        let result = CallResult::new(status, Payload::new(output)).into();
        Self { event: build!(Event::CallFinished { call, result }), about: Vec::new(), task: None }
    }

    fn refusing(call: CallId, problem: String) -> Self {
        Self::ending(call, CallStatus::Failed, problem)
    }

    fn telling(call: CallId, about: Vec<ThreadId>, mut output: Value) -> Self {
        output.sort_all_objects();
        Self { about, ..Self::ending(call, CallStatus::Succeeded, output.to_string()) }
    }

    fn sending(self, call: CallId, message: &str, interrupts: bool) -> Self {
        let message = Item::message(Role::User, Origin::Agent, message, &[]).json;
        Self { task: Some(Task { call, message, interrupts }), ..self }
    }
}

impl Machine {
    /// What comes next of the call about sub-agents that `parent` is running, unless that must wait.
    pub(super) fn answer(&self, parent: ThreadId) -> Option<Answer> {
        let thread = self.threads.get(&parent)?;
        let (call, delegation, due) = thread.calls.delegation()?;
        let setup = thread.setup()?;
        let answer = match delegation {
            _ if thread.is_stopping_a_turn() => Ok(Some(Answer::ending(call, CallStatus::Interrupted, String::new()))),
            Delegation::Spawn(spawn) => self.spawn(parent, call, spawn, setup).map(Some),
            Delegation::Send(send) => self.named(parent, &send.target).and_then(|(id, child)| {
                if child.closed {
                    return Err(format!("{} is closed. Spawn another.", child.name));
                }
                if !setup.has_role(&child.role) {
                    return Err(format!("The role {} is no longer defined. Close {}.", child.role, child.name));
                }
                let mut output = json!({"agent_id": child.name, "sent": true});
                if child.news == News::Unread {
                    output["previous_status"] = json!(child.status);
                }
                Ok(Some(Answer::telling(call, vec![id], output).sending(
                    call,
                    &send.message,
                    send.interrupt == Some(true),
                )))
            }),
            Delegation::Wait(wait) => self.wait(parent, call, wait.targets(), due, thread.has_mail()),
            Delegation::Close(close) => self
                .named(parent, &close.target)
                .map(|(id, child)| child.closed.then(|| Answer::telling(call, vec![id], child.report()))),
        };
        answer.unwrap_or_else(|problem| Some(Answer::refusing(call, problem)))
    }

    /// A thread can name only its own children.
    fn named(&self, parent: ThreadId, name: &str) -> Result<(ThreadId, &Child), String> {
        self.children_of(parent).find(|(_, child)| child.name == name).ok_or_else(|| {
            let open: Vec<_> = self.children_of(parent).filter(|(_, it)| !it.closed).map(|(_, it)| &*it.name).collect();
            let open = if open.is_empty() { "none".into() } else { open.join(", ") };
            format!("You have no sub-agent {name}. Those that are open: {open}.")
        })
    }

    fn spawn(&self, parent: ThreadId, call: CallId, spawn: &Spawn, setup: &Setup) -> Result<Answer, String> {
        if let Some((id, child)) = self.children_of(parent).find(|(_, child)| child.spawned_by == call) {
            return Ok(Answer::telling(call, vec![id], json!({"agent_id": child.name})).sending(
                call,
                &spawn.message,
                false,
            ));
        }
        if !setup.has_role(spawn.role()) {
            let others = setup.roles.keys().map(String::as_str).filter(|name| *name != role::USUAL);
            let roles: Vec<_> = [role::USUAL].into_iter().chain(others).collect();
            return Err(format!("There is no role {}. The roles are: {}.", spawn.role(), roles.join(", ")));
        }
        let most = setup.settings.agents.max_threads;
        if self.open_children().count() >= most as usize {
            return Err(format!("{most} sub-agents are open, which is the limit. Close one that has finished."));
        }
        let stem = if spawn.role() == role::USUAL { "agent" } else { spawn.role() };
        let name = Some(format!("{stem}_{}", self.children.len() + 1));
        let event = build!(Event::ThreadStarted { name, parent: Some(parent), spawned_by: Some(call) });
        Ok(Answer { event, about: Vec::new(), task: None })
    }

    /// A wait also ends when its time is `due`, or when there is `mail` that the model should read first.
    fn wait(
        &self,
        parent: ThreadId,
        call: CallId,
        targets: &[String],
        due: bool,
        mail: bool,
    ) -> Result<Option<Answer>, String> {
        let mut awaited = targets.iter().map(|name| self.named(parent, name)).collect::<Result<Vec<_>, _>>()?;
        if targets.is_empty() {
            awaited.extend(self.children_of(parent).filter(|(_, it)| it.is_at_work() || it.news == News::Unread));
        }
        let children = || awaited.iter().map(|(_, child)| child);
        let finished =
            children().any(|child| child.news == News::Unread) || !children().any(|child| child.is_at_work());
        let status: Map<_, _> = children().map(|child| (child.name.clone(), json!(child.status))).collect();
        let output = json!({"status": status, "timed_out": due && !finished});
        Ok((finished || due || mail)
            .then(|| Answer::telling(call, awaited.iter().map(|(id, _)| *id).collect(), output)))
    }
}
