//! Sub-agents: when one starts, what passes between it and its parent, and when it is closed.
//!
//! A child is a thread like any other, in the same log. A turn does not end while a child is at work, and each of a
//! child's outcomes reaches its parent once: in the result of a call, or else as a message before the next request.
//!
//! | When | Its children |
//! | --- | --- |
//! | A turn would complete | are waited for, and the model gets their results |
//! | A turn fails | are interrupted, and stay open |
//! | A turn is interrupted, or a thread is closed | are interrupted and closed |
//! | The process was killed | are closed, if they were at work |

mod answers;

use std::collections::BTreeMap;

use rollbook_core::event::{CallStatus, Event, HookPoint, Item, Origin, Outcome, Owner, Record, Role};
use rollbook_core::{CallId, Payload, ThreadId, build};
use serde::Serialize;
use serde_json::json;

use super::Machine;
use super::agent_messages::NOTIFICATION;
use super::thread::Thread;
use crate::layout;
use crate::tool::Delegation;

/// Every sub-agent that the session has had.
pub(super) type Children = BTreeMap<ThreadId, Child>;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Child {
    name: String,
    role: String,
    parent: ThreadId,
    spawned_by: CallId,
    status: Status,
    delivery: Delivery,
    /// A message from the parent that has not been sent yet, although its call has been answered.
    task: Option<Task>,
    /// The child was running when the process died.
    killed: bool,
    closed: bool,
}

/// A child's state, in the words that its parent is told.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Running,
    Completed(String),
    Errored(String),
    Interrupted,
}

/// Whether a child's latest outcome has reached its parent.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Delivery {
    /// There is no outcome, or the parent has it.
    Settled,
    Pending,
    /// The outcome is in this call's result, and its `ResultDelivered` event has yet to be written.
    CarriedBy(CallId),
}

#[derive(Debug, Clone, PartialEq)]
struct Task {
    call: CallId,
    message: Payload,
    interrupts: bool,
}

impl Child {
    fn is_running(&self) -> bool {
        self.status == Status::Running
    }

    fn report(&self) -> serde_json::Value {
        let mut report = json!({"agent_id": self.name, "status": self.status});
        if self.closed {
            report["closed"] = true.into();
        }
        report
    }

    fn close(&mut self) {
        if self.is_running() {
            let killed = || Status::Errored("the agent was killed while this sub-agent worked".into());
            self.end(if self.killed { killed() } else { Status::Interrupted });
        }
        self.closed = true;
    }

    fn end(&mut self, status: Status) {
        self.status = status;
        self.delivery = Delivery::Pending;
    }
}

impl Machine {
    fn children_of(&self, parent: ThreadId) -> impl Iterator<Item = (ThreadId, &Child)> {
        self.children.iter().filter(move |(_, child)| child.parent == parent).map(|(id, child)| (*id, child))
    }

    fn open_children(&self) -> impl Iterator<Item = (ThreadId, &Child, &Thread)> {
        self.threads.iter().filter_map(|(id, thread)| Some((*id, self.children.get(id)?, thread)))
    }

