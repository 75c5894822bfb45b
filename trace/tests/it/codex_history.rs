//! A Codex history is rebuilt through compactions, rollbacks, reverts, forks and sub-agents, and no work counts twice.

use rollbook_trace::Trace;
use rollbook_trace::event::{InferenceStatus, Trigger};
use serde_json::json;

use crate::rollout::{Folder, Read, Rollout, message};

fn triggers(read: &Read) -> Vec<Trigger> {
    read.trace.session().compactions.values().map(|compaction| compaction.trigger).collect()
}

#[test]
fn a_local_compactions_reply_is_a_summary_and_not_an_answer() {
    for start in Rollout::both() {
        let full = start.prompt("fix").command("c1", "ls").record(900).output("c1", "x").count(900);
        let history = [message("user", "fix"), message("user", "gist")];
        let read = full.say("gist").spend(1000).compacted("gist", &history).recount().answer("done").read();
        assert_eq!(read.requests(), ["completed: fix", "completed: fix, call c1, result c1", "completed: fix, gist"]);
        let stats = read.stats();
        assert_eq!(stats.inferences, [(InferenceStatus::Completed, 2)].into());
        assert_eq!((stats.tokens.input, triggers(&read)), (2000, vec![Trigger::Limit]));
        read.assert_clean();
    }
}

#[test]
fn a_remote_compaction_is_a_request_whose_usage_only_a_record_has() {
    for (start, tokens) in Rollout::both().into_iter().zip([1000, 1500]) {
        let history = [message("user", "one"), json!({"type": "compaction", "encrypted_content": "x"})];
        let full = start.prompt("one").say("ok").spend(900).end().begin();
        let read = full.record(500).compacted("", &history).recount().user("two").answer("done").read();
        assert_eq!(read.requests(), ["completed: one", "completed: one, ok", "completed: one, compaction, two"]);
        assert_eq!((read.stats().tokens.input, triggers(&read)), (tokens, vec![Trigger::Limit]));
        assert_eq!(read.outcomes(), ["completed", "completed"]);
        read.assert_clean();
    }
}

#[test]
fn a_manual_compaction_is_no_turn() {
    for start in Rollout::both() {
        let asked = start.turn("one", "ok").begin().say("gist").spend(100);
        let read = asked.compacted("gist", &[message("user", "gist")]).end().turn("two", "ok").read();
        assert_eq!(read.requests()[2], "completed: gist, two");
        assert_eq!((read.outcomes(), triggers(&read)), (vec!["completed"; 2], vec![Trigger::Manual]));
        read.assert_clean();
    }
}

#[test]
fn an_old_compaction_keeps_the_prompts_and_adds_its_message() {
    let start = Rollout::legacy("a").turn("one", "ok").begin().say("gist").spend(100);
    let read = start.line("compacted", json!({"message": "gist"})).end().turn("two", "ok").read();
    assert_eq!(read.requests()[2], "completed: one, gist, two");
}

#[test]
fn a_rollback_drops_turns_from_the_context_but_not_from_the_counts() {
    let start = Rollout::legacy("a").user("<environment_context>").turn("one", "1");
    let two_turns = start.item(message("developer", "changed")).turn("two", "2");
    for (turns, left) in [(0, "one, 1, changed, two, 2, "), (1, "one, 1, "), (2, ""), (9, "")] {
        let read = two_turns.clone().event("thread_rolled_back", json!({"num_turns": turns})).turn("new", "3").read();
        assert_eq!(read.requests()[2], format!("completed: <environment_context>, {left}new"));
        assert_eq!(read.stats().tokens.input, 300);
        read.assert_clean();
    }
}

#[test]
fn a_revert_goes_on_in_a_second_file_of_the_same_thread() {
    let kept = Rollout::paginated("a").turn("one", "1");
    let reverted = kept.clone().wait(60).continued("a", "a").turn("new", "3");
    let folder = Folder::of(&[&kept.turn("two", "2")]);
    folder.write("rollout-2027-01-15T08-01-00-a_r2.jsonl", reverted.text());
    let read = folder.only();
    assert_eq!(read.requests(), ["completed: one", "completed: one, 1, two", "completed: one, 1, new"]);
    assert_eq!((read.stats().threads, read.stats().tokens.input), (1, 300));
    read.assert_clean();
}

#[test]
fn a_paginated_fork_reads_its_history_through_a_chain_of_files() {
    let root = Rollout::paginated("a").turn("one", "1");
    let middle = root.continued("b", "a").turn("two", "2");
    let fork = middle.continued("fork-c", "b").turn("three", "3");
    let folder = Folder::of(&[&root.turn("later", "x"), &middle, &fork]);
    let alone = Trace::open(folder.path().join(fork.file_name())).unwrap();
    let read = folder.session("fork-c");
    assert_eq!(read.requests(), ["completed: one, 1, two, 2, three"]);
    assert_eq!(read.stats().tokens.input, 100);
    assert_eq!(alone.session(), read.trace.session(), "the files beside it are found");
    read.assert_clean();
}

