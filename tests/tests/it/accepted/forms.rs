//! Requests are well-formed everywhere.

use rollbook_core::wire::Wire;
use rollbook_tests::Stepper;
use rollbook_trace::event::{FailureKind, Outcome};
use rollbook_trace::{Rule, check};
use serde_json::{Value, json};

use super::{COMPLETED, assert_old_is_refused, ending, json, old_request, plain, respond, setup, warnings};
use crate::support::body;

#[test]
fn adjacent_user_messages_are_joined_on_chat() {
    let mut session = Stepper::start(&plain(Wire::Chat, "mistral"), "First.");
    assert_old_is_refused(&session, "mistral", "roles must alternate");
    let apart = json(&old_request(&session))["messages"].take();
    let texts: Vec<_> = apart.as_array().unwrap()[1..].iter().map(|it| it["content"].as_str().unwrap()).collect();
    assert_eq!(json(&session.reply("http 400 No."))["messages"][1]["content"], texts.join("\n\n"));

    // Neither a failed request nor an answer with no text separates two messages.
    session.say("Second.");
    session.reply("think Nothing to say.");
    session.say("Third.");
    let messages = json(&session.reply("say Done."))["messages"].take();
    assert!(messages[1]["content"].as_str().unwrap().ends_with("First.\n\nSecond.\n\nThird.") && messages[2].is_null());
    assert!(check(&session.verified()).findings.iter().all(|finding| finding.rule != Rule::PrefixIsStable));
}

#[test]
fn thinking_settings_take_the_providers_form() {
    for (wire, provider, effort, summary, is_old_refused, sent) in [
        (Wire::Responses, "openai", "high", "none", true, json!({"effort": "high"})),
        (Wire::Responses, "openai", "8000", "auto", true, json!({"effort": "medium", "summary": "auto"})),
        (Wire::Responses, "openai", "none", "detailed", false, json!({"effort": "none", "summary": "detailed"})),
        (Wire::Chat, "openai", "1024", "none", true, json!("low")),
        (Wire::Messages, "anthropic", "ultra", "none", true, json!({"effort": "max"})),
    ] {
        let setup = setup(wire, provider, |settings| {
            settings.model_reasoning_effort = Some(effort.into());
            settings.model_reasoning_summary = Some(summary.into());
        });
        let mut session = Stepper::start(&setup, "Go.");
        assert_eq!(super::old_refusal(&session, provider).contains("must be one of"), is_old_refused);
        let request = json(&session.reply(&format!("provider {provider}\nsay Done.")));
        let members = ["reasoning", "reasoning_effort", "output_config"].map(|name| &request[name]);
        assert_eq!(members.into_iter().find(|member| !member.is_null()), Some(&sent));
    }
}

#[test]
fn the_output_limit_has_the_name_that_the_provider_takes() {
    let limited = |is_newer| {
        setup(Wire::Chat, "p", |it| (it.model_max_output_tokens, it.use_max_completion_tokens) = (Some(900), is_newer))
    };
    let limits = |request: Value| json!([request["max_tokens"], request["max_completion_tokens"]]);
    let mut session = Stepper::start(&limited(true), "Go.");
    assert_old_is_refused(&session, "openai", "max_completion_tokens");
    assert_eq!(limits(json(&session.reply("provider openai\nsay Done."))), json!([null, 900]));

    // A gateway in front of OpenAI is not known to be one, until it says so.
    let mut session = Stepper::start(&limited(false), "Go.");
    let refusal = "http 400 unsupported_parameter 'max_tokens' is not supported. Use 'max_completion_tokens' instead.";
    assert_eq!(limits(json(&session.reply(refusal))), json!([900, null]));
    assert_eq!(limits(json(&session.reply("provider openai\nsay Done."))), json!([null, 900]));
    assert!(ending(&session) == COMPLETED && warnings(&session)[0].contains("use_max_completion_tokens = true"));
}

