//! What the table needs to know of the binary data in a request: documents and signatures.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;

/// Whether `data` is base64 for a file that starts and ends as a PDF does.
pub(super) fn is_pdf(data: &str) -> bool {
    // Readers look for the header within the first kilobyte.
    const HEADER_BYTES: usize = 1024;
    let Ok(bytes) = STANDARD.decode(data) else { return false };
    let ending = memmem::rfind(&bytes, b"startxref").map(|at| &bytes[at..]);
    memmem::find(&bytes[..bytes.len().min(HEADER_BYTES)], b"%PDF-").is_some()
        && ending.is_some_and(|ending| memmem::find(ending, b"%%EOF").is_some())
}

/// Whether `signature` is only the start of one of Anthropic's.
///
/// Those are protocol buffers in base64, whose first field gives its own length. A signature in any other form is not
/// judged.
pub fn is_cut_signature(signature: &str) -> bool {
    const FIRST_FIELD: u8 = 0x12;
    let start = signature.get(..4).and_then(|start| STANDARD.decode(start).ok());
    let Some(&[FIRST_FIELD, low @ 0x80..=0xFF, high @ 0..=0x7F]) = start.as_deref() else { return false };
    let length = usize::from(low & 0x7F) | usize::from(high) << 7;
    signature.len() / 4 * 3 < 3 + length
}
