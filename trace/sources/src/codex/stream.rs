//! What `codex exec --json` prints, and `rollbook run --json` too: the turns, and an item for most of what happens in them.
//!
//! It does not say where a request began. One is taken to follow each result, and each attempt that is announced.

use std::collections::HashMap;
use std::sync::Arc;

use rollbook_core::builder::{CallRequest, SessionStart};
use rollbook_core::error::Result;
use rollbook_core::event::{
    CallResult, CallStatus, Change, FileChange, Gap, InferenceStatus, ItemKind, Response, Role, Settings, Usage,
};
use rollbook_core::items::{command_line, text_of};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::payload::View;
use rollbook_core::{Payload, build};
use serde_json::json;

use super::NAME;
use super::tools::{APPLY_PATCH, EXEC_COMMAND, SPAWN_AGENT};
use crate::copies::SkippedCopies;
use crate::derived::{At, Derived};
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::file::SourceFile;
use crate::lines::{RawLine, mentions};
use crate::tie::Tie;
use crate::transcript::{self, Body, Invocation, Part, Reply, Step, Thread, ToolResult, blocks};
use crate::{event_stream, items};

/// The session's id.
pub(super) struct Opening(String);

impl Detect for Opening {
    const IS_SECOND_HAND: bool = true;

    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        if !mentions(start, "\"thread.started\"") {
            return Ok(None);
        }
        event_stream::opening(file, |record| {
            (record.str("type")? == "thread.started").then(|| record.string("thread_id"))?.map(Self)
        })
    }

    fn ties(file: &SourceFile, start: &[u8], _: bool) -> Result<Vec<Tie>> {
        Ok(Tie::names([Self::recognise(file, start)?.map(|opening| opening.0)]))
    }

    fn group(candidates: Vec<Candidate<Self>>, _: &mut SkippedCopies) -> Vec<SessionFiles> {
        event_stream::group(candidates.into_iter().map(|it| (it.head.0, it.file)))
    }
}

pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let mut stream = Stream::default();
    event_stream::events(files, out, |line, record| stream.event(line, &record))?;
    let mut not_recorded = vec![Gap::Prompts, Gap::SilentSteps, Gap::RequestBodies, Gap::Instructions];
    not_recorded.extend([Gap::ToolSchemas, Gap::Approvals]);
    not_recorded.extend(stream.has_sub_agents.then_some(Gap::SubAgents));
    // Codex's ids begin with the time, and Rollbook's are all random.
    let is_rollbook = uuid::Uuid::try_parse(id).is_ok_and(|id| id.get_version() == Some(uuid::Version::Random));
    let start = SessionStart::new(id, if is_rollbook { "rollbook" } else { NAME }, not_recorded);
    transcript::write_events(start, vec![Thread::new(At::default(), Settings::default(), stream.steps)], out);
    Ok(())
}

#[derive(Default)]
struct Stream {
    steps: Vec<Step>,
    thread_id: String,
    /// For each thread, its tokens so far. Codex prints them as a running total.
    totals: HashMap<String, Usage>,
    /// How many processes have printed. Each numbers its items from 0.
    runs: u32,
    /// The ids of the calls that have been requested, and have no result yet.
    open_calls: Vec<String>,
    /// The commands that outlived their calls, each with the step of its result, which is filled in when it ends.
    running: HashMap<String, usize>,
    has_sub_agents: bool,
}

