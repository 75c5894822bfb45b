//! The Responses wire.

use rollbook_core::wire::Wire;
use rollbook_core::wire::refusal::unsendable;
use rollbook_trace::event::{FailureKind, InferenceStatus, Item, Origin};
use serde_json::json;

use crate::support::*;

const COMPLETED: &str = r#"{"type":"response.completed","response":{"id":"r"}}"#;

fn done(item: &str) -> String {
    format!(r#"{{"type":"response.output_item.done","item":{item}}}"#)
}

#[test]
fn items_pass_through_byte_for_byte() {
    let item = r#"{"z": 1.10, "type": "reasoning", "encrypted_content": "\u00e9", "summary": []}"#;
    let listed_only = format!(r#"{{"type":"response.completed","response":{{"output":[{item}]}}}}"#);
    for stream in [sse(&["not json", r#"{"type":"novel"}"#, &done(item), COMPLETED, &done(item)]), sse(&[listed_only])]
    {
        let response = decode(Wire::Responses, &stream);
        assert_eq!(response.status, InferenceStatus::Completed);
        assert_eq!(Wire::Responses.encode(&response.output), [item.into()]);
    }
}

#[test]
fn what_the_provider_would_refuse_is_mended_or_left_out() {
    let items = [
        r#"{"type":"reasoning","id":"rs_1","summary":[]}"#,
        r#"{"type":"message","role":"assistant","content":"half \ud83d, whole \ud83d\ude00, none \\ud83d"}"#,
        r#"{"type":"function_call","call_id":"c","name":"a.b c","arguments":"{"}"#,
    ];
    assert!(items[1..].iter().all(|item| unsendable(item.as_bytes()).is_some()));
    let response = decode(Wire::Responses, &(sse(&items.map(done)) + &sse(&[COMPLETED])));
    let pieces = Wire::Responses.encode(&response.output);
    assert!(pieces.iter().all(|piece| unsendable(piece.bytes().unwrap()).is_none()));
    let expected = [
        json!({"type": "message", "role": "assistant", "content": "half \u{fffd}, whole 😀, none \\ud83d"}),
        json!({"type": "function_call", "call_id": "c", "name": "a_b_c", "arguments": "{"}),
    ];
    assert_eq!(pieces.iter().map(json_of).collect::<Vec<_>>(), expected);
    assert_eq!(Item::from_json(Origin::User, "[]"), None);
}

#[test]
fn each_ending_has_its_class() {
    let failed = |code| json!({"type": "response.failed", "response": {"error": {"code": code, "message": "m"}}});
    let incomplete =
        json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "content_filter"}}});
    for (event, kind) in [
        (failed("context_length_exceeded"), FailureKind::ContextOverflow),
        (failed("insufficient_quota"), FailureKind::Quota),
        (failed("slow_down"), FailureKind::RateLimit),
        (failed("cyber_policy"), FailureKind::BadRequest),
        (failed("anything_else"), FailureKind::Server),
        (json!({"type": "error", "code": "rate_limit_exceeded", "message": "m"}), FailureKind::RateLimit),
        (json!({"type": "error", "error": {"code": "invalid_prompt", "message": "m"}}), FailureKind::BadRequest),
        (incomplete, FailureKind::Incomplete),
        (json!({"type": "response.in_progress"}), FailureKind::StreamCut),
    ] {
        let response = decode(Wire::Responses, &sse(&[&event]));
        assert_eq!((response.status, response.error.unwrap().kind), (InferenceStatus::Failed, kind), "{event}");
    }
}

#[test]
fn what_the_api_refuses_is_refused() {
    let says = |role, kind| json!({"role": role, "content": [{"type": kind, "text": "t"}]});
    for (item, words) in [
        (json!({"type": "reasoning", "id": "rs_1", "summary": []}), "no encrypted content"),
        (json!({"type": "reasoning", "content": [{}], "wire": "chat"}), "`chat` wire"),
        (says("assistant", "input_text"), "input_text"),
        (says("user", "output_text"), "output_text"),
        (says("developer", "text"), "of type \"text\""),
        (says("tool", "input_text"), "role \"tool\""),
        (json!({"type": "function_call", "name": "f"}), "no call_id"),
        (json!({"type": "function_call_output", "call_id": ""}), "empty"),
        (json!({"type": "function_call_output", "call_id": "c", "output": [{"type": "output_text"}]}), "output_text"),
    ] {
        crate::conversations::assert_refused(Wire::Responses, &[item], words);
    }
}
