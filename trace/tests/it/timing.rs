//! A session's time is split into parts that add up. The times here are written into the records, not measured.

use rollbook_core::build;
use rollbook_trace::event::{
    CallKind, CallResult, CallStatus, Decider, Event, Failure, FailureKind, InferenceStatus, Owner, Record, Requester,
    Response, Scope, Verdict,
};
use rollbook_trace::{ApprovalId, CallId, InferenceId, Seq, Session, ThreadId, Timestamp, Timing, ToolCall, TurnId};
use serde_json::json;

use crate::rollout::Rollout;

/// In seconds: model, tools, retries, person, other.
#[track_caller]
fn parts(timing: &Timing) -> [u64; 5] {
    let parts = [timing.model_ms, timing.tools_ms, timing.retries_ms, timing.person_ms, timing.other_ms];
    assert_eq!(parts.iter().sum::<u64>(), timing.total_ms);
    parts.map(|ms| ms / 1000)
}

fn longest(timing: &Timing) -> Vec<(&str, u64)> {
    timing.longest.iter().map(|wait| (wait.label.as_str(), wait.ms / 1000)).collect()
}

#[test]
fn each_second_counts_once_for_what_was_awaited() {
    let mut session = Session::default();
    let mut seq = Seq(0);
    let mut at = |second: i64, event| {
        seq = seq.next();
        session.apply(&Record::new(seq, Some(Timestamp(second * 1000)), event));
        seq
    };
    let finished = |inference, response: Response| {
        build!(Event::InferenceFinished { inference, response: response.into(), exchange: None })
    };
    let thread =
        ThreadId(at(0, build!(Event::ThreadStarted { name: None, parent: None, spawned_by: None, side: None })));
    let owner = Owner::Turn(TurnId(at(0, build!(Event::TurnStarted { thread }))));

    let inference = InferenceId(at(1, build!(Event::InferenceStarted { owner, attempt: 1, request: None })));
    at(3, finished(inference, Response::failed(Failure::new(FailureKind::Server, "no"))));
    at(3, build!(Event::RetryScheduled { inference, delay_ms: 4000 }));
    at(7, build!(Event::RetryDue { inference }));
    let inference = InferenceId(at(7, build!(Event::InferenceStarted { owner, attempt: 2, request: None })));
    at(15, finished(inference, Response::empty(InferenceStatus::Completed)));

    let request = |id| Event::call_requested(Requester::Model(inference), CallKind::Tool, &ToolCall::new(id, "sh", ""));
    let [first, second] = ["c1", "c2"].map(|id| CallId(at(15, request(id))));
    let approval =
        ApprovalId(at(15, build!(Event::ApprovalRequested { call: second, reason: String::new(), grant: None })));
    at(15, build!(Event::CallStarted { call: first, access: None, grant: None }));
    let verdict = Verdict::Approved;
    let by = Decider::User;
    let scope = Scope::Once;
    at(35, build!(Event::ApprovalResolved { approval, verdict, by, scope, reason: None }));
    at(35, build!(Event::CallStarted { call: second, access: None, grant: None }));
    for (second, call) in [(40, first), (45, second)] {
        at(second, build!(Event::CallFinished { call, result: CallResult::new(CallStatus::Succeeded, "").into() }));
    }

    let timing = Timing::of(&session);
    assert_eq!(parts(&timing), [8, 10, 6, 20, 1]);
    assert_eq!(longest(&timing), [("sh c1", 25), ("an approval", 20), ("sh c2", 10)]);
}

#[test]
fn a_rollouts_waits_are_read_from_the_times_of_its_lines() {
    let ran = Rollout::legacy("a").prompt("fix").wait(10).command("c1", "make").wait(30).output("c1", "x").count(100);
    let timing = ran.answer("ok").wait(100).turn("more", "no").read().stats().time;
    assert_eq!(longest(&timing), [("the prompt of turn 2", 101), ("exec_command c1", 31), ("request 1", 12)]);
    assert_eq!(parts(&timing)[..4], [16, 31, 0, 101]);
}

#[test]
fn a_question_is_a_persons_time() {
    let asked = Rollout::legacy("a").prompt("fix").call("c1", "request_user_input", json!({})).wait(49);
    assert_eq!(parts(&asked.output("c1", "yes").count(100).answer("ok").read().stats().time)[1..4], [0, 0, 50]);
}

#[test]
fn only_an_attempt_that_was_repeated_is_a_retry() {
    let cut = Rollout::legacy("a").prompt("fix").wait(18).say("par").recount();
    let timing = cut.wait(5).fail("other".into(), "no").turn("on", "ok").read().stats().time;
    assert_eq!(parts(&timing)[..3], [9, 0, 20]);
}

#[test]
fn the_time_after_a_kill_is_not_a_tools() {
    let killed = Rollout::legacy("a").prompt("fix").command("c1", "make").wait(1000);
    let [_, tools, _, _, other] = parts(&killed.turn("again", "ok").read().stats().time);
    assert!(tools == 0 && other > 1000, "{tools} {other}");
}

#[test]
fn a_manual_compaction_is_the_models_time() {
    let asked = Rollout::legacy("a").turn("one", "1").wait(99).begin().wait(40).say("gist").spend(100);
    let timing = asked.compacted("gist", &[]).end().wait(200).turn("two", "2").read().stats().time;
    assert!((40..50).contains(&parts(&timing)[0]), "{timing:?}");
    assert_eq!(longest(&timing)[..2], [("the prompt of turn 2", 202), ("the request to compact", 100)]);
}

#[test]
fn without_turn_ends_a_person_is_awaited_from_the_last_response() {
    let first = Rollout::start("a", "0.80.0", None).user("one").say("1").count(100).wait(58);
    assert_eq!(parts(&first.user("two").say("2").count(100).read().stats().time)[3], 60);
}

#[test]
fn a_clock_that_goes_back_gives_no_negative_time() {
    let read = Rollout::legacy("a").prompt("fix").command("c1", "ls").wait(-500).output("c1", "x").count(100).read();
    assert_eq!(parts(&read.stats().time)[..2], [2, 0]);
}

#[test]
fn sessions_add_up_and_share_one_ranking() {
    let slow = |seconds| Rollout::legacy("a").prompt("fix").wait(seconds).answer("ok").read();
    let mut stats = slow(8).stats();
    stats.add(slow(18).trace.session());
    assert_eq!(parts(&stats.time)[0], 30);
    assert_eq!(longest(&stats.time), [("request 1", 20), ("request 1", 10)]);
}
