//! Reasoning goes back only where it is valid.

use rollbook_core::wire::Wire;
use rollbook_machine::Setup;
use rollbook_tests::Stepper;
use rollbook_trace::event::{FailureKind, Outcome};
use serde_json::json;

use super::{COMPLETED, assert_old_is_refused, ending, json, old_refusal, plain, respond, setup, warnings};
use crate::support::{Place, Server, body};

const BOUND: &str = "bound to a different conversation";

/// A session after one turn, in which `provider` thought and made a call.
fn after_a_turn(setup: &Setup, provider: &str) -> Stepper {
    let mut session = Stepper::start(setup, "Go.");
    session.reply(&format!("provider {provider}\nthink first-thought\nrun ls\nrun pwd"));
    (0..2).for_each(|_| session.finish(0, "listing"));
    let request = session.reply(&format!("provider {provider}\nthink second-thought\nsay Done."));
    assert!(body(&request).contains("first-thought"), "{provider}");
    session
}

fn thoughts(request: &str) -> Vec<&'static str> {
    ["first", "second", "third"].into_iter().filter(|nth| request.contains(&format!("{nth}-thought"))).collect()
}

#[test]
fn while_nothing_has_changed_every_block_goes_back() {
    let providers = [
        (Wire::Messages, "anthropic"),
        (Wire::Responses, "openai"),
        (Wire::Responses, "llama.cpp"),
        (Wire::Chat, "deepseek"),
        (Wire::Chat, "groq"),
        (Wire::Chat, "gemini"),
    ];
    for (wire, provider) in providers {
        let first = plain(wire, provider);
        // A new day and another effort change nothing that a signature covers.
        let mut later = setup(wire, provider, |settings| settings.model_reasoning_effort = Some("low".into()));
        later.surroundings.date = "tomorrow".into();
        let mut session = after_a_turn(&first, provider).resume(&later, "More.");
        assert_eq!(thoughts(&body(&session.reply(&format!("provider {provider}\nsay Yes.")))), ["first", "second"]);
        assert_eq!(ending(&session), COMPLETED);
    }
}

#[test]
fn thinking_is_left_out_under_other_tools_or_instructions_and_returns_with_its_own() {
    let first = plain(Wire::Messages, "anthropic");
    let mut unattended = first.clone();
    unattended.surroundings.attended = false;
    let instructed = setup(Wire::Messages, "anthropic", |settings| settings.base_instructions = Some("Other.".into()));
    assert_eq!(old_refusal(&after_a_turn(&first, "anthropic").resume(&first, "More."), "anthropic"), "");
    for other in [unattended, instructed] {
        let mut session = after_a_turn(&first, "anthropic").resume(&other, "More.");
        assert_old_is_refused(&session, "anthropic", BOUND);
        let request = body(&session.reply("think third-thought\nrun ls"));
        assert!(thoughts(&request).is_empty() && request.contains("listing") && request.contains("Done."));
        session.finish(0, "");
        assert_eq!(thoughts(&body(&session.reply("say Yes."))), ["third"]);

        let mut session = session.resume(&first, "Back.");
        assert_eq!(thoughts(&body(&session.reply("say Yes."))), ["first", "second"]);
        assert_eq!(ending(&session), COMPLETED);
    }
}

#[test]
fn a_halved_request_for_a_summary_has_no_thinking_and_a_whole_one_has_all() {
    let mut session = after_a_turn(&plain(Wire::Messages, "anthropic"), "anthropic");
    session.driver.compact().unwrap();
    assert_eq!(thoughts(&body(&session.reply("http 400 context_length_exceeded Long."))), ["first", "second"]);
    assert_old_is_refused(&session, "anthropic", BOUND);
    let request = body(&session.reply("say A summary."));
    assert!(thoughts(&request).is_empty() && request.contains("Done."));
    session.verified();
}

