//! A thread's calls. A tool may start before the response that asks for it is logged, so either can make the call.

use std::collections::HashMap;

use rollbook_core::builder::CallRequest;
use rollbook_core::event::{CallKind, CallStatus, Item, ItemKind, Requester};
use rollbook_core::items::{input_of, text_of};
use rollbook_core::json::{self, Object};
use rollbook_core::payload::View;
use rollbook_core::{CallId, FlawKind, InferenceId, Payload, ToolCall, build};

use super::Thread;
use crate::codex::bundle::bodies::Bodies;
use crate::codex::bundle::events::LogEvent;
use crate::codex::bundle::request::SentItem;
use crate::codex::calls::Children;
use crate::codex::line::CallLine;
use crate::codex::output::{self, Output, ResultHints, RunReport};
use crate::codex::tools::{CODE_CELL, call_kind};
use crate::derived::{At, Derived};
use crate::lines::{InMemory, ToPayload};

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

struct Call {
    id: CallId,
    requester: Requester,
    call: ToolCall,
    stage: Stage,
    hints: ResultHints,
    report: Option<RunReport>,
    /// What it printed, until a request shows what the model was told.
    printed: Option<Payload>,
}

impl Call {
    fn is_cell(&self) -> bool {
        call_kind(&self.call) == CallKind::CodeCell
    }
}

#[derive(Default)]
pub(in crate::codex::bundle) struct Calls {
    /// By the model's id for a call, or the runtime's for one that a cell made.
    by_id: HashMap<String, Call>,
    /// The model's id for a call, by the runtime's, where the two differ.
    model_ids: HashMap<String, String>,
    /// The call of each cell, by the cell's number in its process.
    cells: HashMap<String, String>,
    pub(in crate::codex::bundle) children: Children,
    /// The latest request, and whether its response is still arriving.
    pub(in crate::codex::bundle) latest_request: Option<(InferenceId, bool)>,
}

impl Calls {
    /// Whether a start for `call_id` is that of a call that is not known yet. Some providers use an id again.
    fn is_new(&self, call_id: &str) -> bool {
        self.by_id.get(call_id).is_none_or(|call| match self.latest_request {
            Some((inference, true)) => call.requester != Requester::Model(inference) && call.stage != Stage::Asked,
            _ => false,
        })
    }

    /// The call that `event` is about. If it never started, that is a fault.
    fn named_by(&mut self, event: &LogEvent, out: &mut Derived) -> Option<&mut Call> {
        let fields = event.fields();
        let (what, id) = match fields.string("tool_call_id") {
            Some(id) => ("call", id),
            None => ("code cell", fields.string("runtime_cell_id")?),
        };
        let call_id = if what == "call" { self.model_ids.get(&id).or(Some(&id)) } else { self.cells.get(&id) };
        let call = call_id.and_then(|call_id| self.by_id.get_mut(call_id));
        if call.is_none() {
            out.flaw(FlawKind::MissingParent, event.at.place, format!("it names {what} {id}, which never started"));
        }
        call
    }

    /// The result of `call_id` as an item, for a context that no request shows.
    pub(in crate::codex::bundle) fn result_item(&self, call_id: &str) -> Option<Item> {
        let call = self.by_id.get(call_id)?;
        let printed = call.printed.as_ref().map_or("aborted".into(), Payload::held_text);
        Some(Item::result(call.id, &call.call, &printed, &[]))
    }
}

impl Thread {
    /// The response to `inference` holds a call, whose tool may have started already.
    pub(in crate::codex::bundle) fn call_in_response(
        &mut self,
        at: At,
        inference: InferenceId,
        line: &CallLine,
        out: &mut Derived,
    ) {
        let requester = Requester::Model(inference);
        if self.calls.by_id.get(&line.call.call_id).is_none_or(|call| call.requester != requester) {
            self.request_call(at, requester, line, false, out);
        }
    }

    fn request_call(&mut self, at: At, requester: Requester, line: &CallLine, inferred: bool, out: &mut Derived) {
        let id = self.builder.request_call(out.at(at), requester, CallRequest { inferred, ..line.request() });
        self.calls.children.note_request(at, &line.call);
        let CallLine { call, hints, .. } = line.clone();
        let call = Call { id, requester, call, stage: Stage::Asked, hints, report: None, printed: None };
        self.calls.by_id.insert(line.call.call_id.clone(), call);
    }

