//! Hash keys by which a live request finds the recorded request that it equals.
//!
//! A request whose bytes were recorded is compared **whole**, member by member and element by element. One that is
//! known only by its items, or that comes on another wire, is compared by its **parts**: each text, image, call and
//! result of its conversation, in a form that no wire changes. Both are normalised first.
//!
//! Each request repeats most of the one before, so an element is normalised only the first time that its bytes are seen.

mod fresh;
mod order;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::http::HeaderMap;
use rollbook_core::wire::Wire;
use rollbook_core::wire::diff::Part;
use rollbook_sources::Agent;
use rollbook_sources::varies::Variation;
use rollbook_trace::event::{ItemKind, Role, Settings};
use rollbook_trace::{Content, Digest, Trace};
use serde_json::{Value, json};

use self::fresh::FreshMasks;
use super::ids::Ids;
use crate::diff::normalise::built_in::{CALL_ORDER, IDS};
use crate::diff::normalise::token::edit_strings;
use crate::diff::{Normalisers, body};
use crate::http::request::{Members, STREAMING_FIELDS, elements, items, member};

/// Where the provider keeps a conversation, this id is all that a request says of it.
const PREVIOUS: &str = "previous_response_id";

pub(super) type Key = u128;

const ODD: Key = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;
/// This bit is set only in the key of a result whose place among its neighbours does not count.
const UNORDERED: Key = 1;

pub(super) fn hash(bytes: &[u8]) -> Key {
    Digest::of(bytes).as_bytes().first_chunk().map_or(0, |start| Key::from_le_bytes(*start) & !UNORDERED)
}

pub(super) fn hash_value(value: &Value) -> Key {
    hash(value.to_string().as_bytes())
}

/// One key for several, in their order. Neighbours that are [`UNORDERED`] give the same key in any order.
pub(super) fn chain(keys: impl IntoIterator<Item = Key>) -> Key {
    extend(ODD & !UNORDERED, keys)
}

/// The [`chain`] of the keys in `start` and then these.
pub(super) fn extend(start: Key, keys: impl IntoIterator<Item = Key>) -> Key {
    let join = |all: Key, key: Key| match key & UNORDERED {
        0 => (all.rotate_left(61) ^ key).wrapping_mul(ODD) << 1,
        _ => all.wrapping_add(key ^ UNORDERED),
    };
    keys.into_iter().fold(start, join)
}

/// The key of some JSON as it was sent, and its key once it is normalised.
#[derive(Clone, Copy)]
pub(super) struct KeyPair {
    pub(super) raw: Key,
    pub(super) normalised: Key,
}

impl KeyPair {
    pub(super) fn chain(all: impl Iterator<Item = Self> + Clone) -> Self {
        Self { raw: chain(all.clone().map(|it| it.raw)), normalised: chain(all.map(|it| it.normalised)) }
    }

    pub(super) fn then(self, next: Self) -> Self {
        Self { raw: extend(self.raw, [next.raw]), normalised: extend(self.normalised, [next.normalised]) }
    }

    /// The key of a whole request, from its envelope, its first piece and the chain of its `later` pieces.
    ///
    /// The first piece is apart because it may be a system prompt that changes with each request. The chain can then
    /// still go on from that of the request before.
    pub(super) fn of_request(envelope: Self, first: Option<Self>, later: Self) -> Self {
        Self::chain([envelope, later].into_iter().chain(first))
    }
}

/// Which run a text comes from, and so whose ids it has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Recorded,
    Live,
}

#[derive(Default)]
pub(super) struct Keys {
    normalisers: Normalisers,
    /// Whether the results of parallel calls may come in any order.
    ignores_order: bool,
    /// Whether the session is of no known agent. Those give Gemini's calls ids that a replay can tell apart.
    ignores_gemini_ids: bool,
    /// The calls whose results may have their lines in any order.
    searches: HashSet<String>,
    /// What varies for the session's agent, if that adds notes to its texts.
    adds_notes: Option<&'static Variation>,
    pub(super) ids: Ids,
    fresh: RefCell<FreshMasks>,
    /// The live pieces that have been searched for new ids.
    searched: HashSet<Key>,
    /// For a source that lacks the reminders that its client adds: the keys of the data that it has in their place.
    pub(super) reminder_data: Option<HashSet<Key>>,
    /// The normalised key for each raw key. A member that is ignored has none.
    members: HashMap<Key, Option<Key>>,
    pieces: HashMap<Key, Key>,
    parts: HashMap<(Wire, Key), Arc<[Key]>>,
    /// For each live element that holds a secret, the key of the recorded one that has a mask there.
    masked: HashMap<Key, Key>,
}

