//! A response in which the model answered, as the keys `answer`, `stop`, `usage` and `response` of a step.

use rollbook_core::build;
use rollbook_core::event::Usage;
use rollbook_core::wire::{Reply, ReplyEnd, Wire};

use super::message;
use super::node::{Checked, Node, Value, map};
use super::part::{self, Position};
use super::stream::Document;

/// Members that differ on each run, or that are the same in every response.
const NOISE: [&str; 13] = [
    "id",
    "responseId",
    "created",
    "createTime",
    "system_fingerprint",
    "obfuscation",
    "service_tier",
    "object",
    "type",
    "role",
    "timings",
    "x_groq",
    "time_info",
];
/// All other members of a response on the Responses API repeat its request.
const OWN_OF_RESPONSES: [&str; 4] = ["model", "incomplete_details", "error", "conversation"];
pub(super) const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
const COUNTS: [&str; 6] = ["input", "cached_input", "cache_write_input", "output", "reasoning_output", "with"];

/// The names that an API has for the members of a response.
struct Names {
    id: &'static str,
    model: &'static str,
    usage: &'static str,
    stop: &'static str,
    /// The list whose first element holds the answer, and that element's member for the message.
    choices: Option<(&'static str, &'static str)>,
}

fn names(wire: Wire) -> Names {
    let usual = Names { id: "id", model: "model", usage: "usage", stop: "status", choices: None };
    match wire {
        Wire::Chat => Names { stop: "finish_reason", choices: Some(("choices", "message")), ..usual },
        Wire::Messages => Names { stop: "stop_reason", ..usual },
        Wire::Gemini => Names {
            id: "responseId",
            model: "modelVersion",
            usage: "usageMetadata",
            stop: "finishReason",
            choices: Some(("candidates", "content")),
        },
        _ => usual,
    }
}

fn usual_stop(wire: Wire, parts: &[Node]) -> &'static str {
    let has_call = parts.iter().any(|part| ["function", "custom", "tool_use"].iter().any(|it| part["type"].is(it)));
    match wire {
        Wire::Chat if has_call => "tool_calls",
        Wire::Chat => "stop",
        Wire::Messages if has_call => "tool_use",
        Wire::Messages => "end_turn",
        Wire::Gemini => "STOP",
        _ => "completed",
    }
}

/// The keys of a step that stand for `document`. `response` is among them even if it is empty.
pub(super) fn shorten(wire: Wire, document: &Document, usage: Option<Usage>, model: &Node) -> Option<Node> {
    let names = names(wire);
    let mut rest = document.node.clone();
    let id = rest.take(names.id);
    let native_usage = rest.take(names.usage);
    let (mut parts, stop) = match names.choices {
        Some((choices, message)) => take_first_choice(wire, &mut rest, choices, message, names.stop)?,
        None => {
            let parts = rest.take(if wire == Wire::Messages { "content" } else { "output" });
            (parts.is_list().then(|| parts.elements().to_vec())?, rest.take(names.stop))
        }
    };
    rest.retain_members(|key, value| match wire {
        _ if key == names.model => value != model,
        Wire::Responses => OWN_OF_RESPONSES.contains(&key) && !value.is_null(),
        _ if key == "stop_sequence" => !value.is_null(),
        _ => !NOISE.contains(&key),
    });
    let mut short = map! { "response" => rest, "answer" => Node::empty_list() };
    for part in &mut parts {
        if wire != Wire::Gemini {
            message::tidy(wire, part, true);
        }
        // The Responses API gives each item its status, and a client never needs it to be missing.
        if wire == Wire::Responses
            && ["message", "function_call"].iter().any(|kind| part["type"].is(kind))
            && part["status"].is_null()
        {
            part.set("status", "completed");
        }
        short.entry("answer").push(part::shorten(wire, Position::Answer, part));
    }
    if document.chunks.len() > 1 {
        short.set("chunks", document.chunks.iter().map(|size| Node::from(*size)).collect::<Vec<_>>());
    }
    if !stop.is(usual_stop(wire, &parts)) {
        short.set("stop", stop);
    }
    short.set_unless_empty("response_id", if wire == Wire::Responses { id } else { Node::default() });
    short.set_unless_empty("usage", usage.map(|usage| shorten_usage(wire, usage, native_usage)).unwrap_or_default());
    Some(short)
}