impl Stream {
    fn event(&mut self, line: RawLine<'_>, record: &Object<'_>) {
        let at = line.at(record);
        match &*record.str("type").unwrap_or("(no type)".into()) {
            "thread.started" => {
                self.thread_id = record.string("thread_id").unwrap_or_default();
                self.runs += 1;
            }
            "turn.started" => {
                self.open_calls.clear();
                self.push(at, Body::TurnStart);
            }
            "item.started" => self.item(line, at, &record.object("item"), false),
            "item.completed" => self.item(line, at, &record.object("item"), true),
            "item.updated" => {}
            "error" => self.retry(at, &record.str("message").unwrap_or_default()),
            "turn.completed" => {
                self.count(at, record.get("usage").and_then(Object::of));
                self.push(at, Body::TurnEnd(None));
            }
            "turn.failed" => {
                let failure = record.get("error").map_or_else(|| blocks::failure(""), super::line::failure);
                let attempt = Reply { is_partial: true, ..Reply::new(at, Response::failed(failure.clone())) };
                self.push(at, Body::Reply(attempt.into()));
                self.push(at, Body::TurnEnd(Some(failure)));
            }
            kind => self.push(at, Body::Unknown(kind.into())),
        }
    }

    fn push(&mut self, at: At, body: Body) {
        self.steps.push(Step { at, is_own: true, body });
    }

    /// The reply that the model is giving, or else a new one.
    fn reply(&mut self, at: At) -> Option<&mut Reply> {
        let is_going_on = |step: &Step| matches!(&step.body, Body::Reply(reply) if reply.response.error.is_none());
        if !self.steps.last().is_some_and(is_going_on) && self.open_calls.is_empty() {
            let reply = Reply { is_partial: true, ..Reply::new(at, Response::empty(InferenceStatus::Completed)) };
            self.push(at, Body::Reply(reply.into()));
        }
        self.turn_replies().next()
    }

    /// The completed replies of this turn, the latest first.
    fn turn_replies(&mut self) -> impl Iterator<Item = &mut Reply> {
        let turn = self.steps.iter_mut().rev().take_while(|step| !matches!(step.body, Body::TurnStart));
        turn.filter_map(|step| match &mut step.body {
            Body::Reply(reply) if reply.response.error.is_none() => Some(&mut **reply),
            _ => None,
        })
    }

    fn retry(&mut self, at: At, message: &str) {
        // Any other error is printed again as the turn's failure, or is only a warning.
        if message.starts_with("Reconnecting") {
            let attempt = Reply::new(at, Response::failed(blocks::failure(message)));
            self.push(at, Body::Reply(Reply { is_partial: true, ..attempt }.into()));
        }
    }

    /// Gives the turn's tokens to its last request, since they are not printed for each.
    fn count(&mut self, at: At, counts: Option<Object<'_>>) {
        let Some(counts) = counts else { return };
        let count = |name: &str| counts.number(&format!("{name}_tokens")).unwrap_or(0);
        let [input, cached_input, cache_write_input, output, reasoning_output] =
            ["input", "cached_input", "cache_write_input", "output", "reasoning_output"].map(count);
        let total = self.totals.entry(self.thread_id.clone()).or_default();
        let mut usage =
            build!(Usage { input, cached_input, cache_write_input, output, reasoning_output, ..Usage::default() })
                .beyond(*total);
        *total += usage;
        if self.turn_replies().next().is_none() {
            self.reply(at);
        }
        self.turn_replies().for_each(|reply| reply.response.usage = Some(std::mem::take(&mut usage)));
    }

    fn item(&mut self, line: RawLine<'_>, at: At, item: &Object<'_>, is_complete: bool) {
        let kind = item.str("type").unwrap_or("(no type)".into());
        let (kind, view) = match &*kind {
            "agent_message" => (ItemKind::Message(Role::Assistant), View::Message(Role::Assistant)),
            "reasoning" => (ItemKind::Reasoning, View::Reasoning),
            "error" | "todo_list" => return,
            kind => return self.call(at, kind, item, is_complete),
        };
        let Some(text) = item.get("text").filter(|_| is_complete) else { return };
        // The model speaks again, so a command that has not ended runs in the background.
        for call_id in std::mem::take(&mut self.open_calls) {
            self.running.insert(call_id.clone(), self.steps.len());
            self.push(at, Body::Result(result(call_id, CallResult::new(CallStatus::OutcomeUnknown, "")).into()));
        }
        if let Some(reply) = self.reply(at) {
            reply.parts.push(Part { at, kind, json: line.span(text, view), call: None });
        }
    }

