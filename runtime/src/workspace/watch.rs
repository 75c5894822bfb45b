//! When the working folder is scanned, and which calls may have made the changes that a scan finds.
//!
//! | When | Why |
//! | --- | --- |
//! | A turn starts | On another thread, beside the first request. It is logged before any tool runs, unless it is large |
//! | A call that may write is about to start, and the last scan is old | So that a person's edit is not attributed to that call |
//! | Such a call has ended | It is logged ahead of the result |
//! | The last turn ends, and a process or a hook may have written | Nothing else would see that |
//!
//! A large snapshot is logged when it is ready. Until then, only what cannot change a file may start: the sandbox
//! closes the working folder to a command that is known to only read, and every other command waits. A small one is
//! always waited for, so that its place in the log does not depend on timing.
//!
//! The private copies are first made before the first call that may write, and brought up to date after each scan.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rollbook_core::build;
use rollbook_core::log::{Packed, Published, Shared};
use rollbook_machine::policy::Judgement;
use rollbook_machine::tool::Action;
use rollbook_machine::{Behaviour, Effect, Job, Setup, router};
use rollbook_trace::event::{CallKind, CallResult, Change, Event, Outcome, Record, Snapshot};
use rollbook_trace::workspace::{Entry, Kind, Reason};
use rollbook_trace::{Call, CallId, Seq, Store, Trace};

use super::background::BackgroundScan;
use super::backup::Backups;
use super::guard::{Guarded, patched_files};
use super::metadata::MetadataWatcher;
use super::packing::Packing;
use super::reading::Scan;
use super::scan::Scanner;
use crate::process::Processes;
use crate::sandbox::can_freeze;
use crate::sync::lock;
use crate::{Error, Result, Rules, Secrets, Snapshots};

/// A scan is old after this long, or after ten times what it costs if that is more.
const MAX_SCAN_AGE: Duration = Duration::from_millis(200);
/// How long an interrupted turn waits for the scan that began with it.
const INTERRUPT_WAIT: Duration = Duration::from_secs(1);

/// A point in a session at which its files may need a scan.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub enum SnapshotPoint<'a> {
    /// A call's result is about to be logged.
    Finishing { call: CallId, result: &'a CallResult },
    /// An observation and its decisions have been logged, and their effects are about to start.
    Decided { records: &'a [Record], effects: &'a [Effect], is_busy: bool },
}

/// A snapshot on its way to the log.
pub struct PackedSnapshot {
    pub(crate) snapshot: Snapshot,
    pub(crate) blobs: Vec<Packed>,
    pub(crate) published: Option<Published>,
    /// A warning to log after it.
    pub warning: Option<String>,
}

/// What one scan gave, and when it began.
type TimedScan = (io::Result<Option<PackedSnapshot>>, Instant);

pub(crate) struct Watcher {
    root: PathBuf,
    snapshotter: Arc<Mutex<Snapshotter>>,
    pending: Option<BackgroundScan<TimedScan>>,
    /// Whether a call has started while the pending scan was under way. Its files must then be logged, however late.
    has_gone_ahead: bool,
    /// When the last scan began. `None` if there is reason to scan again.
    scanned_at: Option<Instant>,
    /// Whether this process has begun its first scan.
    has_begun: bool,
    /// How long a scan takes that finds nothing.
    cost: Duration,
    running: BTreeMap<CallId, Writer>,
    /// Calls that have ended, and whose processes have not.
    lingering: BTreeMap<CallId, Writer>,
    /// The calls that may have written since the last scan.
    possible_writers: BTreeSet<CallId>,
    backups: Backups,
    /// The event of the oldest scan that the private copies have not caught up with.
    backups_due: Option<Seq>,
    /// The number that the next event will have.
    next: Seq,
    /// The running calls for which some files are read-only.
    guarded: BTreeMap<CallId, Guarded>,
    /// The snapshots that have not been handed to the driver yet.
    taken: Vec<PackedSnapshot>,
}

/// How a call may come to change files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Writer {
    Direct,
    /// The call writes itself, and so may a job that it leaves in the background.
    Forking,
    /// The call does not write, and only waits for another call's process.
    Polling,
}

