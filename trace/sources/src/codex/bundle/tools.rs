//! A thread's calls. A tool may start before the response that asks for it is logged, so either can make the call.

use std::collections::HashMap;

use rollbook_core::event::{CallResult, CallStatus, Event, Item, ItemKind, Requester};
use rollbook_core::items::{input_of, text_of};
use rollbook_core::json::{self, Object};
use rollbook_core::payload::View;
use rollbook_core::{CallId, FlawKind, InferenceId, Payload, ToolCall, build};

use super::log::Log;
use super::request::Piece;
use super::steps::Step;
use crate::codex::calls::{Children, Hints, Ran, is_cell, requested};
use crate::codex::line::{CallLine, InMemory, Keep};
use crate::codex::output::{self, Output};
use crate::{At, Derived};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Asked,
    Started,
    /// It is a cell that gave a first response, and goes on running.
    Yielded,
    /// Its tool gave a result, so another would be a second one.
    Answered,
    /// It was ended without its tool, which may still report.
    Closed,
}

struct Known {
    id: CallId,
    requester: Requester,
    call: ToolCall,
    stage: Stage,
    hints: Hints,
    ran: Option<Ran>,
    /// What it printed, until a request shows what the model was told.
    printed: Option<Payload>,
}

#[derive(Default)]
pub(super) struct Tools {
    /// By the model's id for a call, or the runtime's for one that a cell made.
    known: HashMap<String, Known>,
    /// The runtime's id for a call, where that is not the model's.
    aliases: HashMap<String, String>,
    /// The call of each cell, by the cell's number in its process.
    cells: HashMap<String, String>,
    /// Calls that had not ended when they were last looked at.
    pending: Vec<String>,
    pub(super) children: Children,
    pub(super) cwd: Option<String>,
    /// The latest request, and whether its response is still arriving.
    pub(super) latest: Option<(InferenceId, bool)>,
}

impl Tools {
    pub(super) fn id(&self, call_id: &str) -> Option<CallId> {
        self.known.get(call_id).map(|known| known.id)
    }

    /// The response to `inference` holds a call. One that the provider runs itself gets no output.
    pub(super) fn asked(&mut self, at: At, inference: InferenceId, line: &CallLine, hosted: bool, out: &mut Derived) {
        let requester = Requester::Model(inference);
        if hosted {
            let call = CallId(out.push(at, requested(requester, line)));
            out.push(
                at,
                build!(Event::CallFinished { call, result: CallResult::new(CallStatus::Succeeded, "").into() }),
            );
        } else if self.known.get(&line.call.call_id).is_none_or(|known| known.requester != requester) {
            self.add(at, requester, line, false, out);
        }
    }

    fn add(&mut self, at: At, requester: Requester, line: &CallLine, guessed: bool, out: &mut Derived) {
        let mut event = requested(requester, line);
        if let Event::CallRequested { inferred, .. } = &mut event {
            *inferred = guessed;
        }
        let id = CallId(out.push(at, event));
        let call = line.call.clone();
        let hints = Hints::of(line);
        self.children.requested(at, &call);
        self.pending.push(call.call_id.clone());
        let known = Known { id, requester, call, stage: Stage::Asked, hints, ran: None, printed: None };
        self.known.insert(line.call.call_id.clone(), known);
    }

    /// Whether a start for `call_id` is that of a call that is not known yet. Some providers use an id again.
    fn is_new(&self, call_id: &str) -> bool {
        self.known.get(call_id).is_none_or(|known| match self.latest {
            Some((inference, true)) => known.requester != Requester::Model(inference) && known.stage != Stage::Asked,
            _ => false,
        })
    }

    /// Makes a call whose start is the first that is heard of it. `cell` is the number of the cell that made it.
    fn discover(&mut self, at: At, call: ToolCall, cell: Option<&str>, out: &mut Derived) {
        let owner = cell.and_then(|cell| self.id(self.cells.get(cell)?)).map(Requester::CodeCell);
        if let (Some(cell), None) = (cell, owner) {
            let message = format!("{} was called by code cell {cell}, which never started", call.call_id);
            out.flaw(FlawKind::MissingParent, at.place, message);
        }
        let Some(requester) = owner.or(self.latest.map(|(inference, _)| Requester::Model(inference))) else {
            let message = format!("{} starts before any request of its thread", call.call_id);
            return out.flaw(FlawKind::MissingParent, at.place, message);
        };
        let guessed = owner.is_none() && (cell.is_some() || self.latest.is_some_and(|(_, arriving)| !arriving));
        let input = call.input.as_str().into();
        self.add(at, requester, &CallLine::new(call, input), guessed, out);
    }

