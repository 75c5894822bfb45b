//! `fork` and `run fork`: going on from a step with one thing changed, in a session that stands by itself.

use std::path::PathBuf;

use rollbook_core::wire::Wire;
use rollbook_replay::FakeProvider;
use rollbook_replay::fork::{Change, Fork};
use rollbook_runtime::{Agent, SandboxMode, Settings};
use rollbook_tests::Stepper;
use rollbook_trace::event::{CallStatus, Event, Outcome, Verdict};
use rollbook_trace::{Seq, Source, Store, Trace};
use serde_json::json;

use crate::support::{Place, Ran, corpus};

const STEPS: &str = "run echo one > näme.txt\n---\nrun echo two >> näme.txt\n---\nsay Both are written.";

/// Runs `script` as a first session.
fn parent(place: &Place, script: &str, options: &[&str]) -> Trace {
    place.play(script, &[options, &["Write the lines."]].concat()).exits(0);
    place.trace()
}

/// `rollbook fork` against `script`. Checkouts go below the place's root.
pub(crate) fn fork(place: &Place, session: &str, script: &str, arguments: &[&str]) -> Ran {
    place.write("../fork.script", script);
    let mut command = place.command(&[&["fork", session, "--script", "../fork.script"], arguments].concat());
    command.env("TMPDIR", place.root()).output().unwrap().into()
}

/// Where a fork's files are: in its scratch copy, or else in its working folder.
pub(crate) fn folder(trace: &Trace) -> PathBuf {
    let store = Store::new(trace.path().ancestors().nth(2).unwrap());
    let cwd = || trace.session().root().unwrap().settings.cwd.clone().unwrap().into();
    store.temporary_folders(&trace.session().id, "fork").pop().unwrap_or_else(cwd)
}

fn file(trace: &Trace, name: &str) -> Option<String> {
    std::fs::read_to_string(folder(trace).join(name)).ok()
}

/// The conversation of the last request.
fn last_sent(trace: &Trace) -> String {
    let sent = trace.sent(trace.session().inferences.values().last().unwrap()).unwrap();
    String::from_utf8(sent.input.concat()).unwrap()
}

fn inherited(trace: &Trace) -> &[rollbook_trace::event::Record] {
    &trace.records()[..trace.session().forked_at.unwrap().0.0 as usize - 1]
}

#[test]
fn a_fork_takes_up_its_parents_turn_in_a_checkout_of_that_step() {
    let place = Place::new();
    let parent = parent(&place, STEPS, &[]);
    let id = &parent.session().id;
    let bytes = std::fs::read(parent.path()).unwrap();
    let script = "run echo other >> näme.txt\n---\nsay Another way.";
    fork(&place, id, script, &["--at", "request:2", "-m", "better"])
        .exits(0)
        .stdout_contains("Another way.")
        .neither_stream_contains("warning");

    let child = place.verified();
    let second = parent.session().request(2).unwrap().id.0;
    assert_eq!(inherited(&child), &parent.records()[..second.0 as usize - 1]);
    let session = child.session();
    assert!(session.id != *id && session.forked_from.as_ref() == Some(id));
    assert_eq!((session.turns.len(), session.outcome()), (1, Outcome::Completed));
    let models: Vec<_> = session.inferences.values().map(|it| it.settings.model.clone().unwrap()).collect();
    assert_eq!(models, ["scripted", "better", "better"]);
    assert_eq!(file(&child, "näme.txt").as_deref(), Some("one\nother\n"));
    assert_eq!(place.read("näme.txt").as_deref(), Some("one\ntwo\n"));
    assert_eq!(std::fs::read(parent.path()).unwrap(), bytes);
    place.run(&["show", "last"]).exits(0).stdout_contains(&format!("forked from {id}"));
}

