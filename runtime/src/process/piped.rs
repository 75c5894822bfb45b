//! A long-lived program that is spoken to over its standard streams, under a keeper like any command.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

use super::Environment;
use super::keeper::{Exit, Fork, reset_for_exec};

/// Dropping it ends the program and all that it started, and so does the death of this process.
pub(crate) struct Piped {
    lifeline: tokio::net::UnixStream,
    exit_code: Option<u8>,
}

impl Piped {
    /// Starts `argv` outside the sandbox. Needs a tokio runtime.
    #[allow(unsafe_code)]
    pub(crate) fn spawn(
        argv: &[String],
        cwd: &Path,
        env: &Environment,
    ) -> io::Result<(Self, ChildStdin, ChildStdout, ChildStderr)> {
        let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let (lifeline, keepers_end) = UnixStream::pair()?;
        lifeline.set_nonblocking(true)?;
        let lifeline = tokio::net::UnixStream::from_std(lifeline)?;

        let mut process = tokio::process::Command::new(program);
        process.args(arguments).current_dir(cwd).env_clear().envs(env.iter().cloned());
        process.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A background job would hold the pipes open, and hide that the program has died.
        let fork = Fork { lifeline: keepers_end, keeps_background: false };
        // SAFETY: the closure runs in the forked child, as `split` requires, and makes only async-signal-safe calls.
        unsafe { process.pre_exec(move || fork.split().map(|()| reset_for_exec())) };
        let mut keeper = process.spawn()?;
        let streams = keeper.stdin.take().zip(keeper.stdout.take()).zip(keeper.stderr.take());
        let ((stdin, stdout), stderr) = streams.ok_or(io::ErrorKind::BrokenPipe)?;
        tokio::spawn(async move { keeper.wait().await });
        Ok((Self { lifeline, exit_code: None }, stdin, stdout, stderr))
    }

    /// Waits until nothing of the program is left, and gives its exit code. It is safe to cancel.
    pub(crate) async fn wait_until_gone(&mut self) -> Option<u8> {
        // The keeper writes both bytes at once.
        let mut report = [0; 2];
        while let Ok(2) = self.lifeline.read(&mut report).await {
            self.exit_code = Some(Exit::from_bytes(report).code);
        }
        self.exit_code
    }

    /// Has the keeper end it: SIGTERM, and soon after SIGKILL.
    pub(crate) async fn end(&mut self) {
        _ = self.lifeline.shutdown().await;
        _ = tokio::time::timeout(super::KILL_WAIT, self.wait_until_gone()).await;
    }
}
