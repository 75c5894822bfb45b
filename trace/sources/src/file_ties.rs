//! Finding the [ties](Tie) of any file, from all of it or from its first bytes alone.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use rollbook_core::data::{Data, Pieces};
use rollbook_core::error::Result;
use rollbook_core::log::{Shared, looks_like_log};

use crate::agents::AGENTS;
use crate::archive::{self, Allowance, ArchiveKind, Spool};
use crate::file::SourceFile;
use crate::form::START_BYTES;
use crate::tie::Tie;

/// A file of this size costs hardly more to read whole than to open.
const SMALL_BYTES: u64 = 64 << 10;
const UUID_CHARS: usize = 36;
/// A log's first event has its own id, and perhaps that of the session that it was forked from.
const LOG_IDS: usize = 2;

/// The ties of a file that may be read whole. One that cannot be read has none, and is reported when its share is read.
pub fn ties_of_file(file: &SourceFile) -> Vec<Tie> {
    file.start().and_then(|start| ties(file, &start, true, &mut Nesting::default())).unwrap_or_default()
}

/// The ties of the file at `path`, which has `size` bytes and begins with `prefix`. `None` means that more is needed.
///
/// Where only all of a large file would tell, it is tied to all that it may belong with, or has
/// [`Tie::NeedsWholeFile`] if that could be any file.
pub fn ties_of_prefix(path: &Path, name: &str, size: u64, prefix: Bytes) -> Option<Vec<Tie>> {
    let prefix = Arc::new(Prefix { bytes: prefix, size, was_exceeded: AtomicBool::new(false) });
    let file = SourceFile::new(path.to_owned(), name.into(), Data::Stored(prefix.clone()));
    let start = file.start().unwrap_or_default();
    // Telling a file's form looks far into a pretty-printed document, and does well enough without.
    if prefix.was_exceeded.swap(false, Ordering::Relaxed) && (start.len() as u64) < START_BYTES {
        return None;
    }
    let ties = ties(&file, &start, size <= SMALL_BYTES, &mut Nesting::default()).unwrap_or_default();
    (!prefix.was_exceeded.load(Ordering::Relaxed)).then_some(ties)
}

/// The archives around a file.
#[derive(Default)]
struct Nesting {
    depth: usize,
    spool: Spool,
    allowance: Option<Allowance>,
}

fn ties(file: &SourceFile, start: &[u8], may_read_whole: bool, nesting: &mut Nesting) -> Result<Vec<Tie>> {
    if looks_like_log(&start[..start.len().min(64)]) {
        return Ok(ties_of_log(file, start));
    }
    if let Some(kind) = ArchiveKind::of(start) {
        if may_read_whole && nesting.depth < archive::MAX_NESTING {
            return Ok(ties_of_members(file, kind, nesting));
        }
        return Ok(ties_of_zipped_format(file).unwrap_or_else(|| vec![Tie::NeedsWholeFile]));
    }
    ties_in_a_format(file, start, may_read_whole)
}

/// The ties of a format that is itself a zip. It begins with its header, which claims all of the archive.
fn ties_of_zipped_format(file: &SourceFile) -> Option<Vec<Tie>> {
    let first = archive::start_of_first_member(file).filter(|_| !file.plain_name().ends_with(".zip"))?;
    let ties = ties_in_a_format(&first, &first.start().ok()?, false).ok()?;
    ties.contains(&Tie::Path(file.path.clone())).then_some(ties)
}

fn ties_in_a_format(file: &SourceFile, start: &[u8], may_read_whole: bool) -> Result<Vec<Tie>> {
    for reader in AGENTS.iter().filter_map(|agent| agent.reader.as_ref()) {
        let ties = (reader.candidates)().ties(file, start, may_read_whole)?;
        if !ties.is_empty() {
            return Ok(ties);
        }
    }
    Ok(Vec::new())
}

/// A log stands in for the stream of events that has its id, and one in a store keeps its large content beside it.
fn ties_of_log(log: &SourceFile, start: &[u8]) -> Vec<Tie> {
    let ids = start.windows(UUID_CHARS).filter(|text| text[8] == b'-' && uuid::Uuid::try_parse_ascii(text).is_ok());
    let mut ties = Tie::names(ids.take(LOG_IDS).map(|id| String::from_utf8(id.into()).ok()));
    if !rollbook_core::log::is_bundle(start) {
        let store = log.path.parent().and_then(Path::parent);
        ties.extend(store.map(|store| Tie::Opens(Shared::of_store(store).folder().to_owned())));
    }
    ties
}

fn ties_of_members(archive: &SourceFile, kind: ArchiveKind, nesting: &mut Nesting) -> Vec<Tie> {
    let allowance = nesting.allowance.get_or_insert_with(|| Allowance::of(archive));
    let (members, _) = archive::unpack(archive, kind, &mut nesting.spool, allowance);
    nesting.depth += 1;
    let of_member = |member: &SourceFile| member.start().and_then(|start| ties(member, &start, true, nesting));
    let found = members.iter().flat_map(of_member).flatten().collect();
    nesting.depth -= 1;
    found
}

/// The first bytes of a file. It notes whether a reader wanted more.
struct Prefix {
    bytes: Bytes,
    size: u64,
    was_exceeded: AtomicBool,
}

impl Pieces for Prefix {
    fn size(&self) -> u64 {
        self.size
    }

    fn rest_of_piece(&self, offset: u64) -> io::Result<Bytes> {
        if offset < self.bytes.len() as u64 {
            return Ok(self.bytes.slice(offset as usize..));
        }
        if offset >= self.size {
            return Ok(Bytes::new());
        }
        self.was_exceeded.store(true, Ordering::Relaxed);
        Err(io::Error::other("only the start of the file is here"))
    }
}
