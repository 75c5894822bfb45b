//! Empty folders that stand in for protected paths which do not exist, since a mount needs something to cover.
//!
//! Removing a placeholder would take the mount away from every sandbox that uses it, in any session. So each sandbox
//! holds a shared lock on it, and whoever then gets an exclusive lock removes it. The sticky bit distinguishes a
//! placeholder from a user's own folder.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

/// The placeholders that one sandbox relies on.
#[derive(Debug, Default)]
pub(crate) struct Placeholders(Vec<(PathBuf, OwnedFd)>);

impl Placeholders {
    /// Makes sure that something is at `path` until this is dropped.
    pub(crate) fn hold(&mut self, path: &Path) -> io::Result<()> {
        // Each retry means that another sandbox was removing the folder just then.
        for _ in 0..200 {
            let created = match fs::lstat(path) {
                Ok(found) if Mode::from_raw_mode(found.st_mode).contains(Mode::SVTX) => false,
                Ok(_) => return Ok(()),
                Err(_) => match fs::mkdir(path, Mode::from_raw_mode(0o1755)) {
                    Err(Errno::EXIST) => continue,
                    made => made.map(|()| true)?,
                },
            };
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let folder = match fs::open(path, flags, Mode::empty()) {
                Err(Errno::NOENT) => continue,
                Err(_) if !created => return Ok(()),
                opened => opened?,
            };
            let busy = fs::flock(&folder, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK);
            if !busy && is_at(&folder, path) {
                self.0.push((path.to_owned(), folder));
                return Ok(());
            }
            thread::sleep(Duration::from_millis(1));
        }
        Err(Errno::WOULDBLOCK.into())
    }

    pub(crate) fn paths(&self) -> impl ExactSizeIterator<Item = OsString> {
        self.0.iter().map(|(path, _)| path.into())
    }
}

impl Drop for Placeholders {
    /// Removes those that are still empty and that nobody else holds.
    fn drop(&mut self) {
        for (path, folder) in &self.0 {
            // Unlock first, or two sandboxes that end together could each leave it to the other.
            _ = fs::flock(folder, FlockOperation::Unlock);
            if fs::flock(folder, FlockOperation::NonBlockingLockExclusive).is_err() {
                continue;
            }
            if is_at(folder, path) {
                _ = fs::rmdir(path);
            }
            _ = fs::flock(folder, FlockOperation::Unlock);
        }
    }
}

fn is_at(folder: &OwnedFd, path: &Path) -> bool {
    match (fs::fstat(folder), fs::lstat(path)) {
        (Ok(held), Ok(named)) => (held.st_dev, held.st_ino) == (named.st_dev, named.st_ino),
        _ => false,
    }
}
