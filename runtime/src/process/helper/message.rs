//! What Rollbook and a helper say to each other on the control socket.
//!
//! | From | Message | With descriptors |
//! | --- | --- | --- |
//! | Rollbook, for the sandbox's keeper | [`SandboxSetup`] | the namespaces of a loopback to join, if any |
//! | Rollbook, for the helper | its limits | |
//! | the helper | a [`Reply`], once it is ready | |
//! | Rollbook, for each command or socket | a [`Task`] | |
//! | the helper | a [`Reply`] | the command's output and its lifeline, or the socket |
//!
//! Both ends are the same program, so these have no version.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::descriptors;
use crate::process::Environment;
use crate::sandbox::{Grants, Isolation};

/// The control socket is the standard input of the helper, and of the processes that lead to it.
pub(super) const CONTROL: RawFd = 0;

const MAX_BYTES: usize = 64 << 20;

/// How to set a sandbox up, and what to clear away after it.
#[derive(Serialize, Deserialize)]
pub(super) struct SandboxSetup {
    pub isolation: Isolation,
    /// Whether the backend is to make a loopback, since there is none to join.
    pub new_network: bool,
    pub placeholders: Vec<OsString>,
    pub undo_folder: Option<OsString>,
}

/// What a helper is asked to do.
#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    Start(Request),
    /// Open a socket that listens on the sandbox's loopback, and hand it over.
    Listen,
}

/// A command to start.
#[derive(Serialize, Deserialize)]
pub(in crate::process) struct Request {
    pub argv: Vec<String>,
    pub cwd: OsString,
    pub env: Environment,
    pub tty: bool,
    pub keeps_background: bool,
    pub grants: Option<Grants>,
}

pub(super) type Reply = Result<(), String>;

/// Sends the length of `message`, then the message. At most two descriptors go with it.
pub(super) fn send(socket: &UnixStream, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let body = rmp_serde::to_vec(message).map_err(io::Error::other)?;
    if body.len() > MAX_BYTES {
        return Err(io::Error::other("it is too long"));
    }
    descriptors::send(socket, &[&(body.len() as u32).to_le_bytes()[..], &body].concat(), descriptors)
}

pub(super) fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut length = [0; 4];
    let (received, descriptors) = descriptors::receive(socket, &mut length)?;
    socket.read_exact(&mut length[received..])?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; length];
    socket.read_exact(&mut body)?;
    Ok((rmp_serde::from_slice(&body).map_err(io::Error::other)?, descriptors))
}
