//! Finding the private copies that belong to one event of a stored session.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rollbook_core::build;
use rollbook_core::files::entries_or_none;
use rollbook_core::os::RealPath;

use super::index::{Index, Row};
use super::{folders_of, is_unchanged};
use crate::event::Event;
use crate::workspace::Entry;
use crate::{Seq, Trace};

/// The private copy of one file.
pub(in crate::workspace) struct PrivateFile {
    pub(in crate::workspace) entry: Entry,
    /// The file that starts with its content.
    pub(in crate::workspace) copy: PathBuf,
}

#[derive(Default)]
pub(in crate::workspace) struct Copies {
    /// The files as they were at the event, by their paths.
    pub(in crate::workspace) current: BTreeMap<PathBuf, PrivateFile>,
    /// The files that had changed by then, each with the last event at which its oldest copy is valid.
    pub(in crate::workspace) earlier: BTreeMap<PathBuf, Seq>,
}

/// A copy whose file has changed.
struct Kept {
    row: Row,
    copy: PathBuf,
    root: PathBuf,
    /// The first event at which the copy is no longer valid.
    until: Option<Seq>,
    /// Its length, if later versions were appended to its file on disk.
    len: Option<u64>,
}

impl Copies {
    /// The copies at the event `at`. A bundle has none, and neither has a log that is outside its store.
    pub(in crate::workspace) fn at(trace: &Trace, at: Seq) -> Self {
        let mut copies = Self::default();
        let log = trace.reader().filter(|reader| !reader.is_bundle()).and_then(|it| it.path().real_path().ok());
        let Some(home) = log.as_deref().and_then(|log| log.parent()?.parent()) else { return copies };
        let so_far = || trace.records().iter().take_while(|record| record.seq <= at);
        // The events before a fork are its parent's, and so are the copies that were made then.
        let owners = so_far().filter_map(|record| match &record.event {
            Event::SessionStarted { id, .. } | Event::Forked { id, .. } => Some(id),
            _ => None,
        });
        let sessions: BTreeSet<_> = owners.last().into_iter().chain([&trace.session().id]).collect();
        let folders = sessions.into_iter().flat_map(|session| folders_of(home, session));
        let mut all: Vec<_> = folders.flat_map(|folder| kept_in(&folder)).collect();
        if all.is_empty() {
            return copies;
        }
        all.sort_by_key(|kept| kept.row.from);
        let time = so_far().filter_map(|record| record.time).last();
        let folders = so_far().filter_map(|record| match &record.event {
            Event::Configured { settings, .. } => settings.cwd.as_deref().map(Path::new),
            _ => None,
        });
        let cwd = folders.last();
        let takeovers = so_far().filter(|it| matches!(it.event, Event::SessionResumed { .. } | Event::Forked { .. }));
        let takeovers: Vec<_> = takeovers.map(|record| record.seq).collect();
        for Kept { row, copy, root, until, len } in all {
            // A copy with no recorded end is valid until another process resumed or forked the session.
            let until = until.or_else(|| takeovers.iter().copied().find(|takeover| *takeover > row.from));
            let was_there = row.since.zip(time).is_some_and(|(since, time)| since <= time) && Some(&*root) == cwd;
            if let Some(until) = until.filter(|until| *until <= at) {
                copies.earlier.entry(row.path).or_insert(Seq(until.0.saturating_sub(1)));
            } else if row.from <= at || was_there {
                let size = len.unwrap_or_else(|| copy.metadata().map_or(0, |copy| copy.len()));
                let entry = build!(Entry { size, ..Entry::bare(row.path.clone(), row.kind, row.mode) });
                copies.current.entry(row.path).or_insert(PrivateFile { entry, copy });
            }
        }
        copies
    }
}

/// The copies in `folder`, except those of unchanged files, which are only waiting to be deleted.
fn kept_in(folder: &Path) -> Vec<Kept> {
    let Ok(Index { root, rows }) = Index::read(folder) else { return Vec::new() };
    let is_open = folder.parent().is_some_and(|parent| parent.ends_with(super::OPEN));
    let mut rows: BTreeMap<_, _> = rows.into_iter().map(|row| (row.number.to_string(), row)).collect();
    let kept = |copy: PathBuf| {
        let mut name = copy.file_name()?.to_str()?.split('-');
        let row = rows.remove(name.next()?)?;
        let until = name.next().and_then(|until| until.parse().ok()).map(Seq);
        let len = name.next().and_then(|len| len.parse().ok());
        let is_waiting = is_open && until.is_none() && is_unchanged(&copy, &root, &row);
        (!is_waiting).then(|| Kept { row, copy, root: root.clone(), until, len })
    };
    entries_or_none(folder).into_iter().filter_map(kept).collect()
}
