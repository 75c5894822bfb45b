//! Writing a session from a program that has its own agent loop.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rollbook_core::build;
use rollbook_core::builder::{EventWriter, RequestChain, SessionStart, ThreadBuilder};
use rollbook_core::error::{Error, Result};
use rollbook_core::log::{Log, MemoryMedium};

use crate::event::{
    CallResult, CallStatus, Decider, Event, Failure, Gap, InferenceStatus, Item, Origin, Outcome, Owner, Requester,
    Response, Role, Scope, Settings, Trigger, Usage, Verdict, Wire,
};
use crate::{
    ApprovalId, CallId, CompactionId, Context, InferenceId, Payload, Seq, Session, Store, Thread, ThreadId, Timestamp,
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
    out: CheckedLog,
    destination: Destination,
    thread: ThreadId,
    /// Calls that have no result yet.
    open: BTreeMap<CallId, ToolCall>,
    requests: RequestChain,
}

enum Destination {
    File(PathBuf),
    Memory(MemoryMedium),
}

/// A log that notices an event which names something that the session does not have.
struct CheckedLog {
    log: Log,
    /// The state so far, which is kept only for its ids and positions.
    session: Session,
    error: Option<Error>,
}

impl CheckedLog {
    fn append(&mut self, event: Event) -> Result<Seq> {
        let mut record = self.log.append(Some(Timestamp::now()), event)?;
        record.event.payloads_mut().into_iter().for_each(|payload| payload.hold(None));
        self.session.apply(&record);
        match self.session.dangling.pop() {
            Some((_, what, id)) => Err(Error::Unrecordable(format!("this session has no {what} {id}"))),
            None => Ok(record.seq),
        }
    }
}

impl EventWriter for CheckedLog {
    fn write(&mut self, event: Event) -> Seq {
        if self.error.is_some() {
            return Seq::default();
        }
        self.append(event).map_err(|error| self.error = Some(error)).unwrap_or_default()
    }
}

impl Recorder {
    /// Records to a new file.
    pub fn create(path: impl AsRef<Path>, agent: &str, model: &str) -> Result<Self> {
        let path = path.as_ref();
        Self::start(Log::create(path)?, Destination::File(path.to_owned()), new_id(), agent, model)
    }

    /// Records to a new session in `store`, where `rollbook list` finds it.
    pub fn in_store(store: &Store, agent: &str, model: &str) -> Result<Self> {
        let id = new_id();
        let log = store.create(&id)?;
        Self::start(log, Destination::File(store.find(&id)?.path().to_owned()), id, agent, model)
    }

    /// Records to memory.
    pub fn in_memory(agent: &str, model: &str) -> Result<Self> {
        let memory = MemoryMedium::default();
        Self::start(Log::new(memory.clone()), Destination::Memory(memory), new_id(), agent, model)
    }

    fn start(log: Log, destination: Destination, id: String, agent: &str, model: &str) -> Result<Self> {
        let mut out = CheckedLog { log, session: Session::default(), error: None };
        out.append(SessionStart::new(id, agent, vec![Gap::ToolSchemas]).into())?;
        let thread = ThreadBuilder::start(&mut out, None, None, None).id();
        let mut this = Self { out, destination, thread, open: BTreeMap::new(), requests: RequestChain::default() };
        this.configure(build!(Settings { model: Some(model.into()), ..Settings::default() }))?;
        Ok(this)
    }

    /// Lets `write` add events to the thread. The caller names the `turn`, since it may have several open.
    fn write<T>(
        &mut self,
        turn: Option<TurnId>,
        write: impl FnOnce(&mut ThreadBuilder, &mut CheckedLog) -> T,
    ) -> Result<T> {
        let value = write(&mut ThreadBuilder::continuing(&self.out.session, self.thread, turn), &mut self.out);
        self.out.error.take().map_or(Ok(value), Err)
    }

    fn add(&mut self, item: Item) -> Result<()> {
        self.write(None, |thread, out| thread.add_item(out, item)).map(drop)
    }

    /// Replaces the settings: the model, system prompt, folder and so on.
    pub fn configure(&mut self, settings: Settings) -> Result<()> {
        self.write(None, |thread, out| {
            thread.settings = settings;
            thread.write_settings(out);
        })
    }

    /// Adds project instructions, such as the text of AGENTS.md, to the context. They outlast compactions.
    pub fn instructions(&mut self, text: &str) -> Result<()> {
        self.add(Item::message(Role::User, Origin::Instructions, text, &[]))
    }

    /// Starts work on a user's request.
    pub fn start_turn(&mut self, prompt: &str) -> Result<TurnId> {
        let turn = self.write(None, |thread, out| thread.start_turn(out))?;
        self.user_message(prompt)?;
        Ok(turn)
    }

    /// Adds something more that the user said.
    pub fn user_message(&mut self, text: &str) -> Result<()> {
        self.add(Item::message(Role::User, Origin::User, text, &[]))
    }

    /// A request goes to the model. Readers rebuild what it carried from the items so far.
    pub fn start_inference(&mut self, turn: TurnId) -> Result<InferenceId> {
        self.write(Some(turn), |thread, out| thread.start_request(out, Owner::Turn(turn), None))
    }

