//! What `diff --batch` and `failures` share: reading and judging many runs, lists in the terminal, and the page.

pub(super) mod page;
pub(super) mod reading;
pub(super) mod text;
