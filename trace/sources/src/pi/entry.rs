//! What one entry of a pi session means. Bodies stay in the file.

use rollbook_core::build;
use rollbook_core::event::{CallStatus, InferenceStatus, Item, Origin, Response, Role, Trigger};
use rollbook_core::json::{Object, Raw};
use rollbook_core::payload::View;

use super::tools::TOOLS;
use crate::derived::At;
use crate::lines::RawLine;
use crate::transcript::{Body, Invocation, Reply, ToolResult, blocks};

const USAGE_NAMES: [&str; 4] = ["input", "cacheRead", "cacheWrite", "output"];

/// `None` for an entry that the model never sees. A compaction keeps the steps from `keep_from` on.
pub(super) fn read(line: RawLine<'_>, at: At, entry: &mut Object<'_>, keep_from: Option<usize>) -> Option<Body> {
    match entry.str("type").unwrap_or("(no type)".into()).as_ref() {
        "message" => message(line, at, &entry.take("message")),
        "custom_message" => input(line, entry.get("content"), Origin::Environment),
        "branch_summary" => input(line, entry.get("summary"), Origin::Summary),
        "compaction" => {
            let summary = entry.get("summary").map(|text| line.span(text, View::Message(Role::User)));
            Some(Body::compaction(Trigger::Unknown, summary, keep_from))
        }
        // Each reply names its own model.
        "session" | "model_change" | "thinking_level_change" | "label" | "session_info" | "custom" => None,
        kind => Some(Body::Unknown(kind.into())),
    }
}

fn input(line: RawLine<'_>, content: Option<Raw<'_>>, origin: Origin) -> Option<Body> {
    Some(Body::Input(blocks::input(line, content?, Role::User, origin)))
}

fn message(line: RawLine<'_>, at: At, message: &Object<'_>) -> Option<Body> {
    match message.str("role").unwrap_or("(no role)".into()).as_ref() {
        "user" => input(line, message.get("content"), Origin::User),
        "assistant" => Some(Body::Reply(reply(line, at, message).into())),
        "toolResult" => Some(Body::Result(result(line, message)?.into())),
        "custom" | "hookMessage" => input(line, message.get("content"), Origin::Environment),
        "branchSummary" | "compactionSummary" => input(line, message.get("summary"), Origin::Summary),
        "bashExecution" if message.flag("excludeFromContext") == Some(true) => None,
        "bashExecution" => {
            // This body is held, not left in the file: pi has cut the output short already.
            let [command, output] = ["command", "output"].map(|key| message.str(key).unwrap_or_default());
            Some(Body::Input(Item::message(Role::User, Origin::Notice, &format!("$ {command}\n{output}"), &[])))
        }
        role => Some(Body::Unknown(format!("message/{role}"))),
    }
}

fn reply(line: RawLine<'_>, at: At, message: &Object<'_>) -> Reply {
    let inspect = |call: &mut Invocation, arguments: Option<Raw<'_>>| {
        blocks::inspect(TOOLS, line, call, arguments);
    };
    let parts = message.get("content").map(|content| blocks::parts(line, at, content, inspect)).unwrap_or_default();
    let response = match message.str("stopReason").as_deref() {
        Some("aborted") => Response::empty(InferenceStatus::Cancelled),
        Some("error") => Response::failed(blocks::failure(&message.str("errorMessage").unwrap_or_default())),
        _ => Response::empty(InferenceStatus::Completed),
    };
    let usage = message
        .get("usage")
        .and_then(Object::of)
        .map(|counts| blocks::usage(&counts, USAGE_NAMES))
        .filter(|it| it.total() > 0);
    let response = build!(Response { usage, id: message.string("responseId"), ..response });
    Reply { parts, model: message.string("model"), provider: message.string("provider"), ..Reply::new(at, response) }
}

fn result(line: RawLine<'_>, message: &Object<'_>) -> Option<ToolResult> {
    let content = message.get("content");
    let mut answer =
        ToolResult { success_means_zero: true, ..blocks::result(line, message.get("toolCallId")?, content) };
    answer.result.exit_code = message.object("details").number("exitCode");
    if message.flag("isError") == Some(true) {
        let text = content.map(rollbook_core::items::text_of).unwrap_or_default();
        let last_line = text.lines().next_back().unwrap_or_default();
        let exit_code = last_line.strip_prefix("Command exited with code ").and_then(blocks::leading_number);
        answer.result.exit_code = answer.result.exit_code.or(exit_code);
        answer.result.status = match last_line {
            "Command aborted" | "Operation aborted" | "Skipped due to queued user message." => CallStatus::Interrupted,
            _ if text.starts_with("Validation failed for tool") => CallStatus::Invalid,
            _ => CallStatus::Failed,
        };
    }
    Some(answer)
}
