//! What `claude -p --output-format stream-json` prints: a transcript's messages in order, without the prompt.
//!
//! A sub-agent's lines name the call that started it. A reply has the count of output tokens from the start of its
//! stream, and the `result` line that ends a turn has the true total.

use std::collections::HashMap;
use std::sync::Arc;

use rollbook_core::build;
use rollbook_core::builder::SessionStart;
use rollbook_core::error::Result;
use rollbook_core::event::{
    CallStatus, Failure, FailureKind, Gap, InferenceStatus, Origin, Outcome, Response, Role, Settings, Usage,
};
use rollbook_core::json::{self, Object};
use rollbook_core::wire::classify;

use super::key::Key;
use super::line::{self, LineContent, USAGE_NAMES};
use super::{NAME, tools};
use crate::copies::SkippedCopies;
use crate::derived::{At, Derived};
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::event_stream;
use crate::file::SourceFile;
use crate::lines::{RawLine, mentions};
use crate::tie::Tie;
use crate::transcript::{self, Body, Reply, Spawn, Step, Thread, blocks};

/// The events that repeat what others say, or tell only of the client's own state.
const PROGRESS: [&str; 7] =
    ["stream_event", "system", "rate_limit_event", "tool_progress", "tool_use_summary", "auth_status", "keep_alive"];
const MODEL_USAGE_NAMES: [&str; 4] =
    ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens"];

/// The session's id.
pub(super) struct Opening(String);

