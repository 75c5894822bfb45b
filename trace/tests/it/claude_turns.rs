//! A Claude Code transcript gives the turns, requests and calls that the agent made.

use rollbook_trace::event::{FailureKind, Gap};
use rollbook_trace::{Rule, Standing, check};
use serde_json::json;

use crate::transcript::{Transcript, effects};

fn asked() -> Transcript {
    Transcript::new("s").user("go")
}

#[test]
fn a_reply_is_one_request_however_its_lines_and_results_lie() {
    // The second result comes before its call, and the last reply hangs from a progress line beside the results.
    let calls = asked().bash("a").result("a", "1").result("b", "2").bash("b").with("message/id", "a");
    let read = calls.with("message/usage/output_tokens", 40).under(2).line("progress", json!({})).says("done").read();
    assert_eq!(read.requests(), ["completed: go", "completed: go, call a, call b, result a, result b"]);
    let tokens = read.stats().tokens;
    assert_eq!((tokens.input, tokens.cached_input, tokens.cache_write_input, tokens.output), (200, 120, 60, 50));
    read.assert_clean();
}

#[test]
fn a_branch_leaves_the_context_and_is_still_counted() {
    let read = asked().says("1").turn("wrong", "2").under(2).turn("right", "3").under(0).turn("afresh", "4").read();
    let requests = ["completed: go", "completed: go, 1, wrong", "completed: go, 1, right", "completed: afresh"];
    assert_eq!(read.requests(), requests);
    assert_eq!(read.outcomes(), ["completed"; 4]);
    read.assert_clean();
}

#[test]
fn only_what_the_model_is_asked_starts_a_turn() {
    let idle = Transcript::new("s").user("Caveat").with("isMeta", true).user("<command-name>/model</command-name>");
    let typed = json!({"attachment": {"type": "queued_command", "prompt": "and this", "commandMode": "prompt"}});
    let running = idle.user("<local-command-stdout>").user("<command-name>/review").bash("a").result("a", "");
    let read = running.line("attachment", typed).says("done").read();
    assert_eq!(read.outcomes(), ["completed"]);
    let prompt = read.trace.session().root_turns().next().unwrap().prompt.as_ref().unwrap();
    assert_eq!(read.trace.content(prompt).text, "<command-name>/review");
    assert!(read.requests()[1].ends_with("result a, and this"));
}

#[test]
fn interrupts_refusals_and_resumes_are_no_errors() {
    let interrupted = asked().bash("a").user("[Request interrupted by user]");
    let refused = interrupted.user("again").bash("b").error("b", "The user doesn't want to proceed");
    // The process dies during `c`, and the next one goes on from before that call.
    let read = refused.wait(60).user("third").block("c", json!({"type": "text", "text": "so"})).bash("c");
    let read = read.under(8).wait(60).turn("resumed", "done").read();
    assert_eq!(read.outcomes(), ["interrupted", "interrupted", "unfinished", "completed"]);
    assert_eq!(read.calls(), ["Bash interrupted", "Bash denied", "Bash outcome_unknown"]);
    assert_eq!(read.findings(), ["warning turn-ends:7"]);
}

#[test]
fn a_call_that_the_conversation_passes_by_is_an_error() {
    assert_eq!(asked().bash("a").says("done").read().findings(), ["error call-has-result:2"]);
    assert_eq!(asked().result("a", "").says("done").read().findings(), ["error result-has-call:2"]);
    assert_eq!(
        asked().bash("a").result("a", "").result("a", "").says("done").read().findings(),
        ["error call-runs-once:4"]
    );
}

#[test]
fn each_api_error_is_an_attempt() {
    let retry =
        json!({"subtype": "api_error", "retryInMs": 500.5, "error": {"status": 529, "error": {"message": "Busy"}}});
    let last = r#"API Error: 400 {"error":{"message":"prompt is too long"}}"#;
    let read = asked().line("system", retry).says(last).with("isApiErrorMessage", true).turn("again", "done").read();
    let attempt = |it: &rollbook_trace::Inference| (it.attempt, it.error.as_ref().map(|it| (it.kind, it.http_status)));
    assert_eq!(
        read.trace.session().inferences.values().map(attempt).collect::<Vec<_>>(),
        [(1, Some((FailureKind::Server, Some(529)))), (2, Some((FailureKind::ContextOverflow, Some(400)))), (1, None)]
    );
    assert_eq!(read.requests()[2], "completed: go, again");
    assert_eq!(read.findings(), ["warning turn-succeeds:3"]);
}

#[test]
fn a_compaction_leaves_its_summary_and_what_it_preserves() {
    let before = asked().says("1").turn("two", "2");
    let read = before.clone().compacted("so far").turn("three", "3").read();
    assert_eq!((read.requests()[2].as_str(), read.stats().compactions), ("completed: so far, three", 1));

    let mut partial = before.compacted("so far").under(4).turn("three", "3");
    let segment = json!({"headUuid": partial.lines[2]["uuid"], "tailUuid": partial.lines[3]["uuid"]});
    partial.lines[4]["compactMetadata"]["preservedSegment"] = segment;
    assert_eq!(partial.read().requests()[2], "completed: so far, two, 2, three");
}

