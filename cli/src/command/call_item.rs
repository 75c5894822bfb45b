//! What `run --json` and the app server share when they describe a call as one of Codex's items.

use rollbook_runtime::CallInfo;
use rollbook_trace::event::CallStatus;
use serde_json::{Value, json};

/// The kind of item that stands for a call.
pub(super) enum CallItem<'a> {
    Mcp { server: &'a str },
    Command(&'a str),
    Other,
}

impl<'a> CallItem<'a> {
    pub(super) fn of(call: &'a CallInfo) -> Self {
        match (&call.server, &call.command) {
            (Some(server), _) => Self::Mcp { server },
            // Any tool may have an argument named `command`, so the name decides.
            (None, Some(command)) if call.tool == "exec_command" => Self::Command(command),
            (None, _) => Self::Other,
        }
    }
}

/// Codex's word for how a call ended.
pub(super) fn status(status: CallStatus) -> &'static str {
    match status {
        CallStatus::Succeeded => "completed",
        CallStatus::Denied => "declined",
        _ => "failed",
    }
}

/// For the kinds of item that have no status `declined`.
pub(super) fn declined_as_failed(status: &str) -> &str {
    if status == "declined" { "failed" } else { status }
}

/// A call's arguments, or their text as a string if they are not JSON.
pub(super) fn arguments(input: &str) -> Value {
    serde_json::from_str(input).unwrap_or_else(|_| json!(input))
}
