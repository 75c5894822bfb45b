//! What one request shows of its conversation: its items, its settings, and what its client says about it.

use std::collections::HashMap;

use axum::http::HeaderMap;
use bytes::Bytes;
use rollbook_core::build;
use rollbook_sources::injected_origin;
use rollbook_trace::event::{Item, ItemKind, Origin, Role, Settings};
use rollbook_trace::{Content, Digest, Payload};
use serde_json::{Value, json};

use crate::http::request::{CARRIAGE, Members, elements, header, items, member};

/// Members that are no options: they have a setting of their own, or name this one request.
const NO_OPTIONS: [&str; 12] = [
    "model",
    "instructions",
    "system",
    "tools",
    "input",
    "messages",
    "previous_response_id",
    "conversation",
    "prompt_cache_key",
    "client_metadata",
    "metadata",
    "api",
];

/// What stays the same of an item between a response and the later requests that repeat it.
#[derive(Clone)]
pub(super) struct ItemIdentity {
    pub(super) digest: Digest,
    pub(super) kind: ItemKind,
}

impl ItemIdentity {
    pub(super) fn of(json: &[u8]) -> Self {
        let Content { kind, text, images, call, .. } = Content::parse(json);
        let essence = match (&kind, call) {
            // A client may lay the arguments out afresh.
            (_, Some(call)) => {
                json!([call.call_id, call.name, serde_json::from_str(&call.input).unwrap_or(json!(call.input))])
            }
            (ItemKind::Other(_), _) => {
                let mut whole: Value = serde_json::from_slice(json).unwrap_or_default();
                whole.as_object_mut().map(|members| members.remove("id"));
                whole
            }
            _ => json!([kind, text.trim(), images]),
        };
        Self { digest: Digest::of(essence.to_string().as_bytes()), kind }
    }

    /// Whether it is a message or a call of the model's. Reasoning is not, since many clients do not send it back.
    pub(super) fn is_said(&self) -> bool {
        matches!(self.kind, ItemKind::Message(Role::Assistant) | ItemKind::Call(_))
    }
}

/// The likenesses of each piece that any request has had. Each request repeats most of the one before.
#[derive(Default)]
pub(super) struct Memory(HashMap<Digest, Vec<ItemIdentity>>);

pub(super) struct ParsedRequest<'a> {
    pub(super) members: Members<'a>,
    pieces: Vec<&'a str>,
    pub(super) items: Vec<ItemIdentity>,
    /// For each of those: its piece, and its place among that piece's items.
    places: Vec<(usize, usize)>,
    pub(super) settings: Settings,
    /// The client's names for the thread, for that thread's parent and for the turn.
    pub(super) thread: Option<String>,
    pub(super) parent: Option<String>,
    pub(super) turn: Option<String>,
    /// Whether it asks for a summary. The item that asks is then not among `items`.
    pub(super) compacts: bool,
}

impl<'a> ParsedRequest<'a> {
    pub(super) fn new(members: Members<'a>, headers: &HeaderMap, provider: &str, memory: &mut Memory) -> Self {
        let pieces = members.pieces();
        let mut likenesses = Vec::new();
        let mut places = Vec::new();
        for (at, piece) in pieces.iter().enumerate() {
            let read = || items(members.wire, piece).iter().map(|item| ItemIdentity::of(item)).collect();
            let known = memory.0.entry(Digest::of(piece.as_bytes())).or_insert_with(read);
            places.extend((0..known.len()).map(|place| (at, place)));
            likenesses.extend_from_slice(known);
        }
        let about = header(headers, "x-codex-turn-metadata").and_then(|json| serde_json::from_str(json).ok());
        let about: Value = about.unwrap_or_default();
        let compacts = about["request_kind"] == "compaction"
            || header(headers, "x-openai-subagent") == Some("compact")
            || likenesses.last().is_some_and(|last| last.kind == ItemKind::Other("compaction_trigger".into()));
        likenesses.pop_if(|_| compacts);
        Self {
            settings: settings(&members, provider),
            thread: header(headers, "thread-id").or(members.get("conversation")).map(Into::into),
            parent: header(headers, "x-codex-parent-thread-id").map(Into::into),
            turn: about["turn_id"].as_str().map(Into::into),
            items: likenesses,
            members,
            pieces,
            places,
            compacts,
        }
    }

    /// Whether the provider keeps the conversation, so that the request has only what is new.
    pub(super) fn is_partial(&self) -> bool {
        self.members.has("previous_response_id") || self.members.has("conversation")
    }

    pub(super) fn json(&self, at: usize) -> Bytes {
        let (piece, place) = self.places[at];
        items(self.members.wire, self.pieces[piece]).into_iter().nth(place).unwrap_or_default()
    }

    pub(super) fn text(&self, at: usize) -> String {
        Content::parse(&self.json(at)).text
    }

    /// Whether the client marked the result at `at` as an error, which only Anthropic's API lets it do.
    pub(super) fn is_error(&self, at: usize) -> bool {
        let (piece, place) = self.places[at];
        let blocks = elements(member(self.pieces[piece], "content").unwrap_or_default());
        blocks.get(place).and_then(|block| member(block, "is_error")) == Some("true")
    }

    /// The item at `at`, with the origin that it shows by itself.
    pub(super) fn item(&self, at: usize) -> Item {
        let json = self.json(at);
        let kind = self.items[at].kind.clone();
        let is_history = || self.items[at..].iter().any(ItemIdentity::is_said);
        let origin = match &kind {
            ItemKind::Message(Role::Developer) => injected_origin(&json).unwrap_or(match at {
                // Codex, which alone names its turns, starts with a prompt of its own and not the project's.
                0 if self.turn.is_none() => Origin::Instructions,
                _ => Origin::Environment,
            }),
            ItemKind::Message(Role::User) => {
                injected_origin(&json).unwrap_or_else(|| if is_history() { Origin::Carried } else { Origin::User })
            }
            ItemKind::Other(kind) if kind == "agent_message" => Origin::Agent,
            ItemKind::Other(kind) if kind.ends_with("compaction") => Origin::Summary,
            ItemKind::Other(kind) if kind == "additional_tools" => Origin::Environment,
            _ => Origin::Carried,
        };
        Item::new(kind, origin, Payload::new(json))
    }
}

fn settings(members: &Members<'_>, provider: &str) -> Settings {
    let instructions = members.get("instructions").or(members.get("system"));
    let instructions = instructions.map(|json| Content::parse(format!(r#"{{"content":{json}}}"#).as_bytes()).text);
    let is_option = |name: &str| !NO_OPTIONS.contains(&name) && !CARRIAGE.contains(&name);
    let options = members.all.iter().filter(|(name, _)| is_option(name));
    let options: String = options.map(|(name, value)| format!(",{}:{value}", json!(name))).collect();
    build!(Settings {
        model: members.text("model"),
        provider: Some(provider.into()),
        instructions: instructions.map(Payload::new),
        tools: members.get("tools").map(Payload::from),
        options: Some(Payload::new(format!(r#"{{"api":"{}"{options}}}"#, members.wire))),
        ..Settings::default()
    })
}
