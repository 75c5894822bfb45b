//! What pi's own tools do.

use rollbook_core::json::Object;

use crate::tool::{EditArguments, Report, ToolKind, Tools};

pub(super) const TOOLS: &[Tools] = &[
    Tools { kind: ToolKind::Shell, names: &["bash"], subject: Some("command") },
    Tools { kind: ToolKind::Editor, names: &["write", "edit"], subject: Some("path") },
    Tools { kind: ToolKind::Reader, names: &["read"], subject: Some("path") },
    Tools { kind: ToolKind::Reader, names: &["find", "grep", "ls"], subject: None },
];

pub(super) const EDIT_ARGUMENTS: EditArguments =
    EditArguments { path: &["path"], content: &["content"], old: "oldText", new: "newText" };

/// The diff that was shown for an edit. The tool that writes a whole file records none.
pub(super) fn reported_edits(entry: &Object<'_>) -> Vec<Report> {
    let message = entry.object("message");
    let report =
        || Some(Report::of_hunks(message.string("toolCallId")?, hunks(&message.object("details").str("diff")?)?));
    Vec::from_iter(report())
}

/// Converts pi's diff, in which each line is a sign, a padded line number and the text, or else `...` for a gap.
fn hunks(diff: &str) -> Option<String> {
    let mut hunks = String::new();
    // How many more lines the new file has so far. Only an added line has its number there.
    let mut growth = 0_i64;
    let mut is_in_hunk = false;
    for line in diff.split('\n') {
        let (sign, rest) = line.split_at_checked(1)?;
        if rest.trim() == "..." {
            is_in_hunk = false;
            continue;
        }
        let (number, text) = rest.trim_start().split_once(' ')?;
        let old = i64::from(number.parse::<u32>().ok()?) - if sign == "+" { growth } else { 0 };
        if !std::mem::replace(&mut is_in_hunk, true) {
            hunks += &format!("@@ -{old} +{} @@\n", old + growth);
        }
        growth += i64::from(sign == "+") - i64::from(sign == "-");
        hunks.extend([sign, text, "\n"]);
    }
    Some(hunks)
}