    /// Requests a call that starts before any response has shown it. `cell` is the number of the cell that made it.
    fn request_started_call(&mut self, at: At, call: ToolCall, cell: Option<&str>, out: &mut Derived) {
        let owner = cell.and_then(|cell| self.builder.call(self.calls.cells.get(cell)?)).map(Requester::CodeCell);
        if let (Some(cell), None) = (cell, owner) {
            let message = format!("{} was called by code cell {cell}, which never started", call.call_id);
            out.flaw(FlawKind::MissingParent, at.place, message);
        }
        let latest = self.calls.latest_request;
        let Some(requester) = owner.or(latest.map(|(inference, _)| Requester::Model(inference))) else {
            let message = format!("{} starts before any request of its thread", call.call_id);
            return out.flaw(FlawKind::MissingParent, at.place, message);
        };
        let inferred = owner.is_none() && (cell.is_some() || latest.is_some_and(|(_, is_arriving)| !is_arriving));
        let input = call.input.as_str().into();
        self.request_call(at, requester, &CallLine::new(call, input), inferred, out);
    }

    pub(in crate::codex::bundle) fn start_tool(
        &mut self,
        event: &LogEvent,
        bodies: &mut Bodies<'_>,
        out: &mut Derived,
    ) {
        let fields = event.fields();
        let runtime_id = fields.string("tool_call_id").unwrap_or_default();
        let call_id = fields.string("model_visible_call_id").unwrap_or_else(|| runtime_id.clone());
        if self.calls.is_new(&call_id) {
            let call = bodies.parse(event, "invocation_payload", out, invocation).unwrap_or_else(|| preview(&fields));
            let call = build!(ToolCall { call_id: call_id.clone(), ..call });
            let cell = fields.object("requester").string("runtime_cell_id");
            self.request_started_call(event.at, call, cell.as_deref(), out);
        }
        if let Some(call) = self.calls.by_id.get_mut(&call_id) {
            // A cell's own event has started it already, if that came first.
            if call.stage == Stage::Asked || !call.is_cell() {
                self.builder.start_call(out.at(event.at), call.id);
            }
            if call.stage == Stage::Asked {
                call.stage = Stage::Started;
            }
        }
        if runtime_id != call_id {
            self.calls.model_ids.insert(runtime_id, call_id);
        }
    }

    pub(in crate::codex::bundle) fn start_cell(&mut self, event: &LogEvent, out: &mut Derived) {
        let fields = event.fields();
        let call_id = fields.string("model_visible_call_id").unwrap_or_default();
        if self.calls.is_new(&call_id) {
            let call = ToolCall::new(&call_id, CODE_CELL, fields.string("source_js").unwrap_or_default());
            self.request_started_call(event.at, build!(ToolCall { freeform: true, ..call }), None, out);
        }
        if let Some(call) = self.calls.by_id.get_mut(&call_id).filter(|call| call.stage == Stage::Asked) {
            self.builder.start_call(out.at(event.at), call.id);
            call.stage = Stage::Started;
        }
        self.calls.cells.insert(fields.string("runtime_cell_id").unwrap_or_default(), call_id);
    }

    /// The process or patch behind a call ended. That says more than the call's result, if it comes before it.
    pub(in crate::codex::bundle) fn tool_ran(&mut self, event: &LogEvent, bodies: &mut Bodies<'_>, out: &mut Derived) {
        if let Some(call) = self.calls.named_by(event, out).filter(|call| call.stage == Stage::Started) {
            call.report = bodies.parse(event, "runtime_payload", out, output::run_report);
        }
    }

    pub(in crate::codex::bundle) fn end_tool(&mut self, event: &LogEvent, bodies: &mut Bodies<'_>, out: &mut Derived) {
        let Some(call) = self.calls.named_by(event, out) else { return };
        if call.stage == Stage::Closed || (call.stage != Stage::Started && call.is_cell()) {
            return;
        }
        let mut output =
            bodies.parse(event, "result_payload", out, result).unwrap_or_else(|| output::of(InMemory, None));
        if output.status == CallStatus::Succeeded {
            output.status = status(&event.fields());
        }
        let call_id = call.call.call_id.clone();
        self.finish_call(event.at, &call_id, &output, Stage::Answered, out);
    }

