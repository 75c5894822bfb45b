//! Reads Git's index without running Git, which could start a program that the repository names.

use std::path::PathBuf;

/// The length of an object's name: SHA-1, or SHA-256.
const HASH_BYTES: [usize; 2] = [20, 32];

/// An entry starts with ten numbers of four bytes from `stat`. Only this one, the mode, is content.
const MODE: std::ops::Range<usize> = 24..28;
const STAT_BYTES: usize = 40;
const EXTENDED_FLAG: u16 = 0x4000;
/// These bits of the flags hold the length of the path, for any path that Linux can open.
const PATH_LENGTH: u16 = 0xfff;

#[derive(PartialEq)]
struct Staged<'a> {
    mode: &'a [u8],
    object_and_flags: &'a [u8],
    path: Vec<u8>,
}

/// Commands that only read, such as `git diff`, rewrite the index to bring its cached file times up to date.
#[cfg_attr(windows, allow(dead_code))]
pub(crate) fn stage_the_same(one: &[u8], other: &[u8]) -> bool {
    HASH_BYTES
        .into_iter()
        .any(|hash_bytes| staged(one, hash_bytes).is_some_and(|entries| Some(entries) == staged(other, hash_bytes)))
}

/// The files that Git tracks, by their paths from the top of the repository.
pub(crate) fn paths(index: &[u8]) -> Vec<PathBuf> {
    let entries = HASH_BYTES.into_iter().find_map(|hash_bytes| staged(index, hash_bytes));
    entries.into_iter().flatten().map(|entry| rollbook_core::os::name_from(entry.path).into()).collect()
}

/// `None` if `index` is not one in version 2, 3 or 4, with object names of this length.
fn staged(index: &[u8], hash_bytes: usize) -> Option<Vec<Staged<'_>>> {
    let (header, mut rest) = index.strip_prefix(b"DIRC")?.split_first_chunk::<8>()?;
    let version = u32::from_be_bytes(*header.first_chunk()?);
    let count = u32::from_be_bytes(*header.last_chunk()?);
    let mut entries = Vec::<Staged<'_>>::new();
    for _ in 0..count {
        let flags_at = STAT_BYTES + hash_bytes;
        let flags = u16::from_be_bytes(*rest.get(flags_at..)?.first_chunk()?);
        let flags_end = flags_at + if flags & EXTENDED_FLAG == 0 { 2 } else { 4 };
        let mut start = flags_end;
        let mut path = Vec::new();
        if version == 4 {
            let (dropped, length) = dropped_bytes(rest.get(start..)?)?;
            let previous = entries.last().map_or(&[][..], |entry| &entry.path);
            path.extend(&previous[..previous.len().checked_sub(dropped)?]);
            start += length;
        }
        let end = start + memchr::memchr(0, rest.get(start..)?)?;
        path.extend(&rest[start..end]);
        if usize::from(flags & PATH_LENGTH) != path.len() {
            return None;
        }
        entries.push(Staged { mode: &rest[MODE], object_and_flags: &rest[STAT_BYTES..flags_end], path });
        rest = rest.get(if version == 4 { end + 1 } else { (end + 1).next_multiple_of(8) }..)?;
    }
    Some(entries)
}

/// How much of the previous path an entry of version 4 drops, and in how many bytes it says so, seven bits to each.
fn dropped_bytes(bytes: &[u8]) -> Option<(usize, usize)> {
    let length = bytes.iter().take(4).position(|byte| byte & 0x80 == 0)? + 1;
    let mut digits = bytes[..length].iter().map(|byte| usize::from(byte & 0x7f));
    let first = digits.next()?;
    Some((digits.fold(first, |number, digit| ((number + 1) << 7) | digit), length))
}
