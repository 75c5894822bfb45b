//! A builder of Codex trace bundles.

use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::rollout::{Folder, Read, exited, message, usage};

/// A bundle of the thread `a` in the making. Each event is stamped one second after the one before it.
#[derive(Clone)]
#[must_use]
pub(crate) struct Traced {
    schema: u32,
    name: String,
    pub(crate) events: Vec<Value>,
    pub(crate) bodies: Vec<Value>,
    second: i64,
    thread: String,
    turn: String,
    /// What the next request will hold.
    pub(crate) history: Vec<Value>,
    pub(crate) tools: Value,
}

impl Traced {
    /// One of each schema.
    pub(crate) fn both() -> [Self; 2] {
        [Self::new(1), Self::new(3)]
    }

    pub(crate) fn new(schema: u32) -> Self {
        let tools = json!([{"name": "exec_command"}]);
        Self {
            schema,
            name: "z".into(),
            events: Default::default(),
            bodies: Default::default(),
            second: 0,
            thread: "a".into(),
            turn: Default::default(),
            history: Default::default(),
            tools,
        }
        .open()
    }

    fn open(self) -> Self {
        let started = json!({"trace_id": self.name, "root_thread_id": "a"});
        let metadata = json!({"cwd": "/shop", "model": "small"});
        self.event("rollout_started", started).carrying("thread_started", json!({}), "metadata_payload", metadata)
    }

    /// The bundle of a later process. Its folder's name sorts before this one's.
    pub(crate) fn resumed(&self) -> Self {
        Self { name: "y".into(), events: Vec::new(), bodies: Vec::new(), ..self.clone() }.open()
    }

    /// The events from here on are those of a new sub-agent.
    pub(crate) fn child(self, id: &str) -> Self {
        let spawn = json!({"session_source": {"subagent": {"thread_spawn": {"parent_thread_id": self.thread}}}});
        let child = Self { thread: id.into(), history: Vec::new(), ..self };
        child.carrying("thread_started", json!({}), "metadata_payload", spawn)
    }

    pub(crate) fn event(mut self, kind: &str, mut fields: Value) -> Self {
        fields["type"] = kind.into();
        self.events.push(json!({
            "schema_version": self.schema, "seq": self.events.len() + 1, "rollout_id": "a", "payload": fields,
            "wall_time_unix_ms": (1_800_000_000 + self.second) * 1000, "thread_id": self.thread, "codex_turn_id": self.turn,
        }));
        Self { second: self.second + 1, ..self }
    }

    /// Stores a body, and gives the reference to it. Every four bodies have a shard of their own.
    pub(crate) fn store(&mut self, body: Value) -> Value {
        let number = self.bodies.len();
        self.bodies.push(body);
        let id = format!("raw_payload:{number}");
        match self.schema {
            1 => json!({"raw_payload_id": id, "path": format!("payloads/{number}.json")}),
            _ => json!({"raw_payload_id": id, "shard": number / 4 + 1}),
        }
    }

    pub(crate) fn carrying(mut self, kind: &str, mut fields: Value, key: &str, body: Value) -> Self {
        fields[key] = self.store(body);
        self.event(kind, fields)
    }

    /// The reference `key` of the latest event.
    pub(crate) fn reference(&mut self, key: &str) -> &mut Value {
        &mut self.events.last_mut().unwrap()["payload"][key]
    }

    pub(crate) fn begin(self, turn: &str) -> Self {
        Self { turn: turn.into(), ..self }.event("codex_turn_started", json!({}))
    }

    pub(crate) fn prompt(mut self, turn: &str, text: &str) -> Self {
        self.history.push(message("user", text));
        self.begin(turn)
    }

    pub(crate) fn body(&self) -> Value {
        json!({"model": "small", "instructions": "Be \"brief\". \\", "input": self.history, "tools": self.tools})
    }

    pub(crate) fn request(self) -> Self {
        let body = self.body();
        self.sending(body)
    }

    pub(crate) fn sending(self, body: Value) -> Self {
        let fields = json!({"inference_call_id": format!("i{}", self.second), "model": "small"});
        self.carrying("inference_started", fields, "request_payload", body)
    }

    fn attempt(&self) -> Value {
        let started = self.events.iter().rfind(|event| event["payload"]["type"] == "inference_started").unwrap();
        json!({"inference_call_id": started["payload"]["inference_call_id"]})
    }

    /// The open request completes, for 100 tokens. Its items have ids, which later requests leave out.
    pub(crate) fn respond(mut self, item: Value) -> Self {
        let mut named = item.clone();
        named["id"] = "item_1".into();
        self.history.push(item);
        let response_id = format!("after-{}", self.history.len());
        let body = json!({"response_id": response_id, "token_usage": usage(100), "output_items": [named]});
        let attempt = self.attempt();
        self.carrying("inference_completed", attempt, "response_payload", body)
    }

