//! Why a replay or a comparison could not be tried.

/// Why a replay could not be tried. One that is tried and does not hold is a `Report`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] rollbook_trace::Error),
    #[cfg(feature = "agent")]
    #[error(transparent)]
    Runtime(#[from] rollbook_runtime::Error),
    #[error("settings and prompts can be changed only for a session that Rollbook ran, and {agent} ran this one")]
    #[non_exhaustive]
    NotOurs { agent: String },
    #[error("`{key}` decides what a run reads or waits for, and a replay takes that from the record")]
    #[non_exhaustive]
    NotReplayable { key: String },
}
