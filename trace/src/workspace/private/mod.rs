//! Private copies of the files that snapshots leave out. They lie beside the logs, so no export can hold one.
//!
//! A copy is made before a call may change its file. It is kept if the file changes, and deleted otherwise:
//!
//! | The process that made the copies | Who deletes those of unchanged files |
//! | --- | --- |
//! | Ends in good order | That process |
//! | Is killed | A small shell that waits for that |
//! | Is killed together with that shell | The next start, resume or collection in the store |
//!
//! `docs/reference/format.md` gives the layout.

mod index;
mod janitor;
mod lookup;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use rollbook_core::error::IoContext;
use rollbook_core::files::entries_or_none;
use rollbook_core::os;

use self::index::{Index, Row};
use self::janitor::Janitor;
pub(super) use self::lookup::{Copies, PrivateFile};
use super::{Entry, Kind};
use crate::{Digest, Freed, Seq, Store, Timestamp};

/// Folders whose process may still be running, or whose copies have not been compared with their files yet.
const OPEN: &str = "private/open";
/// Folders that hold only copies of files that changed.
const KEPT: &str = "private/kept";
const INDEX: &str = "index";
/// A copy that is not complete yet.
const DRAFT: &str = "draft";

/// The private copies that one process makes for a session. Dropping it deletes those whose files are unchanged.
pub struct PrivateCopies {
    home: PathBuf,
    folder: PathBuf,
    /// Locked for as long as the copies are in use.
    index: File,
    added: u64,
    /// The copies that [`PrivateCopies::extend`] has kept, even if it failed after that.
    extended: HashSet<u64>,
    _janitor: Option<Janitor>,
}

/// Names one of the [`PrivateCopies`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CopyId(u64);

impl PrivateCopies {
    /// Starts an empty set for the session with this id, which works in the folder `root`.
    ///
    /// # Errors
    /// If the store cannot be written.
    pub fn create(store: &Store, session: &str, root: &Path) -> io::Result<Self> {
        let home = std::path::absolute(store.home())?;
        let folder = home.join(OPEN).join(format!("{}{}", prefix(session), uuid::Uuid::new_v4().simple()));
        os::private_folder().recursive(true).create(&folder)?;
        let mut index = os::private_file().append(true).create_new(true).open(folder.join(INDEX))?;
        // A sweep skips an empty index, so it cannot take this folder before the index is locked.
        os::lock(&index, os::Lock::Exclusive)?;
        index.write_all(&index::heading(root))?;
        let janitor = Janitor::start(&folder, root).inspect_err(|error| tracing::debug!(%error, "no janitor")).ok();
        Ok(Self { home, folder, index, added: 0, extended: HashSet::new(), _janitor: janitor })
    }

    /// Copies the `content` of a file or link. The copy is valid from the event `from` on. If the file is known to have
    /// been the same `since` an earlier time, the copy is also valid for the events after that time.
    ///
    /// # Errors
    /// If reading or writing fails. Nothing of the copy is left then.
    pub fn add(
        &mut self,
        entry: &Entry,
        content: impl Read,
        from: Seq,
        since: Option<Timestamp>,
    ) -> io::Result<CopyId> {
        // A draft that could not be removed may be a link to a kept copy.
        os::private_file().write(true).create_new(true).open(self.folder.join(DRAFT))?;
        self.finish_draft(entry, content, from, since)
    }

    /// Appends `content` to the draft, which becomes a copy.
    fn finish_draft(
        &mut self,
        entry: &Entry,
        mut content: impl Read,
        from: Seq,
        since: Option<Timestamp>,
    ) -> io::Result<CopyId> {
        self.added += 1;
        let row = Row { number: self.added, from, since, mode: entry.mode, kind: entry.kind, path: entry.path.clone() };
        let draft = self.folder.join(DRAFT);
        let mut write = || {
            io::copy(&mut content, &mut File::options().append(true).open(&draft)?)?;
            self.index.write_all(&row.line())?;
            fs::rename(&draft, self.path(CopyId(row.number)))
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        Ok(CopyId(row.number))
    }

    /// Whether `copy` has exactly this content.
    pub fn matches(&self, copy: CopyId, content: impl Read) -> bool {
        has_content(&self.path(copy), content).unwrap_or(false)
    }

    /// Keeps `copy` permanently, because its file had changed by the event `until`.
    ///
    /// # Errors
    /// If the store cannot be written.
    pub fn keep(&self, copy: CopyId, until: Seq) -> io::Result<()> {
        if self.extended.contains(&copy.0) {
            return Ok(());
        }
        os::sync_file(&self.path(copy))?;
        fs::rename(self.path(copy), self.folder.join(format!("{}-{until}", copy.0)))
    }

    /// Like [`keep`](Self::keep) and then [`add`](Self::add), for a file that has only been appended to. The two copies
    /// are one file on disk, so the new one costs only what was appended.
    ///
    /// `None`, with nothing changed, unless `content` starts with all that `copy` has.
    ///
    /// # Errors
    /// If reading or writing fails. `copy` may have been kept by then.
    pub fn extend(
        &mut self,
        copy: CopyId,
        entry: &Entry,
        mut content: impl Read,
        now: Seq,
    ) -> io::Result<Option<CopyId>> {
        let len = self.path(copy).metadata()?.len();
        if !has_content(&self.path(copy), content.by_ref().take(len))? {
            return Ok(None);
        }
        let kept = self.folder.join(format!("{}-{now}-{len}", copy.0));
        os::sync_file(&self.path(copy))?;
        fs::rename(self.path(copy), &kept)?;
        self.extended.insert(copy.0);
        // The name that has the old length must be safe before the file grows.
        self.sync()?;
        let draft = self.folder.join(DRAFT);
        fs::hard_link(&kept, &draft)?;
        self.finish_draft(entry, content, now, None).map(Some)
    }

    /// Makes what has been kept so far survive a power cut.
    ///
    /// # Errors
    /// If the disk cannot promise that.
    pub fn sync(&self) -> io::Result<()> {
        self.index.sync_data()?;
        let mut folders = self.folder.ancestors().take_while(|folder| folder.starts_with(&self.home));
        folders.try_for_each(os::sync_folder)
    }

    /// Deletes `copy`, whose file is known to be unchanged.
    pub fn discard(&self, copy: CopyId) {
        // If this fails, closing the folder tries again.
        let _ = fs::remove_file(self.path(copy));
    }

    fn path(&self, copy: CopyId) -> PathBuf {
        self.folder.join(copy.0.to_string())
    }
}

impl Drop for PrivateCopies {
    fn drop(&mut self) {
        close(&self.home, &self.folder);
    }
}

impl Store {
    /// Deletes the private copies of unchanged files that killed processes have left. What fails is tried next time.
    pub fn sweep_private_copies(&self) {
        for folder in entries_or_none(&self.home().join(OPEN)) {
            let Ok(index) = File::open(folder.join(INDEX)) else { continue };
            if index.metadata().is_ok_and(|index| index.len() > 0) && os::try_lock(&index, os::Lock::Exclusive).is_ok()
            {
                close(self.home(), &folder);
            }
        }
    }

