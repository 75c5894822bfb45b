//! A model's review of one approval request.
//!
//! The reviewer reads what the user asked for and what the agent has called, but no tool's output, which is where
//! planted instructions would be. Anything but a clear yes is a refusal.

use rollbook_core::event::{
    self, Decider, Event, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Owner, Record, Role, Scope,
    Verdict,
};
use rollbook_core::wire::Prompt;
use rollbook_core::{ApprovalId, Content, InferenceId, Seq, build};
use serde::Deserialize;
use serde_json::json;

use super::Scene;
use super::conversation::Conversation;
use super::retry::Step;
use crate::payload::bytes;
use crate::{ApprovalRequest, Effect, Setup, layout};

/// What a script calls the reviewer.
const NAME: &str = "reviewer";
/// How many of the latest messages and calls the reviewer reads, and how many tokens of each.
const MESSAGES: (usize, u64) = (10, 1_000);
const CALLS: (usize, u64) = (20, 150);

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Review {
    started: bool,
    step: Step,
    conversation: Conversation,
    answer: Option<Result<Ruling, Failure>>,
    warned: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
struct Ruling {
    outcome: Word,
    rationale: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Word {
    Allow,
    Deny,
}

impl Review {
    pub(super) fn inference(&self) -> Option<Seq> {
        self.step.inference()
    }

    pub(super) fn open_effect(&self) -> Option<Seq> {
        self.step.open_effect()
    }

    /// Whether a request is out, whose end must be recorded even if the call is given up.
    pub(super) fn is_out(&self) -> bool {
        self.step.is_waiting(true)
    }

    pub(super) fn apply(&mut self, record: &Record) -> Result<(), String> {
        match &record.event {
            Event::ReviewStarted { .. } => self.started = true,
            Event::InferenceStarted { request, .. } => {
                self.conversation.sent(InferenceId(record.seq), request.as_ref().ok_or("it has no request")?, false)?;
                self.step.start(InferenceId(record.seq));
            }
            Event::InferenceFinished { inference, response, exchange, .. } => {
                self.step.finish(*inference, response, exchange.as_deref(), record)?;
                self.answer = (response.status == InferenceStatus::Completed).then(|| ruling(&response.output));
            }
            Event::RetryScheduled { .. } | Event::RetryDue { .. } => self.step.pause(&record.event)?,
            Event::Warned { .. } if self.open_effect().is_none() => self.warned = true,
            _ => return Err("the review is not over".into()),
        }
        Ok(())
    }

    pub(super) fn next_decision(
        &self,
        approval: ApprovalId,
        scene: &Scene<'_>,
        asked: &ApprovalRequest,
    ) -> Option<Event> {
        let resolved =
            |verdict, by, reason| build!(Event::ApprovalResolved { approval, verdict, by, scope: Scope::Once, reason });
        let failure = match &self.answer {
            _ if !self.started => {
                return Some(build!(Event::ReviewStarted { approval, settings: settings(scene.setup).into() }));
            }
            Some(Ok(Ruling { outcome, rationale })) => {
                let verdict = if *outcome == Word::Allow { Verdict::Approved } else { Verdict::Denied };
                return Some(resolved(verdict, Decider::Reviewer, rationale.clone()));
            }
            Some(Err(failure)) => failure.clone(),
            None if self.step.is_waiting(false) => return None,
            None if self.step.failure().is_none() => return Some(self.ask(approval, scene, asked)),
            None => match self.step.retry(&scene.setup.settings) {
                Ok(retry) => return Some(retry),
                Err(failure) => failure,
            },
        };
        if self.warned {
            return Some(resolved(Verdict::Denied, Decider::Program, Some("the automatic reviewer failed.".into())));
        }
        let status = failure.http_status.map(|status| format!("HTTP {status}: ")).unwrap_or_default();
        let message =
            format!("the automatic review of {} failed, so it is denied: {status}{}", asked.call_id, failure.message);
        Some(build!(Event::Warned { thread: Some(scene.thread), approval: Some(approval), message }))
    }

    fn ask(&self, approval: ApprovalId, scene: &Scene<'_>, asked: &ApprovalRequest) -> Event {
        let settings = &scene.setup.settings;
        let envelope = settings.wire_api.envelope(&Prompt {
            model: model(scene.setup),
            instructions: &instructions(scene.setup),
            tools: &[],
            reasoning_effort: None,
            reasoning_summary: None,
            max_output_tokens: settings.model_max_output_tokens.filter(|_| settings.auto_review.model.is_none()),
            output_schema: None,
            cache_key: scene.session,
        });
        let case = [Item::message(Role::User, Origin::Notice, &case(scene, asked), &[])];
        let request = Some(self.conversation.request_for(&case, settings, &envelope).into());
        build!(Event::InferenceStarted { owner: Owner::Approval(approval), attempt: self.step.attempt(), request })
    }

    pub(super) fn effect(&self, record: &Record, setup: &Setup) -> Option<Effect> {
        self.step.effect(record, &self.conversation, &setup.settings, Some(NAME))
    }
}

fn model(Setup { settings, .. }: &Setup) -> &str {
    settings.auto_review.model.as_deref().unwrap_or(&settings.model)
}

fn instructions(setup: &Setup) -> String {
    let policy = setup.settings.auto_review.policy.as_ref().map(|policy| format!("\nThe user's own policy:\n{policy}"));
    setup.prompts.review.clone() + &policy.unwrap_or_default()
}

fn settings(setup: &Setup) -> event::Settings {
    build!(event::Settings {
        model: Some(model(setup).to_owned()),
        provider: Some(setup.settings.model_provider.clone()).filter(|name| !name.is_empty()),
        instructions: Some(instructions(setup).as_str().into()),
        tools: Some("[]".into()),
        ..event::Settings::default()
    })
}

/// What the reviewer is shown. It is JSON, so that no text in it can pass for another part. The action is never cut.
fn case(scene: &Scene<'_>, asked: &ApprovalRequest) -> String {
    let latest = |conversation: &Conversation, (count, tokens), wanted: &dyn Fn(&Item) -> bool| {
        let items = conversation.entries().rev().filter(|(item, _)| wanted(item)).take(count);
        let said = items.map(|(item, _)| Content::parse(bytes(&item.json))).map(|content| match content.call {
            Some(call) => format!("{} {}", call.name, call.input),
            None => content.text,
        });
        let mut said: Vec<_> = said.map(|text| layout::cut(&text, 0, tokens)).collect();
        said.reverse();
        said
    };
    let mut case = json!({
        "user_messages": latest(scene.root, MESSAGES, &|item| item.origin == Origin::User),
        "earlier_calls": latest(scene.own, CALLS, &|item| matches!(item.kind, ItemKind::Call(_))),
        "action": {
            "tool": asked.tool, "runs": asked.subject, "folder": asked.folder.to_string_lossy(), "reason": asked.reason,
            "permissions": asked.permissions, "justification": asked.justification,
        },
    });
    if scene.setup.delegate.is_some() {
        case["delegated_task"] = json!(latest(scene.own, MESSAGES, &super::family::is_task));
    }
    case.sort_all_objects();
    case.to_string()
}

fn ruling(output: &[Item]) -> Result<Ruling, Failure> {
    let said = layout::said(output);
    serde_json::from_str(layout::unfenced(&said)).map_err(|_| {
        Failure::new(FailureKind::Other, format!("its answer is no verdict: {:?}", layout::cut(said.trim(), 0, 50)))
    })
}
