//! Working out one thread's turns and requests from its steps.
//!
//! | The turn's latest step | What follows | The turn |
//! | --- | --- | --- |
//! | A reply with no call, or one that failed or was cancelled | A prompt, or nothing | Ends as that reply did |
//! | The same | Another reply | Goes on: a hook or a retry kept it alive |
//! | Anything | An interrupt | Is interrupted |
//! | Any other step | An end that the importer knows of | Ends as that says |
//! | A prompt | A prompt | Takes both |
//! | A result of a tool that ends the turn | A prompt, or nothing | Is completed |
//! | A result | A prompt, at once | Takes the prompt, which was typed while it ran |
//! | A refusal, or any step before a rewind | A prompt | Is interrupted |
//! | A call, or a result long ago | A prompt, or nothing | Has no end |

use std::collections::{HashMap, VecDeque};
use std::mem::take;
use std::ops::Range;

use rollbook_core::builder::{EventWriter, RequestChain, ThreadBuilder};
use rollbook_core::event::{
    CallStatus, Change, Failure, FileChange, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Requester, Role,
    Settings, SidePurpose,
};
use rollbook_core::{CallId, InferenceId, Payload, ThreadId, Timestamp, build};

use super::context::{Mark, RewindableContext};
use super::{Body, Compaction, Invocation, Part, Reply, SentRequest, Step, Thread, ToolResult};
use crate::derived::{At, Derived};
use crate::items;
use crate::tool::relative;

/// A prompt that waited for a running turn is written within this time of the result before it.
const QUEUED_MS: u64 = 10_000;

/// Reads the steps of a thread that has started, one at a time.
pub(super) struct StepReader {
    pub(super) thread: ThreadBuilder,
    context: RewindableContext,
    steps: VecDeque<Step>,
    /// How the last turn ends if the steps leave it open.
    ending: Option<Outcome>,
    records_turn_ends: bool,
    /// For each step that has been read: the position that its first item got, and the context after it.
    read_steps: Vec<(u32, Mark)>,
    /// The items of the steps that are [`Body::Held`], each with its position once it has one.
    held: HashMap<usize, (At, Item, Option<u32>)>,
    cleared_output: &'static str,
    calls: HashMap<String, Call>,
    /// The calls of the latest reply that have no result yet.
    unanswered: Vec<String>,
    latest: LatestInTurn,
    /// The latest step that changed the context, after which the next request could be sent.
    ready: At,
    requests: RequestChain,
    /// The positions of the items that hold the project's instructions.
    instructions: Vec<u32>,
    /// Whether a recorded request has been seen to carry them.
    has_sent_instructions: bool,
}

/// What last happened in the running turn.
#[derive(Clone, Copy, PartialEq)]
enum LatestInTurn {
    Prompt,
    Reply,
    Result,
    Refusal,
    FinalResult,
}

#[derive(Default)]
struct Call {
    /// `None` for a call that is only history here.
    id: Option<CallId>,
    /// The positions of its item and of its result's.
    item: Option<u32>,
    output: Option<u32>,
    requested: Option<Timestamp>,
    is_command: bool,
    writes: Option<String>,
}

impl StepReader {
    pub(super) fn start(
        source: Thread,
        (parent, spawned_by): (Option<ThreadId>, Option<CallId>),
        records_turn_ends: bool,
        out: &mut Derived,
    ) -> Self {
        let mut thread = ThreadBuilder::start(out.at(source.at), source.name, parent, spawned_by);
        thread.settings = source.settings;
        Self {
            context: RewindableContext::new(thread.id()),
            thread,
            steps: source.steps.into(),
            ending: source.ending,
            records_turn_ends,
            read_steps: Vec::new(),
            held: HashMap::new(),
            cleared_output: source.cleared_output,
            calls: HashMap::new(),
            unanswered: Vec::new(),
            latest: LatestInTurn::Prompt,
            ready: source.at,
            requests: RequestChain::default(),
            instructions: Vec::new(),
            has_sent_instructions: false,
        }
    }

