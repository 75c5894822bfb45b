//! Driving the machine through a recording.
//!
//! Each recorded decision must be the one that the machine makes at that point, and each observation must come where
//! the machine has no decision to make. Responses are decoded again from their bytes, and code cells are run again.

use std::collections::BTreeMap;

use rollbook_core::build;
use rollbook_core::wire::{Decoder, Wire};
use rollbook_machine::{BEHAVIOUR, Machine, Setup, is_decision, may_preempt_decision};
use rollbook_trace::event::{Event, Record};
use rollbook_trace::{InferenceId, Payload, Trace};

use crate::cells::Cells;
use crate::explain::{self, Explainer};
use crate::pieces::RequestPieces;
use crate::{Divergence, Error, Options, Report};

/// Prefixes of the settings that affect what a run observes. A replay takes its observations from the log.
const OBSERVATION_SETTINGS: [&str; 8] = [
    "credentials",
    "snapshots",
    "project_doc_",
    "project_root_markers",
    "skills_max_bytes",
    "outline_max_bytes",
    "sandbox_fallback",
    "stream_idle_timeout_ms",
];

struct Verifier<'a> {
    trace: &'a Trace,
    options: &'a Options,
    machine: Machine,
    pieces: RequestPieces,
    /// For each request in flight: its wire, and the bytes of its response so far.
    responses: BTreeMap<InferenceId, (Wire, Vec<&'a Payload>)>,
    cells: Cells,
}

pub(crate) fn verify(trace: &Trace, options: &Options, report: &mut Report) -> Result<(), Error> {
    let affects_observations = |key: &&String| OBSERVATION_SETTINGS.iter().any(|prefix| key.starts_with(prefix));
    if let Some(key) = options.overrides.iter().map(|(key, _)| key).find(affects_observations) {
        return Err(Error::NotReplayable { key: key.clone() });
    }
    let mut verifier = Verifier {
        trace,
        options,
        machine: Machine::default(),
        pieces: RequestPieces::default(),
        responses: BTreeMap::new(),
        cells: Cells::default(),
    };
    for record in trace.records() {
        if let Some(divergence) = verifier.step(record)? {
            report.divergence = Some(divergence);
            return Ok(());
        }
        report.decisions += u64::from(is_decision(&record.event));
        report.requests += u32::from(matches!(record.event, Event::InferenceStarted { .. }));
    }
    // A log that was closed in good order ends with an observation, so only a kill or `until` leaves a decision here.
    report.next = verifier.machine.next_decision().map(|decision| explain::describe(&decision));
    Ok(())
}

impl<'a> Verifier<'a> {
    fn step(&mut self, record: &'a Record) -> Result<Option<Divergence>, Error> {
        let decision = self.machine.next_decision().filter(|_| !may_preempt_decision(&record.event));
        let explainer = Explainer { trace: self.trace, record, pieces: &self.pieces };
        let event = match (decision, &record.event) {
            (Some(decision), recorded) if decision == *recorded => decision,
            (Some(decision), Event::Configured { .. }) if self.is_equivalent_setup(&decision, record)? => decision,
            (decision, recorded) if decision.is_some() || is_decision(recorded) => {
                return Ok(Some(explainer.decision(decision.as_ref())?));
            }
            (_, Event::BytesReceived { inference, bytes, .. }) => {
                self.responses.entry(*inference).and_modify(|(_, body)| body.push(bytes));
                return Ok(None);
            }
            (_, Event::OutputReceived { .. }) => return Ok(None),
            (_, recorded @ Event::InferenceFinished { inference, exchange, .. }) => {
                let (Some((wire, body)), Some(exchange)) = (self.responses.remove(inference), exchange) else {
                    let reason = "no request is waiting for this response, or it lacks its exchange";
                    return Ok(Some(explainer.illegal(reason)));
                };
                let mut decoder =
                    Decoder::new(wire, *inference, exchange.status).expecting(self.machine.expectation(*inference));
                for bytes in body {
                    decoder.push(&self.trace.read(bytes)?, &mut |_| {});
                }
                let decoded = build!(Event::InferenceFinished {
                    inference: *inference,
                    response: decoder.finish(&exchange.ending).into(),
                    exchange: Some(exchange.clone()),
                });
                if decoded != *recorded {
                    return Ok(Some(explainer.decision(Some(&decoded))?));
                }
                decoded
            }
            (_, Event::CellPaused { cell, .. }) => {
                let recorded = self.trace.load(record)?.event;
                if let Event::CellPaused { json, .. } = &recorded
                    && let Some(again) = self.cells.step(*cell, json).filter(|again| *again != recorded)
                {
                    return Ok(Some(explainer.decision(Some(&again))?));
                }
                recorded
            }
            _ => self.with_options(self.trace.load(record)?.event)?,
        };
        self.apply(record, event)
    }

    /// Gives the machine `event` in the place of `record`.
    fn apply(&mut self, record: &Record, event: Event) -> Result<Option<Divergence>, Error> {
        if let Event::InferenceStarted { request: Some(request), .. } = &event {
            self.pieces.advance(InferenceId(record.seq), request);
            self.responses.extend(request.wire.map(|wire| (InferenceId(record.seq), (wire, Vec::new()))));
        }
        let applied = build!(Record { id: record.id, ..Record::new(record.seq, record.time, event) });
        match self.machine.apply(&applied) {
            Err(rollbook_machine::Error::IllegalEvent { reason, .. }) => {
                return Ok(Some(Explainer { trace: self.trace, record, pieces: &self.pieces }.illegal(&reason)));
            }
            other => other.map_err(rollbook_runtime::Error::from)?,
        }
        self.cells.follow(&self.machine, &applied);
        Ok(None)
    }

    /// Whether `record` gives a sub-agent the same settings as `decision`. The bytes may differ because a later build
    /// has more settings, or because the options changed the parent's settings.
    fn is_equivalent_setup(&self, decision: &Event, record: &Record) -> Result<bool, Error> {
        let (Event::Configured { thread, settings, .. }, Event::Configured { thread: named, settings: recorded, .. }) =
            (decision, self.trace.load(record)?.event)
        else {
            return Ok(false);
        };
        Ok(*thread == named
            && (self.options.changes_setup() || Setup::from_event(settings) == Setup::from_event(&recorded)))
    }

    /// An observation, as it would have been under the options.
    fn with_options(&self, mut event: Event) -> Result<Event, Error> {
        if let Event::SessionStarted { behaviour, .. }
        | Event::SessionResumed { behaviour, .. }
        | Event::Forked { behaviour, .. } = &mut event
            && self.options.latest
        {
            *behaviour = behaviour.map(|recorded| recorded.max(BEHAVIOUR));
        }
        if let Event::Configured { settings, .. } = &mut event
            && self.options.changes_setup()
            && let Ok(mut setup) = Setup::from_event(settings)
        {
            if self.options.latest {
                setup.use_latest();
            }
            for (key, value) in &self.options.overrides {
                setup.settings.set(key, value.clone()).map_err(rollbook_runtime::Error::from)?;
            }
            // It was read from JSON, so it can be written as JSON.
            **settings = setup.to_event().unwrap_or_default();
        }
        Ok(event)
    }
}
