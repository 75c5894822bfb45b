//! Input that nests, or chains, far deeper than a stack could follow.

use std::io::Write;
use std::process::Stdio;

use rollbook_core::wire::Wire;
use rollbook_tests::http;
use serde_json::json;

use super::sizes::provider;
use super::{frame, read_with_each, rollout, survived};
use crate::serving::rig::{Running, route};
use crate::support::Place;

const FAR: usize = 20_000;

fn nested(open: &str, middle: &str, close: &str, depth: usize) -> String {
    format!("{}{middle}{}", open.repeat(depth), close.repeat(depth))
}

/// Lists and objects in turn.
fn deep_json(depth: usize) -> String {
    nested(r#"{"a":["#, "1", "]}", depth / 2)
}

/// A session of each importer, with `deep` as a call's arguments and in its result.
fn sessions(deep: &str) -> [(&'static str, String); 6] {
    let time = r#""timestamp":"2026-01-01T00:00:00Z""#;
    let codex = |item: String| format!("{{{time},\"type\":\"response_item\",\"payload\":{item}}}\n");
    let claude = |id: u8, kind: &str, content: String| {
        let parent = if id == 1 { json!(null) } else { json!((id - 1).to_string()) };
        let message = format!(r#"{{"id":"m{id}","role":"{kind}","content":{content}}}"#);
        format!(
            "{{\"parentUuid\":{parent},\"uuid\":\"{id}\",\"sessionId\":\"s\",{time},\"type\":\"{kind}\",\"message\":{message}}}\n"
        )
    };
    let pi = |message: String| format!("{{\"type\":\"message\",{time},\"message\":{message}}}\n");
    let traced = |seq: u8, payload: String| {
        format!(
            "{{\"schema_version\":1,\"seq\":{seq},\"wall_time_unix_ms\":1,\"rollout_id\":\"t\",\"thread_id\":\"t\",\"payload\":{payload}}}\n"
        )
    };
    [
        (
            "codex.jsonl",
            rollout()
                + &codex(format!(r#"{{"type":"function_call","name":"f","call_id":"c","arguments":{}}}"#, json!(deep)))
                + &codex(format!(r#"{{"type":"function_call_output","call_id":"c","output":[{deep}]}}"#)),
        ),
        (
            "claude.jsonl",
            claude(1, "user", r#""Go.""#.into())
                + &claude(2, "assistant", format!(r#"[{{"type":"tool_use","id":"c","name":"f","input":{deep}}}]"#))
                + &claude(3, "user", format!(r#"[{{"type":"tool_result","tool_use_id":"c","content":[{deep}]}}]"#)),
        ),
        (
            "pi.jsonl",
            format!("{{\"type\":\"session\",\"id\":\"p\",\"cwd\":\"/\",{time}}}\n")
                + &pi(r#"{"role":"user","content":"Go."}"#.into())
                + &pi(format!(
                    r#"{{"role":"assistant","content":[{{"type":"toolCall","id":"c","name":"f","arguments":{deep}}}]}}"#
                )),
        ),
        (
            "flat.jsonl",
            format!(
                "{}\n{}\n{{\"type\":\"tool_call\",\"call_id\":\"c\",\"name\":\"f\",\"input\":{deep}}}\n",
                json!({"type": "session_started", "agent": "a"}),
                json!({"type": "user", "text": "Go."})
            ),
        ),
        (
            "atif.json",
            format!(
                r#"{{"schema_version":"ATIF-v1.7","agent":{{"name":"a","version":"1"}},"steps":[{{"source":"agent",
                "message":"","tool_calls":[{{"tool_call_id":"c","function_name":"f","arguments":{deep}}}]}}]}}"#
            ),
        ),
        (
            "bundle/trace.jsonl",
            traced(1, r#"{"type":"thread_started","thread_id":"t","agent_path":"/root"}"#.into())
                + &traced(2, format!(r#"{{"type":"other","kind":"k","metadata":{deep}}}"#)),
        ),
    ]
}

#[test]
fn each_importer_reads_a_record_of_nearly_a_thousand_levels_and_reports_a_deeper_one() {
    let place = Place::capped(384);
    for (name, text) in sessions(&deep_json(980)) {
        place.write(name, text);
        let check = read_with_each(&place, name).neither_stream_contains("levels deep");
        assert_ne!(check.status, Some(2), "{name}: {}", check.stderr);
    }
    for (name, text) in sessions(&deep_json(FAR)) {
        place.write(name, text);
        assert_ne!(
            survived(name, place.run(&["check", name])).either_stream_contains("levels deep").status,
            Some(0),
            "{name}"
        );
    }
}

#[test]
fn an_event_that_nests_too_deep_is_damage() {
    let place = Place::capped(384);
    place.play("say Hello.", &["Hi."]).exits(0);
    let log = std::fs::read(place.trace().path()).unwrap();
    for level in [&b"\x91"[..], b"\x81\xA1a"] {
        let event = [&b"\x82\xA3seq\x7F\xA5event\x81\xA6warned\x81\xA1a"[..], &level.repeat(FAR), b"\xC3"].concat();
        place.write("deep.log", [&log[..], &frame(1, &event)].concat());
        place
            .run(&["check", "deep.log"])
            .exits(1)
            .stdout_contains("an event cannot be decoded")
            .stdout_contains("depth");
        place.run(&["show", "deep.log"]).exits(0).stdout_contains("Hello.");
    }
}

/// A response with one call, whose arguments are `deep`, as is a member that no API has.
fn deep_stream(wire: Wire, deep: &str) -> String {
    let text = json!(deep);
    let events = match wire {
        Wire::Responses => vec![
            format!(
                r#"{{"type":"response.output_item.done","item":{{"type":"function_call","call_id":"c","name":"update_plan","arguments":{text},"more":{deep}}}}}"#
            ),
            r#"{"type":"response.completed","response":{"id":"r"}}"#.into(),
        ],
        Wire::Chat => vec![
            format!(
                r#"{{"choices":[{{"delta":{{"reasoning_details":[{deep}],"tool_calls":[{{"index":0,"id":"c","function":{{"name":"update_plan","arguments":{text}}}}}]}},"finish_reason":"tool_calls"}}]}}"#
            ),
            "[DONE]".into(),
        ],
        _ => vec![
            r#"{"type":"message_start","message":{"id":"r"}}"#.into(),
            format!(
                r#"{{"type":"content_block_start","index":0,"content_block":{{"type":"tool_use","id":"c","name":"update_plan","input":{{}},"more":{deep}}}}}"#
            ),
            format!(
                r#"{{"type":"content_block_delta","index":0,"delta":{{"type":"input_json_delta","partial_json":{text}}}}}"#
            ),
            r#"{"type":"content_block_stop","index":0}"#.into(),
            r#"{"type":"message_delta","delta":{"stop_reason":"tool_use"}}"#.into(),
            r#"{"type":"message_stop"}"#.into(),
        ],
    };
    events.iter().map(|data| format!("data: {data}\n\n")).collect()
}

#[test]
fn deep_json_from_a_provider_or_a_client_harms_no_codec() {
    for (wire, name) in [(Wire::Responses, "responses"), (Wire::Chat, "chat"), (Wire::Messages, "messages")] {
        let place = Place::capped(384);
        let next = std::sync::Mutex::new([FAR, 980].into_iter().cycle());
        let port = http::listen(move |_, connection| {
            let stream = deep_stream(wire, &deep_json(next.lock().unwrap().next().unwrap()));
            connection.respond(200, &["content-type: text/event-stream"], stream.as_bytes());
        });
        place.configure(&format!("max_turn_steps = 2\n{}", provider(port, name)));
        survived(name, place.run(&["run", "--json", "Go."])).exits(1).stdout_contains("turn.failed");
        for command in [&["check", "last"][..], &["replay", "last"], &["context", "last"]] {
            place.run(command).exits(0);
        }

        let server = Running::server(&place, &[]);
        let proxy = Running::recorder(&place, port);
        for depth in [980, FAR] {
            let message = format!(r#"[{{"role":"user","content":[{}]}}]"#, deep_json(depth));
            let body = format!(r#"{{"model":"m","stream":true,"input":{message},"messages":{message}}}"#);
            let statuses = [&server, &proxy].map(|it| it.send("POST", &route(wire), &[], body.as_bytes()).start);
            assert!(statuses[0].contains("400") && !statuses[1].contains("50"), "{statuses:?}");
        }
        survived("serve", server.stop()).exits(1);
        survived("record", proxy.stop()).exits(0);
        survived("check", place.run(&["check", "last"]));
    }
}

#[test]
fn deep_json_gets_an_error_from_the_protocol_servers_which_go_on() {
    let place = Place::capped(384);
    let hello = json!({"jsonrpc": "2.0", "id": 77, "method": "initialize", "params": {
        "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}});
    for server in ["app-server", "mcp-server"] {
        let mut child = place.command(&[server]).stdin(Stdio::piped()).spawn().unwrap();
        let deep = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"ping","params":{}}}"#, deep_json(FAR));
        writeln!(child.stdin.take().unwrap(), "{deep}\n{hello}").unwrap();
        survived(server, child.wait_with_output().unwrap().into()).exits(0).stdout_contains(r#""id":77"#);
    }
}

#[test]
fn toml_json_and_patterns_that_nest_too_deep_are_refused_by_name() {
    let place = Place::capped(384);
    place.write("s.jsonl", rollout());
    place.write("script", "say Hi.");
    let refused = |file: &str, command: &str| {
        survived(command, place.run(&Vec::from_iter(command.split(' ')))).exits(2).stderr_contains(file);
    };
    let list = nested("[", "", "]", FAR);
    let table = nested("{a=", "1", "}", FAR);
    let key = "a.".repeat(FAR);
    for toml in [format!("a = {list}"), format!("a = {table}"), format!("{key}a = 1"), format!("[{key}a]")] {
        place.write("deep.toml", &toml);
        refused("deep.toml", "check s.jsonl --rules deep.toml");
        refused("deep.toml", "diff s.jsonl s.jsonl --normalisers deep.toml");
        place.write(place.home().join("rules/deep.toml"), &toml);
        refused("deep.toml", "run --script script Go.");
        place.write(place.home().join("deep.config.toml"), &toml);
        refused("deep.config.toml", "config --profile deep");
    }
    place.write("deep.json", deep_json(FAR));
    refused("deep.json", "run --script script --output-schema deep.json Go.");
    place.write("deep.txt", nested("(", "a", ")", FAR));
    refused("deep.txt:1", "export s.jsonl -o out --redact-patterns deep.txt");
    place.write("wide.txt", "((a{1000}){1000}){1000}");
    refused("wide.txt:1", "export s.jsonl -o out --redact-patterns wide.txt");
}

#[test]
fn a_condition_that_is_too_deep_or_too_long_is_refused() {
    let place = Place::capped(512);
    place.write("s.jsonl", rollout());
    let judge = |condition: String| {
        place.write("rules.toml", format!("[rules.r]\neach = 'call'\nrequire = '''{condition}'''"));
        survived(&format!("{condition:.40}"), place.run(&["check", "s.jsonl", "--rules", "rules.toml"]))
    };
    for (open, close) in [("(", ")"), ("[", "]"), ("size(", ")"), ("{1:", "}"), ("true?true:", "")] {
        judge(nested(open, "true", close, 800)).exits(2).stderr_contains("rules.toml:3").stderr_contains("24 levels");
    }
    judge(format!("true{}", " ".repeat(8192))).exits(2).stderr_contains("8192 bytes");
    // A chain is flat to the parser, and deep to whatever walks its tree.
    for (start, link, end) in
        [("", "!", "true"), ("1", "+1", ">0"), ("call", ".a", ""), ("[1]", "[0]", ""), ("true", "&&true", "")]
    {
        judge(format!("{start}{}{end}", link.repeat(8100 / link.len())));
    }
}

#[test]
fn no_depth_hides_a_command_from_a_rule() {
    let place = Place::capped(512);
    place.write(place.home().join("rules/r.toml"), "[[rule]]\nprefix = ['touch']\ndecision = 'forbid'");
    let shapes =
        [("(", " )"), ("echo $(", ")"), ("{ ", "; }"), ("if true; then ", "; fi"), ("true && ", ""), ("env ", "")];
    let calls: String =
        shapes.iter().map(|(open, close)| format!("run {}\n", nested(open, "touch made", close, 5_000))).collect();
    let ran = place.play(&format!("{calls}---\nsay Done."), &["-a", "untrusted", "--json", "Go."]);
    assert_eq!(survived("run", ran).exits(0).stdout.matches(r#""status":"declined""#).count(), shapes.len());
    assert_eq!(place.read("made"), None);
    place.run(&["replay", "last"]).exits(0);
}

#[test]
fn long_chains_and_cycles_of_parents_are_followed_without_a_stack() {
    const LINKS: usize = 10_000;
    let place = Place::capped(384);
    // Each line hangs from the one after it, so none can be placed until the last is read. That hangs from the first.
    let lines = |line: &dyn Fn(usize, usize) -> serde_json::Value| -> String {
        (0..LINKS).map(|at| format!("{}\n", line(at, (at + 1) % LINKS))).collect()
    };
    let prompt = json!({"role": "user", "content": "Go."});
    let claude = lines(
        &|id, parent| json!({"parentUuid": parent.to_string(), "uuid": id.to_string(), "sessionId": "s", "type": "user", "message": prompt}),
    );
    let pi = lines(
        &|id, parent| json!({"type": "message", "id": id.to_string(), "parentId": parent.to_string(), "message": prompt}),
    );
    let head = json!({"type": "session", "version": 3, "id": "p", "cwd": "/", "timestamp": "2026-01-01T00:00:00Z"});
    for (name, text) in [("claude.jsonl", claude), ("pi.jsonl", format!("{head}\n{pi}"))] {
        place.write(name, text);
        survived(name, place.run(&["check", name])).exits(1).stdout_contains("parent-exists");
    }
}

#[test]
fn sub_agents_that_nest_very_deep_are_read_and_only_atif_refuses_them() {
    const DEPTH: usize = 300;
    let place = Place::capped(512);
    for at in 0..DEPTH {
        let spawned = json!({"subagent": {"thread_spawn": {"parent_thread_id": format!("t{}", at.saturating_sub(1))}}});
        let meta = json!({"id": format!("t{at}"), "cwd": "/", "source": if at == 0 { json!("exec") } else { spawned }});
        let prompt = json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go."}]});
        let line = |kind, payload| json!({"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload});
        place.write(
            format!("family/{at}.jsonl"),
            format!("{}\n{}\n", line("session_meta", meta), line("response_item", prompt)),
        );
    }
    assert_eq!(place.run(&["stats", "family", "--json"]).exits(0).json()["threads"], DEPTH);
    for command in ["check", "show", "graph", "view -o page.html", "export --format otlp -o spans"] {
        survived(command, place.run(&[Vec::from_iter(command.split(' ')), vec!["family"]].concat()));
    }
    place.run(&["export", "family", "--format", "atif", "-o", "out"]).exits(2).stderr_contains("more than 32 deep");

    let open = r#"{"schema_version":"ATIF-v1.7","agent":{"name":"a","version":"1"},"steps":[{"source":"user","message":"Go."}],"subagent_trajectories":["#;
    place.write("embedded.json", nested(open, "", "]}", 100));
    survived("check", place.run(&["check", "embedded.json"])).exits(1).stdout_contains("32");
}
