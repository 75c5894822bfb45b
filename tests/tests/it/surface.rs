//! What programs outside Rollbook rely on: the Rust names that the manual shows, and the shape of each `--json` output.
//!
//! `docs.rs` pins `--help`, and `fixtures.rs` what was stored. A snapshot here may gain lines, and must never lose one.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use crate::support::Place;

/// Compiles only while each of these paths names a function or a method.
macro_rules! functions {
    ($($path:expr),* $(,)?) => {
        $(let _ = $path;)*
    };
}

/// The types are named where they are used, so a move or a rename fails to compile. The examples pin the rest.
#[tokio::test]
async fn the_names_that_the_manual_shows_keep_their_paths() -> Result<(), Box<dyn std::error::Error>> {
    use rollbook_replay::testing::{Scenario, assert_replays};
    use rollbook_replay::{FakeProvider, diff, fork, http, redact, shrink};
    use rollbook_runtime::{
        Agent, Approver, Body, CallInfo, Control, Hook, HttpProvider, Incoming, McpApproval, McpServer, Memory,
        Outgoing, Progress, Provider, Role, Settings, Thread, Tool, Turn, TurnResult, narrate,
    };
    use rollbook_trace::testing::{assert_all, assert_any, assert_built_in, assert_none, assert_rules, load, load_all};
    use rollbook_trace::{NotRecorded, Query, Recorder, RuleSet, Source, Store, Trace, check, secret};

    functions!(Agent::start_thread, Agent::resume_thread, Agent::hook, Thread::control, Thread::compact, Turn::finish);
    functions!(Control::abandon, Control::interrupt, Memory::extract, Memory::consolidate);
    let _ = |control: Control| control.interrupt_agent("reader");
    functions!(Outgoing::body, Source::check, Trace::files_at, Trace::file_changes, Trace::file_versions);
    functions!(Query::approvals, Query::inferences, Query::threads, Recorder::finish, Recorder::in_store, check);
    functions!(fork::Fork::at, fork::Fork::at_end, fork::Fork::write, fork::Fork::open, diff::diff, shrink::shrink);
    functions!(secret::Masker::new, secret::Finder::find, redact::Redactor::secrets, rollbook_replay::replay);
    let _: Option<(&dyn Approver, &dyn Provider, &dyn Body)> = None;
    let _: Option<(Incoming, Hook, http::Server, NotRecorded)> = None;

    let place = Place::new();
    HttpProvider::new("http://127.0.0.1:1/v1")?.bearer("a-made-up-key")?;
    let mut tracker = McpServer::stdio("tracker-mcp", ["--project", "shop"]);
    tracker.approval = McpApproval::Prompt;
    let lookup = Tool::new("lookup", "Finds a ticket.", "{}", async |arguments| Ok(arguments["id"].to_string()));
    let provider = FakeProvider::new("call lookup {\"id\": 7}\n---\nsay Fixed.".parse()?);
    let agent = Agent::new(Store::new(place.home()), provider, Settings::for_model("m")).cwd(place.project());
    let agent = agent.env([("HOME", place.root())]).tool(lookup).role("reader", Role::default());
    let _ = agent.clone().mcp_server("tracker", tracker).mcp_server("wiki", McpServer::http("http://127.0.0.1:1"));

    let mut thread = agent.start_thread().await?;
    let mut turn = thread.run_streamed("Fix ticket 7.");
    let mut said = String::new();
    while let Some(progress) = turn.next().await {
        match progress {
            Progress::TextDelta(text) => said += &text,
            Progress::Recorded { .. } | Progress::Child { .. } => {}
            _ => {}
        }
    }
    let result: TurnResult = turn.finish().await?;
    assert_eq!((said.as_str(), result.answer.as_deref()), ("Fixed.", Some("Fixed.")));
    drop(thread);
    let _ = |call: CallInfo| (call.server, call.mcp_result);
    let _ = |trace: &Trace| narrate(trace, &mut |_| {});
    let _ = |rules: &RuleSet, trace: &Trace| assert_rules(trace, rules);
    let _ = || Scenario::new("say Done.").file("a", "").prompt("Go.").run().read("a");

    let trace = load(place.trace().path());
    assert_replays(&trace);
    assert_built_in(&trace);
    assert_eq!(load_all(place.home().join("sessions")).len(), 1);
    let query = trace.query();
    assert_all(query.turns(), "stays in budget", |turn| turn.usage().map(|usage| usage.total() < 10_000));
    assert_any(query.calls(), "looks up", |call| call.name == "lookup");
    assert_none(query.calls(), "forces a push", |call| call.command().is_some_and(|it| it.contains("--force")));
    Ok(())
}

/// Adds a line for each path in `value` with the type that it has.
fn add_shape(path: &str, value: &Value, lines: &mut BTreeSet<String>) {
    let kind = match value {
        // What an event holds is pinned by the format's own tests, and these maps are keyed by data.
        Value::Object(_) if [".event", ".values", ".input[]", ".tools[]"].iter().any(|end| path.ends_with(end)) => {
            "object"
        }
        Value::Object(members) => {
            members.iter().for_each(|(name, member)| add_shape(&format!("{path}.{name}"), member, lines));
            "object"
        }
        Value::Array(values) => {
            values.iter().for_each(|value| add_shape(&format!("{path}[]"), value, lines));
            "array"
        }
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    };
    lines.insert(format!("{path}: {kind}"));
}

#[test]
fn each_json_output_keeps_its_shape() {
    let place = Place::new();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures");
    std::os::unix::fs::symlink(fixtures, place.root().join("fixtures")).unwrap();
    let commands = [
        "run --script ../fixtures/greeting.script Go.",
        "import ../fixtures/family.rollbook",
        "list",
        "show ../fixtures/family.rollbook",
        "graph ../fixtures/family.rollbook",
        "why ../fixtures/family.rollbook request:1",
        "why ../fixtures/family.rollbook total.txt",
        "context ../fixtures/family.rollbook",
        "stats ../fixtures/tour.rollbook",
        "stats ../fixtures/tour.rollbook --by tool",
        "stats ../fixtures/tour.rollbook --by day",
        "search . ../fixtures/family.rollbook",
        "check ../fixtures/tour.rollbook",
        "check ../fixtures/behaviour-1/store",
        "replay ../fixtures/tour.rollbook",
        "replay ../fixtures/tour.rollbook --latest",
        "diff ../fixtures/tour.rollbook ../fixtures/family.rollbook",
        "checkout ../fixtures/family.rollbook ../files",
        "rm last",
        "gc",
        "config",
    ];
    let mut shapes = String::new();
    for command in commands {
        let ran = place.shell(&format!("\"$ROLLBOOK\" {command} --json"));
        let mut lines = BTreeSet::new();
        serde_json::Deserializer::from_str(&ran.stdout)
            .into_iter()
            .for_each(|it| add_shape("", &it.unwrap(), &mut lines));
        assert!(!lines.is_empty(), "{command}: {}", ran.stderr);
        shapes += &format!("$ rollbook {command} --json\n{}\n\n", Vec::from_iter(lines).join("\n"));
    }
    insta::assert_snapshot!(shapes);
}
