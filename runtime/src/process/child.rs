//! One running command: its start, and the task that moves its input and output.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

use super::keeper::Plan;
use super::output::{MAX_BYTES, Output};
use super::{Command, Launcher};
use crate::sandbox::Launch;

/// The exit code of a command whose keeper was killed, which kills the command.
const KILLED: i32 = 128 + libc::SIGKILL;

const READ_BYTES: usize = 64 * 1024;

pub(super) struct Child {
    pub number: u64,
    pub on_terminal: bool,
    /// Wakes whoever waits for a change in the state.
    pub changed: Notify,
    state: Mutex<State>,
    typed: Notify,
    lifeline: UnixStream,
}

#[derive(Default)]
pub(super) struct State {
    pub output: Output,
    /// Set once all of the command's own output is in.
    pub exit_code: Option<i32>,
    /// Whether its background jobs have ended too.
    pub gone: bool,
    /// What the terminal has not taken yet.
    input: VecDeque<u8>,
}

impl Child {
    /// Starts `command` under a keeper. Needs a tokio runtime.
    #[allow(unsafe_code)]
    pub(super) fn spawn(
        command: &Command,
        launcher: Option<Launcher<'_>>,
        env: &[(OsString, OsString)],
    ) -> io::Result<Arc<Self>> {
        // One pipe for both streams keeps their order.
        let (ours, theirs) = if command.tty { open_terminal()? } else { open_pipe()? };
        let stream = register(ours)?;
        let (lifeline, keepers_end) = UnixStream::pair()?;
        let reports = register(lifeline.try_clone()?.into())?;
        let stdin = if command.tty { theirs.try_clone()?.into() } else { Stdio::null() };
        let stdout = theirs.try_clone()?;

        let launch = match (launcher, &command.confinement) {
            (Some(launcher), _) => launcher()?,
            (None, Some(confinement)) => {
                confinement.launch(&command.argv, &command.cwd, command.tty.then(|| theirs.as_fd()))?
            }
            (None, None) => Launch::new(&command.argv),
        };
        let mut process = tokio::process::Command::new(&launch.argv[0]);
        process.args(&launch.argv[1..]).current_dir(&command.cwd).env_clear().envs(env.iter().cloned());
        process.stdin(stdin).stdout(stdout).stderr(theirs);
        let plan = Arc::new(Plan::new(launch, keepers_end, command.tty));
        let childs_plan = Arc::clone(&plan);
        // SAFETY: the closure runs in the forked child, as `split` requires, and makes only async-signal-safe calls.
        unsafe { process.pre_exec(move || childs_plan.split()) };
        let mut keeper = process.spawn().inspect_err(|_| plan.launch.placeholders.release())?;

        let (changed, typed) = (Notify::new(), Notify::new());
        let child = Arc::new(Self {
            number: command.number,
            on_terminal: command.tty,
            changed,
            state: Mutex::default(),
            typed,
            lifeline,
        });
        let pumped = Arc::clone(&child);
        tokio::spawn(async move {
            pumped.pump(stream, reports).await;
            _ = keeper.wait().await;
        });
        Ok(child)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues `bytes` for the terminal.
    pub(super) fn type_in(&self, bytes: &[u8]) {
        self.state().input.extend(bytes);
        self.typed.notify_one();
    }

    /// Sends the command's process group SIGINT.
    pub(super) fn interrupt(&self) {
        _ = io::Write::write(&mut &self.lifeline, &[0]);
    }

    /// Has the keeper end the command and all that it started.
    pub(super) fn end(&self) {
        _ = self.lifeline.shutdown(Shutdown::Write);
    }

    /// After [`end`](Self::end), blocks until the keeper is done. Needs no runtime.
    pub(super) fn block_until_gone(&self, deadline: Instant) {
        while let Ok(left) = deadline.saturating_duration_since(Instant::now()).try_into() {
            if poll(&mut [PollFd::new(&self.lifeline, PollFlags::HUP)], Some(&left)) != Err(Errno::INTR) {
                return;
            }
        }
    }

    /// Runs until the keeper has gone, whether or not a call is waiting, so that the command never blocks on output.
    async fn pump(&self, stream: AsyncFd<OwnedFd>, reports: AsyncFd<OwnedFd>) {
        let mut buffer = vec![0; READ_BYTES];
        let mut open = true;
        while !self.state().gone {
            let has_input = open && !self.state().input.is_empty();
            tokio::select! {
                report = read_report(&reports) => {
                    self.drain(stream.get_ref(), &mut buffer);
                    let mut state = self.state();
                    state.exit_code.get_or_insert(report.map_or(KILLED, i32::from));
                    state.gone = report.is_none();
                }
                Ok(mut ready) = stream.readable(), if open => {
                    match ready.try_io(|stream| Ok(rustix::io::read(stream, &mut buffer[..])?)) {
                        // A terminal ends with an error, not with an empty read.
                        Ok(Ok(0) | Err(_)) => open = false,
                        Ok(Ok(count)) => self.keep(&buffer[..count]),
                        Err(_would_block) => continue,
                    }
                }
                Ok(mut ready) = stream.writable(), if has_input => {
                    let input = &mut self.state().input;
                    match ready.try_io(|stream| Ok(rustix::io::write(stream, input.as_slices().0)?)) {
                        Ok(Ok(count)) => _ = input.drain(..count),
                        Ok(Err(_)) => input.clear(),
                        Err(_would_block) => {}
                    }
                }
                () = self.typed.notified() => {}
            }
            self.changed.notify_waiters();
            // A command that never stops printing must not starve the timers.
            tokio::task::yield_now().await;
        }
    }

    /// Reads what is there now. It does not wait for the end, which a background job may put off for good.
    fn drain(&self, stream: &OwnedFd, buffer: &mut [u8]) {
        // No pipe holds more, so the rest would be that job's.
        let mut left = MAX_BYTES;
        while left > 0
            && let Ok(count @ 1..) = rustix::io::read(stream, &mut *buffer)
        {
            self.keep(&buffer[..count]);
            left = left.saturating_sub(count);
        }
    }

    fn keep(&self, bytes: &[u8]) {
        let mut state = self.state();
        if state.exit_code.is_none() {
            state.output.push(bytes);
        }
    }
}

/// The exit code, or `None` once the keeper has gone.
async fn read_report(reports: &AsyncFd<OwnedFd>) -> Option<u8> {
    let mut code = [0];
    let read = reports.async_io(Interest::READABLE, |socket| Ok(rustix::io::read(socket, &mut code)?)).await;
    matches!(read, Ok(1)).then_some(code[0])
}

#[allow(unsafe_code)]
fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    // SAFETY: an `OwnedFd` keeps one descriptor open until it is dropped, and nothing here replaces it.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

fn open_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    Ok((reader.into(), writer.into()))
}

fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    #[cfg(target_os = "linux")]
    let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    #[cfg(not(target_os = "linux"))]
    let ours = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)
        .and_then(|ours| rustix::io::fcntl_setfd(&ours, rustix::io::FdFlags::CLOEXEC).map(|()| ours))?;
    pty::grantpt(&ours)?;
    pty::unlockpt(&ours)?;
    let name = pty::ptsname(&ours, Vec::new())?;
    let theirs = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    tcsetwinsize(&theirs, Winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 })?;
    Ok((ours, theirs))
}
