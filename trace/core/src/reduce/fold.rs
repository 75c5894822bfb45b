//! How each event changes a session's state.
//!
//! Any sequence of events can be folded. An event that names a missing object is noted for the `parent-exists` rule,
//! and as much of it is kept as makes sense, so that damage to one record does not hide the others.

use std::ops::Range;

use super::{
    Approval, Call, Compaction, Context, Embedding, Entry, Handoff, Hook, Inference, Lifetime, Node, Session, Thread,
    Turn, Warning,
};
use crate::event::{
    CallKind, CallResult, CallStatus, Event, Exchange, FailureKind, Gap, HookOwner, HookResult, InferenceStatus, Item,
    Origin, Outcome, Owner, Record, Requester, Response,
};
use crate::wire::Undecoded;
use crate::{ApprovalId, CallId, CompactionId, HookId, InferenceId, Seq, ThreadId, TurnId};

/// Looks up the object that the event at `$seq` names. A missing object is added to the session's `dangling`.
macro_rules! look_up {
    ($session:ident.$map:ident, $what:literal, $id:expr, $seq:expr) => {
        $session.$map.get_mut(&$id).or_else(|| {
            $session.dangling.push(($seq, $what, $id.0));
            None
        })
    };
}

impl Lifetime {
    fn starting(record: &Record) -> Self {
        Self { started: record.time, ended: None, end: None }
    }

    fn close(&mut self, record: &Record) {
        self.ended = record.time;
        self.end = Some(record.seq);
    }
}

