//! The errors that stop a read or a write. Damage that a reader can skip is a [`Flaw`](crate::Flaw) instead.

use std::io;
use std::path::{Path, PathBuf};

use crate::FORMAT_VERSION;

/// The result of an operation on a trace.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a session could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} holds no session: {reason}", path.display())]
    NotASession { path: PathBuf, reason: String },
    #[error("{} was not read: {reason}", path.display())]
    Unsupported { path: PathBuf, reason: String },
    #[error("{}:{line}: {reason}", path.display())]
    Invalid { path: PathBuf, line: u64, reason: String },
    #[error("{} holds {} sessions", path.display(), sessions.len())]
    SeveralSessions { path: PathBuf, sessions: Vec<(String, PathBuf)> },
    #[error(
        "{} was not read: it is a copy of {} with other content; name it alone to read it",
        path.display(), kept.display()
    )]
    RivalCopy { path: PathBuf, kept: PathBuf },
    #[error("{} is in log format {found}, and this build reads formats up to {}", path.display(), FORMAT_VERSION)]
    NewerFormat { path: PathBuf, found: u16 },
    #[error("{} is damaged at byte {offset}: {reason}", path.display())]
    Damaged { path: PathBuf, offset: u64, reason: String },
    #[error("{} lacks the content that an event names: {reason}", path.display())]
    MissingContent { path: PathBuf, reason: String },
    #[error("session {id} is being written by another process")]
    Locked { id: String, path: PathBuf },
    #[error("no session in {} matches `{query}`", store.display())]
    NoSuchSession { query: String, store: PathBuf },
    #[error("`{query}` is the start of {} session ids", ids.len())]
    AmbiguousSession { query: String, ids: Vec<String> },
    #[error("the store already has a session {id} with a different history")]
    Conflict { id: String },
    #[error("no event matches `{query}`: {reason}")]
    NoSuchEvent { query: String, reason: String },
    #[error("will not write {}: {reason}", path.display())]
    NotReplaced { path: PathBuf, reason: String },
    #[error("cannot record this: {0}")]
    Unrecordable(String),
}

impl Error {
    /// The file or folder that could not be read or written.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Io { path, .. }
            | Self::NotASession { path, .. }
            | Self::Unsupported { path, .. }
            | Self::Invalid { path, .. }
            | Self::RivalCopy { path, .. }
            | Self::NewerFormat { path, .. }
            | Self::NotReplaced { path, .. }
            | Self::Damaged { path, .. }
            | Self::MissingContent { path, .. } => Some(path),
            _ => None,
        }
    }
}

/// Names the file and the action in an I/O error.
pub trait IoContext<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause })
    }
}
