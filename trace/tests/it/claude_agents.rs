//! Claude Code's sub-agents join their session, and no copy of anything is counted twice.

use rollbook_trace::event::{Gap, InferenceStatus};
use rollbook_trace::{Rule, Source, Standing, Stats, Trace, check};
use serde_json::json;

use crate::rollout::Folder;
use crate::transcript::{Transcript, children, folder};

/// A parent of two requests whose progress lines copy the first of its child's two, and that child.
fn family() -> (Transcript, Transcript) {
    let asking = Transcript::new("s").user("go").call("t", "Task", json!({"prompt": "look", "description": "Scout"}));
    let child = asking.agent("x").user("look").bash("a").result("a", "").says("found");
    let copy = |parent: Transcript, line| parent.line("progress", json!({"data": {"agentId": "x", "message": line}}));
    let parent = child.lines[..3].iter().cloned().fold(asking, copy).under(2).wait(5);
    (parent.result("t", "found").with("toolUseResult/agentId", "x").says("done"), child)
}

/// The sessions in a folder, and their input tokens.
fn totals(folder: &Folder) -> (u64, u64) {
    let mut stats = Stats::default();
    Source::find(&[folder.path()]).unwrap().0.iter().for_each(|it| stats.add(it.read().unwrap().session()));
    (stats.sessions, stats.tokens.input)
}

#[test]
fn a_sub_agents_file_is_found_in_either_place_and_wins_over_its_copies() {
    let (parent, child) = family();
    let beside = folder(&[&parent]);
    beside.write("agent-x.jsonl", child.text());
    for folder in [folder(&[&parent, &child]), beside] {
        let by_file = Stats::of(Trace::open(folder.path().join("s.jsonl")).unwrap().session());
        let read = folder.only();
        assert_eq!(children(&read), ["Scout <- t"]);
        let requests = [
            "completed: go",
            "completed: look",
            "completed: look, call a, result a",
            "completed: go, call t, result t",
        ];
        assert_eq!(read.requests(), requests);
        assert_eq!((read.stats().tokens.input, read.stats()), (400, by_file));
        assert_eq!(check(&read.trace).rules[&Rule::ChildHasOutcome], Standing::Held);
        read.assert_clean();
    }
}

#[test]
fn without_its_file_a_sub_agent_is_what_was_copied_and_not_recorded() {
    let (mut parent, child) = family();
    assert_eq!((parent.read().stats().tokens.input, children(&parent.read())), (300, vec!["Scout <- t".into()]));
    for _ in 0..2 {
        let read = parent.read();
        assert!(read.trace.session().not_recorded.contains(&Gap::SubAgents));
        assert_eq!(check(&read.trace).rules[&Rule::ChildHasOutcome], Standing::NotRecorded);
        read.assert_clean();
        parent.lines.retain(|line| line["type"] != "progress");
    }
    assert_eq!(child.read().trace.session().id, "agent-x");
}

#[test]
fn an_inline_sidechain_is_matched_by_its_prompt() {
    let task =
        |file: Transcript, id| file.call(id, "Task", json!({"prompt": id, "description": id})).with("message/id", "m");
    let mut file = task(task(Transcript::new("s").user("go"), "one"), "two");
    for prompt in ["two", "one"] {
        file = file.under(0).user(prompt).with("isSidechain", true).says(prompt).with("isSidechain", true);
    }
    let read = file.under(3).result("one", "").result("two", "").says("done").read();
    assert_eq!(children(&read), ["two <- two", "one <- one"]);
    assert_eq!(read.outcomes(), ["completed"]);
    read.assert_clean();
}

#[test]
fn the_clients_own_agents_raise_no_alarm() {
    let before = Transcript::new("s").turn("go", "1");
    let warmup = before.agent("w").user("Warmup");
    let summary = before.agent("acompact-1").turn("Summarise", "so far");
    let read = folder(&[&before.wait(2).compacted("so far"), &warmup, &summary]).only();
    let stats = read.stats();
    assert_eq!((stats.tokens.input, stats.inferences[&InferenceStatus::Completed]), (200, 1));
    assert_eq!(children(&read), ["w <- none"]);
    read.assert_clean();
}

#[test]
fn a_background_agent_that_never_ends_is_a_warning() {
    let asking = Transcript::new("s").user("go").call("t", "Agent", json!({"prompt": "look"}));
    let child = asking.agent("x").user("look").bash("a");
    let launched = asking.result("t", "").with("toolUseResult", json!({"status": "async_launched", "agentId": "x"}));
    let findings = folder(&[&launched.says("done"), &child]).only().findings();
    assert!(findings.contains(&"warning child-has-outcome:2".into()), "{findings:?}");
}

#[test]
fn forks_and_copies_count_shared_work_once() {
    let parent = Transcript::new("p").turn("one", "1").compacted("so far").turn("two", "2");
    let whole = parent.fork("f", 1).turn("three", "3");
    let late = parent.fork("g", 3).turn("four", "4");
    let all = folder(&[&parent, &whole, &late]);
    all.write("earlier-copy.jsonl", Transcript::new("p").turn("one", "1").text());
    assert_eq!(totals(&all), (3, 400));
    let read = all.session("g");
    assert_eq!(read.requests(), ["completed: so far, two, 2, four"]);
    assert!(read.trace.session().forked_from.is_some());
    assert_eq!(totals(&folder(&[&whole])), (1, 300));
}

#[test]
fn a_bundle_finds_its_format_and_its_sub_agents_again() {
    let (parent, child) = family();
    let read = folder(&[&parent, &child]).only();
    let elsewhere = Folder::of(&[]);
    read.trace.export_bundle(elsewhere.path().join("s.rollbook")).unwrap();
    let stored = elsewhere.only();
    assert_eq!((stored.requests(), stored.stats()), (read.requests(), read.stats()));
}

#[test]
fn a_background_agent_ends_as_its_last_note_says() {
    let note = |status: &str| {
        let summary = "<summary>Agent \"Explain exit code 0\" is over</summary>";
        format!("<task-notification>\n<task-id>x</task-id>\n<status>{status}</status>\n{summary}</task-notification>")
    };
    let asking = Transcript::new("s").user("go").call("t", "Agent", json!({"prompt": "look"}));
    let working = asking.agent("x").user("look").bash("a").result("a", "");
    let launched = asking.result("t", "").with("toolUseResult", json!({"status": "async_launched", "agentId": "x"}));
    let waiting = launched.says("started").user(note("completed")).says("asked again");
    for child in [working.clone(), working.clone().says("So far")] {
        let read = folder(&[&waiting.clone().user(note("failed")).says("it failed"), &child]).only();
        assert_eq!(read.calls()[0], "Agent failed");
        assert!(matches!(&read.findings()[..], [it] if it.contains("turn-succeeds")), "{:?}", read.findings());
    }
    let alone = waiting.clone().user(note("failed")).says("it failed").read();
    assert!(matches!(&alone.findings()[..], [it] if it.contains("turn-succeeds")), "{:?}", alone.findings());
    assert!(alone.trace.session().not_recorded.contains(&Gap::SubAgents));
    let read = folder(&[&waiting.user(note("killed")).says("stopped"), &working]).only();
    assert_eq!(read.calls()[0], "Agent interrupted");
    read.assert_clean();
}
