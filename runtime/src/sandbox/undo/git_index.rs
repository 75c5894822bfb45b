//! Whether two versions of Git's index stage the same content.
//!
//! Commands that only read, such as `git diff`, rewrite the index to bring its cached file times up to date.

/// The length of an object's name: SHA-1, or SHA-256.
const HASH_BYTES: [usize; 2] = [20, 32];

/// An entry starts with ten numbers of four bytes from `stat`. Only this one, the mode, is content.
const MODE: std::ops::Range<usize> = 24..28;
const STAT_BYTES: usize = 40;
const EXTENDED_FLAG: u8 = 0x40;

pub(super) fn stage_the_same(one: &[u8], other: &[u8]) -> bool {
    HASH_BYTES
        .into_iter()
        .any(|hash_bytes| staged(one, hash_bytes).is_some_and(|entries| Some(entries) == staged(other, hash_bytes)))
}

/// Each entry's mode, and its object, flags and path. `None` if `index` is not one, in version 2, 3 or 4.
fn staged(index: &[u8], hash_bytes: usize) -> Option<Vec<(&[u8], &[u8])>> {
    let (header, mut rest) = index.strip_prefix(b"DIRC")?.split_first_chunk::<8>()?;
    let version = u32::from_be_bytes(*header.first_chunk()?);
    let count = u32::from_be_bytes(*header.last_chunk()?);
    let mut entries = Vec::new();
    for _ in 0..count {
        let flags = STAT_BYTES + hash_bytes;
        let mut path = flags + if rest.get(flags)? & EXTENDED_FLAG == 0 { 2 } else { 4 };
        if version == 4 {
            // How much of the previous path is dropped, seven bits to a byte.
            path += rest.get(path..)?.iter().position(|byte| byte & 0x80 == 0)? + 1;
        }
        let end = path + memchr::memchr(0, rest.get(path..)?)?;
        entries.push((&rest[MODE], &rest[STAT_BYTES..end]));
        rest = rest.get(if version == 4 { end + 1 } else { (end + 1).next_multiple_of(8) }..)?;
    }
    Some(entries)
}
