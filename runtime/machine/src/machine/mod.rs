//! The agent as a state machine with no I/O and no clock.
//!
//! [`Machine::apply`] folds in an event, and nothing else changes its state. [`Machine::next_decision`] says which
//! event it would write next. Run, resume and replay are this one machine under different drivers.
//!
//! An event is a **decision** or an **observation**. A driver appends every decision before it looks at the world
//! again, so in a log each observation stands at a point where the machine had nothing to decide.

mod agent_messages;
mod calls;
mod compaction;
mod conversation;
mod gate;
mod hooks;
mod preamble;
mod retry;
mod review;
mod sub_agents;
mod thread;

use std::collections::BTreeMap;

use rollbook_core::event::{Event, HookOwner, Owner, Record, Requester, Trigger, Verdict};
use rollbook_core::wire::Expectation;
use rollbook_core::{InferenceId, Seq, ThreadId, TurnId, build};

use self::conversation::Conversation;
pub use self::gate::{SEND_PATCH_AGAIN, denial_message};
use self::sub_agents::Children;
use self::thread::Thread;
use crate::{Behaviour, Effect, Error, Setup};

/// The state of one session, and the policy that moves it on.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Machine {
    /// The session's id, once it has started.
    session: Option<String>,
    /// What the latest start, resume or fork recorded.
    behaviour: Behaviour,
    /// The root, and the sub-agents that are open.
    threads: BTreeMap<ThreadId, Thread>,
    children: Children,
}

/// The facts about a thread that its calls, hooks, reviews and compactions read to make their decisions.
#[derive(Clone, Copy)]
struct ThreadView<'a> {
    session: &'a str,
    thread: ThreadId,
    turn: Option<TurnId>,
    setup: &'a Setup,
    interrupted: bool,
    conversation: &'a Conversation,
    /// The position in `conversation` of the open turn's first item.
    first_item: Option<u32>,
    /// The conversation of the thread that the user talks to.
    root_conversation: &'a Conversation,
}

/// Whether only the machine writes such an event. Every other event counts as an observation, although the machine
/// writes some of them: the results of cells and of calls about sub-agents, a sub-agent's settings and interruption,
/// and the verdict of a hook or the reviewer. [`Machine::apply`] refuses those if it would not have written them. It also
/// writes the warnings about what it changes in requests.
#[deny(clippy::wildcard_enum_match_arm, reason = "each new kind of event must be placed here")]
pub fn is_decision(event: &Event) -> bool {
    match event {
        Event::ThreadStarted { .. }
        | Event::ThreadLinked { .. }
        | Event::HandedOff { .. }
        | Event::MessageSent { .. }
        | Event::ResultDelivered { .. }
        | Event::ThreadClosed { .. }
        | Event::TurnStarted { .. }
        | Event::TurnEnded { .. }
        | Event::ItemAdded { .. }
        | Event::ContextReplaced { .. }
        | Event::InferenceStarted { .. }
        | Event::RetryScheduled { .. }
        | Event::CallRequested { .. }
        | Event::CallStarted { .. }
        | Event::CallClosed { .. }
        | Event::CellResumed { .. }
        | Event::ApprovalRequested { .. }
        | Event::ReviewStarted { .. }
        | Event::HookStarted { .. }
        | Event::CompactionFinished { .. } => true,
        Event::CompactionStarted { trigger, .. } => *trigger != Trigger::Manual,
        Event::SessionStarted { .. }
        | Event::SessionResumed { .. }
        | Event::Forked { .. }
        | Event::SessionStopped { .. }
        | Event::Configured { .. }
        | Event::InputReceived { .. }
        | Event::InterruptRequested { .. }
        | Event::BytesReceived { .. }
        | Event::InferenceFinished { .. }
        | Event::RetryDue { .. }
        | Event::OutputReceived { .. }
        | Event::CallFinished { .. }
        | Event::CellPaused { .. }
        | Event::TimerFired { .. }
        | Event::ApprovalResolved { .. }
        | Event::HookFinished { .. }
        | Event::Warned { .. }
        | Event::SnapshotTaken { .. }
        | Event::HttpExchanged { .. }
        | Event::FileStored { .. }
        | Event::Unknown { .. } => false,
        _ => false,
    }
}

