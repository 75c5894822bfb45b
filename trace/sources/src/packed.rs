//! Another agent's files inside a log: a session's start, then one `FileStored` event for each file.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use rollbook_core::builder::SessionStart;
use rollbook_core::data::{Data, Pieces};
use rollbook_core::error::{IoContext, Result};
use rollbook_core::event::{Event, Gap, Record};
use rollbook_core::log::{Batch, Blobs, Log};
use rollbook_core::{Payload, build};

use crate::chunker::{self, Chunker};
use crate::document;
use crate::file::{self, SourceFile};
use crate::form::OneALine;
use crate::layout::Layout;

/// A smaller chunk stays in its log, since a file of its own would cost more than a second copy does.
const SHARED_CHUNK_BYTES: u64 = 8 << 10;
/// How many pieces of one import are kept unpacked. Payloads are read mostly in order, from a few files at a time.
const RECENT_PIECES: usize = 16;

/// Writes `files` to `log`. It has no times, so the same files always give the same bytes.
///
/// With `shared`, all but the smallest chunks go there.
pub fn pack_files(
    id: &str,
    agent: &str,
    files: &[Arc<SourceFile>],
    mut log: Log,
    mut shared: Option<&mut Batch>,
) -> Result<()> {
    log.append(None, SessionStart::new(id, agent, file::gaps(files)).into())?;
    for file in files {
        let mut chunker = Chunker::new(BufReader::with_capacity(64 << 10, file.bytes()?));
        let mut chunks = Vec::new();
        let mut stamps = Vec::new();
        let mut sizes = Vec::new();
        while let Some(piece) = chunker.next_chunk().doing("read", &file.path)? {
            let mut chunk = Payload::new(piece.bytes);
            let mut lifted = Payload::new(piece.stamps);
            let batch = shared.as_deref_mut().filter(|_| chunk.len() >= SHARED_CHUNK_BYTES);
            log.put(&mut chunk, batch)?;
            log.put(&mut lifted, None)?;
            chunks.push(chunk);
            stamps.push(lifted);
            sizes.push(piece.size);
        }
        log.append(None, build!(Event::FileStored { name: file.name.clone(), chunks, stamps, sizes }))?;
    }
    Ok(())
}

/// What the log of an import holds.
pub struct Packed {
    pub id: String,
    pub agent: String,
    pub files: Vec<Arc<SourceFile>>,
}

impl Packed {
    /// The files that `records` store, if they store any. None is read yet.
    pub fn of(records: &[Record], blobs: &Arc<Blobs>) -> Option<Self> {
        let mut packed = Self { id: String::new(), agent: String::new(), files: Vec::new() };
        let recent = Arc::default();
        let mut redacted = false;
        for record in records {
            match &record.event {
                Event::SessionStarted { id, agent, not_recorded, .. } => {
                    packed.id = id.clone();
                    packed.agent = agent.clone();
                    redacted = not_recorded.contains(&Gap::Redacted);
                }
                Event::FileStored { name, chunks, stamps, sizes, .. } => {
                    let mut end = 0_u64;
                    let piece = |(at, chunk): (usize, &Payload)| {
                        let start = end;
                        end = end.saturating_add(sizes.get(at).copied().unwrap_or(chunk.len()));
                        Piece { start, end, chunk: chunk.clone(), stamps: stamps.get(at).cloned().unwrap_or_default() }
                    };
                    let pieces = chunks.iter().enumerate().map(piece).collect();
                    let file = StoredFile { blobs: blobs.clone(), pieces, recent: Arc::clone(&recent) };
                    let file = SourceFile::new(name.into(), name.clone(), Data::Stored(Arc::new(file)));
                    packed.files.push(file.marked(redacted).into());
                }
                _ => return None,
            }
        }
        (!packed.files.is_empty()).then_some(packed)
    }
}

#[derive(Clone, PartialEq)]
struct Piece {
    start: u64,
    end: u64,
    chunk: Payload,
    stamps: Payload,
}

/// One file of an import, which can be read at any offset.
struct StoredFile {
    blobs: Arc<Blobs>,
    pieces: Vec<Piece>,
    recent: Arc<Mutex<VecDeque<(Piece, Bytes)>>>,
}

