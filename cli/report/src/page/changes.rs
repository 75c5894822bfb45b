//! The files that calls changed, each as the lines of a unified diff.

use std::time::Duration;

use rollbook_core::error::IoContext;
use rollbook_replay::redact::Redactor;
use rollbook_sources::{Agent, EditContent, FileEdit, ReportedEdits, file_edits};
use rollbook_trace::event::Change;
use rollbook_trace::workspace::{Changed, Version, Versions};
use rollbook_trace::{Call, CallId, Position, Seq, Trace};
use serde::Serialize;
use similar::TextDiff;

use super::texts::{TextId, Texts};

/// After this long a diff settles for one that is not the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Serialize)]
pub(super) struct Entry {
    /// The call that made it or, if it cannot be pinned on one, the snapshot that saw it.
    pub(super) step: Seq,
    /// The calls that may have made such a change.
    suspects: Vec<CallId>,
    path: String,
    change: Change,
    diff: Option<TextId>,
    added: usize,
    removed: usize,
    /// Whether those counts are whole. Otherwise they are lower bounds.
    is_exact: bool,
    /// What the diff lacks, or why there is none.
    note: String,
}

/// What is known of a change's lines.
struct Shown {
    diff: Option<String>,
    is_exact: bool,
    note: String,
}

impl Shown {
    fn exact(diff: String) -> Self {
        let note = if diff.is_empty() { UNCHANGED } else { "" };
        Self { is_exact: true, ..Self::partial(diff, note) }
    }

    fn partial(diff: String, note: &str) -> Self {
        Self { diff: Some(diff).filter(|diff| !diff.is_empty()), is_exact: false, note: note.into() }
    }
}

/// The diff between the snapshots around a change, or why there is none.
pub type SnapshotDiff = Result<String, &'static str>;

const ABSENT: &str = "its content is not recorded";
const UNCHANGED: &str = "no line changed";

/// One for each change to a file. Whole files are masked, since a secret's name or first line may be outside the diff.
pub fn snapshot_diffs(trace: &Trace, with_files: bool, mut redactor: Option<&mut Redactor>) -> Vec<SnapshotDiff> {
    let versions = with_files.then(|| trace.file_versions().ok()).flatten();
    trace
        .file_changes()
        .iter()
        .map(|changed| snapshot_diff(versions.as_ref(), changed, redactor.as_deref_mut()))
        .collect()
}

/// A diff comes from the snapshots if it can, then from the agent's own report, and last from the call's arguments.
pub(super) fn of(trace: &Trace, texts: &mut Texts, diffs: &[SnapshotDiff]) -> rollbook_trace::Result<Vec<Entry>> {
    let changes = trace.file_changes();
    let reports = if changes.is_empty() { ReportedEdits::default() } else { reported_edits(trace)? };
    let entry = |(at, changed): (usize, Changed)| {
        let call = changed.call().and_then(|id| trace.session().calls.get(&id));
        let Shown { diff, is_exact, note } = match diffs.get(at).cloned().unwrap_or(Err(ABSENT)) {
            Ok(diff) => Shown::exact(diff),
            Err(UNCHANGED) => Shown::exact(String::new()),
            Err(reason) => call
                .and_then(|call| of_call(trace, call, &changed, &reports))
                .unwrap_or_else(|| Shown::partial(String::new(), reason)),
        };
        let lines = |sign| diff.iter().flat_map(|diff| diff.lines()).filter(|line| line.starts_with(sign)).count();
        Entry {
            step: call.map_or(changed.event, |call| call.id.0),
            suspects: if call.is_some() { Vec::new() } else { changed.calls },
            path: changed.path,
            change: changed.change,
            added: lines('+'),
            removed: lines('-'),
            diff: diff.map(|diff| texts.add(&diff)),
            is_exact,
            note,
        }
    };
    Ok(changes.into_iter().enumerate().map(entry).collect())
}

fn reported_edits(trace: &Trace) -> rollbook_trace::Result<ReportedEdits> {
    let mut reports = ReportedEdits::default();
    let Some(agent) = Agent::by_name(&trace.session().agent) else { return Ok(reports) };
    for (file, content) in (0..).zip(trace.original_contents()) {
        content.and_then(|content| reports.read(agent, file, content)).doing("read", trace.path())?;
    }
    Ok(reports)
}