impl Session {
    /// Folds in one event.
    pub fn apply(&mut self, record: &Record) {
        let seq = record.seq;
        let life = Lifetime::starting(record);
        self.life.started = self.life.started.or(record.time);
        self.life.ended = self.life.ended.max(record.time);
        self.life.end = Some(seq);
        match &record.event {
            Event::SessionStarted { id, agent, version, behaviour, forked_from, not_recorded } => {
                self.id = id.clone();
                self.agent = agent.clone();
                self.version = version.clone();
                self.behaviour = *behaviour;
                self.forked_from = forked_from.clone();
                self.not_recorded = not_recorded.clone();
            }
            Event::Forked { id, forked_from, history, .. } => {
                self.id = id.clone();
                self.forked_from = Some(forked_from.clone());
                self.forked_at = Some((seq, record.time));
                let root = self.root_id();
                history.iter().for_each(|item| self.add_item(root, seq, item));
            }
            Event::ThreadStarted { name, parent, spawned_by, side } => {
                parent.map(|parent| look_up!(self.threads, "thread", parent, seq));
                spawned_by.map(|call| look_up!(self.calls, "call", call, seq));
                let id = ThreadId(seq);
                let name = name.clone();
                let thread =
                    Thread { id, name, parent: *parent, spawned_by: *spawned_by, side: *side, ..Thread::default() };
                self.threads.insert(id, thread);
            }
            Event::ThreadLinked { thread, spawned_by } => {
                look_up!(self.calls, "call", *spawned_by, seq);
                self.thread(*thread, seq).spawned_by = Some(*spawned_by);
                if self.not_recorded.contains(&Gap::ToolRuns) {
                    self.move_below_spawner(*thread, *spawned_by);
                }
            }
            Event::MessageSent { thread, call, .. } => {
                look_up!(self.calls, "call", *call, seq);
                self.thread(*thread, seq).messaged_by.push(*call);
            }
            Event::ResultDelivered { thread, call } => {
                call.map(|call| look_up!(self.calls, "call", call, seq));
                self.thread(*thread, seq).delivered_by.push(*call);
            }
            Event::ThreadClosed { thread } => self.thread(*thread, seq).closed = Some(seq),
            Event::HandedOff { thread, call, to } => {
                call.map(|call| look_up!(self.calls, "call", call, seq));
                let turn = self.thread(*thread, seq).turn;
                self.handoffs.push(Handoff { seq, thread: *thread, turn, call: *call, to: to.clone() });
            }
            Event::Configured { thread, settings } => self.thread(*thread, seq).settings = (**settings).clone().into(),
            Event::InputReceived { thread, .. } | Event::InterruptRequested { thread } => {
                self.thread(*thread, seq);
            }
            Event::TurnStarted { thread } => {
                let id = TurnId(seq);
                let previous = self.thread(*thread, seq).turn.replace(id);
                let number = if self.is_root(*thread) {
                    self.root_turn_number += 1;
                    self.root_turn_number
                } else {
                    previous.and_then(|turn| self.turns.get(&turn)).map_or(1, |turn| turn.number + 1)
                };
                let outcome =
                    if self.not_recorded.contains(&Gap::TurnEnds) { Outcome::Unknown } else { Outcome::Unfinished };
                self.turns.insert(id, Turn { id, thread: *thread, number, prompt: None, outcome, error: None, life });
            }
            Event::TurnEnded { turn, outcome, error } => {
                if let Some(turn) = look_up!(self.turns, "turn", *turn, seq) {
                    turn.outcome = *outcome;
                    turn.error = error.clone();
                    turn.life.close(record);
                }
            }
            Event::ItemAdded { thread, item } => {
                if let Origin::Model(inference) = item.origin
                    && let Some(inference) = look_up!(self.inferences, "inference", inference, seq)
                {
                    inference.output.push(item.clone());
                }
                self.add_item(*thread, seq, item);
            }
            Event::ContextReplaced { thread, keep } => self.replace_context(*thread, seq, keep),
            Event::InferenceStarted { owner, attempt, .. } => self.start_inference(record, *owner, *attempt),
            Event::BytesReceived { inference, .. } => drop(look_up!(self.inferences, "inference", *inference, seq)),
            Event::InferenceFinished { inference, response, exchange, .. } => {
                self.finish_inference(record, *inference, response);
                if self.not_recorded.contains(&Gap::ToolRuns) && is_not_understood(response, exchange.as_deref()) {
                    self.note_exchange(seq, Undecoded::MayHideWork, None);
                }
            }
            Event::RetryScheduled { inference, .. } => {
                if let Some(inference) = look_up!(self.inferences, "inference", *inference, seq) {
                    inference.retry = Some(life);
                }
            }
            Event::RetryDue { inference } => {
                if let Some(Inference { retry: Some(pause), .. }) =
                    look_up!(self.inferences, "inference", *inference, seq)
                {
                    pause.close(record);
                }
            }
            Event::CallRequested { requester, inferred, kind, call_id, name, input, command, .. } => {
                let (thread, turn) = self.request_call(CallId(seq), *requester);
                let call = Call {
                    id: CallId(seq),
                    requester: *requester,
                    inferred: *inferred,
                    thread,
                    turn,
                    kind: *kind,
                    call_id: call_id.clone(),
                    name: name.clone(),
                    input: input.clone(),
                    command: command.clone(),
                    start: None,
                    access: None,
                    approval: None,
                    status: CallStatus::Unfinished,
                    result: None,
                    exit_seen_by: None,
                    life,
                    repeats: Vec::new(),
                };
                self.calls.insert(call.id, call);
            }
            Event::CallStarted { call, access, grant } => match look_up!(self.calls, "call", *call, seq) {
                Some(call) if call.start.is_some() => call.repeats.push(seq),
                Some(call) => {
                    call.start = Some((seq, *grant));
                    call.access = *access;
                    call.life.started = record.time;
                }
                None => {}
            },
            // A fork may run as a cell what its parent, which had no cells, took for a call to an unknown tool.
            Event::CellResumed { cell, .. } => {
                if let Some(call) = look_up!(self.calls, "call", *cell, seq) {
                    call.kind = CallKind::CodeCell;
                }
            }
            Event::OutputReceived { call, .. } | Event::CellPaused { cell: call, .. } => {
                look_up!(self.calls, "call", *call, seq);
            }
            Event::CallFinished { call, result } => self.end_call(record, *call, result.clone()),
            Event::CallClosed { call, status, message } => {
                self.end_call(record, *call, CallResult::new(*status, message.as_str()).into())
            }
            Event::ApprovalRequested { call, reason, grant } => {
                let id = ApprovalId(seq);
                if let Some(call) = look_up!(self.calls, "call", *call, seq) {
                    call.approval = Some(id);
                }
                let reason = reason.clone();
                let approval = Approval { id, call: *call, reason, grant: *grant, reviewer: None, answer: None, life };
                self.approvals.insert(id, approval);
            }
            Event::ApprovalResolved { approval, verdict, by, scope, .. } => {
                if let Some(approval) = look_up!(self.approvals, "approval", *approval, seq) {
                    approval.answer = Some((*verdict, *by, *scope));
                    approval.life.close(record);
                }
            }
            Event::ReviewStarted { approval, settings } => {
                if let Some(approval) = look_up!(self.approvals, "approval", *approval, seq) {
                    approval.reviewer = Some((**settings).clone().into());
                }
            }
            Event::HookStarted { owner, point, handler, .. } => {
                let id = HookId(seq);
                let (thread, turn) = self.thread_and_turn((*owner).into(), seq);
                let owner = *owner;
                let point = *point;
                let handler = handler.clone();
                self.hooks.insert(id, Hook { id, owner, thread, turn, point, handler, result: None, life });
            }
            Event::HookFinished { hook, result } => self.finish_hook(record, *hook, result),
            Event::CompactionStarted { thread, turn, trigger } => {
                turn.map(|turn| look_up!(self.turns, "turn", turn, seq));
                let id = CompactionId(seq);
                let before = self.thread(*thread, seq).context.clone();
                self.compactions.insert(
                    id,
                    Compaction { id, thread: *thread, turn: *turn, trigger: *trigger, before, error: None, life },
                );
            }
            Event::CompactionFinished { compaction, keep, summary, error } => {
                let Some(compaction) = look_up!(self.compactions, "compaction", *compaction, seq) else { return };
                compaction.error = error.clone();
                compaction.life.close(record);
                let thread = compaction.thread;
                if error.is_none() {
                    self.replace_context(thread, seq, keep);
                    summary.iter().for_each(|item| self.add_item(thread, seq, item));
                }
            }
            Event::Warned { message, .. } => self.warnings.push(Warning { seq, message: message.clone() }),
            Event::Unknown { kind } => *self.unknown_records.entry(kind.clone()).or_default() += 1,
            Event::HttpExchanged { method, path, exchange, .. } => {
                self.note_exchange(seq, Undecoded::of(method, path, &[]), exchange.status);
            }
            Event::SessionResumed { .. }
            | Event::SessionStopped {}
            | Event::TimerFired { .. }
            | Event::SnapshotTaken { .. }
            | Event::FileStored { .. } => {}
        }
    }

