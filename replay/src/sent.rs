//! The requests that a replay has seen, as far as later ones are built on them.

use std::collections::BTreeMap;

use rollbook_trace::wire::Request;
use rollbook_trace::{InferenceId, Payload};

/// The pieces of each request that no later one has been built on yet.
#[derive(Default)]
pub(crate) struct Sent(BTreeMap<InferenceId, Vec<Payload>>);

impl Sent {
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
