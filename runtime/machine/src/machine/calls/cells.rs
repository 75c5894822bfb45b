//! Code cells, as the machine sees them.
//!
//! A cell runs in steps, each woken by its start, by one nested call's result, or by a timer. Its nested calls go
//! through the same router, gate and slots as the model's. The model's `exec` or `wait` call is answered when the cell
//! is over, when it yields, or when that call's time is up. No cell outlives its turn.

use std::collections::BTreeMap;

use rollbook_core::event::{CallResult, CallStatus, Event, Record, Requester};
use rollbook_core::{CallId, Digest, Payload, Seq, Timestamp, ToolCall, build};
use serde_json::{Value, json};

use super::{Calls, Slot, Stage};
use crate::cell::{Callable, Cause, End, Pause, Wake};
use crate::payload::text;
use crate::tool::{Action, Code, Wait};
use crate::{Effect, Setup, layout, mcp};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Cells {
    running: BTreeMap<CallId, Cell>,
    /// What cells have stored, as JSON text.
    store: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq)]
struct Cell {
    call_id: String,
    state: State,
    /// Output that the model has not had yet.
    text: String,
    images: Vec<String>,
    yields: bool,
    /// It is to be stopped as soon as its step is over.
    stopping: bool,
    /// The call that is to be answered with its output.
    waiter: Option<Waiter>,
    /// Whether the log has its `exec` call's last result.
    closed: bool,
    /// The time of its latest event.
    clock: Timestamp,
}

#[derive(Debug, Clone, PartialEq)]
enum State {
    New(String),
    Stepping(Seq, Wake),
    /// Waiting for a nested call, or for the timer that this event set.
    Paused(Option<(Seq, u64)>),
    TimerDue,
    Over(CallStatus),
}

#[derive(Debug, Clone, PartialEq)]
struct Waiter {
    call: CallId,
    since: Timestamp,
    patience_ms: u64,
    due: bool,
}

impl Cell {
    fn ending(&self) -> Option<CallStatus> {
        match self.state {
            State::Over(status) => Some(status),
            State::Stepping(..) => None,
            _ => self.stopping.then_some(CallStatus::Interrupted),
        }
    }

    fn is_winding_down(&self) -> bool {
        self.stopping || self.ending().is_some()
    }

    fn open_effects(&self) -> impl Iterator<Item = Seq> {
        let own = match &self.state {
            State::Stepping(step, _) => Some(*step),
            State::Paused(Some((timer, _))) if !self.stopping => Some(*timer),
            _ => None,
        };
        own.into_iter().chain(
            self.waiter.iter().filter(|waiter| !waiter.due && !self.is_winding_down()).map(|waiter| waiter.call.0),
        )
    }
}

impl Cells {
    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub(super) fn knows(&self, object: Seq) -> bool {
        self.running.contains_key(&CallId(object)) || self.open_effects().any(|effect| effect == object)
    }

    pub(super) fn open_effects(&self) -> impl Iterator<Item = Seq> {
        self.running.values().flat_map(Cell::open_effects)
    }

    /// The steps that should stop.
    pub(super) fn unwanted_effects(&self) -> impl Iterator<Item = Seq> {
        self.running.values().filter(|cell| cell.stopping).flat_map(Cell::open_effects)
    }

    /// Whether `slot` was asked for by a cell that wants no more results.
    pub(super) fn has_abandoned(&self, slot: &Slot) -> bool {
        matches!(slot.requester, Requester::CodeCell(cell) if self.running.get(&cell).is_none_or(Cell::is_winding_down))
    }

    pub(super) fn interrupt(&mut self) {
        self.running.values_mut().for_each(|cell| cell.stopping = true);
    }

    /// The process died, and the programs with it. An `exec` call that was still open is closed as any lost call is.
    pub(super) fn resume(&mut self) {
        for (id, cell) in &mut self.running {
            cell.closed |= cell.waiter.take().is_some_and(|waiter| waiter.call == *id);
            cell.state =
                State::Over(if let State::Over(status) = cell.state { status } else { CallStatus::OutcomeUnknown });
        }
    }

