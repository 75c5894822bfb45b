//! Turns a session's events into [`Progress`], thread by thread.

use std::collections::BTreeMap;

use rollbook_core::build;
use rollbook_machine::payload::{content, text};
use rollbook_machine::tool::{Plan, name, raw_text};
use rollbook_machine::{mcp, patch, subject};
use rollbook_trace::event::{
    Decider, Event, Failure, HookOwner, HookPoint, InferenceStatus, Item, ItemKind, Outcome, Owner, Record, Usage,
};
use rollbook_trace::{ApprovalId, CallId, HookId, InferenceId, Payload, Seq, Stats, ThreadId, ToolCall, Trace};

use super::progress::{CallInfo, Progress, TurnResult};
use crate::Result;
use crate::driver::load_without_progress;

/// Calls `emit` with the progress that a stored session gave while it ran, except for deltas and live output.
///
/// # Errors
/// If some of its content cannot be read.
pub fn narrate(trace: &Trace, mut emit: impl FnMut(Progress)) -> Result<()> {
    let mut reporter = Reporter::default();
    for record in load_without_progress(trace) {
        reporter.follow(&record?, &mut emit);
    }
    Ok(())
}

/// Reports the progress of a whole session.
#[derive(Default)]
pub(super) struct Reporter {
    root: ThreadReporter,
    children: BTreeMap<ThreadId, (String, ThreadReporter)>,
    /// For each event of a sub-agent, that sub-agent's thread.
    owners: BTreeMap<Seq, ThreadId>,
}

/// Reports the progress of one thread.
#[derive(Default)]
struct ThreadReporter {
    calls: BTreeMap<CallId, CallInfo>,
    approvals: BTreeMap<ApprovalId, CallId>,
    hooks: BTreeMap<HookId, (HookOwner, HookPoint, String)>,
    /// For each request in flight, its attempt number and whether it belongs to a turn.
    attempts: BTreeMap<InferenceId, (u32, bool)>,
    /// The attempt that ended last, if it failed.
    failed: Option<(u32, Failure)>,
    answer: Option<String>,
    usage: Usage,
    total_usage: Usage,
    in_turn: bool,
    interrupted: bool,
}

impl Reporter {
    /// A reporter for the events that will follow `trace`. It loads only the calls that are still open.
    pub(super) fn after(trace: &Trace) -> Result<Self> {
        let session = trace.session();
        let mut reporter = Self::default();
        reporter.root.total_usage = Stats::of(session).tokens;
        for thread in session.threads.values().filter(|thread| thread.parent.is_some()) {
            reporter.add_child(thread.id, thread.name.as_deref());
        }
        // A cell that has yielded has a result, and may get another.
        for call in session.calls.values() {
            reporter.owners.extend(reporter.children.contains_key(&call.thread).then_some((call.id.0, call.thread)));
            let Some(record) = trace.record(call.id.0).filter(|_| call.life.end.is_none()) else { continue };
            let mut record = trace.load(record)?;
            if let Event::CallRequested { input, command, .. } = &mut record.event {
                *input = trace.text(&call.input).as_str().into();
                *command = call.command.as_ref().map(|command| trace.text(command).as_str().into());
            }
            reporter.thread_mut(Some(call.thread)).follow(&record, &mut drop);
        }
        Ok(reporter)
    }

    fn add_child(&mut self, thread: ThreadId, name: Option<&str>) {
        self.children.insert(thread, (name.unwrap_or("sub-agent").to_owned(), ThreadReporter::default()));
        self.owners.insert(thread.0, thread);
    }

    fn thread_mut(&mut self, thread: Option<ThreadId>) -> &mut ThreadReporter {
        thread.and_then(|thread| self.children.get_mut(&thread)).map_or(&mut self.root, |(_, child)| child)
    }

    /// Whether the user is shown what this request streams. Summaries, reviews and sub-agents' requests are not shown.
    pub(super) fn is_shown(&self, inference: InferenceId) -> bool {
        self.root.attempts.get(&inference).is_some_and(|(_, is_of_turn)| *is_of_turn)
    }

