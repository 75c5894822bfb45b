//! Giving each event of a session's bundles to the thread that it is about.

use std::collections::{HashMap, HashSet};

use rollbook_core::builder::{EventWriter, ThreadBuilder};
use rollbook_core::error::Result;
use rollbook_core::event::{Failure, Gap, InferenceStatus};
use rollbook_core::json::Object;
use rollbook_core::{FlawKind, Payload, ThreadId, build};

use super::bodies::Bodies;
use super::events::{self, LogEvent, NEWEST_SCHEMA};
use super::thread::Thread;
use super::{Bundle, BundleIds};
use crate::codex::line;
use crate::derived::{At, Derived};

/// Events that repeat, or only tie together, what others say.
const IGNORED: [&str; 11] = [
    "rollout_started",
    "rollout_ended",
    "thread_ended",
    "thread_resumed",
    "recording_completed",
    "history_item_accepted",
    "tool_call_runtime_started",
    "mcp_tool_call_correlation_assigned",
    "stdin_target_resolved",
    "code_cell_wait_target_resolved",
    "agent_result_observed",
];
/// The protocol event that tells how a turn ended comes within this many events of its end, other threads' included.
const REPORT_WITHIN: usize = 64;

struct Member {
    thread: Thread,
    /// Its id and its path.
    names: (String, Option<String>),
    parent: Option<ThreadId>,
}

/// Reads the bundles of one session, oldest first.
#[derive(Default)]
pub(in crate::codex) struct Reader {
    members: Vec<Member>,
    by_name: HashMap<String, usize>,
    /// Threads that are known from their rollouts, and are not to be read again.
    with_rollouts: HashMap<String, ThreadId>,
    /// The thread of each turn, request and call that has started: a later event need not name it again.
    owners: HashMap<String, usize>,
    ids: BundleIds,
}

impl Reader {
    /// A reader of the threads that are not among `known`.
    pub(in crate::codex) fn except(known: HashMap<String, ThreadId>) -> Self {
        Self { with_rollouts: known, ..Self::default() }
    }

    pub(in crate::codex) fn read(&mut self, bundle: &Bundle<'_>, out: &mut Derived) -> Result<()> {
        let events = events::read(bundle.log, bundle.index, out)?;
        let mut bodies = Bodies::new(bundle.payloads(), &events);
        let Some(first) = events.first() else { return Ok(()) };
        self.ids.spans.extend(first.at.time.zip(events.last().and_then(|last| last.at.time)));
        if !self.members.is_empty() && self.with_rollouts.is_empty() {
            out.at(first.at).write(build!(Event::SessionResumed { version: String::new(), behaviour: None }));
        }
        self.members.iter_mut().for_each(|member| member.thread.resume(out.at(first.at)));
        let is_first_reading = self.with_rollouts.is_empty();
        if let Some(schema) = bundle.schema.filter(|schema| is_first_reading && *schema > NEWEST_SCHEMA) {
            warn(first.at, format!("The bundle has schema {schema}, and is read as if it had {NEWEST_SCHEMA}."), out);
        }
        let empty_turns = turns_without_work(&events);
        for (index, event) in events.iter().enumerate() {
            if event.kind == "thread_started" {
                self.start_thread(event, &bundle.root, &mut bodies, out);
            } else if event.kind == "protocol_event_observed" {
                self.observe(event, &mut bodies, out);
            } else if !IGNORED.contains(&event.kind.as_str()) {
                let is_real = event.turn.as_ref().is_none_or(|turn| !empty_turns.contains(turn));
                self.dispatch(event, is_real, &events[index + 1..], bundle, &mut bodies, out);
            }
        }
        if let Some((at, count)) = bodies.left_out.filter(|_| is_first_reading) {
            self.ids.incomplete = true;
            let message =
                format!("Codex left out all or part of {count} of the bundle's payloads, at its size limits.");
            warn(at, message, out);
        }
        for member in &mut self.members {
            member.thread.builder.write_settings(out.at(events.last().unwrap_or(first).at));
        }
        Ok(())
    }

