//! The embedding API, as another program uses it.

use std::sync::{Arc, Mutex};

use rollbook_replay::FakeProvider;
use rollbook_runtime::{
    Agent, ApprovalRequest, Approver, BoxFuture, Consent, Error, Progress, SandboxMode, Settings, Tool,
};
use rollbook_trace::Store;
use rollbook_trace::event::{Access, CallStatus, Outcome, Scope};
use tokio::sync::Notify;

use crate::support::Place;

fn agent_in(place: &Place, script: &str, mode: SandboxMode) -> Agent {
    let mut settings = Settings::for_model("m");
    settings.sandbox_mode = mode;
    settings.sandbox_fallback = false;
    settings.sandbox_workspace_write.exclude_slash_tmp = true;
    let provider = FakeProvider::new(script.parse().unwrap());
    Agent::new(Store::new(place.home()), provider, settings)
        .cwd(place.project())
        .env([("PATH", std::env::var("PATH").unwrap())])
}

fn agent(place: &Place, script: &str) -> Agent {
    agent_in(place, script, SandboxMode::DangerFullAccess)
}

/// Gives one answer to every request, and keeps the requests.
struct Always(Consent, Arc<Mutex<Vec<ApprovalRequest>>>);

impl Approver for Always {
    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Consent> {
        self.1.lock().unwrap().push(request);
        Box::pin(async { self.0.clone() })
    }
}

