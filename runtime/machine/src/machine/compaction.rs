//! Replacing a context by a summary.
//!
//! The preamble, the open request and the user's latest other messages stay word for word. Calls and their results
//! go together. The plan and the latest failure are written into the summary by the machine, not left to the model.
//!
//! A summary that is cut short is used as far as it goes. If it has no text at all it is asked for once more, and then
//! the context is replaced without one, since it would otherwise stay full for every later turn.

use std::collections::BTreeSet;
use std::ops::Range;

use rollbook_core::event::{
    Event, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Owner, Response, Role, Trigger,
};
use rollbook_core::{CompactionId, Context, build};

use super::ThreadView;
use super::agent_messages::is_task;
use super::calls::Memo;
use super::retry::{Attempts, needs_less_context};
use crate::{Behaviour, layout};

const TRIMMED: &str = "Some of the conversation was too long to summarise, and is left out. Calls in it \
    did run, so check before you repeat one.";
const CUT_SHORT: &str = "The summary was cut short, so some of the conversation is missing from it. Calls in it did \
    run, so check before you repeat one.";
const BE_BRIEF: &str = "Write the summary at once, in a few sentences: there is little room for your answer.";

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Compaction {
    pub(super) id: CompactionId,
    pub(super) trigger: Trigger,
    /// How many times the request for the summary was itself too long. Each time halves the work that it carries.
    halvings: u32,
    overflow: Option<Failure>,
    /// How many answers were stopped before their end.
    cut_answers: u32,
    answer: Option<Answer>,
    /// The reason of a hook that blocked the compaction.
    pub(super) objection: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
enum Answer {
    Whole(Vec<Item>),
    /// The text that was written before the model was stopped, which may be none.
    CutShort(String),
}

impl Compaction {
    pub(super) fn new(id: CompactionId, trigger: Trigger) -> Self {
        Self { id, trigger, halvings: 0, overflow: None, cut_answers: 0, answer: None, objection: None }
    }

    pub(super) fn receive_response(&mut self, response: &Response, attempts: &mut Attempts, behaviour: Behaviour) {
        match attempts.failure() {
            _ if response.status == InferenceStatus::Completed => {
                self.answer = Some(Answer::Whole(response.output.clone()));
            }
            Some(overflow) if needs_less_context(overflow, behaviour) => {
                self.halvings += 1;
                self.overflow = Some(overflow.clone());
                *attempts = Attempts::default();
            }
            Some(failure) if failure.kind == FailureKind::Incomplete && behaviour >= Behaviour::V2 => {
                let text = layout::message_text(&response.output).trim().to_owned();
                self.cut_answers += 1;
                self.answer = (!text.is_empty() || self.cut_answers > 1).then_some(Answer::CutShort(text));
                *attempts = Attempts::default();
            }
            _ => {}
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
            return attempts.retry(view.setup);
        }
        let mut kept = view.kept_positions(self.halvings);
        if let Some(answer) = &self.answer {
            if *answer == Answer::CutShort(String::new()) {
                kept.extend(view.latest_summary());
            }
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
            let prompts = [prompt.as_str()].into_iter().chain((self.cut_answers > 0).then_some(BE_BRIEF));
            items.extend(prompts.map(|prompt| Item::message(Role::User, Origin::Notice, prompt, &[])));
        }
        let request = view.conversation.request_for(&items, view.setup, &view.setup.envelope(view.session, true));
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

    /// The position of what earlier compactions left, which stays if no new summary replaces it.
    ///
    /// The last summary is the first of those items. Any after it are notes, which are written anew.
    fn latest_summary(&self) -> Option<u32> {
        self.conversation.entries().find(|(item, _)| item.origin == Origin::Summary).map(|(_, facts)| facts.position)
    }

    /// What is sent of the context after its oldest half has been dropped `halvings` times. `None` if nothing
    /// was left to drop.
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
        Some(self.conversation.project_where(|item, position| position >= from || !is_droppable(item, position)))
    }
}

/// The items that stand for what was dropped, or `None` if the answer has no summary.
fn summary(answer: &Answer, remote: bool, trimmed: bool, memo: &Memo) -> Option<Vec<Item>> {
    let mut items = Vec::new();
    let mut sections = Vec::new();
    match answer {
        Answer::Whole(output) if remote => {
            let is_opaque = |item: &&Item| matches!(&item.kind, ItemKind::Other(kind) if kind == "compaction");
            items.push(build!(Item { origin: Origin::Summary, ..output.iter().find(is_opaque)?.clone() }));
        }
        Answer::Whole(output) => sections.push(Some(layout::message_text(output)).filter(|it| !it.trim().is_empty())?),
        Answer::CutShort(text) => {
            sections.extend((!text.is_empty()).then(|| text.clone()));
            sections.push(CUT_SHORT.to_owned());
        }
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
