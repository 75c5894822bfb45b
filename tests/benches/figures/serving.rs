//! What `record` adds and how fast `serve` answers, on loopback.
//!
//! It needs `node`, and in `AIMOCK` the path of `dist/cli.js` of npm `@copilotkit/aimock`. `CONVERSATIONS` sets how often
//! the conversation is played in each round. It fails if a target in `docs/reference/performance.md` is missed.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, ExitCode, Stdio};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use rollbook_core::wire::{Decoder, Wire};
use rollbook_tests::http::{self, Connection, Message};
use rollbook_trace::event::Ending;
use rollbook_trace::{Content, Store};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::support::{ROLLBOOK, command_in, median};

const MAX_ADDED_MS: f64 = 2.0;
const MIN_SPEEDUP: f64 = 2.0;
const SAMPLES: usize = 301;
const STREAMS: usize = 100;
const CHUNKS: usize = 200;
const STEPS: usize = 10;
const CLIENTS: usize = 4;
const ROUNDS: usize = 5;
const END: &[u8] = b"data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

pub(crate) fn run() -> ExitCode {
    let Some(aimock) = std::env::var_os("AIMOCK").and_then(|path| std::fs::canonicalize(path).ok()) else {
        eprintln!("Set AIMOCK to the absolute path of node_modules/@copilotkit/aimock/dist/cli.js.");
        return ExitCode::FAILURE;
    };
    let conversations = std::env::var("CONVERSATIONS").map_or(200, |count| count.parse().expect("a number"));
    let holds = [first_byte(), streams(), throughput(&aimock, conversations)];
    if holds.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

struct Process {
    child: Child,
    port: u16,
}

impl Process {
    fn rollbook(folder: &Path, arguments: &[&str]) -> Self {
        let mut command = command_in(folder, ROLLBOOK);
        let mut child = command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("rollbook");
        let mut url = String::new();
        BufReader::new(child.stdout.as_mut().expect("a pipe")).read_line(&mut url).expect("a line");
        let port = url.trim_end().trim_end_matches("/v1").rsplit(':').next().and_then(|port| port.parse().ok());
        Self { child, port: port.expect("a URL") }
    }

    fn recorder(folder: &Path, upstream: u16) -> Self {
        Self::rollbook(folder, &["record", "--upstream", &format!("http://127.0.0.1:{upstream}/v1")])
    }

    fn aimock(folder: &Path, script: &Path) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a port").port();
        let mut command = command_in(folder, "node");
        command.arg(script).args(["-h", "127.0.0.1", "-p", &port.to_string(), "-f", "fixtures.json"]);
        let mut child = command.args(["--log-level", "silent"]).spawn().expect("node");
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(child.try_wait().expect("a child").is_none(), "aimock has exited");
            std::thread::sleep(Duration::from_millis(20));
        }
        Self { child, port }
    }

    /// Says whether it exited with 0.
    fn stop(mut self) -> bool {
        rustix::process::kill_process(Pid::from_child(&self.child), Signal::TERM).expect("a process");
        self.child.wait().expect("a child").success()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn post(body: &Value) -> Vec<u8> {
    http::request("POST", "/v1/chat/completions", &["content-type: application/json"], body.to_string().as_bytes())
}

fn delta(text: &str) -> Vec<u8> {
    format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]})).into_bytes()
}

/// About `bytes` of text that looks like code.
fn code(rng: &mut fastrand::Rng, bytes: usize) -> String {
    (0..bytes / 32).map(|_| format!("let v{:08x} = load(\"{:06x}\");\n", rng.u32(..), rng.u32(..1 << 24))).collect()
}