    pub(crate) fn refuse(self, error: &str) -> Self {
        let mut attempt = self.attempt();
        attempt["error"] = error.into();
        self.event("inference_failed", attempt)
    }

    /// A tool starts, for the model or for the code cell with this number.
    pub(crate) fn start(self, id: &str, cell: Option<&str>, cmd: &str) -> Self {
        let fields = json!({"tool_call_id": id, "requester": {"runtime_cell_id": cell}});
        let payload = json!({"type": "function", "arguments": json!({"cmd": cmd}).to_string()});
        self.carrying(
            "tool_call_started",
            fields,
            "invocation_payload",
            json!({"tool_name": "exec_command", "payload": payload}),
        )
    }

    pub(crate) fn finish(self, id: &str, result: Value) -> Self {
        self.carrying("tool_call_ended", json!({"tool_call_id": id, "status": "completed"}), "result_payload", result)
    }

    pub(crate) fn output(mut self, id: &str, output: &str) -> Self {
        let item = json!({"type": "function_call_output", "call_id": id, "output": output});
        self.history.push(item.clone());
        self.finish(id, json!({"type": "direct_response", "response_item": item}))
    }

    /// A request whose response runs one command.
    pub(crate) fn step(self, id: &str, cmd: &str, code: i32) -> Self {
        self.request().respond(command(id, cmd)).start(id, None, cmd).output(id, &exited(code, "out"))
    }

    /// A request whose response is a code cell, which runs `cmd` as the call `exec-1`.
    pub(crate) fn cell(self, id: &str, cmd: &str) -> Self {
        let cell = json!({"runtime_cell_id": "1", "model_visible_call_id": id, "status": "completed"});
        let mut ran = self.request().respond(cell_call(id)).event("code_cell_started", cell.clone());
        ran = ran.start("exec-1", Some("1"), cmd).finish("exec-1", json!({"value": {"exit_code": 4, "output": "no"}}));
        ran.history.push(json!({"type": "function_call_output", "call_id": id, "output": "done"}));
        ran.event("code_cell_initial_response", cell.clone()).event("code_cell_ended", cell)
    }

    pub(crate) fn end(self, status: &str) -> Self {
        self.event("codex_turn_ended", json!({"status": status}))
    }

    pub(crate) fn answer(self, text: &str) -> Self {
        self.request().respond(message("assistant", text)).end("completed")
    }

    /// Writes it into `folder`. Its last shard has no end, as a running process leaves it.
    pub(crate) fn write(&self, folder: &Folder) -> PathBuf {
        let path = folder.path().join(format!("trace-{}", self.name));
        std::fs::create_dir_all(path.join("payloads")).unwrap();
        let write = |name: String, bytes: &[u8]| std::fs::write(path.join(name), bytes).unwrap();
        write("manifest.json".into(), br#"{"payloads_dir": "payloads"}"#);
        write("trace.jsonl".into(), String::from_iter(self.events.iter().map(|event| format!("{event}\n"))).as_bytes());
        let bodies: Vec<_> = self.bodies.iter().enumerate().collect();
        if self.schema == 1 {
            bodies.iter().for_each(|(n, body)| write(format!("payloads/{n}.json"), format!("{body:#}").as_bytes()));
            return path;
        }
        for (shard, records) in bodies.chunks(4).enumerate() {
            let mut packer = zstd::Encoder::new(Vec::new(), 1).unwrap();
            for (number, body) in records {
                let id = format!("raw_payload:{number}");
                let body = body.to_string();
                let lengths = [&(id.len() as u16).to_le_bytes()[..], &(body.len() as u64).to_le_bytes()].concat();
                packer.write_all(&[&lengths, id.as_bytes(), body.as_bytes()].concat()).unwrap();
                packer.flush().unwrap();
            }
            let is_last = (shard + 1) * 4 >= bodies.len();
            let packed = if is_last { packer.get_ref().clone() } else { packer.finish().unwrap() };
            write(format!("payloads/{:06}.zst", shard + 1), &packed);
        }
        path
    }

    /// Reads it together with what `folder` holds.
    pub(crate) fn beside(&self, folder: Folder) -> Read {
        self.write(&folder);
        folder.only()
    }

    pub(crate) fn read(&self) -> Read {
        self.beside(Folder::of(&[]))
    }
}

pub(crate) fn command(id: &str, cmd: &str) -> Value {
    json!({"type": "function_call", "call_id": id, "name": "exec_command", "arguments": json!({"cmd": cmd}).to_string()})
}

pub(crate) fn cell_call(id: &str) -> Value {
    json!({"type": "custom_tool_call", "call_id": id, "name": "exec", "input": "run()"})
}
