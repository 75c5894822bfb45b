//! What differs between two runs of OpenCode.

use crate::varies::{Kind, RandomName, Variation};

pub(super) const VARIATION: Variation = Variation {
    names: &[
        RandomName {
            kind: Kind::Id,
            shape: r"\bses_[0-9A-Za-z]{26}\b",
            labels: &[r#"<task id=""#, r#"<task id=\""#, "task_id: "],
        },
        RandomName::of_saved_output(r"\btool-output/tool_[0-9A-Za-z]{26}\b"),
    ],
    ..Variation::NONE
};
