//! Code cells, as the machine sees them.
//!
//! A cell runs in steps, each woken by its start, by one nested call's result, or by a timer. Its nested calls go
//! through the same router, gate and slots as the model's. The model's `exec` or `wait` call is answered when the cell
//! is over, when it yields, or when that call's time is up. No cell outlives its turn.

use std::collections::BTreeMap;

use rollbook_core::event::{CallResult, CallStatus, Event, Record, Requester};
use rollbook_core::{CallId, Digest, Payload, Seq, Timestamp, ToolCall, build};
use serde_json::{Value, json};

use super::{Calls, Slot, Stage, call_closed};
use crate::cell::{CallableTool, Cause, CellStepInput, End, Pause};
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
    unread: Output,
    /// The cell is to be stopped as soon as its current step is over.
    stopping: bool,
    /// The call that is to be answered with its output.
    waiter: Option<Waiter>,
    /// Whether the final result of the cell's `exec` call has been logged.
    closed: bool,
    /// The time of the cell's latest event.
    clock: Timestamp,
}

/// What a cell has printed and the model has not been given yet.
#[derive(Debug, Clone, Default, PartialEq)]
struct Output {
    text: String,
    images: Vec<String>,
    /// The program asked for this output to go to the model now.
    yields: bool,
}

#[derive(Debug, Clone, PartialEq)]
enum State {
    New(String),
    Stepping(Seq, CellStepInput),
    /// Waiting for a nested call, or for the timer that this event set.
    Paused(Option<(Seq, u64)>),
    TimerDue,
    Ended(CallStatus),
}

#[derive(Debug, Clone, PartialEq)]
struct Waiter {
    call: CallId,
    since: Timestamp,
    wait_ms: u64,
    due: bool,
}

impl Cell {
    fn ending(&self) -> Option<CallStatus> {
        match self.state {
            State::Ended(status) => Some(status),
            State::Stepping(..) => None,
            _ => self.stopping.then_some(CallStatus::Interrupted),
        }
    }

    fn is_awaited_by(&self, call: CallId) -> bool {
        self.waiter.as_ref().is_some_and(|waiter| waiter.call == call)
    }

