//! What the span of a request to a model holds. Its messages may be in any of these places:
//!
//! | Convention | Input | Output |
//! | --- | --- | --- |
//! | GenAI, since 1.37 | `gen_ai.input.messages`, on the span or on an event | `gen_ai.output.messages` |
//! | GenAI, 1.28 to 1.36 | An event for each, such as `gen_ai.user.message` | The event `gen_ai.choice` |
//! | GenAI, before | `gen_ai.prompt`, on the span or on an event | `gen_ai.completion` |
//! | OpenLLMetry | `gen_ai.prompt.0.role` and so on | `gen_ai.completion.0.role` |
//! | OpenInference | `llm.input_messages.0.message.role` and so on | `llm.output_messages.0.message.role` |
//! | The Vercel AI SDK | `ai.prompt.messages` | `ai.response.text` and `ai.response.toolCalls` |

use std::rc::Rc;

use rollbook_core::event::{InferenceStatus, Response, Usage};
use rollbook_core::json::{self, Object, Raw, quote};
use rollbook_core::{Payload, build};

use super::span::{Attributes, Span, text_of};
use crate::conversation::{self, Content, Message, Request};
use crate::derived::At;

const MODEL: [&str; 5] = [
    "gen_ai.response.model",
    "llm.response.model_name",
    "llm.model_name",
    "gen_ai.request.model",
    "llm.request.model_name",
];
const PROVIDER: [&str; 4] = ["gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system"];
const INPUT_TOKENS: [&str; 3] = ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"];
const OUTPUT_TOKENS: [&str; 3] =
    ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"];
const CACHE_READS: [&str; 7] = [
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.input_tokens.cached",
    "gen_ai.usage.details.cache_read_tokens",
    "gen_ai.usage.details.cached_tokens",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.cachedInputTokens",
];
const CACHE_WRITES: [&str; 6] = [
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.details.cache_write_tokens",
    "llm.token_count.prompt_details.cache_write",
];
const REASONING_TOKENS: [&str; 4] = [
    "gen_ai.usage.reasoning.output_tokens",
    "gen_ai.usage.reasoning_tokens",
    "gen_ai.usage.details.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
];
const FINISH_REASONS: [&str; 3] =
    ["gen_ai.response.finish_reasons", "llm.finish_reason", "gen_ai.completion.0.finish_reason"];
/// A request that has one of these lists only its new messages.
const SENDS_ONLY_NEWS: [&str; 2] = ["gen_ai.request.previous_response.id", "rollbook.request"];
/// The parts of OpenInference's names that stand for no object.
const WRAPPERS: [&str; 4] = ["message", "message_content", "tool_call", "tool"];

/// Whether `span` is a request for a model's answer. The span of an agent may name a model and sum up its usage too.
pub(super) fn is_request(span: &Span<'_>) -> bool {
    let attributes = &span.attributes;
    if let Some(kind) = attributes.text(&["openinference.span.kind"]) {
        return kind.eq_ignore_ascii_case("llm");
    }
    match attributes.text(&["gen_ai.operation.name", "llm.request.type"]) {
        Some(operation) => {
            ["chat", "completion", "generate_content", "response"].iter().any(|it| operation.contains(it))
        }
        None => attributes.has(&MODEL) && !attributes.has(&["gen_ai.agent.name"]) && !span.name.contains("mbed"),
    }
}

/// What the spans of one request say. Two tracers may each have written one, and `spans` has the inner first.
pub(super) struct ModelSpans<'a, 'b>(pub(super) Vec<&'a Span<'b>>);

