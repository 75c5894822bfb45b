//! A thread's calls: pairing outputs and UI events with them, and finding the threads that they spawned.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};

use rollbook_core::builder::{CallRequest, EventWriter, ThreadBuilder};
use rollbook_core::event::{CallKind, CallResult, CallStatus, Requester};
use rollbook_core::json::TokenKind;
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
    /// By the id or the path of the thread, the calls that spawned it and have not been linked to it yet.
    spawns: RefCell<HashMap<String, VecDeque<(At, CallId)>>>,
    /// By each string in its arguments, the first call that closed a thread.
    closes: HashMap<Vec<u8>, At>,
}

impl Children {
    pub(super) fn note_request(&mut self, at: At, call: &ToolCall) {
        let input = if call.name == CLOSE_AGENT { call.input.as_bytes() } else { &[] };
        for (_, place) in json::tokens(input).filter(|(kind, _)| *kind == TokenKind::String) {
            self.closes.entry(input[place].to_vec()).or_insert(at);
        }
    }

    pub(super) fn note_result(&mut self, at: At, call: CallId, child: Option<String>) {
        if let Some(child) = child {
            self.spawns.get_mut().entry(child).or_default().push_back((at, call));
        }
    }

    /// Writes which call spawned `child`, which goes by these `names`, and whether one closed it.
    pub(super) fn link(&self, child: ThreadId, names: [Option<&String>; 2], out: &mut Derived) {
        let names = || names.into_iter().flatten();
        // A path can be used again once its agent is closed, so each spawn is taken only once.
        if let Some((at, call)) = names().find_map(|name| self.spawns.borrow_mut().get_mut(name)?.pop_front()) {
            out.at(at).write(build!(Event::ThreadLinked { thread: child, spawned_by: call }));
        }
        if let Some(at) = names().find_map(|name| self.closes.get(name.as_bytes())) {
            out.at(*at).write(build!(Event::ThreadClosed { thread: child }));
        }
    }

    /// Whether a thread was spawned that has not been linked.
    pub(super) fn any_missing(&self) -> bool {
        self.spawns.borrow().values().any(|calls| !calls.is_empty())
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
