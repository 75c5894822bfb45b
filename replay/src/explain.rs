//! Explaining why a record does not verify: the cause, the field, the request, and both sides.

use rollbook_core::wire::diff::{self, Difference, Part};
use rollbook_core::wire::{self, Request};
use rollbook_trace::event::{Event, Record};
use rollbook_trace::{InferenceId, Node, OwnerGraph, Payload, Seq, Trace};
use serde_json::Value;

use crate::mismatch::{self, Mismatch};
use crate::pieces::RequestPieces;
use crate::{Cause, Divergence, Error};

/// The members whose differences are reported first. The others follow by name, and the conversation comes last.
const FIRST_MEMBERS: [&str; 4] = ["model", "instructions", "system", "tools"];

/// Explains the record at which a replay diverged.
pub(crate) struct Explainer<'a> {
    pub(crate) trace: &'a Trace,
    pub(crate) record: &'a Record,
    pub(crate) pieces: &'a RequestPieces,
}

impl Explainer<'_> {
    /// The record cannot happen in the machine's current state.
    pub(crate) fn illegal(&self, reason: &str) -> Divergence {
        let mismatch = Mismatch::new("event", describe(&self.record.event), format!("impossible here: {reason}"));
        self.divergence(Cause::Outcome, mismatch, None)
    }

    /// This build produces the event `now`, or none, in place of the recorded event.
    pub(crate) fn decision(&self, now: Option<&Event>) -> Result<Divergence, Error> {
        let recorded = self.trace.load(self.record)?.event;
        let (cause, mismatch) = match (&recorded, now) {
            (
                Event::InferenceStarted { request: Some(old), .. },
                Some(Event::InferenceStarted { request: Some(new), .. }),
            ) if old != new => self.compare_request(new)?,
            (Event::ItemAdded { item: old, thread, .. }, Some(Event::ItemAdded { item: new, .. }))
                if old.json != new.json =>
            {
                let before = self.trace.until(Seq(self.record.seq.0 - 1));
                let position = before.session().threads.get(thread).map_or(0, |thread| thread.context.len());
                let cause = Cause::of_item(if old.origin == new.origin { old } else { new });
                (cause, compare_json(&format!("input[{position}]"), held(&old.json), held(&new.json)))
            }
            (_, Some(now)) if now.kind() == recorded.kind() => {
                let [old, new] = [&recorded, now].map(|event| serde_json::to_value(event).unwrap_or_default());
                let kind = now.kind();
                (Cause::of_event(now), first_mismatch(Difference::new(kind, &old[kind], &new[kind])))
            }
            (_, now) => {
                let mut causes = now.into_iter().chain([&recorded]).map(Cause::of_event);
                let cause = causes.find(|cause| *cause != Cause::Outcome).unwrap_or(Cause::Outcome);
                let now = now.map_or_else(|| "nothing: it waits".into(), describe);
                (cause, Some(Mismatch::new("next step", describe(&recorded), now)))
            }
        };
        let only_bytes = || Mismatch::new(recorded.kind(), "the same content", "the same content, in other bytes");
        Ok(self.divergence(cause, mismatch.unwrap_or_else(only_bytes), now))
    }

    fn compare_request(&self, now: &Request) -> Result<(Cause, Option<Mismatch>), Error> {
        let recorded = self.trace.request_body(InferenceId(self.record.seq))?.unwrap_or_default();
        let pieces = self.pieces.peek(now);
        let body =
            wire::body(held(&now.head), &Vec::from_iter(pieces.iter().map(held)), &now.separator, held(&now.tail));
        let [old, new] = [&recorded, &body].map(|body| parse(body));
        let mut differences = diff::requests(&old, &new);
        differences.sort_by_key(|(part, difference)| {
            let rank = FIRST_MEMBERS.iter().position(|name| *name == difference.path);
            (rank.unwrap_or(FIRST_MEMBERS.len()), matches!(part, Part::Conversation | Part::Item(_)))
        });
        for (part, difference) in differences {
            let cause = match (part, now.wire) {
                // The index of an item is not that of its piece, since a chat request's head has the system message.
                (Part::Item(_), Some(wire)) => {
                    let item = difference.sides[1].or(difference.sides[0]);
                    Cause::of_piece(wire, item.map(|it| it.to_string().into()).as_ref())
                }
                _ => Cause::of_part(part),
            };
            if let Some(mismatch) = first_mismatch(difference) {
                return Ok((cause, Some(mismatch)));
            }
        }
        Ok((Cause::Settings, compare_text("body", &recorded, &body)))
    }

    fn divergence(&self, cause: Cause, mismatch: Mismatch, now: Option<&Event>) -> Divergence {
        let session = self.trace.session();
        let seq = self.record.seq;
        let node = Node::of(self.record, session);
        let requests_before = session.inferences.range(..InferenceId(seq)).count() as u32;
        let request = match (&node, &self.record.event) {
            (Node::Inference(id), _) => session.inferences.get(id).map(|inference| inference.number),
            (_, Event::CallRequested { .. } | Event::TurnEnded { .. } | Event::SessionStopped { .. })
                if !matches!(now, Some(Event::InferenceStarted { .. })) =>
            {
                Some(requests_before)
            }
            _ => Some(requests_before + 1),
        };
        let call = if let Node::Call(id) = node { session.calls.get(&id) } else { None };
        // Each thread numbers its own turns, so the turn that began last may be a sub-agent's.
        let graph = OwnerGraph::of(session);
        let as_turn = |node: &Node| if let Node::Turn(id) = node { session.turns.get(id) } else { None };
        let owner = std::iter::once(&node).chain(graph.owners(&node)).find_map(as_turn);
        Divergence {
            request: request.filter(|number| *number > 0),
            call_id: call.map(|call| call.call_id.clone()),
            turn: owner.or_else(|| session.root_turns().rfind(|turn| turn.id.0 <= seq)).map(|turn| turn.number),
            ..mismatch.at_event(seq, cause)
        }
    }
}

