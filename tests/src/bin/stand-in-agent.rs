//! A small agent that takes pi's options and settings, so that `replay --redrive` can be tested without a real one.
//!
//! Its tools, `bash` and `find`, both run a command. The words in a file `habits` in its working folder change what it does:
//!
//! | Word | It |
//! | --- | --- |
//! | `asides` | Also counts tokens, asks for a summary of a branch, and looks for a list of models |
//! | `forgets` | Starts each turn with no history |
//! | `goes-on` | Sends one more request after the answer |
//! | `fails` | Exits with status 4 after the answer |

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

use serde_json::{Value, json};

const SUMMARISER: &str =
    "You are a context summarization assistant. Your task is to read a conversation between a user";

fn main() -> ExitCode {
    let has_option = |option| env::args().any(|word| word == option);
    if has_option("--version") {
        println!("stand-in 9.8.7");
        return ExitCode::SUCCESS;
    }
    let habits = fs::read_to_string("habits").unwrap_or_default();
    let folder = PathBuf::from(env::var_os("HOME").expect("there is a home")).join(".pi/agent");
    let read = |name| fs::read(folder.join(name)).ok().and_then(|json| serde_json::from_slice::<Value>(&json).ok());
    let provider = &read("models.json").expect("there are settings")["providers"]["rollbook"];
    let address = provider["baseUrl"].as_str().expect("there is a URL").trim_start_matches("http://");

    let history = read("history.json").filter(|_| has_option("--continue") && !habits.contains("forgets"));
    let mut messages = history.and_then(|history| history.as_array().cloned()).unwrap_or_default();
    let prompt = std::io::read_to_string(std::io::stdin()).expect("the prompt is text");
    let reminder = format!("This is process {}.", std::process::id());
    messages.extend([reminder, prompt].map(|text| json!({"role": "user", "content": text})));
    if habits.contains("asides") {
        let ask = json!([{"role": "user", "content": "Write a summary of this conversation branch."}]);
        assert!(post(address, "/v1/messages", &json!({"system": SUMMARISER, "messages": ask})).is_some());
        assert!(post(address, "/v1/messages/count_tokens", &json!({})).is_some_and(|it| it["input_tokens"].is_u64()));
        assert!(post(address, "/v1/models", &json!({})).is_none());
    }
    let ask = |messages: &[Value]| {
        fs::write(folder.join("history.json"), json!(messages).to_string()).expect("its folder is writable");
        post(address, "/v1/messages", &json!({"model": provider["models"][0]["id"], "messages": messages}))
    };
    loop {
        let Some(answer) = ask(&messages) else { return ExitCode::FAILURE };
        messages.push(json!({"role": "assistant", "content": answer["content"]}));
        let calls = answer["content"].as_array().into_iter().flatten().filter(|block| block["type"] == "tool_use");
        let results: Vec<_> = calls.rev().map(run).collect();
        if results.is_empty() {
            break;
        }
        messages.push(json!({"role": "user", "content": results}));
    }
    if habits.contains("goes-on") {
        ask(&messages);
    }
    fs::write(folder.join("history.json"), json!(messages).to_string()).expect("its folder is writable");
    ExitCode::from(if habits.contains("fails") { 4 } else { 0 })
}

fn run(call: &Value) -> Value {
    let text = match (call["name"].as_str(), call["input"]["command"].as_str()) {
        (Some("bash" | "find"), Some(command)) => {
            let output = Command::new("/bin/sh").args(["-c", command]).output().expect("there is a shell");
            String::from_utf8_lossy(&output.stdout).into_owned()
        }
        (name, _) => format!("Tool {} not found", name.unwrap_or_default()),
    };
    json!({"type": "tool_result", "tool_use_id": call["id"], "content": text})
}

/// The body of the answer, if that is a success.
fn post(address: &str, route: &str, body: &Value) -> Option<Value> {
    let body = body.to_string();
    let mut stream = TcpStream::connect(address).expect("the provider can be reached");
    let head =
        format!("POST {route} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\ncontent-length: {}", body.len());
    write!(stream, "{head}\r\n\r\n{body}").ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    let (_, answer) = response.strip_prefix("HTTP/1.1 200")?.split_once("\r\n\r\n")?;
    serde_json::from_str(answer).ok()
}