    fn note_exchange(&mut self, seq: Seq, kind: Undecoded, status: Option<u16>) {
        match kind {
            Undecoded::Embeddings(usage) if status.is_some_and(|status| (200..300).contains(&status)) => {
                self.embeddings.push(Embedding { seq, model: None, usage });
            }
            // A request that was refused, as a probe of a route is, set no model to work.
            Undecoded::MayHideWork if status.is_some_and(|status| (400..500).contains(&status)) => {}
            Undecoded::MayHideWork if self.first_undecoded.is_none() => {
                self.first_undecoded = Some(seq);
                self.not_recorded.push(Gap::UndecodedRequests);
            }
            Undecoded::Harmless | Undecoded::Embeddings(_) | Undecoded::MayHideWork => {}
        }
    }

    /// The thread `id`. If its start was lost, an empty thread is created in its place.
    fn thread(&mut self, id: ThreadId, seq: Seq) -> &mut Thread {
        look_up!(self.threads, "thread", id, seq);
        self.threads.entry(id).or_insert_with(|| Thread { id, ..Thread::default() })
    }

    /// Makes `child` a sub-agent of the thread that `call` is in. A proxy may learn only from a result whose it is.
    fn move_below_spawner(&mut self, child: ThreadId, call: CallId) {
        let Some(parent) = self.calls.get(&call).map(|call| call.thread).filter(|parent| *parent < child) else {
            return;
        };
        let was_root = self.threads.get_mut(&child).is_some_and(|thread| thread.parent.replace(parent).is_none());
        if !was_root {
            return;
        }
        let mut moved = 0;
        for (_, turn) in self.turns.range_mut(TurnId(child.0)..) {
            if turn.thread == child {
                moved += 1;
                turn.number = moved;
            } else if self.threads.get(&turn.thread).is_some_and(|thread| thread.parent.is_none()) {
                turn.number = turn.number.saturating_sub(moved);
            }
        }
        self.root_turn_number = self.root_turn_number.saturating_sub(moved);
    }

