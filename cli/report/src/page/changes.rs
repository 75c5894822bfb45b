//! The files that calls changed, each as the lines of a unified diff.

use std::path::Path;
use std::time::Duration;

use rollbook_core::patch;
use rollbook_replay::redact::Redactor;
use rollbook_trace::event::Change;
use rollbook_trace::workspace::{Changed, Version, Versions};
use rollbook_trace::{Call, CallId, Position, Seq, Trace};
use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;

use super::events::Lines;
use super::texts::{TextId, Texts};

/// After this long a diff settles for one that is not the shortest.
const PATIENCE: Duration = Duration::from_millis(500);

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
    trace.file_changes().iter().map(|changed| seen(versions.as_ref(), changed, redactor.as_deref_mut())).collect()
}

pub(super) fn of(trace: &Trace, texts: &mut Texts, source: &Lines, diffs: &[SnapshotDiff]) -> Vec<Entry> {
    let entry = |(at, changed): (usize, Changed)| {
        let call = changed.call().and_then(|id| trace.session().calls.get(&id));
        let written = || {
            call.and_then(|call| asked(trace, call, &changed.path)).or_else(|| {
                let place = trace.record(changed.event)?.place?;
                reported(&texts.read(*source.get(&(place.file, place.line))?), &changed)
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

fn seen(versions: Option<&Versions<'_>>, changed: &Changed, mut redactor: Option<&mut Redactor>) -> SnapshotDiff {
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
    TextDiff::configure().timeout(PATIENCE).diff_lines(before, after).unified_diff().to_string()
}

/// The change to `path` that is in the arguments of `call`: a patch, replacements, or a whole new content.
fn asked(trace: &Trace, call: &Call, path: &str) -> Option<String> {
    // A command that also changed other files does not have those in its arguments.
    call.result.as_ref()?.files.iter().find(|file| file.path == path)?;
    let input = trace.text(&call.input);
    let arguments = serde_json::from_str::<Value>(&input).unwrap_or_default();
    let members = arguments.as_object().into_iter().flat_map(|members| members.values());
    let words = members.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let patched = words.filter_map(Value::as_str).chain([input.as_str()]).find_map(|patch| section(patch, path));
    let replaced = || {
        let edits = arguments["edits"].as_array().map_or(std::slice::from_ref(&arguments), Vec::as_slice);
        edits.iter().map(replacement).collect::<Option<String>>()
    };
    let written = || Some(unified("", arguments["content"].as_str().or(arguments["new_source"].as_str())?));
    // What is written may itself be a text about patches.
    written().or_else(replaced).or(patched).filter(|diff| !diff.is_empty())
}

/// The change in the source line that tells of it. Of a patch that a code cell made, Codex records only that.
fn reported(line: &str, changed: &Changed) -> Option<String> {
    let line = serde_json::from_str::<Value>(line).ok()?;
    let files =
        ["/payload/item/changes", "/payload/changes"].into_iter().find_map(|at| line.pointer(at)?.as_object())?;
    let named = files.iter().filter(|(path, _)| Path::new(path).ends_with(&changed.path));
    let (_, file) = named.min_by_key(|(path, _)| path.len())?;
    match changed.change {
        Change::Add => Some(unified("", file["content"].as_str()?)),
        Change::Delete => Some(unified(file["content"].as_str()?, "")),
        _ => file["unified_diff"].as_str().map(str::to_owned),
    }
}

fn replacement(edit: &Value) -> Option<String> {
    let either = |names: [&str; 2]| names.into_iter().find_map(|name| edit[name].as_str());
    let before = either(["old_string", "oldText"])?;
    let after = either(["new_string", "newText"])?;
    // These are parts of a file, so the line numbers and the ends that a diff would give them are not the file's.
    let ended = |part: &str| if part.is_empty() { String::new() } else { format!("{part}\n") };
    let diff = unified(&ended(before), &ended(after));
    Some(diff.lines().flat_map(|line| [if line.starts_with("@@") { "@@" } else { line }, "\n"]).collect())
}

/// The lines of `patch` that are about `path`. A patch names a file from where it ran, so either name may be longer.
fn section(patch: &str, path: &str) -> Option<String> {
    let mut sections: Vec<(&str, String)> = Vec::new();
    for line in patch.lines().take_while(|line| line.trim() != patch::END) {
        match (patch::header(line), sections.last_mut()) {
            (Some((_, name)), _) => sections.push((name.trim_start_matches("./"), String::new())),
            (None, Some((_, lines))) if !line.starts_with("***") => lines.extend([line, "\n"]),
            (None, _) => {}
        }
    }
    let path = Path::new(path);
    let named = |name: &str| Path::new(name).ends_with(path) || path.ends_with(name);
    let exact = sections.iter().position(|(name, _)| Path::new(name) == path);
    let shortest = || (0..sections.len()).filter(|at| named(sections[*at].0)).min_by_key(|at| sections[*at].0.len());
    let at = exact.or_else(shortest)?;
    Some(sections.swap_remove(at).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_gets_its_own_section_of_a_patch() {
        let patch = "apply_patch <<'E'\r\n*** Begin Patch\r\n*** Add File: lib/a.txt\r\n+deep\r\n\
            *** Update File: ./a.txt\r\n*** Move to: b.txt\r\n@@\r\n-old\r\n+new\r\n*** End of File\r\n\
            *** Add File: /project/c.txt\r\n+last\r\n*** End Patch\r\nE";
        let sections = ["lib/a.txt", "a.txt", "b.txt", "c.txt", "d.txt"].map(|path| section(patch, path));
        let expected = [Some("+deep\n"), Some(""), Some("@@\n-old\n+new\n"), Some("+last\n"), None];
        assert_eq!(sections.each_ref().map(Option::as_deref), expected);
    }
}
