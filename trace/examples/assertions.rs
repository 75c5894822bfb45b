//! Queries and assertions, as a test would use them: `cargo run -p rollbook-trace --example assertions`.
//!
//! Add `-- --fail` to see what a failure prints.

use rollbook_trace::event::{CallResult, Outcome, Usage};
use rollbook_trace::testing::{assert_all, assert_any, assert_none, assert_rules};
use rollbook_trace::{Answer, Recorder, RuleSet, Trace};

const RULES: &str = r#"
[rules.few-failures]
each = "call"
where = "call.status == 'failed'"
at_most = 2
per = "turn"
"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A test would say `rollbook_trace::testing::load("tests/sessions/release.rollbook")`.
    let last = if std::env::args().any(|argument| argument == "--fail") { "git push --force" } else { "git push" };
    let trace = session(&["cargo test", last])?;
    assert_rules(&trace, &RuleSet::built_in().with_text("RULES", RULES)?);

    let query = trace.query();
    assert_all(query.turns(), "stays in budget", |turn| turn.usage().map(|usage| usage.total() < 10_000));
    assert_none(query.calls(), "forces a push", |call| call.command().is_some_and(|it| it.contains("--force")));
    let tests = assert_any(query.calls(), "runs the tests", |call| call.command().as_deref() == Some("cargo test"));
    assert_eq!(tests.exit_code()?, Some(0));
    println!("{tests}, asked for by {}", tests.inference().ok_or("it has no owner")?);
    Ok(())
}

/// One turn that runs `commands`, one after another.
fn session(commands: &[&str]) -> rollbook_trace::Result<Trace> {
    let mut recorder = Recorder::in_memory("my-agent", "my-model")?;
    let turn = recorder.start_turn("Release it.")?;
    for (number, command) in commands.iter().enumerate() {
        let request = recorder.start_inference(turn)?;
        let answer = Answer::new().call(format!("c{number}"), "shell", serde_json::json!({"cmd": command}).to_string());
        let calls = recorder.finish_inference(request, answer.usage(Usage::new(900, 0)))?;
        recorder.finish_call(calls[0], CallResult::exited(0, "ok\n"))?;
    }
    recorder.end_turn(turn, Outcome::Completed)?;
    recorder.finish()
}
