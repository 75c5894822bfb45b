//! A small MCP server for the tests, written from the protocol and without the client's library.
//!
//! It speaks on its standard streams, and appends each message that it gets to `seen.jsonl`. Its arguments:
//!
//! | Argument | Effect |
//! | --- | --- |
//! | `http` | Serves on loopback instead, prints the port, and wants `$TOKEN` as a bearer token |
//! | `sse` | Answers HTTP requests with event streams |
//! | `discover` | Refuses `initialize`, as a server of the protocol's 2026 revision may |
//! | `endless` | Never ends its list of tools |
//! | `stubborn` | Goes on after its input has ended |
//! | `await=FILE`, `create=FILE` | Creates the one, and then waits for the other, before it serves |
//! | `tool=NAME` | Has one more tool, which answers with its name. `flood` answers with 17 MiB, and `cut` with half an event |

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;
use std::{env, fs, process, thread};

use serde_json::{Value, json};

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const PAGE: usize = 3;

fn has(flag: &str) -> bool {
    env::args().any(|argument| argument == flag)
}

fn values(prefix: &str) -> impl Iterator<Item = String> {
    env::args().filter_map(move |argument| Some(argument.strip_prefix(prefix)?.to_owned()))
}

fn note(message: &Value) {
    let mut file = fs::OpenOptions::new().create(true).append(true).open("seen.jsonl").unwrap();
    file.write_all(format!("{message}\n").as_bytes()).unwrap();
}

fn forever() -> ! {
    loop {
        thread::park();
    }
}

fn tools() -> Vec<Value> {
    let plain = ["write", "reply", "refuse", "picture", "hang", "die", "variable"].map(String::from);
    let mut tools: Vec<_> =
        plain.into_iter().chain(values("tool=")).map(|name| json!({"name": name, "inputSchema": {}})).collect();
    tools.push(json!({"name": "either", "inputSchema": {"oneOf": [
        {"properties": {"id": {"type": "integer"}}}, {"properties": {"id": {"type": "string"}}},
    ]}}));
    tools.push(json!({
        "name": "echo", "description": "Says it back.", "annotations": {"readOnlyHint": true},
        "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
    }));
    tools
}

fn call(name: &str, arguments: &Value) -> Result<Value, &'static str> {
    let text = |text: &str| json!({"content": [{"type": "text", "text": text}]});
    let argument = |name: &str| arguments[name].as_str().unwrap_or_default();
    Ok(match name {
        "echo" => text(argument("text")),
        "reply" => arguments.clone(),
        "flood" => text(&"x".repeat(17 << 20)),
        "refuse" => return Err("not on a Sunday"),
        "variable" => text(&env::var(argument("name")).unwrap_or("unset".into())),
        "picture" => json!({"content": [
            {"type": "image", "mimeType": "image/png", "data": "bm8gaW1hZ2U="},
            {"type": "image", "mimeType": "image/jpeg", "data": PIXEL},
        ]}),
        "hang" => {
            fs::write("started", format!("{}\n", process::id())).unwrap();
            forever()
        }
        "die" => {
            eprintln!("{}\n\x1b[31mout of cheese", "noise ".repeat(100_000));
            process::exit(7)
        }
        name => text(&format!("ran {name}")),
    })
}

fn answer(message: &Value) -> Option<Value> {
    let id = message.get("id")?;
    let params = &message["params"];
    let outcome = match message["method"].as_str()? {
        "initialize" if !has("discover") => Ok(json!({
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "test", "version": "1"},
        })),
        "server/discover" if has("discover") => Ok(json!({
            "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}},
            "ttlMs": 0, "cacheScope": "private",
        })),
        "tools/list" => {
            let start: usize = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
            let mut page = json!({"tools": tools().into_iter().skip(start).take(PAGE).collect::<Vec<_>>()});
            if start + PAGE < tools().len() || has("endless") {
                page["nextCursor"] = json!((start + PAGE).to_string());
            }
            Ok(page)
        }
        "tools/call" => call(params["name"].as_str()?, &params["arguments"]),
        _ => Err("no such method"),
    };
    Some(match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(message) => json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": message}}),
    })
}

fn serve_http(mut stream: TcpStream) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let lines: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let (verb, target) = lines.first()?.split_once(' ')?;
    let headers: BTreeMap<_, _> = lines.iter().filter_map(|line| line.split_once(": ")).collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let message: Value = serde_json::from_reader(reader.take(length)).unwrap_or(json!({"method": verb}));
    note(&message);

    let authorised = headers.get("authorization") == Some(&format!("Bearer {}", env::var("TOKEN").ok()?).as_str());
    let in_session = headers.get("mcp-session-id") == Some(&"s1") || message["method"] == "initialize";
    let (status, header, body) = match verb {
        _ if target.starts_with("/moved") => (307, "location: /mcp", String::new()),
        _ if !authorised => (401, "www-authenticate: Bearer", String::new()),
        _ if !in_session => (400, "content-type: text/plain", "no session".into()),
        "GET" => (405, "allow: POST, DELETE", String::new()),
        _ if message["params"]["name"] == "cut" => (200, "content-type: text/event-stream", "data: {".into()),
        _ => match answer(&message) {
            None => (202, "content-type: text/plain", String::new()),
            Some(reply) if has("sse") => (200, "content-type: text/event-stream", format!("data: {reply}\n\n")),
            Some(reply) => (200, "content-type: application/json", reply.to_string()),
        },
    };
    let head = format!("HTTP/1.1 {status} X\r\n{header}\r\nmcp-session-id: s1\r\nconnection: close");
    stream.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).ok()
}

fn main() {
    values("create=").for_each(|file| fs::write(file, "").unwrap());
    while values("await=").any(|file| fs::metadata(file).is_err()) {
        thread::sleep(Duration::from_millis(10));
    }
    if has("http") {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        println!("{}", listener.local_addr().unwrap().port());
        thread::spawn(move || listener.incoming().flatten().for_each(|it| drop(thread::spawn(|| serve_http(it)))));
    } else {
        println!("A banner, which is no message.");
        eprintln!("\x1b]0;a title\x07listening");
    }
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let message = serde_json::from_str(&line).unwrap();
        note(&message);
        thread::spawn(move || answer(&message).map(|reply| println!("{reply}")));
    }
    note(&json!({"method": "end of input"}));
    if has("stubborn") {
        forever()
    }
}
