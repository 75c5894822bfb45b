//! `record`: what passes through the proxy, and what reaches the disk.

mod endings;
mod frameworks;
mod gemini;
mod launching;
mod purposes;
mod rebuilding;
mod vendors;
mod yaml;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Barrier, Mutex, mpsc};

use rollbook_core::wire::Wire;
use rollbook_tests::http::{self, Message};
use rollbook_trace::event::{Ending, Event, FailureKind, InferenceStatus, Outcome};
use rollbook_trace::{Store, Trace};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::serving::rig::{Running, chat, route, said, says};
use crate::support::{Place, corpus, wait_until};

const CHAT: &str = "/v1/chat/completions";
const END: &[u8] = b"data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

fn delta(text: &str) -> Vec<u8> {
    format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]})).into_bytes()
}

fn prompt(text: &str) -> Vec<u8> {
    chat(&[says("user", text)]).to_string().into_bytes()
}

fn endings(trace: &Trace) -> Vec<Ending> {
    let ending = |event: &Event| match event {
        Event::InferenceFinished { exchange, .. } => Some(exchange.as_ref()?.ending.clone()),
        _ => None,
    };
    trace.records().iter().filter_map(|record| ending(&record.event)).collect()
}

/// Waits until the session that is being recorded has an event of this kind.
fn wait_for(place: &Place, kind: &str) {
    let has = |trace: Trace| trace.records().iter().any(|record| record.event.kind() == kind);
    wait_until(kind, || Store::new(place.home()).find("last").and_then(|source| source.read()).is_ok_and(has));
}

#[test]
fn a_hundred_streams_pass_on_as_they_arrive_and_none_is_lost_or_mixed() {
    const STREAMS: usize = 100;
    // No stream goes on before every client has had its first chunk.
    let all_began = Arc::new(Barrier::new(2 * STREAMS));
    let barrier = all_began.clone();
    let upstream = http::listen(move |request, connection| {
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        let name = body["messages"][0]["content"].as_str().unwrap();
        connection.start_stream().write_chunk(&delta(name));
        barrier.wait();
        connection.write_chunk(&delta(&format!(" and {name}"))).write_chunk(END).write_chunk(b"");
    });
    let place = Place::new();
    let proxy = Running::recorder(&place, upstream);
    std::thread::scope(|scope| {
        for name in (0..STREAMS).map(|number| number.to_string()) {
            let mut connection = proxy.begin("POST", CHAT, &[], &prompt(&name));
            let all_began = &all_began;
            scope.spawn(move || {
                let head = connection.head().unwrap();
                let body = connection.chunk().unwrap();
                all_began.wait();
                assert_eq!(said(Wire::Chat, &connection.rest(Message { body, ..head })), format!("{name} and {name}"));
            });
        }
    });
    proxy.stop().exits(0).stderr_contains("Recorded 100 requests");
    assert_eq!(place.trace().session().threads.len(), STREAMS);
    let server = Running::server(&place, &[]);
    (0..STREAMS).for_each(|it| assert_eq!(server.chat(&[says("user", &it.to_string())]), format!("{it} and {it}")));
}

#[test]
fn each_way_to_end_is_recorded_as_what_it_was_and_served_so() {
    let (left, upstream_saw) = mpsc::channel();
    let upstream = http::listen(move |request, connection| {
        if request.text().contains("silence") {
            return connection.hang_up();
        }
        connection.start_stream().write_chunk(&delta("Half"));
        if request.text().contains("leave") {
            left.send(connection.head().is_none()).unwrap();
        }
        connection.hang_up();
    });
    let client = |running: &Running| {
        let died = running.send("POST", CHAT, &[], &prompt("die"));
        assert_eq!((died.body, died.is_whole), (delta("Half"), false));
        let unreached = running.send("POST", CHAT, &[], &prompt("silence"));
        assert!(unreached.subject() == "502" && unreached.text().contains("cannot reach"));
        let mut leaving = running.begin("POST", CHAT, &[], &prompt("leave"));
        assert_eq!(leaving.head().and_then(|_| leaving.chunk()), Some(delta("Half")));
    };
    let place = Place::new();
    let proxy = Running::recorder(&place, upstream);
    client(&proxy);
    assert!(upstream_saw.recv().unwrap(), "the upstream is let go of too");
    proxy.stop().exits(0);

    let trace = place.trace();
    assert!(matches!(endings(&trace)[..], [Ending::Broken(_), Ending::Broken(_), Ending::Cancelled]));
    let ends: Vec<_> =
        trace.session().inferences.values().map(|it| (it.status, it.error.as_ref().map(|it| it.kind))).collect();
    let failed = |kind| (InferenceStatus::Failed, Some(kind));
    assert_eq!(
        ends,
        [failed(FailureKind::StreamCut), failed(FailureKind::Network), (InferenceStatus::Cancelled, None)]
    );
    let outcomes: Vec<_> = trace.session().turns.values().map(|turn| turn.outcome).collect();
    assert_eq!(outcomes, [Outcome::Failed, Outcome::Failed, Outcome::Interrupted]);
    let server = Running::server(&place, &[]);
    client(&server);
    assert_eq!(server.report(&place)["ok"], true);
}

