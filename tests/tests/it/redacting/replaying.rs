//! A redacted recording answers the client that made it.

use rollbook_core::wire::Wire;
use serde_json::{Value, json};

use super::key;
use crate::serving::rig::{Running, calls, chat, record, result, route, said, says};
use crate::support::Place;

fn conversation(secret: &str, count: &str) -> [Value; 5] {
    [
        says("user", &format!("Log in with {secret} and count {count} rows.")),
        calls("call_1", "login", &json!({"token": secret})),
        result("call_1", &format!("GITHUB_TOKEN={secret}\naccepted")),
        says("assistant", "Done."),
        says("user", "Thanks."),
    ]
}

fn serve(place: &Place) -> Running {
    Running::start(place, &["serve", "shared", "--report", "report.json"])
}

#[test]
fn the_client_may_send_the_real_secret_or_a_dummy_and_nothing_else_may_differ() {
    let place = Place::new();
    let script = format!("call login {}\n---\nsay Done.\n---\nsay Welcome.", json!({"token": key()}));
    record(&place, &script, |proxy| {
        for len in [1, 3, 5] {
            proxy.chat(&conversation(&key(), "3")[..len]);
        }
    });
    // The rows have no request bytes, so they are matched by their parts.
    for format in ["bundle", "jsonl"] {
        place
            .run(&["export", "last", "--format", format, "-o", "shared", "--force"])
            .exits(0)
            .stderr_contains("Redacted 1 value");
        for secret in [key().as_str(), "dummy"] {
            let server = serve(&place);
            let answers = [1, 3, 5].map(|len| server.chat(&conversation(secret, "3")[..len]));
            assert_eq!(answers, [format!("login {}", json!({"token": secret})).as_str(), "Done.", "Welcome."]);
            assert_eq!(server.report(&place)["ok"], true);
        }
        let server = serve(&place);
        assert!(server.chat(&conversation(&key(), "4")[..1]).starts_with("400"));
        assert_eq!(server.report(&place)["ok"], false);
    }
}

#[test]
fn a_request_that_held_its_own_key_is_answered_under_a_dummy_key() {
    let place = Place::new();
    let ask = |server: &Running, key: &str| {
        let body = chat(&[says("user", &format!("Is {key} valid?"))]).to_string();
        let header = format!("authorization: Bearer {key}");
        said(Wire::Chat, &server.send("POST", &route(Wire::Chat), &[&header], body.as_bytes()))
    };
    record(&place, "say Yes.", |proxy| drop(ask(proxy, &key())));
    place.run(&["export", "last", "-o", "shared"]).exits(0);
    for dummy in ["none", "a-longer-dummy-key"] {
        assert_eq!(ask(&serve(&place), dummy), "Yes.");
    }
}
