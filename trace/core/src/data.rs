//! Bytes that can be read at any offset, wherever they are kept.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::os;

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
        Ok(count)
    }
}
