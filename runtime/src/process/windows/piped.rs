//! A long-lived program that is spoken to over its standard streams.

use std::io;
use std::path::Path;
use std::process::Stdio;

use rollbook_core::os::ProcessGroup;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use crate::process::{Environment, KILL_WAIT};

pub(crate) struct Piped {
    process: Child,
    group: ProcessGroup,
}

impl Piped {
    pub(crate) fn spawn(
        argv: &[String],
        cwd: &Path,
        env: &Environment,
    ) -> io::Result<(Self, ChildStdin, ChildStdout, ChildStderr)> {
        let mut command = tokio::process::Command::from(super::command(argv, cwd, env)?);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn()?;
        let group = ProcessGroup::led_by(process.id().unwrap_or_default())?;
        let streams = process.stdin.take().zip(process.stdout.take()).zip(process.stderr.take());
        let ((stdin, stdout), stderr) = streams.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((Self { process, group }, stdin, stdout, stderr))
    }

    pub(crate) async fn wait_until_gone(&mut self) -> Option<u8> {
        let code = self.process.wait().await.ok()?.code()?;
        self.group.kill();
        // A code has 32 bits here, and a failure must not be cut down to 0.
        Some(code.try_into().unwrap_or(u8::MAX))
    }

    pub(crate) async fn end(&mut self) {
        self.group.kill();
        _ = tokio::time::timeout(KILL_WAIT, self.wait_until_gone()).await;
    }
}
