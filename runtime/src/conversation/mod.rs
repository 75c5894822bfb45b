//! A session that stays open for many turns, as the app server and the terminal UI both hold one.
//!
//! It turns the embedding API's progress and questions into one ordered stream of [`News`], and decides nothing.
#![allow(missing_docs, reason = "it serves Rollbook's own front ends")]

mod item;
mod person;
mod projection;

use std::collections::VecDeque;

use rollbook_trace::Store;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{Agent, Control, Error, Input, Progress, Thread};

pub use self::item::{Body, Call, Item, Stage, Stream, Tokens, Turn, Update, Warning};
pub use self::person::{Answer, Asked, Person};
pub use self::projection::Projection;
use crate::Result;

/// What an open conversation has to tell.
pub enum News {
    Update(Update),
    /// The [`Prompt`] with this number waits for an answer.
    Asked(u64),
    /// It waits no longer, because its call is over.
    Withdrawn(u64),
    /// The work that was asked for could not begin, or could not go on.
    Failed(Error),
}

/// A question to the user that is still open.
pub struct Prompt {
    pub number: u64,
    /// The call that it is about.
    pub item: Item,
    pub asked: Asked,
}

pub struct Conversation {
    id: String,
    control: Control,
    /// A turn with this input, or with none a compaction.
    orders: UnboundedSender<Option<Input>>,
    reports: UnboundedReceiver<Report>,
    /// Dropping it closes the thread.
    keep: oneshot::Sender<()>,
    worker: JoinHandle<Result<(), Error>>,
    projection: Projection,
    news: VecDeque<News>,
    prompts: Vec<Prompt>,
    prompts_made: u64,
    busy: bool,
}

enum Report {
    Progress(Progress),
    Asked(Asked),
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
        let agent = agent.approver(Person::new(ask, takes_questions));
        let thread = match &resumed {
            Some(id) => agent.resume_thread(id).await?,
            None => agent.start_thread().await?,
        };
        let id = thread.id().to_owned();
        let control = thread.control();
        let source = store.find(&id)?;
        let (projection, past) =
            spawn_blocking(move || Projection::of(&source.read()?)).await.map_err(|_| Error::Stopped)??;
        let (orders, taken) = unbounded_channel();
        let (report, reports) = unbounded_channel();
        let (keep, closed) = oneshot::channel();
        let worker = tokio::spawn(async move {
            let mut thread = thread;
            tokio::select! {
                () = work(&mut thread, taken, asked, report, &turn_ended) => {}
                _ = closed => {}
            }
            let id = thread.id().to_owned();
            let closed = spawn_blocking(|| thread.close()).await.unwrap_or(Err(Error::Stopped));
            // Closing may have ended a turn.
            turn_ended(&id);
            closed
        });
        Ok((
            Self {
                id,
                control,
                orders,
                reports,
                keep,
                worker,
                projection,
                news: Default::default(),
                prompts: Default::default(),
                prompts_made: Default::default(),
                busy: Default::default(),
            },
            past,
        ))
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

    /// Whether work has been asked for, and its end has not been told yet.
    pub fn is_busy(&self) -> bool {
        self.busy
    }

    /// Starts a turn with this input, or with none a compaction.
    pub fn start(&mut self, input: Option<Input>) {
        self.busy = true;
        if self.orders.send(input).is_err() {
            self.news.push_back(News::Failed(Error::Stopped));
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
    pub async fn next(&mut self) -> News {
        loop {
            if let Some(news) = self.news.pop_front() {
                self.busy &= !matches!(news, News::Update(Update::TurnEnded(_)) | News::Failed(_));
                return news;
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
                        Update::ItemCompleted(ended) => {
                            self.withdraw(|prompt| prompt.item.id == ended.id);
                        }
                        Update::TurnEnded(_) => self.withdraw(|_| true),
                        _ => {}
                    }
                    self.news.push_back(News::Update(update));
                }
            }
            // A question can arrive after the interrupt that ended its call.
            Report::Asked(asked) => {
                if let Some(item) = self.projection.subject_of(&asked) {
                    self.prompts_made += 1;
                    self.prompts.push(Prompt { number: self.prompts_made, item: item.clone(), asked });
                    self.news.push_back(News::Asked(self.prompts_made));
                }
            }
            Report::Failed(error) => {
                self.withdraw(|_| true);
                self.news.push_back(News::Failed(error));
            }
        }
    }

    fn withdraw(&mut self, is_over: impl Fn(&Prompt) -> bool) {
        let over = self.prompts.extract_if(.., |prompt| is_over(prompt));
        self.news.extend(over.map(|prompt| News::Withdrawn(prompt.number)));
    }

    /// Ends the session's processes and closes its log. A turn is interrupted, unless it waits for an answer: to leave
    /// is not to answer, so that question stays open for whoever resumes the session.
    pub async fn close(mut self) -> Result<()> {
        while let Ok(report) = self.reports.try_recv() {
            self.receive(report);
        }
        if !self.prompts.is_empty() {
            self.control.abandon();
        }
        drop(self.keep);
        self.worker.await.unwrap_or(Err(Error::Stopped))
    }
}

/// Runs what is ordered. It has a task of its own because a turn borrows its thread.
async fn work(
    thread: &mut Thread,
    mut orders: UnboundedReceiver<Option<Input>>,
    mut asked: UnboundedReceiver<Asked>,
    reports: UnboundedSender<Report>,
    turn_ended: &impl Fn(&str),
) {
    let report = |report| drop(reports.send(report));
    while let Some(order) = orders.recv().await {
        let mut turn = match order {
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
                Some(asked) = asked.recv() => report(Report::Asked(asked)),
            }
        }
        if let Err(error) = turn.finish().await {
            report(Report::Failed(error));
        }
        turn_ended(thread.id());
    }
}
