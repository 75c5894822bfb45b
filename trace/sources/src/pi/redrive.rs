//! Running pi headless. It gets a provider of its own, which no project can change, since only the home names providers.

use serde_json::json;

use crate::launch::DUMMY_KEY;
use crate::redrive::{CONTEXT_TOKENS, Headless, Redriver, Target};

pub(super) const REDRIVER: Redriver = Redriver {
    state_folders: &[".pi"],
    folder_variables: &["PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"],
    unordered_tools: &["find", "grep"],
    ..Redriver::new("@mariozechner/pi-coding-agent", "pi", r"^Tool \S+ not found$", headless)
};

fn headless(target: &Target<'_>) -> Headless {
    let id = target.model_or_any();
    let model = json!({"id": id, "input": ["text", "image"], "contextWindow": CONTEXT_TOKENS});
    let provider =
        json!({"baseUrl": target.origin, "api": "anthropic-messages", "apiKey": DUMMY_KEY, "models": [model]});
    Headless::new(&["--print", "--provider", "rollbook", "--model", id], &["--continue"])
        .with_variables(&[("PI_OFFLINE", "1"), ("PI_SKIP_VERSION_CHECK", "1"), ("PI_TELEMETRY", "0")])
        .with_file(".pi/agent/models.json", &json!({"providers": {"rollbook": provider}}))
}