    /// What is wrong with a `wait`, if anything.
    pub(super) fn refusal(&self, wait: &Wait) -> Option<String> {
        let known = wait.cell().is_some_and(|cell| self.running.contains_key(&cell));
        (!known).then(|| format!("No cell with the ID {} is running. A cell ends with its turn.", wait.cell_id))
    }

    /// An `exec` or `wait` call has been started.
    pub(super) fn start(&mut self, slot: &Slot, now: Timestamp) {
        let waiter = |patience_ms| Some(Waiter { call: slot.id, since: now, patience_ms, due: false });
        match &slot.action {
            Ok(Action::Code(code @ Code { source, .. })) => {
                let call_id = slot.call.call_id.clone();
                let state = State::New(source.clone());
                let cell = Cell {
                    call_id,
                    state,
                    text: Default::default(),
                    images: Default::default(),
                    yields: false,
                    stopping: false,
                    waiter: waiter(code.patience_ms()),
                    closed: false,
                    clock: now,
                };
                self.running.insert(slot.id, cell);
            }
            Ok(Action::Wait(wait)) => {
                if let Some(cell) = wait.cell().and_then(|cell| self.running.get_mut(&cell)) {
                    cell.waiter = waiter(wait.patience_ms());
                    cell.stopping = cell.stopping || wait.terminate == Some(true);
                }
            }
            _ => {}
        }
    }

    /// What must be done in the world for the event at `seq`, or for the start of the call `seq`.
    pub(super) fn effect(&self, seq: Seq) -> Option<Effect> {
        let (id, cell) = self.running.iter().find(|(_, cell)| cell.open_effects().any(|effect| effect == seq))?;
        Some(match (&cell.state, &cell.waiter) {
            (_, Some(waiter)) if waiter.call.0 == seq => Effect::Timer { timer: seq, delay_ms: waiter.patience_ms },
            (State::Stepping(_, wake), _) => Effect::Step { step: seq, cell: *id, wake: wake.clone().into() },
            (State::Paused(timer), _) => {
                Effect::Timer { timer: seq, delay_ms: timer.map_or(0, |(_, delay_ms)| delay_ms) }
            }
            _ => return None,
        })
    }
}

