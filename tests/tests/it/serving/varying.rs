//! What agents do differently from one run to the next: the order of results, and the values that they make up.

use rollbook_core::wire::Wire;
use serde_json::{Value, json};

use super::rig::{Running, calls, record, result, said, says};
use crate::support::Place;

const A: &str = "call_1";
const B: &str = "call_2";
const REMINDER: &str = "\n\n<system-reminder>\nKeep going.\n</system-reminder>";

/// A request whose two parallel calls have these results, in this order.
fn request(wire: Wire, results: [(&str, &str); 2]) -> Value {
    let each = |make: &dyn Fn(&str, &str) -> Value| Vec::from(results.map(|(id, text)| make(id, text)));
    let asked = |make: &dyn Fn(&str) -> Value| Vec::from([A, B].map(make));
    let step = match wire {
        Wire::Responses => [
            asked(&|id| json!({"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"})),
            each(&|id, text| json!({"type": "function_call_output", "call_id": id, "output": text})),
        ]
        .concat(),
        Wire::Chat => {
            let made = asked(&|id| calls(id, "f", &json!({}))["tool_calls"][0].clone());
            [vec![json!({"role": "assistant", "tool_calls": made})], each(&result)].concat()
        }
        _ => {
            let made = asked(&|id| json!({"type": "tool_use", "id": id, "name": "f", "input": {}}));
            let blocks = each(&|id, text| json!({"type": "tool_result", "tool_use_id": id, "content": text}));
            vec![json!({"role": "assistant", "content": made}), json!({"role": "user", "content": blocks})]
        }
    };
    let conversation = [vec![says("user", "Go.")], step].concat();
    json!({"model": "m", "max_tokens": 9, "stream": true, wire.conversation(): conversation})
}

fn recorded(wire: Wire, results: [(&str, &str); 2]) -> Place {
    let place = Place::new();
    record(&place, "say Done.", |proxy| assert_eq!(said(wire, &proxy.post(wire, &request(wire, results))), "Done."));
    place
}

/// The cause and the call of the divergence, or null.
fn verdict(place: &Place, wire: Wire, results: [(&str, &str); 2], options: &[&str]) -> Value {
    let server = Running::server(place, options);
    server.post(wire, &request(wire, results));
    let found = &server.report(place)["divergence"];
    if found.is_null() { Value::Null } else { json!([found["cause"], found["call_id"]]) }
}

#[test]
fn results_of_parallel_calls_match_in_any_order_and_stay_tied_to_their_calls() {
    for wire in [Wire::Responses, Wire::Chat, Wire::Messages] {
        let place = recorded(wire, [(A, "one"), (B, "two")]);
        assert_eq!(verdict(&place, wire, [(B, "two"), (A, "one")], &[]), Value::Null, "{wire}");
        assert_eq!(verdict(&place, wire, [(B, "two"), (A, "1")], &[]), json!(["tool_output", A]), "{wire}");
        assert_eq!(verdict(&place, wire, [(B, "one"), (A, "two")], &[])[0], "tool_output", "{wire}");
        assert_eq!(verdict(&place, wire, [(B, "two"), (A, "one")], &["--keep", "call-order"])[0], "tool_output");
    }
}

#[test]
fn a_reminder_may_follow_whichever_result_came_last_and_is_still_compared() {
    let wire = Wire::Messages;
    let [first, second] = ["one", "two"].map(|text| format!("{text}{REMINDER}"));
    let place = recorded(wire, [(A, " one\n"), (B, &second)]);
    assert_eq!(verdict(&place, wire, [(B, "two"), (A, &first)], &[]), Value::Null);
    assert_eq!(verdict(&place, wire, [(B, "two"), (A, &first.replace("going", "still"))], &[])[0], "tool_output");
    assert_eq!(verdict(&place, wire, [(B, "two"), (A, "one")], &[])[0], "tool_output");

    let record_turn = |results| {
        let second = request(wire, results);
        let mut first = second.clone();
        first["messages"] = json!([says("user", "Go.")]);
        record(&place, "call f {}\ncall f {}\n---\nsay Done.", |proxy| {
            drop([first, second].map(|it| proxy.post(wire, &it)))
        });
        place.trace().session().id.clone()
    };
    let earlier = record_turn([(A, " one\n"), (B, &second)]);
    let later = [(first.clone(), 0), (first.replace("going", "still"), 1), (first.replace("one", "1"), 1)];
    for (text, status) in &later {
        place.run(&["diff", &earlier, &record_turn([(B, "two"), (A, text)])]).exits(*status);
    }
}

