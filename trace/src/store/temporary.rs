//! The pages and checkouts that a session has in the system's temporary folder.
//!
//! They outlive the command that made them. `temporary/<id>/` in the store holds a link to each, so that removing the
//! session finds them whatever `TMPDIR` is by then.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rollbook_core::error::{IoContext, Result};
use rollbook_core::files::{self, entries_or_none};
use rollbook_core::os::{self, RealPath};
use tempfile::TempDir;

use super::Store;

const PREFIX: &str = "rollbook-";

/// A folder in the system's temporary folder that only its owner can enter. It is removed when dropped, unless kept.
#[derive(Debug)]
pub struct TemporaryFolder(TempDir);

/// What became of a temporary folder when its session was removed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RemovedFolder {
    /// The folder.
    pub path: PathBuf,
    /// How many files were deleted with it.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// Another session whose working folder this is. The folder then stays until that session is removed.
    pub kept_for: Option<String>,
}

impl TemporaryFolder {
    /// Makes one with `purpose`, such as `view` or `fork`, in its name.
    ///
    /// # Errors
    /// If the system's temporary folder cannot be written.
    pub fn new(purpose: &str) -> Result<Self> {
        let root = std::env::temp_dir();
        let prefix = format!("{PREFIX}{purpose}-");
        let made = os::private_temporary().prefix(&prefix).tempdir();
        made.map(Self).map_err(|error| error.kind().into()).doing("create a folder in", &root)
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Keeps the folder until one of `sessions` is removed from `store`. An id that is not in the store is ignored.
    pub fn keep(self, store: &Store, sessions: &[&str]) -> PathBuf {
        for id in sessions.iter().filter(|id| store.path(id).is_file()) {
            // A store that cannot be written cannot have a session removed from it either.
            if let Err(error) = store.link_temporary(id, self.path()) {
                tracing::debug!(%error, "a temporary folder was not noted");
            }
        }
        self.0.keep()
    }
}

impl Store {
    fn temporary_links(&self, id: &str) -> PathBuf {
        self.home.join(super::TEMPORARY).join(Self::name(id))
    }

    fn link_temporary(&self, id: &str, folder: &Path) -> Result<()> {
        let links = self.temporary_links(id);
        files::create_folder(&links)?;
        let link = links.join(folder.file_name().unwrap_or_default());
        match folder.real_path().and_then(|folder| os::link_to(&folder, &link)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            linked => linked.doing("create", &link),
        }
    }

    /// The temporary folders with this `purpose` that are kept for the session `id`.
    pub fn temporary_folders(&self, id: &str, purpose: &str) -> Vec<PathBuf> {
        let start = format!("{PREFIX}{purpose}-");
        let has_purpose =
            |link: &PathBuf| link.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&start));
        let links = entries_or_none(&self.temporary_links(id)).into_iter().filter(has_purpose);
        links.filter_map(|link| link.read_link().ok()).filter(|folder| is_own_folder(folder)).collect()
    }

    /// Deletes the temporary pages and checkouts of every session that is no longer in the store.
    ///
    /// # Errors
    /// Each folder that could not be deleted is an error in the list, and is tried again by the next call.
    pub fn remove_temporary_folders(&self) -> Vec<Result<RemovedFolder>> {
        let mut results = Vec::new();
        for links in entries_or_none(&self.home.join(super::TEMPORARY)) {
            let id = links.file_name().unwrap_or_default().to_string_lossy();
            if self.path(&id).symlink_metadata().is_ok() {
                continue;
            }
            for link in entries_or_none(&links) {
                let folder = link.read_link().ok().filter(|folder| is_own_folder(folder));
                let result = folder.map(|folder| self.remove_temporary(folder));
                if !matches!(result, Some(Err(_))) {
                    let _ = os::remove_folder_link(&link);
                }
                results.extend(result);
            }
            // This fails unless the folder is empty.
            let _ = fs::remove_dir(&links);
        }
        results
    }

    fn remove_temporary(&self, path: PathBuf) -> Result<RemovedFolder> {
        let works_there = |cwd: &String| Path::new(cwd).starts_with(&path);
        let user = self.list(1, |summary| summary.cwd.as_ref().is_some_and(works_there))?.pop();
        if let Some(user) = user {
            self.link_temporary(&user.id, &path)?;
            return Ok(RemovedFolder { path, files: 0, bytes: 0, kept_for: Some(user.id) });
        }
        let mut removed = RemovedFolder { path: path.clone(), files: 0, bytes: 0, kept_for: None };
        let mut folders = vec![path.clone()];
        while let Some(folder) = folders.pop() {
            // A checkout may have read-only folders.
            let _ = os::set_mode(&folder, 0o700);
            for entry in entries_or_none(&folder) {
                match entry.symlink_metadata() {
                    Ok(metadata) if metadata.is_dir() => folders.push(entry),
                    Ok(metadata) => {
                        removed.files += 1;
                        removed.bytes += metadata.len();
                    }
                    Err(_) => {}
                }
            }
        }
        fs::remove_dir_all(&path).doing("delete", &path)?;
        Ok(removed)
    }
}

/// The system may have deleted the folder, and anyone may have taken its name since.
fn is_own_folder(path: &Path) -> bool {
    let has_our_name = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()));
    let is_ours = |folder: fs::Metadata| folder.is_dir() && os::is_own(&folder);
    has_our_name && path.symlink_metadata().is_ok_and(is_ours)
}
