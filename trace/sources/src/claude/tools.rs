//! What the calls and results of Claude Code's own tools mean, in every vendor's terms.

use rollbook_core::event::{CallStatus, Decider, Item, Origin, Role, Scope, Verdict};
use rollbook_core::json::{self, Object, Raw};

use super::key::Key;
use crate::lines::RawLine;
use crate::tool::{EditArguments, Report, ToolKind, Tools};
use crate::transcript::{Invocation, Permission, ToolResult, blocks};

pub(super) const TOOLS: &[Tools] = &[
    Tools { kind: ToolKind::Shell, names: &["Bash", "PowerShell"], subject: Some("command") },
    Tools { kind: ToolKind::Editor, names: &["Write", "Edit", "MultiEdit"], subject: Some("file_path") },
    Tools { kind: ToolKind::Editor, names: &["NotebookEdit"], subject: Some("notebook_path") },
    Tools { kind: ToolKind::Spawner, names: &["Task", "Agent"], subject: Some("description") },
    Tools { kind: ToolKind::Reader, names: &["Read"], subject: Some("file_path") },
    Tools { kind: ToolKind::Reader, names: &["Glob", "Grep", "LS", "WebFetch", "WebSearch"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["AskUserQuestion", "TodoWrite", "ToolSearch"], subject: None },
    Tools { kind: ToolKind::Reader, names: &["EnterPlanMode", "ExitPlanMode"], subject: None },
    Tools { kind: ToolKind::Poller, names: &["BashOutput", "TaskOutput"], subject: None },
    Tools { kind: ToolKind::Other, names: &["KillBash", "KillShell", "TaskStop", "Skill"], subject: None },
    Tools { kind: ToolKind::Other, names: &["TaskCreate", "TaskUpdate", "TaskGet", "TaskList"], subject: None },
];

/// The argument with which a command is left running.
pub(crate) const IN_BACKGROUND: &str = "run_in_background";

pub(super) const EDIT_ARGUMENTS: EditArguments = EditArguments {
    path: &["file_path", "notebook_path"],
    content: &["content", "new_source"],
    old: "old_string",
    new: "new_string",
};

/// The `structuredPatch` on a result's line. A new file has an empty one, and its call has all of it.
pub(super) fn reported_edits(record: &Object<'_>) -> Vec<Report> {
    let report = || {
        // A stream of events spells the member in another way.
        let details = Object::of(record.get("toolUseResult").or(record.get("tool_use_result"))?)?;
        let hunks: String = json::objects(details.get("structuredPatch")?).map(|(_, it)| hunk(&it)).collect();
        let blocks = record.object("message").get("content")?;
        let call_id = json::objects(blocks).find_map(|(_, block)| block.string("tool_use_id"))?;
        let is_unchanged = details.str("originalFile").is_some_and(|before| Some(before) == details.str("content"));
        (!hunks.is_empty() || is_unchanged).then(|| Report::of_hunks(call_id, hunks))
    };
    Vec::from_iter(report())
}

fn hunk(hunk: &Object<'_>) -> String {
    let [old, old_lines, new, new_lines] =
        ["oldStart", "oldLines", "newStart", "newLines"].map(|key| hunk.number::<u64>(key).unwrap_or(0));
    let lines: String = hunk.array("lines").into_iter().filter_map(json::string).map(|line| line + "\n").collect();
    format!("@@ -{old},{old_lines} +{new},{new_lines} @@\n{lines}")
}

/// How the text of an error starts, where that says more than that the tool failed.
const ERRORS: [(&str, CallStatus); 9] = [
    ("The user doesn't want to", CallStatus::Denied),
    ("Permission to use", CallStatus::Denied),
    ("Permission for this", CallStatus::Denied),
    ("Claude requested permissions", CallStatus::Denied),
    ("[Request interrupted by user", CallStatus::Interrupted),
    ("<tool_use_error>Sibling tool call errored", CallStatus::Interrupted),
    ("<tool_use_error>Cancelled", CallStatus::Interrupted),
    ("<tool_use_error>InputValidationError", CallStatus::Invalid),
    ("<tool_use_error>Error: No such tool", CallStatus::Invalid),
];

/// A call that asks for a sub-agent.
pub(super) struct SpawnRequest {
    pub(super) call_id: String,
    pub(super) prompt: Option<Key>,
    /// The prompt, as the sub-agent gets it.
    pub(super) task: Option<Item>,
    pub(super) description: Option<String>,
}

/// A result, with what the client's own record adds to it.
pub(super) struct ResultBlock {
    pub(super) result: ToolResult,
    /// The sub-agent that the call ran.
    pub(super) agent: Option<String>,
    /// The id of the command or sub-agent that goes on in the background.
    pub(super) task: Option<String>,
}

/// How a command or a sub-agent ended that ran in the background.
pub(super) struct BackgroundExit {
    pub(super) task: String,
    pub(super) status: CallStatus,
    pub(super) exit_code: Option<i32>,
}

impl BackgroundExit {
    /// `None` unless the task has an `exit_code`, or a `status` that says that it is over.
    fn of(task: &str, status: Option<&str>, exit_code: Option<i32>) -> Option<Self> {
        let status = match (exit_code, status) {
            (Some(0), _) | (None, Some("completed")) => CallStatus::Succeeded,
            (Some(_), _) | (None, Some("failed")) => CallStatus::Failed,
            (None, Some("killed" | "stopped")) => CallStatus::Interrupted,
            (None, _) => return None,
        };
        Some(Self { task: task.into(), status, exit_code })
    }
}

/// Fills in what `call` runs or writes, and returns what it asks of a sub-agent if it starts one.
pub(super) fn inspect(raw: RawLine<'_>, call: &mut Invocation, input: Option<Raw<'_>>) -> Option<SpawnRequest> {
    (blocks::inspect(TOOLS, raw, call, input) == ToolKind::Spawner).then(|| {
        let arguments = input.and_then(Object::of).unwrap_or_default();
        let prompt = arguments.str("prompt").map(|prompt| Key::of(&prompt));
        let task = arguments.get("prompt").map(|prompt| blocks::input(raw, prompt, Role::User, Origin::Agent));
        let description = arguments.string("description");
        SpawnRequest { call_id: call.request.call_id.clone(), prompt, task, description }
    })
}

pub(super) fn result_block(raw: RawLine<'_>, block: &Object<'_>, details: &Object<'_>) -> Option<ResultBlock> {
    let content = block.get("content");
    let mut answer = blocks::result(raw, block.get("tool_use_id")?, content);
    let agent = details.string("agentId");
    let is_async = details.str("status").is_some_and(|status| status == "async_launched");
    let task = details.string("backgroundTaskId").or_else(|| agent.clone().filter(|_| is_async));
    if block.flag("is_error") == Some(true) {
        let text = content.map(blocks::raw_text).unwrap_or_default();
        let known = ERRORS.into_iter().find(|(start, _)| text.starts_with(start));
        answer.result.status = known.map_or(CallStatus::Failed, |(_, status)| status);
        answer.result.exit_code = text.strip_prefix("Exit code ").and_then(blocks::leading_number);
    } else if details.flag("interrupted") == Some(true) {
        answer.result.status = CallStatus::Interrupted;
    }
    // The client takes some other statuses for success, such as that of a grep that found nothing, and omits them.
    answer.success_means_zero = task.is_none() && details.get("returnCodeInterpretation").is_none();
    answer.created_file = details.str("type").is_some_and(|kind| kind == "create");
    Some(ResultBlock { result: answer, agent, task })
}

/// Adds the `permissionDecision` on a result's line, if it has one.
pub(super) fn add_permission(answer: &mut ToolResult, decision: &Object<'_>) {
    let source = decision.str("source").unwrap_or_default();
    let verdict = match decision.str("decision").as_deref() {
        Some("accept") => Verdict::Approved,
        Some("reject") if source == "user_abort" => Verdict::Aborted,
        Some("reject") => Verdict::Denied,
        _ => return,
    };
    let by = match &*source {
        "hook" => Decider::Hook,
        "classifier" => Decider::Reviewer,
        source if source.starts_with("user") => Decider::User,
        _ => Decider::Program,
    };
    let scope = if source == "user_permanent" { Scope::Rule } else { Scope::Once };
    let reason = decision.str("reasonType").or_else(|| decision.str("reason_type")).map(|kind| {
        match decision.str("ruleSource") {
            Some(place) => format!("{kind} from {place}"),
            None => kind.into(),
        }
    });
    if verdict != Verdict::Approved && answer.result.status != CallStatus::Succeeded {
        answer.result.status = CallStatus::Denied;
    }
    answer.permission = Some(Permission { verdict, by, scope, reason });
}

/// The ending in the result of a tool that checks on a background task.
pub(super) fn polled_exit(details: &Object<'_>) -> Option<BackgroundExit> {
    let of = |task: &Object<'_>, id| {
        BackgroundExit::of(&task.str(id)?, task.str("status").as_deref(), task.number("exitCode"))
    };
    of(details, "shellId").or_else(|| of(&details.object("task"), "task_id"))
}

/// The ending in the note that Claude Code adds when a background task is over.
pub(super) fn notified_exit(text: &str) -> Option<BackgroundExit> {
    let note = text.strip_prefix("<task-notification>")?;
    let tag = |name: &str| Some(note.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0);
    // An agent's summary quotes its task, which may speak of exit codes.
    let summary = tag("summary").filter(|summary| !summary.starts_with("Agent "));
    let exit_code = summary.and_then(|summary| blocks::leading_number(summary.rsplit_once("exit code ")?.1));
    BackgroundExit::of(tag("task-id")?, tag("status"), exit_code)
}
