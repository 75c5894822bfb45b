//! Flat JSON Lines are easy to write, say where they are wrong, and carry every event.

use rollbook_core::build;
use rollbook_trace::event::{Event, Gap};
use rollbook_trace::{Payload, Seq, Stats, Trace, check};
use serde_json::{Value, json};

use crate::rollout::{Folder, Read, Rollout};
use crate::support::*;

const HEAD: &str = r#"{"type": "session_started", "agent": "mine"}"#;

fn read(lines: &[&str]) -> Read {
    Read::bytes([&[HEAD], lines].concat().join("\n"))
}

fn exported(trace: &Trace) -> Vec<u8> {
    let mut bytes = Vec::new();
    trace.export_jsonl(&mut bytes).unwrap();
    bytes
}

#[test]
fn the_example_on_the_page_is_a_clean_session() {
    let example =
        include_str!("../../../docs/guide/export.md").split("```json\n").nth(1).unwrap().split("```").next().unwrap();
    for text in [example.to_owned(), format!("\u{feff}{}", example.replace('\n', "\r\n\r\n"))] {
        let read = Read::bytes(text);
        read.assert_clean();
        let session = read.trace.session();
        let stats = read.stats();
        assert_eq!((session.id.as_str(), read.outcomes()), ("demo-1", vec!["completed"]));
        assert_eq!((stats.tokens.input, stats.tokens.output, stats.tools["shell"]), (280, 24, 1));
        assert_eq!(read.requests()[1], "completed: Do the tests pass?, I will run them., call c1, result c1");
        let call = session.calls.values().next().unwrap();
        assert_eq!(read.trace.text(call.command.as_ref().unwrap()), "make test");
        assert_eq!(session.request(1).unwrap().settings.model.as_deref(), Some("my-model"));
    }
}

