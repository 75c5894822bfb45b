//! A thread's calls: those that the model makes through the API or in its text, and how each of them ends.

use std::collections::HashSet;

use rollbook_core::builder::{CallRequest, EventWriter, ThreadBuilder};
use rollbook_core::event::{CallKind, CallResult, CallStatus, Event, Item, ItemKind, Origin, Requester, Role};
use rollbook_core::{CallId, InferenceId, Payload, ToolCall, build};

use super::parsed_request::ParsedRequest;
use crate::ToolKind;
use crate::frameworks::{
    FINAL_ANSWER, Framework, Offer, Persona, Program, ProgramEnd, Reading, Speaker, TextProtocol, answer_in,
    is_text_program, opens_as_error,
};
use crate::purpose::Client;
use crate::traffic::call_kind;

const NO_RESULT: &str = "no request carried its result";

pub(super) struct Call {
    pub(super) id: CallId,
    pub(super) call: ToolCall,
    pub(super) is_open: bool,
    /// Whether it has started a thread.
    pub(super) has_child: bool,
    /// If it stands for a final answer, so that no result need follow: its status in that case.
    final_status: Option<CallStatus>,
    /// Whether the model wrote it in its text, so that its result is a message.
    is_in_text: bool,
}

/// A call that has just got its result.
pub(super) struct AnsweredCall {
    pub(super) id: CallId,
    pub(super) call: ToolCall,
    pub(super) output: Option<Payload>,
    status: CallStatus,
}

impl AnsweredCall {
    pub(super) fn shows_no_error(&self) -> bool {
        let is_plain = |output: &Payload| !opens_as_error(&output.held_text());
        self.status == CallStatus::Succeeded
            || (self.status == CallStatus::NotRecorded && self.output.as_ref().is_some_and(is_plain))
    }
}

pub(super) struct Calls {
    /// The calls that are open, those that the latest request answered, and those whose sub-agents have yet to start.
    pub(super) list: Vec<Call>,
    pub(super) answered: Vec<AnsweredCall>,
    /// The answers of the threads that have ended since the open calls were asked for. They may be sub-agents.
    pub(super) recent_answers: Vec<String>,
    client: Option<&'static Client>,
    framework: &'static Framework,
    offer: Offer,
    protocol: TextProtocol,
    persona: Persona,
    /// The last answer, if it seemed to have no call.
    plain_answer: Option<(InferenceId, String)>,
    /// The call that asked for the latest handoff.
    handoff_call: Option<CallId>,
    /// How many calls the model has written in its text.
    written: u32,
    /// The tools that gave the model a result that was no error, since the last prompt. A run does not stop at those.
    went_on_after: HashSet<String>,
}

impl Calls {
    pub(super) fn new(request: &ParsedRequest<'_>) -> Self {
        Self {
            list: Vec::new(),
            answered: Vec::new(),
            recent_answers: Vec::new(),
            client: request.client,
            framework: request.framework,
            offer: Offer::default(),
            protocol: TextProtocol::NONE,
            persona: Persona::default(),
            plain_answer: None,
            handoff_call: None,
            written: 0,
            went_on_after: HashSet::new(),
        }
    }

    pub(super) fn system(&self) -> &str {
        &self.persona.system
    }

    pub(super) fn open(&self) -> impl Iterator<Item = &Call> {
        self.list.iter().filter(|call| call.is_open)
    }

    pub(super) fn awaits_handoff(&self) -> bool {
        self.open().any(|call| self.offer.is_handoff(&call.call.name))
    }

    pub(super) fn awaits_message(&self) -> bool {
        self.open().any(|call| call.is_in_text)
    }

    /// The index of the open call that `item` answers.
    pub(super) fn answered_by(&self, item: &Item) -> Option<usize> {
        let ItemKind::Result(id) = &item.kind else { return None };
        self.list.iter().position(|call| call.is_open && call.call.call_id == *id)
    }

