//! A fake provider's answer on the Responses wire, as events or as one document.

use crate::Content;
use crate::event::{Item, ItemKind, Usage};
use crate::json::Object;
use crate::wire::compose::{Json, list};
use crate::wire::translate::fragments;
use crate::wire::{Reply, ReplyEnd, sse};

#[derive(Default)]
struct Events {
    text: String,
    sent: u32,
}

impl Events {
    fn send(&mut self, kind: &str, members: Json) {
        let kind = format!("response.{kind}");
        let event = Json::typed(&kind).raw("sequence_number", self.sent).merge(members);
        self.text += &sse::event(Some(&kind), &event.to_string());
        self.sent += 1;
    }

    fn deltas(&mut self, kind: &str, place: &Json, text: &str) {
        for words in fragments(text) {
            self.send(&format!("{kind}.delta"), place.clone().text("delta", &words));
        }
    }

    /// Sends an item. It starts empty, since clients append each delta to what they were first given.
    fn item(&mut self, index: usize, item: &Item) {
        let whole = item.json.held_text();
        let object = Object::parse(whole.as_bytes()).unwrap_or_default();
        let outer = Json::new().raw("output_index", index);
        let place = outer.clone().optional("item_id", object.get("id"));
        let (member, empty) = match (&item.kind, object.str("type").as_deref()) {
            (ItemKind::Message(_), _) => ("content", "[]"),
            (ItemKind::Reasoning, _) => ("summary", "[]"),
            (_, Some("function_call")) => ("arguments", "\"\""),
            (_, Some("custom_tool_call")) => ("input", "\"\""),
            _ => ("", ""),
        };
        self.send("output_item.added", outer.clone().raw("item", object.with(member, Some(empty))));
        match member {
            "content" => self.parts(&place, &object, member, ["content_part", "output_text", "content_index"]),
            "summary" => {
                let names = ["reasoning_summary_part", "reasoning_summary_text", "summary_index"];
                self.parts(&place, &object, member, names);
                if object.array(member).is_empty() {
                    let text = Content::parse(whole.as_bytes()).text;
                    self.deltas("reasoning_text", &place.raw("content_index", 0), &text);
                }
            }
            "arguments" | "input" => {
                let kind = if member == "input" { "custom_tool_call_input" } else { "function_call_arguments" };
                let text = object.str(member).unwrap_or_default();
                self.deltas(kind, &place, &text);
                self.send(&format!("{kind}.done"), place.optional("name", object.get("name")).text(member, &text));
            }
            _ => {}
        }
        self.send("output_item.done", outer.raw("item", &whole));
    }

    fn parts(&mut self, place: &Json, item: &Object<'_>, member: &str, [part_event, text_event, index]: [&str; 3]) {
        for (at, raw) in item.array(member).into_iter().enumerate() {
            let part = Object::of(raw).unwrap_or_default();
            let place = place.clone().raw(index, at);
            let of_text = place.clone().optional("logprobs", (text_event == "output_text").then_some("[]"));
            self.send(&format!("{part_event}.added"), place.clone().raw("part", part.with("text", Some("\"\""))));
            if let Some(text) = part.str("text") {
                self.deltas(text_event, &of_text, &text);
                self.send(&format!("{text_event}.done"), of_text.text("text", &text));
            }
            self.send(&format!("{part_event}.done"), place.raw("part", raw));
        }
    }
}

fn response_start(reply: &Reply<'_>, model: Option<&str>, status: &str) -> Json {
    let response = Json::new().text("id", reply.id).text("object", "response").text("status", status);
    let Some(model) = model else { return response };
    // The SDK's type requires these three, which repeat the request. They are given as a request without tools has them.
    let tools = Json::new().raw("parallel_tool_calls", true).text("tool_choice", "auto").raw("tools", "[]");
    response.raw("created_at", 0).text("model", model).merge(tools)
}

fn counts(usage: Usage) -> Json {
    let input = Json::new().raw("cached_tokens", usage.cached_input).raw("cache_write_tokens", usage.cache_write_input);
    Json::new()
        .raw("input_tokens", usage.input)
        .raw("input_tokens_details", input)
        .raw("output_tokens", usage.output)
        .raw("output_tokens_details", Json::new().raw("reasoning_tokens", usage.reasoning_output))
        .raw("total_tokens", usage.total())
}

fn status(end: ReplyEnd<'_>) -> &'static str {
    match end {
        ReplyEnd::Completed(_) => "completed",
        ReplyEnd::Incomplete(_) => "incomplete",
        ReplyEnd::Failed { .. } => "failed",
        ReplyEnd::Cut => "in_progress",
    }
}

pub(super) fn document(reply: &Reply<'_>, model: Option<&str>) -> Json {
    let response = response_start(reply, model, status(reply.end))
        .raw("output", list(reply.items.iter().map(|item| item.json.held_text())));
    match reply.end {
        ReplyEnd::Completed(usage) => response.raw("usage", counts(usage)),
        ReplyEnd::Incomplete(usage) => response
            .raw("incomplete_details", Json::new().text("reason", "max_output_tokens"))
            .raw("usage", counts(usage)),
        ReplyEnd::Failed { code, message } => {
            response.raw("error", Json::new().text("code", code).text("message", message))
        }
        ReplyEnd::Cut => response,
    }
}

pub(super) fn stream(reply: &Reply<'_>, model: Option<&str>) -> String {
    let mut events = Events::default();
    events
        .send("created", Json::new().raw("response", response_start(reply, model, "in_progress").raw("output", "[]")));
    for (index, item) in reply.items.iter().enumerate() {
        events.item(index, item);
    }
    if !matches!(reply.end, ReplyEnd::Cut) {
        events.send(status(reply.end), Json::new().raw("response", document(reply, model)));
    }
    events.text
}

/// A response that is still queued in the background has no output yet, and does not count as failed.
pub(super) fn events_of(document: &Object<'_>) -> Option<String> {
    document.get("output")?;
    let status = document.str("status").filter(|status| matches!(status.as_ref(), "failed" | "incomplete"));
    let event = Json::typed(&format!("response.{}", status.as_deref().unwrap_or("completed")));
    Some(sse::event(None, &event.raw("response", document.with("", None)).to_string()))
}
