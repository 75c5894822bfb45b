//! Sorting requests into threads, and making each thread's context what its requests carried.
//!
//! The requests that were made inside a tool's run are a sub-agent's. Among the threads of the same run, or of none, a
//! request joins the first of these that has no other request open:
//!
//! 1. The thread whose open call it answers.
//! 2. The thread whose whole context it starts with.
//! 3. The latest thread that waits for no tool, or that it has its first message in common with. Its history was
//!    edited, or it starts on a new prompt.
//!
//! Any other starts a thread.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use rollbook_core::event::{CallStatus, Failure, FailureKind, InferenceStatus, Trigger};
use rollbook_core::{Payload, Timestamp};

use super::message::{Message, Output, fingerprint_of_reply};
use super::runs::{Ending, Request, ToolRun, pair};
use super::steps::Steps;
use crate::derived::At;
use crate::transcript::{Body, Compaction, Reply, SentRequest, Spawn, Thread};

/// A request is compared with only this many of the latest threads.
const MAX_CANDIDATES: usize = 64;

/// The threads that `requests` and `runs` make, which are both in the order of their starts. The first is the root.
pub(crate) fn threads(start: At, mut requests: Vec<Request>, mut runs: Vec<ToolRun>) -> Vec<Thread> {
    pair(&mut requests, &runs);
    let mut all = vec![Conversation { at: start, ..Conversation::default() }];
    let mut by_scope = HashMap::from([(None, vec![0])]);
    let mut spawns = HashMap::<usize, (usize, usize, String)>::new();
    for request in requests {
        if let Some(purpose) = request.side {
            let Request { at, end, response, model, provider, .. } = request;
            all[0].steps.push(at, Body::Side(purpose, Reply { model, provider, ..Reply::new(end, response) }.into()));
            continue;
        }
        let input = Input::of(&request);
        let peers: &mut Vec<usize> = by_scope.entry(request.within).or_default();
        let index = choose(&all, peers, &request, &input, &runs).unwrap_or_else(|| {
            // A tracer may wrap one run in another, and only the outer is then known to be a call's.
            let mut enclosing = std::iter::successors(request.within, |run| runs[*run].within).take(MAX_CANDIDATES);
            let by_run = enclosing.find_map(|run| spawns.get(&run).cloned());
            let waiting = || peers.iter().rev().take(MAX_CANDIDATES).find_map(|at| all[*at].open_call(*at));
            let spawn = by_run.or_else(waiting).map(|(thread, step, id)| Spawn { thread, step, call_id: Some(id) });
            let name = request.agent.clone();
            all.push(Conversation { at: request.at, within: request.within, name, spawn, ..Conversation::default() });
            peers.push(all.len() - 1);
            all.len() - 1
        });
        let conversation = &mut all[index];
        conversation.follow(&request, &input, &mut runs);
        conversation.answer(request, input.system);
        for open in &conversation.steps.open {
            spawns.extend(open.run.map(|run| (run, (index, conversation.reply_step, open.call.call_id.clone()))));
        }
    }
    all.into_iter().map(|conversation| conversation.finish(&mut runs)).collect()
}

/// A request's system prompt, and its other messages with their fingerprints.
struct Input {
    system: Option<String>,
    messages: Vec<(u64, Rc<Message>)>,
    /// How many of them come before those that follow the last reply.
    history: usize,
    is_partial: bool,
}

impl Input {
    fn of(request: &Request) -> Self {
        let system = |message: &Rc<Message>| if let Message::System(it) = &**message { Some(it.text()) } else { None };
        let opening: Vec<_> = request.input.iter().map_while(system).collect();
        let messages = &request.input[opening.len()..];
        let history = messages.iter().rposition(|it| matches!(**it, Message::Reply(..))).map_or(0, |at| at + 1);
        // Where the provider keeps the conversation, a request starts with the results.
        let starts_late = history == 0 && messages.first().is_none_or(|it| matches!(**it, Message::Result(_)));
        Self {
            system: if opening.is_empty() { request.system.clone() } else { Some(opening.join("\n")) },
            messages: messages.iter().map(|message| (message.fingerprint(), message.clone())).collect(),
            history,
            is_partial: request.is_partial || starts_late,
        }
    }

    fn results(&self) -> impl Iterator<Item = &Output> {
        self.messages.iter().filter_map(|(_, it)| if let Message::Result(output) = &**it { Some(output) } else { None })
    }
}

