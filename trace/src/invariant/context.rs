//! Rules about what the model is sent. Each context is judged only for what is new since the one before it.

use std::collections::{BTreeMap, HashSet};

use super::{Judge, Rule};
use crate::event::{Gap, ItemKind, Origin, Owner};
use crate::{Context, Seq, Thread, ThreadId};

pub(super) fn judge(judge: &mut Judge<'_>) {
    let session = judge.trace.session();
    let mut uses: BTreeMap<ThreadId, Vec<(Seq, &Context, Use)>> = BTreeMap::new();
    for inference in session.inferences.values().filter(|it| !matches!(it.owner, Owner::Approval(_))) {
        let purpose =
            if let Owner::Turn(_) = inference.owner { Use::Request(inference.number) } else { Use::Compaction };
        uses.entry(inference.thread).or_default().push((inference.id.0, &inference.context, purpose));
    }
    for compaction in session.compactions.values() {
        uses.entry(compaction.thread).or_default().push((compaction.id.0, &compaction.before, Use::Compaction));
    }
    for rule in [Rule::CallHasResult, Rule::ResultHasCall, Rule::ItemIsSendable] {
        judge.applied(rule, false);
    }
    if session.not_recorded.contains(&Gap::Instructions) {
        judge.cannot_tell(Rule::InstructionsSurvive);
    } else {
        judge.applied(Rule::InstructionsSurvive, false);
    }
    for thread in session.threads.values() {
        let mut uses = uses.remove(&thread.id).unwrap_or_default();
        uses.sort_by_key(|(seq, ..)| *seq);
        let mut walk = Walk::new(thread);
        for (seq, context, purpose) in uses {
            walk.advance(context, judge);
            walk.used(seq, purpose, judge);
        }
        // What is in the context at the end would go out with the next request.
        walk.advance(&thread.context, judge);
        super::sendable::judge(judge, thread);
    }
}

#[derive(Clone, Copy)]
enum Use {
    Request(u32),
    Compaction,
}

struct Walk<'a> {
    thread: &'a Thread,
    context: Option<&'a Context>,
    /// The ids of the calls in the context.
    calls: HashSet<&'a str>,
    /// Those that have no result yet, with their positions.
    unanswered: Vec<(&'a str, usize)>,
    has_instructions: bool,
    /// Whether the last request had them.
    had_instructions: bool,
    /// Positions that have a finding, so that an item that stays in the context gets only one.
    reported: HashSet<usize>,
}

impl<'a> Walk<'a> {
    fn new(thread: &'a Thread) -> Self {
        let (calls, unanswered, reported) = Default::default();
        Self { thread, context: None, calls, unanswered, has_instructions: false, had_instructions: false, reported }
    }

    fn advance(&mut self, context: &'a Context, judge: &mut Judge<'_>) {
        match self.context.replace(context).and_then(|earlier| context.added_since(earlier)) {
            Some(added) => added.for_each(|at| self.see(at, judge)),
            None => {
                (self.calls, self.unanswered, self.has_instructions) = Default::default();
                context.positions().for_each(|at| self.see(at, judge));
            }
        }
    }

    fn see(&mut self, at: usize, judge: &mut Judge<'_>) {
        let Some(entry) = self.thread.items.get(at) else { return };
        self.has_instructions |= entry.item.origin == Origin::Instructions;
        match &entry.item.kind {
            ItemKind::Call(id) => {
                self.calls.insert(id);
                self.unanswered.push((id, at));
            }
            ItemKind::Result(id) => {
                judge.applied(Rule::ResultHasCall, true);
                judge.applied(Rule::CallHasResult, self.calls.contains(id.as_str()));
                self.unanswered.retain(|(call, _)| call != id);
                if !self.calls.contains(id.as_str()) && self.reported.insert(at) {
                    judge.found(
                        Rule::ResultHasCall,
                        entry.seq,
                        format!("the result for {id} is in a context that lacks its call"),
                    );
                }
            }
            ItemKind::Message(_) | ItemKind::Reasoning | ItemKind::Other(_) => {}
        }
    }

    fn used(&mut self, seq: Seq, purpose: Use, judge: &mut Judge<'_>) {
        for (id, at) in std::mem::take(&mut self.unanswered).into_iter().filter(|(_, at)| self.reported.insert(*at)) {
            let when = if let Use::Request(number) = purpose {
                format!("request {number} was sent")
            } else {
                "the context was compacted".into()
            };
            judge.found(Rule::CallHasResult, self.thread.items[at].seq, format!("{id} had no result when {when}"));
        }
        let Use::Request(number) = purpose else { return };
        if self.has_instructions {
            judge.applied(Rule::InstructionsSurvive, true);
        }
        if std::mem::replace(&mut self.had_instructions, self.has_instructions) && !self.has_instructions {
            let ends = judge
                .trace
                .session()
                .compactions
                .values()
                .filter(|it| it.thread == self.thread.id)
                .filter_map(|it| it.life.end);
            let at = ends.filter(|end| *end < seq).max().unwrap_or(seq);
            judge.found(
                Rule::InstructionsSurvive,
                at,
                format!("request {number} lacks the project instructions that the one before it had"),
            );
        }
    }
}
