//! What the span of a tool's run holds.

use rollbook_core::event::CallStatus;
use rollbook_core::json::Object;

use super::span::Span;
use crate::conversation::{Content, Output};

const NAME: [&str; 4] = ["gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name"];
const CALL_ID: [&str; 4] = ["gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id"];
const ARGUMENTS: [&str; 6] = [
    "gen_ai.tool.call.arguments",
    "tool_arguments",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "input.value",
    "traceloop.entity.input",
];
const RESULT: [&str; 6] = [
    "gen_ai.tool.call.result",
    "tool_response",
    "ai.toolCall.result",
    "ai.toolCall.output",
    "output.value",
    "traceloop.entity.output",
];

pub(super) fn is_run(span: &Span<'_>) -> bool {
    match span.attributes.text(&["openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind"]) {
        Some(kind) => kind.eq_ignore_ascii_case("tool") || kind == "execute_tool",
        None => span.attributes.has(&["gen_ai.tool.name", "ai.toolCall.name"]),
    }
}

/// Strands writes a run's arguments and result as events.
fn in_event(span: &Span<'_>, event: &str, key: &str) -> Option<String> {
    span.events.iter().find(|it| it.name == event)?.attributes.text(&[key])
}

pub(super) fn arguments(span: &Span<'_>) -> Option<String> {
    span.attributes.text(&ARGUMENTS).or_else(|| in_event(span, "gen_ai.tool.message", "content"))
}

pub(super) fn output(span: &Span<'_>) -> Output {
    let attributes = &span.attributes;
    let error = span.error();
    let result = attributes
        .text(&RESULT)
        .or_else(|| in_event(span, "gen_ai.choice", "message"))
        .or(error.clone())
        .unwrap_or_default();
    // LangChain's tools return a whole message, which has the call's id.
    let returned = Object::parse(result.as_bytes()).unwrap_or_default();
    let message = returned.get("data").and_then(Object::of).unwrap_or(returned);
    let message = Some(message).filter(|it| it.get("tool_call_id").is_some()).unwrap_or_default();
    let in_metadata = || Object::parse(attributes.text(&["metadata"])?.as_bytes())?.string("lc_tool_call_id");
    let has_failed = error.is_some() || message.str("status").is_some_and(|status| status == "error");
    Output {
        id: attributes
            .text(&CALL_ID)
            .or_else(|| message.string("tool_call_id"))
            .or_else(in_metadata)
            .unwrap_or_default(),
        name: attributes.text(&NAME).unwrap_or_else(|| span.name.trim_start_matches("execute_tool ").into()),
        content: message.get("content").map_or_else(|| Content::of_text(&result), Content::of_result),
        status: Some(if has_failed { CallStatus::Failed } else { CallStatus::Succeeded }),
        could_be_marked: true,
    }
}
