//! From progress to updates. A stored session and a running one go through the same fold, so they look the same.

use std::collections::BTreeMap;

use rollbook_machine::Setup;
use rollbook_machine::tool::name::REQUEST_USER_INPUT;
use rollbook_trace::event::{Event, Failure, HookVerdict, InferenceStatus, Outcome, Owner, Record};
use rollbook_trace::{ApprovalId, CallId, Content, Digest, Seq, Timestamp, Trace};

use super::{Body, Call, Item, Stage, Stream, Tokens, Turn, Update, UserRequest, Warning};
use crate::{CallInfo, Hook, Progress, Result, narrate};

#[derive(Default)]
pub struct Projection {
    /// The latest event that was folded in, and its id.
    latest: (Seq, Option<Digest>),
    /// The current event was already read from the stored log, so its live progress is skipped.
    is_repeat: bool,
    setup: Option<Setup>,
    tokens: Tokens,
    turn: Option<Turn>,
    /// The messages that the next turn will begin with.
    queued_messages: Vec<(Seq, Body)>,
    response: Response,
    calls: BTreeMap<CallId, OpenCall>,
    compaction: Option<Item>,
    updates: Vec<Update>,
}

/// The root thread's latest step.
#[derive(Default)]
struct Response {
    inference: Seq,
    status: Option<InferenceStatus>,
    /// How many pieces of reasoning and how many messages have begun, in that order.
    begun: [u32; 2],
    streaming: Vec<(Stream, Item)>,
}

struct OpenCall {
    turn: Seq,
    agent: Option<String>,
    call: Call,
    review_started: Timestamp,
}

impl OpenCall {
    fn item(&self) -> Item {
        let body = Body::Call(self.call.clone().into());
        Item { id: self.call.info.id.0.to_string(), turn: self.turn, agent: self.agent.clone(), body }
    }
}

impl Projection {
    /// The projection at the end of `trace`, and the updates that lead there.
    pub fn of(trace: &Trace) -> Result<(Self, Vec<Update>)> {
        let mut projection = Self::default();
        narrate(trace, |progress| projection.fold(None, progress))?;
        let past = std::mem::take(&mut projection.updates);
        Ok((projection, past))
    }

    pub(super) fn follow(&mut self, progress: Progress) -> Vec<Update> {
        self.fold(None, progress);
        std::mem::take(&mut self.updates)
    }

    /// What the session runs under.
    pub fn setup(&self) -> Option<&Setup> {
        self.setup.as_ref()
    }

    pub fn turn(&self) -> Option<&Turn> {
        self.turn.as_ref()
    }

    pub fn tokens(&self) -> Tokens {
        self.tokens
    }

    pub fn is_compacting(&self) -> bool {
        self.compaction.is_some()
    }

    /// Whether calls from before a resume wait for the next turn.
    pub fn has_open_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// The call that `asked` is about, unless that has ended.
    pub(super) fn subject_of(&self, asked: &UserRequest) -> Option<Item> {
        let is_question =
            |OpenCall { call, .. }: &&OpenCall| call.stage == Stage::Running && call.info.tool == REQUEST_USER_INPUT;
        match asked {
            UserRequest::Approval(request, _) => self.calls.get(&request.call),
            UserRequest::Question(..) => self.calls.values().find(is_question),
        }
        .map(OpenCall::item)
    }

    fn fold(&mut self, agent: Option<&str>, progress: Progress) {
        match progress {
            Progress::Child { name, progress, .. } => self.fold(Some(&name), *progress),
            Progress::Recorded(record) => {
                self.is_repeat = record.seq <= self.latest.0;
                if !self.is_repeat {
                    self.latest = (record.seq, record.id);
                    self.follow_calls(&record);
                    if agent.is_none() {
                        self.follow_root(&record);
                    }
                }
            }
            _ if self.is_repeat => {}
            Progress::Warning { approval, message, .. } => self.warn(agent, message, approval.is_some()),
            // A hook that fails already has a warning event of its own.
            Progress::Hook { point, result, .. } if result.verdict == HookVerdict::Blocked => {
                let reason = result.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                self.warn(agent, format!("a {} hook objected{reason}", Hook::event_name(point)), false);
            }
            Progress::CallRewritten(info) => {
                if let Some(open) = self.calls.get_mut(&info.id) {
                    open.call.info = info;
                    self.updates.push(Update::ItemStarted(open.item()));
                }
            }
            Progress::CallRequested(info) => self.request(agent, info),
            Progress::Output { call_id, bytes, .. } => self.output(agent, &call_id, &bytes),
            Progress::CallEnded { call: info, status, output, exit_code, .. } => {
                if let Some(mut open) = self.calls.remove(&info.id) {
                    open.call = Call { info, stage: Stage::Ended(status), output, exit_code, ..open.call };
                    self.updates.push(Update::ItemCompleted(open.item()));
                }
            }
            // What a sub-agent says is for its parent, and reaches it as the result of a call.
            _ if agent.is_some() => {}
            Progress::TextDelta(text) => self.stream(Stream::Message, text),
            Progress::ReasoningDelta(text) => self.stream(Stream::Reasoning, text),
            Progress::Message(text) => self.complete_text(Stream::Message, Body::Message(text)),
            Progress::Reasoning(text) => self.complete_text(Stream::Reasoning, Body::Reasoning(text)),
            Progress::Plan(steps) => self.updates.push(Update::Plan(steps)),
            Progress::Retrying { delay_ms, error, .. } => self.updates.push(Update::Retrying { delay_ms, error }),
            _ => {}
        }
    }

