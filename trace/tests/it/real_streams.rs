//! Streams that real providers sent, judged by a second, plain reading of the same files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rollbook_core::build;
use rollbook_core::wire::Wire;
use rollbook_trace::Content;
use rollbook_trace::event::{FailureKind, Item, ItemKind, Usage};
use serde_json::{Value, json};

use crate::conversations::{encoded, outline, result, user};
use crate::support::*;

/// The files whose names hold `part`, each with its wire.
fn files(part: &str) -> Vec<(Wire, PathBuf)> {
    let root = Path::new(&std::env::var_os("ROLLBOOK_CORPUS").expect("ROLLBOOK_CORPUS is not set")).join("wire");
    let paths = walkdir::WalkDir::new(&root).sort_by_file_name().into_iter().map(|entry| entry.unwrap().into_path());
    let with_wire = |path: PathBuf| {
        let name = path.strip_prefix(&root).unwrap().to_string_lossy();
        let wire = [Wire::Responses, Wire::Chat, Wire::Messages].into_iter().find(|wire| name.contains(wire.as_str()));
        (wire.unwrap(), path.clone())
    };
    let found: Vec<_> = paths
        .filter(|path| path.is_file() && path.file_name().unwrap().to_string_lossy().contains(part))
        .map(with_wire)
        .collect();
    assert!(!found.is_empty(), "no file has `{part}` in its name");
    found
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn each(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The outline of a stream's items, its usage, and how it failed.
type Reading = (Vec<String>, Usage, Option<FailureKind>);

fn usage(counts: &Value, pointers: [&str; 5]) -> Usage {
    let [input, cached_input, cache_write_input, output, reasoning] =
        pointers.map(|pointer| counts.pointer(pointer).and_then(Value::as_u64).unwrap_or(0));
    build!(Usage {
        input,
        cached_input,
        cache_write_input,
        output,
        reasoning_output: reasoning.min(output),
        ..Usage::default()
    })
}

fn call_line(id: &Value, name: &Value, arguments: &str) -> String {
    format!("{} {} {}", text(id), text(name), if arguments.is_empty() { "{}" } else { arguments })
}

/// The decoder takes items from their own events, so this takes them from the last one.
fn read_responses(events: &[Value]) -> Reading {
    let response = &events.last().unwrap()["response"];
    let texts = |parts| each(parts).map(|part| text(&part["text"])).collect::<Vec<_>>().join("\n");
    let items = each(&response["output"]).map(|item| match text(&item["type"]) {
        "message" => texts(&item["content"]),
        "reasoning" => format!("({})", texts(&item["summary"])),
        _ => call_line(&item["call_id"], &item["name"], text(&item["arguments"])),
    });
    let pointers = [
        "/input_tokens",
        "/input_tokens_details/cached_tokens",
        "/input_tokens_details/cache_write_tokens",
        "/output_tokens",
        "/output_tokens_details/reasoning_tokens",
    ];
    let failure = (response["status"] != "completed").then_some(FailureKind::Incomplete);
    (items.collect(), usage(&response["usage"], pointers), failure)
}

fn read_chat(events: &[Value]) -> Reading {
    let pointers = [
        "/prompt_tokens",
        "/prompt_tokens_details/cached_tokens",
        "/prompt_tokens_details/cache_write_tokens",
        "/completion_tokens",
        "/completion_tokens_details/reasoning_tokens",
    ];
    let usage = usage(&events.last().unwrap()["usage"], pointers);
    if let Some(event) = events.iter().find(|event| event["error"].is_object()) {
        assert_eq!(event["error"]["code"], 400);
        return (Vec::new(), usage, Some(FailureKind::BadRequest));
    }
    let deltas = || events.iter().map(|event| &event["choices"][0]["delta"]);
    let joined = |key| Some(deltas().map(|delta| text(&delta[key])).collect::<String>()).filter(|all| !all.is_empty());
    let mut calls = BTreeMap::new();
    for call in deltas().flat_map(|delta| each(&delta["tool_calls"])) {
        calls.entry(call["index"].as_u64()).or_insert((call, String::new())).1 += text(&call["function"]["arguments"]);
    }
    let calls = calls.into_values().map(|(first, all)| call_line(&first["id"], &first["function"]["name"], &all));
    let reasoning = joined("reasoning_content").or(joined("reasoning")).map(|all| format!("({all})"));
    let cut = events.iter().any(|event| event["choices"][0]["finish_reason"] == "length");
    (
        reasoning.into_iter().chain(joined("content")).chain(calls).collect(),
        usage,
        cut.then_some(FailureKind::Incomplete),
    )
}

fn read_messages(events: &[Value]) -> Reading {
    let items = events.iter().filter(|event| event["type"] == "content_block_start").map(|start| {
        let deltas = events.iter().filter(|event| event["index"] == start["index"]);
        let joined = |key| deltas.clone().map(|event| text(&event["delta"][key])).collect::<String>();
        let block = &start["content_block"];
        match text(&block["type"]) {
            "text" => joined("text"),
            "thinking" => format!("({})", joined("thinking")),
            "tool_use" => call_line(&block["id"], &block["name"], &joined("partial_json")),
            other => format!("<{other}>"),
        }
    });
    let last = events.iter().find(|event| event["type"] == "message_delta").unwrap();
    let mut counts = events[0]["message"]["usage"].clone();
    counts.as_object_mut().unwrap().extend(last["usage"].as_object().unwrap().clone());
    let pointers = [
        "/input_tokens",
        "/cache_read_input_tokens",
        "/cache_creation_input_tokens",
        "/output_tokens",
        "/output_tokens_details/thinking_tokens",
    ];
    let mut usage = usage(&counts, pointers);
    usage.input += usage.cached_input + usage.cache_write_input;
    (items.collect(), usage, (last["delta"]["stop_reason"] == "max_tokens").then_some(FailureKind::Incomplete))
}

#[test]
#[ignore = "needs the corpus, in ROLLBOOK_CORPUS"]
fn every_stream_decodes_to_its_items_and_usage_under_any_chunking() {
    for (wire, path) in files(".sse") {
        let body = std::fs::read_to_string(&path).unwrap();
        let data = body.lines().filter_map(|line| line.strip_prefix("data:")).filter(|data| data.trim() != "[DONE]");
        let events: Vec<Value> = data.map(|data| serde_json::from_str(data).unwrap()).collect();
        let (items, usage, failure) = match wire {
            Wire::Responses => read_responses(&events),
            Wire::Chat => read_chat(&events),
            Wire::Messages => read_messages(&events),
            other => panic!("no reader for {other}"),
        };
        assert!(usage.input > 0 && (failure.is_some() || !items.is_empty()), "{path:?}");

        let whole = decode_in(wire, 200, body.as_bytes(), &[usize::MAX]);
        let response = &whole.response;
        let found = (outline(&response.output), response.usage, response.error.as_ref().map(|error| error.kind));
        assert_eq!(found, (items, Some(usage), failure), "{path:?}");
        let messages = response.output.iter().filter(|item| matches!(item.kind, ItemKind::Message(_)));
        assert_eq!(whole.text, outline(&messages.cloned().collect::<Vec<_>>()).concat(), "{path:?}");

        let irregular = (0..12).map(|seed| noise(seed, 50).into_iter().map(|size| usize::from(size) + 1).collect());
        for sizes in [vec![1], vec![2], vec![3], vec![4096]].into_iter().chain(irregular) {
            assert!(decode_in(wire, 200, body.as_bytes(), &sizes) == whole, "{path:?} in pieces of {sizes:?}");
        }
    }
}

#[test]
#[ignore = "needs the corpus, in ROLLBOOK_CORPUS"]
fn every_error_body_gives_its_message_and_class() {
    for (wire, path) in files("400.json") {
        let error = decode_in(wire, 400, &std::fs::read(&path).unwrap(), &[5]).response.error.unwrap();
        let given = &read_json(&path)["error"];
        let kind = if given["n_ctx"].is_number() { FailureKind::ContextOverflow } else { FailureKind::BadRequest };
        assert_eq!((error.kind, error.message.as_str()), (kind, text(&given["message"])), "{path:?}");
    }
}

/// The calls, results and reasoning in a conversation on any wire, in order.
fn essentials(conversation: &Value) -> Vec<Value> {
    let parsed = |arguments: &Value| serde_json::from_str::<Value>(text(arguments)).unwrap();
    let elements = each(conversation).flat_map(|it| each(&it["content"]).chain(each(&it["tool_calls"])).chain([it]));
    let essential = |it: &Value| {
        Some(match it["type"].as_str().unwrap_or(text(&it["role"])) {
            "function_call" => json!(["call", it["call_id"], it["name"], parsed(&it["arguments"])]),
            "function" => json!(["call", it["id"], it["function"]["name"], parsed(&it["function"]["arguments"])]),
            "tool_use" => json!(["call", it["id"], it["name"], it["input"]]),
            "function_call_output" => json!(["result", it["call_id"], it["output"]]),
            "tool" => json!(["result", it["tool_call_id"], it["content"]]),
            "tool_result" => json!(["result", it["tool_use_id"], it["content"]]),
            "reasoning" => json!(["reasoning", it["id"], it["summary"], it["encrypted_content"]]),
            "thinking" => json!(["reasoning", it]),
            "message" if it["phase"].is_string() => json!(["phase", it["phase"]]),
            _ => return None,
        })
    };
    elements.filter_map(essential).collect()
}

#[test]
#[ignore = "needs the corpus, in ROLLBOOK_CORPUS"]
fn our_follow_up_carries_the_same_calls_results_and_reasoning() {
    for (wire, path) in files("02.request.json") {
        let theirs = essentials(&read_json(&path)[wire.conversation()]);
        let answer = decode(wire, &std::fs::read_to_string(path.with_file_name("01.response.sse")).unwrap());
        let results = theirs.iter().filter(|it| it[0] == "result").map(|it| result(text(&it[1]), text(&it[2]), &[]));
        let items: Vec<Item> = [user("Go.")].into_iter().chain(answer.output).chain(results).collect();
        assert!(theirs.len() >= 2, "{path:?}");
        assert_eq!(essentials(&encoded(wire, &items)), theirs, "{path:?}");
    }
}

#[test]
#[ignore = "needs the corpus, in ROLLBOOK_CORPUS"]
fn requests_that_real_clients_sent_are_accepted_and_read() {
    for (wire, path) in files("request.json") {
        let conversation = &read_json(&path)[wire.conversation()];
        let pieces: Vec<_> = each(conversation).map(|piece| Bytes::from(piece.to_string())).collect();
        assert_eq!(wire.refusal(&pieces), None, "{path:?}");

        let items: Vec<_> = pieces.iter().flat_map(|piece| wire.items(piece)).collect();
        assert!(!Content::parse(&items[0]).text.is_empty(), "{path:?}");
        let read: Value = items.iter().map(|item| serde_json::from_slice::<Value>(item).unwrap()).collect();
        let tools = |all| essentials(all).into_iter().filter(|it| it[0] != "reasoning").collect::<Vec<_>>();
        assert_eq!(tools(&read), tools(conversation), "{path:?}");
    }
}
