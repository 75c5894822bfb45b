//! Finding the call that started a sub-agent.

use crate::ToolKind;
use crate::frameworks::{Program, is_text_program, structured_value};
use crate::purpose::Purpose;
use rollbook_core::builder::EventWriter;
use rollbook_core::event::{ItemKind, Role};
use rollbook_core::{CallId, Payload, build};
use serde_json::Value;

use super::calls::{AnsweredCall, Call};
use super::compaction::MIN_QUOTE_BYTES;
use super::parsed_request::ParsedRequest;
use super::thread::{Spawn, Thread};

/// The call that started the new thread of `request`, as indexes of a thread and of one of its calls.
///
/// It has the thread's prompt among its arguments, or else is a known agent's call to a tool for sub-agents. It is open,
/// unless that tool may leave its sub-agent running. Each of several calls with one prompt gets its own sub-agent.
pub(super) fn spawning_call(
    threads: &[Thread],
    request: &ParsedRequest<'_>,
    parent: Option<usize>,
) -> Option<(usize, usize)> {
    let prompts = prompts(request);
    let is_stated = request.labels.purpose == Purpose::SubAgent;
    let mut best = None;
    // A call may pass its run's own prompt on, and a second run on that prompt is no sub-agent of the first.
    let is_second_run = threads.iter().any(|thread| thread.parent.is_none() && thread.is_run_again_by(request));
    let may_be_parent = |(at, _): &(usize, &Thread)| !is_second_run && parent.is_none_or(|parent| parent == *at);
    for (at, thread) in threads.iter().enumerate().filter(may_be_parent) {
        for (place, call) in thread.calls.list.iter().enumerate() {
            let is_spawner = ToolKind::of(&call.call.name) == ToolKind::Spawner;
            let is_free = !call.has_child;
            let quoted = (call.is_open || is_stated || (is_spawner && is_free)).then(|| quoted_bytes(call, &prompts));
            let quoted = quoted.unwrap_or(0);
            let is_waiting = request.client.is_some() && is_spawner && is_free && (call.is_open || is_stated);
            // Of equals, the earliest call is taken, since sub-agents tend to start in the order of their calls.
            let rank = (quoted > 0, is_free, quoted, call.is_open);
            if (quoted > 0 || is_waiting) && best.is_none_or(|(best_rank, _)| rank > best_rank) {
                best = Some((rank, (at, place)));
            }
        }
    }
    best.map(|(_, found)| found)
}

/// The texts that may be a new thread's prompt. An agent may put reminders after it.
fn prompts(request: &ParsedRequest<'_>) -> Vec<String> {
    let last = request.items.iter().rposition(|item| item.kind != ItemKind::Message(Role::Developer));
    request.sent.outline.latest.iter().cloned().chain(last.map(|at| request.text(at))).collect()
}

/// The length of the longest of a call's arguments that is one of `prompts`, or a part of one.
fn quoted_bytes(call: &Call, prompts: &[String]) -> usize {
    let arguments: Value = serde_json::from_str(&call.call.input).unwrap_or_default();
    let texts = arguments.as_object().into_iter().flat_map(|it| it.values()).filter_map(Value::as_str);
    let program = Program::parse(if is_text_program(&call.call.name) { &call.call.input } else { "" });
    let texts = texts.chain(program.texts());
    let is_quoted = |text: &&str| {
        prompts.iter().any(|prompt| prompt == text || (text.len() >= MIN_QUOTE_BYTES && prompt.contains(text)))
    };
    texts.filter(is_quoted).map(str::len).max().unwrap_or(0)
}

/// The indexes of the threads that started after `call` was asked for, the latest first.
fn started_after(threads: &[Thread], call: CallId) -> impl Iterator<Item = usize> {
    (0..threads.len()).rev().take_while(move |at| threads[*at].builder.id().0 > call.0)
}

/// The answers of the threads that started and ended while a call of `parent` was open.
pub(super) fn answers_since_open_calls(threads: &[Thread], parent: usize) -> Vec<String> {
    let earliest = threads[parent].calls.open().next();
    let later = earliest.into_iter().flat_map(|call| started_after(threads, call.id)).map(|at| &threads[at]);
    later.filter(|it| !it.is_in_turn() && !it.final_answer.is_empty()).map(|it| it.final_answer.clone()).collect()
}

pub(super) fn awaits_sub_agent(threads: &[Thread], parent: usize) -> bool {
    let spawning = threads[parent].calls.open().filter(|call| call.has_child);
    spawning.flat_map(|call| children_of(threads, call.id)).any(|child| threads[child].is_in_turn())
}

pub(super) fn children_of(threads: &[Thread], call: CallId) -> Vec<usize> {
    let is_child = |at: &usize| threads[*at].spawn.as_ref().is_some_and(|spawn| spawn.id == call);
    let mut children: Vec<_> = started_after(threads, call).filter(is_child).collect();
    children.reverse();
    children
}

/// Gives a call of a program the thread whose answer is in its result, where the prompts could not tell.
///
/// Equal calls may have got each other's sub-agents, which then change places. And a tool may word the task itself, so
/// that its sub-agent seemed to be a conversation of its own.
pub(super) fn link_by_result(
    threads: &mut [Thread],
    parent: usize,
    answered: &AnsweredCall,
    out: &mut dyn EventWriter,
) {
    let own = children_of(threads, answered.id);
    let output = answered.output.as_ref().and_then(Payload::bytes).filter(|_| !threads[parent].is_of_known_agent());
    let Some(output) = output.and_then(|output| std::str::from_utf8(output).ok()) else { return };
    let is_candidate = |at: &usize| {
        let thread = &threads[*at];
        let answer = thread.final_answer.trim();
        let is_over = !thread.is_in_turn() && !thread.has_delivered && thread.side.is_none() && !answer.is_empty();
        is_over
            && holds_answer(output, answer)
            && match &thread.spawn {
                Some(Spawn { call, .. }) => (&call.name, &call.input) == (&answered.call.name, &answered.call.input),
                None => !thread.started_as(&threads[parent]) && (answer.len() >= MIN_QUOTE_BYTES || answer == output),
            }
    };
    let rank = |at: &usize| (threads[*at].final_answer.len(), own.contains(at));
    let found = started_after(threads, answered.id).filter(is_candidate).max_by_key(rank);
    let Some(found) = found.filter(|found| !own.contains(found)) else { return };
    let other = threads[found].spawn.clone();
    link(threads, found, Spawn { thread: parent, id: answered.id, call: answered.call.clone() }, out);
    match (other, own.first()) {
        (Some(other), Some(mistaken)) if threads[*mistaken].builder.id().0 > other.id.0 => {
            link(threads, *mistaken, other, out)
        }
        (Some(other), _) => {
            let calls = threads[other.thread].calls.list.iter_mut();
            calls.filter(|call| call.id == other.id).for_each(|call| call.has_child = false);
        }
        (None, _) => {}
    }
}

/// Whether a call's `output` holds a sub-agent's `answer`, which may be the same value in another spelling.
fn holds_answer(output: &str, answer: &str) -> bool {
    output.contains(answer) || structured_value(answer).is_some_and(|answer| structured_value(output) == Some(answer))
}

fn link(threads: &mut [Thread], child: usize, spawn: Spawn, out: &mut dyn EventWriter) {
    out.write(build!(Event::ThreadLinked { thread: threads[child].builder.id(), spawned_by: spawn.id }));
    threads[child].parent = Some(threads[spawn.thread].builder.id());
    threads[child].spawn = Some(spawn);
}
