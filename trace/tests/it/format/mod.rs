//! `docs/reference/format.md` says all that a reader needs, and says it rightly.

mod reader;
mod schema;

use rollbook_trace::event::{self, Event};
use rollbook_trace::{Digest, InferenceId, Seq, Trace};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::schema::Schema;
use crate::support::*;

/// The names of an enum's variants, which serde lists when it meets another.
fn words<T: DeserializeOwned>() -> Vec<String> {
    let error = serde_json::from_str::<T>("\"?\"").err().unwrap().to_string();
    let mut words: Vec<_> = error.split('`').skip(3).step_by(2).map(String::from).collect();
    words.sort();
    words
}

#[test]
fn every_kind_of_event_and_every_word_is_in_the_page() {
    let schema = Schema::new();
    assert_eq!(
        Vec::from_iter(schema.events.keys().copied()),
        words::<Event>(),
        "docs/reference/format.md, then the code"
    );
    macro_rules! choices {
        ($($name:ident)*) => { [$((stringify!($name), words::<$name>())),*] };
    }
    use event::*;
    let choices = choices!(
        Access CallKind CallStatus Change Decider Ending FailureKind Gap HookOwner HookPoint HookVerdict InferenceStatus ItemKind Origin Outcome Owner
        Requester Role Run Scope SidePurpose Trigger Verdict Wire
    );
    assert_eq!(Vec::from_iter(schema.choices.keys().copied()), choices.each_ref().map(|(name, _)| *name));
    for (name, words) in choices {
        let mut listed: Vec<_> = schema.choices[name].iter().map(|(word, _)| *word).collect();
        listed.sort_unstable();
        assert_eq!(listed, words, "{name} in docs/reference/format.md, then in the code");
    }
}

/// Events of many kinds, with their optional parts. An event's number is at the start of its line.
pub(crate) fn sample() -> Vec<Event> {
    let hash = Digest::of(b"x");
    let long = "é".repeat(49);
    let large = "large ".repeat(50_000);
    let item = |text: &str| json!({"kind": {"message": "user"}, "origin": "user", "json": text});
    let error = json!({"kind": "server", "message": "m", "http_status": 500});
    let usage = json!({"input": 5, "cached_input": 1, "cache_write_input": 2, "output": 4, "reasoning_output": 3});
    let finished = |inference: u64, status: &str, text: &str| {
        let response = json!({"status": status, "error": error, "id": "r", "usage": usage, "output": [item(text)]});
        let exchange = json!({"status": 200, "headers": {"retry-after": "1"}, "ending": {"broken": "reset"}});
        json!({"inference": inference, "response": response, "exchange": exchange})
    };
    let request = |base: Option<u64>, pieces: Value| {
        let request = json!({
            "wire": "chat", "base": base, "head": "[", "pieces": pieces, "separator": ",", "tail": "]",
        });
        json!({"owner": {"turn": 5}, "attempt": 1, "request": request})
    };
    let range = |start: u32, end: u32| json!({"start": start, "end": end});
    let copy = |start: u32, count: u32| json!({"copy": {"start": start, "count": count}});
    let settings = json!({
        "model": "m", "provider": "p", "cwd": "/", "context_window": 9, "instructions": long, "tools": "[]",
        "options": "{}",
    });
    let call = json!({
        "requester": {"model": 12}, "inferred": false, "kind": "tool", "call_id": "c", "name": "n", "namespace": "s",
        "input": "{}", "command": "ls",
    });
    let files = json!([{"path": "p", "change": "add", "hash": hash, "ignored": true}]);
    let result = json!({
        "status": "failed", "output": large, "dropped_bytes": 1, "images": [long], "exit_code": -1, "process": 2,
        "files": files, "duration_ms": 3,
    });
    let hooked = json!({
        "verdict": "blocked", "reason": "r", "exit_code": 2, "stdout": long, "stderr": "e", "context": "c",
        "input": "{}", "command": "ls",
    });
    let name = json!({"blob": hash, "len": 1});
    let snapshot = json!({
        "as_of": 4, "whole": true, "parts": [{"listing": name, "content": name, "continues": true}], "changes": files, "calls": [14],
        "left_out": 1, "partial": true, "all_ignored_watched": false,
    });
    let other = json!({
        "method": "GET", "path": "/v1/models", "request": "", "response": long,
        "exchange": {"status": 200, "headers": {}, "ending": "closed"},
    });
    let events = [
        (
            1,
            "session_started",
            json!({
                "id": "s", "agent": "a", "version": "1", "behaviour": 1, "forked_from": "t", "not_recorded": ["usage"],
            }),
        ),
        (2, "thread_started", json!({})),
        (3, "configured", json!({"thread": 2, "settings": settings})),
        (4, "input_received", json!({"thread": 2, "message": "x".repeat(96)})),
        (5, "turn_started", json!({"thread": 2})),
        (6, "item_added", json!({"thread": 2, "item": item(&long)})),
        (7, "inference_started", request(None, json!([{"new": "a"}, {"new": long}, {"new": "b"}]))),
        (8, "bytes_received", json!({"inference": 7, "bytes": "data"})),
        (9, "inference_finished", finished(7, "failed", "lost")),
        (10, "retry_scheduled", json!({"inference": 7, "delay_ms": 200})),
        (11, "retry_due", json!({"inference": 7})),
        (12, "inference_started", request(Some(7), json!([copy(0, 2), {"new": "c"}, copy(2, 1)]))),
        (13, "inference_finished", finished(12, "completed", "answer")),
        (14, "call_requested", call),
        (15, "approval_requested", json!({"call": 14, "reason": "r", "grant": hash})),
        (16, "inference_started", json!({"owner": {"approval": 15}, "attempt": 1})),
        (17, "inference_finished", finished(16, "completed", "review")),
        (
            18,
            "approval_resolved",
            json!({
                "approval": 15, "verdict": "approved", "by": "reviewer", "scope": "once", "reason": "r",
            }),
        ),
        (19, "call_started", json!({"call": 14, "access": "full", "grant": hash})),
        (20, "thread_started", json!({"name": "child", "parent": 2, "spawned_by": 14})),
        (21, "thread_linked", json!({"thread": 20, "spawned_by": 14})),
        (22, "item_added", json!({"thread": 20, "item": item("the child's")})),
        (23, "thread_closed", json!({"thread": 20})),
        (24, "output_received", json!({"call": 14, "bytes": ""})),
        (25, "call_finished", json!({"call": 14, "result": result})),
        (26, "compaction_started", json!({"thread": 2, "turn": 5, "trigger": "limit"})),
        (27, "compaction_finished", json!({"compaction": 26, "keep": [], "summary": [item("unused")], "error": error})),
        (28, "compaction_started", json!({"thread": 2, "trigger": "manual"})),
        (29, "compaction_finished", json!({"compaction": 28, "keep": [range(1, 2)], "summary": [item("summary")]})),
        (30, "inference_started", request(Some(12), json!([copy(1, 3)]))),
        (31, "context_replaced", json!({"thread": 2, "keep": [range(2, 3), range(0, 1)]})),
        (32, "inference_started", json!({"owner": {"turn": 5}, "attempt": 2})),
        (33, "interrupt_requested", json!({"thread": 2})),
        (34, "session_resumed", json!({"version": "2", "behaviour": 1})),
        (35, "call_closed", json!({"call": 14, "status": "outcome_unknown", "message": "m"})),
        (36, "warned", json!({"thread": 2, "approval": 15, "message": "m"})),
        (37, "turn_ended", json!({"turn": 5, "outcome": "failed", "error": error})),
        (38, "cell_resumed", json!({"cell": 14, "result_of": 14})),
        (39, "cell_paused", json!({"cell": 14, "json": "{}"})),
        (40, "timer_fired", json!({"timer": 39})),
        (41, "message_sent", json!({"thread": 20, "call": 14, "message": long})),
        (42, "result_delivered", json!({"thread": 20, "call": 14})),
        (43, "review_started", json!({"approval": 15, "settings": settings})),
        (44, "hook_started", json!({"owner": {"call": 14}, "point": "stop", "handler": "true", "input": "{}"})),
        (45, "hook_finished", json!({"hook": 44, "result": hooked})),
        (46, "snapshot_taken", json!({"snapshot": snapshot})),
        (47, "forked", json!({"id": "s", "forked_from": "t", "history": [item(&long)], "behaviour": 2})),
        (48, "http_exchanged", other),
        (49, "thread_started", json!({"side": "title"})),
        (50, "handed_off", json!({"thread": 2, "call": 14, "to": "billing"})),
        (51, "session_stopped", json!({})),
    ];
    events.map(|(_, kind, fields)| serde_json::from_value(json!({kind: fields})).expect(kind)).into()
}

