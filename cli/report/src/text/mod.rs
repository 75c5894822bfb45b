//! A session's objects in words, as the terminal and the page both show them.
//!
//! Whatever comes from a session is put in a [`Line`], which spells out the characters that a terminal would act on.

pub mod evals;
mod fold;
mod format;
mod line;
pub mod objects;
pub mod summary;
pub mod timeline;

pub use self::fold::{Depth, fold};
pub use self::format::{bytes, count, date, duration, masked, number, one_line};
pub use self::line::{ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, clean, is_active};
