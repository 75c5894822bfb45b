//! Cutting a session file so that what it shares with other files, or with itself, falls into equal chunks.
//!
//! Cuts follow the content, with two refinements. A long string, such as an image, gets chunks of its own, so each
//! repeat gives exactly the same ones. And *stamps*, the few values that agents rewrite when they copy a line into a
//! fork, are lifted out and kept beside the chunk. Neither reads JSON, and both are lossless for any bytes.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

const MIN_BYTES: usize = 16 << 10;
const USUAL_BYTES: usize = 64 << 10;
const MAX_BYTES: usize = 256 << 10;
/// A string of this size or more is cut out of its line.
const LONG_BYTES: usize = 16 << 10;
/// One cut depends on no more than this many bytes.
const WINDOW_BYTES: usize = MAX_BYTES + LONG_BYTES;
/// A longer line is searched for stamps in parts, so that it need not fit in memory.
const LINE_BYTES: u64 = 1 << 20;
const STAMP_BYTES: usize = 64;

static STAMP_KEYS: LazyLock<[Finder<'static>; 3]> =
    LazyLock::new(|| [r#""timestamp":"#, r#""ordinal":"#, r#""sessionId":"#].map(Finder::new));

/// A stretch of a file.
pub(crate) struct Chunk {
    /// Its bytes, less the stamps.
    pub(crate) bytes: Vec<u8>,
    /// The stamps, as [`restamp`] reads them.
    pub(crate) stamps: Vec<u8>,
    /// Its size in the file.
    pub(crate) size: u64,
}

pub(crate) struct Chunker<R> {
    input: R,
    line: Vec<u8>,
    /// What has been read and not yet cut, less its stamps.
    pending: Vec<u8>,
    /// How many bytes came before `pending`.
    passed: u64,
    /// Each stamp, with how many bytes of chunks come before it.
    stamps: VecDeque<(u64, Vec<u8>)>,
    in_long_string: bool,
}

impl<R: BufRead> Chunker<R> {
    pub(crate) fn new(input: R) -> Self {
        Self { input, line: Vec::new(), pending: Vec::new(), passed: 0, stamps: VecDeque::new(), in_long_string: false }
    }

    pub(crate) fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        while self.pending.len() < WINDOW_BYTES && self.read_line()? {}
        if self.pending.is_empty() {
            return Ok(None);
        }
        let len = self.next_cut();
        let chunk: Vec<u8> = self.pending.drain(..len).collect();
        let mut stamps = Vec::new();
        let mut size = len as u64;
        let mut last = self.passed;
        self.passed += len as u64;
        while let Some((at, stamp)) = self.stamps.pop_front_if(|(at, _)| *at <= self.passed) {
            stamps.extend(((at - last) as u32).to_le_bytes());
            stamps.push(stamp.len() as u8);
            stamps.extend(&stamp);
            size += stamp.len() as u64;
            last = at;
        }
        Ok(Some(Chunk { bytes: chunk, stamps, size }))
    }

    fn read_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        self.input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut self.line)?;
        let mut found: Vec<_> = STAMP_KEYS.iter().filter_map(|key| stamp_after(key, &self.line)).collect();
        found.sort_by_key(|stamp| stamp.start);
        let mut rest = 0;
        for stamp in found {
            if stamp.start > rest {
                self.pending.extend(&self.line[rest..stamp.start]);
                rest = stamp.end;
                self.stamps.push_back((self.passed + self.pending.len() as u64, self.line[stamp].to_vec()));
            }
        }
        self.pending.extend(&self.line[rest..]);
        Ok(!self.line.is_empty())
    }

    /// The length of the next chunk.
    fn next_cut(&mut self) -> usize {
        let window = &self.pending[..self.pending.len().min(WINDOW_BYTES)];
        if !self.in_long_string {
            let cut = by_content(window);
            match long_string(&window[..window.len().min(cut + LONG_BYTES)]) {
                None => return cut,
                Some(0) => {}
                Some(start) => return start.min(cut),
            }
        }
        // The closing quote goes with the string, so no chunk is empty.
        let end = string_ends(window).next().map(|at| at + 1);
        let cut = by_content(&window[..end.unwrap_or(window.len())]);
        self.in_long_string = Some(cut) != end;
        cut
    }
}

/// Where the value after the first `key` on `line` is, if it is short.
fn stamp_after(key: &Finder<'_>, line: &[u8]) -> Option<Range<usize>> {
    let start = key.find(line)? + key.needle().len();
    let len = memchr::memchr2(b',', b'}', &line[start..line.len().min(start + STAMP_BYTES)])?;
    Some(start..start + len)
}

fn by_content(bytes: &[u8]) -> usize {
    fastcdc::v2020::FastCDC::new(bytes, MIN_BYTES, USUAL_BYTES, MAX_BYTES).cut(0, bytes.len()).1
}

/// The line ends, and the quotes that no backslash comes before.
fn string_ends(bytes: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr2_iter(b'"', b'\n', bytes).filter(|at| bytes[*at] == b'\n' || !bytes[..*at].ends_with(b"\\"))
}

/// Where the first long string starts.
fn long_string(bytes: &[u8]) -> Option<usize> {
    let mut start = 0;
    for end in string_ends(bytes).chain([bytes.len()]) {
        if end - start >= LONG_BYTES {
            return Some(start);
        }
        start = end + 1;
    }
    None
}

/// Puts `stamps` back into `chunk`, or gives `None` if they do not fit it.
///
/// Each stamp is the count of the chunk's bytes since the last one (4 bytes), its length (1 byte), and itself.
pub(crate) fn restamp(mut chunk: &[u8], mut stamps: &[u8]) -> Option<Vec<u8>> {
    let mut whole = Vec::with_capacity(chunk.len() + stamps.len());
    while !stamps.is_empty() {
        let (gap, rest) = stamps.split_first_chunk()?;
        let (len, rest) = rest.split_first()?;
        let (before, stamp);
        (before, chunk) = chunk.split_at_checked(u32::from_le_bytes(*gap) as usize)?;
        (stamp, stamps) = rest.split_at_checked(usize::from(*len))?;
        whole.extend(before);
        whole.extend(stamp);
    }
    whole.extend(chunk);
    Some(whole)
}
