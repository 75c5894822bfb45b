//! Reading a conversation as a provider does, one message after another, and showing each part to its rows.

use std::collections::HashSet;

use bytes::Bytes;

use super::vendor::Vendor;
use super::{Block, Message, Place, Scope, Test, Text, first_refusal};
use crate::event::Wire;
use crate::image::{self, Header};
use crate::items::kind_of;
use crate::json::Object;
use crate::wire::translate;

/// What a provider remembers as it reads.
pub(super) struct History {
    wire: Wire,
    vendor: Option<Vendor>,
    /// The calls of earlier messages that have no result yet.
    pub(super) open_calls: Vec<String>,
    /// The calls of the current message so far.
    pub(super) new_calls: Vec<String>,
    /// The ids of all calls so far.
    pub(super) call_ids: HashSet<String>,
    /// The calls to the provider's own tools since the last message that was not the assistant's.
    pub(super) server_calls: Vec<String>,
    /// The cache marks so far, including that of the current block.
    pub(super) cache_marks: usize,
    /// Whether the current message has had a block that is not a tool result.
    pub(super) has_other_content: bool,
    /// The role of the message before the current one.
    pub(super) last_role: String,
    /// The id of the item before the current one, if that is reasoning.
    pub(super) last_reasoning: Option<String>,
    /// The images so far, including the current block.
    pub(super) images: usize,
    /// The first image that is too large to be one of many.
    pub(super) large_image: Option<Place>,
    /// Since the user last spoke, the first message whose first call has no `extra_content`.
    pub(super) unsigned_call: Option<Place>,
    /// A hash of the tools, the system prompt and the blocks so far. It is kept only for Anthropic.
    hasher: Option<Box<blake3::Hasher>>,
    /// That hash as it stood before the assistant's current message.
    pub(super) prefix: Option<String>,
}

impl History {
    pub(super) fn new(wire: Wire, vendor: Option<Vendor>) -> Self {
        Self {
            wire,
            vendor,
            open_calls: Vec::new(),
            new_calls: Vec::new(),
            call_ids: HashSet::new(),
            server_calls: Vec::new(),
            cache_marks: 0,
            has_other_content: false,
            last_role: String::new(),
            last_reasoning: None,
            images: 0,
            large_image: None,
            unsigned_call: None,
            hasher: (wire == Wire::Messages && vendor == Some(Vendor::Anthropic)).then(Box::default),
            prefix: None,
        }
    }

    fn scope(&self) -> Scope {
        Scope { wire: Some(self.wire), vendor: self.vendor }
    }

    /// Reads a request without its conversation.
    pub(super) fn read_envelope(&mut self, request: &Object<'_>) -> Option<(Place, String)> {
        if self.wire == Wire::Messages {
            let blocks = ["tools", "system"].into_iter().flat_map(|name| request.array(name)).filter_map(Object::of);
            blocks.for_each(|block| self.note_block("", &block));
            self.hash(&request.str("system").unwrap_or_default());
        }
        first_refusal!(self.scope(), Test::Member(name, test) => Some((Place::Member(name), test(request)?)))
    }

    /// Reads the rest of a conversation, whose first piece has the index `start`.
    pub(super) fn read(&mut self, start: usize, pieces: &[Bytes]) -> Option<(Place, String)> {
        let refusal = (start..).zip(pieces).find_map(|(at, piece)| {
            let piece = Text::parse(piece);
            first_refusal!(self.scope(), Test::Piece(test) => Some((Place::Element(at), test(&piece)?)))
                .or_else(|| self.read_message(at, piece.object.as_ref()?))
        });
        refusal.or_else(|| first_refusal!(self.scope(), Test::End(test) => test(self)))
    }

