//! A session through the real binary: run, resume, interrupt, kill, follow, export and replay.

use std::path::Path;

use rollbook_trace::event::{CallStatus, Outcome};
use rollbook_trace::{Digest, Stats};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::{Value, json};

use crate::support::{Place, Ran, Server, wait_until};

const SLOW: &str = "run echo ran >> count; echo building; sleep 600 & echo $! > started; wait";

fn sleeper(place: &Place) -> Pid {
    Pid::from_raw(place.read("started").unwrap().trim().parse().unwrap()).unwrap()
}

#[test]
fn a_session_over_http_replays_from_its_bundle_with_everything_else_gone() {
    let place = Place::new();
    let patch = "patch *** Update File: notes.txt\n  @@\n  -helo\n  +hello";
    let server = Server::new(&["think Look first.\nrun cat notes.txt", patch, "say Fixed.", "say Only notes.txt."]);
    place.configure(&server.config("responses"));
    place.write("notes.txt", "helo\n");
    assert_eq!(place.run(&["run", "Fix the typo."]).exits(0).stdout, "Fixed.\n");
    assert_eq!(place.run(&["run", "resume", "--last", "What changed?"]).exits(0).stdout, "Only notes.txt.\n");

    let hash = Digest::of(place.read("notes.txt").unwrap().as_bytes()).to_string();
    assert_eq!(hash, Digest::of(b"hello\n").to_string());
    let chain = place.run(&["why", "last", "notes.txt", "--json"]).exits(0).json()["chains"][0].take();
    assert_eq!(chain[0]["files"], json!([{"path": "notes.txt", "change": "update", "hash": hash}]));
    let graph = place.run(&["graph", "last", "--json"]).json();
    let nodes = graph["nodes"].as_array().unwrap();
    let title = |id: &Value| nodes.iter().find(|node| node["id"] == *id).unwrap()["title"].as_str().unwrap();
    let edges: Vec<_> = graph["edges"].as_array().unwrap()[1..]
        .iter()
        .map(|it| format!("{} {} {}", title(&it["from"]), it["relation"], title(&it["to"])))
        .collect();
    insta::assert_snapshot!(edges.join("\n"), @r#"
    thread root "owns" turn 1: Fix the typo.
    turn 1: Fix the typo. "owns" request 1
    request 1 "owns" exec_command: cat notes.txt
    turn 1: Fix the typo. "owns" request 2
    request 2 "owns" apply_patch: notes.txt
    turn 1: Fix the typo. "owns" request 3
    thread root "owns" turn 2: What changed?
    turn 2: What changed? "owns" request 4
    apply_patch: notes.txt "changed" notes.txt
    exec_command: cat notes.txt "seen_by" request 2
    apply_patch: notes.txt "seen_by" request 3
    "#);
    for seen in server.seen() {
        assert_eq!(place.run(&["context", "last", "--raw", "--request", &seen.number.to_string()]).stdout, seen.body);
    }

    let bundle = place.root().join("session.rollbook");
    let bundle = bundle.to_str().unwrap();
    place.run(&["export", "last", "-o", bundle]).exits(0);
    [place.home(), place.project()].iter().for_each(|folder| std::fs::remove_dir_all(folder).unwrap());
    for arguments in [&["replay", bundle][..], &["replay", bundle, "--json"]] {
        assert_eq!(place.run(arguments).exits(0).stdout, place.run(arguments).exits(0).stdout);
    }
    let report = place.run(&["replay", bundle, "--json"]).json();
    assert_eq!(
        (&report["requests"], &report["outcome"], &report["mode"]),
        (&json!(4), &json!("completed"), &json!("verified"))
    );
    assert!(server.seen().len() == 4 && !place.home().exists() && !place.project().exists());
}

#[test]
fn a_signal_ends_the_process_group_and_records_the_interruption() {
    for signal in [Signal::INT, Signal::TERM] {
        let place = Place::new();
        let child = place.play_until_started(SLOW, &["--json", "Build."]);
        kill_process(Pid::from_child(&child), signal).unwrap();
        Ran::from(child.wait_with_output().unwrap())
            .exits(1)
            .neither_stream_contains("turn.completed")
            .neither_stream_contains("turn.failed");
        wait_until("the grandchild is gone", || test_kill_process(sleeper(&place)).is_err());
        let trace = place.verified();
        let call = trace.session().calls.values().next().unwrap();
        assert_eq!((trace.session().outcome(), call.status), (Outcome::Interrupted, CallStatus::Interrupted));
        assert_eq!(trace.text(&call.result.as_ref().unwrap().output), "building\n");
    }
}

#[test]
fn after_a_kill_an_open_call_is_closed_as_unknown_and_never_run_again() {
    let place = Place::new();
    let mut child = place.play_until_started(SLOW, &["Build."]);
    let id = place.trace().session().id.clone();
    place
        .play("say Hello.", &["resume", &id, "Me too."])
        .exits(2)
        .stderr_contains(&format!("session {id} is being written by another process"));
    child.kill().unwrap();
    child.wait().unwrap();
    wait_until("the grandchild is gone", || test_kill_process(sleeper(&place)).is_err());
    place
        .run(&["replay", "last"])
        .exits(0)
        .stdout_contains("Session unfinished")
        .stdout_contains("No result was recorded for call_1");

    place.play("say It was cut short.", &["resume", &id[..8], "Did it finish?"]).exits(0);
    assert_eq!(place.read("count").unwrap(), "ran\n");
    let trace = place.verified();
    assert_eq!(
        (&trace.session().id, trace.session().calls.values().next().unwrap().status),
        (&id, CallStatus::OutcomeUnknown)
    );
    assert_eq!(Stats::of(trace.session()).turns, [(Outcome::Unfinished, 1), (Outcome::Completed, 1)].into());
    place.run(&["context", "last", "--full"]).stdout_contains("Outcome unknown");
    place.run(&["show", "last"]).stdout_contains("An earlier turn never ended (turn 1");
}

#[test]
fn a_process_that_yields_can_be_typed_into_and_ends_with_the_session() {
    let place = Place::new();
    let server = Server::answering(|seen| {
        let id = seen.body.rsplit_once("running with session ID ").map(|(_, rest)| rest.split('\\').next().unwrap());
        match id {
            None => r#"call exec_command {"cmd": "echo $$ > started; read name; echo \"hi $name!\"; sleep 600", "tty": true, "yield_time_ms": 250}"#.into(),
            Some(id) if seen.number == 2 => format!(r#"call write_stdin {{"session_id": {id}, "chars": "you\n"}}"#),
            Some(_) if seen.body.contains("hi you!") => "say It greeted me.".into(),
            Some(id) => format!(r#"call write_stdin {{"session_id": {id}, "yield_time_ms": 250}}"#),
        }
    });
    place.configure(&server.config("responses"));
    place.run(&["run", "Greet."]).exits(0).stdout_contains("It greeted me.");
    assert!(test_kill_process(sleeper(&place)).is_err());
    place.verified();
}

#[test]
fn another_process_can_follow_a_running_session() {
    let place = Place::new();
    let script = "run echo live output; echo > started; while [ ! -e go ]; do sleep 0.02; done\n---\nsay All done.";
    let running = place.play_until_started(script, &["Wait for it."]);
    let followed = std::fs::File::create(place.project().join("followed")).unwrap();
    let mut follower = place.command(&["show", "last", "--follow"]).stdout(followed).spawn().unwrap();
    wait_until("the follower shows the live output", || place.read("followed").unwrap().contains("│ live output"));
    assert!(!place.read("followed").unwrap().contains("All done."));
    place.run(&["show", "last"]).stdout_contains("Session running");
    place.write("go", "");
    Ran::from(running.wait_with_output().unwrap()).exits(0);
    assert!(follower.wait().unwrap().success());
    let followed = place.read("followed").unwrap();
    assert!(
        followed.matches("Wait for it.").count() == 1
            && followed.contains("All done.")
            && followed.contains("Session completed"),
        "{followed}"
    );
}

#[test]
fn json_events_are_those_of_codex_exec() {
    let place = Place::new();
    let plan = r#"call update_plan {"plan": [{"step": "Add it", "status": "completed"}]}"#;
    let script = format!(
        "think Hm.\nrun echo hi; exit 3\nusage 10 1\n---\nhttp 500 Oops\n---\npatch *** Add File: a\n  +b\n{plan}\nusage 20 2\n---\nsay Done.\nusage 30 3"
    );
    let events = place.play(&script, &["--experimental-json", "-o", "answer", "Go."]).exits(0).json_lines();
    assert_eq!(events[0], json!({"type": "thread.started", "thread_id": place.trace().session().id}));
    let lines = events[1..].iter().map(Value::to_string).collect::<Vec<_>>().join("\n");
    insta::assert_snapshot!(lines.replace(place.root().to_str().unwrap(), ""), @r#"
    {"type":"turn.started"}
    {"item":{"id":"item_0","text":"Hm.","type":"reasoning"},"type":"item.completed"}
    {"item":{"aggregated_output":"","command":"echo hi; exit 3","exit_code":null,"id":"item_1","status":"in_progress","type":"command_execution"},"type":"item.started"}
    {"item":{"aggregated_output":"hi\n","command":"echo hi; exit 3","exit_code":3,"id":"item_1","status":"failed","type":"command_execution"},"type":"item.completed"}
    {"message":"Reconnecting... 1 (Oops)","type":"error"}
    {"item":{"changes":[{"kind":"add","path":"/project/a"}],"id":"item_2","status":"in_progress","type":"file_change"},"type":"item.started"}
    {"item":{"changes":[{"kind":"add","path":"/project/a"}],"id":"item_2","status":"completed","type":"file_change"},"type":"item.completed"}
    {"item":{"id":"item_3","items":[{"completed":true,"text":"Add it"}],"type":"todo_list"},"type":"item.started"}
    {"item":{"id":"item_4","text":"Done.","type":"agent_message"},"type":"item.completed"}
    {"item":{"id":"item_3","items":[{"completed":true,"text":"Add it"}],"type":"todo_list"},"type":"item.completed"}
    {"type":"turn.completed","usage":{"cache_write_input_tokens":0,"cached_input_tokens":0,"input_tokens":60,"output_tokens":6,"reasoning_output_tokens":0}}
    "#);
    assert_eq!(place.read("answer").unwrap(), "Done.");
    let failed = place.play("http 400 No.", &["--json", "resume", "--last"]).exits(1).json_lines();
    assert_eq!(failed.last().unwrap(), &json!({"type": "turn.failed", "error": {"message": "No."}}));
}

#[test]
fn the_prompt_may_come_from_stdin_and_a_session_may_be_ephemeral() {
    let place = Place::new();
    place.write("s", "say Ok.");
    place.shell(r#"echo piped | "$ROLLBOOK" run --ephemeral --script s"#).exits(0);
    assert!(!place.home().join("sessions").exists());
    place.shell(r#"echo piped | "$ROLLBOOK" exec --script s Explain"#).exits(0);
    place.run(&["context", "last", "--json"]).stdout_contains(r"Explain\n\n<stdin>\npiped\n</stdin>");
    place.run(&["run", "--script", "s"]).exits(2).stderr_contains("there is no prompt");
    std::fs::create_dir(place.project().join("other")).unwrap();
    place
        .run(&["run", "--script", "s", "-C", "other", "resume", "--last"])
        .exits(2)
        .stderr_contains("no session has been run in");
    place.run(&["run", "--script", "s", "-C", "other", "resume", "--last", "--all"]).exits(0);
}

#[test]
fn an_imported_session_resumes_under_local_settings() {
    let theirs = Place::new();
    let ours = Place::new();
    theirs.play("say Hello.", &["-m", "their-model", "Hi."]).exits(0);
    let bundle = theirs.root().join("a.rollbook");
    theirs.run(&["export", "last", "-o", bundle.to_str().unwrap()]).exits(0);
    ours.play("say No.", &["resume", bundle.to_str().unwrap()]).exits(2).stderr_contains("first run `rollbook import`");
    ours.run(&["import", bundle.to_str().unwrap()]).exits(0);
    ours.play("run pwd > where\n---\nsay Here.", &["resume", "last", "Where?"])
        .exits(0)
        .stderr_contains("today's settings: folder was");
    assert_eq!(Path::new(ours.read("where").unwrap().trim()), ours.project());
    let trace = ours.verified();
    let options = trace.text(trace.session().root().unwrap().settings.options.as_ref().unwrap());
    assert!(
        options.contains(&format!(r#""imported_until":{}"#, theirs.trace().records().len()))
            && !options.contains("their-model")
    );
}

#[test]
fn the_demo_leaves_a_session_that_passed_and_one_that_failed_and_its_suggestions_work() {
    let place = Place::new();
    std::fs::remove_dir_all(place.home()).unwrap();
    let demo = place
        .run(&["demo"])
        .exits(0)
        .stdout_contains("Session failed: out of quota")
        .stdout_contains("Verified 4 requests");
    let sessions = place.run(&["list", "--json"]).json()["sessions"].take();
    assert_eq!((&sessions[0]["outcome"], &sessions[1]["outcome"]), (&json!("failed"), &json!("completed")));
    place
        .run(&["show", sessions[1]["id"].as_str().unwrap()])
        .stdout_contains("│ expected 35, got 30")
        .stdout_contains("│ ok");
    let suggested = demo.stdout.lines().filter_map(|line| line.strip_prefix("  rollbook ")?.split('#').next());
    let statuses: Vec<_> = suggested
        .filter(|line| !line.contains('~'))
        .map(|line| place.run(&line.split_whitespace().collect::<Vec<_>>()).status)
        .collect();
    assert_eq!(statuses, [0, 0, 0, 1].map(Some));
}
