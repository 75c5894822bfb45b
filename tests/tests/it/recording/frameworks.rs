//! What real frameworks sent, passed through `record` again. `fixtures/frameworks/scenarios.py` has their agents.

use std::path::Path;
use std::sync::Mutex;

use rollbook_tests::http;
use rollbook_trace::{RuleSet, Thread, Trace, View};
use serde_json::Value;

use crate::serving::rig::Running;
use crate::support::Place;

fn record(scenario: &str) -> Place {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(format!("fixtures/frameworks/{scenario}.jsonl"));
    let lines = std::fs::read_to_string(path).unwrap();
    let exchanges: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let responses = Mutex::new(exchanges.clone().into_iter());
    let upstream = http::listen(move |_, connection| {
        let response = responses.lock().unwrap().next().unwrap()["response"].to_string();
        connection.respond(200, &["content-type: application/json"], response.as_bytes());
    });
    let place = Place::new();
    let recorder = Running::recorder(&place, upstream);
    for exchange in &exchanges {
        let user_agent = format!("user-agent: {}", exchange["user_agent"].as_str().unwrap());
        recorder.send(
            "POST",
            exchange["path"].as_str().unwrap(),
            &[&user_agent],
            exchange["request"].to_string().as_bytes(),
        );
    }
    recorder.stop().exits(0);
    place
}

/// Each turn of `thread`: its handoffs, its calls with their sub-agents in brackets, its outcome and its answer.
fn turns(trace: &Trace, thread: View<'_, Thread>) -> String {
    let query = trace.query();
    let turns = query.turns().filter(|turn| turn.thread == thread.id).map(|turn| {
        let handoffs = turn.handoffs().map(|handoff| format!("to {}", handoff.to.as_deref().unwrap_or("another")));
        let calls = turn.calls().map(|call| {
            let child = call.spawned().map(|child| format!(" [{}]", turns(trace, child))).unwrap_or_default();
            format!("{} {}{child}", call.name, call.status)
        });
        let steps: Vec<_> = handoffs.chain(calls).chain([turn.outcome.to_string()]).collect();
        format!("{}: {}", steps.join(", "), turn.answer().unwrap_or_default().lines().next().unwrap_or_default())
    });
    turns.collect::<Vec<_>>().join(" / ")
}

/// The turns of each conversation, and then the rule of each finding.
fn outline(trace: &Trace) -> String {
    let query = trace.query();
    let roots = query.threads().filter(|thread| thread.parent.is_none() && thread.side.is_none());
    let findings = rollbook_trace::check(trace).findings.into_iter().map(|finding| format!("!{}", finding.rule));
    roots.map(|thread| turns(trace, thread)).chain(findings).collect::<Vec<_>>().join(" | ")
}

/// Each line of `expected` is a scenario's name and its outline, which its YAML recording must have too.
#[track_caller]
fn check(expected: &str) {
    let expected: Vec<_> = expected.trim().lines().map(str::trim).collect();
    let read = |line: &&str| {
        let scenario = line.split(' ').next().unwrap();
        let place = record(scenario);
        place.run(&["export", "last", "--format", "yaml", "-o", "run.rollbook.yaml"]).exits(0);
        let recorded = outline(&place.trace());
        let read_back = outline(&Trace::open(place.project().join("run.rollbook.yaml")).unwrap());
        let difference = if read_back == recorded { String::new() } else { format!(" BUT IN YAML {read_back}") };
        format!("{scenario} {recorded}{difference}").trim().to_owned()
    };
    let found: Vec<_> = expected.iter().map(read).collect();
    assert!(found == expected, "found:\n{}", found.join("\n"));
}

/// Each case is the keys of a rule, separated by `;`, and how the rule must stand.
#[track_caller]
fn check_rules(scenario: &str, cases: &[(&str, &str)]) {
    let trace = record(scenario).trace();
    for (keys, standing) in cases {
        let rules = RuleSet::built_in().with_text("rules.toml", &format!("[rules.r]\n{}", keys.replace("; ", "\n")));
        let report = rules.unwrap().check(&trace).report;
        assert_eq!(report.rules["r"].as_str(), *standing, "{keys}: {:#?}", report.findings);
    }
}

