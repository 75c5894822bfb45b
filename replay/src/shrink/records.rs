//! Deleting whole records: by turns, then by requests with their calls, then one by one.

use std::collections::HashSet;

use rollbook_trace::Trace;
use rollbook_trace::event::Event;

use super::case::{RecordId, Written};
use super::oracle::MessageMatch;
use super::search::{NEIGHBOURS, around, minimise};
use super::{Result, Shrinker};

/// Adds the records that start a turn, and those that start a request.
pub(super) fn find_starts(trace: &Trace, written: &Written, [turns, requests]: &mut [HashSet<RecordId>; 2]) {
    let files = trace.files();
    for record in trace.records() {
        let starts = match record.event {
            Event::TurnStarted { .. } => &mut *turns,
            Event::InferenceStarted { .. } | Event::CompactionStarted { .. } => &mut *requests,
            _ => continue,
        };
        starts.extend(match record.place {
            Some(place) => files.get(place.file as usize).and_then(|file| written.record_at(file, place.line)),
            None => written.record_at(trace.path(), record.seq.0),
        });
    }
    requests.extend(turns.iter());
}

impl Shrinker<'_> {
    /// Deletes runs of records, each of which begins with one that `starts`.
    pub(super) fn delete_runs(&mut self, starts: impl Fn(RecordId) -> bool, neighbours: usize) -> Result<()> {
        let case = self.case.clone();
        let mut runs = Vec::<Vec<RecordId>>::new();
        let mut headers = Vec::new();
        for part in case.parts.iter().filter(|part| part.is_primary()) {
            let (header, rest) = part.records.split_at(usize::from(part.layout.has_header));
            headers.extend(header.iter().map(|record| record.id));
            let chunks = rest.chunk_by(|_, next| !starts(next.id));
            runs.extend(chunks.map(|run| run.iter().map(|record| record.id).collect()));
        }
        let anchor = self.oracle.anchor().and_then(|anchor| runs.iter().position(|run| run.contains(&anchor)));
        let mut suffices = |kept: &[usize]| {
            if self.is_stopped || anchor.is_some_and(|anchor| !kept.contains(&anchor)) {
                return Ok(false);
            }
            let kept: HashSet<_> = kept.iter().flat_map(|run| &runs[*run]).chain(&headers).collect();
            self.attempt(case.keeping(|id| kept.contains(&id))?, MessageMatch::Names)
        };
        // Most causes lie near their finding. Trying that first spares a large session many passes.
        let mut kept: Vec<_> = (0..runs.len()).collect();
        for near in anchor.into_iter().flat_map(|anchor| around(anchor, runs.len())) {
            let near: Vec<_> = (0..near.start.min(1)).chain(near).collect();
            if suffices(&near)? {
                kept = near;
                break;
            }
        }
        minimise(kept, neighbours, suffices).map(drop)
    }

    pub(super) fn delete_files(&mut self) -> Result<()> {
        let case = self.case.clone();
        let files: Vec<_> = case.parts.iter().filter(|part| part.is_primary()).collect();
        let suffices = |kept: &[&super::case::CaseFile]| {
            let kept: HashSet<_> = kept.iter().flat_map(|part| &part.records).map(|record| record.id).collect();
            if self.oracle.anchor().is_some_and(|anchor| !kept.contains(&anchor)) {
                return Ok(false);
            }
            self.attempt(case.keeping(|id| kept.contains(&id))?, MessageMatch::Names)
        };
        if files.len() > 1 { minimise(files, 1, suffices).map(drop) } else { Ok(()) }
    }

    pub(super) fn delete_records(&mut self) -> Result<()> {
        self.delete_runs(|_| true, NEIGHBOURS)?;
        self.delete_files()
    }
}
