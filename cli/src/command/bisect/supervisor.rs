//! Ending a rerun or a judge that takes too long, or when the user stops the search.

use std::io::{Read, Seek, SeekFrom};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rollbook_core::os::{self, ProcessGroup};
use rollbook_replay::fork::files::StepCopy;
use tokio::process::Command;
use tokio::sync::watch;

use crate::command::step_copy;
use crate::failure::{Failure, Result};
use crate::signals::Signals;

/// How much of the end of a command's output is kept.
const LAST_BYTES: i64 = 2000;
const LAST_LINES: usize = 8;
/// How long a command that is stopped may take to end its own processes.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Supervisor {
    is_interrupted: watch::Receiver<bool>,
    timeout: Duration,
}

/// Why work was ended early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    Interrupted,
    TimedOut,
}

/// How a command ended, and the last lines that it printed.
pub(super) struct Exit {
    pub(super) status: Result<ExitStatus, Stop>,
    pub(super) output: Vec<String>,
}

impl Supervisor {
    /// Listens for signals from now on, on a thread of its own, since the search has a new runtime for each rerun.
    pub(super) fn start(timeout: Duration) -> Result<Self> {
        let runtime = crate::agent::runtime()?;
        let mut signals = runtime.block_on(async { Signals::listen() })?;
        let (interrupt, is_interrupted) = watch::channel(false);
        let listen = move || {
            runtime.block_on(signals.next());
            interrupt.send_replace(true);
        };
        std::thread::Builder::new()
            .spawn(listen)
            .map_err(|cause| Failure::new(format!("cannot start a thread: {cause}")))?;
        Ok(Self { is_interrupted, timeout })
    }

    pub(super) fn is_interrupted(&self) -> bool {
        *self.is_interrupted.borrow()
    }

    /// What `work` gives, unless the user stops the search first.
    pub(super) async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut is_interrupted = self.is_interrupted.clone();
        tokio::select! {
            biased;
            _ = is_interrupted.wait_for(|is_interrupted| *is_interrupted) => None,
            value = work => Some(value),
        }
    }

    /// The same, unless the time for one rerun or one judge is up.
    pub(super) async fn limit<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let timed = self.unless_interrupted(tokio::time::timeout(self.timeout, work)).await;
        timed.ok_or(Stop::Interrupted)?.map_err(|_| Stop::TimedOut)
    }

    /// Runs `command` in `copy`, and then ends what it has left running.
    ///
    /// It has a process group of its own, so that a Ctrl-C cannot make it fail and pass for a verdict.
    pub(super) async fn run(&self, copy: &StepCopy, command: &mut Command) -> Result<Exit> {
        let name = command.as_std().get_program().to_string_lossy().into_owned();
        let failed = |cause| Failure::new(format!("cannot run {name}: {cause}"));
        let mut output = tempfile::tempfile().map_err(failed)?;
        command.stdout(output.try_clone().map_err(failed)?).stderr(output.try_clone().map_err(failed)?);
        os::detach_from_terminal(command.as_std_mut());
        let mut child = step_copy::spawn(copy, command.stdin(Stdio::null()))?.map_err(failed)?;
        let group = ProcessGroup::led_by(child.id().unwrap_or_default()).map_err(failed)?;
        let status = self.limit(child.wait()).await;
        if status.is_err() {
            group.ask_to_end();
            let _ = tokio::time::timeout(GRACE, child.wait()).await;
        }
        group.kill();
        let status = match status {
            Ok(status) => Ok(status.map_err(failed)?),
            Err(stop) => Err(stop),
        };
        Ok(Exit { status, output: last_lines(&mut output).map_err(failed)? })
    }
}

fn last_lines(file: &mut std::fs::File) -> std::io::Result<Vec<String>> {
    file.seek(SeekFrom::End(-LAST_BYTES)).or_else(|_| file.seek(SeekFrom::Start(0)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.trim_end().lines().map(String::from).collect();
    Ok(lines[lines.len().saturating_sub(LAST_LINES)..].to_vec())
}
