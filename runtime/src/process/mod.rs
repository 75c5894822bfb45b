//! The processes that a session starts.
//!
//! A call waits for its command only until the yield time. After that the command goes on under its number, and later
//! calls collect what it has printed since. A [`helper`] in each sandbox starts the commands, and nothing that they
//! start outlives [`Processes`]: see [`keeper`].

#[cfg(unix)]
mod child;
#[cfg(unix)]
mod helper;
#[cfg(unix)]
mod keeper;
mod output;
#[cfg(unix)]
pub(crate) mod piped;
#[cfg(unix)]
mod sandboxes;
#[cfg(unix)]
pub mod simulated;
#[cfg(all(test, unix))]
pub(crate) mod tests;
#[cfg(windows)]
mod windows;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rollbook_core::build;
use rollbook_machine::Confinement;
use rollbook_trace::Payload;
use rollbook_trace::event::{CallResult, CallStatus};
use tokio::time::timeout;

use self::child::Child;
#[cfg(target_os = "linux")]
pub(crate) use self::helper::can_start;
use self::sandboxes::Sandboxes;
#[cfg(windows)]
pub(crate) use self::windows::piped;
#[cfg(windows)]
use self::windows::{child, sandboxes};
use crate::call_result::{failed, timed};
use crate::sandbox::Sandbox;
use crate::sync::lock;

/// How many commands may run at once. As many again may wait to be collected, and as many leave background jobs.
const MAX_PROCESSES: usize = 64;

/// How long to wait for killed processes, which may be stuck in the kernel.
const KILL_WAIT: Duration = Duration::from_secs(2);

const CTRL_C: &str = "\u{3}";

const CUT_OFF_NOTE: &str =
    "The command was killed together with its sandbox or its keeper. The next command starts afresh.";

/// What the model is told to do about something that the sandbox refused.
pub(crate) const HOW_TO_ASK: &str = "If the task needs this, run the command again with `sandbox_permissions` set to \
    `require_escalated` and a `justification`, so that the user is asked. Do not work around it.";

/// A command to start.
#[derive(Debug, Clone)]
pub(crate) struct Command {
    /// The number by which later calls name the process, if it keeps running.
    pub number: u64,
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    /// Whether it gets a terminal. Without one its standard input is empty.
    pub tty: bool,
    /// How long the call waits for it.
    pub yield_time: Duration,
    /// `None` gives it full access.
    pub confinement: Option<Confinement>,
    /// A sandbox that the caller has set up, in place of the one that `confinement` calls for.
    pub sandbox: Option<Sandbox>,
    /// All of its variables.
    pub env: Environment,
}

/// The variables of a command.
pub(crate) type Environment = Vec<(OsString, OsString)>;

/// A future that is ready once a call should be cancelled.
pub(crate) trait Cancel: Future<Output = ()> + Send {}
impl<T: Future<Output = ()> + Send> Cancel for T {}

/// A callback that is given a command's output as it arrives.
pub(crate) trait OnOutput: Fn(&[u8]) + Send + Sync {}
impl<T: Fn(&[u8]) + Send + Sync> OnOutput for T {}

/// The commands of one session.
pub(crate) struct Processes {
    table: Mutex<Table>,
    /// Operations on the sandboxes block, so async code runs them on another thread.
    sandboxes: Arc<Mutex<Sandboxes>>,
    /// Held while a command starts, so that two commands cannot both take the last free slot.
    starting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Table {
    /// The commands whose end has not been reported.
    open: BTreeMap<u64, Arc<Child>>,
    /// The reported commands that may have left background jobs, oldest first.
    closed: Vec<Arc<Child>>,
}

impl Processes {
    /// Copies of protected paths are kept below `private`, if the backend needs any.
    pub(crate) fn new(private: PathBuf) -> Self {
        let sandboxes = Arc::new(Mutex::new(Sandboxes::new(private)));
        Self { table: Mutex::default(), sandboxes, starting: tokio::sync::Mutex::default() }
    }

    /// Starts `command`, and waits until it ends, its yield time is up or `cancel` is ready, which ends it.
    ///
    /// `progress` sees the first mebibyte of output as it arrives.
    pub(crate) async fn exec(&self, command: Command, progress: impl OnOutput, cancel: impl Cancel) -> CallResult {
        let started = Instant::now();
        let result = match self.start(&command).await {
            Ok(child) => self.collect(&child, command.yield_time, progress, cancel).await,
            Err(message) => failed(message),
        };
        timed(result, started)
    }

