//! How to tell Qwen Code's requests apart. Only the words of its prompts say what each is for.

use rollbook_core::event::{Origin, SidePurpose};

use crate::purpose::Sign::{LastHas, LastStarts, NoTools, Offers, SystemHas};
use crate::purpose::{Client, Purpose, Rule, origin_by_start};

const SUMMARISER: &str = "You are the component that summarizes a conversation";

pub(super) const CLIENT: Client = Client {
    user_agent: Some("QwenCode"),
    rules: &[
        Rule::new(Purpose::Compaction, &[LastStarts(SUMMARISER)]),
        Rule::new(Purpose::Compaction, &[SystemHas(SUMMARISER)]),
        // A fork starts with its parent's conversation.
        Rule::new(Purpose::SubAgent, &[LastStarts("<fork-boilerplate>"), LastHas("You are a forked worker process")]),
        Rule::side(SidePurpose::Memory, &[SystemHas("You are now acting as the managed memory extraction subagent")]),
        Rule::side(SidePurpose::Memory, &[SystemHas("You are performing a managed memory dream")]),
        Rule::side(SidePurpose::Memory, &[SystemHas("You are selecting memories that will be useful")])
            .answered(r#"{"selected_memories":[]}"#),
        Rule::side(SidePurpose::Suggestion, &[LastStarts("[SUGGESTION MODE:")]),
        Rule::side(SidePurpose::Title, &[SystemHas("Generate a concise, sentence-case title")])
            .answered(r#"{"title":"Replay"}"#),
        Rule::side(SidePurpose::Routing, &[LastStarts("Analyze *only* the content and structure")])
            .answered(r#"{"reasoning":"Replay.","next_speaker":"user"}"#),
        Rule::side(SidePurpose::Check, &[SystemHas("You are a security classifier for an AI coding agent")]),
        Rule::side(SidePurpose::Summary, &[SystemHas("You generate session recaps")]),
        Rule::side(SidePurpose::Other, &[Offers("respond_in_schema")]),
        Rule::side(SidePurpose::Other, &[NoTools]),
    ],
    injected,
    stated_end: crate::transcript::parts::stated_end,
    ..Client::UNKNOWN
};

fn injected(text: &str) -> Option<Origin> {
    let starts = [
        ("<system-reminder>", Origin::Environment),
        ("<state_snapshot>", Origin::Summary),
        ("<task-notification>", Origin::Notice),
    ];
    // A reminder may have the prompt after it, in the same text.
    let has_prompt =
        |origin: &Origin| *origin == Origin::Environment && !text.trim_end().ends_with("</system-reminder>");
    let origin = origin_by_start(text, &starts).filter(|origin| !has_prompt(origin));
    origin.or((text == "Please continue.").then_some(Origin::Notice))
}
