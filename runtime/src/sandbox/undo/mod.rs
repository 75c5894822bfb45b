//! Putting back protected paths that a backend cannot keep from being changed.
//!
//! Under Landlock that is every protected path. Under the backends with mounts, it is symbolic links, and names that
//! are missing from a folder that all users share. They are saved before a command starts, and compared after each
//! call.
//!
//! The copies are in a folder that no command can reach. Rollbook and each sandbox's keeper hold a [lease](UndoLease) on
//! it, and the last to let go puts back what is still changed and removes the folder. So a killed Rollbook leaves no
//! change behind.

mod saved;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rollbook_core::os::RealPath;

use self::saved::Saved;
use super::UNDO_NOTE;

use crate::files;

/// The file that describes the saved paths. While it exists, commands may have changed them.
const MANIFEST: &str = "instructions";

/// How many changed paths a report names.
const MAX_NAMED: usize = 5;

/// The protected paths of one session, as they were before its commands ran.
pub(crate) struct Undo {
    /// Where the folder is made, once it is needed.
    parent: PathBuf,
    lease: Option<UndoLease>,
    saved: Saved,
    /// Whether a command may have run since the paths were saved or last compared.
    is_watching: bool,
}

impl Undo {
    pub(crate) fn new(parent: PathBuf) -> Self {
        Self { parent, lease: None, saved: Saved::default(), is_watching: false }
    }

    /// The private folder, which is created on first use.
    pub(super) fn folder(&mut self) -> io::Result<&Path> {
        let lease = self.lease.take().map_or_else(|| UndoLease::create(&self.parent), Ok)?;
        self.saved.copies = Some(lease.folder.clone().into());
        Ok(&self.lease.insert(lease).folder)
    }

    /// The private folder, if it has been created.
    pub(crate) fn existing_folder(&self) -> Option<&Path> {
        self.lease.as_ref().map(|lease| lease.folder.as_path())
    }

    /// A folder inside it, for what else a backend needs until the session ends.
    pub(super) fn subfolder(&mut self, name: &str) -> io::Result<PathBuf> {
        let path = self.folder()?.join(name);
        fs::create_dir_all(&path).map(|()| path)
    }

    /// Saves `paths`, less the `writable` roots inside them, and returns those that are too large for that.
    pub(super) fn watch<'a>(
        &mut self,
        paths: impl Iterator<Item = &'a Path>,
        writable: &[PathBuf],
    ) -> io::Result<Vec<PathBuf>> {
        let paths: Vec<_> = paths.collect();
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        // While no command runs, a change is the user's own.
        if !self.is_watching {
            self.saved.forget_paths();
        }
        let too_large = self.saved.add(&paths, writable)?;
        self.is_watching = true;
        Ok(too_large)
    }

    /// Writes the description of the saved paths, from which a sandbox's keeper restores them if Rollbook is killed.
    pub(super) fn write_manifest(&mut self) -> io::Result<()> {
        if !self.is_watching {
            return Ok(());
        }
        let bytes = rmp_serde::to_vec(&self.saved).map_err(io::Error::other)?;
        let draft = self.folder()?.join("draft");
        fs::write(&draft, bytes)?;
        fs::rename(&draft, draft.with_file_name(MANIFEST))
    }

    /// Whether a watched path has changed. A command that `is_running` may hold one of Git's lock files for a moment.
    pub(crate) fn has_changes(&self, is_running: bool) -> bool {
        let is_lock = |path: &PathBuf| path.ends_with(".git/index.lock");
        self.is_watching && self.saved.changes().iter().any(|path| !(is_running && is_lock(path)))
    }

    /// Puts back what has changed, and says what that was. No command may be running.
    pub(crate) fn restore(&self) -> String {
        let changed = self.saved.changes();
        let mut named: Vec<_> = changed.iter().take(MAX_NAMED).map(|path| path.display().to_string()).collect();
        named.extend((changed.len() > MAX_NAMED).then(|| format!("{} more", changed.len() - MAX_NAMED)));
        let outcome = match self.saved.restore() {
            Ok(Some(kept)) => format!("That was undone, and what was there instead is kept in {}", kept.display()),
            Ok(None) => "That was undone".to_owned(),
            Err(error) => format!("That could not be undone in full: {error}"),
        };
        format!("{UNDO_NOTE}: {}. {outcome}.", named.join(", "))
    }

    /// Call this when no command is running and every path is as it was saved.
    pub(crate) fn stop_watching(&mut self) {
        if std::mem::take(&mut self.is_watching)
            && let Some(folder) = self.existing_folder()
        {
            _ = fs::remove_file(folder.join(MANIFEST));
        }
    }
}

/// A shared lock on the folder of an [`Undo`].
pub(crate) struct UndoLease {
    folder: PathBuf,
    lock: File,
}

impl UndoLease {
    fn create(parent: &Path) -> io::Result<Self> {
        files::create_private_folder(parent)?;
        let folder = parent.real_path()?.join(format!("rollbook-undo-{}", uuid::Uuid::new_v4()));
        rollbook_core::os::private_folder().create(&folder)?;
        Self::take(&folder)
    }

    pub(crate) fn take(folder: &Path) -> io::Result<Self> {
        let lock = File::open(folder)?;
        lock.lock_shared()?;
        Ok(Self { folder: folder.to_owned(), lock })
    }
}

impl Drop for UndoLease {
    fn drop(&mut self) {
        // Unlock first, or two holders that end together could each leave the clean-up to the other.
        if self.lock.unlock().is_err() || self.lock.try_lock().is_err() {
            return;
        }
        let manifest = fs::read(self.folder.join(MANIFEST)).ok();
        let saved = manifest.and_then(|bytes| rmp_serde::from_slice::<Saved>(&bytes).ok());
        // Keep the folder if the restore fails, since it may hold the only copies of the files.
        if saved.is_none_or(|saved| saved.restore().is_ok()) {
            _ = saved::remove(&self.folder);
        }
    }
}