    pub(super) fn next_time(&self) -> Option<Timestamp> {
        let step = self.steps.front().filter(|step| step.is_own)?;
        // A request is numbered by when it was sent.
        let Body::Reply(reply) = &step.body else { return step.at.time };
        reply.request.as_ref().and_then(|request| request.time).or(self.ready.time)
    }

    /// Writes the events of the next step and returns its index, or else finishes the thread.
    pub(super) fn step(&mut self, out: &mut Derived) -> Option<usize> {
        let Some(Step { at, is_own, body }) = self.steps.pop_front() else {
            if let Some(outcome) = self.ending {
                self.end_turn(self.ready, outcome, None, out);
            }
            self.thread.write_settings(out.at(self.ready));
            return None;
        };
        let at = At { time: at.time.filter(|_| is_own), ..at };
        let first_position = self.context.current.next_position();
        match body {
            Body::Input(item) if is_own => self.input(at, item, out),
            Body::Input(item) => drop(self.add(at, build!(Item { origin: Origin::Carried, ..item }), out)),
            Body::Reply(reply) if is_own => self.reply(at, *reply, out),
            Body::Reply(reply) => self.inherit_reply(at, *reply, out),
            Body::Result(result) => self.result(at, *result, is_own, out),
            Body::TurnEnd(error) => {
                self.abandon_calls(at, CallStatus::OutcomeUnknown, out);
                if error.is_some() {
                    self.thread.turn_or_start(out.at(at));
                }
                self.end_turn(at, if error.is_some() { Outcome::Failed } else { Outcome::Completed }, error, out);
            }
            Body::TurnStart => {
                self.abandon_calls(at, CallStatus::OutcomeUnknown, out);
                self.thread.start_turn(out.at(at));
                self.latest = LatestInTurn::Prompt;
            }
            Body::Interrupt => {
                self.abandon_calls(at, CallStatus::Interrupted, out);
                self.end_turn(at, Outcome::Interrupted, None, out);
            }
            Body::EndIfRunning(Outcome::Unfinished, _) if self.latest != LatestInTurn::Refusal => {
                self.thread.leave_turn()
            }
            Body::EndIfRunning(Outcome::Unfinished, _) => self.end_turn(self.ready, Outcome::Interrupted, None, out),
            Body::EndIfRunning(outcome, error) => self.end_turn(self.ready, outcome, error.map(|error| *error), out),
            Body::Abandon => self.abandon_calls(At { time: None, ..at }, CallStatus::OutcomeUnknown, out),
            Body::Rewind(step) => {
                self.end_turn(self.ready, Outcome::Interrupted, None, out);
                self.close_unanswered(self.ready, CallStatus::OutcomeUnknown, out);
                self.context.go_back(step.and_then(|step| Some(self.read_steps.get(step)?.1)));
                self.context.current.write(out.at(at));
            }
            Body::Keep(steps) => {
                let kept = self.items_of(at, steps, first_position, out);
                self.context.replace(kept);
                self.context.current.write(out.at(at));
            }
            Body::Held(item) => drop(self.held.insert(self.read_steps.len(), (at, item, None))),
            Body::Configure(settings) => self.configure(*settings),
            Body::Side(purpose, reply) if is_own => Self::side_request(at, purpose, *reply, out),
            Body::Compaction(compaction) => self.compact(at, *compaction, is_own, out),
            Body::SendCallAs(call_id, json) => self.send_call_as(at, call_id, json, out),
            Body::Clear(call_ids) => self.clear_outputs(at, call_ids, out),
            Body::Unknown(kind) if is_own => out.unknown(at, &kind),
            Body::Unknown(_) | Body::Side(..) => {}
        }
        self.read_steps.push((first_position, self.context.mark()));
        Some(self.read_steps.len() - 1)
    }

