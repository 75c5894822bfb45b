//! The YAML recording: it means what the traffic meant, shows each thing once, and names the line of a mistake.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rollbook_core::wire::Wire;
use rollbook_replay::http::export_yaml;
use rollbook_tests::http;
use rollbook_trace::event::Event;
use rollbook_trace::{InferenceId, Trace};
use serde_json::{Value, json};

use crate::serving::rig::{Running, calls, chat, record, result, said, says};
use crate::support::{Place, files_below};

const FILE: &str = "case.rollbook.yaml";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures")
}

fn frozen() -> Vec<PathBuf> {
    let mut files = files_below(&fixtures().join("yaml"));
    files.sort();
    files
}

/// What `check`, `stats` and `replay` say, but for places and times.
fn verdicts(trace: &Trace) -> Value {
    let mut stats = json!(trace.stats());
    stats["time"] = Value::Null;
    let replayed = rollbook_replay::replay(trace, &Default::default()).unwrap();
    json!([rollbook_trace::check(trace).rules, stats, replayed.ok, replayed.requests, replayed.outcome])
}

/// Exports the last session, checks that the file gives the same verdicts, and returns its text.
#[track_caller]
fn export(place: &Place) -> String {
    place.run(&["export", "last", "-o", FILE]).exits(0);
    assert_eq!(verdicts(&Trace::open(place.project().join(FILE)).unwrap()), verdicts(&place.trace()));
    place.run(&["diff", "last", FILE]).exits(0);
    place.read(FILE).unwrap()
}

fn serve(place: &Place) -> Running {
    Running::start(place, &["serve", FILE, "--report", "report.json"])
}

/// The traffic that a recording stands for, one line for each body.
fn traffic(trace: &Trace) -> String {
    let line = |event: &Event, at| match event {
        Event::InferenceStarted { .. } => {
            Some(String::from_utf8(trace.request_body(InferenceId(at)).unwrap()?).unwrap())
        }
        Event::BytesReceived { bytes, .. } => Some(trace.text(bytes).replace("\n\n", "\n")),
        Event::HttpExchanged { path, request, response, .. } => {
            Some(format!("{path} {} {}", trace.text(request), trace.text(response)))
        }
        _ => None,
    };
    trace.records().iter().filter_map(|record| line(&record.event, record.seq)).collect::<Vec<_>>().join("\n")
}

#[test]
fn each_frozen_recording_keeps_its_meaning_and_is_written_again_as_it_is() {
    assert!(frozen().len() >= 5);
    for path in frozen() {
        let trace = Trace::open(&path).unwrap();
        assert!(rollbook_trace::check(&trace).ok, "{path:?}");
        assert_eq!(export_yaml(&trace).unwrap(), std::fs::read_to_string(&path).unwrap());
        let name = path.file_name().unwrap().to_str().unwrap().split('.').next().unwrap();
        insta::with_settings!({ snapshot_path => "../snapshots", prepend_module_to_snapshot => false }, {
            insta::assert_snapshot!(format!("yaml_traffic_{name}"), traffic(&trace));
        });
    }
}

#[test]
fn a_real_clients_run_is_the_same_session_on_every_wire() {
    let script = "think Look first.\nrun echo 'no: 1.0 '\nrun false\n---\nhttp 500\n---\nsay yes: 1.0";
    for wire in ["responses", "chat", "messages"] {
        let client = Place::new();
        let run = |port: u16| {
            let provider = format!("base_url = 'http://127.0.0.1:{port}/v1'\nwire_api = '{wire}'");
            client.configure(&format!("model = 'm'\nmodel_provider = 'p'\n[model_providers.p]\n{provider}"));
            client.run(&["run", "Go."]).exits(0).stdout
        };
        let place = Place::new();
        let mut answer = String::new();
        record(&place, script, |proxy| answer = run(proxy.port));
        let text = export(&place);
        assert_eq!(text.matches("Look first.").count(), 1, "{text}");
        assert!(!text.contains("raw:") && !text.contains("keep:") && !text.contains("data: "), "{text}");
        let server = serve(&place);
        assert_eq!(run(server.port), answer);
        assert_eq!(server.report(&place)["requests"], 3);
    }
}

/// Records `requests` against a provider that gives these bodies in order.
fn record_bodies(place: &Place, bodies: Vec<String>, client: impl FnOnce(&Running)) {
    let bodies = Mutex::new(bodies.into_iter());
    let upstream = http::listen(move |_, connection| {
        connection.respond(200, &[], bodies.lock().unwrap().next().unwrap().as_bytes())
    });
    let proxy = Running::recorder(place, upstream);
    client(&proxy);
    proxy.stop().exits(0);
}

