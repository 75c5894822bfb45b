//! Cutting one thread's steps into turns, requests and calls.
//!
//! | The turn's latest step | What follows | The turn |
//! | --- | --- | --- |
//! | A reply with no call, or one that failed or was cancelled | A prompt, or nothing | Ends as that reply did |
//! | The same | Another reply | Goes on: a hook or a retry kept it alive |
//! | Anything | An interrupt | Is interrupted |
//! | A prompt | A prompt | Takes both |
//! | A result | A prompt, at once | Takes the prompt, which was typed while it ran |
//! | A refusal, or any step before a rewind | A prompt | Is interrupted |
//! | A call, or a result long ago | A prompt, or nothing | Has no end |

use std::collections::{HashMap, VecDeque};
use std::mem::take;

use rollbook_core::event::{
    CallKind, CallStatus, Change, Failure, FileChange, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner,
    Requester, Role, Settings,
};
use rollbook_core::{CallId, CompactionId, InferenceId, ThreadId, Timestamp, TurnId, build};

use super::context::{Context, Mark};
use super::{Answer, Body, Compaction, Part, Reply, Spawn, Step, Thread};
use crate::{At, Derived, blocks, relative};

/// A prompt that waited for a running turn is written within this time of the result before it.
const QUEUED_MS: u64 = 10_000;
const CLEARED: &str = "[The agent cleared this output to save space.]";

pub(super) struct TurnBuilder {
    id: Option<ThreadId>,
    /// The thread, without its steps.
    thread: Thread,
    steps: VecDeque<Step>,
    marks_ends: bool,
    announced: Option<Settings>,
    context: Context,
    /// For each step that has been told: the position that its first item got, and the context after it.
    told: Vec<(u32, Mark)>,
    calls: HashMap<String, Call>,
    /// The calls of the latest reply that have no result yet.
    open: Vec<String>,
    turn: Option<(TurnId, Latest)>,
    failed_attempts: u32,
    /// The latest step that changed the context, after which the next request could be sent.
    ready: At,
}

/// What last happened in a turn.
#[derive(Clone, Copy, PartialEq)]
enum Latest {
    Prompt,
    Reply,
    Result,
    Refusal,
}

#[derive(Default)]
struct Call {
    /// `None` for a call that is only history here.
    id: Option<CallId>,
    /// The positions of its item and of its result's.
    item: Option<u32>,
    pub output: Option<u32>,
    is_command: bool,
    writes: Option<String>,
}

impl TurnBuilder {
    pub(super) fn new(mut thread: Thread, marks_ends: bool) -> Self {
        Self {
            id: None,
            steps: take(&mut thread.steps).into(),
            ready: thread.at,
            thread,
            marks_ends,
            announced: None,
            context: Context::default(),
            told: Vec::new(),
            calls: HashMap::new(),
            open: Vec::new(),
            turn: None,
            failed_attempts: 0,
        }
    }

    /// Its id, once it has started.
    pub(super) fn id(&self) -> Option<ThreadId> {
        self.id
    }

    pub(super) fn spawn(&self) -> Option<&Spawn> {
        self.thread.spawn.as_ref()
    }

    pub(super) fn call(&self, call_id: &str) -> Option<CallId> {
        self.calls.get(call_id)?.id
    }

    pub(super) fn next_time(&self) -> Option<Timestamp> {
        let step = self.steps.front().filter(|step| step.own)?;
        // A request is numbered by when it was sent.
        if let Body::Reply(_) = step.body { self.ready.time } else { step.at.time }
    }

    pub(super) fn start(&mut self, parent: Option<ThreadId>, spawned_by: Option<CallId>, out: &mut Derived) {
        let started = build!(Event::ThreadStarted { name: self.thread.name.take(), parent, spawned_by });
        self.id = Some(ThreadId(out.push(self.thread.at, started)));
    }

    fn thread(&self) -> ThreadId {
        self.id.unwrap_or_default()
    }