impl Watcher {
    /// `None` if snapshots are off. `past` is the session `id` so far, if it is being resumed. `shared` is where
    /// its log keeps large blobs.
    pub(crate) fn new(
        setup: &Setup,
        secrets: &Secrets,
        store: &Store,
        id: &str,
        shared: Option<Shared>,
        past: Option<&Trace>,
    ) -> Option<Self> {
        store.sweep_private_copies();
        let root = setup.surroundings.cwd.clone();
        let limits = &setup.settings.snapshots;
        if !limits.enabled {
            return None;
        }
        // The store itself may be the working folder, and a snapshot must not hold the log that holds it.
        let own = setup.surroundings.protected.iter();
        let own = own.flat_map(|home| ["", "sessions", "blobs", "catalog", "private"].map(|name| home.join(name)));
        let all = own.chain(setup.surroundings.unreadable.iter().cloned());
        let excluded: Vec<_> = all.filter(|path| path.starts_with(&root) && *path != root).collect();
        let backups = Backups::new(&root, limits, excluded.clone(), store, id);
        let past =
            past.filter(|trace| trace.session().root().and_then(|it| it.settings.cwd.as_deref()) == root.to_str());
        Some(Self {
            snapshotter: Arc::new(Mutex::new(Snapshotter {
                shared,
                ..Snapshotter::new(&root, limits, secrets, excluded, past)
            })),
            root,
            pending: None,
            has_gone_ahead: false,
            scanned_at: None,
            has_begun: false,
            cost: Duration::ZERO,
            running: BTreeMap::new(),
            lingering: BTreeMap::new(),
            possible_writers: past.map(unfinished_calls).unwrap_or_default(),
            backups,
            backups_due: None,
            next: Seq::default(),
            guarded: BTreeMap::new(),
            taken: Vec::new(),
        })
    }

    /// Makes the files that have no copy read-only for a call that is about to start.
    pub(crate) fn guard(&mut self, call: CallId, job: &mut Job) {
        if let Some(confinement) = job.confinement.as_mut().filter(|_| self.is_scanning()) {
            confinement.frozen = Some(self.root.clone());
        }
        self.guarded.extend(Guarded::apply(&self.backups, job).map(|guarded| (call, guarded)));
    }

    /// Whether a scan that began on another thread has yet to be logged.
    pub(crate) fn is_scanning(&self) -> bool {
        self.pending.is_some()
    }

    /// If the call failed on a read-only file, adds to its result why that is and how to ask for approval.
    pub(crate) fn explain(&mut self, call: CallId, result: &mut CallResult) {
        if let Some(guarded) = self.guarded.remove(&call) {
            guarded.explain(&self.root, result);
        }
    }

    /// The snapshots to log at this moment. It blocks while files are read.
    pub(crate) fn at(&mut self, point: SnapshotPoint<'_>, processes: &Processes) -> Result<Vec<PackedSnapshot>> {
        let done = match point {
            SnapshotPoint::Finishing { call, result } => self.before_result(call, result, processes),
            SnapshotPoint::Decided { records, effects, is_busy } => {
                self.before_effects(records, effects, is_busy, processes)
            }
        };
        let failed = |error| Error::Path { path: self.root.clone(), reason: format!("its snapshot failed: {error}") };
        done.map_err(failed)?;
        Ok(std::mem::take(&mut self.taken))
    }

    fn before_result(&mut self, call: CallId, result: &CallResult, processes: &Processes) -> io::Result<()> {
        let Some(writer) = self.running.remove(&call) else { return Ok(()) };
        let process = result.process.map(|number| CallId(Seq(number)));
        if writer == Writer::Forking || process == Some(call) {
            self.lingering.insert(call, writer);
        }
        if let Some(ended) =
            process.filter(|it| result.exit_code.is_some() && self.lingering.get(it) == Some(&Writer::Direct))
        {
            self.lingering.remove(&ended);
        }
        self.scan(None, processes)?;
        self.update_backups()
    }

