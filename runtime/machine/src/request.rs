//! A request on its way to a model.

use std::sync::Arc;

use bytes::Bytes;
use rollbook_core::wire::{self, Wire};

/// A request to a model. [`Outgoing::body`] has its bytes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outgoing {
    /// Its API.
    pub wire: Wire,
    /// The sub-agent that sends it, or `reviewer`. It is not part of the body.
    pub agent: Option<String>,
    /// What comes before the conversation.
    pub head: Bytes,
    /// The elements of the conversation. The list is shared, so that a step does not copy it.
    pub pieces: Arc<Vec<Bytes>>,
    /// How many pieces at the start are those of the thread's last request.
    pub kept: usize,
    /// What comes after the conversation.
    pub tail: Bytes,
}

impl Outgoing {
    /// Splits a whole request body. Returns `None` unless its conversation is a list separated by commas alone.
    pub fn parse(wire: Wire, body: impl Into<Bytes>) -> Option<Self> {
        let request = wire::Request::split(Some(wire), &body.into(), None);
        let mut pieces = Vec::new();
        request.apply(&mut pieces).filter(|_| request.wire.is_some() && request.separator == ",")?;
        let pieces = Arc::new(pieces.iter().map(|piece| piece.bytes().cloned()).collect::<Option<_>>()?);
        let head = request.head.bytes()?.clone();
        let tail = request.tail.bytes()?.clone();
        Some(Self { wire, agent: None, head, pieces, kept: 0, tail })
    }

    /// The whole body.
    pub fn body(&self) -> Vec<u8> {
        wire::body(&self.head, &self.pieces, ",", &self.tail)
    }
}
