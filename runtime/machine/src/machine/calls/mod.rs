//! The calls of one response, from the model's items to their results in the context.
//!
//! Calls to tools that are marked parallel run together; any other runs alone, and so does one that waits for
//! approval. Results are logged as they arrive, and join the context in the order of the calls. The calls of
//! a code cell wait in the same slots, under the same rules among themselves, and their results go to the cell.

mod asking;
mod cells;
mod hooked;
mod memo;
mod slot;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use rollbook_core::event::{
    CallResult, CallStatus, Event, HookPoint, Item, ItemKind, Record, Requester, Scope, Verdict,
};
use rollbook_core::{ApprovalId, CallId, Content, Digest, InferenceId, Seq, build};

use self::asking::Asking;
use self::cells::Cells;
pub(super) use self::memo::Memo;
use self::slot::{Slot, Stage};
use super::gate::{self, BlockedPatches, Gate, Permit, Process};
use super::{Scene, hooks, subject};
use crate::payload::bytes;
use crate::router;
use crate::tool::{Action, Delegation};
use crate::{ApprovalRequest, Effect, Setup, layout};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Calls {
    slots: VecDeque<Slot>,
    /// Approvals that outlast their call, each with its scope and the event that gave it.
    grants: BTreeMap<Digest, (Scope, Seq)>,
    processes: BTreeMap<u64, Process>,
    blocked_patches: BlockedPatches,
    /// The working folder that the calls were written for.
    folder: PathBuf,
    /// They are a fork's parent's, and have not been read under the fork's settings yet.
    inherited: bool,
    cells: Cells,
    pub(super) memo: Memo,
}

impl Calls {
    /// Whether the model has the result of each of its calls.
    pub(super) fn is_empty(&self) -> bool {
        self.slots.iter().all(Slot::is_nested)
    }

    /// Whether nothing at all is left of any call or cell.
    pub(super) fn is_settled(&self) -> bool {
        self.slots.is_empty() && self.cells.is_empty()
    }

    pub(super) fn knows(&self, object: Seq) -> bool {
        self.cells.knows(object) || self.slots.iter().any(|slot| slot.knows(object))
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
        // A fork's folder stands for its parent's, and what its tools are and may do is for it alone to say.
        if std::mem::take(&mut self.inherited) {
            self.folder.clone_from(&setup.surroundings.cwd);
            for slot in self.slots.iter_mut().filter(|slot| slot.stage == Stage::Requested) {
                slot.action = router::route(&slot.call, setup, slot.is_nested());
            }
        }
        // In another folder, the same words would do something that the model never meant.
        if std::mem::replace(&mut self.folder, setup.surroundings.cwd.clone()) != self.folder {
            self.slots
                .iter_mut()
                .filter(|slot| !slot.is_open_question())
                .for_each(|slot| (slot.carried, slot.dropped) = (false, true));
        }
    }

