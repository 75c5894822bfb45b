//! Reading payloads as they are stored, without decoding, so that many can be compared cheaply.

use bytes::Bytes;

use crate::{Payload, Trace};

/// How much of another agent's file is read at once, and how much of that lies before the payload that was asked for.
const WINDOW_BYTES: u64 = 64 << 10;
const BEHIND_BYTES: u64 = 4 << 10;

/// Reads payloads without decoding them. It is fastest when they are asked for in the order of their events.
pub struct RawPayloadReader<'a> {
    trace: &'a Trace,
    /// The part that was read last: a file, an offset in it, and the bytes from there on.
    window: (u32, u64, Bytes),
}

impl Trace {
    /// A reader of its payloads as they are stored.
    pub fn raw_payloads(&self) -> RawPayloadReader<'_> {
        RawPayloadReader { trace: self, window: Default::default() }
    }
}

impl RawPayloadReader<'_> {
    /// For a payload in another agent's file, returns the JSON value that its content is derived from. For any other
    /// payload, returns its content. Payloads of one kind that are stored alike have the same content. `None` means that
    /// the payload cannot be read.
    pub fn get(&mut self, payload: &Payload) -> Option<Bytes> {
        let Some(span) = payload.span() else { return self.trace.read(payload).ok() };
        let within = |(file, start, bytes): &(u32, u64, Bytes)| {
            let from = usize::try_from(span.offset.checked_sub(*start)?).ok()?;
            let to = from.checked_add(usize::try_from(span.len).ok()?)?;
            (*file == span.file && to <= bytes.len()).then(|| bytes.slice(from..to))
        };
        within(&self.window).or_else(|| {
            let start = span.offset.saturating_sub(BEHIND_BYTES);
            let mut bytes = Vec::new();
            let file = self.trace.source_files().get(span.file as usize)?;
            file.read_up_to(start, WINDOW_BYTES.max(BEHIND_BYTES + span.len), &mut bytes).ok()?;
            self.window = (span.file, start, bytes.into());
            within(&self.window)
        })
    }
}
