//! Continuing the log of a session that has been read.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use rollbook_core::data::Data;
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::files;
use rollbook_core::log::{Log, Medium, Packed, Reader, compress, lock, undamaged};
use rollbook_core::os;

use crate::event::Snapshot;
use crate::{Digest, Trace};

impl Trace {
    /// Returns a writer that appends to this session's log on `medium`. The caller must already have truncated the
    /// medium to [`Trace::intact_bytes`].
    ///
    /// # Errors
    /// If the log is damaged, or the session is not in a log that may grow.
    pub fn continue_log(&self, medium: impl Medium + 'static) -> Result<Log> {
        let path = self.path();
        let Some(reader) = self.reader().filter(|reader| !reader.is_bundle()) else {
            return Err(Error::Unrecordable(format!("{} is not a log that can be continued", path.display())));
        };
        undamaged(path, self.flaws())?;
        if reader.head.map(|(seq, _)| seq) != self.records().last().map(|record| record.seq) {
            return Err(Error::Unrecordable(format!("{} can be continued only from its last event", path.display())));
        }
        Ok(Log::after(reader, medium))
    }

    /// Becomes the writer of the log at `path`. A torn tail is first saved beside the log, then cut off.
    pub(crate) fn reopen(path: &Path) -> Result<(Log, Self)> {
        let file = os::private_file().append(true).open(path).doing("open", path)?;
        lock(&file, path)?;
        let readable = File::open(path).doing("open", path)?;
        // While we waited for the lock, an import may have replaced the file with a longer log.
        let identity = |file: &File| os::identity_of_open(file).doing("read", path);
        if identity(&file)? != identity(&readable)? {
            return Self::reopen(path);
        }
        let data = Data::File(Arc::new(readable));
        let trace = Self::from_log(Reader::new(path, data.clone()))?;
        let log = trace.continue_log(file.try_clone().doing("open", path)?)?;
        let intact = trace.intact_bytes();
        let len = data.size().doing("read", path)?;
        if intact < len {
            let tail = data.read(intact, len - intact).doing("read", path)?;
            let aside = path.with_extension(format!("torn-{intact}-{:.8}", Digest::of(&tail)));
            files::replace(&aside, |file| file.write_all(&tail).doing("write", &aside))?;
            // On Windows, a file that is open for appending cannot be cut.
            let writable = File::options().write(true).open(path).doing("open", path)?;
            writable.set_len(intact).and_then(|()| writable.sync_data()).doing("repair", path)?;
        }
        Ok((log, trace))
    }

    /// Copies into `log` those of a snapshot's blobs that this session has. The snapshot's event must be appended next.
    ///
    /// # Errors
    /// If a blob is damaged, or a write fails.
    pub fn copy_snapshot(&self, snapshot: &Snapshot, log: &mut Log) -> Result<()> {
        let Some(reader) = self.reader() else { return Ok(()) };
        for name in snapshot.blobs().filter(|name| reader.blobs.holds(name.blob)) {
            let bytes = compress(&reader.blobs.read_named(name.blob, name.len)?).doing("compress", self.path())?;
            log.keep(&[Packed { name, bytes, shared: false }])?;
        }
        Ok(())
    }
}
