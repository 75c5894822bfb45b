//! A fork works in a scratch copy of its step's files, at the recorded path, and the user's project stays as it is.

use std::path::Path;

use serde_json::{Value, json};

use crate::forking::{folder, fork};
use crate::support::{Place, steps};

const GIT: &str = "git -c user.name=a -c user.email=a@example.com";

fn in_fork(place: &Place, name: &str) -> Option<String> {
    std::fs::read_to_string(folder(&place.trace()).join(name)).ok()
}

#[test]
fn the_copy_has_the_steps_files_with_the_projects_git_folder_and_ignored_files() {
    let place = Place::new();
    place.write(".gitignore", "deps/\n*.made\n");
    [".git/HEAD", "deps/lib", "tracked"].iter().for_each(|name| place.write(name, "old"));
    place
        .play(&steps(&["run echo one > tracked", "run echo two > tracked; touch later later.made"]), &["Go."])
        .exits(0);
    place.write("deps/new", "installed since");
    place.write("untracked", "written since");
    fork(&place, "last", "say Done.", &["--at", "request:2"]).exits(0).stderr_contains("The fork's files are in");
    let found = ["tracked", ".git/HEAD", "deps/lib", "deps/new", "later", "later.made", "untracked"]
        .map(|name| in_fork(&place, name).unwrap_or("-".into()));
    assert_eq!(found, ["one\n", "old", "old", "installed since", "-", "-", "-"]);
    place.play("say Here.", &["resume", "--last", "More."]).exits(0).stderr_contains("this fork worked in a copy");
}

#[test]
#[ignore = "needs user namespaces"]
fn an_absolute_path_leads_into_the_copy_also_where_the_recorded_folder_is_gone() {
    let mut place = Place::new();
    let project = place.project().display().to_string();
    place.env.push(("ROLLBOOK_HOME".into(), format!("{project}/.store")));
    let options = ["--sandbox", "danger-full-access"];
    place.play(&steps(&[&format!("run echo x >> {project}/tally")]), &[&options[..], &["Go."]].concat()).exits(0);
    place.run(&["export", "last", "--with-files", "-o", "../s.rollbook"]).exits(0);
    let script = steps(&["run echo y >> $(pwd -P)/tally; pwd -P >> tally"]);
    let arguments = [&options[..], &["--at", "call_1", "-o", "answer"]].concat();
    let tally = |ran: crate::support::Ran| {
        let files = ran.stderr.split("files are in ").nth(1).and_then(|rest| rest.split(' ').next()).unwrap();
        std::fs::read_to_string(Path::new(files).join("tally")).unwrap()
    };
    assert_eq!(tally(fork(&place, "last", &script, &arguments).exits(0)), format!("x\ny\n{project}\n"));
    assert_eq!([place.read("tally"), place.read("answer")], [Some("x\n".into()), Some("Done.".into())]);

    place.env.clear();
    place.shell("mv ../project ../moved").exits(0);
    let command = r#"cd moved && TMPDIR=$HOME "$ROLLBOOK" fork ../s.rollbook --script ../fork.script --at call_1"#;
    assert_eq!(tally(place.shell(command).exits(0)), format!("x\ny\n{project}\n"));
    assert!(!place.project().exists());
}

