//! What OpenCode's own tools do.

use rollbook_core::json::{self, Object};

use crate::tool::{EditArguments, Report, ToolKind, Tools};

/// The tool that OpenCode calls in place of one that does not exist.
pub(super) const INVALID: &str = "invalid";

pub(super) const TOOLS: &[Tools] = &[
    Tools { kind: ToolKind::Shell, names: &["bash"], subject: Some("command") },
    Tools { kind: ToolKind::Editor, names: &["write", "edit", "multiedit"], subject: Some("filePath") },
    Tools { kind: ToolKind::Patch, names: &["apply_patch"], subject: None },
    Tools { kind: ToolKind::Spawner, names: &["task"], subject: Some("description") },
    Tools { kind: ToolKind::Reader, names: &["read"], subject: Some("filePath") },
    Tools { kind: ToolKind::Reader, names: &["glob", "grep", "lsp", "webfetch", "websearch"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["question", "todoread", "todowrite"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["plan_enter", "plan_exit"], subject: None },
    Tools { kind: ToolKind::Other, names: &["skill"], subject: None },
];

pub(super) const EDIT_ARGUMENTS: EditArguments =
    EditArguments { path: &["filePath"], content: &["content"], old: "oldString", new: "newString" };

/// The diffs in the tool parts of an export. The tool that writes a whole file records none.
pub(super) fn reported_edits(export: &Object<'_>) -> Vec<Report> {
    let report = |(_, part): (&str, Object<'_>)| {
        Some(Report::of_unified_diff(part.string("callID")?, &part.object("state").object("metadata").str("diff")?))
    };
    let messages = export.get("messages").into_iter().flat_map(json::objects);
    messages.filter_map(|(_, message)| message.get("parts")).flat_map(json::objects).filter_map(report).collect()
}
