//! Queries reach an object's owners, and a failed assertion shows them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rollbook_trace::testing::{assert_all, assert_any, assert_built_in, assert_none, assert_rules, load, load_all};
use rollbook_trace::{Recorder, RuleSet};

use crate::rollout::{Folder, Read, Rollout};

#[track_caller]
fn fails<T>(assertion: impl FnOnce() -> T, parts: &[&str]) -> String {
    let text = *catch_unwind(AssertUnwindSafe(assertion)).map(drop).unwrap_err().downcast::<String>().unwrap();
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in\n{text}"));
    text
}

fn session() -> Read {
    Rollout::legacy("a").prompt("fix it").step("c1", "ls", 0).step("c2", "rm \u{1b}[2J\u{202e}", 1).answer("ok").read()
}

#[test]
fn queries_reach_owners_and_content() {
    let read = session();
    let query = read.trace.query();
    let call = assert_any(query.calls(), "fails", |call| call.exit_code().map(|code| code == Some(1)));
    assert_eq!((call.inference().unwrap().number, call.output().unwrap().ends_with("out")), (2, true));
    let turn = call.turn().unwrap();
    assert_eq!((turn.prompt().as_str(), turn.answer().as_deref(), turn.calls().count()), ("fix it", Some("ok"), 2));
    assert_eq!(turn.usage().unwrap().total(), 330);
    assert!(call.approval().is_err() && query.approvals().is_err() && call.files().is_err());
    assert_all(query.calls(), "ran", |call| call.ran());
    assert_built_in(&read.trace);
}

#[test]
fn a_failure_shows_the_event_its_owners_and_a_command_and_disarms_them() {
    let read = session();
    let text = fails(
        || assert_none(read.trace.query().calls(), "removes", |call| call.command().unwrap().starts_with("rm")),
        &[
            "expected that none removes; 1 of 2 failed",
            r"exec_command `rm \u{1b}[2J\u{202e}` (exit 1)",
            ".jsonl:9\n  in request 2 (completed)\n  in turn 1 \"fix it\"\n  in the root thread\n  in session a\n",
            "rollbook why ",
        ],
    );
    assert!(!text.contains(['\u{1b}', '\u{202e}']));
}

#[test]
fn an_assertion_that_cannot_be_judged_fails() {
    let read = session();
    let query = read.trace.query();
    fails(|| assert_all(query.calls().filter(|call| call.name == "exec_comand"), "ran", |_| true), &["none to test"]);
    fails(|| assert_none(query.calls(), "was asked", |call| call.approval().map(|it| it.is_some())), &["not recorded"]);
    fails(|| assert_any(query.turns(), "is second", |turn| turn.number == 2), &["none of 1 does", "turn 1"]);
    let rules = RuleSet::built_in().with_text("r.toml", "[rules.quiet]\neach = 'approval'\nat_most = 0").unwrap();
    fails(|| assert_rules(&read.trace, &rules), &["error[quiet]: it cannot be judged", "r.toml:1"]);
}

#[test]
fn built_in_errors_and_unreadable_paths_fail() {
    let open = Rollout::legacy("a").prompt("fix").command("c1", "ls").count(9).step("c2", "pwd", 0).answer("ok");
    let folder = Folder::of(&[&open, &Rollout::legacy("b").turn("hi", "ok")]);
    assert_eq!(load_all(folder.path()).len(), 2);
    fails(|| assert_built_in(&load(folder.path().join(open.file_name()))), &["error[call-has-result]", ".jsonl:6"]);
    fails(|| load(folder.path()), &["holds 2 sessions"]);
    fails(|| load_all("no/such/folder"), &["no/such/folder", "relative paths start at"]);
}

#[test]
fn a_session_in_memory_is_saved_for_the_command() {
    let mut recorder = Recorder::in_memory("agent", "model").unwrap();
    recorder.start_turn("hello").unwrap();
    let trace = recorder.finish().unwrap();
    let text = fails(|| assert_none(trace.query().turns(), "starts", |_| true), &[]);
    let words = shlex::split(text.lines().last().unwrap()).unwrap();
    assert_eq!(load(&words[2]).locate(&words[3]).unwrap().event.kind(), "turn_started");
    std::fs::remove_file(&words[2]).unwrap();
}
