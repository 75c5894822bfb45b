//! What is made to be shared: no byte of the result holds a secret, and the result is still the same session.

mod defaults;
mod known_keys;
mod replaying;

use rollbook_core::build;
use rollbook_core::log::{Log, MemoryMedium};
use rollbook_core::secret::Finder;
use rollbook_replay::redact::redact;
use rollbook_trace::event::{CallResult, Event, Gap, Outcome};
use rollbook_trace::{Answer, Payload, Recorder, Source, Stats, Trace};
use serde_json::json;

use crate::support::{Place, corpus, unpacked};

/// It is put together here, so that no scanner takes this file for a leak.
fn key() -> String {
    ["ghp", "_Zq7Wm2Kd9Jp4Hv8Rb5Yn3Gf6Lc1Us0XwQ8Vk"].concat()
}

/// Whether any six bytes running of `secret` are in `bytes`.
fn holds_part_of(bytes: &[u8], secret: &str) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let characters: Vec<_> = secret.chars().collect();
    characters.windows(6).any(|part| text.contains(&String::from_iter(part)))
}

/// Redacts `session` into a bundle, which must replay and check as it does.
#[track_caller]
fn redacted(place: &Place, session: &str, options: &[&str]) -> (Trace, Vec<u8>) {
    place.run(&[&["export", session, "-o", "../shared.rollbook"], options].concat()).exits(0);
    place.run(&["replay", "../shared.rollbook"]).exits(0);
    place.run(&["check", "../shared.rollbook"]).exits(0);
    let path = place.root().join("shared.rollbook");
    let trace = Trace::open(&path).unwrap();
    assert!(trace.session().not_recorded.contains(&Gap::Redacted));
    (trace, unpacked(&path))
}

fn kinds(trace: &Trace) -> Vec<&str> {
    trace.records().iter().map(|record| record.event.kind()).collect()
}

/// A stream in which `text` comes a token at a time, as a real model's does.
fn in_small_deltas(stream: &[u8], text: &str) -> Vec<u8> {
    let tokens: Vec<_> = text.as_bytes().chunks(5).map(String::from_utf8_lossy).collect();
    let split = |event: &str| {
        if event.contains(text) && event.contains(r#""delta":"#) {
            tokens.iter().map(|token| event.replace(text, token)).collect()
        } else {
            event.to_owned()
        }
    };
    String::from_utf8_lossy(stream).split_inclusive("\n\n").map(split).collect::<String>().into_bytes()
}

/// The same session, as if `text` had been sent in small deltas, and those had arrived `size` bytes at a time.
fn in_small_chunks(trace: &Trace, text: &str, size: usize) -> Trace {
    let medium = MemoryMedium::default();
    let mut log = Log::new(medium.clone());
    let mut machine = rollbook_machine::Machine::default();
    let mut open = None;
    let mut append = |machine: &mut rollbook_machine::Machine, time, event| {
        let record = log.append(time, event).unwrap();
        machine.apply(&record).unwrap();
        record.seq
    };
    for record in trace.records().iter().filter(|record| !matches!(record.event, Event::SnapshotTaken { .. })) {
        match (machine.next_decision(), trace.load(record).unwrap().event) {
            (Some(decision), _) => {
                open = Some(rollbook_trace::InferenceId(append(&mut machine, record.time, decision)))
            }
            (None, Event::BytesReceived { bytes, .. }) => {
                for chunk in in_small_deltas(bytes.bytes().unwrap(), text).chunks(size) {
                    let bytes = Payload::new(chunk.to_vec());
                    append(&mut machine, record.time, build!(Event::BytesReceived { inference: open.unwrap(), bytes }));
                }
            }
            (None, Event::InferenceFinished { mut response, exchange, .. }) => {
                let inference = open.unwrap();
                response
                    .output
                    .iter_mut()
                    .for_each(|item| item.origin = rollbook_trace::event::Origin::Model(inference));
                append(&mut machine, record.time, build!(Event::InferenceFinished { inference, response, exchange }));
            }
            (None, event) => drop(append(&mut machine, record.time, event)),
        }
    }
    Trace::from_bytes("chunked", medium.contents()).unwrap()
}

