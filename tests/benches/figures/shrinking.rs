//! How fast a large rollout shrinks.
//!
//! It fails unless each rollout, of 100 MB with one fault, shrinks to under 10 kB within a minute. `SHRINK_MB` sets
//! another size.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};

use crate::support::{ROLLBOOK, command_in, size, timed};

const MAX_BYTES: u64 = 10_000;
const MAX_SECONDS: f64 = 60.0;
const OUTPUT_BYTES: u64 = 4096;

pub(crate) fn run() -> ExitCode {
    let megabytes: u64 = std::env::var("SHRINK_MB").map_or(100, |size| size.parse().expect("SHRINK_MB is a number"));
    let by_rule = ["--rule", "result-has-call"].as_slice();
    let cases = [
        ("many turns", 10, by_rule),
        ("one turn", u64::MAX, by_rule),
        ("anonymized", 10, &["--rule", "result-has-call", "--anonymize"]),
        ("by a command", 10, &["--command", "! grep -q call_lost"]),
    ];
    println!("{:14}{:>8}{:>9}{:>8}{:>10}{:>10}", "", "MB", "seconds", "trials", "bytes", "x check");
    let mut holds = true;
    for (name, calls_a_turn, test) in cases {
        let folder = tempfile::tempdir().expect("a folder");
        let rollbook = || command_in(folder.path(), ROLLBOOK);
        let folder = folder.path();
        write_rollout(&folder.join("in.jsonl"), megabytes * 1_000_000 / OUTPUT_BYTES, calls_a_turn);
        let (reading, _) = timed(rollbook().args(["check", "in.jsonl"]), &[1]);
        let (elapsed, output) =
            timed(rollbook().args(["shrink", "in.jsonl", "-o", "out.jsonl", "--json"]).args(test), &[0]);
        let report: Value = serde_json::from_slice(&output.stdout).expect("a report");
        let (_, checked) = timed(rollbook().args(["check", "out.jsonl"]), &[1]);
        let seconds = elapsed.as_secs_f64();
        let left = size(&folder.join("out.jsonl"));
        let before = size(&folder.join("in.jsonl")) as f64 / 1e6;
        let ratio = seconds / reading.as_secs_f64();
        println!("{name:14}{before:8.0}{seconds:9.1}{:>8}{left:10}{ratio:9.1}x", report["trials"].to_string());
        holds &= left < MAX_BYTES && seconds <= MAX_SECONDS;
        holds &= String::from_utf8_lossy(&checked.stdout).contains("result-has-call");
    }
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Healthy calls with distinct outputs and, two thirds in, one result that has no call.
fn write_rollout(path: &Path, calls: u64, calls_a_turn: u64) {
    let mut out = BufWriter::new(File::create(path).expect("a file"));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut line = |kind: &str, payload: Value| {
        let line = json!({"timestamp": "2026-03-02T09:00:00.000Z", "type": kind, "payload": payload});
        writeln!(out, "{line}").expect("room for the file");
    };
    line("session_meta", json!({"id": "long", "cwd": "/work", "cli_version": "0.150.1"}));
    for call in 0..calls {
        let turn = format!("turn-{}", call / calls_a_turn);
        let id = format!("call_{call}");
        if call % calls_a_turn == 0 {
            line("event_msg", json!({"type": "task_started", "turn_id": turn}));
            let content = json!([{"type": "input_text", "text": "Read the next modules."}]);
            line("response_item", json!({"type": "message", "role": "user", "content": content}));
        }
        let arguments = json!({"cmd": format!("cat module{call}")}).to_string();
        line(
            "response_item",
            json!({"type": "function_call", "name": "exec_command", "arguments": arguments, "call_id": id}),
        );
        let output: String = (0..OUTPUT_BYTES).map(|at| if at % 8 == 7 { ' ' } else { rng.lowercase() }).collect();
        for id in [id.as_str()].into_iter().chain((call == calls * 2 / 3).then_some("call_lost")) {
            line("response_item", json!({"type": "function_call_output", "call_id": id, "output": output}));
        }
        let usage = |input| json!({"input_tokens": input, "output_tokens": 1});
        let info = json!({"total_token_usage": usage(call * 1000 + 1000), "last_token_usage": usage(1000)});
        line("event_msg", json!({"type": "token_count", "info": info}));
        if (call + 1) % calls_a_turn == 0 || call + 1 == calls {
            line("event_msg", json!({"type": "task_complete", "turn_id": turn}));
        }
    }
    out.flush().expect("room for the file");
}
