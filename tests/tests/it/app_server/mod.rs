//! `rollbook app-server`, driven over its pipes as a client would.

mod narrowing;
mod schema;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rollbook_trace::event::{Decider, Event, Outcome, Owner, Scope, Verdict};
use rollbook_trace::{Store, Trace};
use serde_json::{Value, json};

use crate::support::{Place, Server, wait_until};

const COMMAND_APPROVAL: &str = "item/commandExecution/requestApproval";

struct Client {
    child: Child,
    input: Option<ChildStdin>,
    output: Receiver<Value>,
    /// Every message so far, and whether a test has waited for it.
    received: Vec<(Value, bool)>,
    requests: u64,
}

impl Client {
    fn spawn(place: &Place, arguments: &[&str]) -> Self {
        let mut command = place.command(&[&["app-server"], arguments].concat());
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, output) = channel();
        std::thread::spawn(move || {
            lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).try_for_each(|it| sender.send(it))
        });
        Self { input: child.stdin.take(), child, output, received: Vec::new(), requests: 0 }
    }

    fn start(place: &Place, arguments: &[&str]) -> Self {
        let mut client = Self::spawn(place, arguments);
        let greeting =
            json!({"clientInfo": {"name": "test", "version": "1"}, "capabilities": {"experimentalApi": true}});
        client.call("initialize", greeting);
        client.send(json!({"method": "initialized"}));
        client
    }

    /// A server each of whose threads takes its replies from `script`.
    fn scripted(place: &Place, script: &str, arguments: &[&str]) -> Self {
        let path = place.root().join("server.script");
        place.write(&path, script);
        Self::start(place, &[&["--script", path.to_str().unwrap()], arguments].concat())
    }

    fn write(&mut self, bytes: &[u8]) {
        self.input.as_mut().unwrap().write_all(bytes).unwrap();
    }

    fn send(&mut self, message: Value) {
        self.write(format!("{message}\n").as_bytes());
    }

    /// The first message that fits and has not been waited for before.
    #[track_caller]
    fn until(&mut self, fits: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some((message, taken)) = self.received.iter_mut().find(|(it, taken)| !taken && fits(it)) {
                *taken = true;
                return message.clone();
            }
            match self.output.recv_timeout(Duration::from_secs(120)) {
                Ok(message) => {
                    schema::check_message(&message);
                    self.received.push((message, false));
                }
                Err(error) => panic!("{error} after {}", json!(self.received)),
            }
        }
    }

    #[track_caller]
    fn next(&mut self, method: &str) -> Value {
        self.until(|message| message["method"] == method)
    }

    #[track_caller]
    fn response(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        let id = self.requests;
        self.send(json!({"id": id, "method": method, "params": params}));
        self.until(|message| message["id"] == id && message.get("method").is_none())
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        let response = self.response(method, params);
        let result = response.get("result").unwrap_or_else(|| panic!("{response}"));
        schema::check_result(method, result);
        result.clone()
    }

    #[track_caller]
    fn refuses(&mut self, method: &str, params: Value, code: i32, words: &str) {
        let response = self.response(method, params);
        let message = response["error"]["message"].as_str().unwrap_or_default();
        assert!(response["error"]["code"] == code && message.contains(words), "{response}");
    }

    fn thread(&mut self, params: Value) -> Value {
        self.call("thread/start", params)["thread"]["id"].clone()
    }

    /// Starts a turn, and returns its id.
    #[track_caller]
    fn say(&mut self, thread: &Value, text: &str) -> Value {
        self.call("turn/start", json!({"threadId": thread, "input": input(text)}))["turn"]["id"].clone()
    }

    #[track_caller]
    fn ends(&mut self, thread: &Value, status: &str) -> Value {
        let end = self.until(|it| it["method"] == "turn/completed" && it["params"]["threadId"] == *thread);
        assert_eq!(end["params"]["turn"]["status"], status, "{end}");
        end["params"]["turn"].clone()
    }

    fn decide(&mut self, request: &Value, decision: Value) {
        self.send(json!({"id": request["id"], "result": {"decision": decision}}));
    }

    /// The params of each notification with this method so far.
    fn all(&self, method: &str) -> Vec<Value> {
        self.received.iter().filter(|(it, _)| it["method"] == method).map(|(it, _)| it["params"].clone()).collect()
    }

    fn leave(mut self) {
        self.input = None;
        assert!(self.child.wait().unwrap().success());
    }
}

