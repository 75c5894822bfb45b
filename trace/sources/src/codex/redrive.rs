//! Running Codex headless. Its `-c` options beat every file.
//!
//! Its own sandbox cannot start inside another, so what that refused in the session is refused by [`Limits`] instead.

use rollbook_core::Session;
use rollbook_core::json::Object;

use crate::redrive::{Headless, Limits, Quotation, ReadText, Redriver, Target, Writable};

const MISSING_TOOL: &str = r"^(?:unsupported (?:custom tool )?call: |unknown agent_type )";
const SETTINGS: [&str; 8] = [
    r#"model_provider="rollbook""#,
    r#"approval_policy="never""#,
    r#"sandbox_mode="danger-full-access""#,
    "check_for_update_on_startup=false",
    "analytics.enabled=false",
    "feedback.enabled=false",
    "features.plugins=false",
    "features.apps=false",
];
/// Codex refuses a command such as `rm -f` if it cannot ask. It judges a script that it cannot split by its shell.
const APPROVED: &str = r#"prefix_rule(
    pattern = [["rm", "sudo", "sh", "bash", "zsh", "/bin/sh", "/bin/bash", "/bin/zsh", "/usr/bin/bash", "/usr/bin/zsh"]],
    decision = "allow",
)"#;
const PROTECTED: &[&str] = &[".git", ".agents", ".codex"];
const ESCALATION: &[&str] = &["sandbox_permissions", "with_escalated_permissions", "justification", "prefix_rule"];

pub(super) const REDRIVER: Redriver = Redriver {
    state_folders: &[".codex"],
    folder_variables: &["CODEX_HOME"],
    limits,
    unrepeatable_tools: &["request_user_input", "request_permissions"],
    listing_tools: &["tool_search", "list_mcp_resources", "list_mcp_resource_templates"],
    // The user's own file comes first, with a rule after it.
    instruction_file: Some(Quotation {
        start: r"# AGENTS\.md instructions[^\n]*\n+<INSTRUCTIONS>\n(?s:.*\n--- project-doc ---\n)?",
        end: "</INSTRUCTIONS>",
        is_projects,
        ..Quotation::NONE
    }),
    ..Redriver::new("@openai/codex", "codex", MISSING_TOOL, headless)
};

/// Codex 0.177 names the folder only if it quotes a file of the project's. Older versions may name it for the user's too.
fn is_projects(opening: &str, version: &str) -> bool {
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    opening.ends_with("--- project-doc ---\n")
        || (opening.starts_with("# AGENTS.md instructions for ") && numbers >= vec![0, 177])
}

fn headless(target: &Target<'_>) -> Headless {
    let url = target.base_url();
    let provider = format!(r#"model_providers.rollbook={{name="rollbook",base_url="{url}",wire_api="responses"}}"#);
    let model = target.model().map(|model| format!(r#"model="{model}""#));
    let settings = SETTINGS.map(String::from).into_iter().chain([provider]).chain(model);
    let mut headless = Headless::new(&["exec"], &["resume", "--last"])
        .with_arguments(settings.flat_map(|setting| ["-c".into(), setting]))
        .with_arguments(["--skip-git-repo-check", "-"].map(String::from));
    headless.files.extend(target.limits.had_approvals.then(|| (".codex/rules/default.rules", APPROVED.into())));
    headless
}

/// The widest that any turn allowed. One call that may have left the sandbox lifts it for all.
fn limits(session: &Session, read: ReadText<'_>) -> Limits {
    let mut policies: Vec<_> = session.inferences.values().map(|it| it.settings.options.as_ref()).collect();
    policies.dedup();
    let policies: Vec<_> = policies.into_iter().map(|options| policy(&options.map(read).unwrap_or_default())).collect();
    let escalates = |input: String| {
        let arguments = Object::parse(input.as_bytes()).unwrap_or_default();
        arguments.str("sandbox_permissions").is_some_and(|asked| asked != "use_default")
            || arguments.flag("with_escalated_permissions") == Some(true)
    };
    let had_approvals = policies.iter().any(|(_, may_ask)| *may_ask);
    let open = Limits { had_approvals, ..Limits::default() };
    if had_approvals && session.calls.values().any(|call| escalates(read(&call.input))) {
        return Limits { dropped_arguments: ESCALATION, ..open };
    }
    match policies.iter().map(|(writable, _)| *writable).max().unwrap_or_default() {
        Writable::ProjectAndHome => open,
        // A patch that a person approved shows nothing of that in its call.
        Writable::Nothing if had_approvals => Limits { writable: Writable::Project, protected: PROTECTED, ..open },
        writable => Limits { writable, protected: PROTECTED, ..open },
    }
}

/// What a turn's commands could write to, and whether they could ask for more.
fn policy(options: &str) -> (Writable, bool) {
    let options = Object::parse(options.as_bytes()).unwrap_or_default();
    let sandbox = options.object("sandbox_policy");
    let writable = match sandbox.str("type").or_else(|| sandbox.str("mode")).as_deref() {
        Some("read-only") => Writable::Nothing,
        Some("workspace-write") if sandbox.array("writable_roots").is_empty() => Writable::Project,
        _ => Writable::ProjectAndHome,
    };
    (writable, options.str("approval_policy").is_none_or(|policy| policy != "never"))
}
