//! The rule that each request extends the previous one, which a provider's prompt cache needs.

use std::collections::HashMap;

use bytes::Bytes;
use rollbook_core::json::Object;
use rollbook_core::wire::diff::{self, Appended, CACHE_PREFIX};
use rollbook_core::wire::{Request, Wire};

use super::{Found, Judge, Rule};
use crate::event::{Event, Gap, ItemKind, Owner, Place, Record, Role, Usage};
use crate::{Content, Cost, InferenceId, Payload, Position, Prices, ThreadId, Trace, estimate_tokens};

/// It sees each event once, and keeps only each thread's latest request.
#[derive(Default)]
pub(super) struct PrefixRule {
    threads: HashMap<ThreadId, Sent>,
    is_exercised: bool,
    has_requests: bool,
    has_recorded_requests: bool,
    lacks_a_request: bool,
    prices: Prices,
}

/// A recorded request, with its pieces.
struct Sent {
    id: InferenceId,
    place: Option<Place>,
    head: Payload,
    tail: Payload,
    pieces: Vec<Payload>,
    usage: Usage,
    model: Option<String>,
    /// Whether the session was forked after it.
    is_inherited: bool,
    /// The first later event that gives the next request a reason to differ.
    reason: Option<Reason>,
}

#[derive(Clone, Copy)]
struct Reason {
    /// Whether it is a compaction or a handoff, which a request shows by more than its changed prefix.
    is_evident: bool,
    place: Option<Place>,
}

impl Reason {
    /// An event that an importer derived from that same request explains nothing.
    fn explains(self, request: &Record) -> bool {
        self.is_evident || self.place.is_none() || self.place != request.place
    }
}

impl PrefixRule {
    pub(super) fn new(prices: &Prices) -> Self {
        Self { prices: prices.clone(), ..Self::default() }
    }

    /// The session must have folded `record` in.
    pub(super) fn see(&mut self, judge: &mut Judge<'_>, record: &Record) {
        let session = judge.trace.session();
        let thread = match &record.event {
            // A proxy reads these from the very request that they would explain.
            Event::Configured { .. } | Event::ContextReplaced { .. }
                if session.not_recorded.contains(&Gap::ToolRuns) =>
            {
                return;
            }
            Event::Configured { thread, .. }
            | Event::ContextReplaced { thread, .. }
            | Event::HandedOff { thread, .. }
            | Event::CompactionStarted { thread, .. } => *thread,
            // Rollbook's agent warns when it leaves out what a provider would refuse.
            Event::Warned { thread: Some(thread), approval: None, .. } if session.behaviour.is_some() => *thread,
            Event::CompactionFinished { compaction, .. } => {
                session.compactions.get(compaction).map(|it| it.thread).unwrap_or_default()
            }
            Event::Forked { .. } => {
                self.threads.values_mut().for_each(|last| last.is_inherited = true);
                return;
            }
            Event::InferenceStarted { request, owner, .. } => {
                let is_step = matches!(owner, Owner::Turn(_));
                self.has_requests = true;
                self.has_recorded_requests |= request.as_ref().is_some_and(|request| request.wire.is_some());
                self.lacks_a_request |= is_step && request.is_none();
                if let Some(request) = request.as_ref().filter(|_| is_step) {
                    self.judge_request(judge, record, request);
                }
                return;
            }
            Event::InferenceFinished { inference, response, .. } => {
                let thread = session.inferences.get(inference).map(|it| it.thread).unwrap_or_default();
                if let Some(last) = self.threads.get_mut(&thread).filter(|last| last.id == *inference) {
                    last.usage = response.usage.unwrap_or_default();
                }
                return;
            }
            _ => return,
        };
        let is_evident = matches!(record.event, Event::CompactionStarted { .. } | Event::HandedOff { .. });
        let reason = Reason { is_evident, place: record.place };
        self.threads.entry(thread).and_modify(|last| last.reason = last.reason.or(Some(reason)));
    }

