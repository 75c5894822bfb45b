//! `--fault`: a chosen request gets an error, a cut or silence, and the recording is none the worse.

use rollbook_core::wire::Wire;
use serde_json::{Value, json};

use super::rig::{Running, chat, record, said, says};
use crate::support::Place;

fn question(wire: Wire, is_streamed: bool) -> Value {
    let message = match wire {
        Wire::Gemini => json!({"role": "user", "parts": [{"text": "Go."}]}),
        _ => says("user", "Go."),
    };
    json!({"model": "m", "stream": is_streamed, wire.conversation(): [message]})
}

fn recorded() -> Place {
    let place = Place::new();
    record(&place, "say Done.", |proxy| assert_eq!(proxy.chat(&[says("user", "Go.")]), "Done."));
    place
}

#[test]
fn a_client_that_retries_gets_its_answer_after_each_fault_on_every_wire() {
    let place = recorded();
    for (&wire, is_streamed) in Wire::ALL.iter().zip([true, false, true, true]) {
        let server = Running::server(&place, &["--fault", "1=429", "--fault", "2=500", "--fault", "3=cut"]);
        let ask = || server.post(wire, &question(wire, is_streamed));
        assert_eq!([ask(), ask()].map(|answer| said(wire, &answer)), ["429 rate_limit", "500 server"], "{wire}");
        let cut = ask();
        assert!(cut.subject() == "200" && !cut.is_whole && !cut.body.is_empty(), "{wire}");
        assert_eq!(said(wire, &ask()), "Done.");
        assert_eq!(server.report(&place)["ok"], true);
    }
}

#[test]
fn a_client_may_give_up_on_a_fault_but_must_come_to_it() {
    let place = recorded();
    let server = Running::server(&place, &["--fault", "1=stall"]);
    let mut stalled =
        server.begin("POST", "/v1/chat/completions", &[], chat(&[says("user", "Go.")]).to_string().as_bytes());
    assert!(stalled.head().and_then(|_| stalled.chunk()).is_some());
    assert_eq!(server.report(&place)["ok"], true);

    let server = Running::server(&place, &["--fault", "2=429"]);
    server.chat(&[says("user", "Go.")]);
    assert_eq!(server.report(&place)["divergence"]["recorded"], "a fault for request 2");
    place.run(&["serve", "last", "--fault", "0=429"]).exits(2).stderr_contains("from 1");
    place.run(&["serve", "last", "--fault", "1=200"]).exits(2).stderr_contains("is no fault");
}