    fn dispatch(
        &mut self,
        event: &LogEvent,
        is_real: bool,
        later: &[LogEvent],
        bundle: &Bundle<'_>,
        bodies: &mut Bodies<'_>,
        out: &mut Derived,
    ) {
        if self.with_rollouts.contains_key(event.thread.as_ref().unwrap_or(&bundle.root)) {
            return;
        }
        let Some(handle) = handler(&event.kind) else {
            if self.with_rollouts.is_empty() {
                out.unknown(event.at, &event.kind);
            }
            return;
        };
        let fields = event.fields();
        let own_id =
            ["inference_call_id", "compaction_request_id", "tool_call_id"].iter().find_map(|key| fields.string(key));
        let id = own_id.or(event.turn.clone()).unwrap_or_default();
        let never_started = |what: String, out: &mut Derived| {
            out.flaw(FlawKind::MissingParent, event.at.place, what + ", which never started");
        };
        let ends = matches!(handle, Handler::EndTurn | Handler::Respond(_));
        if ends && !self.owners.contains_key(&id) {
            return never_started(format!("it ends {id}"), out);
        }
        let index = match (&event.thread, self.owners.get(&id)) {
            (Some(name), _) => self.by_name.get(name).copied().unwrap_or_else(|| {
                never_started(format!("it names thread {name}"), out);
                self.add(event.at, name, None, &bundle.root, out)
            }),
            (None, Some(index)) => *index,
            (None, None) => self.add(event.at, &bundle.root, None, &bundle.root, out),
        };
        let thread = &mut self.members[index].thread;
        match handle {
            Handler::StartTurn => {
                self.ids.turns.extend(thread.start_turn(event.at, is_real, out).map(|turn| (turn, id.clone())));
            }
            Handler::EndTurn => thread.end_turn(event, reported_error(&id, later, bodies), out),
            Handler::Request { compacts } => {
                if let Some(turn) = event.turn.as_ref().filter(|_| !thread.is_in_turn()) {
                    if !self.owners.contains_key(turn) {
                        never_started(format!("it names turn {turn}"), out);
                    }
                    self.owners.insert(turn.clone(), index);
                }
                thread.request(event, compacts, bodies, out);
            }
            Handler::Respond(status) => thread.respond(event, status, bodies, out),
            Handler::Install => thread.install_summary(event, bodies, out),
            Handler::StartTool => thread.start_tool(event, bodies, out),
            Handler::ToolRan => thread.tool_ran(event, bodies, out),
            Handler::EndTool => thread.end_tool(event, bodies, out),
            Handler::StartCell => thread.start_cell(event, out),
            Handler::CellResponded => thread.cell_responded(event, bodies, out),
        }
        self.owners.insert(id, index);
    }

    fn start_thread(&mut self, event: &LogEvent, root: &str, bodies: &mut Bodies<'_>, out: &mut Derived) {
        let name = event.thread.as_deref().unwrap_or(root);
        if self.with_rollouts.contains_key(name) {
            return;
        }
        let metadata = bodies.body(event, "metadata_payload", out).unwrap_or_default();
        let metadata = Object::parse(&metadata).unwrap_or_default();
        let index = self.add(event.at, name, Some((&event.fields(), &metadata)), root, out);
        let settings = &mut self.members[index].thread.builder.settings;
        settings.cwd = metadata.string("cwd");
        settings.provider = metadata.string("provider_name");
        settings.model = metadata.string("model");
        let options = metadata.only(&["approval_policy", "sandbox_policy", "permissions_profile"]);
        settings.options = Some(Payload::new(options));
    }

    /// The thread `name`, which is started if it is new. `start` is its first event and its metadata.
    fn add(
        &mut self,
        at: At,
        name: &str,
        start: Option<(&Object<'_>, &Object<'_>)>,
        root: &str,
        out: &mut Derived,
    ) -> usize {
        if let Some(index) = self.by_name.get(name) {
            return *index;
        }
        let nothing = Object::default();
        let (fields, metadata) = start.unwrap_or((&nothing, &nothing));
        let spawn = metadata.object("session_source").object("subagent").object("thread_spawn");
        let known = |name: &str| {
            self.by_name
                .get(name)
                .map(|at| self.members[*at].thread.builder.id())
                .or(self.with_rollouts.get(name).copied())
        };
        let parent = spawn.str("parent_thread_id").and_then(|parent| known(&parent)).or_else(|| known(root));
        // Every agent of the first multi-agent version has the path of the root.
        let path = fields.string("agent_path").filter(|path| path != "/root");
        let shown = path.clone().or_else(|| metadata.string("nickname"));
        let builder = ThreadBuilder::start(out.at(at), shown, parent, None);
        self.ids.threads.insert(name.into(), builder.id());
        self.by_name.insert(name.into(), self.members.len());
        self.members.push(Member { thread: Thread::new(builder), names: (name.into(), path), parent });
        self.members.len() - 1
    }

