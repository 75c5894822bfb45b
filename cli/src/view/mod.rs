//! Output for people. Whatever comes from a session reaches the terminal only through a [`Line`], which disarms it.

pub(crate) mod breakdown;
pub(crate) mod divergence;
mod fold;
mod format;
mod line;
pub(crate) mod objects;
mod out;
pub(crate) mod progress;
pub(crate) mod summary;
pub(crate) mod timeline;

pub(crate) use self::fold::{Depth, fold};
pub(crate) use self::format::{bytes, count, date, duration, invocation, number, one_line, quoted};
pub(crate) use self::line::{ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN};
pub(crate) use self::out::Out;
