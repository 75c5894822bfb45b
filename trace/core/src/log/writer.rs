//! Appending to a log.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::blob::{self, SHARED_BYTES};
use super::frame::{self, Envelope, Form, Kind, MAX_BYTES};
use super::{Batch, Medium, Packed, Published, Reader, Shared};
use crate::error::{Error, IoContext, Result};
use crate::event::{BlobName, Event, Record};
use crate::os;
use crate::{Digest, Payload, Seq, Timestamp, files};

/// The writer of one session's log.
///
/// An appended event is visible to readers at once, and durable after [`Log::sync`]. After any failed write the log
/// refuses all further ones, since it no longer knows what the disk holds.
pub struct Log {
    medium: Box<dyn Medium>,
    path: PathBuf,
    shared: Option<Shared>,
    stored: HashSet<Digest>,
    head: Option<(Seq, Digest)>,
    /// Frames on their way to the medium.
    buffer: Vec<u8>,
    unsynced: bool,
    failed: bool,
}

impl Log {
    /// Starts a log on an empty `medium`.
    pub fn new(medium: impl Medium + 'static) -> Self {
        Self {
            medium: Box::new(medium),
            path: PathBuf::from("the log"),
            shared: None,
            stored: HashSet::new(),
            head: None,
            buffer: frame::file_header(Form::Log).to_vec(),
            unsynced: false,
            failed: false,
        }
    }

    /// Continues after the last event that `reader` has read from `medium`. The caller has cut off what follows that
    /// event.
    pub fn after(reader: &Reader, medium: impl Medium + 'static) -> Self {
        let path = reader.path().to_owned();
        let stored = reader.blobs.index.keys().copied().collect();
        // What the last writer left unsynced must be durable before anything is built on it.
        Self { path, stored, head: reader.head, buffer: Vec::new(), unsynced: true, ..Self::new(medium) }
    }

    /// Starts a log in a new file that only its owner can read.
    ///
    /// # Errors
    /// If the file exists or cannot be made.
    pub fn create(path: &Path) -> Result<Self> {
        Self::create_then(path, &|| ())
    }

    /// Like [`Log::create`], and calls `created` as soon as the file exists, before the wait for the disk.
    pub fn create_then(path: &Path, created: &dyn Fn()) -> Result<Self> {
        let file = os::private_file().append(true).create_new(true).open(path).doing("create", path)?;
        created();
        lock(&file, path)?;
        files::sync_name(path)?;
        Ok(Self { path: path.to_owned(), ..Self::new(file) })
    }

    /// Keeps large blobs in the store that the log is in.
    pub fn sharing(self) -> Self {
        Self { shared: Shared::beside(&self.path), ..self }
    }

    /// The folder in which it keeps large blobs, if it is in a store.
    pub fn shared(&self) -> Option<&Shared> {
        self.shared.as_ref()
    }

    /// Sets the path by which errors name the log.
    pub fn with_path(self, path: &Path) -> Self {
        Self { path: path.to_owned(), ..self }
    }

    /// The sequence number that the next event will get.
    pub fn next_seq(&self) -> Seq {
        self.head.map_or(Seq(1), |(seq, _)| seq.next())
    }

    /// Leaves a gap, so that the next event gets `seq`. The first event is always 1, and numbers never go back.
    pub fn skip_to(&mut self, seq: Seq) {
        if let Some((last, _)) = &mut self.head {
            last.0 = last.0.max(seq.0.saturating_sub(1));
        }
    }

    /// Appends `event`, after whichever of its payloads the log does not have yet.
    ///
    /// # Errors
    /// If the write fails, or a payload is a handle to content that is not in this log.
    pub fn append(&mut self, time: Option<Timestamp>, mut event: Event) -> Result<Record> {
        self.check_usable()?;
        let mut collector_lock = None;
        let payloads = event.payloads_mut();
        let stored = |payload: &Payload| payload.digest().is_some_and(|digest| self.stored.contains(&digest));
        if payloads.iter().any(|payload| payload.bytes().is_none() && !stored(payload)) {
            return Err(Error::Unrecordable("an event names content that was not loaded".into()));
        }
        for payload in payloads {
            if let (Some(digest), Some(bytes)) = (payload.digest(), payload.bytes())
                && !self.stored.contains(&digest)
            {
                self.put_blob(digest, bytes, &mut collector_lock)?;
            }
        }
        let seq = self.next_seq();
        let envelope = Envelope { seq, prev: self.head.map(|(_, id)| id), time_ms: time, event: &event, end: true };
        let body = rmp_serde::to_vec_named(&envelope).map_err(|error| Error::Unrecordable(error.to_string()))?;
        check_size(body.len())?;
        frame::put(&mut self.buffer, Kind::Event, &[&body]);
        self.flush()?;
        let id = Digest::of(&body);
        self.head = Some((seq, id));
        Ok(Record { seq, time, id: Some(id), place: None, event })
    }

