//! Explaining a request that matches nothing: the nearest recorded request, the field that differs, and the cause.

use std::collections::HashSet;

use rollbook_core::wire::diff::Part;
use rollbook_sources::traffic::is_compaction_trigger;
use rollbook_trace::event::{Event, Gap, ItemKind, Owner, Role};
use rollbook_trace::{Entry, Inference, Result};
use serde_json::{Value, json};

use super::keys::{self, Keys, Side};
use super::masks::Masks;
use super::matcher::{Matcher, is_same_model};
use super::recording::Recording;
use crate::diff::{self, RequestChange};
use crate::http::request::{IncomingRequest, Members};
use crate::mismatch::Mismatch;
use crate::{Cause, Divergence};

/// The most recorded requests that a live request is compared with.
const MAX_CANDIDATES: usize = 128;

/// A recorded request and a live request, normalised to the same form.
struct Pair {
    at: usize,
    recorded: Value,
    live: Value,
    /// For each element of the live conversation, the index of the piece that it came from in the request as sent.
    piece_indexes: Option<Vec<usize>>,
    /// The parts that came from a developer's messages. They are compared under the user's role.
    instructions: HashSet<Value>,
}

impl Recording {
    /// A divergence at the recorded request `at`, or after the last one.
    pub(super) fn divergence(&self, at: Option<usize>, cause: Cause, mismatch: Mismatch) -> Divergence {
        let session = self.trace.session();
        let inference = at.and_then(|at| self.inference(at));
        let event = at.map(|at| self.expected[at].event).or(session.life.end).unwrap_or_default();
        let past_the_end = at.is_none().then_some(session.inferences.len() as u32 + 1);
        Divergence {
            request: inference.map(|inference| inference.number).or(past_the_end),
            ..mismatch.in_trace(&self.trace, event, inference.and_then(|inference| inference.turn), cause)
        }
    }

    fn route(&self, at: usize) -> Option<String> {
        match &self.trace.record(self.expected[at].event)?.event {
            Event::HttpExchanged { method, path, .. } => Some(format!("{method} {path}")),
            _ => None,
        }
    }

    fn unexpected_next(&self, at: Option<usize>, recorded: &str, now: &str) -> Divergence {
        self.divergence(at, Cause::Outcome, Mismatch::new("next request", recorded, now))
    }

    pub(super) fn never_sent(&self, at: usize) -> Divergence {
        self.unexpected_next(
            Some(at),
            self.route(at).as_deref().unwrap_or("one more request"),
            "the client never sent it",
        )
    }

    pub(super) fn sent_again(&self, at: usize) -> Divergence {
        self.unexpected_next(Some(at), "no further one like this", "the client sent it again")
    }