    fn call(&mut self, at: At, kind: &str, item: &Object<'_>, is_complete: bool) {
        let id = item.str("id").unwrap_or_default();
        let call_id = if self.runs > 1 { format!("{id}_{}", self.runs) } else { id.into() };
        if let Some(step) = self.running.get(&call_id) {
            self.steps[*step].body = Body::Result(result(call_id, outcome(item)).into());
            return;
        }
        let Some(request) = request(call_id.clone(), kind, item) else {
            return self.steps.extend(is_complete.then(|| Step {
                at,
                is_own: true,
                body: Body::Unknown(format!("item/{kind}")),
            }));
        };
        self.has_sub_agents |= request.name == SPAWN_AGENT;
        if !self.open_calls.contains(&call_id) {
            let arguments = request.input.held_text();
            let json =
                json!({"type": "function_call", "call_id": call_id, "name": request.name, "arguments": arguments});
            let call = Some(Invocation { request, writes: None }.into());
            let part = Part { at, kind: ItemKind::Call(call_id.clone()), json: Payload::new(json.to_string()), call };
            if let Some(reply) = self.reply(at) {
                reply.parts.push(part);
            }
            self.open_calls.push(call_id.clone());
        }
        if is_complete {
            self.open_calls.retain(|open| *open != call_id);
            self.push(at, Body::Result(result(call_id, outcome(item)).into()));
        }
    }
}

/// The call that an item of this `kind` stands for, under the name that the model used.
fn request(call_id: String, kind: &str, item: &Object<'_>) -> Option<CallRequest> {
    let call = |name: &str, input: String| CallRequest::new(call_id, name.into(), Payload::new(input));
    Some(match kind {
        "command_execution" => {
            let printed = item.str("command")?;
            let words = json!(shlex::split(&printed)).to_string();
            let command = Raw::parse(words.as_bytes()).and_then(command_line).unwrap_or(printed.into());
            let input = json!({"cmd": command}).to_string();
            CallRequest { command: Some(Payload::new(command)), ..call(EXEC_COMMAND, input) }
        }
        "file_change" => call(APPLY_PATCH, item.only(&["changes"])),
        "mcp_tool_call" => CallRequest {
            namespace: item.str("server").map(|server| format!("mcp__{server}")),
            ..call(&item.str("tool")?, item.get("arguments").map_or("{}", Raw::get).into())
        },
        "web_search" => call(kind, item.only(&["query"])),
        "collab_tool_call" => {
            let tool = item.str("tool")?;
            call(if tool == "wait" { "wait_agent" } else { &tool }, json!({"message": item.str("prompt")}).to_string())
        }
        _ => return None,
    })
}

fn outcome(item: &Object<'_>) -> CallResult {
    let status = match item.str("status").as_deref() {
        Some("failed") => CallStatus::Failed,
        Some("declined") => CallStatus::Denied,
        _ => CallStatus::Succeeded,
    };
    let outputs =
        [item.get("aggregated_output"), item.object("result").get("content"), item.object("error").get("message")];
    let output = outputs.into_iter().flatten().next().or(item.get("agents_states")).map(text_of).unwrap_or_default();
    let changes = item.get("changes").filter(|_| status == CallStatus::Succeeded).into_iter().flat_map(json::objects);
    let file = |(_, change): (&str, Object<'_>)| {
        let kind = match change.str("kind").as_deref() {
            Some("add") => Change::Add,
            Some("delete") => Change::Delete,
            _ => Change::Update,
        };
        Some(FileChange::new(change.str("path")?, kind))
    };
    let files = changes.filter_map(file).collect();
    build!(CallResult { exit_code: item.number("exit_code"), files, ..CallResult::new(status, Payload::new(output)) })
}

fn result(call_id: String, result: CallResult) -> ToolResult {
    let json = items::output_with_text(&call_id, &result.output.held_text());
    ToolResult::new(call_id, json, result)
}
