//! The Chat Completions wire, with the quirks of the servers that speak it.

use rollbook_core::build;
use rollbook_core::wire::{Prompt, Wire};
use rollbook_trace::ToolCall;
use rollbook_trace::event::{FailureKind, InferenceStatus, Item, Origin, Response, Role, Usage};
use serde_json::{Value, json};

use crate::conversations::*;
use crate::support::*;

fn chunk(delta: Value) -> String {
    json!({"choices": [{"index": 0, "delta": delta}], "usage": null}).to_string()
}

fn finish(reason: &str) -> String {
    json!({"choices": [{"finish_reason": reason}]}).to_string()
}

fn answer(deltas: impl IntoIterator<Item = Value>, reason: &str) -> Response {
    let events: Vec<_> = deltas.into_iter().map(chunk).chain([finish(reason), "[DONE]".into()]).collect();
    decode(Wire::Chat, &sse(&events))
}

/// A fragment of a call.
fn piece(index: impl Into<Value>, id: &str, name: &str, arguments: impl Into<Value>) -> Value {
    json!({
        "content": null,
        "tool_calls": [{"index": index.into(), "id": id, "function": {"name": name, "arguments": arguments.into()}}],
    })
}

#[test]
fn calls_are_put_together_however_a_server_sends_them() {
    let both = ["x f {\"a\":1}", "y g {}"];
    let unnamed = ["call_unnamed_9_0 f {\"a\":1}", "call_unnamed_9_1 f {}"];
    for (quirk, deltas, expected) in [
        (
            "interleaved",
            vec![piece(0, "x", "f", "{\"a\""), piece(1, "y", "g", "{"), piece(0, "", "", ":1}"), piece(1, "", "", "}")],
            both,
        ),
        ("one index", vec![piece(0, "x", "f", "{\"a\":1}"), piece(0, "y", "g", "{"), piece(0, "", "", "}")], both),
        ("no index", vec![piece((), "x", "f", "{\"a\""), piece((), "", "", ":1}"), piece((), "y", "g", "{}")], both),
        ("objects and nothing", vec![piece(0, "x", "f", json!({"a": 1})), piece(1, "y", "g", ())], both),
        (
            "id and name repeated",
            vec![piece(0, "x", "f", "{\"a\":"), piece(0, "x", "f", "1}"), piece(1, "y", "g", "")],
            both,
        ),
        (
            "a late name",
            vec![piece(0, "x", "", ""), piece(0, "", "f", "{\"a\":1}"), piece(1, "y", "g", ""), piece(2, "", "", "")],
            both,
        ),
        ("no id", vec![piece(0, "", "f", "{\"a\":1}"), piece(1, "", "f", "{}")], unnamed),
        ("no id and one index", vec![piece(0, "", "f", json!({"a": 1})), piece(0, "", "f", json!({}))], unnamed),
    ] {
        // The calls count, whatever the reason says.
        let response = answer(deltas, "stop");
        assert_eq!(response.status, InferenceStatus::Completed, "{quirk}");
        assert_eq!(outline(&response.output), expected, "{quirk}");
    }
    let legacy =
        [json!({"function_call": {"name": "f", "arguments": "{"}}), json!({"function_call": {"arguments": "}"}})];
    assert_eq!(outline(&answer(legacy, "function_call").output), ["call_unnamed_9_0 f {}"]);
    assert_eq!(outline(&answer([piece(0, "x", "f", "{oops")], "tool_calls").output), ["x f {oops"]);
}

