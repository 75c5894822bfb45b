//! A shard of payloads, once it is unpacked. Each entry is the length of its id (2 bytes), the length of its body
//! (8 bytes), the id and the body.

use std::ops::Range;
use std::path::Path;

const HEADER_BYTES: usize = 2 + 8;

/// The number of the shard at `path`, if that is one.
pub(in crate::codex) fn number(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_suffix(".zst")?.parse().ok()
}

/// Where the id and the body of each whole entry are.
pub(in crate::codex) fn entries(shard: &[u8]) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let entry_at = |at: usize| {
        let (id_len, rest) = shard.get(at..)?.split_first_chunk()?;
        let body_len = usize::try_from(u64::from_le_bytes(*rest.first_chunk()?)).ok()?;
        let body = at + HEADER_BYTES + usize::from(u16::from_le_bytes(*id_len));
        let end = body.checked_add(body_len).filter(|end| *end <= shard.len())?;
        Some((at + HEADER_BYTES..body, body..end))
    };
    std::iter::successors(entry_at(0), move |(_, body)| entry_at(body.end))
}

pub(in crate::codex) fn entry(id: &[u8], body: &[u8]) -> Vec<u8> {
    [&(id.len() as u16).to_le_bytes()[..], &(body.len() as u64).to_le_bytes(), id, body].concat()
}
