//! How to tell Copilot CLI's requests apart. A header says what each is for, but nothing names its thread.

use rollbook_core::ToolCall;
use rollbook_core::event::{CallStatus, Origin, SidePurpose};

use crate::purpose::Sign::{Header, NoTools, SystemHas};
use crate::purpose::{Client, Purpose, Rule, StatedEnd, origin_by_start, success_by_start};

const TYPE: &str = "x-interaction-type";

pub(super) const CLIENT: Client = Client {
    signs: &[Header(TYPE, "conversation-")],
    rules: &[
        Rule::new(Purpose::Compaction, &[Header(TYPE, "conversation-compaction")]),
        Rule::new(Purpose::SubAgent, &[Header(TYPE, "conversation-subagent")]),
        Rule::new(
            Purpose::Conversation,
            &[SystemHas("You are the GitHub Copilot CLI"), Header(TYPE, "conversation-user")],
        ),
        Rule::side(SidePurpose::Title, &[NoTools, SystemHas(" title")]),
        Rule::side(SidePurpose::Other, &[Header(TYPE, "conversation-background")]),
        Rule::side(SidePurpose::Other, &[Header(TYPE, "conversation-sampling")]),
        Rule::side(SidePurpose::Other, &[NoTools]),
    ],
    injected,
    stated_end,
    compacts_in_background: true,
    ..Client::UNKNOWN
};

fn injected(text: &str) -> Option<Origin> {
    let after_time = text.strip_prefix("<current_datetime>").and_then(|rest| rest.split_once("</current_datetime>"));
    let starts = [
        ("Some of the conversation history has been summarized", Origin::Summary),
        ("<system_notification>", Origin::Notice),
        ("<system_reminder>", Origin::Environment),
    ];
    origin_by_start(after_time.map_or(text, |(_, rest)| rest), &starts)
}

fn stated_end(call: &ToolCall, text: &str) -> Option<StatedEnd> {
    if let Some((_, code)) = text.strip_suffix('>').and_then(|rest| rest.rsplit_once(" with exit code ")) {
        let runs_commands =
            call.command().is_some() || call.name.ends_with("_bash") || call.name.ends_with("_powershell");
        return code.parse().ok().filter(|_| runs_commands).map(StatedEnd::Exited);
    }
    let is_updated = text.starts_with("File ") && text.ends_with(" updated with changes.");
    success_by_start(text, &["Created file "]).or(is_updated.then_some(StatedEnd::Status(CallStatus::Succeeded)))
}
