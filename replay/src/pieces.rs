//! Keeping the pieces of earlier requests, since each request is stored as changes to an earlier one.

use std::collections::BTreeMap;

use rollbook_trace::wire::Request;
use rollbook_trace::{InferenceId, Payload};

/// The pieces of each request that no later one has been built on yet.
#[derive(Default)]
pub(crate) struct RequestPieces(BTreeMap<InferenceId, Vec<Payload>>);

impl RequestPieces {
    /// The pieces of `request`, which is sent as `id`.
    pub(crate) fn advance(&mut self, id: InferenceId, request: &Request) -> Option<&[Payload]> {
        let mut pieces = request.base.and_then(|base| self.0.remove(&base)).unwrap_or_default();
        request.apply(&mut pieces)?;
        Some(self.0.entry(id).or_insert(pieces))
    }

    /// The pieces that `request` would have.
    pub(crate) fn peek(&self, request: &Request) -> Vec<Payload> {
        let mut pieces = request.base.and_then(|base| self.0.get(&base)).cloned().unwrap_or_default();
        request.apply(&mut pieces).map(|_| pieces).unwrap_or_default()
    }
}