fn first_byte() -> bool {
    let upstream = http::listen(|_, connection| {
        connection.start_stream().write_chunk(&delta("Yes.")).write_chunk(END).write_chunk(b"");
    });
    let folder = tempfile::tempdir().expect("a folder");
    let proxy = Process::recorder(folder.path(), upstream);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut routes = [upstream, proxy.port].map(|port| (Connection::open(port), Vec::new()));
    for _ in 0..SAMPLES {
        // Nothing repeats, so the recorder has all of each request to store.
        let messages: Vec<_> = (0..23).map(|_| json!({"role": "user", "content": code(&mut rng, 4096)})).collect();
        let request = post(&json!({"model": "m", "stream": true, "messages": messages}));
        assert!(request.len() >= 100_000, "{} bytes", request.len());
        for (connection, times) in &mut routes {
            // A model takes a while over each request, so the recorder is at rest when the next one comes.
            std::thread::sleep(Duration::from_millis(20));
            let started = Instant::now();
            let head = connection.write(&request).head().expect("an answer");
            let _ = connection.chunk().expect("a chunk");
            times.push(started.elapsed().as_secs_f64() * 1e3);
            assert!(connection.rest(head).is_whole);
        }
    }
    assert!(proxy.stop());
    let [direct, recorded] = routes.map(|(_, times)| median(times));
    println!("First byte of a 100 KB request, the median of {SAMPLES}");
    println!(
        "  direct {direct:.2} ms, recorded {recorded:.2} ms: {:.2} ms added (at most {MAX_ADDED_MS})",
        recorded - direct
    );
    recorded - direct < MAX_ADDED_MS
}

/// The texts and the calls' names in a streamed answer that completed.
fn said(answer: &Message) -> Option<String> {
    let mut decoder = Decoder::new(Wire::Chat, Default::default(), answer.subject().parse().ok());
    decoder.push(&answer.body, &mut |_| {});
    let response = Some(decoder.finish(&Ending::Closed)).filter(|response| response.error.is_none())?;
    let items = response.output.iter().filter_map(|item| item.json.bytes()).map(|json| Content::parse(json));
    Some(items.map(|item| item.call.map_or(item.text, |call| call.name)).collect())
}

fn streams() -> bool {
    let words = |name: &str| (0..CHUNKS).map(|number| format!("{name}.{number} ")).collect::<Vec<_>>();
    let all_open = Arc::new(Barrier::new(STREAMS));
    let upstream = http::listen(move |request, connection| {
        let request: Value = serde_json::from_slice(&request.body).expect("JSON");
        connection.start_stream();
        all_open.wait();
        for word in words(request["messages"][0]["content"].as_str().expect("a name")) {
            connection.write_chunk(&delta(&word));
            std::thread::sleep(Duration::from_millis(5));
        }
        connection.write_chunk(END).write_chunk(b"");
    });
    let folder = tempfile::tempdir().expect("a folder");
    let proxy = Process::recorder(folder.path(), upstream);
    let ask = |name: String| {
        let request = post(&json!({"model": "m", "stream": true, "messages": [{"role": "user", "content": name}]}));
        Connection::open(proxy.port).write(&request).receive().as_ref().and_then(said) == Some(words(&name).concat())
    };
    let received = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..STREAMS).map(|number| scope.spawn(move || ask(number.to_string()))).collect();
        clients.into_iter().filter_map(|client| client.join().ok()).filter(|is_right| *is_right).count()
    });
    assert!(proxy.stop());
    let trace =
        Store::new(folder.path().join("home")).find("last").and_then(|source| source.read()).expect("a session");
    let logged = trace.session().threads.values().filter(|thread| {
        let texts: Vec<_> = thread.items.iter().map(|entry| trace.content(&entry.item.json).text).collect();
        matches!(texts.as_slice(), [name, answer] if *answer == words(name).concat())
    });
    let logged = logged.count();
    println!(
        "{STREAMS} streams at once, of {CHUNKS} chunks each\n  {received} arrived whole and unmixed, {logged} were logged so"
    );
    (received, logged) == (STREAMS, STREAMS)
}

