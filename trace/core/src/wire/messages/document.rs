//! An Anthropic message that is not streamed.

use super::stream::{prompt_counts, signature, stop_reason};
use super::{native_block, tool_use};
use crate::event::{Item, ItemKind};
use crate::json::Object;
use crate::wire::compose::{Json, list};
use crate::wire::{Reply, sse, translate};

pub(super) fn write(reply: &Reply<'_>, model: &str) -> String {
    let usage = reply.end.usage().unwrap_or_default();
    Json::typed("message")
        .text("id", reply.id)
        .text("role", "assistant")
        .text("model", model)
        .raw("content", list(reply.items.iter().filter_map(block)))
        .text("stop_reason", stop_reason(reply))
        .raw("stop_sequence", "null")
        .raw("usage", prompt_counts(usage).raw("output_tokens", usage.output))
        .to_string()
}

fn block(item: &Item) -> Option<Json> {
    let content = translate::content(item);
    match (&item.kind, &content.call) {
        (ItemKind::Message(_), _) => Some(translate::text_part(&content.text)),
        (_, Some(call)) => Some(tool_use(&call.call_id, &call.name, &translate::argument_object(call))),
        (ItemKind::Reasoning, _) => match signature(item) {
            Some(signed) => Some(Json::typed("thinking").text("thinking", &content.text).text("signature", &signed)),
            None => native_block(item),
        },
        _ => native_block(item),
    }
}

/// Each block starts whole, and has no deltas.
pub(super) fn events_of(document: &Object<'_>) -> Option<String> {
    document.get("content")?;
    let mut events = vec![Json::typed("message_start").raw("message", Json::without(document, "content"))];
    for (index, block) in document.array("content").into_iter().enumerate() {
        events.push(Json::typed("content_block_start").raw("index", index).raw("content_block", block));
        events.push(Json::typed("content_block_stop").raw("index", index));
    }
    let delta = Json::new().optional("stop_reason", document.get("stop_reason"));
    let delta = delta.optional("stop_details", document.get("stop_details"));
    events.extend([Json::typed("message_delta").raw("delta", delta), Json::typed("message_stop")]);
    Some(events.iter().map(|event| sse::event(None, &event.to_string())).collect())
}
