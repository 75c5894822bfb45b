//! Giving each event of a session's bundles to the thread that it is about.

use std::collections::{HashMap, HashSet};

use rollbook_core::error::Result;
use rollbook_core::event::{Failure, InferenceStatus};
use rollbook_core::json::Object;
use rollbook_core::{FlawKind, Payload, ThreadId, build};

use super::log::Log;
use super::steps::{self, NEWEST_SCHEMA, Step};
use super::thread::Thread;
use super::{Bundle, Names};
use crate::codex::line;
use crate::{At, Derived};

/// Events that repeat, or only tie together, what others say.
const PASSED_OVER: [&str; 11] = [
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
    elsewhere: HashMap<String, ThreadId>,
    /// The thread of each turn, request and call that has started: a later event need not name it again.
    owners: HashMap<String, usize>,
    names: Names,
}

impl Reader {
    /// A reader of the threads that are not among `known`.
    pub(in crate::codex) fn except(known: HashMap<String, ThreadId>) -> Self {
        Self { elsewhere: known, ..Self::default() }
    }

    pub(in crate::codex) fn read(&mut self, bundle: &Bundle<'_>, out: &mut Derived) -> Result<()> {
        let steps = steps::read(bundle.log, bundle.index, out)?;
        let mut log = Log::new(bundle.payloads(), &steps);
        let Some(first) = steps.first() else { return Ok(()) };
        self.names.spans.extend(first.at.time.zip(steps.last().and_then(|last| last.at.time)));
        if !self.members.is_empty() && self.elsewhere.is_empty() {
            out.push(first.at, build!(Event::SessionResumed { version: String::new(), behaviour: None }));
        }
        self.members.iter_mut().for_each(|member| member.thread.resume(first.at, out));
        let alone = self.elsewhere.is_empty();
        if let Some(schema) = bundle.schema.filter(|schema| alone && *schema > NEWEST_SCHEMA) {
            warn(first.at, format!("The bundle has schema {schema}, and is read as if it had {NEWEST_SCHEMA}."), out);
        }
        let turns = |kinds: &[&str]| -> HashSet<_> {
            steps
                .iter()
                .filter(|step| kinds.contains(&step.kind.as_str()))
                .filter_map(|step| step.turn.as_ref())
                .collect()
        };
        let asking = turns(&["inference_started"]);
        let compacting = turns(&["compaction_request_started"]);
        let completes = |step: &&Step| {
            step.kind == "codex_turn_ended"
                && step.fields().str("status").is_some_and(|it| it == "completed" || it == "failed")
        };
        let ended: HashSet<_> = steps.iter().filter(completes).filter_map(|step| step.turn.as_ref()).collect();
        for (index, step) in steps.iter().enumerate() {
            if step.kind == "thread_started" {
                self.start_thread(step, &bundle.root, &mut log, out);
            } else if step.kind == "protocol_event_observed" {
                self.observe(step, &mut log, out);
            } else if !PASSED_OVER.contains(&step.kind.as_str()) {
                // A turn with no request did nothing but compact, unless it was cut short before its first.
                let is_real = |turn| asking.contains(turn) || !(compacting.contains(turn) || ended.contains(turn));
                self.step(step, step.turn.as_ref().is_none_or(is_real), &steps[index + 1..], bundle, &mut log, out);
            }
        }
        if let Some((at, count)) = log.left_out.filter(|_| alone) {
            self.names.incomplete = true;
            let message =
                format!("Codex left out all or part of {count} of the bundle's payloads, at its size limits.");
            warn(at, message, out);
        }
        for member in &mut self.members {
            member.thread.announce_settings(steps.last().unwrap_or(first).at, out);
        }
        Ok(())
    }

    fn step(
        &mut self,
        step: &Step,
        is_real: bool,
        later: &[Step],
        bundle: &Bundle<'_>,
        log: &mut Log<'_>,
        out: &mut Derived,
    ) {
        if self.elsewhere.contains_key(step.thread.as_ref().unwrap_or(&bundle.root)) {
            return;
        }
        let Some(handle) = handler(&step.kind) else {
            return if self.elsewhere.is_empty() {
                out.unknown(step.at, &step.kind)
            };
        };
        let fields = step.fields();
        let own_id =
            ["inference_call_id", "compaction_request_id", "tool_call_id"].iter().find_map(|key| fields.string(key));
        let id = own_id.or(step.turn.clone()).unwrap_or_default();
        let ends = matches!(handle, Handler::EndTurn | Handler::Respond(_));
        if ends && !self.owners.contains_key(&id) {
            return out.flaw(FlawKind::MissingParent, step.at.place, format!("it ends {id}, which never started"));
        }
        let index = match (&step.thread, self.owners.get(&id)) {
            (Some(name), _) => self.by_name.get(name).copied().unwrap_or_else(|| {
                out.flaw(
                    FlawKind::MissingParent,
                    step.at.place,
                    format!("it names thread {name}, which never started"),
                );
                self.add(step.at, name, None, &bundle.root, out)
            }),
            (None, Some(index)) => *index,
            (None, None) => self.add(step.at, &bundle.root, None, &bundle.root, out),
        };
        let thread = &mut self.members[index].thread;
        match handle {
            Handler::StartTurn => {
                self.names.turns.extend(thread.start_turn(step.at, is_real, out).map(|turn| (turn, id.clone())));
            }
            Handler::EndTurn => thread.end_turn(step, reported_error(&id, later, log), out),
            Handler::Request { compacts } => {
                if let Some(turn) = step.turn.as_ref().filter(|_| !thread.is_in_turn()) {
                    if !self.owners.contains_key(turn) {
                        out.flaw(
                            FlawKind::MissingParent,
                            step.at.place,
                            format!("it names turn {turn}, which never started"),
                        );
                    }
                    self.owners.insert(turn.clone(), index);
                }
                thread.request(step, compacts, log, out);
            }
            Handler::Respond(status) => thread.respond(step, status, log, out),
            Handler::Install => thread.install(step, log, out),
            Handler::StartTool => thread.tools.start(step, log, out),
            Handler::ToolRan => thread.tools.ran(step, log, out),
            Handler::EndTool => thread.tools.end(step, log, out),
            Handler::StartCell => thread.tools.start_cell(step, out),
            Handler::CellResponded => thread.tools.cell_responded(step, log, out),
        }
        self.owners.insert(id, index);
    }

