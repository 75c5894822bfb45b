//! The helper itself: inside the sandbox, it starts each command that Rollbook asks for under a keeper.
#![allow(unsafe_code)]

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use super::message::{self, CONTROL, Reply, Request, Task};
use crate::process::keeper::{self, Fork, GRACE};
use crate::sandbox::Limits;

/// Returns once Rollbook has closed the control socket, and the commands have had time to end.
pub(super) fn serve(control: &UnixStream) -> io::Result<()> {
    keeper::begin_role(c"sandbox-helper")?;
    let (limits, _): (Option<Limits>, _) = message::receive(control)?;
    confine(limits.as_ref())?;
    message::send(control, &Reply::Ok(()), &[])?;
    loop {
        keeper::reap(|_, _| {});
        if !keeper::sleep(Some(CONTROL), None) {
            continue;
        }
        let Ok((task, _)) = message::receive(control) else { break };
        let done = match task {
            Task::Start(request) => start(request).map(Vec::from),
            Task::Listen => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map(|socket| vec![socket.into()]),
        };
        match done {
            Ok(opened) => message::send(control, &Reply::Ok(()), &Vec::from_iter(opened.iter().map(AsFd::as_fd)))?,
            Err(error) => message::send(control, &Reply::Err(error.to_string()), &[])?,
        }
    }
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

/// Gives Rollbook's ends of the command's output and of its lifeline.
fn start(request: Request) -> io::Result<[OwnedFd; 2]> {
    let (program, arguments) = request.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    // One pipe for both streams keeps their order.
    let (ours, theirs) = if request.tty { open_terminal()? } else { open_pipe()? };
    let (lifeline, keepers_end) = UnixStream::pair()?;
    #[cfg(target_os = "linux")]
    let enter = request
        .grants
        .map(|grants| crate::sandbox::landlock::confine_command(&grants, request.tty.then(|| theirs.as_fd())))
        .transpose()?;
    #[cfg(not(target_os = "linux"))]
    let enter = None;
    let fork =
        Fork { lifeline: keepers_end, on_terminal: request.tty, keeps_background: request.keeps_background, enter };

    let mut command = Command::new(program);
    command.args(arguments).current_dir(request.cwd).env_clear().envs(request.env);
    command.stdin(if request.tty { theirs.try_clone()?.into() } else { Stdio::null() });
    command.stdout(theirs.try_clone()?).stderr(theirs);
    // SAFETY: the closure runs in the forked child, as `split` requires.
    unsafe { command.pre_exec(move || fork.split()) };
    command.spawn()?;
    Ok([ours, lifeline.into()])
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
