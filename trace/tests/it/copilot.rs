//! What Copilot CLI's files hold beyond the sessions of `real_agents`: approvals, aborts, errors, truncation and forks.

use rollbook_trace::event::Verdict;
use serde_json::{Value, json};

use crate::rollout::Read;

type Event = (&'static str, Value);

fn read(events: &[Event]) -> Read {
    let start = ("session.start", json!({"sessionId": "c", "context": {"cwd": "/shop"}}));
    let line = |((kind, data), second): (&Event, i64)| {
        let time = jiff::Timestamp::from_second(1_800_000_000 + second).unwrap().to_string();
        format!("{}\n", json!({"type": kind, "data": data, "id": format!("e{second}"), "timestamp": time}))
    };
    Read::bytes([&start].into_iter().chain(events).zip(0..).map(line).collect::<String>())
}

fn user(text: &str) -> Event {
    ("user.message", json!({"content": text}))
}

fn says(text: &str) -> Event {
    ("assistant.message", json!({"content": text}))
}

fn calls(ids: &[&str]) -> Event {
    let request = |id| json!({"toolCallId": id, "name": "bash", "arguments": {"command": "make"}});
    ("assistant.message", json!({"content": "", "toolRequests": Vec::from_iter(ids.iter().map(request))}))
}

fn result(id: &str) -> Event {
    ("tool.execution_complete", json!({"toolCallId": id, "success": true, "result": {"content": "done"}}))
}

#[test]
fn results_are_sent_in_the_order_of_their_calls() {
    let read = read(&[user("one"), calls(&["a", "b"]), result("b"), result("a"), says("1")]);
    assert_eq!(read.requests()[1], "completed: one, call a, call b, result a, result b");
    read.assert_clean();
}

#[test]
fn an_answered_permission_request_is_an_approval() {
    let asked = json!({"requestId": "r", "permissionRequest": {"toolCallId": "a", "kind": "shell"}});
    let answered = json!({"requestId": "r", "result": {"kind": "approved"}});
    let permission = [("permission.requested", asked), ("permission.completed", answered)];
    let read = read(&[&[user("one"), calls(&["a"])], &permission[..], &[result("a"), says("1")]].concat());
    assert_eq!(read.stats().approvals, [(Verdict::Approved, 1)].into());
    read.assert_clean();
}

#[test]
fn an_abort_interrupts_the_turn_and_its_calls_and_an_error_fails_one() {
    let error = ("session.error", json!({"errorType": "query", "message": "Bad request", "statusCode": 400}));
    let read = read(&[user("one"), calls(&["a"]), ("abort", json!({})), user("two"), error]);
    assert_eq!(read.outcomes(), ["interrupted", "failed"]);
    assert_eq!(read.calls(), ["bash interrupted"]);
    assert_eq!(read.requests(), ["completed: one", "failed: one, call a, result a, two"]);
}

#[test]
fn truncation_drops_the_oldest_messages_and_never_half_of_a_call() {
    let truncation = ("session.truncation", json!({"messagesRemovedDuringTruncation": 2}));
    let read = read(&[user("one"), calls(&["a"]), result("a"), says("1"), user("two"), truncation, says("2")]);
    assert_eq!(read.requests()[2], "completed: 1, two");
    read.assert_clean();
}

#[test]
fn a_fork_counts_only_its_own_work_and_an_unknown_event_is_counted() {
    let forked = ("session.info", json!({"infoType": "fork", "message": "Forked from a session."}));
    let read = read(&[user("one"), says("1"), forked, user("two"), ("session.hologram", json!({})), says("2")]);
    assert_eq!(read.requests(), ["completed: one, 1, two"]);
    assert_eq!(read.stats().unknown_records, [("session.hologram".into(), 1)].into());
}
