//! Why a replay or a comparison could not run.

/// Why a replay or a comparison could not run. A replay that runs and diverges is no error, and has a report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] rollbook_trace::Error),
    #[cfg(feature = "agent")]
    #[error(transparent)]
    Runtime(#[from] rollbook_runtime::Error),
    #[error(transparent)]
    Workspace(#[from] rollbook_trace::workspace::Error),
    #[error("settings and prompts can be changed only for a session that Rollbook ran, and {agent} ran this one")]
    #[non_exhaustive]
    NotOurs { agent: String },
    #[error("`{key}` decides what a run reads or waits for, and a replay takes that from the record")]
    #[non_exhaustive]
    NotReplayable { key: String },
    #[error("{call_id} changed files with `{name}`, and that edit cannot be made again from what is recorded")]
    #[non_exhaustive]
    Edit { call_id: String, name: String, event: rollbook_trace::Seq },
    #[error("the session has no command or patch that can be run again")]
    NothingToRun,
}
