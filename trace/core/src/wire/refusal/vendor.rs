//! The providers that refuse more than their wire format does.

use crate::words;

words! {
    /// A provider, or a family of them, that has rows of its own in the table of refusals.
    Vendor {
        /// OpenAI, on Responses and Chat Completions.
        OpenAi = "openai",
        /// Anthropic, on Messages.
        Anthropic = "anthropic",
        /// Gemini 3, on Chat Completions.
        Gemini = "gemini",
        /// Groq and Cerebras.
        Groq = "groq",
        /// DeepSeek, in thinking mode.
        DeepSeek = "deepseek",
        /// Any server that runs a chat template of Mistral or Gemma.
        Mistral = "mistral",
        /// llama.cpp's server.
        LlamaCpp = "llama.cpp",
        /// Ollama. It refuses nothing more, and cuts a request that is too long.
        Ollama = "ollama",
    }
}

impl Vendor {
    /// Anthropic or OpenAI, if `model` has the name of one that only they run. A gateway may put its own prefix on it.
    pub fn of_model(model: &str) -> Option<Self> {
        let name = model.rsplit('/').next().unwrap_or(model);
        let is_openais = ["gpt-", "codex-", "o1", "o3", "o4"].iter().any(|start| name.starts_with(start));
        if name.contains("claude") {
            Some(Self::Anthropic)
        } else {
            (is_openais && !name.starts_with("gpt-oss")).then_some(Self::OpenAi)
        }
    }
}
