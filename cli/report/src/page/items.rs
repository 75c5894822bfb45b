//! The page's table of conversation items. Events and requests name an item by its position there.

use std::collections::HashMap;

use rollbook_sources::call_subject;
use rollbook_trace::event::{Item, ItemKind, Origin};
use rollbook_trace::{Content, IMAGE_TOKENS, Payload, Seq, Trace, estimate_tokens};
use serde::Serialize;

use super::texts::{TextId, Texts};
use crate::text::objects::title;
use crate::text::{count, one_line};

pub(super) type ItemId = usize;

#[derive(Serialize)]
pub(super) struct Entry {
    /// A role, `reasoning`, `call`, `result`, or the item's own type.
    pub(super) label: String,
    /// What added it, if that is not a person, the model or a tool.
    origin: Option<&'static str>,
    /// Its start, on one line.
    pub(super) summary: String,
    call_id: Option<String>,
    pub(super) text: TextId,
    images: Vec<TextId>,
    raw: TextId,
    tokens: u64,
    /// The event that added it, unless several events added the same item.
    event: Option<Seq>,
}

/// An item's label, call id and text, which are the same in every API's form of the item.
type Meaning = (String, Option<String>, TextId);

#[derive(Default)]
pub(super) struct Items {
    pub(super) table: Vec<Entry>,
    by_json: HashMap<TextId, ItemId>,
    by_payload: HashMap<Payload, ItemId>,
    by_meaning: HashMap<Meaning, ItemId>,
}

impl Items {
    /// Adds an item that the event `seq` logged.
    pub(super) fn add_logged(&mut self, trace: &Trace, texts: &mut Texts, item: &Item, seq: Seq) -> ItemId {
        let known = self.table.len();
        let id = self.add_payload(trace, texts, &item.json);
        let entry = &mut self.table[id];
        if id >= known {
            entry.event = Some(seq);
            entry.origin = origin(item.origin);
        } else if item.origin != Origin::Carried {
            entry.event = None;
        }
        id
    }

    pub(super) fn add_payload(&mut self, trace: &Trace, texts: &mut Texts, json: &Payload) -> ItemId {
        if let Some(id) = self.by_payload.get(json) {
            return *id;
        }
        let id = self.add(texts, &trace.text(json));
        self.by_payload.insert(json.clone(), id);
        id
    }

    /// Adds an item as it was sent. It takes its event and origin from a logged item with the same [`Meaning`].
    pub(super) fn add(&mut self, texts: &mut Texts, json: &str) -> ItemId {
        let raw = texts.add(json);
        if let Some(id) = self.by_json.get(&raw) {
            return *id;
        }
        let Content { kind, text, images, call, .. } = Content::parse(json.as_bytes());
        let summary = match &call {
            Some(call) => title(&call.name, &call_subject(call)),
            None if images.is_empty() => one_line(below_heading(&kind, &text)),
            None => format!("[{}] {}", count(images.len(), "image"), one_line(&text)),
        };
        let (label, call_id) = match kind {
            ItemKind::Message(role) => (role.to_string(), None),
            ItemKind::Reasoning => ("reasoning".into(), None),
            ItemKind::Call(id) => ("call".into(), Some(id)),
            ItemKind::Result(id) => ("result".into(), Some(id)),
            ItemKind::Other(kind) => (kind, None),
            _ => ("other".into(), None),
        };
        let text = call.map_or(text, |call| call.input);
        let tokens = estimate_tokens(text.len() as u64) + IMAGE_TOKENS * images.len() as u64;
        let id = self.table.len();
        let text = texts.add(&text);
        // Some APIs have no developer role, and get such messages as the user's.
        let meaning = (label.replace("developer", "user"), call_id.clone(), text);
        let twin = self.table.get(*self.by_meaning.entry(meaning).or_insert(id));
        let (event, origin) = twin.map_or((None, None), |twin| (twin.event, twin.origin));
        let images = images.iter().map(|url| texts.add(url)).collect();
        let summary = super::shortened(summary);
        self.table.push(Entry { label, origin, summary, call_id, text, images, raw, tokens, event });
        self.by_json.insert(raw, id);
        id
    }

    pub(super) fn tokens(&self, items: &[ItemId]) -> u64 {
        items.iter().map(|id| self.table[*id].tokens).sum()
    }
}

/// A result without the chunk id and times above a command's output, which would fill its summary.
fn below_heading<'a>(kind: &ItemKind, text: &'a str) -> &'a str {
    const MAX_HEADING_BYTES: usize = 300;
    match (kind, text.split_once("\nOutput:\n")) {
        (ItemKind::Result(_), Some((heading, output))) if heading.len() < MAX_HEADING_BYTES && !output.is_empty() => {
            output
        }
        _ => text,
    }
}

fn origin(origin: Origin) -> Option<&'static str> {
    match origin {
        Origin::Instructions => Some("project instructions"),
        Origin::Environment => Some("environment"),
        Origin::Notice => Some("notice"),
        Origin::Agent => Some("another agent"),
        Origin::Hook(_) => Some("hook"),
        Origin::Summary => Some("summary"),
        _ => None,
    }
}
