//! What Gemini CLI's own tools do.

use crate::tool::{EditArguments, ToolKind, Tools};
use crate::transcript::parts::SHELL;

/// The tool with which a sub-agent ends.
pub(super) const COMPLETE_TASK: &str = "complete_task";

pub(super) const TOOLS: &[Tools] = &[
    Tools { kind: ToolKind::Shell, names: &[SHELL], subject: Some("command") },
    Tools { kind: ToolKind::Editor, names: &["write_file", "replace"], subject: Some("file_path") },
    Tools { kind: ToolKind::Spawner, names: &["invoke_agent"], subject: Some("prompt") },
    Tools { kind: ToolKind::Reader, names: &["read_file"], subject: Some("file_path") },
    Tools { kind: ToolKind::Reader, names: &["glob", "grep_search", "search_file_content"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["list_directory", "read_many_files", "get_internal_docs"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["google_web_search", "web_fetch"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["list_mcp_resources", "read_mcp_resource"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["ask_user", "write_todos", "update_topic", COMPLETE_TASK], subject: None },
    Tools { kind: ToolKind::Reader, names: &["activate_skill", "enter_plan_mode", "exit_plan_mode"], subject: None },
    Tools { kind: ToolKind::Poller, names: &["list_background_processes", "read_background_output"], subject: None },
];

pub(super) const EDIT_ARGUMENTS: EditArguments =
    EditArguments { path: &["file_path"], content: &["content"], old: "old_string", new: "new_string" };
