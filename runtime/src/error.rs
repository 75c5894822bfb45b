//! What stops the agent. A failed tool, a refused approval or a provider's error is an event instead.

use std::path::{Path, PathBuf};

use rollbook_machine::SettingError;
use rollbook_trace::Seq;

/// The result of an operation on the agent.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the agent cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Log(#[from] rollbook_trace::Error),
    #[error("event {seq} cannot happen at that point of a session: {reason}")]
    #[non_exhaustive]
    IllegalEvent { seq: Seq, reason: String },
    #[error("the session was run by {agent}, not by Rollbook's runtime")]
    #[non_exhaustive]
    Foreign { agent: String },
    #[error(
        "the session has behaviour version {found}, and this build knows versions up to {}",
        rollbook_machine::BEHAVIOUR
    )]
    #[non_exhaustive]
    NewerBehaviour { found: u32 },
    #[error("the setting `{key}` {problem}")]
    #[non_exhaustive]
    Setting { key: String, problem: String },
    #[error("cannot use {}: {reason}", path.display())]
    #[non_exhaustive]
    Path { path: PathBuf, reason: String },
    #[error("the provider cannot be used: {0}")]
    Provider(String),
    #[error("the tool `{name}` cannot be offered: {reason}")]
    #[non_exhaustive]
    Tool { name: String, reason: String },
    #[error("a call from before the resume still waits for an answer; run a turn first")]
    CallsPending,
    #[error("a recording's commands run only in Linux namespaces, and this machine allows none")]
    NoBubblewrap,
    #[error("the memory cannot be changed: {0}")]
    Memory(String),
    #[error("the session is not a new fork in the middle of a turn, so there is no turn to take up")]
    NoTurnToTakeUp,
    #[error("the thread has stopped")]
    Stopped,
}

impl From<rollbook_machine::Error> for Error {
    fn from(error: rollbook_machine::Error) -> Self {
        match error {
            rollbook_machine::Error::IllegalEvent { seq, reason } => Self::IllegalEvent { seq, reason },
            rollbook_machine::Error::Foreign { agent } => Self::Foreign { agent },
            rollbook_machine::Error::NewerBehaviour { found } => Self::NewerBehaviour { found },
        }
    }
}

impl From<SettingError> for Error {
    fn from(SettingError { key, problem }: SettingError) -> Self {
        Self::Setting { key, problem }
    }
}

/// Converts an error into one that names the `path` which it makes unusable.
pub(crate) fn unusable<E: ToString>(path: &Path) -> impl Fn(E) -> Error {
    move |error| Error::Path { path: path.to_owned(), reason: error.to_string() }
}
