//! Only Linux can show a copy at the path of its original.

use std::io;
use std::path::{Path, PathBuf};

/// The right to give a thread mounts of its own, which nobody has here.
#[derive(Debug, Clone, Copy)]
pub enum PrivateMounts {}

impl PrivateMounts {
    /// Always fails.
    ///
    /// # Errors
    /// This is not Linux.
    pub fn enable() -> io::Result<Self> {
        Err(io::Error::other("only Linux has them"))
    }

    /// Cannot be called.
    ///
    /// # Errors
    /// None.
    pub fn run<T: Send>(self, _: &Path, _: &[PathBuf], _: &[PathBuf], _: impl FnOnce() -> T + Send) -> io::Result<T> {
        match self {}
    }
}
