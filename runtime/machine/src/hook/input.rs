//! A call as hooks see it, which is how Codex and Claude Code show it to theirs.
//!
//! | The tool | `tool_name` | `tool_input` |
//! | --- | --- | --- |
//! | `exec_command`, and `write_stdin` when it types | `Bash` | its arguments, with the command or the text as `command` |
//! | `apply_patch`, `exec` | its own | `{"command": its text}` |
//! | Any other | the one that the model is told | its arguments |

use rollbook_core::{ToolCall, build};
use serde_json::{Map, Value, json};

use crate::tool::{name, raw_text};

const SHELL: &str = "Bash";
const COMMAND: &str = "command";

#[derive(Debug, Clone)]
pub(crate) struct ToolUse {
    call: ToolCall,
    /// The name under which the tool is offered.
    offered: String,
    arguments: Map<String, Value>,
}

impl ToolUse {
    pub(crate) fn new(call: &ToolCall, offered: &str) -> Self {
        let arguments = serde_json::from_str(&call.input).unwrap_or_default();
        Self { call: call.clone(), offered: offered.to_owned(), arguments }
    }

    /// The name of the argument whose value goes to a shell, if the tool has one.
    fn shell_argument(&self) -> Option<&'static str> {
        match self.offered.as_str() {
            name::EXEC_COMMAND => Some("cmd"),
            name::WRITE_STDIN if self.arguments.get("chars").is_some_and(|chars| chars != "") => Some("chars"),
            _ => None,
        }
    }

    fn takes_text(&self) -> bool {
        matches!(self.offered.as_str(), name::APPLY_PATCH | name::EXEC)
    }

    /// The names that a matcher is tried on. The first is `tool_name`.
    pub(crate) fn names(&self) -> Vec<&str> {
        match self.offered.as_str() {
            name::APPLY_PATCH => vec![name::APPLY_PATCH, "Edit", "Write"],
            tool if self.shell_argument().is_some() => vec![SHELL, tool],
            tool => vec![tool],
        }
    }

    /// The members that a hook's input has about the call.
    pub(crate) fn fields(&self) -> Value {
        let mut input = self.arguments.clone();
        if self.takes_text() {
            input = Map::from_iter([(COMMAND.into(), raw_text(&self.call).unwrap_or_default().into())]);
        } else if let Some(command) = self.shell_argument().and_then(|name| input.remove(name)) {
            // This also replaces a `command` argument that the model added, which a hook would judge by mistake.
            input.insert(COMMAND.into(), command);
        }
        json!({"tool_name": self.names()[0], "tool_input": input, "tool_use_id": self.call.call_id})
    }

    /// The call with a hook's `updatedInput`. A shell call keeps the arguments that the hook leaves out.
    pub(super) fn rewritten(&self, mut updated: Map<String, Value>) -> Result<ToolCall, String> {
        let mut arguments = if self.takes_text() {
            let text =
                updated.get(COMMAND).and_then(Value::as_str).ok_or("`updatedInput` needs `command`, a string")?;
            if self.call.freeform {
                return Ok(build!(ToolCall { input: text.to_owned(), ..self.call.clone() }));
            }
            json!({"input": text})
        } else if let Some(name) = self.shell_argument() {
            let command = updated.remove(COMMAND).map(|command| (name.to_owned(), command));
            self.arguments.clone().into_iter().chain(updated).chain(command).collect()
        } else {
            updated.into()
        };
        arguments.sort_all_objects();
        Ok(build!(ToolCall { input: arguments.to_string(), ..self.call.clone() }))
    }

    /// The shell command of a call that [`rewritten`](Self::rewritten) gave.
    pub(super) fn command_of(&self, rewritten: &ToolCall) -> Option<String> {
        rewritten.command().filter(|_| self.offered == name::EXEC_COMMAND)
    }
}
