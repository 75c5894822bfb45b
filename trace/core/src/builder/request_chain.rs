//! Storing each request of a thread as its difference from the one before.

use bytes::Bytes;

use crate::event::{Request, Run, Wire};
use crate::{InferenceId, Payload};

/// The last request that was stored, and its pieces. Call [`RequestChain::stored_as`] after each new one.
#[derive(Default)]
pub struct RequestChain {
    base: Option<InferenceId>,
    pieces: Vec<Payload>,
}

impl RequestChain {
    pub fn pieces(&self) -> &[Payload] {
        &self.pieces
    }

    /// The request with this whole `body`. With no `wire`, the body may have any shape.
    pub fn split(&self, wire: Option<Wire>, body: &Bytes) -> Request {
        Request::split(wire, body, self.base.map(|base| (base, self.pieces.as_slice())))
    }

    /// The request whose items are the first `kept` of the last request and then `rest`, between a head and a tail.
    pub fn join(&self, wire: Wire, head_and_tail: (Payload, Payload), kept: usize, rest: Vec<Payload>) -> Request {
        Request::new(wire, head_and_tail, self.base, Run::between(&self.pieces, kept, rest))
    }

    /// Makes `request`, which was written as the event `id`, the base of the next one.
    pub fn stored_as(&mut self, id: InferenceId, request: &Request) {
        self.base = request.apply(&mut self.pieces).map(|_| id);
    }
}