    /// Stores those of a snapshot's blobs that the log does not have yet. The snapshot's event must come next.
    ///
    /// # Errors
    /// If a write fails.
    pub fn keep(&mut self, blobs: &[Packed]) -> Result<()> {
        self.check_usable()?;
        let mut collector_lock = None;
        for blob in blobs {
            // The log may have the name of a shared blob whose file has since been lost.
            if blob.shared || !self.stored.contains(&blob.name.blob) {
                self.put_packed(blob, &mut collector_lock)?;
            }
        }
        // A collector must find the blobs' names in the log as soon as the lock is released.
        if collector_lock.is_some() { self.flush() } else { Ok(()) }
    }

    /// Like [`Log::keep`], for blobs that are in this log's [shared folder](Log::shared) already.
    ///
    /// # Errors
    /// If the write fails.
    pub fn keep_published(&mut self, published: Published) -> Result<()> {
        self.check_usable()?;
        for name in &published.names {
            frame::put(&mut self.buffer, Kind::SharedBlob, &[&blob::label(name.blob, name.len)]);
            self.stored.insert(name.blob);
        }
        // A collector must find the names in the log as soon as `published` lets it in.
        self.flush()
    }

    /// Stores `payload` now and drops its bytes, for an event that names more content than fits in memory.
    ///
    /// With `batch`, the content goes there, and only its name into the log.
    pub fn put(&mut self, payload: &mut Payload, batch: Option<&mut Batch>) -> Result<()> {
        if let (Some(digest), Some(bytes)) =
            (payload.digest().filter(|digest| !self.stored.contains(digest)), payload.bytes())
        {
            if let Some(batch) = batch {
                batch.publish(digest, bytes)?;
                frame::put(&mut self.buffer, Kind::SharedBlob, &[&blob::label(digest, payload.len())]);
                self.stored.insert(digest);
            } else {
                self.put_blob(digest, bytes, &mut None)?;
            }
        }
        payload.hold(None);
        if self.buffer.len() >= 1 << 20 { self.flush() } else { Ok(()) }
    }

    fn put_blob(&mut self, digest: Digest, plain: &[u8], collector_lock: &mut Option<File>) -> Result<()> {
        let len = plain.len() as u64;
        let bytes = blob::compress(plain).doing("compress for", &self.path)?;
        let packed = Packed { name: BlobName { blob: digest, len }, bytes, shared: len >= SHARED_BYTES };
        self.put_packed(&packed, collector_lock)
    }

    fn put_packed(&mut self, blob: &Packed, collector_lock: &mut Option<File>) -> Result<()> {
        let BlobName { blob: digest, len } = blob.name;
        let packed = &blob.bytes;
        let label = blob::label(digest, len);
        check_size((len as usize).max(label.len() + packed.len()))?;
        if let Some(shared) = self.shared.as_ref().filter(|_| blob.shared) {
            shared.publish(digest, len, packed, collector_lock)?;
            frame::put(&mut self.buffer, Kind::SharedBlob, &[&label]);
        } else if !self.stored.contains(&digest) {
            frame::put(&mut self.buffer, Kind::Blob, &[&label, packed]);
        }
        self.stored.insert(digest);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let written = self.medium.append(&self.buffer);
        self.buffer.clear();
        self.unsynced = true;
        self.failed = written.is_err();
        written.doing("append to", &self.path)
    }

    /// Makes every appended event durable.
    ///
    /// # Errors
    /// If the medium cannot promise that.
    pub fn sync(&mut self) -> Result<()> {
        self.check_usable()?;
        if !std::mem::take(&mut self.unsynced) {
            return Ok(());
        }
        let synced = self.medium.sync();
        self.failed = synced.is_err();
        synced.doing("sync", &self.path)
    }

    fn check_usable(&self) -> Result<()> {
        if self.failed {
            return Err(std::io::Error::other("an earlier write failed")).doing("append to", &self.path);
        }
        Ok(())
    }
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes as u64 > MAX_BYTES {
        return Err(Error::Unrecordable(format!("{bytes} bytes are more than the {MAX_BYTES} that a record may hold")));
    }
    Ok(())
}

/// Becomes the one writer of `file`, until it is closed or the process dies.
pub fn lock(file: &File, path: &Path) -> Result<()> {
    // A reader that asks whether there is a writer holds the lock for an instant, and so does a child between
    // fork and exec. Only a lock that outlasts these pauses is another writer's.
    for pause_ms in [0, 2, 10, 50, 200] {
        std::thread::sleep(Duration::from_millis(pause_ms));
        match os::try_lock(file, os::Lock::Exclusive) {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(cause)) => return Err(cause).doing("lock", path),
        }
    }
    let id = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Err(Error::Locked { id, path: path.to_owned() })
}
