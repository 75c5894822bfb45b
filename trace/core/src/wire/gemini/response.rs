//! Reading a response, and writing a fake provider's. Each event of a stream is a document with the next parts.

use super::conversation::content;
use super::error;
use super::parts::{self, Direction, ItemBuilder};
use crate::event::{FailureKind, Role, Usage};
use crate::json::{self, Object, quote};
use crate::wire::compose::{Json, list};
use crate::wire::decoder::{Decoded, Delta, EventReader};
use crate::wire::{Reply, ReplyEnd, sse};

/// The reasons to finish that blame the model's own output, and that another attempt may not meet.
const MODEL_FAULTS: [&str; 4] = ["MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "OTHER"];

/// No event marks the end, and the usage may follow the reason to finish. So a response ends with its body.
#[derive(Default)]
pub(super) struct Reader {
    items: ItemBuilder,
    finish: Option<String>,
}

impl EventReader for Reader {
    fn event(&mut self, data: &str, decoded: &mut Decoded, progress: &mut dyn FnMut(Delta<'_>)) {
        let Some(chunk) = Object::parse(data.as_bytes()) else { return };
        if chunk.get("error").is_some() {
            decoded.end_with_error(data);
            return;
        }
        decoded.id = decoded.id.take().or_else(|| chunk.string("responseId"));
        decoded.usage = usage(&chunk.object("usageMetadata")).or(decoded.usage);
        if let Some(reason) = chunk.object("promptFeedback").str("blockReason") {
            return decoded.stop(FailureKind::BadRequest, &format!("the prompt was blocked ({reason})"));
        }
        let mut candidates = chunk.array("candidates").into_iter().filter_map(Object::of);
        let Some(candidate) = candidates.find(|it| it.number("index").unwrap_or(0) == 0) else { return };
        for part in parts::parts(&candidate.object("content")) {
            match part.str("text").filter(|text| !text.is_empty()) {
                Some(text) if part.flag("thought") == Some(true) => progress(Delta::Reasoning(&text)),
                Some(text) => progress(Delta::Text(&text)),
                None => {}
            }
            self.items.add(Role::Assistant, &part);
        }
        let is_given = |reason: &String| !["", "FINISH_REASON_UNSPECIFIED"].contains(&reason.as_str());
        self.finish = candidate.string("finishReason").filter(is_given).or(self.finish.take());
    }

    fn has_whole_answer(&self) -> bool {
        self.finish.is_some()
    }

    fn closed(&mut self, decoded: &mut Decoded) {
        let Some(reason) = self.finish.take() else { return };
        decoded.items = std::mem::take(&mut self.items).finish();
        match reason.as_str() {
            "STOP" => decoded.end = Some(Ok(())),
            reason if MODEL_FAULTS.contains(&reason) => decoded.stop(FailureKind::Server, reason),
            reason => decoded.stop(FailureKind::Incomplete, reason),
        }
    }
}

/// A count of 0 is left out. What the provider's own tools returned is input, and thinking is output.
fn usage(counts: &Object<'_>) -> Option<Usage> {
    let count = |key| counts.number::<u64>(key).unwrap_or(0);
    let usage = Usage {
        input: count("promptTokenCount").saturating_add(count("toolUsePromptTokenCount")),
        cached_input: count("cachedContentTokenCount"),
        cache_write_input: 0,
        cache_write_1h_input: 0,
        output: count("candidatesTokenCount").saturating_add(count("thoughtsTokenCount")),
        reasoning_output: count("thoughtsTokenCount"),
    };
    (usage.total() > 0).then_some(usage)
}

fn counts(usage: Usage) -> Json {
    let counts = [
        ("promptTokenCount", usage.input),
        ("cachedContentTokenCount", usage.cached_input),
        ("candidatesTokenCount", usage.output.saturating_sub(usage.reasoning_output)),
        ("thoughtsTokenCount", usage.reasoning_output),
        ("totalTokenCount", usage.total()),
    ];
    counts.into_iter().filter(|(_, count)| *count > 0).fold(Json::new(), |all, (key, count)| all.raw(key, count))
}

/// One document with these `parts`. The last of a response that ends properly has the reason and the usage.
fn chunk(reply: &Reply<'_>, model: Option<&str>, parts: &[Json], is_last: bool) -> String {
    let usage = reply.end.usage().filter(|_| is_last);
    let reason = if matches!(reply.end, ReplyEnd::Incomplete(_)) { "MAX_TOKENS" } else { "STOP" };
    let candidate = Json::new().raw("content", content("model", parts));
    let candidate = candidate.optional("finishReason", usage.map(|_| quote(reason))).raw("index", 0);
    Json::new()
        .raw("candidates", list([candidate]))
        .optional("usageMetadata", usage.map(counts))
        .optional("modelVersion", model.map(quote))
        .text("responseId", reply.id)
        .to_string()
}

pub(super) fn stream(reply: &Reply<'_>, model: Option<&str>) -> String {
    let parts = parts::model_parts(reply.items, Direction::Response);
    let (earlier, last) = parts.split_at(parts.len().saturating_sub(1));
    let mut events: Vec<_> = earlier.chunks(1).map(|part| chunk(reply, model, part, false)).collect();
    if !last.is_empty() || reply.end.usage().is_some() {
        events.push(chunk(reply, model, last, true));
    }
    if let ReplyEnd::Failed { code, message } = reply.end {
        events.push(error::body(None, code, message));
    }
    events.iter().map(|data| sse::event(None, data)).collect()
}

pub(super) fn document(reply: &Reply<'_>, model: &str) -> String {
    chunk(reply, Some(model), &parts::model_parts(reply.items, Direction::Response), true)
}

pub(super) fn events_of(document: &Object<'_>) -> Option<String> {
    ["candidates", "promptFeedback", "usageMetadata"].into_iter().find_map(|key| document.get(key))?;
    Some(sse::event(None, &document.with("", None)))
}

/// The events of a stream that was sent as one array.
pub(in crate::wire) fn events_of_array(body: &[u8]) -> Option<String> {
    let chunks = json::array(json::Raw::parse(body)?);
    (!chunks.is_empty()).then(|| chunks.iter().map(|chunk| sse::event(None, chunk.get())).collect())
}
