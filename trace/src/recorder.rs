//! Writing a session from a program that has its own agent loop.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rollbook_core::build;
use rollbook_core::error::{Error, Result};
use rollbook_core::log::{Log, MemoryMedium};
use rollbook_core::wire::{Request, Wire};

use crate::event::{
    CallKind, CallResult, CallStatus, Decider, Event, Failure, Gap, InferenceStatus, Item, Origin, Outcome, Owner,
    Requester, Response, Role, Scope, Settings, Trigger, Usage, Verdict,
};
use crate::{
    ApprovalId, CallId, CompactionId, Context, InferenceId, Payload, Seq, Session, Store, ThreadId, Timestamp,
    ToolCall, Trace, TurnId,
};

/// What the model said in one response, in order.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Answer {
    parts: Vec<Part>,
    usage: Option<Usage>,
}

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    Call(ToolCall),
}

impl Answer {
    /// An answer with nothing in it yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a message.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.parts.push(Part::Text(text.into()));
        self
    }

    /// Adds a tool call, with its arguments as JSON text.
    pub fn call(mut self, call_id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        self.parts.push(Part::Call(ToolCall::new(call_id, name, arguments)));
        self
    }

    /// Says what the response cost.
    pub fn usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }
}

/// Writes a session that every reading command understands. It needs no async runtime.
///
/// Each event is visible to readers at once. It is durable once [`start_call`](Self::start_call),
/// [`end_turn`](Self::end_turn) or [`finish`](Self::finish) has returned. The recorder writes what it is told,
/// mistakes included, since finding those is the work of [`check`](crate::check).
///
/// # Errors
/// Every method fails if the log cannot be written, or if it is given an id from another recorder.
pub struct Recorder {
    log: Log,
    kept: Kept,
    session: Session,
    thread: ThreadId,
    /// Calls that have no result yet.
    open: BTreeMap<CallId, ToolCall>,
    /// The last request whose bytes were given, and its pieces.
    sent: Option<(InferenceId, Vec<Payload>)>,
}

enum Kept {
    File(PathBuf),
    Memory(MemoryMedium),
}

impl Recorder {
    /// Records to a new file.
    pub fn create(path: impl AsRef<Path>, agent: &str, model: &str) -> Result<Self> {
        let path = path.as_ref();
        Self::start(Log::create(path)?, Kept::File(path.to_owned()), new_id(), agent, model)
    }

    /// Records to a new session in `store`, where `rollbook list` finds it.
    pub fn in_store(store: &Store, agent: &str, model: &str) -> Result<Self> {
        let id = new_id();
        let log = store.create(&id)?;
        Self::start(log, Kept::File(store.find(&id)?.path().to_owned()), id, agent, model)
    }

    /// Records to memory.
    pub fn in_memory(agent: &str, model: &str) -> Result<Self> {
        let memory = MemoryMedium::default();
        Self::start(Log::new(memory.clone()), Kept::Memory(memory), new_id(), agent, model)
    }

    fn start(log: Log, kept: Kept, id: String, agent: &str, model: &str) -> Result<Self> {
        let mut this = Self {
            log,
            kept,
            session: Session::default(),
            thread: ThreadId::default(),
            open: BTreeMap::new(),
            sent: None,
        };
        let not_recorded = vec![Gap::ToolSchemas];
        this.append(build!(Event::SessionStarted {
            id,
            agent: agent.into(),
            version: String::new(),
            behaviour: None,
            forked_from: None,
            not_recorded,
        }))?;
        this.thread =
            ThreadId(this.append(build!(Event::ThreadStarted { name: None, parent: None, spawned_by: None }))?);
        this.configure(build!(Settings { model: Some(model.into()), ..Settings::default() }))?;
        Ok(this)
    }

    fn append(&mut self, event: Event) -> Result<Seq> {
        let mut record = self.log.append(Some(Timestamp::now()), event)?;
        // The state is kept only for its ids and positions.
        record.event.payloads_mut().into_iter().for_each(|payload| payload.hold(None));
        self.session.apply(&record);
        match self.session.dangling.pop() {
            Some((_, what, id)) => Err(Error::Unrecordable(format!("this session has no {what} {id}"))),
            None => Ok(record.seq),
        }
    }