    pub(super) fn forget_ended(&mut self) {
        let awaits_child = |call: &Call| !call.has_child && ToolKind::of(&call.call.name) == ToolKind::Spawner;
        self.list.retain(|call| call.is_open || awaits_child(call));
    }

    /// Opens the calls of an answer, which are `requested` through the API or else in its `text`. Says whether the
    /// answer ends its turn.
    pub(super) fn open_all(
        &mut self,
        inference: InferenceId,
        requested: Vec<ToolCall>,
        text: &str,
        builder: &mut ThreadBuilder,
        out: &mut dyn EventWriter,
    ) -> bool {
        let first = self.list.len();
        let written = if requested.is_empty() { self.protocol.calls(text) } else { Vec::new() };
        requested.into_iter().for_each(|call| self.open_one(inference, call, false, builder, out));
        written.into_iter().for_each(|call| self.open_one(inference, call, true, builder, out));
        let opened = &self.list[first..];
        self.plain_answer = (opened.is_empty() && self.client.is_none()).then(|| (inference, text.to_owned()));
        match self.client {
            Some(_) => opened.iter().all(|call| call.final_status.is_some()),
            None if opened.is_empty() => !self.framework.ends_by_call,
            None => opened.iter().any(|call| call.final_status.is_some()),
        }
    }

    fn open_one(
        &mut self,
        inference: InferenceId,
        mut call: ToolCall,
        is_in_text: bool,
        builder: &mut ThreadBuilder,
        out: &mut dyn EventWriter,
    ) {
        if is_in_text {
            self.written += 1;
            call.call_id = format!("text_{}", self.written);
        }
        let kind = if is_in_text && is_text_program(&call.name) { CallKind::CodeCell } else { call_kind(&call) };
        let id =
            builder.request_call(out, Requester::Model(inference), CallRequest { kind, ..CallRequest::from(&call) });
        let final_status = match self.client {
            Some(client) => (client.final_tool == Some(&call.name)).then_some(CallStatus::Succeeded),
            None if is_in_text && TextProtocol::is_ended_by(&call) => Some(CallStatus::Succeeded),
            None => self.offer.final_status(self.framework, &call),
        };
        self.list.push(Call { id, call, is_open: true, has_child: false, final_status, is_in_text });
    }

    pub(super) fn has_open_final(&self) -> bool {
        self.open().any(|call| call.final_status.is_some())
    }

    fn may_be_final(&self, call: &Call) -> bool {
        !call.is_in_text && !self.went_on_after.contains(&call.call.name) && !self.offer.is_handoff(&call.call.name)
    }

    /// Whether a program that asks for nothing more may have meant to stop at an open call. If not, it has given up, as
    /// it does at a limit of steps.
    pub(super) fn may_end_run(&self) -> bool {
        !self.framework.ends_by_call && !self.offer.names_a_final_tool() && self.open().any(|it| self.may_be_final(it))
    }

    /// Takes open calls as final, since the run is known to have ended with them.
    pub(super) fn make_final(&mut self) {
        let open: Vec<_> = (0..self.list.len()).filter(|at| self.list[*at].is_open).collect();
        let likely: Vec<_> = open.iter().copied().filter(|at| self.may_be_final(&self.list[*at])).collect();
        for at in if likely.is_empty() { open } else { likely } {
            self.list[at].final_status = Some(CallStatus::NotRecorded);
        }
    }

    /// Takes no open call as final, since the run is known to have died.
    pub(super) fn make_none_final(&mut self) {
        self.list.iter_mut().for_each(|call| call.final_status = None);
    }

    pub(super) fn note_prompt(&mut self) {
        self.went_on_after.clear();
    }

    /// The answer that an open final call gives, if that is plain to see.
    pub(super) fn final_answer(&self) -> Option<String> {
        let Call { call, is_in_text, .. } = self.open().find(|call| call.final_status.is_some())?;
        if !(*is_in_text && is_text_program(&call.name)) {
            return Some(answer_in(&call.name, &call.input));
        }
        let last = Program::parse(&call.input).calls(self.system(), ProgramEnd::Finished).pop()?;
        Some(answer_in(FINAL_ANSWER, &last.arguments.filter(|_| last.name == FINAL_ANSWER)?.to_string()))
    }

