//! The rule that each request extends the previous one, which a provider's prompt cache needs.

use std::collections::HashMap;

use rollbook_core::json::Object;
use rollbook_core::wire::diff::{self, Appended, CACHE_PREFIX};
use rollbook_core::wire::{Request, Wire};

use super::{Judge, Rule};
use crate::event::{Event, Gap, Owner, Record};
use crate::{Inference, InferenceId, Payload, ThreadId, Trace, estimate_tokens};

/// A recorded request, with its pieces.
struct Sent<'a> {
    id: InferenceId,
    request: &'a Request,
    pieces: Vec<Payload>,
    /// The first later event that gives the next request a reason to differ.
    reason: Option<&'a Record>,
}

/// Whether `reason` explains `request`. An event that an importer derived from that same request explains nothing.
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
    let is_recorded = |it: &Inference| !matches!(it.owner, Owner::Turn(_)) || trace.recorded_request(it.id.0).is_some();
    let all_recorded = session.inferences.values().all(is_recorded);
    let mut exercised = false;
    let mut threads: HashMap<ThreadId, Sent<'_>> = HashMap::new();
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
                let Some((last, now)) = advance(trace, threads.remove(&inference.thread), id, request) else {
                    continue;
                };
                // Requests in two files were sent by two processes: the session was resumed between them.
                let file = |seq| trace.record(seq).and_then(|record| record.place).map(|place| place.file);
                let last = last.filter(|replaced| file(replaced.last.id.0) == file(record.seq));
                if let Some(Replaced { last, from }) =
                    last.filter(|replaced| !replaced.last.reason.is_some_and(|it| explains(it, record)))
                {
                    exercised = true;
                    if let Some((change, bytes)) = change(trace, wire, &last, from, &now) {
                        let message = format!(
                            "request {} {change} for no recorded reason, which costs about {} cached tokens",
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
    if all_recorded { judge.applied(Rule::PrefixIsStable, exercised) } else { judge.cannot_tell(Rule::PrefixIsStable) }
}

/// The previous request, with only its pieces from index `from` on. The new request shares the earlier pieces.
struct Replaced<'a> {
    last: Sent<'a>,
    from: usize,
}

/// Moves on to `request`. If it is built on the previous request, the cost depends only on what changed.
fn advance<'a>(
    trace: &Trace,
    last: Option<Sent<'a>>,
    id: InferenceId,
    request: &'a Request,
) -> Option<(Option<Replaced<'a>>, Sent<'a>)> {
    let now = |pieces| Sent { id, request, pieces, reason: None };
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

/// What `now` first does other than extend `last`, and how many bytes of `last` come from there on.
fn change(trace: &Trace, wire: Wire, last: &Sent<'_>, from: usize, now: &Sent<'_>) -> Option<(String, u64)> {
    let size = |pieces: &[Payload]| pieces.iter().map(Payload::len).sum::<u64>();
    if (&last.request.head, &last.request.tail) != (&now.request.head, &now.request.tail) {
        let envelope = |it: &Request| Some(diff::envelope(&trace.read(&it.head).ok()?, &trace.read(&it.tail).ok()?));
        let before = envelope(last.request)?;
        let after = envelope(now.request)?;
        let both = [Object::parse(&before)?, Object::parse(&after)?];
        // A chat request's envelope has its system message in `messages`.
        let names = CACHE_PREFIX.into_iter().chain(["messages"]);
        if let Some(member) = diff::members(names, |name| both.each_ref().map(|it| it.get(name))).next() {
            let lost = before.len() as u64 + size(&now.pieces[..from]) + size(&last.pieces);
            return Some((format!("changes `{}`", member.path), lost));
        }
    }
    if last.pieces.is_empty() {
        return None;
    }
    // Pieces may differ and still carry the same items: a cache mark moves, or a message gains a block.
    let lists = [&last.pieces[..], &now.pieces[from..]].map(|pieces| {
        let items = pieces.iter().enumerate().flat_map(|(at, piece)| {
            let items = trace.read(piece).map(|piece| wire.items(&piece)).unwrap_or_default();
            items.into_iter().map(move |item| (at, item))
        });
        Vec::from_iter(items)
    });
    let (_, first) = diff::items("", lists, Appended::Ignored, |old, new| old.1 == new.1, |it| it.1.to_vec()).next()?;
    let (verb, at) = match first.sides {
        [Some((at, _)), Some(_)] => ("changes", at),
        [Some((at, _)), None] => ("removes", at),
        [None, new] => ("inserts", new?.0),
    };
    let lost = size(last.pieces.get(at..).unwrap_or_default());
    Some((format!("{verb} `{}[{}]`", wire.conversation(), from + at), lost))
}