    /// Deletes all private copies of the session with this id. No process may be writing that session.
    ///
    /// # Errors
    /// If one cannot be deleted.
    pub fn remove_private_copies(&self, id: &str) -> crate::Result<Freed> {
        let mut freed = Freed::default();
        for folder in folders_of(self.home(), id) {
            let mut counted = HashSet::new();
            for path in entries_or_none(&folder) {
                let Ok(file) = path.metadata() else { continue };
                let is_new = os::identity(&path, &file).is_ok_and(|identity| counted.insert(identity));
                freed.files += 1;
                freed.bytes += if is_new { file.len() } else { 0 };
            }
            fs::remove_dir_all(&folder).doing("delete", &folder)?;
        }
        Ok(freed)
    }
}

/// Deletes the copies in `folder` whose files are unchanged, and moves the rest among those that are kept.
fn close(home: &Path, folder: &Path) {
    let attempt = || {
        let Index { root, rows } = Index::read(folder)?;
        let _ = fs::remove_file(folder.join(DRAFT));
        for row in rows {
            let copy = folder.join(row.number.to_string());
            match File::open(&copy) {
                Ok(_) if is_unchanged(&copy, &root, &row) => fs::remove_file(copy)?,
                Ok(_) => os::sync_file(&copy)?,
                Err(_) => {}
            }
        }
        if entries_or_none(folder).iter().all(|file| file.ends_with(INDEX)) {
            return fs::remove_dir_all(folder);
        }
        os::sync_file(&folder.join(INDEX))?;
        os::private_folder().recursive(true).create(home.join(KEPT))?;
        fs::rename(folder, home.join(KEPT).join(folder.file_name().unwrap_or_default()))
    };
    if let Err(error) = attempt() {
        tracing::debug!(%error, folder = %folder.display(), "private copies were left open");
    }
}

/// Whether the file of `row` is still what `copy` holds.
fn is_unchanged(copy: &Path, root: &Path, row: &Row) -> bool {
    let original = root.join(&row.path);
    let compare = || {
        if row.kind == Kind::Link {
            return has_content(copy, fs::read_link(&original)?.as_os_str().as_encoded_bytes());
        }
        // It may have become a link or a pipe.
        let file = os::open_without_following(&original)?;
        Ok(file.metadata()?.is_file() && has_content(copy, file)?)
    };
    compare().unwrap_or(false)
}

fn has_content(copy: &Path, mut content: impl Read) -> io::Result<bool> {
    const CHUNK_BYTES: usize = 64 << 10;
    let mut copy = BufReader::with_capacity(CHUNK_BYTES, File::open(copy)?);
    let mut other = vec![0; CHUNK_BYTES];
    loop {
        let chunk = copy.fill_buf()?;
        let len = chunk.len();
        if len == 0 {
            return Ok(content.read(&mut other)? == 0);
        }
        if content.read_exact(&mut other[..len]).is_err() || other[..len] != *chunk {
            return Ok(false);
        }
        copy.consume(len);
    }
}

/// How the names of a session's folders start.
fn prefix(session: &str) -> String {
    format!("{:.32}.", Digest::of(session.as_bytes()))
}

/// One folder for each process that has made copies for the session.
fn folders_of(home: &Path, session: &str) -> Vec<PathBuf> {
    let prefix = prefix(session);
    let is_own = |folder: &PathBuf| {
        folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    };
    [OPEN, KEPT].iter().flat_map(|place| entries_or_none(&home.join(place))).filter(is_own).collect()
}
