//! Side requests, sub-agents and compactions, as each agent's requests show them.

use serde_json::{Value, json};

use super::CHAT;
use crate::serving::rig::{Running, calls, record, result, says};
use crate::support::Place;

const OPENCODE: &[&str] = &["user-agent: opencode/1.2.3", "x-session-id: root"];
const CLAUDE: &[&str] = &["user-agent: claude-cli/2.0.0", "x-claude-code-session-id: root"];
const COPILOT: &[&str] = &["x-interaction-type: conversation-user"];
const SUMMARY: &str = "The files were read, and all is well.";

/// Sends a chat that offers tools.
pub(crate) fn step(running: &Running, headers: &[&str], messages: &[Value]) -> String {
    let tools = json!([{"type": "function", "function": {"name": "read"}}]);
    let body = json!({"model": "m", "messages": messages, "tools": tools});
    running.send("POST", CHAT, headers, body.to_string().as_bytes()).text()
}

/// Sends a system prompt and one message, with no tools.
pub(crate) fn aside(running: &Running, headers: &[&str], system: &str, text: &str) -> String {
    let body = json!({"model": "small", "messages": [says("system", system), says("user", text)]});
    running.send("POST", CHAT, headers, body.to_string().as_bytes()).text()
}

fn script(replies: &[&str]) -> String {
    replies.join("\n---\n")
}

/// The threads, turns, requests, side requests and compactions of the last session, which must have no finding.
#[track_caller]
fn counts(place: &Place) -> Value {
    // These conversations are too short for a summary to be shorter.
    let findings = place.run(&["check", "last", "--json"]).json()["findings"].clone();
    assert!(findings.as_array().unwrap().iter().all(|it| it["rule"] == "compaction-makes-progress"), "{findings}");
    place.run(&["replay", "last"]).exits(0);
    let stats = place.run(&["stats", "last", "--json"]).json();
    json!([
        stats["threads"],
        stats["turns"],
        stats["inferences"]["completed"],
        stats["side_requests"],
        stats["compactions"]
    ])
}

#[test]
fn a_title_that_comes_first_is_no_root_and_no_turn_in_any_view() {
    let place = Place::new();
    record(&place, &script(&["say A greeting", "say Hello."]), |proxy| {
        aside(proxy, OPENCODE, "You are a title generator.", "Hi there.");
        step(proxy, OPENCODE, &[says("system", "Help."), says("user", "Hi there.")]);
    });
    let expected = json!([1, {"completed": 1}, 1, {"title": 1}, 0]);
    assert_eq!(counts(&place), expected);
    assert_eq!(place.trace().session().root().unwrap().settings.model.as_deref(), Some("m"));
    place
        .run(&["show", "last"])
        .stdout_contains("OpenCode 1.2.3")
        .stdout_contains("[title] ")
        .stdout_contains("(side request)");
    place.run(&["stats", "last"]).stdout_contains("Side requests  1 title");
    place.run(&["graph", "last"]).stdout_contains("side request: title");
    place.run(&["diff", "last", "last"]).exits(0);
    for (format, file) in [("jsonl", "rows.jsonl"), ("bundle", "s.rollbook"), ("atif", "atif.json")] {
        place.run(&["export", "last", "--format", format, "-o", file]).exits(0);
        let stats = place.run(&["stats", file, "--json"]).json();
        assert_eq!(stats["threads"], 1, "{format}");
        assert!(format == "atif" || stats["side_requests"] == expected[3], "{format}");
    }
}

#[test]
fn a_side_request_that_goes_on_from_the_conversation_does_not_join_it() {
    let place = Place::new();
    record(&place, &script(&["say One.", "say Run the tests", "say Two."]), |proxy| {
        let first = [says("user", "Count."), says("assistant", "One.")];
        step(proxy, CLAUDE, &first[..1]);
        step(proxy, CLAUDE, &[&first[..], &[says("user", "[SUGGESTION MODE: guess]")]].concat());
        step(proxy, CLAUDE, &[&first[..], &[says("user", "Go on.")]].concat());
    });
    assert_eq!(counts(&place), json!([1, {"completed": 2}, 2, {"suggestion": 1}, 0]));
}

