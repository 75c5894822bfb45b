//! Hooks, as real commands under the real binary.

use rollbook_trace::event::{CallStatus, Decider, HookVerdict, Outcome};
use rollbook_trace::{Node, OwnerGraph, Trace};
use serde_json::{Value, json};

use crate::support::Place;

fn hook(event: &str, matcher: &str, command: &str) -> String {
    format!("[[hooks.{event}]]\nmatcher = '{matcher}'\ncommand = {}\n", json!(command))
}

fn answering(specific: Value) -> String {
    format!("echo '{}'", json!({"hookSpecificOutput": specific}))
}

fn place(config: &[String]) -> Place {
    let place = Place::new();
    place.configure(&config.concat());
    place
}

fn statuses(trace: &Trace) -> Vec<CallStatus> {
    trace.session().calls.values().map(|call| call.status).collect()
}

#[test]
fn each_point_runs_with_its_input_is_owned_and_is_not_run_by_replay() {
    let events = "SessionStart UserPromptSubmit PreToolUse PermissionRequest PostToolUse PreCompact PostCompact Stop";
    let mut config = vec!["approval_policy = 'untrusted'\n".to_owned()];
    config.extend(events.split(' ').map(|event| hook(event, "", "cat >> seen")));
    config.push(hook("PermissionRequest", "Bash", &answering(json!({"decision": {"behavior": "allow"}}))));
    let place = place(&config);
    place.play("run printf é; touch made\n---\nsay Done.", &["Make $(it)."]).exits(0);
    place.play("say A summary.", &["compact", "--last"]).exits(0);
    place.play("say Again.", &["resume", "--last", "More."]).exits(0);

    let seen = place.read("seen").unwrap();
    let inputs: Vec<Value> = seen.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let names: Vec<_> = inputs.iter().map(|input| input["hook_event_name"].as_str().unwrap()).collect();
    let turn = "SessionStart UserPromptSubmit";
    assert_eq!(
        names.join(" "),
        format!("{turn} PreToolUse PermissionRequest PostToolUse Stop PreCompact PostCompact {turn} Stop")
    );
    let fields = [
        "/source",
        "/prompt",
        "/tool_input/command",
        "/tool_name",
        "/tool_response/output",
        "/last_assistant_message",
        "/trigger",
    ];
    let given: Vec<_> =
        inputs.iter().zip(fields).map(|(input, at)| input.pointer(at).unwrap().as_str().unwrap()).collect();
    assert_eq!(given, ["startup", "Make $(it).", "printf é; touch made", "Bash", "é", "Done.", "manual"]);
    assert!(inputs[7]["summary"].as_str().unwrap().contains("A summary.") && inputs[8]["source"] == "resume");

    let trace = place.verified();
    place.run(&["replay", "last"]).exits(0);
    assert_eq!(place.read("seen").unwrap(), seen);
    assert_eq!(trace.session().approvals.values().next().unwrap().answer.unwrap().1, Decider::Hook);
    let graph = OwnerGraph::of(trace.session());
    assert!(trace.session().hooks.keys().all(|hook| graph.owners(&Node::Hook(*hook)).contains(&&Node::Session)));
    place.run(&["graph", "last"]).stdout_contains("hook permission_request");
    place.run(&["export", "last", "--format", "jsonl", "-o", "../flat.jsonl"]).exits(0);
    place.run(&["check", "../flat.jsonl"]).exits(0).stdout_contains("0 errors, 0 warnings");
}

