//! The rows that hold for one vendor: each refuses its fault, names the place, and accepts the nearest valid request.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use rollbook_core::wire::Wire;
use rollbook_core::wire::refusal::{Checker, Vendor};
use serde_json::{Value, json};

fn refusal(wire: Wire, vendor: Option<Vendor>, conversation: &Value) -> Option<String> {
    let pieces: Vec<_> = conversation.as_array().unwrap().iter().map(|it| Bytes::from(it.to_string())).collect();
    let head = format!(r#"{{"{}":["#, wire.conversation());
    let refusal = Checker::of_vendor(vendor).check_request(wire, [head.as_bytes(), b"]}"], &pieces, 0)?;
    Some(format!("{}: {}", refusal.place.path(wire), refusal.reason))
}

/// `conversation` is given whether to have the fault.
#[track_caller]
fn contrast(wire: Wire, vendor: Vendor, place: &str, words: &str, conversation: impl Fn(bool) -> Value) {
    let found = refusal(wire, Some(vendor), &conversation(true)).unwrap_or_default();
    assert!(found.starts_with(&format!("{place}: ")) && found.contains(words), "{found}");
    assert_eq!(refusal(wire, Some(vendor), &conversation(false)), None);
    assert_eq!(refusal(wire, None, &conversation(true)), None, "another server may take it");
}

fn says(role: &str, blocks: &[Value]) -> Value {
    json!({"role": role, "content": blocks})
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn inline(kind: &str, media_type: &str, bytes: &[u8]) -> Value {
    json!({"type": kind, "source": {"type": "base64", "media_type": media_type, "data": STANDARD.encode(bytes)}})
}

fn png(width: u32, padding: usize) -> Value {
    let bytes = [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &width.to_be_bytes(), &[0, 0, 0, 1], &vec![0; padding]];
    inline("image", "image/png", &bytes.concat())
}

#[test]
fn anthropics_rows_name_the_block() {
    let anthropic = |place: &str, words: &str, conversation: &dyn Fn(bool) -> Value| {
        contrast(Wire::Messages, Vendor::Anthropic, place, words, conversation);
    };
    let second = "messages[0].content[1]";
    let from = |role: &str, block: Value| json!([says(role, &[text("t"), block])]);
    anthropic(second, "non-whitespace text", &|bad| from("user", text(if bad { " \n" } else { " a" })));
    anthropic("messages[0]", "non-whitespace text", &|bad| {
        json!([says("assistant", &[text(" "), text(if bad { "\n" } else { "t" })])])
    });
    anthropic(second, "8000 pixels", &|bad| from("user", png(8000 + u32::from(bad), 0)));
    anthropic(second, "5 MB", &|bad| from("user", png(1, if bad { 4 << 20 } else { 100 })));
    anthropic(second, "does not match the provided media type", &|bad| {
        from("user", inline("image", if bad { "image/png" } else { "image/gif" }, b"GIF89a"))
    });
    anthropic("messages[0].content[0]", "many-image requests", &|bad| {
        json!([says("user", &[png(2001, 0)]), says("user", &vec![png(1, 0); 19 + usize::from(bad)])])
    });
    for false_pdf in ["<html></html>", "%PDF-1.4\n<html></html>"] {
        anthropic(second, "PDF specified was not valid", &|bad| {
            let file = if bad { false_pdf } else { "%PDF-1.4\ntrailer <<>>\nstartxref\n9\n%%EOF\n" };
            from("user", inline("document", "application/pdf", file.as_bytes()))
        });
    }
    anthropic("messages[0].content[0]", "Invalid `signature`", &|bad| {
        let whole = STANDARD.encode([&[0x12, 0x80, 0x01][..], &[7; 128], &[0x18, 0x01]].concat());
        let thinking =
            json!({"type": "thinking", "thinking": "", "signature": if bad { &whole[..100] } else { &whole }});
        json!([says("assistant", &[thinking, text("t")])])
    });
    anthropic("messages[1].content[0]", "cannot be empty", &|bad| {
        let call = json!({"type": "tool_use", "id": "a", "name": "f", "input": {}});
        json!([
            says("assistant", &[call]),
            says("user", &[json!({"type": "tool_result", "tool_use_id": "a", "is_error": bad})])
        ])
    });
    let search = |id: &str| json!({"type": "server_tool_use", "id": id, "name": "web_search", "input": {}});
    anthropic(second, "should match pattern", &|bad| {
        from("assistant", search(if bad { "call_1" } else { "srvtoolu_1" }))
    });
    anthropic("messages[2].content[0]", "corresponding `server_tool_use`", &|bad| {
        let found = json!({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []});
        let between = says(if bad { "user" } else { "assistant" }, &[text("t")]);
        json!([says("assistant", &[search("srvtoolu_1")]), between, says("assistant", &[found])])
    });
}

#[test]
fn openais_rows_name_the_item() {
    let openai = |words: &str, call: &dyn Fn(usize) -> Value| {
        contrast(Wire::Responses, Vendor::OpenAi, "input[1]", words, |bad| {
            let call = call(usize::from(bad));
            let output = json!({"type": "function_call_output", "call_id": call["call_id"], "output": ""});
            json!([{"role": "user", "content": "t"}, call, output])
        });
    };
    let call = |kind: &str, member: &str, value: Value| {
        let mut call = json!({"type": kind, "call_id": "c", "name": "f"});
        call[member] = value;
        call
    };
    let long = "string_above_max_length";
    openai(long, &|over| call("function_call", "call_id", json!("c".repeat(64 + over))));
    openai(long, &|over| call("function_call", "id", json!(format!("fc_{}", "é".repeat(61 + over)))));
    openai(long, &|over| call("function_call", "arguments", json!(" ".repeat((1 << 20) + over))));
    openai(long, &|over| call("custom_tool_call", "input", json!(" ".repeat((1 << 20) + over))));
    openai("maximum length 256", &|over| call("tool_search_call", "arguments", json!({"k".repeat(256 + over): 1})));
    openai("begins with 'ctc'", &|over| call("custom_tool_call", "id", json!(["ctc_1", "fc_1"][over])));
    openai("begins with 'fc'", &|over| call("function_call", "id", json!(["fc_1", "msg_1"][over])));
    contrast(
        Wire::Responses,
        Vendor::OpenAi,
        "input[0]",
        "begins with 'msg'",
        |bad| json!([{"role": "assistant", "content": "t", "id": if bad { "item_1" } else { "msg_1" }}]),
    );
}

#[test]
fn the_rows_of_chat_vendors_name_the_message_or_the_call() {
    let user = json!({"role": "user", "content": "t"});
    let step = |id: &str, reasoning: Option<&str>| {
        let call = json!({"id": id, "function": {"name": "f", "arguments": "{}"}});
        let asks = json!({"role": "assistant", "tool_calls": [call], "reasoning_content": reasoning});
        vec![user.clone(), asks, json!({"role": "tool", "tool_call_id": id, "content": ""})]
    };
    let call = "messages[1].tool_calls[0]";
    contrast(Wire::Chat, Vendor::OpenAi, call, "40", |bad| json!(step(&"c".repeat(40 + usize::from(bad)), None)));
    contrast(Wire::Chat, Vendor::Groq, "messages[1]", "is unsupported", |bad| json!(step("c", bad.then_some("r"))));
    contrast(Wire::Chat, Vendor::DeepSeek, "messages[1]", "passed back", |bad| json!(step("c", (!bad).then_some("r"))));
    // Only the calls of the current turn need one.
    contrast(Wire::Chat, Vendor::Gemini, call, "missing a thought_signature", |bad| {
        json!([step("c", None), Vec::from_iter((!bad).then(|| user.clone()))].concat())
    });
}

#[test]
fn a_row_sees_the_message_before_those_that_a_request_adds() {
    let user = Bytes::from(json!({"role": "user", "content": "t"}).to_string());
    let mut checker = Checker::of_vendor(Some(Vendor::Mistral));
    let mut check =
        |pieces: &[Bytes], kept| checker.check_request(Wire::Chat, [br#"{"messages":["#, b"]}"], pieces, kept);
    assert!(check(std::slice::from_ref(&user), 0).is_none());
    assert!(check(&[user.clone(), user], 1).unwrap().reason.contains("roles must alternate"));
}
