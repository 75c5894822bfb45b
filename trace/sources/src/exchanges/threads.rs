//! Sorting requests into threads. A step of a conversation joins the first of these that has no such request open:
//!
//! 1. The thread whose response it names as its `previous_response_id`.
//! 2. The thread whose whole context it starts with.
//! 3. The thread whose latest request it repeats, with a framework's report on the answer.
//! 4. The thread in which the model said the last thing that the request repeats. Its history was edited.
//! 5. The thread whose summary it quotes, if the client said that it was compacting.
//! 6. The thread that the client names, if they have a message in common or it has just been summarised.
//! 7. The thread that another agent takes over, with part of its history or with a few items more.
//! 8. A longer thread under the same settings, if the request quotes the summary that was just made of it.
//!
//! Any other starts a thread: a sub-agent if a call started it, else a side request if it looks like one, and else a
//! conversation. A side request joins only a thread of side requests, and only by the first two rules. A request for a
//! summary joins the thread that it has most in common with.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::purpose::Purpose;
use bytes::Bytes;
use rollbook_core::InferenceId;
use rollbook_core::build;
use rollbook_core::builder::{EventWriter, ThreadBuilder};
use rollbook_core::event::{Exchange, ItemKind, Outcome, Response, SidePurpose};
use rollbook_core::json::Object;

use super::compaction::MIN_QUOTE_BYTES;
use super::parsed_request::{ParsedRequest, PieceCache, SentRequest};
use super::spawns::{answers_since_open_calls, awaits_sub_agent, children_of, link_by_result, spawning_call};
use super::thread::{Continuation, Spawn, Stop, Thread};

/// Only this many of the latest threads keep their last request, for the next to be stored against.
const WARM_THREADS: usize = 256;
/// How many messages and calls a program may add in the model's role when it passes a conversation on.
const MAX_ADDED_ANSWERS: usize = 2;

#[derive(Default)]
pub struct Threads {
    cache: PieceCache,
    threads: Vec<Thread>,
    /// The thread of each request that is open.
    open_requests: HashMap<InferenceId, usize>,
    /// For each response's id: its thread, and how long the context was after it.
    responses: HashMap<String, (usize, usize)>,
    /// The items that the model wrote for a program, by their ids. A request may name one and not repeat it.
    stored_items: HashMap<String, Bytes>,
}

impl Threads {
    /// Writes all that a request shows to have happened, and then the request.
    pub fn start_request(&mut self, sent: SentRequest<'_>, out: &mut dyn EventWriter) -> InferenceId {
        let mut request = ParsedRequest::new(sent, &mut self.cache);
        request.resolve_references(&self.stored_items);
        let (at, continuation) = match self.find_thread(&request) {
            Some(found) => found,
            None => (self.start_thread(&request, out), Continuation::default()),
        };
        self.threads[at].calls.recent_answers = answers_since_open_calls(&self.threads, at);
        self.threads[at].follow(&request, continuation, out);
        self.deliver_results(at, out);
        let inference = self.threads[at].start_request(&request, out);
        self.open_requests.insert(inference, at);
        inference
    }

    pub fn finish_request(
        &mut self,
        inference: InferenceId,
        response: Response,
        exchange: Exchange,
        out: &mut dyn EventWriter,
    ) {
        let Some(at) = self.open_requests.remove(&inference) else { return };
        let id = response.id.clone();
        if !self.threads[at].is_of_known_agent() {
            let output = response.output.iter().filter_map(|item| item.json.bytes());
            self.stored_items
                .extend(output.filter_map(|json| Some((Object::parse(json)?.string("id")?, json.clone()))));
        }
        self.threads[at].finish_request(inference, response, exchange, out);
        self.responses.extend(id.map(|id| (id, (at, self.threads[at].len()))));
    }

    /// Writes what follows for the runs so far from how their program stopped. It may start others later.
    pub fn note_stop(&mut self, stop: Stop, out: &mut dyn EventWriter) {
        let latest = self.threads.iter().filter(|it| it.side.is_none()).map(|it| it.latest_request).max();
        for thread in self.threads.iter_mut().filter(|it| it.side.is_none()) {
            thread.note_stop(stop, Some(thread.latest_request) == latest, out);
        }
    }