#[test]
fn a_fork_with_other_instructions_is_accepted_at_the_first_attempt() {
    let place = Place::new();
    let server = Server::answering(|seen| if seen.number == 1 { "think Hm.\nrun true" } else { "say Done." }.into());
    place.configure(&server.config("messages"));
    place.run(&["run", "Go."]).exits(0);
    let id = place.trace().session().id.clone();
    place.run(&["fork", &id, "--at", "request:2", "-C", "."]).exits(0);
    place.run(&["fork", &id, "--at", "request:2", "-C", ".", "-c", "base_instructions=Other."]).exits(0);
    let has_thinking: Vec<_> = server.seen().iter().map(|seen| seen.body.contains("Hm.")).collect();
    assert_eq!(has_thinking, [false, true, true, false]);
    place.verified();
}

#[test]
fn reasoning_goes_to_no_other_provider_on_the_same_wire() {
    for (wire, from, to, words) in [
        (Wire::Responses, "llama.cpp", "openai", "array_above_max_length"),
        (Wire::Responses, "groq", "openai", "invalid_encrypted_content"),
        (Wire::Responses, "openai", "llama.cpp", "skipped"),
        (Wire::Chat, "deepseek", "groq", "'reasoning_content' is unsupported"),
        (Wire::Messages, "deepseek", "anthropic", "Invalid `signature`"),
    ] {
        let mut session = after_a_turn(&plain(wire, from), from).resume(&plain(wire, to), "More.");
        assert_old_is_refused(&session, to, words);
        let request = body(&session.reply(&format!("provider {to}\nsay Yes.")));
        assert!(thoughts(&request).is_empty() && request.contains("listing") && request.contains("Done."));

        let mut session = session.resume(&plain(wire, from), "Back.");
        assert_eq!(thoughts(&body(&session.reply(&format!("provider {from}\nsay Yes.")))), ["first", "second"]);
        assert_eq!(ending(&session), COMPLETED);
    }
}

#[test]
fn one_name_for_two_hosts_is_two_providers() {
    let place = Place::new();
    let server = Server::answering(|_| "think Hm.\nsay Done.".into());
    place.configure(&server.config("responses"));
    let elsewhere = format!("model_providers.local.base_url=http://localhost:{}/v1", server.port);
    place.run(&["run", "Go."]).exits(0);
    place.run(&["run", "resume", "--last", "Same."]).exits(0);
    place.run(&["run", "-c", &elsewhere, "resume", "--last", "Other."]).exits(0);
    assert_eq!(Vec::from_iter(server.seen().iter().map(|seen| seen.body.contains("Hm."))), [false, true, false]);
    place.verified();
}

#[test]
fn a_thought_signature_goes_back_on_its_call_and_only_to_gemini() {
    let mut session = Stepper::start(&plain(Wire::Chat, "gemini"), "Go.");
    session.reply("provider gemini\nrun ls\nrun pwd");
    (0..2).for_each(|_| session.finish(0, ""));
    assert_old_is_refused(&session, "gemini", "missing a thought_signature");
    let calls = json(&session.reply("provider gemini\nsay Done."))["messages"][2]["tool_calls"].take();
    assert_eq!(calls[0]["extra_content"], json!({"google": {"thought_signature": "scripted by gemini"}}));
    assert!(calls[1]["id"].is_string() && calls[1].get("extra_content").is_none());
    for (wire, provider) in [(Wire::Chat, "groq"), (Wire::Responses, "openai")] {
        session = session.resume(&plain(wire, provider), "More.");
        assert!(!body(&session.reply(&format!("provider {provider}\nsay Yes."))).contains("extra_content"));
    }
    assert_eq!(ending(&session), COMPLETED);
}

