//! Replacing a context by a summary.
//!
//! The preamble, the open request and the user's latest other messages stay word for word. Calls and their results
//! go together. The plan and the latest failure are written into the summary by the machine, not left to the model.

use std::collections::BTreeSet;
use std::ops::Range;

use rollbook_core::event::{
    Event, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Owner, Response, Role, Trigger,
};
use rollbook_core::{CompactionId, Context, build};

use super::ThreadView;
use super::agent_messages::is_task;
use super::calls::Memo;
use super::retry::Attempts;
use crate::layout;

const TRIMMED: &str = "Some of the conversation was too long to summarise, and is left out. Calls in it \
    did run, so check before you repeat one.";

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Compaction {
    pub(super) id: CompactionId,
    pub(super) trigger: Trigger,
    /// How many times the request for the summary was itself too long. Each time halves the work that it carries.
    halvings: u32,
    overflow: Option<Failure>,
    answer: Option<Vec<Item>>,
    /// The reason of a hook that blocked the compaction.
    pub(super) objection: Option<String>,
}

impl Compaction {
    pub(super) fn new(id: CompactionId, trigger: Trigger) -> Self {
        Self { id, trigger, halvings: 0, overflow: None, answer: None, objection: None }
    }

    pub(super) fn receive_response(&mut self, response: &Response, attempts: &mut Attempts) {
        if response.status == InferenceStatus::Completed {
            self.answer = Some(response.output.clone());
        } else if let Some(overflow) = attempts.failure().filter(|failure| failure.kind == FailureKind::ContextOverflow)
        {
            self.halvings += 1;
            self.overflow = Some(overflow.clone());
            *attempts = Attempts::default();
        }
    }

    pub(super) fn next_decision(&self, view: &ThreadView<'_>, attempts: &Attempts, memo: &Memo) -> Event {
        self.try_next(view, attempts, memo).unwrap_or_else(|error| self.finished(Vec::new(), Vec::new(), Some(error)))
    }

    fn finished(&self, keep: Vec<Range<u32>>, summary: Vec<Item>, error: Option<Failure>) -> Event {
        build!(Event::CompactionFinished { compaction: self.id, keep, summary, error })
    }