    fn root_id(&self) -> ThreadId {
        self.root().map(|thread| thread.id).unwrap_or_default()
    }

    /// The thread and turn that `owner` is in. If the owner was lost, they are the root thread and no turn.
    fn thread_and_turn(&mut self, owner: Node, seq: Seq) -> (ThreadId, Option<TurnId>) {
        let place = match owner {
            Node::Turn(id) => look_up!(self.turns, "turn", id, seq).map(|turn| (turn.thread, Some(id))),
            Node::Call(id) => look_up!(self.calls, "call", id, seq).map(|call| (call.thread, call.turn)),
            Node::Approval(id) => look_up!(self.approvals, "approval", id, seq)
                .and_then(|approval| self.calls.get(&approval.call))
                .map(|call| (call.thread, call.turn)),
            Node::Compaction(id) => look_up!(self.compactions, "compaction", id, seq).map(|it| (it.thread, it.turn)),
            Node::Thread(id) => look_up!(self.threads, "thread", id, seq).map(|_| (id, None)),
            // These own no request and no hook.
            Node::Session | Node::Inference(_) | Node::Hook(_) | Node::File(_) => None,
        };
        place.unwrap_or_else(|| (self.root_id(), None))
    }

    fn add_item(&mut self, thread: ThreadId, seq: Seq, item: &Item) {
        let thread = self.thread(thread, seq);
        thread.items.push(Entry { seq, item: item.clone() });
        thread.context.push();
        if let (Origin::User | Origin::Agent, Some(turn)) = (item.origin, thread.turn)
            && let Some(turn) = self.turns.get_mut(&turn).filter(|turn| turn.life.end.is_none())
        {
            turn.prompt.get_or_insert_with(|| item.json.clone());
        }
    }

    fn replace_context(&mut self, thread: ThreadId, seq: Seq, keep: &[Range<u32>]) {
        let thread = self.thread(thread, seq);
        thread.context = thread.context.keeping(keep);
    }

    fn start_inference(&mut self, record: &Record, owner: Owner, attempt: u32) {
        let seq = record.seq;
        let (thread, turn) = self.thread_and_turn(owner.into(), seq);
        // A proxy learns only from a later request that an agent went on after its answer.
        if let Owner::Turn(id) = owner
            && let Some(turn) = self.turns.get_mut(&id).filter(|_| self.not_recorded.contains(&Gap::ToolRuns))
        {
            turn.outcome = Outcome::Unfinished;
            turn.life = Lifetime { ended: None, end: None, ..turn.life };
        }
        let number = self.inferences.values().next_back().map_or(1, |latest| latest.number + 1);
        let Thread { settings, context, .. } = self.thread(thread, seq);
        let mut settings = settings.clone();
        let mut context = context.clone();
        // A reviewer holds a conversation of its own, which is only in its request.
        if let Owner::Approval(id) = owner {
            context = Context::default();
            settings = self.approvals.get(&id).and_then(|approval| approval.reviewer.clone()).unwrap_or(settings);
        }
        let inference = Inference {
            id: InferenceId(seq),
            number,
            owner,
            thread,
            turn,
            attempt,
            settings,
            context,
            status: InferenceStatus::Unfinished,
            error: None,
            usage: None,
            output: Vec::new(),
            calls: Vec::new(),
            retry: None,
            life: Lifetime::starting(record),
        };
        self.inferences.insert(inference.id, inference);
    }