#[test]
fn a_guard_that_objects_crashes_hangs_or_babbles_blocks_the_call() {
    let deny = answering(json!({"permissionDecision": "deny", "permissionDecisionReason": "Not today."}));
    let cases = [
        ("echo 'Not today.' >&2; exit 2", "a hook blocked it: Not today."),
        (&deny, "a hook blocked it: Not today."),
        (&format!("echo checking; {deny}"), "printed text before its JSON"),
        ("no-such-program", "it exited with 127"),
        ("kill -9 $$", "it exited with 137"),
        ("sleep 600", "did not end within 2 s"),
        ("echo '{\"decision\": \"maybe\"}'", "its answer cannot be read"),
        ("head -c 5000000 /dev/zero", "more than 4 MiB"),
    ];
    for (command, told) in cases {
        let limit = if command.starts_with("sleep") { "timeout = 2\n" } else { "" };
        let place = place(&[hook("PreToolUse", "Bash", command), limit.into()]);
        place.play("run touch made\ncall update_plan {\"plan\": []}\n---\nsay Done.", &["Go."]).exits(0);
        assert_eq!(
            (place.read("made"), statuses(&place.verified())),
            (None, vec![CallStatus::Denied, CallStatus::Succeeded])
        );
        place.run(&["context", "last", "--full"]).stdout_contains(told);
    }
}

#[test]
fn rewritten_arguments_are_what_runs_what_policy_judges_and_what_rules_see() {
    let rewriting =
        |command: &str| place(&[hook("PreToolUse", "Bash", &answering(json!({"updatedInput": {"command": command}})))]);
    let place = rewriting("touch rewritten");
    place.play("run touch original\n---\nsay Done.", &["Go."]).exits(0).stderr_contains("$ touch rewritten");
    assert_eq!((place.read("original"), place.read("rewritten")), (None, Some(String::new())));
    let trace = place.verified();
    assert_eq!(trace.text(trace.session().calls.values().next().unwrap().command.as_ref().unwrap()), "touch rewritten");
    place.run(&["context", "last", "--full"]).stdout_contains("A hook changed the arguments of call_1");

    let place = rewriting("rm -rf precious");
    place.write("precious/file", "");
    place.play("run ls\n---\nsay Done.", &["Go."]).exits(0).stderr_contains("denied `rm -rf precious`");
    assert!(place.read("precious/file").is_some() && place.verified().session().approvals.len() == 1);
}

#[test]
fn nested_calls_sub_agents_and_typing_meet_the_same_guard() {
    let guard = hook("PreToolUse", "Bash", "if grep -q forbidden; then exit 2; fi");
    let place = place(&["features.code_mode = true\n".into(), guard]);
    let script = "cell await tools.exec_command({cmd: 'touch forbidden'})\n\
        cell const {session_id} = await tools.exec_command({cmd: 'sh', tty: true, yield_time_ms: 250});\n  \
        await tools.write_stdin({session_id, chars: 'touch forbidden\\n'})\n\
        call spawn_agent {\"message\": \"Go.\"}\ncall wait_agent\n---\nsay Done.\n---\n\
        for agent_1\nrun touch forbidden\n---\nfor agent_1\nsay I may not.";
    place.play(script, &["Go."]).exits(0);
    let denied = statuses(&place.verified()).into_iter().filter(|status| *status == CallStatus::Denied);
    assert_eq!((place.read("forbidden"), denied.count()), (None, 3));
}

#[test]
fn hooks_add_context_withhold_a_result_and_send_the_model_back_to_work() {
    let place = place(&[
        hook("SessionStart", "startup", "echo On branch main."),
        hook("PostToolUse", "", "if grep -q '\"output\":\"classified'; then echo Too private. >&2; exit 2; fi"),
        hook("Stop", "", "test -e tested || { echo Run the tests. >&2; exit 2; }"),
        hook("Stop", "", "exit 1"),
    ]);
    place.write("file", "classified");
    let ran = place.play("run cat file\n---\nsay Done.\n---\nrun touch tested\n---\nsay Tested.", &["Go."]).exits(0);
    assert_eq!(ran.stderr_contains("warning: the Stop hook `exit 1` failed").stdout, "Tested.\n");
    let context = place.run(&["context", "last", "--full"]).neither_stream_contains("classified");
    context
        .stdout_contains("On branch main.")
        .stdout_contains("withheld, because a hook blocked it: Too private.")
        .stdout_contains("Run the tests.");
    place.verified();

    place.configure(&hook("Stop", "", "exit 2"));
    place.play(&"say Done.\n---\n".repeat(20), &["Go."]).exits(1).stderr_contains("sent back 8 times");
    assert_eq!(place.verified().session().inferences.len(), 9);
}

