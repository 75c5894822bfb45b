//! The short form in which ids and prompts are held and compared.

use rollbook_core::Digest;

/// A `uuid`, a message's id or a prompt, in few bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key([u8; 16]);

impl Key {
    pub(super) fn of(text: &str) -> Self {
        Self(uuid::Uuid::try_parse(text).map_or_else(
            |_| Digest::of(text.as_bytes()).as_bytes().first_chunk().copied().unwrap_or_default(),
            uuid::Uuid::into_bytes,
        ))
    }
}