impl Keys {
    pub(super) fn new(normalisers: Normalisers, trace: &Trace) -> Self {
        // A client is given the recorded call ids, and they tie each of its results to a call.
        let normalisers = normalisers.clone().without("call-ids").unwrap_or(normalisers);
        let session = trace.session();
        Self {
            ignores_order: normalisers.is_on(CALL_ORDER) && order::ids_tell_calls_apart(session),
            ignores_gemini_ids: normalisers.is_on(IDS)
                && Agent::by_name(&session.agent).is_none_or(|it| it.client.is_none()),
            searches: if normalisers.is_on(CALL_ORDER) { order::searches(session) } else { HashSet::new() },
            adds_notes: Agent::by_name(&session.agent).map(|it| &it.variation).filter(|it| !it.note_tags.is_empty()),
            ids: Ids::new(&normalisers),
            normalisers,
            fresh: FreshMasks::new(trace).into(),
            ..Self::default()
        }
    }

    /// The key of one normalised element or part of a conversation.
    fn element_key(&self, element: &Value) -> Key {
        let is_unordered = self.ignores_order && order::answered_call(element).is_some();
        hash_value(element) | if is_unordered { UNORDERED } else { 0 }
    }

    pub(super) fn keys_of(&self, parts: &[Value]) -> Arc<[Key]> {
        parts.iter().map(|part| self.element_key(part)).collect()
    }

    /// Gives a normalised recorded request its results in the order of the live one, unless that order counts.
    pub(super) fn follow_order(&self, recorded: &mut Value, live: &Value) {
        if self.ignores_order {
            order::follow(recorded, live);
        }
    }

    /// Notes the time of a live request, and pairs the new ids in its results. Any part of it may already use them.
    pub(super) fn note_request(&mut self, headers: &HeaderMap, request: Option<&Members<'_>>) {
        let fresh = self.fresh.get_mut();
        fresh.note_request(headers, request);
        let Some(request) = request.filter(|_| self.ids.has_any()) else { return };
        for piece in request.pieces().into_iter().filter(|piece| self.searched.insert(hash(piece.as_bytes()))) {
            items(request.wire, piece).iter().for_each(|item| self.ids.note_live(item, &fresh.recorded));
        }
    }

    fn mask_fresh(&self, value: &mut Value, side: Side) {
        let mut fresh = self.fresh.borrow_mut();
        edit_strings(value, &mut |text| fresh.mask(&self.normalisers, text, side));
    }

    fn parse(&self, json: &str, side: Side) -> Value {
        let mut value = self.normalisers.parse(json.as_bytes());
        if self.ignores_gemini_ids {
            order::drop_gemini_ids(&mut value);
        }
        self.mask_fresh(&mut value, side);
        order::sort_found_lines(&mut value, &self.searches);
        if self.ignores_order {
            let restored_file = self.adds_notes.and_then(|agent| agent.restored_file);
            restored_file.into_iter().for_each(|start| order::sort_restored_files(&mut value, start));
            order::sort_within_messages(&mut value);
        }
        value
    }

    /// Makes each element and member of a normalised live request count as the recorded one whose masks it fits. Later
    /// requests repeat those elements, and can then be found by their keys.
    pub(super) fn equate(&mut self, live: &Value, recorded: &Value) {
        for (name, live) in live.as_object().into_iter().flatten().filter(|(name, live)| **live != recorded[name]) {
            let recorded = &recorded[name];
            self.masked.insert(hash_value(&json!({name: live})), hash_value(&json!({name: recorded})));
            let elements = live.as_array().into_iter().flatten().zip(recorded.as_array().into_iter().flatten());
            let changed = elements.filter(|(live, old)| live != old);
            let changed: Vec<_> = changed.map(|(live, old)| (self.element_key(live), self.element_key(old))).collect();
            self.masked.extend(changed);
        }
    }

    pub(super) fn has_masked(&self) -> bool {
        !self.masked.is_empty()
    }

    /// The key that `key` counts as.
    pub(super) fn as_masked(&self, key: Key) -> Key {
        self.masked.get(&key).copied().unwrap_or(key)
    }

