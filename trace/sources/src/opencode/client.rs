//! How to tell OpenCode's requests apart. Headers name the session and its parent, and a title or a summary has a system
//! prompt of its own.

use rollbook_core::ToolCall;
use rollbook_core::event::{CallStatus, Origin, SidePurpose};

use crate::purpose::Sign::{NoTools, SystemHas};
use crate::purpose::{Client, Purpose, Rule, StatedEnd, origin_by_start, success_by_start};

pub(super) const CLIENT: Client = Client {
    user_agent: Some("opencode"),
    rules: &[
        Rule::side(SidePurpose::Title, &[NoTools, SystemHas("You are a title generator")]).answered("Replay"),
        Rule::new(Purpose::Compaction, &[NoTools, SystemHas("You are a context summarization agent")]),
        // A conversation may be denied every tool, but it is still told of its surroundings.
        Rule::new(Purpose::Conversation, &[SystemHas("<env>")]),
        Rule::side(SidePurpose::Other, &[NoTools]),
    ],
    thread_headers: &["x-opencode-session-id", "x-session-id", "x-session-affinity"],
    parent_headers: &["x-opencode-parent-session-id", "x-parent-session-id"],
    injected,
    stated_end,
    ..Client::UNKNOWN
};

fn injected(text: &str) -> Option<Origin> {
    let starts = [
        ("What did we do so far?", Origin::Notice),
        ("Continue if you have next steps, or stop and ask", Origin::Notice),
        ("The previous request exceeded the provider's size limit", Origin::Notice),
        ("<system-reminder>", Origin::Environment),
    ];
    origin_by_start(text, &starts)
}

fn stated_end(call: &ToolCall, text: &str) -> Option<StatedEnd> {
    if call.name == super::tools::INVALID {
        return Some(StatedEnd::Status(CallStatus::Invalid));
    }
    // The model is never told a command's exit code, and on no API is a failed one marked as an error.
    if call.command().is_some() {
        return Some(StatedEnd::Status(CallStatus::NotRecorded));
    }
    let is_delivered = text.starts_with("<task ") && text.lines().next()?.contains(r#"state="completed""#);
    let starts = ["Wrote file successfully.", "Edit applied successfully.", "Success. Updated the ", "<path>"];
    success_by_start(text, &starts).or(is_delivered.then_some(StatedEnd::Status(CallStatus::Succeeded)))
}