    /// The next decision, or the failure with which the compaction ends.
    fn try_next(&self, view: &ThreadView<'_>, attempts: &Attempts, memo: &Memo) -> Result<Event, Failure> {
        let settings = &view.setup.settings;
        let failure = |message: &str| Failure::new(FailureKind::Other, message);
        if view.interrupted {
            return Err(failure("the compaction was interrupted"));
        }
        if let Some(objection) = &self.objection {
            return Err(failure(&format!("the context was not compacted, because {objection}")));
        }
        if attempts.failure().is_some() {
            return attempts.retry(settings);
        }
        let kept = view.kept_positions(self.halvings);
        if let Some(answer) = &self.answer {
            let summary = summary(answer, settings.remote_compaction, self.halvings > 0, memo)
                .ok_or_else(|| failure("the model was asked for a summary of the context, and gave none"))?;
            return Ok(self.finished(Context::ranges(kept), summary, None));
        }
        let Some(mut items) = view.trimmed_context(&kept.into_iter().collect(), self.halvings) else {
            let too_long = || Failure::new(FailureKind::ContextOverflow, "the context cannot be summarised");
            return Err(self.overflow.clone().unwrap_or_else(too_long));
        };
        if settings.remote_compaction {
            items.extend(Item::from_json(Origin::Notice, r#"{"type":"compaction_trigger"}"#));
        } else {
            let prompt = settings.compact_prompt.as_ref().unwrap_or(&view.setup.prompts.compact);
            items.push(Item::message(Role::User, Origin::Notice, prompt, &[]));
        }
        let request = view.conversation.request_for(&items, settings, &view.setup.envelope(view.session, true));
        Ok(attempts.start_event(Owner::Compaction(self.id), request))
    }
}

impl ThreadView<'_> {
    /// The positions of the items that stay: the preamble, then the user's messages.
    fn kept_positions(&self, halvings: u32) -> Vec<u32> {
        let settings = &self.setup.settings;
        let mut kept: Vec<_> = self.conversation.preamble_topics().map(|(_, position)| position).collect();
        kept.sort_unstable();
        let mut budget =
            settings.compaction_limit().map_or(u64::MAX, |limit| limit / 4).min(settings.compact_user_token_budget);
        let is_request = |item: &Item| item.origin == Origin::User || is_task(item);
        let messages = self.conversation.entries().rev().filter(|(item, _)| is_request(item)).map(|(_, facts)| facts);
        // A message may itself be what the provider finds too long, so these are halved along with the work.
        if halvings > 0 {
            budget = budget.min(messages.clone().map(|facts| facts.tokens).sum::<u64>() >> halvings.min(63));
        }
        let fitting = messages.take_while(|facts| {
            let fits = facts.tokens <= budget || self.first_item.is_some_and(|first| facts.position >= first);
            budget = budget.saturating_sub(facts.tokens);
            fits
        });
        let newest_first: Vec<_> = fitting.map(|facts| facts.position).collect();
        kept.extend(newest_first.into_iter().rev());
        kept
    }

    /// The context after its oldest half has been dropped `halvings` times. `None` if nothing was left to drop.
    fn trimmed_context(&self, kept: &BTreeSet<u32>, halvings: u32) -> Option<Vec<Item>> {
        // A group is one response with the results of its calls, or any other single item.
        let mut groups: Vec<(Option<Origin>, u32, u64)> = Vec::new();
        let is_droppable = |item: &Item, position| !kept.contains(&position) && item.origin != Origin::Summary;
        for (item, facts) in self.conversation.entries().filter(|(item, facts)| is_droppable(item, facts.position)) {
            match (groups.last_mut(), item.origin) {
                (Some((origin, _, tokens)), own) if *origin == Some(own) || matches!(own, Origin::Tool(_)) => {
                    *tokens += facts.tokens
                }
                (_, own) => groups.push((matches!(own, Origin::Model(_)).then_some(own), facts.position, facts.tokens)),
            }
        }
        let mut remaining = groups.as_slice();
        for _ in 0..halvings {
            let mut to_drop = remaining.iter().map(|(.., tokens)| tokens).sum::<u64>().div_ceil(2).max(1);
            remaining.first()?;
            while to_drop > 0
                && let Some((.., tokens)) = remaining.split_off_first()
            {
                to_drop = to_drop.saturating_sub(*tokens);
            }
        }
        let from = remaining.first().map_or(u32::MAX, |(_, position, _)| *position);
        let entries = self.conversation.entries();
        let staying = entries.filter(|(item, facts)| facts.position >= from || !is_droppable(item, facts.position));
        Some(staying.map(|(item, _)| item.clone()).collect())
    }
}

/// The items that stand for what was dropped, or `None` if the answer has no summary.
fn summary(answer: &[Item], remote: bool, trimmed: bool, memo: &Memo) -> Option<Vec<Item>> {
    let mut items = Vec::new();
    let mut sections = Vec::new();
    if remote {
        let opaque = answer.iter().find(|item| matches!(&item.kind, ItemKind::Other(kind) if kind == "compaction"))?;
        items.push(build!(Item { origin: Origin::Summary, ..opaque.clone() }));
    } else {
        sections.push(Some(layout::message_text(answer)).filter(|text| !text.trim().is_empty())?);
    }
    sections.extend(trimmed.then(|| TRIMMED.to_owned()));
    sections.extend(memo.plan.as_ref().map(|plan| format!("The plan:\n{plan}")));
    sections.extend(memo.failure.as_ref().map(|(call, output)| format!("The latest failure, of {call}:\n{output}")));
    if !sections.is_empty() {
        let text = format!(
            "<context_summary>\nThis is your note of the conversation so far, not a message from the user. \
             Go on with the user's last request from here.\n\n{}\n</context_summary>",
            sections.join("\n\n")
        );
        items.push(Item::message(Role::User, Origin::Summary, &text, &[]));
    }
    Some(items)
}
