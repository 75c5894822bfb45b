//! The signals that ask a command to stop, and the terminal's control over jobs.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(crate) use self::unix::{Signals, is_in_background, pass_on, suspend};
#[cfg(windows)]
pub(crate) use self::windows::{Signals, is_in_background, pass_on, suspend};
