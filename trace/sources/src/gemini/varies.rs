//! What differs between two runs of Gemini CLI.

use crate::launch::SETTINGS_FOLDER;
use crate::varies::{Kind, Variation};

pub(super) const VARIATION: Variation = Variation {
    masked: &[
        (Kind::Process, r"\nProcess Group PGID: ([0-9]+)"),
        (Kind::Process, r"\nBackground PIDs: ([0-9, ]+)"),
        // These are the ids that it gives to a call that came with none, in the root and in a sub-agent.
        (Kind::Id, r"\A[0-9A-Za-z_.#-]+_([0-9]{13})_[0-9]+\z"),
        (Kind::Id, r"\A([0-9a-f-]{36})#[0-9]+-[0-9]+\z"),
        (Kind::TemporaryPath, SETTINGS_FOLDER),
    ],
    ..Variation::NONE
};
