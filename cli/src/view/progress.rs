//! The words for a running turn that `run` and the terminal UI share.

use rollbook_report::text::objects::title;
use rollbook_report::text::{ACCENT, DIM, Line, WARN, one_line};
use rollbook_runtime::{ApprovalRequest, CallInfo};
use rollbook_trace::event::{Failure, FailureKind};

use super::quoted;

/// `$ cat stats.py`
pub(crate) fn heading(call: &CallInfo) -> Line {
    let files: Vec<_> = call.files.iter().map(|(path, _)| path.as_str()).collect();
    Line::styled(
        ACCENT,
        match (&call.server, &call.command) {
            (Some(server), _) => title(&format!("{server}.{}", call.tool), &call.input),
            (None, Some(command)) => format!("$ {}", one_line(command)),
            (None, None) if files.is_empty() => title(&call.tool, &call.input),
            (None, None) => format!("patch {}", files.join(", ")),
        },
    )
}

/// Whether a call shows itself in a way of its own: as the plan, or as a question.
pub(crate) fn is_quiet(call: &CallInfo) -> bool {
    call.server.is_none() && matches!(call.tool.as_str(), "update_plan" | "request_user_input")
}

/// What to do about a turn that failed.
pub(crate) fn advice(error: &Failure) -> Option<&'static str> {
    match error.kind {
        FailureKind::Auth => Some("check the provider's key"),
        FailureKind::Network => Some("check the provider's base_url, and that the server is running"),
        FailureKind::ContextOverflow => Some("set model_context_window, so that the context is compacted earlier"),
        FailureKind::Incomplete => Some("raise model_max_output_tokens, or ask for less at once"),
        FailureKind::BadRequest if error.message.contains("image") => {
            Some("resume with `-c model_takes_images=false` to go on without the images")
        }
        _ if error.http_status == Some(404) => Some("check the model's name, and the provider's base_url and wire_api"),
        _ => None,
    }
}

/// Where a call that needs approval will run, what it may do, and why the model wants it.
pub(crate) fn circumstances(request: &ApprovalRequest) -> Vec<Line> {
    let folder = Line::styled(DIM, "in ").text(request.folder.to_string_lossy());
    let permissions = request.permissions.iter().map(|permission| Line::styled(DIM, "it may ").with(WARN, permission));
    let claim = request.justification.iter().map(|why| Line::styled(DIM, "the model says: ").text(why));
    [folder].into_iter().chain(permissions).chain(claim).collect()
}

/// The start of the commands that a lasting approval would allow.
pub(crate) fn rule_prefix(request: &ApprovalRequest) -> Option<String> {
    Some(request.rule.as_ref()?.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "))
}
