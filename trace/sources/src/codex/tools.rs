//! What Codex's tools do. Rollbook's own agent has tools of the same names.

use rollbook_core::ToolCall;
use rollbook_core::event::CallKind;

use crate::tool::{ToolKind, Tools};

pub(super) const APPLY_PATCH: &str = "apply_patch";
pub(super) const EXEC_COMMAND: &str = "exec_command";
pub(super) const WRITE_STDIN: &str = "write_stdin";
pub(super) const SPAWN_AGENT: &str = "spawn_agent";
pub(super) const CLOSE_AGENT: &str = "close_agent";
/// The tool that takes a program, which may call the other tools.
pub(super) const CODE_CELL: &str = "exec";
/// The tools that the provider runs itself.
pub(super) const HOSTED: [&str; 2] = ["web_search", "image_generation"];

pub(super) const TOOLS: &[Tools] = &[
    Tools { kind: ToolKind::Patch, names: &[APPLY_PATCH], subject: None },
    Tools { kind: ToolKind::Shell, names: &[EXEC_COMMAND, "shell", "shell_command"], subject: None },
    Tools { kind: ToolKind::ShellInput, names: &[WRITE_STDIN], subject: None },
    Tools { kind: ToolKind::Spawner, names: &[SPAWN_AGENT], subject: Some("message") },
    Tools { kind: ToolKind::Reader, names: &["grep_files", "list_dir", "read_file", "view_image"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["list_agents", "send_input", "send_message", CLOSE_AGENT], subject: None },
    Tools { kind: ToolKind::Reader, names: &["request_user_input", "update_plan"], subject: None },
    Tools { kind: ToolKind::Poller, names: &["wait", "wait_agent"], subject: None },
    Tools { kind: ToolKind::Other, names: &[CODE_CELL, "image_generation"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["tool_search", "web_search"], subject: None },
];

pub fn call_kind(call: &ToolCall) -> CallKind {
    if call.freeform && call.name == CODE_CELL { CallKind::CodeCell } else { CallKind::Tool }
}
