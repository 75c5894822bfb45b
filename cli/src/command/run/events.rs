//! `run --json`: the events of `codex exec --json`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rollbook_runtime::{CallInfo, Progress, StepStatus, TurnResult};
use rollbook_trace::event::{CallStatus, Outcome};
use serde_json::{Map, Value, json};

use super::Display;
use crate::App;

pub(super) struct Events {
    cwd: PathBuf,
    session: String,
    items: u64,
    /// The item of each call that has started.
    open: HashMap<String, String>,
    /// The plan is one item, which completes with the turn.
    plan: Option<Value>,
}

impl Events {
    pub(super) fn new(cwd: &Path) -> Self {
        Self { cwd: cwd.to_owned(), session: String::new(), items: 0, open: HashMap::new(), plan: None }
    }

    fn new_id(&mut self) -> String {
        self.items += 1;
        format!("item_{}", self.items - 1)
    }

    fn whole(&mut self, kind: &str, field: &str, text: String) -> Value {
        json!({"type": "item.completed", "item": {"id": self.new_id(), "type": kind, field: text}})
    }
}

/// The item for a call, if it is of a kind that has one.
fn item(cwd: &Path, call: &CallInfo, status: &str, output: &str, exit_code: Option<i32>) -> Option<Value> {
    match (call.tool.as_str(), &call.command) {
        _ if call.server.is_some() => Some(mcp_item(call, &status.replace("declined", "failed"), output)),
        ("exec_command", Some(command)) => Some(json!({
            "type": "command_execution", "command": command, "aggregated_output": output,
            "exit_code": exit_code, "status": status,
        })),
        ("apply_patch", _) if !call.files.is_empty() => {
            let changes: Vec<_> = call
                .files
                .iter()
                .map(|(path, kind)| json!({"path": cwd.join(path).to_string_lossy(), "kind": kind}))
                .collect();
            Some(json!({"type": "file_change", "changes": changes, "status": status.replace("declined", "failed")}))
        }
        ("spawn_agent" | "send_input" | "wait_agent" | "close_agent", _) => Some(collab_item(call, status, output)),
        _ => None,
    }
}

/// Sub-agents are named here as the model names them.
fn collab_item(call: &CallInfo, status: &str, output: &str) -> Value {
    let [input, output] = [&call.input, output].map(|text| serde_json::from_str::<Value>(text).unwrap_or_default());
    let named = output["agent_id"].as_str().or(input["target"].as_str());
    let states = match named {
        Some(name) => Map::from_iter([(name.to_owned(), output.get("status").cloned().unwrap_or(json!("running")))]),
        None => output["status"].as_object().cloned().unwrap_or_default(),
    };
    let state = |(name, state): (&String, &Value)| match state.as_object().and_then(|state| state.iter().next()) {
        Some((word, message)) => (name.clone(), json!({"status": word, "message": message})),
        None => (name.clone(), json!({"status": state, "message": null})),
    };
    let known = states.iter().filter(|_| status == "completed");
    json!({
        "type": "collab_tool_call", "tool": call.tool.replace("wait_agent", "wait"), "prompt": input["message"],
        "receiver_thread_ids": Vec::from_iter(states.keys()), "agents_states": Map::from_iter(known.map(state)),
        "status": status.replace("declined", "failed"),
    })
}

/// A result that the server marks as an error is still a result. `error` is for a call that got none.
fn mcp_item(call: &CallInfo, status: &str, output: &str) -> Value {
    let arguments = match call.input.trim() {
        "" => json!({}),
        input => serde_json::from_str(input).unwrap_or_else(|_| json!(input)),
    };
    let result = call.mcp_result.as_ref().map(|given| {
        let mut result = json!({"content": given["content"], "structured_content": given["structuredContent"]});
        if let Some(meta) = given.get("_meta") {
            result["_meta"] = meta.clone();
        }
        result
    });
    let message = if output.is_empty() { "aborted by user" } else { output };
    let error = (result.is_none() && status == "failed").then(|| json!({"message": message}));
    json!({
        "type": "mcp_tool_call", "server": call.server, "tool": call.tool, "arguments": arguments,
        "result": result, "error": error, "status": status,
    })
}

impl Display for Events {
    fn started(&mut self, app: &mut App, id: &str) {
        self.session = id.to_owned();
        app.out.json(&json!({"type": "thread.started", "thread_id": id}));
        app.out.flush();
    }

    fn progress(&mut self, app: &mut App, progress: Progress) {
        let mut event = match progress {
            Progress::Started => json!({"type": "turn.started"}),
            Progress::Message(text) => self.whole("agent_message", "text", text),
            Progress::Reasoning(text) => self.whole("reasoning", "text", text),
            Progress::Warning { id, message, .. } => {
                let mut event = self.whole("error", "message", message);
                event["item"]["event_id"] = json!(id);
                event
            }
            // As in Codex, a sub-agent's work is not among the events. Its warnings are for the user all the same.
            Progress::Child { name, mut progress, .. } => {
                if let Progress::Warning { message, .. } = &mut *progress {
                    *message = format!("[{name}] {message}");
                    self.progress(app, *progress);
                }
                return;
            }
            Progress::Retrying { attempt, error, .. } => {
                json!({"type": "error", "message": format!("Reconnecting... {attempt} ({})", error.message)})
            }
            Progress::CallStarted(call) => {
                let Some(mut item) = item(&self.cwd, &call, "in_progress", "", None) else { return };
                let id = self.new_id();
                item["id"] = json!(id);
                self.open.insert(call.call_id, id);
                json!({"type": "item.started", "item": item})
            }
            Progress::CallEnded { call, status, output, exit_code, .. } => {
                let status = match status {
                    CallStatus::Succeeded => "completed",
                    CallStatus::Denied => "declined",
                    _ => "failed",
                };
                let Some(mut item) = item(&self.cwd, &call, status, &output, exit_code) else { return };
                item["id"] = json!(self.open.remove(&call.call_id).unwrap_or_else(|| self.new_id()));
                json!({"type": "item.completed", "item": item})
            }
            Progress::Plan(steps) => {
                let items: Vec<_> = steps
                    .iter()
                    .map(|step| json!({"text": step.step, "completed": step.status == StepStatus::Completed}))
                    .collect();
                let (kind, id) = match &self.plan {
                    Some(plan) => ("item.updated", plan["id"].clone()),
                    None => ("item.started", json!(self.new_id())),
                };
                json!({"type": kind, "item": self.plan.insert(json!({"id": id, "type": "todo_list", "items": items}))})
            }
            _ => return,
        };
        if event["item"]["type"] == "collab_tool_call" {
            event["item"]["sender_thread_id"] = json!(self.session);
        }
        app.out.json(&event);
    }

    fn ended(&mut self, app: &mut App, result: &TurnResult) {
        if let Some(plan) = self.plan.take() {
            app.out.json(&json!({"type": "item.completed", "item": plan}));
        }
        match (result.outcome, &result.error, result.total_usage) {
            (Outcome::Completed, _, usage) => app.out.json(&json!({"type": "turn.completed", "usage": {
                "input_tokens": usage.input, "cached_input_tokens": usage.cached_input,
                "cache_write_input_tokens": usage.cache_write_input,
                "output_tokens": usage.output, "reasoning_output_tokens": usage.reasoning_output,
            }})),
            (_, Some(error), _) => {
                app.out.json(&json!({"type": "error", "message": error.message}));
                app.out.json(&json!({"type": "turn.failed", "error": {"message": error.message}}));
            }
            _ => {}
        }
    }
}
