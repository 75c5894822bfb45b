//! Bytes that can be read at any offset, wherever they are kept.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

use crate::os;

static BYTES_READ: AtomicU64 = AtomicU64::new(0);

/// How many bytes this process has read from files through a [`DataReader`]. It tells how far a long read has come.
pub fn bytes_read() -> u64 {
    BYTES_READ.load(Ordering::Relaxed)
}

/// A file that is kept in pieces.
pub trait Pieces: Send + Sync {
    /// The size of the whole file.
    fn size(&self) -> u64;

    /// Some of the bytes from `offset` on; none at the end.
    fn rest_of_piece(&self, offset: u64) -> io::Result<Bytes>;
}

#[derive(Clone)]
pub enum Data {
    /// An open file, which may grow.
    File(Arc<File>),
    /// A file that is opened for each use, since a folder may hold more files than a process may keep open.
    Path(PathBuf),
    /// Part of a file.
    Part {
        file: Arc<File>,
        start: u64,
        len: u64,
    },
    Memory(Bytes),
    /// A file that was imported.
    Stored(Arc<dyn Pieces>),
}

impl Data {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(|file| Self::File(Arc::new(file)))
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(match self {
            Self::File(file) => file.metadata()?.len(),
            Self::Path(path) => path.metadata()?.len(),
            Self::Part { len, .. } => *len,
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Stored(file) => file.size(),
        })
    }

    /// Exactly `len` bytes from `offset`.
    pub fn read(&self, offset: u64, len: u64) -> io::Result<Bytes> {
        let mut bytes = vec![0; usize::try_from(len).map_err(io::Error::other)?];
        self.reader(offset)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    /// Reads on from `offset`.
    pub fn reader(&self, offset: u64) -> io::Result<DataReader> {
        let data = if let Self::Path(path) = self { Self::open(path)? } else { self.clone() };
        Ok(DataReader { data, offset })
    }

    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let skip = |bytes: &[u8], count: u64, buffer: &mut [u8]| {
            usize::try_from(count).ok().and_then(|count| bytes.get(count..)).unwrap_or_default().read(buffer)
        };
        match self {
            Self::File(file) => os::read_at(file, buffer, offset),
            Self::Path(path) => os::read_at(&File::open(path)?, buffer, offset),
            Self::Part { file, start, len } => {
                let count = len.saturating_sub(offset).min(buffer.len() as u64) as usize;
                os::read_at(file, &mut buffer[..count], start + offset.min(*len))
            }
            Self::Memory(bytes) => skip(bytes, offset, buffer),
            Self::Stored(file) => skip(&file.rest_of_piece(offset)?, 0, buffer),
        }
    }
}

pub struct DataReader {
    data: Data,
    offset: u64,
}

impl Read for DataReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.data.read_some(self.offset, buffer)?;
        self.offset += count as u64;
        if matches!(self.data, Data::File(_) | Data::Part { .. }) {
            BYTES_READ.fetch_add(count as u64, Ordering::Relaxed);
        }
        Ok(count)
    }
}

impl Seek for DataReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(by) => self.offset.checked_add_signed(by),
            SeekFrom::End(by) => self.data.size()?.checked_add_signed(by),
        };
        self.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}
