//! Some files, links and folders as they were: saving them, comparing them and putting them back.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::git_index;

use crate::files;

/// The most that is saved of one protected path.
const MAX_BYTES: u64 = 1 << 30;
const MAX_ENTRIES: usize = 100_000;

/// A file that changed less than this long before it was saved could change again and keep its times.
const CLOCK_TICK_NS: i128 = 20_000_000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Saved {
    /// The protected paths. One that was missing has no entry.
    paths: Vec<OsString>,
    /// What may be changed inside them.
    writable: Vec<OsString>,
    entries: BTreeMap<OsString, Entry>,
    /// The folder that holds the copies of files, once it has been made.
    pub(super) copies: Option<OsString>,
    copies_made: u64,
}

#[derive(Serialize, Deserialize)]
enum Entry {
    Folder {
        mode: u32,
    },
    Link {
        leads_to: OsString,
    },
    /// The stamp is `None` where it cannot be trusted to show a change.
    File {
        mode: u32,
        stamp: Option<Stamp>,
        copy: u64,
    },
    /// A socket, a pipe or a device, which has no content.
    Special,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(found: &Metadata) -> Self {
        Self { inode: found.ino(), size: found.size(), changed: (found.ctime(), found.ctime_nsec()) }
    }

    fn is_settled(&self) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i128;
        now - (i128::from(self.changed.0) * 1_000_000_000 + i128::from(self.changed.1)) > CLOCK_TICK_NS
    }
}

impl Saved {
    /// The copies are kept, so that adding a path again copies only what has changed.
    pub(super) fn forget_paths(&mut self) {
        self.paths.clear();
        self.writable.clear();
    }

    /// Saves those of `paths` that are not saved yet. Returns those that are too large.
    pub(super) fn add(&mut self, paths: &[&Path], writable: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        let is_inside = |root: &&PathBuf| paths.iter().any(|path| root.starts_with(path));
        self.writable.extend(writable.iter().filter(is_inside).map(OsString::from));
        let mut too_large = Vec::new();
        for path in paths {
            if self.paths.iter().any(|saved| saved == path.as_os_str()) {
                continue;
            }
            let found = self.list(path, MAX_ENTRIES + 1);
            if found.len() > MAX_ENTRIES || found.iter().map(|(_, found)| found.len()).sum::<u64>() > MAX_BYTES {
                too_large.push(path.to_path_buf());
                continue;
            }
            self.save(path, found)?;
            self.paths.push(path.into());
        }
        Ok(too_large)
    }

    fn save(&mut self, top: &Path, found: Vec<(PathBuf, Metadata)>) -> io::Result<()> {
        let mut old: BTreeMap<_, _> = self.entries.extract_if(.., |path, _| Path::new(path).starts_with(top)).collect();
        for (path, found) in found {
            let stamp = Stamp::of(&found);
            let is_current =
                matches!(old.get(path.as_os_str()), Some(Entry::File { stamp: Some(saved), .. }) if *saved == stamp);
            let entry = if is_current && let Some(entry) = old.remove(path.as_os_str()) {
                entry
            } else if found.is_dir() {
                Entry::Folder { mode: found.mode() }
            } else if found.is_symlink() {
                Entry::Link { leads_to: fs::read_link(&path)?.into() }
            } else if found.is_file() {
                self.copies_made += 1;
                let stamp = Some(stamp).filter(Stamp::is_settled);
                match fs::copy(&path, self.copy_path(self.copies_made)?) {
                    Ok(_) => Entry::File { mode: found.mode(), stamp, copy: self.copies_made },
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    Err(error) => return Err(io::Error::other(format!("cannot save {}: {error}", path.display()))),
                }
            } else {
                Entry::Special
            };
            self.entries.insert(path.into(), entry);
        }
        for entry in old.into_values() {
            if let Entry::File { copy, .. } = entry {
                fs::remove_file(self.copy_path(copy)?)?;
            }
        }
        Ok(())
    }

