//! The other agent's files that a session was read from: reading them, and replacing their content for redaction.

use std::io::{self, BufRead};
use std::sync::Arc;

use rollbook_core::error::{IoContext, Result};

use crate::Trace;
use crate::event::Place;

impl Trace {
    /// Visits each line of each of [`Trace::files`], decompressed and without its line end. A log has no lines.
    ///
    /// # Errors
    /// If a file can no longer be read.
    pub fn visit_lines(&self, mut visit: impl FnMut(Place, &[u8])) -> Result<()> {
        for (number, file) in (0..).zip(self.source_files()) {
            for (line, bytes) in (1..).zip(file.content().doing("read", &file.path)?.split(b'\n')) {
                let bytes = bytes.doing("read", &file.path)?;
                visit(Place::new(number, line), bytes.strip_suffix(b"\r").unwrap_or(&bytes));
            }
        }
        Ok(())
    }

    /// Whether each of [`Trace::files`] is a file on this machine, and not part of an import, an archive or a stream.
    pub fn has_files_on_disk(&self) -> bool {
        self.source_files().iter().all(|file| file.is_on_disk())
    }

    /// The size of all of [`Trace::files`], wherever they are.
    pub fn bytes_of_files(&self) -> u64 {
        self.source_files().iter().map(|file| file.stored_bytes()).sum()
    }

    /// The content of each of [`Trace::files`] as its agent wrote it, in whatever form it was saved.
    pub fn original_contents(&self) -> impl Iterator<Item = io::Result<Box<dyn BufRead>>> {
        self.source_files().iter().map(|file| file.content())
    }

    /// Reads the session again from files with these `contents`, whose names are passed through `rename`. The result is
    /// marked as redacted, and so are its bundle and an import of that bundle.
    ///
    /// # Errors
    /// If the new contents no longer hold a session.
    pub fn with_redacted_originals(
        &self,
        contents: Vec<Vec<u8>>,
        mut rename: impl FnMut(&str) -> String,
    ) -> Result<Self> {
        let mut files = Vec::new();
        for (file, content) in self.source_files().iter().zip(contents) {
            files.push(Arc::new(file.with_content(rename(file.name()), content)?.marked(true)));
        }
        Self::derive(&self.session().id, files)
    }
}
