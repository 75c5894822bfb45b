//! Passing file descriptors over a Unix socket, at most two with one message.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

const DESCRIPTOR_SPACE: usize = rustix::cmsg_space!(ScmRights(2));

#[cfg(target_os = "linux")]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::NOSIGNAL, RecvFlags::CMSG_CLOEXEC);
#[cfg(not(target_os = "linux"))]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::empty(), RecvFlags::empty());

/// Sends all of `bytes`, with `descriptors` attached to the first. It does not allocate, so a forked child may call it.
pub fn send(socket: &UnixStream, mut bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        attached.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    while !bytes.is_empty() {
        bytes = &bytes[retry_on_intr(|| sendmsg(socket, &[IoSlice::new(bytes)], &mut attached, FLAGS.0))?..];
        attached.clear();
    }
    Ok(())
}

/// Reads once into `buffer`. Returns the number of bytes, and the attached descriptors, which are closed on `exec`.
pub fn receive(socket: &UnixStream, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut attached, FLAGS.1))?;
    let mut descriptors = Vec::new();
    for message in attached.drain() {
        if let RecvAncillaryMessage::ScmRights(more) = message {
            descriptors.extend(more);
        }
    }
    #[cfg(not(target_os = "linux"))]
    descriptors.iter().try_for_each(|it| rustix::io::fcntl_setfd(it, rustix::io::FdFlags::CLOEXEC))?;
    Ok((received.bytes, descriptors))
}
