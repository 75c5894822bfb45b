//! The driver: it writes each of the machine's decisions to the log, makes it durable, and only then acts on it.
//!
//! It is synchronous, and reaches the clock and all effects through a [`World`] and storage through a [`Log`]. If a
//! write fails, no further effect starts.

mod takeover;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use rollbook_core::build;
use rollbook_core::log::Log;
use rollbook_core::wire::{Decoder, Wire};
use rollbook_machine::cell::Pause;
use rollbook_machine::hook::HookJob;
use rollbook_machine::{BEHAVIOUR, Effect, Machine, Setup};
use rollbook_trace::event::{Ending, Event, Exchange, HookResult, HookVerdict, Record, Settings, Trigger};
use rollbook_trace::{CallId, HookId, InferenceId, Payload, Seq, ThreadId, Timestamp, Trace};

pub use self::world::{Report, World};
use crate::error::unusable;
use crate::workspace::{PackedSnapshot, SnapshotPoint};
use crate::{Error, Hook, Input, Result, Secrets, call_result};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Progress is written once this much has gathered, or once it has waited this long.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_MS: u64 = 500;
/// How much of a call's live output is logged. Its result is logged in any case.
const LIVE_OUTPUT_BYTES: usize = 1 << 20;
/// The response headers that are logged. The rest may hold cookies or account details.
const LOGGED_HEADERS: [&str; 6] =
    ["retry-after", "x-should-retry", "x-request-id", "request-id", "x-ratelimit-", "anthropic-ratelimit-"];

/// One session's machine, log and world.
pub struct Driver<W> {
    machine: Machine,
    log: Log,
    world: W,
    secrets: Secrets,
    running: Running,
    /// Events that are not durable yet.
    uncommitted: Vec<Record>,
    /// A fork's `Configured` event, which is held back until its turn is taken over.
    held: Option<Event>,
}

/// What the driver tracks of the effects that are under way.
#[derive(Default)]
struct Running {
    responses: BTreeMap<InferenceId, OpenResponse>,
    /// The live output of each tool that is running.
    outputs: BTreeMap<CallId, Batch>,
    /// For each running process, the end of its last output, if that may be the start of a secret.
    output_tails: BTreeMap<u64, Vec<u8>>,
    /// The cell of each step that is running.
    steps: BTreeMap<Seq, CallId>,
    hooks: BTreeMap<HookId, HookJob>,
    /// Effects that have been started and not cancelled.
    started: BTreeSet<Seq>,
}

struct OpenResponse {
    wire: Wire,
    decoder: Decoder,
    exchange: Exchange,
    batch: Batch,
}

/// Progress on its way to the log.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    since: Timestamp,
    /// Bytes that may be the start of a secret.
    held: Vec<u8>,
    total: usize,
}

impl Batch {
    fn add(&mut self, bytes: &[u8], now: Timestamp) {
        if self.bytes.is_empty() {
            self.since = now;
        }
        self.bytes.extend_from_slice(bytes);
        self.total += bytes.len();
    }

    fn take_if_due(&mut self, now: Timestamp) -> Option<Payload> {
        let due = self.bytes.len() >= BATCH_BYTES || (!self.bytes.is_empty() && now.since_ms(self.since) >= BATCH_MS);
        due.then(|| Payload::new(std::mem::take(&mut self.bytes)))
    }
}

/// The machine as it stands after the last event of `trace`.
///
/// # Errors
/// If the session cannot be read, or is not one that this build can run.
pub fn fold(trace: &Trace) -> Result<Machine> {
    let mut machine = Machine::default();
    for record in load_without_progress(trace) {
        machine.apply(&record?)?;
    }
    Ok(machine)
}

/// The records of `trace` with their payloads loaded, except response bytes and live output.
pub(crate) fn load_without_progress(trace: &Trace) -> impl Iterator<Item = Result<Record>> {
    let is_progress = |event: &Event| matches!(event, Event::BytesReceived { .. } | Event::OutputReceived { .. });
    trace.records().iter().filter(move |record| !is_progress(&record.event)).map(|record| Ok(trace.load(record)?))
}

fn warning(thread: ThreadId, message: String) -> Event {
    build!(Event::Warned { thread: Some(thread), approval: None, message })
}

impl<W: World> Driver<W> {
    /// Starts the session `id` on an empty log.
    ///
    /// # Errors
    /// If the log cannot be written.
    pub fn start(log: Log, world: W, secrets: Secrets, id: &str, setup: &Setup) -> Result<Self> {
        let opening = build!(Event::SessionStarted {
            id: id.into(),
            agent: "rollbook".into(),
            version: VERSION.into(),
            behaviour: Some(BEHAVIOUR),
            forked_from: None,
            not_recorded: Vec::new(),
        });
        Self::open(Machine::default(), log, world, secrets, opening, setup)
    }

