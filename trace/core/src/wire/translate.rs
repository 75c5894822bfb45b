//! Helpers for translating Responses items to and from Chat Completions and Anthropic Messages.
//!
//! An item that only one of these wires can take back, such as signed thinking, names that wire in a `wire` member.
//! Every other wire leaves it out, so a session can go on with another provider.

use std::borrow::Cow;

use super::compose::Json;
use super::effort::effort_as_word;
use super::strict_schema::is_strict;
use super::{Prompt, Revision, ToolSpec, Wire};
use crate::event::{Item, ItemKind, Origin, Role};
use crate::json::{self, Object};
use crate::{CallId, Content, ToolCall};

/// Replaces an empty user message. If the message were left out, the model would continue its last answer.
const NO_CONTENT: &str = "(no content)";
/// The longest tool name that providers accept.
pub(super) const MAX_NAME_CHARS: usize = 128;
const RAW_TEXT_SCHEMA: &str =
    r#"{"type":"object","properties":{"input":{"type":"string"}},"required":["input"],"additionalProperties":false}"#;

/// The model's output, and all the input that followed before its next output. Each step is encoded by itself.
pub(super) struct Step<'a> {
    pub(super) output: &'a [Item],
    input: &'a [Item],
}

fn is_input(item: &Item) -> bool {
    matches!(item.kind, ItemKind::Message(Role::User | Role::Developer) | ItemKind::Result(_))
}

fn same_step(earlier: &Item, later: &Item) -> bool {
    !is_input(earlier) || is_input(later)
}

pub(super) fn steps(items: &[Item]) -> impl Iterator<Item = Step<'_>> {
    items.chunk_by(same_step).map(|step| {
        let (output, input) = step.split_at(step.iter().position(is_input).unwrap_or(step.len()));
        Step { output, input }
    })
}

/// Where the last step starts. It is the only one that more items can change.
pub(super) fn last_step(items: &[Item]) -> usize {
    items.len() - items.chunk_by(same_step).next_back().map_or(0, <[Item]>::len)
}

/// Where the latest step starts for which `is_wanted` holds, or else 0.
pub(super) fn latest_step(items: &[Item], is_wanted: impl Fn(&Step<'_>) -> bool) -> usize {
    let mut end = items.len();
    loop {
        let start = last_step(&items[..end]);
        if start == 0 || steps(&items[start..end]).any(|step| is_wanted(&step)) {
            return start;
        }
        end = start;
    }
}

impl Step<'_> {
    /// Each result with its call's id. They go first, even if a message arrived while the calls ran.
    pub(super) fn results(&self) -> impl Iterator<Item = (&str, Content)> {
        self.result_items().map(|(id, item)| (id, content(item)))
    }

    /// As [`Step::results`], with each item as it is.
    pub(super) fn result_items(&self) -> impl Iterator<Item = (&str, &Item)> {
        self.input.iter().filter_map(|item| match &item.kind {
            ItemKind::Result(id) => Some((id.as_str(), item)),
            _ => None,
        })
    }

    /// The messages, with none left blank. A developer message is sent as a user message, since `user` is the only role
    /// that every server accepts anywhere.
    pub(super) fn messages(&self) -> impl Iterator<Item = Content> {
        self.input.iter().filter(|item| matches!(item.kind, ItemKind::Message(_))).filter_map(|item| {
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

/// The effort as OpenAI's two APIs take it.
pub(super) fn effort<'a>(prompt: &Prompt<'a>) -> Option<&'a str> {
    prompt.reasoning_effort.map(|effort| if prompt.revision == Revision::V1 { effort } else { effort_as_word(effort) })
}

/// The output schema as OpenAI's two APIs take it.
pub(super) fn named_schema(prompt: &Prompt<'_>) -> Option<Json> {
    let schema = prompt.output_schema?;
    let strict = prompt.revision == Revision::V1 || is_strict(schema);
    Some(Json::new().text("name", "output").raw("strict", strict).raw("schema", schema))
}

fn is_name_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// Whether Anthropic accepts `id` as the id of a call.
pub fn is_legal_id(id: &str) -> bool {
    !id.is_empty() && id.chars().all(is_name_char)
}

/// A tool's name, changed as far as providers require.
pub fn legal_name(name: &str) -> String {
    let name: String = name.chars().take(MAX_NAME_CHARS).map(|c| if is_name_char(c) { c } else { '_' }).collect();
    if name.is_empty() { "unnamed".into() } else { name }
}

/// A call's name with its namespace in front, as a provider takes it.
pub fn flat_name(call: &ToolCall) -> String {
    match &call.namespace {
        Some(namespace) => legal_name(&format!("{}__{}", namespace.trim_end_matches('_'), call.name)),
        None => legal_name(&call.name),
    }
}

/// A call's arguments as the model of a function-only wire would write them, mistakes included.
pub(super) fn arguments(call: &ToolCall) -> Cow<'_, str> {
    if call.freeform { Json::new().text("input", &call.input).to_string().into() } else { call.input.as_str().into() }
}

/// A call's arguments as a valid JSON object. Servers parse the calls that are sent back to them, and refuse the
/// request if that fails.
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

/// The text part of a chat message, which is also Anthropic's text block.
pub(super) fn text_part(text: &str) -> Json {
    Json::typed("text").text("text", text)
}

/// The objects in a message's `content`, or none if that is a string.
pub(super) fn parts<'a>(message: &Object<'a>) -> Vec<Object<'a>> {
    message.array("content").into_iter().map(|part| Object::of(part).unwrap_or_default()).collect()
}

/// `text` in the few-word pieces in which a fake provider streams it.
pub fn fragments(text: &str) -> Vec<String> {
    text.split_inclusive(' ').collect::<Vec<_>>().chunks(8).map(<[&str]>::concat).collect()
}
