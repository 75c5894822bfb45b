//! What Gemini CLI's files hold beyond the sessions of `real_agents`: rewinds, failures, old documents and damage.

use serde_json::{Value, json};

use crate::rollout::{Folder, Read};
use crate::transcript::effects;

fn header() -> Value {
    json!({"sessionId": "g", "projectHash": "9dad", "startTime": "2027-01-15T08:00:00.000Z"})
}

/// A file with these records. As in a real one, a `$set` follows each message.
fn file(records: &[Value]) -> String {
    let line = |record: &Value| match record.get("id") {
        Some(_) => format!("{record}\n{}\n", json!({"$set": {"lastUpdated": "2027-01-15T08:00:00.000Z"}})),
        None => format!("{record}\n"),
    };
    format!("{}\n{}", header(), records.iter().map(line).collect::<String>())
}

fn message(kind: &str, text: &str) -> Value {
    let model = (kind == "gemini").then_some("small");
    json!({"id": text, "timestamp": "2027-01-15T08:00:01.000Z", "type": kind, "content": text, "model": model})
}

/// A reply with one call, which keeps its result.
fn call(name: &str, arguments: Value, status: &str, response: Value) -> Value {
    let result = json!([{"functionResponse": {"id": "c1", "name": name, "response": response}}]);
    let call = json!({"id": "c1", "name": name, "args": arguments, "status": status, "result": result});
    json!({"id": "call", "timestamp": "2027-01-15T08:00:01.000Z", "type": "gemini", "content": "", "toolCalls": [call]})
}

#[test]
fn a_rewind_takes_messages_out_of_the_context_and_leaves_them_in_the_totals() {
    let turn = |prompt, answer| [message("user", prompt), message("gemini", answer)];
    let records = [&turn("one", "1")[..], &turn("two", "2"), &[json!({"$rewindTo": "two"})], &turn("three", "3")];
    let read = Read::bytes(file(&records.concat()));
    assert_eq!(read.requests(), ["completed: one", "completed: one, 1, two", "completed: one, 1, three"]);
    read.assert_clean();
}

#[test]
fn a_prompt_that_was_taken_back_unanswered_is_a_failed_turn() {
    let records = [message("user", "one"), json!({"$rewindTo": "one"}), message("user", "two"), message("gemini", "2")];
    let read = Read::bytes(file(&records));
    assert_eq!(read.requests(), ["failed: one", "completed: two"]);
    assert_eq!(read.outcomes(), ["failed", "completed"]);
}

#[test]
fn an_older_document_is_read_pretty_printed_or_not() {
    let failed = json!({"output": "Output: no rule\nExit Code: 2"});
    let mut document = header();
    document["messages"] = json!([
        message("user", "Build."),
        call("run_shell_command", json!({"command": "make"}), "success", failed),
        message("gemini", "It fails."),
    ]);
    for text in [document.to_string(), format!("{document:#}")] {
        let folder = Folder::of(&[]);
        folder.write("session-2027-01-15T08-00-g.json", text);
        let read = folder.only();
        assert_eq!(read.requests(), ["completed: Build.", "completed: Build., call c1, result c1"]);
        assert_eq!(effects(&read), ["run_shell_command failed 2 make"]);
        read.assert_clean();
    }
}

#[test]
fn a_damaged_line_and_an_unknown_record_cost_only_themselves() {
    let text = file(&[message("user", "one"), message("hologram", "?"), message("gemini", "1")]);
    let read = Read::bytes(text.replacen("{\"$set\"", "{\"$set", 1));
    assert_eq!(read.requests(), ["completed: one"]);
    assert_eq!(read.findings(), ["error record-is-intact:3"]);
    assert_eq!(read.stats().unknown_records, [("hologram".into(), 1)].into());
}
