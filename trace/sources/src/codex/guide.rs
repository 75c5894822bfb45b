//! Joining a rollout with its bundles.
//!
//! The rollout leads, since only it has every process, local compactions and their usage. The bundles add what it
//! lacks: the requests themselves, attempts that left no output, and the calls that code cells made.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rollbook_core::error::Result;
use rollbook_core::event::{Event, FailureKind, InferenceStatus, Owner, Place, Record, Requester, Response};
use rollbook_core::flaw::Difference;
use rollbook_core::{CallId, Inference, InferenceId, Payload, Seq, Session, Severity, TurnId, build};

use super::bundle::{self, Bundle, Chain, Names, likeness};
use super::calls::Calls;
use crate::{At, Derived, SourceFile};

/// A session as its bundles alone tell it.
pub(super) struct Traced<'a> {
    files: &'a [Arc<SourceFile>],
    pub(super) records: Vec<Record>,
    pub(super) session: Session,
    pub(super) names: Names,
}

impl<'a> Traced<'a> {
    /// Reads `bundles`. Their faults go to `out`.
    pub(super) fn read(
        id: &str,
        bundles: &[Bundle<'_>],
        files: &'a [Arc<SourceFile>],
        out: &mut Derived,
    ) -> Result<Self> {
        let mut derived = Derived::default();
        let mut names = bundle::read(id, bundles, &mut derived)?;
        names.incomplete |= derived.flaws.iter().any(|flaw| flaw.kind != rollbook_core::FlawKind::TornTail);
        out.flaws.append(&mut derived.flaws);
        let mut session = Session::default();
        derived.records.iter().for_each(|record| session.apply(record));
        Ok(Self { files, records: derived.records, session, names })
    }

    fn record(&self, seq: Seq) -> &Record {
        &self.records[seq.0 as usize - 1]
    }

    pub(super) fn at(&self, seq: Seq) -> At {
        let Record { place, time, .. } = self.record(seq);
        At { place: place.unwrap_or(Place::new(0, 1)), time: *time }
    }

    /// The content of a payload of either source.
    pub(super) fn content(&self, payload: &Payload) -> Option<bytes::Bytes> {
        let in_file = || payload.span().and_then(|span| self.files.get(span.file as usize)?.read(span).ok());
        payload.bytes().cloned().or_else(in_file)
    }
}

/// What the rollout shows of a response as it begins.
#[derive(Clone, Copy)]
pub(super) enum Sign<'a> {
    Item(&'a Payload),
    /// Only its usage.
    Empty,
    /// Only the error that ended its turn.
    Failure,
}

/// What the bundles know of one thread, handed out as its rollout gets there.
pub(super) struct BundleJoin<'a> {
    traced: &'a Traced<'a>,
    attempts: Vec<&'a Inference>,
    /// How many of them have been passed.
    next: usize,
    by_turn: HashMap<&'a str, Range<usize>>,
    /// Those of the turn that the rollout is in.
    turn: Range<usize>,
    pieces: Vec<Payload>,
    chain: Chain,
    /// The events of the calls that code cells made, and the ids that those calls have been given here.
    nested: VecDeque<&'a Record>,
    nested_ids: HashMap<CallId, CallId>,
    nested_names: HashSet<&'a str>,
    /// What Codex calls the rollout's turns.
    pub(super) turns: Vec<(TurnId, String)>,
    pub(super) differences: Vec<Difference>,
}

impl<'a> BundleJoin<'a> {
    /// `None` if the bundles lack the thread.
    pub(super) fn new(traced: &'a Traced<'a>, thread: &str) -> Option<Self> {
        let session = &traced.session;
        let thread = *traced.names.threads.get(thread)?;
        let is_step = |attempt: &&Inference| attempt.thread == thread && matches!(attempt.owner, Owner::Turn(_));
        let attempts: Vec<_> = session.inferences.values().filter(is_step).collect();
        let mut by_turn: HashMap<&str, Range<usize>> = HashMap::new();
        for (at, attempt) in attempts.iter().enumerate() {
            if let Some(name) = attempt.turn.and_then(|turn| traced.names.turns.get(&turn)) {
                by_turn.entry(name).or_insert(at..at).end = at + 1;
            }
        }
        let calls =
            session.calls.values().filter(|it| it.thread == thread && matches!(it.requester, Requester::CodeCell(_)));
        let events = calls.clone().flat_map(|call| [Some(call.id.0), call.start.map(|(seq, _)| seq), call.life.end]);
        let mut nested: Vec<_> = events.flatten().map(|seq| traced.record(seq)).collect();
        nested.sort_by_key(|record| record.seq);
        Some(Self {
            traced,
            attempts,
            next: 0,
            by_turn,
            turn: 0..0,
            pieces: Vec::new(),
            chain: Chain::default(),
            nested: nested.into(),
            nested_ids: HashMap::new(),
            nested_names: calls.map(|call| call.call_id.as_str()).collect(),
            turns: Vec::new(),
            differences: Vec::new(),
        })
    }

    pub(super) fn enter(&mut self, turn: TurnId, name: String) {
        self.turn = self.by_turn.get(name.as_str()).cloned().unwrap_or(0..0);
        self.turns.push((turn, name));
    }

    /// Whether a code cell made the call `call_id`, which the rollout then need not guess at.
    pub(super) fn has_nested(&self, call_id: &str) -> bool {
        self.nested_names.contains(call_id)
    }

