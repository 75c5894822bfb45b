//! A few bytes that stand for very many.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use rollbook_core::build;
use rollbook_core::log::Log;
use rollbook_core::wire::{Request, Run, Wire};
use rollbook_tests::http;
use rollbook_trace::event::{Event, Owner};
use rollbook_trace::{InferenceId, Payload, Recorder};
use serde_json::json;

use super::{MIB, packed, read_with_each, reframed, rollout, survived, zstd_bomb};
use crate::serving::rig::{Running, chat, says};
use crate::support::Place;

const BLOB: u8 = 2;
const LABEL_BYTES: usize = 40;

fn gzip_bomb(mebibytes: usize) -> Vec<u8> {
    let mut member = GzEncoder::new(Vec::new(), Compression::fast());
    member.write_all(&vec![b' '; MIB]).unwrap();
    member.finish().unwrap().repeat(mebibytes)
}

/// A stream that never ends. After a full flush, a block stands by itself and can be repeated.
fn deflate_bomb(mebibytes: usize) -> Vec<u8> {
    let mut stream = ZlibEncoder::new(Vec::new(), Compression::fast());
    let mut more = || {
        stream.write_all(&vec![b' '; MIB]).and_then(|()| stream.flush()).unwrap();
        std::mem::take(stream.get_mut())
    };
    [more(), more().repeat(mebibytes)].concat()
}

#[test]
fn a_blob_is_unpacked_no_further_than_its_length_and_a_false_length_is_not_believed() {
    const LEN: u32 = 70_000;
    let place = Place::capped(384);
    place.play(&format!("run yes | head -c {LEN}\n---\nsay Done."), &["Go."]).exits(0);
    place.run(&["export", "last", "-o", "s.rollbook"]).exits(0);
    let bundle = std::fs::read(place.project().join("s.rollbook")).unwrap();
    let is_output = |kind, body: &[u8]| kind == BLOB && body[32..LABEL_BYTES] == u64::from(LEN).to_le_bytes();
    let bomb = reframed(&bundle, |kind, body| {
        if is_output(kind, body) {
            body.splice(LABEL_BYTES.., zstd_bomb(b'y', 64 << 10));
        }
    });
    // The label and the events name a length: the most that is allowed, and more than that.
    let claiming = |len: u32| {
        let [old, new] = [LEN, len].map(|len| [&b"\xA3len\xCE"[..], &len.to_be_bytes()].concat());
        reframed(&bundle, |kind, body| {
            if is_output(kind, body) {
                body[32..LABEL_BYTES].copy_from_slice(&u64::from(len).to_le_bytes());
                body.splice(LABEL_BYTES.., packed(b"a frame that does not say its size"));
            } else if let Some(at) = body.windows(old.len()).position(|window| window == old) {
                body[at..][..new.len()].copy_from_slice(&new);
            }
        })
    };
    place.run(&["rm", "last"]).exits(0);
    for forged in [bomb, claiming(1 << 30), claiming(u32::MAX)] {
        place.write("forged.rollbook", forged);
        read_with_each(&place, "forged.rollbook").exits(1).stdout_contains("record-is-intact");
        place.run(&["import", "forged.rollbook"]).exits(2).stderr_contains("hint: ");
    }
}

