//! The items of a scripted reply, written as the provider that the fake stands for writes them.

use rollbook_core::build;
use rollbook_core::json::Object;
use rollbook_core::wire::refusal::{Seal, Vendor};
use rollbook_core::wire::{Wire, diff};
use rollbook_runtime::Outgoing;
use rollbook_trace::ToolCall;
use rollbook_trace::event::{Item, Origin, Role};
use serde_json::json;

use super::script::Part;

/// Writes the items of one reply.
pub(super) struct OutputWriter<'a> {
    pub(super) request: &'a Outgoing,
    /// The signature of this reply's reasoning. It names the provider that the script asks for.
    pub(super) seal: Seal,
    /// The number in the id of the latest call.
    pub(super) calls: &'a mut u64,
}

impl OutputWriter<'_> {
    pub(super) fn items(&mut self, parts: &[Part]) -> Vec<Item> {
        let calls_before = *self.calls;
        parts.iter().filter_map(|part| self.item(part, *self.calls == calls_before)).collect()
    }

    fn item(&mut self, part: &Part, is_first_call: bool) -> Option<Item> {
        let call = match part {
            Part::Say(text) => return Some(Item::message(Role::Assistant, Origin::Carried, text, &[])),
            Part::Think(text) => return self.reasoning(text),
            Part::Compaction(text) => {
                let json = format!(r#"{{"type":"compaction","encrypted_content":{}}}"#, json!(text));
                return Item::from_json(Origin::Carried, json);
            }
            Part::Raw { name, text } if self.is_custom_tool(name) => {
                build!(ToolCall { freeform: true, ..ToolCall::new("", *name, text) })
            }
            Part::Raw { name, text } => ToolCall::new("", *name, json!({"input": text}).to_string()),
            Part::Call { name, arguments } => ToolCall::new("", name, arguments),
        };
        *self.calls = self.calls.saturating_add(1);
        let item = Item::call(Origin::Carried, &build!(ToolCall { call_id: format!("call_{}", self.calls), ..call }));
        if self.seal.writer != Some(Vendor::Gemini) || !is_first_call {
            return Some(item);
        }
        let mut members = item.json.held_text();
        members.pop();
        let signature = json!({"google": {"thought_signature": self.seal.to_string()}});
        Item::from_json(Origin::Carried, format!(r#"{members},"extra_content":{signature}}}"#))
    }

    fn reasoning(&self, text: &str) -> Option<Item> {
        let text = json!(text);
        let members = match (self.seal.writer, self.request.wire) {
            (Some(Vendor::LlamaCpp), Wire::Responses) => {
                format!(r#""summary":[],"content":[{{"type":"reasoning_text","text":{text}}}]"#)
            }
            (Some(Vendor::Groq | Vendor::Ollama), Wire::Chat) => {
                format!(r#""summary":[{{"type":"summary_text","text":{text}}}],"wire":"chat","field":"reasoning""#)
            }
            _ => format!(r#""summary":[{{"type":"summary_text","text":{text}}}],"encrypted_content":"{}""#, self.seal),
        };
        Item::from_json(Origin::Carried, format!(r#"{{"type":"reasoning",{members}}}"#))
    }

    /// Whether a tool that takes raw text is called with that. It is not where the request offers it as a function.
    fn is_custom_tool(&self, name: &str) -> bool {
        let envelope = diff::envelope(&self.request.head, &self.request.tail);
        let tools = Object::parse(&envelope).unwrap_or_default().array("tools");
        let is_function = |tool: Object<'_>| {
            tool.str("name").as_deref() == Some(name) && tool.str("type").as_deref() == Some("function")
        };
        self.request.wire == Wire::Responses && !tools.into_iter().filter_map(Object::of).any(is_function)
    }
}
