//! A conversation that a program holds with the agent.

use std::sync::mpsc::Sender;
use std::thread::JoinHandle;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;

use super::session::{Message, Update, Work};
use crate::{Error, Input, Progress, Result, TurnResult};

/// A session that is open for writing. Dropping it interrupts its turn, ends its processes and closes its log.
#[derive(Debug)]
pub struct Thread {
    pub(super) id: String,
    pub(super) control: Control,
    pub(super) driver: Option<JoinHandle<Result<()>>>,
}

impl Thread {
    /// The session's id, by which it is resumed and read.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Runs one turn to its end.
    ///
    /// # Errors
    /// If the log cannot be written. A turn that fails or is interrupted is a result, not an error.
    pub async fn run(&mut self, input: impl Into<Input>) -> Result<TurnResult> {
        self.run_streamed(input).finish().await
    }

    /// Starts one turn, whose progress can be followed.
    pub fn run_streamed(&mut self, input: impl Into<Input>) -> Turn<'_> {
        self.work(Work::Turn(input.into()))
    }

    /// Goes on with the turn that a fork was cut in, adding no message. It fails if this thread is no such fork.
    pub fn proceed(&mut self) -> Turn<'_> {
        self.work(Work::InheritedTurn)
    }

    /// Starts to replace the context by a summary, now and whatever its size.
    pub fn compact(&mut self) -> Turn<'_> {
        self.work(Work::Compaction)
    }

    fn work(&mut self, work: Work) -> Turn<'_> {
        let (listener, updates) = unbounded_channel();
        // If the session has stopped, the channel closes with the message, and the turn says so.
        let _ = self.control.0.send(Message::Work(work, listener));
        Turn { control: &self.control, updates, result: None, over: false }
    }

    /// A handle with which another task can steer or interrupt this thread's turns.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Does what dropping does, and reports whether the log was closed in good order.
    ///
    /// # Errors
    /// If it could not be written.
    pub fn close(mut self) -> Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> Result<()> {
        let _ = self.control.0.send(Message::Stop);
        self.driver.take().map_or(Ok(()), |driver| driver.join().unwrap_or(Err(Error::Stopped)))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::warn!(%error, "the session was not closed in good order");
        }
    }
}

/// A turn that is running. Dropping it before its end interrupts it.
#[must_use = "dropping a turn interrupts it"]
pub struct Turn<'a> {
    control: &'a Control,
    updates: UnboundedReceiver<Update>,
    result: Option<Result<TurnResult>>,
    over: bool,
}

impl Turn<'_> {
    /// The next thing that happens, or `None` once the turn has ended. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Progress> {
        match self.updates.recv().await {
            Some(Update::Progress(progress)) => return Some(progress),
            Some(Update::Ended(result)) => self.result = Some(result),
            None => {}
        }
        self.over = true;
        None
    }

    /// Waits for the end.
    ///
    /// # Errors
    /// If the log cannot be written. A turn that fails or is interrupted is a result, not an error.
    pub async fn finish(mut self) -> Result<TurnResult> {
        while self.next().await.is_some() {}
        self.result.take().unwrap_or(Err(Error::Stopped))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if !self.over {
            self.updates.close();
            self.control.interrupt();
        }
    }
}

/// Steers and interrupts a thread's turns, from any task.
#[derive(Debug, Clone)]
pub struct Control(pub(super) Sender<Message>);

impl Control {
    /// Adds a message to the turn that is running. The model sees it in its next request.
    ///
    /// Returns `false`, having recorded nothing, if no turn is running or it is being interrupted.
    pub async fn steer(&self, input: impl Into<Input>) -> bool {
        let (joined, answer) = oneshot::channel();
        let _ = self.0.send(Message::Steer(input.into(), joined));
        answer.await.unwrap_or(false)
    }

    /// Stops the turn that is running, if there is one: its request is cancelled, and its commands and sub-agents
    /// are ended.
    pub fn interrupt(&self) {
        let _ = self.0.send(Message::Interrupt);
    }

    /// Stops the work of one sub-agent. Its parent is told, and goes on.
    pub fn interrupt_agent(&self, name: impl Into<String>) {
        let _ = self.0.send(Message::InterruptAgent(name.into()));
    }

    /// Stops the thread and its processes without recording anything more, as if this process had died. The turn stays
    /// unfinished, and an approval that it waited for is asked for again after a resume.
    pub fn abandon(&self) {
        let _ = self.0.send(Message::Abandon);
    }
}
