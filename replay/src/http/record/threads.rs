//! Sorting requests into threads. A request joins the first of these that has no request open:
//!
//! 1. The thread whose response it names as its `previous_response_id`.
//! 2. The thread whose whole context it starts with.
//! 3. The thread in which the model said the last thing that the request repeats. Its history was edited.
//! 4. The thread that the client names, if they have a message in common.
//! 5. A longer thread under the same settings, if the request quotes the summary that was just made of it.
//!
//! Any other starts a thread: a sub-agent, if an open call's arguments hold its prompt, or else one with no parent.

use std::collections::HashMap;

use axum::http::HeaderMap;
use bytes::Bytes;
use rollbook_core::builder::{EventWriter, ThreadBuilder};
use rollbook_core::wire::Wire;
use rollbook_trace::event::{Exchange, ItemKind, Response, Role};
use rollbook_trace::{CallId, InferenceId, ThreadId};
use serde_json::Value;

use super::parsed_request::{ParsedRequest, PieceCache};
use super::thread::{Continuation, Thread};
use crate::http::request::Members;

/// A shorter text can turn up in another by chance.
const MIN_QUOTE_BYTES: usize = 12;
/// Only this many of the latest threads keep their last request, for the next to be stored against.
const WARM_THREADS: usize = 256;

#[derive(Default)]
pub(super) struct Threads {
    cache: PieceCache,
    threads: Vec<Thread>,
    /// The thread of each request that is open.
    open_requests: HashMap<InferenceId, usize>,
    /// For each response's id: its thread, and how long the context was after it.
    responses: HashMap<String, (usize, usize)>,
}

impl Threads {
    /// Writes all that a request shows to have happened, and then the request. `None` if `body` is not a request.
    pub(super) fn start_request(
        &mut self,
        wire: Wire,
        body: &Bytes,
        headers: &HeaderMap,
        provider: &str,
        out: &mut dyn EventWriter,
    ) -> Option<InferenceId> {
        let members = Members::parse(wire, body).ok()?;
        let request = ParsedRequest::new(members, headers, provider, &mut self.cache);
        let (at, continuation) = match self.find_thread(&request) {
            Some(found) => found,
            None => (self.start_thread(&request, out), Continuation::default()),
        };
        let inference = self.threads[at].start_request(&request, continuation, body, out);
        self.open_requests.insert(inference, at);
        Some(inference)
    }

    pub(super) fn finish_request(
        &mut self,
        inference: InferenceId,
        response: Response,
        exchange: Exchange,
        out: &mut dyn EventWriter,
    ) {
        let Some(at) = self.open_requests.remove(&inference) else { return };
        let id = response.id.clone();
        self.threads[at].finish_request(inference, response, exchange, out);
        self.responses.extend(id.map(|id| (id, (at, self.threads[at].len()))));
    }

    pub(super) fn close(&mut self, out: &mut dyn EventWriter) {
        self.threads.iter_mut().for_each(|thread| thread.close(out));
    }

    fn find_thread(&self, request: &ParsedRequest<'_>) -> Option<(usize, Continuation)> {
        if let Some(previous) = request.members.text("previous_response_id") {
            let (at, given) = *self.responses.get(&previous).filter(|(at, _)| !self.threads[*at].has_open_request)?;
            return Some((at, Continuation { given, summary: None }));
        }
        let idle = || {
            self.threads.iter().enumerate().filter(|(_, it)| !it.has_open_request && it.name == request.labels.thread)
        };
        let latest = |holds: &dyn Fn(&Thread) -> bool| {
            idle().filter(|(_, thread)| holds(thread)).max_by_key(|(_, thread)| thread.latest_request).map(|(at, _)| at)
        };
        if request.is_partial() {
            return latest(&|_| true).map(|at| (at, Continuation { given: self.threads[at].len(), summary: None }));
        }
        let extended = idle().filter(|(_, thread)| thread.is_start_of(request)).max_by_key(|(_, thread)| thread.len());
        if let Some((at, _)) = extended {
            return Some((at, Continuation::default()));
        }
        let answer = request.items.iter().rfind(|item| item.is_answer());
        let edited = answer.and_then(|answer| latest(&|thread| thread.has(answer)));
        let shares = |thread: &Thread| request.items.iter().any(|item| thread.has(item));
        if let Some(at) = edited.or_else(|| latest(&|thread| thread.name.is_some() && shares(thread))) {
            return Some((at, Continuation { given: 0, summary: self.quoted_summary(&self.threads[at], request) }));
        }
        let at = latest(&|thread| thread.could_shrink_to(request))?;
        Some((at, Continuation { given: 0, summary: Some(self.quoted_summary(&self.threads[at], request)?) }))
    }

    /// The new item of `request` that quotes the last answer in `thread`, or in a thread that has been at work since.
    fn quoted_summary(&self, thread: &Thread, request: &ParsedRequest<'_>) -> Option<usize> {
        let since = self.threads.iter().filter(|other| other.latest_request >= thread.latest_request);
        let answers: Vec<_> = since.map(|it| it.last_answer.trim()).filter(|it| it.len() >= MIN_QUOTE_BYTES).collect();
        let is_new =
            |at: &usize| matches!(request.items[*at].kind, ItemKind::Message(_)) && !thread.has(&request.items[*at]);
        (0..request.items.len()).filter(is_new).find(|at| {
            let text = request.text(*at);
            answers.iter().any(|answer| text.contains(answer))
        })
    }

    fn start_thread(&mut self, request: &ParsedRequest<'_>, out: &mut dyn EventWriter) -> usize {
        let named = request
            .labels
            .parent
            .as_ref()
            .and_then(|_| self.threads.iter().find(|it| it.name == request.labels.parent));
        let (parent, spawned_by) = self.spawning_call(request, named).unzip();
        let parent = parent.or(named.map(|thread| thread.builder.id()));
        if let Some(cold) = self.threads.len().checked_sub(WARM_THREADS) {
            self.threads[cold].requests = Default::default();
        }
        self.threads
            .push(Thread::new(ThreadBuilder::start(out, None, parent, spawned_by), request.labels.thread.clone()));
        self.threads.len() - 1
    }

    /// The call that has a new thread's prompt among its arguments. It is open, unless the client names the `parent`.
    fn spawning_call(&self, request: &ParsedRequest<'_>, parent: Option<&Thread>) -> Option<(ThreadId, CallId)> {
        let prompt =
            request.text(request.items.iter().rposition(|item| item.kind != ItemKind::Message(Role::Developer))?);
        let gives_prompt = |input: &str| {
            let arguments: Value = serde_json::from_str(input).unwrap_or_default();
            let mut texts = arguments.as_object().into_iter().flat_map(|it| it.values()).filter_map(Value::as_str);
            texts.any(|text| text == prompt || (text.len() >= MIN_QUOTE_BYTES && prompt.contains(text)))
        };
        let threads = self
            .threads
            .iter()
            .rev()
            .filter(|thread| parent.is_none_or(|parent| parent.builder.id() == thread.builder.id()));
        let mut calls = threads.flat_map(|thread| thread.calls.iter().rev().map(|call| (thread.builder.id(), call)));
        let found = calls.find(|(_, call)| (call.is_open || parent.is_some()) && gives_prompt(&call.call.input));
        found.map(|(thread, call)| (thread, call.id))
    }
}
