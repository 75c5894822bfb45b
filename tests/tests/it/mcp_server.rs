//! Another agent runs threads and reads sessions through `mcp-server`.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use rollbook_trace::event::Outcome;
use serde_json::{Value, json};

use crate::support::{Place, Ran, wait_until};

/// A client written from the protocol.
struct Client {
    server: Child,
    lines: Lines<BufReader<ChildStdout>>,
    count: u64,
    notifications: Vec<Value>,
}

impl Client {
    fn start(place: &Place, arguments: &[&str]) -> Self {
        let mut server = place.command(&[&["mcp-server"], arguments].concat()).stdin(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut client = Self { server, lines, count: 0, notifications: Vec::new() };
        let info = json!({"name": "test", "version": "1"});
        let id =
            client.ask("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info}));
        assert_eq!(client.answer(id)["result"]["serverInfo"]["name"], "rollbook");
        client.send(json!({"method": "notifications/initialized"}));
        client
    }

    fn scripted(place: &Place, script: &str, more: &[&str]) -> Self {
        place.write("server.script", script);
        Self::start(place, &[&["--script", "server.script"], more].concat())
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    fn ask(&mut self, method: &str, params: Value) -> u64 {
        self.count += 1;
        self.send(json!({"id": self.count, "method": method, "params": params}));
        self.count
    }

    fn answer(&mut self, id: u64) -> Value {
        loop {
            let message: Value = serde_json::from_str(&self.lines.next().expect("an answer").unwrap()).unwrap();
            if message["id"] == id {
                return message;
            }
            self.notifications.push(message);
        }
    }

    fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        self.ask("tools/call", json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": "p"}}))
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.answer(id)["result"].take()
    }

    #[track_caller]
    fn text(&mut self, tool: &str, arguments: Value, is_error: bool) -> String {
        let result = self.call(tool, arguments);
        assert_eq!(result["isError"], is_error, "{result}");
        result["content"][0]["text"].as_str().unwrap().to_owned()
    }

    fn tools(&mut self) -> Vec<String> {
        let id = self.ask("tools/list", json!({}));
        let tools = self.answer(id)["result"]["tools"].take();
        tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    fn leave(mut self) {
        drop(self.server.stdin.take());
        self.lines.for_each(drop);
        Ran::from(self.server.wait_with_output().unwrap()).exits(0);
    }
}

#[test]
fn a_thread_is_run_continued_and_then_read() {
    let place = Place::new();
    let mut client =
        Client::scripted(&place, "run echo größe > made\n---\nsay One.\n---\nhttp 400 No.\n---\nsay Other.", &[]);
    assert_eq!(client.tools(), ["list", "show", "context", "check", "diff", "run", "continue"]);
    let first = client.call("run", json!({"prompt": "Make it."}))["structuredContent"].take();
    assert_eq!((&first["outcome"], &first["answer"]), (&json!("completed"), &json!("One.")));
    assert_eq!(place.read("made").unwrap(), "größe\n");
    let told: Vec<_> = client.notifications.iter().map(|it| it["params"]["message"].clone()).collect();
    assert_eq!(told, ["echo größe > made", "One."]);

    let id = first["thread_id"].as_str().unwrap();
    let second = client.call("continue", json!({"thread_id": id, "prompt": "Again."}));
    assert_eq!((&second["isError"], &second["structuredContent"]["thread_id"]), (&json!(true), &json!(id)));
    assert_eq!(place.verified().session().turns.len(), 2);
    let other = client.call("run", json!({"prompt": "Something else."}))["structuredContent"]["thread_id"].take();

    let calls = [
        ("list", json!({"limit": 5}), vec!["list", "-n", "5"]),
        ("show", json!({"session": id, "errors": true, "turn": null}), vec!["show", id, "--errors"]),
        ("context", json!({"session": id, "request": 2, "full": false}), vec!["context", id, "--request", "2"]),
        ("check", json!({"session": id}), vec!["check", id]),
        ("diff", json!({"a": id, "b": other}), vec!["diff", id, other.as_str().unwrap()]),
    ];
    for (tool, arguments, command) in calls {
        let printed = place.run(&command).stdout;
        assert!(!printed.is_empty());
        assert_eq!(client.text(tool, arguments, false), printed);
    }
    client.leave();
}

#[test]
fn pages_are_bounded_and_join_up_to_the_whole() {
    let place = Place::new();
    let text = format!("{}\n{}", "語".repeat(12_000), "a line of größe\n".repeat(2_000));
    let lines = [json!({"type": "session_started", "agent": "a"}), json!({"type": "user", "text": text})];
    place.write("-lång.jsonl", format!("\u{feff}{}", lines.map(|line| format!("{line}\r\n")).concat()));
    let mut client = Client::start(&place, &["--read-only"]);
    let mut pages = Vec::<String>::new();
    loop {
        let offset = pages.concat().len();
        let blocks =
            client.call("show", json!({"session": "-lång.jsonl", "full": true, "offset": offset}))["content"].take();
        pages.push(blocks[0]["text"].as_str().unwrap().to_owned());
        let Some(more) = blocks[1]["text"].as_str() else { break };
        assert!(more.contains(&format!("offset {}.", pages.concat().len())), "{more}");
    }
    assert!(pages.len() > 3 && pages.iter().all(|page| page.len() <= 16_000));
    assert_eq!(pages.concat(), place.run(&["show", "--full", "--", "-lång.jsonl"]).stdout);
    assert!(client.text("show", json!({"session": "-lång.jsonl", "offset": 1 << 30}), true).contains("ends before"));
    client.leave();
}

#[test]
fn a_mistake_is_explained_and_the_server_goes_on() {
    let place = Place::new();
    let mut client = Client::start(&place, &[]);
    let mistakes = [
        ("show", json!({}), "needs the argument `session`"),
        ("show", json!({"session": "last", "turn": "1"}), "`turn` must be a whole number"),
        ("show", json!({"session": "--follow"}), "no session in"),
        ("show", json!({"session": "last", "grep": "("}), "unclosed group"),
        ("run", json!({"prompt": "Go.", "sandbox": "danger-full-access"}), "has no argument `sandbox`"),
        ("run", json!({"prompt": "Go."}), "provider"),
    ];
    for (tool, arguments, explanation) in mistakes {
        let text = client.text(tool, arguments, true);
        assert!(text.contains(explanation), "{text}");
    }
    writeln!(client.server.stdin.as_ref().unwrap(), "not JSON").unwrap();
    assert!(client.text("list", json!({}), false).contains("No sessions"));
    client.leave();

    let mut client = Client::scripted(&place, "say Done.", &["--read-only"]);
    assert_eq!(client.tools().len(), 5);
    let id = client.begin("run", json!({"prompt": "Go."}));
    assert_eq!(client.answer(id)["error"]["code"], -32602);
    client.leave();
    assert_eq!(place.run(&["mcp-server"]).exits(0).stdout, "");
}

#[test]
fn a_call_that_needs_approval_is_denied() {
    let place = Place::new();
    let mut client = Client::scripted(&place, "run touch made\n---\nsay Refused.", &["-a", "untrusted"]);
    assert_eq!(client.call("run", json!({"prompt": "Go."}))["structuredContent"]["answer"], "Refused.");
    client.leave();
    assert_eq!((place.read("made"), place.verified().session().approvals.len()), (None, 1));
}

#[test]
fn cancelling_or_leaving_interrupts_the_turn() {
    let place = Place::new();
    let wait = |file| {
        format!(
            "call exec_command {}\n---\n",
            json!({"cmd": format!("touch {file}; sleep 300"), "yield_time_ms": 30_000})
        )
    };
    let mut client = Client::scripted(&place, &format!("{}{}say Late.", wait("first"), wait("second")), &[]);
    let running = client.begin("run", json!({"prompt": "Wait."}));
    wait_until("the command starts", || place.read("first").is_some());
    let id = place.trace().session().id.clone();
    assert!(client.text("continue", json!({"thread_id": id, "prompt": "Too."}), true).contains("being written"));
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": running}}));
    wait_until("the session is closed", || !place.trace().is_live());
    assert_eq!(place.verified().session().outcome(), Outcome::Interrupted);

    client.begin("continue", json!({"thread_id": id, "prompt": "Wait again."}));
    wait_until("the command starts", || place.read("second").is_some());
    client.leave();
    let outcomes: Vec<_> = place.verified().session().turns.values().map(|turn| turn.outcome).collect();
    assert_eq!(outcomes, [Outcome::Interrupted; 2]);
}

const SDK_CLIENT: &str = r#"
import asyncio, json, os
from mcp import Client, StdioServerParameters

async def main():
    arguments = ["mcp-server", "--script", "server.script"]
    server = StdioServerParameters(command=os.environ["ROLLBOOK"], args=arguments, env=dict(os.environ))
    async with Client(server) as client:
        seen = {"tools": [tool.name for tool in (await client.list_tools()).tools]}
        thread = (await client.call_tool("run", {"prompt": "First."})).structured_content["thread_id"]
        again = await client.call_tool("continue", {"thread_id": thread, "prompt": "Second."})
        seen["answer"] = again.structured_content["answer"]
        one = {"session": thread}
        for name, arguments in dict(list={}, show=one, context=one, check=one, diff=dict(a=thread, b=thread)).items():
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result
            seen[name] = result.content[0].text
        seen["refused"] = (await client.call_tool("show", {"session": "absent"})).is_error
        print(json.dumps(seen))

asyncio.run(main())
"#;

#[test]
#[ignore = "needs Python with the MCP SDK"]
fn the_official_sdks_client_calls_every_tool() {
    let place = Place::new();
    let python = std::env::var("ROLLBOOK_PYTHON").expect("ROLLBOOK_PYTHON names a Python");
    place.write("server.script", "run echo hello\n---\nsay One.\n---\nsay Two.");
    let seen = Ran::from(place.program(&python).args(["-c", SDK_CLIENT]).output().unwrap()).exits(0).json();
    assert_eq!(
        (seen["tools"].as_array().unwrap().len(), &seen["answer"], &seen["refused"]),
        (7, &json!("Two."), &json!(true))
    );
    let id = place.verified().session().id.clone();
    for (tool, more) in [("show", &[][..]), ("context", &[]), ("check", &[]), ("diff", &[id.as_str()])] {
        assert_eq!(seen[tool], place.run(&[&[tool, &id], more].concat()).exits(0).stdout);
    }
    assert!(seen["list"].as_str().unwrap().contains("First."));
}

#[test]
fn the_debugging_tools_show_another_agent_no_secret() {
    let place = Place::new();
    place.play("run echo DB_PASSWORD=Qz7kWm2Kd9\n---\nsay It is Qz7kWm2Kd9.", &["Go."]).exits(0);
    let mut client = Client::scripted(&place, "", &[]);
    for tool in ["show", "context"] {
        let page = client.text(tool, json!({"session": "last", "full": true}), false);
        assert!(page.contains("DB_PASSWORD=REDACTED1") && !page.contains("Qz7k"), "{page}");
    }
}
