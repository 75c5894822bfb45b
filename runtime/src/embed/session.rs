//! The thread that owns a session's driver. It may block on the disk, so it is not one of tokio's.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use rollbook_core::wire::Delta;
use rollbook_machine::Effect;
use rollbook_trace::event::Record;
use rollbook_trace::{CallId, InferenceId, Seq, Timestamp};
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::effects::Effects;
use super::reporter::Reporter;
use super::takeover::Takeover;
use crate::driver::{Driver, Report, World};
use crate::workspace::{PackedSnapshot, SnapshotPoint, Watcher};
use crate::{Error, Input, Progress, Result, TurnResult};

const TICK: Duration = Duration::from_millis(250);

pub(super) enum Work {
    Turn(Input),
    /// The rest of the turn that a fork inherited.
    InheritedTurn,
    Compaction,
}

pub(super) enum Message {
    Work(Work, UnboundedSender<Update>),
    Steer(Input, oneshot::Sender<bool>),
    Interrupt,
    InterruptAgent(String),
    Report(Report),
    Stop,
    Abandon,
}

pub(super) enum Update {
    Progress(Progress),
    Ended(Result<TurnResult>),
}

pub(super) struct TokioWorld {
    effects: Arc<Effects>,
    runtime: Handle,
    /// The effects that are running. Dropping a sender cancels its effect.
    running: BTreeMap<Seq, oneshot::Sender<()>>,
    reporter: Reporter,
    watcher: Option<Watcher>,
    takeover: Takeover,
    listener: Option<UnboundedSender<Update>>,
    /// Progress from between turns, such as a warning at the start. It goes to the next turn's listener.
    backlog: Vec<Progress>,
}

impl TokioWorld {
    pub(super) fn new(effects: Effects, runtime: Handle, reporter: Reporter, watcher: Option<Watcher>) -> Self {
        Self {
            effects: effects.into(),
            runtime,
            running: BTreeMap::new(),
            reporter,
            takeover: Takeover::default(),
            watcher,
            listener: None,
            backlog: Vec::new(),
        }
    }

    /// Makes the session continue its fork parent's work. A turn that is `under_way` has no start event to report.
    pub(super) fn take_over(&mut self, takeover: Takeover, under_way: bool) {
        self.takeover = takeover;
        if under_way {
            self.reporter.enter_turn();
            self.emit(Progress::Started);
        }
    }

    fn emit(&mut self, progress: Progress) {
        match &self.listener {
            Some(listener) => drop(listener.send(Update::Progress(progress))),
            None => self.backlog.push(progress),
        }
    }

    fn end(&mut self, result: Result<TurnResult>) {
        if let Some(listener) = self.listener.take() {
            let _ = listener.send(Update::Ended(result));
        }
    }
}

impl World for TokioWorld {
    fn now(&mut self) -> Timestamp {
        Timestamp::now()
    }

    fn start(&mut self, mut effect: Effect) {
        if let Some(reports) = self.takeover.answer(&effect) {
            return reports.into_iter().for_each(&self.effects.report);
        }
        if let (Effect::Run { call, job }, Some(watcher)) = (&mut effect, &mut self.watcher) {
            watcher.guard(*call, job);
        }
        let (cancel_on_drop, cancel) = oneshot::channel();
        self.running.insert(effect.id(), cancel_on_drop);
        self.runtime.spawn(self.effects.clone().perform(effect, cancel));
    }

    fn cancel(&mut self, effect: Seq) {
        self.running.remove(&effect);
    }

    fn snapshots(&mut self, point: SnapshotPoint<'_>) -> Result<Vec<PackedSnapshot>> {
        self.watcher.as_mut().map_or(Ok(Vec::new()), |watcher| watcher.at(point, &self.effects.processes))
    }

    fn committed(&mut self, record: &Record) {
        self.effects.follow(&record.event);
        self.takeover.warn_if_unused(record).map(Report::Warning).into_iter().for_each(&self.effects.report);
        let mut emitted = Vec::new();
        let result = self.reporter.follow(record, &mut |progress| emitted.push(progress));
        emitted.into_iter().for_each(|progress| self.emit(progress));
        if let Some(result) = result {
            self.effects.end_turn();
            self.end(Ok(result));
        }
    }

    fn model_progress(&mut self, inference: InferenceId, delta: Delta<'_>) {
        match delta {
            _ if !self.reporter.is_shown(inference) => {}
            Delta::Text(text) => self.emit(Progress::TextDelta(text.to_owned())),
            Delta::Reasoning(text) => self.emit(Progress::ReasoningDelta(text.to_owned())),
        }
    }

    fn call_progress(&mut self, call: CallId, bytes: &[u8]) {
        if let Some(progress) = self.reporter.output(call, bytes) {
            self.emit(progress);
        }
    }
}

/// Drives the session until it is told to stop or its log fails. Either way, none of its processes is left.
pub(super) fn serve(mut driver: Driver<TokioWorld>, messages: &Receiver<Message>) -> Result<()> {
    let result = handle_messages(&mut driver, messages);
    let world = driver.world();
    world.running.clear();
    world.effects.processes.kill_all();
    world.effects.servers.stop();
    match result {
        Err(error) if world.listener.is_some() => {
            world.end(Err(error));
            Ok(())
        }
        result => result,
    }
}

fn handle_messages(driver: &mut Driver<TokioWorld>, messages: &Receiver<Message>) -> Result<()> {
    // Work that was asked for while a turn whose caller went away is still winding down.
    let mut queued: VecDeque<(Work, UnboundedSender<Update>)> = VecDeque::new();
    loop {
        while let Some((work, listener)) = queued.pop_front_if(|_| !driver.is_busy()) {
            let world = driver.world();
            world.listener = Some(listener);
            std::mem::take(&mut world.backlog).into_iter().for_each(|progress| world.emit(progress));
            let begun = match work {
                Work::Turn(input) => driver.input(&input),
                Work::InheritedTurn => driver.proceed(),
                Work::Compaction => driver.compact(),
            };
            match begun {
                Err(refusal @ (Error::CallsPending | Error::NoTurnToTakeUp)) => driver.world().end(Err(refusal)),
                other => other?,
            }
        }
        let is_scanning = driver.world().watcher.as_ref().is_some_and(Watcher::is_scanning);
        let message = if driver.is_busy() || is_scanning {
            messages.recv_timeout(TICK)
        } else {
            messages.recv().map_err(Into::into)
        };
        match message {
            Ok(Message::Work(work, listener)) => queued.push_back((work, listener)),
            Ok(Message::Steer(input, joined)) => {
                let running = driver.is_busy() && driver.world().reporter.is_steerable();
                if running {
                    driver.input(&input)?;
                }
                let _ = joined.send(running);
            }
            Ok(Message::Interrupt) => {
                queued.retain(|(_, listener)| !listener.is_closed());
                driver.interrupt()?;
            }
            Ok(Message::InterruptAgent(name)) => driver.interrupt_agent(&name)?,
            Ok(Message::Report(mut report)) => {
                if let (Report::Finished { call, result }, Some(watcher)) = (&mut report, &mut driver.world().watcher) {
                    watcher.explain(*call, result);
                }
                driver.report(report)?;
            }
            Err(RecvTimeoutError::Timeout) => {
                driver.tick()?;
                // A large snapshot keeps the store's collector waiting until it is logged.
                if is_scanning {
                    driver.poll_snapshots()?;
                }
            }
            Ok(Message::Abandon) => return Ok(()),
            Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return driver.stop(),
        }
    }
}
