//! Writing Codex rollouts in which all that always differs between two runs is drawn afresh.

use std::fmt::Write;

use serde_json::{Value, json};

/// A rollout of one turn, as it is being written.
pub struct Rollout {
    rng: fastrand::Rng,
    text: String,
    ids: [String; 2],
    seconds: u32,
    lines: u64,
}

impl Rollout {
    /// Starts a session and its turn. `seed` decides its ids and times.
    pub fn new(seed: u64, model: &str, instructions: &str, prompt: &str) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let ids = [uuid(&mut rng), uuid(&mut rng)];
        let seconds = rng.u32(..40_000);
        let mut this = Self { rng, text: String::new(), ids: ids.clone(), seconds, lines: 0 };
        let [id, turn] = ids;
        let cwd = format!("/tmp/run-{:08x}", this.rng.u32(..));
        let meta = json!({"id": id, "cwd": cwd, "originator": "codex_exec", "cli_version": "0.177.3", "source": "exec",
            "model_provider": "mock", "base_instructions": {"text": "You are a coding agent."}});
        this.line("session_meta", meta);
        this.line("event_msg", json!({"type": "task_started", "turn_id": turn}));
        this.message("user", "input_text", &format!("# AGENTS.md instructions for {cwd}\n\n{instructions}"));
        this.line("turn_context", json!({"turn_id": turn, "cwd": cwd, "approval_policy": "never", "model": model}));
        this.message("user", "input_text", prompt);
        this
    }

    /// The model thinks and runs a command, which ends with `code` and `output`.
    pub fn step(&mut self, thought: &str, command: &str, code: i32, output: &str) {
        let call = format!("call_{:024x}", self.rng.u64(..));
        let secret = format!("{:032x}", self.rng.u128(..)).repeat(8);
        let summary = json!([{"type": "summary_text", "text": thought}]);
        self.item(json!({"type": "reasoning", "summary": summary, "encrypted_content": secret}));
        let arguments = json!({"cmd": command}).to_string();
        self.item(json!({"type": "function_call", "name": "exec_command", "arguments": arguments, "call_id": call}));
        self.usage();
        let ran = json!({"type": "CommandExecution", "id": call, "command": ["/bin/bash", "-c", command],
            "status": "completed", "aggregated_output": output, "exit_code": code});
        self.line("event_msg", json!({"type": "item_completed", "turn_id": self.ids[1], "item": ran}));
        let chunk = self.rng.u32(..1 << 24);
        let time = self.rng.f32() * 20.0;
        let tokens = output.len() / 4;
        let told = format!(
            "Chunk ID: {chunk:06x}\nWall time: {time:.4} seconds\nProcess exited with code {code}\n\
             Original token count: {tokens}\nOutput:\n{output}"
        );
        self.item(json!({"type": "function_call_output", "call_id": call, "output": told}));
    }

    /// The model answers, and the turn completes. Returns the file's text.
    pub fn answer(mut self, text: &str) -> String {
        self.message("assistant", "output_text", text);
        self.usage();
        self.line("event_msg", json!({"type": "task_complete", "turn_id": self.ids[1]}));
        self.text
    }

    fn usage(&mut self) {
        let usage = json!({"input_tokens": self.text.len() / 4, "cached_input_tokens": 0, "output_tokens": 30});
        let id = format!("resp_{:032x}", self.rng.u128(..));
        self.line("token_usage_record", json!({"turn_id": self.ids[1], "response_id": id, "usage": usage}));
    }

    fn message(&mut self, role: &str, part: &str, text: &str) {
        self.item(json!({"type": "message", "role": role, "content": [{"type": part, "text": text}]}));
    }

    fn item(&mut self, mut item: Value) {
        let prefix = match item["type"].as_str() {
            Some("reasoning") => "rs",
            Some("function_call") => "fc",
            Some("function_call_output") => "fco",
            _ => "msg",
        };
        item["id"] = format!("{prefix}_{}", uuid(&mut self.rng)).into();
        item["internal_chat_message_metadata_passthrough"] = json!({"turn_id": self.ids[1]});
        self.line("response_item", item);
    }

    fn line(&mut self, kind: &str, payload: Value) {
        self.seconds += self.rng.u32(..2);
        let hours = self.seconds / 3600;
        let minutes = self.seconds / 60 % 60;
        let seconds = self.seconds % 60;
        let _ = writeln!(
            self.text,
            r#"{{"timestamp":"2026-12-25T{hours:02}:{minutes:02}:{seconds:02}.000Z","ordinal":{},"type":"{kind}","payload":{payload}}}"#,
            self.lines
        );
        self.lines += 1;
    }
}

fn uuid(rng: &mut fastrand::Rng) -> String {
    format!("{:08x}-{:04x}-7000-8000-{:012x}", rng.u32(..), rng.u16(..), rng.u64(..1 << 48))
}
