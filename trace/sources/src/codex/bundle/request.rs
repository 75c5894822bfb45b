//! Cutting a thread's requests into items. Each repeats the one before it, so only what differs is parsed.

use bytes::Bytes;
use rollbook_core::event::{ItemKind, Origin};
use rollbook_core::items::{kind_of, text_of};
use rollbook_core::json::{Object, Raw};
use rollbook_core::wire::{Request, Run, Wire};
use rollbook_core::{Content, Digest, InferenceId, Payload, build};

use crate::codex::document::Cursor;
use crate::codex::line::{self, Part};

/// One item of a request or response.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) json: Payload,
    pub(super) kind: ItemKind,
    /// Who put it in the context, unless it was a model or a tool.
    pub(super) input: Option<Origin>,
    pub(super) likeness: Digest,
}

impl Piece {
    pub(super) fn of(value: Raw<'_>) -> Option<Self> {
        let item = Object::of(value)?;
        let kind = kind_of(&item);
        let input = match kind {
            ItemKind::Call(_) | ItemKind::Result(_) => None,
            _ => line::item(line::InMemory, &item, Payload::default())
                .and_then(|line| if let Part::Input(origin) = line.part { Some(origin) } else { None }),
        };
        let json = compact(value.get().as_bytes());
        Some(Self { likeness: likeness(&json), json: Payload::new(json), kind, input })
    }
}

/// What stays the same of an item between a response, a rollout and later requests, which add and drop ids and such.
pub(in crate::codex) fn likeness(json: &[u8]) -> Digest {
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

/// JSON text without the spaces between its tokens. Schema 1 indents what it stores, and Codex sends none of that.
fn compact(json: &[u8]) -> Vec<u8> {
    if memchr::memchr(b'\n', json).is_none() {
        return json.to_vec();
    }
    let mut kept = Vec::with_capacity(json.len());
    let mut rest = json;
    while let Some(quote) = memchr::memchr(b'"', rest) {
        kept.extend(rest[..quote].iter().filter(|byte| !byte.is_ascii_whitespace()));
        let mut end = quote + 1;
        while let Some(next) = rest.get(end..).and_then(|text| memchr::memchr2(b'"', b'\\', text)) {
            end += next + 1;
            if rest[end - 1] == b'"' {
                break;
            }
            end += 1;
        }
        let end = end.min(rest.len());
        kept.extend_from_slice(&rest[quote..end]);
        rest = &rest[end..];
    }
    kept.extend(rest.iter().filter(|byte| !byte.is_ascii_whitespace()));
    kept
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
pub(super) struct Cut {
    pub(super) envelope: Envelope,
    /// How many of its first items that one had too.
    pub(super) kept: usize,
    pub(super) rest: Vec<Piece>,
}

/// A thread's last whole request.
#[derive(Default)]
pub(super) struct Cutter {
    /// Its bytes from the first item on, and where in those each item ends.
    items: Vec<u8>,
    ends: Vec<usize>,
    /// Its bytes before and after the items.
    around: (Vec<u8>, Vec<u8>),
    envelope: Envelope,
}

impl Cutter {
    /// `None` if `body` is not a request.
    pub(super) fn cut(&mut self, body: &Bytes) -> Option<Cut> {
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
            rest.push(Piece::of(cursor.value()?)?);
            last = cursor.at;
            ends.push(last - first);
        }
        let head = &body[start..first];
        let tail = &body[cursor.at - 1..];
        let same = self.around.0 == head && self.around.1 == tail;
        let envelope = if same { self.envelope.clone() } else { self.enclose(head, tail)? };
        if envelope.continues.is_some() {
            // It is no base for the next. What it seemed to keep is as new as the rest of it.
            return if kept == 0 { Some(Cut { envelope, kept, rest }) } else { Self::default().cut(body) };
        }
        self.items.truncate(from);
        self.items.extend_from_slice(&body[first + from..last]);
        self.ends.truncate(kept);
        self.ends.append(&mut ends);
        if !same {
            self.around = (head.to_vec(), tail.to_vec());
            self.envelope = envelope.clone();
        }
        Some(Cut { envelope, kept, rest })
    }

    fn enclose(&self, head: &[u8], tail: &[u8]) -> Option<Envelope> {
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

/// Stores a thread's requests as copy-runs, each against the last that was stored.
#[derive(Default)]
pub(in crate::codex) struct Chain {
    base: Option<InferenceId>,
    stored: Vec<Payload>,
    /// The latest request: this many of `stored`, and then `rest`.
    kept: usize,
    rest: Vec<Payload>,
}

impl Chain {
    /// Moves on to a request that has the first `kept` items of the one before it, and then `rest`.
    pub(in crate::codex) fn advance(&mut self, kept: usize, rest: impl IntoIterator<Item = Payload>) {
        self.rest.truncate(kept.saturating_sub(self.kept));
        self.kept = self.kept.min(kept);
        self.rest.extend(rest);
    }

    /// The latest request, as that of the inference `id`.
    pub(in crate::codex) fn store(&mut self, id: InferenceId, head: Payload, tail: Payload) -> Box<Request> {
        let pieces = Run::between(&self.stored, self.kept, std::mem::take(&mut self.rest));
        let wire = Some(Wire::Responses);
        let base = self.base.replace(id);
        let separator = ",".into();
        let request = build!(Request { wire, separator, ..Request::new(Wire::Responses, (head, tail), base, pieces) });
        request.apply(&mut self.stored);
        self.kept = self.stored.len();
        request.into()
    }
}
