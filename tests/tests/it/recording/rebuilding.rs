//! The turns, calls, threads and compactions that are rebuilt from traffic.

use rollbook_core::wire::Wire;
use rollbook_tests::http;
use rollbook_trace::event::{CallStatus, Origin, Outcome};
use rollbook_trace::{Content, Trace};
use serde_json::{Value, json};

use crate::serving::rig::{Running, calls, record, result, says};
use crate::support::{Place, corpus};

/// The last session, whose rebuilt contexts must be what its requests carried, and which must break no rule.
#[track_caller]
pub(super) fn faithful(place: &Place) -> Trace {
    let trace = place.trace();
    for inference in trace.session().inferences.values() {
        let outline = |content: Content| (content.kind, content.text);
        let sent: Vec<_> = trace.sent(inference).unwrap().input.iter().map(|it| outline(Content::parse(it))).collect();
        let seen: Vec<_> = trace.session().seen_by(inference).map(|it| outline(trace.content(&it.item.json))).collect();
        let asks_for_summary = matches!(inference.owner, rollbook_trace::event::Owner::Compaction(_));
        assert_eq!(sent[..sent.len() - usize::from(asks_for_summary)], seen, "request {}", inference.number);
    }
    ["check", "graph", "show", "replay"].iter().for_each(|command| drop(place.run(&[command, "last"]).exits(0)));
    trace
}

#[test]
fn turns_calls_retries_and_threads_are_rebuilt() {
    let place = Place::new();
    let task = json!({"task": "Read the parser and report."});
    let script = format!(
        "http 500\n---\ncall agent {task}\n---\nsay It is slow.\n---\nsay A title\n---\nsay Fixed.\n---\nsay Bye."
    );
    record(&place, &script, |proxy| {
        let mut main = vec![says("system", "You fix bugs."), says("user", "Fix it.")];
        proxy.chat(&main);
        proxy.chat(&main);
        proxy.chat(&[says("system", "You read."), says("user", "Read the parser and report.")]);
        proxy.chat(&[says("user", "Write a title for: Fix it.")]);
        main.extend([calls("call_1", "agent", &task), result("call_1", "It is slow.")]);
        proxy.chat(&main);
        main.extend([says("assistant", "Fixed."), says("user", "Thanks.")]);
        proxy.chat(&main);
    });
    let trace = faithful(&place);
    let session = trace.session();
    let threads: Vec<_> = session.threads.values().collect();
    let call = session.calls.values().next().unwrap();
    let links: Vec<_> = threads.iter().map(|thread| (thread.parent, thread.spawned_by)).collect();
    assert_eq!(links, [(None, None), (Some(threads[0].id), Some(call.id)), (None, None)]);
    assert_eq!(
        (call.status, trace.text(&call.result.as_ref().unwrap().output)),
        (CallStatus::Succeeded, "It is slow.".into())
    );
    let turns: Vec<_> =
        session.root_turns().map(|it| (trace.content(it.prompt.as_ref().unwrap()).text, it.outcome)).collect();
    assert_eq!(turns, ["Fix it.", "Write a title for: Fix it.", "Thanks."].map(|it| (it.into(), Outcome::Completed)));
    assert_eq!(session.inferences.values().map(|it| it.attempt).collect::<Vec<_>>(), [1, 2, 1, 1, 1, 1]);
}

