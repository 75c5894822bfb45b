//! What Qwen Code's own tools do.

use rollbook_core::json::Object;

use crate::tool::{EditArguments, Report, ToolKind, Tools};
use crate::transcript::parts::SHELL;

pub(super) const TOOLS: &[Tools] = &[
    Tools { kind: ToolKind::Shell, names: &[SHELL], subject: Some("command") },
    Tools { kind: ToolKind::Editor, names: &["write_file", "edit", "replace"], subject: Some("file_path") },
    Tools { kind: ToolKind::Editor, names: &["notebook_edit"], subject: Some("notebook_path") },
    Tools { kind: ToolKind::Spawner, names: &["agent", "task"], subject: Some("description") },
    Tools { kind: ToolKind::Reader, names: &["read_file", "zoom_image"], subject: Some("file_path") },
    Tools { kind: ToolKind::Reader, names: &["glob", "grep_search", "list_directory", "lsp"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["web_fetch", "web_search", "read_mcp_resource"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["ask_user_question", "todo_write", "tool_search"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["enter_plan_mode", "exit_plan_mode", "list_agents"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["get_goal", "update_goal"], subject: None },
    Tools { kind: ToolKind::Other, names: &["skill", "tool_call", "save_memory", "monitor"], subject: None },
];

pub(super) const EDIT_ARGUMENTS: EditArguments = EditArguments {
    path: &["file_path", "notebook_path"],
    content: &["content", "new_source"],
    old: "old_string",
    new: "new_string",
};

/// The diff that was shown for a result. In place of a long one, the file has a note that only looks like a diff.
pub(super) fn reported_edits(record: &Object<'_>) -> Vec<Report> {
    let result = record.object("toolCallResult");
    let shown = result.object("resultDisplay");
    let diff = shown.str("fileDiff").filter(|_| shown.flag("fileDiffTruncated") != Some(true));
    Vec::from_iter(result.string("callId").zip(diff).map(|(call_id, diff)| Report::of_unified_diff(call_id, &diff)))
}
