//! What differs between two runs of Copilot CLI.
//!
//! Parallel calls take the numbers of their shells in any order. That of a shell which still runs is compared, since
//! later calls use it.

use crate::varies::{Kind, RandomName, Variation};

pub(super) const VARIATION: Variation = Variation {
    masked: &[
        (Kind::Process, r"<shellId: ([0-9]+) completed with exit code "),
        (Kind::Id, r"[0-9]{3}-session-([0-9a-f]{8})\.md - Session ([0-9a-f]{8})"),
    ],
    names: &[RandomName::of_saved_output(r"\b[0-9]{13}-copilot-tool-output-[0-9a-z-]+\.txt\b")],
    own_id_labels: &[r"Session folder: [^\n]*/session-state/"],
    note_tags: &["current_datetime", "reminder", "system_reminder"],
    ..Variation::NONE
};
