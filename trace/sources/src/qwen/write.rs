//! The layout of Qwen Code's files.

use crate::layout::{Layout, Vocabulary};

pub(super) const LAYOUT: Layout = Layout {
    has_header: false,
    id_and_parent: Some(("uuid", "parentUuid")),
    vocabulary: Vocabulary {
        words: include_str!("words.txt"),
        tool_data: &["args", "function_args", "resultDisplay"],
        ..Vocabulary::NONE
    },
    ..Layout::LINES
};