impl Detect for Opening {
    const IS_SECOND_HAND: bool = true;

    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        if !(mentions(start, "\"subtype\"") && mentions(start, "\"system\"")) {
            return Ok(None);
        }
        event_stream::opening(file, |record| {
            // Qwen Code and others print the same events, and lack this member.
            let is_opening = record.str("subtype")? == "init" && record.get("apiKeySource").is_some();
            record.string("session_id").filter(|_| is_opening && record.get("permissionMode").is_some()).map(Self)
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
    let root = Thread::new(At::default(), Settings::default(), Vec::new());
    let mut stream = Stream { threads: vec![root], ..Stream::default() };
    event_stream::events(files, out, |line, record| stream.event(line, &record))?;
    let mut not_recorded = vec![Gap::Prompts, Gap::RequestBodies, Gap::Instructions, Gap::ToolSchemas];
    not_recorded.extend((stream.lacks_decisions || !stream.has_decisions).then_some(Gap::Approvals));
    not_recorded.extend((stream.lacks_totals || !stream.turn_replies.is_empty()).then_some(Gap::OutputTokens));
    let root = &mut stream.threads[0];
    root.at.time = root.steps.iter().find_map(|step| step.at.time);
    let start = SessionStart { version: stream.version, ..SessionStart::new(id, NAME, not_recorded) };
    transcript::write_events(start, stream.threads, out);
    Ok(())
}

/// A step, by the index of its thread and its own.
type StepPlace = (usize, usize);

#[derive(Default)]
struct Stream {
    version: String,
    threads: Vec<Thread>,
    /// The thread that each call has started.
    children: HashMap<String, usize>,
    /// The calls that ask for a sub-agent, each with its step and its description.
    spawn_calls: HashMap<String, (StepPlace, Option<String>)>,
    replies: HashMap<Key, StepPlace>,
    /// The first step that each of the root's lines gave.
    root_steps: HashMap<Key, usize>,
    /// The completed replies since the latest `result`.
    turn_replies: Vec<StepPlace>,
    lacks_totals: bool,
    has_decisions: bool,
    lacks_decisions: bool,
}

impl Stream {
    fn event(&mut self, line: RawLine<'_>, record: &Object<'_>) {
        let at = line.at(record);
        let kind = record.str("type").unwrap_or("(no type)".into());
        self.root_steps.extend(record.str("uuid").map(|uuid| (Key::of(&uuid), self.threads[0].steps.len())));
        match (&*kind, record.str("subtype").as_deref()) {
            ("system", Some("init")) => {
                self.version = record.string("claude_code_version").unwrap_or_default();
                self.threads[0].settings.cwd = record.string("cwd");
                self.threads[0].settings.model = record.string("model");
                self.lacks_totals |= !std::mem::take(&mut self.turn_replies).is_empty();
                self.push(0, at, Body::TurnStart);
            }
            ("system", Some("api_retry")) => self.push(0, at, Body::Reply(retried(at, record).into())),
            ("system", Some("compact_boundary")) => self.compaction(at, &record.object("compact_metadata")),
            ("assistant", _) => self.assistant(line, at, record),
            ("user", _) => self.user(line, at, record),
            ("result", _) => self.end_turn(at, record),
            (kind, _) if PROGRESS.contains(&kind) => {}
            (kind, _) => self.push(0, at, Body::Unknown(kind.into())),
        }
    }

    fn push(&mut self, thread: usize, at: At, body: Body) {
        self.threads[thread].steps.push(Step { at, is_own: true, body });
    }

    fn push_reply(&mut self, thread: usize, at: At, reply: Reply) -> StepPlace {
        let place = (thread, self.threads[thread].steps.len());
        self.turn_replies.extend(reply.response.usage.map(|_| place));
        self.push(thread, at, Body::Reply(reply.into()));
        place
    }

    fn reply_at(&mut self, (thread, step): StepPlace) -> Option<&mut Reply> {
        if let Body::Reply(reply) = &mut self.threads[thread].steps[step].body { Some(reply) } else { None }
    }

    /// The thread of a message, which starts here if the message is a sub-agent's first.
    fn thread_of(&mut self, at: At, record: &Object<'_>) -> usize {
        let Some(call_id) = record.string("parent_tool_use_id") else { return 0 };
        *self.children.entry(call_id).or_insert_with_key(|call_id| {
            let (place, name) = self.spawn_calls.get(call_id).cloned().unzip();
            let spawn = place.map(|(thread, step)| Spawn { thread, step, call_id: Some(call_id.clone()) });
            let settings = self.threads[0].settings.clone();
            self.threads.push(Thread { name: name.flatten(), spawn, ..Thread::new(at, settings, Vec::new()) });
            self.threads.len() - 1
        })
    }

    fn assistant(&mut self, line: RawLine<'_>, at: At, record: &Object<'_>) {
        let thread = self.thread_of(at, record);
        let LineContent::Assistant(block) = line::assistant(line, at, record.object("message"), record, None) else {
            return;
        };
        // Only a `result`, or the result of a sub-agent's call, ends a turn.
        let mut reply = Reply { is_partial: true, ..block.reply };
        let place = match block.message.and_then(|id| self.replies.get(&id)).copied() {
            Some(place) => {
                if let Some(earlier) = self.reply_at(place) {
                    earlier.parts.append(&mut reply.parts);
                    earlier.end = reply.end;
                    earlier.response.usage = reply.response.usage.or(earlier.response.usage);
                }
                place
            }
            None => self.push_reply(thread, at, reply),
        };
        self.replies.extend(block.message.map(|id| (id, place)));
        self.spawn_calls.extend(block.spawn_requests.into_iter().map(|it| (it.call_id, (place, it.description))));
    }

    fn user(&mut self, line: RawLine<'_>, at: At, record: &Object<'_>) {
        let thread = self.thread_of(at, record);
        let Some(content) = record.object("message").get("content") else { return };
        let details = record.object("tool_use_result");
        let mut results =
            json::objects(content).filter_map(|(_, it)| tools::result_block(line, &it, &details)).peekable();
        if results.peek().is_none() {
            let is_added = record.flag("isSynthetic") == Some(true);
            let origin = [(is_added, Origin::Notice), (thread > 0, Origin::Agent)].into_iter().find(|it| it.0);
            let item = blocks::input(line, content, Role::User, origin.map_or(Origin::User, |it| it.1));
            match self.threads[thread].steps.last_mut().map(|step| &mut step.body) {
                Some(Body::Compaction(it)) if it.summary.is_none() => it.summary = Some(item.json),
                _ => self.push(thread, at, Body::Input(item)),
            }
        }
        for mut answer in results.map(|block| block.result) {
            let mut notes = record.get("tool_result_meta").into_iter().flat_map(json::objects).map(|(_, note)| note);
            if let Some(note) = notes.find(|note| note.str("id").is_some_and(|id| id == answer.call_id)) {
                tools::add_permission(&mut answer, &note.object("permission_decision"));
            }
            self.has_decisions |= answer.permission.is_some();
            self.lacks_decisions |= answer.permission.is_none() && answer.result.status == CallStatus::Succeeded;
            self.end_sub_agent(line, at, &answer.call_id, answer.result.status, &details);
            self.push(thread, at, Body::Result(answer.into()));
        }
    }

    /// A sub-agent's last reply is printed only among the `details` of its call's result.
    fn end_sub_agent(&mut self, line: RawLine<'_>, at: At, call_id: &str, status: CallStatus, details: &Object<'_>) {
        let Some(&child) = self.children.get(call_id) else { return };
        let has_answered = matches!(self.threads[child].steps.last(), Some(Step { body: Body::Reply(_), .. }));
        if let Some(content) = details.get("content").filter(|_| !has_answered) {
            let usage = details.get("usage").map(|_| blocks::usage(&details.object("usage"), USAGE_NAMES));
            let response = build!(Response { usage, ..Response::empty(InferenceStatus::Completed) });
            self.push_reply(
                child,
                at,
                Reply { parts: blocks::parts(line, at, content, |_, _| {}), ..Reply::new(at, response) },
            );
        }
        self.threads[child].ending = Some(match status {
            _ if details.str("status").is_some_and(|status| status == "async_launched") => Outcome::Unknown,
            CallStatus::Succeeded => Outcome::Completed,
            CallStatus::Failed => Outcome::Failed,
            _ => Outcome::Interrupted,
        });
    }

    fn compaction(&mut self, at: At, metadata: &Object<'_>) {
        let trigger = line::trigger(metadata);
        let head = metadata.object("preserved_segment").str("head_uuid");
        let keep_from = head.and_then(|uuid| self.root_steps.get(&Key::of(&uuid))).copied();
        self.push(0, at, Body::compaction(trigger, None, keep_from));
    }

    fn end_turn(&mut self, at: At, result: &Object<'_>) {
        self.count_the_rest(result);
        let subtype = result.str("subtype").unwrap_or_default();
        let text = result.string("result").or_else(|| Some(json::string(*result.array("errors").first()?)?.into()));
        let error = match &*subtype {
            "success" if result.flag("is_error") != Some(true) => None,
            kind if kind.starts_with("error_max_") => {
                Some(Failure::new(FailureKind::Limit, text.unwrap_or(kind.into())))
            }
            kind => Some(line::shown_failure(result, text.as_deref().unwrap_or(kind))),
        };
        self.push(0, at, Body::TurnEnd(error));
    }

    /// Adds what the turn's total has beyond its replies' own counts to its summary's request, or else to its last reply.
    fn count_the_rest(&mut self, result: &Object<'_>) {
        let mut replies = std::mem::take(&mut self.turn_replies);
        let mut rest = Usage::default();
        if let Some(by_model) = result.get("model_usage_since_last_result").and_then(Object::of) {
            let counts = by_model.members().filter_map(|(_, counts)| Object::of(counts));
            counts.for_each(|counts| rest += blocks::usage(&counts, MODEL_USAGE_NAMES));
        } else {
            // This total leaves out sub-agents and summaries.
            rest = blocks::usage(&result.object("usage"), USAGE_NAMES);
            self.lacks_totals |= result.get("usage").is_none() || replies.iter().any(|(thread, _)| *thread > 0);
            replies.retain(|(thread, _)| *thread == 0);
        }
        for place in &replies {
            rest = rest.beyond(self.reply_at(*place).and_then(|reply| reply.response.usage).unwrap_or_default());
        }
        let turn = self.threads[0].steps.iter_mut().rev().take_while(|step| !matches!(step.body, Body::TurnStart));
        let summaries =
            turn.filter_map(|step| if let Body::Compaction(it) = &mut step.body { Some((step.at, it)) } else { None });
        for (at, compaction) in summaries.filter(|_| result.get("model_usage_since_last_result").is_some()) {
            // What is left of the input was the summary's. Its output cannot be told from that of the replies.
            let usage = build!(Usage { output: 0, ..rest });
            rest = rest.beyond(usage);
            let response = build!(Response { usage: Some(usage), ..Response::empty(InferenceStatus::Completed) });
            compaction.requests.push(Reply::new(at, response));
        }
        let last = replies.into_iter().rfind(|(thread, _)| *thread == 0);
        if let Some(usage) = last.and_then(|place| self.reply_at(place)?.response.usage.as_mut()) {
            *usage += rest;
        }
    }
}

fn retried(at: At, record: &Object<'_>) -> Reply {
    let word = record.str("error").unwrap_or_default();
    let failure = match record.number("error_status") {
        None => Failure::new(FailureKind::Network, "no answer arrived"),
        status => classify(status, &word),
    };
    let retry_ms = Some(record.number::<f64>("retry_delay_ms").unwrap_or(0.0) as u64);
    Reply { retry_ms, ..Reply::new(at, Response::failed(failure)) }
}
