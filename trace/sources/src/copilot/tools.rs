//! What Copilot CLI's own tools do.

use rollbook_core::json::Object;

use crate::tool::{EditArguments, Report, ToolKind, Tools};

/// The tool with which the model ends a turn in autopilot.
pub(super) const TASK_COMPLETE: &str = "task_complete";

pub(super) const TOOLS: &[Tools] = &[
    Tools { kind: ToolKind::Shell, names: &["bash", "powershell"], subject: Some("command") },
    Tools { kind: ToolKind::ShellInput, names: &["write_bash", "write_powershell"], subject: None },
    Tools { kind: ToolKind::Poller, names: &["read_bash", "read_powershell", "read_agent"], subject: None },
    Tools { kind: ToolKind::Editor, names: &["create", "edit"], subject: Some("path") },
    Tools { kind: ToolKind::Patch, names: &["apply_patch"], subject: None },
    Tools { kind: ToolKind::Spawner, names: &["task"], subject: Some("description") },
    Tools { kind: ToolKind::Reader, names: &["view"], subject: Some("path") },
    Tools { kind: ToolKind::Reader, names: &["glob", "grep", "rg", "web_fetch", "web_search"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["list_bash", "list_powershell", "list_agents"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["ask_user", "report_intent", TASK_COMPLETE], subject: None },
    Tools { kind: ToolKind::Reader, names: &["fetch_copilot_cli_documentation", "session_store_sql"], subject: None },
    Tools { kind: ToolKind::Other, names: &["stop_bash", "stop_powershell", "write_agent"], subject: None },
    Tools { kind: ToolKind::Other, names: &["skill", "sql"], subject: None },
];

pub(super) const EDIT_ARGUMENTS: EditArguments =
    EditArguments { path: &["path"], content: &["file_text"], old: "old_str", new: "new_str" };

/// The diff that was shown for a result.
pub(super) fn reported_edits(record: &Object<'_>) -> Vec<Report> {
    let data = record.object("data");
    let report = data.string("toolCallId").zip(data.object("result").str("detailedContent"));
    Vec::from_iter(report.map(|(call_id, diff)| Report::of_unified_diff(call_id, &diff)))
}
