//! The context that Claude Code adds to a conversation, such as reminders and the text of CLAUDE.md.

use rollbook_core::event::{Item, ItemKind, Origin, Role};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::payload::{Conversion, View};

use crate::items;
use crate::lines::RawLine;
use crate::transcript::blocks;

/// The types that the model is never sent.
const UNSEEN: [&str; 4] = ["hook_success", "hook_system_message", "command_permissions", "prompt_snapshot"];
const RENDERED: View = View::Item(&Conversion(|rendered| {
    let contents = json::objects(rendered).filter_map(|(_, entry)| entry.get("content"));
    let content = format!("[{}]", contents.flat_map(items::blocks).collect::<Vec<_>>().join(","));
    Raw::parse(content.as_bytes()).map(|content| items::message(Role::User, content)).unwrap_or_default()
}));

/// The item of an `attachment` line, and the value that may tell of a background task.
///
/// `are_rendered` says that this version records the words that the model saw. Otherwise the item holds the JSON.
pub(super) fn item<'a>(line: RawLine<'_>, record: &mut Object<'a>, are_rendered: bool) -> Option<(Item, Raw<'a>)> {
    let value = record.get("attachment")?;
    let attachment = record.take("attachment");
    let kind = attachment.str("type").unwrap_or_default();
    if let Some(prompt) = attachment.get("prompt").filter(|_| kind == "queued_command") {
        let is_typed = attachment.str("commandMode").is_none_or(|mode| mode == "prompt");
        let origin = if is_typed { Origin::User } else { Origin::Notice };
        return Some((blocks::input(line, prompt, Role::User, origin), prompt));
    }
    let origin = if kind == "instructions" { Origin::Instructions } else { Origin::Environment };
    let has_entries = |list: &Raw<'_>| list.get().strip_prefix('[').is_some_and(|it| it.trim_start().starts_with('{'));
    let item = match record.get("rendered").filter(has_entries) {
        Some(rendered) => Item::new(ItemKind::Message(Role::User), origin, line.span(rendered, RENDERED)),
        None if are_rendered || UNSEEN.contains(&&*kind) => return None,
        None => blocks::input(line, value, Role::User, origin),
    };
    Some((item, value))
}
