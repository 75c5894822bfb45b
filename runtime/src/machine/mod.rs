//! The agent as a state machine with no I/O and no clock.
//!
//! [`Machine::apply`] folds in an event, and nothing else changes its state. [`Machine::next_decision`] says which
//! event it would write next. Run, resume and replay are this one machine under different drivers.
//!
//! An event is a **decision** or an **observation**. A driver appends every decision before it looks at the world
//! again, so in a log each observation stands at a point where the machine had nothing to decide.

mod calls;
mod compaction;
mod conversation;
mod gate;
mod layout;
mod preamble;
mod retry;
mod setup;
mod thread;

use std::collections::BTreeMap;

use rollbook_trace::event::{Event, Record, Trigger};
use rollbook_trace::{Payload, Seq, ThreadId};

pub use self::setup::{Setup, Surroundings};
use self::thread::Thread;
use crate::driver::Effect;
use crate::{Error, Result};

/// The version of this build's decisions. Each start and resume records it, and a change to a request or a decision
/// applies only from a new version on, so that old recordings keep replaying.
pub const BEHAVIOUR: u32 = 1;

/// The state of one session, and the policy that moves it on.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Machine {
    /// The session's id, once it has started.
    session: Option<String>,
    threads: BTreeMap<ThreadId, Thread>,
}

/// Whether only the machine writes such an event. Any other is an observation, but for the result of a code cell,
/// which [`Machine::apply`] checks against the cell's steps.
pub fn is_decision(event: &Event) -> bool {
    match event {
        Event::ThreadStarted { .. }
        | Event::ThreadLinked { .. }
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
        | Event::SessionStopped {}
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
        | Event::FileStored { .. }
        | Event::Unknown { .. } => false,
    }
}

impl Machine {
    /// Folds in one record, whose payloads must be loaded.
    ///
    /// # Errors
    /// If the event cannot happen in this state, or the session is not one that this build can run.
    pub fn apply(&mut self, record: &Record) -> Result<()> {
        let illegal = |reason: String| Error::IllegalEvent { seq: record.seq, reason };
        let known = |behaviour: u32| {
            if behaviour > BEHAVIOUR { Err(Error::NewerBehaviour { found: behaviour }) } else { Ok(()) }
        };
        match (&record.event, &self.session) {
            (Event::SessionStarted { id, agent, behaviour, .. }, None) => {
                known(behaviour.ok_or_else(|| Error::Foreign { agent: agent.clone() })?)?;
                self.session = Some(id.clone());
            }
            (_, None) => return Err(illegal("the session has not started".into())),
            (Event::SessionResumed { behaviour, .. }, Some(_)) => {
                known(behaviour.unwrap_or(BEHAVIOUR))?;
                self.threads.values_mut().for_each(Thread::resume);
            }
            (Event::ThreadStarted { .. }, Some(session)) => {
                self.threads.insert(ThreadId(record.seq), Thread::new(ThreadId(record.seq), session.clone()));
            }
            (
                Event::SessionStopped {}
                | Event::SnapshotTaken { .. }
                | Event::Warned { .. }
                | Event::BytesReceived { .. }
                | Event::OutputReceived { .. },
                Some(_),
            ) => {}
            (event, Some(_)) => {
                let thread =
                    subject(event).and_then(|subject| self.threads.values_mut().find(|thread| thread.knows(subject)));
                let thread =
                    thread.ok_or_else(|| illegal(format!("`{}` is about nothing that is under way", event.kind())))?;
                thread.apply(record).map_err(illegal)?;
            }
        }
        Ok(())
    }

    /// The event that this build would write next, or `None` while it waits for an observation.
    pub fn next_decision(&self) -> Option<Event> {
        if self.session.is_some() && self.threads.is_empty() {
            return Some(Event::ThreadStarted { name: None, parent: None, spawned_by: None });
        }
        self.threads.values().find_map(Thread::next_decision)
    }

    /// The thread that the user talks to.
    pub fn root(&self) -> Option<ThreadId> {
        self.threads.keys().next().copied()
    }

    /// Whether a turn or a compaction is under way.
    pub fn is_busy(&self) -> bool {
        self.threads.values().any(Thread::is_busy)
    }

    /// Whether calls are waiting for a turn to go on in.
    pub(crate) fn has_pending_calls(&self) -> bool {
        self.threads.values().any(|thread| !thread.calls.is_empty())
    }

    /// The effects that have been decided and have no outcome yet, each named by the event that it belongs to.
    pub(crate) fn open_effects(&self) -> impl Iterator<Item = Seq> {
        self.threads.values().flat_map(Thread::open_effects)
    }

    /// Those of them that belong to a thread that was interrupted, or to a cell that is ending.
    pub(crate) fn unwanted_effects(&self) -> impl Iterator<Item = Seq> {
        self.threads.values().flat_map(Thread::unwanted_effects)
    }

    /// What must be done in the world for `record`, which has just been applied.
    pub fn effects(&self, record: &Record) -> Vec<Effect> {
        self.threads.values().flat_map(|thread| thread.effects(record)).collect()
    }
}

/// The object that an event is about, by which its thread is found.
fn subject(event: &Event) -> Option<Seq> {
    use rollbook_trace::event::{Owner, Requester};
    Some(match event {
        Event::Configured { thread, .. }
        | Event::InputReceived { thread, .. }
        | Event::InterruptRequested { thread }
        | Event::TurnStarted { thread }
        | Event::ItemAdded { thread, .. }
        | Event::CompactionStarted { thread, .. } => thread.0,
        Event::TurnEnded { turn, .. } | Event::InferenceStarted { owner: Owner::Turn(turn), .. } => turn.0,
        Event::CompactionFinished { compaction, .. }
        | Event::InferenceStarted { owner: Owner::Compaction(compaction), .. } => compaction.0,
        Event::InferenceFinished { inference, .. }
        | Event::RetryScheduled { inference, .. }
        | Event::RetryDue { inference }
        | Event::CallRequested { requester: Requester::Model(inference), .. } => inference.0,
        Event::TimerFired { timer } => *timer,
        Event::CallRequested { requester: Requester::CodeCell(call), .. }
        | Event::CellResumed { cell: call, .. }
        | Event::CellPaused { cell: call, .. }
        | Event::CallStarted { call, .. }
        | Event::CallFinished { call, .. }
        | Event::CallClosed { call, .. }
        | Event::ApprovalRequested { call, .. } => call.0,
        Event::ApprovalResolved { approval, .. } => approval.0,
        _ => return None,
    })
}

/// The content of a payload that has been loaded.
pub(crate) fn bytes(payload: &Payload) -> &[u8] {
    payload.bytes().map_or(&[], |bytes| bytes)
}

/// The same as text.
pub(crate) fn text(payload: &Payload) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes(payload))
}
