//! Making a session again from its masked observations.
//!
//! Only what the machine was told is masked. Responses are decoded from the masked bytes, code cells run on the masked
//! results, and the machine writes each decision anew. So a secret that was cut in two by truncation, or encoded by a
//! cell, is gone with its source.

use std::collections::BTreeMap;

use rollbook_core::build;
use rollbook_core::log::Log;
use rollbook_core::wire::{Decoder, Wire};
use rollbook_machine::{Machine, is_decision, may_preempt_decision};
use rollbook_trace::event::{Event, Record};
use rollbook_trace::{InferenceId, Payload, Trace};
use serde_json::Value;

use super::events::EventMasker;
use super::scrub::Scrubber;
use super::{Error, WorkspaceFiles, append};
use crate::cells::Cells;
use crate::explain::{describe, held};

struct SessionRebuilder<'a> {
    trace: &'a Trace,
    events: EventMasker<'a>,
    machine: Machine,
    /// For each request that is out: its wire, and the masked bytes of its response so far.
    responses: BTreeMap<InferenceId, (Wire, Vec<u8>)>,
    cells: Cells,
}

pub(super) fn remake(
    trace: &Trace,
    scrubber: &mut Scrubber,
    files: WorkspaceFiles,
    log: &mut Log,
) -> Result<(), Error> {
    let mut rebuilder = SessionRebuilder {
        trace,
        events: EventMasker::new(trace, files),
        machine: Default::default(),
        responses: Default::default(),
        cells: Default::default(),
    };
    for record in trace.records() {
        let event = rebuilder.event(scrubber, record)?;
        let written = append(log, trace, files, Record::new(record.seq, record.time, event))?;
        rebuilder.machine.apply(&written).map_err(|error| changed(record, format!("impossible: {error}")))?;
        rebuilder.follow(&written);
    }
    Ok(())
}

fn changed(record: &Record, now: String) -> Error {
    Error::Changed { event: record.seq, recorded: record.event.kind().into(), now }
}

impl SessionRebuilder<'_> {
    fn event(&mut self, scrubber: &mut Scrubber, record: &Record) -> Result<Event, Error> {
        let made = match self.machine.next_decision().filter(|_| !may_preempt_decision(&record.event)) {
            Some(decision) => decision,
            None if is_decision(&record.event) => return Err(changed(record, "nothing".into())),
            None => {
                let masked = self.events.mask(scrubber, record);
                match self.derive(&masked) {
                    Some(derived) => derived,
                    None => return Ok(masked),
                }
            }
        };
        if is_alike(self.trace.load(record)?.event, made.clone()) {
            Ok(made)
        } else {
            Err(changed(record, describe(&made)))
        }
    }

    /// An observation that follows from earlier ones, made again from those.
    fn derive(&mut self, masked: &Event) -> Option<Event> {
        match masked {
            Event::InferenceFinished { inference, exchange: Some(exchange), .. } => {
                let (wire, body) = self.responses.remove(inference)?;
                let mut decoder =
                    Decoder::new(wire, *inference, exchange.status).expecting(self.machine.expectation(*inference));
                decoder.push(&body, &mut |_| {});
                let response = decoder.finish(&exchange.ending).into();
                Some(build!(Event::InferenceFinished {
                    inference: *inference,
                    response,
                    exchange: Some(exchange.clone())
                }))
            }
            Event::CellPaused { cell, json, .. } => self.cells.step(*cell, json),
            _ => None,
        }
    }

    fn follow(&mut self, record: &Record) {
        match &record.event {
            Event::InferenceStarted { request: Some(request), .. } => {
                self.responses.extend(request.wire.map(|wire| (InferenceId(record.seq), (wire, Vec::new()))));
            }
            Event::BytesReceived { inference, bytes, .. } => {
                self.responses.entry(*inference).and_modify(|(_, body)| body.extend_from_slice(held(bytes)));
            }
            _ => self.cells.follow(&self.machine, record),
        }
    }
}

/// Whether two events are one decision: the same step, about the same things, and for a call with the same arguments
/// but for masks. Other content and all hashes follow from what was masked.
fn is_alike(mut recorded: Event, mut made: Event) -> bool {
    if recorded == made {
        return true;
    }
    if let (Event::CallRequested { input: old, .. }, Event::CallRequested { input: new, .. }) = (&recorded, &made)
        && !differs_by_masks(held(old), held(new))
    {
        return false;
    }
    let [recorded, made] = [&mut recorded, &mut made].map(|event| {
        event.payloads_mut().into_iter().for_each(|payload| *payload = Payload::default());
        serde_json::to_value(event).unwrap_or_default()
    });
    fields_are_alike(&recorded, &made)
}

fn fields_are_alike(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(a), Value::Object(b)) => {
            a.keys().eq(b.keys()) && a.iter().all(|(key, old)| key == "grant" || fields_are_alike(old, &b[key]))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(old, new)| fields_are_alike(old, new))
        }
        (Value::String(old), Value::String(new)) => differs_by_masks(old.as_bytes(), new.as_bytes()),
        _ => old == new,
    }
}

/// A mask may need no quotes where its secret did, so quotes do not count.
fn differs_by_masks(old: &[u8], new: &[u8]) -> bool {
    let [old, new] = [old, new].map(|text| text.iter().filter(|byte| !b"'\"\\".contains(byte)).collect::<Vec<_>>());
    let is_mask = |byte: &u8| b"REDACTEDx0123456789".contains(byte) || !byte.is_ascii();
    old.len() == new.len() && old.into_iter().zip(new).all(|(old, new)| old == new || is_mask(new))
}
