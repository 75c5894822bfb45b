//! The edits that an agent's own files report beside the results of its calls.
//!
//! A call's arguments say what it asked for. Only such a report says what a file held before it was written whole, or
//! how many places a replacement matched.

use std::collections::HashMap;
use std::io::{self, BufRead};

use rollbook_core::event::Place;
use rollbook_core::json::{self, Object};

use crate::agent::Agent;
use crate::lines::{self, Found};
use crate::tool::{FileEdit, Report};

/// A session's reports, by the ids of their calls.
#[derive(Default)]
pub struct ReportedEdits(HashMap<String, Vec<(Place, Vec<FileEdit>)>>);

impl ReportedEdits {
    /// Adds the reports in the `content` of the session's file with this index, which `agent` wrote.
    pub fn read(&mut self, agent: &Agent, file: u32, mut content: impl BufRead) -> io::Result<()> {
        let Some(reports) = agent.reported_edits else { return Ok(()) };
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes)?;
        let mut add = |line: u64, record: &Object<'_>| {
            for Report { call_id, edits } in reports(record).into_iter().filter(|report| !report.edits.is_empty()) {
                self.0.entry(call_id).or_default().push((Place::new(file, line), edits));
            }
        };
        if let Some(document) = Object::parse(json::without_bom(&bytes)) {
            add(1, &document);
            return Ok(());
        }
        lines::each(bytes.as_slice(), file, |line, found| {
            if let Found::Record(record) = found {
                add(line.number, &record);
            }
            true
        })
    }

    /// The edits of the call `call_id`. Some providers repeat ids, so the report that is nearest to `result` counts.
    pub fn of(&self, call_id: &str, result: Place) -> Option<&[FileEdit]> {
        let distance = |place: &Place| (place.file != result.file, place.line.abs_diff(result.line));
        self.0.get(call_id)?.iter().min_by_key(|(place, _)| distance(place)).map(|(_, edits)| edits.as_slice())
    }
}
