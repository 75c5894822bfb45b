//! The calls of one response, from the model's items to their results in the context.
//!
//! Calls to tools that are marked parallel run together; any other runs alone, and so does one that waits for
//! approval. Results are logged as they arrive, and join the context in the order of the calls. The calls of
//! a code cell wait in the same slots, under the same rules among themselves, and their results go to the cell.

mod cells;
mod memo;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use rollbook_trace::event::{
    CallKind, CallResult, CallStatus, Event, Item, ItemKind, Record, Requester, Scope, Verdict,
};
use rollbook_trace::{ApprovalId, CallId, Content, Digest, InferenceId, Seq, ThreadId, ToolCall};

use self::cells::Cells;
pub(super) use self::memo::Memo;
use super::gate::{self, Gate, Permit, Process};
use super::{Setup, bytes, layout};
use crate::driver::{Effect, Job};
use crate::tool::{self, Action};
use crate::{ApprovalRequest, policy};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Calls {
    slots: VecDeque<Slot>,
    /// Approvals that outlast their call, each with its scope and the event that gave it.
    grants: BTreeMap<Digest, (Scope, Seq)>,
    processes: BTreeMap<u64, Process>,
    /// The working folder that the calls were written for.
    folder: PathBuf,
    cells: Cells,
    pub(super) memo: Memo,
}

#[derive(Debug, Clone, PartialEq)]
struct Slot {
    requester: Requester,
    call: ToolCall,
    /// Given by its `CallRequested`.
    id: CallId,
    /// What it comes to, or what the model is told is wrong with it.
    action: Result<Action, String>,
    stage: Stage,
    /// A person has been asked about it.
    asked: bool,
    /// It waited for a person when the process died, or stands behind a call that did.
    carried: bool,
    /// The process died before it was started.
    dropped: bool,
}

#[derive(Debug, Clone, PartialEq)]
enum Stage {
    Written,
    Requested,
    Asking(ApprovalId, Option<Digest>),
    Approved(Option<Digest>),
    Refused(String),
    Running(Permit),
    /// It was running when the process died.
    Lost,
    Done {
        result: Box<CallResult>,
        ran: bool,
    },
}

impl Slot {
    fn new(requester: Requester, call: ToolCall) -> Self {
        let (id, action) = (CallId::default(), Err(String::new()));
        Self { requester, call, id, action, stage: Stage::Written, asked: false, carried: false, dropped: false }
    }

    fn is_nested(&self) -> bool {
        matches!(self.requester, Requester::CodeCell(_))
    }

    /// The approval or the tool's run that it waits for. What an `exec` or `wait` call waits for belongs to its cell.
    fn open_effect(&self) -> Option<Seq> {
        match (&self.stage, &self.action) {
            (Stage::Asking(approval, _), _) => Some(approval.0),
            (Stage::Running(_), Ok(Action::Code(_) | Action::Wait(_))) => None,
            (Stage::Running(_), _) => Some(self.id.0),
            _ => None,
        }
    }

    fn is_open_question(&self) -> bool {
        matches!((&self.stage, &self.action), (Stage::Running(_), Ok(Action::Questions(_))))
    }
}

impl Calls {
    /// Whether the model has the result of each of its calls.
    pub(super) fn is_empty(&self) -> bool {
        self.slots.iter().all(Slot::is_nested)
    }

    pub(super) fn knows(&self, object: Seq) -> bool {
        self.cells.knows(object)
            || self.slots.iter().any(|slot| match slot.stage {
                Stage::Written => slot.requester == Requester::Model(InferenceId(object)),
                Stage::Asking(approval, _) if approval.0 == object => true,
                _ => slot.id.0 == object,
            })
    }

    pub(super) fn open_effects(&self) -> impl Iterator<Item = Seq> {
        self.slots.iter().filter_map(Slot::open_effect).chain(self.cells.open_effects())
    }

    /// The effects of cells that are ending.
    pub(super) fn unwanted_effects(&self) -> impl Iterator<Item = Seq> {
        let abandoned = self.slots.iter().filter(|slot| self.cells.has_abandoned(slot));
        abandoned.filter_map(Slot::open_effect).chain(self.cells.unwanted_effects())
    }

    pub(super) fn interrupt(&mut self) {
        self.cells.interrupt();
        self.sweep(true);
    }