#[test]
fn a_reader_written_from_the_page_agrees_with_ours() {
    let home = Home::new();
    let records = append_all(&mut home.store.create("s").unwrap(), sample());
    let trace = Trace::open(home.log("s")).unwrap();
    let bundle = home.folder.path().join("s.rollbook");
    trace.export_bundle(&bundle).unwrap();
    assert_eq!(home.files("blobs").len(), 2, "one shared blob, and the lock");

    for path in [home.log("s"), bundle] {
        let envelopes = reader::envelopes(&path);
        assert_eq!(envelopes.len(), records.len());
        for (envelope, record) in envelopes.iter().zip(&records) {
            let ours = json!(record);
            assert!(["seq", "time_ms", "id", "event"].iter().all(|key| envelope[key] == ours[key]), "{record:?}");
        }
        let bodies = reader::bodies(&envelopes);
        let contexts = reader::contexts(&envelopes);
        assert_eq!((bodies.len(), contexts.len()), (3, 5));
        for (seq, context) in contexts {
            let id = InferenceId(Seq(seq as u64));
            assert_eq!(bodies.get(&seq).cloned().map(String::into_bytes), trace.request_body(id).unwrap());
            let seen = trace.session().seen_by(&trace.session().inferences[&id]);
            assert_eq!(context, seen.map(|entry| trace.text(&entry.item.json)).collect::<Vec<_>>());
        }
    }
}

#[test]
fn a_reader_written_from_the_page_gets_an_imported_file_back() {
    let line = |kind: &str, payload| json!({"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload});
    let message = json!({"type": "message", "role": "user", "content": schema::hex(&noise(0, 40_000))});
    let meta = json!({"id": "an id", "cwd": "/", "cli_version": "0.150.1"});
    let rollout = format!("{}\r\n{}\n{{\"torn", line("session_meta", meta), line("response_item", message));
    let home = Home::new();
    let path = home.folder.path().join("rollout.jsonl");
    std::fs::write(&path, &rollout).unwrap();
    home.store.import(&Trace::open(&path).unwrap()).unwrap();

    let envelopes = reader::envelopes(&home.log(&blake3::hash(b"an id").to_hex()[..32]));
    assert!(reader::files(&envelopes) == [("rollout.jsonl", rollout)]);
}
