//! Evicting the old objects of a session that is too long to hold in memory.
//!
//! What is left folds every later event as the whole session would, unless the event names an evicted object. That is
//! noted like any missing object, so a reader can tell, and start again with the object spared.

use std::collections::BTreeSet;

use super::{Approval, Session};
use crate::Seq;
use crate::event::HookOwner;

/// A choice of turns, inferences and calls to evict. Every item and each such call's approvals are evicted with them,
/// and all other objects stay.
pub struct Sweep {
    /// The objects that this event or an earlier one created are evicted. `None` means that the session is over.
    through: Option<Seq>,
    spared: BTreeSet<Seq>,
}

impl Sweep {
    /// Every object of a session that is over.
    pub fn last() -> Self {
        Self { through: None, spared: BTreeSet::new() }
    }

    /// The objects up to `through`, except those in `spared` and those that the fold may use although no event names
    /// them.
    pub fn of(session: &Session, through: Seq, spared: &BTreeSet<Seq>) -> Self {
        let mut spared = spared.clone();
        spared.extend(session.threads.values().filter_map(|thread| Some(thread.turn?.0)));
        spared.extend(session.inferences.keys().next_back().map(|latest| latest.0));
        spared.extend(session.running.values().map(|call| call.0));
        let is_needed = |it: &&Approval| it.answer.is_none() || it.id.0 > through || spared.contains(&it.id.0);
        let asked: Vec<_> = session.approvals.values().filter(is_needed).map(|approval| approval.call.0).collect();
        spared.extend(asked);
        for hook in session.hooks.values() {
            spared.extend(if let HookOwner::Call(call) = hook.owner { Some(call.0) } else { None });
        }
        let mut sweep = Self { through: Some(through), spared };
        // A call's outcome is partly in the one that saw its process exit.
        let staying = session.calls.values().filter(|call| !sweep.evicts(call.id.0));
        let polls: Vec<_> = staying.filter_map(|call| Some(call.exit_seen_by?.0)).collect();
        sweep.spared.extend(polls);
        sweep
    }

    pub fn is_last(&self) -> bool {
        self.through.is_none()
    }

    /// Whether the object that the event at `seq` created is evicted.
    pub fn evicts(&self, seq: Seq) -> bool {
        self.through.is_none_or(|through| seq <= through) && !self.spared.contains(&seq)
    }

    pub fn clear(&self, session: &mut Session) {
        session.turns.retain(|id, _| !self.evicts(id.0));
        session.inferences.retain(|id, _| !self.evicts(id.0));
        session.calls.retain(|id, _| !self.evicts(id.0));
        session.approvals.retain(|_, approval| !self.evicts(approval.call.0));
        session.threads.values_mut().for_each(|thread| thread.items = Vec::new());
    }
}