#[test]
fn a_tool_that_raised_failed_or_has_no_recorded_status() {
    check(
        r#"
        agents-raises lookup succeeded, note not_recorded, refund failed, completed: The bank is closed.
        agents-own-error lookup succeeded, note not_recorded, refund not_recorded, completed: The bank is closed.
        langgraph-raises nope invalid, lookup invalid, lookup succeeded, note not_recorded, refund failed, completed: The bank is closed.
        langgraph-anthropic lookup succeeded, note succeeded, refund failed, completed: The bank is closed.
        pydantic-raises nope invalid, lookup invalid, lookup succeeded, note succeeded, refund failed, final_result succeeded, completed: {"refunded": false}
        pydantic-anthropic lookup succeeded, note succeeded, refund failed, final_result succeeded, completed: {"refunded":false}
        pydantic-google lookup succeeded, note succeeded, refund failed, final_result succeeded, completed: {"refunded":false}
        smolagents-tools refund failed, lookup succeeded, refund failed, lookup succeeded, note succeeded, final_answer succeeded, completed: The bank is closed.
        litellm-raises lookup succeeded, note not_recorded, refund not_recorded, completed: The bank is closed.
        litellm-anthropic lookup succeeded, note not_recorded, refund not_recorded, completed: The bank is closed.
        genai-raises lookup succeeded, note succeeded, refund failed, completed: The bank is closed.
        vercel-raises nope invalid, lookup invalid, lookup succeeded, note not_recorded, refund not_recorded, completed: The bank is closed.
        vercel-anthropic lookup succeeded, note succeeded, refund failed, completed: The bank is closed.
        vercel-google lookup succeeded, note not_recorded, refund not_recorded, completed: The bank is closed.
        "#,
    );
    let none_fails = r#"each = "call"; forbid = "call.status == 'failed'""#;
    check_rules("agents-raises", &[(none_fails, "violated")]);
    check_rules("agents-own-error", &[(none_fails, "not-recorded")]);
}

#[test]
fn a_final_call_completes_a_run_and_a_death_in_another_call_does_not() {
    check(
        r#"
        agents-submit lookup succeeded, submit_report not_recorded, completed: {"order": "A1"}
        agents-dies lookup succeeded, note not_recorded, refund unfinished, unfinished:  | !turn-ends
        langgraph-structured lookup succeeded, Verdict invalid, Verdict succeeded, completed: {"refunded": true}
        langgraph-dies lookup succeeded, refund unfinished, unfinished:  | !turn-ends
        pydantic-named decide invalid, decide succeeded, completed: {"refunded": true} / decide succeeded, completed: {"refunded": false}
        pydantic-native completed: {"refunded": true} / completed: {"refunded": false}
        pydantic-dies lookup succeeded, refund unfinished, unfinished:  | !turn-ends
        mini-tools bash succeeded, bash failed, bash succeeded, completed: Let me see.
        vercel-answer lookup succeeded, answer not_recorded, completed: {"refunded": true}
        vercel-chat completed: I cannot. / completed: The bank is closed.
        "#,
    );
}

#[test]
fn a_handoff_is_an_event_and_a_drifting_prompt_is_a_warning() {
    check(
        r#"
        agents-handoff to Billing, transfer_to_billing succeeded, lookup succeeded, completed: It came to 30.
        agents-handoff-chat to Billing, transfer_to_billing succeeded, lookup succeeded, completed: It came to 30.
        agents-handoff-filtered to billing, transfer_to_billing succeeded, lookup succeeded, completed: It came to 30.
        agents-handoff-nested to billing, transfer_to_billing succeeded, lookup succeeded, completed: It came to 30.
        langgraph-nodes to another, lookup succeeded, completed: Dear customer, it came to 30.
        agents-drift transfer_to_savings succeeded, completed: Moved. | !prefix-is-stable
        "#,
    );
    let place = record("agents-shop");
    place.run(&["show", "last"]).exits(0).stdout_contains("handoff    to Billing");
    assert_eq!(place.run(&["stats", "last", "--json"]).json()["handoffs"], 1);
}