/// Takes the parts and the reason to stop out of the first choice, and leaves in `rest` only what is unusual about it.
fn take_first_choice(wire: Wire, rest: &mut Node, choices: &str, key: &str, stop: &str) -> Option<(Vec<Node>, Node)> {
    let choice = rest.get_mut(choices)?.elements_mut().first_mut()?;
    let mut message = choice.take(key);
    let stop = choice.take(stop);
    choice.take("index");
    message.take("role");
    let mut parts = message.take("parts").elements().to_vec();
    if wire == Wire::Chat {
        let has_text = |message: &Node, key: &str| message[key].text().is_some_and(|text| !text.is_empty());
        for field in REASONING_FIELDS.into_iter().filter(|field| has_text(&message, field)).collect::<Vec<_>>() {
            parts.push(map! { "type" => "reasoning", "field" => field, "text" => message.take(field) });
        }
        if has_text(&message, "content") {
            parts.push(map! { "type" => "text", "text" => message.take("content") });
        }
        if !message["tool_calls"].is_empty() {
            parts.extend_from_slice(message.take("tool_calls").elements());
        }
        message.retain_members(|key, value| key != "content" || !value.is_null());
    }
    choice.set_unless_empty(key, message);
    if choice.is_empty() && rest[choices].elements().len() == 1 {
        rest.take(choices);
    }
    Some((parts, stop))
}

/// The API's own form of `usage`.
fn native_usage(wire: Wire, usage: Usage) -> Node {
    let document = wire.document("", &Reply { id: "", items: &[], end: ReplyEnd::Completed(usage) });
    let mut native = Node::from_json(document.as_bytes()).unwrap_or_default().take(names(wire).usage);
    if wire == Wire::Messages && usage.reasoning_output > 0 {
        native.set("output_tokens_details", map! { "thinking_tokens" => usage.reasoning_output as usize });
    }
    native
}

fn shorten_usage(wire: Wire, usage: Usage, mut native: Node) -> Node {
    let counts = [usage.input, usage.cached_input, usage.cache_write_input, usage.output, usage.reasoning_output];
    let mut short = Node::empty_map();
    for (key, count) in COUNTS.into_iter().zip(counts).filter(|(key, count)| *count > 0 || !key.contains('_')) {
        short.set(key, Node::from(Value::Number(count.to_string())));
    }
    // Some servers add a cost or a count of searches. Times are noise, and other members restate the counts above.
    let usual = native_usage(wire, usage);
    native.retain_members(|key, value| {
        let is_restated =
            ["token", "cache", "iterations", "_time", "etails"].iter().any(|word| key.to_lowercase().contains(word));
        usual.get(key).is_none()
            && !is_restated
            && value.text().is_none()
            && value.to_json().contains(|it| ('1'..='9').contains(&it))
    });
    short.set_unless_empty("with", native);
    short
}

fn expand_usage(wire: Wire, short: &Node) -> Checked<Node> {
    short.require_keys("`usage`", &COUNTS)?;
    let count = |key| Ok(short.optional(key, Node::require_count)?.unwrap_or(0) as u64);
    let usage = build!(Usage {
        cached_input: count("cached_input")?,
        cache_write_input: count("cache_write_input")?,
        reasoning_output: count("reasoning_output")?,
        ..Usage::new(count("input")?, count("output")?)
    });
    if usage.cached_input.saturating_add(usage.cache_write_input) > usage.input || usage.reasoning_output > usage.output
    {
        return short
            .mistake("`input` includes the cached tokens, and `output` the reasoning, so neither can be fewer");
    }
    Ok(native_usage(wire, usage).changed_by(short["with"].require_map("`with`")?))
}

