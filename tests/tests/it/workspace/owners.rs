//! A change leads to the call that made it, or says that it cannot.

use super::{changes, checked_out, listing};
use crate::support::{Place, Ran, steps};

/// Two commands that overlap, of which the first writes `made`.
const OVERLAPPING: &str = "run while [ ! -e ../second ]; do sleep 0.01; done; echo 1 > made
run touch ../second; while [ ! -e made ]; do sleep 0.01; done";

#[test]
fn why_leads_from_a_shell_change_to_its_call_cell_request_and_prompt() {
    let place = Place::new();
    let cell = "cell await tools.exec_command({cmd: 'echo 2 >> src/é.txt'})";
    let script = steps(&["patch\n  *** Add File: src/é.txt\n  +1", cell, "run rm src/é.txt"]);
    place.play(&script, &["-c", "features.code_mode=true", "Count to two."]).exits(0);
    let why = place.run(&["why", "last", "é.txt", "--json"]).exits(0).json();
    let each =
        |list: &serde_json::Value, key: &str| Vec::from_iter(list.as_array().unwrap().iter().map(|it| it[key].clone()));
    assert_eq!(each(&why["changes"], "change"), ["add", "update", "delete"]);
    assert_eq!(each(&why["changes"], "pinned"), [true; 3]);
    assert_eq!(each(&why["chains"][1], "kind"), ["call", "code_cell", "inference", "turn", "thread", "session"]);
    place
        .run(&["why", "last", "src/é.txt"])
        .exits(0)
        .stdout_contains("by 3 calls")
        .stdout_contains("echo 2 >>")
        .stdout_contains("Count to two.");
    place
        .run(&["why", "last", "other.txt"])
        .exits(2)
        .stderr_contains("changed: src/é.txt")
        .stderr_contains("build output");
    place.run(&["show", "last"]).exits(0).stdout_contains("delete src/é.txt");
    let graph = place.run(&["graph", "last"]).exits(0).stdout;
    assert_eq!(graph.matches("changed src/é.txt").count(), 3, "{graph}");

    let trace = place.trace();
    let versions = trace.file_versions().unwrap();
    let all = trace.file_changes();
    let text = |version: Option<_>| version.map(|it| versions.read(it).unwrap().unwrap().to_vec());
    let pairs: Vec<_> = all.iter().map(|it| versions.around(it).unwrap()).map(|(a, b)| (text(a), text(b))).collect();
    let one = Some(b"1\n".to_vec());
    let two = Some(b"1\n2\n".to_vec());
    assert_eq!(pairs, [(None, one.clone()), (one, two.clone()), (two, None)]);
}

#[test]
fn a_change_among_overlapping_calls_is_not_pinned_on_one() {
    let place = Place::new();
    // A command that is known to only read is no suspect.
    place.play(&steps(&[OVERLAPPING, "run echo 1 > alone\nrun ls"]), &["Go."]).exits(0);
    assert_eq!(changes(&place), ["add made call_1|call_2", "add alone call_3"]);
    place.run(&["why", "last", "made"]).exits(0).stdout_contains("cannot be pinned on one").stdout_contains("or by:");
}

#[test]
fn a_process_that_outlives_its_call_stays_a_suspect() {
    let place = Place::new();
    let job = "run (while [ ! -e ../go ]; do sleep 0.01; done; echo 1 > late; touch ../done) >/dev/null 2>&1 &";
    let later = "run touch ../go; while [ ! -e ../done ]; do sleep 0.01; done";
    let yielding = r#"call exec_command {"cmd": "while [ ! -e ../go ]; do sleep 0.01; done; echo 1 > late; touch ../done", "yield_time_ms": 250}"#;
    for first in [yielding].into_iter().chain(cfg!(target_os = "linux").then_some(job)) {
        place.shell("rm -f late ../go ../done").exits(0);
        place.play(&steps(&[first, later]), &["Go."]).exits(0);
        assert_eq!(changes(&place), ["add late call_1|call_2"], "{first}");
    }
}

