//! Reading the content of payloads. Every payload that reaches the machine has been loaded.

use rollbook_core::event::Item;
use rollbook_core::{Content, Payload};

/// The content of a payload that has been loaded.
pub fn bytes(payload: &Payload) -> &[u8] {
    payload.bytes().map_or(&[], |bytes| bytes)
}

/// The content of a loaded payload as text.
pub fn text(payload: &Payload) -> std::borrow::Cow<'_, str> {
    // The strict check is several times faster, and nearly all output passes it.
    str::from_utf8(bytes(payload)).map_or_else(|_| String::from_utf8_lossy(bytes(payload)), Into::into)
}

/// The text, images and call that `item` holds.
pub fn content(item: &Item) -> Content {
    Content::parse(bytes(&item.json))
}
