//! What a project still holds of a session's work, and undoing that in a copy.
//!
//! | A file | Is the session's work if | And is undone by |
//! | --- | --- | --- |
//! | That is there | It was last written while a call ran, or has the first change that a call is recorded to have made | Taking it from the commit that the session started from, or else removing it if the session made it |
//! | Of that commit that is gone | Its folder changed while a call ran, or a call names it | Taking it from that commit |

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rollbook_core::os::RealPath;
use rollbook_runtime::workspace::{Commit, Project, ProjectCopy};
use rollbook_sources::{EditContent, FileEdit, ToolKind, file_edits};
use rollbook_trace::event::{Change, Requester};
use rollbook_trace::workspace::Changed;
use rollbook_trace::{Call, Seq, Timestamp, Trace};

fn may_write(call: &Call) -> bool {
    !ToolKind::of(&call.name).only_reads()
}

/// Whether any call that ended after the event `at` may have changed a file.
pub(super) fn may_write_after(trace: &Trace, at: Seq) -> bool {
    trace.session().calls.values().any(|call| may_write(call) && call.life.end.is_none_or(|end| end > at))
}

/// The first recorded change to each file, in order.
pub(super) fn first_changes(trace: &Trace) -> Vec<Changed> {
    let mut seen = HashSet::new();
    let mut changes = trace.file_changes();
    changes.retain(|changed| seen.insert(changed.path.clone()));
    changes
}

/// How a file gets back to what it was before the session.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Undo {
    Restore,
    Remove,
    Unknown,
}

#[derive(Default)]
pub(super) struct Leftovers {
    /// By their paths from the working folder.
    files: BTreeMap<PathBuf, Undo>,
    /// The folders that were made while a call ran.
    folders: BTreeSet<PathBuf>,
    commit: Commit,
}

impl Leftovers {
    pub(super) fn find(trace: &Trace, project: &Project) -> Self {
        if !may_write_after(trace, Seq::default()) {
            return Self::default();
        }
        let folder = project.folder();
        let times = CallTimes::of(trace);
        let commit = Commit::before(&folder, trace.session().life.started);
        let changes: BTreeMap<_, _> =
            first_changes(trace).into_iter().map(|it| (PathBuf::from(&it.path), it)).collect();
        let own_file = trace.path().real_path().ok();
        let mut files = BTreeMap::new();
        let mut folders = BTreeSet::new();
        for (path, found) in project.listed().into_iter().filter(|(path, _)| own_file != Some(folder.join(path))) {
            let changed = changes.get(&path).filter(|changed| !changed.outside && found.is_file());
            let was_made = times.hold(found.created()) || changed.is_some_and(|it| it.change == Change::Add);
            if found.is_dir() {
                folders.extend(was_made.then_some(path));
            } else if was_made || times.hold(found.modified()) || changed.is_some_and(|it| has_edit(trace, &folder, it))
            {
                let undo = [(commit.has(&path), Undo::Restore), (was_made, Undo::Remove)].into_iter().find(|it| it.0);
                files.insert(path, undo.map_or(Undo::Unknown, |(_, undo)| undo));
            }
        }
        let deleted = commit.paths().filter(|path| was_deleted(trace, &times, &folder.join(path)));
        files.extend(deleted.map(|path| (path.to_owned(), Undo::Restore)));
        Self { files, folders, commit }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    fn with(&self, wanted: Undo) -> impl Iterator<Item = &Path> {
        self.files.iter().filter(move |(_, undo)| **undo == wanted).map(|(path, _)| path.as_path())
    }

    /// The files whose earlier content is not known.
    pub(super) fn unknown(&self) -> impl Iterator<Item = &Path> {
        self.with(Undo::Unknown)
    }

    /// The files that are taken from Git. That is wrong for one that had changes which were not committed.
    pub(super) fn restored(&self) -> impl Iterator<Item = &Path> {
        self.with(Undo::Restore)
    }

    pub(super) fn removed(&self) -> impl Iterator<Item = &Path> {
        self.with(Undo::Remove)
    }

    /// Undoes what can be undone in `copy`, whose working folder is at `inner`.
    pub(super) fn undo(&self, copy: &ProjectCopy, inner: &Path) -> io::Result<()> {
        self.removed().chain(self.restored()).try_for_each(|path| copy.remove(&inner.join(path)))?;
        // A folder that holds more than the session's files stays.
        self.folders.iter().rev().for_each(|folder| drop(copy.remove(&inner.join(folder))));
        self.restored().try_for_each(|path| {
            let unreadable = || io::Error::other(format!("Git cannot give {}", path.display()));
            let (content, is_executable) = self.commit.read(path).ok_or_else(unreadable)?;
            copy.add_file(&inner.join(path), &content, is_executable)
        })
    }
}

/// Whether the file has the replacement that `changed` made in it.
fn has_edit(trace: &Trace, folder: &Path, changed: &Changed) -> bool {
    let call = changed.call().and_then(|call| trace.session().calls.get(&call));
    let edits = call.map(|call| file_edits(&trace.text(&call.input))).unwrap_or_default();
    let Some(EditContent::Replacements(pairs)) = FileEdit::of_path(&edits, &changed.path).map(|edit| &edit.content)
    else {
        return false;
    };
    let text = std::fs::read_to_string(folder.join(&changed.path)).unwrap_or_default();
    pairs.first().is_some_and(|(old, new)| !text.contains(old) && !new.is_empty() && text.contains(new))
}

/// Whether the session seems to have deleted the committed file at `path`.
fn was_deleted(trace: &Trace, times: &CallTimes, path: &Path) -> bool {
    let Some((nearest, found)) = path.ancestors().find_map(|above| Some((above, above.symlink_metadata().ok()?)))
    else {
        return false;
    };
    let Some(gone) = path.strip_prefix(nearest).ok().and_then(|gone| gone.iter().next()?.to_str()) else {
        return false;
    };
    let mut calls = trace.session().calls.values().filter(|call| may_write(call));
    times.hold(found.modified()) || calls.any(|call| trace.text(&call.input).contains(gone))
}

/// The times during which the calls that may write ran.
struct CallTimes(Vec<RangeInclusive<Timestamp>>);

impl CallTimes {
    fn of(trace: &Trace) -> Self {
        let session = trace.session();
        // A file system's clock lags a little, so a span starts with the request that led to the call.
        let span = |call: &Call| {
            let request = if let Requester::Model(id) = call.requester { session.inferences.get(&id) } else { None };
            Some(request.and_then(|it| it.life.started).or(call.life.started)?..=call.life.ended?)
        };
        Self(session.calls.values().filter(|call| may_write(call)).filter_map(span).collect())
    }

    fn hold(&self, time: io::Result<SystemTime>) -> bool {
        let since = time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        since.is_some_and(|since| self.0.iter().any(|span| span.contains(&Timestamp(since.as_millis() as i64))))
    }
}
