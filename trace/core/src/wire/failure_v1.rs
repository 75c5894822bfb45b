//! How behaviour version 1 classified errors. A replay decodes that version's responses again, so this never changes.

use super::failure::excerpt;
use crate::event::{Failure, FailureKind};
use crate::json::{self, Object};

/// Words, in an error's code, type or message, that settle its class whatever the HTTP status.
const KEYWORDS: [(FailureKind, &[&str]); 2] = [
    (
        FailureKind::ContextOverflow,
        &[
            "context_length_exceeded",
            "context_window_exceeded",
            "exceed_context_size",
            "maximum context length",
            "prompt is too long",
            "exceeds the context window",
            "exceed context limit",
        ],
    ),
    (
        FailureKind::Quota,
        &[
            "insufficient_quota",
            "usage_limit",
            "usage_not_included",
            "credit_balance",
            "credit balance",
            "billing_error",
            "spend_limit",
        ],
    ),
];

/// Words in the code or type of an error that came with no HTTP status.
const STREAM_KEYWORDS: [(FailureKind, &[&str]); 3] = [
    (FailureKind::RateLimit, &["rate_limit", "slow_down"]),
    (FailureKind::Auth, &["authentication", "permission_error", "invalid_api_key", "unauthorized"]),
    (FailureKind::BadRequest, &["invalid_", "_policy", "not_found", "bad_request"]),
];

/// The failure that an error body describes: `{"error": {..}}`, the same without the wrapper, or plain text.
pub(super) fn classify(http_status: Option<u16>, body: &str) -> Failure {
    let outer = Object::parse(body.as_bytes()).unwrap_or_default();
    let inner = outer.get("error").and_then(Object::of);
    let error = inner.as_ref().unwrap_or(&outer);
    let message = ["message", "error", "detail"].into_iter().find_map(|key| json::string(error.get(key)?));
    let message = message.map_or_else(|| excerpt(body), Into::into);
    let code = format!("{} {}", error.str("code").unwrap_or_default(), error.str("type").unwrap_or_default());
    let find = |keywords: &[(FailureKind, &[&str])], text: &str| {
        keywords.iter().find(|(_, words)| words.iter().any(|word| text.contains(word))).map(|(kind, _)| *kind)
    };
    // A gateway may put the status that it got from upstream in `code`.
    let kind = find(&KEYWORDS, &format!("{code} {message}").to_lowercase()).unwrap_or_else(|| {
        match http_status.or(error.number("code")) {
            Some(401 | 403) => FailureKind::Auth,
            Some(402) => FailureKind::Quota,
            Some(408) => FailureKind::Timeout,
            Some(429) => FailureKind::RateLimit,
            Some(409 | 500..) => FailureKind::Server,
            Some(_) => FailureKind::BadRequest,
            None => find(&STREAM_KEYWORDS, &code).unwrap_or(FailureKind::Server),
        }
    });
    Failure {
        kind,
        message: if message.is_empty() { "the provider gave no reason".into() } else { message },
        http_status,
    }
}
