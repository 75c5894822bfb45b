//! Output for people. Whatever comes from a session reaches the terminal only through a `Line`, which disarms it.

pub(crate) mod breakdown;
pub(crate) mod divergence;
mod out;
pub(crate) mod overview;
pub(crate) mod progress;
mod shell;

pub(crate) use self::out::Out;
pub(crate) use self::shell::{invocation, quoted};