    fn awaits(&self, effect: Seq) -> bool {
        self.open_effects().any(|open| open == effect)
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

    pub(super) fn owns(&self, object: Seq) -> bool {
        self.running.contains_key(&CallId(object)) || self.open_effects().any(|effect| effect == object)
    }

    pub(super) fn open_effects(&self) -> impl Iterator<Item = Seq> {
        self.running.values().flat_map(Cell::open_effects)
    }

    /// The steps that should stop.
    pub(super) fn unwanted_effects(&self) -> impl Iterator<Item = Seq> {
        self.running.values().filter(|cell| cell.stopping).flat_map(Cell::open_effects)
    }

    /// Whether `slot` was requested by a cell that has ended or is ending, and so will not read its result.
    pub(super) fn has_abandoned(&self, slot: &Slot) -> bool {
        matches!(slot.requester, Requester::CodeCell(cell) if self.running.get(&cell).is_none_or(Cell::is_winding_down))
    }

    pub(super) fn interrupt(&mut self) {
        self.running.values_mut().for_each(|cell| cell.stopping = true);
    }

    /// Ends every cell after the process has died. An `exec` call that was still open is closed like any lost call.
    pub(super) fn resume(&mut self) {
        for (id, cell) in &mut self.running {
            cell.closed |= cell.waiter.take().is_some_and(|waiter| waiter.call == *id);
            cell.state =
                State::Ended(if let State::Ended(status) = cell.state { status } else { CallStatus::OutcomeUnknown });
        }
    }

    /// The error for a `wait` call that names no running cell.
    pub(super) fn refusal(&self, wait: &Wait) -> Option<String> {
        let known = wait.cell().is_some_and(|cell| self.running.contains_key(&cell));
        (!known).then(|| format!("No cell with the ID {} is running. A cell ends with its turn.", wait.cell_id))
    }

    /// Creates the cell of an `exec` call that has started, or makes a `wait` call its cell's waiter.
    pub(super) fn start(&mut self, slot: &Slot, now: Timestamp) {
        let waiter = |wait_ms| Some(Waiter { call: slot.id, since: now, wait_ms, due: false });
        match &slot.action {
            Ok(Action::Code(code @ Code { source, .. })) => {
                let cell = Cell {
                    call_id: slot.call.call_id.clone(),
                    state: State::New(source.clone()),
                    unread: Output::default(),
                    stopping: false,
                    waiter: waiter(code.wait_ms()),
                    closed: false,
                    clock: now,
                };
                self.running.insert(slot.id, cell);
            }
            Ok(Action::Wait(wait)) => {
                if let Some(cell) = wait.cell().and_then(|cell| self.running.get_mut(&cell)) {
                    cell.waiter = waiter(wait.wait_ms());
                    cell.stopping |= wait.terminate == Some(true);
                }
            }
            _ => {}
        }
    }

    /// What must be done in the world for the event at `seq`, or for the start of the call `seq`.
    pub(super) fn effect(&self, seq: Seq) -> Option<Effect> {
        let (id, cell) = self.running.iter().find(|(_, cell)| cell.awaits(seq))?;
        Some(match (&cell.state, &cell.waiter) {
            (_, Some(waiter)) if waiter.call.0 == seq => Effect::Timer { timer: seq, delay_ms: waiter.wait_ms },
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

    /// Removes the results that no cell will read, and the cells that have nothing left to report.
    pub(super) fn remove_finished(&mut self, in_turn: bool) {
        self.slots.retain(|slot| !(slot.is_done() && self.cells.has_abandoned(slot)));
        let has_calls = |id: &CallId| self.slots.iter().any(|slot| slot.requester == Requester::CodeCell(*id));
        self.cells.running.retain(|id, cell| {
            let unread = in_turn && !cell.stopping;
            !cell.closed || cell.ending().is_none() || cell.waiter.is_some() || unread || has_calls(id)
        });
    }

    pub(super) fn cell_decision(&self) -> Option<Event> {
        let decision = |(id, cell): (&CallId, _)| self.cell_result(*id, cell).or_else(|| self.next_step(*id, cell));
        self.cells.running.iter().find_map(decision)
    }

    /// The result of the cell's `exec` or `wait` call, if one is due.
    fn cell_result(&self, id: CallId, cell: &Cell) -> Option<Event> {
        let finished = |call, result: CallResult| Some(build!(Event::CallFinished { call, result: result.into() }));
        let ending = cell.ending().filter(|_| self.nested(id).all(Slot::is_done));
        // The `exec` call was answered while the cell ran, so it needs a second result that says how the cell ended.
        if let Some(status) = ending
            && !cell.closed
            && !cell.is_awaited_by(id)
        {
            return finished(id, CallResult::new(status, ""));
        }
        let waiter = cell.waiter.as_ref()?;
        let yields = (waiter.due || cell.unread.yields) && !cell.is_winding_down();
        if ending.is_none() && !yields {
            return None;
        }
        let result = build!(CallResult {
            images: cell.unread.images.iter().map(|url| url.as_str().into()).collect(),
            process: ending.is_none().then_some(id.0.0),
            duration_ms: Some(cell.clock.since_ms(waiter.since)),
            ..CallResult::new(ending.unwrap_or(CallStatus::Succeeded), cell.unread.text.as_str())
        });
        finished(waiter.call, result)
    }

    /// The decision to run the cell's next step, if something has woken it.
    fn next_step(&self, id: CallId, cell: &Cell) -> Option<Event> {
        let result_of = match cell.state {
            _ if cell.is_winding_down() => return None,
            State::New(_) | State::TimerDue => None,
            State::Paused(_) => Some(self.nested(id).find(|slot| slot.is_done())?.id),
            State::Stepping(..) | State::Ended(_) => return None,
        };
        Some(build!(Event::CellResumed { cell: id, result_of }))
    }

    /// The decision to stop a cell that is still running when its turn would end.
    pub(in crate::machine) fn stop_cell(&self) -> Option<Event> {
        let (id, _) = self.cells.running.iter().find(|(_, cell)| !cell.is_winding_down())?;
        Some(call_closed(*id, CallStatus::Interrupted, "The cell was stopped when its turn ended."))
    }

    /// Whether a cell or one of its calls is still at work.
    pub(in crate::machine) fn has_live_cells(&self) -> bool {
        self.cells.running.iter().any(|(id, cell)| cell.ending().is_none() || self.nested(*id).next().is_some())
    }

    /// Applies the part of `record` that is about a cell. Returns `true` if the call's slot has nothing to apply.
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
                        tools: callable_tools(setup),
                        store: store.clone(),
                    },
                    (_, Some(slot)) => settled_cause(&slot).ok_or_else(missing)?,
                    (_, None) => Cause::Timer,
                };
                cell.state = State::Stepping(record.seq, CellStepInput { now_ms: now.0, cause });
            }
            Event::CellPaused { cell: id, json, .. } => {
                let cell = self.cells.running.get_mut(id).filter(|cell| matches!(cell.state, State::Stepping(..)));
                let cell = cell.ok_or_else(missing)?;
                let Pause { calls, text, images, stored, sleep_ms, yields, end } = Pause::from_payload(json)?;
                cell.unread.text.push_str(&text);
                cell.unread.images.extend(images);
                cell.unread.yields |= yields;
                cell.clock = now;
                cell.state = match end {
                    None => State::Paused(sleep_ms.map(|delay_ms| (record.seq, delay_ms))),
                    Some(End::Completed) => State::Ended(CallStatus::Succeeded),
                    Some(End::Failed | End::Limit) => State::Ended(CallStatus::Failed),
                    Some(End::Stopped) => State::Ended(CallStatus::Interrupted),
                };
                self.cells.store.extend(stored);
                self.slots.extend(calls.into_iter().map(|nested| {
                    let call = ToolCall::new(format!("{}.{}", cell.call_id, nested.ticket), nested.name, nested.input);
                    Slot::new(Requester::CodeCell(*id), build!(ToolCall { freeform: nested.freeform, ..call }))
                }));
            }
            Event::TimerFired { timer, .. } => {
                let Some(cell) = self.cells.running.values_mut().find(|cell| cell.awaits(*timer)) else {
                    return Ok(false);
                };
                cell.clock = now;
                match (&mut cell.waiter, &cell.state) {
                    (Some(waiter), _) if waiter.call.0 == *timer => waiter.due = true,
                    (_, State::Paused(_)) => cell.state = State::TimerDue,
                    _ => return Err(missing()),
                }
            }
            Event::CallFinished { call, result, .. } => {
                let is_concerned = |(id, cell): &(&CallId, &Cell)| *id == call || cell.is_awaited_by(*call);
                let Some(id) = self.cells.running.iter().find(is_concerned).map(|(id, _)| *id) else {
                    return Ok(false);
                };
                // Replay trusts a tool's result, which is an observation. A cell's result is checked against its steps.
                if self.cell_decision().as_ref() != Some(&record.event) {
                    return Err("that is not the result that the cell's steps give".into());
                }
                let cell = self.cells.running.get_mut(&id).ok_or_else(missing)?;
                cell.closed |= result.process.is_none();
                if cell.waiter.take_if(|waiter| waiter.call == *call).is_some() {
                    cell.unread = Output::default();
                    // Once the model has been told that the cell ended, the cell can be removed.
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

fn callable_tools(setup: &Setup) -> Vec<CallableTool> {
    let nestable = setup.offered().filter(|entry| entry.is_nestable());
    nestable
        .map(|entry| CallableTool { name: entry.spec.name.clone(), description: entry.spec.description.clone() })
        .collect()
}

/// A nested call's result as the program gets it. A command's exit status is a value; a call that did not work is an
/// error.
fn settled_cause(slot: &Slot) -> Option<Cause> {
    let Stage::Done { result, ran } = &slot.stage else { return None };
    let output = layout::truncated_output(result, u64::MAX);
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
