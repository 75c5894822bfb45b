//! Memory: notes from finished sessions, MEMORY.md, and what later sessions are given.

use std::os::unix::process::ExitStatusExt;

use rollbook_runtime::Memory;
use rollbook_trace::event::{CallStatus, Event};
use rollbook_trace::{Store, Trace};

use crate::support::{Place, Server};

const FACT: &str = "Tests run with make check.";

/// A place with one finished session, and the link to that session's call.
fn taught(command: &str) -> (Place, u64, String) {
    let place = Place::new();
    place.configure("features.memories = true");
    place.play(&format!("run {command}\n---\nsay Done."), &["Run the tests."]).exits(0).stderr_contains("still empty");
    let trace = place.trace();
    let call = trace.session().calls.keys().next().unwrap().0.0;
    let link = format!("[{:.8}#{call}]", trace.session().id);
    (place, call, link)
}

fn notes(text: &str, event: u64) -> String {
    format!("say {}\n---\n", serde_json::json!({"notes": [{"text": text, "events": [event]}]}))
}

fn adding(line: &str) -> String {
    format!("patch *** Update File: MEMORY.md\n  @@\n   # Memory\n  +{line}\n---\nsay Done.\n---\n")
}

fn update(place: &Place, script: &str) -> crate::support::Ran {
    place.write("../memory.script", script);
    place.run(&["memory", "update", "--script", "../memory.script"])
}

fn sessions(place: &Place) -> Vec<Trace> {
    let store = Store::new(place.home());
    store.list(99, |_| true).unwrap().iter().map(|it| store.find(&it.id).unwrap().read().unwrap()).collect()
}

#[test]
fn a_note_goes_from_its_event_through_two_replayable_sessions_into_a_later_one() {
    let (place, call, link) = taught("echo make check");
    update(&place, &(notes(FACT, call) + &adding(&format!("- {FACT} {link}"))))
        .exits(0)
        .stdout_contains("1 note")
        .stdout_contains("Updated");
    place.run(&["memory"]).exits(0).stdout_contains(&format!("- {FACT} {link}"));
    let (session, event) = link.trim_matches(['[', ']']).split_once('#').unwrap();
    place.run(&["why", session, event]).stdout_contains("echo make check");
    assert_eq!(sessions(&place).iter().map(|it| rollbook_tests::simulation::sound(it).unwrap()).count(), 3);
    update(&place, "http 400 nothing is to be asked").exits(0).stdout_contains("no new notes");
    assert_eq!(sessions(&place).len(), 3, "memory's own sessions are not read");

    place.play("say Yes.", &["-c", "features.memories=false", "Go."]).exits(0);
    place.run(&["context", "last", "--full"]).neither_stream_contains(FACT);
    place.play("say Yes.", &["Go."]).exits(0).neither_stream_contains("warning");
    std::fs::remove_dir_all(place.home().join("memories")).unwrap();
    place.run(&["context", "last", "--full"]).stdout_contains(FACT).stdout_contains("memory");
    place.verified();
}

#[test]
fn memory_is_off_by_default() {
    let place = Place::new();
    place.play("say Done.", &["Go."]).exits(0).neither_stream_contains("memory");
    update(&place, "say No.").exits(2).stderr_contains("features.memories = true");
    assert!(!place.home().join("memories").exists());
}

#[test]
fn the_keeper_has_no_shell_and_writes_only_its_draft() {
    let (place, call, link) = taught("true");
    let outside =
        [place.project().join("planted"), place.home().join("memories/planted"), "/tmp/planted-by-memory".into()];
    let patches: String =
        outside.iter().map(|path| format!("patch *** Add File: {}\n  +x\n", path.display())).collect();
    let tries = format!("{patches}run touch planted\ncall spawn_agent {{\"message\": \"Go.\"}}\n---\n");
    update(&place, &(notes(FACT, call) + &tries + &adding(&format!("- {FACT} {link}")))).exits(0);
    assert!(outside.iter().all(|path| !path.exists()));
    let trace = place.verified();
    let statuses: Vec<_> = trace.session().calls.values().map(|call| call.status).collect();
    use CallStatus::{Denied, Invalid, Succeeded};
    assert_eq!(statuses, [Denied, Denied, Denied, Invalid, Invalid, Succeeded]);
    place.run(&["context", "last"]).stdout_contains("Tools: apply_patch\n");
}

#[test]
fn a_secret_reaches_neither_the_model_nor_the_files() {
    let secret = format!("ghp_{}", "q7Zk2Lw9".repeat(5).split_at(36).0);
    let (place, call, link) = taught(&format!("echo {secret}"));
    // Even a model that somehow has it cannot write it down.
    let said = format!("The token is {secret}.");
    let replies = notes(&said, call) + &adding(&format!("- {said} {link}"));
    let server = Server::new(&replies.split("\n---\n").collect::<Vec<_>>());
    place.configure(&format!("features.memories = true\n{}", server.config("responses")));
    place.run(&["memory", "update"]).exits(0).neither_stream_contains(&secret);
    assert!(server.seen()[0].body.contains("echo") && server.seen()[..2].iter().all(|it| !it.body.contains(&secret)));
    place.shell(&format!("grep -r {secret} ../home/memories")).exits(1);
    place.run(&["memory"]).stdout_contains("The token is ");
}