    /// Finds the `new` messages of `request` that the program wrote and no person, and ends the calls that they answer.
    /// Says whether there were any.
    pub(super) fn take_feedback(
        &mut self,
        request: &ParsedRequest<'_>,
        new: &mut [(usize, Item)],
        builder: &mut ThreadBuilder,
        out: &mut dyn EventWriter,
    ) -> bool {
        let mut plain_answer = self.plain_answer.take();
        let with_result: Vec<_> = new.iter().filter_map(|(_, item)| self.answered_by(item)).collect();
        let mut feedback = Vec::new();
        for (at, item) in new.iter_mut().filter(|(_, item)| item.kind == ItemKind::Message(Role::User)) {
            let text = request.text(*at);
            if let Some((inference, answer)) = plain_answer.take() {
                let shown = self.protocol.calls_shown_by(&answer, &text);
                shown.into_iter().for_each(|call| self.open_one(inference, call, true, builder, out));
            }
            let is_awaited = feedback.len() < self.open().filter(|call| call.is_in_text).count();
            match self.framework.speaker(&text) {
                Speaker::Person => item.origin = Origin::User,
                Speaker::Either if !is_awaited => {}
                Speaker::Either | Speaker::Framework => {
                    let call = self.open().next().filter(|_| with_result.is_empty());
                    item.origin = call.map_or(Origin::Notice, |call| Origin::Tool(call.id));
                    feedback.push(text);
                }
            }
        }
        if !feedback.is_empty() && with_result.is_empty() {
            let open: Vec<_> = (0..self.list.len()).filter(|at| self.list[*at].is_open).collect();
            let calls: Vec<_> = open.iter().map(|at| &self.list[*at].call).collect();
            let readings = self.framework.read_feedback(&calls, &feedback);
            open.into_iter().zip(readings).for_each(|(at, reading)| self.end_as_read(at, reading, builder, out));
        }
        !feedback.is_empty()
    }

    fn end_as_read(&mut self, at: usize, reading: Reading, builder: &mut ThreadBuilder, out: &mut dyn EventWriter) {
        let Reading { status, output, exit_code } = reading;
        let end = match (status, &output) {
            (CallStatus::Succeeded, _) => Some(ProgramEnd::Finished),
            (CallStatus::Failed, Some(report)) => Some(ProgramEnd::Raised(report)),
            _ => None,
        };
        if let Some(end) = end.filter(|_| self.list[at].is_in_text && is_text_program(&self.list[at].call.name)) {
            self.write_program_calls(&self.list[at], end, builder, out);
        }
        if let Some(output) = output {
            return self.finish(
                at,
                build!(CallResult { exit_code, ..CallResult::new(status, Payload::new(output)) }),
                builder,
                out,
            );
        }
        let call = &mut self.list[at];
        builder.close_call(out, call.id, status, if status == CallStatus::Succeeded { "" } else { NO_RESULT });
        call.is_open = false;
        self.answered.push(AnsweredCall { id: call.id, call: call.call.clone(), output: None, status });
    }

    /// Writes the calls that the program in `cell` is known to have made. What they returned stayed inside it.
    fn write_program_calls(
        &self,
        cell: &Call,
        end: ProgramEnd<'_>,
        builder: &mut ThreadBuilder,
        out: &mut dyn EventWriter,
    ) {
        for (number, made) in (1..).zip(Program::parse(&cell.call.input).calls(self.system(), end)) {
            let input = made.arguments.as_ref().map(ToString::to_string).unwrap_or_default();
            let call = ToolCall::new(format!("{}_{number}", cell.call.call_id), made.name, input);
            let request = CallRequest { inferred: made.arguments.is_none(), ..CallRequest::from(&call) };
            let id = builder.request_completed_call(out, Requester::CodeCell(cell.id), request);
            builder.close_call(out, id, made.status, "");
        }
    }

