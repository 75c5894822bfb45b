//! The GenAI conventions' name for a provider.

use rollbook_trace::event::Settings;

/// Each name of the conventions, with the words that stand for it in a provider's name or host. The first that fits wins.
const BY_PROVIDER: [(&str, &[&str]); 12] = [
    ("azure.ai.openai", &["azure"]),
    ("aws.bedrock", &["bedrock"]),
    ("gcp.vertex_ai", &["vertex", "aiplatform"]),
    ("gcp.gemini", &["gemini", "google", "generativelanguage"]),
    ("anthropic", &["anthropic"]),
    ("openai", &["openai", "chatgpt"]),
    ("x_ai", &["xai"]),
    ("mistral_ai", &["mistral"]),
    ("deepseek", &["deepseek"]),
    ("groq", &["groq"]),
    ("cohere", &["cohere"]),
    ("perplexity", &["perplexity"]),
];
/// The same by the start of a model's name, for a source that names no provider.
const BY_MODEL: [(&str, &str); 3] = [("anthropic", "claude-"), ("openai", "gpt-"), ("gcp.gemini", "gemini-")];

/// A provider for which the conventions have no name keeps its own.
pub(super) fn name(settings: &Settings) -> &str {
    let Some(provider) = settings.provider.as_deref() else {
        let model = settings.model.as_deref().unwrap_or_default();
        return BY_MODEL.iter().find(|(_, start)| model.starts_with(start)).map_or("unknown", |(name, _)| name);
    };
    let lower = provider.to_lowercase().replace("x.ai", "xai");
    let has = |word: &&str| lower.split(|it: char| !it.is_alphanumeric()).any(|part| part == *word);
    let known = BY_PROVIDER.iter().find(|(_, words)| words.iter().any(has) && !has(&"compatible"));
    known.map_or(provider, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use rollbook_core::build;

    use super::*;

    #[test]
    fn a_provider_has_the_conventions_name_if_they_have_one() {
        let cases = [
            (Some("OpenAI"), "openai"),
            (Some("api.anthropic.com"), "anthropic"),
            (Some("shop.openai.azure.com"), "azure.ai.openai"),
            (Some("api.x.ai"), "x_ai"),
            (Some("openai-compatible"), "openai-compatible"),
            (Some("ollama"), "ollama"),
            (None, "anthropic"),
        ];
        for (provider, expected) in cases {
            let model = Some("claude-sonnet-4-5".into());
            assert_eq!(
                name(&build!(Settings { provider: provider.map(Into::into), model, ..Settings::default() })),
                expected
            );
        }
    }
}