    fn add(&mut self, item: Item) -> Result<()> {
        self.append(build!(Event::ItemAdded { thread: self.thread, item })).map(drop)
    }

    /// Replaces the settings: the model, system prompt, folder and so on.
    pub fn configure(&mut self, settings: Settings) -> Result<()> {
        self.append(build!(Event::Configured { thread: self.thread, settings: settings.into() })).map(drop)
    }

    /// Adds project instructions, such as the text of AGENTS.md, to the context. They outlast compactions.
    pub fn instructions(&mut self, text: &str) -> Result<()> {
        self.add(Item::message(Role::User, Origin::Instructions, text, &[]))
    }

    /// Starts work on a user's request.
    pub fn start_turn(&mut self, prompt: &str) -> Result<TurnId> {
        let turn = TurnId(self.append(build!(Event::TurnStarted { thread: self.thread }))?);
        self.user_message(prompt)?;
        Ok(turn)
    }

    /// Adds something more that the user said.
    pub fn user_message(&mut self, text: &str) -> Result<()> {
        self.add(Item::message(Role::User, Origin::User, text, &[]))
    }

    /// A request goes to the model. Readers rebuild what it carried from the items so far.
    pub fn start_inference(&mut self, turn: TurnId) -> Result<InferenceId> {
        self.infer(turn, None)
    }

    /// The same, keeping the request's exact `body`. Only what is new since the last one takes space.
    ///
    /// With `wire`, readers show the conversation that is in the body. Without, the body may have any shape.
    pub fn start_inference_with(
        &mut self,
        turn: TurnId,
        wire: Option<Wire>,
        body: impl Into<Bytes>,
    ) -> Result<InferenceId> {
        let request =
            Request::split(wire, &body.into(), self.sent.as_ref().map(|(id, pieces)| (*id, pieces.as_slice())));
        let id = self.infer(turn, Some(request.clone().into()))?;
        let mut pieces = self.sent.take().map(|(_, pieces)| pieces).unwrap_or_default();
        self.sent = request.apply(&mut pieces).map(|_| (id, pieces));
        Ok(id)
    }

    fn infer(&mut self, turn: TurnId, request: Option<Box<Request>>) -> Result<InferenceId> {
        let failed =
            self.session.inferences.values().next_back().filter(|last| last.turn == Some(turn) && last.error.is_some());
        let attempt = failed.map_or(1, |last| last.attempt + 1);
        self.append(build!(Event::InferenceStarted { owner: Owner::Turn(turn), attempt, request })).map(InferenceId)
    }

    /// Keeps more of a response's exact bytes.
    pub fn response_bytes(&mut self, inference: InferenceId, bytes: impl Into<Bytes>) -> Result<()> {
        self.append(build!(Event::BytesReceived { inference, bytes: Payload::new(bytes) })).map(drop)
    }

    /// The model answered. Returns the answer's calls, in order.
    pub fn finish_inference(&mut self, inference: InferenceId, answer: Answer) -> Result<Vec<CallId>> {
        let origin = Origin::Model(inference);
        let item = |part: &Part| match part {
            Part::Call(call) => Item::call(origin, call),
            Part::Text(text) => Item::message(Role::Assistant, origin, text, &[]),
        };
        let output = answer.parts.iter().map(item).collect();
        self.end_inference(
            inference,
            build!(Response { usage: answer.usage, output, ..Response::empty(InferenceStatus::Completed) }),
        )?;
        let mut calls = Vec::new();
        for part in answer.parts {
            let Part::Call(call) = part else { continue };
            let id = CallId(self.append(Event::call_requested(Requester::Model(inference), CallKind::Tool, &call))?);
            self.open.insert(id, call);
            calls.push(id);
        }
        Ok(calls)
    }

    /// The request failed. The turn's next request counts as another attempt.
    pub fn fail_inference(&mut self, inference: InferenceId, error: Failure) -> Result<()> {
        self.end_inference(inference, Response::failed(error))
    }

