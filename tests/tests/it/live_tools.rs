//! `replay --live-tools` runs the recorded calls again, confined, and names the first that differs.

use serde_json::{Value, json};

use crate::support::{Place, Ran, steps};

fn live(place: &Place, session: &str, more: &[&str]) -> Ran {
    place.run(&[&["replay", session, "--live-tools"], more].concat())
}

/// The call, the field and both sides of the first difference.
#[track_caller]
fn difference(ran: Ran) -> [String; 4] {
    let divergence = &ran.exits(1).json()["divergence"];
    assert_eq!(divergence["cause"], "tool_output");
    ["call_id", "field", "recorded", "now"].map(|key| divergence[key].as_str().unwrap().to_owned())
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_same_calls_do_the_same_in_a_copy_at_the_recorded_path() {
    let place = Place::new();
    place.write("src/é.txt", "\u{feff}one\r\n");
    let absolute = format!("patch\n  *** Add File: {}/by-path\n  +x", place.project().display());
    let calls = [
        "run pwd; cat src/é.txt",
        "patch\n  *** Update File: src/é.txt\n  @@\n   one\n  +two",
        &absolute,
        "patch\n  *** Delete File: missing",
        r#"call exec_command {"cmd": "wc -c < é.txt > size; chmod +x size; ln -s size link; exit 3", "workdir": "src"}"#,
        "run while [ ! -e second ]; do sleep 0.01; done; echo first\nrun touch second",
        "cell text((await tools.exec_command({cmd: 'rm by-path; ls'})).output)",
    ];
    place.play(&steps(&calls), &["-c", "features.code_mode=true", "Go."]).exits(0);
    place.run(&["export", "last", "--with-files", "-o", "../s.rollbook"]).exits(0);
    place.shell("mv ../project ../moved").exits(0);
    let report = live(&place, "s.rollbook", &["--json"]).exits(0).json();
    let counts = ["ok", "calls", "files", "requests", "files_complete"].map(|key| report[key].clone());
    assert_eq!(counts, [json!(true), json!(8), json!(6), json!(8), json!(true)]);
    assert!(!place.project().exists());
    live(&place, "last", &["--until", "call_2"]).exits(0).stdout_contains("1 call and 0 changed files are as recorded");
}

#[test]
#[ignore = "needs bubblewrap"]
fn only_fresh_ids_and_the_clock_may_differ_in_an_output() {
    const NEW_ID: &str = "cat /proc/sys/kernel/random/uuid";
    let replayed = |command: &str| {
        let place = Place::new();
        [(".gitignore", "setting\n"), ("setting", "")].iter().for_each(|(name, text)| place.write(name, text));
        place.play(&format!("run {command}\n---\nsay Done."), &["Go."]);
        live(&place, "last", &["--json"]).json()["ok"] == true
    };
    assert!(replayed(&format!("{NEW_ID}; date -u +%FT%T.%NZ; date")));
    assert!(!replayed(&format!("id=$({NEW_ID}); echo $id; test -e setting && echo $id || {NEW_ID}")));
    assert!(!replayed("test -e setting && echo 2020-01-01 09:00:00 || echo 2020-01-01 10:00:00"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_first_output_or_file_that_differs_is_named() {
    // `setting` is ignored, so it is in the recording's folder and not in its snapshot.
    let cases = [
        ("echo one; cat setting 2>/dev/null || echo off", ["output, line 2", r#""on""#, r#""off""#]),
        ("test -e setting", ["exit_code", "0", "1"]),
        ("(echo a; cat setting || echo off) > out 2>/dev/null", ["file out, line 2", r#""on""#, r#""off""#]),
        ("cp setting out 2>/dev/null; true", ["file out", "written", "no such file"]),
        ("test -e setting || touch extra", ["file extra", "no such file", "added"]),
        ("test -e setting && rm kept; true", ["file kept", "deleted", "still there"]),
        ("echo > out; test -e setting || chmod +x out", ["file out", "a plain file", "an executable file"]),
    ];
    for (command, expected) in cases {
        let place = Place::new();
        [(".gitignore", "setting\n"), ("setting", "on\n"), ("kept", "")]
            .iter()
            .for_each(|(name, text)| place.write(name, text));
        place.shell("cp -R . ../start").exits(0);
        place.play(&steps(&["run echo same", &format!("run {command}"), "run date +%N"]), &["Go."]).exits(0);
        let [call, rest @ ..] = difference(live(&place, "last", &["--json"]));
        assert_eq!((call.as_str(), rest), ("call_2", expected.map(String::from)), "{command}");
        live(&place, "last", &[])
            .exits(1)
            .stdout_contains("Live tools differ at")
            .stdout_contains(expected[0])
            .stdout_contains("--workspace");
        live(&place, "last", &["--workspace", "../start", "--until", "call_3"]).exits(0);
        assert!(!place.root().join("start/out").exists());
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_recording_with_full_access_gets_no_network_home_store_or_key() {
    // Outside /tmp, which is replaced in any case.
    let elsewhere = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [home, store, other] =
        ["home", "store", "other"].map(|name| elsewhere.path().canonicalize().unwrap().join(name));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let commands = [
        format!("test -e {}/private", home.display()),
        format!("test -e {}/sessions", store.display()),
        format!("touch {}/written 2>/dev/null", other.display()),
        format!("(echo > /dev/tcp/127.0.0.1/{}) 2>/dev/null", listener.local_addr().unwrap().port()),
        "test -n \"$SOME_TOKEN\"".into(),
    ];
    for command in commands {
        let mut place = Place::new();
        [home.join("private"), other.join("public")].iter().for_each(|path| place.write(path, "x"));
        let env = [("HOME", home.to_str().unwrap()), ("ROLLBOOK_HOME", store.to_str().unwrap()), ("SOME_TOKEN", "x")];
        place.env.extend(env.map(|(name, value)| (name.into(), value.into())));
        place.play(&steps(&[&format!("run {command}")]), &["--sandbox", "danger-full-access", "Go."]).exits(0);
        let _ = std::fs::remove_file(other.join("written"));
        assert_eq!(difference(live(&place, "last", &["--json"]))[1..], ["exit_code", "0", "1"], "{command}");
        assert!(!other.join("written").exists());
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_patch_reaches_nothing_outside_the_copy() {
    let place = Place::new();
    place.write("../outside/file", "old\n");
    std::os::unix::fs::symlink(place.root().join("outside"), place.project().join("link")).unwrap();
    for path in ["../outside/file".into(), "link/file".into(), place.root().join("outside/file").display().to_string()]
    {
        place.play(&steps(&[&format!("patch\n  *** Update File: {path}\n  @@\n  -old\n  +new")]), &["Go."]).exits(0);
        assert_eq!(place.read("../outside/file").unwrap(), "new\n");
        place.write("../outside/file", "old\n");
        assert!(difference(live(&place, "last", &["--json"]))[3].contains("Cannot update"), "{path}");
        assert_eq!(place.read("../outside/file").unwrap(), "old\n");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn what_the_recorded_sandbox_refused_is_refused_again_and_its_stand_ins_are_no_files() {
    for mode in ["read-only", "workspace-write"] {
        let place = Place::new();
        place.play(&steps(&["run touch a 2>/dev/null; echo $?"]), &["--sandbox", mode, "Go."]).exits(0);
        assert_eq!(live(&place, "last", &["--json"]).exits(0).json()["files"], u8::from(mode == "workspace-write"));
        assert_eq!(place.trace().snapshots().count(), 1 + usize::from(mode == "workspace-write"));
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_process_is_typed_into_again_and_a_persons_edit_is_made_again() {
    let place = Place::new();
    let start =
        r#"call exec_command {"cmd": "read line; echo got $line | tee typed", "tty": true, "yield_time_ms": 250}"#;
    place.play(&steps(&[start]), &["Go."]).exits(0);
    let number = place.trace().session().calls.keys().next().unwrap().0;
    let typing = format!(r#"call write_stdin {{"session_id": {number}, "chars": "é\n", "yield_time_ms": 30000}}"#);
    place.play(&steps(&[start, &typing]), &["Go."]).exits(0);
    place.write("mine/note", "by a person\n");
    place.shell("rm typed").exits(0);
    place.play(&steps(&["run cat mine/note; ls"]), &["resume", "--last", "More."]).exits(0);
    let report = live(&place, "last", &["--json"]).exits(0).json();
    assert_eq!((&report["calls"], &report["files"]), (&json!(3), &json!(1)));
}

fn line(kind: &str, payload: Value) -> String {
    json!({"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload}).to_string() + "\n"
}

/// A Codex rollout from another machine, in which `wc -l` printed `lines`.
fn rollout(lines: u32) -> String {
    let output = |id: &str, code: u8, text: &str| {
        let output =
            format!("Chunk ID: 1a2b3c\nWall time: 0.1 seconds\nProcess exited with code {code}\nOutput:\n{text}");
        json!({"type": "function_call_output", "call_id": id, "output": output})
    };
    let command = |id: &str, cmd: &str| json!({"type": "function_call", "name": "exec_command", "call_id": id, "arguments": json!({"cmd": cmd}).to_string()});
    let patch = "*** Begin Patch\n*** Update File: /Volumes/work/app/list\n@@\n a\n+b\n*** End Patch";
    let items = [
        json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Add b."}]}),
        command("c1", "pwd"),
        output("c1", 0, "/Volumes/work/app\n"),
        json!({"type": "custom_tool_call", "name": "apply_patch", "call_id": "c2", "input": patch}),
        json!({"type": "custom_tool_call_output", "call_id": "c2", "output": "Success. Updated the following files:\nM list\n"}),
        command("c3", "wc -l < list"),
        output("c3", 0, &format!("{lines}\n")),
    ];
    let meta = line("session_meta", json!({"id": "r", "cwd": "/Volumes/work/app", "cli_version": "0.150.1"}));
    meta + &items.map(|item| line("response_item", item)).concat()
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_codex_rollout_runs_in_a_copy_of_the_given_folder() {
    let place = Place::new();
    place.write("list", "a\n");
    place.write("../rollout.jsonl", rollout(2));
    live(&place, "../rollout.jsonl", &["--workspace", "."])
        .exits(0)
        .stdout_contains("3 calls")
        .stdout_contains("were not compared");
    place.write("../rollout.jsonl", rollout(3));
    let found = difference(live(&place, "../rollout.jsonl", &["--workspace", ".", "--json"]));
    assert_eq!(found, ["c3", "output, line 1", r#""3""#, r#""2""#]);
    assert_eq!(place.read("list").unwrap(), "a\n");
    live(&place, "../rollout.jsonl", &["--workspace", "nowhere"]).exits(2).stderr_contains("cannot use nowhere");
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_patch_of_a_rollouts_code_cell_is_taken_from_its_program() {
    let place = Place::new();
    let patch = "*** Begin Patch\n*** Add File: made\n+é\n*** End Patch";
    for (argument, status) in [(json!(patch).to_string(), 0), (format!("`{patch}`"), 0), ("build()".into(), 2)] {
        let program = format!("await tools.apply_patch({argument})");
        let changes = json!({"/Volumes/work/app/made": {"type": "add"}});
        let cell = [
            ("response_item", json!({"type": "custom_tool_call", "name": "exec", "call_id": "c4", "input": program})),
            ("event_msg", json!({"type": "patch_apply_end", "call_id": "c5", "success": true, "changes": changes})),
            (
                "response_item",
                json!({"type": "custom_tool_call_output", "call_id": "c4", "output": "Script completed"}),
            ),
        ];
        place.write("list", "a\n");
        place.write("../rollout.jsonl", rollout(2) + &cell.map(|(kind, payload)| line(kind, payload)).concat());
        let said = if status == 0 { "4 calls and 2 changed files" } else { "c5 changed files with `apply_patch`" };
        live(&place, "../rollout.jsonl", &["--workspace", "."]).exits(status).either_stream_contains(said);
    }
}

#[test]
fn without_starting_files_nothing_runs() {
    let place = Place::new();
    place.write("../rollout.jsonl", rollout(2));
    live(&place, "../rollout.jsonl", &[])
        .exits(2)
        .stderr_contains("has no snapshots")
        .stderr_contains("--workspace DIR");
    place.play("say Hi.", &["Go."]).exits(0);
    live(&place, "last", &[]).exits(2).stderr_contains("no command or patch");

    let marker = place.root().join("ran");
    place.write("a", "x");
    place.play(&steps(&[&format!("run touch {}", marker.display())]), &["Go."]).exits(0);
    std::fs::remove_file(&marker).unwrap();
    place.run(&["export", "last", "-o", "../s.rollbook"]).exits(0);
    live(&place, "../s.rollbook", &[])
        .exits(2)
        .stderr_contains("without its workspace files")
        .stderr_contains("--workspace DIR");
    assert!(!marker.exists());
}

#[test]
#[ignore = "needs user namespaces, unshare and setpriv"]
fn without_namespaces_nothing_runs() {
    let place = Place::new();
    let marker = place.root().join("ran");
    place.play(&steps(&[&format!("run touch {}", marker.display())]), &["Go."]).exits(0);
    std::fs::remove_file(&marker).unwrap();
    place
        .run_without_namespaces(&["replay", "last", "--live-tools"])
        .exits(2)
        .stderr_contains("run only in Linux namespaces");
    assert!(!marker.exists());
}
