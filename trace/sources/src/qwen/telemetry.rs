//! The telemetry that a session's file keeps. It is the only record of failed requests, and of the tokens of requests
//! that are not part of a conversation.

use rollbook_core::build;
use rollbook_core::event::{Decider, InferenceStatus, Response, Scope, Usage, Verdict};
use rollbook_core::json::Object;
use rollbook_core::wire::classify;

use crate::derived::At;
use crate::transcript::{Permission, Reply, blocks};

/// The `prompt_id` of a conversation's request has this, and that of a side request does not.
const IN_CONVERSATION: &str = "########";

const USAGE_NAMES: [&str; 5] = [
    "input_token_count",
    "cached_content_token_count",
    "output_token_count",
    "thoughts_token_count",
    "total_token_count",
];

/// A request that was answered or that failed.
pub(super) struct Request {
    /// It has no parts.
    pub(super) reply: Reply,
    /// The id of the sub-agent that sent it. One that Qwen Code starts by itself may have only a name.
    pub(super) agent: Option<String>,
    /// It is not a step of the root's conversation.
    pub(super) is_side: bool,
    pub(super) is_for_memory: bool,
}

impl Request {
    /// `None` unless `event` tells of a request.
    pub(super) fn of(at: At, event: &Object<'_>) -> Option<Self> {
        let response = match event.str("event.name")?.rsplit('.').next()? {
            "api_response" => {
                let usage = Some(usage(event, USAGE_NAMES));
                let id = event.string("response_id").filter(|id| !id.is_empty());
                build!(Response { usage, id, ..Response::empty(InferenceStatus::Completed) })
            }
            "api_error" => failed(event),
            _ => return None,
        };
        let reply =
            Reply { model: event.string("model"), provider: event.string("auth_type"), ..Reply::new(at, response) };
        let name = event.string("subagent_name");
        let is_for_memory = name.as_ref().is_some_and(|name| name.contains("memory"));
        let agent = event.string("subagent_id").or(name);
        let is_side = agent.is_some() || event.str("prompt_id").is_some_and(|id| !id.contains(IN_CONVERSATION));
        Some(Self { reply, agent, is_side, is_for_memory })
    }

    /// Whether it is the request whose answer reported `usage`.
    pub(super) fn has_usage(&self, usage: Option<Usage>) -> bool {
        let counts = |usage: Option<Usage>| usage.map(|usage| (usage.input, usage.output));
        counts(self.reply.response.usage) == counts(usage)
    }
}

fn failed(event: &Object<'_>) -> Response {
    if event.str("error_type").is_some_and(|kind| kind.contains("Abort")) {
        return Response::empty(InferenceStatus::Cancelled);
    }
    let message = event.str("error_message").or_else(|| event.str("error")).unwrap_or_default();
    Response::failed(match event.number::<u16>("status_code") {
        Some(status) => classify(Some(status), message.strip_prefix(&format!("{status} ")).unwrap_or(&message)),
        None => blocks::failure(&message),
    })
}

/// Token counts under the names `[input, cached, output, reasoning, total]`.
pub(super) fn usage(counts: &Object<'_>, names: [&str; 5]) -> Usage {
    let [input, cached_input, answer, reasoning_output, total] =
        names.map(|name| counts.number::<u64>(name).unwrap_or(0));
    // OpenAI counts reasoning as part of the answer, and Gemini beside it. The total shows which was done.
    let with_reasoning = answer.saturating_add(reasoning_output);
    let output = if input.saturating_add(with_reasoning) == total { with_reasoning } else { answer };
    build!(Usage { input, cached_input, output, reasoning_output, ..Usage::default() })
}

/// The call that `event` tells of, and what the user answered when asked about it.
///
/// "Always allow" is recorded in the same way as a call that nobody was asked about, so it is not among these.
pub(super) fn permission(event: &Object<'_>) -> Option<(String, Permission)> {
    let verdict = match event.str("decision")?.as_ref() {
        "accept" | "modify" => Verdict::Approved,
        "reject" => Verdict::Denied,
        _ => return None,
    };
    Some((event.string("call_id")?, Permission { verdict, by: Decider::User, scope: Scope::Once, reason: None }))
}

/// The API that Qwen Code speaks with this kind of login.
pub(super) fn wire_api(auth_type: &str) -> Option<&'static str> {
    match auth_type {
        "openai" | "qwen-oauth" => Some("chat"),
        "openai-responses" => Some("responses"),
        "anthropic" => Some("messages"),
        "gemini" | "vertex-ai" => Some("gemini"),
        _ => None,
    }
}
