//! Turning a session's events into progress, thread by thread.

use std::collections::BTreeMap;

use rollbook_core::build;
use rollbook_machine::payload::{bytes, text};
use rollbook_machine::tool::{Plan, raw_text};
use rollbook_machine::{mcp, subject};
use rollbook_trace::event::{
    Decider, Event, Failure, HookOwner, HookPoint, InferenceStatus, Item, ItemKind, Outcome, Owner, Record, Usage,
};
use rollbook_trace::{
    ApprovalId, CallId, Content, HookId, InferenceId, Payload, Seq, Stats, ThreadId, ToolCall, Trace,
};

use super::progress::{CallInfo, Progress, TurnResult};
use crate::Result;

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
    root: Voice,
    children: BTreeMap<ThreadId, (String, Voice)>,
    /// The sub-agent that each of their events belongs to.
    owners: BTreeMap<Seq, ThreadId>,
}

/// Follows one thread's.
#[derive(Default)]
struct Voice {
    calls: BTreeMap<CallId, CallInfo>,
    approvals: BTreeMap<ApprovalId, CallId>,
    hooks: BTreeMap<HookId, (HookOwner, HookPoint, String)>,
    /// The number of each attempt that is out, and whether it is a step of a turn.
    attempts: BTreeMap<InferenceId, (u32, bool)>,
    /// The attempt that ended last, if it failed.
    failed: Option<(u32, Failure)>,
    answer: Option<String>,
    usage: Usage,
    total_usage: Usage,
    in_turn: bool,
    interrupted: bool,
}

impl Narrator {
    /// A narrator for what follows `trace`. It reads only what is still open there.
    pub(super) fn after(trace: &Trace) -> Result<Self> {
        let session = trace.session();
        let mut narrator = Self::default();
        narrator.root.total_usage = Stats::of(session).tokens;
        for thread in session.threads.values().filter(|thread| thread.parent.is_some()) {
            narrator.add_child(thread.id, thread.name.as_deref());
        }
        // A cell that has yielded has a result, and may get another.
        for call in session.calls.values() {
            narrator.owners.extend(narrator.children.contains_key(&call.thread).then_some((call.id.0, call.thread)));
            let Some(record) = trace.record(call.id.0).filter(|_| call.life.end.is_none()) else { continue };
            let mut record = trace.load(record)?;
            if let Event::CallRequested { input, command, .. } = &mut record.event {
                *input = trace.text(&call.input).as_str().into();
                *command = call.command.as_ref().map(|command| trace.text(command).as_str().into());
            }
            narrator.voice(Some(call.thread)).follow(&record, &mut drop);
        }
        Ok(narrator)
    }

    fn add_child(&mut self, thread: ThreadId, name: Option<&str>) {
        self.children.insert(thread, (name.unwrap_or("sub-agent").to_owned(), Voice::default()));
        self.owners.insert(thread.0, thread);
    }

    fn voice(&mut self, thread: Option<ThreadId>) -> &mut Voice {
        thread.and_then(|thread| self.children.get_mut(&thread)).map_or(&mut self.root, |(_, voice)| voice)
    }

    /// Whether what this request streams is for the user to read: not a summary, a review or a sub-agent's.
    pub(super) fn is_heard(&self, inference: InferenceId) -> bool {
        self.root.attempts.get(&inference).is_some_and(|(_, is_step)| *is_step)
    }

    /// The root is in a turn whose start this narrator has not seen.
    pub(super) fn enter_turn(&mut self) {
        self.root.in_turn = true;
    }

    pub(super) fn is_steerable(&self) -> bool {
        self.root.in_turn && !self.root.interrupted
    }

    /// What to tell when a running call prints something.
    pub(super) fn output(&mut self, call: CallId, bytes: &[u8]) -> Option<Progress> {
        let thread = self.owners.get(&call.0).copied();
        let call_id = self.voice(thread).calls.get(&call)?.call_id.clone();
        Some(self.marked(thread, Progress::Output { call_id, bytes: bytes.to_vec() }))
    }

    fn marked(&self, thread: Option<ThreadId>, progress: Progress) -> Progress {
        match thread.and_then(|thread| self.children.get_key_value(&thread)) {
            Some((thread, (name, _))) => {
                Progress::Child { thread: *thread, name: name.clone(), progress: progress.into() }
            }
            None => progress,
        }
    }

    /// Tells what `record` means to the caller. Returns the result if it ends the root's work.
    pub(super) fn follow(&mut self, record: &Record, tell: &mut dyn FnMut(Progress)) -> Option<TurnResult> {
        let about = match &record.event {
            Event::ThreadStarted { name, parent: Some(_), .. } => {
                self.add_child(ThreadId(record.seq), name.as_deref());
                Some(record.seq)
            }
            event => subject(event),
        };
        let Some(thread) = about.and_then(|about| self.owners.get(&about)).copied() else {
            return self.root.follow(record, tell);
        };
        self.owners.insert(record.seq, thread);
        if let Event::InferenceFinished { response, .. } = &record.event {
            self.root.spent(response.usage);
        }
        let mut news = Vec::new();
        let result = self.voice(Some(thread)).follow(record, &mut |progress| news.push(progress));
        news.extend(result.map(|result| Progress::Ended(result.into())));
        news.into_iter().for_each(|progress| tell(self.marked(Some(thread), progress)));
        None
    }
}

