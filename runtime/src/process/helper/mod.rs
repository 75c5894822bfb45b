//! The small process inside each sandbox that starts its commands, so that the agent's own process is never forked.
//!
//! ```text
//! Rollbook
//! └─ sandbox-keeper            outside the sandbox
//!    └─ sandbox-helper         inside it, below bwrap if that is the backend
//!       └─ command-keeper      one for each command
//!          └─ the command
//! ```
//!
//! The first two are this same program, started again: see [`entry`]. The last two begin as a [`standby`]. This file
//! is Rollbook's end.

mod entry;
mod message;
mod serve;
pub(super) mod stand_in;
mod standby;

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

pub(super) use self::message::Request;
use self::message::{Reply, SandboxSetup, Task};
use super::KILL_WAIT;
use crate::sandbox::{Network, Placeholders, Sandbox};

/// A helper that takes longer to answer has been stopped by a command, or is stuck.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// A token that each running command holds. A helper is in use while any such token exists.
#[derive(Clone, Default)]
pub(super) struct InUse {
    lost_a_keeper: Arc<AtomicBool>,
}

impl InUse {
    /// Records that the command's keeper was killed, so the command's processes may run on with nobody to end them.
    pub(super) fn report_lost_keeper(&self) {
        self.lost_a_keeper.store(true, Ordering::SeqCst);
    }
}

/// Rollbook's ends of a command that has started.
pub(super) struct Started {
    pub stream: OwnedFd,
    pub lifeline: UnixStream,
    pub in_use: InUse,
}

/// What is at the far end of a helper's sockets: the sandbox's keeper, or a [`stand_in`].
trait Peer: Send {
    /// Rollbook is about to wait for it. A process needs no telling.
    fn let_answer(&self) {}
    /// Collects it, once it has ended.
    fn wait(&mut self);
}

impl Peer for Child {
    fn wait(&mut self) {
        _ = Child::wait(self);
    }
}

/// Rollbook's ends of a sandbox that has not been set up yet.
pub(super) struct Link {
    control: UnixStream,
    lifeline: UnixStream,
    peer: Box<dyn Peer>,
    errors: Option<ChildStderr>,
}

impl Link {
    /// Starts a sandbox's keeper.
    pub(super) fn launch() -> io::Result<Self> {
        let (lifeline, keepers_end) = UnixStream::pair()?;
        let (control, mut keeper) = spawn(entry::KEEPER, OwnedFd::from(keepers_end).into())?;
        Ok(Self { control, lifeline, errors: keeper.stderr.take(), peer: Box::new(keeper) })
    }
}

/// A running sandbox. Dropping it ends all that is in it, and blocks until that is gone.
pub(super) struct Helper {
    pub sandbox: Sandbox,
    control: UnixStream,
    lifeline: UnixStream,
    peer: Box<dyn Peer>,
    in_use: InUse,
    placeholders: Placeholders,
}

impl Helper {
    /// Sets `sandbox` up. If it is to have a loopback and is given no `network` to join, it makes its own.
    pub(super) fn open(
        Link { control, lifeline, peer, errors }: Link,
        sandbox: Sandbox,
        placeholders: Placeholders,
        network: &[OwnedFd],
        undo_folder: Option<&Path>,
    ) -> io::Result<Self> {
        let opening = SandboxSetup {
            isolation: sandbox.isolation.clone(),
            new_network: has_loopback(&sandbox) && network.is_empty(),
            placeholders: placeholders.paths().collect(),
            undo_folder: undo_folder.map(Into::into),
        };
        let helper = Self { sandbox, control, lifeline, peer, in_use: InUse::default(), placeholders };

        let network: Vec<_> = network.iter().map(AsFd::as_fd).collect();
        let ready = message::send(&helper.control, &opening, &network)
            .and_then(|()| message::send(&helper.control, &helper.sandbox.limits, &[]))
            .and_then(|()| helper.reply());
        let Err(error) = ready else { return Ok(helper) };
        drop(helper);
        let stderr = errors.map(read_available).filter(|stderr| !stderr.is_empty());
        Err(io::Error::other(format!("the sandbox did not start: {}", stderr.unwrap_or_else(|| error.to_string()))))
    }

    pub(super) fn start(&self, request: Request) -> io::Result<Started> {
        let [stream, lifeline] = self.ask(&Task::Start(request))?;
        Ok(Started { stream, lifeline: lifeline.into(), in_use: self.in_use.clone() })
    }

