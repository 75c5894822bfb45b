//! Everything that providers are known to refuse, one row for each refusal.
//!
//! A row names its wire formats and has a test, which returns the provider's message if the request is refused. The
//! row's constructor says what the test is shown. Of the rows that are shown the same thing, the first that fails wins.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem::Finder;

use super::{Block, Message, Row, Stored, Text};
use crate::event::ItemKind;
use crate::items::kind_of;
use crate::json::{self, Object};
use crate::wire::Wire;
use crate::wire::translate::{MAX_NAME_CHARS, is_legal_id, is_object, legal_name};

const ALL: &[Wire] = Wire::ALL;
const RESPONSES: &[Wire] = &[Wire::Responses];
const CHAT: &[Wire] = &[Wire::Chat];
const MESSAGES: &[Wire] = &[Wire::Messages];

const MAX_CACHE_MARKS: usize = 4;

/// The message, if the condition holds.
macro_rules! refuse_if {
    ($condition:expr, $($message:tt)+) => {
        $condition.then(|| format!($($message)+))
    };
}

pub(super) static TABLE: &[Row] = &[
    // An item, whatever surrounds it.
    Row::item(ALL, has_suspect_escape, |Text { json, .. }| {
        let at = *json::lone_surrogates(json).first()?;
        Some(format!("it holds {}, half of a surrogate pair", String::from_utf8_lossy(&json[at..at + 6])))
    }),
    Row::item(ALL, |_| false, |item| refuse_if!(item.object.is_none(), "it is not a JSON object")),
    Row::item(ALL, has_suspect_name, |item| {
        let name = item.object.as_ref().filter(|it| matches!(kind_of(it), ItemKind::Call(_)))?.str("name")?;
        let legal = format_args!("1 to {MAX_NAME_CHARS} letters, digits, `_` and `-`");
        refuse_if!(legal_name(&name) != name, "the tool name {name:?} is not {legal}")
    }),
    Row::item(ALL, mentions_image, |item| {
        refuse_if!(has_broken_image(item.object.as_ref()?), "an image's data URL is not valid base64")
    }),
    // The pairing of calls and outputs.
    Row::output(ALL, |id, call| refuse_if!(call.is_none(), "the output for {id} has no call before it")),
    Row::output(ALL, |id, call| {
        refuse_if!(call?.has_output && !call?.is_cell, "the output for {id} is the second for that call")
    }),
    Row::call(ALL, |call| refuse_if!(!call.has_output, "the call {} has no output", call.id)),
    // The text of a piece, as it is sent.
    Row::piece(ALL, |piece| {
        refuse_if!(!json::lone_surrogates(piece.json).is_empty(), "a message holds half of a surrogate pair")
    }),
    Row::piece(ALL, |piece| refuse_if!(piece.object.is_none(), "a message is not a JSON object")),
    // OpenAI Responses. New kinds of item and part appear often, so only known mistakes are refused.
    Row::message(RESPONSES, |it| Some(format!("an item is for the `{}` wire alone", it.object.str("wire")?))),
    // With `store: false` the provider keeps nothing, and refuses reasoning that is only an id and a summary.
    Row::message(RESPONSES, |it| {
        let is_bare = it.object.get("encrypted_content").is_none() && it.parts.is_empty();
        refuse_if!(it.kind == ItemKind::Reasoning && is_bare, "a reasoning item has no encrypted content")
    }),
    Row::message(RESPONSES, |it| {
        refuse_if!(matches!(&it.kind, ItemKind::Call(id) | ItemKind::Result(id) if id.is_empty()), "a call_id is empty")
    }),
    Row::message(RESPONSES, |it| {
        let ItemKind::Other(kind) = &it.kind else { return None };
        let needs_id = kind.starts_with("function_call") || kind.starts_with("custom_tool_call");
        refuse_if!(needs_id, "a {kind} item has no call_id")
    }),
    Row::message(RESPONSES, |it| {
        let ItemKind::Result(_) = it.kind else { return None };
        let parts: Vec<_> =
            it.object.array("output").into_iter().map(|it| Object::of(it).unwrap_or_default()).collect();
        wrong_part("a call's output", &parts, |kind| is_output_part(kind) || is_foreign_part(kind))
    }),
    Row::message(RESPONSES, |it| match (&it.kind, it.role) {
        (ItemKind::Message(_), "assistant") => it.wrong_part(|kind| is_input_part(kind) || is_foreign_part(kind)),
        (ItemKind::Message(_), _) => it
            .wrong_role(&["user", "developer", "system"])
            .or_else(|| it.wrong_part(|kind| is_output_part(kind) || is_foreign_part(kind))),
        _ => None,
    }),
    // Chat Completions.
    Row::message(CHAT, |it| it.wrong_role(&["user", "assistant", "system", "developer", "tool"])),
    Row::message(CHAT, |it| match it.role {
        "user" => it.wrong_part(|kind| !matches!(kind, "text" | "image_url" | "input_audio" | "file")),
        "assistant" => it.wrong_part(|kind| !matches!(kind, "text" | "refusal")),
        _ => it.wrong_part(|kind| kind != "text"),
    }),
    Row::message(CHAT, |it| {
        refuse_if!(
            it.object.get("content").is_none() && it.object.array("tool_calls").is_empty(),
            "{it} has no content"
        )
    }),
    Row::message(CHAT, |it| {
        let id = it.object.string("tool_call_id").unwrap_or_default();
        let is_stray = it.role == "tool" && !it.history.open_calls.contains(&id);
        refuse_if!(is_stray, "the tool message for {id:?} does not come right after its call")
    }),
    Row::message(CHAT, |it| {
        let id = it.history.open_calls.first()?;
        refuse_if!(it.role != "tool", "{it} comes before the tool message for {id:?}")
    }),
    Row::block(CHAT, |call| refuse_if!(call.id.is_empty(), "a tool call has no id")),
    Row::block(CHAT, |Block { id, history, .. }| {
        refuse_if!(history.new_calls.contains(id), "two tool calls have the id {id:?}")
    }),
    Row::block(CHAT, |Block { id, object, .. }| {
        let is_valid = object.object("function").str("arguments").is_some_and(|arguments| is_object(&arguments));
        refuse_if!(!is_valid, "the arguments of {id:?} are not a string that holds a JSON object")
    }),
    // Anthropic Messages.
    Row::message(MESSAGES, |it| it.wrong_role(&["user", "assistant"])),
    Row::message(MESSAGES, |it| refuse_if!(it.parts.is_empty() && lacks(it.object, "content"), "{it} has no content")),
    Row::block(MESSAGES, |it| {
        refuse_if!(it.history.cache_marks > MAX_CACHE_MARKS, "more than {MAX_CACHE_MARKS} blocks have a cache mark")
    }),
    Row::block(MESSAGES, |Block { kind, role, .. }| {
        let is_wrong = match *kind {
            "tool_use" | "thinking" | "redacted_thinking" => *role == "user",
            "tool_result" | "image" => *role == "assistant",
            other => matches!(other, "" | "input_text" | "output_text" | "input_image" | "image_url"),
        };
        refuse_if!(is_wrong, "a message with the role `{role}` has a block of type {kind:?}")
    }),
    Row::block(MESSAGES, |it| refuse_if!(it.kind == "text" && lacks(it.object, "text"), "a text block is empty")),
    Row::block(MESSAGES, |it| {
        refuse_if!(it.kind == "thinking" && lacks(it.object, "signature"), "a thinking block has no signature")
    }),
    Row::block(MESSAGES, |it| {
        let is_thinking = matches!(it.kind, "thinking" | "redacted_thinking");
        refuse_if!(is_thinking && it.object.get("cache_control").is_some(), "a thinking block has a cache mark")
    }),
    Row::block(MESSAGES, |Block { kind, id, .. }| {
        refuse_if!(
            *kind == "tool_use" && !is_legal_id(id),
            "the tool_use id {id:?} is not letters, digits, `_` and `-`"
        )
    }),
    Row::block(MESSAGES, |Block { kind, id, history, .. }| {
        refuse_if!(*kind == "tool_use" && history.call_ids.contains(id), "two tool_use blocks have the id {id:?}")
    }),
    Row::block(MESSAGES, |Block { kind, id, object, .. }| {
        let is_wrong = *kind == "tool_use" && object.get("input").and_then(Object::of).is_none();
        refuse_if!(is_wrong, "the input of {id:?} is not a JSON object")
    }),
    Row::block(MESSAGES, |it| {
        let is_late = it.is_result() && it.history.has_other_content;
        refuse_if!(is_late, "the tool_result for {:?} comes after other content", it.id)
    }),
    Row::block(MESSAGES, |it| {
        let is_stray = it.is_result() && !it.history.open_calls.contains(&it.id);
        refuse_if!(is_stray, "the tool_result for {:?} does not come right after its call", it.id)
    }),
    Row::message_end(MESSAGES, |history| {
        Some(format!("the message after the tool_use {:?} lacks its tool_result", history.open_calls.first()?))
    }),
];

