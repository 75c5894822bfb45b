//! Real HTTP: each wire's route and credentials, faults of the connection, and keys that must go nowhere else.

use rollbook_trace::event::{Event, FailureKind};
use serde_json::{Value, json};

use crate::support::{Place, Seen, Server, wait_until};

const KEY: &str = "sk-test-0123456789abcdef";
const PNG: &[u8] = b"\x89PNG\r\n\x1a\nIHDR IDAT IEND";

fn with_key(name: &str) -> Place {
    let mut place = Place::new();
    place.env.push((name.into(), KEY.into()));
    place
}

#[test]
fn a_key_in_the_environment_and_a_model_choose_a_built_in_provider() {
    for (provider, variable, path, header) in [
        ("openai", "OPENAI_API_KEY", "/v1/responses", Some(("authorization", format!("Bearer {KEY}")))),
        ("anthropic", "ANTHROPIC_API_KEY", "/v1/messages", Some(("x-api-key", KEY.to_owned()))),
        ("ollama", "UNRELATED", "/v1/chat/completions", None),
    ] {
        let place = with_key(variable);
        let server = Server::new(&["think Hm.\npatch *** Add File: a\n  +b", "say Done."]);
        // Only the address is changed, so that the test calls nobody.
        let url = format!("model_providers.{provider}.base_url={}", server.url());
        let arguments = ["run", "--model", "any-model", "-c", &url, "Go.", "--oss"];
        place.run(&arguments[..if header.is_some() { 6 } else { 7 }]).exits(0);
        let Seen { path: asked, headers, .. } = &server.seen()[1];
        assert_eq!((asked.as_str(), place.read("a").unwrap().as_str()), (path, "b\n"));
        let sent: Vec<_> = headers
            .iter()
            .filter(|(_, value)| value.contains(KEY))
            .map(|(name, value)| (name.as_str(), value.clone()))
            .collect();
        assert_eq!(sent, Vec::from_iter(header));
        assert_eq!(headers.contains_key("anthropic-version"), provider == "anthropic");
        place.verified();
    }
}

