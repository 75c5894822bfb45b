//! Splitting a thread's requests into items. Each repeats the one before it, so only what differs is parsed.

use bytes::Bytes;
use rollbook_core::builder::RequestChain;
use rollbook_core::event::{ItemKind, Origin, Request, Wire};
use rollbook_core::items::{kind_of, text_of};
use rollbook_core::json::{self, Cursor, Object, Raw};
use rollbook_core::{Content, Digest, InferenceId, Payload};

use crate::codex::line::{self, Purpose};
use crate::lines::InMemory;

/// One item of a request or response.
#[derive(Clone)]
pub(super) struct SentItem {
    pub(super) json: Payload,
    pub(super) kind: ItemKind,
    /// Who put it in the context, unless it was a model or a tool.
    pub(super) input: Option<Origin>,
    pub(super) fingerprint: Digest,
}

impl SentItem {
    pub(super) fn of(value: Raw<'_>) -> Option<Self> {
        let item = Object::of(value)?;
        let kind = kind_of(&item);
        let input = match kind {
            ItemKind::Call(_) | ItemKind::Result(_) => None,
            _ => line::item(InMemory, &item, Payload::default())
                .and_then(|line| if let Purpose::Input(origin) = line.purpose { Some(origin) } else { None }),
        };
        let json = compact(value.get().as_bytes());
        Some(Self { fingerprint: fingerprint(&json), json: Payload::new(json), kind, input })
    }
}

/// A hash of what an item says. A response, a rollout and later requests have the same item with different ids and
/// metadata, which it leaves out.
pub(in crate::codex) fn fingerprint(json: &[u8]) -> Digest {
    let item = Object::parse(json).unwrap_or_default();
    let mut hasher = blake3::Hasher::new();
    let mut add = |text: &str| {
        hasher.update(text.as_bytes()).update(&[0]);
    };
    for key in ["type", "role", "call_id", "name", "encrypted_content", "arguments", "input", "summary"] {
        add(&item.get(key).map(text_of).unwrap_or_default());
    }
    match kind_of(&item) {
        // A request may leave out the readable part of reasoning.
        ItemKind::Reasoning | ItemKind::Call(_) => {}
        ItemKind::Other(kind) if kind.ends_with("_call") => {}
        _ => {
            let Content { text, images, .. } = Content::parse(json);
            images.iter().chain([&text]).for_each(|text| add(text));
            add(item.get("tools").map_or("", Raw::get));
        }
    }
    Digest::from(*hasher.finalize().as_bytes())
}

/// Schema 1 indents what it stores, and Codex sends none of that space.
fn compact(json: &[u8]) -> Vec<u8> {
    if memchr::memchr(b'\n', json).is_some() { json::compact(json) } else { json.to_vec() }
}

/// All of a request but its items.
#[derive(Clone, Default)]
pub(super) struct Envelope {
    pub(super) head: Payload,
    pub(super) tail: Payload,
    pub(super) instructions: Option<Payload>,
    pub(super) tools: Option<Payload>,
    /// The response that it goes on from. It then holds only the items since that.
    pub(super) continues: Option<String>,
}

/// A request, as it differs from the last whole one.
pub(super) struct SplitRequest {
    pub(super) envelope: Envelope,
    /// How many of its first items that one had too.
    pub(super) kept: usize,
    pub(super) rest: Vec<SentItem>,
}

/// Splits requests, by comparing each with the thread's last whole request, which it holds.
#[derive(Default)]
pub(super) struct RequestSplitter {
    /// Its bytes from the first item on, and where in those each item ends.
    items: Vec<u8>,
    ends: Vec<usize>,
    /// Its bytes before and after the items.
    around: (Vec<u8>, Vec<u8>),
    envelope: Envelope,
}

