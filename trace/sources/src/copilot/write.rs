//! The layout of Copilot CLI's file of events.

use crate::layout::{Layout, Vocabulary};

pub(super) const LAYOUT: Layout = Layout {
    id_and_parent: Some(("id", "parentId")),
    vocabulary: Vocabulary { words: include_str!("words.txt"), tool_data: &["toolTelemetry"], ..Vocabulary::NONE },
    ..Layout::LINES
};
