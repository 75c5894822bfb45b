//! How to tell Copilot CLI's requests apart. A header says what each is for, but nothing names its thread.

use rollbook_core::event::{Origin, SidePurpose};

use crate::purpose::Sign::{Header, NoTools, SystemHas};
use crate::purpose::{Client, Purpose, Rule, origin_by_start};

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