impl ModelSpans<'_, '_> {
    /// The first that `read` finds in the attributes of the spans or of their events.
    fn find<T>(&self, read: impl Fn(&Attributes<'_>) -> Option<T>) -> Option<T> {
        let all = self
            .0
            .iter()
            .flat_map(|span| [&span.attributes].into_iter().chain(span.events.iter().map(|it| &it.attributes)));
        all.into_iter().find_map(read)
    }

    fn text(&self, keys: &[&str]) -> Option<String> {
        self.find(|attributes| attributes.text(keys))
    }

    /// The request, and whether what the model said is recorded.
    pub(super) fn request(&self, at: At, end: At) -> (Request, bool) {
        let (event_input, event_output) =
            self.0.iter().map(|span| from_events(span)).find(|(input, _)| input.is_some()).unwrap_or_default();
        let input = self.find(input_of).or(event_input).map(|json| messages(&json, "user"));
        let output =
            self.find(output_of).or(event_output).or_else(|| self.0.iter().find_map(|span| from_events(span).1));
        // Of several choices, a program goes on from the first.
        let is_split = self.find(|it| it.has(&["llm.output_messages.0.message.role"]).then_some(())).is_some();
        let output = output.map(|json| if is_split { messages(&json, "assistant") } else { first_choice(&json) });
        let error = self.0.first().and_then(|span| span.error());
        let ended = error
            .map_or(Response::empty(InferenceStatus::Completed), |it| Response::failed(conversation::failure(&it)));
        let response = build!(Response { usage: self.find(usage), id: self.text(&["gen_ai.response.id"]), ..ended });
        let is_recorded = output.is_some() || response.error.is_some();
        let system = self.text(&["gen_ai.system_instructions"]);
        let request = Request {
            system: system.map(|text| Raw::parse(text.as_bytes()).map_or(text.clone(), |it| Content::of(it).text())),
            tools: self.find(tools).map(Payload::new),
            is_partial: input.is_none()
                || self.0.iter().any(|span| span.has_dropped || span.attributes.has(&SENDS_ONLY_NEWS)),
            input: input.into_iter().flatten().map(Rc::new).collect(),
            output: Message::blocks_in(output.unwrap_or_default()),
            asks_for_calls: self
                .text(&FINISH_REASONS)
                .is_some_and(|it| it.contains("tool") || it.contains("function_call")),
            model: self.text(&MODEL),
            provider: self.text(&PROVIDER).map(|name| name.to_ascii_lowercase()),
            ..Request::new(at, end, response)
        };
        (request, is_recorded)
    }
}

fn is_json(text: &str) -> bool {
    Raw::parse(text.as_bytes()).is_some()
}

/// The input as JSON. A tracer may have cut a long attribute short, and it is then of no use.
fn input_of(attributes: &Attributes<'_>) -> Option<String> {
    let listed = attributes.text(&["gen_ai.input.messages", "ai.prompt.messages"]).filter(|json| is_json(json));
    listed
        .or_else(|| attributes.unflattened("llm.input_messages", &WRAPPERS))
        .or_else(|| attributes.unflattened("gen_ai.prompt", &[]))
        .or_else(|| attributes.text(&["gen_ai.prompt", "llm.prompts.0.prompt.text", "llm.prompts"]))
}

fn output_of(attributes: &Attributes<'_>) -> Option<String> {
    let of_vercel = || {
        let text = attributes.text(&["ai.response.text", "ai.response.object"]);
        let calls = attributes.text(&["ai.response.toolCalls"]);
        (text.is_some() || calls.is_some()).then(|| {
            let [text, calls] = [text, calls].map(|it| quote(&it.unwrap_or_default()));
            format!(r#"[{{"role":"assistant","content":{text},"tool_calls":{calls}}}]"#)
        })
    };
    let listed = attributes.text(&["gen_ai.output.messages"]).filter(|json| is_json(json));
    listed
        .or_else(|| attributes.unflattened("llm.output_messages", &WRAPPERS))
        .or_else(|| attributes.unflattened("gen_ai.completion", &[]))
        .or_else(|| attributes.text(&["gen_ai.completion", "llm.choices.0.completion.text"]))
        .or_else(of_vercel)
}

/// The messages in `text`. One without a role has `role`, and so has a text that is no list of messages.
fn messages(text: &str, role: &str) -> Vec<Message> {
    let mut list: Vec<_> = objects_in(text).iter().map(|message| with_role(message, role)).collect();
    if list.is_empty() && text != "[]" {
        list.push(format!(r#"{{"role":"{role}","content":{}}}"#, quote(text)));
    }
    Raw::parse(format!("[{}]", list.join(",")).as_bytes()).map(Message::read_all).unwrap_or_default()
}

fn objects_in(list: &str) -> Vec<Object<'_>> {
    Raw::parse(list.as_bytes()).into_iter().flat_map(json::objects).map(|(_, object)| object).collect()
}

fn first_choice(text: &str) -> Vec<Message> {
    match objects_in(text).as_slice() {
        [first, second, ..] if [first, second].iter().all(|it| it.get("finish_reason").is_some()) => {
            messages(&format!("[{}]", with_role(first, "assistant")), "assistant")
        }
        _ => messages(text, "assistant"),
    }
}

/// The JSON of `message`, with `role` unless it has one, and with OpenInference's form of an old function call undone.
fn with_role(message: &Object<'_>, role: &str) -> String {
    let mut members: Vec<_> = message.members().map(|(key, value)| format!("{}:{value}", quote(key))).collect();
    if message.str("role").is_none() && message.get("type").is_none() {
        members.insert(0, format!(r#""role":{}"#, quote(role)));
    }
    if let Some(name) = message.get("function_call_name") {
        let arguments = message.get("function_call_arguments_json").map_or("{}", Raw::get);
        members.push(format!(r#""function_call":{{"name":{name},"arguments":{arguments}}}"#));
    }
    format!("{{{}}}", members.join(","))
}

/// The input and the output, as JSON lists, where each message is an event.
fn from_events(span: &Span<'_>) -> (Option<String>, Option<String>) {
    let own = span.events.iter().map(|event| {
        let body = event.body.map(text_of).or_else(|| event.attributes.text(&["gen_ai.event.content"]));
        (event.name.clone(), body.filter(|body| body.starts_with('{')).unwrap_or_else(|| event.attributes.to_json()))
    });
    // pydantic-ai once kept its events in an attribute.
    let kept = span.attributes.text(&["events"]).unwrap_or_default();
    let kept =
        objects_in(&kept).into_iter().filter_map(|it| Some((it.string("event.name")?, it.with("event.name", None))));
    let mut input = Vec::new();
    let mut output = Vec::new();
    for (name, body) in own.chain(kept) {
        let Some(body) = Object::parse(body.as_bytes()) else { continue };
        if let Some(role) = name.strip_prefix("gen_ai.").and_then(|rest| rest.strip_suffix(".message")) {
            input.push(with_role(&body, role));
        } else if name == "gen_ai.choice" && output.is_empty() {
            output.extend(choice(&body));
        }
    }
    let list = |messages: Vec<String>| (!messages.is_empty()).then(|| format!("[{}]", messages.join(",")));
    (list(input), list(output))
}

/// The message in a choice. Its calls may stand beside it, and it may be only its content.
fn choice(body: &Object<'_>) -> Option<String> {
    let message = body.get("message")?;
    let inner = Object::of(message).unwrap_or_default();
    let content = if message.get().starts_with('{') { inner.get("content") } else { Some(message) };
    let [content, calls] =
        [content, inner.get("tool_calls").or(body.get("tool_calls"))].map(|it| it.map_or("null", Raw::get));
    Some(format!(r#"{{"role":"assistant","content":{content},"tool_calls":{calls}}}"#))
}

fn usage(attributes: &Attributes<'_>) -> Option<Usage> {
    let [input, output] = [INPUT_TOKENS, OUTPUT_TOKENS].map(|keys| attributes.count(&keys));
    input.or(output)?;
    let [cached_input, cache_write_input] =
        [&CACHE_READS[..], &CACHE_WRITES].map(|it| attributes.count(it).unwrap_or(0));
    let cached = cached_input.saturating_add(cache_write_input);
    // The conventions count the cache in the input. Some tracers pass on Anthropic's count, which does not.
    let input = input.map_or(cached, |input| if input < cached { input.saturating_add(cached) } else { input });
    let reasoning_output = attributes.count(&REASONING_TOKENS).unwrap_or(0);
    Some(
        build!(Usage { cached_input, cache_write_input, reasoning_output, ..Usage::new(input, output.unwrap_or(0)) })
            .clamped(),
    )
}

/// The tools on offer, as a JSON list.
fn tools(attributes: &Attributes<'_>) -> Option<String> {
    let list = attributes
        .text(&["gen_ai.tool.definitions", "ai.prompt.tools"])
        .or_else(|| attributes.unflattened("llm.tools", &["tool", "json_schema"]))
        .or_else(|| attributes.unflattened("llm.request.functions", &[]))?;
    // Each may be a string that holds its JSON.
    let tool = |tool: Raw<'_>| json::string(tool).filter(|it| is_json(it)).map_or(tool.get().to_owned(), Into::into);
    Some(format!("[{}]", json::array(Raw::parse(list.as_bytes())?).into_iter().map(tool).collect::<Vec<_>>().join(",")))
}