    fn before_effects(
        &mut self,
        records: &[Record],
        effects: &[Effect],
        is_busy: bool,
        processes: &Processes,
    ) -> io::Result<()> {
        let any = |holds: fn(&Event) -> bool| records.iter().any(|record| holds(&record.event));
        let as_of = records.first().map(|record| record.seq);
        self.next = records.last().map_or(self.next, |record| record.seq.next());
        // A fork may take up a turn that has started already, and its folder needs a first scan all the same.
        let is_takeover = !self.has_begun && any(|event| matches!(event, Event::CallStarted { .. }));
        let starts = is_takeover || any(|event| matches!(event, Event::TurnStarted { .. }));
        if starts && self.running.is_empty() && self.pending.is_none() {
            let scan = self.prepare_scan(as_of, processes);
            self.pending = Some(BackgroundScan::start(|on_large| scan(Some(on_large)))?);
        }
        let ended = !is_busy && any(|event| matches!(event, Event::TurnEnded { .. }));
        if ended {
            let interrupted = any(|event| matches!(event, Event::TurnEnded { outcome: Outcome::Interrupted, .. }));
            self.await_pending(if interrupted && !self.has_gone_ahead { INTERRUPT_WAIT } else { Duration::MAX })?;
        } else {
            self.await_pending_for(effects)?;
        }
        if any(|event| matches!(event, Event::HookFinished { .. })) {
            self.scanned_at = None;
        }
        let writers = effects.iter().filter_map(|effect| match effect {
            Effect::Run { call, job } => Some((*call, writer(job)?)),
            _ => None,
        });
        let writers: Vec<_> = writers.collect();
        let is_old = self.scanned_at.is_none_or(|scanned_at| scanned_at.elapsed() > MAX_SCAN_AGE.max(self.cost * 10));
        let unseen = self.pending.is_none() && (self.scanned_at.is_none() || !self.possible_writers.is_empty());
        if (is_old && !writers.is_empty()) || (ended && unseen) {
            self.scan(as_of, processes)?;
        }
        if !writers.is_empty() || self.backups.has_begun() {
            self.update_backups()?;
        }
        for effect in effects {
            if let Effect::Run { job, .. } = effect {
                patched_files(job).iter().for_each(|file| self.backups.copy_for_patch(file));
            }
        }
        self.possible_writers
            .extend(writers.iter().filter(|(_, writer)| *writer != Writer::Polling).map(|(call, _)| *call));
        self.running.extend(writers);
        Ok(())
    }

    fn update_backups(&mut self) -> io::Result<()> {
        let Some(due) = self.backups_due.take_if(|_| self.pending.is_none()) else { return Ok(()) };
        let left_out = lock(&self.snapshotter).scanner.take_left_out();
        self.backups.update(left_out, due)
    }

    /// Waits for the scan that is under way as far as `effects` need it. A large one that is ready is taken anyway.
    fn await_pending_for(&mut self, effects: &[Effect]) -> io::Result<()> {
        let Some(pending) = &mut self.pending else { return Ok(()) };
        if effects.iter().all(|effect| matches!(effect, Effect::Infer { .. } | Effect::Pause { .. })) {
            return if pending.is_large(Duration::ZERO) { self.await_pending(Duration::ZERO) } else { Ok(()) };
        }
        let may_go_ahead =
            effects.iter().all(|effect| cannot_change_files(effect, &self.root)) && pending.is_large(Duration::MAX);
        self.has_gone_ahead |= may_go_ahead;
        self.await_pending(if may_go_ahead { Duration::ZERO } else { Duration::MAX })
    }

    fn await_pending(&mut self, timeout: Duration) -> io::Result<()> {
        let Some(pending) = &self.pending else { return Ok(()) };
        if let Some((found, began)) = pending.result(timeout)? {
            self.pending = None;
            self.has_gone_ahead = false;
            self.scanned_at = Some(began);
            self.taken.extend(found?);
        }
        Ok(())
    }

    fn scan(&mut self, as_of: Option<Seq>, processes: &Processes) -> io::Result<()> {
        self.await_pending(Duration::MAX)?;
        let (found, began) = self.prepare_scan(as_of, processes)(None);
        self.scanned_at = Some(began);
        match found? {
            Some(found) => self.taken.push(found),
            None => self.cost = began.elapsed(),
        }
        Ok(())
    }