impl RequestSplitter {
    /// `None` if `body` is not a request.
    pub(super) fn split(&mut self, body: &Bytes) -> Option<SplitRequest> {
        let mut cursor = Cursor::new(body);
        let start = cursor.at;
        if self.around.0.is_empty() || !body[start..].starts_with(&self.around.0) {
            cursor.enter("input")?;
            cursor.take(b'[')?;
        } else {
            cursor.at += self.around.0.len();
        }
        let first = cursor.at;
        let shared = shared_bytes(&self.items, &body[first..]);
        let kept = self.ends.partition_point(|end| *end <= shared);
        let from = kept.checked_sub(1).map_or(0, |last| self.ends[last]);
        cursor.at += from;
        let mut rest = Vec::new();
        let mut ends = Vec::new();
        let mut last = cursor.at;
        while cursor.take(b']').is_none() {
            if kept + rest.len() > 0 {
                cursor.take(b',')?;
            }
            rest.push(SentItem::of(cursor.value()?)?);
            last = cursor.at;
            ends.push(last - first);
        }
        let head = &body[start..first];
        let tail = &body[cursor.at - 1..];
        let same = self.around.0 == head && self.around.1 == tail;
        let envelope = if same { self.envelope.clone() } else { self.read_envelope(head, tail)? };
        if envelope.continues.is_some() {
            // It holds only new items, so it keeps none of the last request, and is no base for the next.
            return if kept == 0 { Some(SplitRequest { envelope, kept, rest }) } else { Self::default().split(body) };
        }
        self.items.truncate(from);
        self.items.extend_from_slice(&body[first + from..last]);
        self.ends.truncate(kept);
        self.ends.append(&mut ends);
        if !same {
            self.around = (head.to_vec(), tail.to_vec());
            self.envelope = envelope.clone();
        }
        Some(SplitRequest { envelope, kept, rest })
    }

    fn read_envelope(&self, head: &[u8], tail: &[u8]) -> Option<Envelope> {
        let head = compact(head);
        let tail = compact(tail);
        let whole = [head.as_slice(), &tail].concat();
        let request = Object::parse(&whole)?;
        // Equal content shares one copy, however many requests have it.
        let shared = |new: Payload, old: Option<&Payload>| old.filter(|old| **old == new).cloned().unwrap_or(new);
        let old = &self.envelope;
        let instructions = request.string("instructions").filter(|text| !text.is_empty());
        Some(Envelope {
            instructions: instructions.map(|text| shared(Payload::new(text), old.instructions.as_ref())),
            tools: request.get("tools").map(|tools| shared(tools.get().into(), old.tools.as_ref())),
            continues: request.string("previous_response_id"),
            head: shared(Payload::new(head), Some(&old.head)),
            tail: shared(Payload::new(tail), Some(&old.tail)),
        })
    }
}

/// How many bytes two texts share at their start.
fn shared_bytes(a: &[u8], b: &[u8]) -> usize {
    const BLOCK: usize = 4 << 10;
    let blocks = a.chunks_exact(BLOCK).zip(b.chunks_exact(BLOCK)).take_while(|(a, b)| a == b).count() * BLOCK;
    blocks + a[blocks..].iter().zip(&b[blocks..]).take_while(|(a, b)| a == b).count()
}

/// A thread's latest request, as it differs from the last one that was stored. Not every request is stored.
#[derive(Default)]
pub(in crate::codex) struct PendingRequest {
    stored: RequestChain,
    /// It has this many items of the stored request, and then `rest`.
    kept: usize,
    rest: Vec<Payload>,
}

impl PendingRequest {
    /// Moves on to a request that has the first `kept` items of the one before it, and then `rest`.
    pub(in crate::codex) fn advance(&mut self, kept: usize, rest: impl IntoIterator<Item = Payload>) {
        self.rest.truncate(kept.saturating_sub(self.kept));
        self.kept = self.kept.min(kept);
        self.rest.extend(rest);
    }

    /// Has `start` write the request's event. That gets a body only if the request's `head_and_tail` are known.
    pub(in crate::codex) fn store(
        &mut self,
        head_and_tail: Option<(Payload, Payload)>,
        start: impl FnOnce(Option<Request>) -> InferenceId,
    ) -> InferenceId {
        let Some(head_and_tail) = head_and_tail else { return start(None) };
        let request = self.stored.join(Wire::Responses, head_and_tail, self.kept, std::mem::take(&mut self.rest));
        let id = start(Some(request.clone()));
        self.stored.stored_as(id, &request);
        self.kept = self.stored.pieces().len();
        id
    }
}
