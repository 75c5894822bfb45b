//! Which answer a request gets, and what is said when it has none.

use rollbook_core::wire::Wire;
use serde_json::{Value, json};

use super::rig::{Running, calls, chat, record, result, said, says};
use crate::support::Place;

fn main(prompt: &str) -> [Value; 2] {
    [says("system", "You fix bugs."), says("user", prompt)]
}

fn title() -> [Value; 2] {
    [says("system", "You write titles."), says("user", "Fix the slow parser.")]
}

/// A side request, a request that is retried, and the same request once more.
fn recorded() -> Place {
    let place = Place::new();
    record(&place, "say Title\n---\nhttp 500\n---\nsay First\n---\nsay Second", |proxy| {
        proxy.chat(&title());
        (0..3).for_each(|_| drop(proxy.chat(&main("Fix the slow parser."))));
    });
    place
}

#[test]
fn equal_requests_are_answered_in_order_and_others_by_their_content() {
    let place = recorded();
    let server = Running::server(&place, &[]);
    let main = main("Fix the slow parser.");
    let answers = [&main, &main, &title(), &main].map(|messages| server.chat(messages));
    assert_eq!(answers, ["500 server", "First", "Title", "Second"]);
    assert_eq!(server.report(&place)["divergence"], Value::Null);
}

#[test]
fn a_miss_gets_no_answer_names_its_field_and_ends_the_run() {
    let place = recorded();
    let server = Running::server(&place, &[]);
    let missed = server.post(Wire::Chat, &chat(&main("Fix the fast parser.")));
    assert_eq!((missed.subject(), missed.headers["x-should-retry"].as_str()), ("400", "false"));
    assert!(missed.text().contains("at request 2, in messages[1].content"), "{}", missed.text());
    assert_eq!(server.chat(&title()), "400 bad_request");
    let found = &server.report(&place)["divergence"];
    let expected = json!(["user_input", 2, "\"Fix the slow parser.\"", "\"Fix the fast parser.\""]);
    assert_eq!(json!([found["cause"], found["request"], found["recorded"], found["now"]]), expected);
}

#[test]
fn each_kind_of_change_has_its_cause() {
    let place = recorded();
    let changes = [
        ("model", json!("other"), "settings"),
        ("temperature", json!(0.5), "settings"),
        ("tools", json!([{"type": "function", "function": {"name": "f"}}]), "tools"),
        ("messages", json!([says("system", "You make bugs."), says("user", "Fix the slow parser.")]), "instructions"),
    ];
    for (member, value, cause) in changes {
        let server = Running::server(&place, &[]);
        let mut request = chat(&main("Fix the slow parser."));
        request[member] = value;
        server.post(Wire::Chat, &request);
        let found = &server.report(&place)["divergence"];
        assert_eq!(json!([found["cause"], found["request"]]), json!([cause, 2]), "{found}");
        assert!(found["field"].as_str().unwrap().starts_with(member));
    }
}

#[test]
fn what_the_user_ignores_is_no_difference() {
    let place = recorded();
    let server = Running::server(&place, &["--ignore", r"the (\w+) parser"]);
    assert_eq!(server.chat(&main("Fix the fast parser.")), "500 server");
    assert_eq!(server.chat(&main("Fix the fast lexer.")), "400 bad_request");
}

#[test]
fn a_request_too_few_or_too_many_fails_the_run() {
    let place = recorded();
    for (times, request) in [(1, 2), (2, 1)] {
        let server = Running::server(&place, &[]);
        (0..times).for_each(|_| drop(server.chat(&title())));
        let report = server.report(&place);
        let found = &report["divergence"];
        assert_eq!(json!([report["requests"], found["cause"], found["request"]]), json!([1, "outcome", request]));
    }
}

