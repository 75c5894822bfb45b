//! Putting long, healthy work before and after what a file holds, in each format.

use std::path::Path;

use regex::bytes::{Captures, Regex};
use serde_json::{Value, json};

/// Numbers that must increase leave this much room for the work before them.
const ROOM: u64 = 100_000;
const BEFORE: &str = "2026-03-02T09:00:00.000Z";
const AFTER: &str = "2026-03-02T10:00:00.000Z";

/// Adds `turns` turns, each with a call, on either side of the records in `path`.
pub(super) fn bury(path: &Path, turns: usize) {
    let text = std::fs::read(path).unwrap();
    let lines: Vec<_> = text.split_inclusive(|byte| *byte == b'\n').collect();
    let has = |word| String::from_utf8_lossy(lines[0]).contains(word);
    let buried = if has("wall_time_unix_ms") {
        trace_bundle(path.parent().unwrap(), &lines, turns)
    } else if has("session_meta") {
        rollout(&lines, has("ordinal"), turns)
    } else if has("parentUuid") {
        chained(&[], &lines, ["uuid", "parentUuid"], turns, claude)
    } else if has("\"session\"") {
        chained(lines[0], &lines[1..], ["id", "parentId"], turns, pi)
    } else {
        trajectory(&text, turns)
    };
    std::fs::write(path, buried).unwrap();
}

pub(super) fn jsonl(records: impl IntoIterator<Item = Value>) -> Vec<u8> {
    records.into_iter().flat_map(|record| format!("{record}\n").into_bytes()).collect()
}

fn output(turn: usize) -> String {
    (0..20).map(|row| format!("row {row} of sheet {turn} is in order\n")).collect()
}

fn shifted(lines: &[&[u8]], key: &str) -> Vec<u8> {
    let pattern = Regex::new(&format!("\"{key}\":([0-9]+)")).unwrap();
    let shift = |found: &Captures<'_>| {
        format!("\"{key}\":{}", String::from_utf8_lossy(&found[1]).parse::<u64>().unwrap() + ROOM)
    };
    pattern.replace_all(&lines.concat(), shift).into_owned()
}

pub(super) fn message(role: &str, text: &str) -> Value {
    let kind = if role == "user" { "input_text" } else { "output_text" };
    json!({"type": "message", "role": role, "content": [{"type": kind, "text": text}]})
}

fn call_and_result(turn: usize) -> [Value; 2] {
    let id = format!("healthy_{turn}");
    let arguments = json!({"cmd": format!("cat sheet{turn}")}).to_string();
    [
        json!({"type": "function_call", "name": "exec_command", "arguments": arguments, "call_id": id}),
        json!({"type": "function_call_output", "call_id": id, "output": output(turn)}),
    ]
}

fn rollout(lines: &[&[u8]], has_ordinals: bool, turns: usize) -> Vec<u8> {
    let turn = |turn: usize| {
        let event = |kind| ("event_msg", json!({"type": kind, "turn_id": format!("turn-{turn}")}));
        let [call, result] = call_and_result(turn);
        let items = [message("user", "Read the next sheet."), call, result, message("assistant", "It is in order.")];
        [event("task_started")].into_iter().chain(items.map(|it| ("response_item", it))).chain([event("task_complete")])
    };
    let side = |range: std::ops::Range<usize>, time, first: u64| {
        jsonl(range.flat_map(turn).zip(first..).map(|((kind, payload), ordinal)| {
            json!({"timestamp": time, "ordinal": has_ordinals.then_some(ordinal), "type": kind, "payload": payload})
        }))
    };
    let before = side(0..turns, BEFORE, 1);
    let after = side(turns..2 * turns, AFTER, 2 * ROOM);
    [lines[0], &before, &shifted(&lines[1..], "ordinal"), &after].concat()
}

fn claude(turn: usize) -> [Value; 4] {
    let id = format!("healthy_{turn}");
    let user = |content| json!({"type": "user", "isSidechain": false, "message": {"role": "user", "content": content}});
    let reply = |nth, block| {
        let message = json!({"id": format!("msg_{turn}_{nth}"), "role": "assistant", "content": [block]});
        json!({"type": "assistant", "isSidechain": false, "message": message})
    };
    [
        user(json!("Read the next sheet.")),
        reply(
            1,
            json!({"type": "tool_use", "id": id, "name": "Bash", "input": {"command": format!("cat sheet{turn}")}}),
        ),
        user(json!([{"type": "tool_result", "tool_use_id": id, "content": output(turn)}])),
        reply(2, json!({"type": "text", "text": "It is in order."})),
    ]
}

