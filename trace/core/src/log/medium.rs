//! What a log is written to.

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

/// Append-only storage for a log: a file, or in a simulation a medium that fails and loses unsynced bytes.
pub trait Medium: Send {
    /// Adds `bytes` at the end. After an error, any prefix of them may be there.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Returns once everything appended would survive a power cut.
    fn sync(&mut self) -> io::Result<()>;
}

impl Medium for File {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}

/// A log in memory. Clones share their bytes.
#[derive(Debug, Clone, Default)]
pub struct MemoryMedium(Arc<Mutex<Vec<u8>>>);

impl MemoryMedium {
    /// A copy of all that was appended.
    pub fn contents(&self) -> Vec<u8> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Medium for MemoryMedium {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend_from_slice(bytes);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }
}