    /// Tells the next step and gives its index, or finishes the thread.
    pub(super) fn step(&mut self, out: &mut Derived) -> Option<usize> {
        let Some(Step { at, own, body }) = self.steps.pop_front() else {
            if let Some(outcome) = self.thread.ending {
                self.end_turn(self.ready, outcome, None, out);
            }
            self.announce_settings(self.ready, out);
            return None;
        };
        let at = At { time: at.time.filter(|_| own), ..at };
        let first = self.context.next_position();
        match body {
            Body::Input(item) if own => self.input(at, item, out),
            Body::Input(item) => drop(self.add(at, build!(Item { origin: Origin::Carried, ..item }), out)),
            Body::Reply(reply) if own => self.reply(at, *reply, out),
            Body::Reply(reply) => self.inherit(at, *reply, out),
            Body::Answer(answer) => self.answer(at, *answer, own, out),
            Body::Interrupt => {
                self.abandon(at, CallStatus::Interrupted, out);
                self.end_turn(at, Outcome::Interrupted, None, out);
            }
            Body::Abandon => self.abandon(At { time: None, ..at }, CallStatus::OutcomeUnknown, out),
            Body::Rewind(step) => {
                self.end_turn(self.ready, Outcome::Interrupted, None, out);
                self.close_open(self.ready, CallStatus::OutcomeUnknown, out);
                self.context.go_back(step.and_then(|step| self.told.get(step)?.1));
                self.announce_context(at, out);
            }
            Body::Compaction(compaction) => self.compact(at, *compaction, own, out),
            Body::Clear(call_ids) => self.clear(at, call_ids, out),
            Body::Unknown(kind) if own => out.unknown(at, &kind),
            Body::Unknown(_) => {}
        }
        self.told.push((first, self.context.mark()));
        Some(self.told.len() - 1)
    }

    fn add(&mut self, at: At, item: Item, out: &mut Derived) -> u32 {
        out.push(at, build!(Event::ItemAdded { thread: self.thread(), item }));
        self.ready = At { time: at.time.max(self.ready.time), ..at };
        self.context.add()
    }

    fn announce_context(&self, at: At, out: &mut Derived) {
        out.push(at, build!(Event::ContextReplaced { thread: self.thread(), keep: self.context.ranges() }));
    }

    fn announce_settings(&mut self, at: At, out: &mut Derived) {
        out.configure(at, self.thread(), &self.thread.settings, &mut self.announced);
    }

    fn input(&mut self, at: At, item: Item, out: &mut Derived) {
        if matches!(item.origin, Origin::User | Origin::Agent) {
            let waited = at.time.zip(self.ready.time).map(|(now, before)| now.since_ms(before));
            let queued = self.marks_ends && self.open.is_empty() && waited.is_none_or(|ms| ms <= QUEUED_MS);
            match self.turn.map(|(_, latest)| latest) {
                Some(Latest::Prompt) => {}
                Some(Latest::Result) if queued => {}
                latest => {
                    if latest == Some(Latest::Refusal) {
                        self.end_turn(self.ready, Outcome::Interrupted, None, out);
                    }
                    self.start_turn(at, out);
                }
            }
        }
        self.add(at, item, out);
    }

    fn start_turn(&mut self, at: At, out: &mut Derived) -> TurnId {
        let id = TurnId(out.push(at, build!(Event::TurnStarted { thread: self.thread() })));
        self.turn = Some((id, Latest::Prompt));
        self.failed_attempts = 0;
        id
    }

    fn end_turn(&mut self, at: At, outcome: Outcome, error: Option<Failure>, out: &mut Derived) {
        if let Some((turn, _)) = self.turn.take().filter(|_| self.marks_ends) {
            out.push(at, build!(Event::TurnEnded { turn, outcome, error }));
        }
    }

    fn start_request(&mut self, at: At, owner: Owner, out: &mut Derived) -> InferenceId {
        let sent = At { time: self.ready.time.or(at.time), ..at };
        self.announce_settings(sent, out);
        InferenceId(
            out.push(sent, build!(Event::InferenceStarted { owner, attempt: self.failed_attempts + 1, request: None })),
        )
    }

