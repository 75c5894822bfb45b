//! What the model was sent: the exact request where it was recorded, and otherwise its rebuilt conversation.

use bytes::Bytes;
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::wire::{self, Request};

use crate::{Inference, InferenceId, Payload, Trace};

/// The largest request that is read. A few bytes of a log can name one large blob any number of times.
const MAX_BYTES: u64 = 1 << 30;

/// The conversation of one request.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// Whether it comes from the request's own bytes. Otherwise it was rebuilt from the session's items.
    pub exact: bool,
    /// The conversation as Responses items, without a system prompt that was sent apart from it.
    pub input: Vec<Bytes>,
}

impl Trace {
    /// The conversation that `inference` carried.
    ///
    /// # Errors
    /// If some of its content is missing or damaged.
    pub fn sent(&self, inference: &Inference) -> Result<Sent> {
        if let Some(wire) = self.recorded_request(inference.id.0).and_then(|request| request.wire) {
            let pieces = self.read_all(self.pieces(inference.id)?.iter(), "")?;
            return Ok(Sent { exact: true, input: pieces.iter().flat_map(|piece| wire.items(piece)).collect() });
        }
        let input = self.read_all(self.session().seen_by(inference).map(|entry| &entry.item.json), "")?;
        Ok(Sent { exact: false, input })
    }

    /// The exact body of a request, if it was recorded.
    ///
    /// # Errors
    /// If some of its content is missing or damaged.
    pub fn request_body(&self, inference: InferenceId) -> Result<Option<Vec<u8>>> {
        let Some(Request { head, separator, tail, .. }) = self.recorded_request(inference.0) else { return Ok(None) };
        let pieces = self.read_all(self.pieces(inference)?.iter(), separator)?;
        Ok(Some(wire::body(&self.read(head)?, &pieces, separator, &self.read(tail)?)))
    }

    fn read_all<'a>(&self, payloads: impl Iterator<Item = &'a Payload>, separator: &str) -> Result<Vec<Bytes>> {
        let payloads: Vec<_> = payloads.collect();
        let sizes = payloads.iter().map(|payload| payload.len().saturating_add(separator.len() as u64));
        if sizes.fold(0, u64::saturating_add) > MAX_BYTES {
            let cause = std::io::Error::other(format!("a request in it is larger than {} GiB", MAX_BYTES >> 30));
            return Err(cause).doing("read", self.path());
        }
        payloads.into_iter().map(|payload| self.read(payload)).collect()
    }

    /// The pieces of a recorded request, found by applying it and each request that it builds on.
    pub(crate) fn pieces(&self, inference: InferenceId) -> Result<Vec<Payload>> {
        let broken = |at: InferenceId| Error::MissingContent {
            path: self.path().to_owned(),
            reason: format!(
                "the request at event {} is built on the one at event {}, which is lost or does not fit",
                inference.0, at.0
            ),
        };
        let mut chain = Vec::new();
        let mut next = Some(inference);
        while let Some(id) = next {
            let request =
                self.recorded_request(id.0).filter(|request| request.base < Some(id)).ok_or_else(|| broken(id))?;
            chain.push((id, request));
            next = request.base;
        }
        let mut pieces = Vec::new();
        for (id, request) in chain.into_iter().rev() {
            request.apply(&mut pieces).ok_or_else(|| broken(id))?;
        }
        Ok(pieces)
    }
}