    fn add(&mut self, at: At, item: Item, out: &mut Derived) -> u32 {
        self.ready = At { time: at.time.max(self.ready.time), ..at };
        self.instructions.extend((item.origin == Origin::Instructions).then(|| self.context.current.next_position()));
        self.context.current.add(out.at(at), item, ())
    }

    /// The positions of the items of `steps`, which end before the position `end`. A held item is added now.
    fn items_of(&mut self, at: At, steps: Vec<Range<usize>>, end: u32, out: &mut Derived) -> Vec<u32> {
        let mut positions = Vec::new();
        for step in steps.into_iter().flatten() {
            if let Some((held_at, item, position)) = self.held.remove(&step) {
                let position =
                    position.unwrap_or_else(|| self.add(At { place: held_at.place, ..at }, item.clone(), out));
                self.held.insert(step, (held_at, item, Some(position)));
                positions.push(position);
            } else {
                let first = |step: usize| self.read_steps.get(step).map_or(end, |(first, _)| *first);
                positions.extend(first(step)..first(step + 1));
            }
        }
        positions
    }

    fn configure(&mut self, given: Settings) {
        let settings = &mut self.thread.settings;
        settings.model = given.model.or(settings.model.take());
        settings.provider = given.provider.or(settings.provider.take());
        settings.cwd = given.cwd.or(settings.cwd.take());
        settings.instructions = given.instructions.or(settings.instructions.take());
        settings.options = given.options.or(settings.options.take());
    }

    fn side_request(at: At, purpose: SidePurpose, reply: Reply, out: &mut Derived) {
        let mut side = ThreadBuilder::start_side(out.at(at), purpose);
        side.settings = build!(Settings { model: reply.model, provider: reply.provider, ..Settings::default() });
        side.write_settings(out);
        let inference = side.start_request(out, Owner::Side(side.id()), None);
        side.finish_request(out, inference, reply.response, None);
    }

    fn input(&mut self, at: At, item: Item, out: &mut Derived) {
        if matches!(item.origin, Origin::User | Origin::Agent) {
            let waited = at.time.zip(self.ready.time).map(|(now, before)| now.since_ms(before));
            let was_queued =
                self.records_turn_ends && self.unanswered.is_empty() && waited.is_none_or(|ms| ms <= QUEUED_MS);
            match self.thread.turn().map(|_| self.latest) {
                Some(LatestInTurn::Prompt) => {}
                Some(LatestInTurn::Result) if was_queued => {}
                latest => {
                    if latest == Some(LatestInTurn::Refusal) {
                        self.end_turn(self.ready, Outcome::Interrupted, None, out);
                    }
                    self.thread.start_turn(out.at(at));
                    self.latest = LatestInTurn::Prompt;
                }
            }
        }
        self.add(at, item, out);
    }

    fn end_turn(&mut self, at: At, outcome: Outcome, error: Option<Failure>, out: &mut Derived) {
        if self.records_turn_ends { self.thread.end_turn(out.at(at), outcome, error) } else { self.thread.leave_turn() }
    }

    /// When the request was sent whose reply is at `at`.
    fn sent_at(&self, at: At) -> At {
        At { time: self.ready.time.or(at.time), ..at }
    }

    fn start_request(&mut self, at: At, owner: Owner, out: &mut Derived) -> InferenceId {
        let out = out.at(self.sent_at(at));
        self.thread.write_settings(out);
        self.thread.start_request(out, owner, None)
    }

    fn start_recorded_request(&mut self, at: At, owner: Owner, sent: SentRequest, out: &mut Derived) -> InferenceId {
        let SentRequest { time, model, system_prompt, tools, instructions, body } = sent;
        let at = At { time: time.or(self.sent_at(at).time), ..at };
        self.follow_instructions(at, instructions, out);
        // An answer names the model more exactly, often with its date.
        self.thread.settings.model = self.thread.settings.model.take().or(model);
        self.thread.settings.instructions = system_prompt;
        self.thread.settings.tools = tools;
        self.thread.write_settings(out.at(at));
        let request = body.map(|body| self.requests.join(body.wire, body.head_and_tail, body.kept, body.rest));
        let inference = self.thread.start_request(out, owner, request.clone());
        request.iter().for_each(|request| self.requests.stored_as(inference, request));
        inference
    }

