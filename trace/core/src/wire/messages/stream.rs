//! The events of a streamed Anthropic message: reading a server's, and writing a fake provider's.

use std::collections::BTreeMap;

use super::{error, native_block, native_item, tool_use};
use crate::Digest;
use crate::event::{FailureKind, Item, ItemKind, Role, Usage};
use crate::json::{self, Object, quote};
use crate::wire::compose::{Fragments, Json};
use crate::wire::decoder::{Decoded, Delta, EventReader};
use crate::wire::translate::{self, fragments, is_blank};
use crate::wire::{Reply, ReplyEnd, sse};

#[derive(Default)]
pub(super) struct Reader {
    /// The blocks that have started and not stopped.
    blocks: BTreeMap<u64, Block>,
    stop_reason: Option<String>,
    /// Why the model refused, if the provider says.
    explanation: Option<String>,
    beside_totals: Usage,
}

struct Block {
    /// Its JSON when it started.
    start: String,
    /// Its text, its thinking, or the JSON of its input.
    body: Fragments,
    signature: Option<String>,
}

impl EventReader for Reader {
    fn event(&mut self, data: &str, decoded: &mut Decoded, progress: &mut dyn FnMut(Delta<'_>)) {
        let Some(event) = Object::parse(data.as_bytes()) else { return };
        let index = event.number("index").unwrap_or(0);
        match event.str("type").unwrap_or_default().as_ref() {
            "message_start" => {
                let message = event.object("message");
                decoded.id = message.string("id");
                self.update_usage(&message, decoded);
            }
            "content_block_start" => {
                let Some(start) = event.get("content_block") else { return };
                let mut block = Block { start: start.get().into(), body: Fragments::default(), signature: None };
                block.add(&event.object("content_block"), progress);
                decoded.items.extend(self.blocks.insert(index, block).and_then(Block::item));
            }
            "content_block_delta" => {
                if let Some(block) = self.blocks.get_mut(&index) {
                    block.add(&event.object("delta"), progress);
                }
            }
            "content_block_stop" => decoded.items.extend(self.blocks.remove(&index).and_then(Block::item)),
            "message_delta" => {
                let delta = event.object("delta");
                self.stop_reason = delta.string("stop_reason").or(self.stop_reason.take());
                self.explanation = delta.object("stop_details").string("explanation").or(self.explanation.take());
                self.update_usage(&event, decoded);
            }
            "message_stop" => {
                decoded.usage.iter_mut().for_each(|usage| *usage += std::mem::take(&mut self.beside_totals));
                decoded.items.extend(std::mem::take(&mut self.blocks).into_values().filter_map(Block::item));
                match self.stop_reason.as_deref() {
                    Some("refusal") if let Some(why) = self.explanation.as_ref().filter(|_| !decoded.is_v1()) => {
                        decoded.stop(FailureKind::Incomplete, &format!("refusal ({why})"));
                    }
                    Some(reason @ "server_timeout") if !decoded.is_v1() => decoded.stop(FailureKind::Server, reason),
                    Some(reason @ ("max_tokens" | "refusal" | "pause_turn" | "schema_enforcement_failed")) => {
                        decoded.stop(FailureKind::Incomplete, reason);
                    }
                    Some(reason @ "model_context_window_exceeded") => {
                        decoded.stop(FailureKind::ContextOverflow, reason)
                    }
                    _ => decoded.end = Some(Ok(())),
                }
            }
            // llama.cpp gives its errors no type.
            _ if event.get("error").is_some() => decoded.end_with_error(data),
            _ => {}
        }
    }
}

impl Block {
    /// Takes a delta, or the content that the block starts with. Citations are not kept: the text stands without them.
    fn add(&mut self, delta: &Object<'_>, progress: &mut dyn FnMut(Delta<'_>)) {
        for key in ["text", "thinking", "partial_json"] {
            let Some((raw, text)) = delta.get(key).and_then(|raw| Some((raw, json::string(raw)?))) else { continue };
            self.body.push(raw);
            match key {
                "text" if !text.is_empty() => progress(Delta::Text(&text)),
                "thinking" if !text.is_empty() => progress(Delta::Reasoning(&text)),
                _ => {}
            }
        }
        self.signature = delta.string("signature").or(self.signature.take());
    }

