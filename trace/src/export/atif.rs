//! ATIF, the trajectory format of Harbor: a trajectory for each thread, and an agent step for each model request.
//!
//! ATIF's readers refuse unknown fields, so whatever the format has no field for goes under `extra`.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufWriter, Write};

use rollbook_core::error::{IoContext, Result};
use rollbook_core::offered_tool::OfferedTool;
use serde_json::{Value, json};

use crate::event::{CallKind, Gap, InferenceStatus, ItemKind, Origin, Owner, Requester, Role, Usage};
use crate::{Call, CallId, Content, Entry, Inference, Payload, Seq, Thread, ThreadId, Timestamp, Trace};

const SCHEMA: &str = "ATIF-v1.7";
/// Sub-agents are nested, and JSON parsers stop at about twice this depth.
const MAX_LEVELS: usize = 32;
/// ATIF names images by path, so images go under `extra` as URLs, and this placeholder stands in the text.
const IMAGE: &str = "[image]";

impl Trace {
    /// Writes the session as one ATIF document, with its sub-agents inside.
    ///
    /// # Errors
    /// If some of its content is missing or damaged, or `out` fails.
    pub fn export_atif(&self, out: impl Write) -> Result<()> {
        let session = self.session();
        let no_thread = Thread::default();
        let root = session.root().unwrap_or(&no_thread);
        let mut writer =
            Writer { trace: self, children: HashMap::new(), nested: HashMap::new(), total: Usage::default() };
        for thread in session.main_threads().skip(1) {
            // Parents come first, so this makes a tree even of a damaged session.
            let parent = thread.parent.filter(|parent| *parent < thread.id && session.threads.contains_key(parent));
            writer.children.entry(parent.unwrap_or(root.id)).or_default().push(thread);
        }
        for call in session.calls.values() {
            if let Requester::CodeCell(cell) = call.requester {
                writer.nested.entry(cell).or_default().push(call);
            }
        }
        let mut document = writer.trajectory(root, 1)?;
        // ATIF has no place for these, and as trajectories of sub-agents they would be counted as such.
        let mut side_requests = Vec::new();
        for thread in session.threads.values().filter(|thread| thread.side.is_some()) {
            side_requests.push(json!({"purpose": thread.side, "steps": writer.steps(thread)?}));
        }
        if !side_requests.is_empty() {
            document["extra"]["side_requests"] = side_requests.into();
        }
        document["final_metrics"] = json!({
            "total_prompt_tokens": writer.total.input,
            "total_cached_tokens": writer.total.cached_input,
            "total_completion_tokens": writer.total.output,
            "total_steps": document["steps"].as_array().map(Vec::len),
        });
        let own = [Gap::SubAgents, Gap::OutputTokens, Gap::SummaryTokens, Gap::Prompts, Gap::SilentSteps]
            .into_iter()
            .filter(|gap| session.not_recorded.contains(gap));
        let not_recorded: Vec<_> = own.chain(self.gaps_of_a_copy()).collect();
        if !not_recorded.is_empty() {
            document["extra"]["not_recorded"] = json!(not_recorded);
        }
        let mut out = BufWriter::new(out);
        let written = serde_json::to_writer_pretty(&mut out, &document).map_err(std::io::Error::from);
        written.and_then(|()| out.write_all(b"\n")).and_then(|()| out.flush()).doing("write", "the export".as_ref())
    }
}

struct Writer<'a> {
    trace: &'a Trace,
    children: HashMap<ThreadId, Vec<&'a Thread>>,
    /// The calls that each code cell made.
    nested: HashMap<CallId, Vec<&'a Call>>,
    total: Usage,
}

/// Removes the members of `object` that are null or empty.
fn sparse(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null() && *value != json!([]) && *value != json!({}));
    }
    object
}