    /// Like [`start_inference`](Self::start_inference), and keeps the request's exact `body`.
    /// Only what is new since the last one takes space.
    ///
    /// With `wire`, readers show the conversation that is in the body. Without, the body may have any shape.
    pub fn start_inference_with(
        &mut self,
        turn: TurnId,
        wire: Option<Wire>,
        body: impl Into<Bytes>,
    ) -> Result<InferenceId> {
        let request = self.requests.split(wire, &body.into());
        let body = Some(request.clone());
        let id = self.write(Some(turn), |thread, out| thread.start_request(out, Owner::Turn(turn), body))?;
        self.requests.stored_as(id, &request);
        Ok(id)
    }

    /// Keeps more of a response's exact bytes.
    pub fn response_bytes(&mut self, inference: InferenceId, bytes: impl Into<Bytes>) -> Result<()> {
        self.out.append(build!(Event::BytesReceived { inference, bytes: Payload::new(bytes) })).map(drop)
    }

    /// The model answered. Returns the answer's calls, in order.
    pub fn finish_inference(&mut self, inference: InferenceId, answer: Answer) -> Result<Vec<CallId>> {
        let origin = Origin::Model(inference);
        let item = |part: &Part| match part {
            Part::Call(call) => Item::call(origin, call),
            Part::Text(text) => Item::message(Role::Assistant, origin, text, &[]),
        };
        let output = answer.parts.iter().map(item).collect();
        let response = build!(Response { usage: answer.usage, output, ..Response::empty(InferenceStatus::Completed) });
        self.end_inference(inference, response)?;
        let mut calls = Vec::new();
        for part in answer.parts {
            let Part::Call(call) = part else { continue };
            let id =
                self.write(None, |thread, out| thread.request_call(out, Requester::Model(inference), (&call).into()))?;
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
        self.write(None, |thread, out| thread.finish_request(out, inference, response, None))
    }

    /// A call needs a person's consent.
    pub fn request_approval(&mut self, call: CallId, reason: &str) -> Result<ApprovalId> {
        self.out.append(build!(Event::ApprovalRequested { call, reason: reason.into(), grant: None })).map(ApprovalId)
    }

    /// The person answered. After a refusal, give the call a result with the status [`CallStatus::Denied`].
    pub fn resolve_approval(&mut self, approval: ApprovalId, verdict: Verdict) -> Result<()> {
        let resolved =
            build!(Event::ApprovalResolved { approval, verdict, by: Decider::User, scope: Scope::Once, reason: None });
        self.out.append(resolved).map(drop)
    }

    /// A tool is about to run. Once this returns, the log will say so even after a crash.
    pub fn start_call(&mut self, call: CallId) -> Result<()> {
        self.write(None, |thread, out| thread.start_call(out, call))?;
        self.out.log.sync()
    }

    /// A call ended, and its output joins the context. A call that ran need not have been started.
    pub fn finish_call(&mut self, call: CallId, result: CallResult) -> Result<()> {
        let ran = matches!(result.status, CallStatus::Succeeded | CallStatus::Failed);
        if ran && self.out.session.calls.get(&call).is_some_and(|call| call.start.is_none()) {
            self.write(None, |thread, out| thread.start_call(out, call))?;
        }
        let images: Vec<_> = result.images.iter().map(Payload::held_text).collect();
        let item = self.open.remove(&call).map(|asked| Item::result(call, &asked, &result.output.held_text(), &images));
        self.write(None, |thread, out| thread.finish_call(out, call, result))?;
        item.map_or(Ok(()), |item| self.add(item))
    }

    /// The context was replaced by the project instructions, its last `keep_last` other items, and `summary`.
    pub fn compact(&mut self, summary: &str, keep_last: usize) -> Result<CompactionId> {
        let session = &self.out.session;
        let keep = session.threads.get(&self.thread).map(|thread| kept_items(thread, keep_last)).unwrap_or_default();
        self.write(session.running_turn(self.thread), |thread, out| {
            let compaction = thread.start_compaction(out, Trigger::Unknown);
            thread.finish_compaction(out, keep, vec![Item::message(Role::User, Origin::Summary, summary, &[])]);
            compaction
        })
    }

    /// A turn ended.
    pub fn end_turn(&mut self, turn: TurnId, outcome: Outcome) -> Result<()> {
        self.write(Some(turn), |thread, out| thread.end_turn(out, outcome, None))?;
        self.out.log.sync()
    }

    /// A turn failed for this reason.
    pub fn fail_turn(&mut self, turn: TurnId, error: Failure) -> Result<()> {
        self.write(Some(turn), |thread, out| thread.end_turn(out, Outcome::Failed, Some(error)))?;
        self.out.log.sync()
    }

    /// Closes the log, and reads it back.
    pub fn finish(mut self) -> Result<Trace> {
        self.out.append(build!(Event::SessionStopped {}))?;
        self.out.log.sync()?;
        drop(self.out);
        match self.destination {
            Destination::File(path) => Trace::open(path),
            Destination::Memory(memory) => Trace::from_bytes("memory", memory.contents()),
        }
    }
}

/// The project's instructions in the context of `thread`, and its last `keep_last` other items.
fn kept_items(thread: &Thread, keep_last: usize) -> Vec<std::ops::Range<u32>> {
    let is_instructions = |at: &usize| thread.items[*at].item.origin == Origin::Instructions;
    let others = thread.context.positions().filter(|at| !is_instructions(at)).count();
    let mut dropped = 0..others.saturating_sub(keep_last);
    let kept = thread.context.positions().filter(|at| is_instructions(at) || dropped.next().is_none());
    Context::ranges(kept.map(|at| at as u32))
}

fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
