//! Recordings of a proxy: several conversations in one, routes that were not decoded, and exports.

use rollbook_core::build;
use rollbook_core::builder::SessionStart;
use rollbook_trace::Store;
use rollbook_trace::event::{Ending, Exchange, Gap};
use serde_json::{Value, json};

use crate::serving::rig::{record, says};
use crate::support::Place;

/// Records one conversation for each prompt, with the line of a script that answers it.
fn conversations(place: &Place, name: &str, all: &[(&str, &str)]) {
    let script = Vec::from_iter(all.iter().map(|(_, reply)| *reply)).join("\n---\n");
    record(place, &script, |proxy| all.iter().for_each(|(prompt, _)| drop(proxy.chat(&[says("user", prompt)]))));
    place.run(&["export", "last", "-o", name]).exits(0);
}

/// The cause and the subject of each difference.
fn differences(place: &Place, a: &str, b: &str) -> Value {
    let found = place.run(&["diff", a, b, "--json"]).json();
    found["differences"].as_array().unwrap().iter().map(|it| json!([it["cause"], it["subject"]])).collect()
}

const FRANCE: (&str, &str) = ("What is the capital of France?", "say Paris.");
const POEM: (&str, &str) = ("Write a poem about rain.", "say Drip.");
const OTHER_POEM: (&str, &str) = ("Write a poem about rain.", "say Splash.");
const REFUSED: (&str, &str) = ("Sum these numbers.", "http 400");

#[test]
fn each_conversation_is_a_turn_with_its_own_outcome() {
    let place = Place::new();
    conversations(&place, "a.rollbook", &[FRANCE, REFUSED, POEM]);
    assert_eq!(place.run(&["stats", "last", "--json"]).json()["turns"], json!({"completed": 2, "failed": 1}));
    let listed = &place.run(&["list", "--json"]).json()["sessions"][0];
    assert_eq!((&listed["turns"], &listed["conversations"]), (&json!(3), &json!(["completed", "failed", "completed"])));
    assert_eq!(listed["outcome"], "failed");
    place.run(&["list"]).stdout_contains("2 completed, 1 failed");
    place.run(&["show", "last", "--turn", "3"]).exits(0).stdout_contains("Drip.");
}

#[test]
fn conversations_are_paired_by_their_content_in_any_order() {
    let place = Place::new();
    conversations(&place, "a.rollbook", &[FRANCE, POEM, OTHER_POEM, REFUSED]);
    let cases: [(&[_], Value); 4] = [
        (&[REFUSED, OTHER_POEM, FRANCE, POEM], json!([])),
        (&[POEM, REFUSED, (FRANCE.0, "say Lyon."), OTHER_POEM], json!([["model_output", "what the model said"]])),
        (&[POEM, OTHER_POEM, REFUSED], json!([["user_input", "a conversation only in A"]])),
        (
            &[("Tell a joke.", "say No."), POEM, OTHER_POEM, REFUSED, ("What is the capital of Gaul?", FRANCE.1)],
            json!([["user_input", "prompt"], ["user_input", "a conversation only in B"]]),
        ),
    ];
    for (other, expected) in cases {
        conversations(&place, "b.rollbook", other);
        assert_eq!(differences(&place, "a.rollbook", "b.rollbook"), expected);
    }
}

/// Writes a recording of these exchanges, each a method and a path, a request and a response.
fn exchanges(place: &Place, id: &str, all: &[[&str; 3]]) {
    let mut log = Store::new(place.home()).create(id).unwrap();
    log.append(None, SessionStart::new(id, "client", vec![Gap::Approvals, Gap::ToolRuns]).into()).unwrap();
    for [route, request, response] in all {
        let (method, path) = route.split_once(' ').unwrap();
        let event = build!(Event::HttpExchanged {
            method: method.into(),
            path: path.into(),
            request: (*request).into(),
            response: (*response).into(),
            exchange: Exchange::new(Ending::Closed).into(),
        });
        log.append(None, event).unwrap();
    }
    log.sync().unwrap();
}

#[test]
fn posts_that_were_not_decoded_are_compared_and_probes_are_not() {
    let generate = |request, response| ["POST /v1/m:generateContent", request, response];
    let embed = ["POST /v1/embeddings", r#"{"model":"m","input":"a"}"#, r#"{"data":[0.5]}"#];
    let place = Place::new();
    exchanges(&place, "base", &[generate(r#"{"id":1}"#, r#"{"text":"a","responseId":"x"}"#), embed]);
    let models = ["GET /v1/models", "", "[]"];
    let count = ["POST /v1/messages/count_tokens", "{}", "7"];
    let cases: [(&[_], Value); 4] = [
        (&[models, embed, count, generate(r#"{"id": 1}"#, r#"{"text":"a","responseId":"y"}"#)], json!([])),
        (&[generate(r#"{"id":2}"#, "{}"), embed], json!([["user_input", "the request"]])),
        (&[generate(r#"{"id":1}"#, r#"{"text":"b"}"#), embed], json!([["model_output", "the response"]])),
        (&[generate(r#"{"id":1}"#, r#"{"text":"a"}"#)], json!([["user_input", "a request only in A"]])),
    ];
    for (at, (other, expected)) in cases.into_iter().enumerate() {
        exchanges(&place, &format!("other-{at}"), other);
        assert_eq!(differences(&place, "base", &format!("other-{at}")), expected);
    }
    place.run(&["diff", "base", "other-2"]).exits(1).stdout_contains("model output, in POST /v1/m:generateContent");
}

#[test]
fn an_export_differs_from_a_later_run_as_its_session_does() {
    let place = Place::new();
    let script = "run echo 1\n---\nsay Done.";
    place.play(script, &["Go."]);
    place.run(&["export", "last", "--format", "jsonl", "-o", "../fixture.jsonl"]).exits(0);
    place.play(script, &["Go."]);
    assert_eq!(differences(&place, "../fixture.jsonl", "last"), json!([]));
    place.play(script, &["-c", "tool_output_token_limit=500", "Go."]);
    assert_eq!(differences(&place, "../fixture.jsonl", "last"), json!([["settings", "tool_output_token_limit"]]));
    place.play(script, &["-c", "developer_instructions=Be kind.", "Go."]);
    assert_eq!(differences(&place, "../fixture.jsonl", "last")[0][0], "instructions");
}
