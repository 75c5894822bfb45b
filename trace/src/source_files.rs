//! The other agent's files that a session was read from: reading them, and replacing their content for redaction.

use std::io::{self, BufRead};
use std::sync::Arc;

use rollbook_core::data::Data;
use rollbook_core::error::{IoContext, Result};
use rollbook_sources::SourceFile;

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

    /// The content of each of [`Trace::files`], decompressed if it is compressed.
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
        for (file, mut content) in self.source_files().iter().zip(contents) {
            if file.is_compressed() {
                content = zstd::encode_all(content.as_slice(), 0).doing("compress", &file.path)?;
            }
            let file = SourceFile::new(file.path.clone(), rename(file.name()), Data::Memory(content.into()));
            files.push(Arc::new(file.marked(true)));
        }
        Self::derive(&self.session().id, files)
    }
}
