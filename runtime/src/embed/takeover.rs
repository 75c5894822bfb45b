//! Answers the effects of the calls that a fork inherits from its parent, where an outcome is imposed on them.
//!
//! Such a call goes through hooks, rules and the gate like any other. Only what would be asked or run is answered here,
//! so the machine sees ordinary observations, and a replay needs to know nothing of it.

use std::collections::BTreeMap;
use std::path::Path;

use rollbook_machine::tool::{Action, name};
use rollbook_machine::{Effect, denial_message};
use rollbook_trace::event::{CallResult, CallStatus, Decider, Event, Record, Scope};
use rollbook_trace::{CallId, Trace};

use crate::Consent;
use crate::driver::Report;

/// What becomes of one of a fork's inherited calls, whatever became of it in the parent.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Imposed {
    /// If a person would be asked, the answer is yes, for this once.
    Approval,
    /// It does not run, and the model is told this reason.
    Refusal(Option<String>),
    /// It does not run, and gives this result. A command with no exit code in it exits with 0.
    Result(Box<CallResult>),
}

impl Imposed {
    /// Whether anything can be imposed on a call to this tool: not if the machine works its result out itself.
    pub fn fits(tool: &str) -> bool {
        !name::is_answered_by_machine(tool)
    }

    /// What the call gives in place of running; `None` if it runs.
    pub fn result(&self) -> Option<CallResult> {
        match self {
            Self::Approval => None,
            Self::Refusal(reason) => Some(CallResult::new(CallStatus::Denied, &*denial_message(reason.as_deref()))),
            Self::Result(result) => Some((**result).clone()),
        }
    }
}

/// The inherited calls whose approval or result is overridden, each with the provider's id for it.
#[derive(Default)]
pub(super) struct Takeover(BTreeMap<CallId, (String, Override)>);

enum Override {
    Imposed(Imposed),
    /// The call names the parent's folder, and would change the parent's files. The text is the refusal.
    WrongFolder(String),
}

impl Takeover {
    /// For the fork in `trace`, which is to work in `cwd`.
    pub(super) fn new(trace: &Trace, cwd: &Path, imposed: Option<(CallId, Imposed)>) -> Self {
        let session = trace.session();
        let old_cwd = session.root().and_then(|root| root.settings.cwd.as_deref());
        let old_cwd = old_cwd.filter(|old_cwd| Path::new(old_cwd) != cwd && *old_cwd != "/");
        let moved_to = cwd.display();
        let overrides = session.calls.values().filter(|call| call.life.end.is_none()).filter_map(|call| {
            let imposed = imposed.clone().filter(|(id, _)| *id == call.id).map(|(_, imposed)| imposed);
            let refusal = old_cwd.filter(|old_cwd| trace.text(&call.input).contains(old_cwd)).map(|old_cwd| {
                format!("Not run: it names {old_cwd}, and the work has moved to {moved_to}. Call it again for there.")
            });
            let action = match (imposed, refusal) {
                (None | Some(Imposed::Approval), Some(message)) => Override::WrongFolder(message),
                (imposed, _) => Override::Imposed(imposed?),
            };
            Some((call.id, (call.call_id.clone(), action)))
        });
        Self(overrides.collect())
    }

    /// The reports that replace `effect`, if it is not to be performed.
    pub(super) fn answer(&mut self, effect: &Effect) -> Option<Vec<Report>> {
        match effect {
            Effect::Ask { approval, request } => {
                let consent = match &self.0.get(&request.call)?.1 {
                    Override::Imposed(Imposed::Refusal(reason)) => Consent::Deny(reason.clone()),
                    Override::Imposed(Imposed::Approval | Imposed::Result(_)) => Consent::Approve(Scope::Once),
                    Override::WrongFolder(message) => {
                        Consent::Deny(Some(message.trim_start_matches("Not run: ").into()))
                    }
                };
                if matches!(consent, Consent::Deny(_)) {
                    self.0.remove(&request.call);
                }
                Some(vec![Report::Answered { approval: *approval, consent, by: Decider::Program }])
            }
            Effect::Run { call, job } => {
                let (call_id, action) = self.0.remove(call)?;
                let (mut result, why) = match action {
                    Override::Imposed(imposed) => {
                        (imposed.result()?, "its result was given when the session was forked")
                    }
                    Override::WrongFolder(message) => {
                        (CallResult::new(CallStatus::Denied, message.as_str()), "it names the parent's folder")
                    }
                };
                if matches!(job.action, Action::Exec(_)) && result.status == CallStatus::Succeeded {
                    result.exit_code.get_or_insert(0);
                }
                let warning = Report::Warning(format!("{call_id} was not run: {why}"));
                Some(vec![warning, Report::Finished { call: *call, result: result.into() }])
            }
            _ => None,
        }
    }

    /// A warning if `record` ends a call before what was imposed on it could take effect.
    pub(super) fn warn_if_unused(&mut self, record: &Record) -> Option<String> {
        let Event::CallClosed { call, .. } = &record.event else { return None };
        let (call_id, Override::Imposed(Imposed::Approval | Imposed::Result(_))) = self.0.remove(call)? else {
            return None;
        };
        Some(format!("{call_id} was stopped under this fork's settings, before what was given for it could apply"))
    }
}
