//! A server that is a child process: its start, its end, and what it said on standard error.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{Host, McpServer};
use crate::process::piped::Piped;
use crate::sync::lock;

/// How long a server has to exit once its input is closed, or its output has ended.
const EXIT_WAIT: Duration = Duration::from_millis(300);
/// How much of the end of standard error is kept.
const KEPT_BYTES: usize = 8 << 10;

pub(super) struct Process {
    piped: Piped,
    stderr: Arc<Mutex<Vec<u8>>>,
    reading: JoinHandle<()>,
}

impl Process {
    pub(super) fn start(
        server: &McpServer,
        host: &Host,
    ) -> Result<(Self, AsyncRwTransport<RoleClient, ChildStdout, ChildStdin>), String> {
        let cwd = server.cwd.as_ref().map_or_else(|| host.cwd.clone(), |folder| host.cwd.join(folder));
        if !cwd.is_dir() {
            return Err("its `cwd` is not a folder".into());
        }
        let argv: Vec<_> = server.command.iter().chain(&server.args).cloned().collect();
        let own = server.env.iter().map(|(name, value)| (name.into(), value.into()));
        let env: Vec<_> = host.env.iter().cloned().chain(own).collect();
        let (piped, stdin, stdout, errors) = Piped::spawn(&argv, &cwd, &env).map_err(|error| match error.kind() {
            ErrorKind::NotFound if argv[0].contains(' ') => {
                "its `command` was not found; give only the program there, and its arguments in `args`".into()
            }
            ErrorKind::NotFound => "its `command` was not found; install it, or give its full path".into(),
            _ => format!("its `command` cannot be run: {error}"),
        })?;
        let stderr = Arc::default();
        let reading = tokio::spawn(keep_tail(errors, Arc::clone(&stderr)));
        Ok((Self { piped, stderr, reading }, AsyncRwTransport::new_client(stdout, stdin)))
    }

    /// Its exit code, if it has exited or is just about to. All that it wrote has then been read.
    pub(super) async fn exit_code(&mut self) -> Option<u8> {
        let code = timeout(EXIT_WAIT, self.piped.wait_until_gone()).await.ok()?;
        if !self.reading.is_finished() {
            _ = timeout(EXIT_WAIT, &mut self.reading).await;
        }
        code
    }

    /// The end of its standard error.
    pub(super) fn stderr(&self) -> String {
        String::from_utf8_lossy(&lock(&self.stderr)).into_owned()
    }

    /// Lets it exit by itself, now that its input is closed, and then ends whatever is left.
    pub(super) async fn stop(&mut self) {
        _ = timeout(EXIT_WAIT, self.piped.wait_until_gone()).await;
        self.piped.end().await;
    }
}

/// Keeps the end of `stream`. It reads continuously, so that the server never blocks on a full pipe.
async fn keep_tail(mut stream: ChildStderr, kept: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = vec![0; KEPT_BYTES];
    while let Ok(count @ 1..) = stream.read(&mut buffer).await {
        let mut kept = lock(&kept);
        kept.extend_from_slice(&buffer[..count]);
        if let Some(excess) = kept.len().checked_sub(KEPT_BYTES + 1) {
            // The cut falls between words, because half of a secret would not be recognised and masked.
            let word = kept[excess..].iter().position(u8::is_ascii_whitespace).unwrap_or(KEPT_BYTES);
            kept.drain(..=excess + word);
        }
    }
}
