//! A session with other content in its files or its events, as redaction makes it.

use std::io::{self, BufRead};
use std::sync::Arc;

use rollbook_core::data::Data;
use rollbook_core::error::{IoContext, Result};
use rollbook_sources::SourceFile;

use crate::Trace;
use crate::event::Record;

impl Trace {
    /// A session of these records in its place, which is in no log. Their payloads must hold their bytes.
    #[must_use]
    pub fn with_records(&self, records: Vec<Record>) -> Self {
        Self::new(self.path().to_owned(), records, Vec::new(), Vec::new())
    }

    /// The content of each of `Trace::files`, unpacked if it is compressed.
    pub fn original_contents(&self) -> impl Iterator<Item = io::Result<Box<dyn BufRead>>> {
        self.source_files().iter().map(|file| file.content())
    }

    /// The session in the same files with these `contents`, under the names that `rename` makes of theirs. It says that
    /// it was redacted, and so do its bundle and an import of that.
    ///
    /// # Errors
    /// If they no longer hold a session.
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
