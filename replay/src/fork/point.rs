//! Where a session can be cut.
//!
//! A fork is a new process, so it cannot continue a stream, a running tool or a working sub-agent. Nor may it act on an
//! approval or a hook's answer that was given to its parent. Each of those is a *span* of events. A *cut* is the number
//! of records that the fork keeps, and it is valid where no span is open.

use std::collections::BTreeMap;

use rollbook_core::build;
use rollbook_trace::event::{Event, HookOwner, Origin, Outcome, Owner, Record, Verdict};
use rollbook_trace::{CallId, Node, Seq, Session, ThreadId, Trace};

/// Work in progress. A cut after the record `first` and before the record `last` is inside the span.
struct Span {
    first: usize,
    last: usize,
    what: String,
}

pub(super) struct ForkPoints<'a> {
    trace: &'a Trace,
    spans: Vec<Span>,
    /// For each call, the first and the last record about it after its request.
    calls: BTreeMap<CallId, (usize, usize)>,
}

/// Which way a cut may move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CutDirection {
    Nearest,
    Earlier,
    Later,
}

/// The call that `record` is about, also by way of its approval or its hooks.
pub(super) fn call_of(record: &Record, session: &Session) -> Option<CallId> {
    let of_approval = |approval| session.approvals.get(&approval).map(|approval| approval.call);
    match Node::of(record, session) {
        _ if matches!(record.event, Event::SnapshotTaken { .. }) => None,
        Node::Call(call) => Some(call),
        Node::Approval(approval) => of_approval(approval),
        Node::Inference(inference) => match session.inferences.get(&inference)?.owner {
            Owner::Approval(approval) => of_approval(approval),
            _ => None,
        },
        Node::Hook(hook) => match session.hooks.get(&hook)?.owner {
            HookOwner::Call(call) => Some(call),
            HookOwner::Approval(approval) => of_approval(approval),
            _ => None,
        },
        _ => None,
    }
}

impl<'a> ForkPoints<'a> {
    pub(super) fn of(trace: &'a Trace) -> Self {
        let mut cuts = Self { trace, spans: Vec::new(), calls: BTreeMap::new() };
        for (at, record) in trace.records().iter().enumerate() {
            if let Some(call) = call_of(record, trace.session()).filter(|call| call.0 != record.seq) {
                cuts.calls.entry(call).or_insert((at, at)).1 = at;
            }
        }
        if trace.session().behaviour.is_some() {
            cuts.add_own_spans();
            cuts.add_waiting_spans();
        } else {
            cuts.add_foreign_spans();
        }
        cuts
    }

    pub(super) fn index(&self, seq: Seq) -> usize {
        self.trace.records().partition_point(|record| record.seq < seq)
    }

    /// The cut just before anything was done about `call`.
    pub(super) fn before_call(&self, call: CallId) -> usize {
        self.calls.get(&call).map_or(self.index(call.0) + 1, |(first, _)| *first)
    }

    /// The first record after `start` that `ends` accepts. A resume also ends the work, which was lost with its
    /// process.
    fn until(&self, start: usize, ends: impl Fn(&Event) -> bool) -> usize {
        let records = self.trace.records();
        let is_end =
            |at: &usize| ends(&records[*at].event) || matches!(records[*at].event, Event::SessionResumed { .. });
        (start + 1..records.len()).find(is_end).unwrap_or(records.len())
    }

    fn end(&self, start: Seq, end: Option<Seq>) -> usize {
        end.map_or_else(|| self.until(self.index(start), |_| false), |end| self.index(end))
    }

    fn add(&mut self, first: usize, last: usize, what: impl Into<String>) {
        self.spans.push(Span { first, last, what: what.into() });
    }

    /// The spans of calls, responses, compactions and hooks.
    fn add_own_spans(&mut self) {
        let trace = self.trace;
        let session = self.trace.session();
        for (id, (first, last)) in self.calls.clone() {
            let Some(call) = session.calls.get(&id) else { continue };
            let last = if call.life.end.is_some() { last } else { trace.records().len() };
            self.add(first, last, format!("the call {} ({})", call.call_id, call.name));
        }
        for inference in session.inferences.values() {
            let last = self.end(inference.id.0, inference.calls.last().map(|call| call.0).or(inference.life.end));
            self.add(self.index(inference.id.0), last, format!("the response to request {}", inference.number));
        }
        for compaction in session.compactions.values() {
            self.add(self.index(compaction.id.0), self.end(compaction.id.0, compaction.life.end), "a compaction");
        }
        for hook in session.hooks.values() {
            // The event after a hook acts on the hook's answer.
            self.add(self.index(hook.id.0), self.end(hook.id.0, hook.life.end) + 1, "a hook");
        }
    }

