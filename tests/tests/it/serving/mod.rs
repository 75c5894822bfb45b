//! `serve`, and `replay` with a command: a session as a provider.

mod cassettes;
pub(crate) mod commands;
mod extending;
mod faults;
mod fresh;
mod guards;
mod matching;
mod offline;
pub(crate) mod rig;
mod varying;

use rollbook_core::build;
use rollbook_core::wire::Wire;
use rollbook_trace::event::{CallResult, Failure, FailureKind, Outcome, Usage};
use rollbook_trace::{Answer, Recorder, Store};
use serde_json::{Value, json};

use self::rig::{Running, decode, route, said, says};
use crate::support::Place;

fn recorder(place: &Place) -> Recorder {
    Recorder::in_store(&Store::new(place.home()), "agent", "m").unwrap()
}

/// The two requests of a turn with one call, as a client on `wire` writes them.
fn requests(wire: Wire, output: &str) -> [Vec<Value>; 2] {
    let prompt = says("user", "Combien de vis ?");
    let arguments = json!({"part": "vis"});
    let (first, step) = match wire {
        Wire::Responses => (
            vec![says("developer", "A system prompt that the session lacks."), prompt],
            [
                json!({"type": "function_call", "call_id": "c1", "name": "count", "arguments": arguments.to_string()}),
                json!({"type": "function_call_output", "call_id": "c1", "output": output}),
            ],
        ),
        Wire::Chat => (
            vec![says("system", "Another."), prompt],
            [rig::calls("c1", "count", &arguments), rig::result("c1", output)],
        ),
        Wire::Messages => (
            vec![prompt],
            [
                json!({"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "count", "input": arguments}]}),
                json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": output}]}),
            ],
        ),
        Wire::Gemini => (
            vec![json!({"role": "user", "parts": [{"text": "Combien de vis ?"}]})],
            [
                json!({"role": "model", "parts": [{"functionCall": {"id": "c1", "name": "count", "args": arguments}}]}),
                json!({"role": "user", "parts": [{"functionResponse": {"id": "c1", "name": "count", "response": {"output": output}}}]}),
            ],
        ),
        other => panic!("no conversation for {other}"),
    };
    [first.clone(), [first, step.into()].concat()]
}

#[test]
fn a_session_of_items_is_served_on_every_wire_streamed_or_not() {
    let place = Place::new();
    let mut recorder = recorder(&place);
    let usage = build!(Usage { input: 40, cached_input: 8, output: 5, ..Usage::default() });
    let turn = recorder.start_turn("Combien de vis ?").unwrap();
    let request = recorder.start_inference(turn).unwrap();
    let calls = recorder.finish_inference(request, Answer::new().call("c1", "count", r#"{"part":"vis"}"#)).unwrap();
    recorder.finish_call(calls[0], CallResult::exited(0, "7")).unwrap();
    let request = recorder.start_inference(turn).unwrap();
    recorder.finish_inference(request, Answer::new().text("Sept 🔩").usage(usage)).unwrap();
    recorder.end_turn(turn, Outcome::Completed).unwrap();
    recorder.finish().unwrap();

    for (wire, stream) in Wire::ALL.iter().flat_map(|wire| [(*wire, true), (*wire, false)]) {
        let post = |server: &Running, it| {
            let options = json!({"include_usage": true});
            server.post(
                wire,
                &json!({"model": "m", "stream": stream, "stream_options": options, wire.conversation(): it}),
            )
        };
        let server = Running::server(&place, &[]);
        let [first, second] = requests(wire, "7").map(|conversation| post(&server, conversation));
        assert_eq!([said(wire, &first), said(wire, &second)], [r#"count {"part":"vis"}"#, "Sept 🔩"], "{wire}");
        assert_eq!(decode(wire, &second).usage, Some(usage));
        assert_eq!(second.headers["content-type"] == "text/event-stream", stream);
        let report = server.report(&place);
        assert_eq!(json!([report["ok"], report["requests"], report["outcome"]]), json!([true, 2, "completed"]));

        let server = Running::server(&place, &[]);
        let [_, second] = requests(wire, "8").map(|conversation| post(&server, conversation));
        let found = &server.report(&place)["divergence"];
        let field = format!("{}[{}].output", wire.conversation(), requests(wire, "")[1].len() - 1);
        assert_eq!(second.subject(), "400");
        assert_eq!(
            json!([found["cause"], found["request"], found["call_id"], found["field"]]),
            json!(["tool_output", 2, "c1", field])
        );
    }
}

#[test]
fn failures_that_left_no_bytes_are_served_as_what_they_were() {
    let place = Place::new();
    let mut recorder = recorder(&place);
    let turn = recorder.start_turn("Go.").unwrap();
    let kinds = [
        FailureKind::RateLimit,
        FailureKind::Server,
        FailureKind::StreamCut,
        FailureKind::Incomplete,
        FailureKind::Auth,
    ];
    for kind in kinds {
        let request = recorder.start_inference(turn).unwrap();
        recorder.fail_inference(request, Failure::new(kind, "No.")).unwrap();
    }
    recorder.fail_turn(turn, Failure::new(FailureKind::Auth, "No.")).unwrap();
    recorder.finish().unwrap();
    for &wire in Wire::ALL {
        let server = Running::server(&place, &[]);
        let prompt = if wire == Wire::Gemini { json!({"parts": [{"text": "Go."}]}) } else { says("user", "Go.") };
        let request = json!({"model": "m", "stream": true, wire.conversation(): [prompt]});
        let answers = kinds.map(|_| said(wire, &server.post(wire, &request)));
        assert_eq!(answers, ["429 rate_limit", "500 server", "200 stream_cut", "200 incomplete", "401 auth"], "{wire}");
        let report = server.report(&place);
        assert_eq!(json!([report["ok"], report["outcome"]]), json!([true, "failed"]));
    }
}

#[test]
fn a_script_is_served_to_any_client_and_a_refusal_fails_the_run() {
    let place = Place::new();
    let server = Running::script(&place, "http 429 Slow.\nheader retry-after 3\n---\nsay Un.\n---\nsay Deux.\nstall");
    let spaced =
        br#"{"model": "m", "messages": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]}"#;
    let limited = server.send("POST", &route(Wire::Chat), &[], spaced);
    assert_eq!((limited.subject(), limited.headers["retry-after"].as_str()), ("429", "3"));
    assert_eq!(said(Wire::Responses, &server.post(Wire::Responses, &json!({"model": "m", "input": "Go."}))), "Un.");
    let mut stalled =
        server.begin("POST", &route(Wire::Messages), &[], rig::chat(&[says("user", "Go.")]).to_string().as_bytes());
    assert_eq!(stalled.head().unwrap().subject(), "200");
    assert!(String::from_utf8(stalled.chunk().unwrap()).unwrap().contains("Deux."));
    assert_eq!(server.chat(&[rig::result("c9", "an orphan")]), "400 bad_request");
    server
        .stop()
        .exits(1)
        .stderr_contains("c9 has no call before it")
        .stderr_contains("Served 3 of 3 scripted responses");
}
