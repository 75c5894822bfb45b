//! Telling apart the two kinds of message that agents send each other.

use rollbook_core::event::{Item, Origin};

use crate::payload::content;

/// The tag around a child's result.
pub(super) const NOTIFICATION: &str = "subagent_notification";

/// Whether `item` is a parent's message to its child, and not a child's result.
pub(super) fn is_task(item: &Item) -> bool {
    item.origin == Origin::Agent && !content(item).text.starts_with(&format!("<{NOTIFICATION}>"))
}
