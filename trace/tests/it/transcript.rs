//! A builder of Claude Code transcripts.

use serde_json::{Value, json};

use crate::rollout::{Folder, Read};

/// A transcript in the making. Each line hangs from the one before it, and is stamped a second later.
#[derive(Clone)]
#[must_use]
pub(crate) struct Transcript {
    pub(crate) session: String,
    agent: Option<String>,
    pub(crate) lines: Vec<Value>,
    parent: Value,
    second: i64,
}

impl Transcript {
    pub(crate) fn new(session: &str) -> Self {
        Self { session: session.into(), agent: None, lines: Vec::new(), parent: Value::Null, second: 0 }
    }

    /// A sub-agent that starts now.
    pub(crate) fn agent(&self, id: &str) -> Self {
        Self { agent: Some(id.into()), second: self.second, ..Self::new(&self.session) }
    }

    /// A new session that starts with a copy of this one, from this line on.
    pub(crate) fn fork(&self, session: &str, from: usize) -> Self {
        let mut fork = Self { session: session.into(), lines: self.lines[from - 1..].to_vec(), ..self.clone() };
        fork.lines.iter_mut().for_each(|line| line["sessionId"] = session.into());
        fork
    }

    pub(crate) fn wait(self, seconds: i64) -> Self {
        Self { second: self.second + seconds, ..self }
    }

    /// The next line hangs from this one, or from none for 0.
    pub(crate) fn under(self, line: usize) -> Self {
        Self { parent: line.checked_sub(1).map_or(Value::Null, |at| self.lines[at]["uuid"].clone()), ..self }
    }

    pub(crate) fn line(mut self, kind: &str, fields: Value) -> Self {
        let uuid = format!("{}-{}-{}", self.session, self.agent.as_deref().unwrap_or("main"), self.lines.len());
        let mut line = json!({
            "type": kind, "uuid": uuid, "parentUuid": self.parent, "sessionId": self.session, "cwd": "/shop",
            "isSidechain": self.agent.is_some(), "agentId": self.agent, "version": "2.1.39",
            "timestamp": jiff::Timestamp::from_second(1_800_000_000 + self.second).unwrap().to_string(),
        });
        fields.as_object().unwrap().iter().for_each(|(key, value)| line[key] = value.clone());
        self.lines.push(line);
        Self { parent: uuid.into(), ..self }.wait(1)
    }

    /// Sets a member of the last line, given as a path such as `message/id`.
    pub(crate) fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('/').fold(self.lines.last_mut().unwrap(), |at, key| &mut at[key]) = value.into();
        self
    }

    pub(crate) fn user(self, content: impl Into<Value>) -> Self {
        self.line("user", json!({"message": {"role": "user", "content": content.into()}}))
    }

    /// One block of the reply `id`, which costs 100 tokens in and 10 out.
    pub(crate) fn block(self, id: &str, block: Value) -> Self {
        let usage = json!({
            "input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 10,
        });
        self.line("assistant", json!({"message": {"id": id, "model": "small", "content": [block], "usage": usage}}))
    }

    pub(crate) fn says(self, text: &str) -> Self {
        self.block(&format!("says {text}"), json!({"type": "text", "text": text}))
    }

    pub(crate) fn turn(self, prompt: &str, answer: &str) -> Self {
        self.user(prompt).says(answer)
    }

    /// A reply that is one call.
    pub(crate) fn call(self, id: &str, name: &str, input: Value) -> Self {
        self.block(id, json!({"type": "tool_use", "id": id, "name": name, "input": input}))
    }

    pub(crate) fn bash(self, id: &str) -> Self {
        self.call(id, "Bash", json!({"command": "make"}))
    }

    pub(crate) fn result(self, id: &str, content: impl Into<Value>) -> Self {
        self.user(json!([{"type": "tool_result", "tool_use_id": id, "content": content.into()}]))
    }

    pub(crate) fn error(self, id: &str, text: &str) -> Self {
        self.user(json!([{"type": "tool_result", "tool_use_id": id, "content": text, "is_error": true}]))
    }

    pub(crate) fn compacted(self, summary: &str) -> Self {
        let boundary = json!({"subtype": "compact_boundary", "compactMetadata": {"trigger": "manual"}});
        self.under(0).line("system", boundary).user(summary).with("isCompactSummary", true)
    }

    pub(crate) fn text(&self) -> String {
        self.lines.iter().map(|line| format!("{line}\n")).collect()
    }

    pub(crate) fn read(&self) -> Read {
        folder(&[self]).only()
    }
}

/// The files, laid out as Claude Code 2.1 does.
pub(crate) fn folder(transcripts: &[&Transcript]) -> Folder {
    let folder = Folder::of(&[]);
    for transcript in transcripts {
        let name = match &transcript.agent {
            Some(agent) => format!("{}/subagents/agent-{agent}.jsonl", transcript.session),
            None => format!("{}.jsonl", transcript.session),
        };
        std::fs::create_dir_all(folder.path().join(&name).parent().unwrap()).unwrap();
        folder.write(&name, transcript.text());
    }
    folder
}

/// Each call, as `name status exit_code command files`.
pub(crate) fn effects(read: &Read) -> Vec<String> {
    let effect = |call: &rollbook_trace::Call| {
        let mut words = vec![call.name.clone(), call.status.to_string()];
        words.extend(call.result.as_ref().and_then(|result| result.exit_code).map(|code| code.to_string()));
        words.extend(call.command.as_ref().map(|command| read.trace.text(command)));
        words.extend(call.result.iter().flat_map(|it| &it.files).map(|it| format!("{} {}", it.change, it.path)));
        words.join(" ")
    };
    read.trace.session().calls.values().map(effect).collect()
}

/// Each sub-agent, as `name <- the call that started it`.
pub(crate) fn children(read: &Read) -> Vec<String> {
    let session = read.trace.session();
    let child = |thread: &rollbook_trace::Thread| {
        let call = thread.spawned_by.map_or("none", |call| &session.calls[&call].call_id);
        format!("{} <- {call}", thread.name.as_deref().unwrap_or_default())
    };
    session.threads.values().skip(1).map(child).collect()
}