    pub(super) fn start(&mut self, step: &Step, log: &mut Log<'_>, out: &mut Derived) {
        let fields = step.fields();
        let runtime_id = fields.string("tool_call_id").unwrap_or_default();
        let call_id = fields.string("model_visible_call_id").unwrap_or_else(|| runtime_id.clone());
        if self.is_new(&call_id) {
            let call = log.with(step, "invocation_payload", out, invocation).unwrap_or_else(|| summarised(&fields));
            let cell = fields.object("requester").string("runtime_cell_id");
            self.discover(step.at, build!(ToolCall { call_id: call_id.clone(), ..call }), cell.as_deref(), out);
        }
        if let Some(known) = self.known.get_mut(&call_id) {
            // A cell's own event has said so already, if it came first.
            if known.stage == Stage::Asked || !is_cell(&known.call) {
                out.push(step.at, build!(Event::CallStarted { call: known.id, access: None, grant: None }));
            }
            if known.stage == Stage::Asked {
                known.stage = Stage::Started;
            }
        }
        if runtime_id != call_id {
            self.aliases.insert(runtime_id, call_id);
        }
    }

    pub(super) fn start_cell(&mut self, step: &Step, out: &mut Derived) {
        let fields = step.fields();
        let call_id = fields.string("model_visible_call_id").unwrap_or_default();
        if self.is_new(&call_id) {
            let call = ToolCall::new(&call_id, "exec", fields.string("source_js").unwrap_or_default());
            self.discover(step.at, build!(ToolCall { freeform: true, ..call }), None, out);
        }
        if let Some(known) = self.known.get_mut(&call_id).filter(|known| known.stage == Stage::Asked) {
            out.push(step.at, build!(Event::CallStarted { call: known.id, access: None, grant: None }));
            known.stage = Stage::Started;
        }
        self.cells.insert(fields.string("runtime_cell_id").unwrap_or_default(), call_id);
    }

    /// The call that `step` is about. If it never started, that is a fault.
    fn named(&self, step: &Step, out: &mut Derived) -> Option<String> {
        let fields = step.fields();
        let (what, id, call_id) = match (fields.string("tool_call_id"), fields.string("runtime_cell_id")) {
            (Some(id), _) => ("call", id.clone(), Some(self.aliases.get(&id).cloned().unwrap_or(id))),
            (None, id) => ("code cell", id.clone()?, self.cells.get(&id?).cloned()),
        };
        let call_id = call_id.filter(|call_id| self.known.contains_key(call_id));
        if call_id.is_none() {
            out.flaw(FlawKind::MissingParent, step.at.place, format!("it names {what} {id}, which never started"));
        }
        call_id
    }

    /// The process or patch behind a call ended. That says more than the call's result, if it comes before it.
    pub(super) fn ran(&mut self, step: &Step, log: &mut Log<'_>, out: &mut Derived) {
        let known = self.named(step, out).and_then(|call_id| self.known.get_mut(&call_id));
        if let Some(known) = known.filter(|known| known.stage == Stage::Started) {
            known.ran = log.with(step, "runtime_payload", out, output::ran);
        }
    }

    pub(super) fn end(&mut self, step: &Step, log: &mut Log<'_>, out: &mut Derived) {
        let Some(call_id) = self.named(step, out) else { return };
        let Some(known) = self.known.get(&call_id) else { return };
        if known.stage == Stage::Closed || (known.stage != Stage::Started && is_cell(&known.call)) {
            return;
        }
        let mut output = log.with(step, "result_payload", out, result).unwrap_or_else(|| output::of(InMemory, None));
        if output.status == CallStatus::Succeeded {
            output.status = status(&step.fields());
        }
        self.answer(step.at, &call_id, &output, out);
    }

