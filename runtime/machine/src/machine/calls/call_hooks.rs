//! The hooks around one call.
//!
//! | Point | Its objection | Else |
//! | --- | --- | --- |
//! | Before the call | denies the call | it may rewrite the call, which is then routed and judged as if the model had |
//! | At an approval request | denies the request | it may approve |
//! | After the call | takes the place of the result | |

use rollbook_core::event::{CallResult, CallStatus, Event, HookOwner, HookPoint, HookResult, HookVerdict, Item, Role};
use rollbook_core::{HookId, Payload};
use serde_json::json;

use super::{Slot, Stage};
use crate::hook::ToolUse;
use crate::machine::{ThreadView, hooks};
use crate::payload::text;
use crate::{Setup, layout, router};

impl Slot {
    pub(super) fn tool_use(&self, setup: &Setup) -> Option<ToolUse> {
        Some(ToolUse::new(&self.call, &setup.tool_for(&self.call)?.spec.name))
    }

    /// The call as hooks see it, with the owner and point of its current stage, if any hook is set for that point.
    fn hook_point(&self, setup: &Setup) -> Option<(ToolUse, (HookOwner, HookPoint))> {
        let owner_and_point = match &self.stage {
            Stage::Requested => (HookOwner::Call(self.id), HookPoint::PreToolUse),
            Stage::Asking(asking) if asking.is_with_hooks() => {
                (HookOwner::Approval(asking.approval), HookPoint::PermissionRequest)
            }
            Stage::Ran(_) => (HookOwner::Call(self.id), HookPoint::PostToolUse),
            _ => return None,
        };
        setup.hooks_at(owner_and_point.1).next()?;
        Some((self.tool_use(setup)?, owner_and_point))
    }

    /// Whether a hook for this call is running or has yet to run.
    pub(super) fn awaits_hook(&self, setup: &Setup) -> bool {
        let pending = |(call, (_, point)): (ToolUse, _)| self.hooks.pending(setup, point, &call.names()).is_some();
        self.hooks.running().is_some() || self.hook_point(setup).is_some_and(pending)
    }

    pub(super) fn next_hook(&self, view: &ThreadView<'_>) -> Option<Event> {
        let (call, owner_and_point) = self.hook_point(view.setup)?;
        self.hooks.next(view, owner_and_point, &call.names(), || {
            let mut fields = call.fields();
            match &self.stage {
                Stage::Asking(asking) => {
                    fields["reason"] = json!(asking.request.reason);
                    fields["permissions"] = json!(asking.request.permissions);
                }
                Stage::Ran(result) => {
                    let output = layout::truncated_output(result, u64::MAX);
                    fields["tool_response"] =
                        json!({"status": result.status, "exit_code": result.exit_code, "output": output});
                }
                _ => {}
            }
            fields
        })
    }

    /// Applies a hook's result, and returns the items that the model gets once the calls are over.
    pub(super) fn end_hook(&mut self, hook: HookId, result: &HookResult, setup: &Setup) -> Result<Vec<Item>, String> {
        let point = self.hooks.finish(hook)?;
        let mut notes = Vec::from_iter(hooks::context(hook, result, setup));
        match (&mut self.stage, hooks::objection(point, result), &result.input) {
            (Stage::Asking(asking), objection, _) => {
                asking.end_hook(result.verdict == HookVerdict::Approved, objection)
            }
            (Stage::Ran(_), Some(objection), _) => {
                let message = format!("The call ran, and its result is withheld, because {objection}");
                let result = CallResult::new(CallStatus::Failed, Payload::new(message)).into();
                self.stage = Stage::Done { result, ran: false };
            }
            (Stage::Requested, Some(objection), _) => self.stage = Stage::Refused(format!("Not run: {objection}")),
            (Stage::Requested, None, Some(input)) => {
                self.call.input = text(input).into_owned();
                self.action = router::route(&self.call, setup, self.is_nested());
                let message = format!("A hook changed the arguments of {} to: {}", self.call.call_id, self.call.input);
                notes.push(hooks::note(hook, Role::Developer, &message, setup));
            }
            _ => {}
        }
        Ok(notes)
    }
}
