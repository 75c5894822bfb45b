//! Opening and closing one thread's turns, requests, calls and compactions.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{CallRequest, EventWriter};
use crate::event::{
    CallResult, CallStatus, Event, Exchange, Failure, InferenceStatus, Item, Outcome, Owner, Request, Requester,
    Response, Settings, SidePurpose, Trigger,
};
use crate::names::Names;
use crate::{CallId, CompactionId, InferenceId, Seq, Session, ThreadId, TurnId};

/// Writes the events of one thread, and remembers what is open in it.
#[derive(Default)]
pub struct ThreadBuilder {
    id: ThreadId,
    /// The current settings. They become an event at the next [`ThreadBuilder::write_settings`].
    pub settings: Settings,
    written_settings: Option<Settings>,
    turn: Option<TurnId>,
    compaction: Option<CompactionId>,
    /// How many requests in a row have failed in this turn.
    failed_attempts: u32,
    /// The provider's ids for calls and, by their numbers there, the latest call that has each.
    call_ids: Names,
    calls: Vec<CallId>,
    open_calls: BTreeSet<CallId>,
}

impl Session {
    /// The latest turn of `thread`, unless it has ended.
    pub fn running_turn(&self, thread: ThreadId) -> Option<TurnId> {
        let turn = self.turns.get(&self.threads.get(&thread)?.turn?)?;
        turn.life.end.is_none().then_some(turn.id)
    }
}

impl ThreadBuilder {
    pub fn start(
        out: &mut dyn EventWriter,
        name: Option<String>,
        parent: Option<ThreadId>,
        spawned_by: Option<CallId>,
    ) -> Self {
        let started = Event::ThreadStarted { name, parent, spawned_by, side: None };
        Self { id: ThreadId(out.write(started)), ..Self::default() }
    }

    /// Starts a thread whose requests have [`Owner::Side`].
    pub fn start_side(out: &mut dyn EventWriter, purpose: SidePurpose) -> Self {
        let started = Event::ThreadStarted { name: None, parent: None, spawned_by: None, side: Some(purpose) };
        Self { id: ThreadId(out.write(started)), ..Self::default() }
    }

    /// Goes on in `turn` of a thread whose earlier events are in `session`. It knows none of their calls or settings.
    pub fn continuing(session: &Session, id: ThreadId, turn: Option<TurnId>) -> Self {
        let last = session.inferences.values().next_back();
        let failed = last.filter(|last| last.turn == turn && last.error.is_some());
        Self { id, turn, failed_attempts: failed.map_or(0, |last| last.attempt), ..Self::default() }
    }

    pub fn id(&self) -> ThreadId {
        self.id
    }

    pub fn written_settings(&self) -> Option<&Settings> {
        self.written_settings.as_ref()
    }

    /// Writes the settings, unless they are the ones that were written last.
    pub fn write_settings(&mut self, out: &mut dyn EventWriter) {
        if self.written_settings() != Some(&self.settings) {
            self.written_settings = Some(self.settings.clone());
            out.write(Event::Configured { thread: self.id, settings: self.settings.clone().into() });
        }
    }

    /// Adds an item to the context. A caller that also removes items uses a [`ContextBuilder`](super::ContextBuilder).
    pub fn add_item(&self, out: &mut dyn EventWriter, item: Item) -> Seq {
        out.write(Event::ItemAdded { thread: self.id, item })
    }

    /// The turn that is running.
    pub fn turn(&self) -> Option<TurnId> {
        self.turn
    }

    /// Starts a turn. One that was running stays without an end.
    pub fn start_turn(&mut self, out: &mut dyn EventWriter) -> TurnId {
        self.leave_turn();
        *self.turn.insert(TurnId(out.write(Event::TurnStarted { thread: self.id })))
    }

    pub fn turn_or_start(&mut self, out: &mut dyn EventWriter) -> TurnId {
        self.turn.unwrap_or_else(|| self.start_turn(out))
    }

    /// Goes on in a turn that seemed to be over. Its next end replaces the earlier one.
    pub fn reopen_turn(&mut self, turn: TurnId) {
        self.turn = Some(turn);
    }

    /// Ends the running turn, if there is one.
    pub fn end_turn(&mut self, out: &mut dyn EventWriter, outcome: Outcome, error: Option<Failure>) {
        if let Some(turn) = self.turn {
            out.write(Event::TurnEnded { turn, outcome, error });
            self.leave_turn();
        }
    }

    /// Leaves the running turn without an end, as when its process died.
    pub fn leave_turn(&mut self) {
        self.turn = None;
        self.failed_attempts = 0;
    }

    /// Starts a request. After a failed one, it counts as the next attempt.
    pub fn start_request(&self, out: &mut dyn EventWriter, owner: Owner, body: Option<Request>) -> InferenceId {
        self.start_attempt(out, owner, self.failed_attempts.saturating_add(1), body)
    }

