//! One thread of a bundle: its turns, requests and compactions.

mod calls;

use std::collections::HashMap;

use rollbook_core::builder::ThreadBuilder;
use rollbook_core::event::{
    CallStatus, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Response, Trigger, Usage,
};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::{FlawKind, InferenceId, Payload, TurnId, build};

use self::calls::Calls;
use super::bodies::Bodies;
use super::context::{ContextChange, SentContext};
use super::events::LogEvent;
use super::request::{Envelope, PendingRequest, RequestSplitter, SentItem, SplitRequest};
use crate::codex::calls::add_hosted;
use crate::codex::compaction::chose_to_compact;
use crate::codex::line::{self, Purpose};
use crate::derived::{At, Derived};
use crate::lines::InMemory;

/// What Codex calls a turn. It is none for Rollbook if it only holds a compaction that the user asked for.
struct CodexTurn {
    at: At,
    has_request: bool,
}

#[derive(Default)]
struct ResponseBody {
    id: Option<String>,
    usage: Option<Usage>,
    items: Vec<(SentItem, Option<Purpose>)>,
}

pub(super) struct Thread {
    pub(super) builder: ThreadBuilder,
    pub(super) calls: Calls,
    context: SentContext,
    splitter: RequestSplitter,
    pending: PendingRequest,
    turn: Option<CodexTurn>,
    /// The requests that have no end yet, by Codex's ids.
    open_requests: HashMap<String, InferenceId>,
    /// How many tokens the last response left in the context.
    occupied: u64,
    /// Why the latest attempt failed, if it did.
    failure: Option<Failure>,
}

impl Thread {
    pub(super) fn new(builder: ThreadBuilder) -> Self {
        Self {
            context: SentContext::new(builder.id()),
            builder,
            calls: Calls::default(),
            splitter: RequestSplitter::default(),
            pending: PendingRequest::default(),
            turn: None,
            open_requests: HashMap::new(),
            occupied: 0,
            failure: None,
        }
    }

    /// A new process has the thread. Whatever the last one left open is gone.
    pub(super) fn resume(&mut self, out: &mut Derived) {
        self.close_open_calls(CallStatus::OutcomeUnknown, out);
        self.turn = None;
        self.builder.leave_turn();
        self.builder.leave_compaction();
        self.open_requests.clear();
    }

    /// Starts one of Codex's turns, and a turn of Rollbook's too if it `is_real`.
    pub(super) fn start_turn(&mut self, at: At, is_real: bool, out: &mut Derived) -> Option<TurnId> {
        self.turn = Some(CodexTurn { at, has_request: false });
        self.failure = None;
        self.builder.leave_turn();
        is_real.then(|| self.builder.start_turn(out.at(at)))
    }

    /// `reported` is the error in the turn's last protocol event, if that event could be read.
    pub(super) fn end_turn(&mut self, event: &LogEvent, reported: Option<Failure>, out: &mut Derived) {
        let at = event.at;
        let status = event.fields().string("status").unwrap_or_default();
        let is_interrupted = matches!(status.as_str(), "cancelled" | "aborted");
        // Before 0.177.3 a failed turn ends as `completed`.
        let error = reported.or(self.failure.take()).filter(|_| !is_interrupted);
        let error = error.or((status == "failed").then(|| Failure::new(FailureKind::Other, "Codex gave no reason")));
        let mut open: Vec<_> = self.open_requests.drain().map(|(_, inference)| inference).collect();
        open.sort();
        for inference in open {
            self.builder.finish_request(out.at(at), inference, Response::empty(InferenceStatus::Cancelled), None);
        }
        if is_interrupted {
            self.close_open_calls(CallStatus::Interrupted, out.at(at));
        }
        if let Some(error) = &error {
            self.start_what_failed(out);
            self.builder.fail_compaction(out.at(at), error.clone());
        }
        self.builder.leave_compaction();
        let outcome = match error {
            _ if is_interrupted => Outcome::Interrupted,
            Some(_) => Outcome::Failed,
            None => Outcome::Completed,
        };
        self.turn = None;
        self.builder.end_turn(out.at(at), outcome, error);
    }

    /// If one of Codex's turns failed before its first request, starts the turn or the compaction that it was to be.
    fn start_what_failed(&mut self, out: &mut Derived) {
        let Some(CodexTurn { at, .. }) = self.turn.take().filter(|_| self.builder.turn().is_none()) else { return };
        if !chose_to_compact(self.occupied, &self.builder.settings) {
            self.builder.start_turn(out.at(at));
        } else if self.builder.compaction().is_none() {
            self.add_results(&self.context.unanswered(), out.at(at));
            self.builder.start_compaction(out, Trigger::Manual);
        }
    }

