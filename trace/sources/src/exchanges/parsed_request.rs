//! What one request shows of its conversation: its items, its settings, and what its client says about it.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use crate::frameworks::{ErrorMark, Framework, Offer, Opening, Reading, TextProtocol};
use crate::purpose::{Client, Purpose, RequestLabels, RequestOutline, StatedEnd};
use crate::traffic::{self, Heading};
use bytes::Bytes;
use rollbook_core::build;
use rollbook_core::event::{CallResult, CallStatus, Item, ItemKind, Origin, Role, Settings};
use rollbook_core::json::Object;
use rollbook_core::wire::Wire;
use rollbook_core::wire::diff::Part;
use rollbook_core::wire::gemini::{self, FunctionResponse, Route};
use rollbook_core::{Content, Digest, Payload, ToolCall};
use serde_json::{Value, json};

use super::members::{Members, STREAMING_FIELDS, elements, items, member};
use super::own_ids::{ID_FIELDS, OWN_IDS_OPTION, own_ids};

/// Members that are neither options nor the prompt: they have a setting of their own, or name this one request.
const NO_OPTIONS: [&str; 7] =
    ["model", "previous_response_id", "conversation", "prompt_cache_key", "client_metadata", "metadata", "api"];

/// What identifies an item, both in a response and in the later requests that repeat it.
#[derive(Clone)]
pub(super) struct ItemIdentity {
    pub(super) digest: Digest,
    pub(super) kind: ItemKind,
}

impl ItemIdentity {
    pub(super) fn of(wire: Wire, json: &[u8]) -> Self {
        let Content { kind, text, images, call, .. } = Content::parse(json);
        // Gemini pairs by order, and its clients add ids and change them.
        let has_ids = wire != Wire::Gemini;
        let identifying = match (&kind, call) {
            // A client may format the arguments differently when it sends them back.
            (_, Some(call)) => {
                let arguments = serde_json::from_str(&call.input).unwrap_or(json!(call.input));
                json!([has_ids.then_some(call.call_id), call.name, arguments])
            }
            (ItemKind::Result(_), _) if !has_ids => json!(["result", text.trim(), images]),
            (ItemKind::Other(_), _) => {
                let mut whole: Value = serde_json::from_slice(json).unwrap_or_default();
                whole.as_object_mut().map(|members| members.remove("id"));
                whole
            }
            _ => json!([kind, text.trim(), images]),
        };
        Self { digest: Digest::of(identifying.to_string().as_bytes()), kind }
    }

    /// Whether it is a message or a call of the model's. Reasoning is not, since many clients do not send it back.
    pub(super) fn is_answer(&self) -> bool {
        matches!(self.kind, ItemKind::Message(Role::Assistant) | ItemKind::Call(_))
    }
}

/// The items in each piece that any request has had, so that none is parsed twice. Each request repeats most of the one before.
#[derive(Default)]
pub(super) struct PieceCache(HashMap<Digest, Vec<ItemIdentity>>);

/// A request to a model, as the proxy got it.
pub struct SentRequest<'a> {
    pub members: Members<'a>,
    pub outline: RequestOutline<'a>,
    /// Its exact bytes, but for credentials.
    pub body: &'a Bytes,
    pub route: Option<Route>,
    /// The host that it goes to.
    pub provider: &'a str,
    /// Its agent and its labels, if a recording states them in place of the headers that showed them.
    pub stated: Option<(Option<&'static Client>, RequestLabels)>,
}

pub(super) struct ParsedRequest<'a> {
    pub(super) sent: SentRequest<'a>,
    /// The agent that sent it, if that is known.
    pub(super) client: Option<&'static Client>,
    /// The framework that sent it, if no known agent did.
    pub(super) framework: &'static Framework,
    /// Its first message in the user's role, if no known agent sent it.
    opening_prompt: String,
    pieces: Vec<Cow<'a, str>>,
    /// If it asks for a summary, the item that asks is not among them.
    pub(super) items: Vec<ItemIdentity>,
    /// For each of those: its piece, and its place among that piece's items.
    places: Vec<(usize, usize)>,
    /// The JSON of the items that are only referred to, or are a part of a message, by their indexes.
    parts: HashMap<usize, Bytes>,
    pub(super) settings: Settings,
    pub(super) labels: RequestLabels,
}

