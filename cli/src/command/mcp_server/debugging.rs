//! The tools that read sessions. Each runs the command of the same name, and returns one page of its output.
//!
//! A page goes to another agent and its provider, so its secrets are masked.
//!
//! The command runs as a process of its own, so a huge session neither holds up other calls nor stays in memory.

use std::process::Stdio;

use rmcp::model::{CallToolResult, ContentBlock};
use rollbook_core::secret::{Finder, Masker};
use rollbook_report::text::masked;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{PAGE_BYTES, Server};

/// How much of a command's standard error is passed on.
const MAX_STDERR_BYTES: u64 = 2_000;
/// How much output on each side of a page is also searched for secrets, since one may lie across the page's edge.
const MARGIN_BYTES: u64 = 64 << 10;
/// The command needs no key, so it gets no variable but these.
const VARIABLES: [&str; 6] = ["HOME", "TZ", "TMPDIR", "USERPROFILE", "TEMP", "SystemRoot"];

const SESSION: &str = "An id, the start of one, `last`, or the path of a bundle or an agent's file or folder";
const ID: &str = "Which session, where a folder holds several";
const OFFSET: &str = "Where the page starts, as the page before it says";

/// A call of one of these tools. Clients are sent the doc comments of the variants and fields as descriptions.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub(super) enum ReadCall {
    /// Lists sessions, the latest first, with their ids and outcomes.
    List {
        /// A folder of agents' files to list in place of Rollbook's own sessions
        path: Option<String>,
        /// How many to list; 30 by default
        limit: Option<u64>,
        #[schemars(description = OFFSET)]
        offset: Option<u64>,
    },
    /// Shows a session as a timeline of prompts, requests and calls. A long one is shown one turn a line.
    Show {
        #[schemars(description = SESSION)]
        session: String,
        #[schemars(description = ID)]
        id: Option<String>,
        /// Only this turn, from 1
        turn: Option<u64>,
        /// Only what failed, was refused or was interrupted
        errors: Option<bool>,
        /// Only the calls of this tool
        tool: Option<String>,
        /// Only rows that match this regular expression
        grep: Option<String>,
        /// Show whole texts and outputs
        full: Option<bool>,
        #[schemars(description = OFFSET)]
        offset: Option<u64>,
    },
    /// Shows what the model was sent in one request, and where its tokens came from.
    Context {
        #[schemars(description = SESSION)]
        session: String,
        #[schemars(description = ID)]
        id: Option<String>,
        /// Which request, from 1; by default the last
        request: Option<u64>,
        /// Show every item's whole text, and the system prompt
        full: Option<bool>,
        #[schemars(description = OFFSET)]
        offset: Option<u64>,
    },
    /// Checks a session, or a folder of them, for damage, unanswered calls, loops and other faults.
    Check {
        #[schemars(description = SESSION)]
        session: String,
        /// The path of a TOML file with more rules
        rules: Option<String>,
        /// Let one of those rules pass where the session does not record enough to judge it
        no_strict: Option<bool>,
        /// List every finding, not only a few for each rule
        all: Option<bool>,
        #[schemars(description = OFFSET)]
        offset: Option<u64>,
    },
    /// Finds where two sessions part, the cause of that, and what followed.
    Diff {
        /// The earlier or the good session: an id or a path
        a: String,
        /// The session to compare it with
        b: String,
        /// Show every difference and every step
        all: Option<bool>,
        #[schemars(description = OFFSET)]
        offset: Option<u64>,
    },
}