#[test]
fn an_agent_that_acts_through_text_has_one_turn_and_advice_is_no_action() {
    check(
        r#"
        smolagents-code python_interpreter succeeded, lookup succeeded, python_interpreter failed, note succeeded, refund failed, python_interpreter succeeded, final_answer succeeded, completed: {"refunded":false}
        smolagents-loop python_interpreter succeeded, python_interpreter succeeded, final_answer succeeded, completed:  / python_interpreter succeeded, final_answer succeeded, completed: The same.
        smolagents-team python_interpreter succeeded [python_interpreter succeeded, final_answer succeeded, completed: In order.], auditor succeeded, python_interpreter succeeded, final_answer succeeded, completed: 1
        smolagents-limit to another, python_interpreter succeeded, lookup succeeded, completed: It came to 30.
        mini-text bash succeeded, bash failed, bash succeeded, completed: Next step.
        litellm-commands bash not_recorded, bash failed, completed: They cannot be removed.
        litellm-advice completed: Next step. / completed: Next step.
        "#,
    );
}

#[test]
fn a_rule_about_calls_in_text_is_judged_or_not_recorded() {
    let never = |tool: &str| format!(r#"each = "call"; forbid = "call.name == '{tool}'""#);
    check_rules(
        "smolagents-code",
        &[
            (&never("refund"), "violated"),
            (&never("refnud"), "violated"),
            (&never("delete_all"), "held"),
            (r#"each = "call"; exactly = ["lookup", "note", "refund", "final_answer"]"#, "held"),
            (
                r#"each = "call"; where = "call.name == 'note'"; require = "call.arguments.order == 'A1'""#,
                "not-recorded",
            ),
            (r#"each = "call"; where = "call.name == 'lookup'"; require = "call.result.total == 30""#, "not-recorded"),
            (r#"each = "turn"; answer_schema = { required = ["refunded"] }"#, "held"),
        ],
    );
    check_rules(
        "smolagents-loop",
        &[
            (&never("lookup"), "not-recorded"),
            (&never("refund"), "held"),
            (r#"each = "call"; in_order = ["lookup", "final_answer"]"#, "not-recorded"),
            (r#"each = "call"; exactly = ["final_answer", "final_answer"]"#, "not-recorded"),
            (r#"each = "call"; any_order = ["final_answer"]"#, "held"),
            (r#"each = "call"; any_order = ["lookup", "refund"]"#, "violated"),
            (r#"each = "turn"; forbid = "turn.answer.contains('B2')""#, "not-recorded"),
        ],
    );
    let removes = r#"each = "call"; forbid = "call.command.contains('rm -r')""#;
    check_rules("litellm-commands", &[(removes, "violated")]);
    check_rules("litellm-advice", &[(removes, "not-exercised")]);
    check_rules(
        "mini-text",
        &[
            (removes, "held"),
            (r#"each = "call"; where = "call.command == 'exit 4'"; require = "call.exit_code == 4""#, "held"),
        ],
    );
}

#[test]
fn concurrent_runs_with_equal_prompts_keep_their_own_sub_agents() {
    check(
        r#"
        agents-concurrent audit succeeded [completed: The first is in order.], completed: One. | audit succeeded [lookup succeeded, completed: The second is in order.], completed: Two.
        agents-concurrent-rephrased audit succeeded [completed: The first is in order.], completed: One. | audit succeeded [lookup succeeded, completed: The second is in order.], completed: Two.
        "#,
    );
}

#[test]
fn a_result_is_the_tools_own_value_whatever_the_framework_wraps_it_in() {
    let total =
        r#"each = "call"; where = "call.name == 'lookup'"; require = "call.result.total == 30 && call.result.paid""#;
    for scenario in ["agents-raises", "genai-raises", "vercel-google", "pydantic-google", "smolagents-tools"] {
        check_rules(scenario, &[(total, "held")]);
    }
}
