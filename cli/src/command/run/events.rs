//! `run --json`: the events of `codex exec --json`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rollbook_runtime::{CallInfo, PlanStep, Progress, StepStatus, TurnResult};
use rollbook_trace::event::Outcome;
use serde_json::{Map, Value, json};

use super::Reporter;
use crate::App;
use crate::command::call_item::{self, CallItem, declined_as_failed};

/// The tools whose calls are `collab_tool_call` items, each with the name that Codex's events give it.
const COLLAB_TOOLS: [(&str, &str); 4] = [
    ("spawn_agent", "spawn_agent"),
    ("send_input", "send_input"),
    ("wait_agent", "wait"),
    ("close_agent", "close_agent"),
];

pub(super) struct JsonReporter {
    cwd: PathBuf,
    session: String,
    item_count: u64,
    /// The item id of each call that has started and not ended.
    open: HashMap<String, String>,
    /// The plan is one item, which completes with the turn.
    plan: Option<Value>,
}

impl JsonReporter {
    pub(super) fn new(cwd: &Path) -> Self {
        Self { cwd: cwd.to_owned(), session: String::new(), item_count: 0, open: HashMap::new(), plan: None }
    }

    fn new_id(&mut self) -> String {
        self.item_count += 1;
        format!("item_{}", self.item_count - 1)
    }

    /// The event for an item that is complete as soon as it appears.
    fn text_event(&mut self, kind: &str, field: &str, text: String) -> Value {
        json!({"type": "item.completed", "item": {"id": self.new_id(), "type": kind, field: text}})
    }

    /// The item for a call, if it is of a kind that has one.
    fn item(&self, call: &CallInfo, status: &str, output: &str, exit_code: Option<i32>) -> Option<Value> {
        Some(match CallItem::of(call) {
            CallItem::Mcp { .. } => mcp_item(call, declined_as_failed(status), output),
            CallItem::Command(command) => json!({
                "type": "command_execution", "command": command, "aggregated_output": output,
                "exit_code": exit_code, "status": status,
            }),
            CallItem::Other if !call.files.is_empty() => {
                let files = call.files.iter().map(|(path, kind)| (self.cwd.join(path), kind));
                let changes = files.map(|(path, kind)| json!({"path": path.to_string_lossy(), "kind": kind}));
                json!({"type": "file_change", "changes": Vec::from_iter(changes), "status": declined_as_failed(status)})
            }
            CallItem::Other => {
                let (_, tool) = COLLAB_TOOLS.iter().find(|(name, _)| *name == call.tool)?;
                collab_item(&self.session, tool, &call.input, declined_as_failed(status), output)
            }
        })
    }
}

/// Where Codex has the thread ids of sub-agents, this item has the names that the model uses for them.
fn collab_item(session: &str, tool: &str, input: &str, status: &str, output: &str) -> Value {
    let [input, output] = [input, output].map(|text| serde_json::from_str::<Value>(text).unwrap_or_default());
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
        "type": "collab_tool_call", "tool": tool, "prompt": input["message"], "sender_thread_id": session,
        "receiver_thread_ids": Vec::from_iter(states.keys()), "agents_states": Map::from_iter(known.map(state)),
        "status": status,
    })
}

/// A result that the server marks as an error is still a result. `error` is for a call that got none.
fn mcp_item(call: &CallInfo, status: &str, output: &str) -> Value {
    let arguments = match call.input.trim() {
        "" => json!({}),
        input => call_item::arguments(input),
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

impl Reporter for JsonReporter {
    fn started(&mut self, app: &mut App, id: &str) {
        self.session = id.to_owned();
        app.out.json(&json!({"type": "thread.started", "thread_id": id}));
        app.out.flush();
    }

    fn progress(&mut self, app: &mut App, progress: Progress) {
        let event = match progress {
            Progress::Started => json!({"type": "turn.started"}),
            Progress::Message(text) => self.text_event("agent_message", "text", text),
            Progress::Reasoning(text) => self.text_event("reasoning", "text", text),
            Progress::Warning { id, message, .. } => {
                let mut event = self.text_event("error", "message", message);
                event["item"]["event_id"] = json!(id);
                event
            }
            // As in Codex, a sub-agent's work is not among the events. Only its warnings are passed on.
            Progress::Child { name, mut progress, .. } => {
                if let Progress::Warning { message, .. } = &mut *progress {
                    *message = format!("[{name}] {message}");
                    self.progress(app, *progress);
                }
                return;
            }
            Progress::Retrying { attempt, delay_ms, error, .. } => {
                let wait = if delay_ms < 1000 { String::new() } else { format!("; waiting {} s", delay_ms / 1000) };
                json!({"type": "error", "message": format!("Reconnecting... {attempt} ({}){wait}", error.message)})
            }
            Progress::CallStarted(call) => {
                let Some(mut item) = self.item(&call, "in_progress", "", None) else { return };
                let id = self.new_id();
                item["id"] = json!(id);
                self.open.insert(call.call_id, id);
                json!({"type": "item.started", "item": item})
            }
            Progress::CallEnded { call, status, output, exit_code, .. } => {
                let Some(mut item) = self.item(&call, call_item::status(status), &output, exit_code) else { return };
                item["id"] = json!(self.open.remove(&call.call_id).unwrap_or_else(|| self.new_id()));
                json!({"type": "item.completed", "item": item})
            }
            Progress::Plan(steps) => {
                let item = |it: &PlanStep| json!({"text": it.step, "completed": it.status == StepStatus::Completed});
                let items: Vec<_> = steps.iter().map(item).collect();
                let (kind, id) = match &self.plan {
                    Some(plan) => ("item.updated", plan["id"].clone()),
                    None => ("item.started", json!(self.new_id())),
                };
                json!({"type": kind, "item": self.plan.insert(json!({"id": id, "type": "todo_list", "items": items}))})
            }
            _ => return,
        };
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
