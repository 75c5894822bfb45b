//! A rollout and its trace bundles, read together and checked against each other.

use rollbook_trace::{Rule, Standing, check};
use serde_json::json;

use crate::rollout::{Folder, Read, Rollout};
use crate::traced::{Traced, cell_call};

/// The start of one turn in both sources. The rollout's next line is line 6, and the bundle's is line 4.
fn asked() -> (Rollout, Traced) {
    (Rollout::legacy("a").prompt("fix"), Traced::new(3).prompt("a-1", "fix"))
}

fn joined(rollout: &Rollout, bundle: &Traced) -> Read {
    bundle.beside(Folder::of(&[rollout]))
}

fn standing(read: &Read) -> Standing {
    check(&read.trace).rules[&Rule::SourcesAgree]
}

#[test]
fn a_bundle_adds_requests_retries_and_nested_calls_to_its_rollout() {
    let (rollout, bundle) = asked();
    let ran = json!({"call_id": "exec-1", "command": ["make"], "exit_code": 4});
    let rollout = rollout.item(cell_call("c1")).event("exec_command_end", ran).output("c1", "done").count(100);
    let ready = bundle.request().refuse("status: 429").cell("c1", "make");
    let read = joined(&rollout.answer("ok").wait(60).turn("untraced", "too"), &ready.clone().answer("ok"));

    let session = read.trace.session();
    let exact = session.inferences.values().map(|request| (request.attempt, read.trace.sent(request).unwrap().exact));
    assert_eq!(Vec::from_iter(exact), [(1, true), (2, true), (1, true), (1, false)]);
    let body = read.trace.request_body(session.request(3).unwrap().id).unwrap();
    assert_eq!(body, Some(ready.body().to_string().into_bytes()));
    assert_eq!(read.calls(), ["exec succeeded", "exec_command failed"]);
    assert!(session.calls.values().all(|call| !call.inferred));
    assert_eq!((read.stats().tokens.input, read.outcomes().len(), standing(&read)), (300, 2, Standing::Held));
    read.assert_clean();
}

#[test]
fn sources_agree() {
    let (rollout, bundle) = asked();
    let rollout = rollout.step("c1", "ls", 0);
    let bundle = bundle.step("c1", "ls", 0);
    let found = |rollout: Rollout, bundle: Traced| {
        let findings = check(&joined(&rollout, &bundle).trace).findings.into_iter();
        let file = |path: &std::path::Path| if path.ends_with("trace.jsonl") { "bundle" } else { "rollout" };
        Vec::from_iter(
            findings.map(|it| format!("{} {} {}:{}", it.severity, it.rule, file(&it.file), it.line.unwrap())),
        )
    };
    let ours = |cmd, code| rollout.clone().step("c2", cmd, code).answer("ok");
    let theirs = |cmd, code| bundle.clone().step("c2", cmd, code).answer("ok");
    assert_eq!(found(ours("rm", 0), theirs("rm", 0)), [""; 0]);
    assert_eq!(found(ours("rm", 0), bundle.clone().answer("ok")), ["error sources-agree rollout:9"]);
    assert_eq!(found(rollout.clone().answer("ok"), theirs("rm", 0)), ["error sources-agree bundle:9"]);
    assert_eq!(found(ours("rm", 0), theirs("ls", 0)), ["error sources-agree rollout:9"]);
    assert_eq!(found(ours("rm", 0), theirs("rm", 1)), ["error sources-agree rollout:9"]);
    assert_eq!(
        found(rollout.clone().say("ok").count(500).end(), bundle.clone().answer("ok")),
        ["warning sources-agree rollout:9"]
    );
    let reworded = ["warning sources-agree rollout:9", "warning sources-agree bundle:9"];
    assert_eq!(found(rollout.clone().answer("ok"), bundle.clone().answer("other")), reworded);
    let longer = bundle.clone().answer("ok").prompt("t2", "more").answer("done");
    assert_eq!(found(rollout.clone().answer("ok"), longer), ["warning sources-agree bundle:11"]);
    // A source that stops in mid-turn lacks the rest for a plain reason.
    assert_eq!(found(ours("rm", 0), bundle.clone()), [""; 0]);
}

#[test]
fn a_turn_whose_start_was_written_twice_is_compared_whole() {
    let (rollout, bundle) = asked();
    let again = rollout.step("c1", "ls", 0).event("task_started", json!({"turn_id": "a-1"}));
    let bundle = bundle.step("c1", "ls", 0).step("c2", "rm", 0).answer("ok");
    let read = joined(&again.step("c2", "rm", 0).answer("ok"), &bundle);
    assert_eq!((read.outcomes().len(), standing(&read)), (2, Standing::Held));
}

#[test]
fn one_source_or_one_with_gaps_cannot_show_agreement() {
    let (rollout, bundle) = asked();
    let rollout = rollout.answer("ok");
    let mut gapped = bundle.clone().answer("ok");
    gapped.events[4]["payload"]["response_payload"] = json!({"capture": {"status": "omitted"}});
    for read in [rollout.read(), bundle.answer("ok").read(), joined(&rollout, &gapped)] {
        assert_eq!((standing(&read), read.stats().tokens.input), (Standing::NotRecorded, 100));
    }
}

#[test]
fn a_sub_agent_without_a_rollout_is_read_from_the_bundle() {
    let (rollout, bundle) = asked();
    let spawned = r#"{"agent_id":"b"}"#;
    let spawn = json!({"type": "function_call", "call_id": "c1", "name": "spawn_agent", "arguments": "{}"});
    let rollout = rollout.item(spawn.clone()).output("c1", spawned).count(100).answer("ok");
    let bundle = bundle
        .request()
        .respond(spawn)
        .output("c1", spawned)
        .answer("ok")
        .child("b")
        .prompt("b-1", "part")
        .answer("done");
    for read in [bundle.read(), joined(&rollout, &bundle)] {
        let session = read.trace.session();
        assert_eq!(session.threads.values().nth(1).unwrap().spawned_by, session.calls.keys().next().copied());
        assert_eq!(
            (read.stats().tokens.input, check(&read.trace).rules[&Rule::ChildHasOutcome]),
            (300, Standing::Held)
        );
        read.assert_clean();
    }
}
