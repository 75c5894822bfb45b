//! Judging another agent's session while it is read, in far less memory than the whole of it would take.
//!
//! Events are folded and dropped. At intervals the rules judge the old objects, which are then evicted too. Nearly
//! every event names only recent objects. If an event names an evicted object, the session is read again with that
//! object spared, so the verdict is always the one that the whole session gives.

use std::collections::BTreeSet;

use rollbook_core::error::Result;
use rollbook_core::reduce::Sweep;
use rollbook_sources::{EventSink, Events, Opened};

use super::{Checker, Places, Report};
use crate::event::{Gap, Record};
use crate::query::Evicted;
use crate::{Prices, Seq, Source, Trace};

/// No session fills this window, so nothing is judged or evicted.
const NO_WINDOW: u64 = u64::MAX;

/// What becomes of the objects that are evicted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    Nothing,
    /// They can still be asked about, through [`Trace::query_with`].
    Evicted,
}

/// A session that has been judged by the built-in rules.
pub(crate) struct Swept {
    /// What is left of it once its old objects have been evicted.
    pub(crate) trace: Trace,
    pub(crate) evicted: Option<Evicted>,
    pub(crate) places: Places,
    pub(crate) report: Report,
}

impl Source {
    /// The `window` that `rollbook check` reads with. It costs some tens of megabytes.
    pub const WINDOW: u64 = 32_768;

    /// Gives the same report as [`check`](crate::check), in bounded memory. It holds the objects that the latest
    /// `window` to `2 * window` events created, and a few dozen bytes for each older item and call.
    ///
    /// A log, flat JSON Lines, and a session that has trace bundles are still held whole.
    ///
    /// # Errors
    /// As for [`Source::read`].
    pub fn check(&self, window: u64) -> Result<Report> {
        self.check_with_state(window, &Prices::default(), Keep::Nothing).map(|swept| swept.report)
    }

    /// Reads it for its [state](Trace::session) and [flaws](Trace::flaws) alone, which is faster than
    /// [`Source::read`]. The trace may have no [records](Trace::records).
    ///
    /// # Errors
    /// As for [`Source::read`].
    pub fn read_state(&self) -> Result<Trace> {
        self.read_by(|id, files| StreamingCheck::state(&Opened::of(files)?, id))
    }

    /// Like [`Source::read_state`], for its totals alone. A fork of a fork is [abridged](Trace::is_abridged), so that a
    /// chain of forks costs no more than its files.
    ///
    /// # Errors
    /// As for [`Source::read`].
    pub fn read_totals(&self) -> Result<Trace> {
        self.read_by(|id, files| StreamingCheck::state(&Opened::of(files)?.for_totals(), id))
    }

    pub(crate) fn check_with_state(&self, window: u64, prices: &Prices, keep: Keep) -> Result<Swept> {
        let mut checker = Checker::new(prices);
        let mut evicted = None;
        let mut trace = self.read_by(|id, files| {
            let files = Opened::of(files)?;
            let mut spared = BTreeSet::new();
            loop {
                let pass = StreamingCheck::read(&files, id, window, spared.clone(), prices, keep)?;
                // An object that is missing although it was spared is really not there.
                let count = spared.len();
                spared.extend(pass.trace.session().dangling.iter().map(|(.., id)| *id));
                if spared.len() == count || !pass.trace.records().is_empty() {
                    checker = pass.checker;
                    evicted = pass.evicted;
                    return Ok(pass.trace);
                }
            }
        })?;
        let (report, places) = checker.finish(&trace);
        evicted.iter_mut().for_each(|evicted| evicted.restore(&mut trace.session));
        Ok(Swept { trace, evicted, places, report })
    }
}

/// One pass over a session's events.
struct StreamingCheck {
    /// It has no events, and its session has only recent objects.
    trace: Trace,
    checker: Checker,
    window: u64,
    /// The objects that an earlier pass evicted too soon.
    spared: BTreeSet<Seq>,
    evicted: Option<Evicted>,
}

impl StreamingCheck {
    fn new(trace: Trace, window: u64, spared: BTreeSet<Seq>) -> Self {
        Self { trace, checker: Checker::default(), window: window.max(1), spared, evicted: None }
    }

    fn state(files: &Opened, id: &str) -> Result<Trace> {
        Ok(Self::read(files, id, NO_WINDOW, BTreeSet::new(), &Prices::default(), Keep::Nothing)?.trace)
    }

    /// Reads the session `id`. If its importer cannot stream events, the sink sees none, and the trace has them all.
    fn read(files: &Opened, id: &str, window: u64, spared: BTreeSet<Seq>, prices: &Prices, keep: Keep) -> Result<Self> {
        let empty = Trace::new(files.path().to_owned(), Vec::new(), Vec::new(), files.files().to_vec());
        let evicted = (keep == Keep::Evicted).then(Evicted::default);
        let mut pass = Self { checker: Checker::new(prices), evicted, ..Self::new(empty, window, spared) };
        match files.derive(id, Some(&mut pass))? {
            Events { records: None, flaws, task, is_abridged, .. } => {
                pass.trace.task = task;
                pass.trace.flaws = flaws;
                pass.trace.is_abridged = is_abridged;
            }
            whole => pass.trace = Trace::of_events(files, whole),
        }
        Ok(pass)
    }
}

impl EventSink for StreamingCheck {
    fn window(&self) -> u64 {
        self.window
    }

    fn looks_at_requests(&self) -> bool {
        self.window != NO_WINDOW
    }

    fn see(&mut self, record: &Record) {
        self.trace.session.apply(record);
        self.checker.see(&self.trace, record);
        if record.seq.0.is_multiple_of(self.window) {
            let sweep = Sweep::of(&self.trace.session, Seq(record.seq.0 - self.window), &self.spared);
            self.checker.check_swept(&self.trace, &sweep);
            self.evicted.iter_mut().for_each(|evicted| evicted.add(&self.trace.session, &sweep));
            sweep.clear(&mut self.trace.session);
        }
    }

    fn not_recorded(&mut self) -> &mut Vec<Gap> {
        &mut self.trace.session.not_recorded
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{CallResult, Outcome};
    use crate::{Answer, Recorder};

    #[test]
    fn what_is_held_does_not_grow_with_the_session() -> Result<()> {
        const WINDOW: u64 = 20;
        let mut recorder = Recorder::in_memory("agent", "model")?;
        for number in 0..200 {
            let turn = recorder.start_turn("List the files.")?;
            let request = recorder.start_inference(turn)?;
            let calls = recorder.finish_inference(request, Answer::new().call(format!("c{number}"), "shell", "{}"))?;
            recorder.finish_call(calls[0], CallResult::exited(0, ""))?;
            recorder.end_turn(turn, Outcome::Completed)?;
        }
        let trace = recorder.finish()?;
        let mut pass = StreamingCheck::new(trace.until(Seq(0)), WINDOW, BTreeSet::new());
        for record in trace.records() {
            pass.see(record);
            let session = pass.trace.session();
            let items = session.threads.values().map(|thread| thread.items.len()).sum::<usize>();
            let held = session.turns.len() + session.inferences.len() + session.calls.len() + items;
            assert!(held as u64 <= 2 * WINDOW, "{held} objects after event {}", record.seq);
        }
        assert_eq!(pass.trace.session().dangling, []);
        Ok(())
    }
}
