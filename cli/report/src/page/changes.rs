//! The files that calls changed, each as the lines of a unified diff.

use std::time::Duration;

use rollbook_replay::redact::Redactor;
use rollbook_sources::{EditContent, FileEdit, file_edits, patch};
use rollbook_trace::event::Change;
use rollbook_trace::workspace::{Changed, Version, Versions};
use rollbook_trace::{Call, CallId, Position, Seq, Trace};
use serde::Serialize;
use similar::TextDiff;

use super::events::Lines;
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
    /// Where the diff comes from, or why there is none.
    note: &'static str,
}

/// The diff between the snapshots around a change, or why there is none.
pub type SnapshotDiff = Result<String, &'static str>;

const ABSENT: &str = "its content is not recorded";

/// One for each change to a file. Whole files are masked, since a secret's name or first line may be outside the diff.
pub fn snapshot_diffs(trace: &Trace, with_files: bool, mut redactor: Option<&mut Redactor>) -> Vec<SnapshotDiff> {
    let versions = with_files.then(|| trace.file_versions().ok()).flatten();
    trace
        .file_changes()
        .iter()
        .map(|changed| snapshot_diff(versions.as_ref(), changed, redactor.as_deref_mut()))
        .collect()
}

pub(super) fn of(trace: &Trace, texts: &mut Texts, source: &Lines, diffs: &[SnapshotDiff]) -> Vec<Entry> {
    let entry = |(at, changed): (usize, Changed)| {
        let call = changed.call().and_then(|id| trace.session().calls.get(&id));
        let written = || {
            call.and_then(|call| in_arguments(trace, call, &changed)).or_else(|| {
                let place = trace.record(changed.event)?.place?;
                let edits = patch::edits_in_record(&texts.read(*source.get(&(place.file, place.line))?));
                diff_of(FileEdit::of_path(&edits, &changed.path)?)
            })
        };
        let (diff, note) = match diffs.get(at).cloned().unwrap_or(Err(ABSENT)) {
            Ok(diff) => (Some(diff), ""),
            Err(reason) => match written() {
                Some(diff) => (Some(diff), "as the call wrote it"),
                None => (None, reason),
            },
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
            note,
        }
    };
    trace.file_changes().into_iter().enumerate().map(entry).collect()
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
    Some(unified(&text(before)?, &text(after)?)).filter(|diff| !diff.is_empty()).ok_or("no line changed")
}

fn unified(before: &str, after: &str) -> String {
    TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(before, after).unified_diff().to_string()
}

/// The diff of `changed` that is in the arguments of `call`.
fn in_arguments(trace: &Trace, call: &Call, changed: &Changed) -> Option<String> {
    // A command that also changed other files does not have those in its arguments.
    call.result.as_ref()?.files.iter().find(|file| file.path == changed.path)?;
    let edits = file_edits(&trace.text(&call.input));
    // Only a patch can name several files. Any other edit is of this one, however it spells the path.
    let of_one_file = edits.first().filter(|edit| !matches!(edit.content, EditContent::Hunks(_)));
    diff_of(of_one_file.or_else(|| FileEdit::of_path(&edits, &changed.path))?)
}

fn diff_of(edit: &FileEdit) -> Option<String> {
    let diff = match &edit.content {
        EditContent::Whole(content) if edit.change == Change::Delete => unified(content, ""),
        EditContent::Whole(content) => unified("", content),
        EditContent::Replacements(parts) => parts.iter().map(|(before, after)| replacement(before, after)).collect(),
        EditContent::Hunks(lines) => lines.clone(),
    };
    (!diff.is_empty()).then_some(diff)
}

fn replacement(before: &str, after: &str) -> String {
    // These are parts of a file, so the line numbers and the ends that a diff would give them are not the file's.
    let ended = |part: &str| if part.is_empty() { String::new() } else { format!("{part}\n") };
    let diff = unified(&ended(before), &ended(after));
    diff.lines().flat_map(|line| [if line.starts_with("@@") { "@@" } else { line }, "\n"]).collect()
}