#[test]
fn a_fork_outlives_its_parent_and_a_collection_and_resumes() {
    let place = Place::new();
    // Output and files this large are kept outside the log, and shared.
    let parent = parent(&place, "run seq 90000 | tee large\n---\nsay Counted.", &[]);
    assert!(std::fs::read_dir(place.home().join("blobs")).unwrap().count() > 1);
    fork(&place, "last", "say Again.", &["--at", "request:2"]).exits(0);
    let id = place.trace().session().id.clone();
    place.run(&["rm", &parent.session().id]).exits(0);
    place.run(&["gc"]).exits(0);

    place.run(&["export", &id, "--with-files", "-o", "../fork.rollbook"]).exits(0);
    place.run(&["checkout", &id, "--at", "request:2", "../files"]).exits(0);
    assert_eq!(place.read("../files/large"), place.read("large"));
    place.play("say Still here.", &["resume", &id, "And now?"]).exits(0);
    assert_eq!(place.verified().session().turns.len(), 2);
    fork(&place, "../fork.rollbook", "say Third.", &["One more."]).exits(0);
    assert_eq!(place.verified().session().forked_from, Some(id));
}

#[test]
fn at_a_prompt_another_takes_its_place_and_elsewhere_it_is_added() {
    let place = Place::new();
    let parent = parent(&place, STEPS, &[]);
    let id = &parent.session().id;
    let turn = parent.session().turns.keys().next().unwrap().0.to_string();
    let sent = |arguments: &[&str]| {
        fork(&place, id, "say Fine.", arguments).exits(0);
        let child = place.verified();
        assert_eq!(child.session().turns.len(), 1);
        (
            ["Write the lines.", "Instead.", "echo one"].map(|text| last_sent(&child).contains(text)),
            file(&child, "näme.txt"),
        )
    };
    assert_eq!(sent(&["--at", &turn, "Instead."]), ([false, true, false], None));
    assert_eq!(sent(&["--at", &turn]), ([true, false, false], None));
    assert_eq!(sent(&["--at", "request:2", "Instead."]), ([true, true, true], Some("one\n".into())));
}

#[test]
fn a_call_runs_again_or_gets_another_result() {
    let place = Place::new();
    let id = parent(&place, STEPS, &[]).session().id.clone();
    fork(&place, &id, "say Done.", &["--at", "call_2"]).exits(0).neither_stream_contains("moved");
    assert_eq!(file(&place.verified(), "näme.txt").as_deref(), Some("one\ntwo\n"));

    place.write("../output", "\u{feff}disk füll\r\n");
    fork(&place, &id, "say Oh.", &["--at", "call_2", "--result-file", "../output", "--exit-code", "28"]).exits(0);
    let child = place.verified();
    assert!(last_sent(&child).contains("exited with code 28") && last_sent(&child).contains(r"disk füll\r\n"));
    assert_eq!(file(&child, "näme.txt").as_deref(), Some("one\n"));
    assert!(child.session().warnings.iter().any(|warning| warning.message.contains("call_2 was not run")));
}

#[test]
fn a_call_gets_another_verdict() {
    let place = Place::new();
    // With nobody to ask, the parent's call is refused.
    let id = parent(&place, "run touch made\n---\nsay Refused.", &["-a", "untrusted"]).session().id.clone();
    let outcome = |arguments: &[&str]| {
        fork(&place, &id, "say Next.", &[&["--at", "call_1"], arguments].concat()).exits(0);
        let child = place.verified();
        let verdicts: Vec<_> = child.session().approvals.values().map(|it| it.answer.unwrap().0).collect();
        (verdicts, file(&child, "made").is_some(), last_sent(&child).contains("not on a Friday"))
    };
    assert_eq!(outcome(&["-a", "untrusted", "--approve"]), (vec![Verdict::Approved], true, false));
    assert_eq!(outcome(&["-a", "untrusted", "--deny=not on a Friday"]), (vec![Verdict::Denied], false, true));
    assert_eq!(outcome(&["--deny=not on a Friday"]), (vec![], false, true));
    assert_eq!(outcome(&[]), (vec![], true, false));
    assert_eq!(place.read("made"), None);
}

struct ForTheSession;

impl rollbook_runtime::Approver for ForTheSession {
    fn approve(
        &self,
        _: rollbook_runtime::ApprovalRequest,
    ) -> rollbook_runtime::BoxFuture<'_, rollbook_runtime::Consent> {
        Box::pin(async { rollbook_runtime::Consent::Approve(rollbook_trace::event::Scope::Session) })
    }
}