/// The index of the thread among `peers` that `request` goes on from.
fn choose(all: &[Conversation], peers: &[usize], request: &Request, input: &Input, runs: &[ToolRun]) -> Option<usize> {
    let now = request.at.time;
    let latest = peers.iter().rev().take(MAX_CANDIDATES).copied();
    let mut idle: Vec<_> = latest.filter(|at| now.is_none() || all[*at].busy_until <= now).collect();
    idle.sort_by_key(|at| std::cmp::Reverse(all[*at].busy_until));
    let find = |fits: &dyn Fn(&Conversation) -> bool| idle.iter().copied().find(|at| fits(&all[*at]));
    let is_answered = |it: &Conversation| {
        it.steps.open.iter().any(|open| input.results().any(|output| output.id == open.call.call_id))
    };
    let is_waiting = |it: &Conversation| {
        it.steps.open.iter().any(|open| open.run.and_then(|run| runs[run].end).is_none_or(|end| end.time > now))
    };
    let first = input.messages.first().map(|(fingerprint, _)| *fingerprint);
    let starts_alike = |it: &Conversation| it.context.first().map(|known| known.fingerprint) == first;
    find(&|it| is_answered(it) && it.is_start_of(input))
        .or_else(|| find(&is_answered))
        .or_else(|| find(&|it| it.is_start_of(input)))
        .or_else(|| find(&|it| input.is_partial || request.follows_compaction || starts_alike(it) || !is_waiting(it)))
}

/// A message in a thread's context, and the steps that hold its items.
#[derive(Clone)]
struct Known {
    fingerprint: u64,
    steps: Range<usize>,
}

#[derive(Default)]
struct Conversation {
    at: At,
    name: Option<String>,
    spawn: Option<Spawn>,
    within: Option<usize>,
    steps: Steps,
    context: Vec<Known>,
    reply_step: usize,
    busy_until: Option<Timestamp>,
    /// Whether its latest request failed.
    has_failed: bool,
    /// It is written once the next request has shown that the work did not go on.
    ending: Option<Ending>,
}

impl Conversation {
    fn is_start_of(&self, input: &Input) -> bool {
        let mut pairs = self.context.iter().zip(&input.messages);
        self.context.len() <= input.messages.len() && pairs.all(|(known, (theirs, _))| known.fingerprint == *theirs)
    }

    /// The place of its first open call, if it is the thread `index`.
    fn open_call(&self, index: usize) -> Option<(usize, usize, String)> {
        Some((index, self.reply_step, self.steps.open.first()?.call.call_id.clone()))
    }

    /// Runs `add`, and notes the steps that it adds as one message.
    fn note(&mut self, fingerprint: u64, add: impl FnOnce(&mut Steps)) -> Known {
        let start = self.steps.list.len();
        add(&mut self.steps);
        Known { fingerprint, steps: start..self.steps.list.len() }
    }

    /// Adds the steps that make the context what `request` carries.
    fn follow(&mut self, request: &Request, input: &Input, runs: &mut [ToolRun]) {
        let at = request.at;
        let is_extended = self.is_start_of(input) && input.history <= self.context.len();
        // An id may be used again, so only the results after the thread's own last reply are new.
        let last_reply = self.context.last().map(|known| known.fingerprint);
        let after_reply = input.messages.iter().rposition(|(it, _)| Some(*it) == last_reply).map(|at| at + 1);
        let new_from = if is_extended { self.context.len() } else { after_reply.unwrap_or(input.history) };
        let mut answers = HashMap::new();
        for (index, (fingerprint, message)) in input.messages.iter().enumerate().skip(new_from) {
            if let Message::Result(output) = &**message
                && self.steps.answered_by(output).is_some()
            {
                answers.insert(index, self.note(*fingerprint, |steps| add_result(steps, at, output, runs)));
                self.ending = None;
            }
        }
        // A request that has a call and lacks its result is at fault, and the rules must see that.
        if input.is_partial || !is_extended {
            self.close_calls(at, runs);
        }
        self.end_work(runs);
        let kept = match (input.is_partial, is_extended) {
            (_, true) => self.context.len(),
            (true, false) => input.history,
            (false, false) => self.replace_history(request, input, &mut answers),
        };
        for (index, (fingerprint, message)) in input.messages.iter().enumerate().skip(kept) {
            let known = answers.remove(&index).unwrap_or_else(|| {
                self.note(*fingerprint, |steps| match &**message {
                    Message::Result(output) if !input.is_partial => steps.result(at, output),
                    other => steps.input(at, other),
                })
            });
            self.context.push(known);
        }
    }

    /// Makes the context the part of `input` that is not new, and returns how many messages that is.
    fn replace_history(&mut self, request: &Request, input: &Input, answers: &mut HashMap<usize, Known>) -> usize {
        let mut earlier = HashMap::<u64, VecDeque<Known>>::new();
        let was_empty = self.context.is_empty();
        std::mem::take(&mut self.context)
            .into_iter()
            .for_each(|it| earlier.entry(it.fingerprint).or_default().push_back(it));
        let mut is_unchanged = true;
        for (index, (fingerprint, message)) in input.messages.iter().enumerate() {
            let is_reply = matches!(**message, Message::Reply(..));
            let same = earlier.get_mut(fingerprint).and_then(VecDeque::pop_front);
            // Replies that call the same tools have one fingerprint.
            let known = answers.remove(&index).or(same.filter(|it| !is_reply || self.has_calls_of(it, message)));
            is_unchanged &= known.is_some();
            let is_new = index >= input.history && !request.follows_compaction;
            if is_new && !is_unchanged && !matches!(**message, Message::Result(_)) {
                break;
            }
            let known = known.unwrap_or_else(|| self.note(*fingerprint, |steps| steps.hold(request.at, message)));
            self.context.push(known);
        }
        let kept_steps = self.context.iter().map(|known| known.steps.clone()).collect();
        let body = match request.follows_compaction && !was_empty {
            true => Body::Compaction(Compaction { kept_steps, ..Compaction::new(Trigger::Unknown) }.into()),
            false => Body::Keep(kept_steps),
        };
        self.steps.push(request.at, body);
        self.context.len()
    }

