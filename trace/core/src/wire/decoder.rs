//! What decoding a response has in common on every wire: HTTP errors, event framing, answers that are not streamed,
//! streams that end early, and requests that were cut.

use std::collections::HashSet;

use super::compose::Json;
use super::{Revision, Wire, failure, failure_v1, sse, translate};
use crate::event::{Ending, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Response, Usage};
use crate::items::kind_of;
use crate::json::{self, Object};
use crate::{Content, InferenceId};

/// How much of a body is kept for explaining an error.
const ERROR_BODY_BYTES: usize = 64 << 10;
/// Ollama keeps at least half of its context, which is 2,048 tokens or more. A lower count is that of a short request.
const LEAST_TOKENS_AFTER_A_CUT: u64 = 1_000;

/// What the sender of a request knows that bears on reading its answer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Expectation {
    /// How the answer is read.
    pub revision: Revision,
    /// A count of tokens that the request is sure to reach, or 0.
    pub least_input_tokens: u64,
    /// Whether the server is known to cut a long request without an error. Ollama's chunks say so themselves.
    pub cuts_requests: bool,
}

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
    pub(super) expectation: Expectation,
    pub(super) id: Option<String>,
    pub(super) usage: Option<Usage>,
    /// The Responses items that are whole.
    pub(super) items: Vec<String>,
    /// Set by the stream's last event.
    pub(super) end: Option<Result<(), Failure>>,
}

impl Decoded {
    pub(super) fn is_v1(&self) -> bool {
        self.expectation.revision == Revision::V1
    }

    fn classify(&self, http_status: Option<u16>, body: &str) -> Failure {
        if self.is_v1() { failure_v1::classify(http_status, body) } else { failure::classify(http_status, body) }
    }

    /// Ends the response with the `error` that came inside its stream.
    pub(super) fn end_with_error(&mut self, error: &str) {
        self.end = Some(Err(self.classify(None, error)));
    }

    /// The failure of an answer to a request that the server cut, which only its count of tokens gives away.
    fn cut_request(&self) -> Option<Failure> {
        let Expectation { least_input_tokens, cuts_requests, .. } = self.expectation;
        let read = self.usage?.input;
        (cuts_requests && (LEAST_TOKENS_AFTER_A_CUT..least_input_tokens).contains(&read)).then(|| {
            let message = format!(
                "the server cut the request, and read {read} of its {least_input_tokens} or more tokens; give it a \
                 larger context (for Ollama, with OLLAMA_CONTEXT_LENGTH), and set model_context_window to that"
            );
            Failure::new(FailureKind::ContextOverflow, message)
        })
    }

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
    wire: Wire,
    inference: InferenceId,
    status: Option<u16>,
    parser: sse::Parser,
    reader: Box<dyn EventReader>,
    decoded: Decoded,
    /// The start of the body, which explains an HTTP error. Until an event arrives it is all of a successful body,
    /// which may be an answer that is not streamed.
    start: Vec<u8>,
    events: u64,
}

impl Decoder {
    /// A decoder for the answer to `inference`, which came with this HTTP status, or with none.
    pub fn new(wire: Wire, inference: InferenceId, status: Option<u16>) -> Self {
        Self {
            wire,
            inference,
            status,
            parser: sse::Parser::default(),
            reader: (wire.codec().reader)(),
            decoded: Decoded::default(),
            start: Vec::new(),
            events: 0,
        }
    }

    /// The same decoder, for the sender of the request.
    #[must_use]
    pub fn expecting(mut self, expectation: Expectation) -> Self {
        self.decoded.expectation = expectation;
        self
    }

    fn error_status(&self) -> Option<u16> {
        self.status.filter(|status| !(200..300).contains(status))
    }

    /// Takes more of the body.
    pub fn push(&mut self, bytes: &[u8], progress: &mut dyn FnMut(Delta<'_>)) {
        if self.events == 0 {
            let may_be_answer = self.error_status().is_none() && !self.decoded.is_v1();
            let room = if may_be_answer { bytes.len() } else { ERROR_BODY_BYTES - self.start.len() };
            self.start.extend_from_slice(&bytes[..bytes.len().min(room)]);
        }
        if self.error_status().is_none() {
            self.read_events(bytes, progress);
        }
    }

    fn read_events(&mut self, bytes: &[u8], progress: &mut dyn FnMut(Delta<'_>)) {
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

    /// Reads the body as an answer that is not streamed, which some servers and gateways give to any request.
    fn read_document(&mut self) {
        let body = json::without_bom(&self.start);
        let status = Object::parse(body).and_then(|document| document.string("status"));
        if let Some(status @ ("queued" | "in_progress" | "cancelled")) = status.as_deref() {
            let message = format!("the provider returned a response that is `{status}`, with no answer");
            return self.decoded.fail(Failure::new(FailureKind::StreamCut, message));
        }
        if let Some(events) = self.wire.events_of(body) {
            self.parser = sse::Parser::default();
            self.read_events(events.as_bytes(), &mut |_| {});
        }
    }

    /// The failure of a response that has an error status or lacks its last event. `None` if it was cancelled.
    fn early_failure(&self, ending: &Ending) -> Option<Failure> {
        let start = String::from_utf8_lossy(&self.start);
        let is_document = self.events == 0 && start.trim_start().starts_with(['{', '<']);
        let is_error = || match self.decoded.is_v1() {
            true => Object::parse(start.as_bytes()).is_some_and(|document| document.get("error").is_some()),
            false => failure::is_error(&start),
        };
        Some(match ending {
            Ending::Cancelled => return None,
            _ if self.error_status().is_some() => self.decoded.classify(self.status, &start),
            Ending::TimedOut => Failure::new(FailureKind::Timeout, "the provider sent nothing for too long"),
            Ending::Broken(reason) if self.status.is_some() => Failure::new(FailureKind::StreamCut, reason),
            Ending::Broken(reason) => Failure::new(FailureKind::Network, reason),
            Ending::Closed if self.events == 0 && is_error() => self.decoded.classify(None, &start),
            Ending::Closed if is_document => failure::not_a_stream(&start),
            Ending::Closed => Failure::new(FailureKind::StreamCut, "the stream closed before its last event"),
        })
    }

    /// The decoded response, given how its body ended.
    pub fn finish(mut self, ending: &Ending) -> Response {
        if *ending == Ending::Closed && self.events == 0 && self.error_status().is_none() && !self.decoded.is_v1() {
            self.read_document();
        }
        if (*ending == Ending::Closed || self.reader.has_whole_answer()) && !self.is_done() {
            self.reader.closed(&mut self.decoded);
        }
        if let Some(failure) = self.decoded.cut_request() {
            self.decoded.fail(failure);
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
        Response { status, error, id: self.decoded.id, usage: self.decoded.usage.map(Usage::clamped), output }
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
