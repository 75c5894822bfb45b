//! `bisect` names the request after which a session could no longer succeed.

mod search;

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::fork_clients::recorded;
use crate::fork_copies::transcript;
use crate::serving::commands::AGENT;
use crate::support::{Place, Ran, Server, steps, wait_until};

const UNSPOILED: &str = "test ! -e spoiled";

/// A session whose second request spoils the project, and a provider that ends any rerun at once.
fn spoiled() -> (Place, Server) {
    let mut place = Place::new();
    place.write("../tmp/.keep", "");
    place.env.push(("TMPDIR".into(), place.root().join("tmp").display().to_string()));
    place.play(&steps(&["run touch a", "say Now this.\nrun touch spoiled", "run touch b"]), &["Go."]).exits(0);
    let provider = Server::answering(|_| "usage 100 7\nsay Done.".into());
    place.configure(&provider.config("responses"));
    (place, provider)
}

fn bisect(place: &Place, session: &str, arguments: &[&str]) -> Value {
    let ran = place.run(&[&["bisect", session, "--json"], arguments].concat());
    let report = ran.json();
    ran.exits(report["request"].is_null().into());
    report
}

fn copies(place: &Place) -> usize {
    place.root().join("tmp").read_dir().unwrap().count() - 1
}

#[test]
fn the_step_is_named_with_what_the_model_did_and_a_fork_that_passed() {
    let (place, provider) = spoiled();
    let parent = place.trace().session().id.clone();
    // The judge's script was written after the session, and so is in no snapshot.
    place.write("judge.sh", format!("touch judged; test \"$ROLLBOOK_ANSWER\" = Done. && {UNSPOILED}"));
    let report = bisect(&place, &parent, &["--judge", "sh judge.sh"]);
    assert_eq!(report["request"], 2);
    assert_eq!(report["answer"], json!({"said": "Now this.", "calls": ["exec_command: touch spoiled"]}));
    assert!(report["confidence"].as_f64().unwrap() >= 0.95);
    let reruns = provider.seen().len();
    assert_eq!(
        json!([report["reruns"], report["tokens"]]),
        json!([reruns, {"input": 100 * reruns, "output": 7 * reruns}])
    );
    for probe in report["probes"].as_array().unwrap() {
        assert_eq!(probe[if probe["request"].as_u64() <= Some(2) { "failed" } else { "passed" }], 0, "{probe}");
    }
    let first = &place.run(&["diff", &parent, report["passing_fork"].as_str().unwrap(), "--json"]).json()["first"];
    assert_eq!(first["request"], 2);
    assert!(place.read(format!("{}/judged", report["passing_files"].as_str().unwrap())).is_some());
    assert_eq!((place.read("judged"), copies(&place)), (None, 1));
}

#[test]
fn rules_can_be_the_judge_and_a_rerun_gets_the_later_prompts() {
    let (place, provider) = spoiled();
    place.play("say Fine.", &["resume", "--last", "And the second part."]).exits(0);
    place.write("../rules.toml", "[rules.clean]\neach = 'call'\nforbid = \"call.command.contains('spoiled')\"\n");
    let ran = place.run(&["bisect", "last", "--rules", "../rules.toml"]).exits(0);
    let ran = ran.stdout_contains("Request 2 doomed the session").stdout_contains("touch spoiled");
    ran.stdout_contains("Next: rollbook diff ").neither_stream_contains("Rerun 1");
    assert!(provider.seen().last().unwrap().body.contains("And the second part."));
}

#[test]
fn no_step_is_named_if_no_rerun_passes_or_all_do() {
    let (place, _provider) = spoiled();
    let parent = place.trace().session().id.clone();
    let report = bisect(&place, &parent, &["--judge", "true", "--max-reruns", "3"]);
    assert_eq!(json!([report["request"], report["outcome"], report["reruns"]]), json!([null, "all_passed", 3]));
    let ran = place.run(&["bisect", &parent, "--judge", "echo 2 tests failed; false", "--max-reruns", "2"]).exits(1);
    ran.stdout_contains("No rerun passed, so no step is named").stdout_contains("│ 2 tests failed");
    assert_eq!(copies(&place), 0);
}

#[test]
fn a_rerun_is_not_the_last_session_until_it_is_resumed() {
    let (place, _provider) = spoiled();
    let last = || place.trace().session().id.clone();
    let parent = last();
    bisect(&place, "last", &["--judge", "true", "--max-reruns", "1"]);
    assert_eq!(bisect(&place, "last", &["--judge", "false", "--max-reruns", "1"])["session"], parent.as_str());
    place.play("say Fine.", &["resume", "--last", "More."]).exits(0);
    assert_eq!(last(), parent);

    let store = rollbook_trace::Store::new(place.home());
    let reruns = Vec::from_iter(store.ids().unwrap().into_iter().filter(|id| *id != parent));
    place.play("say Fine.", &["resume", &reruns[0], "More."]).exits(0);
    assert_eq!(last(), reruns[0]);
    place.run(&["rm", &reruns[1]]).exits(0);
    assert!(!store.is_rerun(&reruns[1]));
}

