//! One Codex thread's lines become the turns, requests and calls that really happened.

use rollbook_trace::event::{CallStatus, FailureKind, Gap, Requester};
use serde_json::json;

use crate::rollout::{Read, Rollout, exited, message, usage};

#[test]
fn each_request_carries_the_history_before_it() {
    for start in Rollout::both() {
        let read = start.prompt("fix").say("looking").step("c1", "ls", 0).answer("done").turn("more", "no").read();
        let requests = [
            "completed: fix",
            "completed: fix, looking, call c1, result c1",
            "completed: fix, looking, call c1, result c1, done, more",
        ];
        assert_eq!(read.requests(), requests);
        assert_eq!(read.outcomes(), ["completed", "completed"]);
        let tokens = read.stats().tokens;
        assert_eq!((tokens.input, tokens.cached_input, tokens.output, tokens.total()), (300, 150, 30, 330));
        let settings = &read.trace.session().request(1).unwrap().settings;
        assert_eq!((settings.model.as_deref(), settings.context_window), (Some("small"), Some(5000)));
        read.assert_clean();
    }
}

#[test]
fn what_codex_injects_is_not_the_prompt() {
    let start = Rollout::legacy("a").begin().user("# AGENTS.md instructions for /shop").user("<environment_context>");
    let read = start.user("fix").answer("done").read();
    let turn = read.trace.session().root_turns().next().unwrap();
    assert_eq!(read.trace.content(turn.prompt.as_ref().unwrap()).text, "fix");
}

#[test]
fn codexs_bookkeeping_is_not_sent() {
    let mut prompt = message("user", "fix");
    prompt["internal_chat_message_metadata_passthrough"] = json!({"turn_id": "t"});
    let start = Rollout::paginated("a").begin().item(prompt).item(json!({"type": "ghost_snapshot"}));
    let read = start.line("from_the_future", json!({})).answer("done").read();
    let session = read.trace.session();
    let sent = session.seen_by(session.request(1).unwrap()).map(|entry| read.trace.text(&entry.item.json));
    let sent: Vec<serde_json::Value> = sent.map(|text| serde_json::from_str(&text).unwrap()).collect();
    assert_eq!(sent, [message("user", "fix")]);
    read.assert_clean();
}