    /// Makes the context have the project's instructions just if the request has them, whatever the other records say.
    fn follow_instructions(&mut self, at: At, sent: Option<Item>, out: &mut Derived) {
        let is_instructions = |position: &u32| self.instructions.binary_search(position).is_ok();
        let has_them = || self.context.current.positions().any(|position| is_instructions(&position));
        let was_sent = sent.is_some();
        match sent {
            Some(item) if !has_them() => drop(self.add(at, item, out)),
            None if self.has_sent_instructions && has_them() => {
                let others: Vec<_> = self.context.current.positions().filter(|it| !is_instructions(it)).collect();
                self.context.replace(others);
                self.context.current.write(out.at(at));
            }
            _ => {}
        }
        self.has_sent_instructions = was_sent;
    }

    fn result_is_next(&self) -> bool {
        matches!(self.steps.front(), Some(Step { body: Body::Result(_), .. }))
    }

    fn reply(&mut self, at: At, reply: Reply, out: &mut Derived) {
        let is_complete = reply.is_complete();
        let Reply { parts, mut response, end, model, provider, is_partial, retry_ms, request } = reply;
        let settings = &mut self.thread.settings;
        settings.model = model.or(settings.model.take());
        settings.provider = provider.or(settings.provider.take());
        if !is_complete {
            self.abandon_calls(at, CallStatus::Interrupted, out);
        }
        let turn = self.thread.turn_or_start(out.at(self.sent_at(at)));
        self.latest = LatestInTurn::Reply;
        let inference = match request {
            Some(sent) => self.start_recorded_request(at, Owner::Turn(turn), *sent, out),
            None => self.start_request(at, Owner::Turn(turn), out),
        };

        // A reply that broke off is not sent again, unless its calls were answered all the same.
        let is_kept = is_complete || self.result_is_next();
        self.unanswered.clear();
        for Part { at, kind, json, call } in parts {
            let item = Item::new(kind, Origin::Model(inference), json);
            let position = if is_kept {
                Some(self.add(at, item, out))
            } else {
                response.output.push(item);
                None
            };
            if let Some(call) = call {
                self.request_call(at, inference, *call, position, out);
            }
        }
        let is_last = || !self.steps.iter().any(|step| matches!(step.body, Body::Reply(_)));
        let outcome = match response.status {
            InferenceStatus::Failed => Outcome::Failed,
            InferenceStatus::Cancelled => Outcome::Interrupted,
            _ if self.ending == Some(Outcome::Failed) && is_last() => Outcome::Failed,
            _ => Outcome::Completed,
        };
        let error = response.error.clone();
        self.thread.finish_request(out.at(end), inference, response, None);
        self.ready = At { time: end.time.max(self.ready.time), ..end };
        if !is_kept {
            self.close_unanswered(end, CallStatus::Interrupted, out);
        }

        if let Some(delay_ms) = retry_ms {
            out.at(end).write(build!(Event::RetryScheduled { inference, delay_ms }));
            self.ready.time = end.time.map(|time| Timestamp(time.0.saturating_add_unsigned(delay_ms)));
            out.at(self.ready).write(build!(Event::RetryDue { inference }));
        } else if self.unanswered.is_empty() && !is_partial && !self.turn_goes_on() {
            self.end_turn(end, outcome, error, out);
        }
    }

    fn request_call(&mut self, at: At, inference: InferenceId, call: Invocation, item: Option<u32>, out: &mut Derived) {
        let Invocation { request, writes } = call;
        let call_id = request.call_id.clone();
        let is_command = request.command.is_some();
        let id = self.thread.request_call(out.at(at), Requester::Model(inference), request);
        self.unanswered.push(call_id.clone());
        self.calls.insert(call_id, Call { id: Some(id), item, output: None, requested: at.time, is_command, writes });
    }

