//! What a compaction keeps, when it runs, and how it fails.

use std::sync::atomic::{AtomicUsize, Ordering};

use rollbook_runtime::Settings;
use rollbook_tests::Stepper;
use rollbook_trace::event::{CallResult, CallStatus, FailureKind, Outcome, Trigger};
use rollbook_trace::{Stats, Trace};
use serde_json::json;

use crate::support::{Place, Server, body, wait_until};

const ASKS_FOR_SUMMARY: &str = "about to be replaced by a summary";
const OVERFLOW: &str = "http 400 context_length_exceeded Too long.";

fn start(change: impl FnOnce(&mut Settings), prompt: &str) -> Stepper {
    let mut settings = Settings::for_model("m");
    settings.model_context_window = Some(10_000);
    change(&mut settings);
    Stepper::start(&Stepper::setup(settings), prompt)
}

fn triggers(trace: &Trace) -> Vec<Trigger> {
    trace.session().compactions.values().map(|compaction| compaction.trigger).collect()
}

fn error(session: &Stepper) -> (FailureKind, String) {
    let error = session.verified().session().root_turns().last().unwrap().error.clone().unwrap();
    (error.kind, error.message)
}

#[test]
fn the_request_plan_failure_and_instructions_survive_and_summaries_do_not_pile_up() {
    let mut session =
        start(|settings| settings.developer_instructions = Some("Speak French.".into()), "Fix the parser.");
    session.reply(r#"call update_plan {"plan": [{"step": "Find the bug", "status": "in_progress"}]}"#);
    let call = session.running()[0];
    session.finish_call(call, CallResult::new(CallStatus::Succeeded, "Plan updated"));
    session.reply("run make test\nrun cat big\nusage 9500 10");
    session.finish(2, "parser.c:9: expected `;`");
    session.finish(0, "a big file");
    let asking = body(&session.reply("say First summary."));
    assert!(asking.contains(ASKS_FOR_SUMMARY) && asking.contains("a big file"));
    let after = body(&session.reply("run make test"));
    for kept in [
        "Speak French.",
        "<permissions>",
        "Fix the parser.",
        "First summary.",
        "[>] Find the bug",
        "parser.c:9: expected",
    ] {
        assert!(after.contains(kept), "{kept} in {after}");
    }
    assert!(!after.contains("a big file") && !after.contains("function_call") && !after.contains(ASKS_FOR_SUMMARY));

    session.finish(0, "ok");
    session.reply("say Fixed.\nusage 9500 10");
    session.say("Now the lexer.");
    session.reply("say Second summary.");
    let after = body(&session.reply("say Done."));
    assert!(after.contains("Second summary.") && after.contains("Fix the parser.") && after.contains("Now the lexer."));
    assert!(!after.contains("First summary.") && !after.contains("parser.c:9"), "the command has passed since");
    assert_eq!(triggers(&session.verified()), [Trigger::Limit; 2]);
}

#[test]
fn earlier_messages_are_kept_within_a_budget_and_the_open_request_always() {
    let message = |name: &str| format!("{name} {}", "word ".repeat(100));
    for (budget, expected) in [(0, [false, false, true]), (350, [false, true, true]), (1_000, [true; 3])] {
        let mut session = start(|settings| settings.compact_user_token_budget = budget, &message("first"));
        session.reply("say One.");
        session.say(&message("second"));
        session.reply("say Two.\nusage 9500 10");
        session.say(&message("third"));
        session.reply("say A summary.");
        let after = body(&session.reply("say Three."));
        assert_eq!(["first", "second", "third"].map(|name| after.contains(&message(name))), expected, "{budget}");
    }
}

#[test]
fn an_overflow_is_compacted_once_and_a_second_fails_the_turn() {
    for (retry, outcome) in [("say Done.", Outcome::Completed), (OVERFLOW, Outcome::Failed)] {
        let mut session = start(|_| {}, "Go.");
        for reply in [OVERFLOW, "say A summary.", retry] {
            session.reply(reply);
        }
        let trace = session.verified();
        assert_eq!((triggers(&trace), trace.session().outcome()), (vec![Trigger::Overflow], outcome));
    }
}

#[test]
fn a_summary_request_that_overflows_loses_its_oldest_work_whole() {
    let mut session = start(|_| {}, "Read them.");
    for step in 0..4 {
        session.reply(&format!("think Next\nrun cat a\nrun cat b\nusage {} 10", 2_000 + step * 2_500));
        (0..2).for_each(|_| session.finish(0, &format!("step-{step}")));
    }
    // Each of these requests also passes the strict fake, which refuses a call that is parted from its result.
    let carried = [(); 4].map(|()| {
        let request = body(&session.reply(OVERFLOW));
        assert!(request.contains("Read them."));
        (0..4).filter(|step| request.contains(&format!("step-{step}"))).collect::<Vec<_>>()
    });
    assert_eq!(carried, [vec![0, 1, 2, 3], vec![2, 3], vec![3], vec![]]);
    assert_eq!(error(&session), (FailureKind::ContextOverflow, "Too long.".into()));
}

#[test]
fn a_compaction_that_frees_too_little_or_gives_nothing_ends_the_turn() {
    let full = || {
        let mut session = start(|_| {}, "Go.");
        session.reply("run ls\nusage 9500 10");
        session.finish(0, "");
        session
    };
    let mut wordy = full();
    wordy.reply(&format!("say {}", "word ".repeat(8_000)));
    assert!(error(&wordy).1.starts_with("compaction freed too little"));

    let mut miscounted = full();
    miscounted.reply("say Short.");
    miscounted.reply("run ls\nusage 9400 10");
    miscounted.finish(0, "");
    assert!(error(&miscounted).1.starts_with("compaction freed too little"));

    let mut silent = full();
    silent.reply("run ls");
    assert!(error(&silent).1.contains("gave none") && silent.running().is_empty());
}

#[test]
fn neither_one_output_nor_an_old_prompt_can_fill_the_window_for_good() {
    let mut session = start(|_| {}, "Count.");
    session.reply("run seq 100000");
    session.finish(0, &"12345 ".repeat(100_000));
    assert!(body(&session.reply("window 10000\nsay Done.")).contains("tokens truncated"));

    let mut session = start(|settings| settings.model_context_window = None, &"word ".repeat(8_000));
    let answer_all = |session: &mut Stepper| {
        while !session.effects().is_empty() {
            session.reply("window 4000\nsay Fine.");
        }
        session.verified().session().outcome()
    };
    assert_eq!(answer_all(&mut session), Outcome::Failed);
    session.say("Something short.");
    assert_eq!(answer_all(&mut session), Outcome::Completed);
}

#[test]
fn a_remote_compaction_keeps_the_opaque_item() {
    let mut session = start(|settings| settings.remote_compaction = true, "Go.");
    session.reply("run cat big\nusage 9500 10");
    session.finish(0, "a big file");
    assert!(body(&session.reply("compaction gAAAA-opaque")).ends_with(r#"{"type":"compaction_trigger"}]}"#));
    assert!(
        body(&session.reply("say Done."))
            .ends_with(r#""Go."}]},{"type":"compaction","encrypted_content":"gAAAA-opaque"}]}"#)
    );
    session.verified();
}

#[test]
fn a_compaction_on_demand_is_no_turn() {
    let place = Place::new();
    place.write(
        ".agents/skills/release/SKILL.md",
        "---\nname: release\ndescription: How to release.\n---\nTag it first.\n",
    );
    place.play("run cat .agents/skills/release/SKILL.md\n---\nsay Read.", &["Read the skill."]).exits(0);
    place
        .play("say I read the release skill.", &["compact", "--last"])
        .exits(0)
        .stderr_contains("replaced by a summary");
    place.play("say Yes.", &["resume", "--last", "Still there?"]).exits(0);
    let trace = place.verified();
    assert_eq!((triggers(&trace), trace.session().turns.len()), (vec![Trigger::Manual], 2));
    place.run(&["context", "last", "--request", "1"]).stdout_contains("SKILL.md  listed, not read");
    place.run(&["context", "last", "--request", "2"]).stdout_contains("SKILL.md  listed, and read");
    place
        .run(&["context", "last"])
        .stdout_contains("listed; its text was read, and lost at the compaction at event")
        .stdout_contains("summaries");
}

fn three_hundred_steps(wire: &str) {
    const RULE: &str = "Never touch the vendor folder.";
    let place = Place::new();
    let steps = AtomicUsize::new(0);
    let server = Server::answering(move |seen| {
        if seen.body.contains(ASKS_FOR_SUMMARY) {
            return "say I have read many numbers.".into();
        }
        match steps.fetch_add(1, Ordering::Relaxed) + 1 {
            100 | 200 => "run echo > started; sleep 600".into(),
            step @ ..=300 => {
                format!("think Step {step}\nrun i={step}000; while [ $i -lt {step}100 ]; do echo $i; i=$((i+1)); done")
            }
            _ => "say That was all.".into(),
        }
    });
    place.configure(&format!("model_context_window = 7000\n{}", server.config(wire)));
    place.write("AGENTS.md", RULE);
    for arguments in [&["run", "Read the numbers."][..], &["run", "resume", "--last"]] {
        let mut child = place.command(arguments).stderr(std::process::Stdio::null()).spawn().unwrap();
        wait_until("the slow step starts", || place.read("started").is_some() || child.try_wait().unwrap().is_some());
        child.kill().unwrap();
        child.wait().unwrap();
        std::fs::remove_file(place.project().join("started")).unwrap();
    }
    place.run(&["run", "resume", "--last"]).exits(0).stdout_contains("That was all.");

    let seen = server.seen();
    assert!(seen.iter().all(|seen| seen.body.contains(RULE)
        && seen.body.contains("Read the numbers.")
        && seen.body.len() / 4 < 7_000));
    let stats = Stats::of(place.trace().session());
    assert!(stats.compactions >= 15, "{stats:?}");
    assert_eq!(
        (stats.tools["exec_command"], stats.turns),
        (300, [(Outcome::Unfinished, 2), (Outcome::Completed, 1)].into())
    );
    let rules = &place.run(&["check", "last", "--json"]).exits(0).json()["rules"];
    for rule in
        ["instructions-survive", "prefix-is-stable", "compaction-makes-progress", "call-has-result", "result-has-call"]
    {
        assert_eq!(rules[rule], "held", "{rule}");
    }
    assert_eq!(place.run(&["replay", "last", "--json"]).exits(0).json()["requests"], json!(seen.len()));
    let last = place.run(&["context", "last", "--raw"]).exits(0).stdout;
    assert_eq!(last, seen.last().unwrap().body);
}

#[test]
fn a_long_session_with_kills_compacts_and_replays_on_responses() {
    three_hundred_steps("responses");
}

#[test]
fn a_long_session_with_kills_compacts_and_replays_on_chat() {
    three_hundred_steps("chat");
}

#[test]
fn a_long_session_with_kills_compacts_and_replays_on_messages() {
    three_hundred_steps("messages");
}
