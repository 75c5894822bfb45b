//! The hooks around a thread's turns and compactions.
//!
//! | Point | Its objection |
//! | --- | --- |
//! | The start of a session | fails the turn |
//! | A user's message | drops the message, and fails the turn if it has no other |
//! | Before a compaction, or its summary | fails the compaction |
//! | The end of a turn | goes to the model, which works on |

use rollbook_core::HookId;
use rollbook_core::event::{
    Event, Failure, FailureKind, HookOwner, HookPoint, HookResult, HookVerdict, Item, Role, Trigger,
};
use serde_json::json;

use super::{Thread, Turn, TurnPhase};
use crate::layout;
use crate::machine::compaction::Compaction;
use crate::machine::{ThreadView, hooks};
use crate::payload::content;

/// How often in one turn hooks may send the model back to work.
const MAX_STOP_BLOCKS: u32 = 8;

impl Thread {
    pub(super) fn start_hook(&self, turn: &Turn, view: &ThreadView<'_>) -> Option<Event> {
        let owner_and_point = (HookOwner::Turn(turn.id), HookPoint::SessionStart);
        self.hooks.next(view, owner_and_point, &[self.start_source], || json!({"source": self.start_source}))
    }

    pub(super) fn prompt_hook(&self, turn: &Turn, message: &Item, view: &ThreadView<'_>) -> Option<Event> {
        let owner_and_point = (HookOwner::Turn(turn.id), HookPoint::UserPromptSubmit);
        self.hooks.next(view, owner_and_point, &[], || json!({"prompt": content(message).text}))
    }

    pub(super) fn stop_hook(&self, turn: &Turn, view: &ThreadView<'_>) -> Option<Event> {
        let fields =
            || json!({"stop_hook_active": turn.stop_blocks > 0, "last_assistant_message": self.last_message()});
        self.hooks.next(view, (HookOwner::Turn(turn.id), HookPoint::Stop), &[], fields)
    }

    /// The hook to run before the compaction's own `decision`.
    pub(super) fn compaction_hook(
        &self,
        compaction: &Compaction,
        decision: &Event,
        view: &ThreadView<'_>,
    ) -> Option<Event> {
        let trigger = if compaction.trigger == Trigger::Manual { "manual" } else { "auto" };
        let (point, summary) = match decision {
            Event::InferenceStarted { .. } => (HookPoint::PreCompact, None),
            Event::CompactionFinished { summary, error: None, .. } => (HookPoint::PostCompact, Some(summary)),
            _ => return None,
        };
        let fields = || json!({"trigger": trigger, "summary": summary.map(|summary| layout::message_text(summary))});
        self.hooks.next(view, (HookOwner::Compaction(compaction.id), point), &[trigger], fields)
    }

    pub(super) fn finish_hook(&mut self, hook: HookId, result: &HookResult) -> Result<(), String> {
        let point = self.hooks.finish(hook)?;
        let setup = &self.config.as_ref().ok_or("the thread has no settings yet")?.setup;
        // A cancelled hook gave no verdict, so it runs again in the next turn.
        if result.verdict == HookVerdict::Cancelled {
            self.hooks.reset(point);
        }
        self.notes.extend(hooks::context(hook, result, setup));
        let Some(objection) = hooks::objection(point, result) else { return Ok(()) };
        let failure = |kind, what: &str| Some(Failure::new(kind, format!("{what}, because {objection}")));
        match (point, &mut self.turn, &mut self.compaction) {
            (HookPoint::PreCompact | HookPoint::PostCompact, _, Some(compaction)) => {
                compaction.objection = Some(objection)
            }
            (HookPoint::SessionStart, Some(turn), _) => {
                turn.error = failure(FailureKind::Other, "the turn did not start");
                self.hooks.reset(point);
            }
            (HookPoint::UserPromptSubmit, Some(turn), _) => {
                self.inbox.pop_front();
                self.hooks.reset(point);
                if turn.phase == TurnPhase::AwaitingMessage && self.inbox.is_empty() {
                    turn.error = failure(FailureKind::Other, "the message was not sent");
                }
            }
            (HookPoint::Stop, Some(turn), _) if turn.stop_blocks == MAX_STOP_BLOCKS => {
                let what = format!("the turn was sent back {MAX_STOP_BLOCKS} times, and still cannot end");
                turn.error = failure(FailureKind::Limit, &what);
            }
            (HookPoint::Stop, Some(turn), _) => {
                turn.phase = TurnPhase::Working;
                turn.stop_blocks += 1;
                let message = format!("You cannot stop yet: {}", result.reason.as_deref().unwrap_or_default());
                self.notes.push_back(hooks::note(hook, Role::User, &message, setup));
            }
            _ => return Err("that hook has nothing to object to".into()),
        }
        Ok(())
    }
}
