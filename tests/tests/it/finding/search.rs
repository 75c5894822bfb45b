//! `rollbook search`

use rollbook_tests::Rollout;
use serde_json::{Value, json};

use super::{FOLDERS, HAIKU, Transcript, column, full_home, id, json_of};
use crate::support::Place;

/// Runs `command` on the reference of `found`, followed by `rest`.
#[track_caller]
fn follow(place: &Place, command: &str, found: &Value, rest: &[&str]) -> crate::support::Ran {
    let reference = found["reference"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    place.run(&Vec::from_iter([command].into_iter().chain(reference).chain(rest.iter().copied()))).exits(0)
}

#[test]
fn each_agents_matches_have_references_that_other_commands_take() {
    let place = full_home();
    let found = json_of(&place, "search . --in command");
    for (agent, ..) in FOLDERS {
        let found = found["matches"].as_array().unwrap().iter().find(|found| found["agent"] == agent).expect(agent);
        follow(&place, "show", found, &[]).stdout_contains(found["text"].as_str().unwrap());
        let event = &follow(&place, "show", found, &["--json"]).json()["events"][0];
        assert_eq!([&event["kind"], &event["line"]], [&json!("call_requested"), &found["line"]]);
    }
    follow(&place, "view", &found["matches"][0], &["-o", "page.html"]);
    follow(&place, "handoff", &found["matches"][0], &["--to", "pi"]);
}

#[test]
fn a_search_is_narrowed_by_kind_of_text_and_by_tool() {
    let place = Place::new();
    let mut rollout = Rollout::new(1, "m", "Mind the zebra.", "Find the zebra.");
    rollout.step("A zebra, then.", "grep \"zebra\" zoo", 0, "one\nzebra crossing\n");
    let patch = json!({"type": "custom_tool_call", "name": "apply_patch", "call_id": "p",
        "input": "*** Begin Patch\n*** Add File: zebra.txt\n+stripes\n*** End Patch"});
    let patch = json!({"timestamp": "2026-12-26T00:00:00Z", "type": "response_item", "payload": patch});
    place.write("rollout.jsonl", format!("{}{patch}\n", rollout.answer("No zebra.")));
    let kinds =
        |rest: &str| column(&json_of(&place, &format!("search {rest} rollout.jsonl"))["matches"], "in").join(" ");
    assert_eq!(kinds("zebra"), "path answer output command reasoning prompt context");
    assert_eq!(kinds("ZEBRA -i --in prompt,answer"), "answer prompt");
    assert_eq!(kinds("zebra --tool EXEC_COMMAND"), "output command");
    assert_eq!(kinds("zebra -n 1"), "path");
    assert_eq!(kinds("^.stripes$"), "input");
    assert_eq!(kinds("one\\nzebra"), "output");
    assert_eq!(kinds("-F \"zebra\""), "command");
    place.run(&["search", "giraffe", "rollout.jsonl"]).exits(1).stderr_contains("No match in 1 session.");
}

#[test]
fn a_forks_copy_is_one_match_and_the_newest_comes_first() {
    let place = Place::new();
    let parent = Transcript::new(1).turn("2026-06-01T10:00", HAIKU, "A zebra.").save(&place);
    let fork = parent.fork(2).turn("2026-06-03T10:00", HAIKU, "Another zebra.").save(&place);
    Transcript::new(3).turn("2026-06-02T10:00", HAIKU, "A zebra.").save(&place);
    assert_eq!(column(&json_of(&place, "search zebra")["matches"], "session"), [2, 3, 1].map(id));
    // Searched alone, the fork still has the text.
    let alone = json_of(&place, &format!("search A.zebra {}", id(2)));
    assert_eq!(
        (column(&alone["matches"], "session"), &alone["matches"][0]["inherited"]),
        (vec![&*id(2)], &json!(true))
    );
    // Named alone, the fork's events would be numbered differently.
    let by_files = json_of(&place, &format!("search Another {} {}", parent.path(), fork.path()));
    assert_eq!(follow(&place, "show", &by_files["matches"][0], &["--json"]).json()["events"][0]["line"], 3);
}

#[test]
fn a_fork_in_the_store_repeats_no_match() {
    let place = Place::new();
    place.play("say A zebra.", &["Go."]).exits(0);
    let parent = place.trace().session().id.clone();
    place.play("say A zebra.\n---\nsay Nothing.", &["fork", &parent, "Go on."]).exits(0);
    let found = json_of(&place, "search Go\\.");
    assert_eq!(column(&found["matches"], "session"), [parent]);
    follow(&place, "show", &found["matches"][0], &[]).stdout_contains("Go.");
}

#[test]
fn a_bad_pattern_is_an_error_that_points_at_its_place() {
    let ran = Place::new().run(&["search", "größe(x"]).exits(2);
    ran.stderr_contains("unclosed group, at character 6").stderr_contains("  größe(x\n       ^\n");
}
