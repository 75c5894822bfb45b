//! What a real provider refuses. Each request is judged only from where it differs from the last.

use bytes::Bytes;
use rollbook_core::wire::{Wire, unsendable};
use rollbook_trace::Content;
use rollbook_trace::event::ItemKind;

/// Why a request is refused.
pub(crate) struct Refusal {
    /// The element of its conversation that is at fault.
    pub(crate) at: usize,
    /// The call, if the fault is in how calls and results are paired.
    pub(crate) call_id: Option<String>,
    pub(crate) reason: String,
}

/// Judges the requests of one thread.
#[derive(Default)]
pub(crate) struct Strict {
    /// The lengths of the requests that were accepted. No call is open at any of them.
    accepted: Vec<usize>,
    calls: Vec<Seen>,
}

struct Seen {
    at: usize,
    call_id: String,
    answered: bool,
    /// A code cell, which may have several outputs.
    cell: bool,
}

impl Strict {
    /// Judges a conversation of `len` elements, of which the first `kept` are those of the last one.
    ///
    /// With a `wire`, they are its pieces as sent. Without, they are items, and only what holds on every wire is
    /// judged.
    pub(crate) fn judge<E>(
        &mut self,
        wire: Option<Wire>,
        len: usize,
        kept: usize,
        element: impl Fn(usize) -> Result<Bytes, E>,
    ) -> Result<Option<Refusal>, E> {
        self.accepted.truncate(self.accepted.partition_point(|len| *len <= kept));
        let start = self.accepted.last().copied().unwrap_or(0);
        self.calls.truncate(self.calls.partition_point(|call| call.at < start));
        let first_new_call = self.calls.len();
        let new = (start..len).map(element).collect::<Result<Vec<_>, E>>()?;
        let mut items = (start..).zip(&new).flat_map(|(at, piece)| {
            wire.unwrap_or(Wire::Responses).items(piece).into_iter().map(move |item| (at, item))
        });
        let refusal = items.find_map(|(at, item)| self.item(at, &item)).or_else(|| {
            let open = self.calls[first_new_call..].iter().find(|call| !call.answered)?;
            Some(Refusal {
                at: open.at,
                call_id: Some(open.call_id.clone()),
                reason: format!("the call {} has no output", open.call_id),
            })
        });
        let refusal = refusal.or_else(|| Some(Refusal { at: start, call_id: None, reason: wire?.refusal(&new)? }));
        if refusal.is_none() && len > start {
            self.accepted.push(len);
        }
        Ok(refusal)
    }

    /// The ids of the calls in the last request.
    pub(crate) fn call_ids(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.calls.iter().map(|call| call.call_id.as_str())
    }

    fn item(&mut self, at: usize, json: &[u8]) -> Option<Refusal> {
        if let Some(reason) = unsendable(json) {
            return Some(Refusal { at, call_id: None, reason });
        }
        let Content { kind, call, .. } = Content::parse(json);
        let (problem, call_id) = match kind {
            ItemKind::Call(call_id) => {
                self.calls.push(Seen {
                    at,
                    call_id,
                    answered: false,
                    cell: call.is_some_and(|call| call.freeform && call.name == "exec"),
                });
                return None;
            }
            ItemKind::Result(call_id) => match self.calls.iter_mut().rfind(|call| call.call_id == call_id) {
                None => ("has no call before it", call_id),
                Some(call) if call.answered && !call.cell => ("is the second for that call", call_id),
                Some(call) => {
                    call.answered = true;
                    return None;
                }
            },
            _ => return None,
        };
        Some(Refusal { at, reason: format!("the output for {call_id} {problem}"), call_id: Some(call_id) })
    }
}
