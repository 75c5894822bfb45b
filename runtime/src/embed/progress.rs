//! What a running turn tells its caller: a projection of its events.

use std::collections::BTreeMap;

use rollbook_trace::event::{
    CallStatus, Change, Event, Failure, InferenceStatus, Item, ItemKind, Outcome, Owner, Record, Usage,
};
use rollbook_trace::{CallId, Content, ToolCall, Trace};

use crate::machine::{bytes, text};
use crate::tool::{Plan, raw_text};
use crate::{FileEdit, PlanStep, Result, mcp, patch};

/// Something that happened in a running turn. All but the deltas and `Output` is durable by the time it is told.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub enum Progress {
    /// An event joined the log. What it means to a user, if anything, is told next.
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
    /// A tool began to run.
    CallStarted(CallInfo),
    /// A running call printed something.
    Output { call_id: String, bytes: Vec<u8> },
    /// A call ended, whether or not it ran. `changed` lists the files that it is known to have changed.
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
    Retrying { attempt: u32, delay_ms: u64, error: Failure },
    /// The context was replaced by a summary.
    Compacted,
    /// Something that the user should know.
    Warning(String),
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
    /// What this turn cost.
    pub usage: Usage,
    /// What the session has cost so far, earlier runs included.
    pub total_usage: Usage,
}

/// Tells the past of a session as its turns told it while they ran, less the deltas and live output.
///
/// # Errors
/// If some of its content cannot be read.
pub fn narrate(trace: &Trace, mut tell: impl FnMut(Progress)) -> Result<()> {
    let mut narrator = Narrator::default();
    for record in trace.records() {
        if !matches!(record.event, Event::BytesReceived { .. } | Event::OutputReceived { .. }) {
            narrator.follow(&trace.load(record)?, &mut tell);
        }
    }
    Ok(())
}

/// Follows a session's events.
#[derive(Default)]
pub(super) struct Narrator {
    calls: BTreeMap<CallId, CallInfo>,
    /// The number of the attempt that is out, and whether it is a step of a turn.
    attempt: (u32, bool),
    error: Option<Failure>,
    answer: Option<String>,
    usage: Usage,
    total_usage: Usage,
    in_turn: bool,
    interrupted: bool,
}

impl Narrator {
    /// A narrator for a session that has spent `total_usage`, and has these `CallRequested` events still open.
    pub(super) fn new(total_usage: Usage, open_calls: &[Record]) -> Self {
        let mut narrator = Self { total_usage, ..Self::default() };
        open_calls.iter().for_each(|record| drop(narrator.follow(record, &mut drop)));
        narrator
    }

    /// Whether the request that is out asks for a summary, which is not for the user to read.
    pub(super) fn is_summarising(&self) -> bool {
        !self.attempt.1
    }

    pub(super) fn is_steerable(&self) -> bool {
        self.in_turn && !self.interrupted
    }

    pub(super) fn call_id(&self, call: CallId) -> Option<String> {
        self.calls.get(&call).map(|call| call.call_id.clone())
    }

