//! Anthropic Messages.

mod conversation;
mod document;
mod stream;

use bytes::Bytes;

use super::compose::{Json, list};
use super::decoder::Assemble;
use super::{Codec, Prompt, Reply, Wire, classify, failure, translate};
use crate::Payload;
use crate::event::{FailureKind, Item};
use crate::json::{Object, quote};

/// The API needs a limit. Every Claude 4 model takes this one, and it leaves room for a long patch.
const DEFAULT_MAX_TOKENS: u64 = 32_000;
const MIN_THINKING_TOKENS: u64 = 1024;

pub(super) struct Messages;

impl Codec for Messages {
    fn path(&self) -> &'static str {
        "/messages"
    }

    fn conversation(&self) -> &'static str {
        "messages"
    }

    fn envelope(&self, prompt: &Prompt<'_>) -> (String, String) {
        let budget = prompt.reasoning_effort.and_then(|effort| effort.parse::<u64>().ok());
        let roomy = budget.map_or(0, |budget| budget.saturating_add(DEFAULT_MAX_TOKENS / 4)).max(DEFAULT_MAX_TOKENS);
        let max_tokens = prompt.max_output_tokens.unwrap_or(roomy);
        let (thinking, effort) = thinking(prompt, budget, max_tokens);
        let format = prompt.output_schema.map(|schema| Json::typed("json_schema").raw("schema", schema));

        let mut tools: Vec<_> = (prompt.tools.iter())
            .map(|tool| {
                let named = Json::new().text("name", &tool.name).text("description", &tool.description);
                named.raw("input_schema", translate::schema(tool))
            })
            .collect();
        let last = tools.pop().map(marked);
        let tools = last.map(|last| list(tools.into_iter().chain([last])));
        let system = (!translate::is_blank(prompt.instructions)).then(|| list([marked(text(prompt.instructions))]));
        let request = Json::new()
            .text("model", prompt.model)
            .raw("max_tokens", max_tokens)
            .maybe("tools", tools)
            .maybe("system", system)
            .maybe("thinking", thinking)
            .maybe("output_config", Json::new().maybe("effort", effort.map(quote)).maybe("format", format).filled())
            .raw("stream", true);
        (request.opening("messages"), "]}".into())
    }

    fn encode(&self, items: &[Item]) -> Vec<Payload> {
        let mut steps = translate::steps(items).peekable();
        let mut pieces = Vec::new();
        while let Some(step) = steps.next() {
            let messages = conversation::encode(&step, steps.peek().is_none());
            pieces.extend(messages.iter().map(|message| Payload::new(message.to_string())));
        }
        pieces
    }

    fn restart(&self, items: &[Item]) -> usize {
        translate::last_step(items)
    }

    fn items(&self, piece: &Bytes) -> Vec<Bytes> {
        conversation::items(piece).map_or_else(|| vec![piece.clone()], |all| all.into_iter().map(Bytes::from).collect())
    }

    fn refusal(&self, pieces: &[Bytes]) -> Option<String> {
        let mut rules = conversation::Rules::default();
        translate::first_refusal(pieces, |message| rules.judge(message))
    }

    fn assembler(&self) -> Box<dyn Assemble> {
        Box::<stream::Assembler>::default()
    }

    fn stream(&self, reply: &Reply<'_>, model: Option<&str>) -> String {
        stream::write(reply, model)
    }

    fn document(&self, reply: &Reply<'_>, model: &str) -> String {
        document::write(reply, model)
    }

    fn events_of(&self, document: &Object<'_>) -> Option<String> {
        document::events_of(document)
    }

    fn error_body(&self, status: u16, code: &str, message: &str) -> String {
        error(Some(status), code, message).to_string()
    }
}

/// The `thinking` member and the effort. An effort that is a number is a budget, for models that take no other.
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
            (Some(Json::typed("enabled").raw("budget_tokens", budget).maybe("display", display)), None)
        }
        (Some(effort), None) => {
            let effort = if effort == "minimal" { "low" } else { effort };
            (Some(Json::typed("adaptive").maybe("display", display)), Some(effort))
        }
    }
}

fn text(text: &str) -> Json {
    Json::typed("text").text("text", text)
}

/// Asks for the request up to and including `block` to be cached.
fn marked(block: Json) -> Json {
    block.raw("cache_control", Json::typed("ephemeral"))
}

/// The item for a block that only this wire takes back. The text of thinking moves to where readers look for it.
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
    Some(Json::without(&block, "cache_control").maybe("thinking", text))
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
        (FailureKind::Auth, _) => "authentication_error",
        (FailureKind::ContextOverflow | FailureKind::BadRequest, _) => "invalid_request_error",
        _ if status == Some(529) || code.contains("overloaded") => "overloaded_error",
        _ => "api_error",
    };
    // An overflow has no type of its own, only these words.
    let words = "prompt is too long";
    let unsaid = cause == FailureKind::ContextOverflow && !message.contains(words);
    let message = if unsaid { format!("{words}: {message}") } else { message.into() };
    Json::typed("error").raw("error", Json::typed(kind).text("message", &message))
}
