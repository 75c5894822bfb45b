//! The chunks of a streamed chat completion: reading any server's, and writing a fake provider's.

use super::{EXTRA_CONTENT, REASONING_FIELDS, extra_content, reasoning_item, reasoning_members};
use crate::ToolCall;
use crate::event::{Failure, FailureKind, Item, ItemKind, Origin, Role, Usage};
use crate::json::{self, Object, Raw, quote};
use crate::wire::compose::{Fragments, Json, list};
use crate::wire::decoder::{Decoded, Delta, EventReader};
use crate::wire::translate::{self, fragments, is_object};
use crate::wire::{Reply, ReplyEnd, failure, sse};

/// Assembles one assistant message. None of its items is complete before the stream ends.
#[derive(Default)]
pub(super) struct Reader {
    reasoning: Fragments,
    /// The member that the reasoning arrived in. It is sent back in the same member.
    field: Option<&'static str>,
    details: Vec<Detail>,
    text: Fragments,
    calls: Vec<Call>,
    finish: Option<String>,
    /// Whether any chunk had a choice.
    has_choice: bool,
}

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: Fragments,
    /// Whether it calls a custom tool, whose arguments are raw text.
    is_custom: bool,
    extra_content: Option<String>,
}

/// One of a gateway's `reasoning_details`: its members as JSON, and its prose, which comes in fragments.
struct Detail {
    key: (Option<String>, Option<u64>),
    members: Vec<(String, String)>,
    prose: Option<(&'static str, Fragments)>,
}

impl EventReader for Reader {
    fn event(&mut self, data: &str, decoded: &mut Decoded, progress: &mut dyn FnMut(Delta<'_>)) {
        if data.trim() == "[DONE]" {
            return self.end(decoded);
        }
        let Some(chunk) = Object::parse(data.as_bytes()) else { return };
        decoded.id = decoded.id.take().or_else(|| chunk.string("id").filter(|id| !id.is_empty()));
        decoded.usage = chunk.get("usage").and_then(Object::of).and_then(|counts| usage(&counts)).or(decoded.usage);
        if chunk.get("error").is_some() || chunk.str("object").as_deref() == Some("error") {
            return decoded.end_with_error(data);
        }
        decoded.expectation.cuts_requests |= chunk.str("system_fingerprint").as_deref() == Some("fp_ollama");
        let mut choices = chunk.array("choices").into_iter().filter_map(Object::of);
        let Some(choice) = choices.find(|choice| choice.number("index").unwrap_or(0) == 0) else { return };
        self.has_choice = true;
        self.delta(&choice.object("delta"), decoded.is_v1(), progress);
        self.finish = choice.string("finish_reason").filter(|reason| !reason.is_empty()).or(self.finish.take());
    }

    fn closed(&mut self, decoded: &mut Decoded) {
        if self.finish.is_some() {
            self.end(decoded);
        }
    }
}

impl Reader {
    fn delta(&mut self, delta: &Object<'_>, is_v1: bool, progress: &mut dyn FnMut(Delta<'_>)) {
        // A server that is migrating from one member's name to the other may send the same text under both.
        let given =
            REASONING_FIELDS.into_iter().filter_map(|field| Some((field, delta.get(field)?, delta.str(field)?)));
        if let Some((field, raw, text)) = given.min_by_key(|(.., text)| text.is_empty()) {
            if self.reasoning.is_empty() {
                self.field = Some(field);
            }
            self.reasoning.push(raw);
            if !text.is_empty() {
                progress(Delta::Reasoning(&text));
            }
        }
        for detail in delta.array("reasoning_details").into_iter().filter_map(Object::of) {
            self.detail(&detail);
        }
        let in_parts = translate::parts(delta).into_iter().filter_map(|part| part.get("text"));
        for raw in ["content", "refusal"].into_iter().filter_map(|key| delta.get(key)).chain(in_parts) {
            if let Some(text) = json::string(raw).filter(|text| !text.is_empty()) {
                self.text.push(raw);
                progress(Delta::Text(&text));
            }
        }
        for call in delta.array("tool_calls").into_iter().filter_map(Object::of) {
            let custom = call.get("custom").and_then(Object::of).filter(|_| !is_v1);
            let is_custom = custom.is_some();
            let tool = custom.unwrap_or_else(|| call.object("function"));
            let arguments = tool.get(if is_custom { "input" } else { "arguments" });
            let Some(known) = self.call(call.number("index"), &call.str("id").unwrap_or_default(), &tool, arguments)
            else {
                continue;
            };
            known.is_custom |= is_custom;
            if let Some(extra) = call.get(EXTRA_CONTENT).filter(|_| !is_v1) {
                known.extra_content = Some(extra.get().into());
            }
        }
        if let Some(function) = delta.get("function_call").and_then(Object::of) {
            self.call(None, "", &function, function.get("arguments"));
        }
    }

