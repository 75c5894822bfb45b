//! One history: up to four processes that write a session in turn, and what ends each.

use fastrand::Rng;
use rollbook_core::log::Log;
use rollbook_replay::fork::{self, Change, Fork};
use rollbook_runtime::driver::{Driver, Report, World};
use rollbook_runtime::{Error, Secrets};
use rollbook_trace::event::Event;
use rollbook_trace::{Seq, Store, Timestamp, Trace};

use super::disk::Disk;
use super::ledger::Ledger;
use super::oracles::{self, Judged};
use super::setups::{Kind, Part};
use super::world::Simulated;
use super::{Bug, History, Options, Oracle, bugs, reached};

/// A session that has not ended after this many steps never will.
const MAX_STEPS: u32 = 20_000;

pub(super) struct Lives {
    rng: Rng,
    options: Options,
    disk: Disk,
    ledger: Ledger,
    part: Part,
}

impl Lives {
    pub(super) fn new(seed: u64, options: Options) -> Self {
        let mut rng = Rng::with_seed(seed);
        let part = Part::draw(Kind::draw(&mut rng), &mut rng, options.bug);
        Self { rng, options, disk: Disk::new(options.bug), ledger: Ledger::default(), part }
    }

    pub(super) fn log(&self) -> Vec<u8> {
        self.disk.contents()
    }

    pub(super) fn run(&mut self) -> Judged<History> {
        let mut past = None;
        for left in (0..self.rng.u32(1..5)).rev() {
            let mut takes_over = false;
            if let Some(trace) = &mut past {
                takes_over = self.meanwhile(trace)?;
            }
            let dies = left > 0 && self.rng.u8(0..8) > 0;
            self.process(past.as_ref(), takes_over, dies)?;
            past = self.disk.recover()?;
            oracles::kept(past.as_ref(), &self.ledger)?;
            match &past {
                None => self.ledger.note("crash before the first event"),
                Some(trace) if !trace.flaws().is_empty() => self.ledger.note("torn tail"),
                Some(_) => {}
            }
        }
        let trace = past.ok_or((Oracle::Kept, "nothing was written".into()))?;
        let trace = self.options.bug.and_then(|bug| bugs::forge(&trace, bug)).unwrap_or(trace);
        oracles::judge(&trace, &self.ledger, self.part.kind, &mut self.rng)?;
        oracles::settled(&trace)?;
        let mut reached = reached::in_log(&trace);
        reached.extend(self.ledger.reached.iter().map(|what| what.to_string()));
        reached.insert(self.part.kind.name().into());
        Ok(History { trace, reached, states: std::mem::take(&mut self.ledger.states) })
    }

    /// What happens between two processes. Says whether `trace` is now a fork with a turn to take over.
    fn meanwhile(&mut self, trace: &mut Trace) -> Judged<bool> {
        let forks = self.part.kind == Kind::Ordinary && self.rng.u8(0..4) == 0;
        // The last log holds this one, so replaying that replays this. A fork leaves the end of its parent behind.
        if forks {
            oracles::judge(trace, &self.ledger, self.part.kind, &mut self.rng)?;
        } else if self.rng.u8(0..3) == 0 {
            oracles::checks(trace)?;
        }
        if self.rng.u8(0..3) == 0 {
            let mut new = Part::draw(self.part.kind, &mut self.rng, self.options.bug);
            if self.options.bug == Some(Bug::StaleMemory) {
                new.setup = self.part.setup.clone();
            }
            self.part = new;
        }
        self.ledger.folder.change(&mut self.rng);
        if forks { self.fork(trace) } else { Ok(false) }
    }

    /// Puts a fork at any event in the place of `trace`.
    fn fork(&mut self, trace: &mut Trace) -> Judged<bool> {
        let event = trace.records()[self.rng.usize(..trace.records().len())].seq;
        let mut change = Change::default();
        change.prompt = self.rng.bool();
        let fork = match if self.rng.u8(0..5) == 0 { Fork::at_end(trace) } else { Fork::at(trace, event, &change) } {
            Err(fork::Error::Empty) => return Ok(false),
            planned => planned.map_err(|error| (Oracle::Resumes, format!("no fork at event {event}: {error}")))?,
        };
        let (log, mut forked) = written(&fork).map_err(|error| (Oracle::Resumes, format!("no fork: {error}")))?;
        // The fork's own event is appended again, without the random id and the real time that it has.
        self.disk.replace(log, trace.records().partition_point(|record| record.seq <= fork.after()));
        self.disk.fail_after(None, 0);
        let read = || self.disk.recover()?.ok_or((Oracle::Resumes, "a fork is empty".to_owned()));
        if let Event::Forked { id, forked_from, .. } = &mut forked {
            *id = format!("{forked_from}-fork");
        }
        let written = read()?
            .continue_log(self.disk.clone())
            .and_then(|mut log| log.append(Some(Timestamp(self.ledger.now)), forked).and_then(|_| log.sync()));
        written.map_err(|error| (Oracle::Resumes, error.to_string()))?;
        *trace = read()?;
        self.ledger.rewind(trace, fork.after());
        self.ledger.note(if fork.prompt().is_none() { "fork inside a turn" } else { "fork between turns" });
        Ok(fork.prompt().is_none())
    }