    fn end_inference(&mut self, inference: InferenceId, response: Response) -> Result<()> {
        self.append(build!(Event::InferenceFinished { inference, response: response.into(), exchange: None })).map(drop)
    }

    /// A call needs a person's consent.
    pub fn request_approval(&mut self, call: CallId, reason: &str) -> Result<ApprovalId> {
        self.append(build!(Event::ApprovalRequested { call, reason: reason.into(), grant: None })).map(ApprovalId)
    }

    /// The person answered. After a refusal, give the call a result with the status [`CallStatus::Denied`].
    pub fn resolve_approval(&mut self, approval: ApprovalId, verdict: Verdict) -> Result<()> {
        self.append(build!(Event::ApprovalResolved {
            approval,
            verdict,
            by: Decider::User,
            scope: Scope::Once,
            reason: None
        }))
        .map(drop)
    }

    /// A tool is about to run. Once this returns, the log will say so even after a crash.
    pub fn start_call(&mut self, call: CallId) -> Result<()> {
        self.append(build!(Event::CallStarted { call, access: None, grant: None }))?;
        self.log.sync()
    }

    /// A call ended, and its output joins the context. A call that ran need not have been started.
    pub fn finish_call(&mut self, call: CallId, result: CallResult) -> Result<()> {
        let ran = matches!(result.status, CallStatus::Succeeded | CallStatus::Failed);
        if ran && self.session.calls.get(&call).is_some_and(|call| call.start.is_none()) {
            self.append(build!(Event::CallStarted { call, access: None, grant: None }))?;
        }
        let images: Vec<_> = result.images.iter().map(Payload::held_text).collect();
        let item = self.open.remove(&call).map(|asked| Item::result(call, &asked, &result.output.held_text(), &images));
        self.append(build!(Event::CallFinished { call, result: result.into() }))?;
        item.map_or(Ok(()), |item| self.add(item))
    }

    /// The context was replaced by the project instructions, its last `keep_last` other items, and `summary`.
    pub fn compact(&mut self, summary: &str, keep_last: usize) -> Result<CompactionId> {
        let (turn, keep) = self.session.threads.get(&self.thread).map_or((None, Vec::new()), |thread| {
            let lasting = |at: usize| thread.items[at].item.origin == Origin::Instructions;
            let others = thread.context.positions().filter(|at| !lasting(*at)).count();
            let mut passed = 0;
            let stays = |at: &usize| {
                passed += usize::from(!lasting(*at));
                lasting(*at) || passed > others.saturating_sub(keep_last)
            };
            let running =
                thread.turn.filter(|turn| self.session.turns.get(turn).is_some_and(|turn| turn.life.end.is_none()));
            (running, Context::ranges(thread.context.positions().filter(stays).map(|at| at as u32)))
        });
        let compaction = CompactionId(self.append(build!(Event::CompactionStarted {
            thread: self.thread,
            turn,
            trigger: Trigger::Unknown,
        }))?);
        let summary = vec![Item::message(Role::User, Origin::Summary, summary, &[])];
        self.append(build!(Event::CompactionFinished { compaction, keep, summary, error: None }))?;
        Ok(compaction)
    }

    /// A turn ended.
    pub fn end_turn(&mut self, turn: TurnId, outcome: Outcome) -> Result<()> {
        self.append(build!(Event::TurnEnded { turn, outcome, error: None }))?;
        self.log.sync()
    }

    /// A turn failed for this reason.
    pub fn fail_turn(&mut self, turn: TurnId, error: Failure) -> Result<()> {
        self.append(build!(Event::TurnEnded { turn, outcome: Outcome::Failed, error: Some(error) }))?;
        self.log.sync()
    }

    /// Closes the log, and reads it back.
    pub fn finish(mut self) -> Result<Trace> {
        self.append(build!(Event::SessionStopped {}))?;
        self.log.sync()?;
        drop(self.log);
        match self.kept {
            Kept::File(path) => Trace::open(path),
            Kept::Memory(memory) => Trace::from_bytes("memory", memory.contents()),
        }
    }
}

fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