    fn start_thread(&mut self, step: &Step, root: &str, log: &mut Log<'_>, out: &mut Derived) {
        let name = step.thread.as_deref().unwrap_or(root);
        if self.elsewhere.contains_key(name) {
            return;
        }
        let metadata = log.body(step, "metadata_payload", out).unwrap_or_default();
        let metadata = Object::parse(&metadata).unwrap_or_default();
        let index = self.add(step.at, name, Some((&step.fields(), &metadata)), root, out);
        let Thread { settings, tools, .. } = &mut self.members[index].thread;
        settings.cwd = metadata.string("cwd");
        settings.provider = metadata.string("provider_name");
        settings.model = metadata.string("model");
        let options = ["approval_policy", "sandbox_policy", "permissions_profile"]
            .map(|key| Some(format!("\"{key}\":{}", metadata.get(key)?.get())));
        settings.options =
            Some(Payload::new(format!("{{{}}}", Vec::from_iter(options.into_iter().flatten()).join(","))));
        tools.cwd.clone_from(&settings.cwd);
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
        let (event, metadata) = start.unwrap_or((&nothing, &nothing));
        let spawn = metadata.object("session_source").object("subagent").object("thread_spawn");
        let known = |name: &str| {
            self.by_name.get(name).map(|at| self.members[*at].thread.id).or(self.elsewhere.get(name).copied())
        };
        let parent = spawn.str("parent_thread_id").and_then(|parent| known(&parent)).or_else(|| known(root));
        // Every agent of the first multi-agent version has the path of the root.
        let path = event.string("agent_path").filter(|path| path != "/root");
        let shown = path.clone().or_else(|| metadata.string("nickname"));
        let id = ThreadId(out.push(at, build!(Event::ThreadStarted { name: shown, parent, spawned_by: None })));
        self.names.threads.insert(name.into(), id);
        self.by_name.insert(name.into(), self.members.len());
        self.members.push(Member { thread: Thread::new(id), names: (name.into(), path), parent });
        self.members.len() - 1
    }

    fn observe(&mut self, step: &Step, log: &mut Log<'_>, out: &mut Derived) {
        match step.fields().str("event_type").as_deref() {
            Some("turn_started") => {
                let window = |event: &Object<'_>| event.string("turn_id").zip(event.number("model_context_window"));
                if let Some((turn, window)) = log.with(step, "event_payload", out, window).flatten()
                    && let Some(index) = self.owners.get(&turn)
                {
                    self.members[*index].thread.settings.context_window = Some(window);
                }
            }
            Some("warning") if self.elsewhere.is_empty() => {
                let message = log.with(step, "event_payload", out, |event| event.string("message")).flatten();
                message.into_iter().for_each(|message| warn(step.at, message, out));
            }
            // It has been looked at from its turn's end. This reports it if it is lost.
            Some("turn_complete") => drop(log.with(step, "event_payload", out, |_| ())),
            _ => {}
        }
    }

    /// Each thread that was read, with its parent and with what that parent's calls may call it.
    pub(in crate::codex) fn threads(&self) -> impl Iterator<Item = (ThreadId, Option<ThreadId>, [Option<&String>; 2])> {
        self.members
            .iter()
            .map(|Member { thread, names, parent }| (thread.id, *parent, [Some(&names.0), names.1.as_ref()]))
    }

    /// Ties sub-agents to the calls that spawned them.
    pub(in crate::codex) fn finish(self, out: &mut Derived) -> Names {
        for (child, parent, names) in self.threads() {
            if let Some(parent) = self.members.iter().find(|member| Some(member.thread.id) == parent) {
                parent.thread.tools.children.link(child, names, out);
            }
        }
        if self.members.iter().any(|member| member.thread.tools.children.any_missing()) {
            out.lacks(rollbook_core::event::Gap::SubAgents);
        }
        self.names
    }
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
fn reported_error(turn: &str, later: &[Step], log: &mut Log<'_>) -> Option<Failure> {
    let is_report = |step: &&Step| {
        step.kind == "protocol_event_observed"
            && step.fields().str("event_type").is_some_and(|it| it == "turn_complete")
    };
    let error = |event: &Object<'_>| (event.str("turn_id")? == turn).then(|| event.get("error").map(line::failure));
    let mut reports = later.iter().take(REPORT_WITHIN).filter(is_report);
    reports.find_map(|step| log.peek(step, "event_payload").and_then(|body| error(&Object::parse(&body)?)))?
}

fn warn(at: At, message: String, out: &mut Derived) {
    out.push(at, build!(Event::Warned { thread: None, approval: None, message }));
}