    fn open_child_mut(&mut self, id: ThreadId) -> Result<(&mut Child, &mut Thread), &'static str> {
        self.children.get_mut(&id).zip(self.threads.get_mut(&id)).ok_or("it is no sub-agent")
    }

    /// The sub-agent of this name, if it is at work.
    pub fn running_agent(&self, name: &str) -> Option<ThreadId> {
        self.open_children().find(|(_, child, thread)| child.name == name && thread.is_busy()).map(|(id, ..)| id)
    }

    /// Marks the running children as killed after the process has died. Their open questions are not asked again.
    pub(super) fn kill_children(&mut self) {
        for (id, child) in self.children.iter_mut().filter(|(_, child)| child.is_running() || child.task.is_some()) {
            child.killed = true;
            child.task = None;
            self.threads.get_mut(id).into_iter().for_each(Thread::abandon_calls);
        }
    }

    fn must_close(&self, child: &Child) -> bool {
        let is_closing_it = |parent: &Thread| match parent.calls.delegation() {
            Some((_, Delegation::Close(close), _)) if close.target == child.name => true,
            _ => parent.is_interrupting_turn(),
        };
        child.killed
            || self.threads.get(&child.parent).is_none_or(is_closing_it)
            || self.children.get(&child.parent).is_some_and(|parent| self.must_close(parent))
    }

    /// The next decision about sub-agents. These come before the decisions of any thread.
    pub(super) fn sub_agent_decision(&self) -> Option<Event> {
        let carried = self.children.iter().find_map(|(id, child)| match child.delivery {
            Delivery::CarriedBy(call) => Some(build!(Event::ResultDelivered { thread: *id, call: Some(call) })),
            Delivery::Settled | Delivery::Pending => None,
        });
        carried
            .or_else(|| self.open_children().find_map(|(id, child, thread)| self.child_decision(id, child, thread)))
            .or_else(|| self.threads.keys().find_map(|parent| self.answer(*parent)).map(|answer| answer.event))
    }

    /// The next decision that configures, messages, interrupts or closes one child.
    fn child_decision(&self, id: ThreadId, child: &Child, thread: &Thread) -> Option<Event> {
        if thread.setup().is_none() && (child.killed || child.task.is_some()) {
            // The settings come from the parent's current ones. Those were read from JSON, so encoding cannot fail.
            let setup = self.threads.get(&child.parent)?.setup()?.for_child(&child.name, &child.role);
            return Some(build!(Event::Configured { thread: id, settings: setup.to_event().ok()?.into() }));
        }
        if let Some(Task { call, message, .. }) = &child.task {
            return Some(build!(Event::MessageSent { thread: id, call: *call, message: message.clone() }));
        }
        if !self.must_close(child) {
            return None;
        }
        let is_settled = thread.calls.is_settled() && self.children_of(id).all(|(_, child)| child.closed);
        thread
            .interruption()
            .or_else(|| (!thread.is_busy() && is_settled).then_some(build!(Event::ThreadClosed { thread: id })))
    }

    /// Passes on, delays or replaces the `decision` of the thread `id`, as the state of its children requires.
    pub(super) fn adjust_for_children(&self, id: ThreadId, decision: Event) -> Option<Event> {
        let children = || self.children_of(id);
        let unread = || children().find(|(_, child)| child.delivery == Delivery::Pending);
        let deliver = || unread().map(|(thread, _)| build!(Event::ResultDelivered { thread, call: None }));
        // An answer is final, and so held to the output schema, only once the model has its children's results.
        let rejects_answer = self.threads.get(&id).is_some_and(|thread| thread.rejects_answer(&decision));
        let ends_work = matches!(decision, Event::TurnEnded { .. } | Event::HookStarted { point: HookPoint::Stop, .. });
        match decision {
            Event::InferenceStarted { owner: Owner::Turn(_), .. } => deliver().or(Some(decision)),
            _ if ends_work || rejects_answer => {
                let mut busy =
                    children().filter(|(_, it)| it.is_running() || (!it.closed && self.must_close(it))).peekable();
                match decision {
                    _ if busy.peek().is_none() => deliver().or(Some(decision)),
                    Event::TurnEnded { outcome: Outcome::Failed, .. } if !rejects_answer => {
                        busy.find_map(|(child, _)| self.threads.get(&child)?.interruption())
                    }
                    // The model is not asked again for each result, only when it has them all.
                    _ => None,
                }
            }
            // A child that is being closed begins nothing.
            Event::TurnStarted { .. } if self.children.get(&id).is_some_and(|child| self.must_close(child)) => None,
            decision => Some(decision),
        }
    }

    /// Applies the part of `record` that is about sub-agents. Returns `true` if the thread `id` has nothing to apply.
    pub(super) fn apply_to_sub_agents(&mut self, id: ThreadId, record: &Record) -> Result<bool, String> {
        let is_child = self.children.contains_key(&id);
        let running = self.threads.get(&id).and_then(|thread| thread.calls.delegation());
        match &record.event {
            Event::InputReceived { .. } if is_child => return Err("only its parent speaks to a sub-agent".into()),
            // Its content is not compared here: a later build may write the same settings in other bytes.
            Event::Configured { .. } if is_child => match self.sub_agent_decision() {
                Some(Event::Configured { thread, .. }) if thread == id => {}
                _ => return Err("a sub-agent takes its settings from its parent".into()),
            },
            Event::ThreadStarted { name, spawned_by, .. } => {
                let Some((call, Delegation::Spawn(spawn), _)) = running.filter(|(call, ..)| Some(*call) == *spawned_by)
                else {
                    return Err("no call is spawning a sub-agent".into());
                };
                let child = Child {
                    name: name.clone().unwrap_or_default(),
                    role: spawn.role().to_owned(),
                    parent: id,
                    spawned_by: call,
                    status: Status::Running,
                    delivery: Delivery::Settled,
                    task: None,
                    killed: false,
                    closed: false,
                };
                self.children.insert(ThreadId(record.seq), child);
                self.add_thread(ThreadId(record.seq));
                return Ok(true);
            }
            Event::CallFinished { call, result, .. } if running.is_some_and(|(delegating, ..)| delegating == *call) => {
                // Replay trusts a tool's result, which is an observation. This result is checked against the state.
                let answer = self.answer(id).filter(|answer| answer.event == record.event);
                let answer = answer.ok_or("that is not the result that the sub-agents' state gives")?;
                for (id, child) in &mut self.children {
                    if answer.about.contains(id) && result.status == CallStatus::Succeeded {
                        child.task = answer.task.clone();
                        if child.delivery == Delivery::Pending {
                            child.delivery = Delivery::CarriedBy(*call);
                        }
                    }
                }
            }
            Event::MessageSent { .. } => {
                let (child, thread) = self.open_child_mut(id)?;
                let task = child.task.take().ok_or("no message is waiting to be sent")?;
                child.status = Status::Running;
                thread.receive_task(task.message, task.interrupts);
                return Ok(true);
            }
            Event::ThreadClosed { .. } => {
                self.open_child_mut(id)?.0.close();
                self.threads.remove(&id);
                return Ok(true);
            }
            Event::TurnEnded { outcome, error, .. } => {
                if let Ok((child, thread)) = self.open_child_mut(id)
                    && !thread.has_follow_up()
                {
                    child.end(match (outcome, error) {
                        (Outcome::Completed, _) => Status::Completed(thread.last_message()),
                        (_, Some(error)) => Status::Errored(error.message.clone()),
                        (_, None) => Status::Interrupted,
                    });
                }
            }
            _ => {}
        }
        Ok(false)
    }

    /// Marks the outcome of the child `id` as delivered: in the result of `call`, or else as a message to its parent.
    pub(super) fn deliver(&mut self, id: ThreadId, call: Option<CallId>) -> Result<(), String> {
        let expected = call.map_or(Delivery::Pending, Delivery::CarriedBy);
        let child =
            self.children.get_mut(&id).filter(|child| child.delivery == expected).ok_or("no such result is waiting")?;
        child.delivery = Delivery::Settled;
        if let (None, Some(parent)) = (call, self.threads.get_mut(&child.parent)) {
            let mut report = child.report();
            report.sort_all_objects();
            let limit = parent.setup().map_or(u64::MAX, |setup| setup.settings.output_limit());
            // The child's words must not be able to close the tag, and pass for the user's.
            let report = layout::truncate(&report.to_string().replace("</", r"<\/"), 0, limit);
            let text = format!("<{NOTIFICATION}>\n{report}\n</{NOTIFICATION}>");
            parent.inbox.push_back(Item::message(Role::User, Origin::Agent, &text, &[]));
        }
        Ok(())
    }
}
