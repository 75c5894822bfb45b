//! Telling why Codex compacted, which its files do not say.

use rollbook_core::event::Settings;

/// By default, Codex compacts by itself when this much of the window is taken.
const AUTO_COMPACT_PERCENT: u64 = 90;

/// Whether a turn that failed before it had a prompt was a compaction that the user asked for.
///
/// Codex also compacts by itself before it writes a prompt, but only when `occupied` nearly fills the window.
pub(super) fn chose_to_compact(occupied: u64, settings: &Settings) -> bool {
    let limit = settings.context_window.map(|window| window.saturating_mul(AUTO_COMPACT_PERCENT) / 100);
    occupied > 0 && limit.is_none_or(|limit| occupied < limit)
}
