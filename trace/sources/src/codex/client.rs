//! How to tell Codex's requests apart. Its headers name each one's thread, turn and kind.

use rollbook_core::event::SidePurpose;

use crate::purpose::Sign::{HasHeader, Header, HeaderField};
use crate::purpose::{Client, Purpose, Rule};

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
    ..Client::UNKNOWN
};
