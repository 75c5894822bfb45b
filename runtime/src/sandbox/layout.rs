//! The state of the file system that a Landlock ruleset was made from. While that lasts, the ruleset can be used again.
//!
//! A ruleset names files, and not paths. It is outdated once a root is another file, a folder whose entries were granted
//! one by one has changed, or something has been mounted.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, poll};

use crate::folder::{CachedStat, Stamp};

/// Each path must be added before it is looked at, so that a change in between is noticed.
pub(super) struct Layout {
    /// The kernel marks this file when the mounts change.
    mounts: Option<File>,
    /// The device and inode of each root. The ruleset keeps those from being given to another file.
    roots: Vec<(PathBuf, Option<(u64, u64)>)>,
    folders: Vec<(PathBuf, CachedStat)>,
}

impl Layout {
    pub(super) fn new() -> Self {
        Self { mounts: File::open("/proc/self/mountinfo").ok(), roots: Vec::new(), folders: Vec::new() }
    }

    pub(super) fn add_root(&mut self, root: &Path) {
        self.roots.push((root.to_owned(), identity(root)));
    }

    /// Adds a folder whose entries matter. One that is missing cannot appear without a change to the folder above it.
    pub(super) fn add_folder(&mut self, folder: &Path) {
        self.folders.extend(Stamp::at(folder).map(|stamp| (folder.to_owned(), CachedStat::new(stamp))));
    }

    /// Whether all is as it was. After it has said no, it must not be asked again.
    pub(super) fn is_current(&self) -> bool {
        let is_quiet = |file| poll(&mut [PollFd::new(file, PollFlags::PRI)], Some(&Default::default())) == Ok(0);
        self.mounts.as_ref().is_some_and(is_quiet)
            && self.roots.iter().all(|(root, was)| identity(root) == *was)
            && self.folders.iter().all(|(folder, seen)| Stamp::at(folder).is_ok_and(|now| seen.proves_unchanged(&now)))
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
}