    /// Whether the reply that is `known` has the very calls of `message`.
    fn has_calls_of(&self, known: &Known, message: &Message) -> bool {
        let Message::Reply(blocks, _) = message else { return false };
        let ids = blocks.iter().filter_map(|block| block.call()).map(|call| call.id.as_str());
        match self.steps.list.get(known.steps.start).map(|step| &step.body) {
            Some(Body::Reply(reply)) => ids.zip(reply.call_ids()).all(|(sent, own)| sent.is_empty() || sent == own),
            _ => ids.count() == 0,
        }
    }

    /// Ends the calls whose results no request carries: as their runs did, or else with no known outcome.
    fn close_calls(&mut self, at: At, runs: &mut [ToolRun]) {
        self.add_results_of_runs(runs);
        self.steps.abandon_calls(at);
    }

    fn add_results_of_runs(&mut self, runs: &mut [ToolRun]) {
        let open = self.steps.open.iter().filter_map(|open| Some((open.call.call_id.clone(), open.run?)));
        for (id, run) in open.collect::<Vec<_>>() {
            if let Some(end) = runs[run].end {
                add_result(&mut self.steps, end, &Output { id, ..runs[run].output.clone() }, runs);
            }
        }
    }

    fn end_work(&mut self, runs: &mut [ToolRun]) {
        // A request's own error says more than the exception that it caused, unless a limit stopped the request.
        let is_limit = |ending: &Ending| ending.error.as_ref().is_some_and(|error| error.kind == FailureKind::Limit);
        if let Some(Ending { at, error }) = self.ending.take().filter(|ending| !self.has_failed || is_limit(ending)) {
            self.add_results_of_runs(runs);
            self.steps.open.clear();
            self.steps.push(at, Body::TurnEnd(error));
        }
    }

    fn answer(&mut self, request: Request, system: Option<String>) {
        let lacks_calls = request.asks_for_calls && request.calls().next().is_none();
        let Request { at, end, tools, output, model, provider, response, ending, .. } = request;
        self.has_failed = response.status == InferenceStatus::Failed;
        let is_complete = response.status == InferenceStatus::Completed;
        let is_partial = lacks_calls || response.status == InferenceStatus::Unfinished;
        let system_prompt = system.map(Payload::new);
        let sent = SentRequest { time: at.time, model: None, system_prompt, tools, instructions: None, body: None };
        let reply = Reply { model, provider, is_partial, request: Some(sent.into()), ..Reply::new(end, response) };
        let blocks = if is_complete { &output[..] } else { &[] };
        let known = self.note(fingerprint_of_reply(blocks), |steps| steps.reply(end, blocks, reply));
        self.reply_step = known.steps.start;
        self.context.extend(is_complete.then_some(known));
        self.busy_until = end.time;
        self.ending = ending;
    }

    fn finish(mut self, runs: &mut [ToolRun]) -> Thread {
        // A sub-agent's work ends with the run that it was in.
        if let Some(ToolRun { end: Some(at), output, .. }) = self.within.map(|run| &runs[run]) {
            let has_failed = output.status.is_some_and(|status| status != CallStatus::Succeeded);
            let error = has_failed.then(|| Failure::new(FailureKind::Other, output.content.text()));
            self.ending = Some(Ending { at: *at, error });
        }
        self.add_results_of_runs(runs);
        self.end_work(runs);
        Thread { at: self.at, name: self.name, spawn: self.spawn, ..self.steps.finish(self.at) }
    }
}

/// Adds a result as the model got it, with the time and the status of the run that gave it.
fn add_result(steps: &mut Steps, at: At, output: &Output, runs: &mut [ToolRun]) {
    let Some(run) = steps.answered_by(output).and_then(|open| steps.open[open].run).map(|run| &mut runs[run]) else {
        return steps.result(at, output);
    };
    let status = run.output.status.filter(|status| *status != CallStatus::Succeeded).or(output.status);
    steps.result(run.end.unwrap_or(at), &Output { status: status.or(run.output.status), ..output.clone() });
    if let Some(result) = steps.latest_result() {
        result.permission = run.permission.take();
    }
}
