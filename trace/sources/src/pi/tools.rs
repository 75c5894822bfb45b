//! What pi's own tools do.

use crate::tool::{EditArguments, ToolKind, Tools};

pub(super) const TOOLS: &[Tools] = &[
    Tools { kind: ToolKind::Shell, names: &["bash"], subject: Some("command") },
    Tools { kind: ToolKind::Editor, names: &["write", "edit"], subject: Some("path") },
    Tools { kind: ToolKind::Reader, names: &["read"], subject: Some("path") },
    Tools { kind: ToolKind::Reader, names: &["find", "grep", "ls"], subject: None },
];

pub(super) const EDIT_ARGUMENTS: EditArguments =
    EditArguments { path: &["path"], content: &["content"], old: "oldText", new: "newText" };
