//! A thread's calls: pairing outputs and UI events with them, and finding the threads that they spawned.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use rollbook_core::event::{CallKind, CallResult, CallStatus, Event, FileChange, Requester};
use rollbook_core::names::Names;
use rollbook_core::{CallId, InferenceId, ThreadId, ToolCall, build};

use super::line::CallLine;
use super::output::{Execution, Output};
use crate::{At, Derived, relative};

/// What is known of a call until its output comes.
#[derive(Default)]
struct Awaited {
    /// What a UI event said of it before its output came.
    ran: Option<Ran>,
    hints: Hints,
}

/// The status, exit code and changed files that a UI event gives.
pub(super) type Ran = (CallStatus, Option<i32>, Vec<FileChange>);

/// What a call's arguments say about its result.
#[derive(Default)]
pub(super) struct Hints {
    polls: Option<u64>,
    patches: Vec<FileChange>,
    spawns: bool,
}

impl Hints {
    pub(super) fn of(line: &CallLine) -> Self {
        Self { polls: line.polls, patches: line.patches.clone(), spawns: line.call.name == "spawn_agent" }
    }

    /// The result of the call, from its output and from its UI event if it has one.
    pub(super) fn result(&self, output: &Output, ran: Option<Ran>, cwd: Option<&str>) -> CallResult {
        let (status, exit_code, mut files) = ran.unwrap_or((output.status, None, Vec::new()));
        let status =
            if output.status == CallStatus::Succeeded || status == CallStatus::Denied { status } else { output.status };
        let exit_code =
            output.exit_code.or(exit_code.filter(|_| matches!(status, CallStatus::Succeeded | CallStatus::Failed)));
        if files.is_empty() && output.patched {
            files.clone_from(&self.patches);
        }
        let process = output.process.or(exit_code.and(self.polls));
        build!(CallResult {
            exit_code,
            process,
            files: inside(&files, cwd),
            ..CallResult::new(status, output.text.clone())
        })
    }

    /// The thread that the call spawned, by id or by path.
    pub(super) fn spawned(&self, output: &Output) -> Option<String> {
        output.spawned.clone().filter(|_| self.spawns)
    }
}

/// The same changes, with paths relative to `cwd` where they are inside it.
fn inside(files: &[FileChange], cwd: Option<&str>) -> Vec<FileChange> {
    files.iter().map(|file| build!(FileChange { path: relative(cwd, &file.path).into(), ..file.clone() })).collect()
}

/// The event for a call that `requester` asked for.
pub(super) fn requested(requester: Requester, line: &CallLine) -> Event {
    let call = &line.call;
    build!(Event::CallRequested {
        requester,
        inferred: false,
        kind: if is_cell(call) { CallKind::CodeCell } else { CallKind::Tool },
        call_id: call.call_id.clone(),
        name: call.name.clone(),
        namespace: call.namespace.clone(),
        input: line.input.clone(),
        command: line.command.clone(),
    })
}

pub(super) fn is_cell(call: &ToolCall) -> bool {
    call.freeform && call.name == "exec"
}

/// A thread's calls that spawned or closed another, each with the text that names that one.
#[derive(Default)]
pub(super) struct Children {
    spawns: Vec<(At, CallId, String, Cell<bool>)>,
    closes: Vec<(At, String)>,
}

impl Children {
    pub(super) fn requested(&mut self, at: At, call: &ToolCall) {
        self.closes.extend((call.name == "close_agent").then(|| (at, call.input.clone())));
    }

    pub(super) fn spawned(&mut self, at: At, call: CallId, name: Option<String>) {
        self.spawns.extend(name.map(|name| (at, call, name, Cell::new(false))));
    }

    /// Says which call spawned `child`, which goes by these `names`, and whether one closed it.
    pub(super) fn link(&self, child: ThreadId, names: [Option<&String>; 2], out: &mut Derived) {
        // A path can be used again once its agent is closed, so each spawn is taken only once.
        let spawn = self.spawns.iter().find(|(.., name, taken)| names.contains(&Some(name)) && !taken.replace(true));
        if let Some((at, call, ..)) = spawn {
            out.push(*at, build!(Event::ThreadLinked { thread: child, spawned_by: *call }));
        }
        let names_child =
            |input: &str| names.iter().flatten().any(|name| input.contains(&rollbook_core::json::quote(name)));
        if let Some((at, _)) = self.closes.iter().find(|(_, input)| names_child(input)) {
            out.push(*at, build!(Event::ThreadClosed { thread: child }));
        }
    }

