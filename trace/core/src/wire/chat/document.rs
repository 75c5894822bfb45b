//! A chat completion that is not streamed.

use super::stream::{counts, finish_reason};
use super::{EXTRA_CONTENT, extra_content, reasoning_members};
use crate::event::ItemKind;
use crate::json::{Object, quote};
use crate::wire::compose::{Json, list};
use crate::wire::{Reply, sse, translate};

pub(super) fn write(reply: &Reply<'_>, model: &str) -> String {
    let mut text = None::<String>;
    let mut reasoning = Json::new();
    let mut calls = Vec::new();
    for item in reply.items {
        let content = translate::content(item);
        match (&item.kind, &content.call) {
            (ItemKind::Message(_), _) => text.get_or_insert_default().push_str(&content.text),
            (ItemKind::Reasoning, _) => {
                let (field, details) = reasoning_members(item);
                reasoning = Json::new().text(&field, &content.text).optional("reasoning_details", details);
            }
            (_, Some(call)) => {
                let function = Json::new().text("name", &call.name).text("arguments", &translate::arguments(call));
                let call = Json::typed("function").text("id", &call.call_id).raw("function", function);
                calls.push(call.optional(EXTRA_CONTENT, extra_content(item)));
            }
            (_, None) => {}
        }
    }
    let message = Json::new()
        .text("role", "assistant")
        .raw("content", text.map_or("null".into(), |text| quote(&text)))
        .merge(reasoning)
        .optional("tool_calls", (!calls.is_empty()).then(|| list(calls)));
    let choice = Json::new().raw("index", 0).raw("message", message).text("finish_reason", finish_reason(reply));
    Json::new()
        .text("id", reply.id)
        .text("object", "chat.completion")
        .raw("created", 0)
        .text("model", model)
        .raw("choices", list([choice]))
        .optional("usage", reply.end.usage().map(counts))
        .to_string()
}

/// One chunk, whose delta is the whole message.
pub(super) fn events_of(document: &Object<'_>) -> Option<String> {
    let choice = Object::of(*document.array("choices").first()?)?;
    let choice = Json::without(&choice, "message").raw("delta", choice.get("message")?);
    let chunk = Json::without(document, "choices").raw("choices", list([choice]));
    Some(sse::event(None, &chunk.to_string()) + &sse::event(None, "[DONE]"))
}
