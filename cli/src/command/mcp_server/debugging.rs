//! The tools that read sessions. Each is the command of the same name, and gives one page of what that prints.
//!
//! A page goes to another agent and its provider, so its secrets are masked.
//!
//! The command runs as a process of its own, so a huge session neither holds up other calls nor stays in memory.

use std::process::Stdio;

use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use rollbook_core::secret::{Finder, Masker};
use rollbook_report::text::masked;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Server;
use super::tool::Kind::{Count, Required, Switch, Text};
use super::tool::{PAGE_BYTES, Parameter, Tool};

/// The most that is passed on of a command's errors and warnings.
const NOTE_BYTES: u64 = 2_000;
/// So much of the output on each side of a page is searched with it, since a secret may lie across its edge.
const MARGIN_BYTES: u64 = 64 << 10;
/// The command needs no key, so it gets no variable but these.
const VARIABLES: [&str; 3] = ["HOME", "TZ", "TMPDIR"];

const SESSION: Parameter = Parameter(
    "session",
    Required,
    "An id, the start of one, `last`, or the path of a bundle or an agent's file or folder",
);
const ID: Parameter = Parameter("id", Text, "Which session, where a folder holds several");
const OFFSET: Parameter = Parameter("offset", Count, "Where the page starts, as the page before it says");

pub(super) static TOOLS: [Tool; 5] = [
    Tool {
        name: "list",
        about: "Lists sessions, the latest first, with their ids and outcomes.",
        only_reads: true,
        parameters: &[
            Parameter("path", Text, "A folder of agents' files to list in place of Rollbook's own sessions"),
            Parameter("limit", Count, "How many to list; 30 by default"),
            OFFSET,
        ],
    },
    Tool {
        name: "show",
        about: "Shows a session as a timeline of prompts, requests and calls. A long one is shown one turn a line.",
        only_reads: true,
        parameters: &[
            SESSION,
            ID,
            Parameter("turn", Count, "Only this turn, from 1"),
            Parameter("errors", Switch, "Only what failed, was refused or was interrupted"),
            Parameter("tool", Text, "Only the calls of this tool"),
            Parameter("grep", Text, "Only rows that match this regular expression"),
            Parameter("full", Switch, "Show whole texts and outputs"),
            OFFSET,
        ],
    },
    Tool {
        name: "context",
        about: "Shows what the model was sent in one request, and where its tokens came from.",
        only_reads: true,
        parameters: &[
            SESSION,
            ID,
            Parameter("request", Count, "Which request, from 1; by default the last"),
            Parameter("full", Switch, "Show every item's whole text, and the system prompt"),
            OFFSET,
        ],
    },
    Tool {
        name: "check",
        about: "Checks a session, or a folder of them, for damage, unanswered calls, loops and other faults.",
        only_reads: true,
        parameters: &[
            SESSION,
            Parameter("rules", Text, "The path of a TOML file with more rules"),
            Parameter("all", Switch, "List every finding, not only a few for each rule"),
            OFFSET,
        ],
    },
    Tool {
        name: "diff",
        about: "Finds where two sessions part, the cause of that, and what followed.",
        only_reads: true,
        parameters: &[
            Parameter("a", Required, "The earlier or the good session: an id or a path"),
            Parameter("b", Required, "The session to compare it with"),
            Parameter("all", Switch, "Show every difference and every step"),
            OFFSET,
        ],
    },
];

/// The command's arguments. No value can be taken for an option.
fn command_line(tool: &Tool, arguments: &JsonObject) -> Vec<String> {
    let mut options = vec![tool.name.to_owned()];
    let mut operands = vec!["--".to_owned()];
    for Parameter(name, kind, _) in tool.parameters.iter().filter(|parameter| parameter.0 != OFFSET.0) {
        let option = if *name == ID.0 { "session" } else { name };
        match arguments.get(*name) {
            Some(Value::String(text)) if *kind == Required || *name == "path" => operands.push(text.clone()),
            Some(Value::String(text)) => options.push(format!("--{option}={text}")),
            Some(Value::Number(number)) => options.push(format!("--{option}={number}")),
            Some(Value::Bool(true)) => options.push(format!("--{option}")),
            _ => {}
        }
    }
    [options, operands].concat()
}

pub(super) async fn page(server: &Server, tool: &Tool, arguments: &JsonObject) -> Result<CallToolResult, String> {
    let offset = arguments.get(OFFSET.0).and_then(Value::as_u64).unwrap_or(0);
    let failed = |cause: std::io::Error| format!("cannot run `rollbook {}`: {cause}", tool.name);
    let mut command = tokio::process::Command::new(&server.program);
    command.arg0("rollbook").args(command_line(tool, arguments)).current_dir(&server.cwd).kill_on_drop(true);
    command.env_clear().envs(VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.env("ROLLBOOK_HOME", &server.home).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(failed)?;
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).ok_or("the command has no output")?;
    let text = async {
        let before = offset.min(MARGIN_BYTES);
        let len = before + PAGE_BYTES as u64 + MARGIN_BYTES;
        let mut text = window(stdout, offset - before, len).await?;
        // Nobody reads the rest.
        if text.len() as u64 == len {
            child.start_kill()?;
        }
        Masker::new(Finder::default()).mask(&mut text);
        Ok(text.into_iter().skip(before as usize).collect::<Vec<_>>())
    };
    let notes = async {
        let mut stderr = stderr;
        let notes = window(&mut stderr, 0, NOTE_BYTES).await?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map(|_| notes)
    };
    let (mut text, notes) = tokio::try_join!(text, notes).map_err(failed)?;
    let status = child.wait().await.map_err(failed)?;
    let notes = masked(String::from_utf8_lossy(&notes).into_owned());
    let has_more = text.len() > PAGE_BYTES;
    // Status 1 is a verdict, such as a finding or a difference.
    if !has_more && !matches!(status.code(), Some(0 | 1)) {
        return Err(if notes.is_empty() { format!("`rollbook {}` ended with {status}", tool.name) } else { notes });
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

/// Where to end a page of `text`, which is longer: after a line if one ends in its second half, or else a character.
fn page_end(text: &[u8]) -> usize {
    let line = (PAGE_BYTES / 2..=PAGE_BYTES).rfind(|end| text[end - 1] == b'\n');
    line.or_else(|| (1..=PAGE_BYTES).rfind(|end| text[*end] >> 6 != 2)).unwrap_or(PAGE_BYTES)
}
