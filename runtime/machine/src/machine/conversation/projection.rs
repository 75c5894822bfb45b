//! What one provider is sent of each entry. The context itself never changes, so nothing is lost for another provider.
//!
//! | Entry | To the provider that wrote it | To any other |
//! | --- | --- | --- |
//! | Reasoning | As it came, unless it is bound to a prompt or a past that has changed | Left out |
//! | A message or a call | As it came | Without ids and signatures, in a form that the provider takes |
//! | A remote compaction | As it came | A note |
//! | Any other output | As it came | Left out |

use std::sync::Arc;

use rollbook_core::event::{Item, ItemKind, Role};
use rollbook_core::items::{is_marked_failed, mark_failed};
use rollbook_core::json::{self, Object, quote};
use rollbook_core::wire::Wire;
use rollbook_core::wire::refusal::{MAX_ARGUMENT_CHARS, MAX_CHAT_ID_CHARS, MAX_ID_CHARS, is_cut_signature};
use rollbook_core::{CallId, Content, Digest, ToolCall, build, image};

use super::entry::{Author, Entry, has_image};
use crate::payload::{bytes, content, text};
use crate::{Behaviour, Setup};

const UNREADABLE_SUMMARY: &str = "<context_summary>\nThe earlier conversation was summarised in a form that you cannot \
    read. Calls in it did run, so check before you repeat one.\n</context_summary>";
const TOO_LONG: &str = "(left out: too long to send back)";

/// The provider that requests go to, and what it takes.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Target {
    pub(super) behaviour: Behaviour,
    pub(super) wire: Wire,
    pub(super) takes_images: bool,
    custom_tools: bool,
    pub(super) author: Arc<Author>,
}

impl Target {
    pub(super) fn of(setup: &Setup) -> Self {
        Self {
            behaviour: setup.behaviour,
            wire: setup.settings.wire_api,
            takes_images: setup.settings.model_takes_images,
            custom_tools: setup.settings.custom_tools,
            author: Author::of(setup).into(),
        }
    }

    /// The item to send for `entry`, if any. `is_trimmed` says that the request lacks an entry before it.
    pub(super) fn project(&self, entry: &Entry, is_trimmed: bool) -> Option<Item> {
        let item = &entry.item;
        if self.behaviour < Behaviour::V2 {
            return Some(if !self.takes_images && has_image(item) { without_images_v1(item) } else { item.clone() });
        }
        let projected = match &item.kind {
            ItemKind::Reasoning => self.takes_reasoning(entry, is_trimmed).then(|| item.clone())?,
            ItemKind::Call(id) => self.call(entry, id)?,
            ItemKind::Result(id) => self.result(entry, id),
            _ if self.wrote(entry) => item.clone(),
            ItemKind::Message(Role::Assistant) => Item::message(Role::Assistant, item.origin, &content(item).text, &[]),
            ItemKind::Message(role) => self.input_message(entry, *role),
            ItemKind::Other(kind) if kind == "compaction" => {
                Item::message(Role::User, item.origin, UNREADABLE_SUMMARY, &[])
            }
            _ => return None,
        };
        Some(build!(Item { origin: item.origin, ..projected }))
    }

    pub(super) fn wrote(&self, entry: &Entry) -> bool {
        entry.author.as_ref().is_some_and(|author| author.is_same_provider(&self.author))
    }

    fn takes_reasoning(&self, entry: &Entry, is_trimmed: bool) -> bool {
        if !self.wrote(entry) {
            return false;
        }
        let item = Object::parse(bytes(&entry.item.json)).unwrap_or_default();
        let has_same_prompt = entry.author.as_ref().is_some_and(|author| author.prompt == self.author.prompt);
        let has_same_past = has_same_prompt && !entry.follows_change && !is_trimmed;
        match self.wire {
            Wire::Messages => has_same_past && is_signed(&item.object("block")),
            // A gateway passes Anthropic's thinking on in these details.
            Wire::Chat => has_same_past || !item.array("reasoning_details").into_iter().any(is_from_anthropic),
            // OpenAI refuses reasoning that has an id and lacks the item that it led to.
            _ => !entry.leads_nowhere || item.get("id").is_none(),
        }
    }

    /// The id under which a call and its result are sent.
    fn call_id(&self, entry: &Entry, id: &str) -> String {
        let is_own = self.wrote(entry);
        let max_chars = if self.wire == Wire::Chat { MAX_CHAT_ID_CHARS } else { MAX_ID_CHARS };
        match entry.repeated_at {
            Some(position) if !is_own || self.wire == Wire::Messages => format!("call_repeated_{position}"),
            _ if !is_own && id.len() > max_chars => format!("call_{:.24}", Digest::of(id.as_bytes())),
            _ => id.to_owned(),
        }
    }

