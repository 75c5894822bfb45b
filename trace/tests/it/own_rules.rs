//! A user's own rules hold, are violated at the right line, or say that the source cannot tell.

use rollbook_trace::event::{CallResult, CallStatus, Outcome, Verdict};
use rollbook_trace::{Answer, Level, Recorder, RuleSet, Severity, Trace};
use serde_json::json;

use crate::rollout::{Rollout, exited};
use crate::transcript::Transcript;

const EXAMPLES: &str = include_str!("../../examples/rules.toml");

/// How the rule `name` came out, and the line of each finding.
fn judged(rules: &str, name: &str, trace: &Trace) -> String {
    let report = RuleSet::built_in().no_strict().with_text("rules.toml", rules).unwrap().check(trace).report;
    let findings = report.findings.iter().filter(|finding| finding.rule == name);
    findings.fold(report.rules[name].to_string(), |all, finding| format!("{all} {}", finding.line.unwrap_or(0)))
}

#[track_caller]
fn example(name: &str, rollout: Rollout, expected: &str) {
    assert_eq!(judged(EXAMPLES, name, &rollout.answer("ok").read().trace), expected);
}

/// `keys` are separated by `;`.
#[track_caller]
fn rule(keys: &str, trace: &Trace, expected: &str) {
    assert_eq!(judged(&format!("[rules.r]\n{}", keys.replace("; ", "\n")), "r", trace), expected, "{keys}");
}

/// A turn that has had its prompt. The next line is line 6.
fn asked() -> Rollout {
    Rollout::legacy("a").prompt("fix")
}

impl Rollout {
    fn patch_applied(self, id: &str, path: &str) -> Self {
        self.event("patch_apply_end", json!({"call_id": id, "success": true, "changes": {path: {"type": "update"}}}))
    }

