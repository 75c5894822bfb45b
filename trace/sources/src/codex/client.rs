//! How to tell Codex's requests apart. Its headers name each one's thread, turn and kind.

use rollbook_core::ToolCall;
use rollbook_core::event::{CallStatus, SidePurpose};
use rollbook_core::json::Object;

use super::output::ERRORS;
use crate::purpose::Sign::{HasHeader, Header, HeaderField};
use crate::purpose::{Client, Purpose, Rule, StatedEnd, success_by_start};

const METADATA: &str = "x-codex-turn-metadata";
const PARENT: &str = "x-codex-parent-thread-id";
const SUB_AGENT: &str = "x-openai-subagent";

pub(super) const CLIENT: Client = Client {
    user_agent: Some("codex"),
    signs: &[HasHeader(METADATA), HasHeader(PARENT), HasHeader(SUB_AGENT)],
    rules: &[
        Rule::new(Purpose::Compaction, &[HeaderField(METADATA, "request_kind", "compaction")]),
        Rule::new(Purpose::Compaction, &[Header(SUB_AGENT, "compact")]),
        Rule::side(SidePurpose::Memory, &[HeaderField(METADATA, "request_kind", "memory")]),
        Rule::side(SidePurpose::Memory, &[Header(SUB_AGENT, "memory_consolidation")]),
        Rule::side(SidePurpose::Probe, &[HeaderField(METADATA, "request_kind", "prewarm")]),
    ],
    thread_headers: &["thread-id"],
    parent_headers: &[PARENT],
    turn_field: Some((METADATA, "turn_id")),
    stated_end,
    ..Client::UNKNOWN
};

fn stated_end(call: &ToolCall, text: &str) -> Option<StatedEnd> {
    let first = text.lines().next()?;
    if let Some((_, status)) = ERRORS.into_iter().find(|(start, _)| first.starts_with(start)) {
        return Some(StatedEnd::Status(status));
    }
    if let Some(code) = first.strip_prefix("Exit code: ") {
        return code.parse().ok().map(StatedEnd::Exited);
    }
    // Its own tools give an error as plain text. An MCP server may give one in any form.
    let is_mcp = call.namespace.as_deref().unwrap_or(&call.name).starts_with("mcp__");
    if let Some(document) = Object::parse(text.as_bytes()).filter(|_| !is_mcp) {
        let code = document.object("metadata").number("exit_code");
        return Some(code.map_or(StatedEnd::Status(CallStatus::Succeeded), StatedEnd::Exited));
    }
    success_by_start(first, &["Script completed", "Script running", "Plan updated", "Success. Updated the "])
}
