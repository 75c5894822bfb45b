//! Conversations as libraries, evals and tracers log them: messages in the words of one API or another, with no record
//! of an agent's own.
//!
//! | Module | Does |
//! | --- | --- |
//! | `message` | Reads a message in any of those dialects |
//! | `steps` | Turns messages into a transcript's steps, and pairs results with their calls |
//! | `requests`, `runs` | Work out the threads of a log that has each request with its whole input, and each tool's run |

mod message;
mod requests;
mod runs;
mod steps;

use rollbook_core::build;
use rollbook_core::event::{Failure, Gap, InferenceStatus, Usage};
use rollbook_core::json::Object;

pub(crate) use self::message::{Block, Content, Message, Output, is_message, speaker};
pub(crate) use self::requests::threads;
pub(crate) use self::runs::{Ending, Request, ToolRun};
pub(crate) use self::steps::{Steps, time_of};
use crate::transcript::{Body, Reply, Thread, blocks};

/// The token counts of Chat Completions, Responses or Messages.
pub(crate) fn usage(counts: &Object<'_>) -> Option<Usage> {
    let either = |chat, responses| counts.number::<u64>(chat).or_else(|| counts.number(responses));
    let details = |chat, responses| counts.get(chat).or(counts.get(responses)).and_then(Object::of).unwrap_or_default();
    let input = either("prompt_tokens", "input_tokens");
    let output = either("completion_tokens", "output_tokens");
    input.or(output)?;
    let names = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];
    let anthropic = blocks::usage(counts, names);
    let cached = details("prompt_tokens_details", "input_tokens_details").number("cached_tokens");
    let reasoning = details("completion_tokens_details", "output_tokens_details").number("reasoning_tokens");
    // Only Anthropic's own `input_tokens` leaves out the cache. A gateway gives its counts beside `prompt_tokens`.
    let usage = build!(Usage {
        input: counts.number("prompt_tokens").unwrap_or(anthropic.input),
        cached_input: cached.unwrap_or(anthropic.cached_input),
        output: output.unwrap_or(0),
        reasoning_output: reasoning.unwrap_or(0),
        ..anthropic
    });
    Some(usage.clamped())
}

/// The failure that an exception with this text stands for. The vendors' Python clients put the status after some words.
pub(crate) fn failure(text: &str) -> Failure {
    let from_status = text.split_once("Error code: ").map_or(text, |(_, rest)| rest);
    build!(Failure { message: text.to_owned(), ..blocks::failure(from_status) })
}

/// What no such log records, and what these `threads` lack besides.
pub(crate) fn gaps(threads: &[Thread]) -> Vec<Gap> {
    let replies = || {
        threads.iter().flat_map(|thread| &thread.steps).filter_map(|step| match &step.body {
            Body::Reply(reply) => Some(&**reply),
            _ => None,
        })
    };
    let lists_tools = |reply: &Reply| reply.request.as_ref().is_some_and(|request| request.tools.is_some());
    let has_tools = threads.iter().any(|thread| thread.settings.tools.is_some()) || replies().any(lists_tools);
    let is_answered = replies().any(|reply| reply.response.status == InferenceStatus::Completed);
    let lacks_usage = is_answered && replies().all(|reply| reply.response.usage.is_none());
    let mut gaps = vec![Gap::RequestBodies, Gap::HttpStatus, Gap::Retries, Gap::Approvals];
    gaps.extend((!has_tools).then_some(Gap::ToolSchemas));
    gaps.extend(lacks_usage.then_some(Gap::Usage));
    gaps
}
