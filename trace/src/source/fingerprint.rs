//! A hash of a file that costs one short read, and is the same for every copy of the file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::Digest;

const HASHED_BYTES: usize = 8 << 10;

/// The hash of the size and the first bytes of the regular file at `path`. Files that have the same one are in the same
/// [share](crate::SharePlanner).
pub fn file_fingerprint(path: &Path) -> Option<Digest> {
    // Opening a pipe or a device could wait for ever.
    let size = path.metadata().ok().filter(|it| it.is_file())?.len();
    let mut start = Vec::with_capacity(HASHED_BYTES);
    File::open(path).and_then(|file| file.take(HASHED_BYTES as u64).read_to_end(&mut start)).ok()?;
    Some(fingerprint(size, &start))
}

pub(super) fn fingerprint(size: u64, prefix: &[u8]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&size.to_le_bytes()).update(&prefix[..prefix.len().min(HASHED_BYTES)]);
    Digest::from(*hasher.finalize().as_bytes())
}