    /// A cell gave its first response, or ended.
    pub(super) fn cell_responded(&mut self, step: &Step, log: &mut Log<'_>, out: &mut Derived) {
        let Some(call_id) = self.named(step, out) else { return };
        // The end of a cell that did not yield repeats its first response.
        if self.known.get(&call_id).is_none_or(|known| matches!(known.stage, Stage::Answered | Stage::Closed)) {
            return;
        }
        let printed = |payload: &Object<'_>| {
            let response = payload.object("response");
            let items = response.members().next().and_then(|(_, it)| Object::of(it)?.get("content_items"));
            items.map(|items| InMemory.keep(items, View::Text))
        };
        let text = log.with(step, "response_payload", out, printed).flatten().unwrap_or_default();
        if step
            .fields()
            .str("status")
            .is_some_and(|status| matches!(status.as_ref(), "yielded" | "running" | "starting"))
        {
            self.known.entry(call_id).and_modify(|known| (known.stage, known.printed) = (Stage::Yielded, Some(text)));
        } else {
            let output = Output { text, status: status(&step.fields()), ..output::of(InMemory, None) };
            self.answer(step.at, &call_id, &output, out);
        }
    }

    fn answer(&mut self, at: At, call_id: &str, output: &Output, out: &mut Derived) {
        let Some(known) = self.known.get_mut(call_id) else { return };
        let result = known.hints.result(output, known.ran.take(), self.cwd.as_deref());
        known.stage = Stage::Answered;
        known.printed = Some(output.text.clone());
        out.push(at, build!(Event::CallFinished { call: known.id, result: result.into() }));
        self.children.spawned(at, known.id, known.hints.spawned(output));
    }

    /// A request holds `pieces`. A call that never reached a tool, such as a malformed one, has its result only there.
    pub(super) fn shown(&mut self, at: At, pieces: &[Piece], out: &mut Derived) {
        for piece in pieces {
            let ItemKind::Result(call_id) = &piece.kind else { continue };
            let is_open =
                self.known.get(call_id).is_some_and(|known| matches!(known.stage, Stage::Asked | Stage::Started));
            if let Some(item) = piece.json.bytes().filter(|_| is_open).and_then(|json| Object::parse(json)) {
                self.answer(at, call_id, &output::read(InMemory, &item), out);
                self.known.entry(call_id.clone()).and_modify(|known| known.stage = Stage::Closed);
            }
        }
    }

    /// The result of `call_id` as an item, for a context that no request shows.
    pub(super) fn result_item(&self, call_id: &str) -> Option<Item> {
        let known = self.known.get(call_id)?;
        let printed = known.printed.as_ref().and_then(Payload::bytes).map(|bytes| String::from_utf8_lossy(bytes));
        Some(Item::result(known.id, &known.call, printed.as_deref().unwrap_or("aborted"), &[]))
    }

    /// Ends the calls that are still open, because their turn was interrupted or their process is gone.
    pub(super) fn abandon(&mut self, at: At, status: CallStatus, out: &mut Derived) {
        for call_id in std::mem::take(&mut self.pending) {
            let known =
                self.known.get_mut(&call_id).filter(|known| !matches!(known.stage, Stage::Answered | Stage::Closed));
            if let Some(known) = known {
                known.stage = Stage::Closed;
                let message = "Codex wrote no result for this call.".into();
                out.push(at, build!(Event::CallClosed { call: known.id, status, message }));
            }
        }
    }
}

fn status(event: &Object<'_>) -> CallStatus {
    match event.str("status").as_deref() {
        Some("failed") => CallStatus::Failed,
        Some("aborted" | "cancelled" | "terminated") => CallStatus::Interrupted,
        _ => CallStatus::Succeeded,
    }
}

fn invocation(body: &Object<'_>) -> ToolCall {
    let payload = body.object("payload");
    let input = input_of(&payload).map(|input| json::string(input).map_or_else(|| input.get().to_owned(), Into::into));
    build!(ToolCall {
        call_id: String::new(),
        name: body.string("tool_name").unwrap_or_default(),
        namespace: body.string("tool_namespace"),
        input: input.or_else(|| body.get("payload").map(text_of)).unwrap_or_default(),
        freeform: payload.str("type").is_some_and(|kind| kind == "custom"),
        ..ToolCall::default()
    })
}

/// What the event itself says of a call whose invocation is not there. Its preview of the input may be cut short.
fn summarised(event: &Object<'_>) -> ToolCall {
    let kind = event.object("kind");
    let summary = event.object("summary");
    let label = summary.string("label").and_then(|label| Some(label.rsplit('.').next()?.to_owned()));
    let name = kind.string("name").or(kind.string("tool")).or(label).or(kind.string("type")).unwrap_or_default();
    let input = summary.string("input_preview").unwrap_or_default();
    build!(ToolCall { freeform: name == "exec", ..ToolCall::new("", name, input) })
}

/// A `tool_result` payload: an item for the model, a value for a code cell, or an error.
fn result(body: &Object<'_>) -> Output {
    if let Some(item) = body.get("response_item").and_then(Object::of) {
        return output::read(InMemory, &item);
    }
    let Some(value) = body.get("value").and_then(Object::of) else {
        return output::of(InMemory, body.get("error").or(body.get("value")));
    };
    let exit_code = value.number("exit_code");
    Output {
        text: value.get("output").or(body.get("value")).map(|text| InMemory.keep(text, View::Text)).unwrap_or_default(),
        status: if exit_code.is_some_and(|code| code != 0) { CallStatus::Failed } else { CallStatus::Succeeded },
        exit_code,
        process: value.number("session_id"),
        spawned: value.string("agent_id").or_else(|| value.string("task_name")),
        patched: false,
    }
}