/// The requests of an agent that reads a file at each step, each with what it must be told, and aimock's fixtures.
fn conversation() -> (Vec<(Vec<u8>, String)>, Value) {
    let mut rng = fastrand::Rng::with_seed(2);
    let tools = json!([{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]);
    let mut messages = vec![
        json!({"role": "system", "content": code(&mut rng, 2048)}),
        json!({"role": "user", "content": "Read all."}),
    ];
    let mut requests = Vec::new();
    let mut fixtures = Vec::new();
    let mut matched = json!({"userMessage": "Read all."});
    let answer = "Every module loads its values in the same way. ".repeat(8);
    for step in 1..=STEPS {
        let id = format!("call_{step}");
        let arguments = json!({"path": format!("src/module_{step}.rs")}).to_string();
        let (response, told) = match step {
            STEPS => (json!({"content": answer}), answer.clone()),
            _ => (json!({"toolCalls": [{"id": id, "name": "read", "arguments": arguments}]}), "read".into()),
        };
        requests.push((post(&json!({"model": "m", "stream": true, "tools": tools, "messages": messages})), told));
        // The first fixture that matches is taken, and the prompt is in every request.
        fixtures.insert(
            0,
            json!({"match": std::mem::replace(&mut matched, json!({"toolCallId": id})), "response": response}),
        );
        let call = json!({"id": id, "type": "function", "function": {"name": "read", "arguments": arguments}});
        messages.push(json!({"role": "assistant", "tool_calls": [call]}));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": code(&mut rng, 2048)}));
    }
    (requests, json!({"fixtures": fixtures}))
}

/// Plays the conversation that often in all, and gives the requests a second. The answers are checked afterwards.
fn play(port: u16, requests: &[(Vec<u8>, String)], conversations: usize) -> f64 {
    let client = || {
        let mut connection = Connection::open(port);
        let all = requests.iter().cycle().take(requests.len() * conversations.div_ceil(CLIENTS));
        all.map(|(request, told)| (connection.write(request).receive().expect("an answer"), told)).collect::<Vec<_>>()
    };
    let started = Instant::now();
    let answers: Vec<_> = std::thread::scope(|scope| {
        [(); CLIENTS]
            .map(|()| scope.spawn(client))
            .into_iter()
            .flat_map(|client| client.join().expect("a client"))
            .collect()
    });
    let rate = answers.len() as f64 / started.elapsed().as_secs_f64();
    answers.iter().for_each(|(answer, told)| assert_eq!(said(answer).as_ref(), Some(*told), "{}", answer.text()));
    rate
}

/// The session is a recording of aimock, so both send the same streams. Each server gets a round to warm up.
fn throughput(aimock: &Path, conversations: usize) -> bool {
    let folder = tempfile::tempdir().expect("a folder");
    let (requests, fixtures) = conversation();
    std::fs::write(folder.path().join("fixtures.json"), fixtures.to_string()).expect("a file");
    let aimock = Process::aimock(folder.path(), aimock);
    let proxy = Process::recorder(folder.path(), aimock.port);
    for _ in 0..=ROUNDS {
        play(proxy.port, &requests, conversations);
    }
    assert!(proxy.stop());
    let server = Process::rollbook(folder.path(), &["serve", "last"]);
    // They take turns, so that a change in the machine's load falls on both alike.
    let rounds: Vec<_> =
        (0..=ROUNDS).map(|_| [aimock.port, server.port].map(|port| play(port, &requests, conversations))).collect();
    assert!(server.stop(), "the run diverged");
    let [theirs, ours] = [0, 1].map(|at| median(rounds[1..].iter().map(|round| round[at]).collect()));
    let size = requests.iter().map(|(request, _)| request.len()).sum::<usize>() / STEPS / 1000;
    println!(
        "A conversation of {STEPS} streamed requests of {size} kB on average, {CLIENTS} clients, the median of {ROUNDS} rounds"
    );
    println!("  aimock {theirs:.0} a second, rollbook serve {ours:.0}: {:.2}x (at least {MIN_SPEEDUP})", ours / theirs);
    ours / theirs >= MIN_SPEEDUP
}
