//! The layout of an exported session.

use crate::layout::{Layout, Vocabulary};

pub(super) const LAYOUT: Layout = Layout {
    list: Some("messages"),
    list_only_grows: true,
    vocabulary: Vocabulary { words: include_str!("words.txt"), ..Vocabulary::NONE },
    ..Layout::LINES
};
