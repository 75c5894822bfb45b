//! What differs between two runs of pi.

use crate::launch::SETTINGS_FOLDER;
use crate::varies::{Kind, RandomName, Variation};

pub(super) const VARIATION: Variation = Variation {
    masked: &[(Kind::TemporaryPath, SETTINGS_FOLDER)],
    names: &[RandomName::of_saved_output(r"\bpi-bash-[0-9a-f]{16}\.log\b")],
    ..Variation::NONE
};
