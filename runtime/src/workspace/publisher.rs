//! Stores a large snapshot's blobs while its scan goes on, so that they neither pile up in memory nor hold up the log.

use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use rollbook_core::log::{Packed, Published, Shared};

/// How many blobs may wait for the disk before the scan does too.
const MAX_WAITING: usize = 4;

pub(super) struct Publisher {
    blobs: SyncSender<Packed>,
    thread: JoinHandle<io::Result<Published>>,
}

impl Publisher {
    pub(super) fn start(shared: Shared) -> io::Result<Self> {
        let (blobs, waiting) = mpsc::sync_channel(MAX_WAITING);
        let thread = thread::Builder::new().name("rollbook-publish".into()).spawn(move || {
            let mut published = Published::new(shared);
            waiting.iter().try_for_each(|blob| published.add(&blob)).map_err(io::Error::other)?;
            Ok(published)
        })?;
        Ok(Self { blobs, thread })
    }

    /// A failure is reported by [`finish`](Self::finish).
    pub(super) fn add(&self, blob: Packed) {
        _ = self.blobs.send(blob);
    }

    /// Waits until every blob is durable.
    pub(super) fn finish(self) -> io::Result<Published> {
        drop(self.blobs);
        self.thread.join().map_err(|_| io::Error::other("its thread crashed"))?
    }
}
