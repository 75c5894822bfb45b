//! Checking a thread's requests one after another, each only from where it differs from the previous request.

use bytes::Bytes;

use super::{Test, first_refusal, item_refusal};
use crate::Content;
use crate::event::{ItemKind, Wire};

/// Why a request is refused.
pub struct Refusal {
    /// The index of the conversation's element that is at fault.
    pub at: usize,
    /// The call, if the fault is in how calls and outputs are paired.
    pub call_id: Option<String>,
    pub reason: String,
}

/// Checks the requests of one thread against every row of the table.
#[derive(Default)]
pub struct Checker {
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

impl Checker {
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
        self.accepted.truncate(self.accepted.partition_point(|len| *len <= kept));
        let start = self.accepted.last().copied().unwrap_or(0);
        self.calls.truncate(self.calls.partition_point(|call| call.at < start));
        let refusal = self.check_from(start, wire, &(start..len).map(element).collect::<Result<Vec<_>, E>>()?);
        if refusal.is_none() && len > start {
            self.accepted.push(len);
        }
        Ok(refusal)
    }

    /// The ids of the calls in the latest request.
    pub fn call_ids(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.calls.iter().map(|call| call.id.as_str())
    }

    fn check_from(&mut self, start: usize, wire: Option<Wire>, elements: &[Bytes]) -> Option<Refusal> {
        let first_new_call = self.calls.len();
        for (at, element) in (start..).zip(elements) {
            let items = wire.unwrap_or(Wire::Responses).items(element);
            if let Some(refusal) = items.iter().find_map(|item| self.check_item(at, wire, item)) {
                return Some(refusal);
            }
        }
        for call in &self.calls[first_new_call..] {
            if let Some(reason) = first_refusal!(wire, Test::Call(test) => test(call)) {
                return Some(Refusal { at: call.at, call_id: Some(call.id.clone()), reason });
            }
        }
        Some(Refusal { at: start, call_id: None, reason: wire?.refusal(elements)? })
    }

    fn check_item(&mut self, at: usize, wire: Option<Wire>, json: &[u8]) -> Option<Refusal> {
        if let Some(reason) = item_refusal(wire, json) {
            return Some(Refusal { at, call_id: None, reason });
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
                let call = if wire == Some(Wire::Gemini) { in_order() } else { named }.map(|at| &mut self.calls[at]);
                if let Some(reason) = first_refusal!(wire, Test::Output(test) => test(&id, call.as_deref())) {
                    return Some(Refusal { at, call_id: Some(id), reason });
                }
                call?.has_output = true;
            }
            _ => {}
        }
        None
    }
}