#[test]
fn a_client_that_leaves_before_any_answer_is_recorded_so() {
    let place = Place::new();
    let proxy = Running::recorder(&place, http::listen(|_, _| {}));
    let waiting = proxy.begin("POST", CHAT, &[], &prompt("Go."));
    wait_for(&place, "inference_started");
    drop(waiting);
    wait_for(&place, "inference_finished");
    assert_eq!(endings(&place.trace()), [Ending::Cancelled]);
}

#[test]
fn a_killed_recorder_leaves_a_log_that_opens_and_serves() {
    let upstream = http::listen(|_, connection| drop(connection.start_stream().write_chunk(&delta("Half")).head()));
    let place = Place::new();
    let proxy = Running::recorder(&place, upstream);
    let _open = proxy.begin("POST", CHAT, &[], &prompt("Go."));
    wait_for(&place, "bytes_received");
    assert_eq!(proxy.signal(Signal::KILL).status, None);
    place.run(&["show", "last"]).exits(0).stdout_contains("Go.");
    place.run(&["check", "last"]).exits(0);
    let answer = Running::server(&place, &[]).send("POST", CHAT, &[], &prompt("Go."));
    assert_eq!((answer.body, answer.is_whole), (delta("Half"), false));
}

#[test]
fn credentials_reach_the_upstream_and_never_the_disk() {
    let secrets =
        ["bearer-0123456789", "header-0123456789", "cookie-0123456789", "query-0123456789", "given-0123456789"];
    let upstream = http::listen(move |request, connection| {
        let echo = format!("{} {:?}", request.subject(), request.headers);
        assert!(secrets[..4].iter().all(|secret| echo.contains(secret)));
        let (start, rest) = echo.split_at(echo.find("bearer-").unwrap() + 9);
        connection.write(b"HTTP/1.1 401 No\r\nset-cookie: s=given-0123456789\r\nx-request-id: r1\r\ntransfer-encoding: chunked\r\n\r\n");
        connection.write_chunk(start.as_bytes()).write_chunk(rest.as_bytes()).write_chunk(b"");
    });
    let headers =
        ["authorization: Bearer bearer-0123456789", "x-api-key: header-0123456789", "cookie: a=1; s=cookie-0123456789"];
    let client = |running: &Running| {
        [CHAT, "/v1/files"].map(|path| {
            running.send(
                "POST",
                &format!("{path}?key=query-0123456789"),
                &headers,
                &prompt("My key is header-0123456789."),
            )
        })
    };
    let place = Place::new();
    let proxy = Running::recorder(&place, upstream);
    assert!(
        client(&proxy)
            .iter()
            .all(|answer| answer.headers.contains_key("set-cookie") && answer.text().contains(secrets[0]))
    );
    proxy.stop().exits(0);

    let trace = place.trace();
    let stored: String = trace.records().iter().map(|record| json!(trace.load(record).unwrap()).to_string()).collect();
    assert!(stored.contains("Bearer ********") && stored.contains("x-request-id"));
    assert_eq!(secrets.iter().find(|secret| stored.contains(**secret)), None);
    assert!(client(&Running::server(&place, &[])).iter().all(|answer| answer.subject() == "401"));
}

#[test]
fn compressed_bodies_pass_unchanged_and_are_logged_plain() {
    fn pack(encoding: &str, plain: &[u8]) -> Vec<u8> {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        let mut deflate = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
        match encoding {
            "gzip" => gzip.write_all(plain).and_then(|()| gzip.finish()),
            "deflate" => deflate.write_all(plain).and_then(|()| deflate.finish()),
            _ => zstd::encode_all(plain, 1),
        }
        .unwrap()
    }
    let plain = |encoding: &str| [delta(&encoding.repeat(20_000)), END.into()].concat();
    let upstream = http::listen(move |request, connection| {
        let encoding = &request.headers["content-encoding"];
        assert_eq!(
            (&request.body, &request.headers["accept-encoding"]),
            (&pack(encoding, &prompt(encoding)), encoding)
        );
        connection.write(
            format!("HTTP/1.1 200 OK\r\ncontent-encoding: {encoding}\r\ntransfer-encoding: chunked\r\n\r\n").as_bytes(),
        );
        for chunk in pack(encoding, &plain(encoding)).chunks(7).chain([&[][..]]) {
            connection.write_chunk(chunk);
        }
    });
    let post = |running: &Running, encoding: &str| {
        let headers = [format!("content-encoding: {encoding}"), format!("accept-encoding: br, {encoding}")];
        running.send("POST", CHAT, &[&headers[0], &headers[1]], &pack(encoding, &prompt(encoding))).body
    };
    let place = Place::new();
    let encodings = ["gzip", "deflate", "zstd"];
    let proxy = Running::recorder(&place, upstream);
    encodings.iter().for_each(|encoding| assert!(post(&proxy, encoding) == pack(encoding, &plain(encoding))));
    proxy.stop().exits(0);
    assert_eq!(place.run(&["stats", "last", "--json"]).json()["inferences"]["completed"], 3);
    let server = Running::server(&place, &[]);
    encodings.iter().for_each(|encoding| assert!(post(&server, encoding) == plain(encoding)));
}