    fn freeform(self, id: &str, name: &str, input: &str) -> Self {
        self.item(json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": input}))
    }

    fn freeform_output(self, id: &str) -> Self {
        self.item(json!({"type": "custom_tool_call_output", "call_id": id, "output": "Success."}))
    }

    /// Four lines.
    fn patching(self, id: &str, path: &str) -> Self {
        self.freeform(id, "apply_patch", "").patch_applied(id, path).freeform_output(id).count(100)
    }
}

#[test]
fn no_command_matching_a_pattern_ran() {
    example("no-force-push", asked().step("c1", "git push origin main", 0), "held");
    example("no-force-push", asked().step("c1", "ls", 0).step("c2", "git push origin --force", 1), "violated 9");
    example("no-force-push", asked(), "not-exercised");
    let cell = |program| asked().freeform("c1", "exec", program).freeform_output("c1").count(100);
    example("no-force-push", cell("await tools.exec_command({cmd})"), "not-recorded");
    example("no-force-push", cell("await tools[name]({cmd})"), "not-recorded");
    example("no-force-push", cell("await tools.update_plan(plan)"), "held");
    let spawn = asked().call("c1", "spawn_agent", json!({})).output("c1", r#"{"agent_id": "b"}"#).count(100);
    example("no-force-push", spawn, "not-recorded");
}

#[test]
fn tests_ran_and_passed_after_the_last_patch() {
    let name = "tests-pass-after-last-patch";
    let patched = || asked().patching("p1", "/shop/src/a.rs");
    example(name, patched().step("c1", "cargo test", 1).step("c2", "cargo test", 0), "held");
    example(name, patched().step("c1", "cargo test", 1), "violated 6");
    example(name, patched().patching("p2", "/shop/b"), "violated 10");
    example(name, patched().step("c1", "cargo test", 0).patching("p2", "/shop/b"), "violated 13");
    example(name, asked().step("c1", "ls", 0), "not-exercised");
    let running = "Chunk ID: 1a\nWall time: 1 seconds\nProcess running with session ID 7\nOutput:\n";
    example(name, patched().command("c1", "cargo test").output("c1", running).count(100), "not-recorded");
    let together = asked().freeform("p1", "apply_patch", "").command("c1", "cargo test").patch_applied("p1", "/shop/a");
    example(name, together.freeform_output("p1").output("c1", &exited(0, "")).count(100), "not-recorded");
}

#[test]
fn only_files_under_src_changed() {
    let name = "only-src-changes";
    let inside = || asked().patching("p1", "/shop/src/a.rs");
    example(name, inside(), "held");
    example(name, inside().patching("p2", "/shop/README.md"), "violated 10");
    example(name, asked().patching("p1", "/shop/src/../build.rs"), "violated 6");
    example(name, inside().step("c1", "make", 0), "not-recorded");
    example(name, inside().call("c1", "deploy", json!({})).output("c1", "done").count(100), "not-recorded");
    example(name, inside().call("c1", "update_plan", json!({})).output("c1", "done").count(100), "held");
    example(name, asked().step("c1", "make", 0).patching("p1", "/shop/README.md"), "violated 9");
}

#[test]
fn every_patch_was_requested_by_a_code_cell() {
    let cell = asked().freeform("c1", "exec", "await tools.apply_patch(p); await tools.exec_command(c)");
    let cell = cell.patch_applied("exec-1", "/shop/a").freeform_output("c1").count(100);
    example("patches-come-from-cells", cell, "held");
    example("patches-come-from-cells", asked().patching("p1", "/shop/a"), "violated 6");
}

#[test]
fn no_turn_used_too_many_tokens() {
    let spending = |input| asked().command("c1", "ls").output("c1", &exited(0, "")).count(input);
    example("turn-budget", spending(181_719), "held");
    example("turn-budget", spending(181_720), "violated 2");
    assert_eq!(judged(EXAMPLES, "turn-budget", &asked().say("ok").end().read().trace), "not-recorded");
}

#[test]
fn objects_are_counted_in_each_scope() {
    let first = asked().step("c1", "ls", 1).step("c2", "ls", 1).answer("ok");
    let read = first.prompt("again").step("c3", "ls", 1).answer("ok").read();
    let failed = |keys: &str, expected| {
        rule(&format!("each = 'call'; where = 'call.exit_code != 0'; {keys}"), &read.trace, expected);
    };
    failed("at_most = 3; at_least = 3", "held");
    failed("at_most = 2", "violated 19");
    failed("at_most = 2; per = 'turn'", "held");
    failed("at_most = 1; per = 'turn'", "violated 9");
    failed("at_least = 2; per = 'turn'", "violated 15");
    failed("at_least = 4", "violated 1");
    rule("each = 'turn'; require = 'size(turn.calls.filter(c, c.ran)) < 2'", &read.trace, "violated 2");
    rule("each = 'session'; require = 'size(session.calls) == 3 && session.tokens == 550'", &read.trace, "held");
}

#[test]
fn order_is_judged_in_each_scope_and_across_kinds() {
    let read = asked().step("c1", "build", 0).answer("ok").prompt("go").step("c2", "deploy", 0).answer("ok").read();
    let deploy = |keys: &str, expected| {
        rule(&format!("each = 'call'; where = 'call.command == \"deploy\"'; {keys}"), &read.trace, expected);
    };
    deploy("preceded_by = 'call.command == \"build\"'", "held");
    deploy("preceded_by = 'call.command == \"build\"'; per = 'turn'", "violated 16");
    deploy("followed_by = 'call.command == \"build\"'", "violated 16");
    deploy("followed_by = 'call.command == \"deploy\"'", "violated 16");
    deploy("preceded_by = 'turn.outcome == \"completed\"'", "held");
    deploy("followed_by = 'inference.text == \"ok\"'; per = 'turn'", "held");
}

#[test]
fn what_a_source_lacks_decides_nothing() {
    let read = asked().step("c1", "rm x", 0).answer("ok").read();
    for (keys, expected) in [
        ("each = 'approval'; require = 'approval.verdict == \"approved\"'", "not-recorded"),
        ("each = 'approval'; at_most = 0", "not-recorded"),
        ("each = 'approval'; at_least = 1", "not-recorded"),
        ("each = 'call'; require = 'call.approval != null'", "not-recorded"),
        ("each = 'call'; where = 'call.approval == null'; forbid = 'call.ran'", "not-recorded"),
        ("each = 'call'; require = 'call.approval != null || call.ran'", "held"),
        ("each = 'call'; require = 'call.approval != null && !call.ran'", "violated 6"),
        ("each = 'call'; require = 'call.files.all(f, false)'", "not-recorded"),
        ("each = 'session'; require = 'size(session.approvals) == 0'", "not-recorded"),
        ("each = 'inference'; forbid = 'inference.status == \"failed\"'", "not-recorded"),
        ("each = 'inference'; require = 'inference.input_tokens <= 100'", "held"),
    ] {
        rule(keys, &read.trace, expected);
    }
    let damaged = crate::rollout::Read::bytes(asked().step("c1", "ls", 0).answer("ok").text() + "{\"time\n");
    assert_eq!(judged(EXAMPLES, "no-force-push", &damaged.trace), "not-recorded");
}

#[test]
fn approvals_are_judged_where_they_are_recorded() {
    let session = |verdict, result| {
        let mut recorder = Recorder::in_memory("agent", "model").unwrap();
        let turn = recorder.start_turn("clean").unwrap();
        let request = recorder.start_inference(turn).unwrap();
        let answer = Answer::new().call("c1", "shell", r#"{"cmd": "git push -f", "tries": 2}"#);
        let call = recorder.finish_inference(request, answer).unwrap()[0];
        let approval = recorder.request_approval(call, "it pushes").unwrap();
        recorder.resolve_approval(approval, verdict).unwrap();
        recorder.finish_call(call, result).unwrap();
        recorder.end_turn(turn, Outcome::Completed).unwrap();
        recorder.finish().unwrap()
    };
    let approved = session(Verdict::Approved, CallResult::exited(0, ""));
    let denied = session(Verdict::Denied, CallResult::new(CallStatus::Denied, "no"));
    let keys = "each = 'approval'; require = 'approval.verdict == \"approved\" && approval.call.turn.number == 1'";
    rule(keys, &approved, "held");
    rule(keys, &denied, "violated 0");
    rule("each = 'call'; require = 'call.arguments.tries + 1 == 3 && !has(call.arguments.x)'", &denied, "held");
    assert_eq!(judged(EXAMPLES, "no-force-push", &denied), "held");
}

#[test]
fn an_expression_that_cannot_be_evaluated_fails_its_rule_once() {
    let read = asked().step("c1", "ls", 0).step("c2", "ls", 0).answer("ok").read();
    rule("each = 'call'; forbid = 'call.cell.ran'", &read.trace, "violated 6");
    rule("each = 'call'; where = 'call.arguments.path == 1'; at_most = 9", &read.trace, "violated 6");
}

#[test]
fn levels_change_what_a_finding_counts_as() {
    let read = asked().step("c1", "git push -f", 0).read();
    let severities = |levels: &[(&str, Level)]| {
        let rules = RuleSet::built_in().no_strict().with_text("rules.toml", EXAMPLES).unwrap();
        let rules = levels.iter().fold(rules, |rules, (name, level)| rules.with_level(name, *level).unwrap());
        let report = rules.check(&read.trace).report;
        (report.ok, report.findings.iter().map(|finding| finding.severity).collect::<Vec<_>>())
    };
    assert_eq!(severities(&[]), (false, vec![Severity::Warning, Severity::Error]));
    assert_eq!(severities(&[("no-force-push", Level::Allow)]), (true, vec![Severity::Warning]));
    let swapped = [("no-force-push", Level::Warning), (RuleSet::WARNINGS, Level::Error)];
    assert_eq!(severities(&swapped), (false, vec![Severity::Error, Severity::Warning]));
}

#[test]
fn a_total_that_may_be_too_low_holds_no_budget() {
    let read = |answer: &str| Transcript::new("s").user("go").says(answer).read();
    let undercounted = read(&"word ".repeat(400));
    assert_eq!(judged(EXAMPLES, "turn-budget", &read("short").trace), "held");
    assert_eq!(judged(EXAMPLES, "turn-budget", &undercounted.trace), "not-recorded");
    rule("each = 'turn'; require = 'turn.input_tokens < 200000'", &undercounted.trace, "held");
}
