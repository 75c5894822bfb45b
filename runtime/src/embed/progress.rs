//! What a running turn reports to its caller: a projection of its events.

use rollbook_trace::event::{CallStatus, Change, Failure, HookPoint, HookResult, Outcome, Record, Usage, Verdict};
use rollbook_trace::{ApprovalId, CallId, Digest, ThreadId};

use crate::{FileEdit, PlanStep};

/// Something that happened in a running turn. All but the deltas and `Output` is durable by the time it is reported.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub enum Progress {
    /// An event was appended to the log. Any progress that it means for a user follows.
    Recorded(Box<Record>),
    /// The turn began.
    Started,
    /// More of a message. If the attempt fails, the message is void.
    TextDelta(String),
    /// More of the model's reasoning.
    ReasoningDelta(String),
    /// A whole message.
    Message(String),
    /// The readable part of a whole piece of reasoning.
    Reasoning(String),
    /// A call was asked for. It may yet be refused.
    CallRequested(CallInfo),
    /// A hook changed its arguments.
    CallRewritten(CallInfo),
    /// A tool began to run.
    CallStarted(CallInfo),
    /// A running call printed something. No UTF-8 character is split between two of these.
    #[non_exhaustive]
    Output { call_id: String, bytes: Vec<u8> },
    /// A call ended, whether or not it ran. `changed` lists the files that it is known to have changed.
    #[non_exhaustive]
    CallEnded {
        call: CallInfo,
        status: CallStatus,
        output: String,
        exit_code: Option<i32>,
        changed: Vec<(String, Change)>,
    },
    /// The model replaced its plan.
    Plan(Vec<PlanStep>),
    /// An attempt failed, and will be repeated after a pause.
    #[non_exhaustive]
    Retrying { attempt: u32, delay_ms: u64, error: Failure },
    /// The context was replaced by a summary.
    Compacted,
    /// The automatic reviewer answered an approval request.
    #[non_exhaustive]
    Reviewed { call: CallInfo, verdict: Verdict, reason: Option<String> },
    /// The hook with this `command` ended.
    #[non_exhaustive]
    Hook { point: HookPoint, command: String, result: Box<HookResult> },
    /// Something that the user should know, with its event's id, and the `approval` if a review of that failed.
    #[non_exhaustive]
    Warning { id: Option<Digest>, approval: Option<ApprovalId>, message: String },
    /// The progress of a sub-agent, at any depth. It has no deltas.
    #[non_exhaustive]
    Child { thread: ThreadId, name: String, progress: Box<Progress> },
    /// Only in a `Child`: its turn ended.
    Ended(Box<TurnResult>),
    /// Only in a `Child`: it was closed.
    Closed,
}

/// A call, as the model wrote it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallInfo {
    /// The event that requested it.
    pub id: CallId,
    /// The provider's id for it.
    pub call_id: String,
    /// The tool. An MCP tool has its bare name here, which may be that of a built-in tool too.
    pub tool: String,
    /// The MCP server that the tool belongs to.
    pub server: Option<String>,
    /// Once an MCP server has answered, its result as the protocol has it: `content`, `isError` and so on.
    pub mcp_result: Option<serde_json::Value>,
    /// Its arguments.
    pub input: String,
    /// The shell command in them.
    pub command: Option<String>,
    /// For a patch, the files that it names.
    pub files: Vec<(String, Change)>,
    /// For a patch, what it does to each.
    pub edits: Vec<FileEdit>,
}

/// How a turn, or a compaction that was asked for, ended.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct TurnResult {
    /// Completed, failed or interrupted.
    pub outcome: Outcome,
    /// The model's last message.
    pub answer: Option<String>,
    /// Why it failed.
    pub error: Option<Failure>,
    /// What this turn cost, its sub-agents and reviews included.
    pub usage: Usage,
    /// What the session has cost so far, earlier runs included.
    pub total_usage: Usage,
}
