//! A Linux network namespace whose only device is its own loopback, with one socket of Rollbook's in it.
//!
//! A short-lived child makes the namespace and hands back the socket, so Rollbook itself stays outside and a failure
//! changes nothing. Without the right to make one, the child first makes a user namespace in which every id that can
//! be mapped stands for itself. No other namespace is made: files, processes and the terminal stay the same.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rollbook_runtime::{descriptors, network_namespace};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

const BACKLOG: i32 = 1024;

pub(in crate::command) struct Namespace {
    user: Option<File>,
    network: File,
}

impl Namespace {
    /// Creates a namespace, and a socket that listens on its loopback.
    pub(in crate::command) fn create() -> io::Result<(Self, TcpListener)> {
        Self::create_with(UnshareFlags::NEWNET)
            .or_else(|_| Self::create_with(UnshareFlags::NEWNET | UnshareFlags::NEWUSER))
    }

    fn create_with(flags: UnshareFlags) -> io::Result<(Self, TcpListener)> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: the child only makes system calls, and leaves by `_exit`.
        let pid = match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                drop(ours);
                let status =
                    run_child(flags, &theirs).map_or_else(|error| error.raw_os_error().unwrap_or(libc::EPERM), |()| 0);
                // SAFETY: it runs none of the parent's destructors.
                unsafe { libc::_exit(status) }
            }
            pid => Pid::from_raw(pid).ok_or(Errno::SRCH)?,
        };
        drop(theirs);
        let made = receive(&ours).map(|[socket, process]| Ok((Self::open(flags, &process)?, socket.into())));
        if made.is_some() {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        drop(ours);
        let ended = retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
        let errno = ended.ok().flatten().and_then(|(_, status)| status.exit_status());
        made.unwrap_or_else(|| Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EPERM))))
    }

    /// Opens the child's namespaces and maps its ids. `process` is the child's folder in `/proc`.
    fn open(flags: UnshareFlags, process: &OwnedFd) -> io::Result<Self> {
        let open = |name: &str, access| {
            rustix::fs::openat(process, name, access | OFlags::CLOEXEC, Mode::empty()).map(File::from)
        };
        let write = |name: &str, text: &str| open(name, OFlags::WRONLY)?.write_all(text.as_bytes());
        let network = open("ns/net", OFlags::RDONLY)?;
        if !flags.contains(UnshareFlags::NEWUSER) {
            return Ok(Self { user: None, network });
        }
        // Root may map every id, and so keeps its rights over other users' files. Anyone else may map only their own.
        let uid = rustix::process::geteuid().as_raw();
        let gid = rustix::process::getegid().as_raw();
        if write("uid_map", &identity_map("uid_map")?).is_err() {
            write("uid_map", &format!("{uid} {uid} 1"))?;
        }
        if write("gid_map", &identity_map("gid_map")?).is_err() {
            write("setgroups", "deny")?;
            write("gid_map", &format!("{gid} {gid} 1"))?;
        }
        Ok(Self { user: Some(open("ns/user", OFlags::RDONLY)?), network })
    }

    /// Makes `command` start in the namespace.
    pub(in crate::command) fn confine(self, command: &mut tokio::process::Command) {
        let enter = move || network_namespace::join(self.user.as_ref(), &self.network);
        // SAFETY: `enter` only makes system calls.
        unsafe { command.pre_exec(enter) };
    }
}

/// A map in which each id that this process knows stands for itself.
fn identity_map(name: &str) -> io::Result<String> {
    let own = std::fs::read_to_string(format!("/proc/self/{name}"))?;
    let line = |line: &str| match line.split_whitespace().collect::<Vec<_>>().as_slice() {
        [first, _, count] => format!("{first} {first} {count}\n"),
        _ => String::new(),
    };
    Ok(own.lines().map(line).collect())
}

/// The child's work. It must not allocate, since another thread may have held the allocator's lock at the fork.
fn run_child(flags: UnshareFlags, parent: &UnixStream) -> io::Result<()> {
    // SAFETY: the table of descriptors is not among what is unshared.
    unsafe { rustix::thread::unshare_unsafe(flags) }?;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    network_namespace::raise_loopback()?;
    rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0))?;
    rustix::net::listen(&socket, BACKLOG)?;
    // The folder is sent, since the child's pid would name another process if `/proc` is of another pid namespace.
    let process = rustix::fs::open(c"/proc/self", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    descriptors::send(parent, b"1", &[socket.as_fd(), process.as_fd()])?;
    // The parent needs this process until it has opened its namespaces.
    Ok(retry_on_intr(|| rustix::io::read(parent, &mut [0])).map(drop)?)
}

/// The socket and the folder in `/proc` that the child sends, or `None` if it has failed.
fn receive(child: &UnixStream) -> Option<[OwnedFd; 2]> {
    descriptors::receive(child, &mut [0]).ok()?.1.try_into().ok()
}
