//! The content blocks of Claude Code, pi and ATIF, as Responses items.
//!
//! An item is put together only when it is read. Strings are copied with their escapes, so that a lone surrogate is
//! still there for `item-is-sendable` to find.

use rollbook_core::Payload;
use rollbook_core::event::{CallResult, CallStatus, Failure, FailureKind, Item, ItemKind, Origin, Role};
use rollbook_core::items::image_url;
use rollbook_core::json::{self, Object, Raw, quote};
use rollbook_core::payload::View;
use rollbook_core::wire::classify;

use super::At;
use super::lines::RawLine;
use super::story::{Answer, Part, Request};

/// Words in an error that came with neither a status nor a body.
const PLAIN_ERRORS: [(&str, FailureKind); 7] = [
    ("rate limit", FailureKind::RateLimit),
    ("limit reached", FailureKind::Quota),
    ("overloaded", FailureKind::Server),
    ("timed out", FailureKind::Timeout),
    ("was closed", FailureKind::StreamCut),
    ("connect", FailureKind::Network),
    ("api key", FailureKind::Auth),
];

/// A message whose content, a string or a list of blocks, is `content`.
pub(super) fn input(line: RawLine<'_>, content: Raw<'_>, role: Role, origin: Origin) -> Item {
    Item::new(ItemKind::Message(role), origin, line.span(content, View::Message(role)))
}

