//! Passing each event of a session to the conversation that it belongs to.

use std::collections::HashMap;
use std::sync::Arc;

use rollbook_core::build;
use rollbook_core::builder::SessionStart;
use rollbook_core::error::Result;
use rollbook_core::event::{Gap, Item, Origin, Outcome, Role, Settings, Verdict};
use rollbook_core::json::Object;
use rollbook_core::payload::View;

use super::conversation::Conversation;
use super::detect::Head;
use super::{NAME, event};
use crate::derived::{At, Derived};
use crate::detect::Detect;
use crate::file::SourceFile;
use crate::lines::{self, RawLine};
use crate::transcript::{self, Body, Permission, Spawn, Thread, blocks};

/// The members that hold most of a file's bytes, and are parsed in the same pass as their line.
const OPENED: &[&str] = &["data", "usage", "result"];

pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let Some(file) = files.first() else { return Ok(()) };
    let head = Head::recognise(file, &file.start()?)?.unwrap_or_default();
    let root = Thread::new(At::start(0, head.started), Settings::default(), Vec::new());
    let mut session = Session { threads: vec![(root, Conversation::default())], ..Session::default() };
    lines::records(file, 0, OPENED, out, |line, record, _| session.read(line, record))?;

    let mut not_recorded = vec![Gap::RequestBodies, Gap::ToolSchemas, Gap::Retries];
    not_recorded.extend((!session.has_system_prompt).then_some(Gap::Instructions));
    not_recorded.extend(session.threads.iter().any(|(_, it)| it.lacks_usage).then_some(Gap::Usage));
    let start = SessionStart::new(id, NAME, not_recorded);
    let start = SessionStart { version: head.version, forked_from: session.forked_from, ..start };
    let threads = session.threads.into_iter().map(|(thread, it)| Thread { steps: it.finish(), ..thread });
    transcript::write_events(start, threads.collect(), out);
    Ok(())
}

#[derive(Default)]
struct Session {
    /// The root, and then the sub-agents.
    threads: Vec<(Thread, Conversation)>,
    /// Each sub-agent's thread, by its id and by the id of the call that started it.
    sub_agents: HashMap<String, usize>,
    /// The calls that have no result yet.
    calls: HashMap<String, Call>,
    /// The call of each permission request that has no answer yet.
    questions: HashMap<String, String>,
    /// The commands that the user ran, by their call ids.
    user_commands: HashMap<String, String>,
    cwd: Option<String>,
    has_system_prompt: bool,
    forked_from: Option<String>,
}

struct Call {
    thread: usize,
    step: usize,
    tool: String,
    permission: Option<Permission>,
}

impl Session {
    fn read(&mut self, line: RawLine<'_>, mut record: Object<'_>) {
        let at = line.at(&record);
        let mut data = record.take("data");
        let kind = record.str("type").unwrap_or("(no type)".into());
        if kind == "subagent.started" {
            return self.start_sub_agent(at, record.string("agentId"), &data);
        }
        // Older versions tell a sub-agent's events only by the call that started it.
        let agent = record.str("agentId").or_else(|| data.str("parentToolCallId"));
        let thread = agent.map_or(0, |agent| self.thread_of(at, &agent));
        let conversation = &mut self.threads[thread].1;
        match kind.as_ref() {
            "assistant.turn_start" | "tool.execution_start" => {}
            "assistant.turn_end" => conversation.end_request(),
            "session.usage_record" => conversation.usage(at, &data.take("usage")),
            "assistant.message" => self.assistant_message(line, at, thread, &data),
            "tool.execution_complete" => self.result(line, at, thread, &mut data),
            "user.message" => conversation.user_message(line, at, &data),
            "assistant.reasoning" => conversation.reasoning(line, at, &data),
            "system.message" => self.system_message(line, at, thread, &data),
            "system.notification" | "skill.context_delivered" => {
                let origin = if kind == "system.notification" { Origin::Notice } else { Origin::Environment };
                let item = data.get("content").map(|text| blocks::input(line, text, Role::User, origin));
                item.into_iter().for_each(|item| conversation.notice(at, item));
            }
            "session.start" | "session.resume" => {
                self.configure(at, thread, data.string("selectedModel"), &data.object("context"))
            }
            "session.model_change" => self.configure(at, thread, data.string("newModel"), &Object::default()),
            "session.context_changed" => self.configure(at, thread, None, &data),
            "session.error" => conversation.error(at, event::failure(&data, "message")),
            "abort" => conversation.abort(at),
            "session.compaction_start" => conversation.start_compaction(),
            "session.compaction_complete" => conversation.end_compaction(at, &data),
            "session.truncation" => {
                conversation.truncate(at, data.number("messagesRemovedDuringTruncation").unwrap_or(0))
            }
            "session.context_cleared" => conversation.clear(at, &data),
            "permission.requested" => {
                let call = data.object("permissionRequest").string("toolCallId");
                self.questions.extend(data.string("requestId").zip(call));
            }
            "permission.completed" => self.answer(&data),
            "tool.user_requested" => {
                let command = data.object("arguments").string("command").or_else(|| data.string("toolName"));
                self.user_commands.extend(data.string("toolCallId").zip(command));
            }
            "subagent.completed" if data.flag("cancelled") == Some(true) => {
                self.end_sub_agent(&data, Outcome::Interrupted)
            }
            "subagent.completed" => self.end_sub_agent(&data, Outcome::Completed),
            "subagent.failed" => self.end_sub_agent(&data, Outcome::Failed),
            "session.info" if data.str("infoType").is_some_and(|it| it == "fork") => self.fork(&data),
            kind if event::is_bookkeeping(kind) => {}
            kind => conversation.steps.extend(at, [Body::Unknown(kind.into())]),
        }
    }

