//! The helper itself: inside the sandbox, it starts each command that Rollbook asks for under a keeper.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use super::message::{self, CONTROL, Reply, Request, Task};
use super::standby::{Launch, Standby};
use crate::process::keeper::{self, GRACE};
use crate::sandbox::Limits;
#[cfg(target_os = "linux")]
use crate::sandbox::landlock::CommandRulesets;

/// Returns once Rollbook has closed the control socket, and the commands have had time to end.
pub(super) fn serve(control: &UnixStream) -> io::Result<()> {
    keeper::begin_role(c"sandbox-helper")?;
    let (limits, _): (Option<Limits>, _) = message::receive(control)?;
    confine(limits.as_ref())?;
    message::send(control, &Reply::Ok(()), &[])?;
    let mut starter = Starter::default();
    loop {
        if !keeper::reap(|_, _| {}) {
            starter.prepare_next();
        }
        if !keeper::sleep(Some(CONTROL), None) {
            continue;
        }
        let Ok((task, _)) = message::receive(control) else { break };
        let done = match task {
            Task::Start(request) => starter.start(request).map(Vec::from),
            Task::Listen => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map(|socket| vec![socket.into()]),
        };
        match done {
            Ok(opened) => message::send(control, &Reply::Ok(()), &Vec::from_iter(opened.iter().map(AsFd::as_fd)))?,
            Err(error) => message::send(control, &Reply::Err(error.to_string()), &[])?,
        }
    }
    drop(starter);
    let deadline = Instant::now() + GRACE + GRACE / 2;
    while keeper::reap(|_, _| {}) && Instant::now() < deadline {
        keeper::sleep(None, Some(deadline.saturating_duration_since(Instant::now())));
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn confine(limits: Option<&Limits>) -> io::Result<()> {
    // No command may trace the helper, or reach its descriptors and its program through /proc.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    limits.map_or(Ok(()), crate::sandbox::landlock::confine_helper)
}

#[cfg(not(target_os = "linux"))]
fn confine(limits: Option<&Limits>) -> io::Result<()> {
    limits.map_or(Ok(()), |_| Err(io::Error::other("this sandbox needs Linux")))
}

/// Starts commands, and keeps from one to the next what makes that faster.
#[derive(Default)]
struct Starter {
    standby: Option<Standby>,
    /// Whether the last command could keep background jobs, until a standby is forked for one like it.
    last_kept_background: Option<bool>,
    #[cfg(target_os = "linux")]
    rulesets: CommandRulesets,
}

impl Starter {
    /// Call this when nothing runs in the sandbox. After a failure the next command forks for itself.
    fn prepare_next(&mut self) {
        self.standby = self.last_kept_background.take().and_then(|keeps| Standby::fork(keeps).ok());
    }

    /// Gives Rollbook's ends of the command's output and of its lifeline.
    fn start(&mut self, request: Request) -> io::Result<[OwnedFd; 2]> {
        let Request { argv, cwd, env, tty, keeps_background, grants } = request;
        self.last_kept_background = Some(keeps_background);
        let standby = self.standby.take().filter(|standby| standby.is_ready(keeps_background));
        let standby = standby.map_or_else(|| Standby::fork(keeps_background), Ok)?;
        // One pipe for both streams keeps their order.
        let (ours, theirs) = if tty { open_terminal()? } else { open_pipe()? };
        #[cfg(target_os = "linux")]
        let ruleset = grants.map(|grants| self.rulesets.get(grants, tty.then(|| theirs.as_fd()))).transpose()?;
        #[cfg(not(target_os = "linux"))]
        let ruleset: Option<OwnedFd> = grants.and(None);
        let descriptors: Vec<_> = [&theirs].into_iter().chain(&ruleset).map(AsFd::as_fd).collect();
        let lifeline = standby.launch(&Launch { argv, cwd, env, tty, has_ruleset: ruleset.is_some() }, &descriptors)?;
        Ok([ours, lifeline.into()])
    }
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