    pub(super) fn is_in_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// A request went out: for the next step of the turn or, if `compacts`, for a summary.
    pub(super) fn request(&mut self, event: &LogEvent, compacts: bool, bodies: &mut Bodies<'_>, out: &mut Derived) {
        let at = event.at;
        let fields = event.fields();
        let key = request_key(&fields, compacts);
        if self.open_requests.contains_key(&key) {
            return out.flaw(FlawKind::Disorder, at.place, format!("request {key} starts a second time"));
        }
        // If a turn's first request shows a rollback or another model, the user chose that before the turn began.
        let turn = self.turn.as_mut().filter(|turn| !turn.has_request);
        let turn_start = turn.map(|turn| {
            turn.has_request = true;
            At { time: at.time, ..turn.at }
        });
        let envelope = self.read_request(event, turn_start, compacts, bodies, out);

        let model = fields.string("model").or(self.builder.settings.model.clone());
        let is_new_model = self.builder.written_settings().is_some_and(|settings| settings.model != model);
        self.builder.settings.model = model;
        self.builder.settings.provider = fields.string("provider_name");
        self.builder.write_settings(out.at(turn_start.filter(|_| is_new_model).unwrap_or(at)));

        let turn = self.builder.turn();
        let owner = if compacts {
            let trigger = if turn.is_some() { Trigger::Limit } else { Trigger::Manual };
            Owner::Compaction(self.builder.compaction_or_start(out.at(at), trigger))
        } else {
            Owner::Turn(turn.or_else(|| self.start_turn(at, true, out)).unwrap_or_default())
        };
        // What a bundle stores of a compaction's request is not quite what was sent.
        let head_and_tail = envelope.filter(|_| !compacts).map(|Envelope { head, tail, .. }| (head, tail));
        let id = self.pending.store(head_and_tail, |body| self.builder.start_request(out.at(at), owner, body));
        self.open_requests.insert(key, id);
        if !compacts {
            self.calls.latest_request = Some((id, true));
        }
    }

    /// Makes the context what the request shows. Returns its envelope, if it holds the whole conversation.
    fn read_request(
        &mut self,
        event: &LogEvent,
        turn_start: Option<At>,
        compacts: bool,
        bodies: &mut Bodies<'_>,
        out: &mut Derived,
    ) -> Option<Envelope> {
        let at = event.at;
        let body = bodies.body(event, "request_payload", out);
        let Some(SplitRequest { envelope, kept, rest }) = body.as_ref().and_then(|it| self.splitter.split(it)) else {
            if body.is_some() {
                let message = "its `request_payload` is lost: it is not a JSON object with a list of items in `input`";
                out.flaw(FlawKind::Damage, at.place, message.into());
            }
            self.add_results(&self.context.unanswered(), out.at(at));
            return None;
        };
        if !compacts {
            self.builder.settings.instructions = envelope.instructions.clone();
            self.builder.settings.tools = envelope.tools.clone();
        }
        self.finish_calls_answered_in(at, &rest, out);
        if let Some(response) = &envelope.continues {
            self.continue_from(event, response, &rest, bodies, out);
            return None;
        }
        self.pending.advance(kept, rest.iter().map(|item| item.json.clone()));
        // If the request shows a compaction, these calls' results must be in the context that it started from.
        let unanswered = self.context.unanswered();
        self.context.receive(kept, rest);
        match (self.context.departure(), turn_start) {
            (Some(ContextChange::Summarised), _) => {
                self.add_results(&unanswered, out.at(at));
                self.builder.start_compaction(out, Trigger::Unknown);
                self.finish_compaction(out);
            }
            (Some(ContextChange::RolledBack(len)), Some(start)) => self.context.roll_back(len, out.at(start)),
            _ => {}
        }
        self.context.follow(|call_id| self.builder.call(call_id), out.at(at));
        Some(envelope)
    }

    /// A request that holds only what came after `response`. If that was a warm-up, the whole is stored beside it.
    fn continue_from(
        &mut self,
        event: &LogEvent,
        response: &str,
        added: &[SentItem],
        bodies: &mut Bodies<'_>,
        out: &mut Derived,
    ) {
        let warm_up = bodies.body(event, "warmup_context_payload", out).and_then(|body| {
            let whole = Raw::parse(&body)?;
            let items = Object::of(whole).and_then(|request| request.get("input")).unwrap_or(whole);
            Some(json::array(items).into_iter().filter_map(SentItem::of).collect::<Vec<_>>())
        });
        let (from, items) = match (self.context.len_after(response), &warm_up) {
            (Some(len), _) => (len, added),
            (None, Some(whole)) => (0, whole.as_slice()),
            (None, None) => {
                if event.fields().get("warmup_context_payload").is_none() {
                    let message = format!("the request goes on from response {response}, which is not in its thread");
                    out.flaw(FlawKind::MissingParent, event.at.place, message);
                }
                (self.context.len(), added)
            }
        };
        self.context.replace(from, items, |call_id| self.builder.call(call_id), out.at(event.at));
    }

