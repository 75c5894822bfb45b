//! How the outcome of an MCP call is logged, and read again.
//!
//! | The outcome | The call's `output` |
//! | --- | --- |
//! | One piece of text and nothing else | that text |
//! | Any other result | its JSON, starting `{"content":`. An image that a model can take has its `data` in `images` |
//! | No result | `The call failed: ` and why |
//!
//! Text that starts like one of the other two is logged as JSON, so the three cannot be confused.

use rollbook_core::Payload;
use rollbook_core::event::{CallResult, CallStatus};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::payload::text;

const JSON_START: &str = r#"{"content":"#;
const FAILURE_START: &str = "The call failed: ";

/// A result in its logged JSON form. The raw members keep their bytes, whatever key order this build's JSON maps have.
#[derive(Serialize, Deserialize)]
pub struct LoggedResult {
    pub content: Vec<Value>,
    #[serde(rename = "structuredContent", skip_serializing_if = "Option::is_none")]
    structured: Option<Box<RawValue>>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<Box<RawValue>>,
}

impl LoggedResult {
    fn read(output: &str) -> Option<Self> {
        serde_json::from_str(output).ok().filter(|_| output.starts_with(JSON_START))
    }

    pub fn only_text(&self) -> Option<&str> {
        let ([block], None, None) = (self.content.as_slice(), &self.structured, &self.meta) else { return None };
        let text = block["text"].as_str().filter(|text| *block == json!({"type": "text", "text": text}))?;
        (!text.starts_with(JSON_START) && !text.starts_with(FAILURE_START)).then_some(text)
    }
}

pub fn failed(reason: &str) -> CallResult {
    CallResult::new(CallStatus::Failed, Payload::new(format!("{FAILURE_START}{reason}")))
}

/// A logged output as text for a model or a person.
pub fn readable(output: &str) -> String {
    let Some(LoggedResult { content, structured, .. }) = LoggedResult::read(output) else { return output.to_owned() };
    let mut parts: Vec<_> = content.iter().map(describe).collect();
    if let Some(structured) = structured {
        // Most servers repeat it as text.
        let value = serde_json::from_str::<Value>(structured.get()).ok();
        if !parts.iter().any(|part| serde_json::from_str::<Value>(part).ok() == value) {
            parts.push(structured.get().to_owned());
        }
    }
    if parts.is_empty() { "(no content)".into() } else { parts.join("\n") }
}

fn describe(block: &Value) -> String {
    let field = |object: &Value, name: &str| object[name].as_str().unwrap_or_default().to_owned();
    let resource = &block["resource"];
    match block["type"].as_str().unwrap_or_default() {
        "text" => field(block, "text"),
        "image" if block.get("data").is_none() => "[image]".into(),
        "image" => "[an image that is left out: it is not a PNG, JPEG, GIF or WebP]".into(),
        "resource" if resource["text"].is_string() => {
            format!("[resource {}]\n{}", field(resource, "uri"), field(resource, "text"))
        }
        "resource" => format!("[resource {}: its binary content is left out]", field(resource, "uri")),
        "resource_link" => {
            let link =
                format!("[link {}: {}] {}", field(block, "uri"), field(block, "name"), field(block, "description"));
            link.trim_end().to_owned()
        }
        other => format!("[{other} content is left out]"),
    }
}

/// The result as the server gave it, or `None` if it gave none.
pub fn original(result: &CallResult) -> Option<Value> {
    let output = text(&result.output);
    let is_error = match result.status {
        CallStatus::Succeeded => false,
        CallStatus::Failed if !output.starts_with(FAILURE_START) => true,
        _ => return None,
    };
    let Some(mut logged) = LoggedResult::read(&output) else {
        return Some(json!({"content": [{"type": "text", "text": output}], "isError": is_error}));
    };
    let emptied = logged.content.iter_mut().filter(|block| block["type"] == "image" && block.get("data").is_none());
    for (block, url) in emptied.zip(&result.images) {
        block["data"] = text(url).split_once(',').map(|(_, data)| data).into();
    }
    let mut original = serde_json::to_value(logged).ok()?;
    original["isError"] = is_error.into();
    Some(original)
}
