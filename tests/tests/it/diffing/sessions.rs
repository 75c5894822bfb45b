//! Two sessions, through the command.

use serde_json::{Value, json};

use super::rollout;
use crate::support::Place;

const PROMPT: &str = "Fix the mean.";

/// A place with `a.jsonl` and `b.jsonl`, whose steps are these.
fn pair(a: &[(&str, &str)], b: &[(&str, &str)]) -> Place {
    let place = Place::new();
    place.write("a.jsonl", rollout(1, PROMPT, a, "Fixed."));
    place.write("b.jsonl", rollout(2, PROMPT, b, "Fixed."));
    place
}

fn diff(place: &Place, more: &[&str]) -> crate::support::Ran {
    place.run(&[&["diff", "a.jsonl", "b.jsonl"], more].concat())
}

/// Runs a script, and leaves its session in the store's folder as a bundle.
fn played(place: &Place, script: &str, arguments: &[&str], name: &str) -> String {
    place.play(script, &[arguments, &[PROMPT]].concat());
    let path = place.root().join(name).display().to_string();
    place.run(&["export", "last", "-o", &path]).exits(0);
    path
}

fn marks(found: &Value, kind: &str) -> Vec<String> {
    let rows = found["threads"][0]["rows"].as_array().unwrap().iter().filter(|row| row["kind"] == kind);
    rows.map(|row| row["mark"].as_str().unwrap().into()).collect()
}

#[test]
fn the_first_difference_leads_and_what_followed_comes_after() {
    let steps = |log| [("cat stats.py", "def mean\n"), ("cat ci.log", log), ("make", "ok\n")];
    let place = pair(&steps("FAILED: 6.0 != 3\n"), &steps("FAILED: 6.0 != 3\n1 warning\n"));
    let ran = diff(&place, &[]).exits(1).stdout_contains("exec_command: cat ci.log  (exit 0, line 15 in both)");
    assert!(ran.stdout.starts_with("1 difference: tool output, first sent in request 3\n"), "{}", ran.stdout);
    ran.stdout_contains("\n      FAILED: 6.0 != 3\n    + 1 warning\n")
        .stdout_contains(
            "Before: same settings, instructions, prompt and 1 call\nAfter:  same exec_command: make, same answer\n",
        )
        .stdout_contains("Ignored: ids, call-ids, times, chunk-ids, token-counts, temp-paths, working-folder\n");
    place.run(&["diff", "a.jsonl", "a.jsonl"]).exits(0).stdout_contains("No difference in 4 requests and 3 calls");
}

#[test]
fn inputs_and_the_first_action_come_ahead_of_wording() {
    let place = Place::new();
    place.write("log", "1\n");
    let a = played(&place, "say Looking.\nrun cat log\n---\nsay Now.\nrun echo a\n---\nsay Done.", &[], "a.rollbook");
    place.write("log", "2\n");
    let b = played(&place, "say One moment.\nrun cat log\n---\nrun echo b\n---\nsay Finished.", &[], "b.rollbook");
    let ran = place.run(&["diff", &a, &b]).exits(1);
    let order =
        ["The first: model output", "Inputs that differ:\n  tool output", "First action", "+ echo b", "2 rewordings"];
    let places: Vec<_> = order.iter().map(|text| ran.stdout.find(text)).collect();
    assert!(places[0].is_some() && places.is_sorted(), "{}", ran.stdout);
}

#[test]
fn steps_realign_after_an_inserted_a_missing_and_a_retried_one() {
    let place = Place::new();
    let a = played(&place, "run echo 1\n---\nrun echo 2\n---\nrun echo 3\n---\nsay Done.", &[], "a.rollbook");
    let script = "run echo 0\n---\nrun echo 1\n---\nhttp 500\nheader retry-after 0\n---\nrun echo 3\n---\nsay Done.";
    let b = played(&place, script, &[], "b.rollbook");
    let found = place.run(&["diff", &a, &b, "--json"]).exits(1).json();
    assert_eq!(marks(&found, "request"), ["only_b", "same", "only_a", "only_b", "same", "same"]);
    assert_eq!(marks(&found, "call"), ["only_b", "same", "only_a", "same"]);
    assert_eq!(found["differences"][2]["subject"], "a failed attempt only in B");
    place
        .run(&["diff", &a, &b])
        .stdout_contains("  + exec_command: echo 0")
        .stdout_contains("  - exec_command: echo 2");
}

