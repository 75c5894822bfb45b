//! What the proxy and the server read of a request before its JSON: Gemini's route, and a body's encoding.

#[path = "../../replay/src/http/coding.rs"]
mod coding;

use rollbook_core::wire::gemini::Route;

use self::coding::{KNOWN, Unpacker};
use super::{assert_json, choices};

const ROOM_BYTES: usize = 1 << 16;

/// The input is a request's target on one line, and then its body.
pub(super) fn request(input: &[u8]) -> bool {
    let (target, body) = input.split_at(memchr::memchr(b'\n', input).map_or(input.len(), |at| at + 1));
    let route = Route::parse(String::from_utf8_lossy(target).trim_end());
    if let Some(route) = &route {
        assert_eq!(Route::parse(&route.to_string()).as_ref(), Some(route));
        assert_json(&route.add_to(b"{}"));
        let _ = route.add_to(body);
    }
    let size = choices(input).usize(1..40);
    for encoding in KNOWN {
        let whole = unpacked(encoding, body, usize::MAX);
        assert!(whole.as_ref().is_none_or(|plain| plain.len() <= ROOM_BYTES));
        if let Some((whole, in_chunks)) = whole.zip(unpacked(encoding, body, size)) {
            // A decoder may hold back the end of a body that was cut short.
            assert!(whole.starts_with(&in_chunks) || in_chunks.starts_with(&whole), "{encoding} in chunks of {size}");
        }
    }
    route.is_some()
}

fn unpacked(encoding: &str, body: &[u8], chunk_bytes: usize) -> Option<Vec<u8>> {
    let mut unpacker = Unpacker::new(encoding, ROOM_BYTES)?;
    let parts: Option<Vec<_>> = body.chunks(chunk_bytes).map(|chunk| unpacker.push(chunk).ok()).collect();
    Some(parts?.concat())
}