/// The document that `step` stands for. The ids that it leaves out are made from its `number`.
pub(super) fn expand(wire: Wire, step: &Node, settings: &Node, number: usize) -> Checked<Document> {
    let names = names(wire);
    let answer = &step["answer"];
    let entries = if answer.is_list() { answer.elements() } else { std::slice::from_ref(answer) };
    let mut parts = Vec::new();
    for (at, entry) in entries.iter().enumerate() {
        if entry.get("result").is_some() {
            return entry.mistake("a result is the client's, so it goes under `send` in the next step");
        }
        let mut part = part::expand(wire, Position::Answer, entry)?;
        if wire == Wire::Responses && part.get("id").is_none() {
            let prefix = rollbook_core::wire::refusal::id_prefix(part["type"].text().unwrap_or_default());
            part.set("id", format!("{}_{number}_{at}", prefix.unwrap_or("fc")));
        }
        parts.push(part);
    }
    let stop = match step.get("stop") {
        Some(stop) if stop.is_null() => Node::default(),
        Some(stop) => stop.require_text("`stop`")?.into(),
        None => usual_stop(wire, &parts).into(),
    };
    let mut node = frame(wire, number);
    node.set_unless_empty(
        names.id,
        step.optional("response_id", Node::require_text)?.map(Node::from).unwrap_or_default(),
    );
    node.set(names.model, settings.optional("model", Node::require_text)?.unwrap_or_default());
    settings["response"].require_map("`response`")?.members().iter().for_each(|(key, value)| node.set(key, value));
    match names.choices {
        Some((choices, key)) => {
            let choice = node.entry(choices).first_entry();
            choice.set("index", 0);
            fill_message(wire, choice.entry(key), parts);
            choice.set(names.stop, stop);
        }
        None => {
            node.set(if wire == Wire::Messages { "content" } else { "output" }, parts);
            node.set(names.stop, stop);
        }
    }
    if let Some(usage) = step.optional("usage", |usage, _| expand_usage(wire, usage))? {
        node.set(names.usage, usage);
    } else if wire == Wire::Messages {
        // Anthropic's SDKs fail on a stream without it.
        node.set(names.usage, native_usage(wire, Usage::default()));
    }
    let chunks = step["chunks"].require_list("`chunks`")?.iter().map(|size| size.require_count("the size of a chunk"));
    Ok(Document { node, chunks: chunks.collect::<Checked<_>>()? })
}

/// The members that every response of an API has, and that its SDKs require.
fn frame(wire: Wire, number: usize) -> Node {
    let null = Node::default;
    match wire {
        Wire::Chat => map! { "id" => format!("chatcmpl-{number}"), "object" => "chat.completion", "created" => 0 },
        Wire::Messages => {
            map! { "id" => format!("msg_{number}"), "type" => "message", "role" => "assistant", "stop_sequence" => null() }
        }
        Wire::Gemini => map! { "responseId" => format!("response-{number}") },
        _ => map! {
            "id" => format!("resp_{number}"),
            "object" => "response",
            "created_at" => 0,
            "error" => null(),
            "incomplete_details" => null(),
            "parallel_tool_calls" => true,
            "tool_choice" => "auto",
            "tools" => Node::empty_list(),
        },
    }
}

fn fill_message(wire: Wire, message: &mut Node, parts: Vec<Node>) {
    let own = std::mem::take(message);
    *message = match wire {
        Wire::Gemini => map! { "role" => "model", "parts" => Node::empty_list() },
        _ => map! { "role" => "assistant", "content" => Node::default() },
    };
    own.members().iter().for_each(|(key, value)| message.set(key, value));
    for part in parts {
        let field = match part["type"].text() {
            _ if wire == Wire::Gemini => Err("parts"),
            Some("text") => Ok("content"),
            Some("reasoning") => Ok(part["field"].text().unwrap_or(REASONING_FIELDS[0])),
            _ => Err("tool_calls"),
        };
        match field {
            Ok(field) => {
                let text = [&message[field], &part["text"]].map(|text| text.text().unwrap_or_default()).concat();
                message.set(field, text);
            }
            Err(list) => message.entry(list).push(part),
        }
    }
}
