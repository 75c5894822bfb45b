//! Listing the files below a folder without opening them.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use rollbook_core::error::{IoContext, Result};
use rollbook_core::os::{self, RealPath};
use rollbook_sources::may_hold_sessions;
use serde::{Deserialize, Serialize};

/// A file that may hold sessions, or a part of one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedFile {
    /// The file or folder that the user named.
    pub root: PathBuf,
    /// Its path below that folder. It is empty if the user named the file itself.
    pub name: PathBuf,
}

impl ListedFile {
    /// Where it is.
    pub fn path(&self) -> PathBuf {
        if self.is_named() { self.root.clone() } else { self.root.join(&self.name) }
    }

    pub(super) fn is_named(&self) -> bool {
        self.name.as_os_str().is_empty()
    }

    /// Its name among the files that were given, which does not depend on where they are.
    pub(super) fn relative_name(&self) -> String {
        let name = if self.is_named() { self.root.file_name().unwrap_or_default() } else { self.name.as_os_str() };
        os::portable_name(name.as_ref())
    }
}

/// Shows `visit` each file that a search of `root` would look at, with its size. What cannot be read is listed too, so
/// that reading it gives the reason.
pub(super) fn list(root: &Path, mut visit: impl FnMut(ListedFile, u64) -> Result<()>) -> Result<()> {
    let mut found = |name, bytes| visit(ListedFile { root: root.to_owned(), name }, bytes);
    let metadata = root.metadata().doing("read", root)?;
    if !metadata.is_dir() {
        return found(PathBuf::new(), metadata.len());
    }
    let mut entered = HashSet::new();
    // Folders are taken from the front, and links to folders wait at the back.
    let mut waiting = VecDeque::from([PathBuf::new()]);
    while let Some(folder) = waiting.pop_front() {
        let place = root.join(&folder);
        if place.metadata().and_then(|it| os::identity(&place, &it)).is_ok_and(|identity| !entered.insert(identity)) {
            continue;
        }
        let Ok(entries) = place.read_dir() else {
            found(folder, 0)?;
            continue;
        };
        let mut names: Vec<_> = entries.flatten().map(|entry| entry.file_name().into_boxed_os_str()).collect();
        names.sort_unstable();
        let mut folders = Vec::new();
        for name in names.into_iter().map(|name| folder.join(&*name)) {
            let path = root.join(&name);
            match path.metadata() {
                Ok(it) if it.is_dir() && !path.is_symlink() => folders.push(name),
                Ok(it) if it.is_dir() => waiting.extend((!leads_up(&path)).then_some(name)),
                Ok(it) if it.is_file() && it.len() > 0 => found(name, it.len())?,
                Err(_) if !path.is_symlink() || may_hold_sessions(&path) => found(name, 0)?,
                _ => {}
            }
        }
        folders.into_iter().rev().for_each(|name| waiting.push_front(name));
    }
    Ok(())
}

/// Whether `link` leads to a folder that it is in. That would take the search out of the folder that was given.
pub(super) fn leads_up(link: &Path) -> bool {
    let folder = link.parent().and_then(|folder| folder.real_path().ok());
    folder.zip(link.real_path().ok()).is_none_or(|(folder, target)| folder.starts_with(target))
}
