//! What the reading commands print. The sessions have a fixed clock, so their whole output is pinned.

use rollbook_core::build;
use rollbook_runtime::{Consent, Settings};
use rollbook_tests::Stepper;
use rollbook_trace::event::{CallResult, Change, FileChange, Outcome, Scope};
use rollbook_trace::{Answer, Recorder};
use serde_json::{Value, json};

use crate::support::Place;

/// A turn with parallel calls, a retry, an approval and a patch; then one that fails.
fn recorded() -> Place {
    let mut settings = Settings::for_model("some-model");
    settings.base_instructions = Some("Work.".into());
    settings.tool_output_token_limit = 30;
    let mut session = Stepper::start(&Stepper::setup(settings), "Fix the build.\nIt broke today.");
    session.reply("think Look first.\nsay Looking.\nrun make\nrun cat Makefile\nusage 1200 30");
    let calls = session.running();
    session.finish_call(
        calls[1],
        CallResult::exited(0, (1..=40).map(|n| format!("line {n}\n")).collect::<String>().as_str()),
    );
    session.finish(2, "make: *** missing separator");
    session.reply("http 503 Busy.\nheader retry-after 2");
    session.pause();
    session.reply("run rm -rf build\npatch *** Update File: Makefile\n  -  cc\n  +\tcc\nusage 1400 50");
    session.consent(Consent::Approve(Scope::Turn));
    session.finish(0, "");
    let call = session.running()[0];
    let files = vec![FileChange::new("Makefile", Change::Update)];
    session.finish_call(call, build!(CallResult { files, ..CallResult::exited(0, "Success.") }));
    session.reply("say Fixed \"it\" <now>.\nusage 1500 10");
    session.say("And the \"tests\" <too>?");
    session.reply("http 429 insufficient_quota No credit.");
    session.driver.stop().unwrap();
    let place = Place::new();
    session.verified().export_bundle(place.project().join("s.rollbook")).unwrap();
    place
}

fn transcript(place: &Place, commands: &[&str]) -> String {
    let run = |command: &&str| {
        let ran = place.run(&command.split(' ').collect::<Vec<_>>());
        format!("$ rollbook {command}\n{}{}[{}]\n\n", ran.stdout, ran.stderr, ran.status.unwrap())
    };
    commands.iter().map(run).collect()
}

#[test]
fn show() {
    let commands = ["", " --errors", " --tool apply_patch", " --grep line.2[12]", " --turn 2", " --turn 3"]
        .map(|flags| format!("show s.rollbook{flags}"));
    let place = recorded();
    insta::assert_snapshot!(transcript(&place, &commands.each_ref().map(String::as_str)));
    place
        .run(&["show", "s.rollbook", "--full"])
        .stdout_contains("│ line 21")
        .stdout_contains("Look first.")
        .stdout_contains("<permissions>")
        .stdout_contains("*** End Patch");
    place.run(&["show", "s.rollbook", "--color", "always"]).stdout_contains("\x1b[");
    let events = place.run(&["show", "s.rollbook", "--json", "--tool", "apply_patch"]).json()["events"].take();
    assert_eq!(
        events.as_array().unwrap().iter().map(|event| &event["kind"]).collect::<Vec<_>>(),
        ["inference_started", "call_finished"]
    );
}

#[test]
fn a_message_that_an_interrupt_kept_from_the_model_is_shown_as_queued() {
    let place = Place::new();
    let mut session = Stepper::start(&Stepper::setup(Settings::for_model("m")), "Go.");
    session.say("Delivered.");
    session.reply("say Ok.");
    session.say("Held back.");
    session.driver.stop().unwrap();
    session.verified().export_bundle(place.project().join("s.rollbook")).unwrap();
    let shown = place
        .run(&["show", "s.rollbook"])
        .stdout_contains("queued     Held back.")
        .stdout_contains("user       Delivered.");
    assert_eq!(shown.stdout.matches("queued").count(), 1);
}

#[test]
fn graph_and_why() {
    let place = recorded();
    let commands = [
        "graph s.rollbook",
        "graph s.rollbook --format dot",
        "graph s.rollbook --format mermaid",
        "why s.rollbook ./Makefile",
        "why s.rollbook absent",
    ];
    insta::assert_snapshot!(transcript(&place, &commands));
    let start = |event: &str| place.run(&["why", "s.rollbook", event, "--json"]).exits(0).json()["chains"][0][0].take();
    let call = start("call_2");
    let id = place.run(&["show", "s.rollbook", "--json"]).json()["events"]
        [call["event"].as_u64().unwrap() as usize - 1]["id"]
        .take();
    assert_eq!([start(&call["event"].to_string()), start(&id.as_str().unwrap()[..10])], [call.clone(), call]);
    assert_eq!(start("request:2")["status"], "failed");
}

#[test]
fn stats_and_replay() {
    let place = recorded();
    insta::assert_snapshot!(transcript(
        &place,
        &[
            "stats s.rollbook",
            "replay s.rollbook",
            "replay s.rollbook --until call_2",
            "context s.rollbook --request 6"
        ]
    ));
    let stats = place.run(&["stats", "s.rollbook", "--json"]).json();
    let time = ["model", "tools", "retries", "person", "other"]
        .map(|part| stats["time"][format!("{part}_ms")].as_u64().unwrap());
    assert!(time.iter().all(|ms| *ms > 0) && json!(time.iter().sum::<u64>()) == stats["time"]["total_ms"]);
    let state = place.run(&["replay", "s.rollbook", "--until", "call_2", "--json"]).json();
    assert_eq!(
        (&state["state"]["open_calls"], &state["next"], &state["outcome"]),
        (&json!(["call_1", "call_2"]), &json!("call_started"), &json!("unfinished"))
    );
}

