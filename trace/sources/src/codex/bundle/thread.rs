//! One thread of a bundle: its turns, requests and compactions.

use std::collections::HashMap;

use rollbook_core::event::{
    CallStatus, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Response, Settings,
    Trigger, Usage,
};
use rollbook_core::json::Object;
use rollbook_core::{CompactionId, FlawKind, InferenceId, Payload, ThreadId, TurnId, build};

use super::conversation::{ContextChange, Conversation};
use super::log::Log;
use super::request::{Chain, Cut, Cutter, Envelope, Piece};
use super::steps::Step;
use super::tools::Tools;
use crate::codex::line::{self, InMemory, Part};
use crate::codex::thread::chose_to_compact;
use crate::{At, Derived};

struct Turn {
    at: At,
    /// `None` for what Codex calls a turn and is none, such as a compaction that the user asked for.
    pub id: Option<TurnId>,
    asked: bool,
}

/// What a response payload holds.
#[derive(Default)]
struct Answer {
    id: Option<String>,
    usage: Option<Usage>,
    items: Vec<(Piece, Option<Part>)>,
}

#[derive(Default)]
pub(super) struct Thread {
    pub(super) id: ThreadId,
    pub(super) settings: Settings,
    announced: Option<Settings>,
    pub(super) tools: Tools,
    conversation: Conversation,
    cutter: Cutter,
    chain: Chain,
    turn: Option<Turn>,
    /// The requests that have no end yet, by Codex's ids.
    open: HashMap<String, InferenceId>,
    compaction: Option<CompactionId>,
    /// How many tokens the last response left in the context.
    occupied: u64,
    failed_attempts: u32,
    /// Why the latest attempt failed, if it did.
    failure: Option<Failure>,
}

impl Thread {
    pub(super) fn new(id: ThreadId) -> Self {
        Self { id, conversation: Conversation::new(id), ..Self::default() }
    }

    /// A new process has the thread. Whatever the last one left open is gone.
    pub(super) fn resume(&mut self, at: At, out: &mut Derived) {
        self.tools.abandon(at, CallStatus::OutcomeUnknown, out);
        self.turn = None;
        self.compaction = None;
        self.open.clear();
    }

    pub(super) fn start_turn(&mut self, at: At, is_real: bool, out: &mut Derived) -> Option<TurnId> {
        let id = is_real.then(|| TurnId(out.push(at, build!(Event::TurnStarted { thread: self.id }))));
        self.turn = Some(Turn { at, id, asked: false });
        self.failed_attempts = 0;
        self.failure = None;
        id
    }

    /// Ends the turn. One that made no request becomes a turn here, if it failed and was no compaction.
    ///
    /// `reported` is the error in its last protocol event, if that event could be read.
    pub(super) fn end_turn(&mut self, step: &Step, reported: Option<Failure>, out: &mut Derived) {
        let at = step.at;
        let status = step.fields().string("status").unwrap_or_default();
        let interrupted = matches!(status.as_str(), "cancelled" | "aborted");
        // Before 0.177.3 a failed turn ends as `completed`.
        let error = reported.or(self.failure.take()).filter(|_| !interrupted);
        let error = error.or((status == "failed").then(|| Failure::new(FailureKind::Other, "Codex gave no reason")));
        let mut open: Vec<_> = self.open.values().copied().collect();
        open.sort();
        for inference in open {
            let response = Response::empty(InferenceStatus::Cancelled).into();
            out.push(at, build!(Event::InferenceFinished { inference, response, exchange: None }));
        }
        if interrupted {
            self.tools.abandon(at, CallStatus::Interrupted, out);
        }
        if let Some(Turn { at: start, id: None, .. }) = self.turn.as_ref().filter(|_| error.is_some()) {
            if !chose_to_compact(self.occupied, &self.settings) {
                self.start_turn(*start, true, out);
            } else if self.compaction.is_none() {
                let start = *start;
                self.add_results(start, out);
                self.compaction = Some(self.conversation.start_compaction(start, None, Trigger::Manual, out));
            }
        }
        if let Some((compaction, error)) = self.compaction.take().zip(error.clone()) {
            out.push(
                at,
                build!(Event::CompactionFinished {
                    compaction,
                    keep: Default::default(),
                    summary: Default::default(),
                    error: Some(error)
                }),
            );
        }
        self.open.clear();
        let outcome = match error {
            _ if interrupted => Outcome::Interrupted,
            Some(_) => Outcome::Failed,
            None => Outcome::Completed,
        };
        if let Some(turn) = self.turn.take().and_then(|turn| turn.id) {
            out.push(at, build!(Event::TurnEnded { turn, outcome, error }));
        }
    }

