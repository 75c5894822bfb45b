//! The turn loop: calls, retries, steering, limits and what the model is told.

mod schema;

use rollbook_core::build;
use rollbook_machine::Effect;
use rollbook_runtime::Settings;
use rollbook_tests::Stepper;
use rollbook_trace::event::{CallResult, CallStatus, FailureKind, Outcome};
use rollbook_trace::{Payload, Trace};

use crate::support::body;

fn start(change: impl FnOnce(&mut Settings)) -> Stepper {
    let mut settings = Settings::for_model("m");
    change(&mut settings);
    Stepper::start(&Stepper::setup(settings), "Go.")
}

fn failure(trace: &Trace) -> (FailureKind, String) {
    let error = trace.session().root_turns().last().unwrap().error.clone().unwrap();
    (error.kind, error.message)
}

#[test]
fn what_is_wrong_with_a_call_goes_back_to_the_model() {
    let mut session = start(|_| {});
    let cases = [
        (r#"call exec_command {"cmd": "cat"#, "failed to parse function arguments: EOF"),
        (r#"call exec_command {"command": "cat"}"#, "missing field `cmd`"),
        (r#"call exec_command ["cat"]"#, "they must be a JSON object"),
        (r#"call exec_command {"cmd": "ls", "shell": "./mine/sh"}"#, "`shell` must be one of"),
        ("call read.file {}", "unsupported call: read.file. The tools are: exec_command"),
        ("patch nonsense", "apply_patch verification failed"),
        (
            r#"call update_plan {"plan": [{"step": "a", "status": "in_progress"}, {"step": "b", "status": "in_progress"}]}"#,
            "at most one step",
        ),
    ];
    session.reply(&cases.map(|(call, _)| call).join("\n"));
    let request = body(&session.reply("say Sorry."));
    cases.iter().for_each(|(_, told)| assert!(request.contains(told), "{told} in {request}"));
    let trace = session.verified();
    assert!(trace.session().calls.values().all(|call| call.status == CallStatus::Invalid && call.start.is_none()));
    assert_eq!((trace.session().calls.len(), trace.session().outcome()), (cases.len(), Outcome::Completed));
}

#[test]
fn a_patch_runs_alone_and_commands_together() {
    let mut session = start(|_| {});
    session.reply("run ls\nrun pwd\npatch *** Delete File: old\nrun ls\nrun pwd");
    for expected in [2, 1, 1, 2, 1] {
        assert_eq!(session.running().len(), expected);
        session.finish(0, "");
    }
    session.reply("say Done.");
    session.verified();
}

#[test]
fn a_call_in_a_stream_that_ends_early_neither_runs_nor_stays() {
    let mut session = start(|_| {});
    let first = session.reply("say I will remove it.\nrun make clean\ncut");
    assert_eq!(session.running(), []);
    session.pause();
    assert_eq!(body(&session.reply("say Done.")), body(&first));
    assert!(session.verified().session().calls.is_empty());
}

#[test]
fn retries_back_off_follow_advice_and_are_bounded() {
    let mut session = start(|settings| settings.request_max_retries = 5);
    let mut delay_after = |reply| {
        session.reply(reply);
        session.pause()
    };
    assert!((180..=220).contains(&delay_after("http 502 Busy")));
    assert!((360..=440).contains(&delay_after("stall")));
    assert_eq!(delay_after("http 429 Slow down\nheader retry-after 7"), 7_000);
    assert_eq!(delay_after("http 429 rate_limit_exceeded Please try again in 1.5s."), 1_500);
    // The test's clock is a few milliseconds past 1970.
    assert!((59_900..60_000).contains(&delay_after("http 429 Wait\nheader retry-after Thu, 01 Jan 1970 00:01:00 GMT")));
    session.reply("http 500 Oops");
    let trace = session.verified();
    assert_eq!(failure(&trace), (FailureKind::Server, "Oops (gave up after 6 attempts)".into()));
    assert!(trace.session().inferences.values().map(|inference| inference.attempt).eq(1..=6));
}

#[test]
fn what_a_retry_cannot_mend_fails_at_once() {
    for (reply, kind) in [
        ("http 400 No", FailureKind::BadRequest),
        ("http 401 No", FailureKind::Auth),
        ("http 429 insufficient_quota No", FailureKind::Quota),
        ("http 500 No\nheader x-should-retry false", FailureKind::Server),
        ("http 429 No\nheader retry-after 3600", FailureKind::RateLimit),
        ("fail invalid_prompt No", FailureKind::BadRequest),
    ] {
        let mut session = start(|_| {});
        session.reply(reply);
        assert_eq!(failure(&session.verified()).0, kind, "{reply}");
    }
}

#[test]
fn an_interrupt_ends_a_pause_a_request_and_calls_that_have_not_started() {
    for reply in [Some("http 500 Oops"), None, Some("patch *** Delete File: a\nrun make")] {
        let mut session = start(|_| {});
        reply.map(|reply| session.reply(reply));
        session.driver.interrupt().unwrap();
        session
            .running()
            .into_iter()
            .for_each(|call| session.finish_call(call, CallResult::new(CallStatus::Interrupted, "")));
        assert!(session.effects().is_empty());
        assert_eq!(session.verified().session().outcome(), Outcome::Interrupted);
        session.say("Go on.");
        assert!(body(&session.reply("say Done.")).contains("<turn_aborted>"));
        assert!(session.verified().session().calls.values().skip(1).all(|call| call.start.is_none()));
    }
}

#[test]
fn input_in_mid_turn_joins_that_turn_after_the_open_results() {
    let mut session = start(|_| {});
    session.reply("run make");
    session.say("Use clang.");
    session.finish(0, "built");
    session.say("And be brief.");
    let request = body(&session.reply("say Built."));
    assert!(request.find("built").unwrap() < request.find("Use clang.").unwrap() && !request.contains("be brief"));
    assert!(body(&session.reply("say Ok.")).contains("And be brief."));
    assert_eq!(session.verified().session().turns.len(), 1);
}

#[test]
fn limits_on_steps_and_tokens_end_a_turn_with_the_reason() {
    for (steps, tokens, reason) in
        [(Some(2), None, "max_turn_steps = 2"), (None, Some(1_000), "used 1200 tokens, and max_turn_tokens = 1000")]
    {
        let mut session = start(|settings| (settings.max_turn_steps, settings.max_turn_tokens) = (steps, tokens));
        for _ in 0..2 {
            session.reply("run make\nusage 500 100");
            session.finish(0, "");
        }
        let (kind, message) = failure(&session.verified());
        assert!(kind == FailureKind::Limit && message.contains(reason), "{message}");
        session.say("Go on.");
        assert!(matches!(session.effects(), [Effect::Infer { .. }]), "the next turn starts afresh");
    }
}

#[test]
fn long_output_is_cut_between_characters_and_the_log_keeps_all_of_it() {
    let output = format!("start{}end", "日本語🙂".repeat(500));
    for limit in 20..28 {
        let mut session = start(|settings| settings.tool_output_token_limit = limit);
        session.reply("run cat long");
        session.finish(0, &output);
        let request = body(&session.reply("say Done."));
        let shown = &request[request.find("Output:\\nstart").unwrap()..];
        assert!(
            shown.contains(" tokens truncated…")
                && shown.contains("🙂end")
                && !shown.contains('\u{fffd}')
                && shown.len() < 200,
            "{shown}"
        );
        let trace = session.verified();
        assert_eq!(trace.text(&trace.session().calls.values().next().unwrap().result.as_ref().unwrap().output), output);
    }
}

#[test]
fn a_model_that_takes_no_images_gets_a_note_in_their_place() {
    let mut session = start(|_| {});
    session.reply(r#"call view_image {"path": "a.png"}"#);
    let call = session.running()[0];
    session.finish_call(
        call,
        build!(CallResult {
            images: vec![Payload::from("data:image/png;base64,iVBORw0KGgo=")],
            ..CallResult::new(CallStatus::Succeeded, "")
        }),
    );
    assert!(body(&session.reply("say Red.")).contains("data:image/png"));
    let mut settings = Settings::for_model("blind");
    settings.model_takes_images = false;
    let mut session = session.resume(&Stepper::setup(settings), "Again?");
    let request = body(&session.reply("say I cannot see it."));
    assert!(
        !request.contains("data:image") && request.contains("takes no images") && !request.contains("PNG, JPEG"),
        "{request}"
    );
    session.verified();
}

#[test]
fn a_resume_appends_what_changed_and_keeps_the_prefix() {
    let mut session = start(|settings| settings.developer_instructions = Some("Speak French.".into()));
    let first = session.reply("say Oui.");
    let mut setup = Stepper::setup(Settings::for_model("m"));
    setup.surroundings.date = "2031-01-01".into();
    let mut session = session.resume(&setup, "Again.");
    let second = session.reply("say Yes.");
    assert_eq!(second.kept, first.pieces.len());
    let added: Vec<_> =
        second.pieces[second.kept + 1..].iter().map(|piece| String::from_utf8_lossy(piece).into_owned()).collect();
    assert!(added.len() == 3 && added[0].contains("None any more") && added[1].contains("2031-01-01"), "{added:?}");
    session.verified();
}