#[test]
fn only_a_search_tools_lines_may_come_in_any_order() {
    let wire = Wire::Messages;
    let run = |server: &Running, results| {
        let mut second = request(wire, results);
        second["tools"] = json!([{"name": "Grep"}, {"name": "Bash"}]);
        second["messages"][1]["content"][0]["name"] = "Grep".into();
        second["messages"][1]["content"][1]["name"] = "Bash".into();
        let mut first = second.clone();
        first["messages"] = json!([says("user", "Go.")]);
        for body in [first, second] {
            server.send("POST", "/v1/messages", &["user-agent: claude-cli/2.1.328"], body.to_string().as_bytes());
        }
    };
    let place = Place::new();
    record(&place, "call Grep {}\ncall Bash {}\n---\nsay Done.", |proxy| run(proxy, [(A, "a\nb\n"), (B, "c\nd")]));
    let ok = |results, options: &[&str]| {
        let server = Running::server(&place, options);
        run(&server, results);
        server.report(&place)["ok"] == true
    };
    assert!(ok([(A, "b\na\n"), (B, "c\nd")], &[]));
    assert!(!ok([(A, "b\na\n"), (B, "c\nd")], &["--keep", "call-order"]));
    assert!(!ok([(A, "b\nx\n"), (B, "c\nd")], &[]));
    assert!(!ok([(A, "a\nb\n"), (B, "d\nc")], &[]));
}

#[test]
fn the_files_that_are_shown_again_after_a_compaction_may_come_in_any_order() {
    let notes = |(path, content): (&str, &str)| {
        [format!("Called the Read tool with the following input: {path}"), format!("Result: {content}")]
            .map(|note| format!("<system-reminder>\n{note}\n</system-reminder>"))
    };
    let run = |server: &Running, files: [(&str, &str); 2]| {
        let notes = files.map(notes).concat();
        let texts = notes.iter().cloned().chain([format!("Go.\n\n{}", notes.join("\n\n"))]);
        let content = Vec::from_iter(texts.map(|text| json!({"type": "text", "text": text})));
        let messages = json!([{"role": "user", "content": content}]);
        let body = json!({"model": "m", "max_tokens": 9, "tools": [{"name": "Read"}], "messages": messages});
        server.send("POST", "/v1/messages", &["user-agent: claude-cli/2.1.328"], body.to_string().as_bytes());
    };
    let place = Place::new();
    record(&place, "say Done.", |proxy| run(proxy, [("a", "1"), ("b", "2")]));
    for (files, is_same) in [([("b", "2"), ("a", "1")], true), ([("b", "1"), ("a", "2")], false)] {
        let server = Running::server(&place, &[]);
        run(&server, files);
        assert_eq!(server.report(&place)["ok"], is_same, "{files:?}");
    }
}

#[test]
fn what_each_agent_makes_up_may_differ_and_the_text_around_it_may_not() {
    let cases = [
        ("Output: ok\nProcess Group PGID: #", ["43", "977"]),
        ("ok\n<shellId: # completed with exit code 0>", ["0", "1"]),
        ("ok\n<usage>subagent_tokens: 9\ntool_uses: 1\nduration_ms: #</usage>", ["799", "12"]),
        ("<task id=\"ses_d31ec681dffeNPZMC765Fibf#\">ok</task>", ["rw", "Zz"]),
        ("ok. Full output: /tmp/pi-bash-eb98617962e32d#.log", ["3a", "77"]),
        ("ok. Saved to: /tmp/17987540370#-copilot-tool-output-29-da5385bc.txt", ["51", "99"]),
    ];
    for (text, values) in cases {
        let [old, new] = values.map(|value| text.replace('#', value));
        let place = recorded(Wire::Chat, [(A, &old), (B, "two")]);
        assert_eq!(verdict(&place, Wire::Chat, [(A, &new), (B, "two")], &[]), Value::Null, "{text}");
        let changed = verdict(&place, Wire::Chat, [(A, &new.replace("ok", "no")), (B, "two")], &[]);
        assert_eq!(changed, json!(["tool_output", A]), "{text}");
    }
}
