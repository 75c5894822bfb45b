//! Classifying providers' errors. Each provider words the same few causes in its own way, and has its own shape.

use super::compose::Json;
use crate::event::{Failure, FailureKind};
use crate::json::{self, Object, Raw};

/// Wordings in lower case, in which `*` stands for any text.
pub(super) type Wordings = &'static [&'static str];

/// `too long` and `too many tokens` alone are not here: they are also said of one string, and of a rate limit.
const OVERFLOW: Wordings = &[
    "context_length_exceeded",                    // OpenAI
    "context length exceeded",                    // gateways
    "exceeds the context window",                 // OpenAI
    "input tokens exceed the configured limit",   // OpenAI
    "context_window_exceeded",                    // Z.ai
    "prompt exceeds max length",                  // Z.ai
    "`inputs` tokens + `max_new_tokens` must be", // Text Generation Inference
    "`inputs` must have less than",               // Text Generation Inference
    "tokens when context*overflows",              // LM Studio
    "exceed_context_size",                        // llama.cpp
    "exceeds the available context size",         // llama.cpp
    "context size has been exceeded",             // llama.cpp
    "maximum context length",                     // vLLM, DeepSeek, OpenRouter, Mistral
    "longer than the maximum model length",       // vLLM
    "maximum allowed input length",               // OpenRouter
    "prompt is too long",                         // Anthropic
    "exceed context limit",                       // Anthropic
    "input token count*exceeds the maximum",      // Gemini
    "exceeds the maximum number of tokens",       // Gemini
    "maximum prompt length is",                   // xAI
    "input is too long for requested model",      // Bedrock
    "is longer than the model*s context length",  // Together, SGLang
    "prompt too long",                            // Ollama
    "input length exceeds the context length",    // Ollama
    "reduce the length of the messages",          // Groq, Cerebras
    "prompt token count*exceeds the limit of",    // GitHub Copilot
    "greater than the context length",            // LM Studio
    "context window exceeds limit",               // MiniMax
    "exceeded model token limit",                 // Kimi
    "range of input length should be",            // Alibaba
    "too many tokens*in the prompt",              // Cohere
];
const QUOTA: Wordings = &[
    "insufficient_quota",
    "usage_limit",
    "usage_not_included",
    "credit_balance",
    "credit balance",
    "billing_error",
    "spend_limit",
];
/// Errors that judge the request, and still come with HTTP 500.
const REFUSALS_WITH_500: Wordings =
    &["invalid_request_error", "input is not supported", "failed to parse tool call arguments", "roles must alternate"];

/// Words in the code or type of an error that came with no HTTP status. The first row that fits wins.
const STREAM_CODES: [(FailureKind, Wordings); 4] = [
    (FailureKind::RateLimit, &["rate_limit", "slow_down", "throttl", "resource_exhausted"]),
    (FailureKind::Auth, &["authentication", "permission_", "invalid_api_key", "unauthorized"]),
    (FailureKind::Server, &["server_error", "overloaded", "failed_to_download_image"]),
    (
        FailureKind::BadRequest,
        &[
            "invalid_",
            "_policy",
            "not_found",
            "bad_request",
            "image",
            "data_residency",
            "too_large",
            "above_max_length",
            "unsupported",
            "content_filter",
        ],
    ),
];

/// Whether `text`, which is in lower case, has one of the `wordings`.
pub(super) fn says(text: &str, wordings: Wordings) -> bool {
    let has = |wording: &&str| wording.split('*').try_fold(text, |rest, part| Some(rest.split_once(part)?.1)).is_some();
    wordings.iter().any(has)
}

/// What an error's body says, whatever its shape.
#[derive(Default)]
struct ErrorBody {
    message: Option<String>,
    /// Its code, its type and Google's status, in lower case.
    labels: Vec<String>,
    /// The status that a gateway got from upstream.
    status: Option<u16>,
}