#[test]
#[ignore = "needs user namespaces and git"]
fn a_commit_in_a_fork_reaches_neither_the_repository_above_nor_that_of_a_worktree() {
    let place = Place::new();
    place.write("app/a", "a");
    place.shell(&format!("git init -q && git add . && {GIT} commit -qm one && git worktree add -q ../linked")).exits(0);
    let commit = format!("run echo b > a && touch ../beside && {GIT} commit -qam two && git rev-list --count HEAD");
    place.write("../fork.script", steps(&[&commit]));
    for folder in ["app", "../linked/app"] {
        place.play(&steps(&["run touch made"]), &["-C", folder, "Go."]).exits(0);
        let fork = format!(r#"cd {folder} && TMPDIR=$HOME "$ROLLBOOK" fork last --script "$HOME/fork.script""#);
        place.shell(&fork).exits(0).stderr_contains("│ 2");
        let after = place.shell(&format!("cd {folder} && git rev-list --count --all && git status --short")).exits(0);
        assert_eq!(after.stdout, "1\n?? made\n", "{folder}");
    }
}

/// A transcript of Claude Code's with one call in each response, each with its result.
pub(crate) fn transcript(cwd: &str, calls: &[(&str, Value, &str)]) -> String {
    let mut messages = vec![("user", json!("Fix it."))];
    for (at, (name, input, output)) in calls.iter().enumerate() {
        let id = format!("toolu_{}", at + 1);
        messages.push(("assistant", json!([{"type": "tool_use", "id": id, "name": name, "input": input}])));
        messages.push(("user", json!([{"type": "tool_result", "tool_use_id": id, "content": output}])));
    }
    messages.push(("assistant", json!([{"type": "text", "text": "Done."}])));
    let line = |(at, (role, content)): (usize, (&str, Value))| {
        let message = json!({"id": format!("msg_{at}"), "role": role, "model": "claude", "content": content});
        let record = json!({
            "type": role, "uuid": format!("u{at}"), "parentUuid": at.checked_sub(1).map(|before| format!("u{before}")),
            "sessionId": "theirs", "cwd": cwd, "version": "2.1.0", "timestamp": "2001-01-01T00:00:00Z", "message": message,
        });
        format!("{record}\n")
    };
    messages.into_iter().enumerate().map(line).collect()
}

#[test]
#[ignore = "needs bubblewrap"]
fn without_snapshots_the_recorded_steps_run_again_or_the_fork_is_refused() {
    let place = Place::new();
    let calls = [
        ("Bash", json!({"command": "cat list"}), "a"),
        ("Edit", json!({"file_path": "/elsewhere/shop/list", "old_string": "a", "new_string": "b"}), "Updated."),
        ("Write", json!({"file_path": "/elsewhere/shop/src/new", "content": "new"}), "Written."),
        ("Bash", json!({"command": "echo c >> list"}), "(Bash completed with no output)"),
        ("Bash", json!({"command": "rm list"}), ""),
    ];
    place.write("../theirs.jsonl", transcript("/elsewhere/shop", &calls));
    let forked = |more: &[&str]| {
        let script = steps(&["run pwd >> /elsewhere/shop/list"]);
        fork(&place, "../theirs.jsonl", &script, &[&["--at", "request:5"], more].concat())
    };
    place.write("list", "a\n");
    forked(&[]).exits(0).stderr_contains("running 4 recorded calls again").neither_stream_contains("something else");
    let found = ["list", "src/new"].map(|name| in_fork(&place, name).unwrap());
    assert_eq!(found, ["b\nc\n/elsewhere/shop\n", "new"]);
    assert_eq!([place.read("list"), place.read("src/new")], [Some("a\n".into()), None]);

    place.write("list", "b\n");
    forked(&[]).exits(2).stderr_contains("what list was before is not known");
    place.write("list", "a\nmore\n");
    forked(&[]).exits(2).stderr_contains("toolu_1 does not do").stderr_contains("--workspace DIR");
    forked(&["--loose"]).exits(0).stderr_contains("the files may not be that step's");
    place.write("../before/list", "a\n");
    forked(&["--workspace", "../before"]).exits(0);
    assert_eq!(place.run(&["stats", "../home", "--json"]).json()["sessions"], 3);
}

#[test]
fn work_that_cannot_be_undone_leaves_only_the_end_to_fork_from() {
    let place = Place::new();
    place.configure("snapshots.enabled = false");
    place.write("tally", "");
    // The file must be older than the session, and this takes longer than a tick of the file system's clock.
    place.shell("sleep 0.05").exits(0);
    // The pause keeps the write clear of the start of its request, whatever the file system's clock.
    place.play(&steps(&["run sleep 0.05; echo x >> tally"]), &["Go."]).exits(0);
    let id = place.trace().session().id.clone();
    fork(&place, &id, "say No.", &["--at", "request:1"]).exits(2).stderr_contains("what tally was before is not known");
    fork(&place, &id, &steps(&["run echo y >> tally"]), &[]).exits(0);
    assert_eq!([in_fork(&place, "tally"), place.read("tally")], [Some("x\ny\n".into()), Some("x\n".into())]);
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn the_sessions_work_is_undone_in_the_copy_unless_that_would_lose_what_was_not_committed() {
    let place = Place::new();
    place.configure("snapshots.enabled = false");
    ["kept", "changed", "deleted"].iter().for_each(|name| place.write(name, "old\n"));
    place
        .shell(&format!("git init -q && git add . && {GIT} commit -qm one && echo mine >> kept && sleep 0.05"))
        .exits(0);
    let forked = || {
        let work = ["run sleep 0.05; echo new >> changed", "run mkdir made && touch made/file && rm deleted"];
        place.play(&steps(&work), &["Go."]).exits(0);
        fork(&place, "last", "say Done.", &["--at", "request:2"])
    };
    forked().exits(0);
    let found = ["kept", "changed", "deleted", "made/file"].map(|name| in_fork(&place, name).unwrap_or("-".into()));
    assert_eq!(found, ["old\nmine\n", "old\nnew\n", "old\n", "-"]);

    place.shell("rm -r made && git checkout -q deleted && sleep 0.05").exits(0);
    forked().exits(2).stderr_contains("what changed was before is not known");
}

#[test]
#[ignore = "needs user namespaces, unshare and setpriv"]
fn without_namespaces_a_fork_works_at_the_copys_own_path_and_no_client_is_served_the_projects() {
    let mut place = Place::new();
    place.env.push(("TMPDIR".into(), place.root().display().to_string()));
    place.play(&steps(&[&format!("run echo x >> {}/tally", place.project().display())]), &["Go."]).exits(0);
    let id = place.trace().session().id.clone();
    place.write("../fork.script", steps(&["run echo y >> tally"]));
    let ran = place.run_without_namespaces(&["fork", &id, "--script", "../fork.script"]);
    ran.exits(0).stderr_contains("gives no mount namespace");
    assert_eq!([in_fork(&place, "tally"), place.read("tally")], [Some("x\ny\n".into()), Some("x\n".into())]);
    place.run_without_namespaces(&["fork", &id, "--", "true"]).exits(2).stderr_contains("call_1 names");
}
