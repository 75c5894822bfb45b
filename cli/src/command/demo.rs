//! `rollbook demo`: the real runtime and tools, with a script in place of a model.

use clap::Parser;
use rollbook_replay::FakeProvider;
use rollbook_report::text::objects::outcome_style;
use rollbook_report::text::{BOLD, DIM, Line};
use rollbook_runtime::{Agent, ApprovalPolicy, SandboxMode, Settings, detect_backend};
use rollbook_trace::event::Outcome;

use crate::failure::{Failure, Result};
use crate::view::{invocation, quoted};
use crate::{App, Status};

const PROMPT: &str = "check.sh fails. Find the bug and fix it.";
const FILES: [(&str, &str); 2] = [
    ("total.sh", "total=0\nshift\nfor price in \"$@\"; do\n  total=$((total + price))\ndone\necho \"$total\"\n"),
    (
        "check.sh",
        "got=$(sh total.sh 5 10 20)\n[ \"$got\" = 35 ] || { echo \"expected 35, got $got\"; exit 1; }\necho ok\n",
    ),
];
/// AGENTS.md as it was when the session passed, and as it is when it fails.
const INSTRUCTIONS: [&str; 2] = [
    "Read a file before you patch it.\nRun check.sh before you say that something is fixed.\n",
    "Run check.sh before you say that something is fixed.\n",
];
const RULES: &str = include_str!("../demo/rules.toml");

/// A command line, as a user would type it.
#[derive(Parser)]
struct CommandLine {
    #[command(subcommand)]
    command: super::Command,
}

pub(super) fn run(app: &mut App) -> Result<Status> {
    app.out.line(format!("Running the agent twice in a temporary project, with a script for a model: \"{PROMPT}\""));
    let passed = record_session(app, include_str!("../demo/passed.script"), INSTRUCTIONS[0])?;
    let failed = record_session(app, include_str!("../demo/failed.script"), INSTRUCTIONS[1])?;
    let rules = app.store.home().join("demo-rules.toml");
    std::fs::write(&rules, RULES).map_err(|cause| Failure::io("write", &rules, &cause))?;

    let replayed = run_step(app, "1. Replay the failure, offline", &["replay", &failed])?;
    let compared = run_step(app, "2. Diff it with the run that passed", &["diff", &passed, &failed])?;
    let check = ["check", &failed, "--rules", &rules.to_string_lossy()];
    let checked = run_step(app, "3. Assert that it does not happen again", &check)?;
    app.out.blank();
    app.out.line(format!("Both sessions are in {}. Try:", app.store.home().display()));
    let suggestions = [
        (format!("show {passed}"), "the timeline"),
        (format!("why {passed} total.sh"), "who changed this file"),
        (format!("diff {passed} --requests 2"), "whether a request kept the prompt cache"),
        (format!("replay {passed} -c tool_output_token_limit=8"), "where a changed setting first matters"),
        ("list ~/.codex/sessions".into(), "your Codex sessions, which every command reads in place"),
    ];
    let width = suggestions.iter().map(|(command, _)| command.len()).max().unwrap_or(0);
    for (command, purpose) in suggestions {
        app.out.line(Line::from(format!("  {} {command:width$}", invocation())).with(DIM, format!("  # {purpose}")));
    }
    // The demo holds if the failure replays, and both the diff and the rule catch it.
    Ok(([replayed, compared, checked] == [Status::Holds, Status::Fails, Status::Fails]).into())
}

/// Prints a command line under `heading`, and runs exactly that command.
fn run_step(app: &mut App, heading: &str, words: &[&str]) -> Result<Status> {
    let line: Vec<_> = words.iter().map(|word| quoted(word)).collect();
    app.out.blank();
    app.out.note(format!("# {heading}"));
    app.out.line(Line::styled(BOLD, format!("$ {} {}", invocation(), line.join(" "))));
    CommandLine::try_parse_from(["rollbook"].iter().chain(words)).map_err(Failure::new)?.command.run(app)
}

/// Runs `script` in a new project, and returns the session's short id.
fn record_session(app: &mut App, script: &str, instructions: &str) -> Result<String> {
    let project = rollbook_trace::TemporaryFolder::new("demo")?;
    for (name, text) in FILES.into_iter().chain([("AGENTS.md", instructions)]) {
        let path = project.path().join(name);
        std::fs::write(&path, text).map_err(|cause| Failure::io("write", &path, &cause))?;
    }
    let mut settings = Settings::for_model("scripted");
    settings.model_provider = "script".into();
    settings.custom_tools = true;
    settings.approval_policy = ApprovalPolicy::Never;
    // These commands are the demo's own, so they may run where there is no sandbox.
    if detect_backend(&std::env::current_dir().unwrap_or_default(), true).is_none() {
        settings.sandbox_mode = SandboxMode::DangerFullAccess;
    }
    let provider = FakeProvider::new(script.parse().map_err(Failure::new)?);
    let agent = Agent::new(app.store.clone(), provider, settings)
        .cwd(project.path())
        .env(std::env::vars_os().filter(|(name, _)| name.eq_ignore_ascii_case("PATH")));
    let (id, outcome): (String, Outcome) = crate::agent::block_on(async {
        let mut thread = agent.start_thread().await?;
        let outcome = thread.run(PROMPT).await?.outcome;
        let id = thread.id().to_owned();
        thread.close()?;
        Ok((id, outcome))
    })?;
    let id = app.short_id(&id)?;
    app.out.line(Line::styled(BOLD, format!("  {id}  ")).with(outcome_style(outcome), outcome.as_str()));
    app.out.flush();
    Ok(id)
}