    /// One process, from opening the session to its exit or death.
    fn process(&mut self, past: Option<&Trace>, takes_over: bool, dies: bool) -> Judged<()> {
        let Self { rng, options, disk, ledger, part } = self;
        // An opening is only a few writes, and needs its share of the faults.
        let within = if rng.u8(0..5) == 0 { 8 } else { 120 };
        disk.fail_after((dies && rng.u8(0..5) > 0).then(|| rng.u32(..within)), rng.u64(..));
        let log = past.map_or_else(|| Ok(Log::new(disk.clone())), |trace| trace.continue_log(disk.clone()));
        let log = log.map_err(|error| (Oracle::Resumes, error.to_string()))?;
        let repeated = ledger.last_command.take();
        let world = Simulated::new(rng.fork(), disk.clone(), ledger, part, past, options.bug, dies);
        let secrets = Secrets::default();
        let setup = &part.setup;
        let opened = match past {
            Some(trace) if takes_over => Driver::take_over(log, world, secrets, trace, setup),
            Some(trace) if options.bug == Some(Bug::StaleResume) => {
                let stale = trace.until(Seq((trace.records().len() as u64).saturating_sub(3).max(1)));
                Driver::resume(log, world, secrets, &stale, setup)
            }
            Some(trace) => Driver::resume(log, world, secrets, trace, setup),
            None => Driver::start(log, world, secrets, "simulated", setup),
        };
        let lived = opened.and_then(|mut driver| {
            repeated.into_iter().for_each(|command| driver.world().start(command));
            User { driver, rng, part, options: *options }.work(takes_over, dies)
        });
        ledger.broken.take().map_or(Ok(()), Err)?;
        if disk.was_used_after_fault() {
            return Err((Oracle::Durable, "the log is written to after a write has failed".into()));
        }
        match (lived, disk.fault()) {
            (Ok(()), None) => {}
            (Ok(()), Some(fault)) => return Err((Oracle::Durable, format!("a {fault} is not reported"))),
            (Err(Error::Log(_)), Some(fault)) => ledger.note(fault),
            (Err(Error::Stopped), None) if dies => ledger.note("failed snapshot"),
            (Err(error), _) => return Err((Oracle::Resumes, error.to_string())),
        }
        ledger.note(match rng.u8(0..3) {
            _ if !dies => "exit",
            0 => disk.kill(),
            _ => disk.cut_power(rng),
        });
        Ok(())
    }
}

/// The log that a real store has for `fork`, and the event that follows those of its parent.
fn written(fork: &Fork) -> Result<(Vec<u8>, Event), Box<dyn std::error::Error>> {
    let home = super::folder::scratch();
    let store = Store::new(home.path());
    let log = std::fs::read(store.find(&fork.write(&store)?)?.path())?;
    let trace = Trace::from_bytes("fork", log.clone())?;
    match trace.records() {
        [.., inherited, own] if inherited.seq == fork.after() => Ok((log, own.event.clone())),
        _ => Err(format!("it does not go on from event {}", fork.after()).into()),
    }
}

/// Whoever sits in front of one process.
struct User<'a, 'w> {
    driver: Driver<Simulated<'w>>,
    rng: &'a mut Rng,
    part: &'a Part,
    options: Options,
}

impl User<'_, '_> {
    /// Has a few turns run, unless the process `dies` first.
    fn work(mut self, takes_over: bool, dies: bool) -> Result<(), Error> {
        if self.rng.u8(0..8) == 0 {
            self.driver.report(Report::Warning("a server did not start".into()))?;
        }
        let mut turns = self.rng.u32(1..4);
        if takes_over {
            turns -= 1;
            if self.rng.bool() { self.driver.proceed()? } else { self.say("Try another way")? }
        }
        for _ in 0..MAX_STEPS {
            match (self.driver.is_busy(), self.rng.u16(0..400)) {
                (_, 0..6) if dies => return Ok(()),
                (_, 300..) if dies && self.driver.world().is_deep_in_work() => return Ok(()),
                (false, _) if turns == 0 && self.options.bug == Some(Bug::SkippedStop) => return Ok(()),
                (false, _) if turns == 0 => return self.driver.stop(),
                (false, 0..48) => match self.driver.compact() {
                    Err(Error::CallsPending) => {}
                    other => other?,
                },
                (false, _) => {
                    turns -= 1;
                    self.say(self.part.prompt)?;
                }
                (true, 6) => {
                    self.driver.world().ledger.note("exit during a turn");
                    return self.driver.stop();
                }
                (true, 7..11) => self.driver.interrupt()?,
                (true, 11..17) => self.driver.interrupt_agent(if self.rng.bool() { "agent_1" } else { "reader_1" })?,
                (true, 17..29) if self.options.bug == Some(Bug::DroppedSteering) => {
                    self.driver.world().said("Never heard".into())
                }
                (true, 17..29) => {
                    self.say("Also mind this")?;
                    self.driver.world().ledger.note("steering");
                }
                (true, 29..49) => self.driver.tick()?,
                (true, _) => match self.driver.world().next_report() {
                    Some(report) => self.driver.report(report)?,
                    None => return self.hangs("the machine is busy, and waits for nothing"),
                },
            }
            if let Some(seq) = self.driver.world().last_acknowledged().filter(|_| self.options.keep_states) {
                let machine = self.driver.machine().clone();
                self.driver.world().ledger.states.entry(seq).or_insert(machine);
            }
        }
        self.hangs("the session does not end")
    }

    fn say(&mut self, words: &str) -> Result<(), Error> {
        let text = format!("{words} ({})", self.rng.u32(..));
        self.driver.input(&text.as_str().into())?;
        self.driver.world().said(text);
        Ok(())
    }

    fn hangs(&mut self, how: &str) -> Result<(), Error> {
        self.driver.world().ledger.fail(Oracle::Ends, how.into());
        Ok(())
    }
}
