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

/// What has been decoded from a stream's events so far.
#[derive(Default)]
pub(super) struct Decoded {
    pub(super) id: Option<String>,
    pub(super) usage: Option<Usage>,
    /// The Responses items that are whole.
    pub(super) items: Vec<String>,
    /// Set by the stream's last event.
    pub(super) end: Option<Result<(), Failure>>,
}

impl Decoded {
    /// The model was stopped, for a `reason` in the provider's words.
    pub(super) fn stop(&mut self, kind: FailureKind, reason: &str) {
        self.fail(Failure::new(kind, format!("the model was stopped: {reason}")));
    }

    /// Ends a response that was cut short, and drops any call whose arguments were cut with it.
    pub(super) fn fail(&mut self, failure: Failure) {
        let call = |item: &String| Content::parse(item.as_bytes()).call;
        self.items.retain(|item| call(item).is_none_or(|call| call.freeform || translate::is_object(&call.input)));
        self.end = Some(Err(failure));
    }
}

/// Builds a [`Decoded`] from one wire's events.
pub(super) trait EventReader: Send {
    /// Takes the data of one event. It is not called once `draft.end` is set.
    fn event(&mut self, data: &str, decoded: &mut Decoded, progress: &mut dyn FnMut(Delta<'_>));

    /// Whether all of the answer has arrived, so that it does not matter how the body ends.
    fn has_whole_answer(&self) -> bool {
        false
    }

    /// The body was closed in good order or after the whole answer, and `draft.end` is not set.
    fn closed(&mut self, _draft: &mut Decoded) {}
}

/// Turns the body of one response into items. The result depends on the bytes alone, not on how they are split.
pub struct Decoder {
    inference: InferenceId,
    status: Option<u16>,
    parser: sse::Parser,
    reader: Box<dyn EventReader>,
    decoded: Decoded,
    /// The start of the body, which explains an HTTP error or a body that is no event stream.
    start: Vec<u8>,
    events: u64,
}

impl Decoder {
    /// A decoder for the answer to `inference`, which came with this HTTP status, or with none.
    pub fn new(wire: Wire, inference: InferenceId, status: Option<u16>) -> Self {
        Self {
            inference,
            status,
            parser: sse::Parser::default(),
            reader: (wire.codec().reader)(),
            decoded: Decoded::default(),
            start: Vec::new(),
            events: 0,
        }
    }

    fn error_status(&self) -> Option<u16> {
        self.status.filter(|status| !(200..300).contains(status))
    }

    /// Takes more of the body.
    pub fn push(&mut self, bytes: &[u8], progress: &mut dyn FnMut(Delta<'_>)) {
        if self.events == 0 {
            self.start.extend_from_slice(&bytes[..bytes.len().min(ERROR_BODY_BYTES - self.start.len())]);
        }
        if self.error_status().is_some() {
            return;
        }
        self.parser.push(bytes, &mut |data| {
            self.events += 1;
            if self.decoded.end.is_none() {
                self.reader.event(data, &mut self.decoded, progress);
            }
        });
    }

    /// Whether the stream's last event has arrived, so that nothing later can change the result.
    pub fn is_done(&self) -> bool {
        self.decoded.end.is_some()
    }

    /// The failure of a response that has an error status or lacks its last event. `None` if it was cancelled.
    fn early_failure(&self, ending: &Ending) -> Option<Failure> {
        let start = String::from_utf8_lossy(&self.start);
        let is_document = self.events == 0 && start.trim_start().starts_with(['{', '<']);
        Some(match ending {
            Ending::Cancelled => return None,
            _ if self.error_status().is_some() => failure::classify(self.status, &start),
            Ending::TimedOut => Failure::new(FailureKind::Timeout, "the provider sent nothing for too long"),
            Ending::Broken(reason) if self.status.is_some() => Failure::new(FailureKind::StreamCut, reason),
            Ending::Broken(reason) => Failure::new(FailureKind::Network, reason),
            Ending::Closed if is_document => failure::not_a_stream(&start),
            Ending::Closed => Failure::new(FailureKind::StreamCut, "the stream closed before its last event"),
        })
    }

    /// The decoded response, given how its body ended.
    pub fn finish(mut self, ending: &Ending) -> Response {
        if (*ending == Ending::Closed || self.reader.has_whole_answer()) && !self.is_done() {
            self.reader.closed(&mut self.decoded);
        }
        let (status, error) = match (self.error_status(), self.decoded.end.take()) {
            (None, Some(Ok(()))) => (InferenceStatus::Completed, None),
            (None, Some(Err(error))) => (InferenceStatus::Failed, Some(error)),
            _ => match self.early_failure(ending) {
                Some(error) => (InferenceStatus::Failed, Some(error)),
                None => (InferenceStatus::Cancelled, None),
            },
        };
        name_calls(&mut self.decoded.items, self.inference);
        // A lone surrogate would make every later request of the session illegal.
        let item =
            |json: &String| Item::from_json(Origin::Model(self.inference), json::mend_surrogates(json).into_owned());
        let output = self.decoded.items.iter().filter_map(item).collect();
        Response { status, error, id: self.decoded.id, usage: self.decoded.usage.map(clamp_usage), output }
    }
}

/// Gives an id to each call that has none, or that repeats an earlier call's. Replay derives the same id again.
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

/// Limits each partial count to its total. Gateways count some parts themselves, and can exceed the total.
fn clamp_usage(usage: Usage) -> Usage {
    let cached_input = usage.cached_input.min(usage.input);
    Usage {
        cached_input,
        cache_write_input: usage.cache_write_input.min(usage.input - cached_input),
        reasoning_output: usage.reasoning_output.min(usage.output),
        ..usage
    }
}
