//! Comparing the scratch copy with the recorded changes, and applying the changes that no call of this run will make.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use rollbook_runtime::workspace::Scratch;
use rollbook_trace::event::{Change, Event, FileChange};
use rollbook_trace::workspace::{Changed, Entry, Kind, Version, Versions};
use rollbook_trace::{Seq, Trace};

use super::compare;
use super::plan::Plan;
use crate::mismatch::Mismatch;

pub(super) struct Files<'a> {
    /// `None` if the session lacks its workspace files.
    versions: Option<Versions<'a>>,
    /// The changes to come, each with the event from which it holds.
    upcoming: VecDeque<(Seq, Changed)>,
    /// The latest change to each file since the last comparison.
    expected: BTreeMap<String, Changed>,
    pub(super) missing: BTreeSet<String>,
    pub(super) matched: u64,
}

impl<'a> Files<'a> {
    pub(super) fn new(trace: &'a Trace) -> Self {
        let from = |changed: &Changed| match trace.record(changed.event).map(|record| &record.event) {
            Some(Event::SnapshotTaken { snapshot, .. }) => snapshot.as_of.unwrap_or(changed.event),
            _ => changed.event,
        };
        let inside =
            trace.file_changes().into_iter().filter(|it| !it.path.starts_with('/') && !it.path.starts_with("../"));
        // The copy has no `.git` and few of the ignored files, and the recording has nothing to compare them with.
        let mut upcoming: Vec<_> =
            inside.filter(|changed| !changed.ignored).map(|changed| (from(&changed), changed)).collect();
        // Where a folder becomes a file, what it held must go first.
        upcoming.sort_by_key(|(from, changed)| (*from, changed.event, changed.change != Change::Delete));
        Self {
            versions: trace.file_versions().ok(),
            upcoming: upcoming.into(),
            expected: Default::default(),
            missing: Default::default(),
            matched: 0,
        }
    }

    /// Drops the changes up to `seq`, since the copy was made from the files as they were then.
    pub(super) fn start_at(&mut self, seq: Seq) {
        self.upcoming.retain(|(from, _)| *from > seq);
        self.expected.clear();
    }

    /// Expects the changes up to `seq`. A person's edit, or an edit by a call that is not run, is applied here.
    pub(super) fn advance(&mut self, seq: Seq, plan: &Plan<'_>, scratch: &Scratch) {
        while let Some((_, changed)) = self.upcoming.pop_front_if(|(from, _)| *from <= seq) {
            let by_steps = !changed.outside && changed.calls.iter().all(|call| plan.steps.contains_key(call));
            if !by_steps && self.apply(&changed, scratch).is_none() {
                self.missing.insert(changed.path);
            } else {
                self.expected.insert(changed.path.clone(), changed);
            }
        }
    }

    fn apply(&self, changed: &Changed, scratch: &Scratch) -> Option<()> {
        if changed.change == Change::Delete {
            return scratch.remove(Path::new(&changed.path)).ok();
        }
        let after = self.after(changed)?;
        scratch.put(&after.entry, &self.versions.as_ref()?.read(after).ok()??).ok()
    }

    fn after<'b>(&'b self, changed: &'b Changed) -> Option<&'b Version> {
        self.versions.as_ref()?.around(changed)?.1
    }

    /// The first file that is not as recorded. With `complete`, that includes a file that only this run changed.
    pub(super) fn compare(&mut self, scratch: &Scratch, complete: bool) -> Option<Mismatch> {
        let mut live: BTreeMap<_, _> = scratch.changes().into_iter().map(|file| (file.path.clone(), file)).collect();
        for (path, changed) in std::mem::take(&mut self.expected) {
            if let Some(mismatch) = self.compare_file(&changed, live.remove(&path), scratch) {
                return Some(mismatch);
            }
            self.matched += u64::from(!changed.outside);
        }
        let FileChange { path, change, .. } =
            live.into_values().find(|it| complete && !self.missing.contains(&it.path))?;
        let (recorded, now) = match change {
            Change::Add => ("no such file", "added"),
            Change::Delete => ("unchanged", "deleted"),
            _ => ("unchanged", "changed"),
        };
        Some(Mismatch::new(format!("file {path}"), recorded, now))
    }

    fn compare_file(&self, changed: &Changed, live: Option<FileChange>, scratch: &Scratch) -> Option<Mismatch> {
        let field = format!("file {}", changed.path);
        let after = self.after(changed);
        // Without its listing, a name that is not UTF-8 is known only as a snapshot would write it.
        if after.is_none() && live.is_some_and(|it| (it.change, it.hash) == (changed.change, changed.hash)) {
            return None;
        }
        let path = after.map_or(Path::new(&changed.path), |after| &after.entry.path);
        let (now, content) = match (scratch.read(path), changed.change) {
            (None, Change::Delete) => return None,
            (Some(_), Change::Delete) => return Some(Mismatch::new(field, "deleted", "still there")),
            (None, _) => return Some(Mismatch::new(field, "written", "no such file")),
            (Some(found), _) => found,
        };
        if let Some(after) = after.filter(|after| describe_kind(&after.entry) != describe_kind(&now)) {
            return Some(Mismatch::new(field, describe_kind(&after.entry), describe_kind(&now)));
        }
        let (old_hash, new_hash) = changed.hash.zip(now.hash).filter(|(old, new)| old != new)?;
        let old = after.and_then(|after| self.versions.as_ref()?.read(after).ok()?);
        let as_text =
            || compare::texts(&field, str::from_utf8(old.as_ref()?).ok()?, str::from_utf8(content.as_ref()?).ok()?);
        as_text()
            .or_else(|| Some(Mismatch::new(&field, format!("hash {old_hash:.12}"), format!("hash {new_hash:.12}"))))
    }
}

/// An entry's kind in words. The rest of its mode is ignored, since that comes from the machine's umask.
fn describe_kind(entry: &Entry) -> &'static str {
    match entry.kind {
        Kind::File if entry.mode & 0o100 != 0 => "an executable file",
        Kind::File => "a plain file",
        Kind::Link => "a link",
        _ => "a special file",
    }
}
