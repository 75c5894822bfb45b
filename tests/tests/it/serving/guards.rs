//! What the server and the proxy both refuse.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rollbook_tests::http::{self, Connection};

use super::rig::{Running, chat, record, says};
use crate::support::Place;

const CHAT: &str = "/v1/chat/completions";

/// Sends what must be refused, and then a request that must not be.
fn try_everything(running: &Running) {
    let good = chat(&[says("user", "Go.")]).to_string().into_bytes();
    let bomb = zstd::encode_all(std::io::Read::take(std::io::repeat(b' '), 65 << 20), 1).unwrap();
    let cases: [(&[&str], &[u8], &str, &str); 12] = [
        (&[], b"{\"messages\": [", "400", "not a JSON object"),
        (&[], b"[]", "400", "not a JSON object"),
        (&[], b"{\"model\": \"\xff\"}", "400", "not UTF-8"),
        (&[], b"{\"messages\": 3}", "400", "no list `messages`"),
        (&["content-encoding: gzip"], &good, "400", "not in the encoding"),
        (&["content-encoding: br"], &good, "415", "gzip, deflate, zstd"),
        (&["content-encoding: zstd"], &bomb, "413", "larger than 64 MiB"),
        (&["origin: https://page.example"], &good, "403", "web pages"),
        (&["origin: http://localhost:3000"], &good, "403", "web pages"),
        (&["sec-fetch-site: cross-site"], &good, "403", "web pages"),
        (&["host: page.example"], &good, "403", "--allow-host"),
        (&["connection: upgrade", "upgrade: websocket"], b"", "426", "use HTTP"),
    ];
    for (headers, body, status, words) in cases {
        let answer = running.send("POST", CHAT, headers, body);
        assert!(answer.subject() == status && answer.text().contains(words), "{headers:?}: {}", answer.text());
    }
    let raw = |bytes: &[u8]| Connection::open(running.port).write(bytes).receive().unwrap().subject().to_owned();
    assert_eq!(
        raw(format!("POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99999999999\r\n\r\n").as_bytes()),
        "413"
    );
    assert_eq!(raw(b"\x16\x03\x01 this is not HTTP\r\n\r\n"), "400");
    Connection::open(running.port).write(&http::request("POST", CHAT, &[], &good)[..80]).hang_up();
    assert_eq!(running.send("POST", CHAT, &["host: localhost:80"], &good).subject(), "200");
}

#[test]
fn bad_requests_and_web_pages_are_refused_and_both_stay_up() {
    let place = Place::new();
    record(&place, "say Fine.", try_everything);
    assert_eq!(place.trace().session().inferences.len(), 1);
    let server = Running::server(&place, &[]);
    try_everything(&server);
    assert_eq!(server.report(&place)["ok"], true);
}

#[test]
fn the_proxy_reaches_only_its_upstream() {
    let strays = Arc::new(AtomicU32::new(0));
    let counted = strays.clone();
    let other = http::listen(move |_, connection| {
        counted.fetch_add(1, Ordering::SeqCst);
        connection.respond(200, &[], b"");
    });
    let upstream = http::listen(move |request, connection| {
        connection.respond(307, &[&format!("location: http://127.0.0.1:{other}/")], request.subject().as_bytes());
    });
    let place = Place::new();
    let base = format!("http://127.0.0.1:{upstream}/api/v2?version=7");
    let proxy = Running::start(&place, &["record", "--upstream", &base, "--allow-host", "Box.internal"]);
    let get = |target: &str, headers: &[&str]| {
        let answer = proxy.send("GET", target, headers, b"");
        format!("{} {}", answer.subject(), if answer.subject() == "307" { answer.text() } else { String::new() })
    };
    assert_eq!(get("/v1/models?a=b", &["host: box.internal:1"]), "307 /api/v2/models?version=7&a=b");
    assert_eq!(get("/v1/models", &["anthropic-version: 1"]), "307 /api/v2/v1/models?version=7");
    assert_eq!(get("/v1/models", &[&format!("host: 127.0.0.1:{other}")]), "307 /api/v2/models?version=7");
    assert_eq!(get(&format!("http://127.0.0.1:{other}/v1/models"), &[]), "403 ");
    assert_eq!(get("/v1/../admin", &[]), "400 ");
    assert_eq!(proxy.send("CONNECT", &format!("127.0.0.1:{other}"), &[], b"").subject(), "403");
    assert_eq!(strays.load(Ordering::SeqCst), 0);
}

#[test]
fn a_busy_port_and_other_bad_arguments_are_named() {
    let place = Place::new();
    let server = Running::script(&place, "say Fine.");
    let port = server.port.to_string();
    let upstream = format!("http://127.0.0.1:{}", server.port);
    for command in [["serve", "--script", "réponses.script"], ["record", "--upstream", &upstream]] {
        let ran = place.run(&[&command[..], &["--listen", &port]].concat());
        ran.exits(2)
            .stderr_contains(&format!("cannot listen on 127.0.0.1:{port}"))
            .stderr_contains("stop the program that has this port");
    }
    place.run(&["record", "--upstream", "localhost:1"]).exits(2).stderr_contains("must start with http://");
    place.run(&["record", "--", "true"]).exits(2).stderr_contains("cannot tell which provider");
    place.run(&["serve"]).exits(2).stderr_contains("<SESSION>");
    place
        .run(&["serve", "--script", "réponses.script", "--report", "no/report.json"])
        .exits(2)
        .stderr_contains("cannot write");
    Running::recorder(&place, server.port).stop().exits(0).stderr_contains("no request arrived");
    assert_eq!(place.home().join("sessions").read_dir().unwrap().count(), 0);
}
