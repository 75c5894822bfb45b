//! Finding the bytes that stop the plain text of a JSON string, a block at a time. Most of a session file is such text.

pub(super) const BLOCK_BYTES: usize = 32;

/// A bit for each quote, backslash and control character in the block at `from`; `None` past the end of `text`.
///
/// Bits past the end may be set too.
#[inline]
pub(super) fn stops(text: &[u8], from: usize) -> Option<u64> {
    let rest = text.get(from..)?;
    match rest.first_chunk() {
        Some(block) => Some(u64::from(stops_in(block))),
        None => last_stops(text, rest),
    }
}

fn last_stops(text: &[u8], rest: &[u8]) -> Option<u64> {
    if rest.is_empty() {
        return None;
    }
    if let Some(block) = text.last_chunk() {
        return Some(u64::from(stops_in(block) >> (BLOCK_BYTES - rest.len())));
    }
    let mut block = [0; BLOCK_BYTES];
    block[..rest.len()].copy_from_slice(rest);
    Some(u64::from(stops_in(&block)))
}

#[cfg(target_arch = "x86_64")]
#[inline]
#[allow(unsafe_code)]
fn stops_in(block: &[u8; BLOCK_BYTES]) -> u32 {
    use std::arch::x86_64::{
        _mm_cmpeq_epi8, _mm_loadu_si128, _mm_min_epu8, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
    };
    let half = |bytes: &[u8; 16]| {
        // SAFETY: every x86-64 processor has SSE2, and the load, which needs no alignment, is of these 16 bytes.
        unsafe {
            let bytes = _mm_loadu_si128(bytes.as_ptr().cast());
            let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
            let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
            let controls = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(0x1F)));
            _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quotes, backslashes), controls)) as u32
        }
    };
    let halves = block.as_chunks().0;
    half(&halves[0]) | half(&halves[1]) << 16
}

#[cfg(not(target_arch = "x86_64"))]
use self::stops_in_words as stops_in;

/// The same on any processor, eight bytes at a time.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline]
fn stops_in_words(block: &[u8; BLOCK_BYTES]) -> u32 {
    const EACH: u64 = u64::MAX / 0xFF;
    const LOW: u64 = EACH * 0x7F;
    // Sets the top bit of each byte that is not zero. No sum carries into the next byte.
    let nonzero = |word: u64| ((word & LOW) + LOW) | word;
    block.as_chunks().0.iter().rev().fold(0, |stops, bytes| {
        let word = u64::from_le_bytes(*bytes);
        let differs = |byte: u8| nonzero(word ^ (EACH * u64::from(byte)));
        let plain = differs(b'"') & differs(b'\\') & nonzero(word & (EACH * 0xE0));
        // The product has the eight top bits side by side in its last byte.
        stops << 8 | ((!plain & !LOW).wrapping_mul(0x0002_0408_1020_4081) >> 56) as u32
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_told_apart_at_every_place() {
        let is_stop = |byte: u8| byte < 0x20 || byte == b'"' || byte == b'\\';
        for around in [b'a', b'"', 0x00, 0xFF] {
            for (byte, at) in (0..=u8::MAX).flat_map(|byte| (0..BLOCK_BYTES).map(move |at| (byte, at))) {
                let mut block = [around; BLOCK_BYTES];
                block[at] = byte;
                let expected = block.iter().rev().fold(0, |bits, byte| bits << 1 | u32::from(is_stop(*byte)));
                assert_eq!([stops_in(&block), stops_in_words(&block)], [expected; 2], "{block:?}");
            }
        }
    }
}