#[test]
fn an_edit_between_two_runs_is_laid_on_no_call() {
    let place = Place::new();
    place.write("old", "x");
    place.play(&steps(&["run echo 1 > a"]), &["Go."]).exits(0);
    place.shell("echo mine > a; rm old; echo new > b").exits(0);
    let edited = listing(&place.project());
    place.play(&steps(&["run echo 2 > b"]), &["resume", "--last", "More."]).exits(0);
    let all = changes(&place);
    assert_eq!(all[..4], ["add a call_1", "update a outside", "add b outside", "delete old outside"]);
    assert!(all.len() == 5 && all[4].starts_with("update b call_"), "{all:?}");
    assert_eq!(checked_out(&place, &["last", "--at", "request:3"]), edited);
    place.run(&["why", "last", "old"]).exits(0).stdout_contains("Deleted while no call could write");
}

#[test]
fn an_edit_while_the_agent_waits_for_the_model_is_laid_on_no_call() {
    let place = Place::new();
    let script = "run echo 1 > a; echo > started\n---\nhttp 429 Wait.\nheader retry-after 3\n---\nrun echo 2 > b\n---\nsay Done.";
    let child = place.play_until_started(script, &["Go."]);
    let is_waiting = || place.trace().session().inferences.values().any(|inference| inference.retry.is_some());
    crate::support::wait_until("the agent waits", is_waiting);
    place.write("mine", "x");
    Ran::from(child.wait_with_output().unwrap()).exits(0);
    assert_eq!(changes(&place)[2..], ["add mine outside", "add b call_2"]);
}

#[test]
fn what_a_killed_call_wrote_may_be_its_own() {
    let place = Place::new();
    let mut child = place.play_until_started("run echo > started; sleep 600", &["Go."]);
    child.kill().unwrap();
    child.wait().unwrap();
    place.play("say Back.", &["resume", "--last", "Go on."]).exits(0);
    assert_eq!(changes(&place), ["add started call_1|outside"]);
    assert_eq!(standing(&place, "last", ONLY_SRC), "not-recorded");
}

const ONLY_SRC: &str = r#"each = "file"
require = "file.path.startsWith('src/')""#;
const ONLY_FIRST: &str = r#"each = "file"
require = "file.call.call_id == 'call_1'""#;

fn standing(place: &Place, session: &str, rule: &str) -> String {
    place.write("../rules.toml", format!("[rules.mine]\n{rule}\n"));
    let report = place.run(&["check", session, "--rules", "../rules.toml", "--json"]).json();
    report["rules"]["mine"].as_str().unwrap().to_owned()
}

#[test]
fn rules_about_files_are_judged_for_shell_commands() {
    let inside = "run mkdir -p src; echo 1 >> src/a";
    let outside = "run echo 1 >> README";
    let cases = [
        (inside, "true", ONLY_SRC, "held"),
        (outside, "true", ONLY_SRC, "violated"),
        (inside, "false", ONLY_SRC, "not-recorded"),
        (inside, "true", ONLY_FIRST, "held"),
        (OVERLAPPING, "true", ONLY_SRC, "violated"),
        (OVERLAPPING, "true", ONLY_FIRST, "not-recorded"),
    ];
    for (call, enabled, rule, expected) in cases {
        let place = Place::new();
        place.play(&steps(&[call]), &["-c", &format!("snapshots.enabled={enabled}"), "Go."]).exits(0);
        place.run(&["export", "last", "-o", "../s.rollbook"]).exits(0);
        place.run(&["export", "last", "--format", "jsonl", "-o", "../s.jsonl"]).exits(0);
        for session in ["last", "../s.rollbook", "../s.jsonl"] {
            assert_eq!(standing(&place, session, rule), expected, "{session}: {call}\n{rule}");
        }
    }
}

#[test]
fn they_are_not_where_the_snapshots_are_partial() {
    let place = Place::new();
    (0..20).for_each(|number| place.write(format!("many/{number}"), "x"));
    place.play(&steps(&["run mkdir src; echo 1 > src/a"]), &["-c", "snapshots.max_files=10", "Go."]).exits(0);
    assert_eq!(standing(&place, "last", ONLY_SRC), "not-recorded");
}
