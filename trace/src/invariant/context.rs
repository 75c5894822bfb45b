//! Rules about what the model is sent. Each context is judged only for what is new since the one before it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use rollbook_core::fault::Fault;
use rollbook_sources::Agent;
use rollbook_sources::resume::Resumer;

use super::items::{ItemNote, Items, Part};
use super::on_resume::{self, Resumed};
use super::places::Places;
use super::provider::ProviderNotes;
use super::sendable::IllegalNames;
use super::{Found, Judge, Rule};
use crate::event::{Gap, Owner};
use crate::{Context, Position, Seq, ThreadId};

/// The state of the context rules for each thread.
#[derive(Default)]
pub(super) struct ContextRules {
    threads: BTreeMap<ThreadId, ThreadState>,
    illegal_names: IllegalNames,
    /// The last event that has been checked.
    checked_until: Option<Seq>,
    /// The session's agent, if that can resume it.
    resuming: OnceCell<Option<(&'static Agent, &'static Resumer)>>,
}

impl ContextRules {
    /// Records the items that the threads now hold, and judges the contexts that were used since the last call.
    pub(super) fn check_new(&mut self, judge: &mut Judge<'_>) {
        let session = judge.trace.session();
        let mut uses: BTreeMap<ThreadId, Vec<(Seq, &Context, Use)>> = BTreeMap::new();
        for inference in session.inferences.values().filter(|it| !matches!(it.owner, Owner::Approval(_))) {
            let purpose =
                if inference.owner.extends_context() { Use::Request(inference.number) } else { Use::Compaction };
            uses.entry(inference.thread).or_default().push((inference.id.0, &inference.context, purpose));
        }
        for compaction in session.compactions.values() {
            uses.entry(compaction.thread).or_default().push((compaction.id.0, &compaction.before, Use::Compaction));
        }
        let resuming = *self.resuming.get_or_init(|| on_resume::resuming_agent(judge.trace));
        for thread in session.threads.values() {
            let mut uses = uses.remove(&thread.id).unwrap_or_default();
            uses.retain(|(seq, ..)| Some(*seq) > self.checked_until);
            // A proxy sees a result only in a later request, and an agent may ask for a summary before it sends that.
            if session.not_recorded.contains(&Gap::ToolRuns) {
                uses.retain(|(.., purpose)| matches!(purpose, Use::Request(_)));
            }
            uses.sort_by_key(|(seq, ..)| *seq);
            let state = self
                .threads
                .entry(thread.id)
                .or_insert_with(|| ThreadState { thread: thread.id, ..ThreadState::default() });
            let first_position = state.items.len();
            thread.items.iter().for_each(|entry| state.items.add(entry));
            state.called_in.resize(state.items.id_count(), 0);
            for (seq, context, purpose) in uses {
                state.advance(context, judge);
                state.check_use(seq, purpose, judge);
            }
            let provider = resuming.map(|(_, resumer)| (resumer, &mut state.provider));
            super::sendable::judge(judge, thread, first_position, &mut self.illegal_names, provider);
        }
        for request in session.inferences.values().filter(|_| resuming.is_some()) {
            self.threads.entry(request.thread).and_modify(|state| state.provider.see_request(request));
        }
        self.illegal_names.note_accepted(session);
        self.checked_until = session.life.end;
    }

    pub(super) fn finish(&mut self, judge: &mut Judge<'_>) {
        let session = judge.trace.session();
        for rule in [Rule::CallHasResult, Rule::ResultHasCall, Rule::ItemIsSendable] {
            judge.applied(rule, false);
        }
        if session.not_recorded.contains(&Gap::Instructions) {
            judge.cannot_tell(Rule::InstructionsSurvive);
        } else {
            judge.applied(Rule::InstructionsSurvive, false);
        }
        std::mem::take(&mut self.illegal_names).finish(judge);
        // What is in the context at the end would go out with the next request.
        for (state, thread) in self.threads.values_mut().zip(session.threads.values()) {
            state.advance(&thread.context, judge);
        }
    }

    /// The size of a thread's items at these positions.
    pub(super) fn bytes(&self, thread: ThreadId, positions: Range<usize>) -> u64 {
        self.threads.get(&thread).map_or(0, |state| state.items.bytes(positions))
    }