    /// The awaited request that a live request repeats, apart from the secrets that the recording has masked.
    pub(super) fn find_with_masks(
        &self,
        matcher: &mut Matcher,
        arrival: &IncomingRequest,
        request: Option<&Members<'_>>,
        body: &[u8],
    ) -> Result<Option<usize>> {
        let gaps = &self.trace.session().not_recorded;
        let is_redacted = gaps.contains(&Gap::Redacted);
        if !is_redacted && !gaps.contains(&Gap::ToolRuns) {
            return Ok(None);
        }
        let is_same_sort = |at: &&usize| self.inference(**at).is_some() == request.is_some();
        let candidates: Vec<_> = matcher.unanswered.iter().filter(is_same_sort).take(MAX_CANDIDATES).copied().collect();
        let keys = &mut matcher.keys;
        for at in candidates {
            let mut masks = Masks::new(is_redacted, &arrival.headers);
            let pair = match (request, self.trace.record(self.expected[at].event).map(|record| &record.event)) {
                (Some(request), _) => self.pair(at, keys, request, body)?,
                (None, Some(Event::HttpExchanged { method, path, request, .. }))
                    if method == arrival.method.as_str() && masks.fit_text(path, &arrival.target()) =>
                {
                    Pair::of_other_route(at, keys, &self.trace.read(request)?, body)
                }
                _ => continue,
            };
            // Two requests that are equal here differ in references or ids, which their keys have already told apart.
            let has_masks = pair.recorded != pair.live || request.is_none() || keys.has_masked();
            if has_masks && masks.fit(&pair.recorded, &pair.live) {
                keys.equate(&pair.live, &pair.recorded);
                keys.ids.to_live.add_secrets(masks.values);
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    /// How a request to a model differs from the nearest one that is still awaited.
    pub(super) fn nearest(&self, matcher: &Matcher, request: &Members<'_>, body: &[u8]) -> Result<Divergence> {
        let mut threads = HashSet::new();
        // A summary that is made in the background is awaited beside its thread's next step.
        let lane = |it: &Inference| (it.thread, self.races.holds.contains_key(&it.id) && !it.owner.extends_context());
        let is_next =
            |at: &&usize| self.is_awaited(**at) && self.inference(**at).is_some_and(|it| threads.insert(lane(it)));
        let candidates: Vec<_> = matcher.unanswered.iter().filter(is_next).take(MAX_CANDIDATES).copied().collect();
        let mut best: Option<((u64, usize), Pair)> = None;
        for at in candidates {
            let pair = self.pair(at, &matcher.keys, request, body)?;
            let similarity = pair.similarity();
            if best.as_ref().is_none_or(|(best_similarity, _)| similarity > *best_similarity) {
                best = Some((similarity, pair));
            }
        }
        let past_the_end = || self.unexpected_next(None, "none: all have been answered", "the client sent one more");
        Ok(best.map_or_else(past_the_end, |(_, pair)| self.difference(&pair)))
    }

    /// How a request to a model differs from the recorded one at `at`.
    pub(super) fn compare_with(
        &self,
        at: usize,
        keys: &Keys,
        request: &Members<'_>,
        body: &[u8],
    ) -> Result<Divergence> {
        Ok(self.difference(&self.pair(at, keys, request, body)?))
    }

    /// How a request to another route differs from the next one there, if any is awaited.
    pub(super) fn compare_other_route(&self, matcher: &Matcher, arrival: &IncomingRequest) -> Result<Divergence> {
        let route = format!("{} {}", arrival.method, arrival.target());
        let same = matcher.unanswered.iter().find(|at| self.route(**at).as_ref() == Some(&route));
        let recorded = same.and_then(|at| Some((*at, &self.trace.record(self.expected[*at].event)?.event)));
        let Some((at, Event::HttpExchanged { request, .. })) = recorded else {
            let mismatch = Mismatch::new("route", "no further request to it", route);
            return Ok(Divergence { request: None, ..self.divergence(None, Cause::Outcome, mismatch) });
        };
        let found =
            self.difference(&Pair::of_other_route(at, &matcher.keys, &self.trace.read(request)?, &arrival.body));
        Ok(Divergence { field: format!("{route}: {}", found.field), ..found })
    }

    fn pair(&self, at: usize, keys: &Keys, request: &Members<'_>, body: &[u8]) -> Result<Pair> {
        let wire = request.wire;
        let pieces = request.pieces();
        let Some(inference) = self.inference(at).filter(|_| !self.expected[at].is_whole_on(wire)) else {
            return Ok(Pair::whole(at, keys, &self.request_body(at)?, body));
        };
        let entries: Vec<_> =
            self.trace.session().seen_by(inference).filter(|entry| !is_compaction_trigger(&entry.item.kind)).collect();
        let is_developers = |entry: &Entry| entry.item.kind == ItemKind::Message(Role::Developer);
        let mut recorded = Vec::new();
        let mut instructions = HashSet::new();
        for entry in &entries {
            let parts = keys.parts_of_item(&self.trace.read(&entry.item.json)?, Side::Recorded);
            instructions.extend(parts.iter().filter(|_| is_developers(entry)).cloned());
            recorded.extend(parts);
        }
        let has_settings = self.expected[at].settings_on(wire).is_some();
        // A session that has only items may lack the system prompt. It has it if it starts as the live request does.
        let has_system_prompt = has_settings
            || (entries.first().is_some_and(|first| is_developers(first))
                && !pieces.get(1).is_some_and(|second| keys::is_system(second)));
        let mut live = Vec::new();
        for (piece_index, piece) in pieces.iter().enumerate() {
            let parts = keys.parts_of_piece(wire, piece);
            let is_system = keys::is_system(piece);
            instructions.extend(parts.iter().filter(|_| is_system).cloned());
            if piece_index > 0 || !is_system || has_system_prompt || recorded.starts_with(&parts) {
                live.extend(parts.into_iter().map(|part| (piece_index, part)));
            }
        }
        if matches!(inference.owner, Owner::Compaction(_))
            && live.pop_if(|(_, last)| keys::asks_for_summary(last)).is_none()
        {
            recorded.push(json!({"type": "compaction", "content": "a request for a summary"}));
        }
        let (piece_indexes, live): (Vec<_>, Vec<_>) = live.into_iter().unzip();
        let asked = request.text("model");
        let known = inference.settings.model.as_deref();
        let known = if is_same_model(known, asked.as_deref()) { asked.as_deref() } else { known };
        let [mut old, mut new] = match has_settings {
            true => [
                keys.settings(&self.trace, wire, &inference.settings, Side::Recorded),
                self.live_settings(keys, request),
            ],
            false => [json!({}), json!({})],
        };
        for (request, model, parts) in [(&mut old, known, recorded), (&mut new, asked.as_deref(), live)] {
            request["model"] = json!(model);
            request[wire.conversation()] = parts.into();
        }
        keys.follow_order(&mut old, &new);
        Ok(Pair { at, recorded: old, live: new, piece_indexes: Some(piece_indexes), instructions })
    }

    fn difference(&self, pair: &Pair) -> Divergence {
        let [recorded, live] = pair.with_roles();
        let Some((RequestChange { cause, element, change }, call_id)) =
            diff::requests(&recorded, &live).into_iter().next()
        else {
            let mismatch = Mismatch::new("body", "other ids or bytes", "the same text");
            return self.divergence(Some(pair.at), Cause::Outcome, mismatch);
        };
        let mut field = change.field;
        if let Some((at, piece_indexes)) = element.zip(pair.piece_indexes.as_ref()) {
            let piece_index =
                piece_indexes.get(at).copied().unwrap_or_else(|| piece_indexes.last().map_or(0, |last| last + 1));
            field = field.replacen(&format!("[{at}]"), &format!("[{piece_index}]"), 1);
        }
        let mismatch = Mismatch::of_texts(field, [change.a.as_deref(), change.b.as_deref()]);
        Divergence { call_id, ..self.divergence(Some(pair.at), cause, mismatch) }
    }
}

/// A request's members, and the elements of its conversation.
fn fields(request: &Value) -> Vec<(&str, &Value)> {
    let mut fields = Vec::new();
    for (name, value) in request.as_object().into_iter().flatten() {
        match value.as_array().filter(|_| Part::of_member(name) == Part::Conversation) {
            Some(elements) => fields.extend(elements.iter().map(|element| (name.as_str(), element))),
            None => fields.push((name, value)),
        }
    }
    fields
}

impl Pair {
    fn whole(at: usize, keys: &Keys, recorded: &[u8], live: &[u8]) -> Self {
        let mut recorded = keys.normalised(recorded, Side::Recorded);
        let live = keys.normalised(live, Side::Live);
        keys.follow_order(&mut recorded, &live);
        Self { at, recorded, live, piece_indexes: None, instructions: HashSet::new() }
    }

    fn of_other_route(at: usize, keys: &Keys, recorded: &[u8], live: &[u8]) -> Self {
        let recorded = keys.other_body(recorded, Side::Recorded);
        Self {
            at,
            recorded,
            live: keys.other_body(live, Side::Live),
            piece_indexes: None,
            instructions: HashSet::new(),
        }
    }

    /// The share of their fields that both requests have, and then the length of the common start and end of the other
    /// fields.
    fn similarity(&self) -> (u64, usize) {
        let [recorded, live] = [&self.recorded, &self.live].map(fields);
        let [old, new] = [&recorded, &live].map(|fields| fields.iter().collect::<HashSet<_>>());
        let share = 1_000_000 * old.intersection(&new).count() / old.union(&new).count().max(1);
        let [old, new] = [(&recorded, &new), (&live, &old)].map(|(own, other)| {
            own.iter().filter(|field| !other.contains(field)).map(|(_, value)| value.to_string()).collect::<String>()
        });
        let starts = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count();
        let ends = old.bytes().rev().zip(new.bytes().rev()).take_while(|(a, b)| a == b).count();
        (share as u64, starts + ends)
    }

    /// Both requests, with the role of each part that came from a developer's message given back to it.
    fn with_roles(&self) -> [Value; 2] {
        [&self.recorded, &self.live].map(|request| {
            let mut request = request.clone();
            let lists = request.as_object_mut().into_iter().flat_map(|members| members.values_mut());
            let parts = lists.filter_map(Value::as_array_mut).flatten();
            parts.filter(|part| self.instructions.contains(part)).for_each(|part| part["role"] = "developer".into());
            request
        })
    }
}