fn input(text: &str) -> Value {
    json!([{"type": "text", "text": text}])
}

/// A thread's session, which must replay and be sound.
#[track_caller]
fn verified(place: &Place, thread: &Value) -> Trace {
    let trace = Store::new(place.home()).find(thread.as_str().unwrap()).unwrap().read().unwrap();
    rollbook_tests::simulation::sound(&trace).unwrap_or_else(|problem| panic!("{problem}"));
    trace
}

fn answers(trace: &Trace) -> Vec<Option<(Verdict, Decider, Scope)>> {
    trace.session().approvals.values().map(|approval| approval.answer).collect()
}

#[test]
fn a_turn_is_told_as_items_and_reads_back_the_same() {
    let place = Place::new();
    place.write("café.txt", "\u{feff}old\r\n");
    let script = r#"think Look first.
call update_plan {"plan": [{"step": "Edit", "status": "in_progress"}]}
run echo 日本
---
http 500 Oops.
header retry-after 0
---
patch
  *** Update File: café.txt
  @@
  -old
  +new
  *** Add File: b.txt
  +one
---
say Done.
usage 100 7"#;
    let mut client = Client::scripted(&place, script, &["-c", "model_context_window=90000"]);
    let started = client.call("thread/start", json!({"model": "chosen", "approvalPolicy": "never"}));
    let thread = started["thread"]["id"].clone();
    assert_eq!((&started["model"], &started["sandbox"]), (&json!("chosen"), &json!({"type": "dangerFullAccess"})));
    assert_eq!(client.next("thread/started")["params"]["thread"]["id"], thread);
    let turn = client.say(&thread, "Edit it.");
    assert_eq!(client.ends(&thread, "completed")["id"], turn);

    let completed: Vec<_> = client.all("item/completed").iter().map(|it| it["item"].clone()).collect();
    let kinds: Vec<_> = completed.iter().map(|item| item["type"].as_str().unwrap()).collect();
    assert_eq!(
        kinds,
        ["userMessage", "reasoning", "dynamicToolCall", "commandExecution", "fileChange", "agentMessage"]
    );
    let begun: Vec<_> = client.all("item/started").iter().map(|it| it["item"]["id"].clone()).collect();
    assert_eq!(begun, completed.iter().map(|item| item["id"].clone()).collect::<Vec<_>>());
    assert_eq!((&completed[3]["aggregatedOutput"], &completed[3]["exitCode"]), (&json!("日本\n"), &json!(0)));
    let changes = json!([
        {"path": place.project().join("café.txt"), "kind": {"type": "update", "move_path": null}, "diff": "@@\n-old\n+new\n"},
        {"path": place.project().join("b.txt"), "kind": {"type": "add"}, "diff": "one\n"},
    ]);
    assert_eq!(completed[4]["changes"], changes);
    let streams = [
        ("item/reasoning/summaryTextDelta", 1, "Look first."),
        ("item/commandExecution/outputDelta", 3, "日本\n"),
        ("item/agentMessage/delta", 5, "Done."),
    ];
    for (method, item, text) in streams {
        let deltas = client.all(method);
        assert!(deltas.iter().all(|it| it["itemId"] == completed[item]["id"] && it["turnId"] == turn), "{deltas:?}");
        assert_eq!(deltas.iter().map(|it| it["delta"].as_str().unwrap()).collect::<String>(), text);
    }
    assert_eq!(client.all("turn/plan/updated")[0]["plan"], json!([{"step": "Edit", "status": "inProgress"}]));
    assert_eq!(client.all("error")[0]["willRetry"], true);
    assert!(client.all("error")[0]["error"]["message"].as_str().unwrap().contains("; trying again in "));
    let usage = client.all("thread/tokenUsage/updated").pop().unwrap()["tokenUsage"].clone();
    assert_eq!((&usage["last"]["totalTokens"], &usage["modelContextWindow"]), (&json!(107), &json!(90000)));
    client.leave();

    assert_eq!(usage["total"]["inputTokens"], place.run(&["stats", "last", "--json"]).json()["tokens"]["input"]);
    let mut client = Client::start(&place, &[]);
    let read = client.call("thread/read", json!({"threadId": thread, "includeTurns": true}))["thread"].clone();
    assert_eq!((&read["status"]["type"], &read["turns"][0]["id"]), (&json!("notLoaded"), &turn));
    assert_eq!(read["turns"][0]["items"], json!(completed));
    client.leave();
    verified(&place, &thread);
}

