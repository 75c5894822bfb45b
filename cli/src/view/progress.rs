//! The wording for a running turn that `run`, the terminal UI and the app server share.

use rollbook_report::text::objects::{failure, title};
use rollbook_report::text::{ACCENT, DIM, Line, WARN, duration, number, one_line};
use rollbook_runtime::conversation::Item;
use rollbook_runtime::{ApprovalRequest, CallInfo};
use rollbook_sources::call_subject;
use rollbook_trace::ToolCall;
use rollbook_trace::event::{Failure, FailureKind, Usage};

use super::{hint_line, quoted};

pub(crate) const COMPACTED: &str = "The context was replaced by a summary.";

/// `$ cat stats.py`
pub(crate) fn heading(call: &CallInfo) -> Line {
    let files: Vec<_> = call.files.iter().map(|(path, _)| path.as_str()).collect();
    let text = match &call.command {
        Some(command) if call.server.is_none() => format!("$ {}", one_line(command)),
        _ if call.server.is_none() && call.tool == "exec" => {
            title(&call.tool, &call_subject(&ToolCall::new("", &call.tool, &call.input)))
        }
        _ if files.is_empty() => title(&tool_name(call), &call.input),
        _ => format!("patch {}", files.join(", ")),
    };
    Line::styled(ACCENT, text)
}

/// A tool's name, after that of its MCP server if it has one.
pub(crate) fn tool_name(call: &CallInfo) -> String {
    call.server.as_ref().map_or_else(|| call.tool.clone(), |server| format!("{server}.{}", call.tool))
}

pub(crate) fn is_patch(item: &Item) -> bool {
    item.call().is_some_and(|call| !call.info.edits.is_empty())
}

/// Whether a call is shown as the plan or as a question, and so needs no heading.
pub(crate) fn has_own_view(call: &CallInfo) -> bool {
    call.server.is_none() && matches!(call.tool.as_str(), "update_plan" | "request_user_input")
}

pub(crate) fn retry_line(error: &Failure, delay_ms: u64) -> Line {
    Line::styled(WARN, format!("{}; trying again in {}", failure(error), duration(delay_ms)))
}

pub(crate) fn tokens_spent(usage: Usage) -> String {
    if usage.total() == 0 {
        return "no token usage was reported".into();
    }
    format!("{} tokens in, {} out", number(usage.input), number(usage.output))
}

/// What to do about a turn that failed.
pub(crate) fn failure_hint(error: &Failure) -> Option<Line> {
    Some(hint_line(match error.kind {
        FailureKind::Auth => "check the provider's key",
        FailureKind::Network => "check the provider's base_url, and that the server is running",
        FailureKind::ContextOverflow => "set model_context_window, so that the context is compacted earlier",
        FailureKind::Incomplete => "raise model_max_output_tokens, or ask for less at once",
        FailureKind::BadRequest if error.message.contains("image") => {
            "resume with `-c model_takes_images=false` to go on without the images"
        }
        _ if error.http_status == Some(404) => "check the model's name, and the provider's base_url and wire_api",
        _ => return None,
    }))
}

/// Where a call that needs approval will run, what it may do, and why the model wants it.
pub(crate) fn approval_details(request: &ApprovalRequest) -> Vec<Line> {
    let folder = Line::styled(DIM, "in ").text(request.folder.to_string_lossy());
    let permissions = request.permissions.iter().map(|permission| Line::styled(DIM, "it may ").with(WARN, permission));
    let claim = request.justification.iter().map(|why| Line::styled(DIM, "the model says: ").text(why));
    [folder].into_iter().chain(permissions).chain(claim).collect()
}

/// The start of the commands that a lasting approval would allow.
pub(crate) fn rule_prefix(request: &ApprovalRequest) -> Option<String> {
    Some(request.rule.as_ref()?.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "))
}
