//! The messages of requests that have no record of their own, because the transcript's lines already hold them.
//!
//! Neighbouring lines of the user, or of one reply, make one message: a *run*. A request names it by the SHA-256 of its
//! JSON, written compactly with sorted keys and without `cache_control`. Each start of a run has a hash too.

use std::ops::Range;

use rollbook_core::Payload;
use rollbook_core::json::{self, Object, Raw, quote};
use rollbook_core::payload::{Conversion, Span, View};
use sha2::{Digest as _, Sha256};

use crate::items::blocks;
use crate::lines::{self, Found, RawLine};

/// Each level is parsed anew, so a deeper block is not hashed, and its request is not rebuilt.
const MAX_DEPTH: usize = 64;
static JOINED: Conversion<fn(&[u8]) -> String> = Conversion(joined);

/// The start of a SHA-256.
pub(super) type MessageHash = u128;

pub(super) fn parse_hash(hex: &str) -> Option<MessageHash> {
    MessageHash::from_str_radix(hex.get(..32)?, 16).ok()
}

pub(super) struct Run {
    role: String,
    reply_id: Option<String>,
    file: u32,
    bytes: Range<u64>,
    content_bytes: usize,
    /// It has been given all but the end of the message.
    hasher: Sha256,
}

impl Run {
    /// The run that `message` starts, which is empty until it is extended.
    pub(super) fn new(line: RawLine<'_>, message: &Object<'_>) -> Option<Self> {
        let hasher = Sha256::new_with_prefix(r#"{"content":["#);
        let role = message.string("role")?;
        Some(Self {
            role,
            reply_id: message.string("id"),
            file: line.file,
            bytes: line.range(),
            content_bytes: 0,
            hasher,
        })
    }

    pub(super) fn takes(&self, message: &Object<'_>) -> bool {
        let is_same_reply = || self.reply_id.is_some() && message.str("id").as_deref() == self.reply_id.as_deref();
        message.str("role").is_some_and(|role| role == self.role) && (self.role == "user" || is_same_reply())
    }

    /// Adds the `content` on `line`, and returns the hash of the message so far.
    pub(super) fn extend(&mut self, line: RawLine<'_>, content: Raw<'_>) -> Option<MessageHash> {
        self.bytes.end = line.range().end;
        let mut is_hashed = true;
        for block in blocks(content) {
            if self.content_bytes > 0 {
                self.hasher.update(",");
            }
            self.content_bytes += block.len();
            is_hashed &= hash(&mut self.hasher, &block, 0).is_some();
        }
        let whole = self.hasher.clone().chain_update(format!(r#"],"role":{}}}"#, quote(&self.role))).finalize();
        Some(MessageHash::from_be_bytes(*whole.first_chunk()?)).filter(|_| is_hashed)
    }

    /// The message so far.
    pub(super) fn payload(&self) -> Payload {
        let view =
            View::Lines { conversion: &JOINED, content_bytes: self.content_bytes.try_into().unwrap_or(u32::MAX) };
        Payload::at(Span { file: self.file, offset: self.bytes.start, len: self.bytes.end - self.bytes.start, view })
    }
}

/// Strings and numbers are hashed as they stand, since the same program wrote them that made the hash.
fn hash(hasher: &mut Sha256, value: &str, depth: usize) -> Option<()> {
    let comma = |at: usize| if at == 0 { "" } else { "," };
    match value.as_bytes().first() {
        _ if depth > MAX_DEPTH => return None,
        Some(b'{') => {
            let object = Object::parse(value.as_bytes())?;
            let mut members: Vec<_> = object.members().filter(|(key, _)| *key != "cache_control").collect();
            members.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
            hasher.update("{");
            for (at, (key, member)) in members.into_iter().enumerate() {
                for part in [comma(at), &quote(key), ":"] {
                    hasher.update(part);
                }
                hash(hasher, member.get(), depth + 1)?;
            }
            hasher.update("}");
        }
        Some(b'[') => {
            hasher.update("[");
            for (at, element) in json::array(Raw::parse(value.as_bytes())?).into_iter().enumerate() {
                hasher.update(comma(at));
                hash(hasher, element.get(), depth + 1)?;
            }
            hasher.update("]");
        }
        _ => hasher.update(value),
    }
    Some(())
}

/// The message that the lines in `bytes` make.
fn joined(bytes: &[u8]) -> String {
    let mut role = String::new();
    let mut content = Vec::new();
    // Reading from memory cannot fail.
    _ = lines::each(bytes, 0, |_, found| {
        if let Found::Record(record) = found
            && matches!(record.str("type").as_deref(), Some("user" | "assistant"))
        {
            let message = record.object("message");
            role = message.string("role").unwrap_or_default();
            content.extend(message.get("content").into_iter().flat_map(blocks).map(String::from));
        }
        true
    });
    format!(r#"{{"role":{},"content":[{}]}}"#, quote(&role), content.join(","))
}