fn snapshot_diff(
    versions: Option<&Versions<'_>>,
    changed: &Changed,
    mut redactor: Option<&mut Redactor>,
) -> SnapshotDiff {
    changed.snapshot.ok_or(ABSENT)?;
    let versions = versions.ok_or("its content was not exported")?;
    let (before, after) = versions.around(changed).ok_or(ABSENT)?;
    let mut text = |version: Option<&Version>| {
        let Some(version) = version else { return Ok(String::new()) };
        let mut bytes = versions.read(version).ok().flatten().ok_or(ABSENT)?.to_vec();
        if bytes.contains(&0) {
            return Err("not text");
        }
        if let Some(redactor) = &mut redactor {
            redactor.mask(&mut bytes, Position::Event(changed.event));
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    Some(unified(&text(before)?, &text(after)?)).filter(|diff| !diff.is_empty()).ok_or(UNCHANGED)
}

fn unified(before: &str, after: &str) -> String {
    TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(before, after).unified_diff().to_string()
}

/// What the report or the arguments of `call` have of `changed`.
fn of_call(trace: &Trace, call: &Call, changed: &Changed, reports: &ReportedEdits) -> Option<Shown> {
    // A command that also changed other files does not have those in its arguments.
    let files = &call.result.as_ref()?.files;
    files.iter().find(|file| file.path == changed.path)?;
    let among = |edits: &[FileEdit]| match edits {
        // An edit of one file is of this one, however it spells the path.
        [edit] if files.len() == 1 => shown(edit, changed.change),
        _ => moved_away(edits, changed).or_else(|| shown(FileEdit::of_path(edits, &changed.path)?, changed.change)),
    };
    let place = trace.record(changed.event).and_then(|record| record.place);
    let reported = place.and_then(|place| reports.of(&call.call_id, place));
    reported.and_then(among).or_else(|| among(&file_edits(&trace.text(&call.input))))
}

/// A move is a deletion and an addition, and the addition has the lines that changed.
fn moved_away(edits: &[FileEdit], changed: &Changed) -> Option<Shown> {
    let edit = edits.iter().find(|edit| changed.change == Change::Delete && edit.is_of(&changed.path))?;
    Some(Shown { note: format!("moved to {}", name(edit.moved_to.as_ref()?)), ..Shown::exact(String::new()) })
}

/// The last part of a path that the agent wrote, perhaps on Windows.
fn name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

fn shown(edit: &FileEdit, change: Change) -> Option<Shown> {
    let mut shown = match &edit.content {
        EditContent::Whole(content) if change == Change::Delete => Shown::exact(unified(content, "")),
        EditContent::Whole(content) if change == Change::Add => Shown::exact(unified("", content)),
        EditContent::Whole(content) => {
            let lines = content.lines().flat_map(|line| [" ", line, "\n"]).collect();
            Shown::partial(lines, "the new content; what it replaced is not recorded")
        }
        EditContent::Replacements(parts) => {
            Shown::exact(parts.iter().map(|(old, new)| replacement(old, new)).collect())
        }
        EditContent::ReplacedEverywhere(old, new) => {
            Shown::partial(replacement(old, new), "in every place; how many is not recorded")
        }
        // A patch only names a file that it deletes.
        EditContent::Hunks(lines) if lines.is_empty() && change == Change::Delete => return None,
        EditContent::Hunks(lines) => Shown::exact(lines.clone()),
    };
    if edit.moved_to.is_some() {
        shown.note = format!("moved from {}", name(&edit.path));
    }
    Some(shown)
}

fn replacement(before: &str, after: &str) -> String {
    // These are parts of a file, so the line numbers and the ends that a diff would give them are not the file's.
    let are_lines = [before, after].iter().all(|part| part.is_empty() || part.ends_with('\n'));
    let diff = match (are_lines, before) {
        (true, _) => unified(before, after),
        (false, "") => unified("", &format!("{after}\n")),
        (false, _) => unified(&format!("{before}\n"), &format!("{after}\n")),
    };
    diff.lines().flat_map(|line| [if line.starts_with("@@") { "@@" } else { line }, "\n"]).collect()
}
