//! A network that holds only a loopback, and the user namespace that it takes to make one without root.
//!
//! Each function here changes the calling process, which must have a single thread.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

/// Moves into new namespaces of these kinds, inside a new user namespace in which the process keeps its ids.
pub(crate) fn unshare_as_self(kinds: UnshareFlags) -> io::Result<()> {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    // SAFETY: the table of descriptors is not among what is unshared.
    unsafe { unshare_unsafe(kinds | UnshareFlags::NEWUSER) }?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Brings up the loopback of a new network namespace. It does not allocate, so a forked child may call it.
pub fn raise_loopback() -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: zeroes are a valid request, and the call reads only that request.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Creates the network, and returns its user and network namespaces. They last as long as these descriptors.
pub(crate) fn create() -> io::Result<[OwnedFd; 2]> {
    unshare_as_self(UnshareFlags::NEWNET)?;
    raise_loopback()?;
    Ok([File::open("/proc/self/ns/user")?.into(), File::open("/proc/self/ns/net")?.into()])
}

/// Moves into the `network` namespace, through the `user` namespace that owns it, if any. It does not allocate.
pub fn join(user: Option<impl AsFd>, network: impl AsFd) -> io::Result<()> {
    if let Some(user) = user {
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
    }
    Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
}
