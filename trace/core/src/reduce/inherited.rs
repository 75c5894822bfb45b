//! A fork's own work. What it inherited is its parent's, and is counted there.

use std::borrow::Cow;

use super::{Lifetime, Session};
use crate::Seq;

impl Session {
    /// The session without the turns, requests, calls and time that were over when it was forked.
    pub fn own_work(&self) -> Cow<'_, Self> {
        let Some((forked, time)) = self.forked_at else { return Cow::Borrowed(self) };
        let is_own = |start: Seq, life: &mut Lifetime| {
            life.started = life.started.max(time);
            life.end.unwrap_or(start) > forked
        };
        let mut own = self.clone();
        own.life.started = time;
        own.turns.retain(|id, turn| is_own(id.0, &mut turn.life));
        own.inferences.retain(|id, inference| is_own(id.0, &mut inference.life));
        own.calls.retain(|id, call| is_own(id.0, &mut call.life));
        own.approvals.retain(|id, approval| is_own(id.0, &mut approval.life));
        own.compactions.retain(|id, compaction| is_own(id.0, &mut compaction.life));
        own.handoffs.retain(|handoff| handoff.seq > forked);
        own.embeddings.retain(|embedding| embedding.seq > forked);
        own.threads.retain(|id, thread| {
            thread.parent.is_none() || id.0 > forked || thread.turn.is_some_and(|turn| turn.0 > forked)
        });
        Cow::Owned(own)
    }
}
