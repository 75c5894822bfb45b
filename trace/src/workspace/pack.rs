//! Turning a snapshot's entries into blobs.
//!
//! A blob for each of 20,000 files would cost as many syncs, so small files are packed together. Their paths decide
//! where a pack ends. Two sessions in nearly the same tree therefore make nearly the same packs, and share them.
//!
//! A large file is cut into chunks where its content says, so a change stores only the chunks that it touches.

use std::io;

use fastcdc::v2020::FastCDC;
use rollbook_core::log::{MAX_BLOB_BYTES, Packed, SHARED_BYTES, compress};

use super::Entry;
use crate::Digest;
use crate::event::{BlobName, Part};

/// A pack ends after one path in this many, or at this size.
const USUAL_ENTRIES: u32 = 512;
const MAX_PACK_BYTES: usize = 1 << 20;
/// The first files of an incremental snapshot get a blob each, so that content that comes back is stored once.
const FILES_ALONE: usize = 32;
/// The next session is likely to start from the same files, so even small blobs of a whole snapshot are shared.
const WHOLE_SHARED_BYTES: u64 = 8 << 10;
/// The minimum, average and maximum size of a large file's chunks. Each is a shared blob, and so costs a sync.
const CHUNK_BYTES: (usize, usize, usize) = (128 << 10, 256 << 10, 1 << 20);
/// The last chunk of a file that has changed is cut again into these, since the next change is often an append.
const TAIL_CHUNK_BYTES: (usize, usize, usize) = (4 << 10, 16 << 10, 64 << 10);

/// Makes the parts of one snapshot. It touches no log, so it may work on another thread.
#[derive(Default)]
pub struct Packer {
    whole: bool,
    alone: usize,
    listing: Vec<u8>,
    content: Vec<u8>,
    parts: Vec<Part>,
    blobs: Vec<Packed>,
}

impl Packer {
    /// A `whole` snapshot lists every file. Any other lists only changes.
    pub fn new(whole: bool) -> Self {
        Self { whole, ..Self::default() }
    }

    /// Adds an entry, whose path must be new. `content` is the content that the entry's hash names, or else empty.
    ///
    /// # Errors
    /// If memory for compression runs out.
    pub fn add(&mut self, entry: &Entry, content: &[u8]) -> io::Result<()> {
        let one_of_few = !self.whole && !content.is_empty() && self.alone < FILES_ALONE;
        if one_of_few || content.len() as u64 >= SHARED_BYTES {
            self.alone += 1;
            let mut listing = Vec::new();
            entry.encode(&mut listing);
            return self.file_in_chunks(&listing, content);
        }
        entry.encode(&mut self.listing);
        self.content.extend_from_slice(content);
        let ends_pack = crc32fast::hash(entry.path.as_os_str().as_encoded_bytes()).is_multiple_of(USUAL_ENTRIES);
        if ends_pack || self.content.len() >= MAX_PACK_BYTES { self.end_pack() } else { Ok(()) }
    }

    /// Takes out the blobs so far that belong in the store's shared folder. The caller must store them.
    pub fn take_shared_blobs(&mut self) -> Vec<Packed> {
        self.blobs.extract_if(.., |blob| blob.shared).collect()
    }

    /// The parts for the event, and the blobs that they name and that were not taken out.
    ///
    /// # Errors
    /// As for [`Packer::add`].
    pub fn finish(mut self) -> io::Result<(Vec<Part>, Vec<Packed>)> {
        self.end_pack()?;
        Ok((self.parts, self.blobs))
    }

    fn end_pack(&mut self) -> io::Result<()> {
        let listing = std::mem::take(&mut self.listing);
        let content = std::mem::take(&mut self.content);
        if listing.is_empty() { Ok(()) } else { self.part(&listing, &content) }
    }

    fn file_in_chunks(&mut self, listing: &[u8], content: &[u8]) -> io::Result<()> {
        if content.len() as u64 > MAX_BLOB_BYTES {
            return Err(io::Error::other("a file is larger than 1 GiB; lower `snapshots.max_file_bytes`"));
        }
        let mut body = chunks(content, CHUNK_BYTES);
        let tail = body.pop_if(|_| !self.whole).unwrap_or_default();
        let mut names = Vec::new();
        for chunk in body {
            names.push(self.blob_shared_from(chunk, WHOLE_SHARED_BYTES)?);
        }
        let is_short = tail.len() <= TAIL_CHUNK_BYTES.2 && names.is_empty();
        for chunk in if is_short { vec![tail] } else { chunks(tail, TAIL_CHUNK_BYTES) } {
            names.push(self.blob(chunk)?);
        }
        let first = Part::new(self.blob(listing)?, names.first().copied());
        self.parts.push(first);
        self.parts.extend(names.into_iter().skip(1).map(|name| first.continued_with(name)));
        Ok(())
    }

    fn part(&mut self, listing: &[u8], content: &[u8]) -> io::Result<()> {
        let listing = self.blob(listing)?;
        let content = (!content.is_empty()).then(|| self.blob(content)).transpose()?;
        self.parts.push(Part::new(listing, content));
        Ok(())
    }

    fn blob(&mut self, plain: &[u8]) -> io::Result<BlobName> {
        self.blob_shared_from(plain, if self.whole { WHOLE_SHARED_BYTES } else { SHARED_BYTES })
    }

    fn blob_shared_from(&mut self, plain: &[u8], shared_bytes: u64) -> io::Result<BlobName> {
        let name = BlobName { blob: Digest::of(plain), len: plain.len() as u64 };
        self.blobs.push(Packed { name, bytes: compress(plain)?, shared: name.len >= shared_bytes });
        Ok(name)
    }
}

fn chunks(content: &[u8], (min, average, max): (usize, usize, usize)) -> Vec<&[u8]> {
    FastCDC::new(content, min, average, max).map(|chunk| &content[chunk.offset..][..chunk.length]).collect()
}
