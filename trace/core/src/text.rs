//! Reading a file that a person wrote: settings, rules, a script, a list of patterns. How it was saved changes nothing.

use std::fs::File;
use std::io::{Error, ErrorKind, Read, Result};
use std::path::Path;

const MAX_BYTES: u64 = 64 << 20;

/// The text of the file at `path`, without a byte order mark, and with LF for every CRLF and CR.
///
/// # Errors
/// If it cannot be read, is too large, or is neither UTF-8 nor UTF-16 with a byte order mark. The message does not
/// name the file.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::other(format!("it is larger than {} MiB; check the path", MAX_BYTES >> 20)));
    }
    decode_text(&bytes)
}

/// Like [`read_text`], for a file's `bytes`.
///
/// # Errors
/// If they are neither UTF-8 nor UTF-16 with a byte order mark.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // The decoder gives U+FFFD for malformed bytes. No text has a NUL, which is how UTF-16 without a mark is refused.
    let is_not_text = |character| character == '\0' || (is_malformed && character == char::REPLACEMENT_CHARACTER);
    if let Some(at) = text.find(is_not_text) {
        let problem = format!("line {} is not UTF-8 text; save the file as UTF-8", text[..at].split('\n').count());
        return Err(Error::new(ErrorKind::InvalidData, problem));
    }
    Ok(text)
}