#[test]
fn text_is_joined_even_inside_a_character() {
    let half = |escape| format!(r#"{{"choices":[{{"delta":{{"content":"{escape}"}}}}]}}"#);
    let parts = chunk(json!({"content": [{"type": "text", "text": "!"}]}));
    let other = json!({"choices": [{"index": 1, "delta": {"content": "another choice"}}]}).to_string();
    let events = [half("\\ud83d"), half("\\ude00"), parts, other, chunk(json!({"refusal": " No."})), finish("stop")];
    assert_eq!(outline(&decode(Wire::Chat, &sse(&events)).output), ["😀! No."]);
}

#[test]
fn reasoning_goes_back_in_the_member_that_it_came_in() {
    let details = [
        json!({"reasoning": "h", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "h"}]}),
        json!({
            "reasoning": "m",
            "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "m", "signature": null}],
        }),
        json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": "sig"}]}),
        json!({"reasoning_details": [
            {"type": "reasoning.encrypted", "data": "a"},
            {"type": "reasoning.encrypted", "data": "b"},
        ]}),
    ];
    let joined = json!([
        {"type": "reasoning.text", "index": 0, "text": "hm", "signature": "sig"},
        {"type": "reasoning.encrypted", "data": "a"},
        {"type": "reasoning.encrypted", "data": "b"},
    ]);
    for (deltas, expected) in [
        (
            vec![json!({"reasoning_content": "h"}), json!({"reasoning_content": "m"})],
            json!({"reasoning_content": "hm"}),
        ),
        (vec![json!({"reasoning": "hm", "reasoning_content": ""})], json!({"reasoning": "hm"})),
        (vec![json!({"reasoning": "hm", "reasoning_content": "hm"})], json!({"reasoning_content": "hm"})),
        (vec![json!({"reasoning_content": ""})], json!({"reasoning_content": ""})),
        (vec![json!({"reasoning_content": null})], json!({})),
        (details.to_vec(), json!({"reasoning": "hm", "reasoning_details": joined})),
    ] {
        let output = answer(deltas.into_iter().chain([piece(0, "x", "f", "{}")]), "tool_calls").output;
        let mut message = encoded(Wire::Chat, &output)[0].take();
        message.as_object_mut().unwrap().retain(|key, _| key.starts_with("reasoning"));
        assert_eq!(message, expected);
    }
}

#[test]
fn each_ending_has_its_class() {
    let text = chunk(json!({"content": "So"}));
    let cut = chunk(piece(0, "x", "f", "{\"a\":"));
    let done = "[DONE]".to_owned();
    let flat = json!({"object": "error", "code": 503, "message": "m"}).to_string();
    for (events, kind) in [
        (vec![&text, &finish("stop")], None),
        (vec![&text, &finish("a_new_reason"), &done], None),
        (vec![&text, &done], None),
        (vec![&text], Some(FailureKind::StreamCut)),
        (vec![&done], Some(FailureKind::StreamCut)),
        (vec![&cut, &done], Some(FailureKind::StreamCut)),
        (vec![&text, &cut, &finish("length"), &done], Some(FailureKind::Incomplete)),
        (vec![&finish("content_filter")], Some(FailureKind::Incomplete)),
        (vec![&finish("insufficient_system_resource")], Some(FailureKind::Server)),
        (vec![&text, &finish("stop"), &flat, &done], Some(FailureKind::Server)),
    ] {
        let response = decode(Wire::Chat, &sse(&events));
        assert_eq!((response.error.map(|error| error.kind), response.usage), (kind, None), "{events:?}");
        assert!(outline(&response.output).iter().all(|item| item == "So"), "a call that was cut off is no item");
    }
}

