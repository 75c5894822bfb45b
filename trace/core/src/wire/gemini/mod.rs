//! Google's `generateContent`, streamed or not.
//!
//! | It differs from the other wires in that | So |
//! | --- | --- |
//! | The path names the model, and says whether to stream | A [`Route`] goes with each body |
//! | A call may have no id | It gets one from its name and order, and so does its result |
//! | A thought signature sits on another part | It is a reasoning item before that part's item |
//! | Members have two spellings, and a list of one may be a bare object | Both are read |

mod conversation;
mod error;
mod parts;
mod response;
mod route;

pub use self::conversation::{FunctionResponse, function_responses, join_model_contents};
pub use self::parts::{result_text, system_text};
pub(super) use self::response::events_of_array;
pub use self::route::{Delivery, Route};
use super::compose::{Json, list};
use super::{Codec, Prompt, ToolSpec, translate};
use crate::json::quote;

pub(super) const CODEC: Codec = Codec {
    path: ":generateContent",
    conversation: "contents",
    head,
    encode: |items, _| conversation::encode(items),
    restart: |items, _| translate::last_step(items),
    items: conversation::items,
    reader: || Box::<response::Reader>::default(),
    stream: response::stream,
    document: response::document,
    events_of: response::events_of,
    error_body: error::body,
};

fn head(prompt: &Prompt<'_>) -> String {
    let system = Json::new().raw("parts", list([Json::new().text("text", prompt.instructions)]));
    let tools = Json::new().raw("functionDeclarations", list(prompt.tools.iter().map(tool)));
    let thinking = prompt.reasoning_effort.map(|effort| match effort.parse::<u64>() {
        Ok(tokens) => Json::new().raw("thinkingBudget", tokens),
        Err(_) => Json::new().text("thinkingLevel", effort),
    });
    let options = Json::new()
        .optional("maxOutputTokens", prompt.max_output_tokens)
        .optional("thinkingConfig", thinking)
        .optional("responseMimeType", prompt.output_schema.map(|_| quote("application/json")))
        .optional("responseJsonSchema", prompt.output_schema);
    Json::new()
        .optional("systemInstruction", (!translate::is_blank(prompt.instructions)).then_some(system))
        .optional("tools", (!prompt.tools.is_empty()).then(|| list([tools])))
        .optional("generationConfig", options.non_empty())
        .open_array("contents")
}

fn tool(spec: &ToolSpec) -> Json {
    let named = Json::new().text("name", &spec.name).text("description", &spec.description);
    named.raw("parametersJsonSchema", translate::schema(spec))
}