    /// Whether the turn has more to it before the next prompt.
    fn turn_goes_on(&self) -> bool {
        let verdict = |step: &Step| match &step.body {
            Body::Reply(_) | Body::TurnEnd(_) | Body::Interrupt => Some(true),
            Body::Input(Item { origin: Origin::User | Origin::Agent, .. })
            | Body::TurnStart
            | Body::Rewind(_)
            | Body::EndIfRunning(..) => Some(false),
            _ => None,
        };
        self.steps.iter().find_map(verdict).unwrap_or(false)
    }

    fn inherit_reply(&mut self, at: At, reply: Reply, out: &mut Derived) {
        self.unanswered.clear();
        if !reply.is_complete() && !self.result_is_next() {
            return;
        }
        for Part { kind, json, at: At { place, .. }, .. } in reply.parts {
            let item = Item::new(kind.clone(), Origin::Carried, json);
            let position = self.add(At { place, ..at }, item, out);
            if let ItemKind::Call(call_id) = kind {
                self.unanswered.push(call_id.clone());
                self.calls.insert(call_id, Call { item: Some(position), ..Call::default() });
            }
        }
    }

    fn result(&mut self, at: At, result: ToolResult, is_own: bool, out: &mut Derived) {
        let ToolResult {
            call_id,
            json,
            mut result,
            success_means_zero,
            created_file,
            ends_turn,
            is_message,
            permission,
        } = result;
        self.unanswered.retain(|open| *open != call_id);
        let mut origin = Origin::Carried;
        if let Some(call) = self.calls.get_mut(&call_id) {
            let is_first = call.output.replace(self.context.current.next_position()).is_none();
            if let Some(id) = call.id.filter(|_| is_own) {
                origin = Origin::Tool(id);
                let succeeded = result.status == CallStatus::Succeeded;
                let implied_code = (succeeded && success_means_zero).then_some(0);
                result.exit_code = result.exit_code.or(implied_code).filter(|_| call.is_command);
                if let Some(path) = call.writes.take().filter(|_| succeeded && result.files.is_empty()) {
                    let change = if created_file { Change::Add } else { Change::Update };
                    result.files.push(FileChange::new(relative(self.thread.settings.cwd.as_deref(), &path), change));
                }
                self.latest = match self.latest {
                    _ if ends_turn => LatestInTurn::FinalResult,
                    LatestInTurn::Refusal | LatestInTurn::FinalResult => self.latest,
                    _ if result.status == CallStatus::Denied => LatestInTurn::Refusal,
                    _ => LatestInTurn::Result,
                };
                if let Some(permission) = permission.filter(|_| is_first) {
                    // When it was decided is not recorded.
                    permission.write(id, out.at(At { time: None, ..at }));
                    if result.status != CallStatus::Denied {
                        self.thread.start_call(out.at(At { time: call.requested, ..at }), id);
                    }
                }
                self.thread.finish_call(out.at(at), id, result);
            }
        }
        let kind = if is_message { ItemKind::Message(Role::User) } else { ItemKind::Result(call_id) };
        self.add(at, Item::new(kind, origin, json), out);
        if self.latest == LatestInTurn::FinalResult && self.unanswered.is_empty() && !self.turn_goes_on() {
            self.end_turn(at, Outcome::Completed, None, out);
        }
    }

    /// Ends the calls that have no result, and withdraws their items. Returns whether there was such an item.
    fn close_unanswered(&mut self, at: At, status: CallStatus, out: &mut Derived) -> bool {
        let mut withdrew = false;
        for call in take(&mut self.unanswered).iter().filter_map(|call_id| self.calls.get(call_id)) {
            self.context.withdrawn.extend(call.item);
            withdrew |= call.item.is_some();
            if let Some(call) = call.id {
                self.thread.close_call(out.at(at), call, status, "No result was written for this call.");
            }
        }
        withdrew
    }

