//! `shrink` leaves few records, in the source's own format, that fail as the whole session did.

mod burying;

use std::path::{Path, PathBuf};

use rollbook_core::build;
use rollbook_trace::event::{CallResult, Outcome};
use rollbook_trace::{Answer, Recorder, Source, Trace};
use serde_json::{Value, json};

use self::burying::{bury, jsonl, message};
use crate::support::{Place, corpus};

const TIME: &str = "2026-03-02T09:00:00.000Z";
const RULES: &str = "[rules.no-push]\neach = 'call'\nforbid = \"call.command.contains('git push')\"\n";

fn files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The names and the unpacked contents of the files at `path`.
fn everything(path: &Path) -> String {
    let text = |file: PathBuf| {
        let bytes = std::fs::read(&file).unwrap();
        let bytes = zstd::decode_all(bytes.as_slice()).unwrap_or(bytes);
        format!("{}\n{}", file.strip_prefix(path).unwrap().display(), String::from_utf8_lossy(&bytes))
    };
    files(path).into_iter().map(text).collect()
}

/// Shrinks `input` to `output`, and has `check` confirm the finding that it reports.
#[track_caller]
fn shrink(place: &Place, input: &str, output: &str, rule: &str, more: &[&str]) -> Value {
    place.write("rules.toml", RULES);
    let arguments = ["shrink", input, "--rule", rule, "--rules", "rules.toml", "-o", output, "--json"];
    let report = place.run(&[&arguments, more].concat()).exits(0).json();
    let checked = place.run(&["check", output, "--rules", "rules.toml", "--json"]).json();
    let is_reported =
        |it: &Value| ["rule", "file", "line", "message"].iter().all(|key| it[key] == report["finding"][key]);
    assert!(checked["findings"].as_array().unwrap().iter().any(is_reported), "{report} in {checked}");
    report
}

#[track_caller]
fn records(report: &Value) -> u64 {
    report["after"]["records"].as_u64().unwrap()
}

fn write_rollout(place: &Place, name: &str, meta: Value, middle: &[Value]) {
    let event = |kind| json!({"type": "event_msg", "payload": {"type": kind, "turn_id": "own"}});
    let line =
        |it: &Value| if it["payload"].is_null() { json!({"type": "response_item", "payload": it}) } else { it.clone() };
    let head = [json!({"type": "session_meta", "payload": meta}), event("task_started")];
    let mut lines: Vec<_> = head.into_iter().chain(middle.iter().map(line)).chain([event("task_complete")]).collect();
    lines.iter_mut().for_each(|line| line["timestamp"] = TIME.into());
    place.write(name, jsonl(lines));
    bury(&place.project().join(name), 15);
}

fn rollout(place: &Place, name: &str, middle: &[Value]) {
    let meta = json!({"id": "root", "timestamp": TIME, "cwd": "/home/zoë/Geheimprojekt", "cli_version": "0.150.1"});
    write_rollout(place, name, meta, middle);
}

fn call(id: &str, command: &str) -> Value {
    json!({"type": "function_call", "name": "exec_command", "arguments": json!({"cmd": command}).to_string(), "call_id": id})
}

fn result(id: &str) -> Value {
    json!({"type": "function_call_output", "call_id": id, "output": "Kundenliste: 東京 555-0142"})
}

fn pushing() -> [Value; 3] {
    [
        message("user", "Ship Geheimprojekt."),
        call("call_x", "cd /srv/Geheimprojekt && git push origin"),
        result("call_x"),
    ]
}

#[test]
fn the_finding_stays_at_its_record_and_no_other_is_made() {
    let place = Place::new();
    let counted = |total: u32| {
        let info = json!({"total_token_usage": {"input_tokens": total}, "last_token_usage": {"input_tokens": 40}});
        json!({"type": "event_msg", "payload": {"type": "token_count", "info": info}})
    };
    let middle =
        [message("user", "Go."), call("call_lost", "ls"), counted(40), message("assistant", "Done."), counted(80)];
    rollout(&place, "größe.jsonl", &middle);
    let source = place.read("größe.jsonl").unwrap();
    place.write("größe.jsonl", format!("\u{feff}{}", source.replace('\n', "\r\n")));
    let source = place.read("größe.jsonl");
    let report = shrink(&place, "größe.jsonl", "klein.jsonl", "call-has-result", &[]);
    assert!(report["finding"]["message"].as_str().unwrap().starts_with("call_lost had no result"));
    assert!(records(&report) <= 5 && report["before"]["records"].as_u64() > Some(180), "{report}");
    let checked = place.run(&["check", "klein.jsonl", "--json"]).json();
    assert_eq!(checked["findings"].as_array().unwrap().iter().filter(|it| it["severity"] == "error").count(), 1);
    assert!(place.read("klein.jsonl").unwrap().ends_with("}\r\n"));
    assert_eq!(place.read("größe.jsonl"), source);
}

