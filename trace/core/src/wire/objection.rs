//! What a failure says about the next attempt: what the request must lose or change, or that it must only wait.

use super::failure::{Wordings, says};
use crate::event::{Failure, FailureKind};

/// What a provider objects to in a request that it refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Objection {
    /// Its size in bytes, or its number of images.
    BodySize,
    /// Reasoning, a signature or encrypted content that the provider does not accept as its own.
    Reasoning,
    /// A call without a thought signature.
    MissingSignature,
    /// An assistant message without `reasoning_content`.
    MissingReasoning,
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
const WORDINGS: [(Objection, Wordings); 9] = [
    (
        Objection::BodySize,
        &[
            "request payload size exceeds", // Gemini, with HTTP 400
            "request_too_large",            // Anthropic, through a gateway
            "request exceeds the maximum allowed number of bytes",
            "request entity too large",
            "too many images",          // Azure, Groq
            "number of images exceeds", // Mistral
            "maximum number of images",
            "image(s) may be provided", // vLLM
        ],
    ),
    (Objection::MissingSignature, &["missing a thought_signature", "missing a `thought_signature`"]),
    (
        Objection::MissingReasoning,
        &["reasoning_content*must be passed back", "reasoning_content is missing", "missing `reasoning_content`"],
    ),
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
            "reasoning' is unsupported",
            "reasoning_content' is unsupported",
            "reasoning_details' is unsupported",
            "without its required following item",
            "without its required 'reasoning' item",
            "item with id 'rs_*not found",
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

/// An error about a tool's definition or a model's name, in which the word `image` is part of that name.
const ABOUT_A_NAME: Wordings =
    &["schema for function", "tools[", "tools.", "function_declarations", "model*does not exist"];

impl Objection {
    /// What `failure` objects to, if it is a refusal whose words are known.
    pub fn of(failure: &Failure) -> Option<Self> {
        (failure.kind == FailureKind::BadRequest).then_some(())?;
        if failure.http_status == Some(413) {
            return Some(Self::BodySize);
        }
        let message = failure.message.to_lowercase();
        let (objection, _) = WORDINGS.iter().find(|(_, wordings)| says(&message, wordings))?;
        Some(*objection).filter(|it| *it != Self::Image || !says(&message, ABOUT_A_NAME))
    }
}

/// Whether the provider has no capacity for now, which often lasts for minutes.
pub fn is_overload(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Server | FailureKind::RateLimit)
        && (matches!(failure.http_status, Some(503 | 529))
            || says(&failure.message.to_lowercase(), &["overloaded", "at capacity", "over capacity", "high demand"]))
}
