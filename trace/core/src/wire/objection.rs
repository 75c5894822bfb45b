//! What a failure says about the next attempt: what the request must lose or change, or that it must only wait.

use super::failure::{Wordings, says};
use crate::event::{Failure, FailureKind};

/// What a provider objects to in a request that it refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Objection {
    /// Its size in bytes.
    BodySize,
    /// Reasoning, a signature or encrypted content that the provider does not accept as its own.
    Reasoning,
    /// The member `max_tokens`, for which it wants `max_completion_tokens`.
    MaxTokens,
    /// Thinking by effort. The model takes a budget.
    ThinkingEffort,
    /// Thinking by budget. The model takes an effort.
    ThinkingBudget,
    /// Thinking that is switched off. The model always thinks.
    ThinkingDisabled,
    /// An image.
    Image,
}

/// The first row that fits wins.
const WORDINGS: [(Objection, Wordings); 6] = [
    (
        Objection::Reasoning,
        &[
            "bound to a different conversation",
            "invalid `signature`",
            "invalid `data` in `redacted_thinking`",
            "thinking*cannot be modified",
            "encrypted content*could not be",
            "invalid_encrypted_content",
            "content*array too long*maximum length 0",
            "'reasoning*' is unsupported",
            "corrupted thought signature",
            "thought signature is not valid",
        ],
    ),
    (Objection::MaxTokens, &["max_tokens*use*max_completion_tokens"]),
    (Objection::ThinkingEffort, &["adaptive thinking is not supported", "does not support the effort parameter"]),
    (Objection::ThinkingBudget, &["thinking.type.enabled*is not supported"]),
    (Objection::ThinkingDisabled, &["thinking.type.disabled*is not supported"]),
    // The last is how llama.cpp refuses an image in a call's result.
    (Objection::Image, &["image", "output of tool call should be"]),
];

impl Objection {
    /// What `failure` objects to, if it is a refusal whose words are known.
    pub fn of(failure: &Failure) -> Option<Self> {
        (failure.kind == FailureKind::BadRequest).then_some(())?;
        if failure.http_status == Some(413) {
            return Some(Self::BodySize);
        }
        let message = failure.message.to_lowercase();
        WORDINGS.iter().find(|(_, wordings)| says(&message, wordings)).map(|(objection, _)| *objection)
    }
}

/// Whether the provider has no capacity for now, which often lasts for minutes.
pub fn is_overload(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Server | FailureKind::RateLimit)
        && (matches!(failure.http_status, Some(503 | 529))
            || says(&failure.message.to_lowercase(), &["overloaded", "at capacity", "over capacity", "high demand"]))
}