    /// Writes what code cells did before the next request.
    pub(super) fn catch_up(&mut self, calls: &Calls, out: &mut Derived) {
        let before = self.attempts.get(self.next).map_or(Seq(u64::MAX), |attempt| attempt.id.0);
        while let Some(record) = self.nested.front().filter(|record| record.seq < before) {
            let mut event = record.event.clone();
            let (named, here) = match &mut event {
                Event::CallRequested { requester: Requester::CodeCell(cell), .. } => {
                    let here = self.traced.session.calls.get(cell).and_then(|cell| calls.id(&cell.call_id));
                    // A response's other cells may come after its first output.
                    if here.is_none() && self.next > 0 && self.attempts[self.next - 1].calls.contains(cell) {
                        return;
                    }
                    (cell, here)
                }
                Event::CallStarted { call, .. } | Event::CallFinished { call, .. } | Event::CallClosed { call, .. } => {
                    let here = self.nested_ids.get(call).copied();
                    (call, here)
                }
                _ => return,
            };
            if let Some(here) = here {
                *named = here;
                self.nested_ids.insert(CallId(record.seq), CallId(out.push(self.traced.at(record.seq), event)));
            }
            self.nested.pop_front();
        }
    }

    /// Starts the attempt that `sign` is of, after those before it that the rollout has nothing of.
    pub(super) fn open(
        &mut self,
        turn: TurnId,
        sign: Sign<'_>,
        calls: &Calls,
        out: &mut Derived,
    ) -> Option<(InferenceId, &'a Inference)> {
        let mut left = self.next.max(self.turn.start)..self.turn.end;
        let attempts = &self.attempts;
        let first = |payload: &Payload| self.traced.content(payload).map(|json| likeness(&json));
        let is_blank = |at: &usize| {
            attempts[*at].output.is_empty()
                && matches!(attempts[*at].status, InferenceStatus::Completed | InferenceStatus::Unfinished)
        };
        let found = match sign {
            _ if left.is_empty() => None,
            Sign::Item(json) => {
                let wanted = first(json);
                let is_it = |at: &usize| attempts[*at].output.first().is_some_and(|item| first(&item.json) == wanted);
                // One whose response is lost can only be taken for the next.
                let next = left.clone().find(|at| is_blank(at) || !attempts[*at].output.is_empty());
                next.filter(|at| is_blank(at) && attempts[*at].usage.is_none()).or_else(|| left.find(is_it))
            }
            Sign::Empty => left.find(is_blank),
            Sign::Failure => left.next_back().filter(|at| attempts[*at].status == InferenceStatus::Failed),
        }?;
        self.pass(turn, found, calls, out);
        Some(self.start(turn, calls, out))
    }

    /// The rollout's turn is over.
    pub(super) fn leave(&mut self, turn: TurnId, calls: &Calls, out: &mut Derived) {
        self.pass(turn, self.turn.end, calls, out);
        self.catch_up(calls, out);
    }

    /// Moves on to the attempt at `end`. Of those before it, the ones that left the rollout nothing are written.
    fn pass(&mut self, turn: TurnId, end: usize, calls: &Calls, out: &mut Derived) {
        while self.next < end {
            let attempt = self.attempts[self.next];
            let in_turn = self.turn.contains(&self.next);
            if !in_turn || !attempt.output.is_empty() || attempt.status == InferenceStatus::Completed {
                self.advance();
                continue;
            }
            let (inference, _) = self.start(turn, calls, out);
            if let Some(end) = attempt.life.end {
                let response = build!(Response {
                    error: attempt.error.clone(),
                    usage: attempt.usage,
                    ..Response::empty(attempt.status)
                });
                out.push(
                    self.traced.at(end),
                    build!(Event::InferenceFinished { inference, response: response.into(), exchange: None }),
                );
            }
        }
    }

    fn advance(&mut self) -> Option<&'a rollbook_core::wire::Request> {
        self.next += 1;
        let Event::InferenceStarted { request, .. } = &self.traced.record(self.attempts[self.next - 1].id.0).event
        else {
            return None;
        };
        let kept = request.as_ref()?.apply(&mut self.pieces)?;
        self.chain.advance(kept, self.pieces[kept..].iter().cloned());
        request.as_deref()
    }

    fn start(&mut self, turn: TurnId, calls: &Calls, out: &mut Derived) -> (InferenceId, &'a Inference) {
        self.catch_up(calls, out);
        let attempt = self.attempts[self.next];
        let id = InferenceId(out.next());
        let request = self.advance().map(|request| self.chain.store(id, request.head.clone(), request.tail.clone()));
        let started = build!(Event::InferenceStarted { owner: Owner::Turn(turn), attempt: attempt.attempt, request });
        out.push(self.traced.at(attempt.id.0), started);
        (id, attempt)
    }

    /// The `response` that the rollout has at `at`, with what the bundle knows better of that `attempt`.
    pub(super) fn merge(&mut self, at: At, response: Response, attempt: &Inference) -> Response {
        if let Some((ours, theirs)) =
            response.usage.zip(attempt.usage).filter(|(a, b)| (a.input, a.output) != (b.input, b.output))
        {
            let message = format!(
                "the response used {} tokens in and {} out, but {} and {} in the bundle",
                ours.input, ours.output, theirs.input, theirs.output
            );
            self.differences.push(Difference { severity: Severity::Warning, place: at.place, message });
        }
        if attempt.status == InferenceStatus::Unfinished {
            return response;
        }
        // A rollout knows the error that ended a turn. Of any other it can only tell that the stream stopped.
        let known = response.error.clone().filter(|error| error.kind != FailureKind::StreamCut);
        let error = attempt.error.as_ref().map(|error| known.unwrap_or_else(|| error.clone()));
        build!(Response { status: attempt.status, error, usage: response.usage.or(attempt.usage), ..response })
    }
}