impl Voice {
    fn spent(&mut self, usage: Option<Usage>) {
        self.usage += usage.unwrap_or_default();
        self.total_usage += usage.unwrap_or_default();
    }

    /// Tells what `record` means to the caller. Returns the result if it ends the work.
    fn follow(&mut self, record: &Record, tell: &mut dyn FnMut(Progress)) -> Option<TurnResult> {
        tell(Progress::Recorded(record.clone().into()));
        match &record.event {
            Event::SessionResumed { .. } => (self.in_turn, self.interrupted) = (false, false),
            Event::TurnStarted { .. } => {
                self.in_turn = true;
                tell(Progress::Started);
            }
            Event::InterruptRequested { .. } => self.interrupted = true,
            Event::InferenceStarted { owner, attempt, .. } => {
                self.attempts.insert(InferenceId(record.seq), (*attempt, matches!(owner, Owner::Turn(_))));
            }
            Event::InferenceFinished { inference, response, .. } => {
                self.spent(response.usage);
                let (attempt, is_step) = self.attempts.remove(inference)?;
                self.failed = response.error.clone().map(|error| (attempt, error));
                if response.status == InferenceStatus::Completed && is_step {
                    response.output.iter().filter_map(|item| self.said(item)).for_each(tell);
                }
            }
            Event::RetryScheduled { delay_ms, .. } => {
                let (attempt, error) = self.failed.take()?;
                tell(Progress::Retrying { attempt, delay_ms: *delay_ms, error });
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
                call.take_arguments(input, command.as_ref());
                self.calls.insert(call.id, call.clone());
                tell(Progress::CallRequested(call));
            }
            Event::HookStarted { owner, point, handler, .. } => {
                self.hooks.insert(HookId(record.seq), (*owner, *point, handler.clone()));
            }
            Event::HookFinished { hook, result, .. } => {
                let (owner, point, command) = self.hooks.remove(hook)?;
                tell(Progress::Hook { point, command, result: result.clone() });
                if let (HookOwner::Call(call), Some(input)) = (owner, &result.input) {
                    let call = self.calls.get_mut(&call)?;
                    call.take_arguments(input, result.command.as_ref());
                    tell(Progress::CallRewritten(call.clone()));
                }
            }
            Event::ApprovalRequested { call, .. } => drop(self.approvals.insert(ApprovalId(record.seq), *call)),
            Event::ApprovalResolved { approval, verdict, by, reason, .. } => {
                let call = self.approvals.remove(approval).filter(|_| *by == Decider::Reviewer)?;
                tell(Progress::Reviewed {
                    call: self.calls.get(&call)?.clone(),
                    verdict: *verdict,
                    reason: reason.clone(),
                });
            }
            Event::CallStarted { call, .. } => tell(Progress::CallStarted(self.calls.get(call)?.clone())),
            Event::CallFinished { call, result, .. } => {
                let mut call = self.calls.remove(call)?;
                let mut output = text(&result.output).into_owned();
                if call.server.is_some() {
                    call.mcp_result = mcp::result::original(result);
                    output = mcp::result::readable(&output);
                }
                let plan = (call.tool == "update_plan" && call.server.is_none())
                    .then(|| serde_json::from_str::<Plan>(&call.input).ok())
                    .flatten();
                let changed = result.files.iter().map(|file| (file.path.clone(), file.change)).collect();
                tell(Progress::CallEnded { call, status: result.status, output, exit_code: result.exit_code, changed });
                tell(Progress::Plan(plan?.plan));
            }
            Event::CallClosed { call, status, message, .. } => {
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
            Event::Warned { approval, message, .. } => {
                tell(Progress::Warning { id: record.id, approval: *approval, message: message.clone() })
            }
            Event::ThreadClosed { .. } => tell(Progress::Closed),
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
            _ => None,
        }
    }

    fn result(&mut self, outcome: Outcome, error: Option<Failure>) -> TurnResult {
        self.in_turn = false;
        self.interrupted = false;
        TurnResult {
            outcome,
            answer: self.answer.take(),
            error,
            usage: std::mem::take(&mut self.usage),
            total_usage: self.total_usage,
        }
    }
}

impl CallInfo {
    fn take_arguments(&mut self, input: &Payload, command: Option<&Payload>) {
        self.input = text(input).into_owned();
        self.command = command.map(|command| text(command).into_owned());
        let call = build!(ToolCall {
            freeform: !self.input.trim_start().starts_with('{'),
            ..ToolCall::new("", "", &self.input)
        });
        let patch = (self.tool == "apply_patch" && self.server.is_none()).then(|| raw_text(&call).ok()).flatten();
        self.files = patch.as_ref().and_then(|patch| rollbook_machine::patch::targets(patch).ok()).unwrap_or_default();
        self.edits = patch.as_deref().map(rollbook_machine::patch::edits).unwrap_or_default();
    }
}
