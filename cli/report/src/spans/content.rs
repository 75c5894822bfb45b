//! Adds prompts, arguments and outputs to spans, if the user asks for that. They are masked and cut to size.

use rollbook_core::secret::{Finder, Masker};
use rollbook_trace::event::{Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Owner, Role};
use rollbook_trace::{Inference, Node, Payload, Trace};
use serde_json::{Value, json};

use super::attributes::Attributes;

/// How much of one text is kept.
const TEXT_BYTES: usize = 16 << 10;
/// How many items one request's span lists. The latest are kept.
const MAX_ITEMS: usize = 64;

/// Why the model stopped, in the conventions' words. `None` if its end was not recorded.
pub(super) fn finish_reason(inference: &Inference) -> Option<&'static str> {
    Some(match inference.status {
        InferenceStatus::Completed if inference.calls.is_empty() => "stop",
        InferenceStatus::Completed => "tool_call",
        InferenceStatus::Unfinished => return None,
        _ => inference.error.as_ref().map_or("error", reason_of_failure),
    })
}

/// An answer is incomplete for one of two reasons, which only the provider's word in the message tells apart.
fn reason_of_failure(failure: &Failure) -> &'static str {
    let is_filtered = ["content_filter", "refusal", "SAFETY"].iter().any(|word| failure.message.contains(word));
    match failure.kind {
        FailureKind::Incomplete if is_filtered => "content_filter",
        FailureKind::Incomplete => "length",
        _ => "error",
    }
}

pub(super) struct Contents<'a> {
    trace: &'a Trace,
    masker: Option<Masker>,
}

impl<'a> Contents<'a> {
    pub(super) fn new(trace: &'a Trace, keep_secrets: bool) -> Self {
        Self { trace, masker: (!keep_secrets).then(|| Masker::new(Finder::default())) }
    }

    pub(super) fn add(&mut self, node: &Node, attributes: &mut Attributes) {
        let session = self.trace.session();
        let error: Option<&Failure> = match node {
            Node::Turn(id) => session.turns.get(id).and_then(|turn| {
                let prompt = turn.prompt.as_ref().and_then(|prompt| self.message(prompt));
                attributes.text("gen_ai.input.messages", prompt.map(|it| json!([it]).to_string()).unwrap_or_default());
                turn.error.as_ref()
            }),
            Node::Inference(id) => session.inferences.get(id).and_then(|inference| {
                self.exchange(inference, attributes);
                inference.error.as_ref()
            }),
            Node::Call(id) => session.calls.get(id).and_then(|call| {
                attributes.text("gen_ai.tool.call.arguments", self.safe(self.trace.text(&call.input)));
                attributes.text("gen_ai.tool.call.result", self.safe(self.trace.text(&call.result.as_ref()?.output)));
                None
            }),
            _ => None,
        };
        attributes.text("rollbook.error.message", self.safe(error.map(|it| it.message.clone()).unwrap_or_default()));
    }

    /// A request lists only the items after the model's last output, or the spans' size would be quadratic in steps.
    fn exchange(&mut self, inference: &Inference, attributes: &mut Attributes) {
        let items = self.trace.session().threads.get(&inference.thread).map_or(&[][..], |thread| &thread.items);
        let seen = inference.context.positions().skip(inference.context.len().saturating_sub(MAX_ITEMS));
        let seen: Vec<&Item> = seen.filter_map(|at| Some(&items.get(at)?.item)).collect();
        let new = seen.rsplit(|item| matches!(item.origin, Origin::Model(_))).next().unwrap_or_default();
        // A reviewer is not shown its thread's context.
        if !matches!(inference.owner, Owner::Approval(_)) {
            let input: Vec<_> = new.iter().filter_map(|item| self.message(&item.json)).collect();
            attributes.text("gen_ai.input.messages", json!(input));
        }
        let parts: Vec<_> = inference.output.iter().filter_map(|item| Some(self.part(&item.json)?.1)).collect();
        let reason = finish_reason(inference).unwrap_or("error");
        let output = json!([{"role": "assistant", "parts": parts, "finish_reason": reason}]);
        attributes.text("gen_ai.output.messages", output);
    }

    fn message(&mut self, item: &Payload) -> Option<Value> {
        self.part(item).map(|(role, part)| json!({"role": role, "parts": [part]}))
    }

    fn part(&mut self, item: &Payload) -> Option<(&'static str, Value)> {
        let content = self.trace.content(item);
        let text = self.safe(content.text);
        Some(match content.kind {
            ItemKind::Message(Role::Developer) => ("system", json!({"type": "text", "content": text})),
            ItemKind::Message(role) => (role.as_str(), json!({"type": "text", "content": text})),
            ItemKind::Reasoning => ("assistant", json!({"type": "reasoning", "content": text})),
            ItemKind::Call(id) => {
                let call = content.call?;
                let text = self.safe(call.input);
                let arguments = serde_json::from_str(&text).ok().filter(Value::is_object).unwrap_or(text.into());
                ("assistant", json!({"type": "tool_call", "id": id, "name": call.name, "arguments": arguments}))
            }
            ItemKind::Result(id) => ("tool", json!({"type": "tool_call_response", "id": id, "response": text})),
            _ => return None,
        })
    }

    fn safe(&mut self, text: String) -> String {
        // Masking comes first, since half a key is no longer recognised.
        let mut bytes = text.into_bytes();
        if let Some(masker) = &mut self.masker {
            masker.mask(&mut bytes);
        }
        let text = String::from_utf8_lossy(&bytes);
        let end = text.floor_char_boundary(TEXT_BYTES);
        if end < text.len() { format!("{}… [{} more bytes]", &text[..end], text.len() - end) } else { text.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filtered_answer_is_not_said_to_have_run_out_of_tokens() {
        let reason =
            |word| reason_of_failure(&Failure::new(FailureKind::Incomplete, format!("the model was stopped: {word}")));
        assert_eq!(
            ["content_filter", "refusal (Malware.)", "max_tokens"].map(reason),
            ["content_filter", "content_filter", "length"]
        );
    }
}
