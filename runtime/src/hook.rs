//! Running a hook. Nothing that it starts outlives it.

use std::time::Duration;

use rollbook_core::{build, os};
use rollbook_machine::hook::HookJob;
use rollbook_machine::payload::bytes;
use rollbook_trace::event::{HookResult, HookVerdict};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::Secrets;
use crate::process::Environment;
use crate::process::piped::Piped;

/// How much of each stream a hook may print.
const MAX_BYTES: usize = 4 << 20;

/// `masks` are the secrets in `env`. Dropping the future ends the hook.
pub(crate) async fn run(job: &HookJob, env: &Environment, masks: &Secrets) -> HookResult {
    let failed = |problem: String| HookResult::new(HookVerdict::Failed, Some(problem));
    let argv = [&os::shell().to_string_lossy(), "-c", &job.command].map(String::from);
    let (mut piped, mut stdin, stdout, stderr) = match Piped::spawn(&argv, &job.cwd, env) {
        Ok(started) => started,
        Err(error) => return failed(format!("it cannot be started: {error}")),
    };
    let mut out = Vec::new();
    let mut err = Vec::new();
    let running = async {
        // A hook need not read its input.
        let feed = async move { stdin.write_all(&[bytes(&job.input), b"\n"].concat()).await.or(Ok(())) };
        tokio::try_join!(feed, collect(stdout, &mut out), collect(stderr, &mut err))?;
        piped.wait_until_gone().await.ok_or_else(|| "it was killed".to_owned())
    };
    let ended = tokio::time::timeout(Duration::from_millis(job.timeout_ms), running).await;
    let ended = ended.unwrap_or_else(|_| Err(format!("it did not end within {} s", job.timeout_ms as f64 / 1e3)));
    masks.mask(&mut out);
    masks.mask(&mut err);
    let out = String::from_utf8_lossy(&out);
    let err = String::from_utf8_lossy(&err);
    match ended {
        Ok(code) => job.exited(code.into(), &out, &err),
        Err(problem) => {
            piped.end().await;
            build!(HookResult { stdout: (*out).into(), stderr: (*err).into(), ..failed(problem) })
        }
    }
}

async fn collect(mut stream: impl AsyncRead + Unpin, kept: &mut Vec<u8>) -> Result<(), String> {
    while stream.read_buf(kept).await.is_ok_and(|count| count > 0) {
        if kept.len() > MAX_BYTES {
            kept.truncate(MAX_BYTES);
            return Err("it printed more than 4 MiB".into());
        }
    }
    Ok(())
}
