//! Running Qwen Code headless. A provider in its system settings beats the project's, the environment and the options.

use std::collections::HashSet;

use rollbook_core::Session;
use rollbook_core::event::Origin;
use serde_json::json;

use crate::launch::DUMMY_KEY;
use crate::redrive::{CONTEXT_TOKENS, Headless, Limits, ReadText, Redriver, Target};

const MISSING_TOOL: &str = r#"^(?:Tool|Skill|Subagent) "[^"]*" not found"#;
const SETTINGS: &str = ".qwen/system-settings.json";
const KEY_VARIABLE: &str = "OPENAI_API_KEY";

pub(super) const REDRIVER: Redriver = Redriver {
    state_folders: &[".qwen"],
    folder_variables: &["QWEN_HOME", "QWEN_RUNTIME_DIR"],
    unrepeatable_tools: &["ask_user_question", "enter_plan_mode", "exit_plan_mode", "web_fetch", "web_search"],
    limits,
    mentioned_files: Some("--- Content from referenced files ---"),
    listing_tools: &["tool_search"],
    unordered_tools: &["glob", "grep_search"],
    ..Redriver::new("@qwen-code/qwen-code", "qwen", MISSING_TOOL, headless)
};

/// A command has a process group only on a terminal, which it gets unless the prompt came as an option.
fn limits(session: &Session, read: ReadText<'_>) -> Limits {
    let commands = session.calls.values().filter(|call| call.command.is_some());
    let items = session.threads.values().flat_map(|thread| &thread.items);
    let ids: HashSet<_> = commands.map(|call| call.id).collect();
    let mut results = items.filter(|entry| matches!(entry.item.origin, Origin::Tool(call) if ids.contains(&call)));
    let had_no_terminal = results.any(|entry| read(&entry.item.json).contains("Process Group PGID: (none)"));
    Limits { had_no_terminal, ..Limits::default() }
}

fn headless(target: &Target<'_>) -> Headless {
    let model = target.model_or_any();
    let url = target.base_url();
    let window = json!({"contextWindowSize": CONTEXT_TOKENS});
    let settings = json!({
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": model},
        "modelProviders": {"openai": [{"id": model, "baseUrl": url, "envKey": KEY_VARIABLE, "generationConfig": window}]},
        // These run after the turn, and race with its exit.
        "memory": {"enableManagedAutoMemory": false, "enableManagedAutoDream": false, "enableAutoSkill": false},
        "tools": {"shell": {"enableInteractiveShell": !target.limits.had_no_terminal}},
        "general": {"enableAutoUpdate": false},
        "privacy": {"usageStatisticsEnabled": false},
        "telemetry": {"enabled": false},
    });
    Headless::new(&["--yolo"], &["--continue"])
        .with_variables(&[
            ("OPENAI_BASE_URL", &url),
            (KEY_VARIABLE, DUMMY_KEY),
            ("QWEN_SANDBOX", "false"),
            ("QWEN_CODE_SYSTEM_SETTINGS_PATH", &format!("{}/{SETTINGS}", target.home)),
        ])
        .with_file(SETTINGS, &settings)
}