#[test]
fn a_microcompaction_clears_outputs_in_place() {
    let boundary = json!({"subtype": "microcompact_boundary", "microcompactMetadata": {"compactedToolIds": ["a"]}});
    let read = asked()
        .bash("a")
        .result("a", "long")
        .bash("b")
        .result("b", "kept")
        .line("system", boundary)
        .says("done")
        .read();
    assert_eq!(read.requests()[2], "completed: go, call a, result a, call b, result b");
    let sent = |number| read.trace.sent(read.trace.session().request(number).unwrap()).unwrap().input.concat();
    let has = |number, text| String::from_utf8(sent(number)).unwrap().contains(text);
    assert_eq!((has(2, "long"), has(3, "long"), has(3, "kept")), (true, false, true));
    assert_eq!(read.stats().compactions, 0);
    read.assert_clean();
}

#[test]
fn calls_have_commands_exit_codes_and_files() {
    let note = "<task-notification><task-id>t2</task-id><summary>It failed with exit code 3</summary>";
    let mut file = asked().bash("a").result("a", "").bash("b").error("b", "Exit code 2\nno rule");
    file = file
        .call("c", "Write", json!({"file_path": "/shop/src/a.rs"}))
        .result("c", "")
        .with("toolUseResult/type", "create");
    file = file.call("d", "Edit", json!({"file_path": "/shopping/b"})).result("d", "");
    file = file.call("e", "Edit", json!({"file_path": "/shop/c"})).error("e", "<tool_use_error>Not read");
    for (id, task) in [("f", "t1"), ("g", "t2"), ("h", "t3")] {
        file = file.bash(id).result(id, "").with("toolUseResult/backgroundTaskId", task);
    }
    file = file
        .call("i", "TaskOutput", json!({}))
        .result("i", "")
        .with("toolUseResult/task", json!({"task_id": "t1", "exitCode": 0}));
    let expected = [
        "Bash succeeded 0 make",
        "Bash failed 2 make",
        "Write succeeded add src/a.rs",
        "Edit succeeded update /shopping/b",
        "Edit failed",
        "Bash succeeded 0 make",
        "Bash failed 3 make",
        "Bash succeeded make",
        "TaskOutput succeeded",
    ];
    assert_eq!(effects(&file.user(note).read()), expected);
}

#[test]
fn blocks_are_read_as_responses_items() {
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}});
    let file = Transcript::new("s").user(json!([{"type": "text", "text": "é \"x\""}, image]));
    let read =
        file.block("a", json!({"type": "thinking", "thinking": "hm"})).bash("a").result("a", "out").says("done").read();
    let sent = read.trace.sent(read.trace.session().request(2).unwrap()).unwrap().input;
    let items: Vec<serde_json::Value> = sent.iter().map(|item| serde_json::from_slice(item).unwrap()).collect();
    let parts = json!([{"type": "input_text", "text": "é \"x\""}, {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]);
    let expected = [
        json!({"type": "message", "role": "user", "content": parts}),
        json!({"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}),
        json!({"type": "function_call", "call_id": "a", "name": "Bash", "arguments": r#"{"command":"make"}"#}),
        json!({"type": "function_call_output", "call_id": "a", "output": "out"}),
    ];
    assert_eq!(items, expected);
}

#[test]
fn what_is_not_known_is_said() {
    let read =
        asked().line("hologram", json!({})).line("system", json!({"subtype": "new"})).says(&"word ".repeat(400)).read();
    assert_eq!(Vec::from_iter(read.stats().unknown_records), [("hologram".into(), 1), ("system/new".into(), 1)]);
    assert!(read.trace.session().not_recorded.contains(&Gap::OutputTokens));
    assert!(!asked().says("short").read().trace.session().not_recorded.contains(&Gap::OutputTokens));
    assert_eq!(check(&read.trace).rules[&Rule::InstructionsSurvive], Standing::NotRecorded);
    read.assert_clean();
}

#[test]
fn a_result_that_ends_the_turn_completes_it() {
    let answered = |before: Transcript, id| {
        before.call(id, "StructuredOutput", json!({})).result(id, "Accepted.").with("toolEndsTurn", true)
    };
    let read = answered(answered(Transcript::new("s").user("one"), "a").user("two"), "b").read();
    assert_eq!(read.outcomes(), ["completed", "completed"]);
    read.assert_clean();
    assert_eq!(
        answered(Transcript::new("s").user("one"), "a").says("A hook went on.").read().outcomes(),
        ["completed"]
    );
}

#[test]
fn an_advisors_tokens_count() {
    let counts = |kind, input, output| json!({"type": kind, "input_tokens": input, "output_tokens": output});
    let iterations = [counts("message", 3, 1), counts("advisor_message", 500, 70), counts("message", 4, 1)];
    let usage = json!({"input_tokens": 7, "output_tokens": 2, "iterations": iterations});
    let tokens = Transcript::new("s").turn("one", "1").with("message/usage", usage).read().stats().tokens;
    assert_eq!((tokens.input, tokens.output), (507, 72));
}