    /// Notes that the root is in a turn that started before this reporter was made.
    pub(super) fn enter_turn(&mut self) {
        self.root.in_turn = true;
    }

    pub(super) fn is_steerable(&self) -> bool {
        self.root.in_turn && !self.root.interrupted
    }

    /// The progress for the output of a running call.
    pub(super) fn output(&mut self, call: CallId, bytes: &[u8]) -> Option<Progress> {
        let thread = self.owners.get(&call.0).copied();
        let call_id = self.thread_mut(thread).calls.get(&call)?.call_id.clone();
        let progress = Progress::Output { call_id, bytes: bytes.to_vec() };
        let Some(thread) = thread else { return Some(progress) };
        Some(Progress::Child { thread, name: self.children.get(&thread)?.0.clone(), progress: progress.into() })
    }

    /// Emits the progress for `record`. Returns the result if `record` ends the root's turn or compaction.
    pub(super) fn follow(&mut self, record: &Record, emit: &mut dyn FnMut(Progress)) -> Option<TurnResult> {
        let object = match &record.event {
            Event::ThreadStarted { name, parent: Some(_), .. } => {
                self.add_child(ThreadId(record.seq), name.as_deref());
                Some(record.seq)
            }
            event => subject(event),
        };
        let Some(thread) = object.and_then(|object| self.owners.get(&object)).copied() else {
            return self.root.follow(record, emit);
        };
        self.owners.insert(record.seq, thread);
        if let Event::InferenceFinished { response, .. } = &record.event {
            self.root.add_usage(response.usage);
        }
        let (name, child) = self.children.get_mut(&thread)?;
        let mut emit =
            |progress: Progress| emit(Progress::Child { thread, name: name.clone(), progress: progress.into() });
        let result = child.follow(record, &mut emit)?;
        emit(Progress::Ended(result.into()));
        None
    }
}

impl ThreadReporter {
    fn add_usage(&mut self, usage: Option<Usage>) {
        self.usage += usage.unwrap_or_default();
        self.total_usage += usage.unwrap_or_default();
    }