    pub(super) fn finish(
        &mut self,
        at: usize,
        mut result: CallResult,
        builder: &mut ThreadBuilder,
        out: &mut dyn EventWriter,
    ) {
        let call = &mut self.list[at];
        // A call that brought another agent, or that gives a sub-agent's answer, has done its work.
        let is_answer =
            || self.recent_answers.iter().any(|it| result.output.bytes().is_some_and(|output| output == it));
        if result.status == CallStatus::NotRecorded && (self.handoff_call == Some(call.id) || is_answer()) {
            result.status = CallStatus::Succeeded;
        }
        if call.final_status.is_none() && matches!(result.status, CallStatus::Succeeded | CallStatus::NotRecorded) {
            self.went_on_after.insert(call.call.name.clone());
        }
        let output = Some(result.output.clone());
        self.answered.push(AnsweredCall { id: call.id, call: call.call.clone(), output, status: result.status });
        builder.finish_call(out, call.id, result);
        call.is_open = false;
    }

    /// Ends the open calls for which `is_gone` holds, and returns their ids. No request will carry their results.
    pub(super) fn abandon(
        &mut self,
        is_gone: impl Fn(&Call) -> bool,
        builder: &mut ThreadBuilder,
        out: &mut dyn EventWriter,
    ) -> Vec<String> {
        let gone: Vec<_> =
            (0..self.list.len()).filter(|at| self.list[*at].is_open && is_gone(&self.list[*at])).collect();
        for &at in &gone {
            if let Some(status) = self.list[at].final_status {
                self.end_as_read(at, Reading::without_output(status), builder, out);
            } else {
                builder.close_call(out, self.list[at].id, CallStatus::OutcomeUnknown, NO_RESULT);
            }
        }
        gone.into_iter().rev().map(|at| self.list.remove(at).call.call_id).collect()
    }

    /// Ends the calls of a last answer that had a final call. The result of that never goes to the model.
    pub(super) fn end_final(&mut self, builder: &mut ThreadBuilder, out: &mut dyn EventWriter) {
        if self.has_open_final() {
            self.abandon(|_| true, builder, out);
        }
    }

    /// Takes on the system prompt and tools of `request`. If they are another agent's, it returns the handoff's event.
    pub(super) fn follow_settings(
        &mut self,
        request: &ParsedRequest<'_>,
        new: &[(usize, Item)],
        builder: &mut ThreadBuilder,
        out: &mut dyn EventWriter,
    ) -> Option<Event> {
        self.offer = request.offer();
        let next = Persona {
            system: request.sent.outline.system.clone(),
            tools: self.offer.names().map(Into::into).collect(),
        };
        let previous = std::mem::replace(&mut self.persona, next);
        if !request.is_partial() || builder.written_settings().is_none() {
            self.framework = request.framework;
            self.protocol = request.text_protocol();
        }
        builder.written_settings()?;
        let open: Vec<_> = (0..self.list.len()).filter(|at| self.list[*at].is_open).collect();
        let result = |call: usize| {
            new.iter().find(|(_, item)| self.answered_by(item) == Some(call)).map(|(at, _)| request.text(*at))
        };
        let calls: Vec<_> = open.iter().map(|at| (self.list[*at].call.name.as_str(), result(*at))).collect();
        let has_prompt = new.iter().any(|(_, item)| item.origin == Origin::User);
        let handoff = previous.handoff(&self.persona, &calls, has_prompt)?;
        let has_result = handoff.call.is_some_and(|place| calls[place].1.is_some());
        let at = handoff.call.map(|place| open[place]);
        let call = at.map(|at| self.list[at].id);
        self.handoff_call = call;
        if let Some(at) = at.filter(|_| !has_result) {
            self.end_as_read(at, Reading::without_output(CallStatus::Succeeded), builder, out);
        }
        Some(build!(Event::HandedOff { thread: builder.id(), call, to: handoff.to }))
    }
}
