//! The chunks of a streamed chat completion: reading any server's, and writing a fake provider's.

use super::{REASONING_FIELDS, reasoning_item, reasoning_members};
use crate::event::{Failure, FailureKind, ItemKind, Role, Usage};
use crate::json::{self, Object, quote};
use crate::wire::compose::{Fragments, Json, list};
use crate::wire::decoder::{Decoded, Delta, EventReader};
use crate::wire::translate::{self, fragments, is_object};
use crate::wire::{Reply, ReplyEnd, classify, failure, sse};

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
            decoded.end = Some(Err(classify(None, data)));
            return;
        }
        let mut choices = chunk.array("choices").into_iter().filter_map(Object::of);
        let Some(choice) = choices.find(|choice| choice.number("index").unwrap_or(0) == 0) else { return };
        self.has_choice = true;
        self.delta(&choice.object("delta"), progress);
        self.finish = choice.string("finish_reason").filter(|reason| !reason.is_empty()).or(self.finish.take());
    }

    fn closed(&mut self, decoded: &mut Decoded) {
        if self.finish.is_some() {
            self.end(decoded);
        }
    }
}

impl Reader {
    fn delta(&mut self, delta: &Object<'_>, progress: &mut dyn FnMut(Delta<'_>)) {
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
            self.call(call.number("index"), &call.str("id").unwrap_or_default(), &call.object("function"));
        }
        if let Some(function) = delta.get("function_call").and_then(Object::of) {
            self.call(None, "", &function);
        }
    }

    fn call(&mut self, index: Option<u64>, id: &str, function: &Object<'_>) {
        let name = function.str("name").unwrap_or_default();
        let arguments = function.get("arguments");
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
            None if id.is_empty() && name.is_empty() && arguments.is_none_or(|raw| raw.get() == "\"\"") => return,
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
            let arguments =
                Some(call.arguments.text()).filter(|text| !translate::is_blank(text)).unwrap_or("{}".into());
            is_complete &= is_object(&arguments);
            decoded.items.push(translate::call_item(&call.id, &call.name, &arguments));
        }
        match self.finish.as_deref() {
            Some(reason @ ("length" | "content_filter")) => decoded.stop(FailureKind::Incomplete, reason),
            Some(reason @ ("insufficient_system_resource" | "error" | "abort")) => {
                decoded.stop(FailureKind::Server, reason);
            }
            // Some gateways never give a reason. Then only the answer itself can show that it was cut off.
            None if !is_complete => {
                decoded.fail(Failure::new(FailureKind::StreamCut, "the stream ended before the answer was whole"));
            }
            _ => decoded.end = Some(Ok(())),
        }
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