impl ErrorBody {
    /// `None` unless `body` is a JSON object, or a list that starts with one.
    fn parse(body: &str) -> Option<Self> {
        let value = Raw::parse(body.as_bytes())?;
        let outer = Object::of(value).or_else(|| first_object(value))?;
        let inner = ["error", "detail"].into_iter().find_map(|key| Object::of(outer.get(key)?));
        let error = inner.as_ref().unwrap_or(&outer);
        let message = ["message", "Message", "error", "detail"].into_iter().find_map(|key| error.string(key));
        // A validator's list of faults quotes the request, in which any words may stand.
        let message = message.or_else(|| first_object(error.get("detail")?)?.string("msg"));
        // OpenRouter has a message of its own, and the provider's body beside it.
        let upstream = error.object("metadata").str("raw").map(|raw| excerpt(&raw));
        let labels = ["code", "type", "status"].into_iter().filter_map(|key| Some(error.str(key)?.to_lowercase()));
        Some(Self {
            message: message.into_iter().chain(upstream).reduce(|own, upstream| format!("{own}: {upstream}")),
            labels: labels.collect(),
            status: error.number("code").filter(|code| (400..600).contains(code)),
        })
    }

    fn kind(&self, http_status: Option<u16>, message: &str) -> FailureKind {
        let words = format!("{} {}", self.labels.join(" "), message.to_lowercase());
        let of_label = |label: &String| STREAM_CODES.iter().find(|(_, codes)| says(label, codes)).map(|row| row.0);
        let kind = match http_status.or(self.status) {
            Some(401 | 403) => FailureKind::Auth,
            Some(402) => FailureKind::Quota,
            Some(408) => FailureKind::Timeout,
            Some(429) => FailureKind::RateLimit,
            Some(500) if says(&words, REFUSALS_WITH_500) => FailureKind::BadRequest,
            Some(501 | 505) => FailureKind::BadRequest,
            Some(409 | 500..) => FailureKind::Server,
            Some(_) => FailureKind::BadRequest,
            None => self.labels.iter().find_map(of_label).unwrap_or(FailureKind::Server),
        };
        // A rate limit may advise a shorter prompt, and passes without one.
        let may_overflow = matches!(kind, FailureKind::BadRequest | FailureKind::Server);
        match kind {
            _ if may_overflow && says(&words, OVERFLOW) => FailureKind::ContextOverflow,
            _ if says(&words, QUOTA) => FailureKind::Quota,
            kind => kind,
        }
    }
}

fn first_object(list: Raw<'_>) -> Option<Object<'_>> {
    json::objects(list).next().map(|(_, object)| object)
}

/// The failure that an error body describes: `{"error": {..}}`, that in a list or without the wrapper, or plain text.
pub fn classify(http_status: Option<u16>, body: &str) -> Failure {
    let error = ErrorBody::parse(body).unwrap_or_default();
    let mut message = error.message.clone().unwrap_or_else(|| excerpt(body));
    let kind = error.kind(http_status, &message);
    if message.is_empty() {
        message = "the provider gave no reason".into();
    }
    // A failure keeps no code, so its message must say what decides how long to wait.
    if error.labels.iter().any(|label| label.contains("overloaded")) && !message.to_lowercase().contains("overloaded") {
        message = format!("overloaded: {message}");
    }
    Failure { kind, message, http_status }
}

/// Whether `body`, which came with a successful status, is an error in one of the shapes that [`classify`] reads.
pub(super) fn is_error(body: &str) -> bool {
    let object = Raw::parse(body.as_bytes()).and_then(|value| Object::of(value).or_else(|| first_object(value)));
    object.is_some_and(|it| it.get("error").is_some() || it.str("object").as_deref() == Some("error"))
}

/// The failure for a successful status with a body that is neither an answer nor an error.
pub(super) fn not_a_stream(body: &str) -> Failure {
    let message = format!(
        "the answer is not an event stream; check the provider's base_url and wire_api. It starts: {}",
        excerpt(body)
    );
    Failure::new(FailureKind::Other, message)
}

/// An error in OpenAI's shape, for a fake provider to send.
pub(super) fn openai_body(http_status: Option<u16>, code: &str, message: &str) -> String {
    let kind = if matches!(http_status, Some(400..500)) { "invalid_request_error" } else { "server_error" };
    Json::new().raw("error", Json::typed(kind).text("code", code).text("message", message)).to_string()
}

pub(super) fn excerpt(body: &str) -> String {
    body.trim().chars().take(500).collect()
}