#[test]
fn a_planted_secret_is_in_no_byte_of_a_redacted_bundle_on_any_wire() {
    for wire in ["responses", "chat", "messages"] {
        let place = Place::new();
        let key = key();
        place.write(".env", format!("\u{feff}TOKEN={key}\r\nDB_PASSWORD=grüße-9-Qz7k\r\n"));
        place.write("AGENTS.md", format!("Deploy with {key}.\r\n"));
        let script = format!(
            "think The user gave {key}.\nrun cat .env\nrun echo {key} > copy\n---\n\
             say Half of it: {key}\ncut\n---\nhttp 500 Cannot handle {key}\n---\n\
             patch\n  *** Add File: naïve.txt\n  +{key}\n---\nsay The password is grüße-9-Qz7k, and the token {key}."
        );
        let prompt = format!("Use {key}");
        place.play(&script, &["-c", &format!("wire_api={wire}"), &prompt]).exits(0);
        let told = place.run(&["export", "last", "-o", "../plain.rollbook", "--redact"]).exits(0);
        told.stderr_contains("Redacted 2 values")
            .stderr_contains("GitHub token, at event 3")
            .stderr_contains("--keep-secrets")
            .neither_stream_contains(&key[4..]);
        place.run(&["export", "last", "-o", "../plain.rollbook", "--keep-secrets"]).exits(0);
        assert!(holds_part_of(&unpacked(&place.root().join("plain.rollbook")), &key));

        let original = place.trace();
        let (shared, bytes) = redacted(&place, "last", &[]);
        assert!(!holds_part_of(&bytes, &key) && !holds_part_of(&bytes, "grüße-9-Qz7k"), "{wire}");
        assert_eq!(kinds(&shared), kinds(&original));
        assert_eq!(Stats::of(shared.session()), Stats::of(original.session()));
        assert!(!shared.has_workspace_files() && original.has_workspace_files());
        for (old, new) in original.session().calls.values().zip(shared.session().calls.values()) {
            let sizes = |call: &rollbook_trace::Call| (call.input.len(), call.result.as_ref().unwrap().output.len());
            assert_eq!((&old.call_id, sizes(old)), (&new.call_id, sizes(new)));
        }
        let mask = format!("REDACTED1{}", "x".repeat(key.len() - 9));
        let shown = place.run(&["show", "../shared.rollbook", "--full"]).exits(0);
        shown
            .stdout_contains(&format!("Use {mask}"))
            .stdout_contains(&format!("the token {mask}."))
            .stdout_contains("redacted");
        place
            .run(&["export", "../shared.rollbook", "-o", "../again.rollbook"])
            .exits(0)
            .neither_stream_contains("secret");
    }
}

#[test]
fn a_secret_that_is_split_across_deltas_and_across_chunks_is_gone_too() {
    for wire in ["responses", "chat", "messages"] {
        let place = Place::new();
        let key = key();
        let text = format!("It is {key}, I think.");
        place.play(&format!("say {text}"), &["-c", &format!("wire_api={wire}"), "Guess."]).exits(0);
        let chunked = in_small_chunks(&place.trace(), &text, 7);
        rollbook_tests::simulation::sound(&chunked).unwrap();
        let body = |trace: &Trace| -> Vec<u8> {
            let chunks = trace.records().iter().filter_map(|record| match &record.event {
                Event::BytesReceived { bytes, .. } => Some(trace.read(bytes).unwrap()),
                _ => None,
            });
            chunks.flatten().collect()
        };
        let sent = String::from_utf8(body(&chunked)).unwrap();
        // The fifth delta and the next have these bytes of the key.
        let fragments = [&key[14..19], &key[19..24]].map(|fragment| format!("\"{fragment}\""));
        assert!(fragments.iter().all(|fragment| sent.contains(fragment)), "{sent}");
        // Only the Responses API ever sends the whole text.
        assert_eq!(sent.contains(&key), wire == "responses");

        chunked.export_bundle(place.project().join("chunked.rollbook")).unwrap();
        let (shared, bytes) = redacted(&place, "chunked.rollbook", &[]);
        assert!(!holds_part_of(&bytes, &key) && !holds_part_of(&body(&shared), &key), "{wire}");
        let masked = String::from_utf8(body(&shared)).unwrap();
        assert!(fragments.iter().all(|fragment| !masked.contains(fragment)), "{masked}");
        let said = &shared.session().inferences.values().next().unwrap().output[0].json;
        assert_eq!(shared.content(said).text, format!("It is REDACTED1{}, I think.", "x".repeat(key.len() - 9)));
        assert_eq!((body(&shared).len(), kinds(&shared)), (sent.len(), kinds(&chunked)));
    }
}