impl<'a> ParsedRequest<'a> {
    pub(super) fn new(sent: SentRequest<'a>, cache: &mut PieceCache) -> Self {
        let members = &sent.members;
        let client = match &sent.stated {
            Some((client, _)) => *client,
            None => sent.outline.sender().map(|(_, client)| client),
        };
        let pieces = match members.wire {
            Wire::Gemini => gemini::join_model_contents(&members.pieces()),
            Wire::Chat if client.is_some() => members.pieces().into_iter().flat_map(split_user_message).collect(),
            _ => members.pieces().into_iter().map(Cow::from).collect(),
        };
        let mut identities = Vec::new();
        let mut places = Vec::new();
        for (at, piece) in pieces.iter().enumerate() {
            let read = || items(members.wire, piece).iter().map(|item| ItemIdentity::of(members.wire, item)).collect();
            let known = cache.0.entry(Digest::of(piece.as_bytes())).or_insert_with(read);
            places.extend((0..known.len()).map(|place| (at, place)));
            identities.extend_from_slice(known);
        }
        let stated = sent.stated.as_ref().map(|(_, labels)| labels.clone());
        let mut labels = stated.unwrap_or_else(|| client.unwrap_or(&Client::UNKNOWN).labels(&sent.outline));
        labels.thread = labels.thread.or(members.get("conversation").map(Into::into));
        if identities.last().is_some_and(|last| traffic::is_compaction_trigger(&last.kind)) {
            labels.purpose = Purpose::Compaction;
        }
        identities.pop_if(|_| labels.purpose == Purpose::Compaction);
        let mut settings = settings(members, sent.provider);
        note_own_ids(&mut settings, members, &sent.outline.headers);
        let mut request = Self {
            settings,
            items: identities,
            sent,
            client,
            framework: &Framework::NONE,
            opening_prompt: String::new(),
            pieces,
            places,
            parts: HashMap::new(),
            labels,
        };
        if client.is_none() {
            request.find_framework();
        }
        request
    }

    /// Puts the item that each `item_reference` names in its place. `stored` has the model's earlier items by their ids.
    pub(super) fn resolve_references(&mut self, stored: &HashMap<String, Bytes>) {
        for at in 0..self.items.len() {
            let is_reference = matches!(&self.items[at].kind, ItemKind::Other(kind) if kind == "item_reference");
            let id = is_reference.then(|| Object::parse(&self.json(at))?.string("id")).flatten();
            if let Some(json) = id.and_then(|id| stored.get(&id)) {
                self.items[at] = ItemIdentity::of(self.wire(), json);
                self.parts.insert(at, json.clone());
            }
        }
    }

    fn find_framework(&mut self) {
        let first = self.items.iter().position(|item| item.kind == ItemKind::Message(Role::User));
        self.opening_prompt = first.map(|at| self.text(at)).unwrap_or_default();
        self.framework = Framework::of(&Opening::of(&self.sent.outline, &self.opening_prompt));
        if let Some(purpose) = self.framework.side {
            self.labels.purpose = Purpose::Side(purpose);
        }
        if self.framework.flattens_history {
            self.split_joined_messages();
        }
    }

    /// Gives each message that the framework joined to another an item of its own, so that the history only grows.
    fn split_joined_messages(&mut self) {
        let mut items = Vec::new();
        let mut places = Vec::new();
        let mut parts = HashMap::new();
        for (at, item) in self.items.iter().enumerate() {
            let content = (item.kind == ItemKind::Message(Role::User)).then(|| Content::parse(&self.json(at)));
            let texts = content.as_ref().map(|it| Framework::joined_messages(&it.text)).unwrap_or_default();
            if texts.len() < 2 {
                items.push(item.clone());
            } else {
                let mut images = content.as_ref().map(|it| it.images.as_slice());
                for text in texts {
                    let part = Item::message(Role::User, Origin::Carried, text, images.take().unwrap_or_default());
                    let json = part.json.bytes().cloned().unwrap_or_default();
                    items.push(ItemIdentity::of(self.wire(), &json));
                    parts.insert(items.len() - 1, json);
                }
            }
            places.resize(items.len(), self.places[at]);
        }
        self.items = items;
        self.places = places;
        self.parts = parts;
    }

