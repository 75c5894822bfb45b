//! A cassette of VCR.py answers its program without being recorded again, and so does its export as a recording.

use std::path::Path;

use rollbook_trace::{Call, Trace};
use serde_json::json;

use super::rig::Running;
use crate::support::Place;

fn cassette(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/traces/vcr").join(name).to_str().unwrap().into()
}

#[test]
fn a_cassette_and_its_export_are_served_on_every_wire() {
    let cases = [
        ("chat.yaml", "/v1/chat/completions", vec![429, 200, 200]),
        ("streamed.json", "/v1/chat/completions", vec![200, 200]),
        ("responses.yaml", "/v1/responses", vec![200, 200]),
        ("messages.yaml", "/v1/messages", vec![200, 200]),
        ("gemini.yaml", "/v1beta/models/gemini-2.5-flash:generateContent", vec![200, 200]),
    ];
    for (name, route, statuses) in cases {
        let place = Place::new();
        let cassette = cassette(name);
        place.run(&["export", &cassette, "--format", "yaml", "-o", "moved.rollbook.yaml"]).exits(0);
        let trace = Trace::open(&cassette).unwrap();
        let requests = trace.session().inferences.values();
        let bodies = Vec::from_iter(requests.map(|request| trace.request_body(request.id).unwrap().unwrap()));
        // A recording numbers its calls, and a client sends back the ids that it is given.
        let renumbered = |body: &Vec<u8>| {
            let calls = trace.session().calls.values().zip(1..);
            let rename =
                |text: String, (call, number): (&Call, u32)| text.replace(&call.call_id, &format!("call_{number}"));
            calls.fold(String::from_utf8_lossy(body).into_owned(), rename).into_bytes()
        };
        let moved = Vec::from_iter(bodies.iter().map(renumbered));
        for (session, bodies) in [(cassette.as_str(), &bodies), ("moved.rollbook.yaml", &moved)] {
            let server = Running::start(&place, &["serve", session, "--report", "report.json"]);
            let answers = Vec::from_iter(bodies.iter().map(|body| server.send("POST", route, &[], body)));
            assert_eq!(
                Vec::from_iter(answers.iter().map(|it| it.subject().parse::<u16>().unwrap())),
                statuses,
                "{name}"
            );
            assert!(String::from_utf8_lossy(&answers.last().unwrap().body).contains("Leeds"), "{name}");
            let report = server.report(&place);
            assert_eq!(json!([report["ok"], report["outcome"]]), json!([true, "completed"]), "{name}");
        }
    }
}

#[test]
fn no_export_of_a_cassette_has_the_credentials_in_its_headers() {
    const KEY: &str = "9f8e7d6c5b4a39281706f5e4d3c2b1a0";
    let cases = [("messages.yaml", "x-api-key", ""), ("streamed.json", "api-key", ""), ("chat.yaml", "cookie", "id=")];
    for (name, header, start) in cases {
        let place = Place::new();
        let text = std::fs::read_to_string(cassette(name)).unwrap().replace("authorization", header);
        let text = text.replace("Bearer sk-fixture-0123456789abcdefghij", &format!("{start}{KEY}"));
        assert!(text.contains(KEY));
        place.write(name, text);
        place.run(&["export", name, "-o", "a.rollbook"]).exits(0);
        place.run(&["export", "a.rollbook", "--format", "original", "-o", "again"]).exits(0);
        place.run(&["export", name, "--format", "yaml", "-o", "a.rollbook.yaml"]).exits(0);
        assert!(["again", "a.rollbook.yaml"].iter().all(|file| !place.read(file).unwrap().contains(KEY)), "{name}");
    }
}
