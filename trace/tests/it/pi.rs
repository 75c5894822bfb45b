//! pi sessions of every version give the turns, requests and calls that the agent made.

use serde_json::{Value, json};

use crate::rollout::{Folder, Read};
use crate::transcript::effects;

/// A file with these entries. From version 2 on, the entry on line N has the id `eN` and, unless it names another
/// parent, hangs from the one before it.
fn file(version: u32, entries: &[Value]) -> String {
    let time = |second: i64| jiff::Timestamp::from_second(1_800_000_000 + second).unwrap().to_string();
    let mut text = format!("{}\n", json!({"type": "session", "id": "p", "cwd": "/shop", "timestamp": time(0)}));
    for (mut entry, line) in entries.iter().cloned().zip(2..) {
        entry["timestamp"] = time(line).into();
        if version > 1 {
            entry["id"] = format!("e{line}").into();
            entry
                .as_object_mut()
                .unwrap()
                .entry("parentId")
                .or_insert((line > 2).then(|| format!("e{}", line - 1)).into());
        }
        text += &format!("{entry}\n");
    }
    text
}

fn user(text: &str) -> Value {
    json!({"type": "message", "message": {"role": "user", "content": text}})
}

fn reply(block: Value, stop: &str) -> Value {
    let usage = json!({"input": 10, "cacheRead": 60, "cacheWrite": 30, "output": 10});
    let message = json!({"role": "assistant", "content": [block], "usage": usage, "stopReason": stop, "errorMessage": "429 Slow down"});
    json!({"type": "message", "message": message})
}

fn says(text: &str) -> Value {
    reply(json!({"type": "text", "text": text}), "stop")
}

fn call(id: &str, name: &str, stop: &str) -> Value {
    reply(
        json!({"type": "toolCall", "id": id, "name": name, "arguments": {"command": "make", "path": "/shop/a"}}),
        stop,
    )
}

fn result(id: &str, text: &str, failed: bool) -> Value {
    let content = json!([{"type": "text", "text": text}]);
    json!({"type": "message", "message": {"role": "toolResult", "toolCallId": id, "content": content, "isError": failed}})
}

fn under(mut entry: Value, parent: &str) -> Value {
    entry["parentId"] = parent.into();
    entry
}

fn compaction(version: u32, first_kept_line: u32) -> Value {
    match version {
        1 => json!({"type": "compaction", "summary": "so far", "firstKeptEntryIndex": first_kept_line - 1}),
        _ => json!({"type": "compaction", "summary": "so far", "firstKeptEntryId": format!("e{first_kept_line}")}),
    }
}

#[test]
fn a_compaction_gives_its_summary_then_what_it_keeps() {
    for version in 1..=3 {
        let once = [user("one"), says("1"), user("two"), says("2"), compaction(version, 4), user("three"), says("3")];
        let read =
            Read::bytes(file(version, &[&once[..], &[compaction(version, 5), user("four"), says("4")]].concat()));
        assert_eq!(read.requests()[2..], ["completed: so far, two, 2, three", "completed: so far, 2, three, 3, four"]);
        assert_eq!((read.stats().tokens.input, read.stats().tokens.cached_input), (400, 240));
    }
}

#[test]
fn a_cut_between_a_call_and_its_result_is_an_error() {
    let entries = [user("go"), call("a", "bash", "toolUse"), result("a", "", false), compaction(3, 4), says("done")];
    assert!(Read::bytes(file(3, &entries)).findings().contains(&"error result-has-call:4".into()));
}

#[test]
fn a_branch_goes_back_to_its_parent() {
    let summary = under(json!({"type": "branch_summary", "summary": "tried"}), "e3");
    let read =
        Read::bytes(file(3, &[user("one"), says("1"), user("two"), says("2"), summary, user("three"), says("3")]));
    assert_eq!(read.requests()[2], "completed: one, 1, tried, three");
    read.assert_clean();
    for parent in ["gone", "e4", "e5"] {
        let read = Read::bytes(file(3, &[user("one"), says("1"), under(user("two"), parent), says("2")]));
        assert_eq!(read.findings(), ["error parent-exists:4"]);
    }
}

#[test]
fn calls_that_never_ran_need_no_result() {
    let broken = [user("one"), call("a", "bash", "aborted"), user("two"), call("b", "bash", "error"), says("2")];
    let cut =
        [user("three"), call("c", "bash", "toolUse"), user("four"), call("d", "bash", "toolUse"), compaction(3, 9)];
    let read = Read::bytes(file(3, &[&broken[..], &cut].concat()));
    assert_eq!(read.requests()[..3], ["cancelled: one", "failed: one, two", "completed: one, two"]);
    assert_eq!(read.outcomes(), ["interrupted", "completed", "unfinished", "interrupted"]);
    assert_eq!(read.findings(), ["warning turn-ends:7"]);
}

#[test]
fn calls_have_commands_exit_codes_and_files() {
    let mut entries = vec![user("go"), json!({"type": "hologram"})];
    for (id, name, text, failed) in
        [("a", "bash", "", false), ("b", "bash", "no\n\nCommand exited with code 2", true), ("c", "edit", "", false)]
    {
        entries.extend([call(id, name, "toolUse"), result(id, text, failed)]);
    }
    let read = Read::bytes(file(3, &entries));
    assert_eq!(effects(&read), ["bash succeeded 0 make", "bash failed 2 make", "edit succeeded update a"]);
    assert_eq!(read.stats().unknown_records["hologram"], 1);
}

#[test]
fn a_fork_counts_only_its_own_work_beside_its_parent() {
    let folder = Folder::of(&[]);
    folder.write("2027_p.jsonl", file(3, &[user("one"), says("1")]));
    let fork = file(3, &[user("one"), says("1"), user("two"), says("2")]);
    folder.write("2027_q.jsonl", fork.replace(r#""id":"p""#, r#""id":"q","parentSession":"/gone/2027_p.jsonl""#));
    let read = folder.session("q");
    assert_eq!(read.requests(), ["completed: one, 1, two"]);
    assert_eq!(read.trace.session().forked_from.as_deref(), Some("p"));
}