    fn item(self) -> Option<String> {
        let start = Object::parse(self.start.as_bytes())?;
        let body = self.body.text();
        let whole = match start.str("type")?.as_ref() {
            "text" => return (!body.is_empty()).then(|| translate::message_item(Role::Assistant, &body, &[])),
            "tool_use" => {
                let arguments = if is_blank(&body) { start.get("input").map_or("{}", |it| it.get()) } else { &body };
                let [id, name] = ["id", "name"].map(|key| start.str(key).unwrap_or_default());
                return Some(translate::call_item(&id, &name, arguments));
            }
            "thinking" => {
                let unsigned = Json::without(&start, "thinking").text("thinking", &body).to_string();
                let signature = self.signature.as_deref().map(quote);
                Json::without(&Object::parse(unsigned.as_bytes())?, "signature")
                    .optional("signature", signature)
                    .to_string()
            }
            _ if translate::is_object(&body) => Json::without(&start, "input").raw("input", body.trim()).to_string(),
            _ => self.start.clone(),
        };
        Some(native_item(&Object::parse(whole.as_bytes())?))
    }
}

impl Reader {
    /// Reads the usage in `holder`. Each count is a running total, and a count that is absent keeps its earlier value.
    fn update_usage(&mut self, holder: &Object<'_>, decoded: &mut Decoded) {
        let Some(counts) = holder.get("usage").and_then(Object::of) else { return };
        if counts.get("iterations").is_some() {
            self.beside_totals = usage_beside_totals(&counts);
        }
        let old = decoded.usage.unwrap_or_default();
        let cached_input = counts.number("cache_read_input_tokens").unwrap_or(old.cached_input);
        let cache_write_input = counts.number("cache_creation_input_tokens").unwrap_or(old.cache_write_input);
        let uncached: u64 = counts.number("input_tokens").unwrap_or(uncached(&old));
        decoded.usage = Some(Usage {
            input: uncached.saturating_add(cached_input).saturating_add(cache_write_input),
            cached_input,
            cache_write_input,
            cache_write_1h_input: cache_writes_for_an_hour(&counts)
                .filter(|_| !decoded.is_v1())
                .unwrap_or(old.cache_write_1h_input),
            output: counts.number("output_tokens").unwrap_or(old.output),
            reasoning_output: counts
                .object("output_tokens_details")
                .number("thinking_tokens")
                .unwrap_or(old.reasoning_output),
        });
    }
}

/// How many of the cache writes in a message's `counts` are kept for an hour, if they say.
pub fn cache_writes_for_an_hour(counts: &Object<'_>) -> Option<u64> {
    counts.object("cache_creation").number("ephemeral_1h_input_tokens")
}

/// The tokens that a message's `counts` list in `iterations` and leave out of its totals: those of an advisor, and of a
/// compaction by the provider.
pub fn usage_beside_totals(counts: &Object<'_>) -> Usage {
    let mut sum = Usage::default();
    for (_, iteration) in counts.get("iterations").into_iter().flat_map(json::objects) {
        if matches!(iteration.str("type").as_deref(), Some("advisor_message" | "compaction")) {
            let count = |name| iteration.number::<u64>(name).unwrap_or(0);
            let cached_input = count("cache_read_input_tokens");
            let cache_write_input = count("cache_creation_input_tokens");
            let input = count("input_tokens").saturating_add(cached_input).saturating_add(cache_write_input);
            sum += Usage { cached_input, cache_write_input, ..Usage::new(input, count("output_tokens")) };
        }
    }
    sum
}

/// What Anthropic calls `input_tokens`.
fn uncached(usage: &Usage) -> u64 {
    usage.input.saturating_sub(usage.cached_input).saturating_sub(usage.cache_write_input)
}

