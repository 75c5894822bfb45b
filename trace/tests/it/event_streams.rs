//! What `claude -p --output-format stream-json` and `codex exec --json` print is read as a session.

use rollbook_trace::event::{FailureKind, Gap};
use rollbook_trace::{Shortfall, Trace};
use serde_json::{Value, json};

use crate::rollout::{Folder, Read};

const ID: &str = "0a1b2c3d-0000-7000-8000-000000000001";

fn read(runs: &[&[Value]]) -> Read {
    let folder = Folder::of(&[]);
    for (number, events) in runs.iter().enumerate() {
        let lines = String::from_iter(events.iter().map(|event| format!("{event}\n")));
        folder.write(&format!("run-{number}.jsonl"), format!("Reading the prompt from stdin...\n{lines}"));
    }
    folder.only()
}

fn tokens(read: &Read) -> (u64, u64) {
    (read.stats().tokens.input, read.stats().tokens.output)
}

fn init() -> Value {
    json!({"type": "system", "subtype": "init", "session_id": ID, "apiKeySource": "none", "permissionMode": "default"})
}

fn reply(id: &str, block: Value, parent: Option<&str>) -> Value {
    let message = json!({"id": id, "content": [block], "usage": {"input_tokens": 100, "output_tokens": 1}});
    json!({"type": "assistant", "message": message, "parent_tool_use_id": parent})
}

fn call(id: &str, name: &str, parent: Option<&str>) -> Value {
    reply(id, json!({"type": "tool_use", "id": id, "name": name, "input": {"command": "make"}}), parent)
}

fn answer(id: &str, parent: Option<&str>, details: Value) -> Value {
    let content = json!([{"type": "tool_result", "tool_use_id": id, "content": "ok"}]);
    json!({"type": "user", "message": {"content": content}, "parent_tool_use_id": parent, "tool_use_result": details})
}

#[test]
fn claude_codes_stream_has_its_sub_agents_retries_and_true_totals() {
    let totals = json!({"m": {"inputTokens": 400, "outputTokens": 70}});
    let report =
        json!({"content": [{"type": "text", "text": "Fine."}], "usage": {"input_tokens": 100, "output_tokens": 9}});
    let read = read(&[&[
        init(),
        json!({"type": "system", "subtype": "api_retry", "error_status": 529, "retry_delay_ms": 5}),
        reply("a", json!({"type": "text", "text": "Asking."}), None),
        call("a", "Agent", None),
        call("b", "Bash", Some("a")),
        answer("b", Some("a"), Value::Null),
        answer("a", None, report),
        reply("c", json!({"type": "text", "text": "Done."}), None),
        json!({"type": "result", "subtype": "success", "model_usage_since_last_result": totals}),
    ]]);
    let stats = read.trace.stats();
    assert_eq!((stats.threads, stats.inferences.values().sum::<u64>(), tokens(&read)), (2, 5, (400, 70)));
    assert_eq!(read.calls(), ["Agent succeeded", "Bash succeeded"]);
    assert!(stats.shortfalls.is_empty() && read.trace.session().not_recorded.contains(&Gap::Prompts));
    read.assert_clean();
}

#[test]
fn a_claude_code_run_that_was_killed_or_stopped_at_a_limit_is_not_completed() {
    let said = |id| reply(id, json!({"type": "text", "text": "So."}), None);
    let limit =
        json!({"type": "result", "subtype": "error_max_turns", "usage": {"input_tokens": 100, "output_tokens": 5}});
    let read = read(&[&[init(), said("a")], &[init(), said("b"), limit]]);
    assert_eq!(read.outcomes(), ["unfinished", "failed"]);
    assert_eq!(read.trace.session().root_turns().last().unwrap().error.as_ref().unwrap().kind, FailureKind::Limit);
    assert_eq!(Vec::from_iter(read.trace.shortfalls().iter()), [Shortfall::OutputTokens]);
}

#[test]
fn another_agents_stream_is_not_taken_for_claude_codes() {
    let folder = Folder::of(&[]);
    let path = folder.write("a.jsonl", format!("{}\n", json!({"type": "system", "subtype": "init", "session_id": ID})));
    assert!(Trace::open(path).unwrap_err().to_string().contains("other than Claude Code"));
}

fn codex_run(items: &[(&str, Value)], end: Value) -> Vec<Value> {
    let opening = [json!({"type": "thread.started", "thread_id": ID}), json!({"type": "turn.started"})];
    let items = items.iter().map(|(stage, item)| json!({"type": format!("item.{stage}"), "item": item}));
    opening.into_iter().chain(items).chain([end]).collect()
}

#[test]
fn codexs_streams_of_one_session_give_its_turns_and_count_each_token_once() {
    let command = |status, code: Value| {
        json!({"id": "item_0", "type": "command_execution", "command": "/bin/bash -lc 'make all'", "aggregated_output": "no",
            "status": status, "exit_code": code})
    };
    let said = ("completed", json!({"id": "item_2", "type": "agent_message", "text": "So."}));
    let patch = json!({"id": "item_1", "type": "file_change", "changes": [{"path": "/p/a", "kind": "add"}], "status": "completed"});
    let total =
        |input, output| json!({"type": "turn.completed", "usage": {"input_tokens": input, "output_tokens": output}});
    let [started, failed] =
        [("started", command("in_progress", Value::Null)), ("completed", command("failed", json!(2)))];
    let first = codex_run(&[started.clone(), failed.clone(), ("completed", patch), said.clone()], total(300, 30));
    // This command ends only after the model has spoken again.
    let second = codex_run(&[started, said.clone(), failed, said], total(500, 40));
    let third = codex_run(&[], json!({"type": "turn.failed", "error": {"message": "unexpected status 401"}}));
    let read = read(&[&first, &second, &third, &first]);
    assert_eq!(read.outcomes(), ["completed", "completed", "failed"]);
    assert_eq!(read.calls(), ["exec_command failed", "apply_patch succeeded", "exec_command failed"]);
    assert_eq!(tokens(&read), (500, 40));
    let call = read.trace.session().calls.values().next().unwrap();
    assert_eq!(read.trace.text(call.command.as_ref().unwrap()), "make all");
    assert_eq!(read.trace.file_changes().len(), 1);
    assert_eq!(Vec::from_iter(read.trace.shortfalls().iter()), [Shortfall::SilentSteps]);
    assert_eq!(read.findings(), ["warning turn-succeeds:4"]);
}
