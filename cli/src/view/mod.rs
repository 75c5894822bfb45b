//! Output for people. Text from a session reaches the terminal only through a `Line`, which escapes control characters.

pub(crate) mod breakdown;
pub(crate) mod divergence;
mod meter;
mod out;
pub(crate) mod overview;
pub(crate) mod progress;
mod shell;

pub(crate) use self::meter::Meter;
pub(crate) use self::out::{Out, headings, hint_line, json_text};
pub(crate) use self::shell::{invocation, quoted};