#[test]
fn every_reading_command_works_on_what_a_recorder_wrote_and_a_long_session_opens_as_turns() {
    let place = Place::new();
    let mut recorder = Recorder::create(place.project().join("own.log"), "my-agent", "my-model").unwrap();
    for number in 1..=25 {
        let turn = recorder.start_turn(&format!("Task {number}")).unwrap();
        let request = recorder.start_inference(turn).unwrap();
        let calls = recorder
            .finish_inference(
                request,
                Answer::new().call(format!("c{number}"), "shell", r#"{"command": ["ls", "-l"]}"#),
            )
            .unwrap();
        // The last call is never answered.
        if number < 25 {
            recorder.finish_call(calls[0], CallResult::exited(0, "files")).unwrap();
        }
        let request = recorder.start_inference(turn).unwrap();
        recorder.finish_inference(request, Answer::new().text("Done.")).unwrap();
        recorder.end_turn(turn, Outcome::Completed).unwrap();
    }
    recorder.finish().unwrap();
    let overview = place.run(&["show", "own.log"]).exits(0).stdout_contains("Next: rollbook show own.log --turn 25");
    assert_eq!(overview.stdout.lines().filter(|line| line.starts_with("turn ")).count(), 25);
    place
        .run(&["show", "own.log", "--turn", "7"])
        .stdout_contains("Task 7")
        .stdout_contains("shell: ls -l")
        .neither_stream_contains("Task 8");
    place.run(&["why", "own.log", "c3"]).exits(0).stdout_contains("turn 3: Task 3");
    place.run(&["graph", "own.log"]).exits(0).stdout_contains("request 50");
    place.run(&["check", "own.log"]).exits(1).stdout_contains("c25 had no result when request 50 was sent");
    place.run(&["replay", "own.log", "--until", "request:49"]).exits(0).stdout_contains("Rebuilt 49 requests");
    place.run(&["replay", "own.log"]).exits(1).stdout_contains("the call c25 has no output");
    place.run(&["replay", "own.log", "--latest"]).exits(2).stderr_contains("my-agent ran this one");
    let context = place.run(&["context", "own.log", "--request", "2", "--json"]).json();
    assert_eq!((&context["exact"], context["input"].as_array().unwrap().len()), (&json!(false), 3));
    assert_eq!(place.run(&["stats", "own.log", "--json"]).json()["tools"], json!({"shell": 25}));
}

#[test]
fn a_rollout_is_rebuilt_and_a_failure_that_the_user_went_on_from_is_explained() {
    let message = |role: &str, kind: &str, text: &str| {
        ("response_item", json!({"type": "message", "role": role, "content": [{"type": kind, "text": text}]}))
    };
    let event = |payload: Value| ("event_msg", payload);
    let usage = |input: u64| {
        let counts = json!({"input_tokens": input, "output_tokens": 20});
        event(json!({"type": "token_count", "info": {"total_token_usage": counts, "last_token_usage": counts}}))
    };
    let lines = [
        ("session_meta", json!({"id": "one", "cli_version": "0.150.1", "cwd": "/p"})),
        event(json!({"type": "task_started", "turn_id": "a", "model_context_window": 10_000})),
        ("turn_context", json!({"model": "some-model"})),
        message("user", "input_text", "Read the log."),
        (
            "response_item",
            json!({"type": "function_call", "name": "exec_command", "call_id": "c", "arguments": "{\"cmd\":\"cat log\"}"}),
        ),
        ("response_item", json!({"type": "function_call_output", "call_id": "c", "output": "x".repeat(8_000)})),
        usage(9_000),
        event(
            json!({"type": "task_complete", "error": {"message": "Out of room.", "codex_error_info": "context_window_exceeded"}}),
        ),
        event(json!({"type": "task_started", "turn_id": "b"})),
        message("user", "input_text", "Try again."),
        message("assistant", "output_text", "It is all x."),
        usage(9_100),
        event(json!({"type": "task_complete"})),
    ];
    let line = |(second, (kind, payload)): (u32, &(&str, Value))| {
        format!(
            "{}\n",
            json!({"timestamp": format!("2026-01-01T00:00:{second:02}Z"), "type": kind, "payload": payload})
        )
    };
    let place = Place::new();
    let rollout = (0..).zip(&lines).map(line).collect::<String>();
    place.write("sessions/rollout-one.jsonl", &rollout);
    insta::assert_snapshot!(transcript(&place, &["replay sessions", "why sessions line:6"]));

    place.write(
        "sessions/rollout-two.jsonl",
        rollout.replace("\"one\"", "\"two\"").replacen("\"call_id\":\"c\"", "\"call_id\":\"lost\"", 1),
    );
    place
        .run(&["replay", "sessions"])
        .exits(2)
        .stderr_contains("holds 2 sessions")
        .stderr_contains("rollout-two.jsonl");
    place
        .run(&["replay", "sessions", "--session", "two"])
        .exits(1)
        .stdout_contains("because of line 6 (turn 1, request 2, c)")
        .stdout_contains("has no call before it");
}
