//! Handles to the bodies that events carry.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::{self, value::MapAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Digest;
use crate::json::Raw;
use crate::role::Role;

/// Content up to this size stays inside its event, where it costs less than a hash and a frame.
const INLINE_BYTES: usize = 96;

/// A body that an event carries: a message, a tool's output, a piece of a request.
///
/// A payload made by [`Payload::new`] holds its bytes. One read from a file is a handle:
/// `Trace::read` fetches its bytes. Payloads are equal when their content is.
#[derive(Clone)]
pub struct Payload(Repr);

#[derive(Clone)]
enum Repr {
    Inline(Bytes),
    Blob(Arc<Blob>),
    Span(Span),
}

#[derive(Serialize, Deserialize)]
struct Blob {
    blob: Digest,
    len: u64,
    #[serde(skip)]
    bytes: Option<Bytes>,
}

/// A JSON value or some lines inside another agent's file, read in place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct Span {
    pub file: u32,
    pub offset: u64,
    pub len: u64,
    #[serde(skip)]
    pub view: View,
}

/// How the bytes of a [`Span`] become the payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum View {
    /// A Responses item, which the source's own code makes from what the agent stored.
    Item(&'static Conversion),
    /// The text of a JSON string or of a list of content parts.
    Text,
    /// What a tool printed, which the source's own code takes out of what the agent stored.
    Printed(&'static Conversion),
    /// The value, without the space between its tokens.
    Json,
    /// A message item, from a string or a list of blocks.
    Message(Role),
    /// A reasoning item, from a thinking block or a string.
    Reasoning,
    /// A call item, from a call's block.
    Call,
    /// A result item, from a string or a list of blocks. The call's id is a string elsewhere in the file.
    Output { id_at: u64, id_len: u16 },
    /// What the source's own code makes of some whole lines, which is about `content_bytes` long.
    Lines { conversion: &'static Conversion<fn(&[u8]) -> String>, content_bytes: u32 },
}

/// A function of one source, from a value in its files to the content of a payload.
#[derive(Debug)]
pub struct Conversion<F = fn(Raw<'_>) -> String>(pub F);

/// A file has only one source, so the spans of a file never differ by their conversions alone.
impl<F> PartialEq for Conversion<F> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<F> Eq for Conversion<F> {}

impl<F> std::hash::Hash for Conversion<F> {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

impl Payload {
    /// Names `bytes` by their content.
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        if bytes.len() <= INLINE_BYTES {
            return Self(Repr::Inline(bytes));
        }
        Self(Repr::Blob(Arc::new(Blob { blob: Digest::of(&bytes), len: bytes.len() as u64, bytes: Some(bytes) })))
    }

    /// The size in bytes. For another agent's file it is the size as stored there, escapes included.
    pub fn len(&self) -> u64 {
        match &self.0 {
            Repr::Inline(bytes) => bytes.len() as u64,
            Repr::Blob(blob) => blob.len,
            Repr::Span(Span { view: View::Lines { content_bytes, .. }, .. }) => u64::from(*content_bytes),
            Repr::Span(span) => span.len,
        }
    }

    /// Whether there is no content.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The content, if this payload holds it.
    pub fn bytes(&self) -> Option<&Bytes> {
        match &self.0 {
            Repr::Inline(bytes) => Some(bytes),
            Repr::Blob(blob) => blob.bytes.as_ref(),
            Repr::Span(_) => None,
        }
    }

    /// The content that it holds, as text.
    pub fn held_text(&self) -> String {
        String::from_utf8_lossy(self.bytes().map_or(&[], |bytes| bytes)).into_owned()
    }

    pub fn at(span: Span) -> Self {
        Self(Repr::Span(span))
    }

    pub fn span(&self) -> Option<Span> {
        if let Repr::Span(span) = self.0 { Some(span) } else { None }
    }

    /// The name of the blob that holds the content, unless it is inline or in a foreign file.
    pub fn digest(&self) -> Option<Digest> {
        if let Repr::Blob(blob) = &self.0 { Some(blob.blob) } else { None }
    }

    /// Replaces the bytes that a blob's handle holds. The caller has checked them against the name.
    pub fn hold(&mut self, bytes: Option<Bytes>) {
        if let Repr::Blob(blob) = &mut self.0 {
            *blob = Arc::new(Blob { bytes, ..**blob });
        }
    }

    fn identity(&self) -> (Option<&[u8]>, Option<Span>) {
        match &self.0 {
            Repr::Inline(bytes) => (Some(bytes), None),
            Repr::Blob(blob) => (Some(&blob.blob.0), None),
            Repr::Span(span) => (None, Some(*span)),
        }
    }
}

impl Default for Payload {
    fn default() -> Self {
        Self(Repr::Inline(Bytes::new()))
    }
}

impl From<&str> for Payload {
    fn from(text: &str) -> Self {
        Self::new(text.to_owned())
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.identity() == other.identity()
    }
}

impl Eq for Payload {}

impl std::hash::Hash for Payload {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Inline(bytes) => String::from_utf8_lossy(bytes).fmt(f),
            Repr::Blob(blob) => write!(f, "<{} bytes, {:?}>", blob.len, blob.blob),
            Repr::Span(span) => span.fmt(f),
        }
    }
}

impl Serialize for Payload {
    /// In JSON, content that is at hand is written as text, for people and scripts to read.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let (true, Some(bytes)) = (serializer.is_human_readable(), self.bytes()) {
            return serializer.serialize_str(&String::from_utf8_lossy(bytes));
        }
        match &self.0 {
            Repr::Inline(bytes) => serializer.serialize_bytes(bytes),
            Repr::Blob(blob) => blob.serialize(serializer),
            Repr::Span(span) => span.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Payload;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("bytes, or the name and length of a blob")
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Payload, E> {
                Ok(Payload::new(bytes.to_vec()))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Payload, E> {
                Ok(text.into())
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Payload, A::Error> {
                Blob::deserialize(MapAccessDeserializer::new(map)).map(|blob| Payload(Repr::Blob(Arc::new(blob))))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// Cuts `bytes` where their content says, so that content repeated at any offset gives the same pieces.
pub(crate) fn chunked(bytes: &Bytes) -> Vec<Payload> {
    let (min, average, max) = CHUNK_BYTES;
    fastcdc::v2020::FastCDC::new(bytes, min, average, max)
        .map(|chunk| Payload::new(bytes.slice(chunk.offset..chunk.offset + chunk.length)))
        .collect()
}

/// The minimum, average and maximum size of a content-defined chunk.
pub(crate) const CHUNK_BYTES: (usize, usize, usize) = (1 << 10, 4 << 10, 32 << 10);