#[test]
fn a_command_is_not_paired_with_a_later_run_of_it_at_the_cost_of_the_steps_between() {
    let place = Place::new();
    let a = played(&place, "run pwd\nrun cat x\n---\nrun touch x\n---\nrun cat x\n---\nsay Done.", &[], "a.rollbook");
    std::fs::remove_file(place.project().join("x")).unwrap();
    let b = played(&place, "run cat x\n---\nrun touch y\n---\nsay Done.", &[], "b.rollbook");
    let found = place.run(&["diff", &a, &b, "--json"]).exits(1).json();
    assert_eq!(marks(&found, "call"), ["only_a", "same", "changed", "only_a"]);
}

#[test]
fn a_change_of_order_alone_is_said_to_be_that() {
    let one = ("ls", "a\nb\n");
    let two = ("pwd", "/\n");
    for b in [[two, one], [("ls", "b\na\n"), two]] {
        diff(&pair(&[one, two], &b), &[])
            .exits(1)
            .stdout_contains("1 difference, of order only")
            .stdout_contains("only the order changed");
    }
    diff(&pair(&[one, two], &[two, ("ls", "c\n")]), &[]).exits(1).stdout_contains("2 differences. The first");
}

#[test]
fn what_a_setting_did_to_the_files_and_to_what_the_model_saw_is_shown() {
    let place = Place::new();
    let script = |word| format!("run seq 200\n---\npatch\n  *** Add File: naïve.txt\n  +{word}\n---\nsay Done.");
    let a = played(&place, &script("one"), &[], "a.rollbook");
    std::fs::remove_file(place.project().join("naïve.txt")).unwrap();
    let b = played(&place, &script("two"), &["-c", "tool_output_token_limit=20"], "b.rollbook");
    place
        .run(&["diff", &a, &b])
        .exits(1)
        .stdout_contains("The first: settings, first felt in request 1\n  tool_output_token_limit")
        .stdout_contains("output as the model saw it")
        .stdout_contains("naïve.txt  changed otherwise in B");
}

#[test]
fn sessions_of_different_agents_are_aligned_by_what_they_did() {
    let place = pair(&[("echo 1", "1\n"), ("echo 2", "3\n")], &[]);
    let b = played(&place, "run echo 1\n---\nrun echo 2\n---\nsay Fixed.", &[], "b.rollbook");
    let found = place.run(&["diff", "a.jsonl", &b, "--json"]).exits(1).json();
    assert_eq!((marks(&found, "call"), &found["unrelated"]), (vec!["same".into(), "changed".into()], &json!(false)));
    let outputs = found["differences"].as_array().unwrap().iter().filter(|it| it["cause"] == "tool_output");
    assert_eq!(Vec::from_iter(outputs.map(|it| &it["changes"][0]["b"])), [&json!("2")]);
}

#[test]
fn sessions_with_nothing_in_common_get_a_short_answer() {
    let place = pair(&[("ls", "a\n")], &[]);
    place.write("b.jsonl", rollout(2, "Write a poem about rain.", &[("date", "today\n")], "Drip."));
    let ran =
        diff(&place, &[]).exits(1).stdout_contains("Nothing in common").stdout_contains("Write a poem about rain.");
    assert_eq!(ran.stdout.lines().count(), 4);
    assert_eq!(diff(&place, &["--json"]).json()["first"]["cause"], "user_input");
    diff(&place, &["--all"]).exits(1).stdout_contains("+ date");
}