    /// Starts a request whose attempt number the source knows.
    pub fn start_attempt(
        &self,
        out: &mut dyn EventWriter,
        owner: Owner,
        attempt: u32,
        body: Option<Request>,
    ) -> InferenceId {
        InferenceId(out.write(Event::InferenceStarted { owner, attempt, request: body.map(Box::new) }))
    }

    pub fn finish_request(
        &mut self,
        out: &mut dyn EventWriter,
        inference: InferenceId,
        response: Response,
        exchange: Option<Exchange>,
    ) {
        let has_failed = response.status == InferenceStatus::Failed;
        self.failed_attempts = if has_failed { self.failed_attempts.saturating_add(1) } else { 0 };
        out.write(Event::InferenceFinished { inference, response: response.into(), exchange: exchange.map(Box::new) });
    }

    /// The latest call with this id of the provider's. Some providers use an id again.
    pub fn call(&self, call_id: &str) -> Option<CallId> {
        self.call_ids.number(call_id).map(|number| self.calls[number as usize])
    }

    /// Opens a call. An earlier call with the same id can get no result any more.
    pub fn request_call(&mut self, out: &mut dyn EventWriter, requester: Requester, request: CallRequest) -> CallId {
        let (number, is_new) = self.call_ids.add(&request.call_id);
        let call = self.request_completed_call(out, requester, request);
        if is_new {
            self.calls.push(call);
        } else {
            self.open_calls.remove(&std::mem::replace(&mut self.calls[number as usize], call));
        }
        self.open_calls.insert(call);
        call
    }

    /// Requests a call that the source reports only with its result, which the caller writes next. No later record
    /// can name it.
    pub fn request_completed_call(
        &self,
        out: &mut dyn EventWriter,
        requester: Requester,
        request: CallRequest,
    ) -> CallId {
        let CallRequest { call_id, name, namespace, kind, input, command, inferred } = request;
        CallId(out.write(Event::CallRequested { requester, inferred, kind, call_id, name, namespace, input, command }))
    }

    pub fn start_call(&self, out: &mut dyn EventWriter, call: CallId) {
        out.write(Event::CallStarted { call, access: None, grant: None });
    }

    pub fn finish_call(&mut self, out: &mut dyn EventWriter, call: CallId, result: CallResult) {
        self.open_calls.remove(&call);
        out.write(Event::CallFinished { call, result: result.into() });
    }

    /// Ends a call that has no result. `message` says why.
    pub fn close_call(&mut self, out: &mut dyn EventWriter, call: CallId, status: CallStatus, message: &str) {
        self.open_calls.remove(&call);
        out.write(Event::CallClosed { call, status, message: message.into() });
    }

    /// Ends every call that has no result, and returns those calls.
    pub fn close_open_calls(
        &mut self,
        out: &mut dyn EventWriter,
        status: CallStatus,
        message: &str,
    ) -> BTreeSet<CallId> {
        let open = std::mem::take(&mut self.open_calls);
        for call in &open {
            self.close_call(out, *call, status, message);
        }
        open
    }

    /// Leaves the open calls without an end. Their results may still come.
    pub fn leave_open_calls(&mut self) {
        self.open_calls.clear();
    }

    /// The compaction that has started and not ended.
    pub fn compaction(&self) -> Option<CompactionId> {
        self.compaction
    }

    pub fn start_compaction(&mut self, out: &mut dyn EventWriter, trigger: Trigger) -> CompactionId {
        let started = Event::CompactionStarted { thread: self.id, turn: self.turn, trigger };
        *self.compaction.insert(CompactionId(out.write(started)))
    }

    pub fn compaction_or_start(&mut self, out: &mut dyn EventWriter, trigger: Trigger) -> CompactionId {
        self.compaction.unwrap_or_else(|| self.start_compaction(out, trigger))
    }

    /// Ends the open compaction, if there is one. The context becomes the items in `keep`, followed by `summary`.
    pub fn finish_compaction(&mut self, out: &mut dyn EventWriter, keep: Vec<Range<u32>>, summary: Vec<Item>) {
        if let Some(compaction) = self.compaction.take() {
            out.write(Event::CompactionFinished { compaction, keep, summary, error: None });
        }
    }

    /// Ends the open compaction, if there is one, and leaves the context as it is.
    pub fn fail_compaction(&mut self, out: &mut dyn EventWriter, error: Failure) {
        if let Some(compaction) = self.compaction.take() {
            let error = Some(error);
            out.write(Event::CompactionFinished { compaction, keep: Vec::new(), summary: Vec::new(), error });
        }
    }

    /// Leaves the open compaction without an end.
    pub fn leave_compaction(&mut self) {
        self.compaction = None;
    }
}
