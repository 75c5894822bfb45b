//! A check that lets go of a session's old objects gives the report that the whole session gives.
//!
//! Every fixture that is asked for its findings goes through [`agreed`] too.

use std::path::PathBuf;

use proptest::prelude::*;
use rollbook_trace::{Report, Rule, Source, Standing, Stats, Summary, check};
use serde_json::json;

use crate::rollout::{Folder, Rollout, exited, message};
use crate::support::seeded;

/// The report on `source`, which must be the same for every window.
#[track_caller]
pub(crate) fn agreed(source: &Source) -> Report {
    let trace = source.read().unwrap();
    let whole = check(&trace);
    let state = source.read_state().unwrap();
    assert_eq!((state.session(), state.flaws()), (trace.session(), trace.flaws()));
    let totals = source.read_totals().unwrap();
    assert_eq!((Summary::of(&totals), totals.flaws()), (Summary::of(&trace), trace.flaws()));
    assert_eq!(Stats::of(totals.session()).tokens, Stats::of(trace.session()).tokens);
    // Each sweep looks at every thread and compaction, so the least window grows with the session.
    let least = 1 + trace.records().len() as u64 / 1000;
    for window in [least, 3 * least, 16 * least] {
        assert_eq!(source.check(window).unwrap(), whole, "{}, window {window}", source.path().display());
    }
    whole
}

fn agreed_in(folder: &Folder) -> Vec<Report> {
    Source::find(&[folder.path()]).unwrap().0.iter().map(agreed).collect()
}

fn idle(rollout: Rollout, name: &str) -> Rollout {
    (0..20).fold(rollout, |rollout, at| rollout.prompt("more").step(&format!("{name}{at}"), "ls", 0).answer("ok"))
}

/// Starts a command that goes on as the process `number`.
fn launch(rollout: Rollout, id: &str, number: u8) -> Rollout {
    let running = format!("Chunk ID: 1a\nWall time: 1 seconds\nProcess running with session ID {number}\nOutput:\n");
    rollout.command(id, "make").output(id, &running).spend(100)
}

fn poll(rollout: Rollout, id: &str, number: u8, code: i32) -> Rollout {
    rollout.call(id, "write_stdin", json!({"session_id": number})).output(id, &exited(code, "no")).spend(100)
}

#[test]
fn a_second_result_is_found_long_after_its_call_was_let_go_of() {
    let rollout = idle(Rollout::legacy("a").prompt("go").step("first", "ls", 0).answer("ok"), "c");
    let rollout = rollout.prompt("again").output("first", "out").answer("ok");
    assert_eq!(rollout.read().findings(), [format!("error call-runs-once:{}", rollout.lines.len() - 3)]);
}

#[test]
fn commands_that_fail_long_after_they_started_make_a_streak_in_the_order_of_their_starts() {
    let starts =
        (1..=3).fold(Rollout::legacy("a").prompt("go"), |it, number| launch(it, &format!("s{number}"), number));
    let third_start = starts.lines.len() - 2;
    let ending_with = |codes: [i32; 3]| {
        let mut rollout = idle(starts.clone().answer("ok"), "c").prompt("look");
        for (number, code) in [3, 1, 2].into_iter().zip(codes) {
            rollout = poll(rollout, &format!("p{number}"), number, code);
        }
        idle(rollout.answer("ok"), "d").read()
    };
    assert_eq!(ending_with([2, 2, 2]).findings(), [format!("warning agent-makes-progress:{third_start}")]);
    ending_with([2, 2, 0]).assert_clean();
}

#[test]
fn an_import_is_checked_as_its_files_are() {
    let rollout = idle(Rollout::legacy("a").prompt("go").output("lost", "x").answer("ok"), "c");
    let folder = Folder::of(&[]);
    let bundle = folder.path().join("a.rollbook");
    rollout.read().trace.export_bundle(&bundle).unwrap();
    assert_eq!(agreed(&Source::one(&bundle).unwrap()).rules[&Rule::ResultHasCall], Standing::Violated);
}

/// Adds one of the things that a rollout can hold. Ids come from a small set, so that late lines name old calls.
pub(crate) fn grow(rollout: Rollout, (choice, number): (u8, u8)) -> Rollout {
    let id = format!("c{number}");
    let fresh = format!("n{}", rollout.lines.len());
    let code = i32::from(number % 3);
    match choice {
        0 => rollout.prompt("go"),
        1 => rollout.answer("ok"),
        2 => rollout.fail(json!("other"), "no"),
        3 => rollout.event("turn_aborted", json!({})),
        4 => rollout.command(&id, "ls"),
        5 => rollout.output(&id, &exited(code, "out")),
        6 => rollout.spend(100 * u64::from(number + 1)),
        7 => launch(rollout, &fresh, number),
        8 => poll(rollout, &fresh, number, code),
        9 => rollout.compacted("", &[message("user", "go")]),
        10 => rollout.say("summary").spend(100).line("compacted", json!({"message": "summary"})),
        11 => rollout.event("thread_rolled_back", json!({"num_turns": 1 + number % 2})),
        12 => rollout.user("# AGENTS.md instructions"),
        13 => rollout.line("novelty", json!({})),
        14 => rollout.call(&fresh, "spawn_agent", json!({})).output(&fresh, r#"{"agent_id":"b"}"#).spend(100),
        15 => rollout.call(&fresh, "bad name", json!({})).output(&fresh, "x").spend(100),
        _ => rollout.step(&fresh, "make", code.min(1)),
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn any_family_of_rollouts_is_judged_alike(
        paginated: bool,
        lines in prop::array::uniform4(prop::collection::vec((0..21_u8, 0..4_u8), 0..40)),
    ) {
        let [before, after, child, fork] = lines.map(|lines| move |start| lines.into_iter().fold(start, grow));
        let root = before(if paginated { Rollout::paginated("a") } else { Rollout::legacy("a") });
        let child = child(root.branch("b").child_of("a").copying(&root));
        let copy = || root.branch("c").with("forked_from_id", "a").copying(&root);
        let fork = fork(if paginated { root.continued("c", "a") } else { copy() });
        prop_assert_eq!(agreed_in(&Folder::of(&[&after(root), &child, &fork])).len(), 2);
    }
}

#[test]
#[ignore = "needs the corpus, in ROLLBOOK_CORPUS"]
fn every_session_of_the_corpus_is_judged_alike() {
    let corpus = PathBuf::from(std::env::var_os("ROLLBOOK_CORPUS").expect("ROLLBOOK_CORPUS is not set"));
    let entries = walkdir::WalkDir::new(corpus).sort_by_file_name().min_depth(1).into_iter().map(Result::unwrap);
    // A file alone is read without its bundles, and a folder with its sub-agents and forks.
    let places = entries.filter(|it| it.depth() == 2 || it.file_name().to_string_lossy().contains(".jsonl"));
    let sources = places.filter_map(|place| Source::find(&[place.path()]).ok()).flat_map(|(sources, _)| sources);
    let reports: Vec<_> = sources.filter(|source| source.read().is_ok()).map(|source| agreed(&source)).collect();
    assert!(reports.iter().any(|report| report.ok) && reports.iter().any(|report| !report.ok));
}
