//! The body of an error.

use crate::event::FailureKind;
use crate::wire::compose::Json;
use crate::wire::{classify, failure};

/// The error that Google gives for the cause that OpenAI calls `code`.
pub(super) fn body(http_status: Option<u16>, code: &str, message: &str) -> String {
    let cause = classify(http_status, &failure::openai_body(http_status, code, message)).kind;
    let status = http_status.unwrap_or(match cause {
        FailureKind::ContextOverflow | FailureKind::BadRequest => 400,
        FailureKind::Auth => 401,
        FailureKind::RateLimit | FailureKind::Quota => 429,
        _ => 500,
    });
    let name = match status {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        408 | 504 => "DEADLINE_EXCEEDED",
        429 => "RESOURCE_EXHAUSTED",
        400..500 => "INVALID_ARGUMENT",
        502 | 503 => "UNAVAILABLE",
        _ => "INTERNAL",
    };
    // An overflow has no status of its own, only these words.
    let words = "exceeds the maximum number of tokens";
    let lacks_words = cause == FailureKind::ContextOverflow && !message.contains(words);
    let message =
        if lacks_words { format!("The input token count {words} allowed: {message}") } else { message.into() };
    Json::new().raw("error", Json::new().raw("code", status).text("message", &message).text("status", name)).to_string()
}