/// The content of a payload that has been loaded.
pub(crate) fn held(payload: &Payload) -> &[u8] {
    payload.bytes().map_or(&[], |bytes| bytes)
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_else(|_| String::from_utf8_lossy(json).into())
}

/// Compares two JSON texts by their values, and then by their bytes.
fn compare_json(field: &str, old: &[u8], new: &[u8]) -> Option<Mismatch> {
    first_mismatch(Difference::new(field, &parse(old), &parse(new))).or_else(|| compare_text(field, old, new))
}

fn first_mismatch(difference: Difference<&Value>) -> Option<Mismatch> {
    let Difference { path, sides } = difference.first_leaf()?;
    let [Some(old), Some(new)] = sides.map(|side| side?.as_str().map(str::as_bytes)) else {
        let [old, new] = sides.map(|side| side.map_or("nothing".into(), |it| mismatch::abridged(&it.to_string())));
        return Some(Mismatch::new(path, old, new));
    };
    // An event carries its items as JSON text.
    if path.ends_with(".json") {
        compare_json(path.trim_end_matches(".json"), old, new)
    } else {
        compare_text(&path, old, new)
    }
}

fn compare_text(field: &str, old: &[u8], new: &[u8]) -> Option<Mismatch> {
    let [old, new] = [old, new].map(String::from_utf8_lossy);
    let mut mismatch = Mismatch::of_texts(field, [Some(&old), Some(&new)]);
    if old.len().max(new.len()) > mismatch::SHOWN_CHARS {
        mismatch.recorded += &format!(" ({} bytes)", old.len());
        mismatch.now += &format!(" ({} bytes)", new.len());
    }
    (old != new).then_some(mismatch)
}

/// An event in a few words.
pub(crate) fn describe(event: &Event) -> String {
    let detail = match event {
        Event::TurnEnded { outcome, error: Some(error), .. } => format!("{outcome}: {}", error.message),
        Event::TurnEnded { outcome, .. } => outcome.to_string(),
        Event::ItemAdded { item, .. } => rollbook_trace::Content::parse(held(&item.json)).text,
        Event::CallRequested { name, call_id, .. } => format!("{name} {call_id}"),
        Event::CallClosed { message, .. } | Event::ApprovalRequested { reason: message, .. } => message.clone(),
        Event::RetryScheduled { delay_ms, .. } => format!("in {delay_ms} ms"),
        Event::CompactionStarted { trigger, .. } => trigger.to_string(),
        _ => return event.kind().to_owned(),
    };
    format!("{} ({})", event.kind(), mismatch::abridged(&detail))
}
