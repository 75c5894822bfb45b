//! Why a configuration cannot be used, and what to do about it.

use std::io;
use std::path::Path;

pub(super) type Result<T, E = ConfigError> = std::result::Result<T, E>;

/// Why a configuration cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ConfigError {
    /// The cause.
    pub message: String,
    /// What could have been meant, one to a line.
    pub details: Vec<String>,
    /// The fix.
    pub hint: Option<String>,
    /// Why a file could not be read or written, if that is the cause.
    pub io: Option<io::ErrorKind>,
}

impl ConfigError {
    pub(super) fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), details: Vec::new(), hint: None, io: None }
    }

    pub(super) fn io(action: &str, path: &Path, cause: &io::Error) -> Self {
        Self { io: Some(cause.kind()), ..Self::new(format!("cannot {action} {}: {cause}", path.display())) }
    }

    pub(super) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub(super) fn details(self, details: impl IntoIterator<Item = String>) -> Self {
        Self { details: details.into_iter().collect(), ..self }
    }

    /// Says where the cause is, such as a file and a key.
    pub(super) fn within(self, place: &str) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}
