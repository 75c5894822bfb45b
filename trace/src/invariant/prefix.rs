//! The rule that each request extends the last, which is what a provider's prompt cache needs.

use std::collections::HashMap;

use bytes::Bytes;
use rollbook_core::json::Object;
use rollbook_core::wire::{Request, Wire};

use super::{Judge, Rule};
use crate::event::{Event, Gap, Owner, Record};
use crate::{Inference, InferenceId, Payload, ThreadId, Trace, estimate_tokens};

/// The members of a request that come before the conversation in a provider's cache key.
const CACHED: [&str; 5] = ["model", "tools", "instructions", "system", "messages"];

/// A thread's last recorded request.
struct Last<'a> {
    id: InferenceId,
    request: &'a Request,
    pieces: Vec<Payload>,
    /// The first event since then that gives the next request a reason to differ.
    reason: Option<&'a Record>,
}

/// Whether `reason` explains `request`. What an importer reads from a request itself is no reason for it.
fn explains(reason: &Record, request: &Record) -> bool {
    matches!(reason.event, Event::CompactionStarted { .. }) || reason.place.is_none() || reason.place != request.place
}

pub(super) fn judge(judge: &mut Judge<'_>) {
    let trace = judge.trace;
    let session = judge.trace.session();
    let unrecorded =
        session.inferences.keys().all(|id| trace.recorded_request(id.0).is_none_or(|request| request.wire.is_none()));
    if session.not_recorded.contains(&Gap::RequestBodies) || (unrecorded && !session.inferences.is_empty()) {
        return judge.cannot_tell(Rule::PrefixIsStable);
    }
    let is_whole = |it: &Inference| !matches!(it.owner, Owner::Turn(_)) || trace.recorded_request(it.id.0).is_some();
    let whole = session.inferences.values().all(is_whole);
    let mut exercised = false;
    let mut threads: HashMap<ThreadId, Last<'_>> = HashMap::new();
    for record in trace.records() {
        let thread = match &record.event {
            // A proxy reads these from the very request that they would explain.
            Event::Configured { .. } | Event::ContextReplaced { .. }
                if session.not_recorded.contains(&Gap::ToolRuns) =>
            {
                continue;
            }
            Event::Configured { thread, .. }
            | Event::ContextReplaced { thread, .. }
            | Event::CompactionStarted { thread, .. } => *thread,
            Event::CompactionFinished { compaction, .. } => {
                session.compactions.get(compaction).map(|it| it.thread).unwrap_or_default()
            }
            Event::InferenceStarted { request: Some(request), owner: Owner::Turn(_), .. } => {
                let id = InferenceId(record.seq);
                let (Some(inference), Some(wire)) = (session.inferences.get(&id), request.wire) else { continue };
                let Some((last, now)) = step(trace, threads.remove(&inference.thread), id, request) else { continue };
                // Requests in two files were sent by two processes: the session was resumed between them.
                let file = |seq| trace.record(seq).and_then(|record| record.place).map(|place| place.file);
                let last = last.filter(|replaced| file(replaced.last.id.0) == file(record.seq));
                if let Some(Replaced { last, from }) =
                    last.filter(|replaced| !replaced.last.reason.is_some_and(|it| explains(it, record)))
                {
                    exercised = true;
                    if let Some((field, bytes)) = change(trace, wire, &last, from, &now) {
                        let message = format!(
                            "request {} changes `{field}` for no recorded reason, which costs about {} cached tokens",
                            inference.number,
                            estimate_tokens(bytes)
                        );
                        judge.found(Rule::PrefixIsStable, record.seq, message);
                    }
                }
                threads.insert(inference.thread, now);
                continue;
            }
            _ => continue,
        };
        threads.entry(thread).and_modify(|last| last.reason = last.reason.or(Some(record)));
    }
    // Where some requests are missing, those that are there can break the rule but cannot show that it held.
    if whole { judge.applied(Rule::PrefixIsStable, exercised) } else { judge.cannot_tell(Rule::PrefixIsStable) }
}

/// The last request, of whose pieces only those from position `from` on are left: the new one shares the others.
struct Replaced<'a> {
    last: Last<'a>,
    from: usize,
}

/// Moves on to `request`, in time for what changed if it is built on the last one.
fn step<'a>(
    trace: &Trace,
    last: Option<Last<'a>>,
    id: InferenceId,
    request: &'a Request,
) -> Option<(Option<Replaced<'a>>, Last<'a>)> {
    let now = |pieces| Last { id, request, pieces, reason: None };
    match last {
        Some(mut last) if request.base == Some(last.id) => {
            let from = request.kept().min(last.pieces.len());
            let rest = last.pieces[from..].to_vec();
            request.apply(&mut last.pieces)?;
            let pieces = std::mem::replace(&mut last.pieces, rest);
            Some((Some(Replaced { last, from }), now(pieces)))
        }
        last => Some((last.map(|last| Replaced { last, from: 0 }), now(trace.pieces(id).ok()?))),
    }
}

/// The first field in which `now` does not extend `last`, and how many bytes of `last` come from there on.
fn change(trace: &Trace, wire: Wire, last: &Last<'_>, from: usize, now: &Last<'_>) -> Option<(String, u64)> {
    let size = |pieces: &[Payload]| pieces.iter().map(Payload::len).sum::<u64>();
    if (&last.request.head, &last.request.tail) != (&now.request.head, &now.request.tail) {
        // A chat request's head ends with its system message and a comma, so something must stand for the pieces.
        let shell = |request: &Request| {
            Some([trace.read(&request.head).ok()?, "0".into(), trace.read(&request.tail).ok()?].concat())
        };
        let before = shell(last.request)?;
        let after = shell(now.request)?;
        let old = Object::parse(&before)?;
        let new = Object::parse(&after)?;
        if let Some(key) =
            CACHED.into_iter().find(|key| old.get(key).map(|it| it.get()) != new.get(key).map(|it| it.get()))
        {
            return Some((key.into(), before.len() as u64 + size(&now.pieces[..from]) + size(&last.pieces)));
        }
    }
    // Pieces may differ and still carry the same items: a cache mark moves, or a message gains a block.
    let items = |piece: &Payload| trace.read(piece).map(|piece| wire.items(&piece)).unwrap_or_default();
    let mut new = now.pieces[from..].iter().flat_map(items);
    let at = last.pieces.iter().position(|piece| items(piece).into_iter().any(|old: Bytes| new.next() != Some(old)))?;
    Some((format!("{}[{}]", wire.conversation(), from + at), size(&last.pieces[at..])))
}
