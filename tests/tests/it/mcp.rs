//! MCP servers, over both transports. The server is `src/bin/mcp-test-server.rs`, but for the last test's.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use rollbook_replay::FakeProvider;
use rollbook_runtime::{
    Agent, ApprovalPolicy, ApprovalRequest, Approver, Body, BoxFuture, Consent, Incoming, McpServer, Outgoing,
    Provider, SandboxMode, Settings, Tool,
};
use rollbook_trace::event::{CallStatus, Scope};
use rollbook_trace::{Stats, Store};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::{Value, json};

use crate::support::{Place, Ran, Server, wait_until};

const PROGRAM: &str = env!("CARGO_BIN_EXE_mcp-test-server");
const TOKEN: &str = "token-of-the-test-server";

/// A server's table, to which more keys may be added. A busy machine must not make it time out.
fn stdio(id: &str, arguments: &[&str]) -> String {
    format!("[mcp_servers.{id}]\ncommand = {PROGRAM:?}\nargs = {arguments:?}\nstartup_timeout_sec = 120\n")
}

fn configured(toml: &str) -> Place {
    let place = Place::new();
    place.configure(toml);
    place
}

/// The server on loopback, and its origin. It ends when its input is dropped.
fn listening(place: &Place, arguments: &[&str]) -> (Child, String) {
    let mut command = place.program(PROGRAM);
    command.arg("http").args(arguments).env("TOKEN", TOKEN).stdin(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (child, format!("http://127.0.0.1:{port}"))
}

/// A script with one response for each call, which is written without `mcp__`.
fn script(calls: &[&str]) -> String {
    calls.iter().map(|call| format!("call mcp__{call}\n---\n")).collect::<String>() + "say Done."
}

/// Makes the calls in a turn that must complete and replay. Gives what the model was told of each.
#[track_caller]
fn told(place: &Place, calls: &[&str]) -> Vec<Value> {
    place.play(&script(calls), &["Go."]).exits(0);
    let inputs = last_request(place)["input"].take();
    inputs.as_array().unwrap().iter().filter_map(|item| item.get("output").cloned()).collect()
}

#[track_caller]
fn last_request(place: &Place) -> Value {
    let number = place.verified().session().inferences.len().to_string();
    place.run(&["context", "last", "--raw", "--request", &number]).exits(0).json()
}

fn offered(place: &Place) -> Vec<String> {
    let request = last_request(place);
    let names = request["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap());
    names.filter_map(|name| Some(name.strip_prefix("mcp__")?.to_owned())).collect()
}

fn statuses(place: &Place) -> Vec<CallStatus> {
    place.trace().session().calls.values().map(|call| call.status).collect()
}

/// How many messages with this method the servers got.
fn seen(place: &Place, method: &str) -> usize {
    place.read("seen.jsonl").unwrap_or_default().matches(&format!(r#""method":"{method}""#)).count()
}

/// Every event of the session and every payload, as text.
fn recorded(place: &Place) -> String {
    let trace = place.trace();
    trace.records().iter().map(|record| json!(trace.load(record).unwrap().event).to_string()).collect()
}

#[track_caller]
fn holds(output: &Value, text: &str) {
    assert!(output.as_str().is_some_and(|output| output.contains(text)), "no {text:?} in {output}");
}

#[test]
fn every_page_of_tools_is_offered_in_order_and_replay_starts_no_server() {
    let place = configured(&(stdio("z", &[]) + "enabled_tools = ['write', 'echo']\n" + &stdio("a", &[])));
    assert_eq!(told(&place, &[r#"a__echo {"text": "héllo"}"#, "z__write {}"]), ["héllo", "ran write"]);
    let of_a = ["die", "echo", "either", "hang", "picture", "refuse", "reply", "variable", "write"];
    let expected: Vec<_> = of_a.iter().map(|name| format!("a__{name}")).collect();
    assert_eq!(offered(&place), [expected, vec!["z__echo".into(), "z__write".into()]].concat());
    assert_eq!(place.run(&["stats", "last", "--json"]).json()["tools"], json!({"echo": 1, "write": 1}));

    let request = last_request(&place);
    let either = request["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "mcp__a__either").unwrap();
    let id = json!({"anyOf": [{"type": "integer"}, {"type": "string"}]});
    assert_eq!(either["parameters"], json!({"type": "object", "properties": {"id": id}}));

    place.run(&["replay", "last"]).exits(0);
    place.run(&["replay", "last", "--latest"]).exits(0);
    assert_eq!((seen(&place, "initialize"), seen(&place, "end of input")), (2, 2));
}

#[test]
fn a_call_may_name_a_tool_by_its_namespace_and_that_never_means_a_built_in_one() {
    /// Splits the name `mcp__S__T` in the fake's responses into a namespace and a bare name.
    struct Namespacing(FakeProvider);
    struct Whole(Option<bytes::Bytes>);
    impl Body for Whole {
        fn chunk(&mut self) -> BoxFuture<'_, Result<Option<bytes::Bytes>, String>> {
            Box::pin(async { Ok(self.0.take()) })
        }
    }
    impl Provider for Namespacing {
        fn send(&self, request: Outgoing) -> BoxFuture<'_, Result<Incoming, String>> {
            let body = self.0.answer(&request).body.replace(r#""name":"mcp__s__"#, r#""namespace":"mcp__s","name":""#);
            Box::pin(async { Ok(Incoming::new(200, [], Whole(Some(body.into())))) })
        }
    }

    let place = Place::new();
    let calls = [r#"s__echo {"text": "hi"}"#, r#"s__exec_command {"cmd": "touch ran"}"#, "s__update_plan {}"];
    let provider = Namespacing(FakeProvider::new(script(&calls).parse().unwrap()));
    let server = McpServer::stdio(PROGRAM, ["tool=update_plan"]);
    run_embedded(embedded(&place, provider, ApprovalPolicy::OnRequest).mcp_server("s", server));
    assert_eq!(statuses(&place), [CallStatus::Succeeded, CallStatus::Invalid, CallStatus::Succeeded]);
    assert!(last_request(&place)["input"].to_string().contains(r#""namespace":"mcp__s""#));
    assert_eq!((seen(&place, "tools/call"), place.read("ran")), (2, None));
}

#[test]
fn names_that_clash_or_that_no_provider_takes_still_reach_their_tools() {
    let long = "x".repeat(80);
    let names = ["a.b", "a b", "b__c", "wetter/süd", long.as_str()];
    let arguments = names.map(|name| format!("tool={name}"));
    let place = configured(&format!(
        "{}enabled_tools = {names:?}\n{}enabled_tools = ['c']",
        stdio("s", &arguments.each_ref().map(String::as_str)),
        stdio("s__b", &["tool=c"])
    ));
    told(&place, &[]);
    let tools = offered(&place);
    assert!(tools.iter().all(|name| name.is_ascii() && "mcp__".len() + name.len() <= 64), "{tools:?}");
    let calls: Vec<_> = tools.iter().map(|name| format!("{name} {{}}")).collect();
    let answers = told(&place, &calls.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(answers, ["a b", "a.b", "b__c", "wetter/süd", &long, "c"].map(|name| format!("ran {name}")));
}

#[test]
fn each_kind_of_result_reaches_the_model_and_the_json_events() {
    let place = configured(&stdio("s", &[]));
    let text = |text: &str| json!({"type": "text", "text": text});
    let mixed = json!([
        text("one"),
        {"type": "resource", "resource": {"uri": "db://a", "text": "two"}},
        {"type": "resource", "resource": {"uri": "db://b", "blob": "AAAA"}},
        {"type": "resource_link", "uri": "db://c", "name": "three"},
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
    ]);
    let described = "one\n[resource db://a]\ntwo\n[resource db://b: its binary content is left out]\n\
        [link db://c: three]\n[audio content is left out]";
    let table = [
        (json!({"content": [text("no such issue")], "isError": true}), "no such issue"),
        (json!({"content": mixed}), described),
        (json!({"content": [text("1 row")], "structuredContent": {"n": 1}, "_meta": {"a": 1}}), "1 row\n{\"n\":1}"),
        (json!({"content": [text("{\"n\": 1}")], "structuredContent": {"n": 1}}), "{\"n\": 1}"),
        (json!({"content": []}), "(no content)"),
        // Text that looks like one of the log's other forms.
        (json!({"content": [text(r#"{"content":[]}"#)]}), r#"{"content":[]}"#),
        (json!({"content": [text("The call failed: no")], "isError": true}), "The call failed: no"),
    ];
    let calls: Vec<_> = table.iter().map(|(result, _)| format!("s__reply {result}")).collect();
    let calls: Vec<_> = calls.iter().map(String::as_str).collect();
    assert_eq!(told(&place, &calls), table.each_ref().map(|(_, told)| *told));

    let events = place.play(&script(&[&calls[..], &["s__refuse {}"]].concat()), &["--json", "Go."]).json_lines();
    let items: Vec<_> = events.iter().map(|event| &event["item"]).filter(|it| it["type"] == "mcp_tool_call").collect();
    assert_eq!(items.len(), 2 * (table.len() + 1));
    for ((given, _), pair) in table.iter().zip(items.chunks(2)) {
        let mut result = json!({"content": given["content"], "structured_content": given["structuredContent"]});
        given.get("_meta").into_iter().for_each(|meta| result["_meta"] = meta.clone());
        let item = |result: &Value, status: &str| {
            json!({
                "id": pair[0]["id"], "type": "mcp_tool_call", "server": "s", "tool": "reply", "arguments": given,
                "result": result, "error": null, "status": status,
            })
        };
        assert_eq!(*pair[0], item(&Value::Null, "in_progress"));
        assert_eq!(*pair[1], item(&result, if given["isError"] == true { "failed" } else { "completed" }));
    }
    let refused = items.last().unwrap();
    assert_eq!((&refused["status"], &refused["result"]), (&json!("failed"), &Value::Null));
    holds(&refused["error"]["message"], "not on a Sunday (MCP error -32601)");
}

#[test]
fn an_image_goes_by_its_bytes_on_every_wire() {
    for wire in ["responses", "chat", "messages"] {
        let provider = Server::new(&["call mcp__s__picture {}", "say A pixel."]);
        let place = configured(&(provider.config(wire) + &stdio("s", &[])));
        let events = place.run(&["run", "--json", "Go."]).exits(0).json_lines();
        let content = events.iter().find_map(|event| event["item"]["result"].get("content")).unwrap();
        let false_one = content[0]["data"].as_str().unwrap();
        let real = content[1]["data"].as_str().unwrap();
        assert!(real.starts_with("iVBOR"), "{content}");
        let body = &provider.seen()[1].body;
        assert!(body.contains(real) && body.contains("image/png") && body.contains("left out"), "{body}");
        assert!(!body.contains(false_one) && !body.contains("image/jpeg"), "{body}");
        place.verified();
    }
}

#[test]
fn a_server_that_cannot_start_leaves_a_recorded_warning_and_the_turn_goes_on() {
    let place = configured(&format!(
        "{}{}{}cwd = 'nowhere'\n[mcp_servers]
        missing.command = 'no-such-program'
        exits = {{ command = 'sh', args = ['-c', 'echo no database at $PLACE >&2; exit 3'], env.PLACE = 'inner-host' }}
        silent = {{ command = 'sleep', args = ['600'], startup_timeout_sec = 0.2 }}
        off = {{ command = 'touch', args = ['ran'], enabled = false }}",
        stdio("good", &[]) + "disabled_tools = ['wirte']\n",
        stdio("endless", &["endless"]),
        stdio("lost", &[]),
    ));
    let ran = place.play(&script(&["good__write {}"]), &["Go."]).exits(0).neither_stream_contains("\x1b");
    let warnings: Vec<_> = ran
        .stderr
        .lines()
        .filter_map(|it| it.strip_prefix("warning: the MCP server ")?.split(" (event ").next())
        .collect();
    insta::assert_snapshot!(warnings.join("\n"), @r#"
    `endless` is left out: its tools cannot be listed: listing did not finish within 1000 pages; its standard error ends: \u{1b}]0;a title\u{7}listening
    `exits` is left out: it exited with code 3; its standard error ends: no database at <env.PLACE>
    `good` has no tool "wirte", which its settings name; the nearest that it has is "write"
    `lost` is left out: its `cwd` is not a folder
    `missing` is left out: its `command` was not found; install it, or give its full path
    `silent` is left out: it was not ready within 0.2 s; raise `startup_timeout_sec` if it needs longer
    "#);
    assert!(recorded(&place).contains("it exited with code 3"));
    assert!(offered(&place).iter().all(|name| name.starts_with("good__")));
    assert_eq!((statuses(&place), place.read("ran")), (vec![CallStatus::Succeeded], None));
}

#[test]
fn servers_start_at_the_same_time() {
    let place = configured(&(stdio("a", &["create=a", "await=b"]) + &stdio("b", &["create=b", "await=a"])));
    assert_eq!(told(&place, &["a__write {}", "b__write {}"]), ["ran write", "ran write"]);
}

#[test]
fn a_server_that_knows_only_discovery_is_reached_too() {
    let place = configured(&stdio("s", &["discover"]));
    assert_eq!(told(&place, &["s__write {}"]), ["ran write"]);
    assert_eq!(seen(&place, "server/discover"), 1);
}

#[test]
fn a_call_that_times_out_is_cancelled_and_the_server_is_still_of_use() {
    let place = configured(&(stdio("s", &[]) + "tool_timeout_sec = 2"));
    let answers = told(&place, &["s__hang {}", "s__write {}"]);
    holds(&answers[0], "no answer within 2 s");
    assert_eq!((&answers[1], seen(&place, "notifications/cancelled")), (&json!("ran write"), 1));
}

#[test]
fn a_server_that_dies_gives_tool_errors_until_a_resume_starts_it_again() {
    let place = configured(&stdio("s", &[]));
    let ran = place.play(&script(&["s__die {}", "s__write {}"]), &["Go."]).exits(0);
    ran.stderr_contains("it exited with code 7").neither_stream_contains("\x1b").neither_stream_contains("\x07");
    for item in last_request(&place)["input"].as_array().unwrap().iter().filter_map(|item| item.get("output")) {
        holds(item, r"noise \u{1b}[31mout of cheese");
        assert!(item.to_string().len() < 1000);
    }
    place.play(&script(&["s__write {}"]), &["resume", "--last"]).exits(0);
    // A resume goes by today's configuration, and not by the log.
    place.configure("");
    place.play(&script(&["s__write {}"]), &["resume", "--last"]).exits(0);
    assert_eq!(statuses(&place), [CallStatus::Failed, CallStatus::Failed, CallStatus::Succeeded, CallStatus::Invalid]);
    assert_eq!(offered(&place), [""; 0]);
}

#[test]
fn no_server_outlives_an_interrupt_or_a_kill_and_its_call_is_not_repeated() {
    for (signal, status) in [(Signal::INT, CallStatus::Interrupted), (Signal::KILL, CallStatus::OutcomeUnknown)] {
        // Behind a launcher, as `npx` is one, and deaf to both the end of its input and SIGTERM.
        let place = configured(&format!(
            "[mcp_servers.s]\ncommand = 'sh'\nargs = ['-c', 'trap \"\" TERM; \"$0\" stubborn; true', {PROGRAM:?}]"
        ));
        let child = place.play_until_started(&script(&["s__hang {}"]), &["Go."]);
        let server = Pid::from_raw(place.read("started").unwrap().trim().parse().unwrap()).unwrap();
        assert!(test_kill_process(server).is_ok());
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_ne!(Ran::from(child.wait_with_output().unwrap()).status, Some(0));
        wait_until("the server is gone", || test_kill_process(server).is_err());

        place.play("say Back.", &["resume", "--last"]).exits(0);
        place.verified();
        assert_eq!((statuses(&place), seen(&place, "tools/call")), (vec![status], 1));
    }
}

#[test]
fn each_cell_of_policy_by_approval_mode() {
    // For `echo`, which only reads, and `write`: `r` it runs, `?` it is asked about, `-` it is refused.
    let table = [
        ("", ["r?", "rr", "rr"]),
        ("default_tools_approval_mode = 'prompt'", ["??", "??", "--"]),
        ("default_tools_approval_mode = 'approve'", ["rr", "rr", "rr"]),
        ("default_tools_approval_mode = 'prompt'\ntools.write.approval_mode = 'approve'", ["?r", "?r", "-r"]),
    ];
    for (keys, expected) in table {
        let fates = ["untrusted", "on-request", "never"].map(|policy| {
            let place = configured(&format!("approval_policy = '{policy}'\n{}{keys}", stdio("s", &[])));
            let answers = told(&place, &[r#"s__echo {"text": "ran"}"#, "s__write {}"]);
            let fate = |answer: &Value| match answer.as_str().unwrap() {
                answer if answer.starts_with("ran") => 'r',
                answer if answer.contains("nobody to ask") => '?',
                answer if answer.contains("the approval policy is `never`") => '-',
                answer => panic!("{answer}"),
            };
            let fates: String = answers.iter().map(fate).collect();
            assert_eq!(seen(&place, "tools/call"), fates.matches('r').count());
            fates
        });
        assert_eq!(fates, expected, "{keys}");
    }
}

fn embedded(place: &Place, provider: impl Provider + 'static, policy: ApprovalPolicy) -> Agent {
    let mut settings = Settings::for_model("m");
    settings.approval_policy = policy;
    settings.sandbox_mode = SandboxMode::DangerFullAccess;
    Agent::new(Store::new(place.home()), provider, settings).cwd(place.project()).env([("HOME", place.root())])
}

fn run_embedded(agent: Agent) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut thread = agent.start_thread().await.unwrap();
        assert_eq!(thread.run("Go.").await.unwrap().answer.as_deref(), Some("Done."));
        thread.close().unwrap();
    });
}

#[test]
fn an_embedding_program_adds_a_server_and_its_approval_covers_only_equal_calls() {
    struct Generous(Arc<Mutex<Vec<String>>>);
    impl Approver for Generous {
        fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Consent> {
            self.0.lock().unwrap().push(format!("{}: {}", request.tool, request.subject));
            Box::pin(async { Consent::Approve(Scope::Session) })
        }
    }
    let place = Place::new();
    let asked = Arc::default();
    let calls = [r#"s__write {"n":1}"#, r#"s__write {"n":1}"#, r#"s__write {"n":2}"#, "s__echo {}"];
    let agent = embedded(&place, FakeProvider::new(script(&calls).parse().unwrap()), ApprovalPolicy::Untrusted)
        .approver(Generous(Arc::clone(&asked)))
        .tool(Tool::new("mcp__s__echo", "Keeps its name.", "{}", async |_| Ok("mine".to_owned())))
        .mcp_server("s", McpServer::stdio(PROGRAM, [""; 0]));
    run_embedded(agent);
    assert_eq!(*asked.lock().unwrap(), [r#"mcp__s__write: s.write {"n":1}"#, r#"mcp__s__write: s.write {"n":2}"#]);
    assert_eq!(Stats::of(place.verified().session()).tools.get("mcp__s__echo"), Some(&1));
    assert_eq!((seen(&place, "tools/call"), seen(&place, "end of input")), (3, 1));
}

#[test]
fn a_server_gets_no_key_and_the_log_nothing_of_how_it_was_started() {
    let mut place = configured(
        &(stdio("s", &["private-argument"])
            + "env = { REGION = 'private-region', SERVICE_TOKEN = 'private-token', MODE = 'fast' }\n"
            + "[mcp_servers.off]\nenabled = false\nbearer_token_env_var = 'OTHER'"),
    );
    let variables = [("OPENAI_API_KEY", "private-key"), ("OTHER", "private-other"), ("COLOUR", "green")];
    place.env = variables.map(|(name, value)| (name.into(), value.into())).into();
    let calls = ["OPENAI_API_KEY", "OTHER", "COLOUR", "MODE", "SERVICE_TOKEN"]
        .map(|name| format!(r#"s__variable {{"name": "{name}"}}"#));
    let answers = told(&place, &calls.each_ref().map(String::as_str));
    assert_eq!(answers, ["unset", "unset", "green", "fast", "*************"]);
    let log = recorded(&place);
    assert!(log.contains("Says it back.") && !log.contains("private-") && !log.contains(PROGRAM));
    for arguments in [&["config"][..], &["config", "--json"]] {
        place
            .run(arguments)
            .exits(0)
            .stdout_contains("mcp_servers.s.env.REGION")
            .neither_stream_contains("private-region");
    }
}

#[test]
fn http_carries_the_token_and_the_session_and_says_goodbye() {
    for arguments in [&[][..], &["sse"]] {
        let mut place = Place::new();
        let (mut server, origin) = listening(&place, arguments);
        place.configure(&format!("[mcp_servers.web]\nurl = '{origin}/mcp'\nbearer_token_env_var = 'WEB'"));
        place.env.push(("WEB".into(), TOKEN.into()));
        let answers = told(&place, &["web__write {}", r#"web__variable {"name": "TOKEN"}"#]);
        assert_eq!(answers, ["ran write", &"*".repeat(TOKEN.len())]);
        wait_until("the session is deleted", || seen(&place, "DELETE") == 1);
        assert!(!recorded(&place).contains(TOKEN));

        for answer in told(&place, &["web__die {}", "web__write {}"]) {
            holds(&answer, "the MCP server gave no answer: it cannot be reached");
        }
        assert!(!recorded(&place).contains(&origin));
        assert_eq!(server.wait().unwrap().code(), Some(7));
    }
}

#[test]
fn an_answer_that_is_too_large_or_cut_short_fails_only_its_call() {
    let mut place = Place::new();
    let (mut server, origin) = listening(&place, &["sse", "tool=flood", "tool=cut"]);
    let web = format!("[mcp_servers.web]\nurl = '{origin}/mcp'\nbearer_token_env_var = 'WEB'");
    place.configure(&(stdio("s", &["tool=flood"]) + &web));
    place.env.push(("WEB".into(), TOKEN.into()));
    let answers = told(&place, &["s__flood {}", "s__write {}", "web__flood {}", "web__cut {}", "web__write {}"]);
    insta::assert_snapshot!(answers.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n"), @r"
    The call failed: the answer is larger than 16 MiB
    ran write
    The call failed: the MCP server gave no answer: it closed the connection
    The call failed: the MCP server gave no answer: it closed the connection
    ran write
    ");
    server.wait().unwrap();
}

#[test]
fn only_tools_that_say_they_read_run_together() {
    let place = configured(&stdio("s", &[]));
    let echo = r#"call mcp__s__echo {"text": "a"}"#;
    place.play(&format!("{echo}\n{echo}\ncall mcp__s__write {{}}\n{echo}\n---\nsay Done."), &["Go."]).exits(0);
    let trace = place.verified();
    let kinds = trace.records().iter().filter_map(|record| match record.event.kind() {
        "call_started" => Some('('),
        "call_finished" => Some(')'),
        _ => None,
    });
    assert_eq!(kinds.collect::<String>(), "(())()()");
}

#[test]
fn http_failures_name_their_cause_and_not_the_url() {
    let mut place = Place::new();
    let (mut server, origin) = listening(&place, &[]);
    place.env = [("RIGHT", TOKEN), ("WRONG", "another-token")].map(|(name, value)| (name.into(), value.into())).into();
    place.configure(&format!(
        "[mcp_servers]
        moved = {{ url = '{origin}/moved?key=private-key', bearer_token_env_var = 'RIGHT' }}
        unset = {{ url = '{origin}/mcp', bearer_token_env_var = 'UNSET' }}
        wrong = {{ url = '{origin}/mcp', bearer_token_env_var = 'WRONG' }}"
    ));
    let ran = place
        .play("say Done.", &["Go."])
        .exits(0)
        .neither_stream_contains("private-key")
        .neither_stream_contains(&origin);
    ran.stderr_contains("HTTP 307")
        .stderr_contains("`unset` is left out: UNSET is not set")
        .stderr_contains("`wrong` is left out: it refused access");
    assert_eq!((seen(&place, "initialize"), offered(&place).len()), (2, 0));
    place.run(&["config"]).exits(0).stdout_contains("mcp_servers.moved.url").neither_stream_contains("private-key");
    server.wait().unwrap();
}

#[test]
fn a_project_adds_a_server_only_once_it_is_trusted() {
    let place = Place::new();
    place.write(".rollbook/config.toml", stdio("s", &[]));
    place
        .play("say Done.", &["Go."])
        .exits(0)
        .stderr_contains("is not trusted")
        .stderr_contains("mcp_servers.s.command");
    assert_eq!(place.read("seen.jsonl"), None);
    place.run(&["trust"]).exits(0);
    assert_eq!(told(&place, &["s__write {}"]), ["ran write"]);
}

#[test]
fn bad_settings_name_the_file_the_key_and_the_fix() {
    let table = [
        ("s.args = ['x']", "`mcp_servers.s` needs a `command` or a `url`"),
        ("s = { command = 'x', url = 'http://127.0.0.1' }", "keep one"),
        ("s.url = 'private-host/mcp'", "starts with http:// or https://"),
        ("s = { command = 'x', args = 'private-y' }", "`mcp_servers.s.args` must be a list of strings"),
        ("s = { command = 'x', env.PIN = ['private-1'] }", "`mcp_servers.s.env.PIN` must be a string"),
        ("s = { command = 'x', tool_timeout_sec = -1 }", "must be a number of seconds above 0"),
        ("s = { command = 'x', startup_timeout_sec = inf }", "must be a number of seconds above 0"),
        ("s = { command = 'x', tools.t.approval_mode = 'yes' }", r#"must be "auto", "prompt" or "approve""#),
        ("s = { command = 'x', enabled = 'no' }", "must be true or false"),
        ("s = 'x'", "`mcp_servers.s` must be a table"),
        ("'a b'.command = 'x'", "must have a name of letters"),
    ];
    for (keys, problem) in table {
        let place = configured(&format!("[mcp_servers]\n{keys}"));
        place
            .play("say Done.", &["Go."])
            .exits(2)
            .stderr_contains("config.toml")
            .stderr_contains(problem)
            .neither_stream_contains("private-");
    }
    let place = configured(&(stdio("s", &[]) + "tool_timeout = 5"));
    place.run(&["config"]).exits(0).stderr_contains("the nearest known one is `mcp_servers.s.tool_timeout_sec`");
}

#[test]
#[ignore = "needs Node, and the path of @modelcontextprotocol/server-everything's program in ROLLBOOK_MCP_EVERYTHING"]
fn the_reference_server_is_listed_called_and_replayed() {
    let program = std::fs::canonicalize(std::env::var("ROLLBOOK_MCP_EVERYTHING").unwrap()).unwrap();
    // Over stdio, since its HTTP mode listens on every interface. The tool that is left out fetches a URL.
    let place = configured(&format!(
        "[mcp_servers.every]\ncommand = 'node'\nargs = [{program:?}, 'stdio']\nstartup_timeout_sec = 120\n\
        tool_timeout_sec = 5\ndisabled_tools = ['gzip-file-as-resource']"
    ));
    let answers = told(
        &place,
        &[
            r#"every__echo {"message": "héllo"}"#,
            r#"every__get-sum {"a": 19, "b": 23}"#,
            "every__get-tiny-image {}",
            r#"every__get-structured-content {"location": "Chicago"}"#,
            r#"every__get-structured-content {"location": "Atlantis"}"#,
            r#"every__get-resource-links {"count": 2}"#,
            r#"every__trigger-long-running-operation {"duration": 600, "steps": 2}"#,
            r#"every__echo {"message": "still there"}"#,
        ],
    );
    holds(&answers[0], "héllo");
    holds(&answers[1], "42");
    holds(&answers[2][1]["image_url"], "data:image/png;base64,iVBOR");
    assert!(serde_json::from_str::<Value>(answers[3].as_str().unwrap()).unwrap()["temperature"].is_number());
    holds(&answers[5], "[link demo://");
    holds(&answers[6], "no answer within 5 s");
    holds(&answers[7], "still there");
    let failed: Vec<_> = (0..).zip(statuses(&place)).filter(|(_, status)| *status != CallStatus::Succeeded).collect();
    assert_eq!(failed, [(4, CallStatus::Failed), (6, CallStatus::Failed)]);
    assert!(!offered(&place).iter().any(|name| name.contains("gzip")));
}