    pub(super) fn is_in_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// A request went out: for the next step of the turn or, if `compacts`, for a summary.
    pub(super) fn request(&mut self, step: &Step, compacts: bool, log: &mut Log<'_>, out: &mut Derived) {
        let at = step.at;
        let fields = step.fields();
        let key =
            fields.string(if compacts { "compaction_request_id" } else { "inference_call_id" }).unwrap_or_default();
        if self.open.contains_key(&key) {
            return out.flaw(FlawKind::Disorder, at.place, format!("request {key} starts a second time"));
        }
        // What a turn's first request shows to have changed by the user's choice happened before the turn.
        let chosen = self.turn.as_mut().and_then(|turn| (!std::mem::replace(&mut turn.asked, true)).then_some(turn.at));
        let chosen = chosen.map(|start| At { time: at.time, ..start });
        let whole = self.read_request(step, chosen, compacts, log, out);

        let model = fields.string("model").or(self.settings.model.clone());
        let switched = self.announced.as_ref().is_some_and(|settings| settings.model != model);
        self.settings.model = model;
        self.settings.provider = fields.string("provider_name");
        self.announce_settings(chosen.filter(|_| switched).unwrap_or(at), out);

        let turn = self.turn.as_ref().and_then(|turn| turn.id);
        let owner = if compacts {
            let trigger = if turn.is_some() { Trigger::Limit } else { Trigger::Manual };
            let compaction =
                self.compaction.unwrap_or_else(|| self.conversation.start_compaction(at, turn, trigger, out));
            Owner::Compaction(*self.compaction.insert(compaction))
        } else {
            Owner::Turn(turn.or_else(|| self.start_turn(at, true, out)).unwrap_or_default())
        };
        let id = InferenceId(out.next());
        // What is stored of a compaction's request is not quite what was sent.
        let request = whole.filter(|_| !compacts).map(|Envelope { head, tail, .. }| self.chain.store(id, head, tail));
        out.push(at, build!(Event::InferenceStarted { owner, attempt: self.failed_attempts + 1, request }));
        self.open.insert(key, id);
        self.tools.latest = if compacts { self.tools.latest } else { Some((id, true)) };
    }

    pub(super) fn announce_settings(&mut self, at: At, out: &mut Derived) {
        out.configure(at, self.id, &self.settings, &mut self.announced);
    }

    /// Makes the context what the request shows. Returns its envelope, if it holds the whole conversation.
    fn read_request(
        &mut self,
        step: &Step,
        turn_start: Option<At>,
        compacts: bool,
        log: &mut Log<'_>,
        out: &mut Derived,
    ) -> Option<Envelope> {
        let at = step.at;
        let body = log.body(step, "request_payload", out);
        let Some(Cut { envelope, kept, rest }) = body.as_ref().and_then(|body| self.cutter.cut(body)) else {
            if body.is_some() {
                let message = "its `request_payload` is lost: it is not a JSON object with a list of items in `input`";
                out.flaw(FlawKind::Damage, at.place, message.into());
            }
            self.add_results(at, out);
            return None;
        };
        if !compacts {
            self.settings.instructions = envelope.instructions.clone();
            self.settings.tools = envelope.tools.clone();
        }
        self.tools.shown(at, &rest, out);
        if let Some(response) = &envelope.continues {
            self.go_on_from(step, response, &rest, log, out);
            return None;
        }
        self.chain.advance(kept, rest.iter().map(|piece| piece.json.clone()));
        // The results are wanted only if a compaction is found, but must then be in the context that it started from.
        let unanswered = self.conversation.unanswered();
        self.conversation.receive(kept, rest);
        match (self.conversation.departure(), turn_start) {
            (Some(ContextChange::Summarised), _) => {
                self.add_results_of(at, &unanswered, out);
                let turn = self.turn.as_ref().and_then(|turn| turn.id);
                let compaction = self.conversation.start_compaction(at, turn, Trigger::Unknown, out);
                self.conversation.finish_compaction(at, compaction, out);
            }
            (Some(ContextChange::RolledBack(len)), Some(start)) => self.conversation.roll_back(start, len, out),
            _ => {}
        }
        self.conversation.follow(at, |call_id| self.tools.id(call_id), out);
        Some(envelope)
    }

