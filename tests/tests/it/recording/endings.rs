//! How calls and runs end, where the requests alone show little of that.

use rollbook_core::wire::Wire;
use rollbook_trace::Trace;
use serde_json::json;

use super::purposes::step;
use crate::serving::rig::{Running, calls, record, result, says};
use crate::support::Place;

const FILE: &str = "run.rollbook.yaml";

/// The status of each call and then the outcome of each turn, which the session's YAML recording must have too.
#[track_caller]
fn endings(place: &Place) -> String {
    let read = |trace: &Trace| {
        let session = trace.session();
        let statuses = session.calls.values().map(|call| call.status.as_str());
        statuses.chain(session.turns.values().map(|turn| turn.outcome.as_str())).collect::<Vec<_>>().join(" ")
    };
    place.run(&["export", "last", "-o", FILE]).exits(0);
    assert_eq!(read(&Trace::open(place.project().join(FILE)).unwrap()), read(&place.trace()));
    place.run(&["replay", "last"]).exits(0);
    read(&place.trace())
}

/// Records a command that runs `exit` when it is stopped. The test sends its requests for it.
fn record_command(place: &Place, provider: &Running, exit: &str) -> Running {
    let command = format!("trap '{exit}' TERM; echo $ROLLBOOK_BASE_URL; while :; do sleep 0.02; done");
    let upstream = format!("http://127.0.0.1:{}/v1", provider.port);
    Running::start(place, &["record", "--upstream", &upstream, "--", "sh", "-c", &command])
}

#[test]
fn a_commands_exit_tells_a_run_that_stopped_at_a_call_from_one_that_died_in_it() {
    for (offered, called, exit, expected) in [
        (["find", "send_mail"], "send_mail", "exit 0", "not_recorded completed"),
        (["find", "send_mail"], "send_mail", "exit 1", "unfinished unfinished"),
        (["find", "submit_report"], "submit_report", "exit 0", "not_recorded completed"),
        (["find", "submit_report"], "submit_report", "kill -9 $$", "unfinished unfinished"),
        (["find", "submit_report"], "find", "exit 0", "unfinished unfinished"),
    ] {
        let place = Place::new();
        let provider = Running::script(&place, &format!("call {called}"));
        let tools = offered.map(|name| json!({"type": "function", "function": {"name": name}}));
        let proxy = record_command(&place, &provider, exit);
        proxy.post(Wire::Chat, &json!({"model": "m", "tools": tools, "messages": [says("user", "Go.")]}));
        proxy.stop().exits(i32::from(exit != "exit 0"));
        assert_eq!(endings(&place), expected, "{called}, {exit}");
    }
}

#[test]
fn a_prompt_that_comes_with_a_result_starts_a_turn_only_where_the_framework_adds_none() {
    for (client, turns) in [("Agents/Python 1", "completed completed"), ("OpenAI/Python 1", "completed")] {
        let place = Place::new();
        let provider = Running::script(&place, "call send_mail\n---\ncall send_mail");
        let proxy = record_command(&place, &provider, "exit 0");
        let call = calls("call_1", "send_mail", &json!({}));
        let messages = [says("user", "Go."), call, result("call_1", "Sent."), says("user", "Again.")];
        for length in [1, 4] {
            step(&proxy, &[&format!("user-agent: {client}")], &messages[..length]);
        }
        proxy.stop().exits(0);
        assert_eq!(endings(&place), format!("not_recorded not_recorded {turns}"));
    }
}

#[test]
fn a_sub_agent_that_stopped_at_a_call_is_completed_unless_its_caller_got_an_error() {
    let task = json!({"input": "Mail the customer about order A1."});
    for (told, expected) in
        [("Sent.", "not_recorded completed completed"), ("Error: no", "unfinished completed unfinished")]
    {
        let place = Place::new();
        let provider = Running::script(&place, &format!("call helper {task}\n---\ncall send_mail\n---\nsay Done."));
        let proxy = record_command(&place, &provider, "exit 0");
        let messages = [says("user", "Go."), calls("call_1", "helper", &task), result("call_1", told)];
        step(&proxy, &[], &messages[..1]);
        step(&proxy, &[], &[says("system", "You help."), says("user", task["input"].as_str().unwrap())]);
        step(&proxy, &[], &messages);
        proxy.stop().exits(0);
        assert_eq!(endings(&place), format!("not_recorded {expected}"));
    }
}

#[test]
fn a_coding_agents_call_succeeded_only_if_its_result_shows_that() {
    let qwen = |code| format!("Command: x\nOutput: y\nError: (none)\nExit Code: {code}\nSignal: (none)");
    let check = |header: &str, cases: &[(&str, &str)], expected: &str| {
        let arguments = |tool: &str| if tool.contains("sh") { json!({"command": "x"}) } else { json!({}) };
        let replies = cases.iter().map(|(tool, _)| format!("call {tool} {}\n---\n", arguments(tool)));
        let place = Place::new();
        record(&place, &(replies.collect::<String>() + "say Done."), |proxy| {
            let mut messages = vec![says("system", "You are operating inside pi, a coding agent harness.")];
            messages.retain(|_| header.starts_with("x-pi"));
            messages.push(says("user", "Go."));
            for (number, (tool, text)) in (1..).zip(cases) {
                step(proxy, &[header], &messages);
                let id = format!("call_{number}");
                messages.extend([calls(&id, tool, &arguments(tool)), result(&id, text)]);
            }
            // Copilot CLI has its header only in a turn's first request.
            step(proxy, &[if header.starts_with("x-interaction") { "x-initiator: agent" } else { header }], &messages);
        });
        assert_eq!(endings(&place), format!("{expected} completed"), "{header}");
    };
    check(
        "user-agent: codex_exec/1",
        &[
            ("apply_patch", "apply_patch verification failed: no such file"),
            ("mcp__db__query", "Wall time: 0.1 seconds\nOutput:\nno such table"),
            ("view_image", "unable to locate image"),
            ("update_plan", "Plan updated"),
        ],
        "failed not_recorded not_recorded succeeded",
    );
    check(
        "user-agent: opencode/1",
        &[("bash", "ls: no such file"), ("edit", "Could not find oldString"), ("write", "Wrote file successfully.")],
        "not_recorded not_recorded succeeded",
    );
    check(
        "user-agent: QwenCode/1",
        &[("run_shell_command", &qwen(2)), ("run_shell_command", &qwen(0)), ("read_file", "File not found")],
        "failed succeeded not_recorded",
    );
    check(
        "x-interaction-type: conversation-user",
        &[
            ("bash", "no\n<shellId: 0 completed with exit code 1>"),
            ("create", "Path already exists"),
            ("create", "Created file a"),
        ],
        "failed not_recorded succeeded",
    );
    check(
        "x-pi: 1",
        &[("bash", "no\n\nCommand exited with code 1"), ("read", "ENOENT"), ("write", "Successfully wrote 1 bytes")],
        "failed not_recorded succeeded",
    );
}
