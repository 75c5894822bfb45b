//! Files, outputs and messages that are larger than their limits, and larger than the cap on memory.

use std::io::Write;
use std::process::Stdio;

use rollbook_tests::http;

use super::{MIB, rollout, survived, told, write_with_hole};
use crate::support::Place;

const HUGE: usize = 4096 * MIB;

/// A config.toml that chooses the server at `port`, and tries each request once.
pub(super) fn provider(port: u16, wire: &str) -> String {
    format!(
        "model = 'm'\nmodel_provider = 'local'\nstream_max_retries = 0\nrequest_max_retries = 0\n\
         [model_providers.local]\nbase_url = 'http://127.0.0.1:{port}/v1'\nwire_api = '{wire}'\n"
    )
}

#[test]
fn a_huge_file_of_settings_rules_or_patterns_is_refused_by_name() {
    let place = Place::capped(384);
    place.write("s.jsonl", rollout());
    place.write("script", "say Hi.");
    write_with_hole(&place, "huge", b"# ", HUGE, b"\n");
    write_with_hole(&place, "../home/huge.config.toml", b"# ", HUGE, b"\n");
    for command in [
        "config --profile huge",
        "run --script huge Go.",
        "run --script script --output-schema huge Go.",
        "check s.jsonl --rules huge",
        "diff s.jsonl s.jsonl --normalisers huge",
        "diff --batch . . --labels huge",
        "export s.jsonl -o out --redact-patterns huge",
    ] {
        let ran = survived(command, place.run(&Vec::from_iter(command.split(' '))));
        ran.exits(2).stderr_contains("huge").stderr_contains("larger than 64 MiB");
    }
    write_with_hole(&place, "huge.png", b"\x89PNG", HUGE, b"");
    place.run(&["run", "--script", "script", "-i", "huge.png", "Go."]).exits(2).stderr_contains("larger than 20 MiB");
}

#[test]
fn huge_files_in_the_working_folder_stop_no_run() {
    let place = Place::capped(384);
    for (name, head) in [
        ("AGENTS.md", "Be brief.\n"),
        ("../home/AGENTS.md", "Be kind.\n"),
        (".agents/skills/big/SKILL.md", "---\nname: big\ndescription: A large skill.\n---\n"),
        (".gitignore", "target\n"),
        ("data.bin", "first\n"),
        ("photo.png", "GIF89a"),
    ] {
        // What is read of instructions must be text.
        write_with_hole(&place, name, (head.to_owned() + &"more\n".repeat(30_000)).as_bytes(), HUGE, b"\n");
    }
    let script = "call view_image {\"path\": \"photo.png\"}\npatch *** Update File: data.bin\n  @@\n  -first\n  +second\n\
                  run echo x >> data.bin\n---\nsay Done.";
    survived("run", place.play(script, &["Go."])).exits(0);
    told(&place)
        .stdout_contains("Be brief.")
        .stdout_contains("Be kind.")
        .stdout_contains("A large skill.")
        .stdout_contains("larger than 20 MiB")
        .stdout_contains("larger than 256 MiB");
    place.run(&["why", "last", "data.bin"]).exits(0).stdout_contains("echo x");
    assert!(place.trace().intact_bytes() < MIB as u64);
}

#[test]
fn a_command_or_a_hook_that_prints_without_end_is_cut() {
    let place = Place::capped(256);
    place.configure("[[hooks.PreToolUse]]\nmatcher = 'update_plan'\ncommand = 'yes'");
    let flood = r#"call exec_command {"cmd": "head -c 300000000 /dev/zero; echo end", "yield_time_ms": 300000}"#;
    let script = format!("{flood}\ncall update_plan {{\"plan\": []}}\n---\nsay Done.");
    survived("run", place.play(&script, &["--json", "Go."])).exits(0);
    told(&place).stdout_contains("4 MiB");
    let trace = place.trace();
    let result = trace.session().calls.values().next().unwrap().result.as_ref().unwrap();
    assert!(result.output.len() <= MIB as u64 && result.dropped_bytes > 256 * MIB as u64, "{result:?}");
}