    /// Emits the progress for `record`. Returns the result if `record` ends the turn or compaction.
    fn follow(&mut self, record: &Record, emit: &mut dyn FnMut(Progress)) -> Option<TurnResult> {
        emit(Progress::Recorded(record.clone().into()));
        match &record.event {
            Event::SessionResumed { .. } => (self.in_turn, self.interrupted) = (false, false),
            Event::TurnStarted { .. } => {
                self.in_turn = true;
                emit(Progress::Started);
            }
            Event::InterruptRequested { .. } => self.interrupted = true,
            Event::InferenceStarted { owner, attempt, .. } => {
                self.attempts.insert(InferenceId(record.seq), (*attempt, matches!(owner, Owner::Turn(_))));
            }
            Event::InferenceFinished { inference, response, .. } => {
                self.add_usage(response.usage);
                let (attempt, is_of_turn) = self.attempts.remove(inference)?;
                self.failed = response.error.clone().map(|error| (attempt, error));
                if response.status == InferenceStatus::Completed && is_of_turn {
                    response.output.iter().filter_map(|item| self.text_progress(item)).for_each(emit);
                }
            }
            Event::RetryScheduled { delay_ms, .. } => {
                let (attempt, error) = self.failed.take()?;
                emit(Progress::Retrying { attempt, delay_ms: *delay_ms, error });
            }
            Event::CallRequested { call_id, name, namespace, input, command, .. } => {
                let mut call = CallInfo {
                    id: CallId(record.seq),
                    call_id: call_id.clone(),
                    tool: name.clone(),
                    server: namespace.as_deref().and_then(mcp::server_in).map(str::to_owned),
                    mcp_result: None,
                    input: String::new(),
                    command: None,
                    files: Vec::new(),
                    edits: Vec::new(),
                };
                call.set_arguments(input, command.as_ref());
                self.calls.insert(call.id, call.clone());
                emit(Progress::CallRequested(call));
            }
            Event::HookStarted { owner, point, handler, .. } => {
                self.hooks.insert(HookId(record.seq), (*owner, *point, handler.clone()));
            }
            Event::HookFinished { hook, result, .. } => {
                let (owner, point, command) = self.hooks.remove(hook)?;
                emit(Progress::Hook { point, command, result: result.clone() });
                if let (HookOwner::Call(call), Some(input)) = (owner, &result.input) {
                    let call = self.calls.get_mut(&call)?;
                    call.set_arguments(input, result.command.as_ref());
                    emit(Progress::CallRewritten(call.clone()));
                }
            }
            Event::ApprovalRequested { call, .. } => drop(self.approvals.insert(ApprovalId(record.seq), *call)),
            Event::ApprovalResolved { approval, verdict, by, reason, .. } => {
                let call = self.approvals.remove(approval).filter(|_| *by == Decider::Reviewer)?;
                let call = self.calls.get(&call)?.clone();
                emit(Progress::Reviewed { call, verdict: *verdict, reason: reason.clone() });
            }
            Event::CallStarted { call, .. } => emit(Progress::CallStarted(self.calls.get(call)?.clone())),
            Event::CallFinished { call, result, .. } => {
                let mut call = self.calls.remove(call)?;
                let mut output = text(&result.output).into_owned();
                if call.server.is_some() {
                    call.mcp_result = mcp::result::original(result);
                    output = mcp::result::readable(&output);
                }
                let plan = call.is_built_in(name::UPDATE_PLAN).then(|| serde_json::from_str::<Plan>(&call.input));
                let changed = result.files.iter().map(|file| (file.path.clone(), file.change)).collect();
                emit(Progress::CallEnded { call, status: result.status, output, exit_code: result.exit_code, changed });
                emit(Progress::Plan(plan?.ok()?.plan));
            }
            &Event::CallClosed { call, status, ref message, .. } => {
                let call = self.calls.remove(&call)?;
                let output = message.clone();
                emit(Progress::CallEnded { call, status, output, exit_code: None, changed: Vec::new() });
            }
            Event::CompactionFinished { error, .. } => {
                let outcome = match error {
                    None => {
                        emit(Progress::Compacted);
                        Outcome::Completed
                    }
                    Some(_) if self.interrupted => Outcome::Interrupted,
                    Some(_) => Outcome::Failed,
                };
                let error = error.clone().filter(|_| outcome == Outcome::Failed);
                return (!self.in_turn).then(|| self.result(outcome, error));
            }
            Event::Warned { approval, message, .. } => {
                emit(Progress::Warning { id: record.id, approval: *approval, message: message.clone() })
            }
            Event::ThreadClosed { .. } => emit(Progress::Closed),
            Event::TurnEnded { outcome, error, .. } => return Some(self.result(*outcome, error.clone())),
            _ => {}
        }
        None
    }

    fn text_progress(&mut self, item: &Item) -> Option<Progress> {
        let text = || Some(content(item).text).filter(|text| !text.trim().is_empty());
        match item.kind {
            ItemKind::Message(_) => Some(Progress::Message(self.answer.insert(text()?).clone())),
            ItemKind::Reasoning => text().map(Progress::Reasoning),
            _ => None,
        }
    }

    fn result(&mut self, outcome: Outcome, error: Option<Failure>) -> TurnResult {
        self.in_turn = false;
        self.interrupted = false;
        let usage = std::mem::take(&mut self.usage);
        TurnResult { outcome, answer: self.answer.take(), error, usage, total_usage: self.total_usage }
    }
}

impl CallInfo {
    fn is_built_in(&self, tool: &str) -> bool {
        self.tool == tool && self.server.is_none()
    }

    fn set_arguments(&mut self, input: &Payload, command: Option<&Payload>) {
        self.input = text(input).into_owned();
        self.command = command.map(|command| text(command).into_owned());
        if self.is_built_in(name::APPLY_PATCH) {
            let freeform = !self.input.trim_start().starts_with('{');
            let patch =
                raw_text(&build!(ToolCall { freeform, ..ToolCall::new("", "", &self.input) })).unwrap_or_default();
            self.files = patch::targets(&patch).unwrap_or_default();
            self.edits = patch::edits(&patch);
        }
    }
}
