//! Running OpenCode headless. The settings in a variable beat its files, and leave it one provider.

use serde_json::json;

use crate::launch::DUMMY_KEY;
use crate::redrive::{CONTEXT_TOKENS, Headless, Redriver, Target};

const MISSING_TOOL: &str =
    r#"^(?:[^\n]*Model tried to call unavailable tool|(?:Error: )?(?:Skill "[^"]*" not found|Unknown agent type))"#;

pub(super) const REDRIVER: Redriver = Redriver {
    state_folders: &[".local/share/opencode", ".config/opencode"],
    folder_variables: &["OPENCODE_CONFIG_DIR"],
    unrepeatable_tools: &["question", "plan_enter", "plan_exit", "webfetch", "websearch", "codesearch"],
    unordered_tools: &["glob", "grep"],
    ..Redriver::new("opencode-ai", "opencode", MISSING_TOOL, headless)
};

fn headless(target: &Target<'_>) -> Headless {
    let id = target.model_or_any();
    let model = format!("rollbook/{id}");
    let entry = json!({
        "limit": {"context": CONTEXT_TOKENS, "output": 32_000},
        "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]},
    });
    let options = json!({"baseURL": target.base_url(), "apiKey": DUMMY_KEY});
    let settings = json!({
        "provider": {"rollbook": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {id: entry}}},
        "enabled_providers": ["rollbook"],
        "model": model,
        "small_model": model,
        "permission": "allow",
    });
    Headless::new(&["run", &format!("--model={model}")], &["--continue"]).with_variables(&[
        ("OPENCODE_CONFIG_CONTENT", &settings.to_string()),
        ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
        ("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1"),
        ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
        ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
        ("OPENCODE_DISABLE_SHARE", "1"),
    ])
}
