//! Running Claude Code headless. Its `--settings` beat those of the project, whose `env` beats the environment.

use serde_json::json;

use super::launch::CLOUDS;
use crate::launch::DUMMY_KEY;
use crate::redrive::{Headless, Quotation, Redriver, Target};

const MISSING_TOOL: &str =
    r"^(?:<tool_use_error>)?(?:Error: )?(?:No such tool available|Unknown skill|Agent type '[^']*' not found)";

pub(super) const REDRIVER: Redriver = Redriver {
    state_folders: &[".claude"],
    folder_variables: &["CLAUDE_CONFIG_DIR"],
    unrepeatable_tools: &["AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "WebFetch", "WebSearch"],
    listing_tools: &["ToolSearch"],
    instruction_file: Some(Quotation {
        start: r"Contents of (/[^\n]*) \((?:project|user's private project) instructions[^\n]*\):\n",
        end: r"\nContents of /|\n# (?:currentDate|gitStatus|userEmail)\n|\n\s*IMPORTANT: this context|</system-reminder>",
        ..Quotation::NONE
    }),
    unordered_tools: &["Glob", "Grep"],
    ..Redriver::new("@anthropic-ai/claude-code", "claude", MISSING_TOOL, headless)
};

fn headless(target: &Target<'_>) -> Headless {
    let mut variables = vec![
        ("ANTHROPIC_BASE_URL", target.origin),
        ("ANTHROPIC_API_KEY", DUMMY_KEY),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("NO_PROXY", "127.0.0.1"),
        ("no_proxy", "127.0.0.1"),
        // Without this it skips no permission for root.
        ("IS_SANDBOX", "1"),
    ];
    variables.extend(CLOUDS.map(|name| (name, "")));
    let env = serde_json::Value::from_iter(variables.clone());
    let settings = json!({"env": env, "sandbox": {"enabled": false}}).to_string();
    Headless::new(&["--print", "--dangerously-skip-permissions", "--settings", &settings], &["--continue"])
        .with_arguments(target.model().map(|model| format!("--model={model}")))
        .with_variables(&variables)
}
