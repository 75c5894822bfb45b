//! The cause that a difference in an item of the conversation has.

use rollbook_trace::event::{Item, ItemKind, Origin, Role};

use crate::Cause;

pub(crate) fn cause_of_item(item: &Item) -> Cause {
    match item.origin {
        Origin::User | Origin::Agent => Cause::UserInput,
        Origin::Model(_) => Cause::ModelOutput,
        Origin::Tool(_) => Cause::ToolOutput,
        Origin::Instructions | Origin::Hook(_) => Cause::Instructions,
        Origin::Environment => Cause::Settings,
        Origin::Summary => Cause::Compaction,
        Origin::Notice => Cause::Outcome,
        _ => cause_of_kind(&item.kind),
    }
}

pub(crate) fn cause_of_kind(kind: &ItemKind) -> Cause {
    match kind {
        ItemKind::Message(Role::User) => Cause::UserInput,
        ItemKind::Message(Role::Developer) => Cause::Instructions,
        ItemKind::Result(_) => Cause::ToolOutput,
        _ => Cause::ModelOutput,
    }
}
