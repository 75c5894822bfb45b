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
use rollbook_core::{CallId, Content, Payload, ThreadId, build};
use serde::Serialize;
use serde_json::json;

use super::Machine;
use super::thread::Thread;
use crate::layout;
use crate::payload::bytes;
use crate::tool::Delegation;

/// The tag around a child's result when it comes as a message.
const NOTIFICATION: &str = "subagent_notification";

/// Every sub-agent that the session has had.
pub(super) type Children = BTreeMap<ThreadId, Child>;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Child {
    name: String,
    role: String,
    parent: ThreadId,
    spawned_by: CallId,
    status: Status,
    news: News,
    /// A message whose call has been answered, and that is yet to be sent.
    task: Option<Task>,
    /// It was at work when the process died.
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

/// How far its latest outcome is on the way to its parent.
#[derive(Debug, Clone, Copy, PartialEq)]
enum News {
    None,
    Unread,
    CarriedBy(CallId),
}

#[derive(Debug, Clone, PartialEq)]
struct Task {
    call: CallId,
    message: Payload,
    interrupts: bool,
}

/// Whether `item` is a parent's message to its child, and not a child's result.
pub(super) fn is_task(item: &Item) -> bool {
    item.origin == Origin::Agent && !Content::parse(bytes(&item.json)).text.starts_with(&format!("<{NOTIFICATION}>"))
}

impl Child {
    fn is_at_work(&self) -> bool {
        self.status == Status::Running
    }

    fn report(&self) -> serde_json::Value {
        let mut report = json!({"agent_id": self.name, "status": self.status});
        if self.closed {
            report["closed"] = true.into();
        }
        report
    }

    fn end(&mut self, status: Status) {
        self.status = status;
        self.news = News::Unread;
    }
}

impl Machine {
    fn children_of(&self, parent: ThreadId) -> impl Iterator<Item = (ThreadId, &Child)> {
        self.children.iter().filter(move |(_, child)| child.parent == parent).map(|(id, child)| (*id, child))
    }

    fn open_children(&self) -> impl Iterator<Item = (ThreadId, &Child, &Thread)> {
        self.threads.iter().filter_map(|(id, thread)| Some((*id, self.children.get(id)?, thread)))
    }

    /// The sub-agent of this name, if it is at work.
    pub fn agent_at_work(&self, name: &str) -> Option<ThreadId> {
        self.open_children().find(|(_, child, thread)| child.name == name && thread.is_busy()).map(|(id, ..)| id)
    }

    /// The process died. No question of a child's outlives it.
    pub(super) fn lose_children(&mut self) {
        for (id, child) in self.children.iter_mut().filter(|(_, child)| child.is_at_work() || child.task.is_some()) {
            child.killed = true;
            child.task = None;
            self.threads.get_mut(id).into_iter().for_each(Thread::give_up);
        }
    }

    fn must_close(&self, child: &Child) -> bool {
        let told_to = |parent: &Thread| match parent.calls.delegation() {
            Some((_, Delegation::Close(close), _)) if close.target == child.name => true,
            _ => parent.is_stopping_a_turn(),
        };
        child.killed
            || self.threads.get(&child.parent).is_none_or(told_to)
            || self.children.get(&child.parent).is_some_and(|parent| self.must_close(parent))
    }

    /// What is to be done about sub-agents before any thread moves on.
    pub(super) fn family_decision(&self) -> Option<Event> {
        let carried = self.children.iter().find_map(|(id, child)| match child.news {
            News::CarriedBy(call) => Some(build!(Event::ResultDelivered { thread: *id, call: Some(call) })),
            News::None | News::Unread => None,
        });
        carried
            .or_else(|| self.open_children().find_map(|(id, child, thread)| self.tend(id, child, thread)))
            .or_else(|| self.threads.keys().find_map(|parent| self.answer(*parent)).map(|answer| answer.event))
    }

    fn tend(&self, id: ThreadId, child: &Child, thread: &Thread) -> Option<Event> {
        if thread.setup().is_none() && (child.killed || child.task.is_some()) {
            // It takes them from what its parent runs under today. The parent's were read from JSON.
            let setup = self.threads.get(&child.parent)?.setup()?.for_child(&child.name, &child.role);
            return Some(build!(Event::Configured { thread: id, settings: setup.to_event().ok()?.into() }));
        }
        if let Some(Task { call, message, .. }) = &child.task {
            return Some(build!(Event::MessageSent { thread: id, call: *call, message: message.clone() }));
        }
        if !self.must_close(child) {
            return None;
        }
        let is_alone = thread.calls.is_settled() && self.children_of(id).all(|(_, child)| child.closed);
        thread
            .interruption()
            .or_else(|| (!thread.is_busy() && is_alone).then_some(build!(Event::ThreadClosed { thread: id })))
    }

    /// What comes of the `decision` of the thread `id`, given its children.
    pub(super) fn minding_children(&self, id: ThreadId, decision: Event) -> Option<Event> {
        let children = || self.children_of(id);
        let unread = || children().find(|(_, child)| child.news == News::Unread);
        let deliver = || unread().map(|(thread, _)| build!(Event::ResultDelivered { thread, call: None }));
        // An answer is final, and so held to the output schema, only once the model has its children's results.
        let rejects_answer = self.threads.get(&id).is_some_and(|thread| thread.rejects_answer(&decision));
        let ends_work = matches!(decision, Event::TurnEnded { .. } | Event::HookStarted { point: HookPoint::Stop, .. });
        match decision {
            Event::InferenceStarted { owner: Owner::Turn(_), .. } => deliver().or(Some(decision)),
            _ if ends_work || rejects_answer => {
                let mut busy =
                    children().filter(|(_, it)| it.is_at_work() || (!it.closed && self.must_close(it))).peekable();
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

    /// Folds in what `record`, which is about the thread `id`, says of sub-agents. Returns whether that was all.
    pub(super) fn apply_to_family(&mut self, id: ThreadId, record: &Record) -> Result<bool, String> {
        let is_child = self.children.contains_key(&id);
        let delegating = self.threads.get(&id).and_then(|thread| thread.calls.delegation()).map(|(call, ..)| call);
        match &record.event {
            Event::InputReceived { .. } if is_child => return Err("only its parent speaks to a sub-agent".into()),
            // Its content is not compared here: a later build may write the same settings in other bytes.
            Event::Configured { .. } if is_child => match self.family_decision() {
                Some(Event::Configured { thread, .. }) if thread == id => {}
                _ => return Err("a sub-agent takes its settings from its parent".into()),
            },
            Event::ThreadStarted { name, spawned_by, .. } => {
                let running = self.threads.get(&id).and_then(|parent| parent.calls.delegation());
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
                    news: News::None,
                    task: None,
                    killed: false,
                    closed: false,
                };
                self.children.insert(ThreadId(record.seq), child);
                self.add_thread(ThreadId(record.seq));
                return Ok(true);
            }
            Event::CallFinished { call, result, .. } if delegating == Some(*call) => {
                // A tool's result is an observation, so replay takes it on trust. This one follows from the state.
                let answer = self.answer(id).filter(|answer| answer.event == record.event);
                let answer = answer.ok_or("that is not the result that the sub-agents' state gives")?;
                for (id, child) in &mut self.children {
                    if answer.about.contains(id) && result.status == CallStatus::Succeeded {
                        child.task = answer.task.clone();
                        child.news = if child.news == News::Unread { News::CarriedBy(*call) } else { child.news };
                    }
                }
            }
            Event::MessageSent { .. } | Event::ThreadClosed { .. } => {
                let (child, thread) =
                    self.children.get_mut(&id).zip(self.threads.get_mut(&id)).ok_or("it is no sub-agent")?;
                if let Event::MessageSent { .. } = record.event {
                    let task = child.task.take().ok_or("no message is waiting to be sent")?;
                    child.status = Status::Running;
                    thread.receive_task(task.message, task.interrupts);
                    return Ok(true);
                }
                match (child.is_at_work(), child.killed) {
                    (true, true) => {
                        child.end(Status::Errored("the agent was killed while this sub-agent worked".into()))
                    }
                    (true, false) => child.end(Status::Interrupted),
                    (false, _) => {}
                }
                child.closed = true;
                self.threads.remove(&id);
                return Ok(true);
            }
            Event::TurnEnded { outcome, error, .. } => {
                if let Some((child, thread)) = self.children.get_mut(&id).zip(self.threads.get(&id))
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

    /// The outcome of the child `id` has gone into the result of `call`, or else is to be told as a message.
    pub(super) fn deliver(&mut self, id: ThreadId, call: Option<CallId>) -> Result<(), String> {
        let expected = call.map_or(News::Unread, News::CarriedBy);
        let child =
            self.children.get_mut(&id).filter(|child| child.news == expected).ok_or("no such result is waiting")?;
        child.news = News::None;
        if let (None, Some(parent)) = (call, self.threads.get_mut(&child.parent)) {
            let mut report = child.report();
            report.sort_all_objects();
            let limit = parent.setup().map_or(u64::MAX, |setup| setup.settings.output_limit());
            // The child's words must not be able to close the tag, and pass for the user's.
            let report = layout::cut(&report.to_string().replace("</", r"<\/"), 0, limit);
            let text = format!("<{NOTIFICATION}>\n{report}\n</{NOTIFICATION}>");
            parent.take_news(Item::message(Role::User, Origin::Agent, &text, &[]));
        }
        Ok(())
    }
}
