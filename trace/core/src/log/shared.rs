//! A store's folder of blobs that sessions share, one file each, and the lock that keeps a collector out of it.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::blob::{self, Packed};
use crate::error::{IoContext, Result};
use crate::event::BlobName;
use crate::os;
use crate::os::RealPath;
use crate::{Digest, files};

#[derive(Debug, Clone)]
pub struct Shared(PathBuf);

impl Shared {
    pub fn of_store(home: &Path) -> Self {
        Self(home.join("blobs"))
    }

    /// The folder that serves the log at `log`: `blobs`, beside the folder that the log is in.
    pub(super) fn beside(log: &Path) -> Option<Self> {
        let log = if log.is_symlink() { log.real_path() } else { std::path::absolute(log) };
        Some(Self::of_store(log.ok()?.parent()?.parent()?))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub(super) fn path(&self, digest: Digest) -> PathBuf {
        let name = digest.to_string();
        self.0.join(&name[..2]).join(name)
    }

    /// The file that writers lock shared, and a collector exclusively.
    pub fn lock_file(&self) -> Result<File> {
        files::create_folder(&self.0)?;
        let path = self.0.join("lock");
        os::private_file().create(true).append(true).open(&path).doing("open", &path)
    }

    /// Keeps a collector away until the returned file is dropped.
    pub fn lock(&self) -> Result<File> {
        let file = self.lock_file()?;
        os::lock(&file, os::Lock::Shared).doing("lock", &self.0)?;
        Ok(file)
    }

    fn has(&self, digest: Digest, len: u64) -> bool {
        std::fs::read(self.path(digest)).is_ok_and(|present| blob::unpack(&present, digest, len).is_some())
    }

    /// Makes the blob durable, replacing a damaged copy. It first takes [`Shared::lock`] into `held`, unless that has
    /// the lock already. The caller keeps `held` until a log names the blob.
    pub(super) fn publish(&self, digest: Digest, len: u64, packed: &[u8], held: &mut Option<File>) -> Result<()> {
        if held.is_none() {
            *held = Some(self.lock()?);
        }
        let path = self.path(digest);
        if !self.has(digest, len) {
            self.write(&path, packed)?;
        }
        // Sync even if the blob was there already: the process that wrote it may not have synced its name yet.
        files::sync_name(&path)
    }

    /// Gives the blob its name, once its content is durable.
    fn write(&self, path: &Path, packed: &[u8]) -> Result<()> {
        let folder = path.parent().unwrap_or(&self.0);
        files::create_folder(folder)?;
        let mut draft = tempfile::Builder::new().prefix(".draft-").tempfile_in(folder).doing("create", path)?;
        draft.write_all(packed).and_then(|()| draft.as_file().sync_data()).doing("write", path)?;
        files::rename_over(draft, path).map(drop).doing("write", path)
    }
}

/// Shared blobs that are durable, and that no log names yet. It keeps a collector away until it is dropped.
///
/// Any thread can fill it, and [`Log::keep_published`](super::Log::keep_published) then only writes the names.
pub struct Published {
    shared: Shared,
    pub(super) names: Vec<BlobName>,
    collector_lock: Option<File>,
}

impl Published {
    pub fn new(shared: Shared) -> Self {
        Self { shared, names: Vec::new(), collector_lock: None }
    }

    pub fn add(&mut self, blob: &Packed) -> Result<()> {
        self.shared.publish(blob.name.blob, blob.name.len, &blob.bytes, &mut self.collector_lock)?;
        self.names.push(blob.name);
        Ok(())
    }
}

/// Publishes many blobs, and syncs each folder once. The caller holds [`Shared::lock`] until a log names the blobs.
pub struct Batch {
    shared: Shared,
    /// Blobs that are known to be there, whole and durable.
    present: HashSet<Digest>,
    unsynced: BTreeSet<PathBuf>,
}

impl Batch {
    pub fn new(shared: Shared, present: HashSet<Digest>) -> Self {
        Self { shared, present, unsynced: BTreeSet::new() }
    }

    pub(super) fn publish(&mut self, digest: Digest, plain: &[u8]) -> Result<()> {
        if !self.present.insert(digest) {
            return Ok(());
        }
        let path = self.shared.path(digest);
        if !self.shared.has(digest, plain.len() as u64) {
            self.shared.write(&path, &blob::compress(plain).doing("compress for", &path)?)?;
        }
        self.unsynced.extend(path.parent().map(Path::to_owned));
        Ok(())
    }

    /// Makes the names of all its blobs durable.
    pub fn sync(self) -> Result<()> {
        self.unsynced.iter().try_for_each(|folder| os::sync_folder(folder).doing("sync", folder))
    }
}
