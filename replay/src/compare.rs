//! Putting a mismatch into words: which field, in which request, with both sides.

use rollbook_core::wire::{self, Request};
use rollbook_trace::event::{Event, Record};
use rollbook_trace::{Content, InferenceId, Node, OwnerGraph, Payload, Seq, Trace};
use serde_json::Value;

use crate::cause::{cause_of_item, cause_of_kind};
use crate::sent::Sent;
use crate::{Cause, Divergence, Error, excerpt};

/// A request's members in the order in which a difference in them is reported. The conversation comes last.
const FIRST: [&str; 4] = ["model", "instructions", "system", "tools"];

/// The record at which a replay stopped holding.
pub(crate) struct Scene<'a> {
    pub(crate) trace: &'a Trace,
    pub(crate) record: &'a Record,
    pub(crate) sent: &'a Sent,
}

struct Difference {
    field: String,
    recorded: String,
    now: String,
}

impl Scene<'_> {
    /// The record cannot happen at all in the state that the machine is in.
    pub(crate) fn illegal(&self, reason: &str) -> Divergence {
        let difference = Difference {
            field: "event".into(),
            recorded: describe(&self.record.event),
            now: format!("impossible here: {reason}"),
        };
        self.divergence(Cause::Outcome, difference, None)
    }

    /// This build has `now` where the record has something else.
    pub(crate) fn decision(&self, now: Option<&Event>) -> Result<Divergence, Error> {
        let recorded = self.trace.load(self.record)?.event;
        let (cause, difference) = match (&recorded, now) {
            (
                Event::InferenceStarted { request: Some(old), .. },
                Some(Event::InferenceStarted { request: Some(new), .. }),
            ) if old != new => self.requests(new)?,
            (Event::ItemAdded { item: old, thread, .. }, Some(Event::ItemAdded { item: new, .. }))
                if old.json != new.json =>
            {
                let before = self.trace.until(Seq(self.record.seq.0 - 1));
                let position = before.session().threads.get(thread).map_or(0, |thread| thread.context.len());
                let cause = if old.origin == new.origin { old } else { new };
                let field = format!("input[{position}]");
                (cause_of_item(cause), bodies(field, held(&old.json), held(&new.json)))
            }
            (_, Some(now)) if now.kind() == recorded.kind() => {
                let fields = |event| {
                    serde_json::to_value(event)
                        .ok()
                        .and_then(|mut value| Some(value.get_mut(now.kind())?.take()))
                        .unwrap_or_default()
                };
                (cause_of(now), values(now.kind().into(), &fields(&recorded), &fields(now)))
            }
            (_, now) => {
                let cause =
                    [now, Some(&recorded)].into_iter().flatten().map(cause_of).find(|cause| *cause != Cause::Outcome);
                let now = now.map_or_else(|| "nothing: it waits".into(), describe);
                (
                    cause.unwrap_or(Cause::Outcome),
                    Some(Difference { field: "next step".into(), recorded: describe(&recorded), now }),
                )
            }
        };
        let stored_otherwise = || Difference {
            field: recorded.kind().into(),
            recorded: "the same content".into(),
            now: "the same content, in other bytes".into(),
        };
        Ok(self.divergence(cause, difference.unwrap_or_else(stored_otherwise), now))
    }

    fn requests(&self, now: &Request) -> Result<(Cause, Option<Difference>), Error> {
        let recorded = self.trace.request_body(InferenceId(self.record.seq))?.unwrap_or_default();
        let pieces = self.sent.peek(now);
        let body =
            wire::body(held(&now.head), &pieces.iter().map(held).collect::<Vec<_>>(), &now.separator, held(&now.tail));
        let old = json(&recorded);
        let new = json(&body);
        let conversation = now.wire.map_or("input", |wire| wire.conversation());
        let mut others: Vec<_> = [&old, &new]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|members| members.keys().map(String::as_str))
            .collect();
        others.sort_by_key(|key| (*key == conversation, *key));
        let Some(key) = FIRST.into_iter().chain(others).find(|key| old[key] != new[key]) else {
            return Ok((
                Cause::Settings,
                texts("body".into(), &String::from_utf8_lossy(&recorded), &String::from_utf8_lossy(&body)),
            ));
        };
        let cause = match key {
            "instructions" | "system" => Cause::Instructions,
            "tools" => Cause::Tools,
            _ if key == conversation => {
                let element = (0..).find(|at| old[key].get(*at) != new[key].get(*at) || new[key].get(*at).is_none());
                let piece = element.and_then(|at: usize| pieces.get(at)?.bytes());
                let item = now.wire.zip(piece).and_then(|(wire, piece)| wire.items(piece).pop());
                item.map_or(Cause::Outcome, |item| cause_of_kind(&Content::parse(&item).kind))
            }
            _ => Cause::Settings,
        };
        Ok((cause, values(key.into(), &old[key], &new[key])))
    }

    fn divergence(
        &self,
        cause: Cause,
        Difference { field, recorded, now }: Difference,
        wanted: Option<&Event>,
    ) -> Divergence {
        let session = self.trace.session();
        let seq = self.record.seq;
        let sent = session.inferences.range(..InferenceId(seq)).count() as u32;
        let node = Node::of(self.record, session);
        let request = match (&node, &self.record.event) {
            (Node::Inference(id), _) => session.inferences.get(id).map(|inference| inference.number),
            (_, Event::CallRequested { .. } | Event::TurnEnded { .. } | Event::SessionStopped { .. })
                if !matches!(wanted, Some(Event::InferenceStarted { .. })) =>
            {
                Some(sent)
            }
            _ => Some(sent + 1),
        };
        let call = if let Node::Call(id) = node { session.calls.get(&id) } else { None };
        // Each thread numbers its own turns, so the one that began last may be a sub-agent's.
        let graph = OwnerGraph::of(session);
        let as_turn = |node: &Node| if let Node::Turn(id) = node { session.turns.get(id) } else { None };
        let own = std::iter::once(&node).chain(graph.owners(&node)).find_map(as_turn);
        let turn = own.or_else(|| session.root_turns().rfind(|turn| turn.id.0 <= seq)).map(|turn| turn.number);
        let call_id = call.map(|call| call.call_id.clone());
        Divergence {
            cause,
            request: request.filter(|number| *number > 0),
            call_id,
            event: seq,
            line: None,
            turn,
            field,
            recorded,
            now,
        }
    }
}