    fn observe(&mut self, event: &LogEvent, bodies: &mut Bodies<'_>, out: &mut Derived) {
        match event.fields().str("event_type").as_deref() {
            Some("turn_started") => {
                let window = |body: &Object<'_>| body.string("turn_id").zip(body.number("model_context_window"));
                if let Some((turn, window)) = bodies.parse(event, "event_payload", out, window).flatten()
                    && let Some(index) = self.owners.get(&turn)
                {
                    self.members[*index].thread.builder.settings.context_window = Some(window);
                }
            }
            Some("warning") if self.with_rollouts.is_empty() => {
                let message = bodies.parse(event, "event_payload", out, |body| body.string("message")).flatten();
                message.into_iter().for_each(|message| warn(event.at, message, out));
            }
            // `reported_error` has read this payload already. Reading it here reports it if it is lost.
            Some("turn_complete") => drop(bodies.parse(event, "event_payload", out, |_| ())),
            _ => {}
        }
    }

    /// Each thread that was read, with its parent and with the names by which that parent's calls may refer to it.
    pub(in crate::codex) fn threads(&self) -> impl Iterator<Item = (ThreadId, Option<ThreadId>, [Option<&String>; 2])> {
        self.members
            .iter()
            .map(|Member { thread, names, parent }| (thread.builder.id(), *parent, [Some(&names.0), names.1.as_ref()]))
    }

    /// Ties sub-agents to the calls that spawned them.
    pub(in crate::codex) fn finish(self, out: &mut Derived) -> BundleIds {
        for (child, parent, names) in self.threads() {
            if let Some(parent) = self.members.iter().find(|member| Some(member.thread.builder.id()) == parent) {
                parent.thread.calls.children.link(child, names, out);
            }
        }
        if self.members.iter().any(|member| member.thread.calls.children.any_missing()) {
            out.add_gap(Gap::SubAgents);
        }
        self.ids
    }
}

/// The turns that made no request of their own, and either compacted or ran to their end.
fn turns_without_work(events: &[LogEvent]) -> HashSet<&String> {
    let is_sign = |event: &&LogEvent| match event.kind.as_str() {
        "codex_turn_ended" => matches!(event.fields().str("status").as_deref(), Some("completed" | "failed")),
        kind => kind == "compaction_request_started",
    };
    let mut turns: HashSet<_> = events.iter().filter(is_sign).filter_map(|event| event.turn.as_ref()).collect();
    for turn in events.iter().filter(|event| event.kind == "inference_started").filter_map(|event| event.turn.as_ref())
    {
        turns.remove(turn);
    }
    turns
}

#[derive(Clone, Copy)]
enum Handler {
    StartTurn,
    EndTurn,
    Request { compacts: bool },
    Respond(InferenceStatus),
    Install,
    StartTool,
    ToolRan,
    EndTool,
    StartCell,
    CellResponded,
}

fn handler(kind: &str) -> Option<Handler> {
    Some(match kind {
        "codex_turn_started" => Handler::StartTurn,
        "codex_turn_ended" => Handler::EndTurn,
        "inference_started" => Handler::Request { compacts: false },
        "compaction_request_started" => Handler::Request { compacts: true },
        "inference_completed" | "compaction_request_completed" => Handler::Respond(InferenceStatus::Completed),
        "inference_failed" | "compaction_request_failed" => Handler::Respond(InferenceStatus::Failed),
        "inference_cancelled" => Handler::Respond(InferenceStatus::Cancelled),
        "compaction_installed" => Handler::Install,
        "tool_call_started" => Handler::StartTool,
        "tool_call_runtime_ended" => Handler::ToolRan,
        "tool_call_ended" => Handler::EndTool,
        "code_cell_started" => Handler::StartCell,
        "code_cell_initial_response" | "code_cell_ended" => Handler::CellResponded,
        _ => return None,
    })
}

/// The error in the `turn_complete` of `turn`, which follows the turn's end.
fn reported_error(turn: &str, later: &[LogEvent], bodies: &mut Bodies<'_>) -> Option<Failure> {
    let is_report = |event: &&LogEvent| {
        event.kind == "protocol_event_observed"
            && event.fields().str("event_type").is_some_and(|it| it == "turn_complete")
    };
    let error = |body: &Object<'_>| (body.str("turn_id")? == turn).then(|| body.get("error").map(line::failure));
    let mut reports = later.iter().take(REPORT_WITHIN).filter(is_report);
    reports.find_map(|event| bodies.peek(event, "event_payload").and_then(|body| error(&Object::parse(&body)?)))?
}

fn warn(at: At, message: String, out: &mut Derived) {
    out.at(at).write(build!(Event::Warned { thread: None, approval: None, message }));
}