#[test]
fn a_blocked_prompt_is_never_sent_and_a_blocked_compaction_changes_nothing() {
    let place = place(&[hook("UserPromptSubmit", "", "! grep -q password"), hook("PostCompact", "manual", "exit 2")]);
    place.play("say Never.", &["My password is x."]).exits(1).stderr_contains("the message was not sent");
    assert!(place.verified().session().inferences.is_empty());
    place.run(&["show", "last"]).neither_stream_contains("goes with the next");
    place.play("say Hello.", &["resume", "--last", "Hi."]).exits(0);
    place.play("say A summary.", &["compact", "--last"]).exits(1).stderr_contains("was not compacted");
    place.play("say Bye.", &["resume", "--last", "Bye."]).exits(0);
    place
        .run(&["context", "last", "--full"])
        .stdout_contains("Hello.")
        .neither_stream_contains("password")
        .neither_stream_contains("A summary.");
}

#[test]
fn a_hook_ends_with_its_turn_or_its_process_and_the_call_does_not_run() {
    use rustix::process::{Pid, Signal, kill_process, test_kill_process};
    for (signal, verdict) in [(Signal::INT, Some(HookVerdict::Cancelled)), (Signal::KILL, None)] {
        let place = place(&[hook("PreToolUse", "", "echo $$ > started; exec sleep 600")]);
        let mut child = place.play_until_started("run touch made\n---\nsay Done.", &["Go."]);
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap();
        let pid = Pid::from_raw(place.read("started").unwrap().trim().parse().unwrap()).unwrap();
        crate::support::wait_until("the hook is gone", || test_kill_process(pid).is_err());
        place.play("say Done.", &["resume", "--last"]).exits(0);
        let trace = place.verified();
        let verdicts: Vec<_> =
            trace.session().hooks.values().map(|it| it.result.as_ref().map(|it| it.verdict)).collect();
        assert_eq!((verdicts, statuses(&trace)), (vec![verdict], vec![CallStatus::Interrupted]));
        assert_eq!((place.read("made"), trace.session().outcome()), (None, Outcome::Completed));
    }
}

#[test]
fn a_project_adds_hooks_only_once_trusted_and_a_mistake_stops_the_run() {
    let place = place(&[hook("SessionStart", "", "echo user >> ran")]);
    let nested =
        "[[hooks.SessionStart]]\r\nhooks = [{ type = 'command', command = 'echo project >> ran', timeout = 5 }]";
    place.write(".rollbook/config.toml", nested);
    place.play("say Done.", &["Go."]).exits(0).stderr_contains("`hooks.SessionStart` did not apply");
    place.run(&["trust"]).exits(0);
    place.play("say Done.", &["Go."]).exits(0);
    assert_eq!(place.read("ran").unwrap(), "user\nuser\nproject\n");
    place.run(&["config"]).stdout_contains("echo project");

    for (config, told) in [
        (hook("PreToolUze", "", "true"), "the events are SessionStart"),
        (hook("PreToolUse", "(", "true"), "not a regular expression"),
        (hook("Stop", "", "true") + "timout = 1", "unknown field `timout`"),
        ("[hooks.Stop]\ncommand = 'true'".into(), "write [[hooks.Stop]]"),
    ] {
        place.configure(&config);
        place.play("say Done.", &["Go."]).exits(2).stderr_contains(told);
    }
}

#[test]
fn a_guard_whose_matcher_is_the_start_of_a_name_runs() {
    for (matcher, status) in [("^Ba", CallStatus::Denied), ("Ba", CallStatus::Succeeded)] {
        let place = place(&[hook("PreToolUse", matcher, "echo No. >&2; exit 2")]);
        place.play("run true\n---\nsay Done.", &["Go."]).exits(0);
        assert_eq!(statuses(&place.verified()), [status], "{matcher}");
    }
}
