//! What a program tells the recorder is what readers find.

use std::sync::LazyLock;

use rollbook_core::build;
use rollbook_core::wire::Wire;
use rollbook_trace::event::{
    CallResult, CallStatus, Change, Failure, FailureKind, FileChange, Outcome, Usage, Verdict,
};
use rollbook_trace::{Answer, Content, Error, Recorder, Rule, Seq, Trace, TurnId, check};

use crate::support::*;

pub(crate) static BUNDLE: LazyLock<Vec<u8>> = LazyLock::new(|| bundle_of(&sample()));

/// Four requests: one that fails, one with two calls, one with a call that is denied, and one after a compaction.
pub(crate) fn sample() -> Trace {
    let mut recorder = Recorder::in_memory("agent", "model").unwrap();
    record(&mut recorder).unwrap();
    recorder.finish().unwrap()
}

fn record(recorder: &mut Recorder) -> rollbook_trace::Result<()> {
    recorder.instructions("Be brief.")?;
    let turn = recorder.start_turn("Fix it.")?;
    let body = r#"{"input":[{"role":"user","content":"Be brief."},{"role":"user","content":"Fix it."}]}"#;
    let request = recorder.start_inference_with(turn, Some(Wire::Responses), body)?;
    recorder.fail_inference(request, Failure::new(FailureKind::RateLimit, "later"))?;

    let request = recorder.start_inference_with(turn, Some(Wire::Responses), body)?;
    recorder.response_bytes(request, noise(0, 200))?;
    let answer = Answer::new().call("a", "shell", r#"{"cmd":"ls"}"#).call("b", "edit", "{}");
    let calls = recorder.finish_inference(request, answer.usage(Usage::new(7, 0)))?;
    recorder.start_call(calls[0])?;
    let files = vec![FileChange::new("main.rs", Change::Update)];
    recorder.finish_call(calls[1], build!(CallResult { files, ..CallResult::new(CallStatus::Succeeded, "edited") }))?;
    recorder.finish_call(calls[0], CallResult::exited(2, "listed"))?;

    let request = recorder.start_inference(turn)?;
    let calls = recorder.finish_inference(request, Answer::new().call("c", "shell", r#"{"cmd":"rm x"}"#))?;
    let approval = recorder.request_approval(calls[0], "it deletes")?;
    recorder.resolve_approval(approval, Verdict::Denied)?;
    recorder.finish_call(calls[0], CallResult::new(CallStatus::Denied, "refused"))?;

    recorder.instructions("Be kind.")?;
    recorder.compact("So far so good.", 2)?;
    let request = recorder.start_inference(turn)?;
    recorder.finish_inference(request, Answer::new().text("Done."))?;
    recorder.end_turn(turn, Outcome::Completed)
}

#[test]
fn a_recorded_session_reads_back_and_passes_every_rule() {
    let trace = sample();
    let session = trace.session();
    assert_eq!(check(&trace).findings.iter().map(|finding| &finding.message).collect::<Vec<_>>(), [""; 0]);
    assert_eq!((session.agent.as_str(), session.outcome()), ("agent", Outcome::Completed));
    assert_eq!(session.inferences.values().map(|it| it.attempt).collect::<Vec<_>>(), [1, 2, 1, 1]);
    assert_eq!(session.request(2).unwrap().usage.unwrap().input, 7);
    let statuses: Vec<_> = session.calls.values().map(|call| call.status).collect();
    assert_eq!(statuses, [CallStatus::Failed, CallStatus::Succeeded, CallStatus::Denied]);
}

#[test]
fn each_request_has_the_context_of_its_moment() {
    let trace = sample();
    let sent = |number| {
        let sent = trace.sent(trace.session().request(number).unwrap()).unwrap();
        let items = sent.input.iter().map(|item| Content::parse(item));
        (sent.exact, items.map(|item| item.call.map_or(item.text, |call| call.call_id)).collect::<Vec<_>>().join("|"))
    };
    assert_eq!(sent(2), (true, "Be brief.|Fix it.".into()));
    assert_eq!(sent(3), (false, "Be brief.|Fix it.|a|b|edited|listed".into()));
    assert_eq!(sent(4), (false, "Be brief.|c|refused|Be kind.|So far so good.".into()));
}

#[test]
fn a_loops_mistakes_are_recorded_for_check_to_find() {
    let mut recorder = Recorder::in_memory("agent", "model").unwrap();
    let turn = recorder.start_turn("Go.").unwrap();
    let request = recorder.start_inference(turn).unwrap();
    let calls = recorder.finish_inference(request, Answer::new().call("a", "x", "{}").call("b", "x", "{}")).unwrap();
    recorder.finish_call(calls[0], CallResult::exited(0, "")).unwrap();
    recorder.compact("The call is gone, and its result is not.", 1).unwrap();
    let error = recorder.end_turn(TurnId(Seq(99)), Outcome::Completed).unwrap_err();
    assert_eq!(error.to_string(), "cannot record this: this session has no turn 99");

    let found: Vec<_> = check(&recorder.finish().unwrap()).findings.iter().map(|finding| finding.rule).collect();
    for rule in [Rule::CallHasResult, Rule::ResultHasCall, Rule::ParentExists] {
        assert!(found.contains(&rule), "{found:?}");
    }
}

#[test]
fn a_file_is_readable_while_it_is_recorded_and_is_never_overwritten() {
    let home = Home::new();
    let path = home.folder.path().join("mine.log");
    let mut recorder = Recorder::create(&path, "agent", "model").unwrap();
    let mut reader = Trace::open(&path).unwrap();
    record(&mut recorder).unwrap();
    assert!(matches!(Recorder::create(&path, "agent", "model"), Err(Error::Io { .. })));
    drop(recorder);

    reader.refresh().unwrap();
    assert_eq!(reader.session(), Trace::open(&path).unwrap().session());
    assert_eq!(reader.session().outcome(), Outcome::Completed);
}