#[test]
fn a_shared_blob_that_is_a_bomb_is_lost_content() {
    let place = Place::capped(384);
    place.configure("snapshots.enabled = false");
    place.play("run yes | head -c 300000\n---\nsay Done.", &["Go."]).exits(0);
    place.write("bomb", zstd_bomb(b'y', 64 << 10));
    place.shell(r#"for blob in "$ROLLBOOK_HOME"/blobs/*/*; do cp bomb "$blob"; done"#).exits(0);
    read_with_each(&place, "last").exits(1).stdout_contains("does not match its hash");
}

/// A log whose first request has `piece`, and whose later ones each repeat the one before so many times.
fn multiplying(place: &Place, piece: &str, separator: &str, factors: &[u32]) {
    let mut recorder = Recorder::in_memory("agent", "model").unwrap();
    let turn = recorder.start_turn("Go.").unwrap();
    let start = recorder.finish().unwrap();
    let path = place.project().join("runs.log");
    let _ = std::fs::remove_file(&path);
    let mut log = Log::create(&path).unwrap();
    for record in start.records().iter().filter(|record| !matches!(record.event, Event::SessionStopped { .. })) {
        log.append(None, start.load(record).unwrap().event).unwrap();
    }
    let mut request = Request::split(Some(Wire::Responses), &format!(r#"{{"input":[{piece}]}}"#).into(), None);
    request.separator = separator.into();
    request.pieces = vec![Run::New(Payload::from(piece))];
    let mut count = 1_u32;
    for factor in factors.iter().chain(&[1]) {
        let started = build!(Event::InferenceStarted {
            owner: Owner::Turn(turn),
            attempt: 1,
            request: Some(request.clone().into())
        });
        request.base = Some(InferenceId(log.append(None, started).unwrap().seq));
        request.pieces = vec![Run::Copy { start: 0, count }; *factor as usize];
        count = count.saturating_mul(*factor);
    }
}

#[test]
fn copy_runs_cannot_multiply_a_request_past_its_limits() {
    let place = Place::capped(768);
    let message = |bytes| format!(r#"{{"type":"message","role":"user","content":"{}"}}"#, "a".repeat(bytes));
    for (piece, separator, factors, refusal) in [
        (message(MIB), ",".into(), &[64, 64][..], "larger than 1 GiB"),
        (message(1), format!(",{}", " ".repeat(MIB)), &[64, 64], "larger than 1 GiB"),
        (message(1), ",".into(), &[2048, 4096, 4096], "does not fit"),
    ] {
        multiplying(&place, &piece, &separator, factors);
        survived("context", place.run(&["context", "runs.log", "--raw"])).exits(2).stderr_contains(refusal);
    }
    // The log of the first case is the cheapest to read.
    multiplying(&place, &message(MIB), ",", &[64, 64]);
    read_with_each(&place, "runs.log");
    for command in [&["diff", "runs.log", "--requests", "3"][..], &["serve", "runs.log", "--", "true"]] {
        survived(command[0], place.run(command));
    }
}

#[test]
fn a_compressed_file_that_is_no_session_is_given_up_early() {
    let place = Place::capped(384);
    // Each start makes another importer take a closer look.
    let starts = [r#"{"parentUuid":null,"sessionId":"s","uuid":"#, r#"{"type":"session","cwd":"#];
    for (number, start) in starts.iter().enumerate() {
        place.write(format!("logs/{number}.jsonl.zst"), [packed(start.as_bytes()), zstd_bomb(b'x', 64 << 10)].concat());
    }
    survived("check", place.run(&["check", "logs"]))
        .exits(2)
        .stderr_contains("none of its first lines is a JSON record");
}

#[test]
fn a_compressed_rollout_that_unpacks_past_its_limit_is_refused() {
    let place = Place::capped(384);
    place.write("r.jsonl.zst", [packed(rollout().as_bytes()), zstd_bomb(b' ', 1 << 10)].concat());
    for command in [&["check"][..], &["shrink", "--command", "false", "-o", "small"]] {
        let ran = survived(command[0], place.run(&[command, &["r.jsonl.zst"]].concat()));
        ran.exits(2).stderr_contains("unpacks to more than 1000 times its size").stderr_contains("unpack it");
    }
}

#[test]
fn a_request_that_unpacks_past_its_limit_is_refused_by_the_server_and_the_proxy() {
    let place = Place::capped(384);
    let server = Running::script(&place, "say Fine.");
    let proxy = Running::recorder(&place, server.port);
    let bombs = [("zstd", zstd_bomb(b' ', 64 << 10)), ("gzip", gzip_bomb(2048)), ("deflate", deflate_bomb(2048))];
    // Both take requests through one guard, so the proxy gets only the bomb that is quickest to try.
    for (running, (encoding, bomb)) in bombs.iter().map(|bomb| (&server, bomb)).chain([(&proxy, &bombs[0])]) {
        let answer = running.send("POST", "/v1/chat/completions", &[&format!("content-encoding: {encoding}")], bomb);
        assert!(answer.subject() == "413" && answer.text().contains("64 MiB"), "{encoding}: {}", answer.text());
    }
    assert_eq!(proxy.chat(&[says("user", "Go.")]), "Fine.");
}

#[test]
#[ignore = "needs 2 GiB of memory"]
fn a_response_that_unpacks_past_its_limit_is_passed_on_and_not_kept() {
    for (encoding, bomb) in [("zstd", zstd_bomb(b'x', 64 << 10)), ("gzip", gzip_bomb(2048))] {
        let place = Place::capped(1536);
        let sent = bomb.clone();
        let upstream = http::listen(move |_, connection| {
            connection.respond(
                200,
                &["content-type: text/event-stream", &format!("content-encoding: {encoding}")],
                &sent,
            );
        });
        let proxy = Running::recorder(&place, upstream);
        assert!(proxy.post(Wire::Chat, &chat(&[says("user", "Go.")])).body == bomb);
        survived("record", proxy.stop()).exits(0);
        place.run(&["show", "last"]).exits(0).stdout_contains("256 MiB");
    }
}

#[test]
fn a_provider_that_compresses_unasked_is_not_unpacked() {
    let place = Place::capped(384);
    let port = http::listen(|_, connection| connection.respond(200, &["content-encoding: gzip"], &gzip_bomb(512)));
    place.configure(&super::sizes::provider(port, "responses"));
    survived("run", place.run(&["run", "Go."])).exits(1).stderr_contains("before its last event");
}

#[test]
fn a_trace_bundle_gives_up_a_payload_that_is_a_bomb_or_nests_or_jumps_about() {
    let place = Place::capped(768);
    let record = |id: &str, body: &str| {
        [&(id.len() as u16).to_le_bytes()[..], &(body.len() as u64).to_le_bytes(), id.as_bytes(), body.as_bytes()]
            .concat()
    };
    for shard in 1..=4 {
        let records = [record("plain", "{}"), record("around", r#"["",""]"#)].concat();
        place.write(format!("bundle/payloads/{shard}.zst"), packed(&records));
    }
    let endless = [&1_u16.to_le_bytes()[..], &u64::MAX.to_le_bytes(), b"x"].concat();
    place.write("bundle/payloads/5.zst", [packed(&endless), zstd_bomb(0, 64 << 10)].concat());
    let at = |shard: u32| json!({"raw_payload_id": "plain", "shard": shard});
    let deep = (0..20).fold(at(1), |part, _| json!({"raw_payload_id": "around", "shard": 1, "parts": [part]}));
    let requests = [at(5), deep].into_iter().chain((0..80).map(|number| at(1 + number % 4))).zip(0..).map(
        |(body, id)| json!({"type": "inference_started", "inference_call_id": format!("i{id}"), "request_payload": body}),
    );
    let starts = ["thread_started", "codex_turn_started"].map(|kind| json!({"type": kind}));
    let events = starts.into_iter().chain(requests).zip(1..).map(|(payload, seq)| {
        let event = json!({"schema_version": 3, "seq": seq, "wall_time_unix_ms": 1, "rollout_id": "t", "thread_id": "t",
            "codex_turn_id": "u", "payload": payload});
        format!("{event}\n")
    });
    place.write("bundle/trace.jsonl", events.collect::<String>());
    place.write("bundle/manifest.json", r#"{"payloads_dir": "payloads"}"#);
    let check = survived("check", place.run(&["check", "bundle", "--all"]));
    check
        .exits(1)
        .stdout_contains("more than the 256 MiB")
        .stdout_contains("nest more than 8 deep")
        .stdout_contains("more than 16 times");
    survived("shrink", place.run(&["shrink", "bundle", "--command", "true", "-o", "small/"]));
}
