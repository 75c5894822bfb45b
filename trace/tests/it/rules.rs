//! Each built-in rule finds a session that breaks it, at the right place, and holds for a twin that does not.

use rollbook_core::build;
use rollbook_core::log::{Log, MemoryMedium};
use rollbook_core::wire::Wire;
use rollbook_trace::event::{Decider, Outcome, Scope, Settings, Verdict};
use rollbook_trace::{Answer, Digest, Recorder, Report, Rule, Standing, Trace, check};
use serde_json::{Value, json};

use crate::rollout::{Folder, Read, Rollout, message};
use crate::transcript::Transcript;

/// A turn that has had its prompt. The next line is line 6.
fn asked() -> Rollout {
    Rollout::legacy("a").prompt("fix")
}

/// `broken` must have just this one finding, and `twin` none.
#[track_caller]
fn contrast(rule: Rule, severity: &str, line: usize, broken: Read, twin: Read) {
    assert_eq!(broken.findings(), [format!("{severity} {rule}:{line}")]);
    let report = check(&broken.trace);
    assert_eq!((report.ok, report.rules[&rule]), (severity == "warning", Standing::Violated));
    twin.assert_clean();
    assert_eq!(check(&twin.trace).rules[&rule], Standing::Held);
}

#[test]
fn record_is_intact() {
    let text = asked().answer("ok").text();
    for (tail, severity) in [("{\"time", "warning"), ("{\"time\n", "error")] {
        contrast(Rule::RecordIsIntact, severity, 9, Read::bytes(text.clone() + tail), Read::bytes(&text));
    }
}

#[test]
fn order_is_kept() {
    let ending_at = |ordinal: u64| {
        let mut rollout = Rollout::paginated("a").turn("fix", "ok");
        rollout.lines[8]["ordinal"] = ordinal.into();
        rollout.read()
    };
    contrast(Rule::OrderIsKept, "error", 9, ending_at(7), ending_at(70));
}

#[test]
fn parent_exists() {
    let parent = Rollout::paginated("a").turn("one", "1");
    let fork = parent.continued("b", "a").turn("two", "2");
    contrast(Rule::ParentExists, "error", 1, fork.read(), Folder::of(&[&parent, &fork]).session("b"));
}

#[test]
fn call_has_result() {
    let twin = || asked().step("c1", "ls", 0).answer("ok").read();
    let open = || asked().command("c1", "ls").count(900);
    contrast(Rule::CallHasResult, "error", 6, open().step("c2", "pwd", 0).answer("ok").read(), twin());
    contrast(Rule::CallHasResult, "error", 6, open().compacted("", &[]).answer("ok").read(), twin());
}

#[test]
fn result_has_call() {
    let twin = || asked().step("c1", "ls", 0).answer("ok").read();
    contrast(
        Rule::ResultHasCall,
        "error",
        6,
        asked().output("c9", "x").step("c1", "ls", 0).answer("ok").read(),
        twin(),
    );
    let result = json!({"type": "function_call_output", "call_id": "c1", "output": "x"});
    let compacted = asked().command("c1", "ls").output("c1", "x").count(900).compacted("", &[result]);
    contrast(Rule::ResultHasCall, "error", 9, compacted.answer("ok").read(), twin());
}

#[test]
fn call_runs_once() {
    let ran = || asked().step("c1", "ls", 0);
    let same_id_again = ran().step("c1", "pwd", 0).answer("ok").read();
    contrast(Rule::CallRunsOnce, "error", 9, ran().output("c1", "x").answer("ok").read(), same_id_again);
}

#[test]
fn item_is_sendable() {
    let named = |name| asked().call("c1", name, json!({})).output("c1", "x").count(100).answer("ok").read();
    contrast(Rule::ItemIsSendable, "warning", 6, named("read file"), named("read_file"));
    let called = || asked().call("c1", "read file", json!({})).output("c1", "x").count(100);
    contrast(Rule::ItemIsSendable, "error", 6, called().end().read(), named("read_file"));
    // The request that succeeded no longer carried the call.
    let dropped = called().end().event("thread_rolled_back", json!({"num_turns": 1})).turn("again", "ok").read();
    assert!(dropped.findings().contains(&"error item-is-sendable:6".to_owned()));

    let image =
        |url| json!({"type": "message", "role": "user", "content": [{"type": "input_image", "image_url": url}]});
    let shown = |url| asked().item(image(url)).answer("ok").read();
    contrast(Rule::ItemIsSendable, "error", 6, shown("data:image/png;base64,AAA"), shown("data:image/png;base64,AAAA"));

    let said = |escaped| Read::bytes(asked().user("@").answer("ok").text().replace('@', escaped));
    contrast(Rule::ItemIsSendable, "error", 6, said(r"\ud83d"), said(r"\ud83d\ude00 \\ud83d"));
}