/// The content of a payload that has been loaded.
pub(crate) fn held(payload: &Payload) -> &[u8] {
    payload.bytes().map_or(&[], |bytes| bytes)
}

fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
}

fn bodies(field: String, old: &[u8], new: &[u8]) -> Option<Difference> {
    values(field.clone(), &json(old), &json(new))
        .or_else(|| texts(field, &String::from_utf8_lossy(old), &String::from_utf8_lossy(new)))
}

/// The first place at which two JSON values differ.
fn values(field: String, old: &Value, new: &Value) -> Option<Difference> {
    match (old, new) {
        _ if old == new => None,
        (Value::Object(a), Value::Object(b)) => {
            let mut keys: Vec<_> = a.keys().chain(b.keys()).collect();
            keys.sort();
            keys.into_iter().find_map(|key| values(format!("{field}.{key}"), &old[key], &new[key]))
        }
        (Value::Array(a), Value::Array(b)) => {
            (0..a.len().max(b.len())).find_map(|at| values(format!("{field}[{at}]"), &old[at], &new[at]))
        }
        // An event carries its items as JSON text.
        (Value::String(a), Value::String(b)) if field.ends_with(".json") => {
            bodies(field.trim_end_matches(".json").into(), a.as_bytes(), b.as_bytes())
        }
        (Value::String(a), Value::String(b)) => texts(field, a, b),
        _ => {
            let shown =
                |value: &Value| if value.is_null() { "nothing".into() } else { excerpt::start(&value.to_string()) };
            Some(Difference { field, recorded: shown(old), now: shown(new) })
        }
    }
}

fn texts(field: String, old: &str, new: &str) -> Option<Difference> {
    let [mut recorded, mut now] = excerpt::parting([Some(old), Some(new)]);
    if old.len().max(new.len()) > excerpt::SHOWN_CHARS {
        recorded += &format!(" ({} bytes)", old.len());
        now += &format!(" ({} bytes)", new.len());
    }
    (old != new).then_some(Difference { field, recorded, now })
}

fn cause_of(event: &Event) -> Cause {
    match event {
        Event::ItemAdded { item, .. } => cause_of_item(item),
        Event::InferenceFinished { .. } | Event::CallRequested { .. } => Cause::ModelOutput,
        Event::ApprovalRequested { .. }
        | Event::ApprovalResolved { .. }
        | Event::ReviewStarted { .. }
        | Event::CallStarted { .. }
        | Event::CallClosed { .. } => Cause::Approval,
        Event::Configured { .. } | Event::HookStarted { .. } => Cause::Settings,
        Event::CellPaused { .. } | Event::CallFinished { .. } => Cause::ToolOutput,
        Event::CompactionStarted { .. } | Event::CompactionFinished { .. } => Cause::Compaction,
        _ => Cause::Outcome,
    }
}

/// An event in a few words.
pub(crate) fn describe(event: &Event) -> String {
    let detail = match event {
        Event::TurnEnded { outcome, error, .. } => {
            error.as_ref().map_or_else(|| outcome.to_string(), |error| format!("{outcome}: {}", error.message))
        }
        Event::ItemAdded { item, .. } => Content::parse(held(&item.json)).text,
        Event::CallRequested { name, call_id, .. } => format!("{name} {call_id}"),
        Event::CallClosed { message, .. } | Event::ApprovalRequested { reason: message, .. } => message.clone(),
        Event::RetryScheduled { delay_ms, .. } => format!("in {delay_ms} ms"),
        Event::CompactionStarted { trigger, .. } => trigger.to_string(),
        _ => return event.kind().to_owned(),
    };
    format!("{} ({})", event.kind(), excerpt::start(&detail))
}