fn pi(turn: usize) -> [Value; 4] {
    let id = format!("healthy_{turn}");
    let text = |text: &str| json!([{"type": "text", "text": text}]);
    let call =
        json!({"type": "toolCall", "id": id, "name": "bash", "arguments": {"command": format!("cat sheet{turn}")}});
    let messages = [
        json!({"role": "user", "content": text("Read the next sheet.")}),
        json!({"role": "assistant", "content": [call], "stopReason": "toolUse"}),
        json!({"role": "toolResult", "toolCallId": id, "toolName": "bash", "content": text(&output(turn))}),
        json!({"role": "assistant", "content": text("It is in order."), "stopReason": "stop"}),
    ];
    messages.map(|message| json!({"type": "message", "message": message}))
}

fn chained(
    header: &[u8],
    lines: &[&[u8]],
    [id, parent]: [&str; 2],
    turns: usize,
    turn: fn(usize) -> [Value; 4],
) -> Vec<u8> {
    let side = |range: std::ops::Range<usize>, time: &str, mut last: Value| {
        let link = |(mut record, number): (Value, usize)| {
            record[id] = json!(format!("{number:08x}"));
            record["timestamp"] = json!(time);
            record[parent] = std::mem::replace(&mut last, record[id].clone());
            record
        };
        let first = range.start * 4;
        (jsonl(range.flat_map(turn).zip(first..).map(link)), last)
    };
    let (before, last) = side(0..turns, BEFORE, Value::Null);
    let root = Regex::new(&format!("\"{parent}\":null")).unwrap();
    let own = root.replace(&lines.concat(), format!("\"{parent}\":{last}").as_bytes()).into_owned();
    let end: Value = serde_json::from_slice(lines.last().unwrap()).unwrap();
    [header, &before, &own, &side(turns..2 * turns, AFTER, end[id].clone()).0].concat()
}

fn trajectory(text: &[u8], turns: usize) -> Vec<u8> {
    let turn = |turn: usize| {
        let id = format!("healthy_{turn}");
        let call = json!({"tool_call_id": id, "function_name": "shell", "arguments": {"command": "cat sheet"}});
        let observation = json!({"results": [{"source_call_id": id, "content": output(turn)}]});
        [
            json!({"source": "user", "message": "Read the next sheet."}),
            json!({"source": "agent", "message": "", "tool_calls": [call], "observation": observation}),
        ]
    };
    let mut document: Value = serde_json::from_slice(text).unwrap();
    let own = document["steps"].as_array().unwrap().clone();
    let mut steps: Vec<_> = (0..turns).flat_map(turn).chain(own).chain((turns..2 * turns).flat_map(turn)).collect();
    steps.iter_mut().zip(1..).for_each(|(step, number)| step["step_id"] = json!(number));
    document["steps"] = steps.into();
    serde_json::to_vec_pretty(&document).unwrap()
}

/// The healthy work is that of two sub-agents, since a request must extend the one before it in its thread.
fn trace_bundle(folder: &Path, lines: &[&[u8]], turns: usize) -> Vec<u8> {
    let start: Value = serde_json::from_slice(lines[0]).unwrap();
    std::fs::create_dir_all(folder.join("payloads")).unwrap();
    let mut count = ROOM;
    let mut stored = |body: Value| {
        count += 1;
        std::fs::write(folder.join(format!("payloads/{count}.json")), body.to_string()).unwrap();
        json!({"raw_payload_id": format!("raw_payload:{count}"), "path": format!("payloads/{count}.json")})
    };
    let mut side = |thread: &str, first: u64| {
        let mut events = vec![(Value::Null, json!({"type": "thread_started"}))];
        let mut input = Vec::new();
        for turn in 0..turns {
            let id = format!("{thread}-{turn}");
            let answer = message("assistant", "It is in order.");
            input.push(message("user", &format!("Read sheet {turn}.")));
            let request = stored(json!({"model": "m", "input": input}));
            let response = stored(json!({"output_items": [answer]}));
            input.push(answer);
            let steps = [
                json!({"type": "codex_turn_started"}),
                json!({"type": "inference_started", "inference_call_id": format!("i{id}"), "request_payload": request}),
                json!({"type": "inference_completed", "inference_call_id": format!("i{id}"), "response_payload": response}),
                json!({"type": "codex_turn_ended", "status": "completed"}),
            ];
            events.extend(steps.map(|step| (json!(id), step)));
        }
        jsonl(events.into_iter().zip(first..).map(|((turn, payload), seq)| {
            let time = &start["wall_time_unix_ms"];
            let root = &start["rollout_id"];
            json!({"seq": seq, "wall_time_unix_ms": time, "rollout_id": root, "thread_id": thread,
                "codex_turn_id": turn, "payload": payload})
        }))
    };
    [&lines[..2].concat(), &side("early", 3), &shifted(&lines[2..], "seq"), &side("late", 2 * ROOM)]
        .map(Vec::as_slice)
        .concat()
}