#[test]
fn what_the_machine_made_of_a_secret_goes_with_it() {
    let place = Place::new();
    let key = key();
    place.write("key", &key);
    // The model is shown the first 20 bytes of the output, which end inside the key.
    let script = "call exec_command {\"cmd\": \"printf 'start: '; cat key; seq 500\", \"max_output_tokens\": 10}\n---\n\
        cell const { output } = await tools.exec_command({cmd: 'cat key'}); text([...output].reverse().join(''));\n---\n\
        say Done.";
    place.play(script, &["-c", "features.code_mode=true", "Go."]).exits(0);
    let reversed: String = key.chars().rev().collect();
    place
        .run(&["context", "last", "--request", "3", "--json"])
        .stdout_contains(&format!("{}…", &key[..13]))
        .stdout_contains(&reversed);
    let (_, bytes) = redacted(&place, "last", &[]);
    assert!(!holds_part_of(&bytes, &key) && !holds_part_of(&bytes, &reversed));
}

#[test]
fn hooks_sub_agents_and_forks_are_redacted_with_the_rest() {
    let place = Place::new();
    let key = key();
    place.configure(&format!("[[hooks.PreToolUse]]\ncommand = 'echo {key} >&2'\n"));
    let script = format!(
        "call spawn_agent {{\"message\": \"Try {key}\"}}\n---\nsay It is {key}\n---\nsay So {key}\n---\nsay {key} works."
    );
    place.play(&script, &["Delegate."]).exits(0);
    place.play(&format!("run echo {key}\n---\nsay Again."), &["fork", "--last"]).exits(0);
    let (shared, bytes) = redacted(&place, "last", &[]);
    assert!(!holds_part_of(&bytes, &key));
    let session = shared.session();
    let original = place.trace();
    assert_eq!((session.threads.len(), session.hooks.is_empty()), (2, false));
    assert_eq!((&session.id, &session.forked_from), (&original.session().id, &original.session().forked_from));
}

#[test]
fn own_patterns_reach_text_and_paths_but_no_protocol_id_or_word() {
    let place = Place::new();
    let script = "run echo ticket ACME-20417 for call_1 > note; cat note\n---\nsay I completed the message for Zoë.";
    place.play(script, &["Ask Zoë."]).exits(0);
    let root = place.root().to_str().unwrap().to_owned();
    place.write(
        "../patterns",
        format!("\u{feff}# people\r\nZoë\r\n\r\n{root}\r\ncall_\\d+|^(completed|message|user)$\r\n"),
    );
    let options = ["--redact-pattern", r"ACME-(?<secret>\d+)", "--redact-patterns", "../patterns"];
    let (shared, bytes) = redacted(&place, "last", &options);
    let text = String::from_utf8_lossy(&bytes);
    assert!(["Zoë", "ACME-20417", "for call_1", &root].iter().all(|gone| !text.contains(gone)));
    assert!(text.contains("ticket ACME-9"));
    let session = shared.session();
    assert_eq!(
        (session.calls.values().next().unwrap().call_id.as_str(), session.outcome()),
        ("call_1", Outcome::Completed)
    );
    assert_eq!(session.id, place.trace().session().id);
}

#[test]
fn a_pattern_that_would_change_a_decision_writes_nothing() {
    let place = Place::new();
    place.play("run whoami\n---\nsay Done.", &["-a", "untrusted", "Go."]).exits(0);
    // A command that only reads needs no approval. Masked, it is no longer known to be one.
    let export = |format| place.run(&["export", "last", "-o", "out", "--format", format, "--redact-pattern", "whoami"]);
    export("bundle")
        .exits(2)
        .stderr_contains("is call_started, and would be approval_requested")
        .stderr_contains("--format jsonl");
    assert_eq!(place.read("out"), None);
    export("jsonl").exits(0);
    assert!(!place.read("out").unwrap().contains("whoami"));
}