    /// Types `chars` into a running command, then waits as [`exec`](Self::exec) does. With no `chars` it only waits.
    ///
    /// A command without a terminal takes nothing but a lone Ctrl-C, as SIGINT.
    pub(crate) async fn write_stdin(
        &self,
        number: u64,
        chars: &str,
        yield_time: Duration,
        progress: impl OnOutput,
        cancel: impl Cancel,
    ) -> CallResult {
        let started = Instant::now();
        let result = match self.send(number, chars) {
            Ok(child) => self.collect(&child, yield_time, progress, cancel).await,
            Err(message) => failed(message),
        };
        // Naming the process that exited lets a reader of the log give the status to the call that started it.
        let result = build!(CallResult { process: result.process.or(result.exit_code.map(|_| number)), ..result });
        timed(result, started)
    }

    /// Opens `sandbox` for the commands that follow, and gives a socket that listens on its loopback. It blocks.
    pub(crate) fn listen(&self, sandbox: Sandbox) -> io::Result<TcpListener> {
        lock(&self.sandboxes).listen(sandbox)
    }

    /// Ends one command, whose output nobody will collect.
    pub(crate) fn end(&self, number: u64) {
        let mut table = self.table();
        table.open.get(&number).into_iter().for_each(|child| child.end());
        table.close(number);
    }

    /// Ends every command and all that they started, and blocks until they are gone.
    pub(crate) fn kill_all(&self) {
        let table = std::mem::take(&mut *self.table());
        let children = || table.open.values().chain(&table.closed);
        children().for_each(|child| child.end());
        let deadline = Instant::now() + KILL_WAIT;
        children().for_each(|child| child.block_until_gone(deadline));
        lock(&self.sandboxes).close_all();
    }

    /// Prepares for a change that the sandbox would not allow, such as an approved patch. It blocks.
    pub(crate) fn release_protected_paths(&self) {
        lock(&self.sandboxes).release_protected_paths();
    }

    /// Leaves the working folder to the user, and says what had to be undone there. It blocks.
    pub(crate) fn end_turn(&self) -> Option<String> {
        let mut sandboxes = lock(&self.sandboxes);
        sandboxes.release_protected_paths();
        sandboxes.take_undone()
    }

    /// Whether the command with this number, or anything that it started, may still be running.
    pub(crate) fn is_alive(&self, number: u64) -> bool {
        let table = self.table();
        table.open.values().chain(&table.closed).any(|child| child.number == number && !child.state().is_gone())
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    async fn with_sandboxes<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Sandboxes) -> T + Send + 'static,
    ) -> io::Result<T> {
        let sandboxes = Arc::clone(&self.sandboxes);
        Ok(tokio::task::spawn_blocking(move || work(&mut lock(&sandboxes))).await?)
    }

    async fn start(&self, command: &Command) -> Result<Arc<Child>, String> {
        let program = command.argv.first().ok_or("The command is empty.")?;
        // The caller's own sandbox may have folders that the machine does not.
        if command.sandbox.is_none() && !command.cwd.is_dir() {
            return Err(format!("Cannot run in {}: there is no such folder.", command.cwd.display()));
        }
        let _starting = self.starting.lock().await;
        self.table().check_capacity(command.number)?;
        let copy = command.clone();
        let started = self.with_sandboxes(move |sandboxes| sandboxes.start(copy)).await.flatten();
        let child = started.and_then(|started| Child::follow(command, started));
        let child = child.map_err(|error| format!("Cannot run {program}: {error}."))?;
        self.table().open.insert(command.number, Arc::clone(&child));
        Ok(child)
    }

    fn send(&self, number: u64, chars: &str) -> Result<Arc<Child>, String> {
        let table = self.table();
        let Some(child) = table.open.get(&number) else {
            return Err(format!("There is no process {number}: it has ended, or never ran. {}", table.list_running()));
        };
        let is_only_to_collect = chars.is_empty() || child.state().exit_code.is_some();
        if is_only_to_collect || child.type_in(chars.as_bytes()) {
            // Nothing is left to send.
        } else if chars == CTRL_C {
            child.interrupt();
        } else {
            return Err(format!(
                "The input of process {number} is closed. To type into a command, start it with tty set to true."
            ));
        }
        Ok(Arc::clone(child))
    }

