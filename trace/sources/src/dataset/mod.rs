//! What the formats share in which one file may hold millions of sessions.
//!
//! Such a file is gone through once, as a stream, when its sessions are listed. Each session becomes a file
//! [on demand](SourceFile::on_demand) that holds only where its bytes are. As in an archive, its path leads into the
//! large file: `runs.jsonl/row-17.json`. A file that holds just one session stands for itself.

mod document;
mod splitter;

use std::collections::HashSet;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rollbook_core::Digest;
use rollbook_core::data::Data;
use rollbook_core::error::{Error, IoContext, Result};

pub(crate) use self::document::{Document, checked};
pub(crate) use self::splitter::{Piece, Splitter};
use crate::file::SourceFile;
use crate::form;

/// The most that one file may unpack to. It goes to a temporary file.
const MAX_UNPACKED_BYTES: u64 = 1 << 40;
/// How many bad records of one file are named. The rest are counted.
const MAX_NAMED_FAULTS: usize = 10_000;
/// How much of a name goes into a session's id.
const MAX_LABEL_CHARS: usize = 60;

/// The text of a file, which can be read at any offset.
pub(crate) struct Text {
    pub(crate) data: Data,
    /// The temporary file that holds it, if it had to be unpacked.
    _spool: Option<Arc<Mutex<crate::archive::Spool>>>,
}

impl Text {
    /// The text of `file`. If that can be unpacked only in part, `faults` says so.
    pub(crate) fn of(file: &SourceFile, faults: &mut Faults<'_>) -> Result<Arc<Self>> {
        let form = file.form().without_records();
        if form.is_plain() {
            return Ok(Self { data: file.stored.clone(), _spool: None }.into());
        }
        let limit = form::unpack_limit(file.stored_bytes(), MAX_UNPACKED_BYTES);
        let mut content = UntilError { input: stream(file)?.take(limit + 1), error: None };
        let text = Self::keep(&mut content).doing("unpack", &file.path)?;
        if content.input.limit() == 0 {
            return Err(form::past_limit(limit, MAX_UNPACKED_BYTES)).doing("read", &file.path);
        }
        faults.stopped_by(content.error);
        Ok(text)
    }

    /// Copies `content` to a temporary file. All texts that are alive share one, since a folder may hold more files than
    /// a process may keep open.
    pub(crate) fn keep(content: impl Read) -> io::Result<Arc<Self>> {
        static SHARED: Mutex<Weak<Mutex<crate::archive::Spool>>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let spool = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&spool);
        drop(shared);
        let data = spool.lock().unwrap_or_else(PoisonError::into_inner).keep(content)?;
        Ok(Self { data, _spool: Some(spool) }.into())
    }

    pub(crate) fn splitter(&self) -> io::Result<Splitter<'static>> {
        Ok(Splitter::new(self.data.reader(0)?))
    }

    pub(crate) fn read(&self, piece: Piece) -> io::Result<Vec<u8>> {
        Ok(self.data.read(piece.offset, piece.len)?.into())
    }
}

/// Ends at the first error, and keeps that, so that what came before it can be used.
struct UntilError<R> {
    input: R,
    error: Option<io::Error>,
}

impl<R: Read> Read for UntilError<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).or_else(|error| {
            self.error = Some(error);
            Ok(0)
        })
    }
}

/// The text of `file` from its start, unpacked and in the layout that it was saved in.
pub(crate) fn stream(file: &SourceFile) -> Result<Box<dyn io::BufRead>> {
    file.form().without_records().content(&file.stored).doing("read", &file.path)
}

/// Whether the first `max_bytes` of the text of `file` hold any of `words`.
pub(crate) fn has_any_word(file: &SourceFile, words: &[&str], max_bytes: u64) -> Result<bool> {
    const BLOCK_BYTES: u64 = 64 << 10;
    let overlap = words.iter().map(|word| word.len()).max().unwrap_or(0);
    let mut input = stream(file)?.take(max_bytes.min(form::unpack_limit(file.stored_bytes(), MAX_UNPACKED_BYTES)));
    let mut block = Vec::new();
    loop {
        let is_last = !matches!(input.by_ref().take(BLOCK_BYTES).read_to_end(&mut block), Ok(1..));
        let is_found = words.iter().any(|word| crate::lines::mentions(&block, word));
        if is_found || is_last {
            return Ok(is_found);
        }
        block.drain(..block.len().saturating_sub(overlap));
    }
}

/// Reports the bad records of one file.
pub(crate) struct Faults<'a> {
    file: &'a SourceFile,
    errors: &'a mut Vec<Error>,
    count: usize,
}

impl<'a> Faults<'a> {
    pub(crate) fn new(file: &'a SourceFile, errors: &'a mut Vec<Error>) -> Self {
        Self { file, errors, count: 0 }
    }

    pub(crate) fn add(&mut self, line: u64, reason: String) {
        self.count += 1;
        if self.count <= MAX_NAMED_FAULTS {
            self.errors.push(Error::Invalid { path: self.file.path.clone(), line, reason });
        }
    }

    /// Reports the `error` that kept the file from being read to its end, if there was one.
    pub(crate) fn stopped_by(&mut self, error: Option<io::Error>) {
        self.count += usize::from(error.is_some());
        let path = &self.file.path;
        self.errors.extend(error.map(|cause| Error::Io { action: "read all of", path: path.clone(), cause }));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl Drop for Faults<'_> {
    fn drop(&mut self) {
        if self.count > MAX_NAMED_FAULTS {
            let reason = format!("{} more of its records are damaged", self.count - MAX_NAMED_FAULTS);
            self.errors.push(Error::Unsupported { path: self.file.path.clone(), reason });
        }
    }
}

/// The id of the session that `digest` tells from others. It quotes nothing of the session, since no export masks an id.
pub(crate) fn session_id(digest: Digest) -> String {
    format!("{digest:.12}")
}

/// The start of `text`, with only the characters that are safe in a file's name.
pub(crate) fn plain_name(text: &str) -> String {
    let plain = |it: char| if it.is_ascii_alphanumeric() || it == '_' { it } else { '-' };
    text.chars().take(MAX_LABEL_CHARS).map(plain).collect()
}

/// Gives ids to sessions that have none but their content. Two runs may be the same to the byte, and are still two.
#[derive(Default)]
pub(crate) struct ContentIds {
    taken: HashSet<Digest>,
    /// For content that has been seen more than once, the hash that its latest copy got.
    latest: std::collections::HashMap<Digest, Digest>,
}

impl ContentIds {
    /// The id for `json`, which is the same in any layout.
    pub(crate) fn next(&mut self, json: &[u8]) -> String {
        self.next_of(Digest::of(&rollbook_core::json::compact(json)))
    }

    /// The id for the content that has the hash `own`.
    pub(crate) fn next_of(&mut self, own: Digest) -> String {
        if self.taken.insert(own) {
            return session_id(own);
        }
        let latest = self.latest.entry(own).or_insert(own);
        *latest = Digest::of(latest.as_bytes());
        session_id(*latest)
    }
}
