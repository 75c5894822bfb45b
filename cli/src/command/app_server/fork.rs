//! Copies a session for `thread/fork`.

use rollbook_replay::fork::Fork;
use rollbook_trace::event::Event;
use rollbook_trace::{CompactionId, Seq, Store, Trace, TurnId};

use super::params::Kept;
use crate::agent::off_thread;
use crate::failure::{Failure, Result};

/// Copies what is `kept` of the session `parent`, and returns the copy's id.
pub(super) async fn copy(from: Store, parent: String, kept: Kept, to: Store) -> Result<String> {
    off_thread(move || {
        let trace = from.find(&parent)?.read()?;
        let until = |turn: String, find: fn(&Trace, Seq) -> Option<Seq>| {
            let last = turn.parse().ok().and_then(|start| find(&trace, Seq(start)));
            last.map(|last| trace.until(last))
                .ok_or_else(|| Failure::new(format!("the thread {parent} has no turn {turn}")))
        };
        let trace = match kept {
            Kept::All => trace,
            Kept::ThroughTurn(turn) => until(turn, end_of)?,
            Kept::BeforeTurn(turn) => until(turn, last_before)?,
        };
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

/// The last event that owes nothing to the turn that the event `start` began. Its prompt is logged before its start.
fn last_before(trace: &Trace, start: Seq) -> Option<Seq> {
    end_of(trace, start)?;
    let session = trace.session();
    let between_turns = session.compactions.values().filter(|compaction| compaction.turn.is_none());
    let starts = session.root_turns().map(|turn| turn.id.0).chain(between_turns.map(|compaction| compaction.id.0));
    match starts.filter(|earlier| *earlier < start).max() {
        Some(previous) => end_of(trace, previous),
        None => trace.records().iter().find(|record| matches!(record.event, Event::Configured { .. })).map(|it| it.seq),
    }
}
