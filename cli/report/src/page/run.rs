//! One session, as the page needs it. `browser/data.js` has the same shapes as types.

use std::collections::BTreeMap;

use rollbook_trace::event::{Outcome, Place};
use rollbook_trace::{Finding, Prices, Rule, Seq, Severity, Standing, Stats, Trace, check};
use serde::Serialize;

use super::items::{self, Items};
use super::lines::{self, Lines};
use super::texts::Texts;
use super::{changes, conversation, events, objects, requests};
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
    cost: Option<String>,
    /// The sentence that names the models with no price.
    unpriced: Option<String>,
    findings: Vec<FindingEntry>,
    rules: BTreeMap<Rule, Standing>,
    /// The names of another agent's files, without their folders.
    files: Vec<String>,
    events: Vec<events::Entry>,
    objects: Vec<objects::Object>,
    requests: Vec<requests::Sent>,
    items: Vec<items::Entry>,
    changes: Vec<changes::Entry>,
    conversation: Vec<conversation::Passage>,
    lines: Vec<lines::Entry>,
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
    /// The index of that line among the run's.
    line: Option<usize>,
}

impl Run {
    pub(super) fn of(
        trace: &Trace,
        texts: &mut Texts,
        diffs: &[changes::SnapshotDiff],
        prices: &Prices,
    ) -> rollbook_trace::Result<Self> {
        let session = trace.session();
        let mut items = Items::default();
        let lines = Lines::of(trace, texts)?;
        let changes = changes::of(trace, texts, diffs)?;
        let changing = changes.iter().map(|change| change.step).collect();
        let verdicts = summary::verdicts(trace).into_iter().map(|(line, event)| (line.render(false), event));
        let names = trace.files().into_iter().map(|file| file.file_name().unwrap_or_default().display().to_string());
        // The events are read first, since they record where each item is from.
        let events = events::of(trace, texts, &mut items, &lines, &changing);
        let conversation = conversation::of(trace, &events, &changing, &items, texts);
        let (report, objects, requests) = std::thread::scope(|scope| {
            let checking = scope.spawn(|| check(trace));
            let objects = objects::of(trace, texts, prices);
            let requests = requests::of(trace, texts, &mut items);
            (checking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), objects, requests)
        });
        let stats = trace.stats();
        let cost = prices.of_session(session);
        Ok(Self {
            id: session.id.clone(),
            outcome: session.outcome(),
            verdicts: verdicts.collect(),
            facts: summary::facts(trace),
            not_recorded: summary::not_recorded(trace),
            lower_bounds: summary::lower_bounds(&stats.shortfalls),
            cost: (!session.inferences.is_empty()).then(|| summary::dollars(&cost, &stats.shortfalls)),
            unpriced: summary::unpriced(&cost),
            stats,
            findings: report.findings.into_iter().map(|finding| finding_entry(trace, finding, &lines)).collect(),
            rules: report.rules,
            files: names.collect(),
            events,
            objects,
            requests,
            items: items.table,
            changes,
            conversation,
            lines: lines.table,
        })
    }
}

fn finding_entry(trace: &Trace, finding: Finding, lines: &Lines) -> FindingEntry {
    let Finding { rule, severity, file, line, event, offset, message, advice, .. } = finding;
    let place = match (event, line, offset) {
        (_, _, Some(offset)) => Some(format!("byte {offset}")),
        (None, Some(line), _) => Some(format!("line {line}")),
        _ => None,
    };
    let file = trace.files().iter().position(|path| *path == file);
    let index = file.zip(line).and_then(|(file, line)| lines.at(Place::new(file as u32, line)));
    // A damaged line gives no event, so its finding is placed at the event before it.
    let nearest = index.and_then(|index| lines.table[index].event);
    let line = index.filter(|index| event.is_none() && !lines.table[*index].has_event);
    FindingEntry { rule, severity, message, advice: advice.into_owned(), event: event.or(nearest), place, line }
}
