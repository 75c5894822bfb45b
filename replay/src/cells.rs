//! Running a recording's code cells again, one step at a time, in step with the machine.

use std::collections::BTreeMap;

use rollbook_core::build;
use rollbook_machine::cell::{CellStepInput, Pause};
use rollbook_machine::{Effect, Machine};
use rollbook_runtime::cell::Engine;
use rollbook_trace::event::{Event, Record};
use rollbook_trace::{CallId, Payload};

/// Each running cell's engine, and the input of its current step.
#[derive(Default)]
pub(crate) struct Cells(BTreeMap<CallId, (Engine, Option<Box<CellStepInput>>)>);

impl Cells {
    /// Takes note of `record`, which `machine` has just applied.
    pub(crate) fn follow(&mut self, machine: &Machine, record: &Record) {
        match &record.event {
            Event::CellResumed { .. } => {
                if let Some(Effect::Step { cell, wake, .. }) = machine.effects(record).pop() {
                    self.0.entry(cell).or_default().1 = Some(wake);
                }
            }
            Event::CallFinished { call, result, .. } if result.process.is_none() => drop(self.0.remove(call)),
            // Each engine holds an OS thread, and a cell that outlives its turn never gets a result, so those are
            // dropped here.
            Event::TurnEnded { .. } | Event::SessionResumed { .. } if !machine.is_busy() => self.0.clear(),
            _ => {}
        }
    }

    /// Runs the current step of `cell`, and returns the event that it ends in. `None` if the step cannot be repeated,
    /// so that the `recorded` pause has to be trusted.
    pub(crate) fn step(&mut self, cell: CallId, recorded: &Payload) -> Option<Event> {
        let (engine, wake) = self.0.get_mut(&cell)?;
        let wake = wake.take().filter(|_| Pause::from_payload(recorded).is_ok_and(|pause| pause.is_repeatable()))?;
        Some(build!(Event::CellPaused { cell, json: engine.step(&wake).to_payload() }))
    }
}