#[test]
fn a_base_that_is_absent_or_circular_is_reported() {
    let one = Rollout::paginated("x").continued("a", "b").turn("one", "1");
    let other = Rollout::paginated("x").continued("b", "a").turn("two", "2");
    for read in [one.read(), Folder::of(&[&one, &other]).session("a")] {
        assert_eq!(read.requests(), ["completed: one"]);
        assert_eq!(read.findings(), ["error parent-exists:1"]);
    }
}

#[test]
fn a_copied_history_counts_only_when_its_original_is_absent() {
    let marked = Rollout::legacy("a").turn("one", "1");
    let marked_fork = marked.branch("b").copying(&marked).turn("new", "3");
    let old = Rollout::start("a", "0.80.0", None).user("one").say("1").count(100);
    let old_fork = old.branch("b").copying(&old).user("new").recount().say("3").count(100);
    let parents = [marked.turn("two", "2"), old.user("two").recount().say("2").count(200)];
    for (parent, fork) in parents.into_iter().zip([marked_fork, old_fork]) {
        let fork = fork.with("forked_from_id", "a");
        assert_eq!(fork.read().stats().tokens.input, 200);
        fork.read().assert_clean();

        let read = Folder::of(&[&parent, &fork]).session("b");
        assert_eq!(read.requests(), ["completed: one, 1, new"]);
        assert_eq!(read.stats().tokens.input, 100);
    }
}

#[test]
fn a_sub_agent_joins_its_parents_session_under_the_call_that_spawned_it() {
    for start in Rollout::both() {
        let spawning = start.prompt("split").call("c1", "spawn_agent", json!({})).record(100);
        let child = spawning.branch("b").child_of("a").turn("part", "found");
        let waiting = spawning.output("c1", r#"{"agent_id":"b"}"#).count(100).wait(60);
        let parent =
            waiting.call("c2", "close_agent", json!({"target": "b"})).output("c2", "{}").count(100).answer("ok");
        let read = Folder::of(&[&parent, &child]).only();

        assert_eq!(read.requests()[..2], ["completed: split", "completed: part"]);
        assert_eq!(read.outcomes(), ["completed"]);
        let session = read.trace.session();
        let thread = session.threads.values().nth(1).unwrap();
        assert_eq!((thread.name.as_deref(), thread.parent), (Some("Ada"), Some(session.root().unwrap().id)));
        assert_eq!(session.calls[&thread.spawned_by.unwrap()].call_id, "c1");
        assert!(thread.closed.is_some());
        read.assert_clean();
        child.read().assert_clean();
    }
}

#[test]
fn what_a_sub_agent_copied_from_its_parent_is_only_history() {
    for start in Rollout::both() {
        let spawning = start.turn("one", "1").prompt("split").call("c1", "spawn_agent", json!({}));
        let mut child = spawning.branch("b").child_of("a").copying(&spawning);
        if let Some(last) = child.lines.last().unwrap()["ordinal"].as_u64() {
            child = child.with("subagent_history_start_ordinal", last + 1);
        }
        let parent = spawning.record(100).output("c1", r#"{"agent_id":"b"}"#).count(100).wait(60).answer("ok");
        let read = Folder::of(&[&parent, &child.turn("part", "found")]).only();
        assert_eq!(read.requests()[2], "completed: one, 1, split, call c1, result c1, part");
        assert_eq!((read.stats().tokens.input, read.calls().len()), (400, 1));
        read.assert_clean();
    }
}

#[test]
fn the_totals_of_a_fork_need_only_its_nearest_base() {
    let mut chain = vec![Rollout::paginated("f0").turn("one", "1")];
    for number in 1..4 {
        let fork = chain[number - 1].continued(&format!("f{number}"), &format!("f{}", number - 1));
        chain.push(fork.with("model_provider", format!("p{number}")).turn("more", "m"));
    }
    let folder = Folder::of(&Vec::from_iter(&chain));
    let last = rollbook_trace::Source::find(&[folder.path()]).unwrap().0.pop().unwrap();
    let [totals, whole] = [last.read_totals().unwrap(), last.read().unwrap()];
    let seen = |trace: &rollbook_trace::Trace| {
        let session = trace.session();
        let root = session.root().unwrap();
        (trace.is_abridged(), root.items.len(), root.settings.provider.clone().unwrap())
    };
    assert_eq!([seen(&totals), seen(&whole)], [(true, 4, "p3".into()), (false, 8, "p3".into())]);
    folder.session("f3").assert_clean();
}