    /// Tells what `record` means to the caller. Returns the result if it ends the work.
    pub(super) fn follow(&mut self, record: &Record, tell: &mut dyn FnMut(Progress)) -> Option<TurnResult> {
        tell(Progress::Recorded(record.clone().into()));
        match &record.event {
            Event::SessionResumed { .. } => (self.in_turn, self.interrupted) = (false, false),
            Event::TurnStarted { .. } => {
                self.in_turn = true;
                tell(Progress::Started);
            }
            Event::InterruptRequested { .. } => self.interrupted = true,
            Event::InferenceStarted { owner, attempt, .. } => {
                self.attempt = (*attempt, matches!(owner, Owner::Turn(_)))
            }
            Event::InferenceFinished { response, .. } => {
                self.usage += response.usage.unwrap_or_default();
                self.total_usage += response.usage.unwrap_or_default();
                self.error = response.error.clone();
                if response.status == InferenceStatus::Completed && self.attempt.1 {
                    response.output.iter().filter_map(|item| self.said(item)).for_each(tell);
                }
            }
            Event::RetryScheduled { delay_ms, .. } => {
                tell(Progress::Retrying { attempt: self.attempt.0, delay_ms: *delay_ms, error: self.error.take()? })
            }
            Event::CallRequested { call_id, name, namespace, input, command, .. } => {
                let server = namespace.as_deref().and_then(mcp::server_in).map(str::to_owned);
                let input = text(input).into_owned();
                let call =
                    ToolCall { freeform: !input.trim_start().starts_with('{'), ..ToolCall::new(call_id, name, &input) };
                let patch = (name == "apply_patch" && server.is_none()).then(|| raw_text(&call).ok()).flatten();
                let call = CallInfo {
                    id: CallId(record.seq),
                    call_id: call_id.clone(),
                    tool: name.clone(),
                    server,
                    mcp_result: None,
                    command: command.as_ref().map(|command| text(command).into_owned()),
                    files: patch.as_ref().and_then(|patch| patch::targets(patch).ok()).unwrap_or_default(),
                    edits: patch.as_deref().map(patch::edits).unwrap_or_default(),
                    input,
                };
                self.calls.insert(call.id, call.clone());
                tell(Progress::CallRequested(call));
            }
            Event::CallStarted { call, .. } => tell(Progress::CallStarted(self.calls.get(call)?.clone())),
            Event::CallFinished { call, result } => {
                let mut call = self.calls.remove(call)?;
                let mut output = text(&result.output).into_owned();
                if call.server.is_some() {
                    (call.mcp_result, output) = (mcp::result::original(result), mcp::result::readable(&output));
                }
                let plan = (call.tool == "update_plan" && call.server.is_none())
                    .then(|| serde_json::from_str::<Plan>(&call.input).ok())
                    .flatten();
                let changed = result.files.iter().map(|file| (file.path.clone(), file.change)).collect();
                tell(Progress::CallEnded { call, status: result.status, output, exit_code: result.exit_code, changed });
                tell(Progress::Plan(plan?.plan));
            }
            Event::CallClosed { call, status, message } => {
                tell(Progress::CallEnded {
                    call: self.calls.remove(call)?,
                    status: *status,
                    output: message.clone(),
                    exit_code: None,
                    changed: Vec::new(),
                });
            }
            Event::CompactionFinished { error, .. } => {
                let outcome = match error {
                    None => {
                        tell(Progress::Compacted);
                        Outcome::Completed
                    }
                    Some(_) if self.interrupted => Outcome::Interrupted,
                    Some(_) => Outcome::Failed,
                };
                return (!self.in_turn)
                    .then(|| self.result(outcome, error.clone().filter(|_| outcome == Outcome::Failed)));
            }
            Event::Warned { message, .. } => tell(Progress::Warning(message.clone())),
            Event::TurnEnded { outcome, error, .. } => return Some(self.result(*outcome, error.clone())),
            _ => {}
        }
        None
    }

    fn said(&mut self, item: &Item) -> Option<Progress> {
        let said = || Some(Content::parse(bytes(&item.json)).text).filter(|text| !text.trim().is_empty());
        match item.kind {
            ItemKind::Message(_) => Some(Progress::Message(self.answer.insert(said()?).clone())),
            ItemKind::Reasoning => said().map(Progress::Reasoning),
            ItemKind::Call(_) | ItemKind::Result(_) | ItemKind::Other(_) => None,
        }
    }

    fn result(&mut self, outcome: Outcome, error: Option<Failure>) -> TurnResult {
        (self.in_turn, self.interrupted) = (false, false);
        TurnResult {
            outcome,
            answer: self.answer.take(),
            error,
            usage: std::mem::take(&mut self.usage),
            total_usage: self.total_usage,
        }
    }
}