impl Pieces for StoredFile {
    fn size(&self) -> u64 {
        self.pieces.last().map_or(0, |piece| piece.end)
    }

    fn rest_of_piece(&self, offset: u64) -> io::Result<Bytes> {
        let Some(piece) = self.pieces.get(self.pieces.partition_point(|piece| piece.end <= offset)) else {
            return Ok(Bytes::new());
        };
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let known = recent.iter().position(|(known, _)| known == piece).and_then(|at| recent.remove(at));
        let bytes = known.map_or_else(|| self.unpack(piece), |(_, bytes)| Ok(bytes))?;
        recent.truncate(RECENT_PIECES - 1);
        recent.push_front((piece.clone(), bytes.clone()));
        Ok(bytes.slice((offset - piece.start) as usize..))
    }
}

impl StoredFile {
    fn unpack(&self, piece: &Piece) -> io::Result<Bytes> {
        let read = |payload| self.blobs.read(payload).map_err(io::Error::other);
        chunker::restamp(&read(&piece.chunk)?, &read(&piece.stamps)?)
            .filter(|whole| whole.len() as u64 == piece.end - piece.start)
            .map(Bytes::from)
            .ok_or_else(|| io::Error::other("a chunk of the import does not fit its stamps and size"))
    }
}

impl SourceFile {
    /// Its path below the folder that it was found in. That of an import may be anything.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same file under another name.
    pub fn named(&self, name: &str) -> Self {
        Self::new(self.path.clone(), name.into(), self.stored.clone()).marked(self.redacted)
    }

    /// Its bytes as they are stored, still compressed if they are.
    pub fn bytes(&self) -> Result<impl Read + use<>> {
        self.stored.reader(0).doing("read", &self.path)
    }

    /// Whether it has the start of `other`, all of it, or more. `None` if neither starts the other.
    ///
    /// An agent may compress a file that has been idle, and a person may save one in another form, so one that is
    /// not plain is compared by its records.
    pub fn compare(&self, other: &Self) -> Result<Option<Ordering>> {
        let paths = [self.path.as_path(), &other.path];
        let stored = compare([Box::new(self.bytes()?), Box::new(other.bytes()?)], paths)?;
        if stored.is_some() || (self.is_plain() && other.is_plain()) {
            return Ok(stored);
        }
        let contents = [self.content().doing("read", paths[0])?, other.content().doing("read", paths[1])?];
        // What cannot be unpacked is not known to be the same.
        Ok(compare(contents.map(|content| Box::new(OneALine::new(content)) as _), paths).unwrap_or(None))
    }
}

impl Layout {
    /// Like [`SourceFile::compare`], for two states of a document that its agent rewrites. They are compared by their
    /// lists of records. Where only the rest differs, such as a title, `file` counts as the later.
    pub fn compare_documents(&self, file: &SourceFile, other: &SourceFile) -> Option<Ordering> {
        self.list_only_grows.then_some(())?;
        let records = |file| self.split_document(document::load(file).ok()?.as_bytes());
        let [ours, theirs] = [records(file)?, records(other)?];
        let is_later = ours.len() > theirs.len() || (ours.len() == theirs.len() && ours[0] != theirs[0]);
        let order = if is_later { Ordering::Greater } else { ours.len().cmp(&theirs.len()) };
        ours.iter().zip(&theirs).skip(1).all(|(ours, theirs)| ours == theirs).then_some(order)
    }
}

fn compare(mut sides: [Box<dyn Read>; 2], paths: [&Path; 2]) -> Result<Option<Ordering>> {
    const BLOCK_BYTES: usize = 64 << 10;
    let mut blocks = [(); 2].map(|()| Vec::with_capacity(BLOCK_BYTES));
    loop {
        for ((side, block), path) in sides.iter_mut().zip(&mut blocks).zip(paths) {
            block.clear();
            side.take(BLOCK_BYTES as u64).read_to_end(block).doing("read", path)?;
        }
        let [first, second] = &blocks;
        let common = first.len().min(second.len());
        if first[..common] != second[..common] {
            return Ok(None);
        }
        if common < BLOCK_BYTES {
            return Ok(Some(first.len().cmp(&second.len())));
        }
    }
}
