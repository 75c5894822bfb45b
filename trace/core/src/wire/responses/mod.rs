//! OpenAI Responses. Its items are Rollbook's own, so they pass through byte for byte.

mod reply;

use super::compose::{Json, list};
use super::decoder::{Decoded, Delta, EventReader};
use super::translate::{self, legal_name};
use super::{Codec, Prompt, Revision, ToolSpec, Wire, failure};
use crate::Payload;
use crate::event::{FailureKind, Item, ItemKind, Usage};
use crate::json::{Object, quote};

/// The API refuses a lower limit.
const MIN_OUTPUT_TOKENS: u64 = 16;

pub(super) const CODEC: Codec = Codec {
    path: "/responses",
    conversation: "input",
    head,
    encode: |items, _| items.iter().filter_map(piece).collect(),
    restart: |items, _| items.len(),
    items: |_| None,
    reader: || Box::new(Reader),
    stream: reply::stream,
    document: |reply, model| reply::document(reply, Some(model)).to_string(),
    events_of: reply::events_of,
    error_body: failure::openai_body,
};

fn head(prompt: &Prompt<'_>) -> String {
    let mut request = Json::new().text("model", prompt.model).text("instructions", prompt.instructions);
    if !prompt.tools.is_empty() {
        let tools = list(prompt.tools.iter().map(|spec| tool(spec, prompt)));
        request = request.raw("tools", tools).text("tool_choice", "auto").raw("parallel_tool_calls", true);
    }
    let effort = Json::new().optional("effort", translate::effort(prompt).map(quote));
    let least_tokens = if prompt.revision == Revision::V1 { 0 } else { MIN_OUTPUT_TOKENS };
    let format = translate::named_schema(prompt).map(|named| Json::typed("json_schema").merge(named));
    request
        .optional("reasoning", effort.optional("summary", summary(prompt).map(quote)).non_empty())
        .optional("max_output_tokens", prompt.max_output_tokens.map(|limit| limit.max(least_tokens)))
        .optional("text", Json::new().optional("format", format).non_empty())
        .raw("store", false)
        .raw("stream", true)
        .raw("include", r#"["reasoning.encrypted_content"]"#)
        .text("prompt_cache_key", prompt.cache_key)
        .open_array("input")
}

/// `none` is a word of Codex's settings and not of the API, and the other two are Anthropic's.
fn summary<'a>(prompt: &Prompt<'a>) -> Option<&'a str> {
    match prompt.reasoning_summary? {
        summary if prompt.revision == Revision::V1 => Some(summary),
        "none" | "omitted" => None,
        "summarized" => Some("auto"),
        summary => Some(summary),
    }
}

fn tool(spec: &ToolSpec, prompt: &Prompt<'_>) -> Json {
    let named = |kind| Json::typed(kind).text("name", &spec.name).text("description", &spec.description);
    if spec.parameters.is_none() && (prompt.custom_tools || prompt.revision == Revision::V1) {
        return named("custom");
    }
    // Strict mode would need every property to be required.
    named("function").raw("strict", false).raw("parameters", translate::schema(spec))
}

/// The item as it is sent, or `None` if it is left out.
fn piece(item: &Item) -> Option<Payload> {
    let object = || Object::parse(item.json.bytes()?);
    match item.kind {
        ItemKind::Reasoning | ItemKind::Other(_) if Wire::Responses.refuses_message(&object()?) => return None,
        ItemKind::Call(_) => {
            let call = object()?;
            if let Some(name) = call.str("name").filter(|name| legal_name(name) != *name) {
                return Some(Payload::new(call.with("name", Some(&quote(&legal_name(&name))))));
            }
        }
        _ => {}
    }
    Some(item.json.clone())
}

struct Reader;

impl EventReader for Reader {
    fn event(&mut self, data: &str, decoded: &mut Decoded, progress: &mut dyn FnMut(Delta<'_>)) {
        let Some(event) = Object::parse(data.as_bytes()) else { return };
        let delta = || event.str("delta").unwrap_or_default();
        match event.str("type").unwrap_or_default().as_ref() {
            "response.output_text.delta" | "response.refusal.delta" => progress(Delta::Text(&delta())),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                progress(Delta::Reasoning(&delta()))
            }
            "response.output_item.done" => decoded.items.extend(event.get("item").map(|item| item.get().to_owned())),
            "response.created" => decoded.id = event.object("response").string("id"),
            "error" => decoded.end_with_error(data),
            kind @ ("response.completed" | "response.incomplete" | "response.failed") => {
                let response = event.object("response");
                decoded.id = response.string("id").or(decoded.id.take());
                decoded.usage = response.get("usage").and_then(Object::of).map(|counts| usage(&counts));
                // Some compatible servers list the items only here.
                if decoded.items.is_empty() {
                    decoded.items = response.array("output").iter().map(|item| item.get().to_owned()).collect();
                }
                match kind {
                    "response.completed" => decoded.end = Some(Ok(())),
                    "response.failed" => decoded.end_with_error(response.get("error").map_or("", |error| error.get())),
                    _ => {
                        let reason = response.object("incomplete_details").str("reason");
                        decoded.stop(FailureKind::Incomplete, reason.as_deref().unwrap_or("no reason given"));
                    }
                }
            }
            _ => {}
        }
    }
}

fn usage(counts: &Object<'_>) -> Usage {
    let input = counts.object("input_tokens_details");
    let output = counts.object("output_tokens_details");
    Usage {
        input: counts.number("input_tokens").unwrap_or(0),
        cached_input: input.number("cached_tokens").unwrap_or(0),
        cache_write_input: input.number("cache_write_tokens").unwrap_or(0),
        cache_write_1h_input: 0,
        output: counts.number("output_tokens").unwrap_or(0),
        reasoning_output: output.number("reasoning_tokens").unwrap_or(0),
    }
}