#[tokio::test]
async fn a_tool_of_ones_own_is_routed_logged_and_replayed() {
    let place = Place::new();
    let schema = r#"{"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}"#;
    let halve =
        Tool::new("halve", "Halves a number.", schema, async |arguments| match arguments["n"].as_i64().unwrap() {
            0 => panic!("a bug in the tool"),
            n if n % 2 == 0 => Ok((n / 2).to_string()),
            _ => Err("It is odd.".into()),
        });
    let calls = ["{\"n\": 8}", "{\"n\": 7}", "{\"n\": 0}", "{\"n\": \"8\"}", "{}"]
        .map(|it| format!("call halve {it}\n"))
        .concat();
    let agent =
        agent(&place, &format!("{calls}usage 10 1\n---\nsay Four.\nusage 20 2\n---\nsay Still four.\nusage 40 4"))
            .tool(halve.clone().parallel());
    let mut thread = agent.start_thread().await.unwrap();
    let turn = thread.run("Halve 8.").await.unwrap();
    assert_eq!((turn.outcome, turn.answer.as_deref(), turn.usage.input), (Outcome::Completed, Some("Four."), 30));
    let id = thread.id().to_owned();
    assert!(matches!(agent.resume_thread(&id).await, Err(Error::Log(rollbook_trace::Error::Locked { .. }))));
    drop(thread);
    let turn = agent.resume_thread(&id).await.unwrap().run("Again?").await.unwrap();
    assert_eq!((turn.usage.input, turn.total_usage.input), (40, 70));

    let trace = place.verified();
    let results: Vec<_> = trace
        .session()
        .calls
        .values()
        .map(|call| format!("{}: {}", call.status, trace.text(&call.result.as_ref().unwrap().output)))
        .collect();
    insta::assert_snapshot!(results.join("\n"), @r#"
    succeeded: 4
    failed: It is odd.
    failed: The tool crashed.
    invalid: failed to parse function arguments: `n` must be of type integer
    invalid: failed to parse function arguments: missing field `n`
    "#);
    assert!(matches!(agent.tool(halve).start_thread().await, Err(Error::Tool { .. })));
}

#[tokio::test]
async fn a_streamed_turn_tells_its_progress_and_can_be_steered() {
    let place = Place::new();
    let release = Arc::new(Notify::new());
    let released = release.clone();
    let wait = Tool::new("hold", "Waits.", "{}", move |_| {
        let released = released.clone();
        async move {
            released.notified().await;
            Ok("waited".into())
        }
    });
    let mut thread = agent(&place, "run echo live\n---\ncall hold\n---\nsay In French, then.")
        .tool(wait)
        .start_thread()
        .await
        .unwrap();
    let control = thread.control();
    assert!(!control.steer("Too early.").await);
    let mut turn = thread.run_streamed("Go.");
    let mut told = Vec::new();
    while let Some(progress) = turn.next().await {
        told.push(match progress {
            Progress::Recorded(_) | Progress::CallRequested(_) => continue,
            Progress::CallStarted(call) if call.tool == "hold" => {
                assert!(control.steer("In French.").await);
                release.notify_one();
                "steered".into()
            }
            Progress::CallStarted(call) => format!("started {}", call.command.unwrap()),
            Progress::Output { bytes, .. } => format!("output {}", String::from_utf8(bytes).unwrap().trim()),
            Progress::CallEnded { status, .. } => status.to_string(),
            other => format!("{other:?}"),
        });
    }
    assert_eq!(turn.finish().await.unwrap().answer.unwrap(), "In French, then.");
    insta::assert_snapshot!(told.join("\n"), @r#"
    Started
    started echo live
    output live
    succeeded
    steered
    succeeded
    TextDelta("In French, then.")
    Message("In French, then.")
    "#);
    place.run(&["context", "last"]).stdout_contains("In French.").neither_stream_contains("Too early.");
    assert_eq!(place.verified().session().turns.len(), 1);
}

#[tokio::test]
async fn an_agent_and_its_turns_can_be_moved_into_a_task() {
    let place = Place::new();
    let agent = agent(&place, "say From a task.");
    let task = tokio::spawn(async move {
        let mut thread = agent.start_thread().await?;
        assert!(!thread.control().steer("Too early.").await);
        thread.run("Go.").await
    });
    assert_eq!(task.await.unwrap().unwrap().answer.unwrap(), "From a task.");
}

#[tokio::test]
async fn an_interrupt_or_a_dropped_turn_stops_a_stalled_request_and_the_thread_goes_on() {
    let place = Place::new();
    let mut thread =
        agent(&place, "say Half\nstall\n---\nsay Half\nstall\n---\nsay Whole.").start_thread().await.unwrap();
    let control = thread.control();
    for explicitly in [true, false] {
        let mut turn = thread.run_streamed("Go.");
        while !matches!(turn.next().await.unwrap(), Progress::TextDelta(_)) {}
        if explicitly {
            control.interrupt();
            assert_eq!(turn.finish().await.unwrap().outcome, Outcome::Interrupted);
        }
    }
    assert_eq!(thread.run("Go.").await.unwrap().answer.unwrap(), "Whole.");
    thread.close().unwrap();
    let outcomes: Vec<_> = place.verified().session().turns.values().map(|turn| turn.outcome).collect();
    assert_eq!(outcomes, [Outcome::Interrupted, Outcome::Interrupted, Outcome::Completed]);
}

#[tokio::test]
#[ignore = "needs bubblewrap and git"]
async fn git_commit_is_denied_escalated_approved_and_then_succeeds() {
    let place = Place::new();
    let asked = Arc::default();
    place.shell("git init -q && git config user.name Test && git config user.email test@example.com && echo a > a && git add a").exits(0);
    let escalated = r#"call exec_command {"cmd": "git commit -m first", "sandbox_permissions": "require_escalated", "justification": "It writes to .git."}"#;
    let agent = agent_in(
        &place,
        &format!("run git commit -m first\n---\n{escalated}\n---\nsay Committed."),
        SandboxMode::WorkspaceWrite,
    );
    agent
        .approver(Always(Consent::Approve(Scope::Once), Arc::clone(&asked)))
        .start_thread()
        .await
        .unwrap()
        .run("Commit.")
        .await
        .unwrap();

    let trace = place.verified();
    let calls: Vec<_> = trace.session().calls.values().collect();
    let runs: Vec<_> = calls.iter().map(|call| (call.status, call.access.unwrap(), call.approval.is_some())).collect();
    assert_eq!(runs, [(CallStatus::Failed, Access::Sandboxed, false), (CallStatus::Succeeded, Access::Full, true)]);
    assert!(trace.text(&calls[0].result.as_ref().unwrap().output).contains("Read-only file system"));
    assert_eq!(
        asked.lock().unwrap().iter().map(|it: &ApprovalRequest| it.subject.as_str()).collect::<Vec<_>>(),
        ["git commit -m first"]
    );
    assert_eq!(place.shell("git log --format=%s").stdout, "first\n");
    assert_eq!(place.run(&["check", "last", "--json"]).json()["rules"]["approval-precedes-run"], "held");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn extra_permissions_open_only_what_was_approved_and_never_the_store() {
    let place = Place::new();
    ["one/kept", "two/kept"].iter().for_each(|name| place.write(place.root().join(name), ""));
    let asking = |root: &str, command: &str| {
        let permissions = format!(
            r#""sandbox_permissions": "with_additional_permissions", "additional_permissions": {{"file_system": {{"write": ["{root}"]}}}}"#
        );
        format!("call exec_command {{\"cmd\": \"{command}\", {permissions}}}\n---\n")
    };
    let script = asking("../one", "touch here ../one/a ../two/a")
        + &asking("..", "touch ../beside ../home/a")
        + "run touch ../one/b\n---\nsay Done.";
    let agent = agent_in(&place, &script, SandboxMode::WorkspaceWrite)
        .approver(Always(Consent::Approve(Scope::Session), Arc::default()));
    agent.start_thread().await.unwrap().run("Go.").await.unwrap();
    let made =
        ["here", "../one/a", "../beside", "../two/a", "../home/a", "../one/b"].map(|path| place.read(path).is_some());
    assert_eq!(made, [true, true, true, false, false, false]);
    place.verified();
}

#[test]
#[ignore = "needs Landlock, user namespaces and util-linux"]
fn without_bubblewrap_the_next_backend_is_recorded_and_landlock_can_be_forbidden() {
    let mut place = Place::new();
    place.env.push(("PATH".into(), place.project().display().to_string()));
    place.configure("sandbox_mode = 'workspace-write'\nsandbox_workspace_write.exclude_slash_tmp = true");
    place.write("../script", "run echo > $$.inside; echo > ../outside; /bin/mkdir -p .git/hooks\n---\nsay Done.");
    let written = || place.project().read_dir().unwrap().count();
    let run = |fallback| ["run", "--script", "../script", "-c", fallback, "Go."];

    place.run_without_namespaces(&run("sandbox_fallback=false")).exits(0).stderr_contains("commands are refused");
    assert_eq!(written(), 0);
    place.run(&run("sandbox_fallback=false")).exits(0).neither_stream_contains("warning");
    place.run(&["show", "last"]).stdout_contains("workspace-write (namespaces)");
    place.run_without_namespaces(&run("sandbox_fallback=true")).exits(0).stderr_contains("Protected paths changed");
    assert!(place.verified().session().warnings[0].message.contains("commands run under Landlock"));
    assert!(written() == 2 && place.read("../outside").is_none());
}
