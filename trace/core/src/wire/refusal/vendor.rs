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