impl Calls {
    fn nested(&self, cell: CallId) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(move |slot| slot.requester == Requester::CodeCell(cell))
    }

    /// Lets go of the results that no cell will read, and of the cells that nothing more will be said of.
    pub(super) fn sweep(&mut self, in_turn: bool) {
        self.slots.retain(|slot| !(matches!(slot.stage, Stage::Done { .. }) && self.cells.has_abandoned(slot)));
        let has_calls = |id: &CallId| self.slots.iter().any(|slot| slot.requester == Requester::CodeCell(*id));
        self.cells.running.retain(|id, cell| {
            let unread = in_turn && !cell.stopping;
            !cell.closed || cell.ending().is_none() || cell.waiter.is_some() || unread || has_calls(id)
        });
    }

    pub(super) fn cell_decision(&self) -> Option<Event> {
        self.cells.running.iter().find_map(|(id, cell)| {
            let ending =
                cell.ending().filter(|_| self.nested(*id).all(|slot| matches!(slot.stage, Stage::Done { .. })));
            let finished = |call, result: CallResult| Some(build!(Event::CallFinished { call, result: result.into() }));
            match (&cell.waiter, ending) {
                // The `exec` call was answered while the cell ran, and has yet to say how it ended.
                (waiter, Some(status)) if !cell.closed && waiter.as_ref().is_none_or(|waiter| waiter.call != *id) => {
                    finished(*id, CallResult::new(status, ""))
                }
                (Some(waiter), ending)
                    if ending.is_some() || ((waiter.due || cell.yields) && !cell.is_winding_down()) =>
                {
                    let result = build!(CallResult {
                        images: cell.images.iter().map(|url| url.as_str().into()).collect(),
                        process: ending.is_none().then_some(id.0.0),
                        duration_ms: Some(cell.clock.since_ms(waiter.since)),
                        ..CallResult::new(ending.unwrap_or(CallStatus::Succeeded), cell.text.as_str())
                    });
                    finished(waiter.call, result)
                }
                _ if cell.is_winding_down() => None,
                _ => match cell.state {
                    State::New(_) | State::TimerDue => Some(build!(Event::CellResumed { cell: *id, result_of: None })),
                    State::Paused(_) => {
                        let done = self.nested(*id).find(|slot| matches!(slot.stage, Stage::Done { .. }))?;
                        Some(build!(Event::CellResumed { cell: *id, result_of: Some(done.id) }))
                    }
                    State::Stepping(..) | State::Over(_) => None,
                },
            }
        })
    }

    /// The decision that stops a cell which its turn is about to leave behind.
    pub(in crate::machine) fn stop_cell(&self) -> Option<Event> {
        let (id, _) = self.cells.running.iter().find(|(_, cell)| !cell.is_winding_down())?;
        Some(build!(Event::CallClosed {
            call: *id,
            status: CallStatus::Interrupted,
            message: "The cell was stopped when its turn ended.".into(),
        }))
    }

    /// Whether a cell or one of its calls is still at work.
    pub(in crate::machine) fn has_live_cells(&self) -> bool {
        self.cells.running.iter().any(|(id, cell)| cell.ending().is_none() || self.nested(*id).next().is_some())
    }

    /// Folds in what `record` says of a cell. Returns whether that was all that it says.
    pub(super) fn apply_to_cell(&mut self, record: &Record, setup: &Setup) -> Result<bool, String> {
        let now = record.time.unwrap_or_default();
        let missing = || format!("no cell is ready for `{}`", record.event.kind());
        match &record.event {
            Event::CellResumed { cell: id, result_of, .. } => {
                let settled =
                    self.slots.iter().position(|slot| Some(slot.id) == *result_of).and_then(|at| self.slots.remove(at));
                let Cells { running, store } = &mut self.cells;
                let cell = running.get_mut(id).ok_or_else(missing)?;
                let cause = match (&cell.state, settled) {
                    (State::New(source), _) => Cause::Start {
                        source: source.clone(),
                        seed: seed(record),
                        tools: callable(setup),
                        store: store.clone(),
                    },
                    (_, Some(slot)) => settlement(&slot).ok_or_else(missing)?,
                    (_, None) => Cause::Timer,
                };
                cell.state = State::Stepping(record.seq, Wake { now_ms: now.0, cause });
            }
            Event::CellPaused { cell: id, json, .. } => {
                let cell = self
                    .cells
                    .running
                    .get_mut(id)
                    .filter(|cell| matches!(cell.state, State::Stepping(..)))
                    .ok_or_else(missing)?;
                let Pause { calls, text, images, stored, sleep_ms, yields, end } = Pause::from_payload(json)?;
                cell.text.push_str(&text);
                cell.images.extend(images);
                cell.yields = cell.yields || yields;
                cell.clock = now;
                cell.state = match end {
                    None => State::Paused(sleep_ms.map(|delay_ms| (record.seq, delay_ms))),
                    Some(End::Completed) => State::Over(CallStatus::Succeeded),
                    Some(End::Failed | End::Limit) => State::Over(CallStatus::Failed),
                    Some(End::Stopped) => State::Over(CallStatus::Interrupted),
                };
                self.cells.store.extend(stored);
                self.slots.extend(calls.into_iter().map(|nested| {
                    let call = ToolCall::new(format!("{}.{}", cell.call_id, nested.ticket), nested.name, nested.input);
                    Slot::new(Requester::CodeCell(*id), build!(ToolCall { freeform: nested.freeform, ..call }))
                }));
            }
            Event::TimerFired { timer, .. } if self.cells.open_effects().any(|open| open == *timer) => {
                let cell = self
                    .cells
                    .running
                    .values_mut()
                    .find(|cell| cell.open_effects().any(|open| open == *timer))
                    .ok_or_else(missing)?;
                cell.clock = now;
                match (&mut cell.waiter, &cell.state) {
                    (Some(waiter), _) if waiter.call.0 == *timer => waiter.due = true,
                    (_, State::Paused(_)) => cell.state = State::TimerDue,
                    _ => return Err(missing()),
                }
            }
            Event::CallFinished { call, result, .. } => {
                let concerned = |(id, cell): &(&CallId, &Cell)| {
                    *id == call || cell.waiter.as_ref().is_some_and(|waiter| waiter.call == *call)
                };
                let Some(id) = self.cells.running.iter().find(concerned).map(|(id, _)| *id) else { return Ok(false) };
                // A tool's result is an observation, so replay takes it on trust. A cell's follows from its steps.
                if self.cell_decision().as_ref() != Some(&record.event) {
                    return Err("that is not the result that the cell's steps give".into());
                }
                let cell = self.cells.running.get_mut(&id).ok_or_else(missing)?;
                cell.closed |= result.process.is_none();
                if cell.waiter.take_if(|waiter| waiter.call == *call).is_some() {
                    (cell.text, cell.images, cell.yields) = Default::default();
                    // Once the model has heard of its end, nothing is left of it.
                    cell.stopping |= cell.closed;
                    return Ok(false);
                }
            }
            Event::CallClosed { call, .. } if !self.slots.iter().any(|slot| slot.id == *call) => {
                let cell = self.cells.running.get_mut(call).ok_or_else(missing)?;
                cell.stopping = true;
                cell.closed = true;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// A seed that the log fixes, and that differs from cell to cell.
fn seed(record: &Record) -> u32 {
    let digest = Digest::of(format!("{} {}", record.seq, record.time.unwrap_or_default().0).as_bytes());
    u32::from_le_bytes(*digest.as_bytes().first_chunk().unwrap_or(&[0; 4]))
}

fn callable(setup: &Setup) -> Vec<Callable> {
    let nestable = setup.offered().filter(|offer| offer.is_nestable());
    nestable
        .map(|offer| Callable { name: offer.spec.name.clone(), description: offer.spec.description.clone() })
        .collect()
}

/// A nested call's result as the program gets it. A command's exit status is a value; a call that did not work is an
/// error.
fn settlement(slot: &Slot) -> Option<Cause> {
    let Stage::Done { result, ran } = &slot.stage else { return None };
    let output = layout::cut(&text(&result.output), result.dropped_bytes, u64::MAX);
    let image = |image: &Payload| json!({"image_url": text(image)});
    let value = match slot.action.as_ref().ok().filter(|_| *ran) {
        Some(Action::Exec(_) | Action::WriteStdin(_)) if result.exit_code.is_some() || result.process.is_some() => {
            Some(json!({
                "exit_code": result.exit_code,
                "output": output,
                "session_id": result.process.filter(|_| result.exit_code.is_none()),
                "wall_time_seconds": result.duration_ms.unwrap_or(0) as f64 / 1000.0,
            }))
        }
        Some(Action::Mcp { .. }) => mcp::result::original(result),
        _ if result.status != CallStatus::Succeeded => None,
        _ => Some(result.images.first().map_or_else(|| Value::from(output.as_str()), image)),
    };
    let ticket = slot.call.call_id.rsplit('.').next()?.parse().ok()?;
    // The program can see the order of an object's keys, which a feature of serde_json could change.
    let mut value = value.ok_or(output);
    value.iter_mut().for_each(Value::sort_all_objects);
    Some(Cause::Settled { ticket, ok: value.is_ok(), value: value.unwrap_or_else(Value::from) })
}
