//! A model's review of one approval request.
//!
//! The reviewer reads what the user asked for and what the agent has called, but no tool's output, which is where
//! planted instructions would be. Anything but a clear yes is a refusal.

use rollbook_core::event::{
    self, Decider, Event, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Owner, Record, Role, Scope,
    Verdict,
};
use rollbook_core::wire::Prompt;
use rollbook_core::{ApprovalId, build};
use serde::Deserialize;
use serde_json::json;

use super::ThreadView;
use super::agent_messages::is_task;
use super::conversation::Conversation;
use super::retry::Attempts;
use crate::payload::content;
use crate::{ApprovalRequest, Effect, Setup, layout};

/// The reviewer's agent name, by which a test script addresses it.
const NAME: &str = "reviewer";
/// How many of the latest messages and calls the reviewer reads, and how many tokens of each.
const MESSAGES: (usize, u64) = (10, 1_000);
const CALLS: (usize, u64) = (20, 150);

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Review {
    started: bool,
    pub(super) attempts: Attempts,
    conversation: Conversation,
    answer: Option<Result<Assessment, Failure>>,
    warned: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
struct Assessment {
    outcome: Permission,
    rationale: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Permission {
    Allow,
    Deny,
}

impl Review {
    pub(super) fn apply(&mut self, record: &Record) -> Result<(), String> {
        match &record.event {
            Event::ReviewStarted { .. } => self.started = true,
            Event::InferenceFinished { response, .. } => {
                self.attempts.apply(record, &mut self.conversation)?;
                self.answer =
                    (response.status == InferenceStatus::Completed).then(|| parse_assessment(&response.output));
            }
            Event::InferenceStarted { .. } | Event::RetryScheduled { .. } | Event::RetryDue { .. } => {
                self.attempts.apply(record, &mut self.conversation)?
            }
            Event::Warned { .. } if self.attempts.open_effect().is_none() => self.warned = true,
            _ => return Err("the review is not over".into()),
        }
        Ok(())
    }

    pub(super) fn next_decision(
        &self,
        approval: ApprovalId,
        view: &ThreadView<'_>,
        request: &ApprovalRequest,
    ) -> Option<Event> {
        let failure = match &self.answer {
            _ if !self.started => {
                return Some(build!(Event::ReviewStarted { approval, settings: settings(view.setup).into() }));
            }
            Some(Ok(Assessment { outcome, rationale })) => {
                let verdict = if *outcome == Permission::Allow { Verdict::Approved } else { Verdict::Denied };
                return Some(resolution(approval, verdict, Decider::Reviewer, rationale.clone()));
            }
            Some(Err(failure)) => failure.clone(),
            None if self.attempts.is_waiting(false) => return None,
            None if self.attempts.failure().is_none() => return Some(self.ask(approval, view, request)),
            None => match self.attempts.retry(view.setup) {
                Ok(retry) => return Some(retry),
                Err(failure) => failure,
            },
        };
        if self.warned {
            return Some(resolution(
                approval,
                Verdict::Denied,
                Decider::Program,
                Some("the automatic reviewer failed.".into()),
            ));
        }
        let status = failure.http_status.map(|status| format!("HTTP {status}: ")).unwrap_or_default();
        let message =
            format!("the automatic review of {} failed, so it is denied: {status}{}", request.call_id, failure.message);
        Some(build!(Event::Warned { thread: Some(view.thread), approval: Some(approval), message }))
    }

    fn ask(&self, approval: ApprovalId, view: &ThreadView<'_>, request: &ApprovalRequest) -> Event {
        let settings = &view.setup.settings;
        let envelope = settings.wire_api.envelope(&Prompt {
            model: model(view.setup),
            instructions: &instructions(view.setup),
            tools: &[],
            reasoning_effort: None,
            reasoning_summary: None,
            max_output_tokens: settings.model_max_output_tokens.filter(|_| settings.auto_review.model.is_none()),
            output_schema: None,
            cache_key: view.session,
            custom_tools: settings.custom_tools,
            max_completion_tokens: settings.use_max_completion_tokens,
            revision: view.setup.behaviour.revision(),
        });
        let input = [Item::message(Role::User, Origin::Notice, &review_input(view, request), &[])];
        self.attempts
            .start_event(Owner::Approval(approval), self.conversation.request_for(&input, view.setup, &envelope))
    }

    pub(super) fn effect(&self, record: &Record, setup: &Setup) -> Option<Effect> {
        self.attempts.effect(record, &self.conversation, &setup.settings, Some(NAME))
    }
}

/// The answer of a hook or the reviewer to an approval request. It holds for this one call.
pub(super) fn resolution(approval: ApprovalId, verdict: Verdict, by: Decider, reason: Option<String>) -> Event {
    build!(Event::ApprovalResolved { approval, verdict, by, scope: Scope::Once, reason })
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
        provider: setup.settings.provider_name(),
        instructions: Some(instructions(setup).as_str().into()),
        tools: Some("[]".into()),
        ..event::Settings::default()
    })
}

/// The reviewer's input. It is JSON, so that no text in it can pass for another part. The action is never truncated.
fn review_input(view: &ThreadView<'_>, request: &ApprovalRequest) -> String {
    let latest = |conversation: &Conversation, (count, tokens), is_wanted: &dyn Fn(&Item) -> bool| {
        let items = conversation.entries().rev().filter(|(item, _)| is_wanted(item)).take(count);
        let texts = items.map(|(item, _)| content(item)).map(|content| match content.call {
            Some(call) => format!("{} {}", call.name, call.input),
            None => content.text,
        });
        let mut texts: Vec<_> = texts.map(|text| layout::truncate(&text, 0, tokens)).collect();
        texts.reverse();
        texts
    };
    let mut input = json!({
        "user_messages": latest(view.root_conversation, MESSAGES, &|item| item.origin == Origin::User),
        "earlier_calls": latest(view.conversation, CALLS, &|item| matches!(item.kind, ItemKind::Call(_))),
        "action": {
            "tool": request.tool, "runs": request.subject, "folder": request.folder.to_string_lossy(),
            "reason": request.reason, "permissions": request.permissions, "justification": request.justification,
        },
    });
    if view.setup.delegate.is_some() {
        input["delegated_task"] = json!(latest(view.conversation, MESSAGES, &is_task));
    }
    input.sort_all_objects();
    input.to_string()
}

fn parse_assessment(output: &[Item]) -> Result<Assessment, Failure> {
    let text = layout::message_text(output);
    let excerpt = || layout::truncate(text.trim(), 0, 50);
    let unreadable = |_| Failure::new(FailureKind::Other, format!("its answer is no verdict: {:?}", excerpt()));
    serde_json::from_str(rollbook_core::items::strip_code_fence(&text)).map_err(unreadable)
}