#[test]
fn what_a_file_never_mentions_is_not_recorded() {
    let call = r#"{"type":"tool_call","call_id":"c","name":"t"}"#;
    let result = r#"{"type":"tool_result","call_id":"c"}"#;
    let read = read(&[r#"{"type":"user","text":"a"}"#, call, result, r#"{"type":"user","text":"b \ud83d"}"#]);
    read.assert_clean();
    assert_eq!(read.outcomes(), ["unknown", "unknown"]);
    assert!([Gap::Usage, Gap::Approvals].iter().all(|gap| read.trace.session().not_recorded.contains(gap)));
    assert!(read.trace.session().calls.values().all(|call| call.inferred));
}

#[test]
fn a_session_that_is_named_by_its_file_and_then_forked_reads_the_same_from_a_bundle() {
    let read = read(&[r#"{"type":"forked","session":"later","forked_from":"rollout-ü","items":[]}"#]);
    assert_eq!(read.trace.session().id, "later");
    let bundle = Trace::from_bytes("bundle", bundle_of(&read.trace)).unwrap();
    assert_eq!(bundle.records(), read.trace.records());
}

#[test]
fn the_rules_judge_it_like_any_session() {
    let orphan = r#"{"type":"tool_result","call_id":"nobody"}"#;
    let read = read(&[r#"{"type":"user","text":"a"}"#, orphan, r#"{"type":"assistant","text":"b"}"#]);
    assert_eq!(read.findings(), ["error result-has-call:3"]);
}

#[test]
fn a_mistake_is_named_with_its_line_and_costs_no_other() {
    for (line, message) in [
        (r#"{"text":"x"}"#, "it lacks a `type`"),
        (r#"{"type":"usr"}"#, "there is no type `usr`"),
        (r#"{"type":"user"}"#, "it lacks `text`"),
        (r#"{"type":"user","text":5}"#, "`text` is not a string"),
        (r#"{"type":"user","text":"x","txet":1}"#, "`user` has no column `txet`"),
        (r#"{"type":"user","text":"x","time":"noon"}"#, "`time` is not a time"),
        (r#"{"type":"assistant","input_tokens":"9"}"#, r#"`input_tokens`: found string "9", expected a whole number"#),
        (r#"{"type":"turn_ended","outcome":"ok"}"#, "`outcome`: there is no word `ok`, expected one of `completed`"),
        (r#"{"type":"turn_ended","turn":7}"#, "`turn` is 7, and no earlier line has that `seq`"),
        (r#"{"type":"turn_ended","eror_message":"x"}"#, "has no column `eror_message`"),
        (r#"{"type":"call_finished"}"#, "it lacks `call`"),
        (r#"{"type":"item_added","item":"["}"#, "`item` is not a JSON object"),
        (r#"{"type":"user","text":"x","seq":1}"#, "`seq` is 1, after 1"),
        (r#"{"type":"user","#, "the line cannot be read"),
    ] {
        let read = read(&[r#"{"type":"user","text":"a","seq":1}"#, line, r#"{"type":"assistant","output_tokens":3}"#]);
        let [flaw] = read.trace.flaws() else { panic!("{line}: {:?}", read.trace.flaws()) };
        assert!(flaw.message.contains(message), "{line}: {}", flaw.message);
        assert!(check(&read.trace).findings.iter().any(|finding| finding.line == Some(3)), "{line}");
        assert_eq!(read.stats().tokens.output, 3, "{line}");
    }
    assert!(read(&[HEAD]).trace.flaws()[0].message.contains("a second session"));
    let newer = Folder::of(&[]);
    let error = Trace::open(newer.write("s", r#"{"type":"session_started","agent":"a","format":2}"#)).unwrap_err();
    assert!(error.to_string().contains("`format` is 2"), "{error}");
    let error = Trace::open(newer.write("s", "{\"type\":\"session_started\",\"agent\":\"a\",}\n")).unwrap_err();
    assert!(error.to_string().contains("on its first line") && error.to_string().contains("column 39"), "{error}");
}

#[test]
fn every_event_comes_back_from_an_export() {
    let binary =
        build!(Event::OutputReceived { call: rollbook_trace::CallId(Seq(14)), bytes: Payload::new(noise(0, 2000)) });
    // Provider bytes are not exported. A warning in their place keeps the numbers of the events after them.
    let events = crate::format::sample().into_iter().chain([binary]).map(|event| match event {
        Event::BytesReceived { .. } | Event::HttpExchanged { .. } => {
            build!(Event::Warned { approval: None, thread: None, message: String::new() })
        }
        event => event,
    });
    let source = Written::new(events).trace();
    let back = Read::bytes(exported(&source));
    assert_eq!((back.trace.flaws(), back.trace.records().len()), (&[][..], source.records().len()));
    for (before, after) in source.records().iter().zip(back.trace.records()) {
        let mut before = source.load(before).unwrap();
        let after = back.trace.load(after).unwrap();
        match &mut before.event {
            Event::SessionStarted { behaviour, not_recorded, .. } => {
                *behaviour = None;
                not_recorded.extend(Some(Gap::RequestBodies).filter(|gap| !not_recorded.contains(gap)));
            }
            Event::SessionResumed { behaviour, .. } | Event::Forked { behaviour, .. } => *behaviour = None,
            Event::InferenceStarted { request, .. } => *request = None,
            Event::InferenceFinished { exchange, .. } => *exchange = None,
            _ => {}
        }
        assert_eq!((before.time, before.event), (after.time, after.event));
    }
    assert!(exported(&back.trace) == exported(&source));
}

#[test]
fn rows_repeat_their_owners_and_each_column_has_one_type() {
    let source = Rollout::paginated("a").prompt("Go.").step("c1", "make", 2).answer("No.").read();
    let native = Written::new(crate::format::sample()).trace();
    let text = String::from_utf8([exported(&source.trace), exported(&native)].concat()).unwrap();
    let rows: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut types = std::collections::BTreeMap::new();
    for (name, value) in rows.iter().flat_map(|row| row.as_object().unwrap()) {
        let kind = std::mem::discriminant(value);
        assert!(!value.is_object() && *types.entry(name).or_insert(kind) == kind, "{name}");
    }
    let finished = rows.iter().find(|row| row["type"] == "call_finished").unwrap();
    let columns = ["session", "name", "command", "exit_code", "status"].map(|name| &finished[name]);
    assert_eq!(json!(columns), json!(["a", "exec_command", "make", 2, "failed"]));
    assert_eq!(Stats::of(Read::bytes(exported(&source.trace)).trace.session()), source.stats());
}