#[test]
fn sub_agents_with_one_prompt_hang_from_their_own_calls_and_may_nest() {
    let place = Place::new();
    let task = |text| format!("call task {}", json!({"prompt": text}));
    let both = format!("{0}\n{0}", task("Check the parser."));
    let replies = [&both, &task("Look."), "say Second.", "say Seen.", "say First.", "say Done."];
    record(&place, &script(&replies), |proxy| {
        let child = &["x-interaction-type: conversation-subagent"];
        let call = |id, text| calls(id, "task", &json!({"prompt": text}));
        let prompt = [says("user", "Check the parser.")];
        step(proxy, COPILOT, &[says("user", "Delegate.")]);
        step(proxy, child, &prompt);
        step(proxy, child, &prompt);
        step(proxy, child, &[says("user", "<current_datetime>now</current_datetime>\n\nLook.")]);
        step(proxy, child, &[prompt[0].clone(), call("call_3", "Look."), result("call_3", "Seen.")]);
        let mut both = call("call_1", "Check the parser.");
        both["tool_calls"].as_array_mut().unwrap().push(call("call_2", "Check the parser.")["tool_calls"][0].clone());
        step(
            proxy,
            COPILOT,
            &[says("user", "Delegate."), both, result("call_1", "First."), result("call_2", "Second.")],
        );
    });
    assert_eq!(counts(&place), json!([4, {"completed": 1}, 6, {}, 0]));
    let trace = place.trace();
    let session = trace.session();
    for (child, call) in session.threads.values().skip(1).zip(session.calls.values()) {
        assert_eq!((child.parent, child.spawned_by), (Some(call.thread), Some(call.id)));
        assert_eq!(child.delivered_by, [Some(call.id)]);
    }
}

#[test]
fn a_turn_goes_on_through_two_compactions_with_one_summary_and_a_last_one_counts() {
    let place = Place::new();
    let summary = format!("say {SUMMARY}");
    record(&place, &script(&["say Done.", &summary, "say More.", &summary, "say No more.", &summary]), |proxy| {
        let system = says("system", "Help.");
        let go_on = says("user", "Continue if you have next steps, or stop and ask.");
        let compacted = [system.clone(), says("user", "What did we do so far?"), says("assistant", SUMMARY), go_on];
        for messages in [&[system, says("user", "Read.")][..], &compacted, &compacted] {
            step(proxy, OPENCODE, messages);
            aside(proxy, OPENCODE, "You are a context summarization agent.", "[User]: Read.");
        }
    });
    assert_eq!(counts(&place), json!([1, {"completed": 1}, 3, {}, 3]));
}

#[test]
fn a_summary_of_the_older_part_leaves_the_open_call_its_result() {
    let place = Place::new();
    record(
        &place,
        &script(&["call read", "http 500", &format!("say <summary>{SUMMARY}</summary>"), "say Done."]),
        |proxy| {
            let asks = [says("user", "Read."), says("user", "Your task is to create a detailed summary of it.")];
            for messages in [&asks[..1], &asks, &asks] {
                step(proxy, CLAUDE, messages);
            }
            let summary = says("user", &format!("Summary:\n{SUMMARY}"));
            step(proxy, CLAUDE, &[summary, calls("call_1", "read", &json!({})), result("call_1", "text")]);
        },
    );
    assert_eq!(counts(&place), json!([1, {"completed": 1}, 2, {}, 1]));
    assert!(place.trace().session().calls.values().all(|call| call.status.as_str() == "not_recorded"));
}

