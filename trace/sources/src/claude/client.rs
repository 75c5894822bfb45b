//! How to tell Claude Code's requests apart. It states each one's class in a header, but behind another base URL only
//! if it is asked to, so the words of its prompts are listed too.

use rollbook_core::event::{Origin, SidePurpose};

use crate::purpose::Sign::{FirstStarts, Header, LastHas, LastStarts, NoTools, SystemHas};
use crate::purpose::{Client, Purpose, Rule, origin_by_start};

const CLASS: &str = "x-claude-code-request-class";
const SESSION: &str = "x-claude-code-session-id";
const REMINDER: &str = "<system-reminder>";
const SUMMARISE: &str = "Your task is to create a detailed summary of";

pub(super) const CLIENT: Client = Client {
    user_agent: Some("claude-cli"),
    rules: &[
        Rule::new(Purpose::Conversation, &[Header(CLASS, "main")]),
        Rule::new(Purpose::Compaction, &[Header(CLASS, "compaction")]),
        Rule::new(Purpose::Compaction, &[LastStarts("CRITICAL: Respond with TEXT ONLY"), LastHas(SUMMARISE)]),
        Rule::new(Purpose::Compaction, &[LastStarts(SUMMARISE)]),
        // These go on from the conversation, with its tools, to share its cache.
        Rule::side(SidePurpose::Suggestion, &[LastStarts("[SUGGESTION MODE:")]),
        Rule::side(SidePurpose::Memory, &[LastStarts("You are now acting as the memory extraction subagent")]),
        Rule::side(SidePurpose::Memory, &[LastStarts("# Dream: Memory Consolidation")]),
        Rule::side(SidePurpose::Summary, &[LastStarts("The user stepped away and is coming back.")]),
        Rule::side(SidePurpose::Other, &[LastStarts(REMINDER), LastHas("This is a side question from the user.")]),
        // A conversation may have had its tools switched off, but it still opens with reminders.
        Rule::new(Purpose::Conversation, &[NoTools, FirstStarts(REMINDER)]),
        Rule::side(SidePurpose::Probe, &[NoTools, LastStarts("quota")]),
        Rule::side(SidePurpose::Title, &[NoTools, SystemHas(" title")]).answered(r#"{"title":"Replay"}"#),
        Rule::side(SidePurpose::Other, &[Header(CLASS, "auxiliary")]),
        Rule::side(SidePurpose::Other, &[Header(CLASS, "side_reply")]),
        Rule::side(SidePurpose::Other, &[SystemHas("You are an assistant for performing a web search")]),
        // After its first request, a conversation with no tools has no reminder among its latest messages.
        Rule::new(Purpose::Conversation, &[SystemHas("<total_tokens>")]),
        Rule::side(SidePurpose::Other, &[NoTools]),
    ],
    thread_headers: &["x-claude-code-agent-id", SESSION],
    parent_headers: &["x-claude-code-parent-agent-id", SESSION],
    injected,
    ..Client::UNKNOWN
};

fn injected(text: &str) -> Option<Origin> {
    if text.starts_with(REMINDER) && text.contains("Codebase and user instructions") {
        return Some(Origin::Instructions);
    }
    let starts = [
        (REMINDER, Origin::Environment),
        ("This session is being continued from a previous conversation", Origin::Summary),
        ("<task-notification>", Origin::Notice),
        ("Stop hook feedback:", Origin::Notice),
        ("[Request interrupted by user", Origin::Notice),
    ];
    origin_by_start(text, &starts)
}
