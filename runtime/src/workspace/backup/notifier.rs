//! Learns from the kernel that nothing has happened to some files, which saves a `stat` for each of them.
//!
//! It only ever saves work. Where it cannot tell, as on a system without inotify, it says that something may have.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};
use rustix::io::Errno;

/// A process that writes without a pause must not keep the reader going.
const MAX_EVENTS: usize = 20_000;

#[derive(Default)]
pub(super) struct Notifier {
    queue: Option<OwnedFd>,
    /// The folder of each watch, from the root.
    watches: BTreeMap<i32, PathBuf>,
    folders: BTreeSet<PathBuf>,
    /// Whether the watches cover all that matters.
    is_complete: bool,
}

impl Notifier {
    /// Whether nothing has happened, since this was last asked, to a watched folder or to a path that `matters`.
    pub(super) fn is_quiet(&mut self, matters: impl Fn(&Path) -> bool) -> bool {
        let Some(queue) = &self.queue else { return false };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = Reader::new(queue, &mut buffer);
        let mut is_quiet = self.is_complete;
        for _ in 0..MAX_EVENTS {
            let event = match events.next() {
                Ok(event) => event,
                Err(error) => return is_quiet && error == Errno::AGAIN,
            };
            // An event without a name is about a watched folder itself, or says that events were lost.
            let place = self.watches.get(&event.wd()).zip(event.file_name());
            let path = place.map(|(folder, name)| folder.join(OsStr::from_bytes(name.to_bytes())));
            is_quiet = is_quiet && path.is_some_and(|path| !self.folders.contains(&path) && !matters(&path));
        }
        false
    }

    /// Records that there is a file or folder which the watches may not cover.
    pub(super) fn invalidate(&mut self) {
        self.is_complete = false;
    }

    /// Watches these folders below `root`. Call it before their files are checked.
    pub(super) fn watch(&mut self, root: &Path, folders: BTreeSet<PathBuf>) {
        if self.queue.is_none() {
            self.queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let Some(queue) = &self.queue else { return };
        let reads = WatchFlags::ACCESS | WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE;
        let changes = (WatchFlags::ALL_EVENTS - reads) | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        let add =
            |folder: &PathBuf| Some((inotify::add_watch(queue, root.join(folder), changes).ok()?, folder.clone()));
        self.watches = folders.iter().filter_map(add).collect();
        self.is_complete = self.watches.len() == folders.len();
        self.folders = folders;
    }
}