    /// Adds a fragment to the call that it belongs to, and returns that call. An empty fragment starts none.
    fn call(
        &mut self,
        index: Option<u64>,
        id: &str,
        tool: &Object<'_>,
        arguments: Option<Raw<'_>>,
    ) -> Option<&mut Call> {
        let name = tool.str("name").unwrap_or_default();
        let opens_object = arguments.is_some_and(|raw| raw.get().trim_start_matches('"').starts_with('{'));
        let known = self
            .calls
            .iter()
            .rposition(|call| (index.is_none() || call.index == index) && (id.is_empty() || call.id == id));
        // Some servers send several complete calls with one index and no id, so only their content tells them apart.
        let is_another = |call: &Call| {
            !name.is_empty()
                && !call.name.is_empty()
                && (name != call.name || opens_object && is_object(&call.arguments.text()))
        };
        let at = match known.filter(|at| !is_another(&self.calls[*at])) {
            Some(at) => at,
            None if id.is_empty() && name.is_empty() && arguments.is_none_or(|raw| raw.get() == "\"\"") => return None,
            None => {
                self.calls.push(Call { index, id: id.into(), ..Call::default() });
                self.calls.len() - 1
            }
        };
        let call = &mut self.calls[at];
        if call.name.is_empty() {
            call.name = name.into_owned();
        }
        arguments.into_iter().for_each(|raw| call.arguments.push(raw));
        Some(call)
    }

    fn detail(&mut self, fragment: &Object<'_>) {
        let key = (fragment.string("type"), fragment.number("index"));
        // Encrypted data comes whole, so two with one index are two details.
        let continues = self.details.last().is_some_and(|last| last.key == key) && fragment.get("data").is_none();
        if !continues {
            self.details.push(Detail { key, members: Vec::new(), prose: None });
        }
        let Some(detail) = self.details.last_mut() else { return };
        for (name, value) in fragment.members().filter(|(_, value)| value.get() != "null") {
            if let Some(name) = ["text", "summary"].into_iter().find(|prose| *prose == name) {
                detail.prose.get_or_insert_with(|| (name, Fragments::default())).1.push(value);
            } else if value.get() != "\"\"" {
                detail.members.retain(|(old, _)| old != name);
                detail.members.push((name.into(), value.get().into()));
            }
        }
    }

    fn end(&mut self, decoded: &mut Decoded) {
        // DeepSeek wants the member back beside tool calls even when it was empty.
        if !self.reasoning.is_empty() || !self.details.is_empty() || (self.field.is_some() && !self.calls.is_empty()) {
            let details = (!self.details.is_empty()).then(|| list(self.details.iter().map(Detail::json)));
            decoded.items.push(reasoning_item(self.field, &self.reasoning.text(), details.as_deref()));
        }
        if !self.text.is_empty() {
            decoded.items.push(translate::message_item(Role::Assistant, &self.text.text(), &[]));
        }
        let mut is_complete = self.has_choice;
        for call in &self.calls {
            let input = call.input();
            is_complete &= is_object(&input);
            decoded.items.push(call.item(input));
        }
        match self.finish.as_deref() {
            Some(reason @ ("length" | "content_filter")) => decoded.stop(FailureKind::Incomplete, reason),
            Some(reason @ ("insufficient_system_resource" | "error" | "abort")) => {
                decoded.stop(FailureKind::Server, reason);
            }
            Some(reason @ ("model_length" | "model_context_window_exceeded")) if !decoded.is_v1() => {
                decoded.stop(FailureKind::ContextOverflow, reason);
            }
            Some(reason @ "network_error") if !decoded.is_v1() => decoded.stop(FailureKind::Server, reason),
            // Some gateways never give a reason. Then only the answer itself can show that it was cut off.
            None if !is_complete => {
                decoded.fail(Failure::new(FailureKind::StreamCut, "the stream ended before the answer was whole"));
            }
            _ => decoded.end = Some(Ok(())),
        }
    }
}

impl Call {
    fn input(&self) -> String {
        Some(self.arguments.text()).filter(|text| self.is_custom || !translate::is_blank(text)).unwrap_or("{}".into())
    }

