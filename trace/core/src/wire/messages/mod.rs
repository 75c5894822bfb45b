//! Anthropic Messages.

mod conversation;
mod document;
mod stream;

pub use self::stream::{cache_writes_for_an_hour, usage_beside_totals};
use super::compose::{Json, list};
use super::translate::{self, text_part};
use super::{Codec, Prompt, Revision, ToolSpec, Wire, classify, effort_as_word, failure};
use crate::event::{FailureKind, Item};
use crate::json::{Object, quote};

/// The API requires a limit. Every Claude 4 model accepts this one, and it leaves room for a long patch.
const DEFAULT_MAX_TOKENS: u64 = 32_000;
const MIN_THINKING_TOKENS: u64 = 1024;

pub(super) const CODEC: Codec = Codec {
    path: "/messages",
    conversation: "messages",
    head,
    encode: conversation::encode,
    restart: conversation::restart,
    items: conversation::items,
    reader: || Box::<stream::Reader>::default(),
    stream: stream::write,
    document: document::write,
    events_of: document::events_of,
    error_body: |status, code, message| error(status, code, message).to_string(),
};

fn head(prompt: &Prompt<'_>) -> String {
    let budget = prompt.reasoning_effort.and_then(|effort| effort.parse::<u64>().ok());
    let default_max = budget.map_or(0, |budget| budget.saturating_add(DEFAULT_MAX_TOKENS / 4)).max(DEFAULT_MAX_TOKENS);
    let max_tokens = prompt.max_output_tokens.unwrap_or(default_max);
    let (thinking, effort) = thinking(prompt, budget, max_tokens);
    let format = prompt.output_schema.map(|schema| Json::typed("json_schema").raw("schema", schema));

    let mut tools: Vec<_> = prompt.tools.iter().map(tool).collect();
    let last = tools.pop().map(marked);
    let tools = last.map(|last| list(tools.into_iter().chain([last])));
    let system = (!translate::is_blank(prompt.instructions)).then(|| list([marked(text_part(prompt.instructions))]));
    Json::new()
        .text("model", prompt.model)
        .raw("max_tokens", max_tokens)
        .optional("tools", tools)
        .optional("system", system)
        .optional("thinking", thinking)
        .optional(
            "output_config",
            Json::new().optional("effort", effort.map(quote)).optional("format", format).non_empty(),
        )
        .raw("stream", true)
        .open_array("messages")
}

fn tool(spec: &ToolSpec) -> Json {
    let named = Json::new().text("name", &spec.name).text("description", &spec.description);
    named.raw("input_schema", translate::schema(spec))
}

/// The `thinking` member and the effort. A numeric effort is a token budget, for models that accept only a budget.
fn thinking<'a>(prompt: &Prompt<'a>, budget: Option<u64>, max_tokens: u64) -> (Option<Json>, Option<&'a str>) {
    let display = prompt
        .reasoning_summary
        .map(|summary| quote(if matches!(summary, "none" | "omitted") { "omitted" } else { "summarized" }));
    match (prompt.reasoning_effort, budget) {
        (None, _) => (None, None),
        (Some("none"), _) | (_, Some(0)) => (Some(Json::typed("disabled")), None),
        (_, Some(_)) if max_tokens <= MIN_THINKING_TOKENS => (None, None),
        (_, Some(budget)) => {
            let budget = budget.clamp(MIN_THINKING_TOKENS, max_tokens - 1);
            (Some(Json::typed("enabled").raw("budget_tokens", budget).optional("display", display)), None)
        }
        (Some(effort), None) => {
            let effort = if prompt.revision == Revision::V1 { effort } else { effort_as_word(effort) };
            let effort = if effort == "minimal" { "low" } else { effort };
            (Some(Json::typed("adaptive").optional("display", display)), Some(effort))
        }
    }
}

fn tool_use(id: &str, name: &str, input: &str) -> Json {
    Json::typed("tool_use").text("id", id).text("name", name).raw("input", input)
}

/// Asks for the request up to and including `block` to be cached.
fn marked(block: Json) -> Json {
    block.raw("cache_control", Json::typed("ephemeral"))
}

/// The item for a block that can be sent back only on this wire. The text of thinking moves into the item's summary.
fn native_item(block: &Object<'_>) -> String {
    let kind = block.str("type").unwrap_or_default();
    let (item, block) = match kind.as_ref() {
        "thinking" => {
            let summary = Json::typed("summary_text").text("text", &block.str("thinking").unwrap_or_default());
            (Json::typed("reasoning").raw("summary", list([summary])), Json::without(block, "thinking"))
        }
        "redacted_thinking" => (Json::typed("reasoning").raw("summary", "[]"), Json::without(block, "cache_control")),
        other => (Json::typed(other), Json::without(block, "cache_control")),
    };
    item.text("wire", Wire::Messages.as_str()).raw("block", block).to_string()
}

/// The block that [`native_item`] was given.
fn native_block(item: &Item) -> Option<Json> {
    let block = Object::of(translate::native(item, Wire::Messages)?.get("block")?)?;
    let text = (block.str("type")? == "thinking").then(|| quote(&translate::content(item).text));
    Some(Json::without(&block, "cache_control").optional("thinking", text))
}

/// The error that Anthropic gives for the cause that OpenAI calls `code`.
fn error(status: Option<u16>, code: &str, message: &str) -> Json {
    let cause = classify(status, &failure::openai_body(status, code, message)).kind;
    let kind = match (cause, status) {
        (FailureKind::Quota, _) => "billing_error",
        (FailureKind::RateLimit, _) => "rate_limit_error",
        (FailureKind::Timeout, _) | (_, Some(504)) => "timeout_error",
        (_, Some(403)) => "permission_error",
        (_, Some(404)) => "not_found_error",
        (_, Some(413)) => "request_too_large",
        (FailureKind::Auth, _) => "authentication_error",
        (FailureKind::ContextOverflow | FailureKind::BadRequest, _) => "invalid_request_error",
        _ if status == Some(529) || code.contains("overloaded") => "overloaded_error",
        _ => "api_error",
    };
    // An overflow has no type of its own, only these words.
    let words = "prompt is too long";
    let lacks_words = cause == FailureKind::ContextOverflow && !message.contains(words);
    let message = if lacks_words { format!("{words}: {message}") } else { message.into() };
    Json::typed("error").raw("error", Json::typed(kind).text("message", &message))
}