fn agent(place: &Place, script: &str, change: impl FnOnce(&mut Settings)) -> Agent {
    let mut settings = Settings::for_model("m");
    settings.sandbox_mode = SandboxMode::DangerFullAccess;
    change(&mut settings);
    let agent = Agent::new(Store::new(place.home()), FakeProvider::new(script.parse().unwrap()), settings);
    agent.cwd(place.project()).env([("PATH", std::env::var_os("PATH").unwrap())])
}

#[tokio::test]
async fn no_grant_and_no_setting_crosses_a_fork() {
    let place = Place::new();
    let script = "run echo x >> tally\n---\nrun echo x >> tally\n---\nsay Twice.";
    let asking =
        agent(&place, script, |settings| settings.approval_policy = rollbook_runtime::ApprovalPolicy::Untrusted);
    let mut thread = asking.approver(ForTheSession).start_thread().await.unwrap();
    thread.run("Count.").await.unwrap();
    thread.close().unwrap();
    let parent = place.trace();
    assert_eq!((parent.session().approvals.len(), place.read("tally").unwrap().len()), (1, 4));

    // The same folder and the same command, so the parent's grant would fit.
    let id = &parent.session().id;
    let here = ["-C", ".", "-a", "untrusted"];
    let answered = parent.session().approvals.values().next().unwrap().life.end.unwrap().to_string();
    fork(&place, id, "say No.", &[&here[..], &["--at", "call_2"]].concat())
        .exits(0)
        .stderr_contains("approvals for the session");
    assert_eq!(place.verified().session().calls.values().last().unwrap().status, CallStatus::Denied);
    fork(&place, id, "say No.", &[&here[..], &["--at", &answered]].concat()).exits(0).stderr_contains("moved");
    place.play("run echo x >> tally\n---\nsay No.", &["fork", id, "-a", "untrusted"]).exits(0);
    assert_eq!(place.verified().session().calls.values().last().unwrap().status, CallStatus::Denied);
    assert_eq!(place.read("tally").unwrap().len(), 4);
}

#[test]
fn a_call_that_names_the_parents_folder_does_not_run_from_a_checkout() {
    let place = Place::new();
    parent(&place, &format!("run echo x >> {}/tally\n---\nsay Once.", place.project().display()), &[]);
    fork(&place, "last", "say I see.", &["--at", "call_1", "--into", "../copy"]).exits(0);
    assert!(last_sent(&place.verified()).contains("Not run: it names"));
    assert_eq!(place.read("tally").as_deref(), Some("x\n"));
}

#[test]
fn a_point_inside_a_stream_or_a_call_moves_and_says_so() {
    let place = Place::new();
    let parent = parent(&place, "run sleep 0.2; echo a >> a\nrun echo b >> b\n---\nsay Done.", &[]);
    let id = &parent.session().id;
    let bytes = parent.records().iter().find(|it| matches!(it.event, Event::BytesReceived { .. })).unwrap().seq;
    fork(&place, id, "say New.", &["--at", &bytes.to_string()]).exits(0).stderr_contains(&format!(
        "{bytes} is inside the response to request 1, so the fork point moved to just after event"
    ));
    place.verified();
    fork(&place, id, "say New.", &["--at", "call_2"])
        .exits(0)
        .stderr_contains("call_2 is inside the call call_1 (exec_command)");
    let child = place.verified();
    assert_eq!([file(&child, "a"), file(&child, "b")], [Some("a\n".into()), Some("b\n".into())]);
}

