//! What every command works with, and what it comes to.

use std::path::PathBuf;

use rollbook_trace::{OutputGuard, Store};

use crate::view::Out;

/// What every command works with.
pub(crate) struct App {
    pub(crate) store: Store,
    pub(crate) out: Out,
    pub(crate) err: Out,
    /// The files that were passed over because they could not be read, with the reason for each.
    pub(crate) unread: Vec<(PathBuf, String)>,
    pub(crate) guard: OutputGuard,
}

impl App {
    /// What every output file is checked by. A command adds the files that it reads.
    pub(crate) fn output_guard(&self) -> OutputGuard {
        self.guard.clone()
    }
}

/// Whether what a command was asked about holds: exit status 0 or 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Holds,
    Fails,
}

impl From<bool> for Status {
    fn from(holds: bool) -> Self {
        if holds { Self::Holds } else { Self::Fails }
    }
}
