//! Recording what the walk finds: the rows, and each difference with the request that it belongs to.
//!
//! Differences are ordered by when they took effect in A. The differences that one request carries come before its
//! answer, in the order of their causes.

use rollbook_trace::{Call, Seq};

use super::{Both, Walk, either};
use crate::Cause;
use crate::diff::{Change, Difference, Mark, Nature, Row, RowKind, ThreadPair};

/// A difference whose request, turn and row have yet to be worked out.
pub(super) struct Note {
    cause: Cause,
    nature: Nature,
    subject: String,
    events: Both<Seq>,
    call_id: Option<String>,
    order_only: bool,
    changes: Vec<Change>,
}

pub(super) struct LocatedDifference {
    order: (Seq, u8, Cause),
    /// The positions of its thread and its row.
    row: (usize, usize),
    difference: Difference,
}

impl Note {
    pub(super) fn new(cause: Cause, nature: Nature, subject: impl Into<String>, events: Both<Seq>) -> Self {
        Self { cause, nature, subject: subject.into(), events, call_id: None, order_only: false, changes: Vec::new() }
    }

    pub(super) fn with(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.changes.extend(changes);
        self
    }

    pub(super) fn with_texts(self, field: &str, texts: Both<String>) -> Self {
        self.with(Change::of_strings(field, texts))
    }

    pub(super) fn of_order(self) -> Self {
        Self { order_only: true, ..self }
    }

    pub(super) fn of_call(self, calls: Both<&Call>) -> Self {
        Self { call_id: either(calls).map(|call| call.call_id.clone()), ..self }
    }
}

impl Walk<'_> {
    /// Starts a row, unless these steps are further parts of the items in the previous row.
    pub(super) fn row(&mut self, kind: RowKind, [a, b]: Both<Seq>) {
        let Some(ThreadPair { rows, .. }) = self.threads.last_mut() else { return };
        if let Some(last) = rows.last_mut().filter(|last| kind == RowKind::Item && last.kind == kind)
            && a.is_none_or(|_| a == last.a)
            && b.is_none_or(|_| b == last.b)
        {
            return;
        }
        let mark = match (a, b) {
            (Some(_), Some(_)) => Mark::Same,
            (Some(_), None) => Mark::OnlyA,
            (None, _) => Mark::OnlyB,
        };
        rows.push(Row { kind, a, b, mark, differences: Vec::new() });
    }

    /// Notes a difference in the latest row.
    pub(super) fn note(&mut self, Note { cause, nature, subject, events, call_id, order_only, changes }: Note) {
        let sides = &self.comparer.sides;
        let here = &self.here;
        let at = [0, 1].map(|side| events[side].unwrap_or_default().max(here.latest_step[side]));
        let requests = [0, 1].map(|side| {
            let [last, next] = sides[side].requests_around(here.threads[side], at[side]);
            match cause {
                Cause::Outcome => last,
                // A difference at a request, or in a call, belongs to the latest request and not to the next.
                _ if last.is_some_and(|last| Some(last.id.0) == events[side]) => last,
                Cause::ModelOutput if call_id.is_some() => last,
                _ => next,
            }
        });
        let end = here.end[0].unwrap_or(Seq(u64::MAX));
        let request = requests[0].map(|request| request.id.0).filter(|request| *request < end);
        let order = match cause {
            Cause::Outcome => (end, 2, cause),
            Cause::ModelOutput => (request.unwrap_or(end), 1, cause),
            _ => (request.unwrap_or(end), 0, cause),
        };
        let thread = self.threads.last();
        let [a, b] = [0, 1].map(|side| events[side].map(|event| sides[side].location(event)));
        let difference = Difference {
            cause,
            request: here.shared_request.filter(|_| cause == Cause::Outcome).or(either(requests).map(|it| it.number)),
            call_id,
            route: None,
            turn: here.turn,
            thread: thread.and_then(|thread| thread.name.clone()),
            nature,
            order_only: order_only || (!changes.is_empty() && changes.iter().all(|change| change.order_only)),
            subject,
            a,
            b,
            changes,
        };
        let row = (self.threads.len().saturating_sub(1), thread.map_or(0, |it| it.rows.len().saturating_sub(1)));
        self.found.push(LocatedDifference { order, row, difference });
    }

    /// Notes a difference in an exchange on `route`, which belongs to no thread and has no row.
    pub(super) fn note_on_route(&mut self, route: String, note: Note) {
        let Note { cause, nature, subject, events, call_id, order_only, changes } = note;
        let [a, b] = self.comparer.each(events, |side, event| event.map(|event| side.location(event)));
        let route = Some(route);
        let difference = Difference {
            cause,
            request: None,
            call_id,
            route,
            turn: None,
            thread: None,
            nature,
            order_only,
            subject,
            a,
            b,
            changes,
        };
        let order = (events[0].unwrap_or(Seq(u64::MAX)), 0, cause);
        self.found.push(LocatedDifference { order, row: (usize::MAX, 0), difference });
    }

    /// The differences in order, and the rows with those that arise in them.
    pub(super) fn in_order(mut self) -> (Vec<Difference>, Vec<ThreadPair>) {
        self.found.sort_by_key(|found| found.order);
        for (at, LocatedDifference { row: (thread, row), .. }) in self.found.iter().enumerate() {
            if let Some(row) = self.threads.get_mut(*thread).and_then(|thread| thread.rows.get_mut(*row)) {
                row.differences.push(at);
                row.mark = if row.mark == Mark::Same { Mark::Changed } else { row.mark };
            }
        }
        (self.found.into_iter().map(|found| found.difference).collect(), self.threads)
    }
}
