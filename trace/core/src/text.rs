//! Reading a file that a person wrote: settings, rules, a script, a list of patterns. How it was saved changes nothing.

use std::fs::File;
use std::io::{Error, ErrorKind, Read, Result};
use std::path::Path;

const MAX_BYTES: u64 = 64 << 20;

/// The text of the file at `path`, without a byte order mark, and with LF for every CRLF and CR.
///
/// # Errors
/// If it cannot be read, is too large, or is not UTF-8. The message does not name the file.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::other(format!("it is larger than {} MiB; check the path", MAX_BYTES >> 20)));
    }
    // UTF-16 with no mark passes for UTF-8, and only its NULs give it away.
    let start = bytes.utf8_chunks().next().and_then(|chunk| chunk.valid().split('\0').next()).unwrap_or_default();
    let text = start.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    if start.len() < bytes.len() {
        let problem = format!("line {} is not UTF-8 text; save the file as UTF-8", text.split('\n').count());
        return Err(Error::new(ErrorKind::InvalidData, problem));
    }
    Ok(text)
}
