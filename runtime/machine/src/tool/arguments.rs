//! Reading the arguments of a call. An error is a message for the model.

use rollbook_core::ToolCall;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The text given to `apply_patch` or `exec`. Where a provider has no raw-text tools, it is the argument `input`.
pub fn raw_text(call: &ToolCall) -> Result<String, String> {
    #[derive(Deserialize)]
    struct Arguments {
        #[serde(alias = "patch")]
        input: String,
    }
    if call.freeform { Ok(call.input.clone()) } else { parse(call).map(|Arguments { input }| input) }
}

pub(crate) fn arguments(call: &ToolCall) -> &str {
    if call.input.trim().is_empty() { "{}" } else { &call.input }
}

pub(crate) fn invalid(problem: impl std::fmt::Display) -> String {
    format!("failed to parse function arguments: {problem}")
}

pub(crate) fn parse<T: DeserializeOwned>(call: &ToolCall) -> Result<T, String> {
    // serde would also fill a struct from an array.
    if !arguments(call).trim_start().starts_with('{') {
        return Err(invalid("they must be a JSON object"));
    }
    serde_json::from_str(arguments(call)).map_err(invalid)
}