    pub(super) fn offer(&self) -> Offer {
        let choice = ["tool_choice", "toolConfig", "tool_config"].iter().find_map(|name| self.sent.members.get(name));
        Offer::new(self.sent.outline.tools, choice)
    }

    pub(super) fn text_protocol(&self) -> TextProtocol {
        match self.labels.purpose {
            Purpose::Side(_) => TextProtocol::NONE,
            _ => TextProtocol::of(self.framework, &Opening::of(&self.sent.outline, &self.opening_prompt)),
        }
    }

    pub(super) fn wire(&self) -> Wire {
        self.sent.members.wire
    }

    pub(super) fn compacts(&self) -> bool {
        self.labels.purpose == Purpose::Compaction
    }

    /// Whether any of its messages holds `text`.
    pub(super) fn quotes(&self, text: &str) -> bool {
        let mut messages = (0..self.items.len()).filter(|at| matches!(self.items[*at].kind, ItemKind::Message(_)));
        messages.any(|at| self.text(at).contains(text)) || self.sent.outline.latest.iter().any(|it| it.contains(text))
    }

    /// Whether the provider keeps the conversation, so that the request has only what is new.
    pub(super) fn is_partial(&self) -> bool {
        self.sent.members.has("previous_response_id") || self.sent.members.has("conversation")
    }

    fn json(&self, at: usize) -> Bytes {
        if let Some(part) = self.parts.get(&at) {
            return part.clone();
        }
        let (piece, place) = self.places[at];
        items(self.wire(), &self.pieces[piece]).into_iter().nth(place).unwrap_or_default()
    }

    pub(super) fn text(&self, at: usize) -> String {
        Content::parse(&self.json(at)).text
    }

    /// The result of `call`, from what the item at `at` tells the model of it. `client` is the agent of its thread,
    /// since some show who they are only in a turn's first request.
    pub(super) fn call_result(&self, at: usize, call: &ToolCall, client: Option<&Client>) -> CallResult {
        let Content { text, images, .. } = Content::parse(&self.json(at));
        let images = images.into_iter().map(Payload::new).collect();
        let heading = Heading::of(&text);
        if client.is_none() && heading.is_none() {
            let Reading { status, output, exit_code } = self.framework.read_result(call, &text, self.error_mark(at));
            let result = CallResult::new(status, Payload::new(output.unwrap_or(text)));
            return build!(CallResult { exit_code, images, ..result });
        }
        let stated = || {
            let line = text.strip_prefix("Exit code").filter(|_| call.command().is_some())?.lines().next()?;
            line.trim_matches([':', ' ']).parse().ok()
        };
        let stated_end = client.and_then(|client| (client.stated_end)(call, &text));
        let exit_code = match stated_end {
            Some(StatedEnd::Exited(code)) => Some(code),
            _ => heading.as_ref().and_then(|heading| heading.exit_code).or_else(stated),
        };
        let polled = || member(&call.input, "session_id")?.parse().ok();
        let process = heading.as_ref().and_then(|heading| heading.process.or_else(polled));
        let is_running = heading.as_ref().is_some_and(|heading| heading.process.is_some());
        let status = match (self.error_mark(at), exit_code, stated_end) {
            (ErrorMark::Set, ..) | (_, Some(..0 | 1..), _) => CallStatus::Failed,
            (_, Some(0), _) => CallStatus::Succeeded,
            (_, None, Some(StatedEnd::Status(status))) => status,
            (ErrorMark::Impossible, ..) if !is_running => CallStatus::NotRecorded,
            _ => CallStatus::Succeeded,
        };
        let result = CallResult::new(status, &text[heading.map_or(0, |heading| heading.len)..]);
        build!(CallResult { exit_code, process, images, ..result })
    }

    fn error_mark(&self, at: usize) -> ErrorMark {
        match self.wire() {
            _ if self.is_error(at) => ErrorMark::Set,
            Wire::Messages => ErrorMark::Unset,
            Wire::Gemini => ErrorMark::Wrapped,
            _ => ErrorMark::Impossible,
        }
    }

