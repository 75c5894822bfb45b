//! Totals say what they leave out, and rules pass on nothing that a proxy did not decode.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rollbook_core::build;
use rollbook_trace::event::{CallResult, Ending, Exchange, Outcome, Usage};
use rollbook_trace::testing::assert_none;
use rollbook_trace::{Answer, Breakdown, By, Recorder, RuleSet, Shortfall, Trace};
use serde_json::json;

use crate::rollout::{Read, Rollout};
use crate::support::Written;
use crate::transcript::Transcript;

const RULES: &str = "[rules.calls]\neach = 'call'\nforbid = \"call.command == 'rm'\"\n\
    [rules.tokens]\neach = 'session'\nrequire = 'session.tokens < 500'\n\
    [rules.turn-tokens]\neach = 'turn'\nrequire = 'turn.tokens < 500'\n";

fn shortfalls(trace: &Trace) -> Vec<Shortfall> {
    trace.stats().shortfalls.iter().collect()
}

/// A turn of 110 tokens with one call, and then an exchange that was not decoded.
fn with_exchange(method: &str, path: &str, response: &str) -> Trace {
    let mut recorder = Recorder::in_memory("agent", "chat").unwrap();
    let turn = recorder.start_turn("go").unwrap();
    let request = recorder.start_inference(turn).unwrap();
    let answer = Answer::new().call("c1", "shell", r#"{"cmd": "ls"}"#).usage(Usage::new(100, 10));
    let calls = recorder.finish_inference(request, answer).unwrap();
    recorder.finish_call(calls[0], CallResult::exited(0, "")).unwrap();
    recorder.end_turn(turn, Outcome::Completed).unwrap();
    let trace = recorder.finish().unwrap();
    let exchange = build!(Event::HttpExchanged {
        method: method.into(),
        path: path.into(),
        request: r#"{"model": "embedder"}"#.into(),
        response: response.into(),
        exchange: build!(Exchange { status: Some(200), ..Exchange::new(Ending::Closed) }).into(),
    });
    Written::new(trace.records().iter().map(|record| trace.load(record).unwrap().event).chain([exchange])).trace()
}

/// Whether the check passes, and the standings of the user's three rules and a built-in one.
fn verdict(trace: &Trace) -> (bool, [&'static str; 4]) {
    let report = RuleSet::built_in().with_text("rules.toml", RULES).unwrap().check(trace).report;
    (report.ok, ["calls", "tokens", "turn-tokens", "call-runs-once"].map(|rule| report.rules[rule].as_str()))
}

#[test]
fn a_post_that_was_not_decoded_holds_no_rule_on_calls_or_tokens() {
    for (method, path) in [("GET", "/v1/models"), ("POST", "/v1/messages/count_tokens")] {
        let harmless = with_exchange(method, path, "{}");
        assert_eq!((verdict(&harmless), shortfalls(&harmless)), ((true, ["held"; 4]), Vec::new()));
    }
    let hiding = with_exchange("POST", "/v1/completions", "{}");
    let mut exported = Vec::new();
    hiding.export_jsonl(&mut exported).unwrap();
    for trace in [&hiding, &Read::bytes(exported).trace] {
        assert_eq!(verdict(trace), (false, ["not-recorded"; 4]));
        assert_eq!(shortfalls(trace), [Shortfall::UndecodedRequests]);
    }
    assert!(RuleSet::built_in().with_text("rules.toml", RULES).unwrap().no_strict().check(&hiding).report.ok);
    assert!(catch_unwind(AssertUnwindSafe(|| assert_none(hiding.query().calls(), "removes", |_| false))).is_err());
}

#[test]
fn embeddings_count_as_tokens_and_touch_no_rule_on_calls() {
    let response = json!({"data": [{"embedding": vec![0.25; 64]}], "usage": {"prompt_tokens": 700}});
    let counted = with_exchange("POST", "/v1/embeddings", &response.to_string());
    assert_eq!(verdict(&counted), (false, ["held", "violated", "violated", "held"]));
    assert_eq!((counted.stats().tokens.input, shortfalls(&counted)), (800, Vec::new()));
    let mut by_model = Breakdown::new(By::Model);
    by_model.add(counted.session());
    let rows: Vec<_> = by_model.rows().iter().map(|row| (row.name.as_str(), row.tokens.unwrap().input)).collect();
    assert_eq!(rows, [("embedder", 700), ("chat", 100)]);

    let uncounted = with_exchange("POST", "/v1/embeddings", "{}");
    assert_eq!(verdict(&uncounted), (false, ["held", "not-recorded", "not-recorded", "held"]));
    assert_eq!(shortfalls(&uncounted), [Shortfall::Usage]);
}

#[test]
fn only_the_turn_that_compacted_lacks_the_tokens_of_the_summary() {
    let call = json!({"type": "tool_use", "id": "c1", "name": "Bash", "input": {"command": "ls"}});
    let asked = Transcript::new("s").turn("one", "1").user("two").block("m", call).result("c1", "a.txt");
    let read = asked.compacted("We listed the files.").says("2").read();
    let query = read.trace.query();
    let tokens: Vec<_> = query.turns().map(|turn| turn.usage().ok().map(|usage| usage.total())).collect();
    assert_eq!((tokens, shortfalls(&read.trace)), (vec![Some(110), None], vec![Shortfall::SummaryTokens]));
}

#[test]
fn each_missing_part_makes_totals_lower_bounds() {
    let asked = || Rollout::legacy("a").prompt("fix");
    let whole = || asked().step("c1", "ls", 0).answer("ok");
    assert_eq!(shortfalls(&whole().read().trace), []);
    let spawned = asked().call("c1", "spawn_agent", json!({})).output("c1", r#"{"agent_id": "b"}"#).count(100);
    let program = json!({"type": "custom_tool_call", "call_id": "c1", "name": "exec", "input": "tools.view_image(a)"});
    let cell = asked().item(program).item(json!({"type": "custom_tool_call_output", "call_id": "c1", "output": ""}));
    for (read, shortfall) in [
        (asked().say("ok").end().read(), Shortfall::Usage),
        (spawned.answer("ok").read(), Shortfall::SubAgents),
        (cell.count(100).answer("ok").read(), Shortfall::CellCalls),
        (Read::bytes(whole().text() + "{\"time\n"), Shortfall::LostRecords),
        (whole().line("hologram", json!({})).read(), Shortfall::UnknownRecords),
    ] {
        assert_eq!(shortfalls(&read.trace), [shortfall]);
    }
}