    /// Waits for `child` as [`exec`](Self::exec) describes, and takes the output that it has printed.
    async fn collect(&self, child: &Child, wait: Duration, progress: impl OnOutput, cancel: impl Cancel) -> CallResult {
        let number = child.number;
        let cancelled = tokio::select! {
            biased;
            _ = timeout(wait, follow(child, &progress)) => false,
            () = cancel => true,
        };
        if cancelled {
            child.end();
            _ = timeout(KILL_WAIT, follow(child, &progress)).await;
        }

        // The check ends the command if it has changed a protected path, so it must come before the state is read.
        let undone = self.with_sandboxes(Sandboxes::check).await.ok().flatten();
        if undone.is_some() {
            child.end();
            _ = timeout(KILL_WAIT, follow(child, &progress)).await;
        }

        let (exit_code, was_cut_off, (mut bytes, dropped_bytes)) = {
            let mut state = child.state();
            let ended = cancelled || state.exit_code.is_some();
            (state.exit_code, state.was_cut_off, state.output.take(ended))
        };
        match &undone {
            Some(undone) => add_note(&mut bytes, &format!("{undone} {HOW_TO_ASK}")),
            None if was_cut_off && !cancelled => add_note(&mut bytes, CUT_OFF_NOTE),
            None => {}
        }
        let output = Payload::new(bytes);
        let result = match exit_code {
            _ if cancelled => CallResult::new(CallStatus::Interrupted, output),
            Some(0) if undone.is_some() => CallResult::exited(1, output),
            Some(code) => CallResult::exited(code, output),
            None => build!(CallResult { process: Some(number), ..CallResult::new(CallStatus::Succeeded, output) }),
        };
        if result.process.is_none() {
            self.table().close(number);
        }
        build!(CallResult { dropped_bytes, ..result })
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.kill_all();
    }
}

impl Table {
    /// Refuses a number that is taken, and a process beyond the limit.
    fn check_capacity(&mut self, number: u64) -> Result<(), String> {
        if self.open.contains_key(&number) {
            return Err(format!("There is already a process {number}."));
        }
        if self.running().count() >= MAX_PROCESSES {
            return Err(format!(
                "{MAX_PROCESSES} processes are running, which is the limit. End one by sending it \\u0003 with \
                 write_stdin. {}",
                self.list_running()
            ));
        }
        self.trim();
        Ok(())
    }

    fn running(&self) -> impl Iterator<Item = u64> {
        self.open.iter().filter(|(_, child)| child.state().exit_code.is_none()).map(|(number, _)| *number)
    }

    fn list_running(&self) -> String {
        let numbers: Vec<_> = self.running().map(|number| number.to_string()).collect();
        if numbers.is_empty() { "None is running.".into() } else { format!("Running: {}.", numbers.join(", ")) }
    }

    fn close(&mut self, number: u64) {
        self.closed.extend(self.open.remove(&number));
    }

    /// Beyond the limit, drops the oldest results that nobody collected and ends the oldest background jobs.
    fn trim(&mut self) {
        let ended = self.open.iter().filter(|(_, child)| child.state().exit_code.is_some());
        let stale: Vec<_> = ended.rev().skip(MAX_PROCESSES).map(|(number, _)| *number).collect();
        stale.into_iter().for_each(|number| self.close(number));
        self.closed.retain(|child| !child.state().is_gone());
        let excess = self.closed.len().saturating_sub(MAX_PROCESSES);
        self.closed.drain(..excess).for_each(|child| child.end());
    }
}

/// Passes on output until the command has exited.
async fn follow(child: &Child, progress: &impl OnOutput) {
    loop {
        // The future is made before the state is read, so that no change falls between the two.
        let changed = child.changed.notified();
        let (fresh, exited) = {
            let mut state = child.state();
            (state.output.progress(), state.exit_code.is_some())
        };
        if !fresh.is_empty() {
            progress(&fresh);
        }
        if exited {
            return;
        }
        changed.await;
    }
}

/// Adds a line of Rollbook's own to a command's output.
pub(crate) fn add_note(output: &mut Vec<u8>, note: &str) {
    output.extend(output.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
    output.extend(format!("[Sandbox: {note}]\n").bytes());
}