    /// Puts the results of these calls in the context, where no request shows them.
    fn add_results(&mut self, call_ids: &[String], out: &mut Derived) {
        for Item { json, origin, .. } in call_ids.iter().filter_map(|call_id| self.calls.result_item(call_id)) {
            if let Some(item) = json.bytes().and_then(|json| SentItem::of(Raw::parse(json)?)) {
                self.context.add(&item, origin, out);
            }
        }
    }

    /// An attempt ended with this `status`.
    pub(super) fn respond(
        &mut self,
        event: &LogEvent,
        status: InferenceStatus,
        bodies: &mut Bodies<'_>,
        out: &mut Derived,
    ) {
        let at = event.at;
        let fields = event.fields();
        let compacts = fields.get("compaction_request_id").is_some();
        let Some(inference) = self.open_requests.remove(&request_key(&fields, compacts)) else { return };
        let member = if status == InferenceStatus::Completed { "response_payload" } else { "partial_response_payload" };
        let ResponseBody { id, usage, items } = bodies.parse(event, member, out, response_body).unwrap_or_default();
        let id = id.or_else(|| fields.string("response_id"));
        let mut output = Vec::new();
        if compacts {
            output.extend(items.into_iter().map(|(item, _)| Item::new(item.kind, Origin::Model(inference), item.json)));
        } else {
            // Codex keeps the finished items of a broken stream, and runs its calls.
            items.iter().for_each(|(item, purpose)| self.add_model_item(at, inference, item, purpose.as_ref(), out));
            id.iter().for_each(|id| self.context.mark_response(id.clone()));
            if let Some((latest, is_arriving)) = &mut self.calls.latest_request {
                *is_arriving &= *latest != inference;
            }
        }
        self.occupied = usage.map_or(self.occupied, |usage| usage.total());
        self.failure =
            (status == InferenceStatus::Failed).then(|| failure(&fields.string("error").unwrap_or_default()));
        let response = build!(Response { error: self.failure.clone(), id, usage, output, ..Response::empty(status) });
        self.builder.finish_request(out.at(at), inference, response, None);
    }

    fn add_model_item(
        &mut self,
        at: At,
        inference: InferenceId,
        item: &SentItem,
        purpose: Option<&Purpose>,
        out: &mut Derived,
    ) {
        self.context.add(item, Origin::Model(inference), out.at(at));
        match (purpose, &item.kind) {
            (Some(Purpose::Call(call)), ItemKind::Call(_)) => self.call_in_response(at, inference, call, out),
            (Some(Purpose::Call(call)), _) => add_hosted(&mut self.builder, inference, call, out),
            _ => {}
        }
    }

    /// The provider's summary took the place of the context.
    pub(super) fn install_summary(&mut self, event: &LogEvent, bodies: &mut Bodies<'_>, out: &mut Derived) {
        if self.builder.compaction().is_none() {
            self.add_results(&self.context.unanswered(), out.at(event.at));
            self.builder.start_compaction(out, Trigger::Unknown);
        }
        let items =
            |body: &Object<'_>| body.array("replacement_history").into_iter().filter_map(SentItem::of).collect();
        let items: Vec<_> = bodies.parse(event, "checkpoint_payload", out, items).unwrap_or_default();
        self.finish_compaction(out.at(event.at));
        self.context.replace(0, &items, |_| None, out);
    }

    /// Ends a compaction by emptying the context. What it left is added next.
    fn finish_compaction(&mut self, out: &mut Derived) {
        self.context.clear();
        self.builder.finish_compaction(out, Vec::new(), Vec::new());
    }
}

/// Codex's id for the request that an event with these `fields` is about.
fn request_key(fields: &Object<'_>, compacts: bool) -> String {
    fields.string(if compacts { "compaction_request_id" } else { "inference_call_id" }).unwrap_or_default()
}

fn response_body(body: &Object<'_>) -> ResponseBody {
    let item = |value| {
        let line = line::item(InMemory, &Object::of(value)?, Payload::default());
        Some((SentItem::of(value)?, line.map(|line| line.purpose)))
    };
    ResponseBody {
        id: body.string("response_id"),
        usage: body.get("token_usage").and_then(Object::of).map(|counts| line::usage(&counts)),
        items: body.array("output_items").into_iter().filter_map(item).collect(),
    }
}

/// An attempt's error, which is only text: the provider's body, or Codex's words with an HTTP status among them.
fn failure(message: &str) -> Failure {
    let status =
        ["status: ", "status "].into_iter().find_map(|words| message.split_once(words)?.1.get(..3)?.parse().ok());
    let status = status.filter(|_| !message.starts_with('{'));
    let mut failure = rollbook_core::wire::classify(status, message);
    if status.is_none() && !message.starts_with('{') && failure.kind == FailureKind::Server {
        failure.kind =
            if message.starts_with("stream disconnected") { FailureKind::StreamCut } else { FailureKind::Other };
    }
    failure
}