#[test]
fn turn_ends() {
    contrast(Rule::TurnEnds, "warning", 2, asked().turn("again", "ok").read(), asked().answer("ok").read());
}

#[test]
fn turn_succeeds() {
    let failed = asked().fail("other".into(), "no").turn("again", "ok").read();
    contrast(Rule::TurnSucceeds, "warning", 6, failed, asked().event("turn_aborted", json!({})).read());
}

#[test]
fn child_has_outcome() {
    let spawned = asked().call("c1", "spawn_agent", json!({})).output("c1", r#"{"agent_id":"b"}"#).count(100);
    let silent = spawned.branch("b").child_of("a");
    let closing = spawned.clone().call("c2", "close_agent", json!({"target": "b"})).output("c2", "{}").count(100);
    let parent = spawned.answer("ok");
    let closing = closing.answer("ok");
    let finished = silent.clone().turn("part", "ok");
    for twin in [[&parent, &finished], [&closing, &silent]] {
        contrast(Rule::ChildHasOutcome, "warning", 6, Folder::of(&[&parent, &silent]).only(), Folder::of(&twin).only());
    }
}

#[test]
fn compaction_makes_progress() {
    let round = |rollout: Rollout, id, cmd| {
        rollout.command(id, cmd).output(id, "x").count(4000).compacted("", &[]).say("on").count(100)
    };
    let twice = |second| round(round(asked(), "c1", "cat a"), "c2", second).end().read();
    contrast(Rule::CompactionMakesProgress, "warning", 15, twice("cat a"), twice("cat b"));

    let leaving = |tokens| asked().say("a").count(4000).compacted("", &[]).say("b").count(tokens).end().read();
    contrast(Rule::CompactionMakesProgress, "warning", 8, leaving(3900), leaving(1000));
}

#[test]
fn instructions_survive() {
    let rules = message("user", "# AGENTS.md instructions for /shop");
    let keeping =
        |kept: &[Value]| asked().item(rules.clone()).say("a").count(900).compacted("", kept).answer("b").read();
    contrast(Rule::InstructionsSurvive, "warning", 9, keeping(&[]), keeping(std::slice::from_ref(&rules)));
}

#[test]
fn agent_makes_progress() {
    let running = |codes: &[i32]| {
        let step = |rollout: Rollout, (at, code): (usize, &i32)| rollout.step(&format!("c{at}"), "make", *code);
        codes.iter().enumerate().fold(asked(), step).answer("ok").read()
    };
    contrast(Rule::AgentMakesProgress, "warning", 12, running(&[1, 1, 1, 1]), running(&[1, 1, 0, 1, 1]));
    // The same output with another exit code is another failure.
    running(&[1, 2, 1]).assert_clean();
}

#[test]
fn polling_a_running_job_is_progress() {
    let is_stuck = |read: Read| read.findings().iter().any(|finding| finding.contains("agent-makes-progress"));
    let thrice = |start: Rollout, commands: &[(&str, i32)]| {
        let steps = commands.repeat(3).into_iter().enumerate();
        let rollout =
            steps.fold(start, |rollout, (at, (command, code))| rollout.step(&format!("c{at}"), command, code));
        is_stuck(rollout.answer("ok").read())
    };
    assert!(!thrice(asked(), &[("sleep 20; ./status.sh", 1)]));
    assert!(!thrice(asked(), &[("sleep 20", 0), ("./status.sh", 1)]));
    assert!(thrice(asked(), &[("ls", 0), ("./status.sh", 1)]));
    let running = "Chunk ID: 1a\nWall time: 1 seconds\nProcess running with session ID 7\nOutput:\n";
    let serving = || asked().command("s", "./server").output("s", running).count(100);
    assert!(!thrice(serving(), &[("curl -f localhost", 7)]));
    assert!(thrice(asked(), &[("curl -f localhost", 7)]));
    assert!(thrice(serving(), &[("make", 2)]));

    let polled = |error: &str| {
        let poll = |it: Transcript, id| it.call(id, "TaskOutput", json!({"task_id": "b1"})).error(id, error);
        is_stuck(["a", "b", "c"].into_iter().fold(Transcript::new("s").user("go"), poll).says("ok").read())
    };
    assert!(!polled("Timed out while waiting for b1"));
    assert!(polled("No task found with ID: b1"));
}

/// The report on a call that waited for approval of `ls`, was given `verdict`, and then ran `ran`.
fn approval(verdict: Option<Verdict>, ran: &str) -> Report {
    let mut recorder = Recorder::in_memory("test", "small").unwrap();
    let turn = recorder.start_turn("fix").unwrap();
    let request = recorder.start_inference(turn).unwrap();
    let call = recorder.finish_inference(request, Answer::new().call("c1", "shell", "{}")).unwrap()[0];
    let start = recorder.finish().unwrap();

    // The recorder has no grants, so the rest is written as events.
    let memory = MemoryMedium::default();
    let mut log = Log::new(memory.clone());
    let mut append = |event| log.append(None, event).unwrap().seq;
    for record in start.records() {
        append(start.load(record).unwrap().event);
    }
    let grant = |command: &str| Some(Digest::of(command.as_bytes()));
    let asked = append(build!(Event::ApprovalRequested { call, reason: "why".into(), grant: grant("ls") }));
    if let Some(verdict) = verdict {
        let approval = rollbook_trace::ApprovalId(asked);
        append(build!(Event::ApprovalResolved {
            approval,
            verdict,
            by: Decider::User,
            scope: Scope::Once,
            reason: None
        }));
    }
    let run = append(build!(Event::CallStarted { call, access: None, grant: grant(ran) }));
    append(build!(Event::TurnEnded { turn, outcome: Outcome::Completed, error: None }));
    let report = check(&Trace::from_bytes("s.log", memory.contents()).unwrap());
    assert!(report.findings.iter().all(|it| (it.rule, it.event) == (Rule::ApprovalPrecedesRun, Some(run))));
    report
}

#[test]
fn approval_precedes_run() {
    let cases = [
        (None, "ls", "before its approval"),
        (Some(Verdict::Denied), "ls", "refused"),
        (Some(Verdict::Approved), "rm", "other arguments"),
    ];
    for (verdict, ran, words) in cases {
        let report = approval(verdict, ran);
        assert!(!report.ok && report.findings[0].message.contains(words), "{report:?}");
    }
    assert_eq!(approval(Some(Verdict::Approved), "ls").rules[&Rule::ApprovalPrecedesRun], Standing::Held);
}

#[test]
fn prefix_is_stable() {
    let body = |tool: &str, texts: &[&str]| {
        let input: Vec<_> = texts.iter().map(|text| message("user", text)).collect();
        json!({"model": "small", "tools": [{"name": tool}], "input": input}).to_string()
    };
    let judged = |second: String, announced: bool| {
        let mut recorder = Recorder::in_memory("test", "small").unwrap();
        let turn = recorder.start_turn("fix").unwrap();
        for body in [body("shell", &["a", "b"]), second] {
            let request = recorder.start_inference_with(turn, Some(Wire::Responses), body).unwrap();
            recorder.finish_inference(request, Answer::new().text("ok")).unwrap();
            if announced {
                recorder.configure(Settings::default()).unwrap();
            }
        }
        recorder.end_turn(turn, Outcome::Completed).unwrap();
        check(&recorder.finish().unwrap())
    };
    for (second, field) in [(body("shell", &["a", "x", "c"]), "`input[1]`"), (body("other", &["a", "b"]), "`tools`")] {
        let report = judged(second.clone(), false);
        let [finding] = report.findings.as_slice() else { panic!("{report:?}") };
        assert!(report.ok && finding.rule == Rule::PrefixIsStable && finding.message.contains(field), "{finding:?}");
        assert_eq!(judged(second, true).findings, []);
    }
    assert_eq!(judged(body("shell", &["a", "b", "c"]), false).rules[&Rule::PrefixIsStable], Standing::Held);
}

#[test]
fn a_rule_is_not_said_to_hold_where_it_judged_nothing() {
    let mut report = check(&asked().answer("ok").read().trace);
    assert_eq!(report.rules.len(), 16);
    assert_eq!(report.rules[&Rule::CallHasResult], Standing::NotExercised);
    assert_eq!(report.rules[&Rule::ApprovalPrecedesRun], Standing::NotRecorded);
    assert_eq!(report.rules[&Rule::PrefixIsStable], Standing::NotRecorded);

    report.merge(approval(None, "ls"));
    assert_eq!((report.ok, report.rules[&Rule::ApprovalPrecedesRun]), (false, Standing::Violated));
}
