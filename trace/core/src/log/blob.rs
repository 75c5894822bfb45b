//! Blobs: content named by its hash and compressed, kept in a log's own frames or in a store's shared folder.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use bytes::Bytes;

use super::Shared;
use super::frame::MAX_BYTES;
use crate::data::Data;
use crate::error::{Error, IoContext, Result};
use crate::event::BlobName;
use crate::{Digest, Payload};

/// In a store, content of this size or more is shared across sessions.
pub const SHARED_BYTES: u64 = 256 << 10;
/// A blob frame's body starts with the content's hash and plain length.
pub(super) const LABEL_BYTES: usize = 40;

pub(super) fn label(digest: Digest, len: u64) -> [u8; LABEL_BYTES] {
    let mut label = [0; LABEL_BYTES];
    label[..32].copy_from_slice(&digest.0);
    label[32..].copy_from_slice(&len.to_le_bytes());
    label
}

pub(super) fn parse_label(body: &[u8]) -> Option<(Digest, u64)> {
    let (digest, rest) = body.split_first_chunk()?;
    Some((Digest(*digest), u64::from_le_bytes(*rest.first_chunk()?)))
}

thread_local! {
    // Setting up a zstd context costs more than a small blob does.
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

pub fn compress(plain: &[u8]) -> io::Result<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(plain))
}

/// Decompresses a blob. Returns `None` unless the content has this hash and length.
pub(super) fn unpack(packed: &[u8], digest: Digest, len: u64) -> Option<Bytes> {
    let capacity = usize::try_from(len).ok().filter(|_| len <= MAX_BYTES)?;
    let plain = DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(packed, capacity)).ok()?;
    (plain.len() == capacity && Digest::of(&plain) == digest).then(|| plain.into())
}

/// Where a blob's compressed bytes are.
#[derive(Debug, Clone, Copy)]
pub(super) enum Location {
    Frame { offset: u64, len: u64 },
    Shared,
}

/// The blobs of one log.
#[derive(Clone)]
pub struct Blobs {
    pub(super) path: PathBuf,
    pub(super) data: Data,
    pub(super) index: HashMap<Digest, Location>,
}

impl Blobs {
    pub fn holds(&self, digest: Digest) -> bool {
        self.index.contains_key(&digest)
    }

    /// The content of `payload`, checked against its name.
    pub fn read(&self, payload: &Payload) -> Result<Bytes> {
        match (payload.bytes(), payload.digest()) {
            (Some(bytes), _) => Ok(bytes.clone()),
            (None, Some(digest)) => self.read_named(digest, payload.len()),
            (None, None) => Err(self.missing("it belongs to another session's files".into())),
        }
    }

    pub fn read_named(&self, digest: Digest, len: u64) -> Result<Bytes> {
        unpack(&self.packed(digest)?, digest, len).ok_or_else(|| self.hash_mismatch(digest))
    }

    pub(super) fn packed(&self, digest: Digest) -> Result<Bytes> {
        match self.index.get(&digest) {
            Some(Location::Frame { offset, len }) => self.data.read(*offset, *len).doing("read", &self.path),
            Some(Location::Shared) => {
                let path = Shared::beside(&self.path).map(|shared| shared.path(digest)).unwrap_or_default();
                let unreadable =
                    |cause| self.missing(format!("cannot read the shared blob {}: {cause}", path.display()));
                std::fs::read(&path).map(Bytes::from).map_err(unreadable)
            }
            None => Err(self.missing(format!("blob {digest:.12} is in no intact frame"))),
        }
    }

    pub(super) fn hash_mismatch(&self, digest: Digest) -> Error {
        self.missing(format!("blob {digest:.12} does not match its hash"))
    }

    fn missing(&self, reason: String) -> Error {
        Error::MissingContent { path: self.path.clone(), reason }
    }
}

/// A compressed blob on its way to [`Log::keep`](super::Log::keep).
pub struct Packed {
    pub name: BlobName,
    pub bytes: Vec<u8>,
    pub shared: bool,
}