    /// Follows what counts in every thread: calls, their approvals, and tokens.
    fn follow_calls(&mut self, record: &Record) {
        match &record.event {
            Event::ApprovalRequested { call, .. } => self.set_stage(*call, Stage::Asking(record.seq)),
            Event::CallStarted { call, .. } => self.set_stage(*call, Stage::Running),
            Event::ReviewStarted { approval: ApprovalId(approval), .. } => {
                if let Some(open) = self.calls.values_mut().find(|open| open.call.stage == Stage::Asking(*approval)) {
                    open.call.stage = Stage::Reviewing(*approval);
                    let started = record.time.unwrap_or_default();
                    open.review_started = started;
                    self.updates.push(Update::ReviewStarted { approval: *approval, item: open.item(), started });
                }
            }
            &Event::ApprovalResolved { approval: ApprovalId(approval), verdict, by, scope, ref reason, .. } => {
                let stages = [Stage::Asking(approval), Stage::Reviewing(approval)];
                let Some(open) = self.calls.values_mut().find(|open| stages.contains(&open.call.stage)) else { return };
                open.call.approval = Some((verdict, by, scope));
                self.updates.push(match std::mem::replace(&mut open.call.stage, Stage::Requested) {
                    Stage::Reviewing(_) => Update::ReviewEnded {
                        approval,
                        item: open.item(),
                        started: open.review_started,
                        verdict,
                        reason: reason.clone(),
                    },
                    _ => Update::ItemChanged(open.item()),
                });
            }
            Event::CallFinished { call, result, .. } => {
                if let Some(OpenCall { call, .. }) = self.calls.get_mut(call) {
                    call.process = result.process.filter(|_| result.exit_code.is_none());
                    call.duration_ms = result.duration_ms;
                }
            }
            Event::InferenceFinished { inference, response, .. } => {
                if let Some(usage) = response.usage {
                    self.tokens.total += usage;
                    if inference.0 == self.response.inference {
                        self.tokens.last = usage;
                    }
                    self.updates.push(Update::Tokens(self.tokens));
                }
            }
            _ => {}
        }
    }

    fn follow_root(&mut self, record: &Record) {
        if self.response.status.is_some() {
            self.end_response();
        }
        match &record.event {
            Event::SessionStarted { .. } | Event::SessionResumed { .. } => {
                (self.compaction, self.response) = Default::default();
                self.end_turn(Outcome::Unfinished, None, None);
                self.updates.push(Update::Opened);
            }
            Event::Configured { settings, .. } => {
                self.setup = Setup::from_event(settings).ok();
                self.tokens.window = settings.context_window;
            }
            Event::InputReceived { message, .. } => {
                let Content { text, images, .. } = Content::parse(rollbook_machine::payload::bytes(message));
                self.queued_messages.push((record.seq, Body::User { text, images }));
                self.show_queued_messages();
            }
            Event::TurnStarted { .. } => {
                self.start_turn(record, false);
                self.show_queued_messages();
                for open in self.calls.values_mut() {
                    open.turn = record.seq;
                    self.updates.push(Update::ItemStarted(open.item()));
                }
            }
            Event::TurnEnded { outcome, error, .. } => self.end_turn(*outcome, error.clone(), record.time),
            Event::InterruptRequested { .. } => {
                // A failed and an interrupted compaction both end with an error, so only this event tells them apart.
                self.turn.iter_mut().for_each(|turn| turn.outcome = Some(Outcome::Interrupted));
            }
            Event::InferenceStarted { owner: Owner::Turn(_), .. } => {
                self.response = Response { inference: record.seq, ..Response::default() };
            }
            Event::InferenceFinished { inference, response, .. } if inference.0 == self.response.inference => {
                self.response.status = Some(response.status);
            }
            Event::CompactionStarted { .. } => {
                if self.turn.is_none() {
                    self.start_turn(record, true);
                }
                let item = self.item(record.seq.to_string(), Body::Compaction(None));
                self.updates.push(Update::ItemStarted(self.compaction.insert(item).clone()));
            }
            Event::CompactionFinished { error, .. } => self.end_compaction(error.clone(), record.time),
            _ => {}
        }
    }

    fn warn(&mut self, agent: Option<&str>, message: String, of_review: bool) {
        let (seq, id) = self.latest;
        let agent = agent.map(str::to_owned);
        self.updates.push(Update::Warning(Warning { seq, id, message, agent, of_review }));
    }

    fn turn_id(&self) -> Seq {
        self.turn.as_ref().map(|turn| turn.id).unwrap_or_default()
    }

