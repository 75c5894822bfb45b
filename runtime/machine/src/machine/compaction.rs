//! Replacing a context by a summary.
//!
//! The preamble, the open request and the user's latest other messages stay word for word. Calls and their results
//! go together. The plan and the latest failure are written into the summary by the machine, not left to the model.

use std::collections::BTreeSet;

use rollbook_core::event::{
    Event, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Owner, Response, Role, Trigger,
};
use rollbook_core::{CompactionId, Context, build};

use super::calls::Memo;
use super::conversation::Conversation;
use super::family;
use super::retry::Step;
use crate::{Setup, layout};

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
    /// Why a hook will not have it.
    pub(super) objection: Option<String>,
}

/// What a compaction reads of its thread.
pub(super) struct View<'a> {
    pub(super) setup: &'a Setup,
    pub(super) session: &'a str,
    pub(super) conversation: &'a Conversation,
    /// The position of the open turn's first item.
    pub(super) first_item: Option<u32>,
}

impl Compaction {
    pub(super) fn new(id: CompactionId, trigger: Trigger) -> Self {
        Self { id, trigger, halvings: 0, overflow: None, answer: None, objection: None }
    }

    pub(super) fn answered(&mut self, response: &Response, step: &mut Step) {
        if response.status == InferenceStatus::Completed {
            self.answer = Some(response.output.clone());
        } else if let Some(overflow) = step.failure().filter(|failure| failure.kind == FailureKind::ContextOverflow) {
            self.halvings += 1;
            self.overflow = Some(overflow.clone());
            *step = Step::default();
        }
    }

    pub(super) fn next_decision(&self, view: &View<'_>, step: &Step, memo: &Memo, interrupted: bool) -> Event {
        let settings = &view.setup.settings;
        let fail = |error| {
            build!(Event::CompactionFinished {
                compaction: self.id,
                keep: Vec::new(),
                summary: Vec::new(),
                error: Some(error),
            })
        };
        if interrupted {
            return fail(Failure::new(FailureKind::Other, "the compaction was interrupted"));
        }
        if let Some(objection) = &self.objection {
            return fail(Failure::new(
                FailureKind::Other,
                format!("the context was not compacted, because {objection}"),
            ));
        }
        if step.failure().is_some() {
            return step.retry(settings).unwrap_or_else(fail);
        }
        let kept = view.kept(self.halvings);
        if let Some(answer) = &self.answer {
            return match summary(answer, settings.remote_compaction, self.halvings > 0, memo) {
                Some(summary) => {
                    build!(Event::CompactionFinished {
                        compaction: self.id,
                        keep: Context::ranges(kept),
                        summary,
                        error: None
                    })
                }
                None => fail(Failure::new(
                    FailureKind::Other,
                    "the model was asked for a summary of the context, and gave none",
                )),
            };
        }
        let Some(mut items) = view.trimmed(&kept.into_iter().collect(), self.halvings) else {
            return fail(
                self.overflow
                    .clone()
                    .unwrap_or_else(|| Failure::new(FailureKind::ContextOverflow, "the context cannot be summarised")),
            );
        };
        items.extend(if settings.remote_compaction {
            Item::from_json(Origin::Notice, r#"{"type":"compaction_trigger"}"#)
        } else {
            Some(Item::message(
                Role::User,
                Origin::Notice,
                settings.compact_prompt.as_ref().unwrap_or(&view.setup.prompts.compact),
                &[],
            ))
        });
        let request = view.conversation.request_for(&items, settings, &view.setup.envelope(view.session, true));
        build!(Event::InferenceStarted {
            owner: Owner::Compaction(self.id),
            attempt: step.attempt(),
            request: Some(request.into()),
        })
    }
}

impl View<'_> {
    /// The positions of the items that stay: the preamble, then the user's messages.
    fn kept(&self, halvings: u32) -> Vec<u32> {
        let settings = &self.setup.settings;
        let mut kept: Vec<_> = self.conversation.told().map(|(_, position)| position).collect();
        kept.sort_unstable();
        let mut room =
            settings.compaction_limit().map_or(u64::MAX, |limit| limit / 4).min(settings.compact_user_token_budget);
        let messages = self
            .conversation
            .entries()
            .rev()
            .filter(|(item, _)| item.origin == Origin::User || family::is_task(item))
            .map(|(_, facts)| facts);
        // A message may itself be what the provider finds too long, so these are halved along with the work.
        if halvings > 0 {
            room = room.min(messages.clone().map(|facts| facts.tokens).sum::<u64>() >> halvings.min(63));
        }
        let fitting = messages.take_while(|facts| {
            let fits = facts.tokens <= room || self.first_item.is_some_and(|first| facts.position >= first);
            room = room.saturating_sub(facts.tokens);
            fits
        });
        let newest_first: Vec<_> = fitting.map(|facts| facts.position).collect();
        kept.extend(newest_first.into_iter().rev());
        kept
    }

    /// The context with its oldest work left out, `halvings` times half of it. `None` once that leaves nothing new to
    /// try.
    fn trimmed(&self, kept: &BTreeSet<u32>, halvings: u32) -> Option<Vec<Item>> {
        // A group is one response with the results of its calls, or any other single item.
        let mut groups: Vec<(Option<Origin>, u32, u64)> = Vec::new();
        let droppable = |item: &Item, position| !kept.contains(&position) && item.origin != Origin::Summary;
        for (item, facts) in self.conversation.entries().filter(|(item, facts)| droppable(item, facts.position)) {
            match (groups.last_mut(), item.origin) {
                (Some((origin, _, tokens)), own) if *origin == Some(own) || matches!(own, Origin::Tool(_)) => {
                    *tokens += facts.tokens
                }
                (_, own) => groups.push((matches!(own, Origin::Model(_)).then_some(own), facts.position, facts.tokens)),
            }
        }
        let mut left = groups.as_slice();
        for _ in 0..halvings {
            let mut to_drop = left.iter().map(|(.., tokens)| tokens).sum::<u64>().div_ceil(2).max(1);
            let mut rest = left.split_first().map(|_| left)?;
            while let Some(((.., tokens), later)) = rest.split_first().filter(|_| to_drop > 0) {
                to_drop = to_drop.saturating_sub(*tokens);
                rest = later;
            }
            left = rest;
        }
        let from = left.first().map_or(u32::MAX, |(_, position, _)| *position);
        let stays = |(item, facts): &(&Item, super::conversation::Facts)| {
            facts.position >= from || !droppable(item, facts.position)
        };
        Some(self.conversation.entries().filter(stays).map(|(item, _)| item.clone()).collect())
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
        sections.push(Some(layout::said(answer)).filter(|text| !text.trim().is_empty())?);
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
