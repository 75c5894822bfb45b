//! Joining a rollout with its bundles.
//!
//! The events come from the rollout, since only it has every process, local compactions and their usage. The bundles add what it
//! lacks: the requests themselves, attempts that left no output, and the calls that code cells made.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rollbook_core::builder::{EventWriter, ThreadBuilder};
use rollbook_core::error::Result;
use rollbook_core::event::{Event, FailureKind, InferenceStatus, Owner, Place, Record, Request, Requester, Response};
use rollbook_core::flaw::Difference;
use rollbook_core::{CallId, Inference, InferenceId, Payload, Seq, Session, Severity, TurnId, build};

use super::bundle::{self, Bundle, BundleIds, PendingRequest, fingerprint};
use crate::derived::{At, Derived};
use crate::file::SourceFile;

/// A session as it is derived from its bundles alone.
pub(super) struct BundleSession<'a> {
    files: &'a [Arc<SourceFile>],
    pub(super) records: Vec<Record>,
    pub(super) session: Session,
    pub(super) ids: BundleIds,
}

impl<'a> BundleSession<'a> {
    /// Reads `bundles`. Their faults go to `out`.
    pub(super) fn read(
        id: &str,
        bundles: &[Bundle<'_>],
        files: &'a [Arc<SourceFile>],
        out: &mut Derived,
    ) -> Result<Self> {
        let mut derived = Derived::default();
        let mut ids = bundle::read(id, bundles, &mut derived)?;
        ids.incomplete |= derived.flaws.iter().any(|flaw| flaw.kind != rollbook_core::FlawKind::TornTail);
        out.flaws.append(&mut derived.flaws);
        let mut session = Session::default();
        derived.records.iter().for_each(|record| session.apply(record));
        Ok(Self { files, records: derived.records, session, ids })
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
pub(super) enum ResponseStart<'a> {
    Item(&'a Payload),
    /// Only its usage.
    Empty,
    /// Only the error that ended its turn.
    Failure,
}

/// What the bundles know of one thread. It is added to the events as the rollout reaches each place.
pub(super) struct BundleJoin<'a> {
    traced: &'a BundleSession<'a>,
    attempts: Vec<&'a Inference>,
    /// How many of them have been passed.
    next: usize,
    by_turn: HashMap<&'a str, Range<usize>>,
    /// The attempts of the turn that the rollout is in.
    turn: Range<usize>,
    /// The items of the last attempt that was passed, and the request that is stored for the next that is written.
    pieces: Vec<Payload>,
    request: PendingRequest,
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
    pub(super) fn new(traced: &'a BundleSession<'a>, thread: &str) -> Option<Self> {
        let session = &traced.session;
        let thread = *traced.ids.threads.get(thread)?;
        let is_step = |attempt: &&Inference| attempt.thread == thread && matches!(attempt.owner, Owner::Turn(_));
        let attempts: Vec<_> = session.inferences.values().filter(is_step).collect();
        let mut by_turn: HashMap<&str, Range<usize>> = HashMap::new();
        for (at, attempt) in attempts.iter().enumerate() {
            if let Some(name) = attempt.turn.and_then(|turn| traced.ids.turns.get(&turn)) {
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
            request: PendingRequest::default(),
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
    pub(super) fn write_nested_calls(&mut self, thread: &ThreadBuilder, out: &mut Derived) {
        let before = self.attempts.get(self.next).map_or(Seq(u64::MAX), |attempt| attempt.id.0);
        while let Some(record) = self.nested.front().filter(|record| record.seq < before) {
            let mut event = record.event.clone();
            let (named, here) = match &mut event {
                Event::CallRequested { requester: Requester::CodeCell(cell), .. } => {
                    let here = self.traced.session.calls.get(cell).and_then(|cell| thread.call(&cell.call_id));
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
                self.nested_ids.insert(CallId(record.seq), CallId(out.at(self.traced.at(record.seq)).write(event)));
            }
            self.nested.pop_front();
        }
    }

    /// Starts the attempt whose response begins as `start` says, after writing any earlier ones that the rollout lacks.
    pub(super) fn start_matching_attempt(
        &mut self,
        turn: TurnId,
        start: ResponseStart<'_>,
        thread: &mut ThreadBuilder,
        out: &mut Derived,
    ) -> Option<(InferenceId, &'a Inference)> {
        let mut left = self.next.max(self.turn.start)..self.turn.end;
        let attempts = &self.attempts;
        let first = |payload: &Payload| self.traced.content(payload).map(|json| fingerprint(&json));
        let is_blank = |at: &usize| {
            attempts[*at].output.is_empty()
                && matches!(attempts[*at].status, InferenceStatus::Completed | InferenceStatus::Unfinished)
        };
        let found = match start {
            _ if left.is_empty() => None,
            ResponseStart::Item(json) => {
                let wanted = first(json);
                let matches_start =
                    |at: &usize| attempts[*at].output.first().is_some_and(|item| first(&item.json) == wanted);
                // An attempt whose response is lost can match only by being the next one.
                let next = left.clone().find(|at| is_blank(at) || !attempts[*at].output.is_empty());
                next.filter(|at| is_blank(at) && attempts[*at].usage.is_none()).or_else(|| left.find(matches_start))
            }
            ResponseStart::Empty => left.find(is_blank),
            ResponseStart::Failure => left.next_back().filter(|at| attempts[*at].status == InferenceStatus::Failed),
        }?;
        self.skip_to(turn, found, thread, out);
        Some(self.start_next(turn, thread, out))
    }

    /// Writes what is left of the bundles' turn, once the rollout's turn is over.
    pub(super) fn finish_turn(&mut self, turn: TurnId, thread: &mut ThreadBuilder, out: &mut Derived) {
        self.skip_to(turn, self.turn.end, thread, out);
        self.write_nested_calls(thread, out);
    }

    /// Moves on to the attempt at `end`. Of those before it, the ones that left the rollout nothing are written.
    fn skip_to(&mut self, turn: TurnId, end: usize, thread: &mut ThreadBuilder, out: &mut Derived) {
        while self.next < end {
            let attempt = self.attempts[self.next];
            let in_turn = self.turn.contains(&self.next);
            if !in_turn || !attempt.output.is_empty() || attempt.status == InferenceStatus::Completed {
                self.advance();
                continue;
            }
            let (inference, _) = self.start_next(turn, thread, out);
            if let Some(end) = attempt.life.end {
                let response = build!(Response {
                    error: attempt.error.clone(),
                    usage: attempt.usage,
                    ..Response::empty(attempt.status)
                });
                thread.finish_request(out.at(self.traced.at(end)), inference, response, None);
            }
        }
    }

    fn advance(&mut self) -> Option<&'a Request> {
        self.next += 1;
        let Event::InferenceStarted { request, .. } = &self.traced.record(self.attempts[self.next - 1].id.0).event
        else {
            return None;
        };
        let kept = request.as_ref()?.apply(&mut self.pieces)?;
        self.request.advance(kept, self.pieces[kept..].iter().cloned());
        request.as_deref()
    }

    fn start_next(
        &mut self,
        turn: TurnId,
        thread: &mut ThreadBuilder,
        out: &mut Derived,
    ) -> (InferenceId, &'a Inference) {
        self.write_nested_calls(thread, out);
        let attempt = self.attempts[self.next];
        let envelope = self.advance().map(|request| (request.head.clone(), request.tail.clone()));
        let out = out.at(self.traced.at(attempt.id.0));
        let id =
            self.request.store(envelope, |body| thread.start_attempt(out, Owner::Turn(turn), attempt.attempt, body));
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
        // A rollout has the error that ended a turn. For any other failure it shows only that the stream stopped.
        let known = response.error.clone().filter(|error| error.kind != FailureKind::StreamCut);
        let error = attempt.error.as_ref().map(|error| known.unwrap_or_else(|| error.clone()));
        build!(Response { status: attempt.status, error, usage: response.usage.or(attempt.usage), ..response })
    }
}
