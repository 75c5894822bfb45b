//! The answer to a question that the source cannot settle.

/// Why a session's source cannot answer a question.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("not recorded: {0}")]
pub struct NotRecorded(pub &'static str);

pub(crate) type Known<T> = Result<T, NotRecorded>;
