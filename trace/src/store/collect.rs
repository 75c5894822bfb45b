//! Freeing space: removing sessions, and the shared blobs that no log names.
//!
//! Whoever publishes a shared blob holds a shared lock on the blobs until a log names the blob. So while the collector
//! holds that lock exclusively, a blob that no log names is garbage. Writers wait for the collector, so it reads the
//! logs before it takes the lock, and under the lock reads again only those that changed.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata, TryLockError};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rollbook_core::data::Data;
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::files;
use rollbook_core::log::{Reader, Shared, lock, looks_like_log, undamaged};
use rollbook_core::os;
use serde::Serialize;

use super::{IMPORT_MARK, Store};
use crate::Digest;

const DRAFT: &str = ".draft-";
/// Not every draft beside the logs is written under the blobs' lock, so a draft is left alone until it is this old.
const ABANDONED: Duration = Duration::from_secs(3600);

/// What was deleted from a store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Freed {
    /// How many files.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
}

impl Freed {
    fn delete(&mut self, path: &Path) -> Result<()> {
        match path.symlink_metadata().and_then(|metadata| std::fs::remove_file(path).map(|()| metadata.len())) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            deleted => {
                self.bytes += deleted.doing("delete", path)?;
                self.files += 1;
            }
        }
        Ok(())
    }
}

impl Store {
    /// Deletes the session with this id, whether or not it can be read. Its shared blobs stay until a collection.
    ///
    /// # Errors
    /// If there is no such session, or a process is writing it.
    pub fn remove(&self, id: &str) -> Result<Freed> {
        let path = self.path(id);
        let mark = path.with_extension(IMPORT_MARK);
        // Without the lock, an import between the two deletions would lose its mark.
        let no_import = mark.exists().then(|| self.import_lock()).transpose()?;
        let _no_writer = match File::open(&path) {
            Ok(file) => lock(&file, &path).map(|()| Some(file))?,
            Err(_) if path.is_symlink() => None,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(Error::NoSuchSession { query: id.to_owned(), store: self.home.clone() });
            }
            Err(error) => return Err(error).doing("open", &path),
        };
        let mut freed = self.remove_private_copies(id)?;
        freed.delete(&path)?;
        self.unmark_rerun(id);
        files::sync_name(&path)?;
        if no_import.is_some() {
            freed.delete(&mark)?;
        }
        let torn = format!("{}.torn-", Self::name(id));
        for tail in entries(&self.folder())?.iter().filter(|entry| name_of(entry).starts_with(&torn)) {
            freed.delete(tail)?;
        }
        // The catalog has the start of the session's prompt, and sled keeps what is deleted for a while.
        if let Err(error) = std::fs::remove_dir_all(self.catalog_folder()) {
            tracing::debug!(%error, "the catalog was not removed");
        }
        Ok(freed)
    }

    /// Deletes the shared blobs that no log names, and the drafts that crashes left.
    ///
    /// If another process is adding shared content, this calls `wait`, and returns `None` if the answer is false.
    ///
    /// # Errors
    /// If a log is damaged or cannot be read, since it might name any blob. Nothing is deleted then.
    pub fn collect(&self, wait: impl FnOnce() -> bool) -> Result<Option<Freed>> {
        self.sweep_private_copies();
        let shared = Shared::of_store(&self.home);
        let mut freed = Freed::default();
        if !shared.folder().exists() {
            return Ok(Some(freed));
        }
        let mut logs = Logs::default();
        // An error that persists is found again under the lock.
        let _ = logs.read(&self.folder());
        let lock_file = shared.lock_file()?;
        match os::try_lock(&lock_file, os::Lock::Exclusive) {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) if wait() => {
                os::lock(&lock_file, os::Lock::Exclusive).doing("lock", shared.folder())?
            }
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(cause)) => return Err(cause).doing("lock", shared.folder()),
        }
        logs.read(&self.folder())?;
        let named: HashSet<_> = logs.0.values().flat_map(|(_, blobs)| blobs).collect();
        for folder in entries(shared.folder())?.iter().filter(|entry| entry.is_dir() && !entry.is_symlink()) {
            for file in entries(folder)? {
                let name = name_of(&file);
                let digest = blake3::Hash::from_hex(name).map(|hash| Digest::from(*hash.as_bytes()));
                if name.starts_with(DRAFT) || digest.is_ok_and(|digest| !named.contains(&digest)) {
                    freed.delete(&file)?;
                }
            }
            // This fails unless the folder is empty.
            let _ = std::fs::remove_dir(folder);
        }
        for draft in entries(&self.folder())?.iter().filter(|entry| name_of(entry).starts_with(DRAFT)) {
            let age = draft.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|it| it.elapsed().ok());
            if age.is_some_and(|age| age > ABANDONED) {
                freed.delete(draft)?;
            }
        }
        Ok(Some(freed))
    }
}

/// For each log, the [`version`] that its file had before it was read, and the shared blobs that it names.
#[derive(Default)]
struct Logs(HashMap<PathBuf, ([i64; 4], HashSet<Digest>)>);

impl Logs {
    fn read(&mut self, folder: &Path) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.0);
        for path in entries(folder)?.into_iter().filter(|entry| !name_of(entry).starts_with(DRAFT)) {
            let read = path.metadata().doing("read", &path).and_then(|metadata| {
                let known = earlier.remove(&path).filter(|(then, _)| *then == version(&metadata));
                known.map_or_else(|| Ok((version(&metadata), named_by(&path, &metadata)?)), Ok)
            });
            match read {
                Ok(named) => drop(self.0.insert(path, named)),
                // It was removed meanwhile.
                Err(_) if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn version(metadata: &Metadata) -> [i64; 4] {
    let (seconds, nanoseconds) = os::changed_at(metadata);
    [os::inode(metadata).cast_signed(), metadata.len().cast_signed(), seconds, nanoseconds]
}

fn named_by(path: &Path, metadata: &Metadata) -> Result<HashSet<Digest>> {
    if !metadata.is_file() {
        return Ok(HashSet::new());
    }
    let data = Data::open(path).doing("read", path)?;
    // A user may keep a copy of a log here under another name. It can be read by its path, so its blobs stay too.
    let mut start = Vec::new();
    data.reader(0).and_then(|reader| reader.take(64).read_to_end(&mut start)).doing("read", path)?;
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    if extension != "log" && (extension.starts_with("torn-") || !looks_like_log(&start)) {
        return Ok(HashSet::new());
    }
    let (scan, named) = Reader::new(path, data).scan_shared()?;
    undamaged(path, &scan.flaws).map(|()| named)
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()).doing("read", folder),
    }
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