    /// A socket that listens on the sandbox's loopback.
    pub(super) fn listen(&self) -> io::Result<TcpListener> {
        self.ask(&Task::Listen).map(|[socket]| socket.into())
    }

    fn ask<const N: usize>(&self, task: &Task) -> io::Result<[OwnedFd; N]> {
        let answer = message::send(&self.control, task, &[]).and_then(|()| self.reply());
        let (reply, descriptors) = answer.map_err(|error| {
            self.close();
            io::Error::other(format!("its sandbox has ended ({error}). The next command gets a new one"))
        })?;
        reply.map_err(io::Error::other)?;
        Ok(descriptors.try_into().map_err(|_| Errno::MFILE)?)
    }

    fn reply(&self) -> io::Result<(Reply, Vec<OwnedFd>)> {
        self.peer.let_answer();
        message::receive(&self.control)
    }

    /// Whether the helper can take a command. It writes only when asked, so a readable socket means that it has ended.
    pub(super) fn is_alive(&self) -> bool {
        let mut sockets = [&self.control, &self.lifeline].map(|socket| PollFd::new(socket, PollFlags::IN));
        poll(&mut sockets, Some(&Default::default())) == Ok(0)
    }

    /// Whether a command or a background job may be running in it.
    pub(super) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.in_use.lost_a_keeper) > 1 || self.has_lost_a_keeper()
    }

    pub(super) fn has_lost_a_keeper(&self) -> bool {
        self.in_use.lost_a_keeper.load(Ordering::SeqCst)
    }

    pub(super) fn has_placeholders(&self) -> bool {
        self.placeholders.paths().len() > 0
    }

    fn close(&self) {
        _ = self.control.shutdown(Shutdown::Both);
        _ = self.lifeline.shutdown(Shutdown::Write);
        self.peer.let_answer();
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.close();
        if wait_for_end(&self.lifeline, Instant::now() + KILL_WAIT) {
            self.peer.wait();
        }
    }
}

pub(super) fn has_loopback(sandbox: &Sandbox) -> bool {
    sandbox.limits.as_ref().is_some_and(|limits| limits.network == Network::Loopback)
}

/// Whether `sandbox` can be set up here.
#[cfg(target_os = "linux")]
pub(crate) fn can_start(sandbox: &Sandbox) -> bool {
    let opened =
        Link::launch().and_then(|link| Helper::open(link, sandbox.clone(), Placeholders::default(), &[], None));
    opened.inspect_err(|error| tracing::debug!(%error, "this backend does not work")).is_ok()
}

/// The namespaces of a new loopback, or none where only bubblewrap may make them, as on Ubuntu from 24.04.
pub(super) fn new_network() -> Vec<OwnedFd> {
    #[cfg(target_os = "linux")]
    if let Ok((control, mut maker)) = spawn(entry::NETWORK, Stdio::null()) {
        let made = message::receive::<Reply>(&control);
        _ = maker.kill();
        _ = maker.wait();
        return made.map(|(_, namespaces)| namespaces).unwrap_or_default();
    }
    Vec::new()
}

/// Starts this program again in `role`, and gives the control socket. With these options it does not fork this process.
fn spawn(role: &str, stdout: Stdio) -> io::Result<(UnixStream, Child)> {
    let (control, theirs) = UnixStream::pair()?;
    control.set_read_timeout(Some(REPLY_TIMEOUT))?;
    control.set_write_timeout(Some(REPLY_TIMEOUT))?;
    let mut command = Command::new(entry::program()?);
    command.arg0(role).current_dir("/").env_clear().envs(entry::environment(role));
    let child = command.stdin(OwnedFd::from(theirs)).stdout(stdout).stderr(Stdio::piped()).spawn()?;
    Ok((control, child))
}

/// The text that is in the pipe now, without waiting for more.
fn read_available(mut errors: impl Read + AsFd) -> String {
    let mut stderr = [0; 4096];
    let count = rustix::io::ioctl_fionbio(&errors, true).ok().and_then(|()| errors.read(&mut stderr).ok());
    String::from_utf8_lossy(&stderr[..count.unwrap_or(0)]).trim().to_owned()
}

/// Blocks until a keeper has closed its end of `lifeline`, and says whether it did so in time.
pub(super) fn wait_for_end(lifeline: &UnixStream, deadline: Instant) -> bool {
    while let Ok(left) = deadline.saturating_duration_since(Instant::now()).try_into() {
        match poll(&mut [PollFd::new(lifeline, PollFlags::HUP)], Some(&left)) {
            Err(Errno::INTR) => {}
            ready => return ready == Ok(1),
        }
    }
    false
}
