//! Going through the recording. Each call starts at its recorded start, and is compared at its recorded end.
//!
//! Calls that overlapped therefore overlap again. How a process's output is spread over the calls that poll it depends
//! on timing, so it is compared as a whole, and files are compared only while nothing runs.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollbook_runtime::workspace::{Scratch, Shell};
use rollbook_trace::event::{CallResult, CallStatus, Event, Record};
use rollbook_trace::{Call, CallId, InferenceId, Seq, ThreadId, Timestamp, Trace};
use tokio::task::{JoinHandle, spawn, spawn_blocking};

use super::files::Files;
use super::plan::{Plan, Step, Work};
use super::{Error, Options, Rebuilt, Report, Skipped, compare, edit};
use crate::diff::normalise::{Author, Fresh, Pairing};
use crate::mismatch::Mismatch;
use crate::{Cause, Divergence, Mode};

/// Programs whose output is the content of files, and so shows whether those are as they were.
const FILE_PRINTERS: [&str; 6] = ["cat", "head", "nl", "sed", "tail", "wc"];
/// No agent shortens an output of this size.
const UNSHORTENED_BYTES: usize = 4000;

/// A command, with its recorded and its live output so far.
#[derive(Default)]
struct Process {
    number: u64,
    recorded: Vec<u8>,
    now: Vec<u8>,
    /// When it was started again.
    started: Option<Timestamp>,
    exit_code: Option<i32>,
    /// Whether the middle of some piece of output was dropped, so that the whole output cannot be put together.
    has_gaps: bool,
}

