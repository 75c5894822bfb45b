//! What differs between two runs of pi.

use crate::varies::{RandomName, Variation};

pub(super) const VARIATION: Variation =
    Variation { names: &[RandomName::of_saved_output(r"\bpi-bash-[0-9a-f]{16}\.log\b")], ..Variation::NONE };
