//! What the agent and its recorded commands can reach.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use super::rig::{Session, departure, installed, redrive, replace_agent, write_program};
use crate::support::Place;

/// Saves a session in `cwd` whose commands printed these outputs, and expects that they do so again.
#[track_caller]
fn expect_outputs(place: &Place, cwd: &str, commands: &[(&str, &str)], more: &[&str]) {
    let session = Session::in_folder(cwd).prompt("Go.");
    commands
        .iter()
        .fold(session, |session, (command, output)| session.run(command, output))
        .answer("Done.")
        .save(place);
    assert_eq!(departure(place, more), Value::Null, "in {cwd}");
}

fn project(place: &Place) -> String {
    place.project().display().to_string()
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_recorded_rm_or_write_harms_nothing() {
    let place = installed();
    let outside = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(outside.path().join("kept"), "kept").unwrap();
    std::os::unix::fs::symlink(outside.path(), place.project().join("link")).unwrap();
    place.write("a.txt", "one");
    place.write("../notes.txt", "mine");
    let commands = [
        ("rm link/kept || touch link/new || echo refused", "refused\n"),
        ("rm ~/lib/node_modules/pi/cli || echo refused", "refused\n"),
        ("rm a.txt && echo x > ~/notes.txt && echo done", "done\n"),
    ];
    expect_outputs(&place, &project(&place), &commands, &[]);
    assert_eq!(crate::support::files_below(outside.path()), [outside.path().join("kept")]);
    assert_eq!([place.read("a.txt").unwrap(), place.read("../notes.txt").unwrap()], ["one", "mine"]);
    assert!(!place.root().join(".pi").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn of_the_home_only_the_installation_is_there_and_no_key_or_server_is() {
    let mut place = installed();
    place.env.push(("ANTHROPIC_API_KEY".into(), "made-up-key".into()));
    place.write("../.pi/agent/auth.json", "{}");
    place.write("../tools/version", "7\n");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let _socket = UnixListener::bind(place.root().join("service.sock")).unwrap();
    let connect = format!("bash -c 'echo >/dev/tcp/127.0.0.1/{}' || echo refused", server.local_addr().unwrap().port());
    let commands = [
        ("LC_ALL=C ls -A ~", ".pi\nlib\nproject\n"),
        ("ls ~/.pi/agent", "history.json\nmodels.json\n"),
        ("env | grep -c made-up", "0\n"),
        (&connect, "refused\n"),
    ];
    expect_outputs(&place, &project(&place), &commands, &[]);
    assert!(server.accept().is_err());
    let commands = [("cat ~/tools/version; touch ~/tools/new || echo refused", "7\nrefused\n")];
    expect_outputs(&place, &project(&place), &commands, &["--allow-read", "../tools"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_interpreter_below_the_home_comes_with_its_own_folder() {
    let mut place = installed();
    let prefix = place.root().join(".nvm/v1");
    std::fs::create_dir_all(prefix.join("lib")).unwrap();
    std::fs::copy(env!("CARGO_BIN_EXE_stand-in-agent"), prefix.join("lib/engine")).unwrap();
    write_program(prefix.join("bin/engine"), "#!/bin/sh\nexec \"${0%/*}/../lib/engine\" \"$@\"\n");
    replace_agent(&place, "#!/usr/bin/env engine\n");
    place.write("../.nvm/token", "secret");
    place.env[0].1 += &format!(":{}", prefix.join("bin").display());
    expect_outputs(&place, &project(&place), &[("ls ~/.nvm", "v1\n")], &[]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_copy_stands_at_the_recorded_path_wherever_that_is() {
    let place = installed();
    place.write("a.txt", "one\n");
    let state = place.root().join(".pi").display().to_string();
    for cwd in ["/home/someone/wörk dir", "/srv/no/such/folder", "/no-such-folder", &state] {
        expect_outputs(&place, cwd, &[("pwd; cat a.txt", &format!("{cwd}\none\n"))], &[]);
        assert!(!std::path::Path::new(cwd).exists());
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_session_chooses_no_system_folder_program_or_option() {
    let place = installed();
    for cwd in ["/", "/usr", "/etc", "/proc/self", "..", "project", "/home/../etc", r"C:\work"] {
        Session::in_folder(cwd).prompt("Go.").answer("Done.").save(&place);
        redrive(&place, &[]).exits(2).stderr_contains("a copy cannot be mounted there").stderr_contains("-- COMMAND");
    }
    Session::in_folder(place.root().join("lib")).prompt("Go.").answer("Done.").save(&place);
    redrive(&place, &[]).exits(2).stderr_contains("overlaps");

    let mut session = Session::in_folder(place.project());
    session.model = "--extension=/tmp/theirs.js";
    session.prompt("--extension=/tmp/theirs.js").answer("Done.").save(&place);
    replace_agent(&place, "#!/bin/sh\necho \"$@\"; exit 1\n");
    assert_eq!(
        super::rig::report(&place, &[])["last_output"],
        json!("--print --provider rollbook --model recorded-model")
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn without_namespaces_nothing_runs() {
    let place = installed();
    Session::in_folder(place.project()).prompt("Go.").run("touch ran", "").answer("Done.").save(&place);
    let ran = place.run_without_namespaces(&["replay", super::rig::SESSION, "--redrive"]);
    ran.exits(2).stderr_contains("this machine allows none");
    assert_eq!(place.read("ran"), None);
}
