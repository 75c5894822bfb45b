//! Replay can fail. A recording is rewritten, with a valid chain, as another build or a forger would have written it.

use rollbook_core::log::{Log, MemoryMedium};
use rollbook_core::wire::{Run, Wire};
use rollbook_machine::Setup;
use rollbook_replay::{Cause, Divergence, Options, replay};
use rollbook_runtime::Settings;
use rollbook_tests::Stepper;
use rollbook_trace::event::{Event, Origin, Outcome, Record};
use rollbook_trace::{Payload, Seq, Trace};
use serde_json::json;

use crate::support::Place;

/// Three requests: a command, a retried attempt, and the answer.
fn recording() -> Trace {
    let mut session = Stepper::start(&Stepper::setup(Settings::for_model("m")), "Count the lines.");
    session.reply("run wc -l notes");
    session.finish(0, &"forty-two lines\n".repeat(20));
    session.reply("http 500 Oops");
    session.pause();
    session.reply("say There are 42.");
    session.driver.stop().unwrap();
    session.verified()
}

fn nth(trace: &Trace, kind: &str, nth: usize) -> Seq {
    trace.records().iter().filter(|record| record.event.kind() == kind).nth(nth).unwrap().seq
}

/// `trace` with the event at `seq` replaced by any number of others.
fn rewritten(trace: &Trace, seq: Seq, change: impl Fn(Event) -> Vec<Event>) -> Trace {
    let medium = MemoryMedium::default();
    let mut log = Log::new(medium.clone());
    for record in trace.records() {
        let Record { event, time, .. } = trace.load(record).unwrap();
        for event in if record.seq == seq { change(event) } else { vec![event] } {
            log.append(time, event).unwrap();
        }
    }
    let trace = Trace::from_bytes("rewritten", medium.contents()).unwrap();
    assert_eq!(trace.flaws(), [], "the chain is valid");
    trace
}

fn edited(trace: &Trace, seq: Seq, edit: impl Fn(&mut Event)) -> Trace {
    rewritten(trace, seq, |mut event| {
        edit(&mut event);
        vec![event]
    })
}

fn replace(payload: &mut Payload, old: &str, new: &str) {
    let text = String::from_utf8(payload.bytes().unwrap().to_vec()).unwrap();
    assert!(text.contains(old), "{text}");
    *payload = Payload::new(text.replace(old, new));
}

#[track_caller]
fn diverges(trace: &Trace, options: &Options) -> Divergence {
    let report = replay(trace, options).unwrap();
    assert!(!report.ok);
    report.divergence.unwrap()
}

#[track_caller]
fn caught(trace: &Trace) -> Divergence {
    diverges(trace, &Options::default())
}

#[test]
fn a_changed_layout_of_a_result_is_caught_where_it_enters_the_context() {
    let trace = recording();
    let is_result = |record: &&Record| matches!(&record.event, Event::ItemAdded { item, .. } if matches!(item.origin, Origin::Tool(_)));
    let seq = trace.records().iter().find(is_result).unwrap().seq;
    let found = caught(&edited(&trace, seq, |event| {
        let Event::ItemAdded { item, .. } = event else { panic!() };
        replace(&mut item.json, "Process exited with code 0", "Exit status 0");
    }));
    assert_eq!((found.event, found.turn, found.request, found.cause), (seq, Some(1), Some(2), Cause::ToolOutput));
    assert_eq!((found.field.as_str(), found.call_id.as_deref()), ("input[4].output", Some("call_1")));
    assert!(found.recorded.contains("Exit status 0") && found.now.contains("Process exited with code 0"), "{found:?}");
}

#[test]
fn a_changed_projection_is_caught_at_its_request() {
    let trace = recording();
    let seq = nth(&trace, "inference_started", 1);
    let found = caught(&edited(&trace, seq, |event| {
        let Event::InferenceStarted { request: Some(request), .. } = event else { panic!() };
        let Some(Run::New(result)) = request.pieces.last_mut() else { panic!() };
        replace(result, "function_call_output", "tool_output");
    }));
    assert_eq!((found.event, found.request, found.field.as_str()), (seq, Some(2), "input[4].type"));
    assert_eq!((found.recorded.as_str(), found.now.as_str()), ("\"tool_output\"", "\"function_call_output\""));
}

