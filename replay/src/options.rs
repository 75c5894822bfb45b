//! What a replay may change.

use rollbook_trace::Seq;

/// What to change for a replay.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Stop after this event.
    pub until: Option<Seq>,
    /// Use this build's prompts and built-in tools in place of the recorded ones.
    pub latest: bool,
    /// Settings to change, by their dotted keys.
    pub overrides: Vec<(String, serde_json::Value)>,
}

impl Options {
    pub(crate) fn changes_setup(&self) -> bool {
        self.latest || !self.overrides.is_empty()
    }
}
