//! Running Gemini CLI headless. The environment beats `.env` files.
//!
//! Its system settings beat the project's, but it skips them unless root owns the file. So they are the user's too, and
//! Vertex AI, which a project could then choose, also leads to Rollbook.

use serde_json::json;

use crate::launch::DUMMY_KEY;
use crate::redrive::{Headless, Quotation, Redriver, Target};

const MISSING_TOOL: &str = r#"^(?:Tool "[^"]*" not found|Skill "[^"]*" not found|Subagent '[^']*' not found)"#;
const SYSTEM_SETTINGS: &str = ".gemini/system-settings.json";

pub(super) const REDRIVER: Redriver = Redriver {
    state_folders: &[".gemini"],
    folder_variables: &["GEMINI_CLI_HOME"],
    unrepeatable_tools: &["ask_user", "enter_plan_mode", "exit_plan_mode", "google_web_search", "web_fetch"],
    mentioned_files: Some("--- Content from referenced files ---"),
    instruction_file: Some(Quotation {
        start: r"--- Context from: (/[^\n]*) ---\n",
        end: "--- End of Context from: ",
        message: Some("<session_context>"),
        ..Quotation::NONE
    }),
    unordered_tools: &["glob", "grep_search", "search_file_content"],
    ..Redriver::new("@google/gemini-cli", "gemini", MISSING_TOOL, headless)
};

fn headless(target: &Target<'_>) -> Headless {
    let settings = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
        "privacy": {"usageStatisticsEnabled": false},
        "telemetry": {"enabled": false},
    });
    Headless::new(&["--yolo"], &["--resume=latest"])
        .with_arguments(target.model().map(|model| format!("--model={model}")))
        .with_variables(&[
            ("GOOGLE_GEMINI_BASE_URL", target.origin),
            ("GEMINI_API_KEY", DUMMY_KEY),
            ("GOOGLE_VERTEX_BASE_URL", target.origin),
            ("GOOGLE_API_KEY", DUMMY_KEY),
            ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
            ("GEMINI_SANDBOX", "false"),
            ("GEMINI_CLI_SYSTEM_SETTINGS_PATH", &format!("{}/{SYSTEM_SETTINGS}", target.home)),
        ])
        .with_file(SYSTEM_SETTINGS, &settings)
        .with_file(".gemini/settings.json", &settings)
}