    fn item(&self, input: String) -> String {
        let call = ToolCall { freeform: self.is_custom, ..ToolCall::new(&self.id, &self.name, input) };
        let item = Item::call(Origin::Carried, &call).json.held_text();
        let Some(extra) = &self.extra_content else { return item };
        let members = Object::parse(item.as_bytes()).unwrap_or_default();
        Json::without(&members, EXTRA_CONTENT).raw(EXTRA_CONTENT, extra).to_string()
    }
}

impl Detail {
    fn json(&self) -> Json {
        let members = self.members.iter().fold(Json::new(), |all, (name, value)| all.raw(name, value));
        self.prose.iter().fold(members, |all, (name, prose)| all.text(name, &prose.text()))
    }
}

fn usage(counts: &Object<'_>) -> Option<Usage> {
    let input = counts.object("prompt_tokens_details");
    let output = counts.object("completion_tokens_details");
    Some(Usage {
        input: counts.number("prompt_tokens")?,
        cached_input: input.number("cached_tokens").or(counts.number("prompt_cache_hit_tokens")).unwrap_or(0),
        cache_write_input: input.number("cache_write_tokens").unwrap_or(0),
        cache_write_1h_input: 0,
        output: counts.number("completion_tokens").unwrap_or(0),
        reasoning_output: output.number("reasoning_tokens").unwrap_or(0),
    })
}

pub(super) fn counts(usage: Usage) -> Json {
    let input = Json::new().raw("cached_tokens", usage.cached_input).raw("cache_write_tokens", usage.cache_write_input);
    Json::new()
        .raw("prompt_tokens", usage.input)
        .raw("completion_tokens", usage.output)
        .raw("total_tokens", usage.total())
        .raw("prompt_tokens_details", input)
        .raw("completion_tokens_details", Json::new().raw("reasoning_tokens", usage.reasoning_output))
}

pub(super) fn finish_reason(reply: &Reply<'_>) -> &'static str {
    match reply.end {
        ReplyEnd::Incomplete(_) => "length",
        _ if reply.has_calls() => "tool_calls",
        _ => "stop",
    }
}

pub(super) fn write(reply: &Reply<'_>, model: Option<&str>) -> String {
    let chunk = |choices: &str| {
        let chunk = Json::new().text("id", reply.id).text("object", "chat.completion.chunk");
        chunk.optional("created", model.map(|_| 0)).optional("model", model.map(quote)).raw("choices", choices)
    };
    let choice = |delta: Json, finish: &str| {
        chunk(&list([Json::new().raw("index", 0).raw("delta", delta).raw("finish_reason", finish)])).to_string()
    };
    let mut deltas = vec![Json::new().text("role", "assistant")];
    let mut calls = 0;
    for item in reply.items {
        let content = translate::content(item);
        let streamed =
            |key: &str| fragments(&content.text).iter().map(|text| Json::new().text(key, text)).collect::<Vec<_>>();
        match (&item.kind, &content.call) {
            (ItemKind::Message(_), _) => deltas.extend(streamed("content")),
            (ItemKind::Reasoning, _) => {
                let (field, details) = reasoning_members(item);
                deltas.extend(streamed(&field));
                deltas.extend(Json::new().optional("reasoning_details", details).non_empty());
            }
            (_, Some(call)) => {
                let place = Json::new().raw("index", calls);
                let name = Json::new().text("name", &call.name).text("arguments", "");
                let first = place.clone().text("id", &call.call_id).text("type", "function").raw("function", name);
                let first = first.optional(EXTRA_CONTENT, extra_content(item));
                let rest = fragments(&translate::arguments(call)).into_iter();
                let rest = rest.map(|text| place.clone().raw("function", Json::new().text("arguments", &text)));
                deltas.extend([first].into_iter().chain(rest).map(|it| Json::new().raw("tool_calls", list([it]))));
                calls += 1;
            }
            (_, None) => {}
        }
    }
    let mut events: Vec<_> = deltas.into_iter().map(|delta| choice(delta, "null")).collect();
    match reply.end {
        ReplyEnd::Completed(usage) | ReplyEnd::Incomplete(usage) => {
            events.push(choice(Json::new(), &quote(finish_reason(reply))));
            events.extend([chunk("[]").raw("usage", counts(usage)).to_string(), "[DONE]".into()]);
        }
        ReplyEnd::Failed { code, message } => events.push(failure::openai_body(None, code, message)),
        ReplyEnd::Cut => {}
    }
    events.iter().map(|data| sse::event(None, data)).collect()
}

/// A stream without the chunk that has usage and no choice. Only a client that asks for usage is sent that chunk, and
/// any other may read the first choice of each.
pub fn without_usage_chunk(stream: &[u8]) -> Vec<u8> {
    let is_usage_chunk = |line: &[u8]| {
        let chunk = line.strip_prefix(b"data:").and_then(Object::parse);
        chunk.is_some_and(|chunk| chunk.get("usage").is_some() && chunk.array("choices").is_empty())
    };
    let mut kept = Vec::with_capacity(stream.len());
    let mut follows_usage = false;
    for line in stream.split_inclusive(|byte| *byte == b'\n') {
        let ends_usage = follows_usage && line.trim_ascii().is_empty();
        follows_usage = is_usage_chunk(line);
        if !follows_usage && !ends_usage {
            kept.extend_from_slice(line);
        }
    }
    kept
}
