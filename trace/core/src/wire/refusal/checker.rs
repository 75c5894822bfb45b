//! Checking a thread's requests one after another, each only from where it differs from the previous request.

use std::convert::Infallible;

use bytes::Bytes;

use super::history::History;
use super::vendor::Vendor;
use super::{Place, Scope, Test, first_refusal, item_refusal};
use crate::Content;
use crate::event::{ItemKind, Wire};
use crate::json::Object;
use crate::wire::diff;

/// Why a request is refused.
#[derive(Debug)]
pub struct Refusal {
    /// What is at fault.
    pub place: Place,
    /// The call, if the fault is in how calls and outputs are paired.
    pub call_id: Option<String>,
    pub reason: String,
}

/// Checks the requests of one thread against the table. By default only the rows that hold for every server apply.
#[derive(Default)]
pub struct Checker {
    vendor: Option<Vendor>,
    /// What a signature in the answer to the latest request is bound to.
    prefix: Option<String>,
    /// The lengths of the conversations that were accepted. No call is open at any of those lengths.
    accepted: Vec<usize>,
    calls: Vec<Call>,
}

pub(super) struct Call {
    at: usize,
    pub(super) id: String,
    pub(super) has_output: bool,
    /// Whether it is a code cell, which may have several outputs.
    pub(super) is_cell: bool,
}

impl Refusal {
    fn new((place, reason): (Place, String)) -> Self {
        Self { place, call_id: None, reason }
    }
}

impl Checker {
    /// A checker that also applies the rows of `vendor`.
    pub fn of_vendor(vendor: Option<Vendor>) -> Self {
        Self { vendor, ..Self::default() }
    }

    /// The vendor whose rows it applies.
    pub fn vendor(&self) -> Option<Vendor> {
        self.vendor
    }

    /// Checks a whole request: its size, its members, and its `pieces`, whose first `kept` are the previous request's.
    pub fn check_request(
        &mut self,
        wire: Wire,
        envelope: [&[u8]; 2],
        pieces: &[Bytes],
        kept: usize,
    ) -> Option<Refusal> {
        let [head, tail] = envelope;
        let size = head.len() + pieces.iter().map(|piece| piece.len() + ",".len()).sum::<usize>() + tail.len();
        let scope = Scope { wire: Some(wire), vendor: self.vendor };
        let mut history = History::new(wire, self.vendor);
        let refusal = first_refusal!(scope, Test::Size(test) => Some((Place::Body, test(size)?)))
            .or_else(|| history.read_envelope(&Object::parse(&diff::envelope(head, tail))?));
        if let Some(refusal) = refusal {
            self.accepted.clear();
            return Some(Refusal::new(refusal));
        }
        let element = |at: usize| Ok::<_, Infallible>(pieces[at].clone());
        let Ok(refusal) = self.check_conversation(Some((wire, history)), pieces.len(), kept, element);
        refusal
    }

    /// The hash that a signature in the answer to the latest request is bound to, if this vendor binds them.
    pub fn prefix(&self) -> Option<&str> {
        self.prefix.as_deref()
    }

    /// Checks a conversation of `len` elements, whose first `kept` are those of the previous conversation.
    ///
    /// With a `wire`, the elements are pieces as they were sent. Without one they are items, and only the rows that
    /// hold on every wire apply.
    pub fn check<E>(
        &mut self,
        wire: Option<Wire>,
        len: usize,
        kept: usize,
        element: impl Fn(usize) -> Result<Bytes, E>,
    ) -> Result<Option<Refusal>, E> {
        self.check_conversation(wire.map(|wire| (wire, History::new(wire, self.vendor))), len, kept, element)
    }

    fn check_conversation<E>(
        &mut self,
        mut sent: Option<(Wire, History)>,
        len: usize,
        kept: usize,
        element: impl Fn(usize) -> Result<Bytes, E>,
    ) -> Result<Option<Refusal>, E> {
        let scope = Scope { wire: sent.as_ref().map(|(wire, _)| *wire), vendor: self.vendor };
        // Anthropic's rows count images and marks, and hash, from the start of the conversation.
        let kept = if self.vendor == Some(Vendor::Anthropic) { 0 } else { kept };
        self.accepted.truncate(self.accepted.partition_point(|len| *len <= kept));
        let start = self.accepted.last().copied().unwrap_or(0);
        self.calls.truncate(self.calls.partition_point(|call| call.at < start));
        let elements = (start..len).map(&element).collect::<Result<Vec<_>, E>>()?;
        let mut refusal = self.check_items(start, scope, &elements);
        if let Some((_, history)) = sent.as_mut().filter(|_| refusal.is_none()) {
            if let Some(previous) = start.checked_sub(1).filter(|_| self.vendor.is_some()) {
                history.follow(&Object::parse(&element(previous)?).unwrap_or_default());
            }
            refusal = history.read(start, &elements).map(Refusal::new);
            self.prefix = history.hash_so_far();
        }
        if refusal.is_none() && len > start {
            self.accepted.push(len);
        }
        Ok(refusal)
    }

    /// The ids of the calls in the latest request.
    pub fn call_ids(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.calls.iter().map(|call| call.id.as_str())
    }

    fn check_items(&mut self, start: usize, scope: Scope, elements: &[Bytes]) -> Option<Refusal> {
        let first_new_call = self.calls.len();
        for (at, element) in (start..).zip(elements) {
            let items = scope.wire.unwrap_or(Wire::Responses).items(element);
            if let Some(refusal) = items.iter().find_map(|item| self.check_item(at, scope, item)) {
                return Some(refusal);
            }
        }
        self.calls[first_new_call..].iter().find_map(|call| {
            let reason = first_refusal!(scope, Test::Call(test) => test(call))?;
            Some(Refusal { place: Place::Element(call.at), call_id: Some(call.id.clone()), reason })
        })
    }

    fn check_item(&mut self, at: usize, scope: Scope, json: &[u8]) -> Option<Refusal> {
        let place = Place::Element(at);
        if let Some(reason) = item_refusal(scope, json) {
            return Some(Refusal { place, call_id: None, reason });
        }
        let Content { kind, call, .. } = Content::parse(json);
        match kind {
            ItemKind::Call(id) => {
                let is_cell = call.is_some_and(|call| call.freeform && call.name == "exec");
                self.calls.push(Call { at, id, has_output: false, is_cell });
            }
            ItemKind::Result(id) => {
                let named = self.calls.iter().rposition(|call| call.id == id);
                // Gemini pairs by order, so a client may give a result an id that its call lacks.
                let in_order = || self.calls.iter().position(|call| !call.has_output);
                let call =
                    if scope.wire == Some(Wire::Gemini) { in_order() } else { named }.map(|at| &mut self.calls[at]);
                if let Some(reason) = first_refusal!(scope, Test::Output(test) => test(&id, call.as_deref())) {
                    return Some(Refusal { place, call_id: Some(id), reason });
                }
                call?.has_output = true;
            }
            _ => {}
        }
        None
    }
}
