//! A rule that cannot match is a mistake, and one that merely did not match is none.

use rollbook_core::build;
use rollbook_trace::event::{CallResult, Outcome, Settings};
use rollbook_trace::{Answer, Recorder, RuleSet, Trace};
use serde_json::json;

use crate::transcript::Transcript;

/// A session that was offered four tools, in the shapes of different APIs, and called `refund` with these arguments.
fn shop(arguments: &[&str]) -> Trace {
    let refund = json!({"properties": {
        "amount": {"type": "integer"},
        "order": {"type": "object", "properties": {"order_id": {"type": "string"}}},
    }});
    let tools = json!([
        {"type": "function", "function": {"name": "refund", "parameters": refund}},
        {"name": "delete_account", "input_schema": {"properties": {"account_id": {"type": "string"}}}},
        {"type": "function", "name": "create_file", "parameters": {"properties": {"file_path": {"type": "string"}}}},
        {"type": "namespace", "name": "mcp__mail", "tools": [{"type": "function", "name": "send"}]},
    ]);
    let mut recorder = Recorder::in_memory("shop", "model").unwrap();
    recorder
        .configure(build!(Settings { tools: Some(tools.to_string().as_str().into()), ..Settings::default() }))
        .unwrap();
    let turn = recorder.start_turn("Refund it.").unwrap();
    for (at, arguments) in arguments.iter().enumerate() {
        let request = recorder.start_inference(turn).unwrap();
        let calls = recorder.finish_inference(request, Answer::new().call(format!("c{at}"), "refund", *arguments));
        recorder.finish_call(calls.unwrap()[0], CallResult::exited(0, "")).unwrap();
    }
    recorder.end_turn(turn, Outcome::Completed).unwrap();
    recorder.finish().unwrap()
}

/// Forbids each condition. With an empty message the rule must hold, and otherwise have one finding that contains it.
#[track_caller]
fn forbidding(trace: &Trace, cases: &[(&str, &str)]) {
    for (condition, message) in cases {
        let text = format!("[rules.r]\neach = 'call'\nforbid = \"{condition}\"");
        let report = RuleSet::built_in().no_strict().with_text("rules.toml", &text).unwrap().check(trace).report;
        let found: Vec<_> = report.findings.iter().map(|finding| finding.message.as_str()).collect();
        if message.is_empty() {
            assert_eq!((report.rules["r"].as_str(), found), ("held", Vec::new()), "{condition}");
        } else {
            assert!(!report.ok && matches!(found[..], [only] if only.contains(message)), "{condition}: {found:?}");
        }
    }
}

#[test]
fn a_name_that_is_close_to_an_offered_tool_is_a_mistake() {
    let cases = [
        ("call.name == 'delete_account'", ""),
        ("call.name == 'delete_file'", ""),
        ("call.name in ['delete_account', 'deleteAccount']", ""),
        ("call.name.startsWith('delete')", ""),
        ("call.name == 'delete_acount'", "did you mean `delete_account`?"),
        ("'deleteAccount' == call.name", "did you mean `delete_account`?"),
        ("call.name in ['send', 'refnud']", "did you mean `refund`?"),
        ("call.name == 'mcp__mail__send'", "did you mean `send`?"),
        ("call.name.startsWith('Delete')", "did you mean `delete_account`?"),
        ("call.name.matches('^(refnd|wire)$')", "did you mean `refund`?"),
        ("call.name.matches('^mcp__bank__(refnd|wire)_')", ""),
        ("['refnd', 'wire'].exists(name, name == call.name)", "did you mean `refund`?"),
        ("call.name == 'delete_*'", "did you mean `delete_account`?"),
        ("call.name in {'refnd': 1}", "did you mean `refund`?"),
        ("'Refund' in call.turn.calls.map(c, c.name)", "did you mean `refund`?"),
    ];
    forbidding(&shop(&[r#"{"amount": 5}"#]), &cases);
}

#[test]
fn an_agents_own_tools_are_known_without_schemas() {
    let read =
        Transcript::new("s").user("go").call("a", "Read", json!({"file_path": "x"})).result("a", "").says("ok").read();
    let cases = [
        ("call.name == 'Bash'", ""),
        ("call.name in ['Bash', 'bash', 'write']", ""),
        ("call.name == 'exec_command'", ""),
        ("call.name == 'bash'", "did you mean `Bash`?"),
        ("call.name == 'Bash' && has(call.arguments.cmd)", "did you mean `command`?"),
    ];
    forbidding(&read.trace, &cases);
}

#[test]
fn a_key_that_is_close_to_an_argument_is_a_mistake() {
    let cases = [
        ("has(call.arguments.account_id)", ""),
        ("has(call.arguments.force)", ""),
        ("has(call.arguments.accountId) || has(call.arguments.account_id)", ""),
        ("has(call.arguments.amonut)", "did you mean `amount`?"),
        ("call.arguments['Amount'] > 9", "did you mean `amount`?"),
        ("'acount_id' in call.arguments", "did you mean `account_id`?"),
        ("has(call.arguments.order) && has(call.arguments.order.orderId)", "did you mean `order_id`?"),
        ("call.name == 'create_file' && has(call.arguments.path)", "did you mean `file_path`?"),
    ];
    forbidding(&shop(&[r#"{"amount": 5}"#]), &cases);
}

#[test]
fn comparing_a_number_with_text_is_a_mistake() {
    let cases = [
        ("call.arguments.amount == 100", ""),
        ("string(call.arguments.amount) == '100'", ""),
        ("call.arguments.amount == '5'", "`amount` is a number"),
        ("call.arguments.amount in ['5', '6']", "`amount` is a number"),
        ("has(call.arguments.account_id) && call.arguments.account_id == 7", "`account_id` is text"),
    ];
    forbidding(&shop(&[r#"{"amount": 5}"#]), &cases);
    let mixed = [("call.arguments.amount == 100", "double("), ("double(call.arguments.amount) > 100.0", "")];
    forbidding(&shop(&[r#"{"amount": 5}"#, r#"{"amount": "100"}"#]), &mixed);
}