    /// Adds what the session's own provider refuses, and says what each fault means for a resume.
    pub(super) fn judge_resume(&self, judge: &mut Judge<'_>, places: &Places) {
        let Some(&Some((agent, resumer))) = self.resuming.get() else { return };
        let trace = judge.trace;
        let mut by_thread = BTreeMap::<_, Vec<_>>::new();
        judge.verdicts.found.iter_mut().for_each(|found| by_thread.entry(found.thread).or_default().push(found));
        let mut of_lines = by_thread.remove(&None).unwrap_or_default();
        let mut added = Vec::new();
        for (ThreadState { items, provider: notes, .. }, thread) in
            self.threads.values().zip(trace.session().threads.values())
        {
            let resumed = Resumed { trace, places, agent, resumer, thread, items, notes, partners: OnceCell::new() };
            added.extend(resumed.judge(by_thread.remove(&Some(thread.id)).unwrap_or_default()));
            if resumed.is_root() {
                resumed.judge_lines(&mut of_lines);
            }
        }
        added.into_iter().for_each(|found| judge.add(found));
    }
}

#[derive(Clone, Copy)]
enum Use {
    Request(u32),
    Compaction,
}

#[derive(Default)]
struct ThreadState {
    thread: ThreadId,
    items: Items,
    provider: ProviderNotes,
    context: Option<Context>,
    /// How many times the context was rebuilt, as by a compaction or a rollback.
    generation: u32,
    /// For each call id, the latest generation whose context had the call.
    called_in: Vec<u32>,
    /// The calls in the context that have no result yet, with their positions.
    unanswered: Vec<(u32, usize)>,
    has_instructions: bool,
    /// Whether the previous request had the instructions.
    had_instructions: bool,
    /// The positions that already have a finding, so that an item that stays in the context is reported once.
    reported: HashSet<usize>,
}

impl ThreadState {
    fn advance(&mut self, context: &Context, judge: &mut Judge<'_>) {
        match self.context.replace(context.clone()).and_then(|earlier| context.added_since(&earlier)) {
            Some(added) => added.for_each(|at| self.check_item(at, judge)),
            None => {
                self.generation += 1;
                self.unanswered = Vec::new();
                self.has_instructions = false;
                context.positions().for_each(|at| self.check_item(at, judge));
            }
        }
    }

    fn check_item(&mut self, at: usize, judge: &mut Judge<'_>) {
        let Some(ItemNote { seq, call, part, is_instructions, .. }) = self.items.get(at) else { return };
        self.has_instructions |= is_instructions;
        match part {
            Part::Call => {
                self.called_in[call as usize] = self.generation;
                self.unanswered.push((call, at));
            }
            Part::Result => {
                let has_call = self.called_in[call as usize] == self.generation;
                judge.applied(Rule::ResultHasCall, true);
                judge.applied(Rule::CallHasResult, has_call);
                self.unanswered.retain(|(other, _)| *other != call);
                if !has_call && self.reported.insert(at) {
                    let id = self.items.call_id(at);
                    let message = format!("the result for {id} is in a context that lacks its call");
                    let found = Found::new(Rule::ResultHasCall, Position::Event(seq), message);
                    judge.add(found.of_item(self.thread, Fault::StrayResult));
                }
            }
            Part::Prompt | Part::Answer | Part::Reasoning | Part::Other => {}
        }
    }

    fn check_use(&mut self, seq: Seq, purpose: Use, judge: &mut Judge<'_>) {
        for (_, at) in std::mem::take(&mut self.unanswered).into_iter().filter(|(_, at)| self.reported.insert(*at)) {
            let when = if let Use::Request(number) = purpose {
                format!("request {number} was sent")
            } else {
                "the context was compacted".into()
            };
            let message = format!("{} had no result when {when}", self.items.call_id(at));
            let found = Found::new(Rule::CallHasResult, Position::Event(self.items.seq(at)), message);
            judge.add(found.of_item(self.thread, Fault::UnansweredCall));
        }
        let Use::Request(number) = purpose else { return };
        if self.has_instructions {
            judge.applied(Rule::InstructionsSurvive, true);
        }
        if std::mem::replace(&mut self.had_instructions, self.has_instructions) && !self.has_instructions {
            // Another agent has instructions of its own, or none.
            let session = judge.trace.session();
            let previous = session.inferences.values().rev().find(|it| it.thread == self.thread && it.id.0 < seq);
            let is_since = |at: Seq| at < seq && previous.is_none_or(|previous| previous.id.0 < at);
            if session.handoffs.iter().any(|handoff| handoff.thread == self.thread && is_since(handoff.seq)) {
                return;
            }
            let compactions = judge.trace.session().compactions.values();
            let ends = compactions.filter(|it| it.thread == self.thread).filter_map(|it| it.life.end);
            let at = ends.filter(|end| *end < seq).max().unwrap_or(seq);
            let message = format!("request {number} lacks the project instructions that the one before it had");
            judge.found_in(self.thread.0, Rule::InstructionsSurvive, at, message);
        }
    }
}
