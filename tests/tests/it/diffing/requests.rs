//! Two requests of one session, and the prompt cache.

use rollbook_core::wire::Wire;
use rollbook_trace::{Answer, Recorder};
use serde_json::{Value, json};

use crate::support::Place;

/// A place with `s.rollbook`, which sent these bodies.
fn sent(wire: Wire, bodies: &[Value]) -> Place {
    let place = Place::new();
    let mut recorder = Recorder::in_memory("agent", "model").unwrap();
    let turn = recorder.start_turn("Hello.").unwrap();
    for body in bodies {
        let request = recorder.start_inference_with(turn, Some(wire), body.to_string()).unwrap();
        recorder.finish_inference(request, Answer::new().text("Hello.")).unwrap();
    }
    recorder.finish().unwrap().export_bundle(place.project().join("s.rollbook")).unwrap();
    place
}

#[test]
fn the_field_that_broke_the_prompt_cache_is_named() {
    let body = |date: &str, tools: [&str; 2], texts: &[&str]| {
        let mut messages: Vec<_> =
            texts.iter().map(|text| json!({"role": "user", "content": [{"type": "text", "text": text}]})).collect();
        messages[texts.len() - 1]["content"][0]["cache_control"] = json!({"type": "ephemeral"});
        let system = format!("Today's date is {date}.");
        let tools = tools.map(|name| json!({"name": name}));
        json!({"model": "m", "system": system, "tools": tools, "messages": messages})
    };
    let bodies = [
        body("2026-01-01", ["a", "b"], &["one"]),
        body("2026-01-01", ["a", "b"], &["one", "two"]),
        body("2026-01-02", ["a", "b"], &["one", "two"]),
        body("2026-01-02", ["b", "a"], &["one", "two"]),
        body("2026-01-02", ["b", "a"], &["one", "too", "three"]),
    ];
    let place = sent(Wire::Messages, &bodies);
    let diff = |more: &[&str]| place.run(&[&["diff", "s.rollbook", "--requests"], more].concat());
    diff(&["2"]).exits(0).stdout_contains("Request 2 extends request 1");
    diff(&["3"]).exits(1).stdout_contains("at system (instructions)").stdout_contains("+ Today's date is 2026-01-02.");
    diff(&["4"]).exits(1).stdout_contains("tools, only the order changed");
    let found = diff(&["5", "--json"]).exits(1).json();
    assert_eq!((&found["first"]["field"], &found["shared_items"]), (&json!("input[1].content[0].text"), &json!(1)));
    assert_eq!(diff(&["5", "1", "--json"]).json()["first"]["cause"], "tools");
    diff(&["1"]).exits(2).stderr_contains("the first of its thread");
    diff(&["1", "6"]).exits(2).stderr_contains("there is no request 6: the session has 5 requests");
}

#[test]
fn an_inserted_item_is_what_broke_the_cache() {
    let body = |texts: &[&str]| json!({"input": Vec::from_iter(texts.iter().map(|it| json!({"role": "user", "content": it})))});
    let place = sent(Wire::Responses, &[body(&["one", "two"]), body(&["one", "# AGENTS.md", "two", "three"])]);
    let first = &place.run(&["diff", "s.rollbook", "--requests", "2", "--json"]).exits(1).json()["first"];
    assert_eq!(json!([first["cause"], first["field"], first["a"]]), json!(["instructions", "input[1]", null]));
    place.run(&["check", "s.rollbook"]).stdout_contains("request 2 inserts `input[1]`");
}

#[test]
fn a_chat_requests_system_message_is_its_instructions() {
    let body = |text| json!({"messages": [{"role": "system", "content": text}, {"role": "user", "content": "Hi."}]});
    let place = sent(Wire::Chat, &[body("It is 10:00."), body("It is 10:01.")]);
    place.run(&["diff", "s.rollbook", "--requests", "2"]).exits(1).stdout_contains("at system.content (instructions)");
}

#[test]
fn a_setting_that_is_only_in_the_recorded_requests_is_a_difference_between_sessions() {
    let [a, b] = [0, 1].map(|it| sent(Wire::Chat, &[json!({"temperature": it, "messages": [{"role": "user"}]})]));
    let other = b.project().join("s.rollbook");
    a.run(&["diff", "s.rollbook", other.to_str().unwrap()])
        .exits(1)
        .stdout_contains("1 difference: settings")
        .stdout_contains("temperature");
}
