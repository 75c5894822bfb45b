//! The files of the memory: `MEMORY.md`, `notes/SESSION.json`, `draft/` and `lock`. Each is replaced whole.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use rollbook_core::os::RealPath;

use super::{Memory, Notes};
use crate::memory_file::{FILE, FOLDER, read, unusable};
use crate::{Error, Result, files};

fn make(folder: &Path) -> Result<()> {
    files::create_private_folder(folder).map_err(unusable(folder))
}

impl Memory {
    /// Takes the lock on the memory in `home`, which is made if there is none.
    ///
    /// # Errors
    /// If another process has it, or the folder cannot be written.
    pub fn open(home: &Path) -> Result<Self> {
        let path = home.join(FOLDER);
        make(&path.join("notes"))?;
        let lock = File::create(path.join("lock")).map_err(unusable(&path))?;
        match rollbook_core::os::try_lock(&lock, rollbook_core::os::Lock::Exclusive) {
            Ok(()) => Ok(Self { path: path.real_path().map_err(unusable(&path))?, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                Err(Error::Memory("another process is changing it; try again later".into()))
            }
            Err(TryLockError::Error(error)) => Err(unusable(&path)(error)),
        }
    }

    /// An empty folder for a phase to work in. Whatever a killed one left there is dropped.
    pub(super) fn new_draft(&self) -> Result<PathBuf> {
        let draft = self.path.join("draft");
        self.drop_draft()?;
        make(&draft).map(|()| draft)
    }

    pub(super) fn drop_draft(&self) -> Result<()> {
        let draft = self.path.join("draft");
        if draft.exists() { std::fs::remove_dir_all(&draft).map_err(unusable(&draft)) } else { Ok(()) }
    }

    pub(super) fn text(&self) -> Result<String> {
        read(&self.path.join(FILE))
    }

    pub(super) fn publish(&self, text: &str) -> Result<()> {
        self.replace(&self.path.join(FILE), text.as_bytes())
    }

    /// The notes of every session, the earliest first.
    pub(super) fn notes(&self) -> Result<Vec<Notes>> {
        let folder = self.path.join("notes");
        let mut all = Vec::<Notes>::new();
        for entry in folder.read_dir().map_err(unusable(&folder))? {
            let path = entry.map_err(unusable(&folder))?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                let damaged = |error| Error::Path {
                    reason: format!("{error}; remove it to have its session read again"),
                    path: path.clone(),
                };
                all.push(serde_json::from_str(&read(&path)?).map_err(damaged)?);
            }
        }
        all.sort_by(|a, b| (a.started, &a.session).cmp(&(b.started, &b.session)));
        Ok(all)
    }

    pub(super) fn save(&self, notes: &Notes) -> Result<()> {
        // The id of a session that came from elsewhere may be any text.
        let name = notes.session.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let path = self.path.join("notes").join(name + ".json");
        self.replace(&path, &serde_json::to_vec_pretty(notes).map_err(|error| unusable(&path)(error.into()))?)
    }

    pub(super) fn replace(&self, path: &Path, content: &[u8]) -> Result<()> {
        files::replace(path, content, &self.path).map_err(unusable(path))
    }
}
