//! A session that an earlier release recorded verifies as it was, and goes on under today's decisions.
//!
//! The recordings in `fixtures/behaviour-1` hold each decision that version 2 makes otherwise.

use std::path::{Path, PathBuf};

use rollbook_trace::Trace;
use rollbook_trace::event::{CallStatus, Event, Outcome};

use crate::support::{Place, files_below};

const RULE: &str = "[[rule]]\nprefix = [\"stock\", \"delete\"]\ndecision = \"forbid\"\n";
const SCHEMA: &str = r#"{"type": "object", "required": ["count"]}"#;

/// What version 1 ran and accepted, and version 2 does not.
const SCRIPT: &str = "run stock -n shop delete nuts\n---\nsay Twelve bolts.\n---\nsay {\"count\": 12}";

fn recordings() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures").join("behaviour-1")
}

fn place() -> Place {
    let place = Place::new();
    place.write(place.home().join("rules/own.toml"), RULE);
    place.write("schema.json", SCHEMA);
    place
}

fn versions(trace: &Trace) -> Vec<u32> {
    let recorded = trace.records().iter().filter_map(|record| match record.event {
        Event::SessionStarted { behaviour, .. }
        | Event::SessionResumed { behaviour, .. }
        | Event::Forked { behaviour, .. } => behaviour,
        _ => None,
    });
    recorded.collect()
}

/// The last session played `SCRIPT` under version 2, and verifies from its first event on.
#[track_caller]
fn assert_went_on_under_version_2(place: &Place) {
    let trace = place.verified();
    let versions = versions(&trace);
    assert_eq!((versions.first(), versions.last()), (Some(&1), Some(&2)));
    let call = trace.session().calls.values().next_back().unwrap();
    assert_eq!(
        (call.result.as_ref().unwrap().status, trace.session().outcome()),
        (CallStatus::Denied, Outcome::Completed)
    );
}

#[test]
fn an_old_recording_verifies_as_it_was_and_departs_under_the_latest_behaviour() {
    let place = place();
    let bundle = recordings().join("decisions.rollbook");
    let trace = Trace::open(&bundle).unwrap();
    let first = trace.session().calls.values().next().unwrap();
    assert!(first.start.is_some() && trace.session().outcome() == Outcome::Completed);

    place.run(&["replay", bundle.to_str().unwrap()]).exits(0).stdout_contains("this build sends the same bytes");
    place.run(&["replay", bundle.to_str().unwrap(), "--latest"]).exits(1).stdout_contains("credentials");
}

#[test]
fn each_session_of_an_old_store_resumes_under_the_new_behaviour() {
    let place = place();
    let store = recordings().join("store");
    let logs = files_below(&store);
    for path in &logs {
        place.write(place.home().join(path.strip_prefix(&store).unwrap()), std::fs::read(path).unwrap());
    }
    assert_eq!(place.run(&["list", "--json"]).exits(0).json()["sessions"].as_array().unwrap().len(), 3);
    for log in logs {
        let id = log.file_stem().unwrap().to_str().unwrap();
        let ran = place.play(SCRIPT, &["--output-schema", "schema.json", "resume", id, "Count again."]).exits(0);
        assert_eq!(ran.stdout.trim(), r#"{"count": 12}"#);
        assert_went_on_under_version_2(&place);
        assert!(
            std::fs::read(place.home().join("sessions").join(log.file_name().unwrap()))
                .unwrap()
                .starts_with(&std::fs::read(&log).unwrap())
        );
    }
}

#[test]
fn an_old_bundle_is_imported_and_resumed() {
    for name in ["decisions.rollbook", "takeover.rollbook"] {
        let place = place();
        place.run(&["import", recordings().join(name).to_str().unwrap()]).exits(0);
        place.play(SCRIPT, &["--output-schema", "schema.json", "resume", "last", "Count again."]).exits(0);
        assert_went_on_under_version_2(&place);
    }
}

#[test]
fn a_fork_in_the_middle_of_an_old_turn_takes_the_new_behaviour() {
    let place = place();
    let bundle = recordings().join("decisions.rollbook");
    place.write("script", SCRIPT);
    place.run(&["fork", bundle.to_str().unwrap(), "--at", "request:2", "--script", "script", "-C", "."]).exits(0);
    assert_went_on_under_version_2(&place);
    assert!(!place.trace().records().iter().any(|record| matches!(record.event, Event::SessionResumed { .. })));
}
