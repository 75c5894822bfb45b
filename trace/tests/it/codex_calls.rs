//! What is known of a call from more than its own output: later polls, the patch that it holds, and its child's file.

use rollbook_trace::event::{CallStatus, Gap};
use rollbook_trace::{Rule, Standing, check};
use serde_json::{Value, json};

use crate::rollout::{Folder, Read, Rollout, exited};

const RUNNING: &str = "Chunk ID: 1a\nWall time: 1.0 seconds\nProcess running with session ID 41\nOutput:\n";
const APPLIED: &str = "Success. Updated the following files:\nM a.py\n";

fn asked() -> Rollout {
    Rollout::legacy("a").prompt("fix")
}

/// Starts `make`, and polls it twice. The second poll sees it exit.
fn polled(rollout: Rollout, id: &str, code: i32, printed: &str) -> Rollout {
    let poll = |rollout: Rollout, id: String, output: &str| {
        rollout.call(&id, "write_stdin", json!({"session_id": 41})).output(&id, output).count(100)
    };
    let started = rollout.command(id, "make").output(id, RUNNING).count(100);
    poll(poll(started, format!("{id}a"), RUNNING), format!("{id}b"), &exited(code, printed))
}

#[test]
fn an_exit_status_that_a_poll_sees_belongs_to_the_call_that_started_the_process() {
    let read = polled(polled(asked(), "c1", 2, "no"), "c2", 0, "yes").answer("ok").read();
    let calls: Vec<_> = read.trace.session().calls.values().collect();
    let ending = |at: usize| (calls[at].status, calls[at].result.as_ref().unwrap().exit_code, calls[at].exit_seen_by);
    assert_eq!(ending(0), (CallStatus::Failed, Some(2), Some(calls[2].id)));
    assert_eq!(ending(1), (CallStatus::Succeeded, None, None));
    assert_eq!(ending(3), (CallStatus::Succeeded, Some(0), Some(calls[5].id)));
}

#[test]
fn a_polled_command_is_stuck_only_if_its_last_output_repeats() {
    let thrice = |printed: [&str; 3]| {
        let step = |rollout, (at, printed)| polled(rollout, &format!("c{at}"), 1, printed);
        let read = printed.into_iter().enumerate().fold(asked(), step).answer("ok").read();
        check(&read.trace).rules[&Rule::AgentMakesProgress]
    };
    assert_eq!([thrice(["x", "x", "x"]), thrice(["x", "y", "z"])], [Standing::Violated, Standing::Held]);
}

#[test]
fn a_patch_names_its_files_where_no_event_does() {
    let patch = "*** Begin Patch\n*** Add File: new.py\n+*** Delete File: no\n*** Update File: /shop/it's.py\n\
                 *** Move to: b.py\n@@\n*** End Patch\n";
    let files = |call: Value, output: &str| {
        let read = asked().item(call).output("c1", output).count(100).answer("ok").read();
        let result = read.trace.session().calls.values().next().unwrap().result.clone().unwrap();
        result.files.iter().map(|file| format!("{} {}", file.change, file.path)).collect::<Vec<_>>().join(", ")
    };
    let function = |name: &str, arguments: Value| json!({"type": "function_call", "call_id": "c1", "name": name, "arguments": arguments.to_string()});
    let custom = json!({"type": "custom_tool_call", "call_id": "c1", "name": "apply_patch", "input": patch});
    let all = "add new.py, delete it's.py, add b.py";
    assert_eq!(files(custom.clone(), APPLIED), all);
    assert_eq!(files(custom, "apply_patch verification failed: no such file"), "");
    assert_eq!(files(function("apply_patch", json!({"input": patch})), APPLIED), all);
    let document = json!({"output": APPLIED, "metadata": {"exit_code": 0}}).to_string();
    assert_eq!(files(function("shell", json!({"command": ["apply_patch", patch]})), &document), all);
    let heredoc = json!({"cmd": format!("cd src && apply_patch <<'EOF'\n{patch}EOF"), "workdir": "/shop"});
    assert_eq!(
        files(function("exec_command", heredoc), &exited(0, APPLIED)),
        "add src/new.py, delete it's.py, add src/b.py"
    );
    assert_eq!(files(function("exec_command", json!({"cmd": format!("echo '{patch}'")})), &exited(0, APPLIED)), "");
}

#[test]
fn a_child_whose_file_is_missing_is_not_recorded_even_beside_one_that_finished() {
    let spawn = |rollout: Rollout, id: &str| {
        rollout.call(id, "spawn_agent", json!({})).output(id, &json!({"agent_id": id}).to_string()).count(100)
    };
    let spawned = spawn(spawn(asked(), "b"), "c");
    let [b, c] = ["b", "c"].map(|id| spawned.branch(id).child_of("a").turn("part", "ok"));
    let parent = spawned.answer("ok");
    let verdict = |read: Read| {
        let lacks = read.trace.session().not_recorded.contains(&Gap::SubAgents);
        (lacks, check(&read.trace).rules[&Rule::ChildHasOutcome])
    };
    assert_eq!(verdict(Folder::of(&[&parent, &b]).only()), (true, Standing::NotRecorded));
    assert_eq!(verdict(Folder::of(&[&parent, &b, &c]).only()), (false, Standing::Held));
}

#[test]
fn each_of_parallel_calls_gets_the_exit_code_of_its_own_event() {
    let ended = |id: &str, code: i32| json!({"call_id": id, "exit_code": code, "aggregated_output": "text"});
    let both = asked().command("c1", "make").command("c2", "ls");
    let run = both.event("exec_command_end", ended("c2", 0)).event("exec_command_end", ended("c1", 2));
    let read = run.output("c1", "text").output("c2", "text").count(100).answer("ok").read();
    let codes = read.trace.session().calls.values().map(|call| call.result.as_ref().unwrap().exit_code);
    assert_eq!(Vec::from_iter(codes), [Some(2), Some(0)]);
}

#[test]
fn sub_agents_that_had_one_path_in_turn_belong_to_their_own_spawns() {
    let spawn = |parent: Rollout, call: &str, child: &str| {
        let spawning = parent.call(call, "spawn_agent", json!({})).record(100);
        let child = spawning.branch(child).child_of("a").with("agent_path", "/root/reader").turn("part", "found");
        (spawning.output(call, r#"{"task_name":"/root/reader"}"#).count(100).wait(60), child)
    };
    let (parent, first) = spawn(asked(), "c1", "b");
    let (parent, second) = spawn(parent, "c2", "c");
    let read = Folder::of(&[&parent.answer("ok"), &first, &second]).only();
    let session = read.trace.session();
    let spawns = session.threads.values().filter_map(|thread| Some(&session.calls[&thread.spawned_by?].call_id));
    assert_eq!(Vec::from_iter(spawns), ["c1", "c2"]);
}