    /// Takes note that the program's `function`, which may be a tool, has raised an exception.
    pub fn note_exception(&mut self, function: &str, out: &mut dyn EventWriter) {
        self.threads.iter_mut().for_each(|thread| thread.note_exception(function, out));
    }

    /// Writes that the turn of `request`, which has just been answered, is known to have had this outcome there.
    pub(crate) fn note_outcome(&mut self, request: InferenceId, outcome: Outcome, out: &mut dyn EventWriter) {
        match self.thread_of_latest(request) {
            Some(thread) if outcome == Outcome::Completed => thread.complete_turn(out),
            Some(thread) => thread.undo_final_call(out),
            None => {}
        }
    }

    /// The conversation is known to have been compacted after `request`, which has just been answered.
    pub(crate) fn note_compaction(&mut self, request: InferenceId) {
        self.thread_of_latest(request).into_iter().for_each(Thread::note_compaction);
    }

    fn thread_of_latest(&mut self, request: InferenceId) -> Option<&mut Thread> {
        self.threads.iter_mut().rfind(|thread| thread.latest_request == request)
    }

    pub fn close(&mut self, out: &mut dyn EventWriter) {
        self.threads.iter_mut().for_each(|thread| thread.close(out));
    }

    /// Writes that each sub-agent that had ended when its call got a result has delivered through that call.
    fn deliver_results(&mut self, parent: usize, out: &mut dyn EventWriter) {
        for answered in std::mem::take(&mut self.threads[parent].calls.answered) {
            link_by_result(&mut self.threads, parent, &answered, out);
            for child in children_of(&self.threads, answered.id) {
                self.threads[child].has_returned = self.threads[child].is_in_turn() && answered.shows_no_error();
                if self.threads[child].hand_back(out) {
                    let thread = self.threads[child].builder.id();
                    out.write(build!(Event::ResultDelivered { thread, call: Some(answered.id) }));
                }
            }
        }
    }