    /// Whether a call to a custom tool, and its result, keep that form. The other codecs make a function call of it.
    fn keeps_custom_form(&self, entry: &Entry) -> bool {
        self.wire != Wire::Responses || self.custom_tools || self.wrote(entry)
    }

    fn call(&self, entry: &Entry, id: &str) -> Option<Item> {
        let call_id = self.call_id(entry, id);
        let may_be_too_long = self.wire == Wire::Responses && entry.item.json.len() > MAX_ARGUMENT_CHARS as u64;
        let is_unchanged = self.wrote(entry) && call_id == id;
        if is_unchanged && !may_be_too_long {
            return Some(entry.item.clone());
        }
        let mut call = build!(ToolCall { call_id, ..content(&entry.item).call? });
        if call.freeform && !self.keeps_custom_form(entry) {
            call.freeform = false;
            call.input = format!(r#"{{"input":{}}}"#, quote(&call.input));
        }
        if self.wire == Wire::Responses && call.input.chars().count() > MAX_ARGUMENT_CHARS {
            call.input = if call.freeform { TOO_LONG.into() } else { format!(r#"{{"input":{}}}"#, quote(TOO_LONG)) };
        } else if is_unchanged {
            return Some(entry.item.clone());
        }
        Some(Item::call(entry.item.origin, &call))
    }

    fn result(&self, entry: &Entry, id: &str) -> Item {
        let item = &entry.item;
        let call_id = self.call_id(entry, id);
        let is_custom = bytes(&item.json).starts_with(br#"{"type":"custom_tool_call_output""#);
        let freeform = is_custom && self.keeps_custom_form(entry);
        let is_marked = is_marked_failed(item);
        let needs_mark = self.wire == Wire::Messages && (entry.has_failed || is_marked);
        if call_id == id && freeform == is_custom && needs_mark == is_marked && entry.images.is_empty() {
            return item.clone();
        }
        let Content { text, images, .. } = self.with_sendable_images(entry);
        let call = build!(ToolCall { freeform, ..ToolCall::new(call_id, "", "") });
        let result = Item::result(CallId::default(), &call, &text, &images);
        if needs_mark { mark_failed(result) } else { result }
    }

    fn input_message(&self, entry: &Entry, role: Role) -> Item {
        if entry.images.is_empty() {
            return entry.item.clone();
        }
        let Content { text: words, images, .. } = self.with_sendable_images(entry);
        let message = Item::message(role, entry.item.origin, &words, &images);
        // The SDK's type requires `detail` in a message. Inside a string these quotes would be escaped.
        let json =
            text(&message.json).replace(r#"{"type":"input_image","#, r#"{"type":"input_image","detail":"auto","#);
        build!(Item { json: json.as_str().into(), ..message })
    }

    /// The entry's content, with each image under its true type, and with a note for each that is left out.
    fn with_sendable_images(&self, entry: &Entry) -> Content {
        let mut content = content(&entry.item);
        for (url, image) in std::mem::take(&mut content.images).into_iter().zip(&entry.images) {
            let left_out = if self.takes_images { image.left_out } else { Some("this model takes no images") };
            match (left_out, image.header, image::split_data_url(&url)) {
                (Some(reason), ..) => {
                    let separator = if content.text.is_empty() { "" } else { "\n" };
                    content.text += &format!("{separator}[an image is left out: {reason}]");
                }
                (None, Some(header), Some((label, data))) if label != header.media_type => {
                    content.images.push(format!("data:{};base64,{data}", header.media_type));
                }
                _ => content.images.push(url),
            }
        }
        content
    }
}

/// Redacted thinking has no signature apart from its data.
fn is_signed(block: &Object<'_>) -> bool {
    block.str("type").as_deref() != Some("thinking")
        || block.str("signature").is_some_and(|signature| !signature.is_empty() && !is_cut_signature(&signature))
}

fn is_from_anthropic(detail: json::Raw<'_>) -> bool {
    Object::of(detail).and_then(|detail| detail.str("format")).is_some_and(|format| format.starts_with("anthropic"))
}

fn without_images_v1(item: &Item) -> Item {
    let content = content(item);
    let text = format!("{}\n[{} image(s) left out: this model takes no images]", content.text, content.images.len());
    match &item.kind {
        ItemKind::Result(call_id) => {
            let result = Item::result(CallId::default(), &ToolCall::new(call_id, "", ""), &text, &[]);
            build!(Item { origin: item.origin, ..result })
        }
        ItemKind::Message(role) => Item::message(*role, item.origin, &text, &[]),
        _ => item.clone(),
    }
}