    /// Takes the calls of a response that completed.
    pub(super) fn receive(&mut self, inference: InferenceId, output: &[Item]) {
        let calls = output
            .iter()
            .filter(|item| matches!(item.kind, ItemKind::Call(_)))
            .filter_map(|item| Content::parse(bytes(&item.json)).call);
        self.slots.extend(calls.map(|call| Slot::new(Requester::Model(inference), call)));
    }

    pub(super) fn delivered(&mut self, call: CallId) {
        self.slots.retain(|slot| slot.id != call);
    }

    pub(super) fn end_turn(&mut self) {
        self.grants.retain(|_, (scope, _)| *scope != Scope::Turn);
        self.sweep(false);
    }

    pub(super) fn reconfigured(&mut self, setup: &Setup) {
        self.grants.retain(|_, (_, given)| Some(*given) > setup.surroundings.imported_until);
        // In another folder, the same words would do something that the model never meant.
        if std::mem::replace(&mut self.folder, setup.surroundings.cwd.clone()) != self.folder {
            self.slots
                .iter_mut()
                .filter(|slot| !slot.is_open_question())
                .for_each(|slot| (slot.carried, slot.dropped) = (false, true));
        }
    }

    /// The process died. Nothing that was running is started again, and only a question to a person outlives it.
    pub(super) fn resume(&mut self, interrupted: bool) {
        self.cells.resume();
        self.end_turn();
        self.processes.clear();
        let mut waits = false;
        for slot in &mut self.slots {
            waits |= !interrupted
                && !slot.is_nested()
                && !slot.dropped
                && (matches!(slot.stage, Stage::Asking(..))
                    || slot.is_open_question()
                    || (slot.carried && slot.stage == Stage::Requested));
            slot.carried = waits && !slot.is_nested();
            slot.dropped = !slot.carried;
            match slot.stage {
                Stage::Running(_) if !(slot.carried && slot.is_open_question()) => slot.stage = Stage::Lost,
                Stage::Asking(..) | Stage::Approved(_) => slot.stage = Stage::Requested,
                _ => {}
            }
        }
    }

    pub(super) fn apply(&mut self, record: &Record, setup: &mut Setup, in_turn: bool) -> Result<(), String> {
        if !self.apply_to_cell(record, setup)? {
            self.apply_to_slot(record, setup)?;
        }
        self.sweep(in_turn);
        Ok(())
    }

    fn apply_to_slot(&mut self, record: &Record, setup: &mut Setup) -> Result<(), String> {
        let concerns = |slot: &&mut Slot| match (&record.event, &slot.stage) {
            (Event::CallRequested { .. }, Stage::Written) => true,
            (Event::ApprovalResolved { approval, .. }, Stage::Asking(asked, _)) => approval == asked,
            (
                Event::ApprovalRequested { call, .. } | Event::CallStarted { call, .. },
                Stage::Requested | Stage::Approved(_),
            )
            | (Event::CallFinished { call, .. }, Stage::Running(_)) => *call == slot.id,
            (Event::CallClosed { call, .. }, stage) => *call == slot.id && !matches!(stage, Stage::Done { .. }),
            _ => false,
        };
        let slot = self
            .slots
            .iter_mut()
            .find(concerns)
            .ok_or_else(|| format!("no call is ready for `{}`", record.event.kind()))?;
        let permit = |slot: &Slot| match slot.action.as_ref().map(|action| gate::judge(action, setup, &self.processes))
        {
            Ok(Gate::Run(permit) | Gate::Ask(permit, _)) => permit,
            Ok(Gate::Refuse(_)) | Err(_) => Permit::default(),
        };
        slot.asked |= matches!(record.event, Event::ApprovalRequested { .. });
        slot.stage = match (&record.event, &slot.stage) {
            (Event::ApprovalRequested { grant, .. }, _) => Stage::Asking(ApprovalId(record.seq), *grant),
            (Event::ApprovalResolved { verdict: Verdict::Approved, scope, .. }, Stage::Asking(_, grant)) => {
                self.grants.extend(grant.filter(|_| *scope != Scope::Once).map(|grant| (grant, (*scope, record.seq))));
                if let Some((prefix, sandboxed)) = lasting_rule(slot, &permit(slot)).filter(|_| *scope == Scope::Rule) {
                    setup.rules.allow(&prefix, sandboxed);
                }
                Stage::Approved(*grant)
            }
            (Event::ApprovalResolved { reason, .. }, _) => Stage::Refused(format!(
                "Not run: approval was refused{}",
                reason.as_ref().map_or(".".into(), |reason| format!(": {reason}"))
            )),
            (Event::CallStarted { .. }, _) => {
                self.cells.start(slot, record.time.unwrap_or_default());
                Stage::Running(permit(slot))
            }
            (Event::CallFinished { result, .. }, Stage::Running(permit)) => {
                match (&slot.action, result.process) {
                    (Ok(Action::Exec(_)), Some(process)) => {
                        drop(self.processes.insert(process, Process { permit: permit.clone(), typed: String::new() }))
                    }
                    (Ok(Action::WriteStdin(input)), _) if result.exit_code.is_some() => {
                        drop(self.processes.remove(&input.session_id))
                    }
                    (Ok(Action::WriteStdin(input)), _) => {
                        if let Some(Process { typed, .. }) = self.processes.get_mut(&input.session_id) {
                            typed.push_str(&input.chars);
                            typed.drain(..typed.rfind(['\n', '\r', '\u{3}']).map_or(0, |end| end + 1));
                        }
                    }
                    _ => {}
                }
                self.memo.note(slot, result);
                Stage::Done { result: result.clone(), ran: true }
            }
            (Event::CallClosed { status, message, .. }, _) => {
                Stage::Done { result: CallResult::new(*status, message.as_str()).into(), ran: false }
            }
            _ => {
                (slot.id, slot.action) = (CallId(record.seq), tool::route(&slot.call, setup, slot.is_nested()));
                Stage::Requested
            }
        };
        Ok(())
    }

