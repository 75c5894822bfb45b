//! The bytes of the file header, of frames, and of an event's envelope.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::{Digest, FORMAT_VERSION, Seq, Timestamp};

const MAGIC: &[u8; 8] = b"ROLLBOOK";
/// Starts every frame, so that a reader can find the next one after damage.
pub(super) const MARK: [u8; 2] = [0xF7, 0xB0];
/// The size of the file's header, and of each frame's.
pub(super) const HEADER_BYTES: usize = 16;
/// No frame's body, and no blob's plain content, is larger.
pub const MAX_BYTES: u64 = 1 << 30;

/// Whether a file may still grow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Log = 0,
    Bundle = 1,
}

/// What a frame holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Event = 1,
    Blob = 2,
    SharedBlob = 3,
    End = 4,
}

/// A frame's header.
#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    /// `None` for a kind that this build does not know.
    pub(super) kind: Option<Kind>,
    pub(super) len: u32,
    pub(super) checksum: u32,
}

fn with_checksum(mut header: [u8; HEADER_BYTES]) -> [u8; HEADER_BYTES] {
    let checksum = crc32fast::hash(&header[..12]);
    header[12..].copy_from_slice(&checksum.to_le_bytes());
    header
}

pub(super) fn file_header(form: Form) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    header[..8].copy_from_slice(MAGIC);
    header[8..10].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    header[10] = form as u8;
    with_checksum(header)
}

/// The format version and form, or `None` if the header is damaged.
pub(super) fn parse_file_header(header: &[u8; HEADER_BYTES]) -> Option<(u16, Form)> {
    let form = if header[10] == Form::Bundle as u8 { Form::Bundle } else { Form::Log };
    (header.starts_with(MAGIC) && with_checksum(*header) == *header)
        .then(|| (u16::from_le_bytes([header[8], header[9]]), form))
}

/// Whether a file that starts with these bytes is a log or bundle, even one whose header is damaged or cut.
pub fn looks_like_log(start: &[u8]) -> bool {
    let first_frame = start.get(HEADER_BYTES..).and_then(<[u8]>::first_chunk).and_then(Header::parse);
    start.starts_with(MAGIC) || (!start.is_empty() && MAGIC.starts_with(start)) || first_frame.is_some()
}

/// Whether a file that starts with these bytes is a bundle, and not a log.
pub fn is_bundle(start: &[u8]) -> bool {
    start.first_chunk().and_then(parse_file_header).is_some_and(|(_, form)| form == Form::Bundle)
}

impl Header {
    pub(super) fn parse(bytes: &[u8; HEADER_BYTES]) -> Option<Self> {
        let word = |at: usize| u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
        let kind =
            [Kind::Event, Kind::Blob, Kind::SharedBlob, Kind::End].into_iter().find(|kind| *kind as u8 == bytes[2]);
        let whole = bytes.starts_with(&MARK) && with_checksum(*bytes) == *bytes && u64::from(word(4)) <= MAX_BYTES;
        whole.then(|| Self { kind, len: word(4), checksum: word(8) })
    }

    /// Recovers a header in which exactly one bit is wrong.
    pub(super) fn with_one_bit_corrected(bytes: &[u8; HEADER_BYTES]) -> Option<Self> {
        (0..HEADER_BYTES * 8).find_map(|bit| {
            let mut mended = *bytes;
            mended[bit / 8] ^= 1 << (bit % 8);
            Self::parse(&mended)
        })
    }
}

/// Appends a frame whose body is `parts`, which together are at most [`MAX_BYTES`].
pub(super) fn put(out: &mut Vec<u8>, kind: Kind, parts: &[&[u8]]) {
    let mut checksum = crc32fast::Hasher::new();
    parts.iter().for_each(|part| checksum.update(part));
    let len: usize = parts.iter().map(|part| part.len()).sum();
    let mut header = [0; HEADER_BYTES];
    header[..2].copy_from_slice(&MARK);
    header[2] = kind as u8;
    header[4..8].copy_from_slice(&(len as u32).to_le_bytes());
    header[8..12].copy_from_slice(&checksum.finalize().to_le_bytes());
    out.extend_from_slice(&with_checksum(header));
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// The body of an event's frame.
#[derive(Serialize, Deserialize)]
pub(super) struct Envelope<E> {
    pub(super) seq: Seq,
    pub(super) prev: Option<Digest>,
    pub(super) time_ms: Option<Timestamp>,
    pub(super) event: E,
    /// Always true. It keeps the last byte far from zero, so that damage cannot pass for the zeros of a power cut.
    #[serde(default)]
    pub(super) end: bool,
}

fn from_msgpack<T: for<'de> Deserialize<'de>>(body: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(body);
    deserializer.set_max_depth(64);
    T::deserialize(&mut deserializer)
}

impl Envelope<Event> {
    /// An event that this build cannot decode keeps its place in the chain, as [`Event::Unknown`].
    pub(super) fn decode(body: &[u8]) -> Result<Self, String> {
        from_msgpack(body).or_else(|error| {
            let Envelope::<BTreeMap<String, IgnoredAny>> { seq, prev, time_ms, event, end } =
                from_msgpack(body).map_err(|_| error.to_string())?;
            let kind = event.into_keys().next().ok_or("it holds no event")?;
            Ok(Self { seq, prev, time_ms, event: Event::Unknown { kind }, end })
        })
    }
}
