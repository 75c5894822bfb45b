//! The parts of events about tool calls and approvals.

use serde::{Deserialize, Serialize};

use crate::{CallId, InferenceId, Payload, words};

/// Who asked for a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Requester {
    /// The model, in the response to this request.
    Model(InferenceId),
    /// The program in this code cell.
    CodeCell(CallId),
}

impl Requester {
    /// `model` or `code_cell`.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Model(_) => "model",
            Self::CodeCell(_) => "code_cell",
        }
    }
}

words! {
    /// What a call asks for.
    CallKind {
        /// One run of a tool.
        Tool = "tool",
        /// A program that may call tools itself.
        CodeCell = "code_cell",
    }
}

words! {
    /// What a running call may touch.
    Access {
        /// What the sandbox allows.
        Sandboxed = "sandboxed",
        /// Whatever the user may.
        Full = "full",
    }
}

words! {
    /// How a call ended.
    CallStatus {
        /// The tool did its work.
        Succeeded = "succeeded",
        /// The tool ran and failed, or its command exited with an error.
        Failed = "failed",
        /// It named no tool, or its arguments did not fit the tool. Nothing ran.
        Invalid = "invalid",
        /// A policy or a person refused it. Nothing ran.
        Denied = "denied",
        /// It was stopped, or its turn was stopped before it ran.
        Interrupted = "interrupted",
        /// It was running when the agent died, so it may or may not have had its effect.
        OutcomeUnknown = "outcome_unknown",
        /// No end was recorded.
        Unfinished = "unfinished",
        /// It ended, and the source does not say whether it succeeded: an exception's text looks like any other result.
        NotRecorded = "not_recorded",
    }
}

/// What a tool gave back, before any truncation or layout for the model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallResult {
    /// How it ended.
    pub status: CallStatus,
    /// Its output. A command's may be any bytes.
    pub output: Payload,
    /// How many bytes were left out of the middle of `output`, because there were more than the log keeps.
    pub dropped_bytes: u64,
    /// Images for the model, as data URLs.
    pub images: Vec<Payload>,
    /// The command's exit status.
    pub exit_code: Option<i32>,
    /// The number of a process that is still running. If there is an `exit_code`, this call saw that process exit.
    pub process: Option<u64>,
    /// The files that it is known to have changed.
    pub files: Vec<FileChange>,
    /// How long it ran, by the tool's own measure.
    pub duration_ms: Option<u64>,
}

impl CallResult {
    /// A result that is only a status and an output.
    pub fn new(status: CallStatus, output: impl Into<Payload>) -> Self {
        Self {
            status,
            output: output.into(),
            dropped_bytes: 0,
            images: Vec::new(),
            exit_code: None,
            process: None,
            files: Vec::new(),
            duration_ms: None,
        }
    }

    /// The result of a command that printed `output` and exited with `code`.
    pub fn exited(code: i32, output: impl Into<Payload>) -> Self {
        let status = if code == 0 { CallStatus::Succeeded } else { CallStatus::Failed };
        Self { exit_code: Some(code), ..Self::new(status, output) }
    }
}

/// One file that a call changed. A move is a deletion and an addition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileChange {
    /// The file, relative to the working folder if it is inside it.
    pub path: String,
    /// What happened to it.
    pub change: Change,
    /// The hash of its new content, where the source has it.
    pub hash: Option<crate::Digest>,
    /// Whether a snapshot saw the change only in the file's metadata, because the file is ignored or in a `.git`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
}

impl FileChange {
    /// A change to `path`, whose new content is not known.
    pub fn new(path: impl Into<String>, change: Change) -> Self {
        Self { path: path.into(), change, hash: None, ignored: false }
    }
}

words! {
    /// What happened to a file.
    Change {
        /// It was created.
        Add = "add",
        /// Its content changed.
        Update = "update",
        /// It was removed.
        Delete = "delete",
    }
}

words! {
    /// The answer to an approval request.
    Verdict {
        /// The call may run.
        Approved = "approved",
        /// It may not, and the turn goes on.
        Denied = "denied",
        /// It may not, and the turn stops.
        Aborted = "aborted",
    }
}

words! {
    /// Who answered an approval request.
    Decider {
        /// A person.
        User = "user",
        /// The program that embeds the agent, or the agent itself when there is nobody to ask.
        Program = "program",
        /// A model.
        Reviewer = "reviewer",
        /// A hook.
        Hook = "hook",
    }
}

words! {
    /// How long an approval holds.
    Scope {
        /// For this call.
        Once = "once",
        /// For equal calls until the turn ends.
        Turn = "turn",
        /// For equal calls in this session.
        Session = "session",
        /// For good: a rule was saved.
        Rule = "rule",
    }
}