    /// The spans in which the machine waits: for its settings, a retry, an interrupt or a sub-agent.
    fn add_waiting_spans(&mut self) {
        let trace = self.trace;
        let session = trace.session();
        let root = session.root().map(|root| root.id);
        let ends_turn_of = |thread: ThreadId| {
            move |event: &Event| match event {
                Event::TurnEnded { turn, .. } => session.turns.get(turn).is_some_and(|turn| turn.thread == thread),
                Event::ThreadClosed { thread: closed, .. } => *closed == thread,
                _ => false,
            }
        };
        let is_stopped = |event: &Event| {
            matches!(event, Event::TurnEnded { outcome: Outcome::Interrupted, .. } | Event::SessionStopped { .. })
        };
        for (at, record) in trace.records().iter().enumerate() {
            let (last, what) = match &record.event {
                Event::SessionStarted { .. } | Event::SessionResumed { .. } | Event::Forked { .. } => {
                    (self.until(at, |event| matches!(event, Event::Configured { .. })), "the start of a process")
                }
                Event::RetryScheduled { inference, .. } => {
                    let is_due = |event: &Event| *event == build!(Event::RetryDue { inference: *inference });
                    (self.until(at, |event| is_due(event) || is_stopped(event)), "the pause before a retry")
                }
                Event::InterruptRequested { thread, .. } if Some(*thread) == root => {
                    let ends = |event: &Event| ends_turn_of(*thread)(event) || is_stopped(event);
                    (self.until(at, ends), "the end of an interrupted turn")
                }
                Event::ApprovalResolved { verdict: Verdict::Aborted, .. } => {
                    (self.until(at, is_stopped), "the end of an interrupted turn")
                }
                Event::ThreadStarted { parent: Some(_), .. } => {
                    (self.until(at, ends_turn_of(ThreadId(record.seq))), "the work of a sub-agent")
                }
                Event::MessageSent { thread, .. } | Event::TurnStarted { thread, .. } if Some(*thread) != root => {
                    (self.until(at, ends_turn_of(*thread)), "the work of a sub-agent")
                }
                _ => continue,
            };
            self.add(at, last, what);
        }
    }

    /// Only the root's conversation is carried over, and its calls cannot be run here. So a response and the results of
    /// its calls form one span.
    fn add_foreign_spans(&mut self) {
        let session = self.trace.session();
        let root = session.root().map(|root| root.id);
        let mut last_items = BTreeMap::new();
        for entry in session.root().iter().flat_map(|root| &root.items) {
            if let Origin::Model(inference) = entry.item.origin {
                last_items.insert(inference, entry.seq);
            }
        }
        for inference in session.inferences.values().filter(|inference| Some(inference.thread) == root) {
            let own = [inference.life.end, last_items.get(&inference.id).copied()].into_iter().flatten();
            let results = inference.calls.iter().filter_map(|call| self.calls.get(call)).map(|(_, last)| *last);
            let last = own.map(|seq| self.index(seq)).chain(results).max().unwrap_or(0);
            let calls = if inference.calls.is_empty() { "" } else { " and its calls" };
            self.add(self.index(inference.id.0), last, format!("the response to request {}{calls}", inference.number));
        }
        for compaction in session.compactions.values().filter(|compaction| Some(compaction.thread) == root) {
            let last = compaction.life.end.map_or(0, |end| self.index(end));
            self.add(self.index(compaction.id.0), last, "a compaction");
        }
    }

    pub(super) fn is_valid(&self, cut: usize) -> bool {
        cut > 0 && !self.spans.iter().any(|span| span.first < cut && cut <= span.last)
    }

    /// The valid cut for `wanted`, and a description of the span that `wanted` is in, if any. `None` if no cut is
    /// valid.
    pub(super) fn nearest_valid(&self, wanted: usize, direction: CutDirection) -> Option<(usize, Option<&str>)> {
        let inside = self.spans.iter().find(|span| span.first < wanted && wanted <= span.last);
        let len = self.trace.records().len();
        let mut deltas = vec![0_i64; len + 2];
        for span in self.spans.iter().filter(|span| span.first < span.last) {
            deltas[span.first + 1] += 1;
            deltas[span.last.min(len) + 1] -= 1;
        }
        let open = deltas.iter().scan(0, |open, step| {
            *open += step;
            Some(*open)
        });
        let valid = open.take(len + 1).enumerate().skip(1).filter(|(_, open)| *open == 0).map(|(cut, _)| cut);
        let earlier = valid.clone().take_while(|cut| *cut <= wanted).last();
        let later = valid.clone().find(|cut| *cut >= wanted);
        let cut = match (earlier, later, direction) {
            (Some(earlier), Some(later), CutDirection::Nearest) if later - wanted < wanted - earlier => later,
            (_, Some(later), CutDirection::Later) => later,
            _ => earlier.or(later)?,
        };
        Some((cut, inside.map(|span| span.what.as_str())))
    }
}