#[tokio::test]
async fn a_fork_at_any_event_completes_replays_and_checks() {
    let place = Place::new();
    let hook = "[[hooks.PreToolUse]]\ncommand = 'true'\n";
    place.configure(&format!("features.code_mode = true\n{hook}"));
    let script = "http 500 Oops.\n---\nrun ls\nrun pwd\ncall nonsense {}\n---\n\
        cell text((await tools.exec_command({cmd: 'ls'})).output)\n---\nrun touch refused\n---\nsay First.";
    let id = parent(&place, script, &["-a", "untrusted"]).session().id.clone();
    place.play("say A summary.", &["compact", &id]).exits(0);
    let delegating = "call spawn_agent {\"message\": \"Look.\"}\n---\nsay One.\n---\nsay Two.\n---\nsay Three.";
    place.play(delegating, &["resume", &id, "Delegate."]).exits(0);
    let parent = place.verified();
    let store = Store::new(place.home());
    assert_eq!((parent.session().threads.len(), parent.session().hooks.is_empty()), (2, false));

    let mut tried = std::collections::BTreeSet::new();
    for (event, prompt) in (1..=parent.records().len() as u64).flat_map(|seq| [(Seq(seq), false), (Seq(seq), true)]) {
        let mut change = Change::default();
        change.prompt = prompt;
        let fork = Fork::at(&parent, event, &change).unwrap();
        if !tried.insert((fork.after(), prompt)) {
            continue;
        }
        let agent = agent(&place, &["say Done."; 4].join("\n---\n"), |settings| settings.features.code_mode = true);
        let mut thread = fork.open(&agent, &fork.write(&store).unwrap()).await.unwrap();
        let result = match prompt.then_some("Otherwise.").or(fork.prompt()) {
            Some(prompt) => thread.run(prompt).await,
            None => thread.proceed().finish().await,
        };
        assert_eq!(result.unwrap().outcome, Outcome::Completed, "at {event}");
        let child = store.find(thread.id()).unwrap();
        thread.close().unwrap();
        let child = child.read().unwrap();
        rollbook_tests::simulation::sound(&child).unwrap_or_else(|problem| panic!("at {event}: {problem}"));
        assert_eq!(inherited(&child), &parent.records()[..fork.after().0 as usize]);
        assert!(child.session().calls.values().all(|call| call.life.end.is_some()), "at {event}");
        assert!(child.session().hooks.keys().all(|hook| hook.0 <= fork.after()), "at {event}");
    }
    assert!(tried.len() > 20, "{tried:?}");
}

