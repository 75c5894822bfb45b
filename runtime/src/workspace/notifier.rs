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
/// Fewer files are checked faster than watches are set up and closed.
pub(super) const MIN_FILES_TO_WATCH: usize = 200;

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
        let Some(paths) = self.take_events() else { return false };
        self.is_complete && paths.iter().all(|path| !self.folders.contains(path) && !matters(path))
    }

    /// The paths to which something has happened since this was last asked. `None` if that is not known.
    pub(super) fn take_events(&mut self) -> Option<BTreeSet<PathBuf>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = Reader::new(self.queue.as_ref()?, &mut buffer);
        let mut paths = BTreeSet::new();
        let mut is_known = true;
        for _ in 0..MAX_EVENTS {
            let event = match events.next() {
                Ok(event) => event,
                Err(error) => return (is_known && error == Errno::AGAIN).then_some(paths),
            };
            match (self.watches.get(&event.wd()), event.file_name()) {
                (Some(folder), Some(name)) => _ = paths.insert(folder.join(OsStr::from_bytes(name.to_bytes()))),
                (Some(folder), None) => _ = paths.insert(folder.clone()),
                // An event of no watch says that events were lost.
                (None, _) => is_known = false,
            }
        }
        None
    }

    /// Records that there is a file or folder which the watches may not cover.
    pub(super) fn invalidate(&mut self) {
        self.is_complete = false;
    }

    /// Watches these folders below `root`. Call it before their files are checked.
    pub(super) fn watch(&mut self, root: &Path, folders: BTreeSet<PathBuf>) {
        self.watches.clear();
        self.is_complete = folders.iter().all(|folder| self.add_watch(root, folder).is_ok());
        self.folders = folders;
    }

    /// Watches one more folder below `root`, and says whether its changes will be seen.
    pub(super) fn add(&mut self, root: &Path, folder: &Path) -> bool {
        // A folder that is gone or closed cannot come back without an event in the folder above it.
        matches!(self.add_watch(root, folder), Ok(()) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS))
    }

    fn add_watch(&mut self, root: &Path, folder: &Path) -> Result<(), Errno> {
        let queue = match &mut self.queue {
            Some(queue) => queue,
            none => none.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
        };
        let reads = WatchFlags::ACCESS | WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE;
        let changes = (WatchFlags::ALL_EVENTS - reads) | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        self.watches.insert(inotify::add_watch(&*queue, root.join(folder), changes)?, folder.to_owned());
        Ok(())
    }
}