#[test]
fn bad_options_are_refused_without_repeating_the_pattern() {
    let place = Place::new();
    place.play("say Hello.", &["Hi."]).exits(0);
    place.write("patterns", "fine\nhunter(2");
    let export = |options: &[&str]| place.run(&[&["export", "last", "-o", "out"], options].concat());
    export(&["--redact-patterns", "patterns"])
        .exits(2)
        .stderr_contains("patterns:2")
        .stderr_contains("unclosed group")
        .neither_stream_contains("hunter");
    export(&["--redact-patterns", "absent"]).exits(2).stderr_contains("absent");
    export(&["--redact", "--keep-secrets"]).exits(2).stderr_contains("cannot be used with");
    assert_eq!(place.read("out"), None);
}

#[test]
fn text_formats_are_redacted_too() {
    let place = Place::new();
    let key = key();
    place.play(&format!("run printf '\\377 %s' {key}\n---\nsay Saw {key}."), &["Go."]).exits(0);
    for format in ["jsonl", "atif"] {
        let export = |more: &[&str]| place.run(&[&["export", "last", "--format", format, "-o", "-"], more].concat());
        assert!(export(&["--keep-secrets"]).exits(0).stdout.contains(&key));
        let shared = export(&[]).exits(0).stderr_contains("Redacted 1 value").stdout_contains("REDACTED1").stdout;
        assert!(!holds_part_of(shared.as_bytes(), &key), "{format}");
    }
    // A row has output that is not UTF-8 in base64, where no pattern sees it.
    place.run(&["export", "last", "--format", "jsonl", "-o", "rows.jsonl", "--keep-secrets"]).exits(0);
    let (shared, _) = redacted(&place, "rows.jsonl", &[]);
    let output = &shared.session().calls.values().next().unwrap().result.as_ref().unwrap().output;
    assert!(shared.read(output).unwrap().starts_with(b"\xff REDACTED1"));
}