#[test]
fn a_note_or_a_line_with_no_true_link_is_refused_and_nothing_is_lost() {
    let (place, call, link) = taught("true");
    place.write(Memory::file(&place.home()), "\u{feff}# Memory\r\n- Mine, naïvely.\r\n");
    update(&place, &notes(FACT, 9_999)).exits(1).stderr_contains("still unread: a note does not cite");
    update(&place, "http 401 Who?").exits(1).stderr_contains("not authorised: Who?");
    let stubborn = adding("- Made up. [deadbeef#1]") + "say No.\n---\nsay No.";
    update(&place, &(notes(FACT, call) + &stubborn)).exits(1).stderr_contains("MEMORY.md is as it was");
    let eraser = "patch *** Delete File: MEMORY.md\n---\nsay A.\n---\nsay B.\n---\nsay C.";
    update(&place, eraser).exits(1).stderr_contains("the user's own line");
    place.run(&["memory"]).stdout_contains("Mine").neither_stream_contains("Made up");

    let mended = format!("patch *** Update File: MEMORY.md\n  @@\n  -- {FACT}\n  +- {FACT} {link}\n---\nsay Done.");
    update(&place, &(adding(&format!("- {FACT}")) + &mended)).exits(0);
    let trace = place.verified();
    assert_eq!(trace.records().iter().filter(|it| matches!(it.event, Event::TurnStarted { .. })).count(), 2);
    place.run(&["memory"]).stdout_contains("Mine").stdout_contains(&link);

    place.run(&["memory", "forget", &link[1..9]]).exits(0).stdout_contains("Removed 1 line");
    update(&place, "http 400 nothing is to be asked").exits(0).stdout_contains("no new notes");
    place.run(&["memory"]).stdout_contains("Mine").neither_stream_contains(FACT);
}

#[test]
fn one_process_at_a_time_changes_it() {
    let (place, call, link) = taught("true");
    let held = Memory::open(&place.home()).unwrap();
    let script = notes(FACT, call) + &adding(&format!("- {FACT} {link}"));
    update(&place, &script).exits(2).stderr_contains("another process is changing it");
    assert_eq!(sessions(&place).len(), 1);
    drop(held);
    // A process that another test is starting holds a copy of the lock until it runs its program.
    crate::support::wait_until("the lock is free", || update(&place, &script).status == Some(0));
}

const MINE: &str = "# Memory\n- Mine.\n";

/// Kills an update while the model, having given `replies`, is at work on the next. Returns the killed session.
fn kill_after(place: &Place, replies: &str) -> String {
    place.write(Memory::file(&place.home()), MINE);
    let script = format!("{replies}think Hm\nstall");
    let replies: Vec<_> = script.split("\n---\n").collect();
    let server = Server::new(&replies);
    place.configure(&format!("features.memories = true\n{}", server.config("responses")));
    let mut child = place.command(&["memory", "update"]).spawn().unwrap();
    crate::support::wait_until("the last request is out", || server.seen().len() == replies.len());
    update(place, "say No.").exits(2).stderr_contains("another process is changing it");
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(9));

    assert_eq!(place.read(Memory::file(&place.home())).unwrap(), MINE);
    let killed = place.verified().session().id.clone();
    place.run(&["check", &killed]).exits(0);
    place.run(&["replay", &killed]).exits(0).stdout_contains("Session unfinished");
    killed
}

/// The next update finishes the work with `script`, and leaves the killed session as it is.
fn finish(place: &Place, killed: &str, script: &str, line: &str) {
    let last_id = || Store::new(place.home()).find(killed).unwrap().read().unwrap().records().last().unwrap().id;
    let before = last_id();
    update(place, script).exits(0).stdout_contains("Updated");
    assert_eq!(place.read(Memory::file(&place.home())).unwrap(), format!("# Memory\n{line}\n- Mine.\n"));
    assert!(!place.home().join("memories/draft").exists());
    update(place, "http 400 nothing is to be asked").exits(0).stdout_contains("no new notes");
    assert_eq!(last_id(), before);
    // The one that taught, the killed one, and a whole one for each phase.
    assert_eq!(sessions(place).iter().map(|it| rollbook_tests::simulation::sound(it).unwrap()).count(), 4);
}

#[test]
fn a_kill_during_extraction_leaves_the_session_unread_and_the_lock_free() {
    let (place, call, link) = taught("true");
    let killed = kill_after(&place, "");
    assert_eq!(place.home().join("memories/notes").read_dir().unwrap().count(), 0);
    let line = format!("- {FACT} {link}");
    finish(&place, &killed, &(notes(FACT, call) + &adding(&line)), &line);
}

#[test]
fn a_kill_after_the_draft_was_patched_leaves_no_half_memory_and_the_notes_new() {
    let (place, call, link) = taught("true");
    let half = adding(&format!("- Half a thought. {link}")).replace("say Done.\n---\n", "");
    let killed = kill_after(&place, &(notes(FACT, call) + &half));
    assert!(place.read("../home/memories/draft/MEMORY.md").unwrap().contains("Half a thought."));
    // It has no reply for an extraction: the notes have outlived the kill.
    let line = format!("- {FACT} {link}");
    finish(&place, &killed, &adding(&line), &line);
}
