//! Reading the content blocks, token counts and errors that many agents write in much the same way.

use rollbook_core::build;
use rollbook_core::builder::CallRequest;
use rollbook_core::event::{CallResult, CallStatus, Failure, FailureKind, Item, ItemKind, Origin, Role, Usage};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::payload::View;
use rollbook_core::wire::{cache_writes_for_an_hour, classify};

use super::{Invocation, Part, ToolResult};
use crate::derived::At;
use crate::items;
use crate::lines::RawLine;
use crate::tool::{ToolKind, Tools};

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
pub(crate) fn input(line: RawLine<'_>, content: Raw<'_>, role: Role, origin: Origin) -> Item {
    Item::new(ItemKind::Message(role), origin, line.span(content, View::Message(role)))
}

impl Part {
    /// What the model said in the string `text`, unless that is empty.
    pub(crate) fn text(line: RawLine<'_>, at: At, text: Raw<'_>) -> Option<Self> {
        let json = line.span(text, View::Message(Role::Assistant));
        (text.get() != "\"\"").then_some(Self { at, kind: ItemKind::Message(Role::Assistant), json, call: None })
    }

    /// What the model thought in the string `text`, unless that is empty.
    pub(crate) fn reasoning(line: RawLine<'_>, at: At, text: Raw<'_>) -> Option<Self> {
        let json = line.span(text, View::Reasoning);
        (text.get() != "\"\"").then_some(Self { at, kind: ItemKind::Reasoning, json, call: None })
    }
}

/// The parts of a reply with this content. `inspect` says what a call's name and arguments mean.
pub(crate) fn parts(
    line: RawLine<'_>,
    at: At,
    content: Raw<'_>,
    mut inspect: impl FnMut(&mut Invocation, Option<Raw<'_>>),
) -> Vec<Part> {
    let part = |kind, json| Part { at, kind, json, call: None };
    let message =
        |text: Raw<'_>| part(ItemKind::Message(Role::Assistant), line.span(text, View::Message(Role::Assistant)));
    if content.get().starts_with('"') {
        return Vec::from_iter((content.get() != "\"\"").then(|| message(content)));
    }
    let read = |(text, block): (&str, Object<'_>)| {
        Some(match block.str("type")?.as_ref() {
            "text" => message(block.get("text")?),
            "thinking" | "redacted_thinking" => part(ItemKind::Reasoning, line.span_of(text, View::Reasoning)),
            "tool_use" | "toolCall" => call(line, at, text, &block, &mut inspect),
            other => part(ItemKind::Other(other.into()), line.span_of(text, View::Json)),
        })
    };
    json::objects(content).filter_map(read).collect()
}

/// The call in `block`, whose text is `text`.
pub(crate) fn call(
    line: RawLine<'_>,
    at: At,
    text: &str,
    block: &Object<'_>,
    mut inspect: impl FnMut(&mut Invocation, Option<Raw<'_>>),
) -> Part {
    let [id, name, arguments] = items::members_of_call(block);
    let [id, name] = [id, name].map(|value| value.and_then(json::string).unwrap_or_default().into_owned());
    let input = arguments.map_or_else(|| "{}".into(), |arguments| line.span(arguments, View::Json));
    let mut invocation = Invocation { request: CallRequest::new(id.clone(), name, input), writes: None };
    inspect(&mut invocation, arguments);
    Part { at, kind: ItemKind::Call(id), json: line.span_of(text, View::Call), call: Some(invocation.into()) }
}

/// Fills in a call's command or written file from its agent's table of `tools`, and returns the tool's kind.
pub(crate) fn inspect(tools: &[Tools], line: RawLine<'_>, call: &mut Invocation, input: Option<Raw<'_>>) -> ToolKind {
    inspect_by(tools, line, call, |key| Object::of(input?)?.get(key))
}

/// Like [`inspect`], for `arguments` that have been parsed.
pub(crate) fn inspect_arguments(
    tools: &[Tools],
    line: RawLine<'_>,
    call: &mut Invocation,
    arguments: &Object<'_>,
) -> ToolKind {
    inspect_by(tools, line, call, |key| arguments.get(key))
}

fn inspect_by<'a>(
    tools: &[Tools],
    line: RawLine<'_>,
    call: &mut Invocation,
    argument: impl Fn(&str) -> Option<Raw<'a>>,
) -> ToolKind {
    let Some(tool) = tools.iter().find(|tools| tools.names.contains(&call.request.name.as_str())) else {
        return ToolKind::Other;
    };
    let subject = || argument(tool.subject?);
    match tool.kind {
        ToolKind::Shell => call.request.command = subject().map(|command| line.span(command, View::Text)),
        ToolKind::Editor => call.writes = subject().and_then(json::string).map(Into::into),
        _ => {}
    }
    tool.kind
}

/// Token counts under the names `[input, cache read, cache write, output]`, where the input leaves out the cache.
pub(crate) fn usage(counts: &Object<'_>, names: [&str; 4]) -> Usage {
    let [input, cached_input, cache_write_input, output] = names.map(|name| counts.number::<u64>(name).unwrap_or(0));
    let input = input.saturating_add(cached_input).saturating_add(cache_write_input);
    let cache_write_1h_input = cache_writes_for_an_hour(counts).unwrap_or(0);
    build!(Usage { input, cached_input, cache_write_input, cache_write_1h_input, output, ..Usage::default() })
}

/// A successful result for the call that the string `id` names.
pub(crate) fn result(line: RawLine<'_>, id: Raw<'_>, content: Option<Raw<'_>>) -> ToolResult {
    let call_id = json::string(id).unwrap_or_default().into_owned();
    let view =
        u16::try_from(id.get().len()).ok().map(|id_len| View::Output { id_at: line.offset_of(id.get()), id_len });
    let json = match content.zip(view) {
        Some((content, view)) => line.span(content, view),
        None => items::output_with_text(&call_id, ""),
    };
    let output = content.map(|content| line.span(content, View::Text)).unwrap_or_default();
    let result = CallResult::new(CallStatus::Succeeded, output);
    ToolResult::new(call_id, json, result)
}

/// The text that a string or a list of blocks starts with, still escaped, and with whatever follows it.
pub(crate) fn raw_text(content: Raw<'_>) -> &str {
    let first_text = || json::objects(content).find_map(|(_, block)| block.get("text")).map(Raw::get);
    let text = if content.get().starts_with('[') { first_text() } else { Some(content.get()) };
    text.and_then(|text| text.strip_prefix('"')).unwrap_or_default()
}

/// The number that `text` starts with.
pub(crate) fn leading_number(text: &str) -> Option<i32> {
    text.split(|character: char| !character.is_ascii_digit() && character != '-').next()?.parse().ok()
}

/// The failure that a client describes with `text`: often a status, and then the provider's own body.
pub(crate) fn failure(text: &str) -> Failure {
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
