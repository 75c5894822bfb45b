//! How errors and odd answers are read, today and by behaviour version 1.

use rollbook_core::wire::{Decoder, Expectation, Prompt, Revision, Wire, classify, is_overload};
use rollbook_trace::event::{Ending, FailureKind, Response};
use serde_json::{Value, json};

use crate::conversations::{outline, request, user};
use crate::support::{INFERENCE, decode, decode_in, sse};

fn decode_v1(wire: Wire, status: u16, body: &str) -> Response {
    let expectation = Expectation { revision: Revision::V1, ..Expectation::default() };
    let mut decoder = Decoder::new(wire, INFERENCE, Some(status)).expecting(expectation);
    decoder.push(body.as_bytes(), &mut |_| {});
    decoder.finish(&Ending::Closed)
}

fn shapes(message: &str) -> [Value; 7] {
    let upstream = json!({"error": {"message": message}}).to_string();
    [
        json!({"error": {"message": message}}),
        json!([{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}]),
        json!({"code": "Client specified an invalid argument", "error": message}),
        json!({"object": "error", "message": message}),
        json!({"Message": message}),
        json!({"detail": {"message": message}}),
        json!({"error": {"message": "Provider returned error", "metadata": {"raw": upstream}}}),
    ]
}

#[test]
fn each_wording_of_an_overflow_is_known_in_each_shape() {
    for message in [
        "prompt is too long: 213462 tokens > 200000 maximum",
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        "Input is too long for requested model.",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "prompt too long; exceeded max context length by 12 tokens",
        "Please reduce the length of the messages or completion.",
        "request (731 tokens) exceeds the available context size (512 tokens), try increasing it",
        "Prompt exceeds max length",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens",
        "Trying to keep the first 9000 tokens when context the overflows.",
        "prompt token count of 70000 exceeds the limit of 64000",
    ] {
        for body in shapes(message) {
            let failure = classify(Some(400), &body.to_string());
            assert!(failure.kind == FailureKind::ContextOverflow && failure.message.contains(message), "{body}");
        }
    }
}

#[test]
fn nothing_else_is_an_overflow() {
    let error = |message: &str| json!({"error": {"message": message}});
    let quoting = json!({"detail": [{"msg": "Field required", "input": "Why is my prompt too long?"}]});
    for (status, body, kind) in [
        (400, error("Invalid 'input[3].call_id': string too long."), FailureKind::BadRequest),
        (400, error("Invalid 'tools': array too long."), FailureKind::BadRequest),
        (400, error("The number of images exceeds the limit of 50"), FailureKind::BadRequest),
        (413, error("Request exceeds the maximum allowed number of bytes."), FailureKind::BadRequest),
        (422, quoting, FailureKind::BadRequest),
        (429, json!({"message": "Too many tokens, please wait before trying again."}), FailureKind::RateLimit),
        (429, error("Rate limit reached. Wait, or reduce the length of the messages."), FailureKind::RateLimit),
    ] {
        let failure = classify(Some(status), &body.to_string());
        assert!(failure.kind == kind && !is_overload(&failure), "{body}: {failure:?}");
    }
}

#[test]
fn only_four_of_the_sdks_codes_can_pass_with_time() {
    let passing = ["server_error", "rate_limit_exceeded", "vector_store_timeout", "failed_to_download_image"];
    let judging = "invalid_prompt data_residency_mismatch bio_policy misalignment_policy_violation invalid_image \
        invalid_image_format invalid_base64_image invalid_image_url image_too_large image_too_small image_parse_error \
        image_content_policy_violation invalid_image_mode image_file_too_large unsupported_image_media_type \
        empty_image_file image_file_not_found";
    for code in judging.split_whitespace().chain(passing) {
        let event = json!({"type": "response.failed", "response": {"error": {"code": code, "message": "m"}}});
        let kind = decode(Wire::Responses, &sse(&[event])).error.unwrap().kind;
        assert_eq!(kind == FailureKind::BadRequest, !passing.contains(&code), "{code}");
    }
}

#[test]
fn version_1_reads_each_of_these_as_it_did() {
    let chunk = |delta: Value, finish: &str| sse(&[json!({"choices": [{"delta": delta, "finish_reason": finish}]})]);
    let refusal = json!({"stop_reason": "refusal", "stop_details": {"explanation": "Malware."}});
    let refused = sse(&[json!({"type": "message_delta", "delta": refusal}), json!({"type": "message_stop"})]);
    let custom = json!({"tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "patch", "input": "text"}}]});
    let said = |response: Response| match response.error {
        Some(error) => format!("{}: {}", error.kind, error.message),
        None => outline(&response.output).concat(),
    };
    for (wire, status, body, old, new) in [
        (Wire::Chat, 400, r#"{"error":"prompt too long"}"#.into(), "bad_request", "context_overflow"),
        (Wire::Chat, 200, r#"[{"error":{"code":429,"message":"m"}}]"#.into(), "stream_cut", "rate_limit"),
        (Wire::Chat, 200, r#"{"choices":[{"message":{"content":"Hi."}}]}"#.into(), "other", "Hi."),
        (Wire::Chat, 200, chunk(json!({"content": "Hi."}), "model_length"), "Hi.", "context_overflow"),
        (Wire::Chat, 200, chunk(custom, "tool_calls"), "c  {}", "c patch text"),
        (Wire::Responses, 200, r#"{"status":"queued","output":[]}"#.into(), "other", "stream_cut"),
        (Wire::Messages, 200, refused, "incomplete", "incomplete: the model was stopped: refusal (Malware.)"),
    ] {
        assert!(said(decode_v1(wire, status, &body)).starts_with(old), "{body}");
        assert!(said(decode_in(wire, status, body.as_bytes(), &[3]).response).starts_with(new), "{body}");
    }
}

#[test]
fn a_schema_is_called_strict_only_if_openai_takes_it_as_that() {
    let object = |inner: Value, required: &[&str]| json!({"type": "object", "properties": {"a": inner}, "required": required, "additionalProperties": false});
    for (schema, is_strict) in [
        (object(json!({"type": "array", "items": object(json!({"type": "string"}), &["a"])}), &["a"]), true),
        (object(json!({"type": "string"}), &[]), false),
        (object(json!({"type": "array", "items": {"type": "object"}}), &["a"]), false),
        (json!({"type": "array"}), false),
    ] {
        let schema = schema.to_string();
        let prompt = Prompt { output_schema: Some(&schema), ..Prompt::default() };
        let [responses, chat] = [Wire::Responses, Wire::Chat].map(|wire| request(wire, &prompt, &[user("Go.")]));
        assert_eq!(responses["text"]["format"]["strict"], is_strict, "{schema}");
        assert_eq!(chat["response_format"]["json_schema"]["strict"], is_strict, "{schema}");
    }
}