impl Message<'_> {
    fn wrong_role(&self, allowed: &[&str]) -> Option<String> {
        refuse_if!(!allowed.contains(&self.role), "a message has the role {:?}", self.role)
    }

    fn wrong_part(&self, is_wrong: fn(&str) -> bool) -> Option<String> {
        wrong_part(self, self.parts, is_wrong)
    }
}

fn wrong_part(holder: impl std::fmt::Display, parts: &[Object<'_>], is_wrong: fn(&str) -> bool) -> Option<String> {
    let kind = parts.iter().map(|part| part.str("type").unwrap_or_default()).find(|kind| is_wrong(kind))?;
    Some(format!("{holder} has a content part of type {kind:?}"))
}

fn is_input_part(kind: &str) -> bool {
    matches!(kind, "input_text" | "input_image" | "input_file")
}

fn is_output_part(kind: &str) -> bool {
    matches!(kind, "output_text" | "refusal")
}

/// Whether a content part has no type, or a type that belongs to another wire format than Responses.
fn is_foreign_part(kind: &str) -> bool {
    matches!(kind, "" | "text" | "image" | "image_url")
}

fn lacks(object: &Object<'_>, key: &str) -> bool {
    object.str(key).is_none_or(|text| text.is_empty())
}

fn has_broken_image(item: &Object<'_>) -> bool {
    let is_base64 = |(_, data): (&str, &str)| !data.is_empty() && STANDARD.decode(data).is_ok();
    let parts = ["content", "output"].into_iter().flat_map(|key| item.array(key)).filter_map(Object::of);
    let mut urls = parts.filter_map(|part| part.str("image_url"));
    urls.any(|url| url.strip_prefix("data:").is_some_and(|rest| !rest.split_once(";base64,").is_some_and(is_base64)))
}

/// Finds the escapes of surrogates. It also finds escaped lower-case letters, which could hide a word that another
/// prefilter looks for.
fn has_suspect_escape(Stored { json, .. }: &Stored<'_>) -> bool {
    static ESCAPE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r"\u"));
    ESCAPE.find_iter(json).any(|at| matches!(json[at + 2..], [b'd' | b'D', ..] | [b'0', b'0', b'5'..=b'7', ..]))
}

fn has_suspect_name(Stored { json, is_call }: &Stored<'_>) -> bool {
    *is_call && Object::parse(json).and_then(|call| call.str("name")).is_none_or(|name| legal_name(&name) != name)
}

fn mentions_image(Stored { json, .. }: &Stored<'_>) -> bool {
    static IMAGE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("image"));
    let mut endings = IMAGE.find_iter(json).map(|at| &json[at + "image".len()..]);
    endings.any(|rest| rest.starts_with(b"\"") || rest.starts_with(b"_url"))
}
