//! A thread's calls: pairing outputs and UI events with them, and finding the threads that they spawned.

use std::cell::Cell;
use std::collections::BTreeMap;

use rollbook_core::builder::{CallRequest, EventWriter, ThreadBuilder};
use rollbook_core::event::{CallKind, CallResult, CallStatus, Requester};
use rollbook_core::{CallId, InferenceId, Payload, ThreadId, ToolCall, build, json};

use super::line::CallLine;
use super::output::{Execution, Output, ResultHints, RunReport, relative_to};
use super::tools::{CLOSE_AGENT, call_kind};
use crate::derived::{At, Derived};

/// Writes a call that the provider ran itself, such as a web search. It gets no output.
pub(super) fn add_hosted(thread: &mut ThreadBuilder, inference: InferenceId, line: &CallLine, out: &mut Derived) {
    let call = thread.request_completed_call(out, Requester::Model(inference), line.request());
    thread.finish_call(out, call, CallResult::new(CallStatus::Succeeded, ""));
}

/// A thread's calls that spawned or closed another thread.
#[derive(Default)]
pub(super) struct Children {
    spawns: Vec<SpawnCall>,
    /// The arguments of each call that closed one.
    closes: Vec<(At, String)>,
}

struct SpawnCall {
    at: At,
    call: CallId,
    /// The id or the path of the thread.
    child: String,
    is_linked: Cell<bool>,
}

impl Children {
    pub(super) fn note_request(&mut self, at: At, call: &ToolCall) {
        self.closes.extend((call.name == CLOSE_AGENT).then(|| (at, call.input.clone())));
    }

    pub(super) fn note_result(&mut self, at: At, call: CallId, child: Option<String>) {
        self.spawns.extend(child.map(|child| SpawnCall { at, call, child, is_linked: Cell::new(false) }));
    }

    /// Writes which call spawned `child`, which goes by these `names`, and whether one closed it.
    pub(super) fn link(&self, child: ThreadId, names: [Option<&String>; 2], out: &mut Derived) {
        // A path can be used again once its agent is closed, so each spawn is taken only once.
        let spawn = self.spawns.iter().find(|it| names.contains(&Some(&it.child)) && !it.is_linked.replace(true));
        if let Some(spawn) = spawn {
            out.at(spawn.at).write(build!(Event::ThreadLinked { thread: child, spawned_by: spawn.call }));
        }
        let names_child = |input: &str| names.iter().flatten().any(|name| input.contains(&json::quote(name)));
        if let Some((at, _)) = self.closes.iter().find(|(_, input)| names_child(input)) {
            out.at(*at).write(build!(Event::ThreadClosed { thread: child }));
        }
    }

    /// Whether a thread was spawned that has not been linked.
    pub(super) fn any_missing(&self) -> bool {
        self.spawns.iter().any(|spawn| !spawn.is_linked.get())
    }
}

/// The calls in one thread's rollouts.
#[derive(Default)]
pub(super) struct Calls {
    /// What is known of each call until its output comes: from its arguments, and from its UI event.
    awaited: BTreeMap<CallId, (ResultHints, Option<RunReport>)>,
    last_cell: Option<CallId>,
    pub(super) children: Children,
}

impl Calls {
    pub(super) fn request(
        &mut self,
        thread: &mut ThreadBuilder,
        at: At,
        inference: InferenceId,
        line: &CallLine,
        out: &mut Derived,
    ) {
        if let Some(earlier) = thread.call(&line.call.call_id) {
            self.awaited.remove(&earlier);
        }
        let id = thread.request_call(out.at(at), Requester::Model(inference), line.request());
        if call_kind(&line.call) == CallKind::CodeCell {
            self.last_cell = Some(id);
        }
        self.children.note_request(at, &line.call);
        self.awaited.insert(id, (line.hints.clone(), None));
    }

    pub(super) fn finish(
        &mut self,
        thread: &mut ThreadBuilder,
        at: At,
        call: CallId,
        output: &Output,
        out: &mut Derived,
    ) {
        let (hints, report) = self.awaited.remove(&call).unwrap_or_default();
        thread.finish_call(out.at(at), call, hints.result(output, report, thread.settings.cwd.as_deref()));
        self.children.note_result(at, call, hints.spawned(output));
    }

    /// Takes a UI event about how a tool ran. If the model did not ask for that call, the latest code cell did.
    pub(super) fn executed(&mut self, thread: &mut ThreadBuilder, at: At, execution: Execution, out: &mut Derived) {
        let Execution { call_id, name, command, started, mut report, output } = execution;
        report.files = relative_to(thread.settings.cwd.as_deref(), &report.files);
        if let Some(call) = thread.call(&call_id) {
            self.awaited.entry(call).and_modify(|(_, awaited)| *awaited = Some(report));
        } else if let Some(cell) = self.last_cell {
            let request =
                CallRequest { inferred: true, command, ..CallRequest::new(call_id, name, Payload::default()) };
            let started = At { time: started.or(at.time), ..at };
            let call = thread.request_completed_call(out.at(started), Requester::CodeCell(cell), request);
            let RunReport { status, exit_code, files } = report;
            let result = build!(CallResult { exit_code, files, ..CallResult::new(status, output) });
            thread.finish_call(out.at(at), call, result);
        }
    }
}
