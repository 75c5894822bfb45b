//! How a call went. A rollout has no flag for that, so it is read from the output's heading and from UI events.

use rollbook_core::event::{CallResult, CallStatus, FileChange};
use rollbook_core::items::{command_line, text_of};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::payload::{Conversion, View};
use rollbook_core::{Payload, Timestamp, build};

use super::patch;
use super::tools::{APPLY_PATCH, EXEC_COMMAND};
use crate::lines::ToPayload;
use crate::tool::{FileEdit, relative};

const PRINTED: View = View::Printed(&Conversion(|output| without_heading(text_of(output))));
/// A heading, or a whole refusal, is within this many bytes of an output's start.
const HEADING_BYTES: usize = 400;
/// How a heading starts.
const HEADINGS: [&str; 7] = [
    "Chunk ID: ",
    "Wall time",
    "Exit code: ",
    "Script completed",
    "Script running",
    "Script failed",
    "Script terminated",
];
/// What Codex tells the model, in place of an output or in its heading, when a call did not succeed.
pub(super) const ERRORS: [(&str, CallStatus); 11] = [
    ("aborted by user", CallStatus::Interrupted),
    ("Script terminated", CallStatus::Interrupted),
    ("unsupported call: ", CallStatus::Invalid),
    ("failed to parse function arguments", CallStatus::Invalid),
    ("patch rejected", CallStatus::Denied),
    ("exec command rejected", CallStatus::Denied),
    ("apply_patch verification failed", CallStatus::Failed),
    ("Script failed", CallStatus::Failed),
    ("exec_command failed", CallStatus::Failed),
    ("write_stdin failed", CallStatus::Failed),
    ("collab spawn failed", CallStatus::Failed),
];

/// A call's output item.
pub(super) struct Output {
    pub(super) text: Payload,
    pub(super) status: CallStatus,
    pub(super) exit_code: Option<i32>,
    pub(super) process: Option<u64>,
    /// The thread that a spawn's output names, by id or by path.
    pub(super) spawned: Option<String>,
    /// Whether it says that a patch was applied.
    pub(super) patched: bool,
}

pub(super) fn read(raw: impl ToPayload, item: &Object<'_>) -> Output {
    of(raw, item.get("output").or(item.get("tools")))
}

/// An output that is a text or a list of parts.
pub(super) fn of(raw: impl ToPayload, value: Option<Raw<'_>>) -> Output {
    let first_part = |value| Object::of(*json::array(value).first()?)?.get("text");
    let first = value.map(|value| value.get().starts_with('[').then(|| first_part(value)).flatten().unwrap_or(value));
    // Only the start is looked at, with its escapes, so that a long output is never decoded.
    let escaped = first.map_or("", |text| text.get().trim_start_matches('"'));
    let escaped = past_command(escaped, "\\n");
    let start = &escaped[..escaped.floor_char_boundary(HEADING_BYTES)];
    let headed = HEADINGS.iter().any(|heading| start.starts_with(heading));
    let lines: Vec<_> =
        start.split("\\n").take_while(|line| *line != "Output:").take(if headed { 6 } else { 1 }).collect();
    let after =
        |prefix: &str| lines.iter().find_map(|line| line.strip_prefix(prefix)).map(|rest| rest.trim_end_matches('"'));
    let document = start.starts_with('{').then(|| json::string(first?)).flatten().unwrap_or_default();
    let document = Object::parse(document.as_bytes()).unwrap_or_default();
    let stated = after("Process exited with code ").or(after("Exit code: ")).and_then(|code| code.parse().ok());
    let exit_code = stated.or_else(|| document.object("metadata").number("exit_code"));
    let status = match ERRORS.into_iter().find(|(words, _)| after(words).is_some()) {
        Some((_, CallStatus::Failed)) if start.contains("rejected by user") => CallStatus::Denied,
        Some((_, status)) => status,
        None if exit_code.is_some_and(|code| code != 0) => CallStatus::Failed,
        None => CallStatus::Succeeded,
    };
    Output {
        text: value.map(|value| raw.payload(value, PRINTED)).unwrap_or_default(),
        status,
        exit_code,
        process: after("Process running with session ID ").and_then(|id| id.parse().ok()),
        spawned: document.string("agent_id").or_else(|| document.string("task_name")),
        patched: start.contains("Success. Updated the following files") || start.contains("Done!"),
    }
}

/// Some releases put the command, of any length, above the heading.
fn past_command<'a>(text: &'a str, newline: &str) -> &'a str {
    let heading = text.starts_with("Command: ").then(|| text.find(&format!("{newline}Chunk ID: "))).flatten();
    heading.map_or(text, |at| &text[at + newline.len()..])
}

