//! The Gemini wire format.

use bytes::Bytes;
use rollbook_core::wire::{Decoder, Prompt, Reply, ReplyEnd, ToolSpec, Wire};
use rollbook_trace::event::{Ending, FailureKind, InferenceStatus, Item, Origin, Role};
use rollbook_trace::{CallId, Content, ToolCall};
use serde_json::{Value, json};

use crate::support::{INFERENCE, decode, decode_in, json_of, sse};

fn chunk(parts: Value, finish: Option<&str>) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}], "responseId": "r1"})
}

/// A response with thoughts, a text in two chunks and two calls without ids. Its usage comes last, by itself.
fn chunks() -> [Value; 5] {
    let call = |path| json!({"name": "read", "args": {"path": path}});
    let usage = json!({
        "promptTokenCount": 90, "cachedContentTokenCount": 40, "toolUsePromptTokenCount": 5,
        "candidatesTokenCount": 7, "thoughtsTokenCount": 3,
    });
    [
        chunk(json!([{"text": "Easy.", "thought": true}]), None),
        chunk(json!([{"text": "Both "}]), None),
        chunk(json!([{"text": "files."}, {"functionCall": call("a"), "thoughtSignature": "c2ln"}]), None),
        chunk(json!([{"functionCall": call("b")}]), Some("STOP")),
        json!({"usageMetadata": usage}),
    ]
}

fn outline(json: &[u8]) -> String {
    let Content { kind, text, call, .. } = Content::parse(json);
    format!("{kind:?} {}", call.map_or(text, |call| call.input))
}

#[test]
fn a_response_decodes_the_same_as_events_in_any_pieces_and_as_an_array() {
    let streamed = decode_in(Wire::Gemini, 200, sse(&chunks()).as_bytes(), &[1, 7]);
    assert_eq!((streamed.text.as_str(), streamed.reasoning.as_str()), ("Both files.", "Easy."));
    let response = streamed.response;
    let items: Vec<_> = response.output.iter().map(|item| outline(item.json.bytes().unwrap())).collect();
    let expected = [
        "Reasoning Easy.",
        "Message(Assistant) Both files.",
        "Reasoning ",
        r#"Call("unnamed_read_1") {"path":"a"}"#,
        r#"Call("unnamed_read_2") {"path":"b"}"#,
    ];
    assert_eq!(items, expected);
    let usage = response.usage.unwrap();
    assert_eq!([usage.input, usage.cached_input, usage.output, usage.reasoning_output], [95, 40, 10, 3]);
    let array = Wire::Gemini.events_of(json!(chunks()).to_string().as_bytes()).unwrap();
    assert_eq!(decode(Wire::Gemini, &array), response);

    let reply = Reply { id: "r1", items: &response.output, end: ReplyEnd::Completed(usage) };
    let written = Wire::Gemini.stream(&reply);
    assert!(!written.contains("unnamed"), "{written}");
    assert_eq!(decode(Wire::Gemini, &written), response);
    let document = Wire::Gemini.events_of(Wire::Gemini.document("m", &reply).as_bytes()).unwrap();
    assert_eq!(decode(Wire::Gemini, &document), response);
}

#[test]
fn each_way_to_end_has_its_status() {
    let text = || json!([{"text": "Hm"}]);
    let overflow = "The input token count (9) exceeds the maximum number of tokens allowed (8).";
    let cases = [
        (chunk(text(), None), FailureKind::StreamCut),
        (chunk(text(), Some("MAX_TOKENS")), FailureKind::Incomplete),
        (chunk(text(), Some("MALFORMED_FUNCTION_CALL")), FailureKind::Server),
        (json!({"promptFeedback": {"blockReason": "SAFETY"}}), FailureKind::BadRequest),
        (json!({"error": {"code": 429, "message": "Slow."}}), FailureKind::RateLimit),
        (json!({"error": {"code": 400, "message": overflow}}), FailureKind::ContextOverflow),
    ];
    for (event, kind) in cases {
        assert_eq!(decode(Wire::Gemini, &sse(&[&event])).error.map(|error| error.kind), Some(kind), "{event}");
    }
    let mut decoder = Decoder::new(Wire::Gemini, INFERENCE, Some(200));
    decoder.push(sse(&[chunk(text(), Some("STOP"))]).as_bytes(), &mut |_| {});
    assert_eq!(decoder.finish(&Ending::Cancelled).status, InferenceStatus::Completed);
}

#[test]
fn a_conversation_goes_back_with_its_signatures_and_its_results_in_the_order_of_the_calls() {
    let result = |id, text| Item::result(CallId::default(), &ToolCall::new(id, "read", ""), text, &[]);
    let items = [
        vec![Item::message(Role::User, Origin::User, "Read.", &["data:image/png;base64,AA==".into()])],
        decode(Wire::Gemini, &sse(&chunks())).output,
        vec![result("unnamed_read_2", "B"), result("unnamed_read_1", "A")],
        vec![Item::call(Origin::Carried, &ToolCall::new("foreign", "read", "{}"))],
    ];
    let pieces = Wire::Gemini.encode(&items.concat());
    let response = |text| json!({"functionResponse": {"name": "read", "response": {"output": text}}});
    let expected = json!([
        [{"text": "Read."}, {"inlineData": {"mimeType": "image/png", "data": "AA=="}}],
        [
            {"text": "Both files."},
            {"functionCall": {"name": "read", "args": {"path": "a"}}, "thoughtSignature": "c2ln"},
            {"functionCall": {"name": "read", "args": {"path": "b"}}},
        ],
        [response("A"), response("B")],
        [{"functionCall": {"id": "foreign", "name": "read", "args": {}}, "thoughtSignature": "skip_thought_signature_validator"}],
    ]);
    assert_eq!(Value::from_iter(pieces.iter().map(|piece| json_of(piece)["parts"].clone())), expected);
    let results: Vec<_> = Wire::Gemini.items(pieces[2].bytes().unwrap()).iter().map(|item| outline(item)).collect();
    assert_eq!(results, [r#"Result("unnamed_read_1") A"#, r#"Result("unnamed_read_2") B"#]);

    let tools = [ToolSpec { name: "read".into(), description: "Reads.".into(), parameters: Some("{}".into()) }];
    let (head, tail) = Wire::Gemini.envelope(&Prompt { instructions: "Be brief.", tools: &tools, ..Prompt::default() });
    let body: Value = serde_json::from_str(&(head.held_text() + &tail.held_text())).unwrap();
    assert_eq!(body["systemInstruction"]["parts"][0]["text"], "Be brief.");
    assert_eq!(body["tools"][0]["functionDeclarations"][0]["name"], "read");
}

#[test]
fn snake_case_and_a_bare_part_are_read() {
    let piece = json!({"role": "function", "parts": {"function_response": {"name": "f", "response": {"n": 7}}}});
    let items = Wire::Gemini.items(&Bytes::from(piece.to_string()));
    assert_eq!(Vec::from_iter(items.iter().map(|item| outline(item))), [r#"Result("unnamed_f_1") {"n":7}"#]);
}