impl<'a> Writer<'a> {
    fn trajectory(&mut self, thread: &Thread, level: usize) -> Result<Value> {
        if level > MAX_LEVELS {
            let cause = std::io::Error::other(format!("its sub-agents nest more than {MAX_LEVELS} deep"));
            return Err(cause).doing("export", self.trace.path());
        }
        let session = self.trace.session();
        let mut steps = self.steps(thread)?;
        if steps.is_empty() {
            steps.push(json!({"source": "system", "message": "", "extra": {"note": "the thread has no items"}}));
        }
        steps.iter_mut().zip(1_u64..).for_each(|(step, id)| step["step_id"] = id.into());
        let children = self.children.get(&thread.id).cloned().unwrap_or_default();
        let children =
            children.into_iter().map(|child| self.trajectory(child, level + 1)).collect::<Result<Vec<_>>>()?;
        let tools = thread.settings.tools.as_ref().map(|tools| self.trace.read(tools)).transpose()?;
        let tools: Vec<_> = tools.iter().flat_map(|tools| OfferedTool::all(tools)).map(tool_definition).collect();
        let turns = session.turns.values().filter(|turn| turn.thread == thread.id);
        let turns: Vec<_> = turns.map(|turn| sparse(json!({"outcome": turn.outcome, "error": turn.error}))).collect();
        let agent = json!({
            "name": session.agent,
            "version": session.version,
            "model_name": thread.settings.model,
            "tool_definitions": tools,
        });
        let redacted = session.not_recorded.contains(&Gap::Redacted).then_some(true);
        let extra = json!({"name": thread.name, "cwd": thread.settings.cwd, "turns": turns, "redacted": redacted});
        let mut trajectory = sparse(json!({
            "schema_version": SCHEMA,
            "session_id": session.id,
            "trajectory_id": self.trajectory_id(thread),
            "agent": sparse(agent),
            "extra": sparse(extra),
        }));
        trajectory["steps"] = steps.into();
        if !children.is_empty() {
            trajectory["subagent_trajectories"] = children.into();
        }
        Ok(trajectory)
    }

    fn trajectory_id(&self, thread: &Thread) -> String {
        format!("{}-{}", self.trace.session().id, thread.id.0)
    }

    fn steps(&mut self, thread: &Thread) -> Result<Vec<Value>> {
        let session = self.trace.session();
        let mut steps: BTreeMap<(Seq, usize), Value> = BTreeMap::new();
        if let Some(prompt) = &thread.settings.instructions {
            steps.insert((Seq(0), 0), json!({"source": "system", "message": self.text(prompt)?}));
        }
        let mut results: HashMap<CallId, Vec<&Payload>> = HashMap::new();
        for (position, entry) in thread.items.iter().enumerate() {
            match entry.item.origin {
                Origin::Model(inference) if session.inferences.contains_key(&inference) => {}
                Origin::Tool(call) if session.calls.get(&call).is_some_and(|call| self.has_step(call, thread)) => {
                    results.entry(call).or_default().push(&entry.item.json);
                }
                _ => drop(steps.insert((entry.seq, position), self.item_step(entry)?)),
            }
        }
        for inference in session.inferences.values().filter(|inference| inference.thread == thread.id) {
            steps.insert((inference.id.0, 0), self.agent_step(inference, &results)?);
        }
        Ok(steps.into_values().collect())
    }

    fn has_step(&self, call: &Call, thread: &Thread) -> bool {
        let Requester::Model(inference) = call.requester else { return false };
        call.thread == thread.id && self.trace.session().inferences.contains_key(&inference)
    }

    /// The step for an item that no request of this session produced or asked for.
    fn item_step(&self, entry: &Entry) -> Result<Value> {
        let origin = entry.item.origin;
        let content = self.content(&entry.item.json)?;
        let source = match (origin, &content.kind) {
            (Origin::User | Origin::Agent, _) | (Origin::Carried, ItemKind::Message(Role::User)) => "user",
            (Origin::Carried, ItemKind::Message(Role::Assistant) | ItemKind::Call(_) | ItemKind::Reasoning) => "agent",
            _ => "system",
        };
        let call = content.call.as_ref().filter(|_| source == "agent");
        let call = call.map(|call| tool_call(&call.call_id, &call.name, &call.input));
        let compaction = (origin == Origin::Summary).then(|| json!({"type": "compaction", "boundary": "replace"}));
        let origin_word = Some(json!(origin)).filter(Value::is_string);
        Ok(sparse(json!({
            "source": source,
            "timestamp": time(self.trace.record(entry.seq).and_then(|record| record.time)),
            "message": with_images(&content),
            "tool_calls": Vec::from_iter(call),
            "is_copied_context": (origin == Origin::Carried).then_some(true),
            "extra": sparse(json!({"origin": origin_word, "images": content.images, "context_management": compaction})),
        })))
    }

