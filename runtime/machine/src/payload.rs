//! The content of payloads that have been loaded, which all that reach the machine have.

use rollbook_core::Payload;

/// The content of a payload that has been loaded.
pub fn bytes(payload: &Payload) -> &[u8] {
    payload.bytes().map_or(&[], |bytes| bytes)
}

/// The same as text.
pub fn text(payload: &Payload) -> std::borrow::Cow<'_, str> {
    // The strict check is several times faster, and nearly all output passes it.
    str::from_utf8(bytes(payload)).map_or_else(|_| String::from_utf8_lossy(bytes(payload)), Into::into)
}
