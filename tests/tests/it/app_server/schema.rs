//! If `ROLLBOOK_CODEX_SCHEMA` names what `codex app-server generate-json-schema --experimental` wrote, every message that
//! these tests receive is validated against it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};

use jsonschema::Validator;
use serde_json::{Value, json};

use super::Client;
use crate::support::Place;

fn faults(file: &str, value: &Value) -> Vec<String> {
    static VALIDATORS: LazyLock<Mutex<HashMap<String, Arc<Validator>>>> = LazyLock::new(Mutex::default);
    let Some(folder) = std::env::var_os("ROLLBOOK_CODEX_SCHEMA").map(PathBuf::from) else { return Vec::new() };
    let load = || {
        let schema = std::fs::read(folder.join(format!("{file}.json"))).unwrap();
        Arc::new(jsonschema::validator_for(&serde_json::from_slice(&schema).unwrap()).unwrap())
    };
    let validator = VALIDATORS.lock().unwrap().entry(file.into()).or_insert_with(load).clone();
    validator.iter_errors(value).map(|error| format!("{}: {}", error.instance_path(), error.masked())).collect()
}

#[track_caller]
fn check(file: &str, value: &Value) {
    assert_eq!(faults(file, value), [""; 0], "{file}: {value}");
}

#[track_caller]
pub(super) fn check_message(message: &Value) {
    match (message.get("method"), message.get("id")) {
        (Some(_), Some(_)) => check("ServerRequest", message),
        (Some(_), None) => check("ServerNotification", message),
        // JSON-RPC answers a message whose id cannot be read with null, for which Codex has no type.
        (None, Some(Value::Null)) => {}
        (None, _) => check("JSONRPCMessage", message),
    }
}

#[track_caller]
pub(super) fn check_result(method: &str, result: &Value) {
    let name = String::from_iter(method.split('/').map(|word| word[..1].to_uppercase() + &word[1..]));
    check(&format!("{}/{name}Response", if method == "initialize" { "v1" } else { "v2" }), result);
}

#[test]
#[ignore = "needs Codex's schema in ROLLBOOK_CODEX_SCHEMA"]
fn the_schema_refuses_a_message_that_lacks_a_member() {
    let closed = |params| faults("ServerNotification", &json!({"method": "thread/closed", "params": params}));
    assert_eq!((closed(json!({"threadId": "t"})).len(), closed(json!({})).len()), (0, 1));
}

/// These kinds of message are in no other test, and must be validated too.
#[test]
fn calls_of_other_tools_and_a_retry_are_told() {
    let place = Place::new();
    let program = env!("CARGO_BIN_EXE_mcp-test-server");
    place.configure(&format!("[mcp_servers.t]\ncommand = {program:?}\nstartup_timeout_sec = 120\n"));
    let script =
        "http 500\n---\ncall mcp__t__echo {\"text\": \"hi\"}\ncall view_image {\"path\": \"none.png\"}\n---\nsay Done.";
    let mut client = Client::scripted(&place, script, &["--sandbox", "danger-full-access"]);
    let thread = client.thread(json!({"approvalPolicy": "never"}));
    client.say(&thread, "Go.");
    client.ends(&thread, "completed");
    let items = client.all("item/completed").into_iter().map(|params| params["item"].clone());
    let calls =
        Vec::from_iter(items.filter(|item| item["tool"].is_string()).map(|it| json!([it["type"], it["status"]])));
    assert!(
        calls.contains(&json!(["mcpToolCall", "completed"])) && calls.contains(&json!(["dynamicToolCall", "failed"])),
        "{calls:?}"
    );
    assert_eq!(client.all("error")[0]["willRetry"], true);
    client.leave();
}