#[test]
fn another_providers_ids_and_summary_are_not_sent_to_openai() {
    let remote = setup(Wire::Responses, "other", |settings| settings.remote_compaction = true);
    let mut session = after_a_turn(&remote, "groq");
    session.driver.compact().unwrap();
    session.reply("provider groq\ncompaction scripted by groq");
    session.say("More.");
    let long_id = "c".repeat(65);
    let call = json!({"type": "function_call", "id": "item_1", "call_id": long_id, "name": "exec_command",
        "arguments": r#"{"cmd":"ls"}"#});
    respond(&mut session, 200, json!({"output": [call]}));
    session.finish(0, "listing");
    let own = body(&session.reply("provider groq\nsay Done."));
    assert!(own.contains(&long_id) && own.contains("item_1") && own.contains("scripted by groq"));

    let mut session = session.resume(&plain(Wire::Responses, "openai"), "Again.");
    assert_old_is_refused(&session, "openai", "invalid_encrypted_content");
    let request = body(&session.reply("say Yes."));
    assert!(request.contains("summarised in a form that you cannot read") && request.contains("listing"));
    assert_eq!(ending(&session), COMPLETED);
}

#[test]
fn reasoning_that_its_own_provider_would_refuse_is_left_out() {
    let unsigned =
        json!([{"type": "thinking", "thinking": "first-thought", "signature": ""}, {"type": "text", "text": "So."}]);
    let alone = json!([{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "first-thought"}]);
    for (wire, provider, answer, words) in [
        (Wire::Messages, "anthropic", json!({"content": unsigned}), "no signature"),
        (Wire::Responses, "openai", json!({"output": alone}), "required following item"),
    ] {
        let mut session = Stepper::start(&plain(wire, provider), "Go.");
        respond(&mut session, 200, answer);
        session.say("More.");
        assert_old_is_refused(&session, provider, words);
        session.reply("say Yes.");
        assert_eq!(ending(&session), COMPLETED);
    }
}

#[test]
fn reasoning_that_is_refused_after_all_is_given_up_once() {
    const REFUSED: &str = "http 400 invalid_encrypted_content The encrypted content gAAA could not be verified.";
    for (next, end) in [("say Yes.", COMPLETED), (REFUSED, (Outcome::Failed, Some(FailureKind::BadRequest)))] {
        let mut session = after_a_turn(&plain(Wire::Responses, "openai"), "openai");
        session.say("More.");
        assert_eq!(thoughts(&body(&session.reply(REFUSED))), ["first", "second"]);
        assert!(thoughts(&body(&session.reply(next))).is_empty());
        assert_eq!((ending(&session), warnings(&session).len()), (end, 1));
    }
}

#[test]
fn a_turn_that_another_provider_began_gets_the_placeholders_that_its_new_one_demands() {
    for (provider, words, placeholder) in [
        ("gemini", "missing a thought_signature", "skip_thought_signature_validator"),
        ("deepseek", "must be passed back", r#""reasoning_content":" ""#),
    ] {
        let place = Place::new();
        let first = Server::new(&["think Foreign.\nrun true\nrun pwd", "say Done."]);
        place.configure(&first.config("responses"));
        place.run(&["run", "Go."]).exits(0);
        let id = place.trace().session().id.clone();

        let second = Server::answering(move |seen| {
            // The reply to a refused request is kept for the next.
            let reply = if seen.number.is_multiple_of(2) { "say Done." } else { "think Own.\nrun echo own-call" };
            format!("provider {provider}\n{reply}")
        });
        place.configure(&second.config("chat"));
        let fork = ["fork", &id, "--at", "request:2", "-C", "."];
        place.run(&fork).exits(0).stderr_contains("the provider refused the form of the request, so needs_");
        let placeholders =
            |from| Vec::from_iter(second.seen()[from..].iter().map(|it| it.body.matches(placeholder).count()));
        assert_eq!(placeholders(0), [0, 1, 1], "the provider's own message needs none");
        assert!(second.seen()[2].body.contains("Own.") && !second.seen()[2].body.contains("Foreign."));
        let trace = place.verified();
        let mut errors = trace.session().inferences.values().filter_map(|inference| inference.error.as_ref());
        assert!(errors.next().unwrap().message.contains(words) && errors.next().is_none());

        let key = if provider == "gemini" { "needs_thought_signatures=true" } else { "needs_reasoning_content=true" };
        place.run(&[&fork[..], &["-c", key]].concat()).exits(0);
        assert_eq!(placeholders(3), [1, 1], "a provider that is known to need them refuses nothing");
        place.verified();
    }
}

#[test]
fn a_refused_setting_costs_no_reasoning() {
    let mut session = after_a_turn(&plain(Wire::Chat, "groq"), "groq");
    session.say("More.");
    session.reply("http 400 property 'reasoning_effort' is unsupported");
    assert_eq!(ending(&session), (Outcome::Failed, Some(FailureKind::BadRequest)));
    session.say("Again.");
    assert_eq!(thoughts(&body(&session.reply("provider groq\nsay Yes."))), ["first", "second"]);
}
