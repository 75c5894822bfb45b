//! Why a session could not be re-driven.

use std::path::PathBuf;

/// Why a session could not be re-driven. An agent that runs and departs from it is no error, and has a report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] rollbook_trace::Error),
    #[error(transparent)]
    Runtime(#[from] rollbook_runtime::Error),
    #[error(transparent)]
    Http(#[from] crate::http::Error),
    #[error("Rollbook's own agent ran this session, so there is no other agent to run again")]
    OwnSession,
    #[error("this is a proxy's recording, which does not say how its client was started")]
    ProxyRecording,
    #[error("{agent:?} ran this session, and Rollbook does not know how to run that")]
    #[non_exhaustive]
    UnknownAgent { agent: String },
    #[error("the session does not start with a prompt that led to a request")]
    NoPrompt,
    #[error("the work of some of the session's sub-agents is missing, so their requests could not be answered")]
    MissingSubAgents,
    #[error("{title} ran this session, and there is no `{program}` on PATH; it comes in the npm package {package}")]
    #[non_exhaustive]
    NotInstalled { title: &'static str, program: &'static str, package: &'static str, version: Option<String> },
    #[error("{} is the whole home or holds it, and an agent must not get a copy of that", folder.display())]
    #[non_exhaustive]
    HomeAsWorkspace { folder: PathBuf },
    #[error("the session's working folder is {folder:?}, and {reason}")]
    #[non_exhaustive]
    RecordedFolder { folder: PathBuf, reason: String },
    #[error("cannot use {}: {cause}", path.display())]
    #[non_exhaustive]
    Path { path: PathBuf, cause: std::io::Error },
}