#[test]
fn the_path_of_the_transcript_in_a_summary_is_no_difference() {
    let client = |running: &Running, id: &str| {
        let session = format!("x-claude-code-session-id: {id}");
        let headers = &[CLAUDE[0], &session];
        let asks = [says("user", "Read."), says("user", "Your task is to create a detailed summary of it.")];
        step(running, headers, &asks[..1]);
        step(running, headers, &asks);
        step(running, headers, &[says("user", &format!("{SUMMARY} See /home/{id}.jsonl"))]);
    };
    let place = Place::new();
    record(&place, &script(&["say Read.", &format!("say {SUMMARY}"), "say Done."]), |proxy| {
        client(proxy, "3ddff4e3-117d-4c65-bb17-f336c26cd36e");
    });
    let server = Running::server(&place, &[]);
    client(&server, "41a1f0e8-4ee3-4c9c-b41f-86abed29bbd6");
    assert_eq!(server.report(&place)["divergence"], json!(null));
}

#[test]
fn an_unknown_client_has_side_requests_only_where_they_cannot_be_conversations() {
    let place = Place::new();
    let replies = ["say Reading", "call read", "say safe", "say It is all fine.", "say Paris."];
    record(&place, &script(&replies), |proxy| {
        aside(proxy, &[], "Write a short title for this conversation.", "Read.");
        step(proxy, &[], &[says("user", "Read.")]);
        aside(proxy, &[], "Is this safe?", "read");
        step(proxy, &[], &[says("user", "Read."), calls("call_1", "read", &json!({})), result("call_1", "text")]);
        aside(proxy, &[], "Answer.", "What is the capital of France?");
    });
    assert_eq!(counts(&place), json!([2, {"completed": 2}, 3, {"title": 1, "other": 1}, 0]));
}

#[test]
fn a_side_request_may_come_late_changed_or_never_but_only_a_known_agents() {
    let title = "You are a title generator. Write a title for this conversation.";
    let prompt = [says("user", "Hi there.")];
    for (headers, is_known) in [(OPENCODE, true), (&[], false)] {
        let place = Place::new();
        record(&place, &script(&["say A greeting", "say Hello."]), |proxy| {
            aside(proxy, headers, title, "Hi there.");
            step(proxy, headers, &prompt);
        });
        for text in [Some("Hi there."), Some("Changed."), None] {
            let server = Running::server(&place, &[]);
            assert!(step(&server, headers, &prompt).contains("Hello."));
            let answer = text.map(|text| aside(&server, headers, title, text)).unwrap_or_default();
            assert_eq!(answer.contains("A greeting"), text == Some("Hi there."));
            let report = server.report(&place);
            assert_eq!(report["ok"], is_known || text == Some("Hi there."), "{text:?}: {report}");
            let unrecorded = Vec::from_iter((is_known && text == Some("Changed.")).then_some("title"));
            assert_eq!(report["unrecorded_side_requests"], json!(unrecorded));
            assert!(!is_known || (report["requests"] == 1 && report["recorded"] == 1), "{report}");
        }
    }
}

#[test]
fn a_summary_that_is_made_in_the_background_is_held_until_its_recorded_step() {
    let compaction = &["x-interaction-type: conversation-compaction"];
    let call = |id| [calls(id, "read", &json!({})), result(id, "text")];
    let first = [says("user", "Read.")];
    let asks = [first[0].clone(), says("user", "Summarise.")];
    let second = [&first[..], &call("call_1")].concat();
    let third = [&[says("user", &format!("So far: {SUMMARY}"))], &call("call_2")[..]].concat();
    let place = Place::new();
    record(&place, &script(&["call read", &format!("say {SUMMARY}"), "call read", "say Done."]), |proxy| {
        for (headers, messages) in [(COPILOT, &first[..]), (compaction, &asks), (COPILOT, &second), (COPILOT, &third)] {
            step(proxy, headers, messages);
        }
    });
    assert_eq!(counts(&place), json!([1, {"completed": 1}, 3, {}, 1]));

    let server = Running::server(&place, &[]);
    std::thread::scope(|scope| {
        let summary = scope.spawn(|| step(&server, compaction, &asks));
        step(&server, COPILOT, &first);
        std::thread::sleep(std::time::Duration::from_millis(200));
        assert!(!summary.is_finished());
        step(&server, COPILOT, &second);
        assert!(summary.is_finished());
    });
    step(&server, COPILOT, &third);
    assert_eq!(server.report(&place)["ok"], true);
}