    fn item(&self, id: String, body: Body) -> Item {
        Item { id, turn: self.turn_id(), agent: None, body }
    }

    fn start_turn(&mut self, record: &Record, is_compaction: bool) {
        let turn =
            Turn { id: record.seq, is_compaction, outcome: None, error: None, started: record.time, ended: None };
        self.updates.push(Update::TurnStarted(self.turn.insert(turn).clone()));
    }

    fn end_turn(&mut self, outcome: Outcome, error: Option<Failure>, ended: Option<Timestamp>) {
        let turn = self.turn.take().map(|turn| Turn { outcome: Some(outcome), error, ended, ..turn });
        self.updates.extend(turn.map(Update::TurnEnded));
    }

    fn end_compaction(&mut self, error: Option<Failure>, time: Option<Timestamp>) {
        let item = self.compaction.take().map(|item| Item { body: Body::Compaction(Some(error.is_none())), ..item });
        self.updates.extend(item.map(Update::ItemCompleted));
        if error.is_none() {
            self.tokens.last = Default::default();
        }
        match (self.turn.as_ref().filter(|turn| turn.is_compaction).map(|turn| turn.outcome), error) {
            (None, _) => {}
            (Some(_), None) => self.end_turn(Outcome::Completed, None, time),
            (Some(Some(interrupted)), Some(_)) => self.end_turn(interrupted, None, time),
            (Some(None), error) => self.end_turn(Outcome::Failed, error, time),
        }
    }

    /// Shows the user's messages, once there is a turn for them to be in.
    fn show_queued_messages(&mut self) {
        if self.turn.is_some() {
            for (seq, body) in std::mem::take(&mut self.queued_messages) {
                let item = self.item(seq.to_string(), body);
                self.updates.extend([Update::ItemStarted(item.clone()), Update::ItemCompleted(item)]);
            }
        }
    }

    /// The index of the item that is streaming on `stream`. One is started if there is none.
    fn streaming(&mut self, stream: Stream) -> usize {
        if let Some(at) = self.response.streaming.iter().position(|(open, _)| *open == stream) {
            return at;
        }
        let (word, body, begun) = match stream {
            Stream::Reasoning => ("reasoning", Body::Reasoning(String::new()), &mut self.response.begun[0]),
            Stream::Message | Stream::Output => ("message", Body::Message(String::new()), &mut self.response.begun[1]),
        };
        *begun += 1;
        let id = format!("{}-{word}-{begun}", self.response.inference);
        let item = self.item(id, body);
        self.updates.push(Update::ItemStarted(item.clone()));
        self.response.streaming.push((stream, item));
        self.response.streaming.len() - 1
    }

    fn stream(&mut self, stream: Stream, text: String) {
        let at = self.streaming(stream);
        let (_, item) = &mut self.response.streaming[at];
        if let Body::Message(so_far) | Body::Reasoning(so_far) = &mut item.body {
            so_far.push_str(&text);
        }
        self.updates.push(Update::Delta { item: item.id.clone(), stream, text });
    }

    fn complete_text(&mut self, stream: Stream, body: Body) {
        let at = self.streaming(stream);
        let (_, item) = self.response.streaming.remove(at);
        self.updates.push(Update::ItemCompleted(Item { body, ..item }));
    }

    /// Completes the items that were streamed and never arrived whole. Their text is kept only after an interrupt.
    fn end_response(&mut self) {
        let interrupted = self.response.status.take() == Some(InferenceStatus::Cancelled);
        for (_, mut item) in self.response.streaming.drain(..) {
            if let (Body::Message(text) | Body::Reasoning(text), false) = (&mut item.body, interrupted) {
                text.clear();
            }
            self.updates.push(Update::ItemCompleted(item));
        }
    }

    fn request(&mut self, agent: Option<&str>, info: CallInfo) {
        let id = info.id;
        let call = Call {
            info,
            stage: Stage::Requested,
            approval: None,
            output: String::new(),
            exit_code: None,
            process: None,
            duration_ms: None,
        };
        let open = OpenCall {
            turn: self.turn_id(),
            agent: agent.map(str::to_owned),
            call,
            review_started: Timestamp::default(),
        };
        self.updates.push(Update::ItemStarted(open.item()));
        self.calls.insert(id, open);
    }

    fn set_stage(&mut self, call: CallId, stage: Stage) {
        if let Some(open) = self.calls.get_mut(&call) {
            open.call.stage = stage;
            self.updates.push(Update::ItemChanged(open.item()));
        }
    }

    fn output(&mut self, agent: Option<&str>, call_id: &str, bytes: &[u8]) {
        let is_source = |open: &&OpenCall| open.call.info.call_id == call_id && open.agent.as_deref() == agent;
        let Some(open) = self.calls.values().find(is_source) else { return };
        let text = String::from_utf8_lossy(bytes).into_owned();
        if !text.is_empty() {
            self.updates.push(Update::Delta { item: open.call.info.id.0.to_string(), stream: Stream::Output, text });
        }
    }
}
