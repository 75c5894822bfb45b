//! A sandbox's keeper. It stays outside, while its child enters the sandbox and becomes the helper.
//!
//! When the helper ends or the lifeline closes, the keeper ends every process that is left. If Rollbook was killed, the
//! keeper is the last user of the placeholders and the undo folder. It then removes the placeholders and undoes changes
//! to protected paths.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Pid;

use crate::process::helper::message::{self, SandboxSetup};
use crate::process::helper::serve::serve;
use crate::process::keeper::{self, GRACE, Keeper, LIFELINE};
use crate::sandbox::{Isolation, Placeholders, UndoLease};

/// The keeper starts with the lifeline as its standard output.
pub(super) fn keep(control: &UnixStream) -> io::Result<()> {
    keeper::begin_role(c"sandbox-keeper")?;
    #[cfg(target_os = "linux")]
    let agent = open_agent();
    let (opening, network): (SandboxSetup, _) = message::receive(control)?;
    let mut placeholders = Placeholders::default();
    opening.placeholders.iter().try_for_each(|path| placeholders.hold(Path::new(path)))?;
    let _lease = opening.undo_folder.as_ref().map(|folder| UndoLease::take(Path::new(folder))).transpose()?;

    let Some(child) = fork_before_main()? else {
        // SAFETY: both are open. This closes the child's copy of the lifeline.
        unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
        super::finish(enter(control, &opening, network))
    };
    // SAFETY: both are open. This closes the keeper's copy of the control socket.
    unsafe { libc::dup2(libc::STDOUT_FILENO, LIFELINE) };
    let mut keeper = Keeper::of(child);
    keeper.wait_for_exit(2 * GRACE);
    keeper.end_all();
    #[cfg(target_os = "linux")]
    agent.inspect(wait_if_dying);
    Ok(())
}

/// A descriptor for the process that started this keeper.
#[cfg(target_os = "linux")]
fn open_agent() -> Option<OwnedFd> {
    use rustix::process::{PidfdFlags, getppid, pidfd_open};

    pidfd_open(getppid()?, PidfdFlags::empty()).ok()
}

/// A killed process closes its files one at a time. So the helper may have ended while the agent still has its locks on
/// the placeholders and the undo folder, and the keeper would leave the clean-up to the agent.
#[cfg(target_os = "linux")]
fn wait_if_dying(agent: &OwnedFd) {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let wait_for = |descriptor| {
        let mut watched = [PollFd::from_borrowed_fd(descriptor, PollFlags::IN)];
        _ = rustix::io::retry_on_intr(|| poll(&mut watched, Some(&Timespec { tv_sec: 2, tv_nsec: 0 })));
        watched[0].revents()
    };
    // An agent that lives shuts down only its own half of the lifeline, which is no hang-up.
    if wait_for(keeper::lifeline()).contains(PollFlags::HUP) {
        wait_for(std::os::fd::AsFd::as_fd(agent));
    }
}

fn fork_before_main() -> io::Result<Option<Pid>> {
    // SAFETY: the program's `main` has not run, so no other thread can hold a lock that the child needs.
    unsafe { keeper::fork() }
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn enter(control: &UnixStream, opening: &SandboxSetup, network: Vec<OwnedFd>) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if let [user, network] = &network[..] {
        crate::network_namespace::join(Some(user), network)?;
    }
    drop(network);
    // The keeper's locks must end with the keeper.
    keeper::close_from(3);
    match &opening.isolation {
        Isolation::None => serve(control),
        Isolation::Seatbelt { command_line } => {
            let mut command = Command::new(&command_line[0]);
            Err(command.args(&command_line[1..]).arg(super::program()?).envs(super::environment(super::HELPER)).exec())
        }
        #[cfg(target_os = "linux")]
        Isolation::Bubblewrap { program, mounts } => {
            use std::os::fd::AsRawFd;

            use rustix::fs::{Mode, OFlags};

            let mut command = crate::sandbox::bubblewrap::command(program, mounts, opening.new_network)?;
            for (name, value) in super::environment(super::HELPER) {
                command.arg("--setenv").args([name, value]);
            }
            // By its descriptor, since the sandbox may hide its path.
            let this_program = rustix::fs::open(super::program()?, OFlags::PATH, Mode::empty())?;
            Err(command.arg("--").arg(format!("/proc/self/fd/{}", this_program.as_raw_fd())).exec())
        }
        #[cfg(target_os = "linux")]
        Isolation::Namespaces { mounts } => {
            use rustix::process::{Signal, WaitOptions, set_parent_process_death_signal, waitpid};

            crate::sandbox::namespaces::enter(opening.new_network)?;
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if let Some(helper) = fork_before_main()? {
                return Ok(waitpid(Some(helper), WaitOptions::empty()).map(drop)?);
            }
            set_parent_process_death_signal(Some(Signal::KILL))?;
            crate::sandbox::namespaces::build(mounts)?;
            serve(control)
        }
        #[cfg(not(target_os = "linux"))]
        Isolation::Bubblewrap { .. } | Isolation::Namespaces { .. } => {
            Err(io::Error::other("this sandbox needs Linux"))
        }
    }
}

/// Makes a loopback for the sandboxes of one policy to share.
#[cfg(target_os = "linux")]
pub(super) fn hand_over_network(control: &UnixStream) -> io::Result<()> {
    use std::os::fd::AsFd;

    let [user, network] = crate::network_namespace::create()?;
    message::send(control, &message::Reply::Ok(()), &[user.as_fd(), network.as_fd()])
}