    fn agent_step(&mut self, inference: &Inference, results: &HashMap<CallId, Vec<&Payload>>) -> Result<Value> {
        let mut messages = Vec::new();
        let mut reasoning = Vec::new();
        for item in &inference.output {
            match item.kind {
                ItemKind::Message(_) => messages.push(self.content(&item.json)?.text),
                ItemKind::Reasoning => reasoning.push(self.content(&item.json)?.text),
                _ => {}
            }
        }
        reasoning.retain(|text| !text.is_empty());
        let mut calls = Vec::new();
        let mut observed = Vec::new();
        for call in inference.calls.iter().filter_map(|call| self.trace.session().calls.get(call)) {
            let mut asked = self.call_json(call)?;
            if call.kind == CallKind::CodeCell {
                let nested = self.nested_in(call).iter().map(|call| self.nested_call(call));
                asked["extra"] = json!({"nested_calls": nested.collect::<Result<Vec<_>>>()?});
            }
            calls.push(asked);
            observed.extend(self.observed(call, results.get(&call.id).map_or(&[], Vec::as_slice))?);
        }
        self.total += inference.usage.unwrap_or_default();
        let metrics = inference.usage.map(|usage| {
            let mut extra =
                json!({"cache_write_tokens": usage.cache_write_input, "reasoning_tokens": usage.reasoning_output});
            if usage.cache_write_1h_input > 0 {
                extra["cache_write_1h_tokens"] = usage.cache_write_1h_input.into();
            }
            json!({
                "prompt_tokens": usage.input,
                "cached_tokens": usage.cached_input,
                "completion_tokens": usage.output,
                "extra": extra,
            })
        });
        let purpose = (!matches!(inference.owner, Owner::Turn(_))).then(|| inference.owner.purpose());
        let status = Some(inference.status).filter(|status| *status != InferenceStatus::Completed);
        Ok(sparse(json!({
            "source": "agent",
            "timestamp": time(inference.life.started),
            "model_name": inference.settings.model,
            "message": messages.join("\n"),
            "reasoning_content": (!reasoning.is_empty()).then(|| reasoning.join("\n")),
            "tool_calls": calls,
            "observation": sparse(json!({"results": observed})),
            "metrics": metrics,
            "llm_call_count": 1,
            "extra": sparse(json!({"purpose": purpose, "status": status, "error": inference.error})),
        })))
    }

    fn nested_in(&self, cell: &Call) -> &[&'a Call] {
        self.nested.get(&cell.id).map_or(&[], Vec::as_slice)
    }

    fn call_json(&self, call: &Call) -> Result<Value> {
        Ok(tool_call(&call.call_id, &call.name, &self.text(&call.input)?))
    }

    fn nested_call(&self, call: &Call) -> Result<Value> {
        let mut asked = self.call_json(call)?;
        asked["result"] = json!(self.observed(call, &[])?);
        Ok(asked)
    }

    /// The observation for a call: the result items that the model was `shown`, or else the tool's own output.
    fn observed(&self, call: &Call, shown: &[&Payload]) -> Result<Option<Value>> {
        let spawned = |child: &&&Thread| {
            child.spawned_by.is_some_and(|by| by == call.id || self.nested_in(call).iter().any(|it| it.id == by))
        };
        let children = self.children.get(&call.thread).into_iter().flatten().filter(spawned);
        let children: Vec<_> = children.map(|child| json!({"trajectory_id": self.trajectory_id(child)})).collect();
        let shown = shown.iter().map(|item| self.content(item)).collect::<Result<Vec<_>>>()?;
        let content = match &call.result {
            _ if !shown.is_empty() => Some(shown.iter().map(with_images).collect::<Vec<_>>().join("\n")),
            Some(result) => Some(self.text(&result.output)?),
            None if children.is_empty() => return Ok(None),
            None => None,
        };
        let extra = json!({
            "status": call.status,
            "exit_code": call.result.as_ref().and_then(|result| result.exit_code),
            "images": shown.iter().flat_map(|content| &content.images).collect::<Vec<_>>(),
        });
        Ok(Some(sparse(json!({
            "source_call_id": call.call_id,
            "content": content,
            "subagent_trajectory_ref": children,
            "extra": sparse(extra),
        }))))
    }

    fn text(&self, payload: &Payload) -> Result<String> {
        self.trace.read(payload).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn content(&self, item: &Payload) -> Result<Content> {
        self.trace.read(item).map(|json| Content::parse(&json))
    }
}

/// ATIF has every tool in the shape of a function of OpenAI's Chat Completions.
fn tool_definition(OfferedTool { name, description, parameters, takes_text }: OfferedTool) -> Value {
    let text = || json!({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]});
    let parameters = parameters.or(takes_text.then(text));
    json!({"type": "function", "function": sparse(json!({"name": name, "description": description, "parameters": parameters}))})
}

/// ATIF wants an object for arguments, so anything else, such as a patch, goes under `input`.
fn tool_call(id: &str, name: &str, input: &str) -> Value {
    let arguments =
        serde_json::from_str(input).ok().filter(Value::is_object).unwrap_or_else(|| json!({"input": input}));
    json!({"tool_call_id": id, "function_name": name, "arguments": arguments})
}

fn with_images(content: &Content) -> String {
    let text = Some(content.text.as_str()).filter(|text| !text.is_empty());
    text.into_iter().chain(content.images.iter().map(|_| IMAGE)).collect::<Vec<_>>().join("\n")
}

fn time(time: Option<Timestamp>) -> Option<String> {
    time.and_then(super::rfc3339)
}