#[test]
fn other_routes_pass_through_and_are_replayed_as_they_were() {
    let upstream = http::listen(|request, connection| {
        connection.respond(201, &["content-type: image/png"], &[b"\xff\x00", request.start.as_bytes()].concat());
    });
    let client = |running: &Running, boundary: &str, text: &str| {
        let form = [b"--", boundary.as_bytes(), b"\r\n\r\n\xfe\r\n--", boundary.as_bytes(), b"--"].concat();
        let requests = [
            ("GET", "/v1/models", vec![]),
            ("POST", "/v1/files", form),
            ("POST", "/v1/embeddings", json!({"input": text}).to_string().into()),
        ];
        let answers = requests.map(|(method, path, body)| running.send(method, path, &[], &body));
        answers.map(|it| (it.subject().to_owned(), it.headers["content-type"].clone(), it.body))
    };
    let place = Place::new();
    let proxy = Running::recorder(&place, upstream);
    let live = client(&proxy, "b0undary1", "one");
    assert_eq!(live[0].2, b"\xff\x00GET /v1/models HTTP/1.1");
    proxy.stop().exits(0).stderr_contains("3 to other routes");
    place.run(&["show", "last"]).exits(0).stdout_contains("POST /v1/embeddings → 201");

    let server = Running::server(&place, &[]);
    assert_eq!(server.send("GET", "/health", &[], b"").subject(), "404");
    assert_eq!(client(&server, "b0undary2", "one"), live);
    assert_eq!(server.report(&place)["unknown_routes"], json!(["GET /health"]));
    let server = Running::server(&place, &[]);
    assert_eq!(client(&server, "b0undary2", "two")[2].0, "400");
    assert_eq!(server.report(&place)["divergence"]["field"], "POST /v1/embeddings: input");
}

/// Each request file below `folder`, with the status and the file of its response.
fn captures(folder: &Path) -> Vec<(PathBuf, u16, PathBuf)> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let capture = |path: &PathBuf| {
        let stem = path.to_str()?.strip_suffix("request.json")?;
        let response = paths.iter().find(|other| *other != path && other.to_str().unwrap().starts_with(stem)).unwrap();
        let status =
            response.to_str()?.strip_suffix(".json").map_or(200, |name| name[name.len() - 3..].parse().unwrap());
        Some((path.clone(), status, response.clone()))
    };
    paths.iter().flat_map(|path| if path.is_dir() { captures(path) } else { Vec::from_iter(capture(path)) }).collect()
}

#[test]
#[ignore = "needs the corpus in ROLLBOOK_CORPUS"]
fn every_captured_exchange_passes_through_record_and_serve_byte_for_byte() {
    let folder = corpus().join("wire");
    let exchanges: Vec<_> = (captures(&folder).into_iter())
        .map(|(request, status, response)| {
            let name = request.strip_prefix(&folder).unwrap().to_str().unwrap().to_owned();
            let wire = *Wire::ALL.iter().find(|wire| name.contains(wire.as_str())).unwrap();
            (name, wire, std::fs::read(request).unwrap(), status, std::fs::read(response).unwrap())
        })
        .collect();
    assert!(exchanges.len() > 30);
    let script = Mutex::new(exchanges.clone().into_iter());
    let upstream = http::listen(move |asked, connection| {
        let (name, wire, request, status, response) = script.lock().unwrap().next().unwrap();
        assert!(asked.body == request && asked.subject() == route(wire), "{name}");
        connection.write(format!("HTTP/1.1 {status} X\r\ntransfer-encoding: chunked\r\n\r\n").as_bytes());
        for chunk in response.chunks(997).chain([&[][..]]) {
            connection.write_chunk(chunk);
        }
    });
    let client = |running: &Running| {
        for (name, wire, request, status, response) in &exchanges {
            let answer = running.send("POST", &route(*wire), &[], request);
            assert!(answer.body == *response && answer.subject() == status.to_string() && answer.is_whole, "{name}");
        }
    };
    let place = Place::new();
    let proxy = Running::recorder(&place, upstream);
    client(&proxy);
    proxy.stop().exits(0);
    let trace = place.trace();
    for (id, (name, _, request, ..)) in trace.session().inferences.keys().zip(&exchanges) {
        assert!(trace.request_body(*id).unwrap().as_ref() == Some(request), "{name}");
    }
    let server = Running::server(&place, &[]);
    client(&server);
    assert_eq!(server.report(&place)["requests"], exchanges.len());
}
