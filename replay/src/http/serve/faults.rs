//! Faults on demand: a chosen request gets an error, a cut stream or silence, and uses up no answer.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::response::Response;
use rollbook_core::wire::{Reply, ReplyEnd};
use rollbook_trace::Seq;
use rollbook_trace::event::{Item, Origin, Role};

use super::answer::{AfterBody, Answer, AnswerFormat};
use crate::http::request::{IncomingRequest, Members, with_route};
use crate::mismatch::Mismatch;
use crate::{Cause, Divergence};

/// What a request gets in place of its answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// This HTTP status, from 400 to 599, with an error in the API's own shape.
    Status(u16),
    /// The start of an answer, and then a broken connection.
    Cut,
    /// Nothing, until the client gives up. A stream stalls after its start.
    Stall,
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.parse()) {
            ("cut", _) => Ok(Self::Cut),
            ("stall", _) => Ok(Self::Stall),
            (_, Ok(status @ 400..=599)) => Ok(Self::Status(status)),
            _ => Err(format!("`{text}` is no fault; give an HTTP status from 400 to 599, `cut` or `stall`")),
        }
    }
}

impl Fault {
    fn answer(self, format: &AnswerFormat) -> Answer {
        let id = "resp_fault";
        let start = || {
            let text = Item::message(Role::Assistant, Origin::Carried, "This answer was", &[]);
            format.write(&Reply { id, items: &format.complete(id, &[text], false), end: ReplyEnd::Cut }).1
        };
        match self {
            Self::Cut => Answer::new(200, start(), AfterBody::Break),
            Self::Stall if format.is_streamed => Answer::new(200, start(), AfterBody::Hold),
            Self::Stall => Answer { status: None, ..Answer::new(200, "", AfterBody::Hold) },
            Self::Status(status) => {
                let code = match status {
                    429 => "rate_limit_exceeded",
                    401 => "invalid_api_key",
                    500.. => "server_error",
                    _ => "invalid_request_error",
                };
                let body = format.wire.error_body(status, code, "rollbook: this error was asked for as a fault");
                // The SDKs wait as long as they are told, so a test need not sit through their backoff.
                Answer {
                    headers: vec![("retry-after-ms".into(), "1".into())],
                    ..Answer::new(status, body, AfterBody::Close)
                }
            }
        }
    }
}

/// The faults of one run, by the number of the request that gets each. Every request to a model counts, as it arrives.
#[derive(Default)]
pub(super) struct Faults {
    by_request: BTreeMap<u32, Fault>,
    arrived: AtomicU32,
}

impl Faults {
    pub(super) fn new(by_request: BTreeMap<u32, Fault>) -> Self {
        Self { by_request, arrived: AtomicU32::new(0) }
    }

    /// Counts a request, and gives its response if it is to get a fault.
    pub(super) async fn strike(&self, arrival: &IncomingRequest) -> Option<Response> {
        let wire = arrival.wire()?;
        let fault = self.by_request.get(&(self.arrived.fetch_add(1, Ordering::Relaxed) + 1))?;
        let body = with_route(arrival.route().as_ref(), &arrival.body);
        let format = AnswerFormat::of(&Members::parse(wire, &body).ok()?);
        Some(fault.answer(&format).send(format.is_streamed).await)
    }

    pub(super) fn arrived(&self) -> u32 {
        self.arrived.load(Ordering::Relaxed)
    }

    /// Whether the client's last request got a fault. It may then have given up, and need not send the rest.
    pub(super) fn ended_the_run(&self) -> bool {
        self.by_request.contains_key(&self.arrived())
    }

    /// The first fault whose request never came. A test that asked for it has not tested what it meant to.
    pub(super) fn unused(&self) -> Option<Divergence> {
        let arrived = self.arrived();
        let (request, _) = self.by_request.range(arrived + 1..).next()?;
        let mismatch =
            Mismatch::new("fault", format!("a fault for request {request}"), format!("the client sent only {arrived}"));
        Some(Divergence { request: Some(*request), ..mismatch.at_event(Seq::default(), Cause::Outcome) })
    }
}
