//! Listing a store's sessions, newest first.
//!
//! A listing reads the names in the folder, unless the [journal](super::journal) shows that the folder has only gained
//! Rollbook's new sessions. So it notices logs that were copied in or deleted by hand. The catalog records which
//! logs are old and idle, and the first page calls `stat` only on the others:
//!
//! | A log that | Is not skipped, because |
//! | --- | --- |
//! | is among the newest | those are never recorded as old |
//! | was added or replaced | its name or its inode is new |
//! | had a writer when it was last seen | it was not idle |
//! | was resumed or extended since | the writer left a note |
//!
//! So only an old log that another program rewrites in place keeps its old position, until all logs are listed.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};

use rollbook_core::error::{Error, Result};
use rollbook_core::os;
use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::journal::Stamp;
use super::{LogName, Store, Summary, unique_prefixes};
use crate::Source;
use crate::event_lookup::SHORT_ID;

/// Part of every cached summary's stamp. A build that summarises differently must change it.
const REVISION: &str = concat!(env!("CARGO_PKG_VERSION"), "/6");
/// This many of the newest logs are never recorded as old.
const NEWEST: usize = 200;
/// The key of [`RecentLogs`]. Every other key is a session's id, which never has a slash.
const RECENT_KEY: &str = "/recent";

/// Describes the first of these logs that are wanted, up to a page of them.
type Summarise<'a> = dyn Fn(&[LogFile<'_>]) -> Vec<Summary> + 'a;

/// Seconds and nanoseconds since 1970.
type FileTime = (i64, i64);

/// A log that is not empty, with what `stat` says of it.
pub(super) struct LogFile<'a> {
    pub(super) name: &'a LogName,
    modified: FileTime,
    bytes: u64,
}

impl LogFile<'_> {
    /// Logs are listed in descending order of this.
    fn sort_key(&self) -> (FileTime, &str) {
        (self.modified, &self.name.id)
    }
}

/// The logs that come last in the order, and that a first page therefore skips.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct OldLogs {
    /// No old log has a greater sort key.
    cutoff: (FileTime, String),
    /// The fingerprint of each log's name, sorted.
    fingerprints: Vec<u64>,
}

impl OldLogs {
    fn checksum(&self) -> u64 {
        self.fingerprints.iter().fold(0, |sum, fingerprint| sum.wrapping_add(*fingerprint))
    }

    /// Whether the id of an old log may have the same first [`SHORT_ID`] characters as `id`.
    fn may_share_start(&self, id: &str) -> bool {
        self.fingerprints.binary_search_by_key(&hash_of_start(id), |fingerprint| fingerprint >> 32).is_ok()
    }
}

/// The logs that were not old when the names in the folder were last read.
#[derive(Serialize, Deserialize)]
struct RecentLogs {
    ids: Vec<String>,
    /// What the folder was stamped with before that.
    stamp: Stamp,
    /// That of the [`OldLogs`] which have all the other logs.
    old_checksum: u64,
}

fn hash_of_start(id: &str) -> u64 {
    crc32fast::hash(&id.as_bytes()[..id.len().min(SHORT_ID)]).into()
}

/// Stands for a log's id and inode in 8 bytes, which keeps [`OldLogs`] small. Ids that start alike are sorted together.
fn fingerprint(name: &LogName) -> u64 {
    let inode = (name.inode ^ (name.inode >> 32)) as u32;
    hash_of_start(&name.id) << 32 | u64::from(crc32fast::hash(name.id.as_bytes()) ^ inode)
}

fn with_short_ids(mut summaries: Vec<Summary>, names: &[LogName]) -> Vec<Summary> {
    let short_ids = unique_prefixes(&Vec::from_iter(summaries.iter().map(|it| it.id.as_str())), names);
    summaries.iter_mut().zip(short_ids).for_each(|(summary, short_id)| summary.short_id = short_id);
    summaries
}

/// The order as the catalog has it, and the notes that writers have left since it was stored.
struct StoredOrder<'a> {
    catalog: &'a Catalog,
    old: OldLogs,
    notes: HashSet<OsString>,
}

impl<'a> StoredOrder<'a> {
    fn load(catalog: &'a Catalog) -> Option<Self> {
        let notes = catalog.notes().ok()?;
        Some(Self { catalog, old: catalog.order().unwrap_or_default(), notes })
    }