#[test]
fn each_decision_means_what_it_says_and_no_other_answer_grants_anything() {
    let place = Place::new();
    let touch =
        |name: &str| format!(r#"call exec_command {{"cmd": "touch {name}", "prefix_rule": ["touch", "{name}"]}}"#);
    let names = ["once", "session", "rule", "declined", "other-rule", "nonsense", "error", "cancelled"];
    let mut client = Client::scripted(&place, &names.map(touch).join("\n---\n"), &["-a", "untrusted"]);
    let thread = client.thread(json!({}));
    client.say(&thread, "Go.");
    let amendment = |name: &str| json!({"acceptWithExecpolicyAmendment": {"execpolicy_amendment": ["touch", name]}});
    for name in names {
        let request = client.next(COMMAND_APPROVAL);
        assert_eq!(request["params"]["command"], format!("touch {name}"));
        assert_eq!(request["params"]["itemId"], client.all("item/started").pop().unwrap()["item"]["id"]);
        assert_eq!(client.all("thread/status/changed").pop().unwrap()["status"]["activeFlags"][0], "waitingOnApproval");
        match name {
            "once" => client.decide(&request, json!("accept")),
            "session" => client.decide(&request, json!("acceptForSession")),
            "rule" => client.decide(&request, amendment("rule")),
            "declined" => client.decide(&request, json!("decline")),
            "other-rule" => client.decide(&request, amendment("anything")),
            "nonsense" => client.decide(&request, json!("sure")),
            "error" => client.send(json!({"id": request["id"], "error": {"code": -32601, "message": "no"}})),
            _ => client.decide(&request, json!("cancel")),
        }
        assert_eq!(client.next("serverRequest/resolved")["params"]["requestId"], request["id"]);
        // A second answer changes nothing.
        client.decide(&request, json!("accept"));
    }
    client.ends(&thread, "interrupted");
    client.leave();
    assert_eq!(names.map(|name| place.read(name).is_some()), [true, true, true, false, false, false, false, false]);
    let scopes: Vec<_> = answers(&verified(&place, &thread)).into_iter().flatten().map(|(.., scope)| scope).collect();
    assert_eq!(scopes[..3], [Scope::Once, Scope::Session, Scope::Rule]);
}

#[test]
fn a_client_that_leaves_during_an_approval_leaves_it_pending() {
    let place = Place::new();
    let mut client = Client::scripted(&place, "run touch made", &["-a", "untrusted"]);
    let thread = client.thread(json!({}));
    client.say(&thread, "Make it.");
    let first = client.next(COMMAND_APPROVAL);
    client.leave();
    let trace = verified(&place, &thread);
    assert_eq!(
        (answers(&trace), trace.session().outcome(), place.read("made")),
        (vec![None], Outcome::Unfinished, None)
    );

    let mut client = Client::scripted(&place, "say Made.", &["-a", "untrusted"]);
    let resumed = client.call("thread/resume", json!({"threadId": thread}));
    assert_eq!(resumed["thread"]["turns"][0]["status"], "interrupted");
    client.refuses("thread/compact/start", json!({"threadId": thread}), -32600, "still waits for an answer");
    let turn = client.say(&thread, "Go on.");
    let again = client.next(COMMAND_APPROVAL);
    assert_eq!((&again["params"]["itemId"], &again["params"]["turnId"]), (&first["params"]["itemId"], &turn));
    assert_eq!(place.read("made"), None);
    client.decide(&again, json!("accept"));
    client.ends(&thread, "completed");
    client.leave();
    assert!(place.read("made").is_some());
    verified(&place, &thread);
}

#[test]
fn a_sub_agents_request_is_marked_and_shows_the_patch_that_a_hook_made_of_it() {
    let place = Place::new();
    let patch = "*** Begin Patch\n*** Add File: made\n+rewritten\n*** End Patch";
    place.write("answer.json", json!({"hookSpecificOutput": {"updatedInput": {"command": patch}}}).to_string());
    place.configure("[[hooks.PreToolUse]]\nmatcher = 'apply_patch'\ncommand = 'cat answer.json'");
    let script = r#"call spawn_agent {"message": "Make it."}
---
call wait_agent {"targets": ["agent_1"]}
---
for agent_1
patch
  *** Add File: made
  +original
---
for agent_1
say Only for my parent.
---
say Done."#;
    let mut client = Client::scripted(&place, script, &["-a", "untrusted"]);
    let thread = client.thread(json!({}));
    let turn = client.say(&thread, "Delegate it.");
    let request = client.next("item/fileChange/requestApproval");
    let params = &request["params"];
    assert_eq!([&params["threadId"], &params["turnId"], &params["subAgent"]], [&thread, &turn, &json!("agent_1")]);
    let shown = client.all("item/started").into_iter().rfind(|it| it["item"]["id"] == params["itemId"]).unwrap();
    assert_eq!(shown["item"]["changes"][0]["diff"], "rewritten\n");
    client.decide(&request, json!("accept"));
    client.ends(&thread, "completed");
    let said: Vec<_> = client.all("item/completed").iter().filter_map(|it| it["item"].get("text").cloned()).collect();
    assert_eq!((said, client.all("turn/started").len()), (vec![json!("Done.")], 1));
    client.leave();
    assert_eq!(place.read("made").unwrap(), "rewritten\n");
    verified(&place, &thread);
}

#[test]
fn threads_run_at_once_and_each_is_steered_and_interrupted_by_itself() {
    let place = Place::new();
    let script = "run echo > started; while [ ! -e go ]; do sleep 0.02; done\n---\nsay Finished.";
    let mut client = Client::scripted(&place, script, &[]);
    let [(steered, one), (stopped, two)] = ["a", "b"].map(|folder| {
        place.write(format!("{folder}/file"), "");
        let thread = client.thread(json!({"cwd": place.project().join(folder)}));
        let turn = client.say(&thread, "Wait.");
        (thread, turn)
    });
    wait_until("both run", || place.read("a/started").is_some() && place.read("b/started").is_some());
    let steer = |turn: &Value| json!({"threadId": steered, "expectedTurnId": turn, "input": input("In French.")});
    client.refuses("turn/steer", steer(&json!("0")), -32600, "the running turn is");
    client.refuses("turn/start", json!({"threadId": steered, "input": input("More.")}), -32600, "a turn is running");
    assert_eq!(client.call("turn/steer", steer(&one))["turnId"], one);
    client.call("turn/interrupt", json!({"threadId": stopped, "turnId": two}));
    client.ends(&stopped, "interrupted");
    assert_eq!(client.call("thread/read", json!({"threadId": steered}))["thread"]["status"]["type"], "active");
    place.write("a/go", "");
    client.ends(&steered, "completed");
    client.refuses("turn/steer", steer(&one), -32600, "no turn is running");
    client.leave();
    place.run(&["context", steered.as_str().unwrap()]).stdout_contains("In French.");
    assert_eq!(verified(&place, &steered).session().turns.len(), 1);
    assert_eq!(verified(&place, &stopped).session().outcome(), Outcome::Interrupted);
}

#[test]
fn an_interrupt_withdraws_a_question_and_leaving_interrupts_a_turn() {
    let place = Place::new();
    let question = r#"call request_user_input {"questions": [{"id": "db", "question": "Which?"}]}"#;
    let mut client = Client::scripted(&place, &format!("{question}\n---\n{question}\n---\nsay So\nstall"), &[]);
    let thread = client.thread(json!({}));
    let turn = client.say(&thread, "Ask.");
    let asked = client.next("item/tool/requestUserInput");
    client.call("turn/interrupt", json!({"threadId": thread, "turnId": turn}));
    assert_eq!(client.next("serverRequest/resolved")["params"]["requestId"], asked["id"]);
    client.ends(&thread, "interrupted");

    client.say(&thread, "Ask again.");
    let asked = client.next("item/tool/requestUserInput");
    client.send(json!({"id": asked["id"], "result": {"answers": {"db": {"answers": ["Postgres"]}}}}));
    client.next("item/agentMessage/delta");
    client.leave();
    assert_eq!(verified(&place, &thread).session().outcome(), Outcome::Interrupted);
    place.run(&["context", "last"]).stdout_contains("Postgres");
}

#[test]
fn a_bad_message_gets_an_error_and_the_server_goes_on() {
    let place = Place::new();
    place.write("s.script", "say Fine.");
    let mut client = Client::spawn(&place, &["--script", "s.script"]);
    client.refuses("thread/list", json!({}), -32600, "Not initialized");
    let lines: [(&[u8], i32); 6] = [
        (b"{\"id\": 1, \"method\"", -32700),
        (b"{\"id\": 1, \"method\": \"\xff\"}", -32700),
        (b"[]", -32600),
        (b"7", -32600),
        (b"{}", -32600),
        (b"{\"id\": [], \"method\": \"initialize\"}", -32600),
    ];
    for (line, code) in lines {
        client.write(&[line, b"\n"].concat());
        assert_eq!(client.until(|it| it.get("id") == Some(&Value::Null))["error"]["code"], code, "{line:?}");
    }
    let muted = json!({"optOutNotificationMethods": ["item/agentMessage/delta"]});
    let greeting = json!({"clientInfo": {"name": "é", "version": "1"}, "capabilities": muted});
    let request = json!({"jsonrpc": "2.0", "id": "x", "method": "initialize", "params": greeting});
    client.write(
        format!("\u{feff}{request}\r\n\r\n{{\"method\": \"unknown\"}}\n{{\"id\": 99, \"result\": null}}\n").as_bytes(),
    );
    assert_eq!(client.until(|it| it["id"] == "x")["jsonrpc"], "2.0");
    client.refuses("initialize", greeting, -32600, "Already initialized");
    client.refuses("thread/dance", json!({}), -32601, "thread/dance");
    client.refuses("thread/start", json!([]), -32602, "must be an object");
    client.refuses("thread/start", json!({"sandbox": "none"}), -32602, "sandbox: unknown variant `none`");
    client.refuses("thread/start", json!({"cwd": "missing"}), -32600, "cannot work in missing");
    client.refuses("thread/start", json!({"config": {"max_turn_steps": "x"}}), -32600, "max_turn_steps");
    client.refuses("thread/resume", json!({"threadId": "nobody"}), -32600, "nobody");
    client.refuses("thread/list", json!({"cursor": "x"}), -32602, "cursor");
    client.refuses("turn/start", json!({"threadId": "nobody", "input": input("Hi.")}), -32600, "thread/resume");
    let thread = client.thread(json!({}));
    let turn = |input: Value| json!({"threadId": thread, "input": input});
    client.refuses("turn/start", turn(json!([])), -32602, "no text");
    client.refuses("turn/start", turn(json!([{"type": "audio", "url": ""}])), -32602, "input[0]");
    client.refuses("turn/start", turn(json!([{"type": "localImage", "path": "s.script"}])), -32602, "not a PNG");
    client.refuses(
        "turn/start",
        turn(json!([{"type": "image", "url": "data:image/png;base64,AAAA"}])),
        -32602,
        "not a PNG",
    );
    client.call("turn/start", turn(json!([{"type": "image", "url": "data:image/gif;base64,R0lGODlhAQABAAAAADs="}])));
    client.ends(&thread, "completed");
    assert_eq!(client.all("item/completed")[0]["item"]["content"][1]["type"], "image");
    assert!(client.all("item/agentMessage/delta").is_empty());
    client.leave();
}

#[test]
fn threads_are_listed_in_pages_compacted_and_resumed_in_their_own_folder() {
    let place = Place::new();
    let provider = Server::answering(|seen| format!("say Reply {}.", seen.number));
    place.configure(&provider.config("responses"));
    place.write("sub/file", "");
    let mut client = Client::start(&place, &[]);
    let threads = [
        ("First", json!({})),
        ("Second", json!({"cwd": "sub"})),
        ("Third", json!({})),
        ("Gone", json!({"ephemeral": true})),
    ]
    .map(|(prompt, params)| {
        let thread = client.thread(params);
        client.say(&thread, prompt);
        client.ends(&thread, "completed");
        thread
    });
    assert_eq!(client.call("thread/read", json!({"threadId": threads[3]}))["thread"]["ephemeral"], true);
    let mut list = |params: Value| {
        let page = client.call("thread/list", params);
        let previews = page["data"].as_array().unwrap().iter().map(|it| it["preview"].as_str().unwrap().to_owned());
        (previews.collect::<Vec<_>>().join(" "), page["nextCursor"].clone())
    };
    let (newest, cursor) = list(json!({"limit": 2}));
    assert_eq!(newest, "Third Second");
    assert_eq!(list(json!({"limit": 2, "cursor": cursor})), ("First".into(), Value::Null));
    assert_eq!(list(json!({"searchTerm": "THI"})).0, "Third");
    assert_eq!(list(json!({"cwd": place.project().join("sub")})).0, "Second");

    let second = json!({"threadId": threads[1]});
    client.call("thread/unsubscribe", second.clone());
    assert_eq!(client.call("thread/resume", second.clone())["cwd"], json!(place.project().join("sub")));
    assert_eq!(client.call("thread/compact/start", second), json!({}));
    client.ends(&threads[1], "completed");
    assert_eq!(client.all("item/completed").pop().unwrap()["item"]["type"], "contextCompaction");
    client.leave();
    assert_eq!(verified(&place, &threads[1]).session().compactions.len(), 1);
}

#[test]
fn a_turns_settings_last_but_its_schema_does_not_and_a_failure_is_a_status() {
    let place = Place::new();
    let provider = Server::new(&["say {}", "say Plain.", "http 401 invalid_api_key Wrong key."]);
    place.configure(&provider.config("responses"));
    let mut client = Client::start(&place, &[]);
    let thread = client.thread(json!({"config": {"colour": "red"}}));
    assert!(client.next("warning")["params"]["message"].as_str().unwrap().contains("unknown key `colour`"));
    let unusable = json!({"type": "workspaceWrite", "writableRoots": ["missing"]});
    let params = json!({"threadId": thread, "input": input("No."), "sandboxPolicy": unusable});
    client.refuses("turn/start", params, -32600, "missing");
    let schema = r#"{"type":"object","properties":{"z":{},"a":{}}}"#;
    let params =
        format!(r#"{{"threadId": {thread}, "input": {}, "model": "other", "outputSchema": {schema}}}"#, input("Go."));
    client.write(format!("{{\"id\": \"x\", \"method\": \"turn/start\", \"params\": {params}}}\n").as_bytes());
    client.ends(&thread, "completed");
    client.say(&thread, "Again.");
    client.ends(&thread, "completed");
    let seen = provider.seen();
    assert!(seen[0].body.contains(schema) && !seen[1].body.contains(schema));
    assert!(seen.iter().all(|request| request.body.contains(r#""model":"other""#)));

    client.say(&thread, "Once more.");
    let error = client.ends(&thread, "failed")["error"].clone();
    assert_eq!((&error["message"], &error["codexErrorInfo"]), (&json!("Wrong key."), &json!("unauthorized")));
    client.leave();
    verified(&place, &thread);
}

#[test]
fn a_fork_has_its_parents_turns_up_to_the_one_named() {
    let place = Place::new();
    let provider = Server::answering(|seen| format!("say Reply {}.", seen.number));
    place.configure(&provider.config("responses"));
    let mut client = Client::start(&place, &[]);
    let parent = client.thread(json!({}));
    let turns = ["Keep this.", "Drop this."].map(|prompt| {
        client.say(&parent, prompt);
        client.ends(&parent, "completed")["id"].clone()
    });
    client.refuses("thread/fork", json!({"threadId": parent, "lastTurnId": "1"}), -32600, "has no turn 1");
    let whole = client.call("thread/fork", json!({"threadId": parent, "ephemeral": true}))["thread"].clone();
    assert_eq!(whole["turns"].as_array().unwrap().len(), 2);
    let fork = client.call("thread/fork", json!({"threadId": parent, "lastTurnId": turns[0]}))["thread"].clone();
    assert_eq!((&fork["forkedFromId"], fork["turns"].as_array().unwrap().len()), (&parent, 1));
    client.say(&fork["id"], "Instead.");
    client.ends(&fork["id"], "completed");
    client.leave();
    let sent = provider.seen().pop().unwrap().body;
    assert!(sent.contains("Keep this.") && sent.contains("Instead.") && !sent.contains("Drop this."));
    assert_eq!(verified(&place, &parent).session().turns.len(), 2);
    verified(&place, &fork["id"]);
}

#[test]
fn a_reviewers_warning_goes_from_http_400_through_the_log_to_the_right_thread() {
    let place = Place::new();
    let provider = Server::new(&[
        "say Waiting\nstall",
        "run touch made",
        "http 400 invalid_value No such reviewer.",
        "say Denied.",
    ]);
    place.configure(&format!("approval_policy = 'untrusted'\n{}", provider.config("responses")));
    let mut client = Client::start(&place, &[]);
    let bystander = client.thread(json!({}));
    client.say(&bystander, "Wait.");
    client.next("item/agentMessage/delta");
    let thread = client.thread(json!({"approvalsReviewer": "auto_review"}));
    client.say(&thread, "Make it.");
    client.ends(&thread, "completed");
    let warnings = client.all("guardianWarning");
    let reviews = client.all("item/autoApprovalReview/completed");
    assert!(client.all(COMMAND_APPROVAL).is_empty() && client.all("warning").is_empty());
    client.leave();

    let trace = verified(&place, &thread);
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    assert_eq!(warning["threadId"], thread);
    let record = trace.locate(warning["eventId"].as_str().unwrap()).unwrap();
    let Event::Warned { approval: Some(approval), message, .. } = &record.event else { panic!("{record:?}") };
    assert!(message.contains("No such reviewer.") && warning["message"] == *message);
    let review = trace.session().inferences.values().find(|it| it.owner == Owner::Approval(*approval)).unwrap();
    assert_eq!(review.error.as_ref().unwrap().http_status, Some(400));
    assert_eq!(
        (&reviews[0]["reviewId"], &reviews[0]["review"]["status"]),
        (&json!(approval.0.to_string()), &json!("denied"))
    );
    assert!(place.read("made").is_none() && verified(&place, &bystander).session().warnings.is_empty());
}
