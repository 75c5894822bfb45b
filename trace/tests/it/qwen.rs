//! What Qwen Code's files hold beyond the sessions of `real_agents`: rewinds, forks, kills and damage.

use rollbook_trace::Trace;
use serde_json::{Value, json};

use crate::importing::contents;
use crate::real_agents::{copy_of, fixture};
use crate::rollout::Read;
use crate::transcript::{Transcript, children};

/// Qwen Code's lines are chained as Claude Code's are.
fn add(lines: Transcript, kind: &str, part: Value) -> Transcript {
    let role = if kind == "assistant" { "model" } else { "user" };
    lines.line(kind, json!({"message": {"role": role, "parts": [part]}}))
}

fn turn(lines: Transcript, prompt: &str, answer: &str) -> Transcript {
    add(add(lines, "user", json!({"text": prompt})), "assistant", json!({"text": answer}))
}

fn one_turn() -> Transcript {
    turn(Transcript::new("q"), "one", "1")
}

#[test]
fn a_line_whose_parent_is_further_back_rewinds_the_context() {
    let read = turn(turn(one_turn(), "two", "2").under(2), "three", "3").read();
    assert_eq!(read.requests(), ["completed: one", "completed: one, 1, two", "completed: one, 1, three"]);
    read.assert_clean();
}

#[test]
fn a_fork_counts_only_its_own_work() {
    let mut copy = one_turn().fork("f", 1);
    for line in &mut copy.lines {
        line["forkedFrom"] = json!({"sessionId": "q", "messageUuid": line["uuid"]});
    }
    assert_eq!(turn(copy, "two", "2").read().requests(), ["completed: one, 1, two"]);
}

#[test]
fn a_call_that_a_kill_left_open_is_sent_with_a_stand_in() {
    let call = json!({"functionCall": {"id": "c1", "name": "run_shell_command", "args": {"command": "make"}}});
    let killed = add(add(Transcript::new("q"), "user", json!({"text": "one"})), "assistant", call);
    let read = turn(killed.wait(60), "two", "2").read();
    assert_eq!(read.requests(), ["completed: one", "completed: one, call c1, result c1, two"]);
    assert_eq!(read.calls(), ["run_shell_command outcome_unknown"]);
}

#[test]
fn a_lost_line_is_reported_and_the_rest_is_read() {
    let read = Read::bytes(turn(one_turn(), "two", "2").text().replacen("\"text\":\"1\"", "\"text\":1\"", 1));
    assert_eq!(read.findings(), ["error record-is-intact:2", "error parent-exists:3", "warning turn-ends:1"]);
    assert_eq!(read.requests(), ["completed: one, two"]);
}

#[test]
fn sub_agents_are_found_when_only_the_chat_is_named() {
    let chats = fixture("qwen/sub-agent/chats");
    let chat = chats.join(contents(&chats).keys().next().unwrap());
    assert_eq!(Trace::open(chat).unwrap().session().threads.len(), 2);
    let [child] = &children(&copy_of("qwen/sub-agent").only())[..] else { panic!("not one") };
    assert!(child.starts_with("Do a task <- call_"), "{child}");
}
