//! Tools reach the model, and their results say how they ended.

use rollbook_core::build;
use rollbook_core::wire::Wire;
use rollbook_runtime::Outgoing;
use rollbook_tests::Stepper;
use rollbook_trace::event::{CallResult, CallStatus};
use serde_json::{Value, json};

use super::{COMPLETED, assert_old_is_refused, ending, json, plain, respond, setup};
use crate::support::Place;

const PATCH: &str = "*** Begin Patch\n*** Add File: a\n+b\n*** End Patch\n";

fn patch_tool_type(request: &Outgoing) -> Value {
    json(request)["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "apply_patch").unwrap()["type"]
        .clone()
}

/// The calls and results in a Responses request.
fn calls(request: &Outgoing) -> Vec<Value> {
    json(request)["input"].as_array().unwrap().iter().filter(|item| item["call_id"].is_string()).cloned().collect()
}

fn succeed(session: &mut Stepper) {
    let call = session.running()[0];
    session.finish_call(call, CallResult::new(CallStatus::Succeeded, "Success."));
}

#[test]
fn a_patch_is_a_function_unless_the_provider_takes_custom_tools() {
    let mut session = Stepper::start(&setup(Wire::Responses, "local", |it| it.features.code_mode = true), "Go.");
    assert_old_is_refused(&session, "llama.cpp", "tool type 'custom' skipped");
    assert_eq!(patch_tool_type(&session.reply("provider llama.cpp\npatch *** Add File: a\n  +b")), "function");
    succeed(&mut session);
    session.reply("provider llama.cpp\nsay Done.");
    assert_eq!(ending(&session), COMPLETED);

    let mut session = Stepper::start(&setup(Wire::Responses, "openai", |it| it.custom_tools = true), "Go.");
    assert_eq!(patch_tool_type(&session.reply("patch *** Add File: a\n  +b")), "custom");
    succeed(&mut session);
    assert_eq!(calls(&session.reply("say Done."))[0]["input"], PATCH);

    let mut session = session.resume(&plain(Wire::Responses, "local"), "More.");
    let carried = calls(&session.reply("provider llama.cpp\nsay Yes."));
    assert_eq!(carried[0]["arguments"], json!({"input": PATCH}).to_string());
    assert_eq!(ending(&session), COMPLETED);
}

#[test]
fn either_form_of_a_call_is_run_and_answered_in_its_own_form() {
    let forms = [
        ("custom_tool_call", "input", PATCH.into()),
        ("function_call", "arguments", json!({"input": PATCH}).to_string()),
    ];
    for custom_tools in [false, true] {
        for (kind, member, input) in &forms {
            let mut session = Stepper::start(&setup(Wire::Responses, "p", |it| it.custom_tools = custom_tools), "Go.");
            let call = json!({"type": kind, "call_id": "c", "name": "apply_patch", *member: input});
            respond(&mut session, 200, json!({"output": [call]}));
            succeed(&mut session);
            let sent = calls(&session.reply("say Done."));
            assert_eq!((&sent[0], &sent[1]["type"]), (&call, &json!(format!("{kind}_output"))));
            assert_eq!(ending(&session), COMPLETED);
        }
    }
}

#[test]
fn a_cells_result_keeps_its_form_when_its_images_are_left_out() {
    let blind = setup(Wire::Responses, "openai", |it| (it.custom_tools, it.model_takes_images) = (true, false));
    let mut session = Stepper::start(&blind, "Go.");
    session.reply("patch *** Add File: a\n  +b");
    let call = session.running()[0];
    let images = vec!["data:image/png;base64,iVBORw0KGgo=".into()];
    session.finish_call(call, build!(CallResult { images, ..CallResult::new(CallStatus::Succeeded, "") }));
    assert_eq!(calls(&session.reply("say Done."))[1]["type"], "custom_tool_call_output");
}

#[test]
fn a_providers_address_or_name_says_what_it_takes() {
    let place = Place::new();
    for (provider, url, expected) in [
        ("openai", "https://api.openai.com/v1", [true, true, false]),
        ("work", "https://work.openai.azure.com/openai/v1", [true, true, false]),
        ("openai", "http://127.0.0.1:8080/v1", [false, true, false]),
        ("local", "http://127.0.0.1:8080/v1", [false, false, false]),
        ("local", "http://127.0.0.1:11434/v1", [false, false, true]),
        ("ollama", "http://127.0.0.1:8080/v1", [false, false, true]),
        ("work", "https://generativelanguage.googleapis.com/v1beta/openai", [false; 3]),
        ("work", "https://api.deepseek.com/v1", [false; 3]),
    ] {
        place.configure(&format!("model_provider = '{provider}'\nmodel_providers.{provider}.base_url = '{url}'"));
        let shown = place.run(&["config"]).exits(0).stdout;
        let is_on = |key| shown.lines().find(|line| line.starts_with(key)).unwrap().contains("true");
        assert_eq!(["custom_tools", "use_max_completion_tokens", "cuts_long_requests"].map(is_on), expected, "{url}");
        let needs = ["googleapis", "deepseek"].map(|vendor| url.contains(vendor));
        assert_eq!(["needs_thought_signatures", "needs_reasoning_content"].map(is_on), needs, "{url}");
    }
}

#[test]
fn a_failed_call_is_an_error_on_messages_alone() {
    let mut session = Stepper::start(&plain(Wire::Messages, "anthropic"), "Go.");
    session.reply("run true\nrun false\ncall no_such_tool\ncall view_image {\"path\": \"a\"}");
    session.finish(0, "");
    session.finish(1, "");
    let call = session.running()[0];
    session.finish_call(call, CallResult::new(CallStatus::Failed, ""));
    let results = json(&session.reply("say Done."))["messages"][2]["content"].take();
    let errors: Vec<_> = results.as_array().unwrap().iter().map(|result| result["is_error"].clone()).collect();
    assert_eq!((json!(errors), &results[3]["content"]), (json!([null, true, true, true]), &json!("(no output)")));
    for wire in [Wire::Responses, Wire::Chat] {
        session = session.resume(&plain(wire, "other"), "More.");
        assert!(!crate::support::body(&session.reply("say Yes.")).contains("is_error"));
    }
    assert_eq!(ending(&session), COMPLETED);
}

#[test]
fn a_call_id_that_a_server_repeats_is_made_unique_for_anthropic() {
    let mut session = Stepper::start(&plain(Wire::Chat, "local"), "Go.");
    for output in ["one", "two"] {
        let call = json!({"id": "call_0", "function": {"name": "exec_command", "arguments": r#"{"cmd":"ls"}"#}});
        respond(&mut session, 200, json!({"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "stop"}]}));
        session.finish(0, output);
    }
    assert_eq!(crate::support::body(&session.reply("say Done.")).matches("call_0").count(), 4);
    let mut session = session.resume(&plain(Wire::Messages, "anthropic"), "More.");
    assert_old_is_refused(&session, "anthropic", "two tool_use blocks");
    assert_eq!(crate::support::body(&session.reply("say Yes.")).matches("tool_result").count(), 2);
}

#[test]
fn arguments_that_are_too_long_to_send_back_are_left_out() {
    let mut session = Stepper::start(&plain(Wire::Responses, "openai"), "Go.");
    let call = json!({"type": "custom_tool_call", "call_id": "c", "name": "other", "input": "x".repeat((1 << 20) + 1)});
    respond(&mut session, 200, json!({"output": [call]}));
    assert_old_is_refused(&session, "openai", "string_above_max_length");
    assert_eq!(calls(&session.reply("say Done."))[0]["input"], "(left out: too long to send back)");
}