    /// A scan, to be made here or on another thread. It takes the channel on which to say that it is large.
    fn prepare_scan(
        &mut self,
        as_of: Option<Seq>,
        processes: &Processes,
    ) -> impl FnOnce(Option<Sender<()>>) -> TimedScan + Send + use<> {
        self.has_begun = true;
        self.backups_due.get_or_insert(as_of.unwrap_or(self.next));
        self.lingering.retain(|call, _| processes.is_alive(call.0.0));
        let active = self.running.iter().chain(&self.lingering).filter(|(_, writer)| **writer != Writer::Polling);
        let calls = std::mem::replace(&mut self.possible_writers, active.map(|(call, _)| *call).collect());
        let snapshotter = Arc::clone(&self.snapshotter);
        move |on_large| {
            let began = Instant::now();
            (lock(&snapshotter).take_reporting(as_of, calls, on_large), began)
        }
    }
}

/// Whether `effect` is sure to leave the working `folder` as it is, once [`Watcher::guard`] has frozen that for it.
fn cannot_change_files(effect: &Effect, folder: &Path) -> bool {
    match effect {
        // A command's text is not proof enough: its name may stand for another program.
        Effect::Run { job, .. } if matches!(job.action, Action::Exec(_)) => {
            writer(job).is_none() && job.confinement.as_ref().is_some_and(|confinement| can_freeze(confinement, folder))
        }
        Effect::Run { job, .. } => writer(job).is_none(),
        Effect::Hook { .. } => false,
        Effect::Infer { .. }
        | Effect::Pause { .. }
        | Effect::Step { .. }
        | Effect::Timer { .. }
        | Effect::Ask { .. } => true,
    }
}

/// `None` for a call that cannot change a file.
fn writer(job: &Job) -> Option<Writer> {
    match &job.action {
        Action::WriteStdin(input) if input.chars.is_empty() => Some(Writer::Polling),
        Action::Exec(_) if job.confinement.as_ref().is_some_and(|it| it.writable.is_empty()) => None,
        Action::Exec(exec)
            if exec.login != Some(true)
                && !router::is_cmd(&job.shell)
                && Rules::default().judge(&exec.cmd, Behaviour::default()) == Judgement::ReadOnly =>
        {
            None
        }
        Action::Exec(exec) if may_fork(&exec.cmd) => Some(Writer::Forking),
        Action::Exec(_) | Action::WriteStdin(_) | Action::Patch { .. } | Action::Mcp { .. } | Action::Custom { .. } => {
            Some(Writer::Direct)
        }
        _ => None,
    }
}

/// Whether `script` has an `&` outside `&&` and redirections. The process table later shows whether a job is left.
fn may_fork(script: &str) -> bool {
    let is_alone =
        |at: usize| !script[..at].ends_with(['&', '>', '<', '|']) && !script[at + 1..].starts_with(['&', '>']);
    script.match_indices('&').any(|(at, _)| is_alone(at)) || script.contains("setsid")
}

/// The files in the last snapshot of the session's previous run.
fn last_files(trace: &Trace) -> Option<BTreeMap<PathBuf, Entry>> {
    let tree = trace.files_at(trace.records().last()?.seq).ok()?;
    Some(tree.entries().map(|entry| (entry.path.clone(), entry.clone())).collect())
}

/// The calls that were running, or whose processes were, when the last process that took snapshots ended.
fn unfinished_calls(trace: &Trace) -> BTreeSet<CallId> {
    let whole = trace.snapshots().rfind(|(_, snapshot)| snapshot.whole);
    let since = whole.map(|(record, snapshot)| snapshot.as_of.unwrap_or(record.seq));
    let was_running = |call: &&Call| {
        let lived_on = call.result.as_ref().is_none_or(|it| it.process.is_some() && it.exit_code.is_none());
        call.kind == CallKind::Tool && lived_on && call.start.is_some_and(|(start, _)| Some(start) > since)
    };
    trace.session().calls.values().filter(was_running).map(|call| call.id).collect()
}

/// Turns each scan into a snapshot.
pub struct Snapshotter {
    scanner: Scanner,
    ignored: MetadataWatcher,
    shared: Option<Shared>,
    /// What the first scan is compared with.
    past: Option<BTreeMap<PathBuf, Entry>>,
    warned: bool,
}

impl Snapshotter {
    /// It leaves out the paths in `excluded`, and compares its first scan with the last snapshot of `past`.
    pub fn new(
        root: &Path,
        limits: &Snapshots,
        secrets: &Secrets,
        excluded: Vec<PathBuf>,
        past: Option<&Trace>,
    ) -> Self {
        let ignored = MetadataWatcher::new(root, limits.max_files, excluded.clone());
        let scanner = Scanner::new(root, limits, secrets.clone(), excluded);
        Self { scanner, ignored, shared: None, past: past.and_then(last_files), warned: false }
    }