    fn reply(&mut self, at: At, reply: Reply, out: &mut Derived) {
        let completed = reply.completed();
        let Reply { parts, mut response, last, model, provider, partial, retry_ms } = reply;
        let settings = &mut self.thread.settings;
        settings.model = model.or(settings.model.take());
        settings.provider = provider.or(settings.provider.take());
        if !completed {
            self.abandon(at, CallStatus::Interrupted, out);
        }
        let turn = match self.turn {
            Some((turn, _)) => turn,
            None => self.start_turn(At { time: self.ready.time.or(at.time), ..at }, out),
        };
        self.turn = Some((turn, Latest::Reply));
        let inference = self.start_request(at, Owner::Turn(turn), out);
        // A reply that broke off is not sent again, unless its calls were answered all the same.
        let is_kept = completed || matches!(self.steps.front(), Some(Step { body: Body::Answer(_), .. }));
        self.open.clear();
        for Part { at, kind, json, call } in parts {
            let item = Item::new(kind.clone(), Origin::Model(inference), json);
            let position = if is_kept {
                Some(self.add(at, item, out))
            } else {
                response.output.push(item);
                None
            };
            let (ItemKind::Call(call_id), Some(request)) = (kind, call) else { continue };
            let is_command = request.command.is_some();
            let requested = build!(Event::CallRequested {
                requester: Requester::Model(inference),
                inferred: false,
                kind: CallKind::Tool,
                call_id: call_id.clone(),
                name: request.name,
                namespace: None,
                input: request.input,
                command: request.command,
            });
            let id = Some(CallId(out.push(at, requested)));
            self.open.push(call_id.clone());
            self.calls.insert(call_id, Call { id, item: position, output: None, is_command, writes: request.writes });
        }
        let status = response.status;
        let error = response.error.clone();
        out.push(last, build!(Event::InferenceFinished { inference, response: response.into(), exchange: None }));
        self.ready = At { time: last.time.max(self.ready.time), ..last };
        self.failed_attempts = if status == InferenceStatus::Failed { self.failed_attempts + 1 } else { 0 };
        if !is_kept {
            self.close_open(last, CallStatus::Interrupted, out);
        }
        if let Some(delay_ms) = retry_ms {
            out.push(last, build!(Event::RetryScheduled { inference, delay_ms }));
            self.ready.time = last.time.map(|time| Timestamp(time.0.saturating_add_unsigned(delay_ms)));
            out.push(self.ready, build!(Event::RetryDue { inference }));
        } else if self.open.is_empty() && !partial && !self.goes_on() {
            let outcome = match status {
                InferenceStatus::Failed => Outcome::Failed,
                InferenceStatus::Cancelled => Outcome::Interrupted,
                _ => Outcome::Completed,
            };
            self.end_turn(last, outcome, error, out);
        }
    }

    /// Whether the turn has more to it before the next prompt.
    fn goes_on(&self) -> bool {
        let verdict = |step: &Step| match &step.body {
            Body::Reply(_) | Body::Interrupt => Some(true),
            Body::Input(Item { origin: Origin::User | Origin::Agent, .. }) | Body::Rewind(_) => Some(false),
            _ => None,
        };
        self.steps.iter().find_map(verdict).unwrap_or(false)
    }

    fn inherit(&mut self, at: At, reply: Reply, out: &mut Derived) {
        self.open.clear();
        if !reply.completed() && !matches!(self.steps.front(), Some(Step { body: Body::Answer(_), .. })) {
            return;
        }
        for Part { kind, json, at: At { place, .. }, .. } in reply.parts {
            let item = Item::new(kind.clone(), Origin::Carried, json);
            let position = self.add(At { place, ..at }, item, out);
            if let ItemKind::Call(call_id) = kind {
                self.open.push(call_id.clone());
                self.calls.insert(call_id, Call { item: Some(position), ..Call::default() });
            }
        }
    }

    fn answer(&mut self, at: At, answer: Answer, own: bool, out: &mut Derived) {
        let Answer { call_id, json, mut result, implies_zero, created } = answer;
        self.open.retain(|open| *open != call_id);
        let mut origin = Origin::Carried;
        if let Some(call) = self.calls.get_mut(&call_id) {
            call.output = Some(self.context.next_position());
            if let Some(id) = call.id.filter(|_| own) {
                origin = Origin::Tool(id);
                let succeeded = result.status == CallStatus::Succeeded;
                result.exit_code = result.exit_code.or((succeeded && implies_zero).then_some(0));
                result.exit_code = result.exit_code.filter(|_| call.is_command);
                let change = if created { Change::Add } else { Change::Update };
                let written = call.writes.take().filter(|_| succeeded);
                let cwd = self.thread.settings.cwd.as_deref();
                result.files.extend(written.map(|path| FileChange::new(relative(cwd, &path), change)));
                if let Some((_, latest)) = self.turn.as_mut().filter(|(_, latest)| *latest != Latest::Refusal) {
                    *latest = if result.status == CallStatus::Denied { Latest::Refusal } else { Latest::Result };
                }
                out.push(at, build!(Event::CallFinished { call: id, result: result.into() }));
            }
        }
        self.add(at, Item::new(ItemKind::Result(call_id), origin, json), out);
    }

