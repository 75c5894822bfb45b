//! A keeper and the process below it that is to become a command, both forked before the command is known.
//!
//! The two forks are most of what it costs to start a command, so the helper makes them while it is idle. It does so
//! only when nothing else runs in the sandbox. No command therefore sees a standby, and process ids are given out in
//! the same order as if there were none.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use super::message::{self, CONTROL};
use crate::process::Environment;
use crate::process::keeper::{self, Fork};

/// What a standby is to run. It comes with the command's output, and with its Landlock ruleset if it has one.
#[derive(Serialize, Deserialize)]
pub(super) struct Launch {
    pub argv: Vec<String>,
    pub cwd: OsString,
    pub env: Environment,
    pub tty: bool,
    /// It is said here too, so that a descriptor that got lost cannot leave the command unconfined.
    pub has_ruleset: bool,
}

/// The helper's end of a standby. Dropping it ends both processes.
pub(super) struct Standby {
    /// It takes one [`Launch`]. Then `exec` closes it, or it gives the reason why that failed.
    socket: UnixStream,
    lifeline: UnixStream,
    keeps_background: bool,
}

impl Standby {
    /// Only the helper may call this, since it has a single thread.
    pub(super) fn fork(keeps_background: bool) -> io::Result<Self> {
        let (socket, standbys_end) = UnixStream::pair()?;
        let (lifeline, keepers_end) = UnixStream::pair()?;
        // SAFETY: the helper has no other thread, so the child may call anything.
        if unsafe { keeper::fork() }?.is_some() {
            return Ok(Self { socket, lifeline, keeps_background });
        }
        drop((socket, lifeline));
        let Err(error) = run(&standbys_end, Fork { lifeline: keepers_end, keeps_background });
        _ = message::send(&standbys_end, &error.to_string(), &[]);
        keeper::exit(1)
    }

    /// Whether it is still waiting, for this kind of command.
    pub(super) fn is_ready(&self, keeps_background: bool) -> bool {
        let mut sockets = [&self.socket, &self.lifeline].map(|socket| PollFd::new(socket, PollFlags::IN));
        self.keeps_background == keeps_background && poll(&mut sockets, Some(&Default::default())) == Ok(0)
    }

    /// Returns the command's lifeline once its program is running.
    pub(super) fn launch(self, launch: &Launch, descriptors: &[BorrowedFd<'_>]) -> io::Result<UnixStream> {
        let sent = message::send(&self.socket, launch, descriptors);
        match message::receive::<String>(&self.socket) {
            Ok((reason, _)) => Err(io::Error::other(reason)),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => sent.map(|()| self.lifeline),
            Err(error) => Err(error),
        }
    }
}

/// Splits off the keeper, waits for the command and becomes it.
fn run(socket: &UnixStream, fork: Fork) -> io::Result<std::convert::Infallible> {
    // SAFETY: this is a freshly forked child.
    unsafe { fork.split() }?;
    drop(fork);
    keeper::rename(c"command-standby");
    // Rollbook must see the control socket close as soon as the helper dies.
    let null = File::open("/dev/null")?;
    // SAFETY: both are open, and this process never uses the control socket.
    unsafe { libc::dup2(null.as_raw_fd(), CONTROL) };
    // A signal that stayed blocked while this process waits would end the next command.
    keeper::reset_for_exec();

    let (launch, descriptors) = message::receive::<Launch>(socket)?;
    let mut descriptors = descriptors.into_iter();
    let mut next_descriptor = || descriptors.next().ok_or(rustix::io::Errno::MFILE);
    let output = next_descriptor()?;
    let ruleset = launch.has_ruleset.then(next_descriptor).transpose()?;
    Err(command(launch, output, ruleset)?.exec())
}

fn command(launch: Launch, output: OwnedFd, ruleset: Option<OwnedFd>) -> io::Result<Command> {
    let (program, arguments) = launch.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(launch.cwd).env_clear().envs(launch.env);
    command.stdin(if launch.tty { output.try_clone()?.into() } else { Stdio::null() });
    command.stdout(output.try_clone()?).stderr(output);
    let before_exec = move || {
        if launch.tty {
            rustix::process::ioctl_tiocsctty(io::stdin().as_fd())?;
        }
        keeper::reset_for_exec();
        ruleset.as_ref().map_or(Ok(()), confine)
    };
    // SAFETY: `exec` runs the closure in this process, with no fork.
    unsafe { command.pre_exec(before_exec) };
    Ok(command)
}

#[cfg(target_os = "linux")]
fn confine(ruleset: &OwnedFd) -> io::Result<()> {
    crate::sandbox::landlock::restrict_self(ruleset.as_fd())
}

#[cfg(not(target_os = "linux"))]
fn confine(_ruleset: &OwnedFd) -> io::Result<()> {
    Err(io::Error::other("this sandbox needs Linux"))
}