    fn judge_request(&mut self, judge: &mut Judge<'_>, record: &Record, request: &Request) -> Option<()> {
        let trace = judge.trace;
        let session = trace.session();
        let wire = request.wire.filter(|_| !session.not_recorded.contains(&Gap::RequestBodies))?;
        let inference = session.inferences.get(&InferenceId(record.seq))?;
        let (last, mut now) = advance(trace, self.threads.remove(&inference.thread), record, request)?;
        now.model.clone_from(&inference.settings.model);
        // A fork may be made to ask another model.
        let last = last.filter(|Replaced { last, .. }| !last.is_inherited || last.model == now.model);
        // Requests in two files were sent by two processes: the session was resumed between them.
        let file = |sent: &Sent| sent.place.map(|place| place.file);
        let is_explained = |last: &Sent| file(last) != file(&now) || last.reason.is_some_and(|it| it.explains(record));
        if let Some(Replaced { last, from }) = last.filter(|replaced| !is_explained(&replaced.last)) {
            self.is_exercised = true;
            if let Some((change, bytes)) = change(trace, wire, &last, from, &now) {
                let tokens = estimate_tokens(bytes);
                let cost = self.prices.of_lost_cache(inference, last.usage, tokens);
                let dollars = cost.whole_usd().map(|usd| format!(" ({})", Cost::format_usd(usd))).unwrap_or_default();
                let message = format!(
                    "request {} {change} for no recorded reason, which costs about {tokens} cached tokens{dollars}",
                    inference.number,
                );
                let found = Found::new(Rule::PrefixIsStable, Position::Event(record.seq), message);
                judge.add(Found { cost: Some(cost), ..found });
            }
        }
        self.threads.insert(inference.thread, now);
        Some(())
    }

    pub(super) fn finish(&self, judge: &mut Judge<'_>) {
        let is_unrecorded = judge.trace.session().not_recorded.contains(&Gap::RequestBodies)
            || (self.has_requests && !self.has_recorded_requests);
        // Where some requests are missing, those that are there can break the rule but cannot show that it held.
        if is_unrecorded || self.lacks_a_request {
            judge.cannot_tell(Rule::PrefixIsStable);
        } else {
            judge.applied(Rule::PrefixIsStable, self.is_exercised);
        }
    }
}

/// The previous request, with only its pieces from index `from` on. The new request shares the earlier pieces.
struct Replaced {
    last: Sent,
    from: usize,
}

/// Moves on to `request`. If it is built on the previous request, the cost depends only on what changed.
fn advance(trace: &Trace, last: Option<Sent>, record: &Record, request: &Request) -> Option<(Option<Replaced>, Sent)> {
    let id = InferenceId(record.seq);
    let (last, pieces) = match last {
        Some(mut last) if request.base == Some(last.id) => {
            let from = request.kept().min(last.pieces.len());
            let rest = last.pieces[from..].to_vec();
            request.apply(&mut last.pieces)?;
            let pieces = std::mem::replace(&mut last.pieces, rest);
            (Some(Replaced { last, from }), pieces)
        }
        last => {
            let mut pieces = request.base.map_or(Ok(Vec::new()), |base| trace.pieces(base)).ok()?;
            request.apply(&mut pieces)?;
            (last.map(|last| Replaced { last, from: 0 }), pieces)
        }
    };
    let Request { head, tail, .. } = request;
    Some((
        last,
        Sent {
            id,
            place: record.place,
            head: head.clone(),
            tail: tail.clone(),
            pieces,
            usage: Usage::default(),
            model: None,
            is_inherited: false,
            reason: None,
        },
    ))
}

/// What `now` first does other than extend `last`, and how many bytes of `last` come from there on.
fn change(trace: &Trace, wire: Wire, last: &Sent, from: usize, now: &Sent) -> Option<(String, u64)> {
    let size = |pieces: &[Payload]| pieces.iter().map(Payload::len).sum::<u64>();
    if (&last.head, &last.tail) != (&now.head, &now.tail) {
        let envelope = |it: &Sent| Some(diff::envelope(&trace.read(&it.head).ok()?, &trace.read(&it.tail).ok()?));
        let before = envelope(last)?;
        let after = envelope(now)?;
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
    let joins_messages = wire == Wire::Chat && trace.session().behaviour.is_some();
    // A framework may join its next message to the last one, which leaves every token before it in place.
    let is_proxied = trace.session().not_recorded.contains(&Gap::ToolRuns);
    let may_grow = |at: usize| joins_messages || (is_proxied && at + 1 == last.pieces.len());
    let is_same = |old: &(_, Bytes), new: &(_, Bytes)| old.1 == new.1 || (may_grow(old.0) && has_grown(&old.1, &new.1));
    let (_, first) = diff::items("", lists, Appended::Ignored, is_same, |it| it.1.to_vec()).next()?;
    let (verb, at) = match first.sides {
        [Some((at, _)), Some(_)] => ("changes", at),
        [Some((at, _)), None] => ("removes", at),
        [None, new] => ("inserts", new?.0),
    };
    let lost = size(last.pieces.get(at..).unwrap_or_default());
    Some((format!("{verb} `{}[{}]`", wire.conversation(), from + at), lost))
}

/// Whether `new` is the user's message `old` with more at its end, as when the agent joins another message to it.
fn has_grown(old: &[u8], new: &[u8]) -> bool {
    let [old, new] = [old, new].map(Content::parse);
    [&old, &new].iter().all(|message| message.kind == ItemKind::Message(Role::User))
        && new.text.starts_with(&old.text)
        && new.images.starts_with(&old.images)
}
