//! A session that stays open for many turns, as the app server and the terminal UI both hold one.
//!
//! It turns the embedding API's progress and questions into one stream of [`Notification`]s, and decides nothing.
#![allow(missing_docs, reason = "it serves Rollbook's own front ends")]

mod approver;
mod item;
mod projection;

use std::collections::VecDeque;

use rollbook_trace::Store;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{Agent, Control, Error, Input, Progress, Result, Thread};

pub use self::approver::{Answer, ChannelApprover, UserRequest};
pub use self::item::{Body, Call, Item, Stage, Stream, Tokens, Turn, Update, Warning};
pub use self::projection::Projection;

/// What an open conversation reports to its front end.
pub enum Notification {
    Update(Update),
    /// The [`Prompt`] with this number waits for an answer.
    PromptOpened(u64),
    /// The prompt with this number no longer needs an answer, because its call is over.
    PromptWithdrawn(u64),
    /// The work that was asked for could not begin, or could not go on.
    Failed(Error),
}

/// A question to the user that is still open.
pub struct Prompt {
    pub number: u64,
    /// The call that it is about.
    pub item: Item,
    pub asked: UserRequest,
}

pub struct Conversation {
    id: String,
    control: Control,
    /// Requests to the worker: `Some` starts a turn with that input, and `None` starts a compaction.
    requests: UnboundedSender<Option<Input>>,
    reports: UnboundedReceiver<Report>,
    /// Dropping it closes the thread.
    close_on_drop: oneshot::Sender<()>,
    worker: JoinHandle<Result<(), Error>>,
    projection: Projection,
    pending: VecDeque<Notification>,
    prompts: Vec<Prompt>,
    prompt_count: u64,
    busy: bool,
}

enum Report {
    Progress(Progress),
    UserRequest(UserRequest),
    Failed(Error),
}

impl Conversation {
    /// Starts a session in `store`, or resumes one. Also returns all that its log holds so far.
    ///
    /// `turn_ended` is given the session's id whenever a turn may have ended.
    pub async fn open(
        agent: Agent,
        store: Store,
        resumed: Option<String>,
        takes_questions: bool,
        turn_ended: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<(Self, Vec<Update>)> {
        let (ask, asked) = unbounded_channel();
        let agent = agent.approver(ChannelApprover::new(ask, takes_questions));
        let mut thread = match &resumed {
            Some(id) => agent.resume_thread(id).await?,
            None => agent.start_thread().await?,
        };
        let id = thread.id().to_owned();
        let control = thread.control();
        let source = store.find(&id)?;
        let (projection, past) =
            spawn_blocking(move || Projection::of(&source.read()?)).await.map_err(|_| Error::Stopped)??;
        let (requests, request_receiver) = unbounded_channel();
        let (report, reports) = unbounded_channel();
        let (close_on_drop, closed) = oneshot::channel();
        let worker = tokio::spawn(async move {
            tokio::select! {
                () = run_worker(&mut thread, request_receiver, asked, report, &turn_ended) => {}
                _ = closed => {}
            }
            let id = thread.id().to_owned();
            let closed = spawn_blocking(|| thread.close()).await.unwrap_or(Err(Error::Stopped));
            // Closing may have ended a turn.
            turn_ended(&id);
            closed
        });
        let conversation = Self {
            id,
            control,
            requests,
            reports,
            close_on_drop,
            worker,
            projection,
            pending: VecDeque::new(),
            prompts: Vec::new(),
            prompt_count: 0,
            busy: false,
        };
        Ok((conversation, past))
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn projection(&self) -> &Projection {
        &self.projection
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Whether a turn or a compaction has been started, and [`Conversation::next`] has not returned its end yet.
    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// Starts a turn with this input, or with none a compaction.
    pub fn start(&mut self, input: Option<Input>) {
        self.busy = true;
        if self.requests.send(input).is_err() {
            self.pending.push_back(Notification::Failed(Error::Stopped));
        }
    }

    /// The open questions, the oldest first.
    pub fn prompts(&self) -> &[Prompt] {
        &self.prompts
    }

    pub fn prompt(&self, number: u64) -> Option<&Prompt> {
        self.prompts.iter().find(|prompt| prompt.number == number)
    }

    pub fn answer(&mut self, number: u64, answer: Answer) {
        if let Some(prompt) = self.prompts.extract_if(.., |prompt| prompt.number == number).next() {
            prompt.asked.answer(answer);
        }
    }

    /// The next thing that happens. It is safe to cancel.
    pub async fn next(&mut self) -> Notification {
        loop {
            if let Some(next) = self.pending.pop_front() {
                self.busy &= !matches!(next, Notification::Update(Update::TurnEnded(_)) | Notification::Failed(_));
                return next;
            }
            match self.reports.recv().await {
                Some(report) => self.receive(report),
                None => std::future::pending().await,
            }
        }
    }

    fn receive(&mut self, report: Report) {
        match report {
            Report::Progress(progress) => {
                for update in self.projection.follow(progress) {
                    match &update {
                        Update::ItemCompleted(ended) => self.withdraw(|prompt| prompt.item.id == ended.id),
                        Update::TurnEnded(_) => self.withdraw(|_| true),
                        _ => {}
                    }
                    self.pending.push_back(Notification::Update(update));
                }
            }
            // A question can arrive after the interrupt that ended its call.
            Report::UserRequest(asked) => {
                if let Some(item) = self.projection.subject_of(&asked) {
                    self.prompt_count += 1;
                    self.prompts.push(Prompt { number: self.prompt_count, item: item.clone(), asked });
                    self.pending.push_back(Notification::PromptOpened(self.prompt_count));
                }
            }
            Report::Failed(error) => {
                self.withdraw(|_| true);
                self.pending.push_back(Notification::Failed(error));
            }
        }
    }

    fn withdraw(&mut self, is_over: impl Fn(&Prompt) -> bool) {
        let over = self.prompts.extract_if(.., |prompt| is_over(prompt));
        self.pending.extend(over.map(|prompt| Notification::PromptWithdrawn(prompt.number)));
    }

    /// Ends the session's processes and closes its log. A running turn is interrupted, unless it waits for an answer.
    /// Leaving is not an answer, so that question stays open for whoever resumes the session.
    pub async fn close(mut self) -> Result<()> {
        while let Ok(report) = self.reports.try_recv() {
            self.receive(report);
        }
        if !self.prompts.is_empty() {
            self.control.abandon();
        }
        drop(self.close_on_drop);
        self.worker.await.unwrap_or(Err(Error::Stopped))
    }
}

/// Runs each requested turn or compaction. It has a task of its own because a turn borrows its thread.
async fn run_worker(
    thread: &mut Thread,
    mut requests: UnboundedReceiver<Option<Input>>,
    mut asked: UnboundedReceiver<UserRequest>,
    reports: UnboundedSender<Report>,
    turn_ended: &impl Fn(&str),
) {
    let report = |report| drop(reports.send(report));
    while let Some(request) = requests.recv().await {
        let mut turn = match request {
            Some(input) => thread.run_streamed(input),
            None => thread.compact(),
        };
        loop {
            // Progress comes first, so that a question follows what led to it.
            tokio::select! {
                biased;
                progress = turn.next() => match progress {
                    Some(progress) => report(Report::Progress(progress)),
                    None => break,
                },
                Some(asked) = asked.recv() => report(Report::UserRequest(asked)),
            }
        }
        if let Err(error) = turn.finish().await {
            report(Report::Failed(error));
        }
        turn_ended(thread.id());
    }
}
