//! Recording and serving the Gemini API.

use rollbook_core::build;
use rollbook_core::builder::SessionStart;
use rollbook_core::wire::Wire;
use rollbook_tests::http::{self, Message};
use rollbook_trace::Store;
use rollbook_trace::event::{CallStatus, Ending, Exchange, Gap};
use serde_json::{Value, json};

use crate::serving::rig::{Running, said};
use crate::support::Place;

const KEY: &str = "made-up-key-0123456789";
const STREAM: &str = "streamGenerateContent?alt=sse&";

fn content(role: &str, parts: Value) -> Value {
    json!({"role": role, "parts": parts})
}

fn ask(running: &Running, model: &str, method: &str, contents: &[Value]) -> Message {
    let body = json!({"system_instruction": {"parts": [{"text": "Be brief."}]}, "contents": contents});
    running.send("POST", &format!("/v1beta/models/{model}:{method}key={KEY}"), &[], body.to_string().as_bytes())
}

/// A provider that streams a text in two chunks and two calls without ids, and answers in one document otherwise.
fn provider() -> u16 {
    http::listen(|request, connection| {
        let chunk = |parts, finish: Option<&str>| {
            let usage = json!({"promptTokenCount": 9, "candidatesTokenCount": 2, "thoughtsTokenCount": 3});
            json!({"candidates": [{"content": content("model", parts), "finishReason": finish}], "usageMetadata": usage})
        };
        let body = match request.subject() {
            path if path.contains(":countTokens") => json!({"totalTokens": 9}).to_string(),
            path if path.contains("alt=sse") => {
                let chunks = [chunk(json!([{"text": "Let me "}]), None), chunk(second_chunk(), Some("STOP"))];
                chunks.map(|chunk| format!("data: {chunk}\r\n\r\n")).concat()
            }
            _ => chunk(json!([{"text": "Done."}]), Some("STOP")).to_string(),
        };
        connection.respond(200, &[], body.as_bytes());
    })
}

fn second_chunk() -> Value {
    let call = |path| json!({"name": "read", "args": {"path": path}});
    json!([{"text": "look."}, {"functionCall": call("a"), "thoughtSignature": "c2ln"}, {"functionCall": call("b")}])
}

/// A turn as a client sends it that keeps a content for each chunk, and gives its results ids of its own.
fn client(running: &Running, model: &str, output: &str) -> [String; 2] {
    let mut contents = vec![content("user", json!([{"text": "Read both."}]))];
    ask(running, "m", "countTokens?", &contents);
    let first = said(Wire::Gemini, &ask(running, "m", STREAM, &contents));
    let result = |id, response| json!({"functionResponse": {"id": id, "name": "read", "response": response}});
    contents.extend([
        content("model", json!([{"text": "Let me "}])),
        content("model", second_chunk()),
        content("user", json!([result("x", json!({"output": output})), result("y", json!({"error": "No b."}))])),
    ]);
    [first, said(Wire::Gemini, &ask(running, model, "generateContent?", &contents))]
}

#[test]
fn a_turn_with_calls_that_have_no_ids_is_recorded_and_served() {
    let place = Place::new();
    let proxy = Running::start(&place, &["record", "--upstream", &format!("google=http://127.0.0.1:{}", provider())]);
    let answers = client(&proxy, "m", "A");
    proxy.stop().exits(0).stderr_contains("Recorded 2 requests, and 1 to other routes");
    let events = place.run(&["show", "last", "--json", "--full"]).stdout;
    assert!(events.contains(":countTokens?key=*") && !events.contains(KEY), "{events}");

    let stats = place.run(&["stats", "last", "--json"]).json();
    assert_eq!(
        json!([stats["threads"], stats["turns"], stats["inferences"], stats["tokens"]["output"], stats["lower_bound"]]),
        json!([1, {"completed": 1}, {"completed": 2}, 10, false])
    );
    let trace = place.trace();
    let statuses: Vec<_> = trace.session().calls.values().map(|call| call.status).collect();
    assert_eq!(statuses, [CallStatus::NotRecorded, CallStatus::Failed]);
    let context = place.run(&["context", "last", "--request", "2", "--json"]).json();
    assert_eq!(json!([context["model"], context["instructions"]]), json!(["m", "Be brief."]));
    ["check", "replay"].iter().for_each(|command| drop(place.run(&[command, "last"]).exits(0)));

    let server = Running::server(&place, &[]);
    assert_eq!(client(&server, "m", "A"), answers);
    assert_eq!(server.report(&place)["ok"], true);
    for (model, output, cause) in [("other", "A", "settings"), ("m", "changed", "tool_output")] {
        let server = Running::server(&place, &[]);
        assert_eq!(client(&server, model, output)[1], "400 bad_request");
        assert_eq!(server.report(&place)["divergence"]["cause"], cause);
    }
}

#[test]
fn exchanges_that_an_earlier_release_did_not_decode_are_still_served() {
    let place = Place::new();
    let mut log = Store::new(place.home()).create("old").unwrap();
    log.append(None, SessionStart::new("old", "client", vec![Gap::Approvals, Gap::ToolRuns]).into()).unwrap();
    let exchange = build!(Exchange { status: Some(200), ..Exchange::new(Ending::Closed) });
    let path = "/v1beta/models/m:generateContent";
    let event = build!(Event::HttpExchanged {
        method: "POST".into(),
        path: path.into(),
        request: r#"{"contents":[]}"#.into(),
        response: "as recorded".into(),
        exchange: exchange.into(),
    });
    log.append(None, event).unwrap();
    log.sync().unwrap();
    let server = Running::server(&place, &[]);
    assert_eq!(server.send("POST", path, &[], br#"{"contents":[]}"#).text(), "as recorded");
    assert_eq!(server.report(&place)["ok"], true);
}

#[test]
fn the_agent_itself_says_that_it_does_not_speak_gemini() {
    let place = Place::new();
    place.write("hello.script", "say Hello.");
    let ran = place.run(&["run", "-c", "wire_api=gemini", "--script", "hello.script", "Go."]);
    ran.exits(2).stderr_contains("only `record` and `serve`");
}