    pub(super) fn read_message(&mut self, at: usize, object: &Object<'_>) -> Option<(Place, String)> {
        let role = &object.str("role").unwrap_or_default();
        let parts = translate::parts(object);
        let message = Message { object, role, kind: kind_of(object), parts: &parts, history: self };
        if let Some(reason) = first_refusal!(self.scope(), Test::Message(test) => test(&message)) {
            return Some((Place::Element(at), reason));
        }
        let blocks = match self.wire {
            Wire::Chat if role == "tool" => {
                self.close_call(&object.str("tool_call_id").unwrap_or_default());
                Vec::new()
            }
            Wire::Chat => object.array("tool_calls").into_iter().map(|it| Object::of(it).unwrap_or_default()).collect(),
            Wire::Messages => parts,
            Wire::Responses | Wire::Gemini => Vec::new(),
        };
        self.start_message(role, object);
        let refusal = blocks.iter().enumerate().find_map(|(block, object)| {
            let place = Place::Block { element: at, block };
            Some((place, self.read_block(place, role, object, false)?))
        });
        let at_end = || first_refusal!(self.scope(), Test::MessageEnd(test) => Some((Place::Element(at), test(self)?)));
        let refusal = refusal.or_else(at_end);
        self.open_calls.append(&mut self.new_calls);
        self.follow(object);
        refusal
    }

    fn start_message(&mut self, role: &str, message: &Object<'_>) {
        self.has_other_content = false;
        if role != "assistant" {
            self.server_calls.clear();
        } else if self.last_role != role {
            self.prefix = self.hash_so_far();
        }
        if role == "user" {
            self.unsigned_call = None;
        }
        if self.hasher.is_some() {
            self.hash(&message.str("content").unwrap_or_default());
        }
    }

    /// Makes `message` the one before the next.
    pub(super) fn follow(&mut self, message: &Object<'_>) {
        self.last_role = message.string("role").unwrap_or_default();
        self.last_reasoning = message.string("id").filter(|_| message.str("type").as_deref() == Some("reasoning"));
    }

    fn read_block(&mut self, place: Place, role: &str, object: &Object<'_>, is_nested: bool) -> Option<String> {
        let kind = if self.wire == Wire::Chat { "tool_use".into() } else { object.str("type").unwrap_or_default() };
        let id = object.string(if kind.ends_with("tool_result") { "tool_use_id" } else { "id" }).unwrap_or_default();
        self.note_block(role, object);
        let image = (kind == "image" && self.vendor.is_some()).then(|| self.note_image(place, object)).flatten();
        let block = Block { object, role, kind: &kind, id, is_nested, image, history: self };
        if let Some(reason) = first_refusal!(self.scope(), Test::Block(test) => test(&block)) {
            return Some(reason);
        }
        let is_result = block.is_result();
        let id = block.id;
        if is_result {
            self.close_call(&id);
            return translate::parts(object).iter().find_map(|part| self.read_block(place, role, part, true));
        }
        self.has_other_content |= !is_nested;
        if kind == "tool_use" {
            if self.new_calls.is_empty() && object.get("extra_content").is_none() {
                self.unsigned_call.get_or_insert(place);
            }
            self.call_ids.insert(id.clone());
            self.new_calls.push(id);
        } else if kind.ends_with("_tool_use") {
            self.server_calls.push(id);
        }
        None
    }

    /// Counts a block's cache mark, and hashes the rest of it. A mark may move without changing the conversation.
    fn note_block(&mut self, role: &str, block: &Object<'_>) {
        self.cache_marks += usize::from(block.get("cache_control").is_some());
        if self.hasher.is_some() {
            let members = block.members().filter(|(name, _)| *name != "cache_control");
            members.flat_map(|(name, value)| [role, name, value.get()]).for_each(|text| self.hash(text));
        }
    }

    fn note_image(&mut self, place: Place, block: &Object<'_>) -> Option<Header> {
        self.images += 1;
        let header = Header::from_base64(&block.object("source").str("data")?)?;
        if header.longest_side > image::MAX_SIDE_AMONG_MANY {
            self.large_image.get_or_insert(place);
        }
        Some(header)
    }

    fn hash(&mut self, text: &str) {
        if let Some(hasher) = &mut self.hasher {
            hasher.update(text.as_bytes());
        }
    }

    /// What a signature that was written now would be bound to.
    pub(super) fn hash_so_far(&self) -> Option<String> {
        self.hasher.as_ref().map(|hasher| hasher.finalize().to_hex()[..12].to_owned())
    }

    fn close_call(&mut self, id: &str) {
        self.open_calls.retain(|open| open != id);
    }
}
