//! The helpers for users' tests: scripted scenarios and replay assertions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rollbook_replay::Options;
use rollbook_replay::testing::{Scenario, assert_replays, assert_replays_with};
use rollbook_runtime::Consent;
use rollbook_trace::event::Scope;
use rollbook_trace::testing::{assert_any, assert_built_in, load};

use crate::support::Place;

fn failure<T>(test: impl FnOnce() -> T) -> String {
    *catch_unwind(AssertUnwindSafe(test)).map(drop).unwrap_err().downcast::<String>().unwrap()
}

#[tokio::test]
async fn a_scenario_runs_real_tools_and_asks_the_test_for_approval() {
    let run =
        Scenario::new("run cp src/a \"$TO\"\n---\nsay Copied.\n---\nrun rm src/a\n---\nsay Refused.")
            .file("src/a", "pears\n")
            .env("TO", "b")
            .prompt("Copy.")
            .prompt("Remove.")
            .approve(|request| {
                if request.subject.starts_with("rm") { Consent::Deny(None) } else { Consent::Approve(Scope::Once) }
            })
            .run();
    assert_eq!((run.read("src/a"), run.read("b")), ("pears\n".into(), "pears\n".into()));
    let query = run.trace().query();
    let refused = assert_any(query.calls(), "is refused", |call| call.ran().map(|ran| !ran));
    assert_eq!((refused.turn().unwrap().number, query.approvals().unwrap().count()), (2, 2));
    assert_built_in(run.trace());
    assert_eq!(assert_replays(run.trace()).requests, 4);
    let project = run.project().to_owned();
    drop(run);
    assert!(!project.exists());
}

#[test]
fn a_bundle_that_diverges_shows_both_sides_and_commands_that_work() {
    let place = Place::new();
    let bundle = place.project().join("my run.rollbook");
    Scenario::new("run seq 500\n---\nsay Done.").run().trace().export_bundle(&bundle).unwrap();
    assert_replays(&load(&bundle));
    let mut options = Options::default();
    options.overrides.push(("tool_output_token_limit".into(), 8.into()));
    let text = failure(|| assert_replays_with(&load(&bundle), &options));
    for part in ["does not replay", "of request 2", "in turn 1", "recorded: ", "now:      "] {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
    let arguments = text.lines().find_map(|line| line.strip_prefix("  rollbook ")).unwrap();
    place.shell(&format!("\"$ROLLBOOK\" {arguments}")).exits(1).stdout_contains("input[4].output");
}

#[test]
fn a_failing_test_keeps_its_session() {
    let text = failure(|| Scenario::new("say Nothing to do.").run().read("missing"));
    let log = text.lines().find_map(|line| line.strip_prefix("  rollbook show ")).unwrap().trim_matches('\'');
    assert_eq!(load(log).session().turns.len(), 1);
    let is_folder =
        |path: &&std::path::Path| path.file_name().unwrap().to_string_lossy().starts_with("rollbook-scenario-");
    std::fs::remove_dir_all(std::path::Path::new(log).ancestors().find(is_folder).unwrap()).unwrap();
}

#[test]
fn a_scenario_that_cannot_run_says_why() {
    assert!(failure(|| Scenario::new("say Hi.\nrnu ls")).contains("line 2"));
    assert!(failure(|| Scenario::new("say Hi.").file("../a", "").run()).contains("not inside the project"));
}