#[test]
fn a_changed_encoder_is_caught_even_if_only_the_bytes_differ() {
    let trace = recording();
    let seq = nth(&trace, "inference_started", 0);
    for (new, field) in [(r#""store":true"#, "store"), (r#""store": false"#, "body")] {
        let found = caught(&edited(&trace, seq, |event| {
            let Event::InferenceStarted { request: Some(request), .. } = event else { panic!() };
            replace(&mut request.head, r#""store":false"#, new);
        }));
        assert_eq!((found.event, found.request, found.field.as_str()), (seq, Some(1), field));
    }
}

#[test]
fn a_changed_decoder_is_caught_at_the_response() {
    let trace = recording();
    let seq = nth(&trace, "inference_finished", 2);
    let found = caught(&edited(&trace, seq, |event| {
        let Event::InferenceFinished { response, .. } = event else { panic!() };
        response.usage.as_mut().unwrap().output += 1;
    }));
    assert_eq!((found.event, found.request, found.cause), (seq, Some(3), Cause::ModelOutput));
    assert_eq!(found.field, "inference_finished.response.usage.output");

    // The other way round: the items stay, and the bytes no longer decode to them.
    let found = caught(&edited(&trace, nth(&trace, "bytes_received", 2), |event| {
        let Event::BytesReceived { bytes, .. } = event else { panic!() };
        replace(bytes, "There are 42.", "There are 43.");
    }));
    assert_eq!((found.event, found.field.as_str()), (seq, "inference_finished.response.output[0].content[0].text"));
}

#[test]
fn a_forged_decision_is_caught() {
    let trace = recording();
    let seq = nth(&trace, "call_requested", 0);
    let found = caught(&edited(&trace, seq, |event| {
        let Event::CallRequested { command: Some(command), .. } = event else { panic!() };
        replace(command, "wc -l", "rm");
    }));
    assert_eq!(
        (found.event, found.field.as_str(), found.now.as_str()),
        (seq, "call_requested.command", "\"wc -l notes\"")
    );

    let seq = nth(&trace, "turn_ended", 0);
    let found = caught(&edited(&trace, seq, |event| {
        let Event::TurnEnded { outcome, .. } = event else { panic!() };
        *outcome = Outcome::Failed;
    }));
    assert_eq!((found.event, found.cause, found.field.as_str()), (seq, Cause::Outcome, "turn_ended.outcome"));

    let seq = nth(&trace, "call_started", 0);
    let found = caught(&rewritten(&trace, seq, |event| vec![event.clone(), event]));
    assert_eq!(
        (found.event, found.recorded.as_str(), found.now.as_str()),
        (seq.next(), "call_started", "nothing: it waits")
    );
}

#[test]
fn any_dropped_decision_is_caught_where_it_stood() {
    let trace = recording();
    let decisions: Vec<_> =
        trace.records().iter().filter(|record| rollbook_machine::is_decision(&record.event)).collect();
    assert!(decisions.len() > 10 && decisions.last().unwrap().event.kind() == "turn_ended");
    for decision in decisions {
        assert_eq!(
            caught(&rewritten(&trace, decision.seq, |_| Vec::new())).event,
            decision.seq,
            "{}",
            decision.event.kind()
        );
    }
}

#[test]
fn an_impossible_observation_is_a_divergence() {
    let trace = recording();
    let seq = nth(&trace, "retry_due", 0);
    let found = caught(&rewritten(&trace, nth(&trace, "session_stopped", 0), |_| {
        vec![trace.record(seq).unwrap().event.clone()]
    }));
    assert!(found.now.starts_with("impossible here"), "{found:?}");
}

#[test]
fn a_changed_setting_shows_where_it_first_matters() {
    let trace = recording();
    let with = |key: &str, value| {
        let mut options = Options::default();
        options.overrides.push((key.into(), value));
        replay(&trace, &options).unwrap().divergence.map(|found| (found.cause, found.request.unwrap(), found.field))
    };
    assert_eq!(with("model", json!("other")), Some((Cause::Settings, 1, "model".into())));
    assert_eq!(with("tools.update_plan.enabled", json!(false)).unwrap().0, Cause::Tools);
    assert_eq!(with("tool_output_token_limit", json!(10)), Some((Cause::ToolOutput, 2, "input[4].output".into())));
    assert_eq!(with("request_max_retries", json!(0)), Some((Cause::Outcome, 2, "next step".into())));
    assert_eq!(with("model_auto_compact_token_limit", json!(1000)), Some((Cause::Compaction, 2, "next step".into())));
    assert_eq!(with("tool_output_token_limit", json!(5000)), None);
}

#[test]
fn latest_shows_what_the_newest_prompt_would_change() {
    let mut older = json!(Stepper::setup(Settings::for_model("m")));
    older["prompts"]["base"] = json!("An older system prompt.");
    let mut session = Stepper::start(&serde_json::from_value::<Setup>(older).unwrap(), "Hello.");
    session.reply("say Hello.");
    let mut options = Options::default();
    options.latest = true;
    let found = diverges(&session.verified(), &options);
    assert_eq!((found.cause, found.request, found.field.as_str()), (Cause::Instructions, Some(1), "instructions"));
    assert!(replay(&recording(), &options).unwrap().ok);
}

#[test]
fn a_changed_system_prompt_is_named_as_instructions_on_the_chat_wire() {
    let mut settings = Settings::for_model("m");
    settings.wire_api = Wire::Chat;
    let mut older = json!(Stepper::setup(settings));
    older["prompts"]["base"] = json!("An older system prompt.");
    let mut session = Stepper::start(&serde_json::from_value::<Setup>(older).unwrap(), "Hello.");
    session.reply("say Hello.");
    let mut options = Options::default();
    options.latest = true;
    let found = diverges(&session.verified(), &options);
    assert_eq!((found.cause, found.field.as_str()), (Cause::Instructions, "messages[0].content"));
}

#[test]
fn the_command_shows_both_sides_and_what_to_do() {
    let place = Place::new();
    let trace = recording();
    let forged = rewritten(&trace, nth(&trace, "retry_scheduled", 0), |_| Vec::new());
    forged.export_bundle(place.project().join("forged.rollbook")).unwrap();
    insta::assert_snapshot!(place.run(&["replay", "forged.rollbook"]).exits(1).stdout, @r#"
    Replay diverged at event 19 (turn 1, request 2)
      cause:    outcome
      at:       next step
      recorded: retry_due
      now:      retry_scheduled (in 180 ms)
    Before it, 2 requests matched.
    If the change is intended, record the session again. The state just before it: rollbook replay forged.rollbook --until 18
    "#);
    let report = place.run(&["replay", "forged.rollbook", "--json"]).exits(1).json();
    assert_eq!((&report["ok"], &report["divergence"]["request"]), (&json!(false), &json!(2)));
    place
        .run(&["replay", "forged.rollbook", "-c", "modle=x"])
        .exits(2)
        .stderr_contains("the nearest that does is `model`");
    place
        .run(&["replay", "forged.rollbook", "-c", "project_doc_max_bytes=1"])
        .exits(2)
        .stderr_contains("takes that from the record");
}

#[test]
fn a_divergence_names_its_own_turn_and_not_that_of_a_sub_agent() {
    let mut session = Stepper::start(&Stepper::setup(Settings::for_model("m")), "Hello.");
    session.reply("say Hello.");
    session.say("Have a sub-agent count the files.");
    for reply in ["call spawn_agent {\"message\": \"Count them.\"}\ncall wait_agent", "say Two.", "say There are two."]
    {
        session.reply(reply);
    }
    let trace = session.verified();
    let turn_named = |ending| {
        let forged = edited(&trace, nth(&trace, "turn_ended", ending), |event| {
            let Event::TurnEnded { outcome, .. } = event else { panic!() };
            *outcome = Outcome::Failed;
        });
        caught(&forged).turn
    };
    // The root's first turn ends, then the sub-agent's only one, then the root's second.
    assert_eq!([0, 1, 2].map(turn_named), [Some(1), Some(1), Some(2)]);
}
