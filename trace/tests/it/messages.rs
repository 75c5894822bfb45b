//! The Anthropic Messages wire.

use rollbook_core::build;
use rollbook_core::wire::{Prompt, Wire};
use rollbook_trace::event::{FailureKind, Item, Origin, Response, Role, Usage};
use rollbook_trace::{InferenceId, Seq, ToolCall};
use serde_json::{Value, json};

use crate::conversations::*;
use crate::support::*;

/// Decodes a message with these blocks, each a start and its deltas.
fn answer(blocks: &[&[Value]], stop_reason: &str) -> Response {
    let mut events = vec![json!({"type": "message_start", "message": {"id": "m"}}), json!({"type": "ping"})];
    for (index, block) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block[0]}));
        events.extend(
            block[1..].iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.extend([
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}}),
        json!({"type": "message_stop"}),
    ]);
    decode(Wire::Messages, &sse(&events))
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn marked(mut block: Value) -> Value {
    block["cache_control"] = json!({"type": "ephemeral"});
    block
}

#[test]
fn thinking_and_server_tools_go_back_unchanged_and_in_order() {
    let thinking = json!({"type": "thinking", "thinking": "", "signature": "", "novel": 1});
    let redacted = json!({"type": "redacted_thinking", "data": "opaque"});
    let found = json!({"type": "web_search_tool_result", "tool_use_id": "s", "content": []});
    let partial = |json| json!({"type": "input_json_delta", "partial_json": json});
    let signed = |signature| json!({"type": "signature_delta", "signature": signature});
    let blocks: [&[Value]; 8] = [
        &[thinking.clone(), json!({"type": "thinking_delta", "thinking": "hm\n"}), signed("first"), signed("last")],
        std::slice::from_ref(&redacted),
        &[
            json!({"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}),
            partial("{\"q\":"),
            partial("1}"),
        ],
        std::slice::from_ref(&found),
        &[thinking, signed("hidden")],
        &[text("")],
        &[text("S"), json!({"type": "citations_delta", "citation": {}}), json!({"type": "text_delta", "text": "o"})],
        &[json!({"type": "tool_use", "id": "t", "name": "run"})],
    ];
    let output = answer(&blocks, "tool_use").output;
    assert_eq!(
        outline(&output),
        ["(hm\n)", "()", "<server_tool_use>", "<web_search_tool_result>", "()", "So", "t run {}"]
    );

    let items = [output, vec![result("t", "ok", &[])]].concat();
    let expected = json!([
        {"type": "thinking", "thinking": "hm\n", "signature": "last", "novel": 1},
        redacted,
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"q": 1}},
        found,
        {"type": "thinking", "thinking": "", "signature": "hidden", "novel": 1},
        text("So"),
        {"type": "tool_use", "id": "t", "name": "run", "input": {}},
    ]);
    assert_eq!(encoded(Wire::Messages, &items)[0]["content"], expected);
    for other in [Wire::Responses, Wire::Chat] {
        assert_eq!(other.encode(&items), other.encode(&items[5..]));
    }
}

#[test]
fn each_stop_reason_has_its_class() {
    let cut = [json!({"type": "tool_use", "id": "t", "name": "run", "input": {}}), json!({"partial_json": "{\"a\":"})];
    for (reason, kind) in [
        ("tool_use", None),
        ("a_new_reason", None),
        ("max_tokens", Some(FailureKind::Incomplete)),
        ("refusal", Some(FailureKind::Incomplete)),
        ("pause_turn", Some(FailureKind::Incomplete)),
        ("model_context_window_exceeded", Some(FailureKind::ContextOverflow)),
    ] {
        let response = answer(&[&[text("So")], &cut], reason);
        assert_eq!(response.error.map(|error| error.kind), kind);
        assert_eq!(outline(&response.output), ["So", "t run {\"a\":"][..if kind.is_some() { 1 } else { 2 }]);
    }
}

#[test]
fn counts_are_running_totals_and_input_includes_the_cache() {
    let first = json!({
        "input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300, "output_tokens": 1,
    });
    let events = [
        json!({"type": "message_start", "message": {"usage": first}}),
        json!({"type": "message_delta", "usage": {"output_tokens": 5, "input_tokens": 2}}),
        json!({
            "type": "message_delta", "usage": {"output_tokens": 7, "input_tokens": null, "cache_read_input_tokens": 40},
        }),
        json!({"type": "message_stop"}),
    ];
    let expected = build!(Usage {
        input: 342,
        cached_input: 40,
        cache_write_input: 300,
        output: 7,
        reasoning_output: 0,
        ..Usage::default()
    });
    assert_eq!(decode(Wire::Messages, &sse(&events)).usage, Some(expected));
}

#[test]
fn a_conversation_takes_the_order_and_blocks_that_the_api_accepts() {
    let pictures = [PNG, "https://example.invalid/a", "data:image/svg+xml;base64,AAAA"].map(String::from);
    let items = [
        Item::message(Role::Developer, Origin::Environment, "rules", &[]),
        Item::message(Role::User, Origin::User, "", &pictures),
        assistant("\n"),
        call("a", "run", "[1]"),
        call("b", "run", r#"{"cache_control": 1}"#),
        user("Wait."),
        result("a", "", &[PNG.into()]),
        result("b", "ok", &[]),
    ];
    let png = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}});
    let linked = json!({"type": "image", "source": {"type": "url", "url": pictures[1]}});
    let expected = json!([
        {
            "role": "user",
            "content": [text("rules"), png, linked, text("(an image in a format that this model does not take)")],
        },
        {"role": "assistant", "content": [
            {"type": "tool_use", "id": "a", "name": "run", "input": {"invalid_arguments": "[1]"}},
            {"type": "tool_use", "id": "b", "name": "run", "input": {"cache_control": 1}},
        ]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "a", "content": [png]},
            {"type": "tool_result", "tool_use_id": "b", "content": "ok"},
            marked(text("Wait.")),
        ]},
    ]);
    assert_eq!(encoded(Wire::Messages, &items), expected);
}