    pub(super) fn next_decision(
        &self,
        thread: ThreadId,
        setup: &Setup,
        in_turn: bool,
        interrupted: bool,
    ) -> Option<Event> {
        if let Some(slot) = self.slots.iter().find(|slot| slot.stage == Stage::Written) {
            return Some(requested(slot, setup));
        }
        if let Some(Slot { id, call, action, stage: Stage::Done { result, ran }, .. }) =
            self.slots.iter().find(|slot| !slot.is_nested())
        {
            let item = layout::result(*id, call, action.as_ref().ok().filter(|_| *ran), result, &setup.settings);
            return Some(Event::ItemAdded { thread, item });
        }
        let mut requesters: Vec<_> = self.slots.iter().map(|slot| slot.requester).collect();
        requesters.dedup();
        let advance = |requester| self.advance(requester, setup, in_turn, interrupted);
        self.cell_decision().or_else(|| requesters.into_iter().find_map(advance))
    }

    /// The next thing to do about the calls of one response or cell.
    fn advance(&self, requester: Requester, setup: &Setup, in_turn: bool, interrupted: bool) -> Option<Event> {
        let (mut running, mut blocked) = (false, !in_turn);
        for slot in self.slots.iter().filter(|slot| slot.requester == requester) {
            let close =
                |status, message: &str| Some(Event::CallClosed { call: slot.id, status, message: message.into() });
            let parallel = setup.tool_for(&slot.call).is_some_and(|offer| offer.parallel);
            match (&slot.stage, &slot.action) {
                (Stage::Written | Stage::Done { .. }, _) => {}
                (Stage::Running(_), _) => (running, blocked) = (true, blocked || !parallel),
                (Stage::Lost, _) => {
                    let message = "Outcome unknown: the agent was killed while this call ran. It was \
                        not run again. Check what it did before you repeat it.";
                    return close(CallStatus::OutcomeUnknown, message);
                }
                (Stage::Refused(message), _) => return close(CallStatus::Denied, message),
                (_, Err(problem)) => return close(CallStatus::Invalid, problem),
                _ if slot.dropped => {
                    return close(CallStatus::Interrupted, "Not run: the agent was killed before this call started.");
                }
                _ if interrupted => return close(CallStatus::Interrupted, "Not run: aborted by user."),
                _ if self.cells.has_abandoned(slot) => {
                    return close(CallStatus::Interrupted, "Not run: its cell had ended.");
                }
                (Stage::Asking(..), _) => blocked = true,
                _ if blocked || (running && !parallel) => blocked = true,
                (Stage::Requested | Stage::Approved(_), Ok(action)) => return Some(self.admit(slot, action, setup)),
            }
        }
        None
    }