#[test]
fn a_failed_turn_ends_with_a_failed_request() {
    let too_many = json!({"response_too_many_failed_attempts": {"http_status_code": 429}});
    let cases = [
        (json!("context_window_exceeded"), "no room", FailureKind::ContextOverflow),
        (json!("usage_limit_exceeded"), "no more", FailureKind::Quota),
        (too_many, "gave up", FailureKind::RateLimit),
        (json!({"response_stream_disconnected": {"http_status_code": null}}), "gone", FailureKind::StreamCut),
        (json!("other"), r#"{"error":{"code":"context_length_exceeded","message":"x"}}"#, FailureKind::ContextOverflow),
        (json!(null), "odd", FailureKind::Other),
    ];
    for (class, text, kind) in cases {
        let read = Rollout::paginated("a").prompt("fix").step("c1", "ls", 0).fail(class, text).turn("on", "ok").read();
        assert_eq!(read.requests()[1], "failed: fix, call c1, result c1");
        assert_eq!(read.trace.session().request(2).unwrap().error.as_ref().unwrap().kind, kind, "{text}");
        assert_eq!(read.outcomes(), ["failed", "completed"]);
    }
}

#[test]
fn a_cut_stream_keeps_its_items_and_is_retried() {
    for start in Rollout::both() {
        let read = start.prompt("fix").command("c1", "ls").output("c1", "x").recount().answer("done").read();
        assert_eq!(read.requests(), ["failed: fix", "completed: fix, call c1, result c1"]);
        assert_eq!(read.trace.session().request(2).unwrap().attempt, 2);
        read.assert_clean();
    }
}

#[test]
fn a_provider_that_reports_no_usage_has_no_cut_streams() {
    let start = Rollout::legacy("a").prompt("fix").command("c1", "ls").output("c1", "x").recount();
    let read = start.say("done").recount().end().read();
    assert_eq!(read.requests(), ["completed: fix", "completed: fix, call c1, result c1"]);
}

#[test]
fn a_note_among_the_outputs_does_not_split_a_response() {
    let start = Rollout::legacy("a").prompt("fix").command("c1", "ls").item(message("developer", "saved"));
    let read = start.output("c1", "x").count(100).answer("done").read();
    assert_eq!(read.requests(), ["completed: fix", "completed: fix, call c1, saved, result c1"]);
    read.assert_clean();
}

#[test]
fn a_killed_call_has_an_unknown_outcome_and_is_sent_as_aborted() {
    for (start, status) in Rollout::both().into_iter().zip(["unfinished", "completed"]) {
        let killed = start.prompt("fix").command("c1", "make").command("c2", "ls").record(100).output("c2", "x");
        assert_eq!(killed.read().calls(), ["exec_command unfinished", "exec_command succeeded"]);
        assert_eq!(killed.read().findings(), ["warning turn-ends:2"]);

        let read = killed.turn("again", "done").read();
        let resumed = "completed: fix, call c1, result c1, call c2, result c2, again";
        assert_eq!(read.requests(), [&format!("{status}: fix"), resumed]);
        assert_eq!(read.calls(), ["exec_command outcome_unknown", "exec_command succeeded"]);
        assert_eq!(read.outcomes(), ["unfinished", "completed"]);
        assert_eq!(read.findings(), ["warning turn-ends:2"]);
    }
}

#[test]
fn an_interrupt_cancels_the_open_response_and_is_no_fault() {
    for start in Rollout::both() {
        let stopped = start.prompt("fix").command("c1", "make").recount().user("<turn_aborted>");
        let read = stopped.event("turn_aborted", json!({"reason": "interrupted"})).turn("on", "ok").read();
        assert_eq!(read.requests(), ["cancelled: fix", "completed: fix, call c1, result c1, <turn_aborted>, on"]);
        assert_eq!(read.calls(), ["exec_command interrupted"]);
        assert_eq!(read.outcomes(), ["interrupted", "completed"]);
        read.assert_clean();
    }
}

#[test]
fn a_calls_status_is_read_from_the_heading_alone() {
    use CallStatus::{Denied, Failed, Interrupted, Invalid, Succeeded};
    let quoted = exited(1, "x");
    let long_command = format!("Command: sh -c '{}'\n{}", "é\nOutput:\n".repeat(100), exited(2, "no"));
    let cases = [
        (exited(0, &quoted), Succeeded, Some(0), Some(quoted.as_str())),
        (exited(1, "no"), Failed, Some(1), Some("no")),
        (long_command, Failed, Some(2), Some("no")),
        ("Exit code: 3\nWall time: 0 seconds\nOutput:\nno".into(), Failed, Some(3), Some("no")),
        (json!({"output": "no", "metadata": {"exit_code": 4}}).to_string(), Failed, Some(4), Some("no")),
        ("Script notes\nOutput:\nkept".into(), Succeeded, None, None),
        ("Wall time: 0.8 seconds\naborted by user".into(), Interrupted, None, None),
        ("unsupported call: nope".into(), Invalid, None, None),
        ("patch rejected by user".into(), Denied, None, None),
        ("collab spawn failed: too many".into(), Failed, None, None),
    ];
    for (output, status, exit_code, printed) in cases {
        let read = Rollout::legacy("a").prompt("fix").command("c1", "ls").output("c1", &output).read();
        let result = read.trace.session().calls.values().next().unwrap().result.as_ref().unwrap();
        assert_eq!((result.status, result.exit_code), (status, exit_code), "{output}");
        assert_eq!(read.trace.text(&result.output), printed.unwrap_or(&output));
    }
}

#[test]
fn a_cell_owns_the_calls_that_only_ui_events_tell_of() {
    let cell = json!({"type": "custom_tool_call", "call_id": "c1", "name": "exec", "input": "await run()"});
    let command = json!({"type": "CommandExecution", "id": "exec-1", "command": ["sh", "-c", "make"], "exit_code": 2});
    let patch = json!({"call_id": "exec-2", "success": true, "changes": {"/shop/a.rs": {"type": "add"}}});
    let output = |text| json!({"type": "custom_tool_call_output", "call_id": "c1", "output": text});
    let start = Rollout::paginated("a").prompt("fix").item(cell).record(100);
    let ran = start.event("item_completed", json!({"item": command})).event("patch_apply_end", patch);
    let read = ran.item(output("first")).item(output("second")).count(100).answer("done").read();

    assert_eq!(read.calls(), ["exec succeeded", "exec_command failed", "apply_patch succeeded"]);
    let calls: Vec<_> = read.trace.session().calls.values().collect();
    assert!(calls[1..].iter().all(|call| call.requester == Requester::CodeCell(calls[0].id) && call.inferred));
    assert_eq!(read.trace.text(calls[1].command.as_ref().unwrap()), "make");
    assert_eq!(calls[2].result.as_ref().unwrap().files[0].path, "a.rs");
    assert_eq!((read.stats().code_cells, read.stats().tool_calls), (1, [("code_cell", 2)].into()));
    read.assert_clean();
}

#[test]
fn a_call_that_the_provider_runs_needs_no_output() {
    let search = json!({"type": "web_search_call", "status": "completed", "action": {"query": "pears"}});
    let read = Rollout::legacy("a").prompt("find").item(search).answer("here").turn("more", "no").read();
    assert_eq!(read.calls(), ["web_search succeeded"]);
    read.assert_clean();
}

#[test]
fn only_new_spending_is_counted() {
    let first = || Rollout::legacy("a").turn("one", "ok").prompt("two");
    let only_total = |tokens: u64| json!({"total_tokens": tokens});
    let recorded = Rollout::paginated("a").turn("one", "ok").prompt("two").say("ok").record(100);
    let record = recorded.lines.last().unwrap()["payload"].clone();
    let cases = [
        ("a repeat", first().recount().recount().answer("ok")),
        ("an estimate", first().raw_count(usage(100), only_total(70)).answer("ok")),
        ("a reset", first().raw_count(only_total(5000), only_total(4890)).say("ok").raw_count(usage(100), usage(100))),
        ("a record twice", recorded.line("token_usage_record", record).count(100)),
    ];
    for (trap, rollout) in cases {
        let read = rollout.read();
        assert_eq!(read.stats().tokens.input, 200, "{trap}");
        assert_eq!(read.requests(), ["completed: one", "completed: one, ok, two"], "{trap}");
    }
}

#[test]
fn without_turn_events_each_prompt_starts_a_turn() {
    let after = Rollout::start("a", "0.80.0", None).user("one").say("ok").count(100).user("two").recount().say("no");
    let before = Rollout::start("a", "0.47.0", None).user("one").count(100).say("ok").user("two").count(200).say("no");
    for rollout in [after.count(200), before] {
        let read = rollout.read();
        assert_eq!(read.requests(), ["completed: one", "completed: one, ok, two"]);
        assert_eq!(read.trace.session().request(2).unwrap().usage.unwrap().input, 200);
        assert_eq!(read.outcomes(), ["unknown", "unknown"]);
        read.assert_clean();
    }
}

#[test]
fn the_format_before_the_envelope_is_read() {
    let state = json!({"record_type": "state"});
    let head = json!({"id": "a", "timestamp": "2025-08-01T00:00:00Z"});
    let lines = [head, state.clone(), message("user", "one"), message("assistant", "ok"), state];
    let read = Read::bytes(lines.map(|line| format!("{line}\n")).concat());
    assert_eq!(read.requests(), ["completed: one"]);
    assert!(read.trace.session().not_recorded.contains(&Gap::Usage));
}
