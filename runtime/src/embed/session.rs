//! The thread that owns a session's driver. It may block on the disk, so it is not one of tokio's.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use rollbook_core::wire::Delta;
use rollbook_machine::Effect;
use rollbook_trace::event::Record;
use rollbook_trace::{CallId, InferenceId, Seq, Timestamp};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::effects::Effects;
use super::narrator::Narrator;
use super::takeover::Takeover;
use crate::driver::{Driver, Report, World};
use crate::workspace::{Moment, Taken, Watcher};
use crate::{Error, Input, Progress, Result, TurnResult};

const TICK: Duration = Duration::from_millis(250);

pub(super) enum Work {
    Turn(Input),
    /// What is left of the turn that a fork inherited.
    Rest,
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

pub(super) struct Live {
    effects: Arc<Effects>,
    runtime: tokio::runtime::Handle,
    /// Dropping one cancels its effect.
    running: BTreeMap<Seq, oneshot::Sender<()>>,
    narrator: Narrator,
    watcher: Option<Watcher>,
    takeover: Takeover,
    audience: Option<UnboundedSender<Update>>,
    /// What happened between turns, such as a warning at the start. The next turn's caller is told.
    untold: Vec<Progress>,
}

impl Live {
    pub(super) fn new(
        effects: Effects,
        runtime: tokio::runtime::Handle,
        narrator: Narrator,
        watcher: Option<Watcher>,
    ) -> Self {
        Self {
            effects: effects.into(),
            runtime,
            running: BTreeMap::new(),
            narrator,
            takeover: Takeover::default(),
            watcher,
            audience: None,
            untold: Vec::new(),
        }
    }

    /// The session is a fork that goes on with its parent's work. A turn that is `under_way` has no start of its own.
    pub(super) fn take_over(&mut self, takeover: Takeover, under_way: bool) {
        self.takeover = takeover;
        if under_way {
            self.narrator.enter_turn();
            self.tell(Progress::Started);
        }
    }

    fn tell(&mut self, progress: Progress) {
        match &self.audience {
            Some(audience) => drop(audience.send(Update::Progress(progress))),
            None => self.untold.push(progress),
        }
    }

    fn end(&mut self, result: Result<TurnResult>) {
        if let Some(audience) = self.audience.take() {
            let _ = audience.send(Update::Ended(result));
        }
    }
}

impl World for Live {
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
        let (keep, cancel) = oneshot::channel();
        self.running.insert(effect.id(), keep);
        self.runtime.spawn(self.effects.clone().perform(effect, cancel));
    }

    fn cancel(&mut self, effect: Seq) {
        self.running.remove(&effect);
    }

    fn snapshots(&mut self, moment: Moment<'_>) -> Result<Vec<Taken>> {
        self.watcher.as_mut().map_or(Ok(Vec::new()), |watcher| watcher.at(moment, &self.effects.processes))
    }

    fn committed(&mut self, record: &Record) {
        self.effects.follow(&record.event);
        self.takeover.missed(record).map(Report::Warning).into_iter().for_each(&self.effects.report);
        let mut news = Vec::new();
        let result = self.narrator.follow(record, &mut |progress| news.push(progress));
        news.into_iter().for_each(|progress| self.tell(progress));
        if let Some(result) = result {
            self.effects.end_turn();
            self.end(Ok(result));
        }
    }

    fn model_progress(&mut self, inference: InferenceId, delta: Delta<'_>) {
        match delta {
            _ if !self.narrator.is_heard(inference) => {}
            Delta::Text(text) => self.tell(Progress::TextDelta(text.to_owned())),
            Delta::Reasoning(text) => self.tell(Progress::ReasoningDelta(text.to_owned())),
        }
    }

    fn call_progress(&mut self, call: CallId, bytes: &[u8]) {
        if let Some(progress) = self.narrator.output(call, bytes) {
            self.tell(progress);
        }
    }
}

/// Drives the session until it is told to stop or its log fails. Either way, none of its processes is left.
pub(super) fn serve(mut driver: Driver<Live>, messages: &Receiver<Message>) -> Result<()> {
    let result = pump(&mut driver, messages);
    let world = driver.world();
    world.running.clear();
    world.effects.processes.kill_all();
    world.effects.servers.stop();
    match result {
        Err(error) if world.audience.is_some() => {
            world.end(Err(error));
            Ok(())
        }
        result => result,
    }
}

fn pump(driver: &mut Driver<Live>, messages: &Receiver<Message>) -> Result<()> {
    // Work that was asked for while a turn whose caller went away is still winding down.
    let mut queued: VecDeque<(Work, UnboundedSender<Update>)> = VecDeque::new();
    loop {
        while let Some((work, audience)) = queued.pop_front_if(|_| !driver.is_busy()) {
            let world = driver.world();
            world.audience = Some(audience);
            std::mem::take(&mut world.untold).into_iter().for_each(|progress| world.tell(progress));
            let begun = match work {
                Work::Turn(input) => driver.input(&input),
                Work::Rest => driver.proceed(),
                Work::Compaction => driver.compact(),
            };
            match begun {
                Err(refusal @ (Error::CallsPending | Error::NoTurnToTakeUp)) => driver.world().end(Err(refusal)),
                other => other?,
            }
        }
        let message = if driver.is_busy() { messages.recv_timeout(TICK) } else { messages.recv().map_err(Into::into) };
        match message {
            Ok(Message::Work(work, audience)) => queued.push_back((work, audience)),
            Ok(Message::Steer(input, joined)) => {
                let running = driver.is_busy() && driver.world().narrator.is_steerable();
                if running {
                    driver.input(&input)?;
                }
                let _ = joined.send(running);
            }
            Ok(Message::Interrupt) => {
                queued.retain(|(_, audience)| !audience.is_closed());
                driver.interrupt()?;
            }
            Ok(Message::InterruptAgent(name)) => driver.interrupt_agent(&name)?,
            Ok(Message::Report(mut report)) => {
                if let (Report::Finished { call, result }, Some(watcher)) = (&mut report, &mut driver.world().watcher) {
                    watcher.explain(*call, result);
                }
                driver.report(report)?;
            }
            Err(RecvTimeoutError::Timeout) => driver.tick()?,
            Ok(Message::Abandon) => return Ok(()),
            Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return driver.stop(),
        }
    }
}