#[test]
fn normalisers_are_listed_extended_and_switched_off() {
    let place = pair(&[("serve", "on port 4312\n")], &[("serve", "on port 5001\n")]);
    diff(&place, &[]).exits(1);
    diff(&place, &["--ignore", r"port (\d+)"]).exits(0);
    diff(&place, &["--ignore", r"port (\d+)", "--keep", "chunk-ids"]).exits(1).stdout_contains("- Chunk ID: ");
    place.write("règles.toml", "\u{feff}[[normaliser]]\r\nname = 'ports'\r\npattern = 'port (\\d+)'\r\n");
    diff(&place, &["--normalisers", "règles.toml"]).exits(0).stdout_contains("ports");
    std::fs::rename(place.project().join("règles.toml"), place.home().join("normalisers.toml")).unwrap();
    diff(&place, &[]).exits(0);
    diff(&place, &["--keep", "ports"]).exits(1);

    let listed = place.run(&["diff", "--list-normalisers", "--keep", "times", "--json"]).exits(0).json();
    let page = include_str!("../../../../docs/guide/diff.md");
    for it in listed["normalisers"].as_array().unwrap() {
        assert_eq!(it["on"], it["name"] != "times");
        assert_eq!(it["built_in"], page.contains(&format!("\n| `{}` |", it["name"].as_str().unwrap())), "{it}");
    }
}

#[test]
fn a_timestamp_that_is_not_the_runs_clock_is_compared() {
    let printing = |a, b| pair(&[("date", a)], &[("date", b)]);
    diff(&printing("at 2026-12-25T10:00:00Z", "at 2026-12-25T11:30:07Z"), &[]).exits(1);
    diff(&printing("due 2020-01-01 00:00:00", "due 2020-01-01 01:00:00"), &[]).exits(1);
}

#[test]
fn an_id_that_both_runs_have_is_content() {
    let [one, two] = [1, 2].map(|digit| format!("01a2ad00-4a5e-7281-8713-4b79d756874{digit}"));
    let list = format!("{one}\n{two}\n");
    let [a, b] = [&one, &two].map(|id| format!("close {id}"));
    diff(&pair(&[("list", &list), (&a, "")], &[("list", &list), (&b, "")]), &[]).exits(1).stdout_contains(&two);
    diff(&pair(&[("open", &one), (&a, "")], &[("open", &two), (&b, "")]), &[]).exits(0);
    diff(&pair(&[("open", &one), (&a, "")], &[("open", &two), (&b, "")]), &["--keep", "ids"]).exits(1);
}

#[test]
fn line_ends_and_control_characters_are_shown_as_text() {
    let place = pair(&[("cat x", "é\n")], &[("cat x", "é\r\n\u{1b}[2J")]);
    diff(&place, &[]).exits(1).stdout_contains("+ é\\r").stdout_contains("\\x1b[2J").neither_stream_contains("\u{1b}");
}

#[test]
fn bad_input_is_named_with_its_fix() {
    let place = pair(&[], &[]);
    diff(&place, &["--keep", "time"]).exits(2).stderr_contains("there is no normaliser `time`; there are ids, ");
    diff(&place, &["--ignore", "(a"]).exits(2).stderr_contains("unclosed group");
    place.write("n.toml", "[[normaliser]]\nname = 'x'\nregex = 'y'\n");
    diff(&place, &["--normalisers", "n.toml"]).exits(2).stderr_contains("n.toml: line 3: unknown field `regex`");
    place.run(&["diff", "a.jsonl", "n.toml"]).exits(2).stderr_contains("n.toml");
    place.run(&["diff", ".", "a.jsonl"]).exits(2).stderr_contains("holds 2 sessions").stderr_contains("--batch");
    place.run(&["diff", "a.jsonl"]).exits(2).stderr_contains("<B>");
}

#[test]
fn results_that_differ_only_in_their_exit_code_or_their_image_differ() {
    use rollbook_replay::diff::Normalisers;
    use rollbook_tests::Stepper;
    use rollbook_trace::event::CallResult;

    let run = |code, image: &str| {
        let mut session = Stepper::start(&Stepper::setup(rollbook_runtime::Settings::for_model("m")), PROMPT);
        session.reply("run make");
        let mut result = CallResult::exited(code, "Stop.\n");
        result.images.push(format!("data:image/png;base64,iVBORw0KGgo{image}").as_str().into());
        let call = session.running()[0];
        session.finish_call(call, result);
        session.trace()
    };
    let is_same_as_first = |other| rollbook_replay::diff::diff(&run(1, "A"), &other, &Normalisers::default()).same;
    assert_eq!([run(1, "A"), run(2, "A"), run(1, "B")].map(is_same_as_first), [true, false, false]);
}
