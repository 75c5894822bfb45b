//! The calls of one response, from the model's items to their results in the context.
//!
//! Calls to tools that are marked parallel run together; any other runs alone, and so does one that waits for
//! approval. Results are logged as they arrive, and join the context in the order of the calls. The calls of
//! a code cell wait in the same slots, under the same rules among themselves, and their results go to the cell.

mod approval;
mod call_hooks;
mod cells;
mod memo;
mod slot;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use rollbook_core::event::{
    CallResult, CallStatus, Event, HookPoint, Item, ItemKind, Record, Requester, Scope, Verdict,
};
use rollbook_core::{ApprovalId, CallId, Digest, InferenceId, Seq, build};

use self::approval::PendingApproval;
use self::cells::Cells;
pub(super) use self::memo::Memo;
use self::slot::{Slot, Stage};
use super::gate::{self, Gate, Permit};
use super::{ThreadView, hooks, subject};
use crate::payload::content;
use crate::tool::{Action, Delegation};
use crate::{ApprovalRequest, Effect, Setup, layout, router};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Calls {
    slots: VecDeque<Slot>,
    /// Approvals that outlast their call, each with its scope and the event that gave it.
    grants: BTreeMap<Digest, (Scope, Seq)>,
    history: gate::History,
    /// The working folder that the calls were written for.
    folder: PathBuf,
    /// The calls were inherited from a fork's parent, and have not been routed under the fork's settings yet.
    inherited: bool,
    cells: Cells,
    pub(super) memo: Memo,
}

impl Calls {
    /// Whether the model has the result of each of its calls.
    pub(super) fn is_empty(&self) -> bool {
        self.slots.iter().all(Slot::is_nested)
    }

    /// Whether no call and no cell is left.
    pub(super) fn is_settled(&self) -> bool {
        self.slots.is_empty() && self.cells.is_empty()
    }

    pub(super) fn owns(&self, object: Seq) -> bool {
        self.cells.owns(object) || self.slots.iter().any(|slot| slot.owns(object))
    }

