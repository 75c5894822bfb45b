//! Work on files by their names in an open folder, following no link.
//!
//! On Unix the folder is a descriptor, so a link that a command swaps in on the way to it cannot lead elsewhere. On
//! Windows it is a path that had no link when it was opened: no sandbox confines a command there, so none has anything
//! to gain by such a swap.

mod cached_stat;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::Path;

use rollbook_trace::workspace::Kind;

pub(crate) use self::cached_stat::CachedStat;
#[cfg(unix)]
pub(crate) use self::unix::{OpenFolder, copy_owner_and_mode};
#[cfg(windows)]
pub(crate) use self::windows::{OpenFolder, copy_owner_and_mode};

/// The parts of a file's metadata that a change alters. On Unix a program can set the modification time back, but not
/// the change time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub kind: Kind,
    pub mode: u16,
    pub size: u64,
    /// In seconds and nanoseconds.
    pub changed: (i64, u32),
    modified: (i64, u32),
    inode: u64,
    /// The user and the group.
    owner: (u32, u32),
}

/// One name in a folder.
pub(crate) struct Listed {
    pub name: OsString,
    /// `None` where the file system does not say.
    pub is_folder: Option<bool>,
}

/// What a folder is opened for.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    List,
    /// Only to reach what is in it, which on Linux does not need the right to list it.
    Pass,
}

impl OpenFolder {
    /// Opens the folder `root`, and then each part of `below` from the folder above it. For a missing folder, `make`
    /// gets the one above, its name and its whole path.
    pub(crate) fn below(
        root: &Path,
        below: &Path,
        access: Access,
        mut make: impl FnMut(&Self, &OsStr, &Path) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut whole = root.to_owned();
        let mut folder = Self::open(root, access)?;
        for part in below {
            whole.push(part);
            folder = match folder.open_folder(part, access) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    make(&folder, part, &whole).and_then(|()| folder.open_folder(part, access))?
                }
                opened => opened?,
            };
        }
        Ok(folder)
    }
}

/// Whether `error` says that nothing is at a path, or that a file stands where a folder on the way to it was.
pub(crate) fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