impl ReadCall {
    /// The command's arguments, and the offset of the page. Values follow `=` or `--`, so none can act as an option.
    fn command_line(self) -> (Vec<String>, u64) {
        fn option(name: &str, value: Option<impl std::fmt::Display>) -> Option<String> {
            value.map(|value| format!("--{name}={value}"))
        }
        let flag = |name: &str, is_set: Option<bool>| (is_set == Some(true)).then(|| format!("--{name}"));
        let (options, operands, offset) = match self {
            Self::List { path, limit, offset } => (vec![option("limit", limit)], Vec::from_iter(path), offset),
            Self::Show { session, id, turn, errors, tool, grep, full, offset } => {
                let mut options = vec![option("session", id), option("turn", turn), flag("errors", errors)];
                options.extend([option("tool", tool), option("grep", grep), flag("full", full)]);
                (options, vec![session], offset)
            }
            Self::Context { session, id, request, full, offset } => {
                (vec![option("session", id), option("request", request), flag("full", full)], vec![session], offset)
            }
            Self::Check { session, rules, no_strict, all, offset } => {
                (vec![option("rules", rules), flag("no-strict", no_strict), flag("all", all)], vec![session], offset)
            }
            Self::Diff { a, b, all, offset } => (vec![flag("all", all)], vec![a, b], offset),
        };
        (options.into_iter().flatten().chain(["--".into()]).chain(operands).collect(), offset.unwrap_or(0))
    }
}

/// Runs the command `name`, and returns the page of its output that `call` asks for.
pub(super) async fn page(server: &Server, name: &str, call: ReadCall) -> Result<CallToolResult, String> {
    let (arguments, offset) = call.command_line();
    let failed = |cause: std::io::Error| format!("cannot run `rollbook {name}`: {cause}");
    let mut command = tokio::process::Command::new(&server.program);
    #[cfg(unix)]
    command.arg0("rollbook");
    command.arg(name).args(arguments).current_dir(&server.cwd).kill_on_drop(true);
    command.env_clear().envs(VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.env("ROLLBOOK_HOME", &server.home).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(failed)?;
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).ok_or("the command has no output")?;
    let text = async {
        let before = offset.min(MARGIN_BYTES);
        let len = before + PAGE_BYTES as u64 + MARGIN_BYTES;
        let mut text = window(stdout, offset - before, len).await?;
        // The rest of the output is not needed.
        if text.len() as u64 == len {
            child.start_kill()?;
        }
        Masker::new(Finder::default()).mask(&mut text);
        Ok(text.into_iter().skip(before as usize).collect::<Vec<_>>())
    };
    let notes = async {
        let mut stderr = stderr;
        let notes = window(&mut stderr, 0, MAX_STDERR_BYTES).await?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map(|_| notes)
    };
    let (mut text, notes) = tokio::try_join!(text, notes).map_err(failed)?;
    let status = child.wait().await.map_err(failed)?;
    let notes = masked(String::from_utf8_lossy(&notes).into_owned());
    let has_more = text.len() > PAGE_BYTES;
    // Status 1 is a verdict, such as a finding or a difference.
    if !has_more && !matches!(status.code(), Some(0 | 1)) {
        return Err(if notes.is_empty() { format!("`rollbook {name}` ended with {status}") } else { notes });
    }
    if text.is_empty() && offset > 0 {
        return Err(format!("the output ends before offset {offset}"));
    }
    if has_more {
        text.truncate(page_end(&text));
    }
    let more = has_more.then(|| format!("[There is more. Call again with offset {}.]", offset + text.len() as u64));
    let notes = (offset == 0 && !notes.is_empty()).then_some(notes);
    let blocks = [String::from_utf8_lossy(&text).into_owned()].into_iter().chain(notes).chain(more);
    Ok(CallToolResult::success(blocks.map(ContentBlock::text).collect()))
}

/// Up to `len` bytes of `stream`, from `offset`.
async fn window(mut stream: impl AsyncRead + Unpin, offset: u64, len: u64) -> std::io::Result<Vec<u8>> {
    tokio::io::copy(&mut (&mut stream).take(offset), &mut tokio::io::sink()).await?;
    let mut bytes = Vec::new();
    stream.take(len).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

/// Where to cut `text`, which is longer than a page: after a line in the page's second half, or between characters.
fn page_end(text: &[u8]) -> usize {
    let line = (PAGE_BYTES / 2..=PAGE_BYTES).rfind(|end| text[end - 1] == b'\n');
    line.or_else(|| (1..=PAGE_BYTES).rfind(|end| text[*end] >> 6 != 2)).unwrap_or(PAGE_BYTES)
}
