//! Comparing a live request with the step that one thread is expected to take next.
//!
//! A result is compared once, in the request that first carries it. Of the history before that, only the outline is.

use std::collections::HashMap;

use rollbook_trace::event::{ItemKind, Origin};
use rollbook_trace::{Call, Entry, Result, Thread, Trace};
use serde_json::Value;

use super::calls::{Calls, Verdict};
use super::outline::{Mark, Outline};
use super::steps::{Step, has_ended};
use crate::http::serve::keys::{Keys, Side};
use crate::mismatch::Mismatch;
use crate::{Cause, Divergence};

/// A normalised part of a live conversation.
pub(super) struct Part {
    pub(super) mark: Mark,
    pub(super) value: Value,
}

pub(super) struct Comparison<'a> {
    pub(super) trace: &'a Trace,
    pub(super) keys: &'a Keys,
    pub(super) calls: &'a Calls,
    pub(super) thread: &'a Thread,
    pub(super) outline: &'a Outline,
    pub(super) step: &'a Step,
    /// The request's parts, and the same by their marks together with those of the latest request for a summary.
    pub(super) live: &'a [&'a Part],
    pub(super) by_mark: &'a HashMap<&'a Mark, &'a Value>,
    /// Whether the agent has ever compacted, and whether it has since this thread's previous step.
    pub(super) has_compacted: bool,
    pub(super) has_just_compacted: bool,
}

/// What came of it.
#[derive(Default)]
pub(super) struct Finding<'a> {
    /// How many of the step's new parts the request has, and how many of all the thread's.
    pub(super) evidence: (usize, usize),
    pub(super) divergence: Option<Divergence>,
    /// The calls whose results say nothing either way, each with the reason.
    pub(super) not_compared: Vec<(&'a Call, &'static str)>,
}

impl<'a> Comparison<'a> {
    /// Whether the request has only this thread's calls.
    pub(super) fn is_of_thread(&self) -> bool {
        self.live.iter().filter_map(|part| part.mark.call_id()).all(|id| self.outline.call_ids.contains(id))
    }

    pub(super) fn run(&self) -> Result<Finding<'a>> {
        let mut finding = Finding::default();
        finding.evidence.1 = self.live.iter().filter(|part| self.outline.counted.contains(&part.mark)).count();
        for at in self.step.new_items.clone() {
            for mark in &self.outline.by_item[at] {
                finding.evidence.0 += usize::from(self.by_mark.contains_key(mark));
                let found = self.new_part(&self.thread.items[at], mark, &mut finding.not_compared)?;
                finding.divergence = finding.divergence.or(found);
            }
        }
        finding.divergence = finding.divergence.or_else(|| self.history());
        Ok(finding)
    }

    fn new_part(
        &self,
        entry: &Entry,
        mark: &Mark,
        not_compared: &mut Vec<(&'a Call, &'static str)>,
    ) -> Result<Option<Divergence>> {
        let call = if let Origin::Tool(id) = entry.item.origin { self.trace.session().calls.get(&id) } else { None };
        let verdict = match (mark, call, self.by_mark.get(mark)) {
            (Mark::Prompt(text), _, None) if !self.has_just_compacted => {
                let mismatch = Mismatch::of_texts("the prompt", [Some(text), self.last_prompt()]);
                return Ok(Some(self.divergence(Some(entry), Cause::UserInput, mismatch)));
            }
            (_, Some(call), Some(live)) => {
                let recorded = self.keys.parts_of_item(&self.trace.read(&entry.item.json)?, Side::Recorded);
                recorded.first().map_or(Verdict::Same, |recorded| self.calls.compare(call, recorded, live))
            }
            (_, Some(call), None) if !has_ended(call.status) => {
                Verdict::NotCompared("it was interrupted in the session")
            }
            (_, Some(_), None) if self.has_just_compacted => Verdict::NotCompared("the agent compacted it away"),
            (_, Some(call), None) => {
                Verdict::Differs(Mismatch::new(format!("the result of {}", call.name), "a result", "nothing"))
            }
            (_, None, _) => Verdict::Same,
        };
        Ok(match verdict {
            Verdict::Same => None,
            Verdict::NotCompared(reason) => {
                not_compared.extend(call.map(|call| (call, reason)));
                None
            }
            Verdict::Differs(mismatch) => Some(self.divergence(Some(entry), Cause::ToolOutput, mismatch)),
        })
    }

    fn last_prompt(&self) -> Option<&str> {
        self.live.iter().rev().find_map(|part| if let Mark::Prompt(text) = &part.mark { Some(&**text) } else { None })
    }

    fn history(&self) -> Option<Divergence> {
        let history = self.step.history.as_ref().filter(|_| !self.has_compacted)?;
        let sides = self.outline.first_difference(history.positions(), self.live.iter().map(|part| &part.mark))?;
        let cause = match sides[0].or(sides[1])? {
            Mark::Prompt(_) => Cause::UserInput,
            Mark::Answer(_) | Mark::Call(_) => Cause::ModelOutput,
            Mark::Result(_) => Cause::ToolOutput,
        };
        let [old, new] = sides.map(|mark| mark.map(Mark::describe));
        Some(self.divergence(None, cause, Mismatch::of_texts("the history", [old.as_deref(), new.as_deref()])))
    }

    fn divergence(&self, entry: Option<&Entry>, cause: Cause, mismatch: Mismatch) -> Divergence {
        let request = self.step.inference.and_then(|id| self.trace.session().inferences.get(&id));
        let event = entry.map(|entry| entry.seq).or(request.map(|it| it.id.0)).unwrap_or(self.step.turn.0);
        let call_id =
            entry.and_then(|it| if let ItemKind::Result(id) = &it.item.kind { Some(id.clone()) } else { None });
        let found = mismatch.in_trace(self.trace, event, Some(self.step.turn), cause);
        Divergence { request: request.map(|it| it.number), call_id, ..found }
    }
}