    /// Goes on with the session in `trace`, whose log is `log`. A call that was running is closed, and never run again.
    ///
    /// # Errors
    /// If the session cannot be read or was not run by this runtime, or the log cannot be written.
    pub fn resume(log: Log, world: W, secrets: Secrets, trace: &Trace, setup: &Setup) -> Result<Self> {
        let opening = build!(Event::SessionResumed { version: VERSION.into(), behaviour: Some(BEHAVIOUR) });
        Self::open(fold(trace)?, log, world, secrets, opening, setup)
    }

    /// A driver that has written nothing, and the settings that it is to record.
    fn new(machine: Machine, log: Log, world: W, secrets: Secrets, setup: &Setup) -> Result<(Self, Settings)> {
        let mut settings = setup.to_event().map_err(unusable(&setup.surroundings.cwd))?;
        for payload in [&mut settings.instructions, &mut settings.tools, &mut settings.options].into_iter().flatten() {
            secrets.payload(payload);
        }
        let driver =
            Self { machine, log, world, secrets, running: Running::default(), uncommitted: Vec::new(), held: None };
        Ok((driver, settings))
    }

    fn open(machine: Machine, log: Log, world: W, secrets: Secrets, opening: Event, setup: &Setup) -> Result<Self> {
        let (mut driver, settings) = Self::new(machine, log, world, secrets, setup)?;
        driver.record(opening)?;
        // All that can be decided without settings is to start the root thread, which has no effect.
        driver.decide()?;
        driver.observe(build!(Event::Configured { thread: driver.root(), settings: settings.into() }))?;
        Ok(driver)
    }

    /// The machine, as it stands after the last event.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The world.
    pub fn world(&mut self) -> &mut W {
        &mut self.world
    }

    fn root(&self) -> ThreadId {
        self.machine.root().unwrap_or_default()
    }

    /// Records a user's message, which starts a turn or joins the one that is running.
    ///
    /// # Errors
    /// This and the methods below fail if the log cannot be written. The driver must then be dropped.
    pub fn input(&mut self, input: &Input) -> Result<()> {
        let mut message = input.message();
        self.secrets.payload(&mut message);
        self.observe(build!(Event::InputReceived { thread: self.root(), message }))?;
        self.held.take().map_or(Ok(()), |settings| self.observe(settings))
    }

    /// Stops the turn or compaction that is running, if there is one.
    pub fn interrupt(&mut self) -> Result<()> {
        if !self.is_busy() {
            return Ok(());
        }
        self.observe(build!(Event::InterruptRequested { thread: self.root() }))
    }

    /// Interrupts the sub-agent of this name, if it is running.
    pub fn interrupt_agent(&mut self, name: &str) -> Result<()> {
        let Some(thread) = self.machine.running_agent(name) else { return Ok(()) };
        self.observe(build!(Event::InterruptRequested { thread }))
    }

    /// Compacts the context, between turns.
    ///
    /// # Errors
    /// Also, with nothing changed, if a turn is running or calls are waiting for one.
    pub fn compact(&mut self) -> Result<()> {
        if self.machine.is_busy() || self.machine.has_pending_calls() || self.held.is_some() {
            return Err(Error::CallsPending);
        }
        self.observe(build!(Event::CompactionStarted { thread: self.root(), turn: None, trigger: Trigger::Manual }))
    }