#[test]
fn a_summary_is_a_compaction_and_a_sliding_window_is_none() {
    let summary = "They talked about one and two.";
    let history = [
        says("system", "Chat."),
        says("user", "1"),
        says("assistant", "one"),
        says("user", "2"),
        says("assistant", "two"),
    ];
    let system = &history[..1];
    let tail = &history[3..];
    let next = [says("user", "3")];
    let quoted = [says("user", &format!("So far: {summary}"))];
    let cases =
        [([system, &quoted, &next], 1), ([system, &[&quoted, tail].concat(), &next], 1), ([system, tail, &next], 0)]
            .map(|(parts, compactions)| (parts.concat(), compactions));
    for (last, compactions) in cases {
        let place = Place::new();
        record(&place, &format!("say one\n---\nsay two\n---\nsay {summary}\n---\nsay three"), |proxy| {
            for messages in [&history[..2], &history[..4], &[says("user", "Summarise: 1 one 2 two")], &last] {
                proxy.chat(messages);
            }
        });
        let trace = faithful(&place);
        let session = trace.session();
        let summaries = session.root().unwrap().items.iter().filter(|it| it.item.origin == Origin::Summary).count();
        assert_eq!((session.compactions.len(), summaries), (compactions, compactions));
        assert_eq!((session.threads.len(), session.root_turns().count()), (2, 4));
    }
}

#[test]
fn an_error_result_and_a_system_prompt_that_keeps_changing_are_found() {
    let place = Place::new();
    record(&place, "call read\n---\nsay No such file.", |proxy| {
        let messages = [
            says("user", "Read it."),
            json!({"role": "assistant", "content": [{"type": "tool_use", "id": "call_1", "name": "read", "input": {}}]}),
            json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": "ENOENT", "is_error": true}]}),
        ];
        for (second, messages) in [(1, &messages[..1]), (2, &messages)] {
            proxy.post(
                Wire::Messages,
                &json!({"model": "m", "system": format!("It is 12:00:0{second}."), "messages": messages}),
            );
        }
    });
    assert_eq!(faithful(&place).session().calls.values().next().unwrap().status, CallStatus::Failed);
    assert_eq!(place.run(&["check", "last", "--json"]).json()["rules"]["prefix-is-stable"], "violated");
}

#[test]
#[ignore = "needs the corpus in ROLLBOOK_CORPUS"]
fn the_traffic_of_codex_tells_the_story_that_its_rollouts_tell() {
    let folder = corpus().join("codex/0.177.3");
    // A fork is a session of its own in a rollout.
    let scenarios = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|it| !it.ends_with("fork"));
    let mut told = 0;
    for scenario in scenarios {
        let index = std::fs::read_to_string(scenario.join("wire/index.jsonl")).unwrap();
        let index: Vec<Value> = index.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let wire = scenario.join("wire");
        let file = move |exchange: &Value, name: &str| {
            std::fs::read(wire.join(format!("{:03}.{name}", exchange["n"].as_u64().unwrap())))
        };
        let answers = std::sync::Mutex::new(index.clone().into_iter());
        let read = file.clone();
        let upstream = http::listen(move |_, connection| {
            let exchange = answers.lock().unwrap().next().unwrap();
            let body = read(&exchange, "response.sse").or_else(|_| read(&exchange, "response.json")).unwrap();
            connection.respond(exchange["status"].as_u64().unwrap() as u16, &[], &body);
        });
        let place = Place::new();
        let proxy = Running::recorder(&place, upstream);
        for exchange in &index {
            let headers =
                exchange["request_headers"].as_object().unwrap().iter().filter(|(name, _)| *name != "content-length");
            let headers: Vec<_> = headers.map(|(name, value)| format!("{name}: {}", value.as_str().unwrap())).collect();
            let headers: Vec<_> = headers.iter().map(String::as_str).collect();
            proxy.send("POST", "/v1/responses", &headers, &file(exchange, "request.json").unwrap());
        }
        proxy.stop().exits(0);
        faithful(&place);
        let story = |session: &str| {
            let stats = place.run(&["stats", session, "--json"]).exits(0).json();
            let turns: u64 = stats["turns"].as_object().unwrap().values().filter_map(Value::as_u64).sum();
            let completed = [&stats["turns"]["completed"], &stats["inferences"]["completed"]];
            json!([
                turns,
                completed,
                stats["threads"],
                stats["compactions"],
                stats["tool_calls"]["model"],
                stats["code_cells"],
                stats["tokens"]
            ])
        };
        assert_eq!(story("last"), story(scenario.join("sessions").to_str().unwrap()), "{}", scenario.display());
        told += 1;
    }
    assert!(told > 25);
}
