//! One session, as the page needs it. `browser/data.js` has the same shapes as types.

use std::collections::{BTreeMap, HashSet};

use rollbook_trace::event::Outcome;
use rollbook_trace::{Finding, Rule, Seq, Severity, Standing, Stats, Trace, check};
use serde::Serialize;

use super::events::{self, Lines};
use super::items::{self, Items};
use super::texts::Texts;
use super::{changes, objects, requests};
use crate::text::summary;

#[derive(Serialize)]
pub(super) struct Run {
    id: String,
    outcome: Outcome,
    /// How it ended, and then any earlier turn that went wrong, each with its event.
    verdicts: Vec<(String, Option<Seq>)>,
    facts: String,
    not_recorded: Option<String>,
    stats: Stats,
    /// The sentence that says what `stats` leaves out.
    lower_bounds: Option<String>,
    findings: Vec<FindingEntry>,
    rules: BTreeMap<Rule, Standing>,
    /// The names of another agent's files, without their folders.
    files: Vec<String>,
    events: Vec<events::Entry>,
    objects: Vec<objects::Object>,
    requests: Vec<requests::Sent>,
    items: Vec<items::Entry>,
    changes: Vec<changes::Entry>,
}

#[derive(Serialize)]
struct FindingEntry {
    rule: Rule,
    severity: Severity,
    message: String,
    advice: String,
    event: Option<Seq>,
    /// The line or byte that it is about, if no event came from there.
    place: Option<String>,
}

impl Run {
    pub(super) fn of(
        trace: &Trace,
        texts: &mut Texts,
        diffs: &[changes::SnapshotDiff],
    ) -> rollbook_trace::Result<Self> {
        let session = trace.session();
        let mut items = Items::default();
        let lines = lines(trace, texts)?;
        let changes = changes::of(trace, texts, &lines, diffs);
        let changing = changes.iter().map(|change| change.step).collect();
        let verdicts = summary::verdicts(trace).into_iter().map(|(line, event)| (line.render(false), event));
        let names = trace.files().into_iter().map(|file| file.file_name().unwrap_or_default().display().to_string());
        // The events are read first, since they record where each item is from.
        let events = events::of(trace, texts, &mut items, &lines, &changing);
        let (report, objects, requests) = std::thread::scope(|scope| {
            let checking = scope.spawn(|| check(trace));
            let objects = objects::of(trace, texts);
            let requests = requests::of(trace, texts, &mut items);
            (checking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), objects, requests)
        });
        let stats = trace.stats();
        Ok(Self {
            id: session.id.clone(),
            outcome: session.outcome(),
            verdicts: verdicts.collect(),
            facts: summary::facts(trace),
            not_recorded: summary::not_recorded(trace),
            lower_bounds: summary::lower_bounds(&stats.shortfalls),
            stats,
            findings: finding_entries(trace, report.findings),
            rules: report.rules,
            files: names.collect(),
            events,
            objects,
            requests,
            items: items.table,
            changes,
        })
    }
}

/// The lines of another agent's files that events come from.
fn lines(trace: &Trace, texts: &mut Texts) -> rollbook_trace::Result<Lines> {
    let places = trace.records().iter().filter_map(|record| record.place);
    let wanted: HashSet<_> = places.map(|place| (place.file, place.line)).collect();
    let mut lines = Lines::new();
    trace.visit_lines(|place, line| {
        if wanted.contains(&(place.file, place.line)) {
            lines.insert((place.file, place.line), texts.add(&String::from_utf8_lossy(line)));
        }
    })?;
    Ok(lines)
}

fn finding_entries(trace: &Trace, findings: Vec<Finding>) -> Vec<FindingEntry> {
    let placed =
        trace.records().iter().filter_map(|record| Some(((record.place?.file, record.place?.line), record.seq)));
    let by_line = placed.collect();
    findings.into_iter().map(|finding| finding_entry(trace, finding, &by_line)).collect()
}

/// `by_line` has the last event of each line of another agent's files.
fn finding_entry(trace: &Trace, finding: Finding, by_line: &BTreeMap<(u32, u64), Seq>) -> FindingEntry {
    let Finding { rule, severity, file, line, event, offset, message, advice, .. } = finding;
    let place = match (event, line, offset) {
        (_, _, Some(offset)) => Some(format!("byte {offset}")),
        (None, Some(line), _) => Some(format!("line {line}")),
        _ => None,
    };
    // A damaged line gives no event, so its finding links to the event before it.
    let nearest = || {
        let file = trace.files().iter().position(|path| *path == file)? as u32;
        by_line.range((file, 0)..=(file, line?)).next_back().map(|(_, seq)| *seq)
    };
    FindingEntry { rule, severity, message, advice: advice.into_owned(), event: event.or_else(nearest), place }
}
