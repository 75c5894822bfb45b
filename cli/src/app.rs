//! The context that every command runs in, and the status that it returns.

use std::path::PathBuf;

use rollbook_trace::{OutputGuard, Store};

use crate::view::Out;

/// The store and the output streams of one run of the program.
pub(crate) struct App {
    pub(crate) store: Store,
    pub(crate) out: Out,
    pub(crate) err: Out,
    /// The files that were skipped because they could not be read, with the reason for each.
    pub(crate) unread: Vec<(PathBuf, String)>,
    pub(crate) guard: OutputGuard,
}

impl App {
    /// The guard that checks every output file. A command adds the files that it reads.
    pub(crate) fn output_guard(&self) -> OutputGuard {
        self.guard.clone()
    }

    /// A start of `id` that names no other session in the store.
    pub(crate) fn short_id(&self, id: &str) -> rollbook_trace::Result<String> {
        Ok(self.store.short_ids(&[id])?.pop().unwrap_or_else(|| id.to_owned()))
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
