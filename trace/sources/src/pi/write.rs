//! The layout of a pi session.

use crate::layout::{Layout, Vocabulary};

/// In version 1, a compaction names the first entry that it keeps by counting the entries before it.
const FIRST_KEPT: &str = "firstKeptEntryIndex";

pub(super) const LAYOUT: Layout = Layout {
    id_and_parent: Some(("id", "parentId")),
    position: Some(FIRST_KEPT),
    vocabulary: Vocabulary { words: include_str!("words.txt"), structural_numbers: &[FIRST_KEPT], ..Vocabulary::NONE },
    ..Layout::LINES
};
