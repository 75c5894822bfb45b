//! Chat Completions, as OpenAI speaks it and as DeepSeek, Ollama, vLLM, llama.cpp and gateways do.

mod conversation;
mod document;
mod stream;

use bytes::Bytes;

use super::compose::{Json, list};
use super::decoder::Assemble;
use super::{Codec, Prompt, Reply, ToolSpec, Wire, translate};
use crate::Payload;
use crate::event::Item;
use crate::json::{Object, quote};

/// The names that servers give to the text of a model's reasoning.
const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

pub(super) struct Chat;

impl Codec for Chat {
    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn conversation(&self) -> &'static str {
        "messages"
    }

    fn envelope(&self, prompt: &Prompt<'_>) -> (String, String) {
        let format = prompt.output_schema.map(|schema| {
            let named = Json::new().text("name", "output").raw("strict", true).raw("schema", schema);
            Json::typed("json_schema").raw("json_schema", named)
        });
        let mut request = Json::new().text("model", prompt.model);
        if !prompt.tools.is_empty() {
            let tools = list(prompt.tools.iter().map(tool));
            request = request.raw("tools", tools).text("tool_choice", "auto").raw("parallel_tool_calls", true);
        }
        let mut head = request
            .maybe("reasoning_effort", prompt.reasoning_effort.map(quote))
            .maybe("max_tokens", prompt.max_output_tokens)
            .maybe("response_format", format)
            .raw("stream", true)
            .raw("stream_options", Json::new().raw("include_usage", true))
            .opening("messages");
        if !translate::is_blank(prompt.instructions) {
            head += &format!("{},", Json::new().text("role", "system").text("content", prompt.instructions));
        }
        (head, "]}".into())
    }

    fn encode(&self, items: &[Item]) -> Vec<Payload> {
        let messages = translate::steps(items).flat_map(|step| conversation::encode(&step));
        messages.map(|message| Payload::new(message.to_string())).collect()
    }

    fn restart(&self, items: &[Item]) -> usize {
        translate::last_step(items)
    }

    fn items(&self, piece: &Bytes) -> Vec<Bytes> {
        conversation::items(piece).map_or_else(|| vec![piece.clone()], |all| all.into_iter().map(Bytes::from).collect())
    }

    fn refusal(&self, pieces: &[Bytes]) -> Option<String> {
        let mut open = Vec::new();
        translate::first_refusal(pieces, |message| conversation::judge(message, &mut open))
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
}

fn tool(spec: &ToolSpec) -> Json {
    let function = Json::new().text("name", &spec.name).text("description", &spec.description);
    Json::typed("function").raw("function", function.raw("parameters", translate::schema(spec)))
}

/// The item for reasoning whose text came in `field`, and for the signed or encrypted `details` that gateways add.
fn reasoning_item(field: Option<&str>, text: &str, details: Option<&str>) -> String {
    Json::typed("reasoning")
        .raw("summary", "[]")
        .raw("content", list([Json::typed("reasoning_text").text("text", text)]))
        .text("wire", Wire::Chat.as_str())
        .maybe("field", field.map(quote))
        .maybe("reasoning_details", details)
        .to_string()
}
