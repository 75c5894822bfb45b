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
use rollbook_core::build;
use rollbook_core::wire::Wire;
use rollbook_trace::event::{Exchange, ItemKind, Response, Role};
use rollbook_trace::{CallId, InferenceId, Result, ThreadId};
use serde_json::Value;

use super::exchange_writer::EventWriter;
use super::heard::{Memory, ParsedRequest};
use super::thread::{Link, Thread};
use crate::http::request::Members;

/// A shorter text can turn up in another by chance.
const MIN_QUOTE_BYTES: usize = 12;
/// Only this many of the latest threads keep their last request, for the next to be stored against.
const WARM_THREADS: usize = 256;

#[derive(Default)]
pub(super) struct Story {
    memory: Memory,
    threads: Vec<Thread>,
    /// The thread of each request that is open.
    asking: HashMap<InferenceId, usize>,
    /// For each response's id: its thread, and how long the context was after it.
    responses: HashMap<String, (usize, usize)>,
}

impl Story {
    /// Writes all that a request shows to have happened, and then the request. `None` if `body` is none.
    pub(super) fn ask(
        &mut self,
        wire: Wire,
        body: &Bytes,
        headers: &HeaderMap,
        provider: &str,
        writer: &mut EventWriter,
    ) -> Result<Option<InferenceId>> {
        let Ok(members) = Members::parse(wire, body) else { return Ok(None) };
        let heard = ParsedRequest::new(members, headers, provider, &mut self.memory);
        let (at, link) = match self.place(&heard) {
            Some(found) => found,
            None => (self.start_thread(&heard, writer)?, Link::default()),
        };
        let inference = self.threads[at].ask(&heard, link, body, writer)?;
        self.asking.insert(inference, at);
        Ok(Some(inference))
    }

    pub(super) fn answer(
        &mut self,
        inference: InferenceId,
        response: Response,
        exchange: Exchange,
        writer: &mut EventWriter,
    ) -> Result<()> {
        let Some(at) = self.asking.remove(&inference) else { return Ok(()) };
        let id = response.id.clone();
        self.threads[at].answer(inference, response, exchange, writer)?;
        self.responses.extend(id.map(|id| (id, (at, self.threads[at].len()))));
        Ok(())
    }

    pub(super) fn close(&mut self, writer: &mut EventWriter) -> Result<()> {
        self.threads.iter_mut().try_for_each(|thread| thread.close(writer))
    }

    fn place(&self, heard: &ParsedRequest<'_>) -> Option<(usize, Link)> {
        if let Some(previous) = heard.members.text("previous_response_id") {
            let (at, given) = *self.responses.get(&previous).filter(|(at, _)| !self.threads[*at].is_asking)?;
            return Some((at, Link { given, summary: None }));
        }
        let idle = || self.threads.iter().enumerate().filter(|(_, it)| !it.is_asking && it.name == heard.thread);
        let latest = |holds: &dyn Fn(&Thread) -> bool| {
            idle().filter(|(_, thread)| holds(thread)).max_by_key(|(_, thread)| thread.latest).map(|(at, _)| at)
        };
        if heard.is_partial() {
            return latest(&|_| true).map(|at| (at, Link { given: self.threads[at].len(), summary: None }));
        }
        let extended = idle().filter(|(_, thread)| thread.is_start_of(heard)).max_by_key(|(_, thread)| thread.len());
        if let Some((at, _)) = extended {
            return Some((at, Link::default()));
        }
        let said = heard.items.iter().rfind(|item| item.is_said());
        let edited = said.and_then(|said| latest(&|thread| thread.has(said)));
        let shares = |thread: &Thread| heard.items.iter().any(|item| thread.has(item));
        if let Some(at) = edited.or_else(|| latest(&|thread| thread.name.is_some() && shares(thread))) {
            return Some((at, Link { given: 0, summary: self.summary(&self.threads[at], heard) }));
        }
        let at = latest(&|thread| thread.could_shrink_to(heard))?;
        Some((at, Link { given: 0, summary: Some(self.summary(&self.threads[at], heard)?) }))
    }

    /// The new item of `heard` that quotes the last answer in `thread`, or in a thread that has been at work since.
    fn summary(&self, thread: &Thread, heard: &ParsedRequest<'_>) -> Option<usize> {
        let since = self.threads.iter().filter(|other| other.latest >= thread.latest);
        let answers: Vec<_> = since.map(|it| it.last_answer.trim()).filter(|it| it.len() >= MIN_QUOTE_BYTES).collect();
        let is_new =
            |at: &usize| matches!(heard.items[*at].kind, ItemKind::Message(_)) && !thread.has(&heard.items[*at]);
        (0..heard.items.len()).filter(is_new).find(|at| {
            let text = heard.text(*at);
            answers.iter().any(|answer| text.contains(answer))
        })
    }

    fn start_thread(&mut self, heard: &ParsedRequest<'_>, writer: &mut EventWriter) -> Result<usize> {
        let named = heard.parent.as_ref().and_then(|_| self.threads.iter().find(|it| it.name == heard.parent));
        let (parent, spawned_by) = self.spawn(heard, named).unzip();
        let parent = parent.or(named.map(|thread| thread.id));
        let id = ThreadId(writer.write(build!(Event::ThreadStarted { name: None, parent, spawned_by }))?);
        if let Some(cold) = self.threads.len().checked_sub(WARM_THREADS) {
            self.threads[cold].sent = None;
        }
        self.threads.push(Thread::new(id, heard.thread.clone()));
        Ok(self.threads.len() - 1)
    }

    /// The call that has a new thread's prompt among its arguments. It is open, unless the client names the `parent`.
    fn spawn(&self, heard: &ParsedRequest<'_>, parent: Option<&Thread>) -> Option<(ThreadId, CallId)> {
        let prompt = heard.text(heard.items.iter().rposition(|item| item.kind != ItemKind::Message(Role::Developer))?);
        let gives_prompt = |input: &str| {
            let arguments: Value = serde_json::from_str(input).unwrap_or_default();
            let mut texts = arguments.as_object().into_iter().flat_map(|it| it.values()).filter_map(Value::as_str);
            texts.any(|text| text == prompt || (text.len() >= MIN_QUOTE_BYTES && prompt.contains(text)))
        };
        let threads = self.threads.iter().rev().filter(|thread| parent.is_none_or(|parent| parent.id == thread.id));
        let mut calls = threads.flat_map(|thread| thread.calls.iter().rev().map(|call| (thread.id, call)));
        let found = calls.find(|(_, call)| (call.is_open || parent.is_some()) && gives_prompt(&call.asked.input));
        found.map(|(thread, call)| (thread, call.id))
    }
}