    fn finish_inference(&mut self, record: &Record, id: InferenceId, response: &Response) {
        let Some(inference) = look_up!(self.inferences, "inference", id, record.seq) else { return };
        inference.status = response.status;
        inference.error = response.error.clone();
        inference.usage = response.usage;
        inference.output.extend(response.output.iter().cloned());
        // Most responses have one or two items, and a list starts with room for four.
        inference.output.shrink_to_fit();
        inference.life.close(record);
        if response.status == InferenceStatus::Completed && inference.owner.extends_context() {
            let thread = inference.thread;
            response.output.iter().for_each(|item| self.add_item(thread, record.seq, item));
        }
    }

    fn finish_hook(&mut self, record: &Record, id: HookId, result: &HookResult) {
        let Some(hook) = look_up!(self.hooks, "hook", id, record.seq) else { return };
        hook.result = Some(result.clone().into());
        hook.life.close(record);
        // Rules and views must see the arguments that ran, which a hook may have rewritten.
        if let (HookOwner::Call(call), Some(input)) = (hook.owner, &result.input)
            && let Some(call) = self.calls.get_mut(&call)
        {
            call.input = input.clone();
            call.command = result.command.clone();
        }
    }

    /// Links a new call to its requester, and returns the thread and turn that the call is in.
    fn request_call(&mut self, id: CallId, requester: Requester) -> (ThreadId, Option<TurnId>) {
        let place = match requester {
            Requester::Model(inference) => look_up!(self.inferences, "inference", inference, id.0).map(|inference| {
                inference.calls.push(id);
                (inference.thread, inference.turn)
            }),
            Requester::CodeCell(cell) => {
                look_up!(self.calls, "code cell", cell, id.0).map(|cell| (cell.thread, cell.turn))
            }
        };
        place.unwrap_or_else(|| (self.root_id(), None))
    }

    fn end_call(&mut self, record: &Record, id: CallId, result: Box<CallResult>) {
        let Some(call) = look_up!(self.calls, "call", id, record.seq) else { return };
        if call.life.end.is_some() && call.kind == CallKind::Tool {
            return call.repeats.push(record.seq);
        }
        let process = result.process.map(|number| (call.thread, number));
        let exit_code = result.exit_code;
        call.status = result.status;
        call.result = Some(result);
        call.life.close(record);
        match (process, exit_code) {
            (Some(process), None) if call.command.is_some() => drop(self.running.insert(process, id)),
            (Some(process), Some(code)) => self.end_process(process, code, id),
            _ => {}
        }
    }

    /// Gives the exit status that the call `poll` saw to the call that started the process.
    fn end_process(&mut self, process: (ThreadId, u64), code: i32, poll: CallId) {
        let Some(call) = self.running.remove(&process).and_then(|id| self.calls.get_mut(&id)) else { return };
        call.status = if code == 0 { CallStatus::Succeeded } else { CallStatus::Failed };
        call.exit_seen_by = Some(poll);
        if let Some(result) = &mut call.result {
            result.status = call.status;
            result.exit_code = Some(code);
        }
    }
}

/// Whether a provider answered with success, in a form of which nothing could be read. A proxy's client may have read it.
fn is_not_understood(response: &Response, exchange: Option<&Exchange>) -> bool {
    let is_success = exchange.and_then(|exchange| exchange.status).is_some_and(|status| (200..300).contains(&status));
    let is_unexplained = response.error.as_ref().is_some_and(|error| error.kind == FailureKind::Other);
    is_success && is_unexplained && response.id.is_none() && response.output.is_empty()
}
