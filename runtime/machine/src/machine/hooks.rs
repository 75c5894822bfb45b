//! Which of the user's hooks is next at a point, and what it is given. Hooks run one at a time, in their order.

use std::collections::BTreeSet;

use rollbook_core::event::{Event, HookOwner, HookPoint, HookResult, HookVerdict, Item, Origin, Record, Role};
use rollbook_core::{HookId, Payload, Seq, build};
use serde_json::{Value, json};

use super::ThreadView;
use crate::hook::{HookJob, ToolUse};
use crate::payload::text;
use crate::{Effect, Hook, Setup, layout};

/// The hooks of one thread, or of one call.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Hooks {
    /// The point and command of each hook that has been started since its point was last reached.
    started: BTreeSet<(HookPoint, String)>,
    running: Option<(HookId, HookPoint)>,
    ended: Option<HookId>,
}

impl Hooks {
    pub(super) fn running(&self) -> Option<Seq> {
        self.running.map(|(hook, _)| hook.0)
    }

    /// Whether `hook` is the last that ended.
    pub(super) fn ended_with(&self, hook: HookId) -> bool {
        self.ended == Some(hook)
    }

    /// Makes the hooks at `point` run again, because that point has been reached again.
    pub(super) fn reset(&mut self, point: HookPoint) {
        self.started.retain(|(at, _)| *at != point);
    }

    /// Forgets the hook that was running when the process died, and returns its point.
    pub(super) fn take_lost(&mut self) -> Option<HookPoint> {
        self.running.take().map(|(_, point)| point)
    }

    /// The next hook at `point` whose matcher accepts one of `names`.
    pub(super) fn pending<'a>(&self, setup: &'a Setup, point: HookPoint, names: &[&str]) -> Option<&'a Hook> {
        let at_point = setup.hooks_at(point);
        at_point
            .filter(|hook| hook.matches(names, setup.behaviour))
            .find(|hook| !self.started.contains(&(point, hook.command.clone())))
    }

    /// The decision to start the next hook. Its input has `fields` in addition to those that every hook gets.
    pub(super) fn next(
        &self,
        view: &ThreadView<'_>,
        (owner, point): (HookOwner, HookPoint),
        names: &[&str],
        fields: impl FnOnce() -> Value,
    ) -> Option<Event> {
        let hook = self.pending(view.setup, point, names)?;
        let setup = view.setup;
        let mut input = json!({
            "hook_event_name": Hook::event_name(point),
            "session_id": view.session,
            "turn_id": view.turn.map(|turn| turn.0.to_string()),
            "cwd": setup.surroundings.cwd.to_string_lossy(),
            "model": setup.settings.model,
            "permission_mode": setup.settings.approval_policy,
            "transcript_path": null,
        });
        if let Some(delegate) = &setup.delegate {
            input["agent_id"] = json!(delegate.name);
            input["agent_type"] = json!(delegate.role);
        }
        if let (Value::Object(input), Value::Object(fields)) = (&mut input, fields()) {
            input.extend(fields);
        }
        // The order of keys must not depend on a feature of serde_json.
        input.sort_all_objects();
        let handler = hook.command.clone();
        let input = Payload::new(input.to_string());
        Some(build!(Event::HookStarted { owner, point, handler, input }))
    }

    pub(super) fn start(&mut self, seq: Seq, point: HookPoint, handler: &str) {
        self.started.insert((point, handler.to_owned()));
        self.running = Some((HookId(seq), point));
    }

    /// Takes the end of the hook that is running, and returns its point.
    pub(super) fn finish(&mut self, hook: HookId) -> Result<HookPoint, String> {
        let (_, point) = self.running.take_if(|(running, _)| *running == hook).ok_or("that hook is not running")?;
        self.ended = Some(hook);
        Ok(point)
    }
}

/// The reason why the hook's result stops what the hook ran for, if it does.
pub(super) fn objection(point: HookPoint, result: &HookResult) -> Option<String> {
    let reason = result.reason.as_deref().unwrap_or_default();
    match result.verdict {
        HookVerdict::Blocked => Some(format!("a hook blocked it: {reason}")),
        HookVerdict::Failed if point.is_guard() => Some(format!("a hook that guards it failed: {reason}")),
        HookVerdict::Failed | HookVerdict::Passed | HookVerdict::Approved | HookVerdict::Cancelled => None,
        verdict => Some(format!("a hook came to `{verdict}`: {reason}")),
    }
}

/// The item that gives a hook's `message` to the model.
pub(super) fn note(hook: HookId, role: Role, message: &str, setup: &Setup) -> Item {
    let message = layout::truncate(message, 0, setup.settings.output_limit());
    Item::message(role, Origin::Hook(hook), &format!("<hook>\n{}\n</hook>", message.trim_end()), &[])
}

/// The item for the context that a hook adds, if it adds any.
pub(super) fn context(hook: HookId, result: &HookResult, setup: &Setup) -> Option<Item> {
    Some(note(hook, Role::Developer, &text(result.context.as_ref()?), setup))
}

/// The run of the hook that `record` starts. `call` is the call that it is about.
pub(super) fn effect(record: &Record, view: &ThreadView<'_>, call: Option<ToolUse>) -> Option<Effect> {
    let Event::HookStarted { point, handler, input, .. } = &record.event else { return None };
    let names = call.as_ref().map(ToolUse::names).unwrap_or_default();
    let hook = view
        .setup
        .hooks_at(*point)
        .find(|hook| hook.command == *handler && hook.matches(&names, view.setup.behaviour))?;
    let job = HookJob {
        point: *point,
        thread: view.thread,
        command: handler.clone(),
        input: input.clone(),
        cwd: view.setup.surroundings.cwd.clone(),
        timeout_ms: hook.timeout_ms,
        call: call.filter(|_| *point == HookPoint::PreToolUse),
    };
    Some(Effect::Hook { hook: HookId(record.seq), job: job.into() })
}