#[test]
fn the_last_usage_counts_and_no_part_exceeds_its_whole() {
    let early = json!({"choices": null, "usage": {"prompt_tokens": 1, "completion_tokens": 1}});
    let last = json!({"usage": {
        "prompt_tokens": 30, "prompt_cache_hit_tokens": 20, "prompt_cache_miss_tokens": 10,
        "completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 6},
    }});
    let events = [early.to_string(), finish("stop"), last.to_string(), r#"{"usage":{}}"#.into(), chunk(json!({}))];
    let expected = build!(Usage {
        input: 30,
        cached_input: 20,
        cache_write_input: 0,
        output: 5,
        reasoning_output: 5,
        ..Usage::default()
    });
    assert_eq!(decode(Wire::Chat, &sse(&events)).usage, Some(expected));
}

#[test]
fn a_conversation_takes_the_order_and_roles_that_every_server_accepts() {
    let nested = build!(ToolCall { namespace: Some("files".into()), ..ToolCall::new("b", "read.all", "") });
    let items = [
        Item::message(Role::Developer, Origin::Environment, "rules", &[]),
        Item::message(Role::Developer, Origin::Environment, "", &[]),
        user(""),
        call("a", "run", "{oops"),
        assistant("Looking."),
        Item::call(Origin::Carried, &nested),
        result("a", "", &[PNG.into()]),
        Item::message(Role::User, Origin::User, "", &[PNG.into()]),
        result("b", "ok", &[]),
        assistant(" "),
    ];
    let function =
        |id, name, arguments| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    let calls = [function("a", "run", r#"{"invalid_arguments":"{oops"}"#), function("b", "files__read_all", "{}")];
    let image = json!({"type": "image_url", "image_url": {"url": PNG}});
    let expected = json!([
        {"role": "user", "content": "rules\n\n(no content)"},
        {"role": "assistant", "content": "Looking.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": ""},
        {"role": "tool", "tool_call_id": "b", "content": "ok"},
        {"role": "user", "content": [{"type": "text", "text": "The result of call a includes:"}, image, image]},
    ]);
    assert_eq!(encoded(Wire::Chat, &items), expected);
}

#[test]
fn a_request_has_only_what_was_asked_for() {
    let bare = json!({
        "model": "m", "stream": true, "stream_options": {"include_usage": true},
        "messages": [{"role": "user", "content": "Go."}],
    });
    assert_eq!(request(Wire::Chat, &Prompt { model: "m", ..Prompt::default() }, &[user("Go.")]), bare);

    let tools = tools();
    // A model's name switches nothing.
    for model in ["gpt-5.5", "olmo"] {
        let prompt =
            Prompt { model, instructions: "i", tools: &tools, reasoning_effort: Some("low"), ..Prompt::default() };
        let prompt = Prompt { max_output_tokens: Some(9), output_schema: Some("{}"), ..prompt };
        let body = request(Wire::Chat, &prompt, &[user("Go.")]);
        assert_eq!((&body["max_tokens"], &body["reasoning_effort"]), (&json!(9), &json!("low")));
        assert_eq!(body["messages"][0], json!({"role": "system", "content": "i"}));
        assert_eq!(body["response_format"]["json_schema"]["schema"], json!({}));
        assert_eq!(body["tools"][1]["function"]["parameters"]["properties"], json!({"input": {"type": "string"}}));
    }
}

#[test]
fn what_a_server_refuses_is_refused() {
    let calls = |ids: &[&str], arguments: Value| {
        let calls: Vec<_> =
            ids.iter().map(|id| json!({"id": id, "function": {"name": "f", "arguments": arguments}})).collect();
        json!({"role": "assistant", "tool_calls": calls})
    };
    let asks = calls(&["a"], json!("{}"));
    let user = json!({"role": "user", "content": "u"});
    let tool = json!({"role": "tool", "tool_call_id": "a", "content": "t"});
    for (messages, words) in [
        (vec![tool.clone()], "right after its call"),
        (vec![asks.clone(), tool.clone(), tool.clone()], "right after its call"),
        (vec![asks.clone(), user, tool], "comes before the tool message"),
        (vec![asks, json!({"role": "tool", "tool_call_id": "a", "content": [{"type": "image_url"}]})], "image_url"),
        (vec![calls(&[""], json!("{}"))], "no id"),
        (vec![calls(&["a", "a"], json!("{}"))], "two tool calls"),
        (vec![calls(&["a"], json!({}))], "arguments"),
        (vec![calls(&["a"], json!("{"))], "arguments"),
        (vec![json!({"role": "assistant", "content": null})], "no content"),
        (vec![json!({"role": "robot", "content": "r"})], "robot"),
        (vec![json!({"role": "user", "content": [{"type": "input_text"}]})], "input_text"),
        (vec![json!("text")], "not a JSON object"),
    ] {
        assert_refused(Wire::Chat, &messages, words);
    }
    assert!(Wire::Chat.refusal(&[r#"{"role":"user","content":"\ud800"}"#.into()]).unwrap().contains("surrogate"));
}
