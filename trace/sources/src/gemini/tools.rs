//! What Gemini CLI's own tools do.

use rollbook_core::json::{self, Object};

use crate::tool::{EditArguments, Report, ToolKind, Tools};
use crate::transcript::parts::{self, SHELL};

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

/// The diffs that were shown for a message's calls, or for those of each message in a list.
pub(super) fn reported_edits(record: &Object<'_>) -> Vec<Report> {
    let report = |(_, call): (&str, Object<'_>)| {
        Some(Report::of_unified_diff(parts::call_id(&call), &call.object("resultDisplay").str("fileDiff")?))
    };
    let lists = [record.get("messages"), record.object("$set").get("messages")];
    let listed = lists.into_iter().flatten().flat_map(json::objects).map(|(_, message)| message.get("toolCalls"));
    listed.chain([record.get("toolCalls")]).flatten().flat_map(json::objects).filter_map(report).collect()
}
