//! One running command: the task that moves its input and output.

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

use super::Command;
use super::helper::{InUse, Started, wait_for_end};
use super::keeper::Exit;
use super::output::{MAX_BYTES, Output};

use crate::sync::lock;

/// The exit code of a command whose keeper was killed, which kills the command.
const KILLED: i32 = 128 + libc::SIGKILL;

const READ_BYTES: usize = 64 * 1024;

pub(super) struct Child {
    pub number: u64,
    on_terminal: bool,
    /// Wakes whoever waits for a change in the state.
    pub changed: Notify,
    state: Mutex<State>,
    input_queued: Notify,
    lifeline: UnixStream,
}

#[derive(Default)]
pub(super) struct State {
    pub output: Output,
    /// Set once all of the command's own output is in.
    pub exit_code: Option<i32>,
    /// Whether it ended because its keeper or its whole sandbox did.
    pub was_cut_off: bool,
    /// Keeps the helper in use until the command and its background jobs have all ended.
    in_use: Option<InUse>,
    /// The typed input that the terminal has not read yet.
    input: VecDeque<u8>,
}

impl State {
    pub(super) fn is_gone(&self) -> bool {
        self.in_use.is_none()
    }
}

impl Child {
    /// Follows a command that a helper has started. Needs a tokio runtime.
    pub(super) fn follow(command: &Command, Started { stream, lifeline, in_use }: Started) -> io::Result<Arc<Self>> {
        let stream = register(stream)?;
        let reports = register(lifeline.try_clone()?.into())?;
        let child = Arc::new(Self {
            number: command.number,
            on_terminal: command.tty,
            changed: Notify::new(),
            state: Mutex::new(State { in_use: Some(in_use), ..State::default() }),
            input_queued: Notify::new(),
            lifeline,
        });
        let pumped = Arc::clone(&child);
        tokio::spawn(async move { pumped.pump(stream, reports).await });
        Ok(child)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Queues `bytes` for the terminal, and says whether it has one.
    pub(super) fn type_in(&self, bytes: &[u8]) -> bool {
        if self.on_terminal {
            self.state().input.extend(bytes);
            self.input_queued.notify_one();
        }
        self.on_terminal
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
        wait_for_end(&self.lifeline, deadline);
    }

    /// Runs until the keeper has gone, whether or not a call is waiting, so that the command never blocks on output.
    async fn pump(&self, stream: AsyncFd<OwnedFd>, reports: AsyncFd<OwnedFd>) {
        let mut buffer = vec![0; READ_BYTES];
        let mut open = true;
        while !self.state().is_gone() {
            let has_input = open && !self.state().input.is_empty();
            tokio::select! {
                report = read_report(&reports) => {
                    self.drain(stream.get_ref(), &mut buffer);
                    let mut state = self.state();
                    state.was_cut_off = state.exit_code.is_none() && report.is_none();
                    if let Some(in_use) = state.in_use.as_ref().filter(|_| state.was_cut_off) {
                        in_use.report_lost_keeper();
                    }
                    state.exit_code.get_or_insert(report.map_or(KILLED, |exit| exit.code.into()));
                    state.in_use.take_if(|_| report.is_none_or(|exit| !exit.left_jobs));
                }
                Ok(mut ready) = stream.readable(), if open => {
                    match ready.try_io(|stream| Ok(rustix::io::read(stream, &mut buffer[..])?)) {
                        // A terminal ends with an error, not with an empty read.
                        Ok(Ok(0) | Err(_)) => open = false,
                        Ok(Ok(count)) => self.push_output(&buffer[..count]),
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
                () = self.input_queued.notified() => {}
            }
            self.changed.notify_waiters();
            // A command that never stops printing must not starve the timers.
            tokio::task::yield_now().await;
        }
    }

    /// Reads what is there now. It does not wait for the end, which a background job may put off for good.
    fn drain(&self, stream: &OwnedFd, buffer: &mut [u8]) {
        // No pipe holds more than this, so any further output would come from a background job.
        let mut left = MAX_BYTES;
        while left > 0
            && let Ok(count @ 1..) = rustix::io::read(stream, &mut *buffer)
        {
            self.push_output(&buffer[..count]);
            left = left.saturating_sub(count);
        }
    }

    fn push_output(&self, bytes: &[u8]) {
        let mut state = self.state();
        if state.exit_code.is_none() {
            state.output.push(bytes);
        }
    }
}

/// `None` once the keeper has gone.
async fn read_report(reports: &AsyncFd<OwnedFd>) -> Option<Exit> {
    let mut report = [0; 2];
    let read = reports.async_io(Interest::READABLE, |socket| Ok(rustix::io::read(socket, &mut report)?)).await;
    matches!(read, Ok(2)).then(|| Exit::from_bytes(report))
}

#[allow(unsafe_code)]
fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    // SAFETY: an `OwnedFd` keeps one descriptor open until it is dropped, and nothing here replaces it.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}
