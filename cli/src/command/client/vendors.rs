//! The variables through which each vendor's clients find their provider and their key.

use rollbook_replay::http::Vendor;

pub(in crate::command) struct VendorSetup {
    pub(in crate::command) vendor: Vendor,
    /// Its name in `--upstream NAME=URL`.
    pub(in crate::command) id: &'static str,
    /// The first is the one that the official SDK reads.
    pub(in crate::command) url_variables: &'static [&'static str],
    pub(in crate::command) key_variables: &'static [&'static str],
    pub(in crate::command) default_url: &'static str,
    /// What its clients expect at the end of a base URL.
    base_path: &'static str,
}

pub(in crate::command) const OPENAI: VendorSetup = VendorSetup {
    vendor: Vendor::OpenAi,
    id: "openai",
    url_variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
    key_variables: &["OPENAI_API_KEY", "CODEX_API_KEY"],
    default_url: "https://api.openai.com/v1",
    base_path: "/v1",
};
pub(in crate::command) const ANTHROPIC: VendorSetup = VendorSetup {
    vendor: Vendor::Anthropic,
    id: "anthropic",
    url_variables: &["ANTHROPIC_BASE_URL"],
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
    default_url: "https://api.anthropic.com",
    base_path: "",
};
pub(in crate::command) const GOOGLE: VendorSetup = VendorSetup {
    vendor: Vendor::Google,
    id: "google",
    url_variables: &["GOOGLE_GEMINI_BASE_URL"],
    key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    default_url: "https://generativelanguage.googleapis.com",
    base_path: "",
};
pub(in crate::command) const VENDORS: [&VendorSetup; 3] = [&OPENAI, &ANTHROPIC, &GOOGLE];

impl VendorSetup {
    /// The base URL that leads this vendor's clients to `origin`.
    pub(in crate::command) fn base_url(&self, origin: &str) -> String {
        format!("{origin}{}", self.base_path)
    }
}

/// A variable of this process. An empty one is not set.
pub(in crate::command) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