    /// Nothing that the parent was granted holds in a fork. A call that has not started is judged from the beginning.
    pub(super) fn fork(&mut self) {
        self.grants.clear();
        self.processes.clear();
        self.blocked_patches = BlockedPatches::default();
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
        self.processes.clear();
        let mut waits = false;
        for slot in &mut self.slots {
            // A guard that gave no answer must be asked again, if its call goes on at all.
            if let Some(point) = slot.hooks.lose().filter(|point| point.is_guard()) {
                slot.hooks.reached(point);
            }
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

    /// Folds in an event about a call. Returns what hooks have for the model.
    pub(super) fn apply(&mut self, record: &Record, setup: &mut Setup) -> Result<Vec<Item>, String> {
        if self.apply_to_cell(record, setup)? {
            return Ok(Vec::new());
        }
        let concerns = |slot: &Slot| match (&record.event, &slot.stage) {
            (Event::CallRequested { .. }, stage) => *stage == Stage::Written,
            (event, _) => subject(event).is_some_and(|object| slot.knows(object)),
        };
        let unready = || format!("no call is ready for `{}`", record.event.kind());
        let at = self.slots.iter().position(concerns).ok_or_else(unready)?;
        let slot = &mut self.slots[at];
        match (&record.event, &mut slot.stage) {
            (Event::HookStarted { point, handler, .. }, _) => slot.hooks.start(record.seq, *point, handler),
            (Event::HookFinished { hook, result, .. }, _) => return slot.hooked(*hook, result, setup),
            (Event::TimerFired { .. }, Stage::Running(_)) if matches!(slot.action, Ok(Action::Delegate(_))) => {
                slot.due = true
            }
            (Event::ApprovalResolved { .. } | Event::CallClosed { .. }, _) => {
                self.move_on(at, record, setup).ok_or_else(unready)?
            }
            (_, Stage::Asking(asking)) => asking.apply(record)?,
            _ => self.move_on(at, record, setup).ok_or_else(unready)?,
        }
        Ok(Vec::new())
    }

    /// Takes the slot `at` to its next stage. `None` if `record` cannot happen at this one.
    fn move_on(&mut self, at: usize, record: &Record, setup: &mut Setup) -> Option<()> {
        // Judging a command means parsing it, so that is done only for the events that use the outcome.
        let needs_permit = matches!(
            record.event,
            Event::ApprovalRequested { .. } | Event::ApprovalResolved { .. } | Event::CallStarted { .. }
        );
        let action = self.slots[at].action.as_ref().ok().filter(|_| needs_permit);
        let permit = match action.map(|action| gate::judge(action, setup, &self.processes, &self.blocked_patches)) {
            Some(Gate::Run(permit) | Gate::Ask(permit, _)) => permit,
            Some(Gate::Refuse(_)) | None => Permit::default(),
        };
        let slot = &mut self.slots[at];
        slot.stage = match (&record.event, &slot.stage) {
            (Event::CallRequested { .. }, Stage::Written) => {
                (slot.id, slot.action) = (CallId(record.seq), router::route(&slot.call, setup, slot.is_nested()));
                Stage::Requested
            }
            (Event::ApprovalRequested { grant, reason, .. }, Stage::Requested | Stage::Approved(_)) => {
                let action = slot.action.as_ref().ok()?;
                let rule = slot.lasting_rule(&permit);
                let request =
                    ApprovalRequest::new((slot.id, &slot.call), action, setup, reason, permit.describe(), rule);
                slot.asked = true;
                slot.hooks.reached(HookPoint::PermissionRequest);
                Stage::Asking(Asking::new(ApprovalId(record.seq), *grant, request))
            }
            (Event::ApprovalResolved { approval, .. }, Stage::Asking(asking))
                if *approval != asking.approval || !asking.takes_answer() =>
            {
                return None;
            }
            (
                Event::ApprovalResolved { verdict: Verdict::Approved, scope, .. },
                Stage::Asking(Asking { grant, .. }),
            ) => {
                self.grants.extend(grant.filter(|_| *scope != Scope::Once).map(|grant| (grant, (*scope, record.seq))));
                if let Some((prefix, sandboxed)) = slot.lasting_rule(&permit).filter(|_| *scope == Scope::Rule) {
                    setup.rules.allow(&prefix, sandboxed);
                }
                Stage::Approved(*grant)
            }
            (Event::ApprovalResolved { reason, .. }, Stage::Asking(_)) => Stage::Refused(format!(
                "Not run: approval was refused{}",
                reason.as_ref().map_or(".".into(), |reason| format!(": {reason}"))
            )),
            (Event::CallStarted { .. }, Stage::Requested | Stage::Approved(_)) => {
                self.cells.start(slot, record.time.unwrap_or_default());
                Stage::Running(permit)
            }
            (Event::CallFinished { result, .. }, Stage::Running(permit)) => {
                Process::follow(&mut self.processes, slot.action.as_ref().ok()?, permit, result);
                self.blocked_patches.follow(slot.action.as_ref().ok()?, result, setup);
                Stage::Ran(result.clone())
            }
            (Event::CallClosed { status, message, .. }, stage) if !matches!(stage, Stage::Done { .. }) => {
                Stage::Done { result: CallResult::new(*status, message.as_str()).into(), ran: false }
            }
            _ => return None,
        };
        Some(())
    }

    /// Moves on each call that no hook holds back, and lets go of what is over. It follows every event about a call.
    pub(super) fn settle(&mut self, setup: &Setup, in_turn: bool, interrupted: bool) {
        for slot in &mut self.slots {
            if !matches!(slot.stage, Stage::Asking(_) | Stage::Ran(_)) || slot.hooks.running().is_some() {
                continue;
            }
            let given_up = interrupted || !in_turn || self.cells.has_abandoned(slot);
            let passes = given_up || !slot.awaits_hook(setup);
            match &mut slot.stage {
                Stage::Asking(asking) if passes && !given_up => asking.pass_on(setup),
                Stage::Ran(result) if passes => {
                    let result = result.clone();
                    self.memo.note(slot, &result);
                    slot.stage = Stage::Done { result, ran: true };
                }
                _ => {}
            }
        }
        self.sweep(in_turn);
    }

    pub(super) fn next_decision(&self, scene: &Scene<'_>) -> Option<Event> {
        let Scene { setup, thread, .. } = *scene;
        if let Some(slot) = self.slots.iter().find(|slot| slot.stage == Stage::Written) {
            return Some(slot.requested(setup));
        }
        if let Some(Slot { id, call, action, stage: Stage::Done { result, ran }, .. }) =
            self.slots.iter().find(|slot| !slot.is_nested())
        {
            let item = layout::result(*id, call, action.as_ref().ok().filter(|_| *ran), result, &setup.settings);
            return Some(build!(Event::ItemAdded { thread, item }));
        }
        let mut requesters: Vec<_> = self.slots.iter().map(|slot| slot.requester).collect();
        requesters.dedup();
        let advance = |requester| self.advance(requester, scene);
        self.cell_decision().or_else(|| requesters.into_iter().find_map(advance))
    }

    /// The next thing to do about the calls of one response or cell.
    fn advance(&self, requester: Requester, scene: &Scene<'_>) -> Option<Event> {
        let Scene { setup, interrupted, .. } = *scene;
        let mut running = false;
        let mut blocked = scene.turn.is_none();
        for slot in self.slots.iter().filter(|slot| slot.requester == requester) {
            let close = |status, message: &str| {
                Some(build!(Event::CallClosed { call: slot.id, status, message: message.into() }))
            };
            let parallel = setup.tool_for(&slot.call).is_some_and(|offer| offer.parallel);
            match (&slot.stage, &slot.action) {
                (Stage::Written | Stage::Done { .. }, _) => {}
                (Stage::Ran(_), _) if !slot.is_being_judged() => return slot.next_hook(scene),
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
                (Stage::Asking(asking), _) => match slot.next_hook(scene).or_else(|| asking.next_decision(scene)) {
                    None => blocked = true,
                    decision => return decision,
                },
                _ if blocked || (running && !parallel) => blocked = true,
                (Stage::Requested | Stage::Approved(_), Ok(action)) => {
                    return slot.next_hook(scene).or_else(|| Some(self.admit(slot, action, setup)));
                }
            }
        }
        None
    }

    /// A call that a person was asked about runs only with their answer, even if a resume has made the policy laxer.
    fn judge(&self, slot: &Slot, action: &Action, setup: &Setup) -> Gate {
        match gate::judge(action, setup, &self.processes, &self.blocked_patches) {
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
            return build!(Event::CallClosed { call: slot.id, status: CallStatus::Invalid, message });
        }
        let (permit, reason) = match self.judge(slot, action, setup) {
            Gate::Refuse(message) => {
                return build!(Event::CallClosed { call: slot.id, status: CallStatus::Denied, message });
            }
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

    pub(super) fn effect(&self, record: &Record, scene: &Scene<'_>) -> Option<Effect> {
        let slot = |object| self.slots.iter().find(|slot| slot.knows(object));
        match &record.event {
            Event::CallStarted { call, .. } => match slot(call.0)? {
                slot if slot.open_effect().is_some() => slot.run(scene),
                _ => self.cells.effect(call.0),
            },
            Event::HookStarted { .. } => hooks::effect(record, scene, slot(record.seq)?.tool_use(scene.setup)),
            Event::CellResumed { .. } | Event::CellPaused { .. } => self.cells.effect(record.seq),
            event => {
                let slot = match event {
                    Event::HookFinished { hook, .. } => self.slots.iter().find(|slot| slot.hooks.ended_with(*hook)),
                    event => slot(subject(event)?),
                };
                if let Stage::Asking(asking) = &slot?.stage { asking.effect(record, scene.setup) } else { None }
            }
        }
    }

    /// The questions that a killed process left unanswered.
    pub(super) fn questions_again(&self, scene: &Scene<'_>) -> Vec<Effect> {
        self.slots.iter().filter(|slot| slot.is_open_question()).filter_map(|slot| slot.run(scene)).collect()
    }
}