/// Whether such an event may stand where the machine has a decision to make. A process may be killed, and a fork may be
/// cut, before that decision is written.
pub fn may_preempt_decision(event: &Event) -> bool {
    matches!(event, Event::SessionResumed { .. } | Event::Forked { .. })
}

impl Machine {
    /// Folds in one record, whose payloads must be loaded.
    ///
    /// # Errors
    /// If the event cannot happen in this state, or the session is not one that this build can run.
    pub fn apply(&mut self, record: &Record) -> Result<(), Error> {
        let parse_behaviour = |found| Behaviour::from_number(found).ok_or(Error::NewerBehaviour { found });
        let illegal = |reason: String| Error::IllegalEvent { seq: record.seq, reason };
        match &record.event {
            Event::SessionStarted { id, agent, behaviour, .. } if self.session.is_none() => {
                self.behaviour = parse_behaviour(behaviour.ok_or_else(|| Error::Foreign { agent: agent.clone() })?)?;
                self.session = Some(id.clone());
            }
            _ if self.session.is_none() => return Err(illegal("the session has not started".into())),
            Event::SessionResumed { behaviour, .. } => {
                self.behaviour = behaviour.map_or(Ok(self.behaviour), parse_behaviour)?;
                self.kill_children();
                self.threads.values_mut().for_each(Thread::resume);
            }
            // The session keeps the id that it started with, which is the key of its prompts in the provider's cache.
            Event::Forked { history, behaviour, .. } => {
                self.behaviour = behaviour.map_or(Ok(self.behaviour), parse_behaviour)?;
                self.kill_children();
                self.threads.values_mut().for_each(Thread::fork);
                self.threads.values_mut().skip(1).for_each(Thread::resume);
                self.threads.values_mut().take(1).for_each(|root| root.append_history(history));
            }
            Event::ThreadStarted { parent: None, .. } if self.threads.is_empty() => {
                self.add_thread(ThreadId(record.seq))
            }
            Event::Warned { thread: Some(thread), approval: None, .. } => {
                self.threads.get_mut(thread).into_iter().for_each(|thread| thread.warned(&record.event));
            }
            Event::SessionStopped { .. }
            | Event::Warned { approval: None, .. }
            | Event::BytesReceived { .. }
            | Event::OutputReceived { .. }
            | Event::SnapshotTaken { .. } => {}
            Event::ResultDelivered { thread, call, .. } => self.deliver(*thread, *call).map_err(illegal)?,
            _ => self.apply_to_thread(record).map_err(illegal)?,
        }
        Ok(())
    }

    fn add_thread(&mut self, id: ThreadId) {
        self.threads.insert(id, Thread::new(id, self.session.clone().unwrap_or_default()));
    }

    fn apply_to_thread(&mut self, record: &Record) -> Result<(), String> {
        let unknown = || format!("`{}` is about nothing that is under way", record.event.kind());
        let object = subject(&record.event).ok_or_else(unknown)?;
        let id = *self.threads.iter().find(|(_, thread)| thread.owns(object)).ok_or_else(unknown)?.0;
        if !self.apply_to_sub_agents(id, record)? {
            self.threads.get_mut(&id).ok_or_else(unknown)?.apply(record, self.behaviour)?;
        }
        // An abort stops the user's turn, even if the request came from a sub-agent.
        if let Event::ApprovalResolved { verdict: Verdict::Aborted, .. } = record.event {
            self.threads.values_mut().take(1).for_each(Thread::interrupt);
        }
        Ok(())
    }

    /// The event that this build would write next, or `None` while it waits for an observation.
    pub fn next_decision(&self) -> Option<Event> {
        if self.session.is_some() && self.threads.is_empty() {
            return Some(build!(Event::ThreadStarted { name: None, parent: None, spawned_by: None, side: None }));
        }
        let root = self.threads.values().next().filter(|root| root.setup().is_some())?;
        let thread_decision =
            |(id, thread): (&ThreadId, &Thread)| self.adjust_for_children(*id, thread.next_decision(root)?);
        self.sub_agent_decision().or_else(|| self.threads.iter().find_map(thread_decision))
    }

