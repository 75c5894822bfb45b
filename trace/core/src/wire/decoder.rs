//! What decoding a response has in common on every wire: HTTP errors, event framing, and streams that end early.

use std::collections::HashSet;

use super::compose::Json;
use super::{Wire, failure, sse, translate};
use crate::event::{Ending, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Response, Usage};
use crate::items::kind_of;
use crate::json::{self, Object};
use crate::{Content, InferenceId};

/// How much of a body is kept for explaining an error.
const ERROR_BODY_BYTES: usize = 64 << 10;

/// A fragment of an answer that is still arriving.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delta<'a> {
    /// More of a message.
    Text(&'a str),
    /// More of the model's reasoning.
    Reasoning(&'a str),
}

/// What a wire's events have come to so far.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) id: Option<String>,
    pub(super) usage: Option<Usage>,
    /// The Responses items that are whole.
    pub(super) items: Vec<String>,
    /// Set by the stream's last event.
    pub(super) end: Option<Result<(), Failure>>,
}

impl Draft {
    /// The model was stopped, for a `reason` in the provider's words.
    pub(super) fn stop(&mut self, kind: FailureKind, reason: &str) {
        self.fail(Failure::new(kind, format!("the model was stopped: {reason}")));
    }

    /// Ends a response that was cut short. A call whose arguments were cut with it did not arrive whole.
    pub(super) fn fail(&mut self, failure: Failure) {
        let call = |item: &String| Content::parse(item.as_bytes()).call;
        self.items.retain(|item| call(item).is_none_or(|call| call.freeform || translate::is_object(&call.input)));
        self.end = Some(Err(failure));
    }
}

/// Builds a [`Draft`] from one wire's events.
pub(super) trait Assemble: Send {
    /// Takes the data of one event. It is not called once `draft.end` is set.
    fn event(&mut self, data: &str, draft: &mut Draft, progress: &mut dyn FnMut(Delta<'_>));

    /// The body was closed in good order, and `draft.end` is not set.
    fn closed(&mut self, _draft: &mut Draft) {}
}

/// Turns the body of one response into items. The result depends on the bytes alone, not on how they are split.
pub struct Decoder {
    inference: InferenceId,
    status: Option<u16>,
    parser: sse::Parser,
    assembler: Box<dyn Assemble>,
    draft: Draft,
    /// The start of the body, which explains an HTTP error or a body that is no event stream.
    start: Vec<u8>,
    events: u64,
}

impl Decoder {
    /// A decoder for the answer to `inference`, which came with this HTTP status, or with none.
    pub fn new(wire: Wire, inference: InferenceId, status: Option<u16>) -> Self {
        let assembler = wire.codec().assembler();
        Self {
            inference,
            status,
            parser: sse::Parser::default(),
            assembler,
            draft: Draft::default(),
            start: Vec::new(),
            events: 0,
        }
    }

    fn refusal(&self) -> Option<u16> {
        self.status.filter(|status| !(200..300).contains(status))
    }

    /// Takes more of the body.
    pub fn push(&mut self, bytes: &[u8], progress: &mut dyn FnMut(Delta<'_>)) {
        if self.events == 0 {
            self.start.extend_from_slice(&bytes[..bytes.len().min(ERROR_BODY_BYTES - self.start.len())]);
        }
        if self.refusal().is_some() {
            return;
        }
        self.parser.push(bytes, &mut |data| {
            self.events += 1;
            if self.draft.end.is_none() {
                self.assembler.event(data, &mut self.draft, progress);
            }
        });
    }

    /// Whether the stream's last event has arrived, so that nothing later can change the result.
    pub fn is_done(&self) -> bool {
        self.draft.end.is_some()
    }

    /// What the response means, now that its body has ended this way.
    pub fn finish(mut self, ending: &Ending) -> Response {
        if *ending == Ending::Closed && !self.is_done() {
            self.assembler.closed(&mut self.draft);
        }
        let start = String::from_utf8_lossy(&self.start);
        let end = match (self.refusal(), self.draft.end.take(), ending) {
            (None, Some(end), _) => Some(end),
            (_, _, Ending::Cancelled) => None,
            (Some(status), ..) => Some(Err(failure::classify(Some(status), &start))),
            (None, None, Ending::TimedOut) => {
                Some(Err(Failure::new(FailureKind::Timeout, "the provider sent nothing for too long")))
            }
            (None, None, Ending::Broken(reason)) => Some(Err(Failure::new(
                if self.status.is_some() { FailureKind::StreamCut } else { FailureKind::Network },
                reason,
            ))),
            (None, None, Ending::Closed) if self.events == 0 && start.trim_start().starts_with(['{', '<']) => {
                Some(Err(failure::not_a_stream(&start)))
            }
            (None, None, Ending::Closed) => {
                Some(Err(Failure::new(FailureKind::StreamCut, "the stream closed before its last event")))
            }
        };
        let (status, error) = match end {
            Some(Ok(())) => (InferenceStatus::Completed, None),
            Some(Err(error)) => (InferenceStatus::Failed, Some(error)),
            None => (InferenceStatus::Cancelled, None),
        };
        name_calls(&mut self.draft.items, self.inference);
        // A lone surrogate would make every later request of the session illegal.
        let item =
            |json: &String| Item::from_json(Origin::Model(self.inference), json::mend_surrogates(json).into_owned());
        let output = self.draft.items.iter().filter_map(item).collect();
        Response { status, error, id: self.draft.id, usage: self.draft.usage.map(consistent), output }
    }
}

/// Gives an id to each call that has none, or has that of an earlier one. Replay gives it the same id again.
fn name_calls(items: &mut [String], inference: InferenceId) {
    let mut taken = HashSet::new();
    for (at, json) in items.iter_mut().enumerate() {
        let Some(item) = Object::parse(json.as_bytes()) else { continue };
        let is_call = matches!(item.str("type").as_deref(), Some("function_call" | "custom_tool_call"))
            || matches!(kind_of(&item), ItemKind::Call(_));
        if is_call && !item.string("call_id").is_some_and(|id| !id.is_empty() && taken.insert(id)) {
            let id = format!("call_unnamed_{}_{at}", inference.0);
            *json = Json::without(&item, "call_id").text("call_id", &id).to_string();
        }
    }
}

/// Gateways count some parts themselves, and can arrive at more than the whole.
fn consistent(usage: Usage) -> Usage {
    let cached_input = usage.cached_input.min(usage.input);
    Usage {
        cached_input,
        cache_write_input: usage.cache_write_input.min(usage.input - cached_input),
        reasoning_output: usage.reasoning_output.min(usage.output),
        ..usage
    }
}
