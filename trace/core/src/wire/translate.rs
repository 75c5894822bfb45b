//! What the wires that are made of messages share in carrying Responses items.
//!
//! An item that only one of these wires can take back, such as signed thinking, names that wire in a `wire` member.
//! Every other wire leaves it out, so a session can go on with another provider.

use std::borrow::Cow;

use bytes::Bytes;

use super::compose::Json;
use super::sendable::legal_name;
use super::{ToolSpec, Wire};
use crate::event::{Item, ItemKind, Origin, Role};
use crate::json::{self, Object};
use crate::{CallId, Content, ToolCall};

/// Stands for a user's message with nothing in it. Left out, it would have the model go on with its last answer.
const NO_CONTENT: &str = "(no content)";
const RAW_TEXT_SCHEMA: &str =
    r#"{"type":"object","properties":{"input":{"type":"string"}},"required":["input"],"additionalProperties":false}"#;

/// What the model said, and all that it was told before it spoke again. Each step is encoded by itself.
pub(super) struct Step<'a> {
    pub(super) said: &'a [Item],
    told: &'a [Item],
}

fn is_told(item: &Item) -> bool {
    matches!(item.kind, ItemKind::Message(Role::User | Role::Developer) | ItemKind::Result(_))
}

fn same_step(earlier: &Item, later: &Item) -> bool {
    !is_told(earlier) || is_told(later)
}

pub(super) fn steps(items: &[Item]) -> impl Iterator<Item = Step<'_>> {
    items.chunk_by(same_step).map(|step| {
        let (said, told) = step.split_at(step.iter().position(is_told).unwrap_or(step.len()));
        Step { said, told }
    })
}

/// Where the last step starts. It is the only one that more items can change.
pub(super) fn last_step(items: &[Item]) -> usize {
    items.len() - items.chunk_by(same_step).next_back().map_or(0, <[Item]>::len)
}

impl Step<'_> {
    /// Each result with its call's id. They go first, even if a message arrived while the calls ran.
    pub(super) fn results(&self) -> impl Iterator<Item = (&str, Content)> {
        self.told.iter().filter_map(|item| match &item.kind {
            ItemKind::Result(id) => Some((id.as_str(), content(item))),
            _ => None,
        })
    }

    /// The messages, none of them blank. A developer's goes as a user's, the one role that every server takes anywhere.
    pub(super) fn messages(&self) -> impl Iterator<Item = Content> {
        self.told.iter().filter(|item| matches!(item.kind, ItemKind::Message(_))).filter_map(|item| {
            let mut message = content(item);
            if is_blank(&message.text) && message.images.is_empty() {
                message.text = (item.kind == ItemKind::Message(Role::User)).then_some(NO_CONTENT)?.into();
            }
            Some(message)
        })
    }
}

pub(super) fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

pub(super) fn content(item: &Item) -> Content {
    Content::parse(item.json.bytes().map_or(&[], |bytes| bytes))
}

/// The item's members, if it came from `wire` and is for that wire alone.
pub(super) fn native(item: &Item, wire: Wire) -> Option<Object<'_>> {
    Object::parse(item.json.bytes()?).filter(|object| object.str("wire").is_some_and(|name| name == wire.as_str()))
}

/// The schema of a tool as a function. One that takes raw text gets it in a parameter named `input`.
pub(super) fn schema(tool: &ToolSpec) -> &str {
    tool.parameters.as_deref().unwrap_or(RAW_TEXT_SCHEMA)
}

/// A call's name with its namespace in front, as a provider takes it.
pub(super) fn flat_name(call: &ToolCall) -> String {
    match &call.namespace {
        Some(namespace) => legal_name(&format!("{}__{}", namespace.trim_end_matches('_'), call.name)),
        None => legal_name(&call.name),
    }
}

/// A call's arguments as the model of a function-only wire would write them, mistakes included.
pub(super) fn arguments(call: &ToolCall) -> Cow<'_, str> {
    if call.freeform { Json::new().text("input", &call.input).to_string().into() } else { call.input.as_str().into() }
}

/// The same as a JSON object. Servers parse the calls that they are sent back, and refuse the request if that fails.
pub(super) fn argument_object(call: &ToolCall) -> String {
    match arguments(call).trim() {
        "" => "{}".into(),
        whole if is_object(whole) => json::mend_surrogates(whole).into_owned(),
        _ => Json::new().text("invalid_arguments", &call.input).to_string(),
    }
}

pub(super) fn is_object(json: &str) -> bool {
    Object::parse(json.as_bytes()).is_some()
}

pub(super) fn message_item(role: Role, text: &str, images: &[String]) -> String {
    Item::message(role, Origin::Carried, text, images).json.held_text()
}

pub(super) fn call_item(id: &str, name: &str, arguments: &str) -> String {
    Item::call(Origin::Carried, &ToolCall::new(id, name, arguments)).json.held_text()
}

pub(super) fn result_item(id: &str, text: &str, images: &[String]) -> String {
    Item::result(CallId::default(), &ToolCall::new(id, "", ""), text, images).json.held_text()
}

/// Why a provider would refuse one of `pieces`, each of which `judge` is shown in turn.
pub(super) fn first_refusal(
    pieces: &[Bytes],
    mut judge: impl FnMut(&Object<'_>) -> Result<(), String>,
) -> Option<String> {
    pieces.iter().find_map(|piece| {
        if !json::lone_surrogates(piece).is_empty() {
            return Some("a message holds half of a surrogate pair".into());
        }
        match Object::parse(piece) {
            Some(message) => judge(&message).err(),
            None => Some("a message is not a JSON object".into()),
        }
    })
}

/// The objects in a message's `content`, or none if that is a string.
pub(super) fn parts<'a>(message: &Object<'a>) -> Vec<Object<'a>> {
    message.array("content").into_iter().map(|part| Object::of(part).unwrap_or_default()).collect()
}

/// `text` in the few-word pieces in which a fake provider streams it.
pub(super) fn fragments(text: &str) -> Vec<String> {
    text.split_inclusive(' ').collect::<Vec<_>>().chunks(8).map(<[&str]>::concat).collect()
}
