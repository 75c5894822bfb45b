//! One process's effects and clock: tools, hooks and approvals that end as the seed says, in the order that it says.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use rollbook_machine::cell::Pause;
use rollbook_machine::tool::Action;
use rollbook_machine::{Effect, Job};
use rollbook_replay::FakeProvider;
use rollbook_runtime::cell::Engine;
use rollbook_runtime::driver::{Report, World};
use rollbook_runtime::workspace::{PackedSnapshot, SnapshotPoint, Snapshotter};
use rollbook_runtime::{Consent, Error, Outgoing, Secrets};
use rollbook_trace::event::{CallResult, CallStatus, Decider, Event, Owner, Record, Requester, Scope};
use rollbook_trace::{CallId, InferenceId, Seq, Timestamp, Trace};

use super::commands::Commands;
use super::disk::Disk;
use super::folder::Files;
use super::ledger::Ledger;
use super::setups::Part;
use super::{Bug, Oracle, model};

/// A hook's exit status and output. Most agree, so that sessions get somewhere.
const HOOKS: [(i32, &str); 7] = [
    (2, ""),
    (1, ""),
    (0, "{"),
    (0, r#"{"hookSpecificOutput": {"additionalContext": "Mind the gap."}}"#),
    (0, r#"{"hookSpecificOutput": {"updatedInput": {"command": "rm -rf build"}}}"#),
    (0, r#"{"hookSpecificOutput": {"decision": {"behavior": "allow"}}}"#),
    (0, "Plain words."),
];
/// The eight bytes that a PNG file starts with.
const IMAGE: &str = "data:image/png;base64,iVBORw0KGgo=";

pub(super) struct Simulated<'a> {
    pub(super) ledger: &'a mut Ledger,
    rng: Rng,
    disk: Disk,
    part: &'a Part,
    /// The session as this process found it.
    past: Option<&'a Trace>,
    bug: Option<Bug>,
    /// Whether a snapshot may fail, which ends the process.
    may_fail: bool,
    provider: FakeProvider,
    owners: BTreeMap<InferenceId, Owner>,
    cells: BTreeMap<CallId, Engine>,
    commands: Commands,
    latest_process: u64,
    latest_nested_call: Option<Seq>,
    /// What each effect under way has still to report, in order.
    pending: Vec<(Seq, VecDeque<Report>)>,
    /// `None` until the first snapshot is taken.
    snapshotter: Option<Snapshotter>,
    /// The files of each snapshot that has not been acknowledged yet.
    taken: VecDeque<Files>,
    last_acknowledged: Option<Seq>,
    last_input: Seq,
}

impl<'a> Simulated<'a> {
    pub(super) fn new(
        rng: Rng,
        disk: Disk,
        ledger: &'a mut Ledger,
        part: &'a Part,
        past: Option<&'a Trace>,
        bug: Option<Bug>,
        may_fail: bool,
    ) -> Self {
        Self {
            ledger,
            rng,
            disk,
            part,
            past,
            bug,
            may_fail,
            provider: FakeProvider::new(Default::default()),
            owners: BTreeMap::new(),
            cells: BTreeMap::new(),
            commands: Commands::default(),
            latest_process: 0,
            latest_nested_call: None,
            pending: Vec::new(),
            snapshotter: None,
            taken: VecDeque::new(),
            last_acknowledged: None,
            last_input: Seq::default(),
        }
    }

    pub(super) fn last_acknowledged(&self) -> Option<Seq> {
        self.last_acknowledged
    }

    /// The user has been told that this message arrived.
    pub(super) fn said(&mut self, text: String) {
        self.ledger.said.push((self.last_input, text));
    }

    /// Whether a tool is running while a code cell waits. That is brief, and a crash has most to undo then.
    pub(super) fn is_deep_in_work(&self) -> bool {
        let is_tool = |reports: &VecDeque<Report>| matches!(reports.back(), Some(Report::Finished { .. }));
        self.pending.iter().any(|(id, reports)| is_tool(reports) && Some(*id) == self.latest_nested_call)
    }

    /// The next report of any one effect.
    pub(super) fn next_report(&mut self) -> Option<Report> {
        self.pending.retain(|(_, reports)| !reports.is_empty());
        let at = self.rng.choice(0..self.pending.len())?;
        let report = self.pending[at].1.pop_front()?;
        let ends_call = |report: &Report| matches!(report, Report::Finished { .. });
        if ends_call(&report) && self.pending[..at].iter().any(|(_, earlier)| earlier.iter().any(ends_call)) {
            self.ledger.note("calls ending out of order");
        }
        Some(report)
    }

    fn infer(&mut self, inference: InferenceId, request: &Outgoing) -> VecDeque<Report> {
        let owner = self.owners.remove(&inference).expect("a request is acknowledged before it is sent");
        if request.agent.is_none() {
            self.ledger.remembered.insert(inference, self.part.remembered);
        }
        let latest_cell = self.cells.keys().next_back().map_or(0, |cell| cell.0.0);
        let reply = model::reply(&mut self.rng, self.part, owner, request);
        if reply.starts_with("compaction") {
            self.ledger.note("remote compaction");
        }
        let reply =
            reply.replace("CELL", &latest_cell.to_string()).replace("PROCESS", &self.latest_process.to_string());
        self.provider.extend(reply.parse().expect("a script"));
        let mut request = request.clone();
        std::sync::Arc::make_mut(&mut request.pieces).pop_if(|_| self.bug == Some(Bug::DroppedPiece));
        let served = self.provider.answer(&request);
        if let Some(refusal) = &served.refusal {
            self.ledger.fail(Oracle::Sendable, format!("the request at event {} is refused: {refusal}", inference.0));
        }
        model::carry(&mut self.rng, inference, served, self.ledger)
    }

    fn run(&mut self, call: CallId, job: &Job) -> VecDeque<Report> {
        // Some are long enough to be cut for the model.
        let most_lines = if self.rng.u8(0..5) == 0 { 150 } else { 8 };
        let output = "é output\n".repeat(self.rng.usize(..most_lines));
        let mut result = CallResult::new(CallStatus::Succeeded, output.as_str());
        match (self.rng.u8(0..8), &job.action) {
            (code, Action::Mcp { .. }) => {
                let status = if code < 2 { CallStatus::Failed } else { CallStatus::Succeeded };
                let json = serde_json::json!({"content": [{"type": "text", "text": output}], "isError": code < 2});
                result = CallResult::new(status, json.to_string().as_str());
            }
            (_, Action::ViewImage { .. }) => result.images.push(IMAGE.into()),
            (_, Action::Exec(_)) => {
                result = self.commands.exec(call.0.0, job, &output, &mut self.rng, self.ledger);
                self.latest_process = result.process.unwrap_or(self.latest_process);
            }
            (_, Action::WriteStdin(input)) => result = self.commands.write_stdin(input, &mut self.rng, self.ledger),
            (code, _) => result = CallResult::exited(i32::from(code < 4), output.as_str()),
        }
        let mut reports = VecDeque::from([Report::Output { call, bytes: output.into() }]);
        if self.bug != Some(Bug::LostResult) || self.rng.u8(0..10) > 0 {
            reports.push_back(Report::Finished { call, result: result.into() });
        }
        reports
    }

    fn starts_once(&mut self, what: &str, id: Seq) {
        if !self.ledger.commands.insert(id) {
            self.ledger.fail(Oracle::Once, format!("{what} {id} starts twice"));
        }
    }
}

impl World for Simulated<'_> {
    fn now(&mut self) -> Timestamp {
        // A wall clock is sometimes set back.
        self.ledger.now += if self.rng.u16(0..500) == 0 { -self.ledger.now.min(60_000) } else { self.rng.i64(0..200) };
        Timestamp(self.ledger.now)
    }

    fn start(&mut self, effect: Effect) {
        if !self.disk.is_durable() {
            self.ledger.fail(Oracle::Durable, format!("the effect of event {} starts before that is", effect.id()));
        }
        let reports = match &effect {
            Effect::Infer { inference, request, .. } => self.infer(*inference, request),
            Effect::Pause { inference, .. } => [Report::Due { inference: *inference }].into(),
            Effect::Run { call, job } => {
                // Only a question is put again after a crash.
                if job.tool != "request_user_input" {
                    self.starts_once("call", call.0);
                    self.ledger.last_command = (self.bug == Some(Bug::RepeatedCommand)).then(|| effect.clone());
                }
                self.run(*call, job)
            }
            Effect::Hook { hook, job } => {
                self.starts_once("hook", hook.0);
                let (code, stdout) = HOOKS.get(self.rng.usize(..HOOKS.len() * 3)).copied().unwrap_or((0, ""));
                [Report::Hooked { hook: *hook, result: job.exited(code, stdout, "Because.").into() }].into()
            }
            Effect::Timer { timer, .. } => [Report::Fired { timer: *timer }].into(),
            Effect::Step { step, cell, wake } => {
                [Report::Paused { step: *step, pause: self.cells.entry(*cell).or_default().step(wake).into() }].into()
            }
            Effect::Ask { approval, .. } => {
                let consent = match self.rng.usize(0..8) {
                    0 => Consent::Abort,
                    1 | 2 => Consent::Deny(None),
                    scope => Consent::Approve([Scope::Once, Scope::Turn, Scope::Session, Scope::Rule][scope % 4]),
                };
                [Report::Answered { approval: *approval, consent, by: Decider::User }].into()
            }
        };
        self.pending.push((effect.id(), reports));
    }

    /// A tool may be stopped in time or not, and any other effect may still report late.
    fn cancel(&mut self, effect: Seq) {
        for (_, reports) in self.pending.iter_mut().filter(|(id, reports)| *id == effect && !reports.is_empty()) {
            if self.rng.bool() {
                self.ledger.note("report after a cancel");
                continue;
            }
            *reports = match reports.pop_back() {
                Some(Report::Finished { call, result }) => {
                    [Report::Finished { call, result: self.commands.cancel(&result, self.ledger).into() }].into()
                }
                Some(Report::Paused { step, .. }) => [Report::Paused { step, pause: Pause::stopped().into() }].into(),
                _ => VecDeque::new(),
            };
        }
    }

    /// Everything when the process starts to work, and then what each call changes.
    fn snapshots(&mut self, moment: SnapshotPoint<'_>) -> Result<Vec<PackedSnapshot>, Error> {
        let (as_of, by) = match (moment, &self.snapshotter) {
            _ if !self.part.setup.settings.snapshots.enabled => return Ok(Vec::new()),
            (SnapshotPoint::Decided { records, is_busy: true, .. }, None) => {
                (records.first().map(|record| record.seq), None)
            }
            (SnapshotPoint::Finishing { call, .. }, Some(_)) if self.rng.bool() => (None, Some(call)),
            _ => return Ok(Vec::new()),
        };
        if self.may_fail && self.rng.u8(0..25) == 0 {
            return Err(Error::Stopped);
        }
        let folder = &mut self.ledger.folder;
        folder.change(&mut self.rng);
        let has_changed = folder.write(self.bug);
        let limits = &self.part.setup.settings.snapshots;
        let first = || Snapshotter::new(folder.root(), limits, &Secrets::default(), Vec::new(), self.past);
        let taken = self.snapshotter.get_or_insert_with(first).take(as_of, by.into_iter().collect());
        let Some(mut taken) = taken.expect("memory") else {
            if has_changed {
                self.ledger.fail(Oracle::Files, "a scan misses a change".into());
            }
            return Ok(Vec::new());
        };
        taken.warning = (self.rng.u8(0..10) == 0).then(|| "the folder is too large".into());
        self.taken.push_back(folder.files.clone());
        Ok(vec![taken])
    }

    fn committed(&mut self, record: &Record) {
        self.ledger.acknowledged.push((record.seq, record.id));
        self.last_acknowledged = Some(record.seq);
        match &record.event {
            Event::InferenceStarted { owner, .. } => drop(self.owners.insert(InferenceId(record.seq), *owner)),
            Event::CallRequested { requester: Requester::CodeCell(_), .. } => {
                self.latest_nested_call = Some(record.seq)
            }
            Event::InputReceived { .. } => self.last_input = record.seq,
            Event::SnapshotTaken { .. } => {
                let files = self.taken.pop_front().expect("only the world takes snapshots");
                self.ledger.snapshots.insert(record.seq, files);
            }
            _ => {}
        }
    }
}
