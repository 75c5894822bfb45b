//! How to tell pi's requests apart. It sends its SDK's headers, so only its system prompts show that it is pi.

use rollbook_core::ToolCall;
use rollbook_core::event::{CallStatus, Origin, SidePurpose};

use crate::purpose::Sign::{LastHas, SystemHas};
use crate::purpose::{Client, Purpose, Rule, StatedEnd, origin_by_start, success_by_start};

const SUMMARISER: &str =
    "You are a context summarization assistant. Your task is to read a conversation between a user";

pub(super) const CLIENT: Client = Client {
    signs: &[SystemHas("operating inside pi, a coding agent harness"), SystemHas(SUMMARISER)],
    rules: &[
        Rule::side(SidePurpose::Summary, &[SystemHas(SUMMARISER), LastHas("summary of this conversation branch")]),
        Rule::new(Purpose::Compaction, &[SystemHas(SUMMARISER)]),
    ],
    injected,
    stated_end,
    ..Client::UNKNOWN
};

fn injected(text: &str) -> Option<Origin> {
    let starts = [
        ("The conversation history before this point was compacted", Origin::Summary),
        ("The following is a summary of a branch", Origin::Notice),
    ];
    origin_by_start(text, &starts)
}

fn stated_end(call: &ToolCall, text: &str) -> Option<StatedEnd> {
    if call.command().is_none() {
        return success_by_start(text, &["Successfully wrote ", "Successfully replaced "]);
    }
    let last = text.lines().next_back()?;
    if last == "Command aborted" || last.starts_with("Command timed out after ") {
        return Some(StatedEnd::Status(CallStatus::Failed));
    }
    last.strip_prefix("Command exited with code ")?.parse().ok().map(StatedEnd::Exited)
}