    /// Records the progress or the outcome of an effect.
    pub fn report(&mut self, report: Report) -> Result<()> {
        let open = |effect: Seq| self.machine.open_effects().any(|open| open == effect);
        match report {
            Report::Head { inference, status, mut headers } => {
                let Some(response) = self.running.responses.get_mut(&inference) else { return Ok(()) };
                headers.retain(|(name, _)| LOGGED_HEADERS.iter().any(|start| name.starts_with(start)));
                let masked = headers.into_iter().map(|(name, value)| (name, self.secrets.text(value)));
                response.exchange.headers = masked.collect();
                response.exchange.status = Some(status);
                let expectation = self.machine.expectation(inference);
                response.decoder = Decoder::new(response.wire, inference, Some(status)).expecting(expectation);
                Ok(())
            }
            Report::Body { inference, bytes } => self.receive(inference, &bytes),
            Report::End { inference, ending } => self.finish_response(inference, ending),
            Report::Due { inference } if open(inference.0) && !self.running.responses.contains_key(&inference) => {
                self.observe(build!(Event::RetryDue { inference }))
            }
            Report::Output { call, bytes } if open(call.0) => {
                let batch = self.running.outputs.entry(call).or_default();
                let bytes = self.secrets.stream(&mut batch.held, &bytes);
                self.world.call_progress(call, &bytes);
                batch.add(&bytes[..bytes.len().min(LIVE_OUTPUT_BYTES - batch.total)], self.world.now());
                self.tick()
            }
            Report::Finished { call, mut result } if open(call.0) => {
                self.running.outputs.remove(&call);
                match result.process {
                    Some(process) => {
                        self.secrets.poll(self.running.output_tails.entry(process).or_default(), &mut result.output)
                    }
                    None => self.secrets.payload(&mut result.output),
                }
                self.running.output_tails.retain(|_, ending| !ending.is_empty());
                let taken = self.world.snapshots(SnapshotPoint::Finishing { call, result: &result })?;
                self.log_snapshots(taken)?;
                self.observe(build!(Event::CallFinished { call, result }))
            }
            Report::Paused { step, pause } => {
                let Some(cell) = self.running.steps.remove(&step) else { return Ok(()) };
                self.observe(build!(Event::CellPaused { cell, json: pause.to_payload() }))
            }
            Report::Hooked { hook, result } => self.finish_hook(hook, *result),
            Report::Fired { timer } if open(timer) => self.observe(build!(Event::TimerFired { timer })),
            Report::Answered { approval, consent, by } if open(approval.0) => {
                let (verdict, scope, reason) = consent.into_parts();
                let reason = reason.map(|reason| self.secrets.text(reason));
                self.observe(build!(Event::ApprovalResolved { approval, verdict, by, scope, reason }))
            }
            Report::Warning(message) => self.observe(warning(self.root(), self.secrets.text(message))),
            Report::Due { .. }
            | Report::Fired { .. }
            | Report::Output { .. }
            | Report::Finished { .. }
            | Report::Answered { .. } => Ok(()),
        }
    }

    /// Writes progress that has waited long enough, unsynced. Call it a few times a second while effects run.
    pub fn tick(&mut self) -> Result<()> {
        let now = self.world.now();
        for (&inference, response) in &mut self.running.responses {
            let Some(bytes) = response.batch.take_if_due(now) else { continue };
            self.log.append(Some(now), build!(Event::BytesReceived { inference, bytes }))?;
        }
        for (&call, batch) in &mut self.running.outputs {
            let Some(bytes) = batch.take_if_due(now) else { continue };
            self.log.append(Some(now), build!(Event::OutputReceived { call, bytes }))?;
        }
        Ok(())
    }

    /// Ends the session in good order. A turn that is running is interrupted, without waiting for its tools.
    pub fn stop(&mut self) -> Result<()> {
        self.interrupt()?;
        while let Some(step) = self.running.steps.keys().next().copied() {
            self.report(Report::Paused { step, pause: Pause::stopped().into() })?;
        }
        // The pause before a retry is also an unwanted effect, but it is not a call. It ends with its turn.
        let tools = self.machine.unwanted_effects().map(CallId).filter(|call| self.running.outputs.contains_key(call));
        for call in tools.collect::<Vec<_>>() {
            self.report(Report::Finished { call, result: call_result::interrupted().into() })?;
        }
        self.observe(build!(Event::SessionStopped {}))
    }

    fn receive(&mut self, inference: InferenceId, bytes: &[u8]) -> Result<()> {
        let Some(response) = self.running.responses.get_mut(&inference) else { return Ok(()) };
        let bytes = self.secrets.stream(&mut response.batch.held, bytes);
        response.batch.add(&bytes, self.world.now());
        response.decoder.push(&bytes, &mut |delta| self.world.model_progress(inference, delta));
        if response.decoder.is_done() { self.finish_response(inference, Ending::Closed) } else { self.tick() }
    }

    fn finish_response(&mut self, inference: InferenceId, ending: Ending) -> Result<()> {
        let Some(OpenResponse { mut decoder, mut exchange, mut batch, .. }) = self.running.responses.remove(&inference)
        else {
            return Ok(());
        };
        self.secrets.mask(&mut batch.held);
        decoder.push(&batch.held, &mut |_| {});
        batch.bytes.append(&mut batch.held);
        if !batch.bytes.is_empty() {
            let bytes = Payload::new(batch.bytes);
            self.log.append(Some(self.world.now()), build!(Event::BytesReceived { inference, bytes }))?;
        }
        exchange.ending =
            if let Ending::Broken(reason) = ending { Ending::Broken(self.secrets.text(reason)) } else { ending };
        let response = decoder.finish(&exchange.ending).into();
        self.observe(build!(Event::InferenceFinished { inference, response, exchange: Some(exchange.into()) }))
    }

