//! What the calls and results in a trajectory mean.

use rollbook_core::Payload;
use rollbook_core::event::CallStatus;
use rollbook_core::items::command_line;
use rollbook_core::json::{self, Object, Raw};

use crate::transcript::{Invocation, ToolResult};

/// The argument that holds what an agent types into a terminal, whatever its tool is called.
pub(crate) const KEYSTROKES: &str = "keystrokes";

/// Any agent can write ATIF, so a call is known by the names that the common ones give their tools and arguments.
pub(crate) fn inspect(call: &mut Invocation, arguments: Option<Raw<'_>>) {
    let name = call.request.name.to_lowercase();
    let arguments = arguments.and_then(Object::of).unwrap_or_default();
    let first = |keys: &[&str]| keys.iter().find_map(|key| arguments.get(key));
    let path = || first(&["file_path", "path"]).and_then(json::string).map(Into::into);
    match name.as_str() {
        // Here `command` says what the editor is to do.
        _ if name.starts_with("str_replace") || name == "file_editor" => {
            call.writes = path().filter(|_| arguments.str("command").is_some_and(|command| command != "view"));
        }
        "write" | "edit" | "multiedit" | "write_file" | "edit_file" | "replace" => call.writes = path(),
        _ => call.request.command = first(&["cmd", "command", KEYSTROKES]).and_then(command_line).map(Payload::new),
    }
}

/// ATIF has no field for how a call ended. Some writers put it in `extra`.
pub(super) fn with_status(mut answer: ToolResult, result: &Object<'_>) -> ToolResult {
    let extra = result.object("extra");
    answer.result.exit_code = extra.number("exit_code");
    let has_failed = extra.flag("is_error") == Some(true) || answer.result.exit_code.is_some_and(|code| code != 0);
    let stated = extra.get("status").and_then(|status| serde_json::from_str(status.get()).ok());
    answer.result.status = stated.unwrap_or(if has_failed { CallStatus::Failed } else { CallStatus::Succeeded });
    answer
}