    /// The call about sub-agents that is running, and whether its time is up. Such calls run alone.
    pub(super) fn delegation(&self) -> Option<(CallId, &Delegation, bool)> {
        self.slots.iter().find_map(|slot| match (&slot.stage, &slot.action) {
            (Stage::Running(_), Ok(Action::Delegate(delegation))) => Some((slot.id, delegation, slot.due)),
            _ => None,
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
    }

    /// Takes the calls of a response that completed.
    pub(super) fn receive(&mut self, inference: InferenceId, output: &[Item]) {
        let calls = output.iter().filter(|item| matches!(item.kind, ItemKind::Call(_)));
        let calls = calls.filter_map(|item| content(item).call);
        self.slots.extend(calls.map(|call| Slot::new(Requester::Model(inference), call)));
    }

    /// Whether `call` has ended in any way but success.
    pub(super) fn has_failed(&self, call: CallId) -> bool {
        let is_failure =
            |stage: &Stage| matches!(stage, Stage::Done { result, .. } if result.status != CallStatus::Succeeded);
        self.slots.iter().any(|slot| slot.id == call && is_failure(&slot.stage))
    }

    pub(super) fn delivered(&mut self, call: CallId) {
        self.slots.retain(|slot| slot.id != call);
    }

    pub(super) fn end_turn(&mut self) {
        self.grants.retain(|_, (scope, _)| *scope != Scope::Turn);
        self.remove_finished(false);
    }

    pub(super) fn reconfigured(&mut self, setup: &Setup) {
        self.grants.retain(|_, (_, granted_at)| Some(*granted_at) > setup.surroundings.imported_until);
        // A fork's folder replaces its parent's, and only the fork's own settings say which tools exist.
        if std::mem::take(&mut self.inherited) {
            self.folder.clone_from(&setup.surroundings.cwd);
            for slot in self.slots.iter_mut().filter(|slot| slot.stage == Stage::Requested) {
                slot.action = router::route(&slot.call, setup, slot.is_nested());
            }
        }
        // In another folder, the same call would do something that the model never meant.
        if std::mem::replace(&mut self.folder, setup.surroundings.cwd.clone()) != self.folder {
            for slot in self.slots.iter_mut().filter(|slot| !slot.is_open_question()) {
                slot.carried = false;
                slot.dropped = true;
            }
        }
    }

    /// Nothing that the parent was granted holds in a fork. A call that has not started is judged from the beginning.
    pub(super) fn fork(&mut self) {
        self.grants.clear();
        self.history = gate::History::default();
        self.inherited = true;
        for slot in &mut self.slots {
            if matches!(slot.stage, Stage::Requested | Stage::Asking(_) | Stage::Approved(_)) {
                let fresh = Slot::new(slot.requester, slot.call.clone());
                *slot = Slot { id: slot.id, stage: Stage::Requested, dropped: slot.dropped, ..fresh };
            }
        }
    }

    /// The process died. Nothing that was running is started again, and only a question to a person outlives it.
    pub(super) fn resume(&mut self, interrupted: bool) {
        self.cells.resume();
        self.end_turn();
        self.history.processes.clear();
        let mut is_carried = false;
        for slot in &mut self.slots {
            // A guard that gave no answer must be asked again, if its call goes on at all.
            if let Some(point) = slot.hooks.take_lost().filter(|point| point.is_guard()) {
                slot.hooks.reset(point);
            }
            is_carried |= !interrupted
                && !slot.is_nested()
                && !slot.dropped
                && (matches!(slot.stage, Stage::Asking(..))
                    || slot.is_open_question()
                    || (slot.carried && slot.stage == Stage::Requested));
            slot.carried = is_carried && !slot.is_nested();
            slot.dropped = !slot.carried;
            match slot.stage {
                Stage::Running(_) if !(slot.carried && slot.is_open_question()) => slot.stage = Stage::Lost,
                Stage::Asking(..) | Stage::Approved(_) => slot.stage = Stage::Requested,
                _ => {}
            }
        }
    }

    /// Applies an event about a call. Returns the items that hooks have added for the model.
    pub(super) fn apply(&mut self, record: &Record, setup: &mut Setup) -> Result<Vec<Item>, String> {
        if self.apply_to_cell(record, setup)? {
            return Ok(Vec::new());
        }
        let is_concerned = |slot: &Slot| match (&record.event, &slot.stage) {
            (Event::CallRequested { .. }, stage) => *stage == Stage::Written,
            (event, _) => subject(event).is_some_and(|object| slot.owns(object)),
        };
        let illegal = || format!("no call is ready for `{}`", record.event.kind());
        let at = self.slots.iter().position(is_concerned).ok_or_else(illegal)?;
        let slot = &mut self.slots[at];
        match (&record.event, &mut slot.stage) {
            (Event::HookStarted { point, handler, .. }, _) => slot.hooks.start(record.seq, *point, handler),
            (Event::HookFinished { hook, result, .. }, _) => return slot.end_hook(*hook, result, setup),
            (Event::TimerFired { .. }, Stage::Running(_)) if matches!(slot.action, Ok(Action::Delegate(_))) => {
                slot.due = true
            }
            (Event::ApprovalResolved { .. } | Event::CallClosed { .. }, _) => {
                self.change_stage(at, record, setup).ok_or_else(illegal)?
            }
            (_, Stage::Asking(asking)) => asking.apply(record)?,
            _ => self.change_stage(at, record, setup).ok_or_else(illegal)?,
        }
        Ok(Vec::new())
    }

    /// Moves the slot at index `at` to its next stage. Returns `None` if `record` is illegal at its current stage.
    fn change_stage(&mut self, at: usize, record: &Record, setup: &mut Setup) -> Option<()> {
        // Judging a command means parsing it, so that is done only for the events that use the outcome.
        let needs_permit = matches!(
            record.event,
            Event::ApprovalRequested { .. } | Event::ApprovalResolved { .. } | Event::CallStarted { .. }
        );
        let action = self.slots[at].action.as_ref().ok().filter(|_| needs_permit);
        let permit = match action.map(|action| gate::judge(action, setup, &self.history)) {
            Some(Gate::Run(permit) | Gate::Ask(permit, _)) => permit,
            Some(Gate::Refuse(_)) | None => Permit::default(),
        };
        let slot = &mut self.slots[at];
        slot.stage = match (&record.event, &slot.stage) {
            (Event::CallRequested { .. }, Stage::Written) => {
                slot.id = CallId(record.seq);
                slot.action = router::route(&slot.call, setup, slot.is_nested());
                Stage::Requested
            }
            (Event::ApprovalRequested { grant, reason, .. }, Stage::Requested | Stage::Approved(_)) => {
                let action = slot.action.as_ref().ok()?;
                let rule = slot.rule_to_save(&permit);
                let request =
                    ApprovalRequest::new((slot.id, &slot.call), action, setup, reason, permit.describe(), rule);
                slot.asked = true;
                slot.hooks.reset(HookPoint::PermissionRequest);
                Stage::Asking(PendingApproval::new(ApprovalId(record.seq), *grant, request))
            }
            (Event::ApprovalResolved { approval, .. }, Stage::Asking(asking))
                if *approval != asking.approval || !asking.accepts_answer() =>
            {
                return None;
            }
            (
                Event::ApprovalResolved { verdict: Verdict::Approved, scope, .. },
                Stage::Asking(PendingApproval { grant, .. }),
            ) => {
                self.grants.extend(grant.filter(|_| *scope != Scope::Once).map(|grant| (grant, (*scope, record.seq))));
                if let Some((prefix, sandboxed)) = slot.rule_to_save(&permit).filter(|_| *scope == Scope::Rule) {
                    setup.rules.allow(&prefix, sandboxed);
                }
                Stage::Approved(*grant)
            }
            (Event::ApprovalResolved { reason, .. }, Stage::Asking(_)) => {
                Stage::Refused(gate::denial_message(reason.as_deref()))
            }
            (Event::CallStarted { .. }, Stage::Requested | Stage::Approved(_)) => {
                self.cells.start(slot, record.time.unwrap_or_default());
                Stage::Running(permit)
            }
            (Event::CallFinished { result, .. }, Stage::Running(permit)) => {
                self.history.update(slot.action.as_ref().ok()?, permit, result, setup);
                Stage::Ran(result.clone())
            }
            (Event::CallClosed { status, message, .. }, _) if !slot.is_done() => {
                Stage::Done { result: CallResult::new(*status, message.as_str()).into(), ran: false }
            }
            _ => return None,
        };
        Some(())
    }

    /// Advances each call that no hook holds back, and removes what has ended. It runs after every event about a call.
    pub(super) fn settle(&mut self, setup: &Setup, in_turn: bool, interrupted: bool) {
        for slot in &mut self.slots {
            if !matches!(slot.stage, Stage::Asking(_) | Stage::Ran(_)) || slot.hooks.running().is_some() {
                continue;
            }
            let is_abandoned = interrupted || !in_turn || self.cells.has_abandoned(slot);
            let hooks_are_done = is_abandoned || !slot.awaits_hook(setup);
            match &mut slot.stage {
                Stage::Asking(asking) if hooks_are_done && !is_abandoned => asking.pass_to_reviewer(setup),
                Stage::Ran(result) if hooks_are_done => {
                    let result = result.clone();
                    self.memo.update(slot, &result);
                    slot.stage = Stage::Done { result, ran: true };
                }
                _ => {}
            }
        }
        self.remove_finished(in_turn);
    }

    pub(super) fn next_decision(&self, view: &ThreadView<'_>) -> Option<Event> {
        let ThreadView { setup, thread, .. } = *view;
        if let Some(slot) = self.slots.iter().find(|slot| slot.stage == Stage::Written) {
            return Some(slot.requested(setup));
        }
        if let Some(Slot { id, call, action, stage: Stage::Done { result, ran }, .. }) =
            self.slots.iter().find(|slot| !slot.is_nested())
        {
            let item = layout::result_item(*id, call, action.as_ref().ok().filter(|_| *ran), result, &setup.settings);
            return Some(build!(Event::ItemAdded { thread, item }));
        }
        let mut requesters: Vec<_> = self.slots.iter().map(|slot| slot.requester).collect();
        requesters.dedup();
        self.cell_decision().or_else(|| requesters.into_iter().find_map(|it| self.next_decision_for(it, view)))
    }

    /// The next decision about the calls of one response or cell.
    fn next_decision_for(&self, requester: Requester, view: &ThreadView<'_>) -> Option<Event> {
        let ThreadView { setup, interrupted, .. } = *view;
        let mut running = false;
        let mut blocked = view.turn.is_none();
        for slot in self.slots.iter().filter(|slot| slot.requester == requester) {
            let close = |status, message: &str| Some(call_closed(slot.id, status, message));
            let parallel = setup.tool_for(&slot.call).is_some_and(|entry| entry.parallel);
            match (&slot.stage, &slot.action) {
                (Stage::Written | Stage::Done { .. }, _) => {}
                (Stage::Ran(_), _) if !slot.is_being_judged() => return slot.next_hook(view),
                (Stage::Running(_) | Stage::Ran(_), _) => (running, blocked) = (true, blocked || !parallel),
                _ if slot.is_being_judged() => blocked = true,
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
                (Stage::Asking(asking), _) => match slot.next_hook(view).or_else(|| asking.next_decision(view)) {
                    None => blocked = true,
                    decision => return decision,
                },
                _ if blocked || (running && !parallel) => blocked = true,
                (Stage::Requested | Stage::Approved(_), Ok(action)) => {
                    return slot.next_hook(view).or_else(|| Some(self.admit(slot, action, setup)));
                }
            }
        }
        None
    }

    /// A call that a person was asked about runs only with their answer, even if a resume has made the policy laxer.
    fn judge(&self, slot: &Slot, action: &Action, setup: &Setup) -> Gate {
        match gate::judge(action, setup, &self.history) {
            Gate::Run(permit) if slot.asked && slot.carried => {
                Gate::Ask(permit, "it was waiting for approval when the agent was killed".into()).apply_policy(setup)
            }
            gate => gate,
        }
    }

    fn admit(&self, slot: &Slot, action: &Action, setup: &Setup) -> Event {
        if let Action::Wait(wait) = action
            && let Some(message) = self.cells.refusal(wait)
        {
            return call_closed(slot.id, CallStatus::Invalid, &message);
        }
        let (permit, reason) = match self.judge(slot, action, setup) {
            Gate::Refuse(message) => return call_closed(slot.id, CallStatus::Denied, &message),
            Gate::Run(permit) => (permit, None),
            Gate::Ask(permit, reason) => (permit, Some(reason)),
        };
        let grant = permit.grant(action, setup);
        let granted = slot.stage == Stage::Approved(Some(grant)) || (!slot.asked && self.grants.contains_key(&grant));
        match reason.filter(|_| !granted) {
            Some(reason) => build!(Event::ApprovalRequested { call: slot.id, reason, grant: Some(grant) }),
            None => build!(Event::CallStarted {
                call: slot.id,
                access: action.is_confined().then(|| permit.access(setup)),
                grant: Some(grant),
            }),
        }
    }

    pub(super) fn effect(&self, record: &Record, view: &ThreadView<'_>) -> Option<Effect> {
        let slot = |object| self.slots.iter().find(|slot| slot.owns(object));
        match &record.event {
            Event::CallStarted { call, .. } => match slot(call.0)? {
                slot if slot.open_effect().is_some() => slot.run(view),
                _ => self.cells.effect(call.0),
            },
            Event::HookStarted { .. } => hooks::effect(record, view, slot(record.seq)?.tool_use(view.setup)),
            Event::CellResumed { .. } | Event::CellPaused { .. } => self.cells.effect(record.seq),
            event => {
                let slot = match event {
                    Event::HookFinished { hook, .. } => self.slots.iter().find(|slot| slot.hooks.ended_with(*hook)),
                    event => slot(subject(event)?),
                };
                if let Stage::Asking(asking) = &slot?.stage { asking.effect(record, view.setup) } else { None }
            }
        }
    }

    /// The effects that repeat the questions which a killed process left unanswered.
    pub(super) fn repeat_questions(&self, view: &ThreadView<'_>) -> Vec<Effect> {
        self.slots.iter().filter(|slot| slot.is_open_question()).filter_map(|slot| slot.run(view)).collect()
    }
}

/// The decision to end a call without a result from its tool.
fn call_closed(call: CallId, status: CallStatus, message: &str) -> Event {
    build!(Event::CallClosed { call, status, message: message.into() })
}