#[test]
fn ids_from_other_providers_become_legal_and_stay_distinct() {
    let step = |response, id| {
        [Item::call(Origin::Model(InferenceId(Seq(response))), &ToolCall::new(id, "run", "{}")), result(id, "ok", &[])]
    };
    let items = [step(1, "0"), step(2, "0"), step(3, "a.b"), step(3, "a:b"), step(4, "toolu_1")].concat();
    // `encoded` fails on an id that is illegal, repeated, or not that of the call before.
    assert_eq!(encoded(Wire::Messages, &items)[8]["content"][0]["id"], "toolu_1");
}

#[test]
fn tools_and_the_system_prompt_are_cached() {
    let bare = json!({
        "model": "m", "max_tokens": 32000, "stream": true,
        "messages": [{"role": "user", "content": [marked(text("Go."))]}],
    });
    assert_eq!(request(Wire::Messages, &Prompt { model: "m", ..Prompt::default() }, &[user("Go.")]), bare);

    let tools = tools();
    let prompt = Prompt { instructions: "i", tools: &tools, output_schema: Some("{}"), ..Prompt::default() };
    let body = request(Wire::Messages, &prompt, &[user("Go."), assistant("Yes."), user("More.")]);
    assert_eq!(body.to_string().matches("cache_control").count(), 3);
    assert_eq!(body["system"], json!([marked(text("i"))]));
    assert_eq!(body["tools"][0], json!({"name": "run", "description": "d", "input_schema": {"type": "object"}}));
    assert_eq!(body["tools"][1]["input_schema"]["required"], json!(["input"]));
    assert_eq!(body["output_config"], json!({"format": {"type": "json_schema", "schema": {}}}));
}

#[test]
fn effort_chooses_the_kind_of_thinking() {
    let adaptive = json!({"type": "adaptive", "display": "summarized"});
    let budget = |tokens| json!({"type": "enabled", "budget_tokens": tokens, "display": "summarized"});
    for (effort, limit, expected) in [
        ("high", None, json!([adaptive, "high", 32000])),
        ("minimal", Some(9), json!([adaptive, "low", 9])),
        ("none", None, json!([{"type": "disabled"}, null, 32000])),
        ("5", None, json!([budget(1024), null, 32000])),
        ("40000", None, json!([budget(40000), null, 48000])),
        ("4096", Some(2000), json!([budget(1999), null, 2000])),
        ("4096", Some(0), json!([null, null, 0])),
    ] {
        let prompt = Prompt { reasoning_effort: Some(effort), reasoning_summary: Some("auto"), ..Prompt::default() };
        let body = request(Wire::Messages, &Prompt { max_output_tokens: limit, ..prompt }, &[user("Go.")]);
        assert_eq!(json!([body["thinking"], body["output_config"]["effort"], body["max_tokens"]]), expected);
    }
}

#[test]
fn what_the_api_refuses_is_refused() {
    let says = |role: &str, blocks: &[Value]| json!({"role": role, "content": blocks});
    let asks =
        |id: &str, input| says("assistant", &[json!({"type": "tool_use", "id": id, "name": "f", "input": input})]);
    let call = asks("a", json!({}));
    let result = json!({"type": "tool_result", "tool_use_id": "a"});
    let answered = says("user", std::slice::from_ref(&result));
    let empty_inside = json!({"type": "tool_result", "tool_use_id": "a", "content": [text("")]});
    for (messages, words) in [
        (vec![answered.clone()], "right after its call"),
        (vec![call.clone(), says("user", &[text("t"), result.clone()])], "after other content"),
        (vec![call.clone(), says("user", &[text("t")]), answered.clone()], "lacks its tool_result"),
        (vec![call.clone(), answered, call.clone()], "two tool_use blocks"),
        (vec![call, says("user", &[empty_inside])], "text block is empty"),
        (vec![says("user", &[text("")])], "text block is empty"),
        (vec![says("user", &[])], "no content"),
        (vec![says("developer", &[text("t")])], "developer"),
        (vec![says("assistant", &[result])], "of type \"tool_result\""),
        (vec![says("user", &[json!({"type": "input_text", "text": "t"})])], "input_text"),
        (vec![asks("a.b", json!({}))], "is not letters"),
        (vec![asks("a", json!("{}"))], "not a JSON object"),
        (vec![says("assistant", &[json!({"type": "thinking", "thinking": "t"})])], "no signature"),
        (vec![says("assistant", &[marked(json!({"type": "redacted_thinking"}))])], "has a cache mark"),
        (vec![says("user", &vec![marked(text("t")); 5])], "more than 4"),
    ] {
        assert_refused(Wire::Messages, &messages, words);
    }
}

#[test]
fn the_tokens_of_an_advisor_or_a_compaction_count_once() {
    let counts = |kind, input, output| json!({"type": kind, "input_tokens": input, "output_tokens": output});
    let iterations = [counts("compaction", 900, 30), counts("advisor_message", 50, 7), counts("message", 4, 1)];
    let events = [
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 4, "iterations": iterations}}}),
        json!({"type": "message_delta", "usage": {"output_tokens": 1, "iterations": iterations}}),
        json!({"type": "message_stop"}),
    ];
    assert_eq!(decode(Wire::Messages, &sse(&events)).usage, Some(Usage::new(954, 38)));
}
