//! A thread's calls: pairing outputs and UI events with them, and finding the threads that they spawned.

use std::collections::HashMap;

use super::Head;
use super::line::CallLine;
use super::output::{Execution, Output};
use crate::event::{CallKind, CallResult, CallStatus, Event, FileChange, Requester};
use crate::import::{At, Derived};
use crate::{CallId, InferenceId, ThreadId};

struct Known {
    id: CallId,
    answered: bool,
    /// What a UI event said of it before its output came.
    ran: Option<(CallStatus, Option<i32>, Vec<FileChange>)>,
}

#[derive(Default)]
pub(super) struct Calls {
    by_id: HashMap<String, Known>,
    /// Calls that had no output when they were last looked at, oldest first.
    pending: Vec<String>,
    last_cell: Option<CallId>,
    /// Calls that spawned or closed a thread, with the text that names it.
    spawns: Vec<(At, CallId, String)>,
    closes: Vec<(At, String)>,
}

impl Calls {
    pub(super) fn id(&self, call_id: &str) -> Option<CallId> {
        self.by_id.get(call_id).map(|known| known.id)
    }

    /// The model asked for a call. One that the provider runs itself, such as a web search, gets no output.
    pub(super) fn request(&mut self, at: At, inference: InferenceId, line: &CallLine, hosted: bool, out: &mut Derived) {
        let call = &line.call;
        let kind = if call.freeform && call.name == "exec" { CallKind::CodeCell } else { CallKind::Tool };
        let event = Event::CallRequested {
            requester: Requester::Model(inference),
            inferred: false,
            kind,
            call_id: call.call_id.clone(),
            name: call.name.clone(),
            namespace: call.namespace.clone(),
            input: line.input.clone(),
            command: line.command.clone(),
        };
        let id = CallId(out.push(at, event));
        if hosted {
            out.push(at, Event::CallFinished { call: id, result: CallResult::new(CallStatus::Succeeded, "").into() });
            return;
        }
        self.last_cell = (kind == CallKind::CodeCell).then_some(id).or(self.last_cell);
        self.closes.extend((call.name == "close_agent").then(|| (at, call.input.clone())));
        self.pending.push(call.call_id.clone());
        self.by_id.insert(call.call_id.clone(), Known { id, answered: false, ran: None });
    }

    pub(super) fn answer(&mut self, at: At, call_id: &str, output: &Output, out: &mut Derived) -> Option<CallId> {
        let known = self.by_id.get_mut(call_id)?;
        known.answered = true;
        let (status, exit_code, files) = known.ran.take().unwrap_or((output.status, None, Vec::new()));
        let status =
            if output.status == CallStatus::Succeeded || status == CallStatus::Denied { status } else { output.status };
        let exit_code =
            output.exit_code.or(exit_code.filter(|_| matches!(status, CallStatus::Succeeded | CallStatus::Failed)));
        let result =
            CallResult { exit_code, process: output.process, files, ..CallResult::new(status, output.text.clone()) };
        out.push(at, Event::CallFinished { call: known.id, result: result.into() });
        self.spawns.extend(output.spawned.clone().map(|name| (at, known.id, name)));
        Some(known.id)
    }

    /// A UI event told how a tool ran. If the model did not ask for that call, the latest code cell did.
    pub(super) fn executed(&mut self, at: At, ran: &Execution, cwd: Option<&str>, out: &mut Derived) {
        let inside = |file: &FileChange| {
            let relative = cwd.and_then(|cwd| file.path.strip_prefix(cwd.trim_end_matches('/'))?.strip_prefix('/'));
            FileChange { path: relative.unwrap_or(&file.path).to_owned(), ..file.clone() }
        };
        let files = ran.files.iter().map(inside).collect();
        if let Some(known) = self.by_id.get_mut(&ran.call_id) {
            known.ran = Some((ran.status, ran.exit_code, files));
        } else if let Some(cell) = self.last_cell {
            let event = Event::CallRequested {
                requester: Requester::CodeCell(cell),
                inferred: true,
                kind: CallKind::Tool,
                call_id: ran.call_id.clone(),
                name: ran.name.clone(),
                namespace: None,
                input: crate::Payload::default(),
                command: ran.command.clone(),
            };
            let call = CallId(out.push(At { time: ran.started.or(at.time), ..at }, event));
            let result =
                CallResult { exit_code: ran.exit_code, files, ..CallResult::new(ran.status, ran.output.clone()) };
            out.push(at, Event::CallFinished { call, result: result.into() });
        }
    }

    /// Ends the calls that are still open: with `status` if their turn was cut short, and otherwise not at all.
    pub(super) fn abandon(&mut self, at: At, status: Option<CallStatus>, out: &mut Derived) {
        for call_id in std::mem::take(&mut self.pending) {
            if let (Some(known), Some(status)) = (self.by_id.get_mut(&call_id).filter(|known| !known.answered), status)
            {
                known.answered = true;
                out.push(
                    at,
                    Event::CallClosed {
                        call: known.id,
                        status,
                        message: "Codex wrote no output for this call.".into(),
                    },
                );
            }
        }
    }

    /// Says which of these calls spawned `child`, and whether one closed it.
    pub(super) fn link(&self, child: ThreadId, head: &Head, out: &mut Derived) {
        let names = [Some(&head.thread), head.agent_path.as_ref()];
        if let Some((at, call, _)) = self.spawns.iter().find(|(.., name)| names.contains(&Some(name))) {
            out.push(*at, Event::ThreadLinked { thread: child, spawned_by: *call });
        }
        let names_child = |input: &str| names.iter().flatten().any(|name| input.contains(&crate::json::quote(name)));
        if let Some((at, _)) = self.closes.iter().find(|(_, input)| names_child(input)) {
            out.push(*at, Event::ThreadClosed { thread: child });
        }
    }
}
