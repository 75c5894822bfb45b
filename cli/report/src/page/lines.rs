//! The lines of another agent's files, whether or not an event comes from them.

use std::collections::{BTreeMap, HashSet};

use rollbook_trace::event::{Event, Place};
use rollbook_trace::{Seq, Trace};
use serde::Serialize;

use super::texts::{TextId, Texts};
use crate::text::objects::line_number;

/// One line, with the indented lines that go on from it where a record is spread over several.
#[derive(Serialize)]
pub(super) struct Entry {
    /// Its number, as `line:` takes it.
    name: String,
    count: u64,
    pub(super) text: TextId,
    /// The event that comes from it, or else the last one that comes from a line before it.
    pub(super) event: Option<Seq>,
    pub(super) has_event: bool,
}

#[derive(Default)]
pub(super) struct Lines {
    pub(super) table: Vec<Entry>,
    /// The index of the entry that starts at each file and line.
    starts: BTreeMap<(u32, u64), usize>,
}

impl Lines {
    pub(super) fn of(trace: &Trace, texts: &mut Texts) -> rollbook_trace::Result<Self> {
        let events = trace.events_by_line();
        let own_files = own_files(trace);
        let mut lines = Self::default();
        let mut open: Option<(Place, Vec<u8>)> = None;
        let mut close = |open: Option<(Place, Vec<u8>)>| {
            let Some((place, bytes)) = open else { return };
            lines.push(place, &String::from_utf8_lossy(&bytes), events.get(&(place.file, place.line)).copied(), texts);
        };
        trace.visit_lines(|place, line| {
            let has_event = events.contains_key(&(place.file, place.line));
            let goes_on = !has_event && line.first().is_some_and(u8::is_ascii_whitespace);
            match &mut open {
                Some((start, bytes)) if goes_on && start.file == place.file => bytes.extend([b"\n", line].concat()),
                _ => {
                    let is_shown = has_event || (own_files.contains(&place.file) && !line.is_empty());
                    close(std::mem::replace(&mut open, is_shown.then(|| (place, line.to_vec()))));
                }
            }
        })?;
        close(open);
        Ok(lines)
    }

    fn push(&mut self, place: Place, text: &str, event: Option<Seq>, texts: &mut Texts) {
        let before = self.starts.last_key_value().filter(|((file, _), _)| *file == place.file);
        let entry = Entry {
            name: line_number(place),
            count: text.split('\n').count() as u64,
            text: texts.add(text),
            event: event.or_else(|| self.table[*before?.1].event),
            has_event: event.is_some(),
        };
        self.starts.insert((place.file, place.line), self.table.len());
        self.table.push(entry);
    }

    /// The index of the entry that has this line, or else of the last one before it in its file.
    pub(super) fn at(&self, place: Place) -> Option<usize> {
        self.starts.range((place.file, 0)..=(place.file, place.line)).next_back().map(|(_, index)| *index)
    }
}

/// The files that are this session's. One that it only inherits from has another session's later work too.
fn own_files(trace: &Trace) -> HashSet<u32> {
    let is_work = |event: &Event| matches!(event, Event::ThreadStarted { .. } | Event::InferenceStarted { .. });
    let places = trace.records().iter().filter(|record| is_work(&record.event)).filter_map(|record| record.place);
    places.map(|place| place.file).collect()
}