pub(super) fn prompt_counts(usage: Usage) -> Json {
    Json::new()
        .raw("input_tokens", uncached(&usage))
        .raw("cache_creation_input_tokens", usage.cache_write_input)
        .raw("cache_read_input_tokens", usage.cached_input)
}

pub(super) fn stop_reason(reply: &Reply<'_>) -> &'static str {
    match reply.end {
        ReplyEnd::Incomplete(_) => "max_tokens",
        _ if reply.has_calls() => "tool_use",
        _ => "end_turn",
    }
}

/// The signature for a reasoning item that is sent as a thinking block. `None` if the item is another type of block.
pub(super) fn signature(item: &Item) -> Option<String> {
    let object = Object::parse(item.json.bytes()?)?;
    let block = object.object("block");
    let given = match block.str("type").as_deref() {
        Some("thinking") => block.string("signature"),
        Some(_) => return None,
        None => object.string("encrypted_content"),
    };
    Some(given.unwrap_or_else(|| Digest::of(translate::content(item).text.as_bytes()).to_string()))
}

pub(super) fn write(reply: &Reply<'_>, model: Option<&str>) -> String {
    let mut stream = String::new();
    let mut send = |kind: &str, members: Json| {
        stream += &sse::event(Some(kind), &Json::typed(kind).merge(members).to_string());
    };
    // The SDKs require usage here, also of a message that will fail.
    let usage = reply.end.usage().or(model.map(|_| Usage::default()));
    let counts = usage.map(|usage| prompt_counts(usage).raw("output_tokens", 0));
    let message = Json::typed("message").text("id", reply.id).text("role", "assistant").raw("content", "[]");
    let message = message.optional("model", model.map(quote)).optional("usage", counts);
    send("message_start", Json::new().raw("message", &message));
    for (index, (start, deltas)) in reply.items.iter().filter_map(block).enumerate() {
        send("content_block_start", Json::new().raw("index", index).raw("content_block", &start));
        for delta in deltas {
            send("content_block_delta", Json::new().raw("index", index).raw("delta", &delta));
        }
        send("content_block_stop", Json::new().raw("index", index));
    }
    match reply.end {
        ReplyEnd::Completed(usage) | ReplyEnd::Incomplete(usage) => {
            let delta = Json::new().text("stop_reason", stop_reason(reply)).raw("stop_sequence", "null");
            let details = Json::new().raw("thinking_tokens", usage.reasoning_output);
            let counts = Json::new().raw("output_tokens", usage.output).raw("output_tokens_details", details);
            send("message_delta", Json::new().raw("delta", &delta).raw("usage", &counts));
            send("message_stop", Json::new());
        }
        ReplyEnd::Failed { code, message } => {
            stream += &sse::event(Some("error"), &error(None, code, message).to_string())
        }
        ReplyEnd::Cut => {}
    }
    stream
}

/// The start and the deltas of the block that carries `item`.
fn block(item: &Item) -> Option<(Json, Vec<Json>)> {
    let deltas = |kind: &str, key: &str, whole: &str| -> Vec<_> {
        fragments(whole).iter().map(|text| Json::typed(kind).text(key, text)).collect()
    };
    let content = translate::content(item);
    match (native_block(item), &item.kind, &content.call) {
        (_, ItemKind::Reasoning, _) if let Some(signature) = signature(item) => {
            let mut deltas = deltas("thinking_delta", "thinking", &content.text);
            deltas.push(Json::typed("signature_delta").text("signature", &signature));
            Some((Json::typed("thinking").text("thinking", "").text("signature", ""), deltas))
        }
        (Some(block), ..) => Some((block, Vec::new())),
        (None, ItemKind::Message(_), _) => {
            Some((translate::text_part(""), deltas("text_delta", "text", &content.text)))
        }
        (None, _, Some(call)) => {
            let start = tool_use(&call.call_id, &call.name, "{}");
            Some((start, deltas("input_json_delta", "partial_json", &translate::arguments(call))))
        }
        (None, _, None) => None,
    }
}