/// What a tool printed, without the ids and times that Codex puts above it.
fn without_heading(mut text: String) -> String {
    let document = Object::parse(text.as_bytes()).filter(|document| document.get("metadata").is_some());
    if let Some(printed) = document.and_then(|document| document.string("output")) {
        return printed;
    }
    let rest = past_command(&text, "\n");
    let is_headed = HEADINGS.iter().any(|heading| rest.starts_with(heading));
    if let Some((_, below)) = is_headed.then(|| rest.split_once("\nOutput:")).flatten() {
        // In place, since an output may be very large.
        text.drain(..text.len() - below.strip_prefix('\n').unwrap_or(below).len());
    }
    text
}

/// A UI event that says how a tool ran. It is the only trace of a call that a code cell made.
pub(super) struct Execution {
    pub(super) call_id: String,
    pub(super) name: String,
    pub(super) command: Option<Payload>,
    pub(super) started: Option<Timestamp>,
    pub(super) report: RunReport,
    pub(super) output: Payload,
}

#[derive(Clone)]
pub(super) struct RunReport {
    pub(super) status: CallStatus,
    pub(super) exit_code: Option<i32>,
    pub(super) files: Vec<FileChange>,
}

pub(super) fn execution(raw: impl ToPayload, kind: &str, event: &Object<'_>) -> Option<Execution> {
    let item = event.get("item").filter(|_| kind == "item_completed").and_then(Object::of);
    let fields = item.as_ref().unwrap_or(event);
    let name = match fields.str("type")?.as_ref() {
        "CommandExecution" | "exec_command_end" => EXEC_COMMAND.into(),
        "FileChange" | "patch_apply_end" => APPLY_PATCH.into(),
        "McpToolCall" => fields.string("tool")?,
        "mcp_tool_call_end" => fields.object("invocation").string("tool")?,
        _ => return None,
    };
    let output = ["aggregated_output", "stdout", "result"].into_iter().find_map(|key| fields.get(key));
    Some(Execution {
        call_id: fields.string("id").or_else(|| fields.string("call_id"))?,
        name,
        command: fields.get("command").and_then(command_line).map(Payload::new),
        started: event.number("started_at_ms").map(Timestamp),
        report: run_report(fields),
        output: output.map(|output| raw.payload(output, View::Text)).unwrap_or_default(),
    })
}

/// How a tool ran, from the fields of its UI event. A bundle stores the same fields.
pub(super) fn run_report(fields: &Object<'_>) -> RunReport {
    let exit_code = fields.number("exit_code");
    let result = fields.object("result");
    let refused = result.get("Err").is_some() || result.object("Ok").flag("isError") == Some(true);
    let status = match fields.str("status").as_deref() {
        Some("declined") => CallStatus::Denied,
        Some("failed") => CallStatus::Failed,
        _ if refused || fields.flag("success") == Some(false) || exit_code.is_some_and(|code| code != 0) => {
            CallStatus::Failed
        }
        _ => CallStatus::Succeeded,
    };
    let edits = if status == CallStatus::Succeeded { patch::edits_in_event(fields) } else { Vec::new() };
    RunReport { status, exit_code, files: edits.into_iter().flat_map(FileEdit::into_changes).collect() }
}

/// What a call's arguments say about its result.
#[derive(Clone, Default)]
pub(super) struct ResultHints {
    /// The process that it writes to or waits for.
    pub(super) polls: Option<u64>,
    /// What it changes if it is a patch, and applies.
    pub(super) patches: Vec<FileChange>,
    pub(super) spawns: bool,
}

impl ResultHints {
    /// The result of the call, from its output and from its UI event if it has one.
    pub(super) fn result(&self, output: &Output, report: Option<RunReport>, cwd: Option<&str>) -> CallResult {
        let RunReport { status, exit_code, files } =
            report.unwrap_or(RunReport { status: output.status, exit_code: None, files: Vec::new() });
        let status =
            if output.status == CallStatus::Succeeded || status == CallStatus::Denied { status } else { output.status };
        let has_exited = matches!(status, CallStatus::Succeeded | CallStatus::Failed);
        let exit_code = output.exit_code.or(exit_code.filter(|_| has_exited));
        let process = output.process.or(exit_code.and(self.polls));
        let files = relative_to(cwd, if files.is_empty() && output.patched { &self.patches } else { &files });
        build!(CallResult { exit_code, process, files, ..CallResult::new(status, output.text.clone()) })
    }

    /// The thread that the call spawned, by id or by path.
    pub(super) fn spawned(&self, output: &Output) -> Option<String> {
        output.spawned.clone().filter(|_| self.spawns)
    }
}

/// The same changes, with paths relative to `cwd` where they are inside it.
pub(super) fn relative_to(cwd: Option<&str>, files: &[FileChange]) -> Vec<FileChange> {
    files.iter().map(|file| FileChange::new(relative(cwd, &file.path), file.change)).collect()
}