    fn with_recorded_ids<'a>(&self, json: &'a str, side: Side) -> Cow<'a, str> {
        if side == Side::Live { self.ids.to_recorded.apply(json) } else { json.into() }
    }

    pub(super) fn piece(&mut self, piece: &str, side: Side) -> KeyPair {
        let raw = hash(piece.as_bytes());
        if let Some(&normalised) = self.pieces.get(&raw) {
            return KeyPair { raw, normalised: self.as_masked(normalised) };
        }
        let value = self.parse(&self.with_recorded_ids(piece, side), side);
        // A reference has nothing but its id, which the normalisers drop.
        let normalised = if value["type"] == "item_reference" { raw } else { self.element_key(&value) };
        self.pieces.insert(raw, normalised);
        KeyPair { raw, normalised }
    }

    /// The keys of a request without its conversation.
    pub(super) fn envelope(&mut self, request: &Members<'_>, side: Side) -> KeyPair {
        let mut kept = Vec::new();
        for (name, value) in &request.all {
            if name == request.wire.conversation() || STREAMING_FIELDS.contains(&name.as_str()) {
                continue;
            }
            let raw = chain([name.as_str(), value.get()].map(|text| hash(text.as_bytes())));
            let normalised = match self.members.get(&raw) {
                Some(known) => *known,
                None if name == PREVIOUS && request.has(PREVIOUS) => Some(raw),
                None => self.member(name, value.get(), side),
            };
            self.members.insert(raw, normalised);
            kept.extend(normalised.map(|normalised| KeyPair { raw, normalised: self.as_masked(normalised) }));
        }
        KeyPair::chain(kept.into_iter())
    }

    /// The normalised key of a member, unless it is ignored.
    fn member(&self, name: &str, json: &str, side: Side) -> Option<Key> {
        // A number among the options may equal a process's by chance.
        let may_have_ids = Part::of_member(name) == Part::Instructions;
        let json = if may_have_ids { self.with_recorded_ids(json, side) } else { json.into() };
        let alone = self.parse(&format!("{{{}:{json}}}", json!(name)), side);
        (alone != json!({})).then(|| hash_value(&alone))
    }

    /// A whole request as it is compared, for showing how it differs.
    pub(super) fn normalised(&self, body: &[u8], side: Side) -> Value {
        let body = String::from_utf8_lossy(body);
        let body = self.with_recorded_ids(&body, side);
        let mut value = self.parse(&body, side);
        if let Some(members) = value.as_object_mut() {
            members.retain(|name, _| !STREAMING_FIELDS.contains(&name.as_str()));
            let previous = member(&body, PREVIOUS).and_then(|id| serde_json::from_str::<String>(id).ok());
            members.extend(previous.map(|id| (PREVIOUS.into(), id.into())));
        }
        value
    }

    /// The body of a request to another route, as it is compared.
    pub(super) fn other_body(&self, bytes: &[u8], side: Side) -> Value {
        let mapped = str::from_utf8(bytes).map(|text| self.with_recorded_ids(text, side));
        let mut value = body::read(mapped.as_ref().map_or(bytes, |text| text.as_bytes()));
        if body::is_for_model(&value) {
            return self.normalised(bytes, side);
        }
        self.normalisers.json(&mut value, false);
        self.mask_fresh(&mut value, side);
        value
    }

    /// The options, system prompt and tools in the `settings` that a proxy records, as the members of a request.
    pub(super) fn settings(&self, trace: &Trace, wire: Wire, settings: &Settings, side: Side) -> Value {
        let options = settings.options.as_ref().map(|options| self.parse(&trace.text(options), side));
        let mut members = options.filter(Value::is_object).unwrap_or_else(|| json!({}));
        if let Some(text) = &settings.instructions {
            let json = json!(trace.text(text)).to_string();
            let name = match wire {
                Wire::Messages => "system",
                Wire::Gemini => "systemInstruction",
                _ => "instructions",
            };
            members[name] = self.parse(&self.with_recorded_ids(&json, side), side);
        }
        if let Some(tools) = &settings.tools {
            members["tools"] = self.parse(&trace.text(tools), side);
        }
        members
    }

    pub(super) fn keys_of_piece(&mut self, wire: Wire, piece: &str) -> Arc<[Key]> {
        let raw = (wire, hash(piece.as_bytes()));
        if let Some(keys) = self.parts.get(&raw) {
            return keys.clone();
        }
        let keys = self.keys_of(&self.parts_of_piece(wire, piece));
        self.parts.insert(raw, keys.clone());
        keys
    }

    pub(super) fn parts_of_piece(&self, wire: Wire, piece: &str) -> Vec<Value> {
        let piece = self.with_recorded_ids(piece, Side::Live);
        let piece = tool_references_as_text(&piece).map_or(piece, Cow::Owned);
        // The codec would join the parts of a user's chat message.
        let is_chat_prompt = wire == Wire::Chat && member(&piece, "role") == Some(r#""user""#);
        let content = elements(member(&piece, "content").filter(|_| is_chat_prompt).unwrap_or_default());
        let alone = content.iter().flat_map(|part| items(wire, &format!(r#"{{"role":"user","content":[{part}]}}"#)));
        let items = if content.is_empty() { items(wire, &piece) } else { alone.collect() };
        items.iter().flat_map(|item| self.parts_of_item(item, Side::Live)).collect()
    }

    /// The parts of an item. Reasoning has no parts, since each client and wire keeps something different of it.
    pub(super) fn parts_of_item(&self, item: &[u8], side: Side) -> Vec<Value> {
        let Content { kind, text, images, call, .. } = Content::parse(item);
        let json = String::from_utf8_lossy(item);
        let mut parts = match (kind, call) {
            (ItemKind::Reasoning, _) => Vec::new(),
            (ItemKind::Message(role), _) => self.parts_of_message(role, &json, text),
            (_, Some(call)) => {
                let parsed = || serde_json::from_str(&call.input).unwrap_or_else(|_| json!(call.input));
                let arguments = if call.freeform { json!({"input": call.input}) } else { parsed() };
                vec![
                    json!({"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": arguments}),
                ]
            }
            (ItemKind::Result(call_id), _) => {
                let tools = member(&json, "tools").map(|tools| self.normalisers.parse(tools.as_bytes()));
                let kind = "function_call_output";
                let text = self.adds_notes.map_or(&*text, |agent| agent.without_notes(&text));
                vec![json!({"type": kind, "call_id": call_id, "output": text, "images": images, "tools": tools})]
            }
            _ => vec![self.normalisers.parse(member(&json, "block").map_or(item, str::as_bytes))],
        };
        for part in &mut parts {
            self.normalisers.json(part, true);
            self.mask_fresh(part, side);
            order::sort_found_lines(part, &self.searches);
        }
        parts
    }

    fn parts_of_message(&self, role: Role, json: &str, text: String) -> Vec<Value> {
        // Only one wire has a developer's role in mid-conversation.
        let role = if role == Role::Assistant { role } else { Role::User };
        // An agent's own files have a text with or without the notes that were sent with it.
        let said = |text: String| match self.adds_notes.filter(|_| role == Role::User) {
            Some(agent) => agent.without_notes(&text).into(),
            None => Value::from(text),
        };
        let content = |part: &str| {
            let Content { text, images, .. } = Content::parse(format!(r#"{{"content":[{part}]}}"#).as_bytes());
            let is_text = member(part, "text").or(member(part, "refusal")).is_some();
            match images.first() {
                Some(url) => json!({"image_url": url}),
                None if is_text => said(text),
                None => self.normalisers.parse(part.as_bytes()),
            }
        };
        let listed = elements(member(json, "content").unwrap_or_default());
        let all = if listed.is_empty() { vec![said(text)] } else { listed.into_iter().map(content).collect() };
        let is_added =
            |text: &str| self.reminder_data.as_ref().is_some_and(|known| known.contains(&hash(text.as_bytes())));
        let is_left_out =
            |content: &Value| content.as_str().is_some_and(|text| text.trim().is_empty() || is_added(text));
        all.into_iter().filter(|it| !is_left_out(it)).map(|content| json!({"role": role, "content": content})).collect()
    }
}

/// An Anthropic message with each `tool_reference` block replaced by the text that represents it in an item.
fn tool_references_as_text(piece: &str) -> Option<String> {
    const KIND: &str = "tool_reference";
    let mut message: Value = serde_json::from_str(Some(piece).filter(|piece| piece.contains(KIND))?).ok()?;
    let results = message.get_mut("content")?.as_array_mut()?.iter_mut();
    let blocks = results.filter_map(|result| result.get_mut("content")?.as_array_mut()).flatten();
    for block in blocks.filter(|block| block["type"] == KIND) {
        *block = json!({"type": "text", "text": format!("[{KIND}: {}]", block["tool_name"].as_str()?)});
    }
    Some(message.to_string())
}

/// Whether `piece` is a system prompt, which a session that has only items does not know.
pub(super) fn is_system(piece: &str) -> bool {
    matches!(member(piece, "role"), Some(r#""developer""# | r#""system""#))
        && member(piece, "type").is_none_or(|kind| kind == r#""message""#)
}

/// Whether `part` asks for a summary. A session that has only items knows that one was asked for, but not how.
pub(super) fn asks_for_summary(part: &Value) -> bool {
    let text = part["content"].as_str().filter(|_| part["role"] == "user").unwrap_or_default();
    part["type"] == "compaction_trigger" || text.to_lowercase().contains("summar")
}

/// The key of a request to any other route.
pub(super) fn other_route_key(keys: &Keys, method: &str, path: &str, body: &[u8], side: Side) -> Key {
    let path = keys.with_recorded_ids(path, side);
    chain([hash(method.as_bytes()), hash(path.as_bytes()), hash_value(&keys.other_body(body, side))])
}