    /// Ends the calls that have no result, and takes them out of the context.
    fn abandon_calls(&mut self, at: At, status: CallStatus, out: &mut Derived) {
        if self.close_unanswered(at, status, out) {
            self.context.replace(self.context.positions());
            self.context.current.write(out.at(at));
        }
    }

    fn compact(&mut self, at: At, compaction: Compaction, is_own: bool, out: &mut Derived) {
        let Compaction { trigger, summary, kept_steps, keep_from, requests, error } = compaction;
        // Agents that compact in the middle of a call drop it. If its result does come, the rules judge that.
        if !self.result_is_next() && !self.unanswered.is_empty() {
            self.abandon_calls(at, CallStatus::Interrupted, out);
            if !self.turn_goes_on() {
                self.end_turn(at, Outcome::Interrupted, None, out);
            }
        }
        // Only a compaction's end has a time. Outside a turn, the time before that was spent waiting for a person.
        self.ready.time = self.ready.time.filter(|_| self.thread.turn().is_some()).or(at.time);
        if is_own {
            let compaction = self.thread.start_compaction(out.at(At { time: self.ready.time, ..at }), trigger);
            for Reply { parts, mut response, end, .. } in requests {
                let inference = self.start_request(end, Owner::Compaction(compaction), out);
                let item = |Part { kind, json, .. }| Item::new(kind, Origin::Model(inference), json);
                response.output = parts.into_iter().map(item).collect();
                self.thread.finish_request(out.at(end), inference, response, None);
            }
        }
        if let Some(error) = error {
            return self.thread.fail_compaction(out.at(at), error);
        }
        let kept = self.kept_from(keep_from);
        let end = self.context.current.next_position();
        let item = |json| Item::new(ItemKind::Message(Role::User), Origin::Summary, json);
        let summary = summary.map(|json| self.add(at, item(json), out));
        let named = self.items_of(at, kept_steps, end, out);
        self.context.replace(summary.into_iter().chain(named).chain(kept));
        if is_own {
            self.thread.finish_compaction(out.at(at), self.context.current.ranges(), Vec::new());
        } else {
            self.context.current.write(out.at(at));
        }
    }

    /// The positions that the context has from the items of `step` on.
    fn kept_from(&self, step: Option<usize>) -> Vec<u32> {
        let first = step.and_then(|step| self.read_steps.get(step)).map_or(u32::MAX, |(first, _)| *first);
        let mut kept = self.context.positions();
        // An earlier summary stands before items that are older than it, and is not kept with them.
        let start = kept.iter().rposition(|position| *position <= first);
        kept.drain(..start.map_or(0, |at| at + usize::from(kept[at] < first)));
        kept
    }

    fn send_call_as(&mut self, at: At, call_id: String, json: Payload, out: &mut Derived) {
        let Some(old) = self.calls.get(&call_id).and_then(|call| call.item) else { return };
        let before = self.context.positions();
        let new = self.add(at, Item::new(ItemKind::Call(call_id), Origin::Carried, json), out);
        self.context.replace(before.into_iter().map(|position| if position == old { new } else { position }));
        self.context.current.write(out.at(at));
    }

    fn clear_outputs(&mut self, at: At, call_ids: Vec<String>, out: &mut Derived) {
        let before = self.context.positions();
        let mut stand_ins = HashMap::new();
        for call_id in call_ids {
            let Some(output) = self.calls.get(&call_id).and_then(|call| call.output) else { continue };
            let json = items::output_with_text(&call_id, self.cleared_output);
            let item = Item::new(ItemKind::Result(call_id), Origin::Carried, json);
            stand_ins.insert(output, self.add(at, item, out));
        }
        self.context.replace(before.into_iter().map(|position| *stand_ins.get(&position).unwrap_or(&position)));
        self.context.current.write(out.at(at));
    }
}
