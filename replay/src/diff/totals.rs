//! Each session's totals: its outcome, its costs and the files that it changed.

use std::collections::{BTreeMap, BTreeSet};

use rollbook_trace::event::{self, Event, Gap, Outcome, Record, Usage};
use rollbook_trace::workspace::SnapshotGap;
use rollbook_trace::{Call, Digest, Shortfalls, Turn};
use serde::Serialize;

use super::comparer::Comparer;
use super::side::Side;

/// One session in a few figures.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// Its id.
    pub session: String,
    /// The program that ran it. Neither this nor its version is a difference in itself.
    pub agent: String,
    /// That program's version.
    pub version: String,
    /// How its last turn ended.
    pub outcome: Outcome,
    /// Its requests.
    pub requests: u64,
    /// Its calls and code cells.
    pub calls: u64,
    /// Its tokens, if they are recorded.
    pub tokens: Option<Usage>,
    /// What those tokens cost. It is left for a caller that has prices to fill in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<rollbook_trace::Cost>,
    /// How long its turns took, if that is recorded.
    pub time_ms: Option<u64>,
    /// What these figures leave out. If there is anything, they are lower bounds.
    #[serde(flatten)]
    pub shortfalls: Shortfalls,
    /// Why its snapshots may have missed a change to a file.
    pub snapshot_gaps: BTreeSet<SnapshotGap>,
}

/// A file that either session changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FileDiff {
    /// The file, relative to the working folder if it is inside it.
    pub path: String,
    /// What A last did to it.
    pub a: Option<event::Change>,
    /// What B last did to it.
    pub b: Option<event::Change>,
    /// Whether both left the same content or, where that is not recorded, made the same edits.
    pub same: bool,
    /// Whether `same` is by their edits alone, because the content that they left is not recorded.
    pub by_edits: bool,
}

impl Totals {
    pub(super) fn of(side: &Side<'_>) -> Self {
        let session = side.session;
        let mut tokens = Usage::default();
        session.inferences.values().filter_map(|inference| inference.usage).for_each(|usage| tokens += usage);
        session.embeddings.iter().filter_map(|embedding| embedding.usage).for_each(|usage| tokens += usage);
        let in_turns: Option<u64> = session.root_turns().map(|turn| turn.life.duration_ms()).sum();
        Self {
            session: session.id.clone(),
            agent: session.agent.clone(),
            version: session.version.clone(),
            outcome: session.outcome(),
            snapshot_gaps: side.trace.snapshot_gaps(),
            requests: session.inferences.len() as u64,
            calls: session.calls.len() as u64,
            tokens: Some(tokens).filter(|_| !side.lacks(Gap::Usage)),
            cost: None,
            time_ms: in_turns.map(|ms| ms.saturating_sub(paused_before_forks_ms(side))).or(session.life.duration_ms()),
            shortfalls: side.trace.shortfalls(),
        }
    }
}

/// How long turns were paused before a fork continued them, which may be days.
fn paused_before_forks_ms(side: &Side<'_>) -> u64 {
    let gap = |pair: &[Record]| {
        matches!(pair[1].event, Event::Forked { .. }).then_some(())?;
        let spans = |turn: &Turn| turn.id.0 < pair[1].seq && turn.life.end > Some(pair[1].seq);
        side.session.root_turns().any(spans).then_some(pair[1].time?.since_ms(pair[0].time?))
    };
    side.trace.records().windows(2).filter_map(gap).sum()
}

/// What one session did to one file.
struct Edits<'a> {
    last: event::Change,
    hash: Option<Digest>,
    calls: Vec<&'a Call>,
}

fn edits<'a>(side: &Side<'a>) -> BTreeMap<String, Edits<'a>> {
    let mut files = BTreeMap::new();
    for file in side.trace.file_changes().into_iter().filter(|file| !file.calls.is_empty()) {
        let calls: Vec<_> = file.calls.iter().filter_map(|id| side.session.calls.get(id)).collect();
        let cwd = calls.first().and_then(|call| side.session.threads.get(&call.thread)?.settings.cwd.as_deref());
        let path = cwd.and_then(|cwd| file.path.strip_prefix(cwd)?.strip_prefix('/')).unwrap_or(&file.path);
        let edits = Edits { last: file.change, hash: None, calls: Vec::new() };
        let edits = files.entry(side.normalised(path).into_owned()).or_insert(edits);
        edits.last = file.change;
        edits.hash = file.hash;
        edits.calls.extend(calls);
    }
    files
}

pub(super) fn files(comparer: &Comparer<'_>) -> Vec<FileDiff> {
    let [a, b] = comparer.sides.each_ref().map(edits);
    let same = |a: &Edits<'_>, b: &Edits<'_>| match a.hash.zip(b.hash) {
        Some((a, b)) => a == b,
        None if [a.last, b.last].contains(&event::Change::Delete) => a.last == b.last,
        None => {
            let action = |side: &Side<'_>, call: &Call| match call.requester {
                // A source may keep a cell's patch only as part of its program.
                event::Requester::CodeCell(cell) if call.input.is_empty() => {
                    side.action(side.session.calls.get(&cell).unwrap_or(call))
                }
                _ => side.action(call),
            };
            let [a, b] =
                comparer.each([a, b], |side, it| Vec::from_iter(it.calls.iter().map(|call| action(side, call))));
            a == b
        }
    };
    let file = |path: &String| {
        let a = a.get(path);
        let b = b.get(path);
        let same = a.zip(b).is_some_and(|(a, b)| same(a, b));
        let lacks_content = |edits: &Edits<'_>| edits.hash.is_none() && edits.last != event::Change::Delete;
        let by_edits = a.zip(b).is_some_and(|(a, b)| lacks_content(a) || lacks_content(b));
        FileDiff { path: path.clone(), a: a.map(|edits| edits.last), b: b.map(|edits| edits.last), same, by_edits }
    };
    BTreeSet::from_iter(a.keys().chain(b.keys())).into_iter().map(file).collect()
}
