//! The page that lists many sessions.

use std::path::Path;

use serde_json::json;

use super::{Page, browse};
use crate::support::Place;

fn fixtures(agent: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/agents").join(agent).display().to_string()
}

#[test]
fn with_no_argument_every_session_is_listed_and_no_secret_is_written() {
    let place = Place::new();
    place.run(&["view", "-o", "-"]).exits(2).stderr_contains("no session was found");
    let key = format!("ghp_{}", "aB3dE6gH9".repeat(4));
    // The second title ends inside the key.
    for prompt in [format!("Use {key}."), format!("{}{key}", "word ".repeat(34))] {
        place.play("say Done.", &[&prompt]).exits(0);
    }
    let html = place.run(&["view", "-o", "-"]).exits(0).stderr_contains("Redacted 1 value").stdout;
    assert!(!html.contains(&key[..9]) && html.contains("id=\"data-1\""));
    let page = Page::written_by(&place, &["view"]);
    let rows = page.0["list"].as_array().unwrap();
    assert_eq!((rows.len(), &rows[0]["agent"], &rows[1]["page"]), (2, &json!("rollbook"), &json!(1)));
    place.run(&["view", "--failed", "-o", "-"]).exits(2).stderr_contains("no session passes the filters");
}

#[test]
fn a_pattern_is_also_masked_in_the_lists_commands_and_models() {
    let place = Place::new();
    for id in ["one", "two"] {
        let usage = json!({"input_tokens": 1, "output_tokens": 1});
        let message = json!({"role": "assistant", "id": id, "model": "acme-1", "content": "Hi.", "usage": usage});
        let line = json!({"type": "assistant", "uuid": id, "parentUuid": null, "sessionId": id, "message": message});
        place.write(format!("acme/{id}.jsonl"), format!("{line}\n"));
    }
    let written = |option: &str| place.run(&["view", "acme", "-o", "-", option]).exits(0).stdout;
    let exact = written("--keep-secrets");
    assert!(exact.contains("acme/one.jsonl") && exact.contains(r#""models":"acme-1""#));
    assert!(!written("--redact-pattern=acme").contains("acme"));
}

#[test]
fn a_session_that_is_too_large_to_hold_is_listed_with_its_command() {
    let place = Place::new();
    let line = |id: &str, text: &str| {
        let message = json!({"role": "user", "content": text});
        json!({"type": "user", "uuid": id, "parentUuid": null, "sessionId": id, "message": message}).to_string() + "\n"
    };
    place.write("all/small.jsonl", line("small", "Hello."));
    place.write("all/big one.jsonl", line("big", "Hello.") + &format!("{}\n", " ".repeat(999)).repeat(33_000));
    let page = Page::written_by(&place, &["view", "all", "--keep-secrets"]);
    let row = |id: &str| page.0["list"].as_array().unwrap().iter().find(|row| row["id"] == id).unwrap();
    assert!(row("small")["page"] == 0 && row("big")["page"].is_null());
    assert!(row("big")["command"].as_str().unwrap().ends_with("view 'all/big one.jsonl'"));
    place.run(&["view", "all", "--at", "3"]).exits(2).stderr_contains("this is a list");
}

#[test]
#[ignore = "needs Chromium, Node and playwright-core"]
fn in_a_browser_the_list_is_sorted_and_filtered_and_opens_a_session() {
    let [claude, pi, qwen] = ["claude-code", "pi/tools", "qwen/two-turns"].map(fixtures);
    browse(&Place::new(), "list", &[&claude, &pi, &qwen]);
}
