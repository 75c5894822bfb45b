//! The layout of Gemini CLI's files.

use crate::layout::{Layout, Vocabulary};

pub(super) const LAYOUT: Layout = Layout {
    list: Some("messages"),
    list_only_grows: true,
    vocabulary: Vocabulary {
        words: include_str!("words.txt"),
        tool_data: &["args", "resultDisplay"],
        ..Vocabulary::NONE
    },
    ..Layout::LINES
};