    /// A call that a person was asked about runs only with their answer, even if a resume has made the policy laxer.
    fn judge(&self, slot: &Slot, action: &Action, setup: &Setup) -> Gate {
        match gate::judge(action, setup, &self.processes) {
            Gate::Run(permit) if slot.asked && slot.carried => {
                Gate::Ask(permit, "it was waiting for approval when the agent was killed".into()).under(setup)
            }
            gate => gate,
        }
    }

    fn admit(&self, slot: &Slot, action: &Action, setup: &Setup) -> Event {
        if let Action::Wait(wait) = action
            && let Some(message) = self.cells.refusal(wait)
        {
            return Event::CallClosed { call: slot.id, status: CallStatus::Invalid, message };
        }
        let (permit, reason) = match self.judge(slot, action, setup) {
            Gate::Refuse(message) => return Event::CallClosed { call: slot.id, status: CallStatus::Denied, message },
            Gate::Run(permit) => (permit, None),
            Gate::Ask(permit, reason) => (permit, Some(reason)),
        };
        let grant = permit.grant(action, setup);
        let granted = slot.stage == Stage::Approved(Some(grant)) || (!slot.asked && self.grants.contains_key(&grant));
        match reason.filter(|_| !granted) {
            Some(reason) => Event::ApprovalRequested { call: slot.id, reason, grant: Some(grant) },
            None => Event::CallStarted {
                call: slot.id,
                access: action.is_confined().then(|| permit.access(setup)),
                grant: Some(grant),
            },
        }
    }

    pub(super) fn effect(&self, record: &Record, setup: &Setup) -> Option<Effect> {
        let (Event::CallStarted { call, .. } | Event::ApprovalRequested { call, .. }) = &record.event else {
            return self.cells.effect(record.seq);
        };
        let slot = self.slots.iter().find(|slot| slot.id == *call)?;
        let Event::ApprovalRequested { reason, .. } = &record.event else {
            return if slot.open_effect().is_some() { run(slot, setup) } else { self.cells.effect(call.0) };
        };
        let action = slot.action.as_ref().ok()?;
        let Gate::Ask(permit, _) = self.judge(slot, action, setup) else { return None };
        let request = ApprovalRequest::new(
            &slot.call,
            action,
            &setup.surroundings.cwd,
            reason,
            permit.describe(),
            lasting_rule(slot, &permit),
        );
        Some(Effect::Ask { approval: ApprovalId(record.seq), request: request.into() })
    }

    /// The questions that a killed process left unanswered.
    pub(super) fn questions_again(&self, setup: &Setup) -> Vec<Effect> {
        self.slots.iter().filter(|slot| slot.is_open_question()).filter_map(|slot| run(slot, setup)).collect()
    }
}

/// An MCP call is logged under its namespace and bare name, whichever way the model named it.
fn requested(slot: &Slot, setup: &Setup) -> Event {
    let is_cell = !slot.is_nested() && setup.tool_for(&slot.call).is_some_and(|offer| offer.spec.name == "exec");
    let mut event =
        Event::call_requested(slot.requester, if is_cell { CallKind::CodeCell } else { CallKind::Tool }, &slot.call);
    if let Some(tool) = setup.tool_for(&slot.call).and_then(|offer| offer.mcp.as_ref())
        && let Event::CallRequested { name, namespace, command, .. } = &mut event
    {
        // An argument that happens to be called `command` is no shell command.
        (*name, *namespace, *command) = (tool.name.clone(), Some(tool.namespace()), None);
    }
    event
}

fn run(slot: &Slot, setup: &Setup) -> Option<Effect> {
    let (Stage::Running(permit), Ok(action)) = (&slot.stage, &slot.action) else { return None };
    let (cwd, shell) = (setup.surroundings.cwd.clone(), setup.surroundings.shell.clone());
    let job = Job {
        tool: slot.call.name.clone(),
        action: action.clone(),
        cwd,
        shell,
        confinement: permit.confinement(setup),
    };
    Some(Effect::Run { call: slot.id, job: job.into() })
}

/// The prefix that "always allow" would save for this call, and whether that rule keeps the sandbox.
fn lasting_rule(slot: &Slot, permit: &Permit) -> Option<(Vec<String>, bool)> {
    let Ok(Action::Exec(exec)) = &slot.action else { return None };
    // A rule cannot name extra folders or the network.
    if !permit.unconfined && !permit.is_plain() {
        return None;
    }
    Some((policy::lasting_prefix(&exec.cmd, exec.prefix_rule.as_deref())?, !permit.unconfined))
}
