//! Listing a store's sessions, newest first.
//!
//! Every listing reads the names in the folder, so it notices logs that were copied in or deleted by hand. The catalog
//! records which logs are old and idle, and the first page calls `stat` only on the others:
//!
//! | A log that | Is not skipped, because |
//! | --- | --- |
//! | is among the newest | those are never recorded as old |
//! | was added or replaced | its name or its inode is new |
//! | had a writer when it was last seen | it was not idle |
//! | was resumed or extended since | the writer left a note |
//!
//! So only an old log that another program rewrites in place keeps its old position, until all logs are listed.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};

use rollbook_core::error::{Error, Result};
use rollbook_core::os;
use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, ORDER_KEY};
use super::{LogName, Store, Summary, unique_prefixes};
use crate::Source;

/// Part of every cached summary's stamp. A build that summarises differently must change it.
const REVISION: &str = concat!(env!("CARGO_PKG_VERSION"), "/6");
/// This many of the newest logs are never recorded as old.
const NEWEST: usize = 200;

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

/// Stands for a log's id and inode in 8 bytes, which keeps [`OldLogs`] small.
fn fingerprint(name: &LogName) -> u64 {
    name.inode.rotate_left(32) ^ u64::from(crc32fast::hash(name.id.as_bytes()))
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
        Some(Self { catalog, old: catalog.get(ORDER_KEY).unwrap_or_default(), notes })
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
    fn save(&self, store: &Store, logs: &[LogFile<'_>], skipped: &[&LogName]) -> io::Result<()> {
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
            self.catalog.put(ORDER_KEY, &old)?;
        }
        self.catalog.clear_notes(&self.notes)
    }
}

impl Store {
    /// Describes up to `limit` sessions that `wanted` accepts, starting with the one that was written last.
    ///
    /// # Errors
    /// If the store cannot be read. A session that cannot be read is listed with its error.
    pub fn list(&self, limit: usize, wanted: impl Fn(&Summary) -> bool) -> Result<Vec<Summary>> {
        let names = self.log_names()?;
        let catalog = if names.is_empty() { None } else { Catalog::open(self) };
        let order = catalog.as_ref().and_then(StoredOrder::load);
        let summarise = |logs: &[LogFile<'_>]| -> Vec<_> {
            logs.iter().filter_map(|log| self.summary(log, catalog.as_ref())).filter(&wanted).take(limit).collect()
        };
        let mut summaries = match order.as_ref().and_then(|order| self.first_page(&names, order, limit, summarise)) {
            Some(page) => page,
            None => {
                let logs = self.newest_first(&names);
                order.iter().for_each(|order| log_failure(order.save(self, &logs, &[])));
                summarise(&logs)
            }
        };
        let short_ids = unique_prefixes(&Vec::from_iter(summaries.iter().map(|it| it.id.as_str())), &names);
        summaries.iter_mut().zip(short_ids).for_each(|(summary, short_id)| summary.short_id = short_id);
        Ok(summaries)
    }

    /// Lists without a `stat` of the old logs. Returns `None` if the newer logs do not fill the page.
    fn first_page(
        &self,
        names: &[LogName],
        order: &StoredOrder<'_>,
        limit: usize,
        summarise: impl Fn(&[LogFile<'_>]) -> Vec<Summary>,
    ) -> Option<Vec<Summary>> {
        let (skipped, recent): (Vec<_>, Vec<_>) = names.iter().partition(|name| order.is_old(name));
        if skipped.is_empty() || recent.len() < limit {
            return None;
        }
        let logs = self.newest_first(recent);
        let page = summarise(&logs[..logs.partition_point(|log| log.sort_key() > order.cutoff())]);
        if page.len() < limit {
            return None;
        }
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
