//! The layout of a trajectory.

use crate::layout::{Layout, Vocabulary};

pub(super) const LAYOUT: Layout = Layout {
    list: Some("steps"),
    counter: Some("step_id"),
    vocabulary: Vocabulary {
        words: include_str!("words.txt"),
        structural_numbers: &["step_id"],
        members: &[r"schema_version=ATIF-v\d\.\d"],
        ..Vocabulary::NONE
    },
    ..Layout::LINES
};
