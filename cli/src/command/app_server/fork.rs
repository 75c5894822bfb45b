//! Copies a session for `thread/fork`.

use rollbook_replay::fork::Fork;
use rollbook_trace::event::Event;
use rollbook_trace::{CompactionId, Seq, Store, Trace, TurnId};

use crate::agent::off_thread;
use crate::failure::{Failure, Result};

/// Copies the session `parent`, up to the end of `last_turn` or else all of it, and returns the copy's id.
pub(super) async fn copy(from: Store, parent: String, last_turn: Option<String>, to: Store) -> Result<String> {
    off_thread(move || {
        let mut trace = from.find(&parent)?.read()?;
        if let Some(turn) = last_turn {
            let end = turn.parse().ok().and_then(|start| end_of(&trace, Seq(start)));
            trace = trace.until(end.ok_or_else(|| Failure::new(format!("the thread {parent} has no turn {turn}")))?);
        }
        Ok(Fork::at_end(&trace)?.write(&to)?)
    })
    .await
}

/// The last event of the turn, or the compaction between turns, that the event `start` began.
fn end_of(trace: &Trace, start: Seq) -> Option<Seq> {
    let session = trace.session();
    let turn = session.root_turns().find(|turn| turn.id == TurnId(start)).map(|turn| turn.life);
    let compaction = session.compactions.get(&CompactionId(start)).filter(|compaction| compaction.turn.is_none());
    // A turn that never ended lasts until its process stopped.
    let unfinished = || {
        let later = trace.records().iter().filter(|record| record.seq >= start);
        later.take_while(|record| !matches!(record.event, Event::SessionResumed { .. })).last().map(|record| record.seq)
    };
    turn.or(compaction.map(|compaction| compaction.life))?.end.or_else(unfinished)
}