#[test]
fn another_agents_file_stays_in_its_format_line_for_line() {
    let place = Place::new();
    let key = key();
    let line = |kind: &str, payload| json!({"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload});
    let arguments = json!({"cmd": "login", "password": "opensesame"}).to_string();
    let lines = [
        line(
            "session_meta",
            json!({"id": "abc", "cwd": "/", "cli_version": "0.150.1", "git": {"url": "https://me:s3cr3tpw@host/r"}}),
        ),
        line(
            "response_item",
            json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Log in."}]}),
        ),
        line(
            "response_item",
            json!({"type": "function_call", "call_id": "c1", "name": "shell", "arguments": arguments}),
        ),
        line(
            "response_item",
            json!({"type": "function_call_output", "call_id": "c1", "output": format!("one\n{key}\n")}),
        ),
    ];
    let rollout: String = lines.iter().map(|line| format!("{line}\r\n")).collect();
    place.write("rollout-é.jsonl", format!("\u{feff}{rollout}"));
    place.write("idle/rollout.jsonl.zst", zstd::encode_all(rollout.as_bytes(), 0).unwrap());
    place
        .run(&["export", "rollout-é.jsonl", "-o", "../plain.rollbook"])
        .exits(0)
        .stderr_contains("GitHub token, at line 4");

    let (shared, bytes) = redacted(&place, "rollout-é.jsonl", &[]);
    assert!([&key, "opensesame", "s3cr3tpw"].iter().all(|secret| !holds_part_of(&bytes, secret)));
    assert_eq!(shared.session().agent, "codex");
    place.run(&["import", "../shared.rollbook"]).exits(0);
    assert!(place.trace().session().not_recorded.contains(&Gap::Redacted));

    place.run(&["export", "idle", "--format", "original", "-o", "out.zst"]).exits(0);
    let masked = zstd::decode_all(&std::fs::read(place.project().join("out.zst")).unwrap()[..]).unwrap();
    assert!(masked.len() == rollout.len() && !holds_part_of(&masked, &key));
}

#[test]
fn a_recorders_session_is_masked_event_by_event() {
    let mut recorder = Recorder::in_memory("my-agent", "my-model").unwrap();
    let turn = recorder.start_turn(&format!("Is {} valid?", key())).unwrap();
    let request = recorder.start_inference(turn).unwrap();
    let calls = recorder.finish_inference(request, Answer::new().call("c1", "shell", r#"{"cmd": "env"}"#)).unwrap();
    recorder.finish_call(calls[0], CallResult::exited(0, key().as_str())).unwrap();
    recorder.end_turn(turn, Outcome::Completed).unwrap();
    let original = recorder.finish().unwrap();

    let shared = redact(&original, &Finder::default()).unwrap();
    let mut rows = Vec::new();
    shared.trace.export_jsonl(&mut rows).unwrap();
    assert!(shared.secrets.len() == 1 && !holds_part_of(&rows, &key()));
    assert_eq!(kinds(&shared.trace), kinds(&original));
}

#[test]
#[ignore = "needs the corpus, at ROLLBOOK_CORPUS"]
fn every_real_session_keeps_its_counts_when_its_commonest_words_are_redacted() {
    let corpus = corpus();
    let finder = Finder::default().with_pattern(r"\b(?:test|stats|python3?|call_\d+)\b").unwrap();
    let sources = Source::find(&[corpus.join("codex/0.177.3"), corpus.join("public")]).unwrap().0;
    let mut masked = 0;
    let mut failures = Vec::new();
    for source in sources.iter().filter(|source| source.bytes() < 400_000) {
        let original = source.read().unwrap();
        match redact(&original, &finder) {
            Ok(shared) => {
                let counts = |trace: &Trace| Stats::of(trace.session());
                let old = counts(&original);
                let new = counts(&shared.trace);
                assert_eq!((old.tokens, old.turns, old.tools), (new.tokens, new.turns, new.tools), "{original:?}");
                assert_eq!(shared.trace.files().len(), original.files().len(), "{original:?}");
                masked += usize::from(!shared.secrets.is_empty());
            }
            Err(error) => failures.push(format!("{original:?}: {error}")),
        }
    }
    assert!(masked > 0 && failures.is_empty(), "{failures:#?}");
}

#[test]
fn no_hash_is_left_against_which_a_files_content_could_be_guessed() {
    let place = Place::new();
    place.play(&format!("run echo {} > note\n---\nsay Done.", key()), &["Go."]).exits(0);
    let hashes = |trace: &Trace| {
        let changes = trace.snapshots().flat_map(|(_, snapshot)| &snapshot.changes);
        Vec::from_iter(changes.map(|change| change.hash.is_some()))
    };
    assert_eq!(hashes(&place.trace()), [true]);
    assert_eq!(hashes(&redacted(&place, "last", &[]).0), [false]);
}

#[test]
fn live_output_that_stops_inside_a_secret_keeps_no_part_of_it() {
    use rollbook_runtime::driver::Report;
    use rollbook_tests::Stepper;

    let mut session = Stepper::start(&Stepper::setup(rollbook_runtime::Settings::for_model("m")), "Go.");
    session.reply("run cat settings");
    let call = session.running()[0];
    // So much is logged at once. The part of the password is too short to be known by itself.
    let live = format!("{}\npostgres://app:Zq7W", " ".repeat(64 << 10));
    session.driver.report(Report::Output { call, bytes: live.clone().into() }).unwrap();
    session.finish(0, &format!("{live}m2Kd9Jp4@db/shop\n"));
    session.reply("say Done.");
    let live_ends_with_part = |trace: &Trace| {
        let chunk = trace.records().iter().find_map(|record| match &record.event {
            Event::OutputReceived { bytes, .. } => Some(trace.text(bytes)),
            _ => None,
        });
        chunk.unwrap().ends_with("Zq7W")
    };
    let original = session.trace();
    assert!(live_ends_with_part(&original));
    assert!(!live_ends_with_part(&redact(&original, &Finder::default()).unwrap().trace));
}
