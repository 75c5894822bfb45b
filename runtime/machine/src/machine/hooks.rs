//! Which of the user's hooks is next at a point, and what it is given. Hooks run one at a time, in their order.

use std::collections::BTreeSet;

use rollbook_core::event::{Event, HookOwner, HookPoint, HookResult, HookVerdict, Item, Origin, Record, Role};
use rollbook_core::{HookId, Payload, Seq, build};
use serde_json::{Value, json};

use super::Scene;
use crate::hook::{HookJob, ToolUse};
use crate::payload::text;
use crate::{Effect, Hook, Setup, layout};

/// The hooks of one thread, or of one call.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Hooks {
    /// Those that have been started since their point was reached, by their commands.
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

    /// `point` is reached anew, so its hooks run again.
    pub(super) fn reached(&mut self, point: HookPoint) {
        self.started.retain(|(at, _)| *at != point);
    }

    /// The process died. Returns the point of the hook that died with it.
    pub(super) fn lose(&mut self) -> Option<HookPoint> {
        self.running.take().map(|(_, point)| point)
    }

    /// The next hook at `point` for something that goes by `names`.
    pub(super) fn pending<'a>(&self, setup: &'a Setup, point: HookPoint, names: &[&str]) -> Option<&'a Hook> {
        let here = setup.hooks_at(point);
        here.filter(|hook| hook.matches(names)).find(|hook| !self.started.contains(&(point, hook.command.clone())))
    }

    /// The decision to run it, with `fields` in its input beside those that every hook gets.
    pub(super) fn next(
        &self,
        scene: &Scene<'_>,
        (owner, point): (HookOwner, HookPoint),
        names: &[&str],
        fields: impl FnOnce() -> Value,
    ) -> Option<Event> {
        let hook = self.pending(scene.setup, point, names)?;
        let setup = scene.setup;
        let mut input = json!({
            "hook_event_name": Hook::event_name(point),
            "session_id": scene.session,
            "turn_id": scene.turn.map(|turn| turn.0.to_string()),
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

/// Why what a hook was asked about must not go on, if it must not.
pub(super) fn objection(point: HookPoint, result: &HookResult) -> Option<String> {
    let reason = result.reason.as_deref().unwrap_or_default();
    match result.verdict {
        HookVerdict::Blocked => Some(format!("a hook blocked it: {reason}")),
        HookVerdict::Failed if point.is_guard() => Some(format!("a hook that guards it failed: {reason}")),
        HookVerdict::Failed | HookVerdict::Passed | HookVerdict::Approved | HookVerdict::Cancelled => None,
        verdict => Some(format!("a hook came to `{verdict}`: {reason}")),
    }
}

/// The item in which a hook says `words` to the model.
pub(super) fn note(hook: HookId, role: Role, words: &str, setup: &Setup) -> Item {
    let words = layout::cut(words, 0, setup.settings.output_limit());
    Item::message(role, Origin::Hook(hook), &format!("<hook>\n{}\n</hook>", words.trim_end()), &[])
}

/// The item for the context that a hook adds, if it adds any.
pub(super) fn context(hook: HookId, result: &HookResult, setup: &Setup) -> Option<Item> {
    Some(note(hook, Role::Developer, &text(result.context.as_ref()?), setup))
}

/// The run of the hook that `record` starts. `call` is the call that it is about.
pub(super) fn effect(record: &Record, scene: &Scene<'_>, call: Option<ToolUse>) -> Option<Effect> {
    let Event::HookStarted { point, handler, input, .. } = &record.event else { return None };
    let names = call.as_ref().map(ToolUse::names).unwrap_or_default();
    let hook = scene.setup.hooks_at(*point).find(|hook| hook.command == *handler && hook.matches(&names))?;
    let job = HookJob {
        point: *point,
        thread: scene.thread,
        command: handler.clone(),
        input: input.clone(),
        cwd: scene.setup.surroundings.cwd.clone(),
        timeout_ms: hook.timeout_ms,
        call: call.filter(|_| *point == HookPoint::PreToolUse),
    };
    Some(Effect::Hook { hook: HookId(record.seq), job: job.into() })
}
