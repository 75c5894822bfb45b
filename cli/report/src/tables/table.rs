//! The five tables, and their columns.

use rollbook_core::words;

use super::column::{Cells, Kind};
use super::{calls, findings, inferences, sessions, turns};

words! {
    /// One table of an export.
    Table {
        Sessions = "sessions",
        Turns = "turns",
        Inferences = "inferences",
        Calls = "calls",
        Findings = "findings",
    }
}

impl Table {
    pub fn file_name(self) -> String {
        format!("{self}.parquet")
    }

    pub(super) fn columns(self) -> Vec<(&'static str, Kind)> {
        let mut columns = Vec::new();
        let out = &mut Cells { has_content: false, take: &mut |name, kind, _| columns.push((name, kind)) };
        match self {
            Self::Sessions => sessions::cells(out, None),
            Self::Turns => turns::cells(out, None),
            Self::Inferences => inferences::cells(out, None),
            Self::Calls => calls::cells(out, None),
            Self::Findings => findings::cells(out, None),
        }
        columns
    }
}