/// The parts of a reply with this content. `inspect` says what a call's name and arguments mean.
pub(super) fn parts(
    line: RawLine<'_>,
    at: At,
    content: Raw<'_>,
    mut inspect: impl FnMut(&str, &mut Request, Option<Raw<'_>>),
) -> Vec<Part> {
    let part = |kind, json| Part { at, kind, json, call: None };
    let said = |text| part(ItemKind::Message(Role::Assistant), line.span(text, View::Message(Role::Assistant)));
    if content.get().starts_with('"') {
        return Vec::from_iter((content.get() != "\"\"").then(|| said(content)));
    }
    let read = |(text, block): (&str, Object<'_>)| {
        Some(match block.str("type")?.as_ref() {
            "text" => {
                let json = line.span(block.get("text")?, View::Message(Role::Assistant));
                part(ItemKind::Message(Role::Assistant), json)
            }
            "thinking" | "redacted_thinking" => part(ItemKind::Reasoning, line.span_of(text, View::Reasoning)),
            "tool_use" | "toolCall" => call(line, at, text, &block, &mut inspect),
            other => part(ItemKind::Other(other.into()), line.span_of(text, View::Json)),
        })
    };
    json::objects(content).filter_map(read).collect()
}

/// The call in `block`, whose text is `text`.
pub(super) fn call(
    line: RawLine<'_>,
    at: At,
    text: &str,
    block: &Object<'_>,
    mut inspect: impl FnMut(&str, &mut Request, Option<Raw<'_>>),
) -> Part {
    let [id, name, arguments] = members_of_call(block);
    let [id, name] = [id, name].map(|value| value.and_then(json::string).unwrap_or_default().into_owned());
    let input = arguments.map_or_else(|| "{}".into(), |arguments| line.span(arguments, View::Json));
    let mut request = Request { name, input, command: None, writes: None };
    inspect(&id, &mut request, arguments);
    Part { at, kind: ItemKind::Call(id), json: line.span_of(text, View::Call), call: Some(request.into()) }
}

fn members_of_call<'a>(block: &Object<'a>) -> [Option<Raw<'a>>; 3] {
    [["id", "tool_call_id"], ["name", "function_name"], ["input", "arguments"]]
        .map(|keys| keys.into_iter().find_map(|key| block.get(key)))
}

/// A successful result for the call that the string `id` names.
pub(super) fn answer(line: RawLine<'_>, id: Raw<'_>, content: Option<Raw<'_>>) -> Answer {
    let call_id = json::string(id).unwrap_or_default().into_owned();
    let view =
        u16::try_from(id.get().len()).ok().map(|id_len| View::Output { id_at: line.offset_of(id.get()), id_len });
    let json = match content.zip(view) {
        Some((content, view)) => line.span(content, view),
        None => output_of(&call_id, ""),
    };
    let output = content.map(|content| line.span(content, View::Text)).unwrap_or_default();
    Answer {
        call_id,
        json,
        result: CallResult::new(CallStatus::Succeeded, output),
        implies_zero: false,
        created: false,
    }
}

/// A result item whose text is not in any file.
pub(super) fn output_of(call_id: &str, text: &str) -> Payload {
    Payload::new(output_item(&quote(call_id), &quote(text)))
}

/// The text that a string or a list of blocks starts with, still escaped, and with whatever follows it.
pub(super) fn opening(content: Raw<'_>) -> &str {
    let first_text = || json::objects(content).find_map(|(_, block)| block.get("text")).map(Raw::get);
    let text = if content.get().starts_with('[') { first_text() } else { Some(content.get()) };
    text.and_then(|text| text.strip_prefix('"')).unwrap_or_default()
}

/// The number that `text` starts with.
pub(super) fn leading_number(text: &str) -> Option<i32> {
    text.split(|character: char| !character.is_ascii_digit() && character != '-').next()?.parse().ok()
}

/// The failure that a client describes with `text`: often a status, and then the provider's own body.
pub(super) fn failure(text: &str) -> Failure {
    let status =
        leading_number(text).and_then(|status| u16::try_from(status).ok()).filter(|it| (400..600).contains(it));
    let body = text.find('{').map(|at| &text[at..]).filter(|body| Object::parse(body.as_bytes()).is_some());
    let mut failure = classify(status, body.unwrap_or(text));
    if status.is_none() && body.is_none() && failure.kind == FailureKind::Server {
        let words = text.to_lowercase();
        let known = PLAIN_ERRORS.into_iter().find(|(sign, _)| words.contains(sign));
        failure.kind = known.map_or(FailureKind::Other, |(_, kind)| kind);
    }
    failure
}

pub(super) fn as_message(role: Role, content: Raw<'_>) -> String {
    format!(r#"{{"type":"message","role":"{role}","content":{}}}"#, content_parts(role, content))
}

/// `value` is a thinking block, or only its text.
pub(super) fn as_reasoning(value: Raw<'_>) -> String {
    let text = Object::of(value).map_or(Some(value), |block| block.get("thinking"));
    let summary = text.map(|text| format!(r#"{{"type":"summary_text","text":{}}}"#, as_string(text)));
    // Anthropic takes its thinking back only with the signature, or as the data that stands for it.
    let signed = Object::of(value).filter(|block| block.get("signature").or(block.get("data")).is_some());
    let native = signed.map(|block| format!(r#","wire":"messages","block":{}"#, block.with("thinking", None)));
    format!(r#"{{"type":"reasoning","summary":[{}]{}}}"#, summary.unwrap_or_default(), native.unwrap_or_default())
}

pub(super) fn as_call(block: Raw<'_>) -> String {
    let [id, name, arguments] = members_of_call(&Object::of(block).unwrap_or_default());
    let [id, name] = [id, name].map(|value| value.map_or_else(|| quote(""), as_string));
    let arguments = arguments.map_or_else(|| quote("{}"), as_string);
    format!(r#"{{"type":"function_call","call_id":{id},"name":{name},"arguments":{arguments}}}"#)
}

pub(super) fn as_output(id: Raw<'_>, content: Raw<'_>) -> String {
    let output = if content.get().starts_with('[') { content_parts(Role::User, content) } else { as_string(content) };
    output_item(&as_string(id), &output)
}

fn output_item(id: &str, output: &str) -> String {
    format!(r#"{{"type":"function_call_output","call_id":{id},"output":{output}}}"#)
}

fn content_parts(role: Role, content: Raw<'_>) -> String {
    let kind = if role == Role::Assistant { "output_text" } else { "input_text" };
    let text = |string: String| format!(r#"{{"type":"{kind}","text":{string}}}"#);
    if !content.get().starts_with('[') {
        return format!("[{}]", text(as_string(content)));
    }
    let part = |(_, block): (&str, Object<'_>)| {
        let kind = block.str("type").unwrap_or_default();
        Some(match (kind.as_ref(), block.get("text"), image_url(&block)) {
            // A result that shares its line with a message is an item of its own.
            ("tool_result", ..) => return None,
            (_, Some(string), _) => text(as_string(string)),
            (_, _, Some(url)) => format!(r#"{{"type":"input_image","image_url":{}}}"#, quote(&url)),
            // A medium that is kept in a file of its own is named, and never opened.
            _ => {
                let name = block.object("source").string("path").or_else(|| block.string("tool_name"));
                text(quote(&name.map_or_else(|| format!("[{kind}]"), |name| format!("[{kind}: {name}]"))))
            }
        })
    };
    format!("[{}]", json::objects(content).filter_map(part).collect::<Vec<_>>().join(","))
}

/// A string as it is, and any other value as a string that holds its JSON.
fn as_string(value: Raw<'_>) -> String {
    if value.get().starts_with('"') {
        return value.get().to_owned();
    }
    let json = compact(value);
    let mut string = String::from('"');
    let mut from = 0;
    for at in json::lone_surrogates(json.as_bytes()).into_iter().chain([json.len()]) {
        let quoted = quote(&json[from..at]);
        string += &quoted[1..quoted.len() - 1];
        from = json.len().min(at + r"\ud800".len());
        string += &json[at..from];
    }
    string + "\""
}

/// `value` without the space between its tokens, so that a file's layout does not change what it says.
pub(super) fn compact(value: Raw<'_>) -> String {
    let mut json = String::with_capacity(value.get().len());
    let mut rest = value.get();
    while !rest.is_empty() {
        let (tokens, from_string) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        json.extend(tokens.split_ascii_whitespace());
        let (string, after) = from_string.split_at(super::lines::string_len(from_string.as_bytes()));
        json += string;
        rest = after;
    }
    json
}
