//! Chat Completions, as served by OpenAI, DeepSeek, Ollama, vLLM, llama.cpp and gateways.

mod conversation;
mod document;
mod placeholders;
mod stream;

pub use self::placeholders::{with_reasoning_content, with_thought_signature};
pub use self::stream::without_usage_chunk;
use super::compose::{Json, list};
use super::{Codec, Prompt, Revision, ToolSpec, Wire, failure, translate};
use crate::event::Item;
use crate::json::{Object, Raw, quote};

/// The names that servers give to the text of a model's reasoning.
const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

pub(super) const CODEC: Codec = Codec {
    path: "/chat/completions",
    conversation: "messages",
    head,
    encode: conversation::encode,
    restart: conversation::restart,
    items: conversation::items,
    reader: || Box::<stream::Reader>::default(),
    stream: stream::write,
    document: document::write,
    events_of: document::events_of,
    error_body: failure::openai_body,
};

fn head(prompt: &Prompt<'_>) -> String {
    let format = translate::named_schema(prompt).map(|named| Json::typed("json_schema").raw("json_schema", named));
    // OpenAI's reasoning models refuse the older name, and some other servers pass over the newer one.
    let is_newer = prompt.max_completion_tokens && prompt.revision > Revision::V1;
    let limit_name = if is_newer { "max_completion_tokens" } else { "max_tokens" };
    let mut request = Json::new().text("model", prompt.model);
    if !prompt.tools.is_empty() {
        let tools = list(prompt.tools.iter().map(tool));
        request = request.raw("tools", tools).text("tool_choice", "auto").raw("parallel_tool_calls", true);
    }
    let mut head = request
        .optional("reasoning_effort", translate::effort(prompt).map(quote))
        .optional(limit_name, prompt.max_output_tokens)
        .optional("response_format", format)
        .raw("stream", true)
        .raw("stream_options", Json::new().raw("include_usage", true))
        .open_array("messages");
    if !translate::is_blank(prompt.instructions) {
        head += &format!("{},", Json::new().text("role", "system").text("content", prompt.instructions));
    }
    head
}

fn tool(spec: &ToolSpec) -> Json {
    let function = Json::new().text("name", &spec.name).text("description", &spec.description);
    Json::typed("function").raw("function", function.raw("parameters", translate::schema(spec)))
}

/// The member of a call in which Gemini sends its thought signature. The call's item keeps it under the same name.
const EXTRA_CONTENT: &str = "extra_content";

fn extra_content(call: &Item) -> Option<Raw<'_>> {
    Object::parse(call.json.bytes()?)?.get(EXTRA_CONTENT)
}

/// The member that a fake provider sends `item`'s reasoning in, and the item's `reasoning_details`.
fn reasoning_members(item: &Item) -> (String, Option<Raw<'_>>) {
    let native = translate::native(item, Wire::Chat).unwrap_or_default();
    (native.string("field").unwrap_or(REASONING_FIELDS[0].into()), native.get("reasoning_details"))
}

/// The item for reasoning whose text came in `field`, and for the signed or encrypted `details` that gateways add.
fn reasoning_item(field: Option<&str>, text: &str, details: Option<&str>) -> String {
    Json::typed("reasoning")
        .raw("summary", "[]")
        .raw("content", list([Json::typed("reasoning_text").text("text", text)]))
        .text("wire", Wire::Chat.as_str())
        .optional("field", field.map(quote))
        .optional("reasoning_details", details)
        .to_string()
}
