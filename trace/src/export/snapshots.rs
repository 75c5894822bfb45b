//! Carrying a session's workspace files into a rewritten copy of it.

use crate::error::{IoContext, Result};
use crate::event::Snapshot;
use crate::log::compress;
use crate::workspace::Packed;
use crate::{Log, Trace};

impl Log {
    /// Stores the files of one of the snapshots of `source`, as far as it has them. The snapshot's event must come
    /// next.
    ///
    /// # Errors
    /// If they are damaged, or a write fails.
    pub fn copy_snapshot(&mut self, source: &Trace, snapshot: &Snapshot) -> Result<()> {
        let Some(reader) = source.reader() else { return Ok(()) };
        for name in snapshot.blobs().filter(|name| reader.blobs.holds(name.blob)) {
            let bytes = compress(&reader.blobs.read_named(name.blob, name.len)?).doing("compress", source.path())?;
            self.keep(&[Packed { name, bytes, shared: false }])?;
        }
        Ok(())
    }
}
