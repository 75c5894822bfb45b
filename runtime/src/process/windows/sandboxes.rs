//! Starts the commands that need no sandbox, and refuses the others.

use std::io::{self, PipeReader};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Stdio;

use rollbook_core::os::ProcessGroup;

use crate::process::Command;
use crate::sandbox::Sandbox;

pub(in crate::process) struct Started {
    pub process: std::process::Child,
    pub group: ProcessGroup,
    /// Both of its streams.
    pub output: PipeReader,
}

pub(in crate::process) struct Sandboxes;

impl Sandboxes {
    pub(in crate::process) fn new(_private: PathBuf) -> Self {
        Self
    }

    pub(in crate::process) fn start(&mut self, command: Command) -> io::Result<Started> {
        if command.confinement.is_some() || command.sandbox.is_some() {
            return Err(io::Error::other("Windows has no sandbox. Use WSL, or run with --sandbox danger-full-access"));
        }
        if command.tty {
            return Err(io::Error::other("on Windows a command gets no terminal, so run it with tty set to false"));
        }
        let (output, writer) = io::pipe()?;
        let mut ready = super::command(&command.argv, &command.cwd, &command.env)?;
        let mut process = ready.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
        let group = ProcessGroup::led_by(process.id()).inspect_err(|_| _ = process.kill())?;
        Ok(Started { process, group, output })
    }

    pub(in crate::process) fn listen(&mut self, sandbox: Sandbox) -> io::Result<TcpListener> {
        match sandbox {}
    }

    pub(in crate::process) fn check(&mut self) -> Option<String> {
        None
    }

    pub(in crate::process) fn take_undone(&mut self) -> Option<String> {
        None
    }

    pub(in crate::process) fn release_protected_paths(&mut self) {}

    pub(in crate::process) fn close_all(&mut self) {}
}