    /// The thread of the sub-agent `key`. It is made now if its start was not recorded.
    fn thread_of(&mut self, at: At, key: &str) -> usize {
        if let Some(thread) = self.sub_agents.get(key) {
            return *thread;
        }
        let settings = build!(Settings { cwd: self.cwd.clone(), ..Settings::default() });
        self.threads.push((Thread::new(at, settings, Vec::new()), Conversation::of_sub_agent()));
        self.sub_agents.insert(key.into(), self.threads.len() - 1);
        self.threads.len() - 1
    }

    fn start_sub_agent(&mut self, at: At, id: Option<String>, data: &Object<'_>) {
        let call_id = data.string("toolCallId").unwrap_or_default();
        let index = self.thread_of(at, id.as_deref().unwrap_or(&call_id));
        let thread = &mut self.threads[index].0;
        thread.name = data.string("agentDisplayName").or_else(|| data.string("agentName"));
        thread.settings.model = data.string("model");
        let spawn = |call: &Call| Spawn { thread: call.thread, step: call.step, call_id: Some(call_id.clone()) };
        thread.spawn = thread.spawn.take().or_else(|| self.calls.get(&call_id).map(spawn));
        self.sub_agents.insert(call_id, index);
    }

    fn end_sub_agent(&mut self, data: &Object<'_>, outcome: Outcome) {
        if let Some(index) = data.str("toolCallId").and_then(|id| self.sub_agents.get(id.as_ref())) {
            self.threads[*index].0.ending = Some(outcome);
        }
    }

    fn configure(&mut self, at: At, thread: usize, model: Option<String>, context: &Object<'_>) {
        let cwd = context.string("cwd");
        self.cwd = cwd.clone().or(self.cwd.take());
        self.threads[thread].1.configure(at, build!(Settings { model, cwd, ..Settings::default() }));
    }

    fn system_message(&mut self, line: RawLine<'_>, at: At, thread: usize, data: &Object<'_>) {
        let Some(content) = data.get("content") else { return };
        let conversation = &mut self.threads[thread].1;
        if data.str("role").is_some_and(|role| role == "developer") {
            return conversation.notice(at, blocks::input(line, content, Role::Developer, Origin::Environment));
        }
        self.has_system_prompt = true;
        conversation.configure(
            at,
            build!(Settings { instructions: Some(line.span(content, View::Text)), ..Settings::default() }),
        );
    }

    fn assistant_message(&mut self, line: RawLine<'_>, at: At, thread: usize, data: &Object<'_>) {
        let conversation = &mut self.threads[thread].1;
        let step = conversation.assistant_message(line, at, data);
        let Body::Reply(reply) = &conversation.steps.steps[step].body else { return };
        let parts = reply.parts.iter().rev().take_while(|part| part.at.place == at.place);
        for request in parts.filter_map(|part| Some(&part.call.as_ref()?.request)) {
            self.calls
                .insert(request.call_id.clone(), Call { thread, step, tool: request.name.clone(), permission: None });
        }
    }

    fn answer(&mut self, data: &Object<'_>) {
        let asked = data.str("requestId").and_then(|id| self.questions.remove(id.as_ref()));
        let Some(call) = data.string("toolCallId").or(asked).and_then(|id| self.calls.get_mut(&id)) else { return };
        // One call may need several permissions, and runs only if it gets them all.
        if call.permission.as_ref().is_none_or(|earlier| earlier.verdict == Verdict::Approved) {
            call.permission = event::permission(data).or(call.permission.take());
        }
    }

    fn result(&mut self, line: RawLine<'_>, at: At, thread: usize, data: &mut Object<'_>) {
        let Some(result) = event::result(line, data, self.cwd.as_deref()) else { return };
        let conversation = &mut self.threads[thread].1;
        if let Some(command) = self.user_commands.remove(&result.call_id) {
            let output = data.object("result").string("content").or_else(|| data.object("error").string("message"));
            let text = format!("$ {command}\n{}", output.unwrap_or_default());
            return conversation.notice(at, Item::message(Role::User, Origin::Notice, &text, &[]));
        }
        match self.calls.remove(&result.call_id) {
            Some(Call { tool, permission, .. }) => {
                conversation.result(at, result.with_permission(permission), Some(&tool))
            }
            None => conversation.result(at, result, None),
        }
    }

    /// A fork starts with a copy of its parent's events, and then says so. All that work counts for the parent.
    fn fork(&mut self, data: &Object<'_>) {
        let message = data.str("message").unwrap_or_default();
        let Some(names) = message.strip_prefix("Forked from ") else { return };
        // Each of the two sessions is given by its id, with or without a name before it.
        let words = names.split([' ', '(', ')', '.']);
        self.forked_from = words.filter(|word| uuid::Uuid::try_parse(word).is_ok()).nth_back(1).map(Into::into);
        self.threads.truncate(1);
        self.sub_agents.clear();
        self.calls.clear();
        let root = &mut self.threads[0].1;
        root.settle();
        root.steps.steps.iter_mut().rev().take_while(|step| step.is_own).for_each(|step| step.is_own = false);
    }
}