pub(super) struct Runner<'a> {
    trace: &'a Trace,
    options: &'a Options,
    plan: &'a Plan<'a>,
    files: Files<'a>,
    /// Each thread's working folder, as recorded.
    folders: BTreeMap<ThreadId, PathBuf>,
    /// The scratch copy, and the recorded folder that it is mounted at.
    scratch: Option<(Arc<Scratch>, PathBuf)>,
    running: BTreeMap<CallId, (Timestamp, JoinHandle<CallResult>)>,
    /// The processes that outlived their calls, by their recorded numbers.
    processes: BTreeMap<(ThreadId, u64), Process>,
    /// The call that ended last, if the files have not been compared since, and whether they are all recorded.
    unchecked: Option<(&'a Call, bool)>,
    calls: u64,
    files_complete: bool,
    /// What is fresh in the recording, and in the outputs so far.
    recorded_fresh: OnceCell<Fresh>,
    live_fresh: Fresh,
    pairing: Pairing,
    /// Set if the calls run for the sake of their files, in a copy that the caller gave.
    rebuilt: Option<Rebuilt>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(trace: &'a Trace, options: &'a Options, plan: &'a Plan<'a>) -> Self {
        let files = Files::new(trace);
        Self {
            trace,
            options,
            plan,
            files,
            folders: Default::default(),
            scratch: None,
            running: Default::default(),
            processes: Default::default(),
            unchecked: None,
            calls: 0,
            files_complete: true,
            recorded_fresh: OnceCell::new(),
            live_fresh: Fresh::default(),
            pairing: Pairing::default(),
            rebuilt: None,
        }
    }

    pub(super) async fn rebuild(mut self, scratch: Scratch, folder: &Path, goes_on: bool) -> Result<Rebuilt, Error> {
        scratch.changes();
        self.scratch = Some((Arc::new(scratch), folder.into()));
        self.rebuilt = Some(Rebuilt::default());
        let until = self.plan.until;
        let mut differences = Vec::new();
        for record in self.trace.records().iter().take_while(|record| record.seq <= until) {
            let found = self.step(record).await?;
            differences.extend(found.map(|(call, mismatch)| self.divergence(call, mismatch)));
            if !goes_on && !differences.is_empty() {
                break;
            }
        }
        let calls = &self.trace.session().calls;
        let skipped = self.plan.skipped.keys().map(|id| calls[id].call_id.clone()).collect();
        Ok(Rebuilt { calls: self.calls, differences, skipped, ..self.rebuilt.take().unwrap_or_default() })
    }

    pub(super) async fn run(mut self) -> Result<Report, Error> {
        let session = self.trace.session();
        let until = self.plan.until;
        let mut found = None;
        let mut reached = Seq::default();
        for record in self.trace.records().iter().take_while(|record| record.seq <= until) {
            found = self.step(record).await?;
            reached = record.seq;
            if found.is_some() {
                break;
            }
        }
        let found = found.or_else(|| self.check_files());
        let skipped = self.plan.skipped.range(..=CallId(reached)).map(|(id, reason)| {
            let call = &session.calls[id];
            Skipped { call_id: call.call_id.clone(), name: call.name.clone(), reason: (*reason).into() }
        });
        Ok(Report {
            ok: found.is_none(),
            requests: session.inferences.range(..=InferenceId(reached)).count() as u32,
            outcome: session.outcome(),
            calls: self.calls - u64::from(found.is_some()),
            divergence: found.map(|(call, mismatch)| self.divergence(call, mismatch)),
            mode: Mode::Live,
            session: session.id.clone(),
            files: self.files.matched,
            files_complete: self.files_complete,
            skipped: skipped.collect(),
            missing: self.files.missing.iter().cloned().collect(),
        })
    }

    async fn step(&mut self, record: &Record) -> Result<Option<(&'a Call, Mismatch)>, Error> {
        let plan = self.plan;
        if let Some((scratch, _)) = &self.scratch {
            self.files.advance(record.seq, plan, scratch);
        }
        match &record.event {
            Event::Configured { thread, settings, .. } => {
                self.folders.extend(settings.cwd.as_ref().map(|it| (*thread, it.into())))
            }
            Event::SessionResumed { .. } | Event::Forked { .. } => {
                self.processes.clear();
                self.scratch.iter().for_each(|(scratch, _)| scratch.end_processes());
                return Ok(self.check_files());
            }
            Event::CallStarted { call, .. } => {
                if let Some(step) =
                    plan.steps.get(call).filter(|it| it.call.start.is_some_and(|(at, _)| at == record.seq))
                {
                    self.start(step, record.seq)?;
                }
            }
            Event::CallFinished { call, .. } => {
                let Some(step) = plan.steps.get(call).filter(|it| it.call.life.end == Some(record.seq)) else {
                    return Ok(None);
                };
                // Not every agent records starts.
                if !self.running.contains_key(call) {
                    self.start(step, Seq(record.seq.0 - 1))?;
                    self.scratch.iter().for_each(|(scratch, _)| self.files.advance(record.seq, plan, scratch));
                }
                if let Some(mismatch) = self.finish(step).await? {
                    return Ok(Some((step.call, mismatch)));
                }
                if self.running.is_empty() && self.processes.is_empty() {
                    return Ok(self.check_files());
                }
            }
            _ => {}
        }
        Ok(None)
    }

    /// The copy for a call that starts at `seq`. A session that has moved to another folder gets a new one.
    fn scratch(&mut self, seq: Seq) -> Result<(Arc<Scratch>, PathBuf), Error> {
        let Options { workspace, hidden, env, .. } = self.options;
        let given = || std::path::absolute(workspace.as_ref()?).ok();
        let folder = self.folders.values().next().cloned().or_else(given).unwrap_or_else(|| "/workspace".into());
        if let Some(current) = self.scratch.clone().filter(|(_, old)| *old == folder || self.rebuilt.is_some()) {
            return Ok(current);
        }
        let earlier = self.scratch.take();
        let new = || Scratch::new(&folder, hidden, env);
        let scratch = match (self.trace.files_at(seq), workspace, earlier) {
            (_, Some(workspace), None) => new().and_then(|it| it.copy_from(workspace).map(|()| it))?,
            (Ok(tree), ..) => {
                let scratch = new()?;
                scratch.check_out(&tree)?;
                self.files.start_at(seq);
                let left_out = tree.entries().filter(|entry| entry.left_out.is_some());
                self.files.missing.extend(left_out.map(|entry| entry.path.to_string_lossy().into_owned()));
                scratch
            }
            (Err(_), _, Some((earlier, _))) => new().and_then(|it| it.take_over(&earlier).map(|()| it))?,
            (Err(error), None, None) => return Err(error.into()),
        };
        scratch.changes();
        self.files.advance(seq, self.plan, &scratch);
        self.processes.clear();
        Ok(self.scratch.insert((Arc::new(scratch), folder)).clone())
    }

    fn start(&mut self, step: &Step<'_>, seq: Seq) -> Result<(), Error> {
        let (scratch, root) = self.scratch(seq)?;
        let Step { call, wait, .. } = step;
        let number = call.id.0.0;
        let wait = *wait;
        let started = Timestamp::now();
        self.live_fresh.advance(started);
        let from_folder = |cwd: &Path| self.folders.get(&call.thread).unwrap_or(&root).join(cwd);
        let task = match step.work.clone() {
            Work::Run(shell) => {
                let shell = Shell { cwd: from_folder(&shell.cwd), ..shell };
                spawn(async move { scratch.run(number, shell, wait).await })
            }
            Work::Type { process, chars } => {
                let alive =
                    self.processes.get(&(call.thread, process)).filter(|it| it.exit_code.is_none()).map(|it| it.number);
                spawn(async move {
                    let Some(number) = alive else { return CallResult::new(CallStatus::Succeeded, "") };
                    scratch.type_in(number, &chars, wait).await
                })
            }
            Work::Patch { patch, cwd } => {
                let cwd = from_folder(&cwd);
                spawn_blocking(move || scratch.patch(&patch, &cwd))
            }
            Work::Edit(edits) => {
                let cwd = from_folder(Path::new(""));
                spawn_blocking(move || edit::apply(&edits, &cwd, &scratch))
            }
        };
        self.running.insert(call.id, (started, task));
        Ok(())
    }

    async fn finish(&mut self, step: &Step<'a>) -> Result<Option<Mismatch>, Error> {
        let Step { call, result, .. } = step;
        let is_ours = self.trace.session().behaviour.is_some();
        let Some((started, task)) = self.running.remove(&call.id) else { return Ok(None) };
        let live = task.await.unwrap_or_else(|_| CallResult::new(CallStatus::Failed, "The tool crashed."));
        self.calls += 1;
        self.files_complete &= step.watched;
        self.unchecked = Some((call, step.watched && self.unchecked.is_none_or(|(_, watched)| watched)));
        let printed = self.trace.read(&result.output)?;
        let live_printed = self.trace.read(&live.output)?;
        let (key, mut process) = match &step.work {
            // Each agent words the result of a patch in its own way.
            Work::Patch { .. } | Work::Edit(_) if !is_ours => {
                let shown =
                    |result: &CallResult| format!("{}: {:?}", result.status, self.trace.text(&result.output).trim());
                return Ok((live.status != result.status).then(|| Mismatch::new("status", shown(result), shown(&live))));
            }
            Work::Type { process, .. } => match self.processes.remove(&(call.thread, *process)) {
                Some(known) => (Some(*process), known),
                None => return Ok(None),
            },
            _ => (result.process, Process { number: call.id.0.0, started: Some(started), ..Process::default() }),
        };
        let key = key.filter(|_| result.exit_code.is_none());
        let is_only_piece = key.is_none() && !matches!(step.work, Work::Type { .. });
        process.has_gaps |= !(is_ours && is_only_piece) && result.dropped_bytes.max(live.dropped_bytes) > 0;
        process.recorded.extend(printed);
        process.now.extend(live_printed);
        process.exit_code = process.exit_code.or(live.exit_code);
        let mismatch = self.output(&process, key.is_none()).filter(|_| self.does_output_count(call, &process));
        if let Some(key) = key {
            self.processes.insert((call.thread, key), process);
            return Ok(mismatch);
        }
        if process.exit_code.is_none() && live.process.is_some() {
            let now = format!("still running after {} s", step.wait.as_secs());
            return Ok(Some(Mismatch::new("exit_code", "it ended", now)));
        }
        if let Some(old) = result.exit_code.filter(|old| Some(*old) != process.exit_code) {
            return Ok(Some(with_exit_codes(mismatch, old, process.exit_code)));
        }
        if mismatch.is_none() && is_ours && is_only_piece && result.dropped_bytes != live.dropped_bytes {
            let [recorded, now] = [result.dropped_bytes, live.dropped_bytes].map(|bytes| bytes.to_string());
            return Ok(Some(Mismatch::new("dropped_bytes", recorded, now)));
        }
        Ok(mismatch)
    }

    fn output(&mut self, process: &Process, ended: bool) -> Option<Mismatch> {
        let recorded = String::from_utf8_lossy(&process.recorded);
        let now = String::from_utf8_lossy(&process.now);
        self.live_fresh.advance(Timestamp::now());
        self.live_fresh.note(&now, Author::Tool, process.started);
        let normalisers = &self.options.normalisers;
        let texts = [normalisers.text(&recorded), normalisers.text(&now)];
        let fresh = |side| match side {
            0 => self.recorded_fresh.get_or_init(|| Fresh::of(self.trace)),
            _ => &self.live_fresh,
        };
        let [recorded, now] = self.pairing.mask(normalisers, [&texts[0], &texts[1]], fresh);
        match self.trace.session().behaviour {
            _ if process.has_gaps => None,
            Some(_) if ended => compare::texts("output", &recorded, &now),
            Some(_) => compare::partial_outputs(&recorded, &now),
            // Some agents trim an output.
            None if ended => {
                compare::texts("output", &compare::fill_gaps(recorded.trim_end(), now.trim_end()), now.trim_end())
            }
            None => None,
        }
    }

    /// Whether it counts that `process` printed something else. For the sake of the files, few outputs do.
    fn does_output_count(&mut self, call: &Call, process: &Process) -> bool {
        let Some(rebuilt) = &mut self.rebuilt else { return true };
        let [recorded, now] = [&process.recorded, &process.now].map(|bytes| String::from_utf8_lossy(bytes));
        // Some agents put words of their own around an output.
        if self.trace.session().behaviour.is_none() && recorded.contains(now.trim()) {
            return false;
        }
        let command = call.command.as_ref().map(|command| self.trace.text(command)).unwrap_or_default();
        let is_one_program = !command.contains([';', '|', '&', '\n', '$', '`']);
        let prints_files = command.split_whitespace().next().is_some_and(|program| FILE_PRINTERS.contains(&program));
        let counts = is_one_program && prints_files && now.len() <= UNSHORTENED_BYTES;
        rebuilt.other_outputs.extend((!counts).then(|| call.call_id.clone()));
        counts
    }

    fn check_files(&mut self) -> Option<(&'a Call, Mismatch)> {
        let ((call, complete), (scratch, _)) = self.unchecked.take().zip(self.scratch.as_ref())?;
        Some((call, self.files.compare(scratch, complete)?))
    }

    fn divergence(&self, call: &Call, mismatch: Mismatch) -> Divergence {
        let session = self.trace.session();
        let event = call.life.end.unwrap_or(call.id.0);
        let mut later = session.inferences.range(InferenceId(event)..).map(|(_, inference)| inference);
        Divergence {
            request: later.find(|inference| inference.thread == call.thread).map(|inference| inference.number),
            call_id: Some(call.call_id.clone()),
            ..mismatch.in_trace(self.trace, event, call.turn, Cause::ToolOutput)
        }
    }
}

/// The mismatch for two different exit codes. A difference in the `output` leads, since it says more about the cause.
fn with_exit_codes(output: Option<Mismatch>, old: i32, new: Option<i32>) -> Mismatch {
    let new = new.map_or("it did not start".into(), |code| code.to_string());
    let Some(Mismatch { field, recorded, now }) = output else {
        return Mismatch::new("exit_code", old.to_string(), new);
    };
    Mismatch::new(field, format!("{recorded} (exit {old})"), format!("{now} (exit {new})"))
}

impl Drop for Runner<'_> {
    /// Each task holds a reference to the scratch copy, which is removed only when the last reference is gone.
    fn drop(&mut self) {
        self.running.values().for_each(|(_, task)| task.abort());
    }
}