#[test]
fn images_and_an_output_schema_reach_the_model_on_each_wire() {
    for wire in ["responses", "chat", "messages"] {
        let place = Place::new();
        let server = Server::new(&[r#"call view_image {"path": "a.png"}"#, r#"say {"colour": "red"}"#]);
        place.configure(&server.config(wire));
        place.write("a.png", PNG);
        place.write("schema.json", r#"{"type": "object", "properties": {"colour": {"type": "string"}}}"#);
        let ran = place.run(&["run", "-i", "a.png", "--output-schema", "schema.json", "Colour?"]).exits(0);
        assert_eq!(ran.json(), json!({"colour": "red"}));
        let images: Vec<_> = server.seen().iter().map(|seen| seen.body.matches("iVBORw0KGg").count()).collect();
        assert!(images == [1, 2] && server.seen()[0].body.contains(r#""colour""#), "{wire}");
        place.verified();
        place
            .run(&["run", "-i", "schema.json", "Colour?"])
            .exits(2)
            .stderr_contains("not a PNG, JPEG, GIF or WebP image");
        place.write("cut.png", &PNG[..12]);
        place.run(&["run", "-i", "cut.png", "Colour?"]).exits(2).stderr_contains("is cut short");
    }
}

#[test]
fn a_silent_stream_times_out_and_rate_limit_state_is_logged() {
    let limits = "say Done.\nheader x-ratelimit-remaining-tokens 1234\nheader set-cookie private";
    let place = Place::new();
    let server = Server::answering(move |seen| if seen.number == 1 { "say Half\nstall" } else { limits }.into());
    place.configure(&(server.config("responses") + "stream_idle_timeout_ms = 500"));
    assert_eq!(
        place.run(&["run", "Go."]).exits(0).stderr_contains("provider timed out; trying again").stdout,
        "Done.\n"
    );
    let trace = place.verified();
    let exchanges = trace.records().iter().filter_map(|it| {
        if let Event::InferenceFinished { exchange, .. } = &it.event { exchange.as_ref() } else { None }
    });
    assert_eq!(json!(exchanges.last().unwrap().headers), json!({"x-ratelimit-remaining-tokens": "1234"}));
}

#[test]
fn a_provider_that_cannot_be_reached_fails_the_turn_after_its_retries() {
    // It accepts each connection and closes it at once.
    let place = Place::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let url = format!("openai_base_url=http://user:hunter2-hunter2@{address}/v1");
    let mut command = place.command(&["run", "-m", "m", "-c", &url, "-c", "request_max_retries=1", "Go."]);
    crate::support::Ran::from(command.env("CODEX_API_KEY", KEY).output().unwrap())
        .exits(1)
        .stderr_contains(&format!("cannot reach http://{address}"))
        .neither_stream_contains("hunter2");
    let kinds: Vec<_> =
        place.verified().session().inferences.values().map(|it| it.error.as_ref().unwrap().kind).collect();
    assert_eq!(kinds, [FailureKind::Network; 2]);
}

#[test]
fn a_key_reaches_no_log_child_or_message() {
    let mut place = with_key("MY_KEY");
    place.env.extend([
        ("COPY".into(), format!("Bearer {KEY}")),
        ("ANTHROPIC_API_KEY".into(), "another-secret-key".into()),
        ("PLAIN".into(), "kept".into()),
    ]);
    // The command prints the key in two writes, and goes on long enough for its output to be logged live.
    let leak = "run env > seen; head -c 9 .env; sleep 0.7; tail -c +10 .env; sleep 0.7";
    let server =
        Server::new(&[leak, &format!("http 401 invalid_api_key Incorrect API key provided: {KEY} in-the-query.")]);
    place.configure(&(server.config("responses") + "env_key = 'MY_KEY'\nquery_params.key = 'in-the-query'"));
    place.write(".env", KEY);
    place.write("AGENTS.md", format!("The key is {KEY}."));
    place
        .run(&["run", "--log", "trace", &format!("Try {KEY}.")])
        .exits(1)
        .stderr_contains("Incorrect API key provided: ****")
        .stderr_contains("appending")
        .neither_stream_contains("in-the-query")
        .neither_stream_contains(KEY);

    let environment = place.read("seen").unwrap();
    assert!(
        environment.contains("PLAIN=kept") && !environment.contains(KEY) && !environment.contains("another-secret"),
        "{environment}"
    );
    assert!(server.seen().iter().all(|seen| seen.headers["authorization"].contains(KEY) && !seen.body.contains(KEY)));
    place.verified();
    let events = place
        .run(&["show", "last", "--json", "--full"])
        .stdout_contains("output_received")
        .neither_stream_contains(&KEY[..9])
        .neither_stream_contains(&KEY[9..])
        .json();
    assert!(
        events["events"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it: &Value| it["event"]["call_finished"]["result"]["output"] == "*".repeat(KEY.len()))
    );
}

#[test]
#[ignore = "needs openssl and python3"]
fn https_works_with_a_trusted_certificate_and_only_then() {
    const TERMINATOR: &str = "
import socket, ssl, sys, threading
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('cert.pem', 'key.pem')
listener = socket.create_server(('127.0.0.1', 0))
open('port', 'w').write(f'{listener.getsockname()[1]}\\n')
def pump(source, sink):
    while data := source.recv(65536): sink.sendall(data)
while True:
    try: client = context.wrap_socket(listener.accept()[0], server_side=True)
    except OSError: continue
    upstream = socket.create_connection(('127.0.0.1', int(sys.argv[1])))
    for pair in (client, upstream), (upstream, client): threading.Thread(target=pump, args=pair).start()
";
    let mut place = with_key("OPENAI_API_KEY");
    let server = Server::new(&["say Over TLS."]);
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    for name in ["other", "cert"] {
        place.shell(&format!("openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out {name}.pem -subj /CN={name} {extensions}")).exits(0);
    }
    let mut terminator = place.program("python3").args(["-c", TERMINATOR, &server.port.to_string()]).spawn().unwrap();
    wait_until("the port is known", || place.read("port").is_some_and(|port| port.ends_with('\n')));
    let url = format!("openai_base_url=https://127.0.0.1:{}/v1", place.read("port").unwrap().trim());
    let [refused, accepted] = ["other.pem", "cert.pem"].map(|trusted| {
        place.env.push(("SSL_CERT_FILE".into(), trusted.into()));
        place.run(&["run", "-m", "m", "-c", &url, "-c", "request_max_retries=0", "Go."])
    });
    terminator.kill().unwrap();
    terminator.wait().unwrap();
    refused.exits(1).stderr_contains("certificate");
    assert_eq!((accepted.exits(0).stdout.as_str(), server.seen().len()), ("Over TLS.\n", 1));
}