    fn find_thread(&self, request: &ParsedRequest<'_>) -> Option<(usize, Continuation)> {
        if let Some(previous) = request.sent.members.text("previous_response_id") {
            let (at, given) = *self.responses.get(&previous).filter(|(at, _)| self.threads[*at].open_step.is_none())?;
            return Some((at, Continuation { given, summary: None }));
        }
        let named = || self.threads.iter().enumerate().filter(|(_, it)| it.name == request.labels.thread);
        if request.compacts() && !request.is_partial() {
            let conversations = named().filter(|(_, thread)| thread.side.is_none());
            let nearest = conversations.max_by_key(|(_, thread)| (thread.likeness(request), thread.latest_request));
            return nearest.map(|(at, _)| (at, Continuation::default()));
        }
        let idle = || named().filter(|(_, thread)| thread.open_step.is_none() && thread.may_take(request));
        let latest = |holds: &dyn Fn(&Thread) -> bool| {
            let found = idle().filter(|(_, thread)| thread.side.is_none() && holds(thread));
            found.max_by_key(|(_, thread)| (thread.has_tools_of(request), thread.latest_request)).map(|(at, _)| at)
        };
        if request.is_partial() {
            return latest(&|_| true).map(|at| (at, Continuation { given: self.threads[at].len(), summary: None }));
        }
        let extended = idle().filter(|(_, thread)| thread.is_start_of(request));
        // Of runs with one history, that one goes on whose sub-agents have ended.
        let extended = extended.max_by_key(|(at, thread)| (thread.len(), !awaits_sub_agent(&self.threads, *at)));
        if let Some((at, _)) = extended {
            return Some((at, Continuation::default()));
        }
        let programs = || idle().filter(|(_, thread)| request.client.is_none() && thread.side.is_none());
        let reported_on = programs().filter_map(|(at, thread)| Some((thread.is_reported_on_by(request)?, Reverse(at))));
        if let Some((_, Reverse(at))) = reported_on.max() {
            return Some((at, Continuation::default()));
        }
        let answer = request.items.iter().rfind(|item| item.is_answer());
        // A sub-agent may start with a copy of its parent's history, which its siblings have too.
        let may_be_copy = request.labels.purpose == Purpose::SubAgent && request.labels.thread.is_none();
        let shares = |thread: &Thread| request.items.iter().any(|item| thread.has(item));
        let edited = answer
            .and_then(|answer| latest(&|thread| thread.said(answer)))
            .or_else(|| latest(&|thread| thread.is_summarised_in(request)))
            .or_else(|| latest(&|thread| !may_be_copy && answer.is_some_and(|answer| thread.has(answer))))
            .or_else(|| latest(&|thread| thread.name.is_some() && (shares(thread) || thread.has_summary())));
        if let Some(at) = edited {
            return Some((at, Continuation { given: 0, summary: self.quoted_summary(&self.threads[at], request) }));
        }
        // A supervisor adds a call of its own making when it takes a conversation back.
        let late_answers = || request.items.iter().rev().filter(|item| item.is_answer()).take(MAX_ADDED_ANSWERS + 1);
        let is_taken_back = |thread: &Thread| !thread.has_tools_of(request) && late_answers().any(|it| thread.said(it));
        if let Some((at, _)) = programs().find(|(_, thread)| thread.hands_off_to(request) || is_taken_back(thread)) {
            return Some((at, Continuation::default()));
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
        let at = self.threads.len();
        if let Some(cold) = at.checked_sub(WARM_THREADS) {
            self.threads[cold].requests = Default::default();
        }
        let stated = if let Purpose::Side(purpose) = request.labels.purpose { Some(purpose) } else { None };
        let named = self
            .threads
            .iter()
            .rposition(|thread| thread.side.is_none() && thread.name.is_some() && thread.name == request.labels.parent);
        let spawn = stated.is_none().then(|| spawning_call(&self.threads, request, named)).flatten();
        let is_sub_agent = request.labels.purpose == Purpose::SubAgent;
        let at_work = || self.threads.iter().rposition(|thread| thread.parent.is_none() && thread.is_in_turn());
        let parent = spawn.map(|(thread, _)| thread).or(named).or_else(|| at_work().filter(|_| is_sub_agent));
        let side = stated.or_else(|| self.side_purpose(request).filter(|_| parent.is_none()));
        let thread = match side {
            Some(purpose) => Thread::new(ThreadBuilder::start_side(out, purpose), request, None, side),
            None => {
                let spawn = spawn.map(|(thread, call)| {
                    let call = &mut self.threads[thread].calls.list[call];
                    call.has_child = true;
                    Spawn { thread, id: call.id, call: call.call.clone() }
                });
                let parent = parent.map(|parent| self.threads[parent].builder.id());
                let builder = ThreadBuilder::start(out, None, parent, spawn.as_ref().map(|spawn| spawn.id));
                let mut thread = Thread::new(builder, request, parent, None);
                thread.spawn = spawn;
                thread
            }
        };
        self.threads.push(thread);
        at
    }

    /// What an unknown client's request is for, if it starts no sub-agent and is no conversation of its own either.
    ///
    /// A program may hold many conversations without tools, so having none is not enough.
    fn side_purpose(&self, request: &ParsedRequest<'_>) -> Option<SidePurpose> {
        let outline = &request.sent.outline;
        if request.client.is_some() || outline.offers_tools() || request.labels.purpose != Purpose::Conversation {
            return None;
        }
        if outline.asks_for_title() {
            return Some(SidePurpose::Title);
        }
        let conversations = || self.threads.iter().filter(|thread| thread.side.is_none() && thread.parent.is_none());
        let is_quoted = |text: &str| text.len() >= MIN_QUOTE_BYTES && request.quotes(text);
        let latest = conversations().max_by_key(|thread| thread.latest_request)?;
        if outline.asks_for_summary() && is_quoted(&latest.first_prompt) && is_quoted(&latest.first_answer) {
            return Some(SidePurpose::Summary);
        }
        let mut running = conversations().filter(|thread| thread.is_in_turn());
        let is_beside_an_agent = running.next().is_some_and(Thread::offers_tools) && running.next().is_none();
        is_beside_an_agent.then_some(SidePurpose::Other)
    }
}
