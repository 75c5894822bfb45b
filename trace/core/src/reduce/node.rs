//! The objects of a session as one type, and which object an event or an owner refers to.

use super::Session;
use crate::event::{Event, HookOwner, Origin, Owner, Record, Requester};
use crate::{ApprovalId, CallId, CompactionId, HookId, InferenceId, Seq, ThreadId, TurnId};

/// An object in the owner graph.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Node {
    /// The session itself.
    Session,
    /// A thread.
    Thread(ThreadId),
    /// A turn.
    Turn(TurnId),
    /// An attempt at a model request.
    Inference(InferenceId),
    /// A tool call or code cell.
    Call(CallId),
    /// An approval request.
    Approval(ApprovalId),
    /// One run of a hook.
    Hook(HookId),
    /// A compaction.
    Compaction(CompactionId),
    /// A file that a call changed. It has no owner.
    File(String),
}

impl Node {
    /// The event that created it.
    pub fn seq(&self) -> Option<Seq> {
        match *self {
            Self::Thread(ThreadId(seq))
            | Self::Turn(TurnId(seq))
            | Self::Inference(InferenceId(seq))
            | Self::Call(CallId(seq))
            | Self::Approval(ApprovalId(seq))
            | Self::Hook(HookId(seq))
            | Self::Compaction(CompactionId(seq)) => Some(seq),
            Self::Session | Self::File(_) => None,
        }
    }

    /// The object that an event is about.
    pub fn of(record: &Record, session: &Session) -> Self {
        let seq = record.seq;
        // An event that names only its thread belongs to the turn that was running there.
        let during = |thread: ThreadId| session.turn_at(thread, seq).map_or(Self::Thread(thread), Self::Turn);
        match &record.event {
            Event::ThreadStarted { .. } => Self::Thread(ThreadId(seq)),
            Event::TurnStarted { .. } => Self::Turn(TurnId(seq)),
            Event::InferenceStarted { .. } => Self::Inference(InferenceId(seq)),
            Event::CallRequested { .. } => Self::Call(CallId(seq)),
            Event::ApprovalRequested { .. } => Self::Approval(ApprovalId(seq)),
            Event::CompactionStarted { .. } => Self::Compaction(CompactionId(seq)),
            Event::HookStarted { .. } => Self::Hook(HookId(seq)),
            Event::HookFinished { hook, .. } => Self::Hook(*hook),
            Event::ReviewStarted { approval, .. } | Event::Warned { approval: Some(approval), .. } => {
                Self::Approval(*approval)
            }
            Event::ThreadLinked { thread, .. }
            | Event::MessageSent { thread, .. }
            | Event::ResultDelivered { thread, .. }
            | Event::ThreadClosed { thread, .. }
            | Event::Configured { thread, .. } => Self::Thread(*thread),
            Event::ItemAdded { thread, item, .. } => match item.origin {
                Origin::Model(inference) => Self::Inference(inference),
                Origin::Tool(call) => Self::Call(call),
                Origin::Hook(hook) => Self::Hook(hook),
                _ => during(*thread),
            },
            Event::InputReceived { thread, .. }
            | Event::HandedOff { thread, .. }
            | Event::InterruptRequested { thread, .. }
            | Event::ContextReplaced { thread, .. }
            | Event::Warned { thread: Some(thread), .. } => during(*thread),
            Event::TurnEnded { turn, .. } => Self::Turn(*turn),
            Event::BytesReceived { inference, .. }
            | Event::InferenceFinished { inference, .. }
            | Event::RetryScheduled { inference, .. }
            | Event::RetryDue { inference, .. } => Self::Inference(*inference),
            Event::CallStarted { call, .. }
            | Event::OutputReceived { call, .. }
            | Event::CallFinished { call, .. }
            | Event::CellResumed { cell: call, .. }
            | Event::CellPaused { cell: call, .. }
            | Event::CallClosed { call, .. } => Self::Call(*call),
            Event::TimerFired { timer, .. } if session.calls.contains_key(&CallId(*timer)) => {
                Self::Call(CallId(*timer))
            }
            Event::ApprovalResolved { approval, .. } => Self::Approval(*approval),
            Event::CompactionFinished { compaction, .. } => Self::Compaction(*compaction),
            Event::SnapshotTaken { snapshot, .. } => match snapshot.calls[..] {
                [call] => Self::Call(call),
                _ => Self::Session,
            },
            Event::SessionStarted { .. }
            | Event::SessionResumed { .. }
            | Event::Forked { .. }
            | Event::SessionStopped { .. }
            | Event::TimerFired { .. }
            | Event::Warned { thread: None, .. }
            | Event::HttpExchanged { .. }
            | Event::FileStored { .. }
            | Event::Unknown { .. } => Self::Session,
        }
    }
}

impl From<Owner> for Node {
    fn from(owner: Owner) -> Self {
        match owner {
            Owner::Turn(id) => Self::Turn(id),
            Owner::Compaction(id) => Self::Compaction(id),
            Owner::Approval(id) => Self::Approval(id),
            Owner::Side(id) => Self::Thread(id),
        }
    }
}

impl From<Requester> for Node {
    fn from(requester: Requester) -> Self {
        match requester {
            Requester::Model(id) => Self::Inference(id),
            Requester::CodeCell(id) => Self::Call(id),
        }
    }
}

impl From<HookOwner> for Node {
    fn from(owner: HookOwner) -> Self {
        match owner {
            HookOwner::Turn(id) => Self::Turn(id),
            HookOwner::Call(id) => Self::Call(id),
            HookOwner::Approval(id) => Self::Approval(id),
            HookOwner::Compaction(id) => Self::Compaction(id),
        }
    }
}