    /// Whether the client marked the result at `at` as an error, which OpenAI's APIs do not let it do.
    fn is_error(&self, at: usize) -> bool {
        let (piece, place) = self.places[at];
        let blocks = elements(member(&self.pieces[piece], "content").unwrap_or_default());
        blocks.get(place).and_then(|block| member(block, "is_error")) == Some("true")
            || self.function_response(at).is_some_and(|result| result.is_error)
    }

    /// What Gemini's form of the result at `at` says beside its item.
    pub(super) fn function_response(&self, at: usize) -> Option<FunctionResponse> {
        let (piece, place) = Some(self.places[at]).filter(|_| self.wire() == Wire::Gemini)?;
        let earlier = self.items[at - place..at].iter().filter(|item| matches!(item.kind, ItemKind::Result(_)));
        gemini::function_responses(&self.pieces[piece]).into_iter().nth(earlier.count())
    }

    /// The item at `at`, with the origin that it shows by itself.
    pub(super) fn item(&self, at: usize) -> Item {
        let json = self.json(at);
        let kind = self.items[at].kind.clone();
        let is_history = || self.items[at..].iter().any(ItemIdentity::is_answer);
        let by_client = || {
            let client = self.client.filter(|_| kind == ItemKind::Message(Role::User))?;
            (client.injected)(&Content::parse(&json).text)
        };
        let origin = by_client().or_else(|| traffic::injected_origin(&kind, &json)).unwrap_or_else(|| match kind {
            // An agent starts with a prompt of its own, and not the project's.
            ItemKind::Message(Role::Developer) if at == 0 && self.client.is_none() => Origin::Instructions,
            ItemKind::Message(Role::Developer) => Origin::Environment,
            ItemKind::Message(Role::User) if !is_history() => Origin::User,
            _ => Origin::Carried,
        });
        Item::new(kind, origin, Payload::new(json))
    }
}

/// A user's chat message as one message for each of its parts. An agent puts its reminders and the prompt in one.
fn split_user_message(piece: &str) -> Vec<Cow<'_, str>> {
    let is_users = piece.contains(r#""user""#) && member(piece, "role") == Some(r#""user""#);
    let parts = elements(is_users.then(|| member(piece, "content")).flatten().unwrap_or_default());
    if parts.len() < 2 {
        return vec![piece.into()];
    }
    parts.iter().map(|part| format!(r#"{{"role":"user","content":[{part}]}}"#).into()).collect()
}

/// Adds to the options the agent's own ids that the request's text mentions. No other event has its headers, and an
/// export lacks its `metadata` too.
fn note_own_ids(settings: &mut Settings, members: &Members<'_>, headers: &[(&str, &str)]) {
    let (bookkeeping, text): (Vec<_>, Vec<_>) =
        members.all.iter().partition(|(name, _)| ID_FIELDS.contains(&name.as_str()));
    let fields = headers.iter().copied().chain(bookkeeping.iter().map(|(name, value)| (name.as_str(), value.get())));
    let ids: BTreeSet<_> = fields.flat_map(|(name, value)| own_ids(name, value)).collect();
    let mentioned = ids.into_iter().filter(|(_, id)| text.iter().any(|(_, value)| value.get().contains(id.as_str())));
    let mentioned: Vec<_> = mentioned.map(|(word, id)| json!({word: id})).collect();
    let options = settings.options.as_ref().and_then(Payload::bytes).filter(|_| !mentioned.is_empty());
    if let Some(mut options) = options.and_then(|options| serde_json::from_slice::<Value>(options).ok()) {
        options[OWN_IDS_OPTION] = mentioned.into();
        settings.options = Some(Payload::new(options.to_string()));
    }
}

/// The settings that a proxy records for a request.
pub fn settings(members: &Members<'_>, provider: &str) -> Settings {
    let is_option = |name: &str| {
        Part::of_member(name) == Part::Settings && !NO_OPTIONS.contains(&name) && !STREAMING_FIELDS.contains(&name)
    };
    let options = members.all.iter().filter(|(name, _)| is_option(name));
    let options: String = options.map(|(name, value)| format!(",{}:{value}", json!(name))).collect();
    build!(Settings {
        model: members.text("model"),
        provider: Some(provider.into()),
        instructions: members.instructions().map(Payload::new),
        tools: members.get("tools").map(Payload::from),
        options: Some(Payload::new(format!(r#"{{"api":"{}"{options}}}"#, members.wire))),
        ..Settings::default()
    })
}