    /// Whether a thread was spawned that has not been linked.
    pub(super) fn any_missing(&self) -> bool {
        self.spawns.iter().any(|(.., taken)| !taken.get())
    }
}

#[derive(Default)]
pub(super) struct Calls {
    call_ids: Names,
    /// For each of those, the latest call that has it.
    latest: Vec<CallId>,
    awaited: BTreeMap<CallId, Awaited>,
    /// The calls of this turn that have no output yet.
    pending: BTreeSet<CallId>,
    last_cell: Option<CallId>,
    pub(super) children: Children,
}

impl Calls {
    pub(super) fn id(&self, call_id: &str) -> Option<CallId> {
        self.call_ids.number(call_id).map(|number| self.latest[number as usize])
    }

    /// The model asked for a call. One that the provider runs itself, such as a web search, gets no output.
    pub(super) fn request(&mut self, at: At, inference: InferenceId, line: &CallLine, hosted: bool, out: &mut Derived) {
        let call = &line.call;
        let id = CallId(out.push(at, requested(Requester::Model(inference), line)));
        if hosted {
            out.push(
                at,
                build!(Event::CallFinished { call: id, result: CallResult::new(CallStatus::Succeeded, "").into() }),
            );
            return;
        }
        self.last_cell = is_cell(call).then_some(id).or(self.last_cell);
        self.children.requested(at, call);
        match self.call_ids.add(&call.call_id) {
            (_, true) => self.latest.push(id),
            (number, false) => {
                let earlier = std::mem::replace(&mut self.latest[number as usize], id);
                self.pending.remove(&earlier);
                self.awaited.remove(&earlier);
            }
        }
        self.pending.insert(id);
        self.awaited.insert(id, Awaited { ran: None, hints: Hints::of(line) });
    }

    pub(super) fn answer(
        &mut self,
        at: At,
        call_id: &str,
        output: &Output,
        cwd: Option<&str>,
        out: &mut Derived,
    ) -> Option<CallId> {
        let call = self.id(call_id)?;
        self.pending.remove(&call);
        let Awaited { ran, hints } = self.awaited.remove(&call).unwrap_or_default();
        out.push(at, build!(Event::CallFinished { call, result: hints.result(output, ran, cwd).into() }));
        self.children.spawned(at, call, hints.spawned(output));
        Some(call)
    }

    /// A UI event told how a tool ran. If the model did not ask for that call, the latest code cell did.
    pub(super) fn executed(&mut self, at: At, ran: &Execution, cwd: Option<&str>, out: &mut Derived) {
        let files = inside(&ran.files, cwd);
        if let Some(call) = self.id(&ran.call_id) {
            self.awaited.entry(call).and_modify(|awaited| awaited.ran = Some((ran.status, ran.exit_code, files)));
        } else if let Some(cell) = self.last_cell {
            let event = build!(Event::CallRequested {
                requester: Requester::CodeCell(cell),
                inferred: true,
                kind: CallKind::Tool,
                call_id: ran.call_id.clone(),
                name: ran.name.clone(),
                namespace: None,
                input: rollbook_core::Payload::default(),
                command: ran.command.clone(),
            });
            let call = CallId(out.push(At { time: ran.started.or(at.time), ..at }, event));
            let result = build!(CallResult {
                exit_code: ran.exit_code,
                files,
                ..CallResult::new(ran.status, ran.output.clone())
            });
            out.push(at, build!(Event::CallFinished { call, result: result.into() }));
        }
    }

    /// Ends the calls that are still open: with `status` if their turn was cut short, and otherwise not at all.
    pub(super) fn abandon(&mut self, at: At, status: Option<CallStatus>, out: &mut Derived) {
        let pending = std::mem::take(&mut self.pending);
        let Some(status) = status else { return };
        for call in pending {
            out.push(
                at,
                build!(Event::CallClosed { call, status, message: "Codex wrote no output for this call.".into() }),
            );
        }
    }
}
