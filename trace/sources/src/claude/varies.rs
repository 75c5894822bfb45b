//! What differs between two runs of Claude Code.
//!
//! It sends the results of parallel calls as they end, and appends its reminders to whichever came last. After a
//! compaction it shows the files that were read in the order of their times, which a fresh checkout does not keep.

use crate::varies::{Kind, RandomName, Variation};

pub(super) const VARIATION: Variation = Variation {
    masked: &[
        (Kind::Id, r"x-anthropic-billing-header: ([^\n]*)"),
        (Kind::CallId, r"toolu_[0-9A-Za-z]{20,}"),
        (Kind::Time, r"tool_uses: [0-9]+\nduration_ms: ([0-9]+)</usage>"),
        (Kind::Time, r"</tool_uses>\s*<duration_ms>([0-9]+)</duration_ms>"),
        (Kind::TokenCount, r"<total_tokens>([0-9]+) tokens left</total_tokens>"),
        (Kind::TokenCount, r"<usage>(?:subagent|total)_tokens: ([0-9]+)\n"),
    ],
    handed_out: &[(Kind::Process, r"running in background with ID: ([0-9A-Za-z_]+)")],
    names: &[
        RandomName { kind: Kind::Id, shape: r"\b[0-9a-f]{7,24}\b", labels: &["agentId: "] },
        RandomName::of_saved_output(r"\btool-results/[0-9a-z]{9}\.txt\b"),
    ],
    note_tags: &["system-reminder"],
    restored_file: Some("<system-reminder>\nCalled the Read tool with the following input:"),
    ..Variation::NONE
};