    /// A request that holds only what came after `response`. If that was a warm-up, the whole is stored beside it.
    fn go_on_from(&mut self, step: &Step, response: &str, added: &[Piece], log: &mut Log<'_>, out: &mut Derived) {
        let warmed = log.body(step, "warmup_context_payload", out).and_then(|body| {
            let whole = rollbook_core::json::Raw::parse(&body)?;
            let items = Object::of(whole).and_then(|request| request.get("input")).unwrap_or(whole);
            Some(rollbook_core::json::array(items).into_iter().filter_map(Piece::of).collect::<Vec<_>>())
        });
        let (from, pieces) = match (self.conversation.after(response), &warmed) {
            (Some(len), _) => (len, added),
            (None, Some(whole)) => (0, whole.as_slice()),
            (None, None) => {
                if step.fields().get("warmup_context_payload").is_none() {
                    let message = format!("the request goes on from response {response}, which is not in its thread");
                    out.flaw(FlawKind::MissingParent, step.at.place, message);
                }
                (self.conversation.len(), added)
            }
        };
        self.conversation.replace(step.at, from, pieces, |call_id| self.tools.id(call_id), out);
    }

    /// Puts the results of the latest calls in the context, where no request shows them.
    fn add_results(&mut self, at: At, out: &mut Derived) {
        self.add_results_of(at, &self.conversation.unanswered(), out);
    }

    fn add_results_of(&mut self, at: At, calls: &[String], out: &mut Derived) {
        for Item { json, origin, .. } in calls.iter().filter_map(|call_id| self.tools.result_item(call_id)) {
            let piece = json.bytes().and_then(|json| Piece::of(serde_json::from_slice(json).ok()?));
            piece.iter().for_each(|piece| self.conversation.add(at, piece, origin, out));
        }
    }

    /// An attempt ended this way.
    pub(super) fn respond(&mut self, step: &Step, status: InferenceStatus, log: &mut Log<'_>, out: &mut Derived) {
        let at = step.at;
        let fields = step.fields();
        let compacts = fields.get("compaction_request_id").is_some();
        let key =
            fields.string(if compacts { "compaction_request_id" } else { "inference_call_id" }).unwrap_or_default();
        let Some(inference) = self.open.remove(&key) else { return };
        let member = if status == InferenceStatus::Completed { "response_payload" } else { "partial_response_payload" };
        let Answer { id, usage, items } = log.with(step, member, out, answer).unwrap_or_default();
        let origin = Origin::Model(inference);
        let mut summary = Vec::new();
        for (piece, part) in items {
            if compacts {
                summary.push(Item::new(piece.kind, origin, piece.json));
                continue;
            }
            // Codex keeps the finished items of a broken stream, and runs its calls.
            self.conversation.add(at, &piece, origin, out);
            if let Some(Part::Call(call)) = &part {
                self.tools.asked(at, inference, call, !matches!(piece.kind, ItemKind::Call(_)), out);
            }
        }
        self.occupied = usage.map_or(self.occupied, |usage| usage.total());
        let id = id.or_else(|| fields.string("response_id"));
        if !compacts {
            id.iter().for_each(|id| self.conversation.responded(id.clone()));
            self.tools.latest = self.tools.latest.map(|(latest, arriving)| (latest, arriving && latest != inference));
        }
        self.failure =
            (status == InferenceStatus::Failed).then(|| failure(&fields.string("error").unwrap_or_default()));
        self.failed_attempts = if self.failure.is_some() { self.failed_attempts + 1 } else { 0 };
        let response =
            build!(Response { error: self.failure.clone(), id, usage, output: summary, ..Response::empty(status) });
        out.push(at, build!(Event::InferenceFinished { inference, response: response.into(), exchange: None }));
    }

    /// The provider's summary took the place of the context.
    pub(super) fn install(&mut self, step: &Step, log: &mut Log<'_>, out: &mut Derived) {
        let at = step.at;
        let turn = self.turn.as_ref().and_then(|turn| turn.id);
        let compaction = self.compaction.take().unwrap_or_else(|| {
            self.add_results(at, out);
            self.conversation.start_compaction(at, turn, Trigger::Unknown, out)
        });
        let pieces = |body: &Object<'_>| body.array("replacement_history").into_iter().filter_map(Piece::of).collect();
        let pieces: Vec<_> = log.with(step, "checkpoint_payload", out, pieces).unwrap_or_default();
        self.conversation.finish_compaction(at, compaction, out);
        self.conversation.replace(at, 0, &pieces, |_| None, out);
    }
}

fn answer(body: &Object<'_>) -> Answer {
    let item = |value| {
        let line = line::item(InMemory, &Object::of(value)?, Payload::default());
        Some((Piece::of(value)?, line.map(|line| line.part)))
    };
    Answer {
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
