//! Running Copilot CLI headless. The provider in its variables beats its files, and needs no login.

use crate::launch::DUMMY_KEY;
use crate::redrive::{CONTEXT_TOKENS, Headless, Quotation, Redriver, Target};

const MISSING_TOOL: &str = r#"^(?:Tool '[^']*' does not exist|Skill (?:"[^"]*" )?not found|Unknown agent_type)"#;

pub(super) const REDRIVER: Redriver = Redriver {
    state_folders: &[".copilot"],
    folder_variables: &["COPILOT_HOME"],
    unrepeatable_tools: &["ask_user", "exit_plan_mode", "web_fetch", "web_search"],
    shortens_errors: true,
    instruction_file: Some(Quotation {
        start: "<custom_instruction>\n",
        end: "</custom_instruction>",
        ..Quotation::NONE
    }),
    unordered_tools: &["glob", "grep", "rg"],
    ..Redriver::new("@github/copilot", "copilot", MISSING_TOOL, headless)
};

fn headless(target: &Target<'_>) -> Headless {
    Headless::new(&["--allow-all"], &["--continue"]).with_variables(&[
        ("COPILOT_PROVIDER_BASE_URL", &target.base_url()),
        ("COPILOT_PROVIDER_API_KEY", DUMMY_KEY),
        ("COPILOT_PROVIDER_WIRE_API", if target.has_raw_calls { "responses" } else { "completions" }),
        ("COPILOT_PROVIDER_MAX_PROMPT_TOKENS", &CONTEXT_TOKENS.to_string()),
        ("COPILOT_MODEL", target.model_or_any()),
        ("COPILOT_OFFLINE", "true"),
        ("COPILOT_AUTO_UPDATE", "false"),
    ])
}
