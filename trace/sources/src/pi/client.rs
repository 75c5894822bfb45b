//! How to tell pi's requests apart. It sends its SDK's headers, so only its system prompts show that it is pi.

use rollbook_core::event::{Origin, SidePurpose};

use crate::purpose::Sign::{LastHas, SystemHas};
use crate::purpose::{Client, Purpose, Rule, origin_by_start};

const SUMMARISER: &str =
    "You are a context summarization assistant. Your task is to read a conversation between a user";

pub(super) const CLIENT: Client = Client {
    signs: &[SystemHas("operating inside pi, a coding agent harness"), SystemHas(SUMMARISER)],
    rules: &[
        Rule::side(SidePurpose::Summary, &[SystemHas(SUMMARISER), LastHas("summary of this conversation branch")]),
        Rule::new(Purpose::Compaction, &[SystemHas(SUMMARISER)]),
    ],
    injected,
    ..Client::UNKNOWN
};

fn injected(text: &str) -> Option<Origin> {
    let starts = [
        ("The conversation history before this point was compacted", Origin::Summary),
        ("The following is a summary of a branch", Origin::Notice),
    ];
    origin_by_start(text, &starts)
}