#[test]
fn a_model_that_refuses_one_form_of_thinking_gets_the_other_and_not_for_ever() {
    const NO_EFFORT: &str = "http 400 adaptive thinking is not supported on this model";
    const NO_BUDGET: &str = r#"http 400 "thinking.type.enabled" is not supported for this model."#;
    let setup = setup(Wire::Messages, "anthropic", |settings| settings.model_reasoning_effort = Some("high".into()));
    let mut session = Stepper::start(&setup, "Go.");
    session.reply(NO_EFFORT);
    assert_eq!(json(&session.reply("say Done."))["thinking"], json!({"type": "enabled", "budget_tokens": 16384}));
    session.say("More.");
    session.reply(NO_BUDGET);
    assert_eq!(json(&session.reply(NO_EFFORT))["output_config"]["effort"], "high");
    assert_eq!(ending(&session), (Outcome::Failed, Some(FailureKind::BadRequest)));
}

#[test]
fn the_last_requests_cache_mark_stays_within_reach_of_a_mark() {
    let marks = |request: Value| {
        let messages = request["messages"].as_array().unwrap().iter();
        let blocks = messages.flat_map(|message| message["content"].as_array().unwrap()).enumerate();
        Vec::from_iter(blocks.filter(|(_, block)| block.get("cache_control").is_some()).map(|(at, _)| at))
    };
    let reaches = |marks: &[usize], cached| marks.iter().any(|mark| (cached..cached + 20).contains(mark));
    let mut session = Stepper::start(&plain(Wire::Messages, "anthropic"), "Go.");
    for calls in [1, 12, 30, 2] {
        let cached = *marks(json(&session.reply(&format!("think Hm.\n{}", "run ls\n".repeat(calls))))).last().unwrap();
        (0..calls).for_each(|_| session.finish(0, ""));
        assert_eq!(reaches(&marks(json(&old_request(&session))), cached), calls < 10);
        assert!(reaches(&marks(json(&session.reply("http 500 Again."))), cached), "{calls}");
        session.pause();
    }
    assert_eq!(marks(json(&session.reply("say Done."))).len(), 1);
    assert_eq!(ending(&session), COMPLETED);
}

#[test]
fn an_answer_to_a_request_that_ollama_cut_is_not_used() {
    const OLLAMA: &str = "provider ollama\nwindow 4096";
    let ollama = setup(Wire::Chat, "ollama", |settings| settings.cuts_long_requests = true);
    let mut session = Stepper::start(&ollama, "Go.");
    session.reply(&format!("{OLLAMA}\nrun cat big"));
    session.finish(0, &"some more words ".repeat(2_000));
    session.reply(&format!("{OLLAMA}\nrun make clean"));
    assert!(session.running().is_empty(), "the call is from a model that did not see its task");
    // The first request for a summary is cut too.
    assert!(body(&session.reply(&format!("{OLLAMA}\nsay Half a summary."))).contains("some more words"));
    session.reply(&format!("{OLLAMA}\nsay A whole summary."));
    assert!(body(&session.reply(&format!("{OLLAMA}\nsay Done."))).contains("A whole summary."));
    assert_eq!(ending(&session), COMPLETED);
    let trace = session.trace();
    let error = trace.session().inferences.values().find_map(|inference| inference.error.as_ref()).unwrap();
    assert!(error.kind == FailureKind::ContextOverflow && error.message.contains("OLLAMA_CONTEXT_LENGTH"));
}

#[test]
fn a_count_that_fails_to_grow_is_a_cut_only_from_ollama() {
    let answer = |fingerprint: &str, tokens: u64| {
        let choice = json!({"message": {"content": "Done."}, "finish_reason": "stop"});
        json!({"system_fingerprint": fingerprint, "choices": [choice], "usage": {"prompt_tokens": tokens}})
    };
    for (fingerprint, prompt, second_count, is_cut) in [
        ("fp_ollama", "word ".repeat(500), 4_000, true),
        ("fp_ollama", "word ".repeat(500), 4_500, false),
        // Tokenizers take long runs of one character in very few tokens.
        ("fp_ollama", format!("{}{}", "-".repeat(20_000), " ".repeat(20_000)), 4_300, false),
        ("fp_other", "word ".repeat(500), 4_000, false),
    ] {
        let mut session = Stepper::start(&plain(Wire::Chat, "local"), "Go.");
        respond(&mut session, 200, answer(fingerprint, 4_000));
        session.say(&prompt);
        respond(&mut session, 200, answer(fingerprint, second_count));
        assert_eq!(!session.verified().session().compactions.is_empty(), is_cut, "{fingerprint} {second_count}");
    }
}
