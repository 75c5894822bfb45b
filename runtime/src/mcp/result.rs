//! Logging what an MCP server answered, in the form that the machine reads.

use rollbook_core::event::{CallResult, CallStatus};
use rollbook_core::image::split_data_url;
use rollbook_core::{Payload, build};
use rollbook_machine::mcp::result::{LoggedResult, failed};
use serde_json::Value;

use crate::image;

pub(super) fn to_call_result(result: &rmcp::model::CallToolResult) -> CallResult {
    let status = if result.is_error == Some(true) { CallStatus::Failed } else { CallStatus::Succeeded };
    let mut logged: LoggedResult = match serde_json::to_string(result).and_then(|json| serde_json::from_str(&json)) {
        Ok(logged) => logged,
        Err(error) => return failed(&format!("its result cannot be read: {error}")),
    };
    let images = logged.content.iter_mut().filter_map(take_image).map(Payload::new).collect();
    let output = logged.only_text().map_or_else(|| serde_json::to_string(&logged).unwrap_or_default(), str::to_owned);
    build!(CallResult { images, ..CallResult::new(status, Payload::new(output)) })
}

/// Moves an image out of `block`, as a data URL. Its type comes from its bytes, since a wrong declared type would make
/// the provider refuse every later request.
fn take_image(block: &mut Value) -> Option<String> {
    let data = block["data"].as_str().filter(|_| block["type"] == "image")?;
    let url = image::from_base64(data).ok()?;
    block.as_object_mut()?.remove("data");
    // Fitting an image may have changed its format.
    block["mimeType"] = split_data_url(&url)?.0.into();
    Some(url)
}
