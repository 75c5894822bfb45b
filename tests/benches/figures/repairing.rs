//! What `repair` costs beside `check`, on one long session of each agent that it mends.
//!
//! A session has 500 MB of steps with outputs of 4 KB, and one result twice. The benchmark fails if `repair` takes over
//! three times as long as `check`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};

use crate::support::{ROLLBOOK, command_in, median, timed};

const BYTES: usize = 500_000_000;
const FAULTY_STEP: usize = 1000;
const MAX_RATIO: f64 = 3.0;
const ROUNDS: usize = 3;
const TIME: &str = "2026-01-01T00:00:00.000Z";
const SESSION: &str = "0a1b2c3d-0000-4000-8000-000000000000";

#[derive(Clone, Copy)]
enum Part<'a> {
    Prompt,
    Call { id: &'a str },
    Result { id: &'a str, output: &'a str },
}

/// The line for a part, given the line's number from 0.
type Line = fn(usize, Part<'_>) -> String;

pub(crate) fn run() -> ExitCode {
    println!("{:14}{:>10}{:>11}{:>8}", "", "check, s", "repair, s", "ratio");
    let agents: [(&str, Line); 3] = [("claude-code", claude_code), ("codex", codex), ("pi", pi)];
    let ratios = agents.map(|(agent, line)| {
        let folder = tempfile::tempdir().expect("a folder");
        write_session(&folder.path().join("session.jsonl"), line);
        let rounds: Vec<_> = (0..ROUNDS).map(|_| check_and_repair(folder.path())).collect();
        let [check, repair] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at]).collect()));
        println!("{agent:14}{check:10.2}{repair:11.2}{:7.2}x", repair / check);
        repair / check
    });
    if ratios.iter().all(|ratio| *ratio <= MAX_RATIO) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn check_and_repair(folder: &Path) -> [f64; 2] {
    let run = |command, statuses| {
        let mut rollbook = command_in(folder, ROLLBOOK);
        rollbook.env_clear().env("HOME", folder).args([command, "--json", "session.jsonl"]);
        timed(&mut rollbook, statuses)
    };
    let (check, _) = run("check", &[0, 1]);
    let (repair, output) = run("repair", &[0]);
    let printed: Value = serde_json::from_slice(&output.stdout).expect("JSON");
    fs::remove_file(printed["path"].as_str().expect("a repaired copy")).expect("a file");
    [check, repair].map(|time| time.as_secs_f64())
}

fn write_session(path: &Path, line: Line) {
    let mut file = BufWriter::new(File::create(path).expect("a file"));
    let mut lines = 0;
    let mut add = |part: Part<'_>| {
        let text = line(lines, part);
        lines += 1;
        writeln!(file, "{text}").expect("room for the session");
        text.len()
    };
    let mut bytes = add(Part::Prompt);
    for step in 0.. {
        let id = &format!("call_{step:024}");
        let output = &format!("value_{step:06} = load(\"part\", 518244)\n").repeat(114);
        bytes += add(Part::Call { id }) + add(Part::Result { id, output });
        if step == FAULTY_STEP {
            add(Part::Result { id, output });
        }
        if bytes >= BYTES {
            break;
        }
    }
    file.into_inner().expect("room for the session").sync_all().expect("a disk");
}

fn claude_code(number: usize, part: Part<'_>) -> String {
    let message = match part {
        Part::Prompt => json!({"role": "user", "content": "Read every file."}),
        Part::Call { id } => json!({
            "role": "assistant", "id": format!("msg_{id}"), "model": "claude-sonnet-4-5", "stop_reason": "tool_use",
            "content": [{"type": "tool_use", "id": id, "name": "Bash", "input": {"command": format!("cat {id}")}}],
            "usage": {"input_tokens": 10, "output_tokens": 20},
        }),
        Part::Result { id, output } => {
            json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": output}]})
        }
    };
    let uuid = |number: usize| format!("{number:08x}-0000-4000-8000-000000000000");
    let line = json!({
        "parentUuid": number.checked_sub(1).map(uuid), "uuid": uuid(number), "type": message["role"],
        "message": message, "isSidechain": false, "sessionId": SESSION, "cwd": "/project", "version": "2.1.328",
        "gitBranch": "main", "userType": "external", "timestamp": TIME,
    });
    line.to_string()
}

fn codex(_: usize, part: Part<'_>) -> String {
    let line = |kind: &str, payload: Value| json!({"timestamp": TIME, "type": kind, "payload": payload}).to_string();
    let item = |payload| line("response_item", payload);
    match part {
        Part::Prompt => [
            line("session_meta", json!({"id": SESSION, "cwd": "/project", "cli_version": "0.177.3"})),
            line("event_msg", json!({"type": "task_started", "turn_id": "only"})),
            item(json!({"type": "message", "role": "user", "content": "Read every file."})),
        ]
        .join("\n"),
        Part::Call { id } => {
            let arguments = json!({"cmd": format!("cat {id}")}).to_string();
            item(json!({"type": "function_call", "name": "exec_command", "call_id": id, "arguments": arguments}))
        }
        Part::Result { id, output } => item(json!({"type": "function_call_output", "call_id": id, "output": output})),
    }
}

fn pi(number: usize, part: Part<'_>) -> String {
    let message = match part {
        Part::Prompt => json!({"role": "user", "content": "Read every file."}),
        Part::Call { id } => json!({
            "role": "assistant", "api": "anthropic-messages", "provider": "anthropic", "model": "claude-sonnet-4-5",
            "content": [{"type": "toolCall", "id": id, "name": "bash", "arguments": {"command": format!("cat {id}")}}],
            "stopReason": "toolUse", "usage": {"input": 10, "output": 20},
        }),
        Part::Result { id, output } => json!({
            "role": "toolResult", "toolCallId": id, "toolName": "bash", "content": [{"type": "text", "text": output}],
        }),
    };
    let id = |number: usize| format!("{number:08x}");
    let entry = json!({
        "type": "message", "id": id(number), "parentId": number.checked_sub(1).map(id), "timestamp": TIME,
        "message": message,
    });
    let header = json!({"type": "session", "version": 3, "id": SESSION, "timestamp": TIME, "cwd": "/project"});
    if number == 0 { format!("{header}\n{entry}") } else { entry.to_string() }
}