    fn finish_hook(&mut self, hook: HookId, mut result: HookResult) -> Result<()> {
        let Some(HookJob { point, thread, command, .. }) = self.running.hooks.remove(&hook) else { return Ok(()) };
        let HookResult { verdict, reason, stdout, stderr, context, input, command: rewritten, .. } = &mut result;
        *reason = reason.take().map(|reason| self.secrets.text(reason));
        let optional = [context, input, rewritten].into_iter().flatten();
        [stdout, stderr].into_iter().chain(optional).for_each(|payload| self.secrets.payload(payload));
        if let (HookVerdict::Failed, Some(reason)) = (verdict, reason) {
            let message = format!("the {} hook `{command}` failed: {reason}", Hook::event_name(point));
            self.observe(warning(thread, message))?;
        }
        self.observe(build!(Event::HookFinished { hook, result: result.into() }))
    }

    fn record(&mut self, event: Event) -> Result<Vec<Effect>> {
        tracing::debug!(seq = self.log.next_seq().0, kind = event.kind(), "appending");
        let record = self.log.append(Some(self.world.now()), event)?;
        self.machine.apply(&record)?;
        let effects = self.machine.effects(&record);
        self.uncommitted.push(record);
        Ok(effects)
    }

    /// Appends snapshots. They are observations that the machine ignores, so they stand where it has nothing to decide.
    /// The sync of the next observation makes them durable.
    fn log_snapshots(&mut self, taken: Vec<PackedSnapshot>) -> Result<()> {
        for PackedSnapshot { snapshot, blobs, published, warning: message } in taken {
            published.map_or(Ok(()), |published| self.log.keep_published(published))?;
            self.log.keep(&blobs)?;
            self.record(build!(Event::SnapshotTaken { snapshot: snapshot.into() }))?;
            if let Some(message) = message {
                self.record(warning(self.root(), message))?;
            }
        }
        Ok(())
    }

    fn decide(&mut self) -> Result<Vec<Effect>> {
        let mut effects = Vec::new();
        while let Some(decision) = self.machine.next_decision() {
            effects.extend(self.record(decision)?);
        }
        Ok(effects)
    }

    /// Logs a snapshot that has become ready while nothing happened.
    pub(crate) fn poll_snapshots(&mut self) -> Result<()> {
        self.commit(&[])
    }

    /// Appends the snapshots that must come before `effects`, and makes all that was appended durable.
    fn commit(&mut self, effects: &[Effect]) -> Result<()> {
        let point = SnapshotPoint::Decided { records: &self.uncommitted, effects, is_busy: self.machine.is_busy() };
        let taken = self.world.snapshots(point)?;
        self.log_snapshots(taken)?;
        // Sync first: after a crash the log must show that each of these may have happened.
        self.log.sync()?;
        for record in std::mem::take(&mut self.uncommitted) {
            self.world.committed(&record);
        }
        Ok(())
    }

    /// Appends an observation and every decision that follows from it, syncs once, and then acts.
    fn observe(&mut self, observation: Event) -> Result<()> {
        let mut effects = self.record(observation)?;
        effects.extend(self.decide()?);
        self.commit(&effects)?;
        let open: BTreeSet<_> = self.machine.open_effects().collect();
        let unwanted: BTreeSet<_> = self.machine.unwanted_effects().collect();
        for effect in self.running.started.extract_if(.., |effect| !open.contains(effect) || unwanted.contains(effect))
        {
            self.world.cancel(effect);
        }
        // A later decision may have made a timer needless already.
        effects.into_iter().filter(|effect| open.contains(&effect.id())).for_each(|effect| self.start_effect(effect));
        unwanted.into_iter().try_for_each(|effect| {
            self.finish_hook(HookId(effect), HookResult::new(HookVerdict::Cancelled, None))?;
            self.finish_response(InferenceId(effect), Ending::Cancelled)
        })
    }

    fn start_effect(&mut self, effect: Effect) {
        let running = &mut self.running;
        match &effect {
            Effect::Infer { inference, request, .. } => {
                let exchange = Exchange::new(Ending::Closed);
                let decoder = Decoder::new(request.wire, *inference, None);
                let response = OpenResponse { wire: request.wire, decoder, exchange, batch: Batch::default() };
                running.responses.insert(*inference, response);
            }
            Effect::Run { call, .. } => _ = running.outputs.insert(*call, Batch::default()),
            Effect::Step { step, cell, .. } => _ = running.steps.insert(*step, *cell),
            Effect::Hook { hook, job } => _ = running.hooks.insert(*hook, (**job).clone()),
            Effect::Pause { .. } | Effect::Timer { .. } | Effect::Ask { .. } => {}
        }
        running.started.insert(effect.id());
        self.world.start(effect);
    }
}
