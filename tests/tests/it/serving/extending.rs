//! `--extend`: playing a recording while the client matches, and then going live.

use serde_json::{Value, json};

use super::commands::{AGENT, recorded, replay};
use super::rig::{Running, record, says};
use crate::support::{Place, Server};

/// A chat of two requests, in which the user's second message is `second`.
fn converse(server: &Running, second: &str) -> [String; 2] {
    let first = server.chat(&[says("user", "One?")]);
    let next = server.chat(&[says("user", "One?"), says("assistant", &first), says("user", second)]);
    [first, next]
}

#[test]
fn a_server_pays_only_from_the_first_departure_and_the_new_recording_replays_whole() {
    let place = Place::new();
    record(&place, "say Eins.\n---\nsay Zwei.", |recorder| drop(converse(recorder, "Two?")));
    let provider = Server::new(&["say Drei.", "say Again."]);
    let server = Running::server(&place, &["--extend", "-o", "new.rollbook", "--upstream", &provider.url()]);
    assert_eq!(converse(&server, "Three?"), ["Eins.", "Drei."]);
    let report = server.report(&place);
    let live = &report["live"];
    assert_eq!(
        json!([report["ok"], report["written"], report["requests"], live["requests"], live["departure"]["request"]]),
        json!([true, true, 1, 1, 2])
    );
    assert_eq!(live["upstreams"], json!([provider.url().trim_end_matches("/v1")]));
    assert_eq!(provider.seen().len(), 1);

    place.run(&["check", "new.rollbook"]).exits(0);
    assert_eq!(place.run(&["stats", "new.rollbook", "--json"]).json()["inferences"], json!({"completed": 2}));
    let offline = Running::start(&place, &["serve", "new.rollbook"]);
    assert_eq!(converse(&offline, "Three?"), ["Eins.", "Drei."]);
    offline.stop().exits(0);
}

#[test]
fn a_command_that_matches_costs_nothing_and_only_a_good_run_replaces_its_recording() {
    let mut place = recorded();
    let provider = Server::new(&["http 400 The key is wrong.", "say Arrêté."]);
    place.env.push(("OPENAI_BASE_URL".into(), provider.url()));
    let options = ["--extend", "-o", "../séance.rollbook", "--json"];
    let live = &replay(&place, &options, AGENT, "Go.").exits(0).json()["live"];
    assert_eq!((&live["departure"], provider.seen().len()), (&Value::Null, 0));

    replay(&place, &options, &format!("{AGENT}; exit 0"), "Stop.").exits(1).stderr_contains("is left as it was");
    replay(&place, &[], AGENT, "Go.").exits(0);
    replay(&place, &options, AGENT, "Stop.").exits(0).stderr_contains("left the recording at request 1");
    replay(&place, &[], AGENT, "Stop.").exits(0).stdout_contains("Arrêté.");
    assert_eq!(provider.seen().len(), 2);
}

#[test]
fn going_live_needs_a_client_and_a_provider() {
    let place = recorded();
    place.run(&["replay", "last", "--extend"]).exits(2).stderr_contains("<COMMAND>");
    replay(&place, &["-o", "new.rollbook"], AGENT, "Go.").exits(2).stderr_contains("--extend");
    replay(&place, &["--extend"], AGENT, "Go.").exits(2).stderr_contains("give --upstream");
    place.run(&["serve", "last", "--extend"]).exits(2).stderr_contains("give --upstream");
}
