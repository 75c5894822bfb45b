//! What differs between two runs of Qwen Code.

use crate::varies::{Kind, RandomName, Variation};

pub(super) const VARIATION: Variation = Variation {
    masked: &[(Kind::Process, r"\nSignal: [^\n]*\nProcess Group PGID: ([0-9]+)")],
    names: &[RandomName::of_saved_output(r"\brun_shell_command_[0-9a-f]{12}\.output\b")],
    note_tags: &["system-reminder"],
    ..Variation::NONE
};