#[test]
fn run_fork_goes_on_from_the_end_and_inherited_work_counts_once() {
    let place = Place::new();
    let parent = parent(&place, STEPS, &[]);
    let before = place.run(&["stats", "last", "--json"]).json();
    let events = place.play("usage 100 7\nsay More.", &["fork", "--last", "--json", "More?"]).exits(0).json_lines();
    let child = place.verified();
    assert_eq!(events[0], json!({"type": "thread.started", "thread_id": child.session().id}));
    assert_eq!((inherited(&child), folder(&child)), (parent.records(), place.project()));

    let both = place.run(&["stats", "../home", "--json"]).json();
    assert_eq!((&both["sessions"], &both["turns"]), (&json!(2), &json!({"completed": 2})));
    assert_eq!((&both["inferences"], &both["tools"]), (&json!({"completed": 4}), &before["tools"]));
    assert_eq!(both["tokens"]["input"], before["tokens"]["input"].as_u64().unwrap() + 100);
    let rows = place.run(&["stats", "../home", "--by", "tool", "--json"]).json().to_string();
    assert!(rows.contains(r#""tool_calls":2"#), "{rows}");

    place.play("say Elsewhere.", &["fork", &parent.session().id, "--into", "../copy"]).exits(0);
    assert_eq!(file(&place.verified(), "näme.txt"), place.read("../copy/näme.txt"));
    place.run(&["export", "last", "--format", "jsonl", "-o", "rows.jsonl"]).exits(0);
    assert_eq!(place.run(&["stats", "rows.jsonl", "--json"]).json()["inferences"], json!({"completed": 1}));
}

#[test]
fn a_call_that_a_kill_left_running_is_not_repeated_by_a_fork_from_the_end() {
    let place = Place::new();
    let mut process = place.play_until_started("run echo x >> started; sleep 60", &["Wait."]);
    process.kill().unwrap();
    process.wait().unwrap();
    place.play("say I will check.", &["fork", "--last"]).exits(0);
    assert_eq!(place.verified().session().calls.values().next().unwrap().status, CallStatus::OutcomeUnknown);
    assert_eq!(place.read("started").as_deref(), Some("x\n"));
}

#[test]
fn bad_requests_leave_no_fork_behind() {
    let place = Place::new();
    parent(&place, "cell text(1)\n---\nsay Done.", &["-c", "features.code_mode=true"]);
    let refused = |arguments: &[&str]| fork(&place, "last", "say No.", arguments).exits(2);
    refused(&["--at", "request:9"]).stderr_contains("the session has 2");
    refused(&["--at", "request:1", "--deny"]).stderr_contains("only a call");
    refused(&["--at", "call_1", "--result", "2"]).stderr_contains("call_1 cannot be changed");
    refused(&["--result", "2"]).stderr_contains("--at");
    refused(&["--at", "call_1", "--result", "2", "--approve"]).stderr_contains("cannot be used with");
    refused(&["--into", ".."]).stderr_contains("not an empty folder");
    refused(&["--add-dir", "absent"]).stderr_contains("absent");
    assert_eq!(place.run(&["stats", "../home", "--json"]).json()["sessions"], 1);
}

fn transcript() -> String {
    let messages = [
        ("user", json!("Read the nötes.")),
        (
            "assistant",
            json!([
                {"type": "thinking", "thinking": "Privately.", "signature": "c2ln"},
                {"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {"file_path": "/notes"}},
            ]),
        ),
        ("user", json!([{"type": "tool_result", "tool_use_id": "toolu_1", "content": "Buy milk."}])),
        ("assistant", json!([{"type": "text", "text": "You need milk."}])),
    ];
    let line = |(at, (role, content)): (usize, (&str, serde_json::Value))| {
        let message = json!({"id": format!("msg_{at}"), "role": role, "model": "claude", "content": content});
        let parent = at.checked_sub(1).map(|before| format!("u{before}"));
        let record = json!({
            "type": role, "uuid": format!("u{at}"), "parentUuid": parent, "sessionId": "theirs", "isSidechain": false,
            "cwd": "/", "version": "2.1.0", "timestamp": "2026-01-01T00:00:00Z", "message": message,
        });
        format!("{record}\r\n")
    };
    messages.into_iter().enumerate().map(line).collect()
}

#[test]
fn another_agents_session_is_carried_over_and_what_is_not_is_named() {
    let place = Place::new();
    place.write("theirs.jsonl", transcript());
    let sent = |arguments: &[&str]| {
        let ran =
            fork(&place, "theirs.jsonl", "say Mine now.", arguments).exits(0).stderr_contains("that step's files");
        (ran, last_sent(&place.verified()))
    };
    let (ran, whole) = sent(&["-c", "wire_api=messages", "And eggs?"]);
    ran.stderr_contains("not carried over: the tools Read").stderr_contains("not carried over: reasoning");
    assert!(["nötes", "Buy milk.", "You need milk.", "And eggs?"].iter().all(|text| whole.contains(text)));
    assert!(!whole.contains("Privately."));
    assert_eq!(place.trace().session().forked_from.as_deref(), Some("theirs"));

    let (_, changed) = sent(&["--at", "toolu_1", "--result", "Buy tea."]);
    assert!(changed.contains("Buy tea.") && !changed.contains("milk"));
    let (_, again) = sent(&["--at", "request:1"]);
    assert!(again.matches("nötes").count() == 1 && !again.contains("toolu_1") && !again.contains("left off"));
    let (_, other) = sent(&["--at", "line:1", "Read the list."]);
    assert!(other.contains("Read the list.") && !other.contains("nötes"));
    fork(&place, "theirs.jsonl", "say No.", &["--at", "toolu_1", "--approve"])
        .exits(2)
        .stderr_contains("cannot run here");

    std::fs::remove_file(place.project().join("theirs.jsonl")).unwrap();
    place.play("say Yes.", &["resume", "--last", "Still there?"]).exits(0);
    place.verified();
}

#[tokio::test]
#[ignore = "needs the corpus, at ROLLBOOK_CORPUS"]
async fn every_real_or_faulty_session_forks_into_one_that_a_strict_provider_takes() {
    let corpus = corpus();
    let place = Place::new();
    let store = Store::new(place.home());
    let sources =
        Source::find(&[corpus.join("codex/0.177.3"), corpus.join("public"), corpus.join("faults")]).unwrap().0;
    assert!(!sources.is_empty());
    for (source, wire) in sources.iter().zip([Wire::Responses, Wire::Chat, Wire::Messages].iter().cycle()) {
        let parent = source.read().unwrap();
        let fork = Fork::at_end(&parent).unwrap();
        let agent = agent(&place, "say Done.", |settings| settings.wire_api = *wire);
        let id = fork.write(&store).unwrap();
        let result = fork.open(&agent, &id).await.unwrap().run("Go on.").await.unwrap();
        assert_eq!(result.error, None, "{parent:?} on {wire}");
        let child = store.find(&id).unwrap().read().unwrap();
        rollbook_tests::simulation::sound(&child).unwrap_or_else(|problem| panic!("{parent:?}: {problem}"));
    }
}

#[test]
fn a_diff_with_its_parent_names_the_change_and_not_the_new_folder() {
    let place = Place::new();
    let rest = "run pwd\n---\nsay Here.";
    let id = parent(&place, &format!("run echo one\n---\n{rest}"), &[]).session().id.clone();
    let differences = |more: &[&str]| {
        let found = place.run(&[&["diff", &id, "last", "--json"], more].concat()).json();
        let told = |it: &serde_json::Value| format!("{} {}", it["cause"].as_str().unwrap(), it["changes"][0]["field"]);
        Vec::from_iter(found["differences"].as_array().unwrap().iter().map(told))
    };
    fork(&place, &id, rest, &["--at", "request:2", "--into", "../copy"]).exits(0);
    assert_eq!(differences(&[]), [""; 0]);
    let child = place.trace();
    let (forked, time) = child.session().forked_at.unwrap();
    let idle = time.unwrap().since_ms(child.record(Seq(forked.0 - 1)).unwrap().time.unwrap());
    let turn = child.session().root_turns().next().unwrap().life.duration_ms().unwrap();
    assert_eq!(place.run(&["diff", &id, "last", "--json"]).json()["b"]["time_ms"], turn - idle);
    assert!(differences(&["--keep", "fork-folder"]).contains(&r#"settings "cwd""#.to_owned()));
    fork(&place, "last", "say Here.", &["--at", "request:3", "-m", "better"]).exits(0);
    assert_eq!(differences(&[]), [r#"settings "model""#]);
    fork(&place, &id, rest, &["--at", "call_1", "--result", "two", "--exit-code", "0"]).exits(0);
    assert_eq!(differences(&[]), [r#"tool_output "output""#]);
}

#[test]
fn a_fork_that_has_only_read_so_far_has_its_files_for_another_fork() {
    let place = Place::new();
    parent(&place, STEPS, &[]);
    fork(&place, "last", "run cat näme.txt\n---\nsay Read.", &["--at", "request:2"]).exits(0);
    fork(&place, "last", "say Again.", &["--at", "request:3"]).exits(0).neither_stream_contains("not carried over");
    assert_eq!(file(&place.verified(), "näme.txt").as_deref(), Some("one\n"));
}

#[test]
fn a_call_that_only_the_fork_can_run_as_a_cell_is_a_cell_there() {
    let place = Place::new();
    // It is answered twice, as only a cell may be: when it yields, and when its turn ends.
    let script = "cell notify('begun'); await new Promise(done => setTimeout(done, 60000));\n---\nsay Done.";
    let parent = parent(&place, script, &[]);
    fork(&place, &parent.session().id, "say Done.", &["--at", "call_1", "-c", "features.code_mode=true"]).exits(0);
    let kind = |trace: &Trace| trace.session().calls.values().next().unwrap().kind.as_str();
    assert_eq!([kind(&parent), kind(&place.verified())], ["tool", "code_cell"]);
}

#[test]
fn a_fork_point_moves_out_of_a_call_that_never_ended() {
    let mut session = Stepper::start(&Stepper::setup(Settings::for_model("m")), "Go.");
    session.reply("run cat a\nrun cat b");
    session.finish(0, "a");
    let parent = session.trace();
    let fork = Fork::at(&parent, parent.records().last().unwrap().seq, &Change::default()).unwrap();
    assert_eq!(fork.moved_out_of(), Some("the call call_2 (exec_command)"));
    assert!(parent.until(fork.after()).session().calls.values().all(|call| call.start.is_none()));
}