    /// Everything at first, and later what has changed, if anything has. `calls` may have made the changes.
    ///
    /// # Errors
    /// If the files cannot be packed.
    pub fn take(&mut self, as_of: Option<Seq>, calls: BTreeSet<CallId>) -> io::Result<Option<PackedSnapshot>> {
        self.take_reporting(as_of, calls, None)
    }

    /// As [`take`](Self::take). `on_large` gets a message if the snapshot turns out to be large.
    fn take_reporting(
        &mut self,
        as_of: Option<Seq>,
        calls: BTreeSet<CallId>,
        on_large: Option<Sender<()>>,
    ) -> io::Result<Option<PackedSnapshot>> {
        let whole = self.scanner.is_new();
        let mut scan = self.scanner.scan(Some(Packing::new(whole, self.shared.clone(), on_large)))?;
        let was_complete = self.ignored.is_complete();
        self.ignored.update(&mut scan);
        let is_complete = self.ignored.is_complete();
        if !scan.differs && !whole && is_complete == was_complete {
            return Ok(None);
        }
        if let Some(past) = self.past.take() {
            self.compare(past, &mut scan);
        }
        let Scan { packing, mut changes, .. } = scan;
        // A file that came into view as it changed may have been seen both ways. The sort keeps the scan's change first.
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes.dedup_by(|later, first| later.ignored && (&later.path, later.change) == (&first.path, first.change));
        let (parts, blobs, published) = packing.unwrap_or_default().finish()?;
        let reasons: Vec<_> = self.scanner.left_out().collect();
        let partial = reasons.contains(&Reason::TooMany);
        let warning = self.warning(&reasons).filter(|_| !std::mem::replace(&mut self.warned, true));
        let calls = calls.into_iter().collect();
        let all_ignored_watched = Some(is_complete);
        let left_out = reasons.len() as u64;
        let snapshot = build!(Snapshot {
            as_of,
            whole,
            parts,
            changes,
            calls,
            left_out,
            partial,
            all_ignored_watched,
            ..Snapshot::default()
        });
        Ok(Some(PackedSnapshot { snapshot, blobs, published, warning }))
    }

    /// What to tell the user if a limit was reached. `reasons` are those for what the snapshots leave out.
    fn warning(&self, reasons: &[Reason]) -> Option<String> {
        let root = self.scanner.root().display();
        let limits = [(Reason::TooMany, "max_files"), (Reason::OverBudget, "max_bytes")];
        if let Some((_, limit)) = limits.iter().find(|(reason, _)| reasons.contains(reason)) {
            return Some(format!(
                "{root} is too large for its snapshots to be complete, so commands may need approval to change some \
                 of it. To keep all of it, raise `snapshots.{limit}`"
            ));
        }
        (!self.ignored.is_complete()).then(|| {
            format!(
                "{root} has too many ignored files to watch, so rules about files cannot be judged. Raise \
                 `snapshots.max_files`, or put a file named CACHEDIR.TAG in a folder that needs no watching"
            )
        })
    }

    /// Notes what changed while no process was watching.
    fn compare(&self, mut past: BTreeMap<PathBuf, Entry>, scan: &mut Scan) {
        let was_complete = past.values().all(|entry| entry.left_out != Some(Reason::TooMany));
        for now in self.scanner.files() {
            let differs = |old: &Entry| {
                (old.kind, old.mode, old.size) != (now.kind, now.mode, now.size)
                    || old.hash.zip(now.hash).is_some_and(|(old, now)| old != now)
            };
            match past.remove(&now.path).filter(|old| old.kind != Kind::Folder) {
                Some(old) if differs(&old) => scan.record_change(&now.path, Change::Update, now.hash),
                None if was_complete => scan.record_change(&now.path, Change::Add, now.hash),
                _ => {}
            }
        }
        for old in past.values().filter(|old| old.kind != Kind::Folder) {
            // It may only be ignored now.
            if self.scanner.root().join(&old.path).symlink_metadata().ok().is_none_or(|now| now.is_dir()) {
                scan.record_change(&old.path, Change::Delete, None);
            }
        }
    }
}