    /// Ends the calls that have no result, and says whether that took any out of the context.
    fn close_open(&mut self, at: At, status: CallStatus, out: &mut Derived) -> bool {
        let mut withdrew = false;
        for call in take(&mut self.open).iter().filter_map(|call_id| self.calls.get(call_id)) {
            call.item.inspect(|position| self.context.withdraw(*position));
            withdrew |= call.item.is_some();
            if let Some(call) = call.id {
                out.push(
                    at,
                    build!(Event::CallClosed { call, status, message: "No result was written for this call.".into() }),
                );
            }
        }
        withdrew
    }

    fn abandon(&mut self, at: At, status: CallStatus, out: &mut Derived) {
        if self.close_open(at, status, out) {
            self.announce_context(at, out);
        }
    }

    fn compact(&mut self, at: At, compaction: Compaction, own: bool, out: &mut Derived) {
        let Compaction { trigger, summary, keep_from, requests } = compaction;
        // Agents that compact in the middle of a call drop it. If its result does come, the rules judge that.
        if !matches!(self.steps.front(), Some(Step { body: Body::Answer(_), .. })) && !self.open.is_empty() {
            self.abandon(at, CallStatus::Interrupted, out);
            if !self.goes_on() {
                self.end_turn(at, Outcome::Interrupted, None, out);
            }
        }
        let thread = self.thread();
        let turn = self.turn.map(|(turn, _)| turn);
        // Only its end is stamped, and outside a turn the time before that was a person's.
        self.ready.time = self.ready.time.filter(|_| turn.is_some()).or(at.time);
        let started = At { time: self.ready.time, ..at };
        let id =
            own.then(|| CompactionId(out.push(started, build!(Event::CompactionStarted { thread, turn, trigger }))));
        for (Reply { parts, mut response, last, .. }, id) in requests.into_iter().zip(id.into_iter().cycle()) {
            let inference = self.start_request(last, Owner::Compaction(id), out);
            let item = |Part { kind, json, .. }| Item::new(kind, Origin::Model(inference), json);
            response.output = parts.into_iter().map(item).collect();
            out.push(last, build!(Event::InferenceFinished { inference, response: response.into(), exchange: None }));
        }
        let first_kept = keep_from.and_then(|step| self.told.get(step)).map_or(u32::MAX, |(first, _)| *first);
        let mut kept = self.context.positions();
        // An earlier summary stands before items that are older than it, and is not kept with them.
        let start = kept.iter().rposition(|position| *position <= first_kept);
        kept.drain(..start.map_or(0, |at| at + usize::from(kept[at] < first_kept)));
        let item = |json| Item::new(ItemKind::Message(Role::User), Origin::Summary, json);
        let summary = summary.map(|json| self.add(at, item(json), out));
        self.context.replace(summary.into_iter().chain(kept));
        match id {
            Some(compaction) => {
                let keep = self.context.ranges();
                out.push(at, build!(Event::CompactionFinished { compaction, keep, summary: Vec::new(), error: None }));
            }
            None => self.announce_context(at, out),
        }
    }

    fn clear(&mut self, at: At, call_ids: Vec<String>, out: &mut Derived) {
        let before = self.context.positions();
        let mut stand_ins = HashMap::new();
        for call_id in call_ids {
            let Some(output) = self.calls.get(&call_id).and_then(|call| call.output) else { continue };
            let json = blocks::output_of(&call_id, CLEARED);
            let item = Item::new(ItemKind::Result(call_id), Origin::Carried, json);
            stand_ins.insert(output, self.add(at, item, out));
        }
        self.context.replace(before.into_iter().map(|position| *stand_ins.get(&position).unwrap_or(&position)));
        self.announce_context(at, out);
    }
}