    /// A cell gave its first response, or ended.
    pub(in crate::codex::bundle) fn cell_responded(
        &mut self,
        event: &LogEvent,
        bodies: &mut Bodies<'_>,
        out: &mut Derived,
    ) {
        let Some(call) = self.calls.named_by(event, out) else { return };
        // The end of a cell that did not yield repeats its first response.
        if matches!(call.stage, Stage::Answered | Stage::Closed) {
            return;
        }
        let printed = |payload: &Object<'_>| {
            let response = payload.object("response");
            let items = response.members().next().and_then(|(_, it)| Object::of(it)?.get("content_items"));
            items.map(|items| InMemory.payload(items, View::Text))
        };
        let text = bodies.parse(event, "response_payload", out, printed).flatten().unwrap_or_default();
        let fields = event.fields();
        if matches!(fields.str("status").as_deref(), Some("yielded" | "running" | "starting")) {
            call.stage = Stage::Yielded;
            call.printed = Some(text);
        } else {
            let output = Output { text, status: status(&fields), ..output::of(InMemory, None) };
            let call_id = call.call.call_id.clone();
            self.finish_call(event.at, &call_id, &output, Stage::Answered, out);
        }
    }

    fn finish_call(&mut self, at: At, call_id: &str, output: &Output, stage: Stage, out: &mut Derived) {
        let Some(call) = self.calls.by_id.get_mut(call_id) else { return };
        let result = call.hints.result(output, call.report.take(), self.builder.settings.cwd.as_deref());
        call.stage = stage;
        call.printed = Some(output.text.clone());
        self.builder.finish_call(out.at(at), call.id, result);
        self.calls.children.note_result(at, call.id, call.hints.spawned(output));
    }

    /// A call that never reached a tool, such as a malformed one, has its result only in the next request's `items`.
    pub(in crate::codex::bundle) fn finish_calls_answered_in(&mut self, at: At, items: &[SentItem], out: &mut Derived) {
        for item in items {
            let ItemKind::Result(call_id) = &item.kind else { continue };
            let is_open =
                self.calls.by_id.get(call_id).is_some_and(|it| matches!(it.stage, Stage::Asked | Stage::Started));
            if let Some(item) = item.json.bytes().filter(|_| is_open).and_then(|json| Object::parse(json)) {
                self.finish_call(at, call_id, &output::read(InMemory, &item), Stage::Closed, out);
            }
        }
    }

    /// Ends the calls that are still open, because their turn was interrupted or their process is gone.
    pub(in crate::codex::bundle) fn close_open_calls(&mut self, status: CallStatus, out: &mut Derived) {
        let closed = self.builder.close_open_calls(out, status, "Codex wrote no result for this call.");
        if !closed.is_empty() {
            let calls = self.calls.by_id.values_mut().filter(|call| closed.contains(&call.id));
            calls.for_each(|call| call.stage = Stage::Closed);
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
fn preview(event: &Object<'_>) -> ToolCall {
    let kind = event.object("kind");
    let summary = event.object("summary");
    let label = summary.string("label").and_then(|label| Some(label.rsplit('.').next()?.to_owned()));
    let name = kind.string("name").or(kind.string("tool")).or(label).or(kind.string("type")).unwrap_or_default();
    let input = summary.string("input_preview").unwrap_or_default();
    build!(ToolCall { freeform: name == CODE_CELL, ..ToolCall::new("", name, input) })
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
        text: value
            .get("output")
            .or(body.get("value"))
            .map(|text| InMemory.payload(text, View::Text))
            .unwrap_or_default(),
        status: if exit_code.is_some_and(|code| code != 0) { CallStatus::Failed } else { CallStatus::Succeeded },
        exit_code,
        process: value.number("session_id"),
        spawned: value.string("agent_id").or_else(|| value.string("task_name")),
        patched: false,
    }
}
