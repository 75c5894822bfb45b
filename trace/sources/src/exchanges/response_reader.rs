//! Reading the body of a response as it arrives.

use rollbook_core::InferenceId;
use rollbook_core::event::{Ending, Response};
use rollbook_core::wire::{Decoder, Wire};

/// Decodes a response, which may turn out to be a stream or one document.
pub struct ResponseReader {
    pub wire: Wire,
    pub decoder: Decoder,
    /// The body so far, until it is known to be a stream.
    document: Option<Vec<u8>>,
}

impl ResponseReader {
    pub fn new(wire: Wire, inference: InferenceId, status: Option<u16>) -> Box<Self> {
        let document = status.is_some_and(|status| (200..300).contains(&status)).then(Vec::new);
        Self { wire, decoder: Decoder::new(wire, inference, status), document }.into()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let Some(document) = &mut self.document else { return self.decoder.push(bytes, &mut |_| {}) };
        document.extend_from_slice(bytes);
        if let Some(start) =
            self.document.take_if(|it| it.trim_ascii_start().first().is_some_and(|it| !b"{[".contains(it)))
        {
            self.push(&start);
        }
    }

    pub fn finish(mut self, ending: &Ending) -> Response {
        if let Some(document) = self.document.take() {
            self.push(self.wire.events_of(&document).as_ref().map_or(&document, |events| events.as_bytes()));
        }
        self.decoder.finish(ending)
    }
}
