//! Reads the files that a scan finds may have changed, within the scan's limits, and collects the results.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rollbook_core::{build, os};
use rollbook_trace::Digest;
use rollbook_trace::event::{Change, FileChange};
use rollbook_trace::workspace::{Entry, Kind, Reason};

use super::packing::Packing;
use super::unlisted::Unlisted;
use super::within;
use crate::folder::{CachedStat, OpenFolder, Stamp};
use crate::secret_file::is_secret_file;
use crate::{Secrets, Snapshots};

/// On a slow disk, a scan stops reading content after the first of these times, and finding new files after the second.
const READING_TIME: Duration = Duration::from_secs(10);
const LISTING_TIME: Duration = Duration::from_secs(15);

/// A file as the last scan saw it.
pub(super) struct TrackedFile {
    pub(super) seen: CachedStat,
    pub(super) entry: Entry,
    /// The hash of a secret file, which shows a change that left its stamp as it was. It is never logged.
    secret_hash: Option<Digest>,
}

/// What one scan has found so far.
pub(super) struct Scan {
    /// `None` if only the changes are wanted.
    pub(super) packing: Option<Packing>,
    pub(super) changes: Vec<FileChange>,
    /// Whether any entry differs from the last scan's.
    pub(super) differs: bool,
    pub(super) unlisted: Unlisted,
    secrets: Secrets,
    max_file_bytes: u64,
    budget_bytes: u64,
    started: Instant,
}

impl Scan {
    pub(super) fn new(packing: Option<Packing>, limits: &Snapshots, secrets: &Secrets) -> Self {
        Self {
            packing,
            changes: Vec::new(),
            differs: false,
            unlisted: Unlisted::default(),
            secrets: secrets.clone(),
            max_file_bytes: limits.max_file_bytes,
            budget_bytes: limits.max_bytes,
            started: Instant::now(),
        }
    }

    pub(super) fn is_late(&self) -> bool {
        self.started.elapsed() > LISTING_TIME
    }

    /// Puts an entry into the snapshot.
    pub(super) fn list(&mut self, entry: &Entry, content: &[u8]) -> io::Result<()> {
        self.differs = true;
        let Some(packing) = &mut self.packing else { return Ok(()) };
        if !self.secrets.appear_in(entry.path.as_os_str().as_encoded_bytes()) {
            return packing.add(entry, content);
        }
        let path = self.secrets.text(entry.path.to_string_lossy().into_owned()).into();
        packing.add(&build!(Entry { path, ..entry.clone() }), content)
    }

    /// Adds a file to the list of changes.
    pub(super) fn record_change(&mut self, path: &Path, change: Change, hash: Option<Digest>) {
        let path = self.secrets.text(os::portable_name(path));
        self.changes.push(build!(FileChange { hash, ..FileChange::new(path, change) }));
    }

    /// Adds a file that snapshots do not list to the list of changes.
    pub(super) fn record_unlisted_change(&mut self, path: &Path, change: Change) {
        self.differs = true;
        let path = self.secrets.text(os::portable_name(path));
        self.changes.push(build!(FileChange { ignored: true, ..FileChange::new(path, change) }));
    }

    /// Reads the file `name` in `folder` again. With `quiet`, a new file was only untracked before, and is not a
    /// change.
    pub(super) fn read_file(
        &mut self,
        (folder, name): (&OpenFolder, &OsStr),
        path: PathBuf,
        seen: CachedStat,
        old: Option<&TrackedFile>,
        quiet: bool,
    ) -> io::Result<TrackedFile> {
        let same_stamp = old.filter(|old| old.seen.stamp == seen.stamp);
        if let Some(old) = same_stamp.filter(|old| old.entry.hash.is_none() && old.secret_hash.is_none()) {
            return Ok(TrackedFile { seen, entry: old.entry.clone(), secret_hash: None });
        }
        let Stamp { kind, mode, size, .. } = seen.stamp;
        // A file with an unchanged stamp is only read to confirm that, and has been counted against the budget already.
        let is_over_budget =
            same_stamp.is_none() && (size > self.budget_bytes || self.started.elapsed() > READING_TIME);
        let content = match kind {
            Kind::File if size > self.max_file_bytes => Err(Reason::TooLarge),
            Kind::File if is_over_budget && size > 0 => Err(Reason::OverBudget),
            _ => read(folder, name, &seen.stamp, self.max_file_bytes),
        };
        let is_secret =
            |content: &[u8]| self.secrets.appear_in(content) || (kind == Kind::File && is_secret_file(&path, content));
        let secret_hash = content.as_deref().ok().filter(|content| is_secret(content)).map(Digest::of);
        let content = if secret_hash.is_some() { Err(Reason::Secret) } else { content };
        let entry = match &content {
            Ok(content) => {
                let hash = Some(Digest::of(content));
                build!(Entry { size: content.len() as u64, hash, ..Entry::bare(path, kind, mode) })
            }
            Err(reason) => build!(Entry { size, left_out: Some(*reason), ..Entry::bare(path, kind, mode) }),
        };
        // A file without a hash counts as changed if its stamp differs.
        let may_differ = entry.hash.is_none() && same_stamp.is_none_or(|old| old.secret_hash != secret_hash);
        if may_differ || old.is_none_or(|old| old.entry != entry) {
            let content = content.unwrap_or_default();
            self.budget_bytes = self.budget_bytes.saturating_sub(content.len() as u64);
            self.list(&entry, &content)?;
            if old.is_some() || !quiet {
                self.record_change(&entry.path, if old.is_some() { Change::Update } else { Change::Add }, entry.hash);
            }
        }
        Ok(TrackedFile { seen, entry, secret_hash })
    }
}

/// The target of a link, or the content of a file. That may have become a link or a pipe, or have grown, since `stamp`.
pub(super) fn read(folder: &OpenFolder, name: &OsStr, stamp: &Stamp, max_bytes: u64) -> Result<Vec<u8>, Reason> {
    let source = within::open(folder, name, stamp).map_err(|_| Reason::Unreadable)?;
    let limit = if stamp.kind == Kind::Link { u64::MAX } else { max_bytes };
    let mut content = Vec::with_capacity(stamp.size.min(limit) as usize + 1);
    source.take(limit.saturating_add(1)).read_to_end(&mut content).map_err(|_| Reason::Unreadable)?;
    if content.len() as u64 > limit { Err(Reason::TooLarge) } else { Ok(content) }
}