#[test]
fn a_cell_meets_its_own_limits_before_those_of_the_process() {
    let place = Place::capped(384);
    place.configure("features.code_mode = true");
    let cases = [
        ("const all = []; for (;;) all.push(new ArrayBuffer(1e6))", "out of memory"),
        ("const deeper = () => deeper() + 1; deeper()", "call stack"),
        ("JSON.parse('['.repeat(1e6))", "stack"),
        ("let a = []; for (let i = 0; i < 1e5; i++) a = [a]; text(JSON.stringify(a))", "stack"),
        ("for (;;) text('x'.repeat(1e5))", "may print at most"),
        ("store('key', 'x'.repeat(2e6))", "at most"),
        ("await Promise.race(Array.from({length: 1001}, () => tools.update_plan({plan: []})))", "at most"),
    ];
    for (source, error) in cases {
        let script = format!("cell // @exec: {{\"yield_time_ms\": 300000}}\n  {source}\n---\nsay Done.");
        survived(source, place.play(&script, &["Go."])).exits(0);
        let context = told(&place).json();
        let output = context["input"].as_array().unwrap().last().unwrap()["output"].to_string();
        assert!(output.contains("Script failed") && output.contains(error), "{source}: {output:.300}");
    }
}

#[test]
fn a_message_that_is_too_large_gets_an_error_and_the_app_server_goes_on() {
    let place = Place::capped(384);
    let mut child = place.command(&["app-server"]).stdin(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let block = vec![b' '; MIB];
    (0..400).for_each(|_| input.write_all(&block).unwrap());
    let hello = r#"{"id":77,"method":"initialize","params":{"clientInfo":{"name":"t","version":"1"}}}"#;
    writeln!(input, "\n{hello}").unwrap();
    drop(input);
    survived("app-server", child.wait_with_output().unwrap().into())
        .exits(0)
        .stdout_contains("128 MiB")
        .stdout_contains(r#""id":77"#);
}

#[test]
#[ignore = "needs 2 GiB of memory"]
fn a_line_that_is_too_long_is_skipped_and_such_a_document_is_refused() {
    let place = Place::capped(1280);
    let text = rollout();
    let (head, tail) = text.split_at(text.find('\n').unwrap() + 1);
    write_with_hole(&place, "r.jsonl", head.as_bytes(), 1300 * MIB, format!("\n{tail}").as_bytes());
    survived("show", place.run(&["show", "r.jsonl"]))
        .exits(0)
        .stderr_contains("r.jsonl:2: the line has")
        .stdout_contains("Done.");
    write_with_hole(&place, "t.json", br#"{"schema_version":"ATIF-v1.7","agent":{"name":"a"},"steps":["#, HUGE, b"]}");
    survived("check", place.run(&["check", "t.json"])).exits(2).stderr_contains("t.json").stderr_contains("more than");
}

#[test]
#[ignore = "needs 2 GiB of memory"]
fn a_response_without_end_fails_its_turn() {
    let place = Place::capped(1280);
    let port = http::listen(|_, connection| {
        let connection = connection.start_stream().write_chunk(b"data: ");
        let block = vec![b'a'; MIB];
        (0..2048).for_each(|_| _ = connection.write_chunk(&block));
    });
    place.configure(&provider(port, "responses"));
    survived("run", place.run(&["run", "Go."])).exits(1).stderr_contains("went on past 256 MiB");
}

#[test]
fn an_mcp_server_that_sends_too_much_fails_its_call() {
    let place = Place::capped(384);
    let program = env!("CARGO_BIN_EXE_mcp-test-server");
    place.configure(&format!(
        "[mcp_servers.s]\ncommand = {program:?}\nargs = ['tool=flood']\nstartup_timeout_sec = 120"
    ));
    survived("run", place.play("call mcp__s__flood {}\n---\nsay Done.", &["Go."])).exits(0);
    told(&place).stdout_contains("larger than 16 MiB");
}

#[test]
fn a_page_leaves_out_the_middle_of_a_long_text() {
    let place = Place::capped(384);
    let prompt = "word ".repeat(MIB / 2);
    place.write(
        "s.jsonl",
        format!("{{\"type\":\"session_started\",\"agent\":\"a\"}}\n{{\"type\":\"user\",\"text\":\"{prompt}\"}}\n"),
    );
    survived("view", place.run(&["view", "s.jsonl", "-o", "page.html"]))
        .exits(0)
        .stderr_contains("leaves out the middle");
}
