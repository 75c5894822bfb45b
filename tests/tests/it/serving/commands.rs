//! `record -- COMMAND` and `replay SESSION -- COMMAND`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal};

use super::rig::Running;
use crate::support::{Place, Ran, unpacked, wait_until};

/// Rollbook's own agent is the client, with a store of its own. Its prompt is `$1`.
pub(crate) const AGENT: &str = r#"export ROLLBOOK_HOME="$HOME/agent"
"$ROLLBOOK" run -m m --sandbox danger-full-access -c model_provider=p -c "model_providers.p.base_url='$OPENAI_BASE_URL'" "$1""#;

pub(super) fn recorded() -> Place {
    let place = Place::new();
    let upstream = Running::script(&place, "run echo café > ../made; echo done\n---\nsay Fait.");
    let url = format!("http://127.0.0.1:{}/v1", upstream.port);
    let ran =
        place.run(&["record", "--upstream", &url, "-o", "../séance.rollbook", "--", "sh", "-c", AGENT, "sh", "Go."]);
    assert_eq!(ran.exits(0).stderr_contains("Recorded 2 requests").stdout, "Fait.\n");
    place
}

pub(super) fn replay(place: &Place, options: &[&str], script: &str, prompt: &str) -> Ran {
    place.run(&[&["replay", "../séance.rollbook"], options, &["--", "sh", "-c", script, "sh", prompt]].concat())
}

#[test]
fn a_command_is_recorded_and_replayed_and_its_tools_really_run() {
    let place = recorded();
    std::fs::remove_file(place.root().join("made")).unwrap();
    let ran = replay(&place, &[], AGENT, "Go.")
        .exits(0)
        .stderr_contains("own tools really run")
        .stderr_contains("Served 2 of 2");
    assert_eq!((ran.stdout.as_str(), place.read("../made").as_deref()), ("Fait.\n", Some("café\n")));
    assert_eq!(replay(&place, &["--json"], AGENT, "Go.").exits(0).json()["requests"], 2);
}

#[test]
fn a_replay_fails_if_the_command_fails_swallows_a_miss_or_stops_early() {
    let place = recorded();
    replay(&place, &[], &format!("{AGENT}; exit 3"), "Go.")
        .exits(1)
        .stderr_contains("exit status: 3")
        .stderr_contains("each matched");
    replay(&place, &[], &format!("{AGENT}; exit 0"), "Stop.")
        .exits(1)
        .stderr_contains("user input")
        .neither_stream_contains("command failed");
    replay(&place, &[], "true", "").exits(1).stderr_contains("the client never sent it");
    replay(&place, &["--loose"], AGENT, "Stop.").exits(0).stderr_contains("with 2 differences");
    place.run(&["replay", "last", "--", "./absent"]).exits(2).stderr_contains("cannot run ./absent");
    place.run(&["replay", "last", "--loose"]).exits(2).stderr_contains("<COMMAND>");
}

#[test]
fn signals_reach_the_command() {
    let place = recorded();
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM")] {
        let script = format!("trap 'echo got {name}; exit 0' {name}; touch ../{name}; while :; do sleep 0.05; done");
        let child = place.command(&["replay", "last", "--", "sh", "-c", &script]).process_group(0).spawn().unwrap();
        wait_until("the command starts", || place.root().join(name).exists());
        rustix::process::kill_process(Pid::from_child(&child), signal).unwrap();
        Ran::from(child.wait_with_output().unwrap()).exits(1).stdout_contains(&format!("got {name}"));
    }
}

#[test]
fn codex_gets_its_provider_after_the_users_own_settings() {
    let place = recorded();
    place.write("codex", "#!/bin/sh\necho \"$@\" | sed \"s|$ROLLBOOK_BASE_URL|URL|\"");
    std::fs::set_permissions(place.project().join("codex"), PermissionsExt::from_mode(0o755)).unwrap();
    let ours = r#"-c model_provider="rollbook" -c model_providers.rollbook={name="rollbook",base_url="URL",wire_api="responses"}"#;
    let shown = |words: &[&str]| place.run(&[&["replay", "last", "--", "./codex"], words].concat()).stdout;
    assert!(shown(&["exec", "Go."]).starts_with(ours));
    assert!(shown(&["exec", "-c", "a=1", "Go."]).starts_with(&format!("exec -c a=1 {ours}")));
}

#[test]
fn a_failed_recording_leaves_the_earlier_file_and_a_good_one_replaces_it() {
    let place = recorded();
    let bundle = || std::fs::read(place.root().join("séance.rollbook")).unwrap();
    let earlier = bundle();
    let record = |replies: &str, output: &str, script: &str| {
        let upstream = Running::script(&place, replies);
        let url = format!("http://127.0.0.1:{}/v1", upstream.port);
        place.run(&["record", "--upstream", &url, "-o", output, "--", "sh", "-c", script, "sh", "Go."])
    };
    let fails = format!("{AGENT}; exit 3");
    record("say Non.", "../séance.rollbook", &fails).exits(1).stderr_contains("is left as it was");
    record("http 400 The key is wrong.", "../séance.rollbook", &format!("{AGENT}; exit 0"))
        .exits(1)
        .stderr_contains("is left as it was");
    record("say Non.", "../séance.rollbook", "true").exits(1).stderr_contains("no request arrived");
    assert_eq!(bundle(), earlier);
    record("say Non.", "../new.rollbook", &fails).exits(1).stderr_contains("Wrote ../new.rollbook");
    record("say Oui.", "../séance.rollbook", AGENT).exits(0);
    place.run(&["show", "../séance.rollbook"]).exits(0).stdout_contains("Oui.");
}

#[test]
fn a_recording_and_a_report_are_redacted_and_the_recording_still_replays() {
    let token = ["ghp", "MadeUp0123456789abcdefghijklmnopqrst"].join("_");
    let prompt = format!("Push with {token}");
    let place = Place::new();
    let record = |options: &[&str]| {
        let upstream = Running::script(&place, "say Fait.");
        let url = format!("http://127.0.0.1:{}/v1", upstream.port);
        let client = ["-o", "../séance.rollbook", "--", "sh", "-c", AGENT, "sh", &prompt];
        place.run(&[&["record", "--upstream", &url], options, &client].concat())
    };
    let holds_token = || String::from_utf8_lossy(&unpacked(&place.root().join("séance.rollbook"))).contains(&token);
    record(&["--redact-pattern", "("]).exits(2).neither_stream_contains("Fait.");
    record(&[]).exits(0).stderr_contains("Redacted 1 value");
    assert!(!holds_token());
    replay(&place, &[], AGENT, &prompt).exits(0).stderr_contains("Served 1 of 1");
    record(&["--keep-secrets"]).exits(0);
    assert!(holds_token());
    replay(&place, &["--report", "../report.json"], AGENT, &format!("Pull with {token}")).exits(1);
    let report = place.read("../report.json").unwrap();
    assert!(report.contains("Pull with") && !report.contains("MadeUp0123"), "{report}");
}
