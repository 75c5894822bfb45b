//! What a proxied exchange that no codec decoded means for the verdicts on its session.

use crate::event::Usage;
use crate::json::Object;

/// How the routes end that answer a POST without running a model: token counts, and questions about a model.
const HARMLESS_ROUTES: [&str; 9] = [
    "/count_tokens",
    "/count-tokens",
    "/input_tokens",
    "/token_counter",
    "/tokenize",
    "/detokenize",
    ":countTokens",
    ":computeTokens",
    "/api/show",
];
const EMBEDDING_ROUTES: [&str; 4] = ["/embeddings", "/embed", ":embedContent", ":batchEmbedContents"];

/// The kind of an [`HttpExchanged`](crate::event::Event::HttpExchanged).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Undecoded {
    /// A list of models, a token count or a probe. No model worked.
    Harmless,
    /// A request for embeddings, with its usage if the response reports any. It asks for no call.
    Embeddings(Option<Usage>),
    /// Any other POST. A model may have used tokens and asked for calls.
    MayHideWork,
}

impl Undecoded {
    /// Classifies an exchange. `path` may have a query. `response` is read only for the usage of embeddings, so a
    /// caller that needs no usage may leave it empty.
    pub fn of(method: &str, path: &str, response: &[u8]) -> Self {
        let route = path.split('?').next().unwrap_or_default().trim_end_matches('/');
        let is_among = |routes: &[&str]| routes.iter().any(|ending| route.ends_with(ending));
        if !method.eq_ignore_ascii_case("POST") || is_among(&HARMLESS_ROUTES) {
            Self::Harmless
        } else if is_among(&EMBEDDING_ROUTES) {
            Self::Embeddings(embedding_usage(response))
        } else {
            Self::MayHideWork
        }
    }
}

/// Reads the count of OpenAI and those that copy it, Gemini, Cohere or Ollama. All tokens of embeddings are input.
fn embedding_usage(response: &[u8]) -> Option<Usage> {
    let response = Object::parse(response)?;
    let usage = response.object("usage");
    let input = ["prompt_tokens", "input_tokens", "total_tokens"]
        .into_iter()
        .find_map(|key| usage.number(key))
        .or_else(|| response.object("usageMetadata").number("promptTokenCount"))
        .or_else(|| response.object("meta").object("billed_units").number("input_tokens"))
        .or_else(|| response.number("prompt_eval_count"))?;
    Some(Usage::new(input, 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_post_to_an_unknown_route_may_hide_work() {
        let counted = Undecoded::Embeddings(Some(Usage::new(7, 0)));
        let cases = [
            ("GET", "/v1/models", "", Undecoded::Harmless),
            ("HEAD", "/", "", Undecoded::Harmless),
            ("POST", "/v1/messages/count_tokens?beta=true", r#"{"input_tokens":7}"#, Undecoded::Harmless),
            ("POST", "/v1beta/models/m:countTokens", "", Undecoded::Harmless),
            ("POST", "/v1/embeddings/", r#"{"usage":{"prompt_tokens":7,"total_tokens":7}}"#, counted),
            ("POST", "/api/embed", r#"{"prompt_eval_count":7}"#, counted),
            ("POST", "/v1beta/models/m:embedContent", "{}", Undecoded::Embeddings(None)),
            ("POST", "/v1beta/models/m:generateContent?next=/embeddings", "", Undecoded::MayHideWork),
            ("POST", "/v1/chat/completions", "", Undecoded::MayHideWork),
        ];
        for (method, path, response, kind) in cases {
            assert_eq!(Undecoded::of(method, path, response.as_bytes()), kind, "{method} {path}");
        }
    }
}
