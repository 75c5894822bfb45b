//! How to tell Gemini CLI's requests apart. A conversation offers tools, and what it asks on the side offers none.

use rollbook_core::event::{Origin, SidePurpose};

use crate::purpose::Sign::{LastStarts, NoTools, SystemHas};
use crate::purpose::{Client, Purpose, Rule, origin_by_start};

/// It has two routers, which ask for different members. This chooses the larger model in both.
const ROUTE: &str =
    r#"{"reasoning":"Replay.","model_choice":"pro","complexity_reasoning":"Replay.","complexity_score":100}"#;

pub(super) const CLIENT: Client = Client {
    user_agent: Some("GeminiCLI"),
    rules: &[
        Rule::new(Purpose::Compaction, &[NoTools, SystemHas("distilling chat history into a structured XML")]),
        Rule::side(SidePurpose::Routing, &[NoTools, SystemHas("Task Routing AI")]).answered(ROUTE),
        Rule::side(SidePurpose::Routing, &[NoTools, LastStarts("Analyze *only* the content and structure")])
            .answered(r#"{"reasoning":"Replay.","next_speaker":"user"}"#),
        Rule::side(SidePurpose::Check, &[NoTools, SystemHas("stuck in an unproductive loop")])
            .answered(r#"{"unproductive_state_analysis":"Replay.","unproductive_state_confidence":0}"#),
        Rule::side(SidePurpose::Title, &[NoTools, LastStarts("Summarize the user's primary intent")]),
        Rule::side(SidePurpose::Summary, &[NoTools, LastStarts("Summarize the following tool output")]),
        Rule::side(SidePurpose::Memory, &[SystemHas("You are an Auto Memory Extraction Agent")]),
        Rule::side(SidePurpose::Other, &[NoTools]),
    ],
    injected,
    stated_end: crate::transcript::parts::stated_end,
    final_tool: Some("complete_task"),
    ..Client::UNKNOWN
};

fn injected(text: &str) -> Option<Origin> {
    let starts = [
        ("<session_context>", Origin::Environment),
        ("<state_snapshot>", Origin::Summary),
        ("System: ", Origin::Notice),
    ];
    origin_by_start(text, &starts).or((text == "Please continue.").then_some(Origin::Notice))
}
