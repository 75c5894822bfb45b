//! The calls of one response, from the model's items to their results in the context.
//!
//! Calls to tools that are marked parallel run together; any other runs alone, and so does one that waits for
//! approval. Results are logged as they arrive, and join the context in the order of the calls.

use std::collections::{BTreeMap, VecDeque};

use rollbook_trace::event::{
    CallKind, CallResult, CallStatus, Event, Item, ItemKind, Record, Requester, Scope, Verdict,
};
use rollbook_trace::{ApprovalId, CallId, Content, Digest, InferenceId, Seq, ThreadId, ToolCall};

use super::gate::{self, Gate, Permit};
use super::{Setup, bytes, layout, text};
use crate::driver::{Effect, Job};
use crate::tool::{self, Action};
use crate::{ApprovalRequest, policy};

/// How much of a failure's output a summary repeats.
const FAILURE_TOKENS: u64 = 250;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Calls {
    slots: VecDeque<Slot>,
    /// Approvals that outlast their call, each with its scope and the event that gave it.
    grants: BTreeMap<Digest, (Scope, Seq)>,
    /// The permit of each process that is still running.
    processes: BTreeMap<u64, Permit>,
    pub(super) memo: Memo,
}

/// What calls have left that a compaction must not lose.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Memo {
    pub(super) plan: Option<String>,
    /// The call in a few words, and the end of its output. It is forgotten when the same call succeeds.
    pub(super) failure: Option<(String, String)>,
}

#[derive(Debug, Clone, PartialEq)]
struct Slot {
    inference: InferenceId,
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
    fn is_open_question(&self) -> bool {
        matches!((&self.stage, &self.action), (Stage::Running(_), Ok(Action::Questions(_))))
    }
}

impl Calls {
    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub(super) fn knows(&self, object: Seq) -> bool {
        self.slots.iter().any(|slot| match slot.stage {
            Stage::Written => slot.inference.0 == object,
            Stage::Asking(approval, _) if approval.0 == object => true,
            _ => slot.id.0 == object,
        })
    }

    pub(super) fn open_effects(&self) -> impl Iterator<Item = Seq> {
        self.slots.iter().filter_map(|slot| match slot.stage {
            Stage::Asking(approval, _) => Some(approval.0),
            Stage::Running(_) => Some(slot.id.0),
            _ => None,
        })
    }

    /// Takes the calls of a response that completed.
    pub(super) fn receive(&mut self, inference: InferenceId, output: &[Item]) {
        let calls = output
            .iter()
            .filter(|item| matches!(item.kind, ItemKind::Call(_)))
            .filter_map(|item| Content::parse(bytes(&item.json)).call);
        let slot = |call| Slot {
            inference,
            call,
            id: CallId::default(),
            action: Err(String::new()),
            stage: Stage::Written,
            asked: false,
            carried: false,
            dropped: false,
        };
        self.slots.extend(calls.map(slot));
    }

    pub(super) fn delivered(&mut self, call: CallId) {
        self.slots.retain(|slot| slot.id != call);
    }

    pub(super) fn end_turn(&mut self) {
        self.grants.retain(|_, (scope, _)| *scope != Scope::Turn);
    }

    pub(super) fn reconfigured(&mut self, setup: &Setup) {
        self.grants.retain(|_, (_, given)| Some(*given) > setup.surroundings.imported_until);
    }

    /// The process died. Nothing that was running is started again, and only a question to a person outlives it.
    pub(super) fn resume(&mut self, interrupted: bool) {
        self.end_turn();
        self.processes.clear();
        let mut waits = false;
        for slot in &mut self.slots {
            waits |= !interrupted
                && !slot.dropped
                && (matches!(slot.stage, Stage::Asking(..))
                    || slot.is_open_question()
                    || (slot.carried && slot.stage == Stage::Requested));
            (slot.carried, slot.dropped) = (waits, !waits);
            match slot.stage {
                Stage::Running(_) if !(waits && slot.is_open_question()) => slot.stage = Stage::Lost,
                Stage::Asking(..) | Stage::Approved(_) => slot.stage = Stage::Requested,
                _ => {}
            }
        }
    }

    pub(super) fn apply(&mut self, record: &Record, setup: &mut Setup) -> Result<(), String> {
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
            (Event::CallStarted { .. }, _) => Stage::Running(permit(slot)),
            (Event::CallFinished { result, .. }, Stage::Running(permit)) => {
                match (&slot.action, result.process) {
                    (Ok(Action::Exec(_)), Some(process)) => drop(self.processes.insert(process, permit.clone())),
                    (Ok(Action::WriteStdin(input)), _) if result.exit_code.is_some() => {
                        drop(self.processes.remove(&input.session_id))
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
                (slot.id, slot.action) = (CallId(record.seq), tool::route(&slot.call, setup));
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
        if let Some(Slot { id, call, action, stage: Stage::Done { result, ran }, .. }) = self.slots.front() {
            let item = layout::result(*id, call, action.as_ref().ok().filter(|_| *ran), result, &setup.settings);
            return Some(Event::ItemAdded { thread, item });
        }
        let (mut running, mut blocked) = (false, !in_turn);
        for slot in &self.slots {
            let close =
                |status, message: &str| Some(Event::CallClosed { call: slot.id, status, message: message.into() });
            let parallel = setup.tool_for(&slot.call).is_some_and(|offer| offer.parallel);
            match (&slot.stage, &slot.action) {
                (Stage::Written | Stage::Done { .. }, _) => {}
                (Stage::Running(_), _) => (running, blocked) = (true, blocked || !parallel),
                (Stage::Lost, _) => {
                    let message = "Outcome unknown: the agent was killed while this call ran. It was not run again. Check what it did before you repeat it.";
                    return close(CallStatus::OutcomeUnknown, message);
                }
                (Stage::Refused(message), _) => return close(CallStatus::Denied, message),
                (_, Err(problem)) => return close(CallStatus::Invalid, problem),
                _ if slot.dropped => {
                    return close(CallStatus::Interrupted, "Not run: the agent was killed before this call started.");
                }
                _ if interrupted => return close(CallStatus::Interrupted, "Not run: aborted by user."),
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
            return None;
        };
        let slot = self.slots.iter().find(|slot| slot.id == *call)?;
        let Event::ApprovalRequested { reason, .. } = &record.event else { return run(slot, setup) };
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
    let mut event = Event::call_requested(Requester::Model(slot.inference), CallKind::Tool, &slot.call);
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

impl Memo {
    fn note(&mut self, slot: &Slot, result: &CallResult) {
        let name = || match &slot.action {
            Ok(Action::Exec(exec)) => format!("`{}`", layout::cut(&exec.cmd, 0, FAILURE_TOKENS)),
            _ => slot.call.name.clone(),
        };
        match (result.status, &slot.action) {
            (CallStatus::Succeeded, Ok(Action::Plan(plan))) => self.plan = Some(plan.to_string()),
            (CallStatus::Succeeded, _) => drop(self.failure.take_if(|(failed, _)| *failed == name())),
            (CallStatus::Failed, _) => {
                self.failure = Some((name(), layout::cut(&text(&result.output), result.dropped_bytes, FAILURE_TOKENS)))
            }
            _ => {}
        }
    }
}