#[test]
fn what_the_provider_or_the_judge_cannot_finish_is_no_evidence() {
    let (place, _provider) = spoiled();
    let parent = place.trace().session().id.clone();
    let report = bisect(&place, &parent, &["--judge", "no-such-judge"]);
    assert_eq!(json!([report["outcome"], report["reruns"]]), json!(["unfinished", 5]));
    assert!(report["unfinished_reason"].as_str().unwrap().contains("127"));

    let flaky = Server::answering(|seen| if seen.number % 3 == 1 { "http 401 No." } else { "say Done." }.into());
    place.configure(&flaky.config("responses"));
    let report = bisect(&place, &parent, &["--judge", UNSPOILED]);
    let sum = |key: &str| report["probes"].as_array().unwrap().iter().map(|it| it[key].as_u64().unwrap()).sum::<u64>();
    assert_eq!(json!([report["request"], sum("unfinished")]), json!([2, flaky.seen().len().div_ceil(3)]));
}

#[test]
fn after_an_interrupt_the_search_goes_on_and_repeats_no_rerun() {
    let (place, provider) = spoiled();
    let judge =
        format!(r#"echo >> "$HOME/judged"; if [ $(wc -l < "$HOME/judged") = 3 ]; then sleep 600; fi; {UNSPOILED}"#);
    let child = place.command(&["bisect", "last", "--json", "--judge", &judge]).process_group(0).spawn().unwrap();
    wait_until("the third judge starts", || place.read("../judged").is_some_and(|lines| lines.len() == 3));
    rustix::process::kill_process_group(Pid::from_child(&child), Signal::INT).unwrap();
    let report = Ran::from(child.wait_with_output().unwrap()).exits(1).json();
    assert_eq!(json!([report["outcome"], report["reruns"], provider.seen().len()]), json!(["interrupted", 2, 3]));

    assert_eq!(bisect(&place, "last", &["--judge", &judge, "--max-reruns", "4"])["reruns"], 4);
    let report = bisect(&place, "last", &["--judge", &judge]);
    assert_eq!(json!([report["request"], report["reruns"]]), json!([2, provider.seen().len()]));
    assert_eq!(place.home().join("bisect").read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs bubblewrap"]
fn another_agents_session_is_judged_in_rebuilt_files_at_its_own_path() {
    let (place, _provider) = spoiled();
    place.shell("rm ./*").exits(0);
    let run = |command: &str| ("Bash", json!({"command": command}), "");
    place.write("../theirs.jsonl", transcript("/elsewhere/shop", &["touch a", "touch b", "touch spoiled"].map(run)));
    let judge = "test -d /elsewhere/shop && test ! -e /elsewhere/shop/spoiled";
    assert_eq!(bisect(&place, "../theirs.jsonl", &["--judge", judge])["request"], 3);
    place.write("../rules.toml", "[rules.clean]\neach = 'call'\nforbid = \"call.command == 'touch b'\"\n");
    assert_eq!(bisect(&place, "../theirs.jsonl", &["--rules", "../rules.toml"])["request"], 2);
    assert_eq!(place.project().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_judge_that_names_a_clone_at_another_path_judges_the_rerun() {
    let (place, _provider) = spoiled();
    ["../clone/.git/HEAD", "../clone/spoiled"].iter().for_each(|name| place.write(name, ""));
    let judge = format!("cd {}/clone && touch judged && {UNSPOILED}", place.root().display());
    assert_eq!(bisect(&place, "last", &["-C", "../clone", "--judge", &judge])["request"], 2);
    assert_eq!(place.read("../clone/judged"), None);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_command_can_be_the_agent() {
    let place = recorded(["touch a", "touch $(pwd -P)/spoiled"]);
    let provider = Server::answering(|_| "say Done.".into());
    let with_prompt = |prompt| {
        bisect(
            &place,
            "../s.rollbook",
            &["--judge", UNSPOILED, "--upstream", &provider.url(), "--", "sh", "-c", AGENT, "sh", prompt],
        )
    };
    let report = with_prompt("Go.");
    assert_eq!(json!([report["request"], report["reruns"]]), json!([2, provider.seen().len()]));
    assert_eq!(place.project().read_dir().unwrap().count(), 0);
    let report = with_prompt("Stop.");
    assert!(
        report["request"].is_null() && report["unfinished_reason"].as_str().unwrap().contains("left the recording")
    );
}

#[test]
fn bad_requests_cost_nothing() {
    let (place, provider) = spoiled();
    let refused = |arguments: &[&str]| place.run(&[&["bisect", "last"], arguments].concat()).exits(2);
    refused(&[]).stderr_contains("--judge");
    refused(&["--judge", " "]).stderr_contains("the judge is empty");
    refused(&["--rules", "absent.toml"]).stderr_contains("absent.toml");
    refused(&["--judge", "true", "--max-reruns", "0"]).stderr_contains("--max-reruns");
    refused(&["--judge", "true", "--workspace", "absent"]).stderr_contains("cannot use absent");
    refused(&["--judge", "true", "--", "true"]).stderr_contains("give --upstream");
    assert_eq!((provider.seen().len(), copies(&place)), (0, 0));
}