fn events(chunks: &[Value]) -> String {
    chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).collect()
}

#[test]
fn what_a_client_may_read_beside_the_text_is_served_again() {
    let refusal = json!({"choices": [{"index": 0, "finish_reason": "stop", "logprobs": {"content": [{"token": "No"}]},
        "message": {"role": "assistant", "content": null, "refusal": "No."}}, {"index": 1, "message": {"content": "B"}}]});
    let cited = events(&[
        json!({"type": "message_start", "message": {"id": "m", "content": [], "usage": {"input_tokens": 3}}}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "citations_delta", "citation": {"title": "Atlas"}}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Paris"}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "stop_sequence", "stop_sequence": "END"}}),
        json!({"type": "message_stop"}),
    ]);
    let client = |server: &Running| {
        let answer = server.post(Wire::Chat, &json!({"model": "m", "n": 2, "messages": [says("user", "A")]}));
        assert_eq!(serde_json::from_slice::<Value>(&answer.body).unwrap()["choices"], refusal["choices"]);
        let stream = server.post(Wire::Messages, &chat(&[says("user", "B")])).text();
        assert!(
            ["citations_delta", "Atlas", r#""stop_sequence":"END""#].iter().all(|it| stream.contains(it)),
            "{stream}"
        );
    };
    let place = Place::new();
    record_bodies(&place, vec![refusal.to_string(), cited], client);
    assert!(!export(&place).contains("body:"));
    client(&serve(&place));
}

#[test]
fn gemini_is_served_in_the_chunks_that_its_client_sends_back_and_under_any_ids() {
    let chunk = |part: &Value, end: Value| json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": end}]});
    let parts = [
        json!({"text": "Let me "}),
        json!({"text": "look."}),
        json!({"functionCall": {"name": "look", "args": {}}, "thoughtSignature": "c2ln"}),
    ];
    let first =
        events(&[chunk(&parts[0], json!(null)), chunk(&parts[1], json!(null)), chunk(&parts[2], json!("STOP"))]);
    let client = |server: &Running, id: &str| {
        let mut contents = vec![json!({"role": "user", "parts": [{"text": "Go."}]})];
        let answer = server.post(Wire::Gemini, &json!({"model": "m", "stream": true, "contents": contents})).text();
        for data in answer.lines().filter_map(|line| line.strip_prefix("data: ")) {
            contents.push(serde_json::from_str::<Value>(data).unwrap()["candidates"][0]["content"].take());
        }
        contents[3]["parts"][0]["functionCall"]["id"] = id.into();
        contents.push(
            json!({"role": "user", "parts": [{"functionResponse": {"id": id, "name": "look", "response": {"n": 1}}}]}),
        );
        let answer = server.post(Wire::Gemini, &json!({"model": "m", "stream": true, "contents": contents}));
        assert_eq!(said(Wire::Gemini, &answer), "One.");
    };
    let place = Place::new();
    record_bodies(&place, vec![first, events(&[chunk(&json!({"text": "One."}), json!("STOP"))])], |proxy| {
        client(proxy, "made-up")
    });
    let text = export(&place);
    assert!(text.matches("c2ln").count() == 1 && !text.contains("made-up"), "{text}");
    client(&serve(&place), "made-up-anew");
}

#[test]
fn the_order_in_which_concurrent_conversations_interleave_changes_no_line() {
    let text_after = |names: [&str; 2]| {
        let upstream = http::listen(|request, connection| {
            let name = if request.text().contains("Ann") { "ann" } else { "bob" };
            let message = match request.text().contains("tool_call_id") {
                true => says("assistant", name),
                false => calls(&format!("call_of_{name}"), "look", &json!({})),
            };
            let answer = json!({"choices": [{"message": message, "finish_reason": "stop"}]});
            connection.respond(200, &[], answer.to_string().as_bytes());
        });
        let place = Place::new();
        let proxy = Running::recorder(&place, upstream);
        for length in [1, 3] {
            for name in names {
                let id = format!("call_of_{}", name.to_lowercase());
                let messages = [says("user", name), calls(&id, "look", &json!({})), result(&id, "Seen.")];
                proxy.post(
                    Wire::Chat,
                    &json!({"model": "m", "tools": [{"type": "web"}], "messages": messages[..length]}),
                );
            }
        }
        proxy.stop().exits(0);
        export(&place)
    };
    assert_eq!(text_after(["Ann", "Bob"]), text_after(["Bob", "Ann"]));
}

#[test]
fn a_secret_is_replaced_and_a_reading_of_the_clock_may_differ() {
    let secret = "sk-proj-4fJx9Qm2Lr7TzW1bVn8KdY3hPs6GcA0e";
    let now = jiff::Timestamp::now();
    let prompt = |time: jiff::Timestamp| [says("user", &format!("Use {secret}. The time is {time:.3}."))];
    let place = Place::new();
    record(&place, "say Done.", |proxy| drop(proxy.chat(&prompt(now))));
    place.run(&["export", "last", "-o", FILE]).exits(0);
    let text = place.read(FILE).unwrap();
    assert!(!text.contains(secret) && text.contains("clock: "), "{text}");
    assert_eq!(serve(&place).chat(&prompt(jiff::Timestamp::now())), "Done.");
}

#[test]
fn any_agents_session_becomes_a_recording_with_its_counts() {
    let counts = |trace: &Trace| {
        let stats = json!(trace.stats());
        let mut calls: Vec<_> = trace.session().calls.values().map(|call| (&call.name, call.status.as_str())).collect();
        calls.sort();
        let keys = ["threads", "turns", "inferences", "tool_calls", "code_cells", "compactions", "tokens"];
        json!([keys.map(|key| &stats[key]), calls])
    };
    let agents = ["claude-code", "codex", "copilot", "gemini", "opencode", "qwen"];
    let with_sub_agents = agents.map(|agent| format!("agents/{agent}/sub-agent"));
    let compacted = ["pi", "qwen"].map(|agent| format!("agents/{agent}/compact-between-turns"));
    let others = ["edits/copilot", "tour.rollbook"].map(String::from);
    let place = Place::new();
    for path in with_sub_agents.iter().chain(&compacted).chain(&others) {
        let trace = Trace::open(fixtures().join(path)).unwrap();
        place.write(FILE, export_yaml(&trace).unwrap());
        assert_eq!(counts(&Trace::open(place.project().join(FILE)).unwrap()), counts(&trace), "{path}");
    }
}

#[test]
fn a_recording_has_no_time() {
    let path = fixtures().join("yaml/chat.rollbook.yaml");
    for command in ["stats", "show"] {
        let printed = Place::new().run(&[command, path.to_str().unwrap()]).exits(0).stdout;
        assert!(!printed.contains("0ms"), "{printed}");
    }
}

#[test]
fn a_mistake_is_an_error_with_its_line_and_another_layout_is_none() {
    let good = "rollbook: 1\nsteps:\n  - api: chat\n    model: m\n    send:\n      - user: Hi.\n    answer:\n      - text: 'no'\n";
    let mistakes = [
        ("rollbook: 1", "rollbook: 2", ":1: it has version 2"),
        ("model:", "modle:", ":4: `modle` is no key of a step; did you mean `model`?"),
        ("api: chat", "api: chats", ":3: `api` cannot be `chats`; did you mean `chat`?"),
        ("- user:", "- usr:", ":6: `usr` is no kind of entry here; did you mean `user`?"),
        ("user: Hi.", "user: Hi: there", ":6: this is not valid YAML"),
        ("user: Hi.", "user:", ":6: `user` has no value"),
        ("    model: m\n", "    model: m\n    model: n\n", ":5: `model` is given twice"),
        ("text: 'no'", "call: look", ":8: a call needs an `id`"),
        ("    answer:\n      - text: 'no'\n", "", ":3: this step has no response"),
        ("    send:", "    keep: 3\n    send:", ":5: `keep` is more than the 0 messages"),
        ("    send:", "    outcome: done\n    send:", ":5: `outcome` cannot be `done`"),
        ("    send:", "    cell_calls: [{call: a, id: b}]\n    send:", ":5: a cell's call needs `cell`"),
        ("    send:", "    cell_calls: [{call: a, id: b, cell: c}]\n    send:", "names the cell `c`"),
        ("    send:", "<<<<<<< HEAD\n    send:", "case.rollbook.yaml:"),
        ("'no'\n", "'no'\n---\nrollbook: 1\n", ":10: a recording is one YAML document"),
    ];
    let place = Place::new();
    let read = |text: &str| {
        place.write(FILE, text);
        Trace::open(place.project().join(FILE))
    };
    for (right, wrong, message) in mistakes {
        let error = read(&good.replace(right, wrong)).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    place.run(&["check", FILE]).exits(2).stderr_contains("case.rollbook.yaml:10:");

    let expected = traffic(&read(good).unwrap());
    let reformatted = "---\n# A comment.\nsteps:\n- {answer: [{text: no}], api: \"chat\", model: m, send: [{user: Hi.}]}\nrollbook: 1";
    for text in [&format!("\u{feff}{}", good.replace('\n', "\r\n")), reformatted] {
        assert_eq!(traffic(&read(text).unwrap()), expected);
    }
    let bomb =
        (1..40).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    assert!(read(&bomb).unwrap_err().to_string().contains("its aliases stand for more than"));
}