#[test]
fn loose_serves_in_order_and_only_reports() {
    let place = recorded();
    let server = Running::server(&place, &["--loose"]);
    let answers =
        [main("Fix the slow parser."), main("Fix the slow parser."), main("Other.")].map(|it| server.chat(&it));
    assert_eq!(answers, ["Title", "500 server", "First"]);
    let report = server.report(&place);
    let differences = report["differences"].as_array().unwrap().iter().map(|it| json!([it["request"], it["cause"]]));
    assert_eq!(json!(differences.collect::<Vec<_>>()), json!([[1, "instructions"], [3, "user_input"], [4, "outcome"]]));
    assert_eq!(report["ok"], true);
}

#[test]
fn ids_that_the_client_makes_up_are_mapped_both_ways() {
    let run = |provider: &Running, process: u32, seconds: &str| {
        let mut messages = vec![says("user", "Start it."), calls("call_1", "start", &json!({}))];
        assert_eq!(provider.chat(&messages[..1]), "start {}");
        messages.push(result(
            "call_1",
            &format!("Wall time: {seconds} seconds\nProcess running with session ID {process}"),
        ));
        assert_eq!(provider.chat(&messages), format!(r#"stop {{"other":141234,"process":{process}}}"#));
        messages.push(calls("call_2", "stop", &json!({"other": 141234, "process": process})));
        messages.push(result("call_2", &format!("stopped\n{process}")));
        assert_eq!(provider.chat(&messages), format!("{process} is gone."));
    };
    let place = Place::new();
    let script = "call start\n---\ncall stop {\"other\":141234,\"process\":41234}\n---\nsay 41234 is gone.";
    record(&place, script, |proxy| run(proxy, 41234, "0.5"));
    let server = Running::server(&place, &[]);
    run(&server, 977, "1.25");
    assert_eq!(server.report(&place)["ok"], true);
}

#[test]
fn requests_that_differ_only_in_what_is_masked_or_in_their_past_keep_their_own_answers() {
    let ticket =
        |digit: &str| json!({"model": "m", "input": format!("Close 01a2ad00-4a5e-7281-8713-4b79d756874{digit}")});
    let after = |id: &str| json!({"model": "m", "input": "Why?", "previous_response_id": id});
    let requests = [ticket("1"), ticket("2"), after("resp_1"), after("resp_2")];
    let place = Place::new();
    record(&place, "say a\n---\nsay b\n---\nsay c\n---\nsay d", |proxy| {
        requests.iter().for_each(|request| drop(proxy.post(Wire::Responses, request)));
    });
    let server = Running::server(&place, &[]);
    let answers = [1, 0, 3, 2].map(|at| said(Wire::Responses, &server.post(Wire::Responses, &requests[at])));
    assert_eq!(answers, ["b", "a", "d", "c"]);
    let context = place.run(&["context", "last", "--request", "4", "--json"]).exits(0).json();
    assert_eq!(context["input"][1]["content"][0]["text"], "b");
}

#[test]
fn a_sub_agents_answer_waits_for_the_request_that_its_parent_sent_meanwhile() {
    let task = "Review the parser, please.";
    let parent =
        [says("user", "Delegate."), calls("call_1", "spawn", &json!({"task": task})), result("call_1", "started")];
    let child = chat(&[says("user", task)]).to_string();
    let place = Place::new();
    record(&place, &format!("call spawn {{\"task\":\"{task}\"}}\n---\nsay Hm\nstall\n---\nsay Waiting"), |proxy| {
        proxy.chat(&parent[..1]);
        let mut open = proxy.begin("POST", "/v1/chat/completions", &[], child.as_bytes());
        open.head().unwrap();
        proxy.chat(&parent);
    });
    let server = Running::server(&place, &[]);
    server.chat(&parent[..1]);
    let mut open = server.begin("POST", "/v1/chat/completions", &[], child.as_bytes());
    let early = std::thread::spawn(move || open.head().map(|_| std::time::Instant::now()));
    // This gives a server that does not wait the time to show it.
    std::thread::sleep(std::time::Duration::from_millis(200));
    let sent = std::time::Instant::now();
    assert_eq!(server.chat(&parent), "Waiting");
    assert!(early.join().unwrap().unwrap() > sent);
}
