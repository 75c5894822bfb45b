//! `serve` answers as the real provider does.

use rollbook_core::wire::Wire;
use serde_json::{Value, json};

use crate::serving::rig::{Running, chat, decode, record, said, says};
use crate::support::Place;

fn asking_for_usage(asks: bool) -> Value {
    let mut request = chat(&[says("user", "One."), says("user", "Two.")]);
    request["stream_options"] = json!({"include_usage": asks});
    request
}

#[test]
fn a_system_message_is_taken_on_messages_and_a_tool_message_is_not() {
    let place = Place::new();
    let server = Running::script(&place, "say One.\n---\nsay Two.");
    let answer =
        |message: Value| said(Wire::Messages, &server.post(Wire::Messages, &chat(&[says("user", "Go."), message])));
    assert_eq!(answer(says("system", "Be brief.")), "One.");
    assert_eq!(answer(json!({"role": "system", "content": [{"type": "text", "text": "Be brief."}]})), "Two.");
    assert!(server.post(Wire::Messages, &chat(&[says("tool", "Go.")])).text().contains("role"));
    server.stop().exits(1);
}

#[test]
fn the_usage_chunk_comes_only_when_it_is_asked_for() {
    let has_usage = |server: &Running, request: &Value| {
        let answer = server.post(Wire::Chat, request);
        assert!(said(Wire::Chat, &answer) == "Yes." && answer.text().ends_with("}\n\ndata: [DONE]\n\n"));
        assert_eq!(answer.text().contains(r#""choices":[]"#), decode(Wire::Chat, &answer).usage.is_some());
        decode(Wire::Chat, &answer).usage.is_some()
    };
    let place = Place::new();
    let scripted = Running::script(&place, "say Yes.\n---\nsay Yes.");
    assert!(!has_usage(&scripted, &asking_for_usage(false)) && !has_usage(&scripted, &chat(&[says("user", "Go.")])));

    record(&place, "say Yes.", |recorder| assert!(has_usage(recorder, &asking_for_usage(true))));
    for asks in [true, false] {
        let server = Running::server(&place, &[]);
        assert_eq!(has_usage(&server, &asking_for_usage(asks)), asks);
        assert_eq!(server.report(&place)["ok"], true);
    }
}

#[test]
fn a_client_can_send_back_the_items_that_it_was_served() {
    let place = Place::new();
    let server = Running::script(&place, "think Hm.\nsay So.\npatch *** Delete File: a\nrun ls\n---\nsay Done.");
    let mut input = vec![says("user", "Go.")];
    let answer: Value = serde_json::from_slice(&server.post(Wire::Responses, &json!({"input": input})).body).unwrap();
    input.extend(answer["output"].as_array().unwrap().iter().cloned());
    assert!(input[3]["id"].as_str().unwrap().starts_with("ctc_"));
    input.push(json!({"type": "custom_tool_call_output", "call_id": "call_1", "output": ""}));
    input.push(json!({"type": "function_call_output", "call_id": "call_2", "output": ""}));
    assert_eq!(said(Wire::Responses, &server.post(Wire::Responses, &json!({"input": input}))), "Done.");
    server.stop().exits(0);
}