    fn is_noted(&self, name: &LogName) -> bool {
        self.notes.contains(OsStr::new(&name.id))
    }

    fn is_old(&self, name: &LogName) -> bool {
        !self.is_noted(name) && self.old.fingerprints.binary_search(&fingerprint(name)).is_ok()
    }

    fn cutoff(&self) -> (FileTime, &str) {
        (self.old.cutoff.0, &self.old.cutoff.1)
    }

    /// Records as old the `skipped` logs, and the idle ones among `logs` that are not among the newest.
    fn save(&mut self, store: &Store, logs: &[LogFile<'_>], skipped: &[&LogName]) -> io::Result<()> {
        let older = logs.get(NEWEST..).unwrap_or_default();
        let mut cutoff = older.first().map(LogFile::sort_key).unwrap_or_default();
        if !skipped.is_empty() {
            cutoff = cutoff.max(self.cutoff());
        }
        // A noted log is left out even if it is idle: its next writer may reuse the note that is deleted below.
        let idle = older.iter().filter(|log| self.is_old(log.name) || (!self.is_noted(log.name) && store.is_idle(log)));
        let mut fingerprints: Vec<_> = idle.map(|log| log.name).chain(skipped.to_vec()).map(fingerprint).collect();
        fingerprints.sort_unstable();
        let old = OldLogs { cutoff: (cutoff.0, cutoff.1.to_owned()), fingerprints };
        if old != self.old {
            self.catalog.put_order(&old)?;
            self.old = old;
        }
        self.catalog.clear_notes(&self.notes)
    }

    /// Records those of `names` that are not old. They were read after the folder got this `stamp`.
    fn save_recent(&self, names: &[LogName], stamp: Stamp) -> io::Result<()> {
        let recent = names.iter().filter(|name| !self.is_old(name));
        // With more than a first page takes, they are only stored to say so.
        let ids = recent.map(|name| name.id.clone()).take(2 * NEWEST + 1).collect();
        self.catalog.put(RECENT_KEY, &RecentLogs { ids, stamp, old_checksum: self.old.checksum() })
    }

    /// A full page from the `logs` that are not old, unless an old log may belong on it.
    fn page(&self, logs: &[LogFile<'_>], limit: usize, summarise: &Summarise<'_>) -> Option<Vec<Summary>> {
        Some(summarise(&logs[..logs.partition_point(|log| log.sort_key() > self.cutoff())]))
            .filter(|it| it.len() >= limit)
    }
}

impl Store {
    /// Describes up to `limit` sessions that `wanted` accepts, starting with the one that was written last.
    ///
    /// # Errors
    /// If the store cannot be read. A session that cannot be read is listed with its error.
    pub fn list(&self, limit: usize, wanted: impl Fn(&Summary) -> bool) -> Result<Vec<Summary>> {
        let catalog = self.folder().is_dir().then(|| Catalog::open(self)).flatten();
        let mut order = catalog.as_ref().and_then(StoredOrder::load);
        let summarise = |logs: &[LogFile<'_>]| -> Vec<_> {
            logs.iter().filter_map(|log| self.summary(log, catalog.as_ref())).filter(&wanted).take(limit).collect()
        };
        if let Some(page) = order.as_ref().and_then(|order| self.page_without_names(order, limit, &summarise)) {
            return Ok(page);
        }
        let stamp =
            order.as_ref().filter(|order| !order.old.fingerprints.is_empty()).and_then(|_| self.start_journal());
        let names = self.log_names()?;
        let summaries = match order.as_mut().and_then(|order| self.first_page(&names, order, limit, &summarise)) {
            Some(page) => page,
            None => {
                let logs = self.newest_first(&names);
                order.iter_mut().for_each(|order| log_failure(order.save(self, &logs, &[])));
                summarise(&logs)
            }
        };
        order.zip(stamp).into_iter().for_each(|(order, stamp)| log_failure(order.save_recent(&names, stamp)));
        Ok(with_short_ids(summaries, &names))
    }

    /// Lists from the names that the catalog and the journal have. Returns `None` if they are not enough.
    fn page_without_names(
        &self,
        order: &StoredOrder<'_>,
        limit: usize,
        summarise: &Summarise<'_>,
    ) -> Option<Vec<Summary>> {
        let recent =
            order.catalog.get::<RecentLogs>(RECENT_KEY).filter(|it| it.old_checksum == order.old.checksum())?;
        let ids: BTreeSet<_> = self.created_since(recent.stamp)?.into_iter().chain(recent.ids).collect();
        if !order.notes.is_empty() || !(limit..=2 * NEWEST).contains(&ids.len()) {
            return None;
        }
        let names = Vec::from_iter(ids.into_iter().map(|id| LogName { id, inode: 0 }));
        let page = order.page(&self.newest_first(&names), limit, summarise)?;
        // A short id must not be the start of an old log's id either.
        let names =
            if page.iter().any(|it| order.old.may_share_start(&it.id)) { self.log_names().ok()? } else { names };
        Some(with_short_ids(page, &names))
    }

    /// Lists without a `stat` of the old logs. Returns `None` if the newer logs do not fill the page.
    fn first_page(
        &self,
        names: &[LogName],
        order: &mut StoredOrder<'_>,
        limit: usize,
        summarise: &Summarise<'_>,
    ) -> Option<Vec<Summary>> {
        let (skipped, recent): (Vec<_>, Vec<_>) = names.iter().partition(|name| order.is_old(name));
        if skipped.is_empty() || recent.len() < limit {
            return None;
        }
        let logs = self.newest_first(recent);
        let page = order.page(&logs, limit, summarise)?;
        // The order is not stored again for each new session, since its size grows with the store.
        if logs.len() > 2 * NEWEST || !order.notes.is_empty() {
            log_failure(order.save(self, &logs, &skipped));
        }
        Some(page)
    }

    /// Calls `stat` on each of `names`, and sorts the logs that are not empty.
    pub(super) fn newest_first<'a>(&self, names: impl IntoIterator<Item = &'a LogName>) -> Vec<LogFile<'a>> {
        let stat = |name: &'a LogName| {
            let file = self.path(&name.id).metadata().ok().filter(|file| file.len() > 0)?;
            Some(LogFile { name, modified: os::modified_at(&file), bytes: file.len() })
        };
        let mut logs: Vec<_> = names.into_iter().filter_map(stat).collect();
        logs.sort_unstable_by(|a, b| b.sort_key().cmp(&a.sort_key()));
        logs
    }

    /// Whether `log` has no writer, and has not changed since its `stat`. A later writer leaves a note.
    fn is_idle(&self, log: &LogFile<'_>) -> bool {
        let Ok(file) = File::open(self.path(&log.name.id)) else { return false };
        os::try_lock(&file, os::Lock::Shared).is_ok()
            && file.metadata().is_ok_and(|now| now.is_file() && os::modified_at(&now) == log.modified)
    }

    /// A cached summary is used only while its log has the same size and time. `None` means that the log is gone.
    fn summary(&self, log: &LogFile<'_>, catalog: Option<&Catalog>) -> Option<Summary> {
        let id = &log.name.id;
        let path = self.path(id);
        let prices = self.prices.as_ref().map(|prices| prices.fingerprint().to_string()).unwrap_or_default();
        let stamp = format!("{REVISION} {} {:?} {prices}", log.bytes, log.modified);
        // A listing that has no prices can use a summary that has any.
        if let Some((cached_stamp, summary)) = catalog.and_then(|catalog| catalog.get::<(String, Summary)>(id))
            && cached_stamp.starts_with(&stamp)
        {
            let cost = summary.cost.filter(|_| self.prices.is_some());
            // The store may have been moved.
            return Some(Summary { path: path.to_string_lossy().into_owned(), cost, ..summary });
        }
        let source = Source::log(path);
        let summary = match source.read() {
            Ok(trace) => self.prices.as_ref().map_or_else(|| Summary::of(&trace), |it| Summary::priced(&trace, it)),
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => return None,
            Err(error) => Summary::unreadable(&source, &error),
        };
        let summary = Summary { id: id.clone(), bytes: summary.bytes.max(log.bytes), ..summary };
        if let Some(catalog) = catalog
            && summary.error.is_none()
        {
            log_failure(catalog.put(id, &(stamp, &summary)));
        }
        Some(summary)
    }
}

fn log_failure(written: io::Result<()>) {
    if let Err(error) = written {
        tracing::debug!(%error, "cannot write to the catalog");
    }
}