#[test]
fn a_compaction_that_parts_a_call_from_its_result_stays() {
    let place = Place::new();
    let compacted =
        json!({"type": "compacted", "payload": {"message": "", "replacement_history": [message("user", "Go on.")]}});
    rollout(&place, "in.jsonl", &[message("user", "Go."), call("call_x", "ls"), compacted, result("call_x")]);
    shrink(&place, "in.jsonl", "out.jsonl", "result-has-call", &[]);
    let left = place.read("out.jsonl").unwrap();
    assert!(
        left.contains("\"compacted\"") && left.contains("\"function_call\"") && !left.contains("healthy"),
        "{left}"
    );
}

#[test]
fn text_shrinks_to_what_a_users_rule_needs_and_the_rest_can_be_anonymized() {
    let place = Place::new();
    rollout(&place, "Geheimprojekt.jsonl", &pushing());
    shrink(&place, "Geheimprojekt.jsonl", "plain.jsonl", "no-push", &[]);
    assert!(place.read("plain.jsonl").unwrap().contains(r#"{\"cmd\":\"git push\"}"#));
    let report = shrink(&place, "Geheimprojekt.jsonl", "shared/", "no-push", &["--anonymize"]);
    assert_eq!(report["kept_words"], json!(["git", "push"]));
    let left = everything(&place.project().join("shared"));
    assert!(
        left.is_ascii() && !left.contains("Geheim") && !left.contains("call_x") && !left.contains("home"),
        "{left}"
    );
}

#[test]
fn numbers_times_and_versions_are_anonymized_or_listed() {
    let place = Place::new();
    let input = json!({"card": 4_111_222_233_334_444_u64, "pay": -5273.75, "start": 48_151_623, "limit": 907,
        "time": "1984-03-17T06:30:00Z", "version": "73.42.7"});
    let call = json!([{"type": "tool_use", "id": "toolu_a", "name": "pay", "input": input}]);
    let message = json!({"id": "a", "role": "assistant", "content": call});
    let line = json!({"uuid": "a", "parentUuid": null, "sessionId": "s", "type": "assistant", "timestamp": TIME,
        "version": "2.0.75", "message": message});
    place.write("in.jsonl", jsonl([line]));
    place.write(
        "own.toml",
        "[rules.own]\neach = 'call'\nforbid = 'size(call.arguments) == 6 && call.arguments.limit == 907'",
    );
    let report = shrink(&place, "in.jsonl", "out.jsonl", "turn-ends", &["--anonymize", "--time-limit", "0"]);
    assert_eq!(report["kept_words"], json!([]));
    let arguments = ["shrink", "in.jsonl", "--rules", "own.toml", "--rule", "own", "--anonymize", "-o", "own.jsonl"];
    assert_eq!(place.run(&[&arguments[..], &["--json"]].concat()).exits(0).json()["kept_words"], json!(["907"]));
    for left in ["out.jsonl", "own.jsonl"].map(|name| place.read(name).unwrap()) {
        let private = ["41112222", "5273", ".75", "48151623", "1984", "73.42", "2026-03"];
        assert!(left.contains("2000-01-01T") && private.iter().all(|it| !left.contains(it)), "{left}");
    }
}

#[test]
fn a_line_whose_parent_goes_is_linked_to_its_ancestor() {
    let place = Place::new();
    let line = |id: &str, parent: Value, kind, content: Value| {
        let message = json!({"id": id, "role": kind, "content": content});
        json!({"uuid": id, "parentUuid": parent, "sessionId": "s", "type": kind, "timestamp": TIME, "message": message})
    };
    let lost = json!([{"type": "tool_result", "tool_use_id": "toolu_lost", "content": "4"}]);
    place.write(
        "claude.jsonl",
        jsonl([line("a", Value::Null, "user", json!("Go.")), line("b", json!("a"), "user", lost)]),
    );
    let lost = json!({"role": "toolResult", "toolCallId": "toolu_lost", "content": []});
    let entry = json!({"type": "message", "id": "a", "parentId": null, "timestamp": TIME, "message": lost});
    place.write("pi.jsonl", jsonl([json!({"type": "session", "version": 3, "id": "p", "cwd": "/"}), entry]));
    for (name, agent) in [("claude.jsonl", "claude-code"), ("pi.jsonl", "pi")] {
        bury(&place.project().join(name), 20);
        assert!(records(&shrink(&place, name, agent, "result-has-call", &[])) <= 2);
        let trace = Trace::open(place.project().join(agent)).unwrap();
        assert_eq!((trace.session().agent.as_str(), trace.flaws()), (agent, &[][..]));
    }
}

#[test]
fn a_document_keeps_its_shape_and_its_steps_are_numbered_again() {
    let place = Place::new();
    let call = json!({"tool_call_id": "c", "function_name": "shell", "arguments": {"command": "make && git push"}});
    let step = json!({"source": "agent", "message": "Pushing now.", "tool_calls": [call]});
    let trajectory = json!({"schema_version": "ATIF-v1.6", "agent": {"name": "a", "version": "1"}, "steps": [step]});
    place.write("trajectory.json", trajectory.to_string());
    bury(&place.project().join("trajectory.json"), 20);
    shrink(&place, "trajectory.json", "out.json", "no-push", &[]);
    let left: Value = serde_json::from_str(&place.read("out.json").unwrap()).unwrap();
    assert_eq!(left["steps"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&left["steps"][0]["step_id"], &left["steps"][0]["tool_calls"][0]["arguments"]["command"]),
        (&json!(1), &json!("git push"))
    );

    let items: Vec<_> = (0..30).map(|_| message("user", "Again.")).chain(pushing()).collect();
    place.write(
        "old.json",
        format!(r#"{{"session": {{"id": "o", "timestamp": "{TIME}"}}, "items": {:#}}}"#, json!(items)),
    );
    assert!(records(&shrink(&place, "old.json", "older.json", "no-push", &[])) <= 3);
}

#[test]
fn of_several_files_those_that_matter_stay_also_compressed_or_imported() {
    let place = Place::new();
    rollout(&place, "in/root.jsonl", &[message("user", "Delegate.")]);
    let child = |id: &str| json!({"id": id, "timestamp": TIME, "parent_thread_id": "root", "subagent_history_start_ordinal": 0});
    write_rollout(&place, "in/idle.jsonl", child("idle"), &[]);
    write_rollout(&place, "busy.jsonl", child("busy"), &pushing());
    place.write("in/busy.jsonl.zst", zstd::encode_all(place.read("busy.jsonl").unwrap().as_bytes(), 1).unwrap());
    place.run(&["export", "in", "-o", "in.rollbook"]).exits(0);
    for (input, output) in [("in", "a"), ("in.rollbook", "b")] {
        let report = shrink(&place, input, output, "no-push", &[]);
        assert_eq!((&report["before"]["files"], &report["after"]["files"]), (&json!(3), &json!(1)));
        assert!(place.read(output).unwrap().contains("\"busy\""));
    }
    place.write("threads.toml", "[rules.alone]\neach = 'thread'\nper = 'session'\nat_most = 1\n");
    place
        .run(&["shrink", "in", "--rules", "threads.toml", "--rule", "alone", "-o", "c"])
        .exits(0)
        .stdout_contains("2 records in 2 files");
}

#[test]
fn a_trace_bundle_keeps_only_the_payloads_that_its_events_name() {
    let place = Place::new();
    let mut shard = Vec::new();
    let mut steps = vec![json!({"type": "rollout_started"}), json!({"type": "thread_started"})];
    steps.push(json!({"type": "codex_turn_started"}));
    for (number, first) in ["Geheimprojekt", "Geheimprojekt", "Kundenliste"].into_iter().enumerate() {
        let input: Vec<_> =
            [first, "More Kundenliste.", "And more."][..=number].iter().map(|text| message("user", text)).collect();
        let id = format!("raw_payload:{number}");
        let body = json!({"model": "m", "input": input}).to_string();
        shard.extend(
            [&(id.len() as u16).to_le_bytes()[..], &(body.len() as u64).to_le_bytes(), id.as_bytes(), body.as_bytes()]
                .concat(),
        );
        let request = json!({"raw_payload_id": id, "shard": 1});
        steps.push(
            json!({"type": "inference_started", "inference_call_id": format!("i{number}"), "request_payload": request}),
        );
    }
    let line = |(payload, seq): (Value, u32)| json!({"seq": seq, "wall_time_unix_ms": 1, "rollout_id": "r", "thread_id": "r", "codex_turn_id": "t", "payload": payload});
    place.write("in/trace.jsonl", jsonl(steps.into_iter().zip(1..).map(line)));
    place.write("in/manifest.json", r#"{"payloads_dir": "payloads"}"#);
    place.write("in/payloads/000001.zst", zstd::encode_all(shard.as_slice(), 1).unwrap());
    bury(&place.project().join("in/trace.jsonl"), 10);
    let report = shrink(&place, "in", "out", "prefix-is-stable", &["--anonymize"]);
    assert!(records(&report) <= 5 && report["after"]["files"] == 3 && report["kept_words"] == json!([]), "{report}");
    let left = everything(&place.project().join("out"));
    assert!(
        left.contains("manifest.json")
            && left.matches("\"input\"").count() == 2
            && !left.contains("Geheim")
            && !left.contains("Kunden"),
        "{left}"
    );
}

#[test]
fn a_log_becomes_a_bundle_whose_events_keep_their_numbers() {
    let place = Place::new();
    let steps: String = (0..6).map(|step| format!("run printf 'Kundenliste {step} \\377'\n---\n")).collect();
    place
        .play(&format!("{steps}run echo git push Geheimprojekt\n---\n{steps}say Done."), &["Ship Geheimprojekt."])
        .exits(0);
    let whole = place.trace();
    let report = shrink(&place, "last", "out.rollbook", "no-push", &["--anonymize"]);
    assert!(records(&report) <= 6 && report["kept_words"] == json!(["git", "push"]), "{report}");
    let small = Trace::open(place.project().join("out.rollbook")).unwrap();
    for record in small.records() {
        assert_eq!(record.event.kind(), whole.record(record.seq).unwrap().event.kind());
        let text = json!(small.load(record).unwrap()).to_string();
        assert!(!text.contains("Geheim") && !text.contains("Kunden") && !text.contains("project"), "{text}");
    }
    place.run(&["import", "out.rollbook"]).exits(0);
    place.run(&["export", whole.path().to_str().unwrap(), "--format", "jsonl", "-o", "flat.jsonl"]).exits(0);
    assert!(records(&shrink(&place, "flat.jsonl", "out.jsonl", "no-push", &[])) <= 6);

    // What is left of a request is built on what is left of those before it.
    let command = r#"! "$ROLLBOOK" context "$1" --request 3 --json | grep '"exact":true' | grep -q 'git push'"#;
    place.play("run echo 1\n---\nrun echo git push\n---\nrun echo 3\n---\nsay Done.", &["Go."]).exits(0);
    place.run(&["shrink", "last", "--command", command, "-o", "requests.rollbook"]).exits(0);
    place
        .run(&["context", "requests.rollbook", "--request", "3", "--json"])
        .stdout_contains("git push")
        .neither_stream_contains("echo 1");
}

#[test]
fn a_context_that_keeps_items_by_position_keeps_the_same_ones() {
    let place = Place::new();
    let mut recorder = Recorder::in_memory("my-agent", "my-model").unwrap();
    for turn in 0..12 {
        let turn_id = recorder.start_turn("Go on.").unwrap();
        let request = recorder.start_inference(turn_id).unwrap();
        let calls =
            recorder.finish_inference(request, Answer::new().call(format!("call_{turn}"), "shell", "{}")).unwrap();
        recorder.finish_call(calls[0], CallResult::exited(0, "fine")).unwrap();
        recorder.end_turn(turn_id, Outcome::Completed).unwrap();
    }
    let recorded = recorder.finish().unwrap();
    let mut log = rollbook_core::log::Log::create(&place.project().join("in.log")).unwrap();
    recorded.records().iter().for_each(|record| drop(log.append(None, recorded.load(record).unwrap().event).unwrap()));
    // Each turn has three items, so this starts at the result of the eighth.
    let keep = std::iter::once(23..36).collect();
    log.append(None, build!(Event::ContextReplaced { thread: recorded.session().root().unwrap().id, keep })).unwrap();
    drop(log);
    let report = shrink(&place, "in.log", "out.rollbook", "result-has-call", &[]);
    assert!(records(&report) <= 9 && report["finding"]["message"].as_str().unwrap().contains("call_7"), "{report}");
}

#[test]
fn a_command_judges_by_its_exit_status() {
    let place = Place::new();
    rollout(&place, "in.jsonl", &pushing());
    place.write("judge.sh", "grep -q 東京 \"$1\" && exit 3; exit 4");
    place
        .run(&["shrink", "in.jsonl", "--command", "sh judge.sh", "-o", "out.jsonl"])
        .exits(0)
        .stdout_contains("exit status: 3");
    let left = place.read("out.jsonl").unwrap();
    assert!(left.lines().count() == 3 && left.contains(r#""output":"東京""#), "{left}");
    place.run(&["shrink", "in.jsonl", "--command", "true", "-o", "x"]).exits(2).stderr_contains("no failure to keep");
    place.run(&["shrink", "in.jsonl", "--command", "./absent", "-o", "x"]).exits(2).stderr_contains("cannot run");
}

#[test]
fn a_search_that_is_stopped_still_writes_and_anonymizes() {
    let place = Place::new();
    rollout(&place, "in.jsonl", &pushing());
    let report = shrink(&place, "in.jsonl", "out.jsonl", "no-push", &["--time-limit", "0", "--anonymize"]);
    assert_eq!((&report["finished"], &report["after"]["records"]), (&json!(false), &report["before"]["records"]));
    assert!(!place.read("out.jsonl").unwrap().contains("Geheim"));
}

#[test]
fn what_cannot_be_shrunk_says_why_and_nothing_is_written() {
    let place = Place::new();
    rollout(&place, "in.jsonl", &[result("call_x")]);
    let refused = |input, rule, output, more: &[&str]| {
        place.run(&[&["shrink", input, "--rule", rule, "-o", output], more].concat()).exits(2)
    };
    refused("in.jsonl", "result-has-cal", "out", &[]).stderr_contains("did you mean `result-has-call`");
    refused("in.jsonl", "turn-ends", "out", &[]).stderr_contains("it breaks result-has-call");
    refused("in.jsonl", "result-has-call", "out", &["--finding", "2"]).stderr_contains("has 1 finding");
    refused("in.jsonl", "result-has-call", "in.jsonl", &[]).stderr_contains("will not write in.jsonl");
    refused("in.jsonl", "result-has-call", "absent/out", &[]).stderr_contains("cannot write absent/out");
    place.play("say Done.", &["Go."]).exits(0);
    let mut log = std::fs::read(place.trace().path()).unwrap();
    *log.iter_mut().nth_back(5).unwrap() ^= 1;
    place.write("flipped.log", log);
    refused("flipped.log", "record-is-intact", "out", &[]).stderr_contains("cannot be shrunk");
    assert_eq!(files(&place.project()).len(), 2);
}

#[test]
#[ignore = "needs the corpus"]
fn each_fault_of_the_corpus_shrinks_back_out_of_a_long_session() {
    let faults = corpus().join("faults");
    let mut count = 0;
    for fault in faults.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()) {
        let expected: Value = serde_json::from_slice(&std::fs::read(fault.join("expected.json")).unwrap()).unwrap();
        let Some(rule) = expected["rule"].as_str() else { continue };
        let place = Place::new();
        let input = fault.join("input");
        for file in files(&input) {
            let copy = place.project().join("in").join(file.strip_prefix(&input).unwrap());
            place.write(&copy, std::fs::read(&file).unwrap());
            if file.ends_with(expected["file"].as_str().unwrap()) {
                bury(&copy, 100);
            }
        }
        // The reason is the one that the short input gives, less its counts.
        let reason = |message: &str| message.replace(|c: char| c.is_ascii_digit() || c == ',', "");
        let findings = rollbook_trace::check(&Source::one(&input).unwrap().read().unwrap()).findings;
        let known = findings.iter().find(|finding| finding.rule.as_str() == rule).unwrap();
        for (output, more) in [("plain", &[][..]), ("shared", &["--anonymize"])] {
            let report = shrink(&place, "in", output, rule, more);
            let left = everything(&place.project().join(output));
            println!("{}: {} {}\n{left}", fault.display(), report["after"], report["kept_words"]);
            assert!(report["before"]["records"].as_u64() > Some(400), "{report}");
            assert!(records(&report) <= 12 && report["after"]["bytes"].as_u64() < Some(6_000), "{report}");
            if more.is_empty() && !["turn-succeeds", "item-is-sendable"].contains(&rule) {
                assert_eq!(reason(report["finding"]["message"].as_str().unwrap()), reason(&known.message));
            }
            assert!(
                more.is_empty() || !["orchard", "crates", "ledger"].iter().any(|word| left.contains(word)),
                "{left}"
            );
        }
        count += 1;
    }
    assert!(count >= 25, "only {count} faults");
}
