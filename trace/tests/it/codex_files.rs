//! Rollouts that are old, archived, without their relatives, or from a release that is not known yet.

use rollbook_trace::event::Trigger;
use rollbook_trace::{Stats, Trace};
use serde_json::json;

use crate::rollout::{Folder, Read, Rollout, message};

fn document() -> String {
    let output = json!({"output": "a.py", "metadata": {"exit_code": 3}}).to_string();
    let items = json!([
        message("user", "list"),
        {"type": "function_call", "call_id": "c1", "name": "shell", "arguments": r#"{"command":["ls"]}"#},
        {"type": "function_call_output", "call_id": "c1", "output": output},
        message("assistant", "one file"),
    ]);
    let session = r#"{"timestamp": "2025-04-20T10:00:00.000Z", "id": "old", "instructions": ""}"#;
    format!("{{\n  \"session\": {session},\n  \"items\": {items:#}\n}}")
}

#[test]
fn the_oldest_rollout_is_one_document() {
    for text in [document(), format!("\u{feff}{}", document().replace('\n', "\r\n")), document().replace('\n', "")] {
        let read = Read::bytes(text);
        assert_eq!(read.trace.session().id, "old");
        assert_eq!(read.requests(), ["completed: list", "completed: list, call c1, result c1"]);
        assert_eq!((read.calls(), read.outcomes()), (vec!["shell failed".into()], vec!["unknown"]));
        read.assert_clean();
    }
}

#[test]
fn a_broken_document_keeps_the_items_before_the_break() {
    let text = document();
    let last = text.rfind("\n  {").unwrap();
    let line = text[..last].lines().count() + 1;
    let cut = Read::bytes(&text[..last + 20]);
    assert_eq!((cut.calls().len(), cut.findings()), (1, vec![format!("warning record-is-intact:{line}")]));
    let damaged = Read::bytes(text.replace("\"one file\"", "one file"));
    assert_eq!((damaged.calls().len(), damaged.findings()), (1, vec![format!("error record-is-intact:{line}")]));
}

#[test]
fn a_fork_finds_its_base_among_the_archived_sessions() {
    let parent = Rollout::paginated("parent").turn("one", "1");
    let fork = parent.continued("fork", "parent").turn("two", "2");
    let home = Folder::of(&[]);
    for folder in ["archived_sessions", "sessions/2027/01/15"] {
        std::fs::create_dir_all(home.path().join(folder)).unwrap();
    }
    home.write(&format!("archived_sessions/{}", parent.file_name()), parent.text());
    let trace = Trace::open(home.write(&format!("sessions/2027/01/15/{}", fork.file_name()), fork.text())).unwrap();
    assert_eq!((trace.flaws().len(), trace.files().len(), Stats::of(trace.session()).tokens.input), (0, 2, 100));
}

#[test]
fn unknown_records_are_counted_and_change_nothing_else() {
    let novel = |rollout: Rollout| rollout.line("hologram", json!({})).event("teleported", json!({}));
    let summarised = novel(Rollout::legacy("a").prompt("fix").say("summary").count(100));
    let read = novel(summarised.compacted("summary", &[]).line("world_state", json!({})).answer("ok")).read();
    let stats = read.stats();
    assert_eq!(Vec::from_iter(stats.unknown_records), [("event_msg/teleported".into(), 2), ("hologram".into(), 2)]);
    assert_eq!((stats.compactions, stats.inferences.values().sum::<u64>()), (1, 1));
}

#[test]
fn a_cycle_of_parents_is_one_session_with_a_finding() {
    let thread = |id, parent| Rollout::legacy(id).child_of(parent).turn("go", "ok");
    let read = Folder::of(&[&thread("b", "a"), &thread("a", "b"), &thread("c", "b")]).only();
    assert_eq!((read.findings(), read.stats().tokens.input), (vec!["error parent-exists:1".into()], 300));
    assert_eq!(thread("a", "a").read().findings(), ["error parent-exists:1"]);
}

#[test]
fn a_forked_sub_agent_without_its_parent_has_only_its_own_turns() {
    let parent = Rollout::legacy("a").turn("one", "1").prompt("two").command("c1", "spawn");
    let child = parent.branch("b").child_of("a").with("forked_from_id", "a").copying(&parent).turn("part", "ok").read();
    assert_eq!((child.outcomes(), child.stats().tokens.input), (vec!["completed"], 100));
    child.assert_clean();

    // Real ids tell when they were made, so a parent's turn that was killed is no confusion.
    let id = |ms: u64| format!("01a2ad00-{ms:04x}-7000-8000-000000000000");
    let turn = |rollout: Rollout, ms| rollout.event("task_started", json!({"turn_id": id(ms)})).user("go");
    let child = turn(turn(turn(Rollout::legacy(&id(3)).child_of("a"), 1), 2), 4).answer("ok").read();
    assert_eq!(child.outcomes(), ["completed"]);
}

#[test]
fn a_manual_compaction_that_fails_is_no_failed_turn() {
    let failing = |tokens| {
        Rollout::legacy("a").prompt("one").say("1").count(tokens).end().begin().fail("other".into(), "no").read()
    };
    let read = failing(100);
    let compaction = read.trace.session().compactions.values().next().unwrap();
    assert_eq!((compaction.trigger, compaction.error.as_ref().unwrap().message.as_str()), (Trigger::Manual, "no"));
    assert_eq!((read.outcomes(), read.stats().compactions), (vec!["completed"], 0));
    read.assert_clean();
    // With the window full, it was the compaction before a prompt, and that prompt was lost.
    assert_eq!(failing(4800).outcomes(), ["completed", "failed"]);
}
