//! `replay --redrive` runs a session's own agent again, and names its first departure.

mod bad_input;
mod confinement;
mod rig;

use serde_json::{Value, json};

use self::rig::{Session, departure, installed, redrive, report};
use crate::support::Place;

/// Two turns, with parallel calls and a prompt that looks like an option.
fn two_turns() -> Place {
    let place = installed();
    place.write("a.txt", "one\n");
    let session = Session::in_folder(place.project()).prompt("--help \"it's\" $HOME `id`\n\né");
    let session = session.calls("bash", &[("cat a.txt", Some("one\n")), ("echo two | tee b.txt", Some("two\n"))]);
    session.answer("Read.").prompt("Again.").run("cat b.txt", "two\n").answer("Done.").save(&place);
    place
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_agent_is_given_each_prompt_and_does_the_same_in_a_copy() {
    let place = two_turns();
    let found = report(&place, &[]);
    let counts = ["ok", "mode", "requests", "recorded", "turns", "outcome"].map(|key| &found[key]);
    assert_eq!(json!(counts), json!([true, "redriven", 4, 4, 2, "completed"]));
    assert_eq!(json!([found["agent"]["name"], found["agent"]["version"]]), json!(["pi", "9.8.7"]));
    assert_eq!(place.read("b.txt"), None);
    redrive(&place, &[])
        .exits(0)
        .stdout_contains("pi did the same: 4 requests in 2 turns")
        .stdout_contains("run again by pi 9.8.7")
        .stdout_contains("Not compared: the system prompt");
    assert_eq!(report(&place, &["--until", "request:2"])["requests"], 2);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_changed_file_is_named_by_the_call_that_read_it() {
    let place = two_turns();
    place.shell("cp -r . ../before; echo 1 > a.txt").exits(0);
    let found = &report(&place, &[])["divergence"];
    let named = ["cause", "request", "call_id", "line", "recorded", "now"].map(|key| &found[key]);
    assert_eq!(json!(named), json!(["tool_output", 2, "call_1", 4, r#""one\n""#, r#""1\n""#]));
    redrive(&place, &[]).exits(1).stdout_contains("pi diverged at request 2").stdout_contains("--workspace DIR");
    assert_eq!(departure(&place, &["--workspace", "../before"]), Value::Null);
}

#[test]
#[ignore = "needs bubblewrap"]
fn only_a_search_may_give_its_lines_in_another_order() {
    let place = installed();
    for (tool, recorded, is_same) in [("find", "b\na\n", true), ("find", "c\na\n", false), ("bash", "b\na\n", false)] {
        let session = Session::in_folder(place.project()).prompt("Go.");
        session.calls(tool, &[("echo a; echo b", Some(recorded))]).answer("Done.").save(&place);
        assert_eq!(report(&place, &[])["ok"], is_same, "{tool} {recorded:?}");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn lost_history_a_further_request_and_a_failing_exit_are_departures() {
    let place = two_turns();
    let cases = [
        ("forgets", json!(["user_input", 3, "nothing"])),
        ("goes-on", json!(["outcome", null, "the agent sent one more"])),
        ("fails", json!(["outcome", null, "the agent exited with status 4"])),
    ];
    for (habit, expected) in cases {
        place.write("habits", habit);
        assert_eq!(departure(&place, &[]), expected, "{habit}");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn side_requests_get_a_harmless_answer_and_are_listed() {
    let place = two_turns();
    place.write("habits", "asides");
    let found = report(&place, &[]);
    let listed = ["ok", "requests", "side_requests", "unknown_routes"].map(|key| &found[key]);
    assert_eq!(json!(listed), json!([true, 4, {"summary": 2, "token count": 2}, ["POST /v1/models"]]));
    redrive(&place, &[]).stdout_contains("harmless answer: summary (2), token count (2)");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_turn_that_failed_or_was_killed_ends_where_it_did() {
    let place = installed();
    let start = || Session::in_folder(place.project()).prompt("Go.");
    start().run("echo a", "a\n").fail("400 Bad request").prompt("Again.").answer("Done.").save(&place);
    assert_eq!(json!(["ok", "requests"].map(|key| report(&place, &[])[key].clone())), json!([true, 3]));

    start().calls("bash", &[("sleep 1000", None)]).prompt("Stop that.").answer("Stopped.").save(&place);
    assert_eq!(departure(&place, &[]), Value::Null);

    // The last result reached no recorded request, and is compared all the same.
    start().run("echo a", "a\n").save(&place);
    assert_eq!(json!(["ok", "outcome"].map(|key| report(&place, &[])[key].clone())), json!([true, "unfinished"]));
    start().run("echo a", "b\n").save(&place);
    assert_eq!(departure(&place, &[]), json!(["tool_output", null, r#""a\n""#]));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_tool_of_the_users_own_is_no_departure_and_is_said_not_to_be_compared() {
    let place = installed();
    let session = Session::in_folder(place.project()).prompt("Go.").calls("tickets", &[("list", Some("None open."))]);
    session.answer("Done.").save(&place);
    redrive(&place, &[])
        .exits(0)
        .stdout_contains("Not compared: the result of call_1 (tickets), since the agent does not");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_turn_that_went_on_after_its_answer_is_followed_and_that_is_said() {
    let place = installed();
    Session::in_folder(place.project()).prompt("Go.").answer("Done?").run("echo a", "a\n").answer("Done.").save(&place);
    redrive(&place, &[]).exits(0).stdout_contains("3 requests in 1 turn").stdout_contains("go on after request 1");
}
