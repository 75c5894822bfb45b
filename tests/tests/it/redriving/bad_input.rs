//! Agents that are missing, hang or exit early, and sessions that no agent can run again.

use serde_json::json;

use super::rig::{SESSION, Session, installed, redrive, replace_agent, report, write_program};
use crate::serving::rig::{record, says};
use crate::support::Place;

fn short_session(place: &Place) {
    Session::in_folder(place.project()).prompt("Go.").answer("Done.").save(place);
}

#[test]
fn an_agent_that_is_not_installed_is_named_with_its_package() {
    let mut place = Place::new();
    short_session(&place);
    // A program in the project is not taken for the agent.
    write_program(place.project().join("pi"), "#!/bin/sh\n");
    place.env.push(("PATH".into(), ".".into()));
    redrive(&place, &[])
        .exits(2)
        .stderr_contains("there is no `pi` on PATH")
        .stderr_contains("npm install -g @mariozechner/pi-coding-agent");
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_agent_that_exits_early_or_hangs_is_a_divergence_with_its_last_output() {
    let place = installed();
    short_session(&place);
    let cases = [
        ("echo 'Please log in.' >&2; exit 3", "the agent exited with status 3"),
        ("echo 'Please log in.'", "the agent exited with status 0"),
        ("trap '' TERM; echo 'Please log in.'; sleep 1000", "the agent hung, and was stopped after 2 s"),
    ];
    for (script, now) in cases {
        replace_agent(&place, &format!("#!/bin/sh\n{script}\n"));
        let found = report(&place, &["--timeout", "2"]);
        let divergence = ["cause", "request", "now"].map(|key| &found["divergence"][key]);
        assert_eq!(json!([divergence, found["last_output"]]), json!([["outcome", 1, now], "Please log in."]));
    }
    replace_agent(&place, "#!/usr/bin/env no-such-interpreter\n");
    redrive(&place, &[]).exits(1).stdout_contains("Its last output:").stdout_contains("no-such-interpreter");
}

#[test]
fn a_session_that_no_agent_can_run_again_says_what_to_run_instead() {
    let place = installed();
    place.play("say Done.", &["Go."]).exits(0);
    place.run(&["replay", "last", "--redrive"]).exits(2).stderr_contains("rollbook replay last --live-tools");
    record(&place, "say Done.", |proxy| drop(proxy.chat(&[says("user", "Go.")])));
    place.run(&["replay", "last", "--redrive"]).exits(2).stderr_contains("rollbook replay last -- COMMAND");
    Session::in_folder(place.project()).answer("Unasked.").save(&place);
    redrive(&place, &[]).exits(2).stderr_contains("does not start with a prompt");
}

#[test]
fn the_home_is_never_copied_and_a_wrong_option_is_named() {
    let place = installed();
    short_session(&place);
    for folder in ["..", "/"] {
        redrive(&place, &["--workspace", folder]).exits(2).stderr_contains("must not get a copy");
    }
    redrive(&place, &["--workspace", "missing"]).exits(2).stderr_contains("cannot use missing");
    redrive(&place, &["--live-tools"]).exits(2).stderr_contains("cannot be used with");
    redrive(&place, &["--", "pi"]).exits(2).stderr_contains("cannot be used with");
    place.run(&["replay", SESSION, "--timeout", "5"]).exits(2).stderr_contains("--redrive");
}
