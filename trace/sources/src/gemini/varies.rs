//! What differs between two runs of Gemini CLI.

use crate::varies::{Kind, Variation};

pub(super) const VARIATION: Variation = Variation {
    masked: &[(Kind::Process, r"\nProcess Group PGID: ([0-9]+)"), (Kind::Process, r"\nBackground PIDs: ([0-9, ]+)")],
    ..Variation::NONE
};
