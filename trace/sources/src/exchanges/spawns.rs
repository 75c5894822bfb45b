//! Finding the call that started a sub-agent.

use crate::ToolKind;
use crate::purpose::Purpose;
use rollbook_core::event::{ItemKind, Role};
use serde_json::Value;

use super::compaction::MIN_QUOTE_BYTES;
use super::parsed_request::ParsedRequest;
use super::thread::{Call, Thread};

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
    for (at, thread) in threads.iter().enumerate().filter(|(at, _)| parent.is_none_or(|parent| parent == *at)) {
        for (place, call) in thread.calls.iter().enumerate() {
            let is_spawner = ToolKind::of(&call.call.name) == ToolKind::Spawner;
            let is_free = call.child.is_none();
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
    let is_quoted = |text: &&str| {
        prompts.iter().any(|prompt| prompt == text || (text.len() >= MIN_QUOTE_BYTES && prompt.contains(text)))
    };
    texts.filter(is_quoted).map(str::len).max().unwrap_or(0)
}