    /// At most `limit` of what is at `top` and below it now, each folder before what it holds. No link is followed.
    fn list(&self, top: &Path, limit: usize) -> Vec<(PathBuf, Metadata)> {
        let mut found = Vec::new();
        let mut pending = Vec::from_iter(link_above(top).is_none().then(|| top.to_owned()));
        while let Some(path) = pending.pop().filter(|_| found.len() < limit) {
            let Some(metadata) = path.symlink_metadata().ok().filter(|_| !self.is_writable(&path)) else { continue };
            if metadata.is_dir() {
                pending.extend(files::children(&path));
            }
            found.push((path, metadata));
        }
        found
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|root| path.starts_with(root))
    }

    /// The entries at `top` and below it, each folder before what it holds.
    fn entries_in<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        let bytes = top.as_os_str().as_encoded_bytes();
        let from_top = self.entries.range(OsString::from(top)..);
        let near = from_top.take_while(|(path, _)| path.as_encoded_bytes().starts_with(bytes));
        near.map(|(path, entry)| (Path::new(path), entry))
            .filter(move |(path, _)| path.starts_with(top) && !self.is_writable(path))
    }

    /// The paths that were added, changed or removed.
    pub(super) fn changes(&self) -> Vec<PathBuf> {
        let mut changed = Vec::new();
        for top in self.paths.iter().map(Path::new) {
            let mut now: BTreeMap<_, _> = self.list(top, usize::MAX).into_iter().collect();
            for (path, entry) in self.entries_in(top) {
                let is_same = now.remove(path).is_some_and(|found| self.matches(entry, path, &found));
                changed.extend((!is_same).then(|| path.to_owned()));
            }
            changed.extend(now.into_keys());
            changed.extend(link_above(top).map(Path::to_owned));
        }
        changed
    }

    /// Puts everything back. What was there instead is moved to a new private folder, which it returns.
    pub(super) fn restore(&self) -> io::Result<Option<PathBuf>> {
        let mut displaced = Displaced::default();
        // One failure must not leave the other changes in place.
        let mut outcome = Ok(());
        for top in self.paths.iter().map(Path::new) {
            // Writing through a link that a command has put in a folder's place could reach any file.
            if let Some(Err(error)) = link_above(top).map(|link| displaced.take(link)) {
                outcome = Err(error);
                continue;
            }
            outcome = outcome.and(self.restore_below(top, &mut displaced));
        }
        outcome.map(|()| displaced.folder)
    }

    fn restore_below(&self, top: &Path, displaced: &mut Displaced) -> io::Result<()> {
        let restored = self.entries_in(top).try_for_each(|(path, entry)| self.restore_entry(entry, path, displaced));
        let now = self.list(top, usize::MAX).into_iter().map(|(path, _)| path);
        let mut added = now.filter(|path| !self.entries.contains_key(path.as_os_str()) && files::is_present(path));
        restored.and(added.try_for_each(|path| displaced.take(&path)))
    }

    fn copy_path(&self, number: u64) -> io::Result<PathBuf> {
        let missing = || io::Error::other("a protected path appeared just now, so try again");
        Ok(Path::new(self.copies.as_ref().ok_or_else(missing)?).join(number.to_string()))
    }

    fn matches(&self, entry: &Entry, path: &Path, found: &Metadata) -> bool {
        match entry {
            Entry::Folder { mode } => found.mode() == *mode,
            Entry::Link { leads_to } => fs::read_link(path).is_ok_and(|now| now == *leads_to),
            Entry::File { mode, .. } if found.mode() != *mode => false,
            Entry::File { stamp: Some(stamp), .. } if *stamp == Stamp::of(found) => true,
            Entry::File { copy, .. } => {
                let Ok(then) = self.copy_path(*copy).and_then(fs::read) else { return false };
                let is_index = path.ends_with("index") && found.len() <= MAX_BYTES;
                (is_index || found.len() == then.len() as u64)
                    && fs::read(path)
                        .is_ok_and(|now| now == then || (is_index && git_index::stage_the_same(&now, &then)))
            }
            Entry::Special => !found.is_file() && !found.is_dir() && !found.is_symlink(),
        }
    }

    fn restore_entry(&self, entry: &Entry, path: &Path, displaced: &mut Displaced) -> io::Result<()> {
        path.parent().into_iter().chain(self.copies.as_ref().map(Path::new)).for_each(make_accessible);
        match (entry, path.symlink_metadata()) {
            (_, Ok(found)) if self.matches(entry, path, &found) => return Ok(()),
            (Entry::Folder { .. }, Ok(found)) if found.is_dir() => {}
            (_, Ok(_)) => displaced.take(path)?,
            (_, Err(_)) => path.parent().map_or(Ok(()), fs::create_dir_all)?,
        }
        match entry {
            Entry::Folder { mode } => {
                fs::create_dir_all(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(*mode)))
            }
            Entry::Link { leads_to } => symlink(leads_to, path),
            Entry::File { copy, mode, .. } => {
                let copy = self.copy_path(*copy)?;
                fs::set_permissions(&copy, Permissions::from_mode(*mode))?;
                fs::copy(copy, path).map(drop)
            }
            Entry::Special => Ok(()),
        }
    }
}

/// The files that a restore moved out of the way. They are kept, since the user may have made the change.
#[derive(Default)]
struct Displaced {
    folder: Option<PathBuf>,
}

impl Displaced {
    fn take(&mut self, path: &Path) -> io::Result<()> {
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => tempfile::Builder::new()
                .prefix("rollbook-undone-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir()?
                .keep(),
        };
        let kept = self.folder.insert(folder).join(path.strip_prefix("/").unwrap_or(path));
        kept.parent().map_or(Ok(()), fs::create_dir_all)?;
        path.parent().into_iter().for_each(make_accessible);
        if fs::rename(path, &kept).is_ok() {
            return Ok(());
        }
        // Across file systems it is copied. It is removed even if the copy fails.
        _ = files::copy_tree(path, &kept, &[]);
        remove(path)
    }
}

/// Removes what is at `path`, whatever modes a command has given the folders in it.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    files::unlock_tree(path);
    fs::remove_dir_all(path)
}

/// Landlock does not govern modes, so a command may have closed any folder of the user's.
fn make_accessible(folder: &Path) {
    if let Some(found) = folder.metadata().ok().filter(|found| found.mode() & 0o700 != 0o700) {
        _ = fs::set_permissions(folder, Permissions::from_mode(found.mode() | 0o700));
    }
}

/// The first link on the way to `path`, which had none when it was saved.
fn link_above(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).filter(|folder| folder.is_symlink()).last()
}