    /// The thread that the user talks to.
    pub fn root(&self) -> Option<ThreadId> {
        self.threads.keys().next().copied()
    }

    /// Whether a turn or a compaction is under way.
    pub fn is_busy(&self) -> bool {
        self.threads.values().any(Thread::is_busy)
    }

    /// Whether the root has a turn under way or about to start, and waits for nothing in the world.
    pub fn can_continue(&self) -> bool {
        self.threads.values().next().is_some_and(Thread::has_work) && self.open_effects().next().is_none()
    }

    /// Whether calls from before a resume are waiting for the next turn.
    pub fn has_pending_calls(&self) -> bool {
        self.threads.values().any(|thread| !thread.calls.is_empty())
    }

    /// The effects that have been decided and have no outcome yet, each named by the event that it belongs to.
    pub fn open_effects(&self) -> impl Iterator<Item = Seq> {
        self.threads.values().flat_map(Thread::open_effects)
    }

    /// The open effects that belong to an interrupted thread or to a cell that is ending, and so should be cancelled.
    pub fn unwanted_effects(&self) -> impl Iterator<Item = Seq> {
        self.threads.values().flat_map(Thread::unwanted_effects)
    }

    /// What a decoder needs to know about the answer to `inference`, which is under way.
    pub fn expectation(&self, inference: InferenceId) -> Expectation {
        let of_review = Expectation { revision: self.behaviour.revision(), ..Expectation::default() };
        self.threads.values().find_map(|thread| thread.expectation(inference)).unwrap_or(of_review)
    }

    /// What must be done in the world for `record`, which has just been applied.
    pub fn effects(&self, record: &Record) -> Vec<Effect> {
        self.threads.values().flat_map(|thread| thread.effects(record)).collect()
    }
}

/// The object that an event is about, by which its thread is found.
pub fn subject(event: &Event) -> Option<Seq> {
    Some(match event {
        Event::Configured { thread, .. }
        | Event::InputReceived { thread, .. }
        | Event::InterruptRequested { thread, .. }
        | Event::TurnStarted { thread, .. }
        | Event::ItemAdded { thread, .. }
        | Event::ThreadStarted { parent: Some(thread), .. }
        | Event::MessageSent { thread, .. }
        | Event::ResultDelivered { thread, .. }
        | Event::ThreadClosed { thread, .. }
        | Event::Warned { thread: Some(thread), approval: None, .. }
        | Event::CompactionStarted { thread, .. } => thread.0,
        Event::HookStarted { owner, .. } => match owner {
            HookOwner::Turn(turn) => turn.0,
            HookOwner::Call(call) => call.0,
            HookOwner::Approval(approval) => approval.0,
            HookOwner::Compaction(compaction) => compaction.0,
            _ => return None,
        },
        Event::HookFinished { hook, .. } => hook.0,
        Event::TurnEnded { turn, .. } | Event::InferenceStarted { owner: Owner::Turn(turn), .. } => turn.0,
        Event::CompactionFinished { compaction, .. }
        | Event::InferenceStarted { owner: Owner::Compaction(compaction), .. } => compaction.0,
        Event::InferenceFinished { inference, .. }
        | Event::RetryScheduled { inference, .. }
        | Event::RetryDue { inference, .. }
        | Event::CallRequested { requester: Requester::Model(inference), .. } => inference.0,
        Event::TimerFired { timer, .. } => *timer,
        Event::CallRequested { requester: Requester::CodeCell(call), .. }
        | Event::CellResumed { cell: call, .. }
        | Event::CellPaused { cell: call, .. }
        | Event::CallStarted { call, .. }
        | Event::CallFinished { call, .. }
        | Event::CallClosed { call, .. }
        | Event::ApprovalRequested { call, .. } => call.0,
        Event::ApprovalResolved { approval, .. }
        | Event::ReviewStarted { approval, .. }
        | Event::InferenceStarted { owner: Owner::Approval(approval), .. }
        | Event::Warned { approval: Some(approval), .. } => approval.0,
        _ => return None,
    })
}
