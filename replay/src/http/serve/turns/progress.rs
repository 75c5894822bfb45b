//! How far an agent has come through its session's steps, and which step each of its requests is.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use rollbook_trace::event::{Origin, Requester};
use rollbook_trace::{Call, InferenceId, Result, Seq, Session, ThreadId, Trace};

use super::calls::Calls;
use super::compare::{Comparison, Finding, Part};
use super::outline::{Mark, Outline};
use super::steps::{Prompt, Step, is_answer};
use crate::http::request::Members;
use crate::http::serve::keys::{self, Key, Keys};
use crate::mismatch::Mismatch;
use crate::{Cause, Divergence};

struct ThreadProgress {
    outline: Outline,
    steps: VecDeque<Step>,
    /// How often the agent had compacted at this thread's latest step.
    compactions: u32,
}

pub(super) struct Progress {
    threads: BTreeMap<ThreadId, ThreadProgress>,
    /// The agent has been given the prompts before this event.
    pub(super) horizon: Seq,
    answered: HashSet<InferenceId>,
    /// The latest answer after which the agent was told to go on.
    continued_after: Option<InferenceId>,
    /// The parts of each piece that the agent has sent, by the hash of its bytes.
    pieces: HashMap<Key, Arc<[Part]>>,
    /// The conversation in the agent's latest request for a summary, and how many such requests it has sent.
    summarised: Vec<Arc<[Part]>>,
    pub(super) compactions: u32,
    /// A sentence for each result or step that was not compared.
    pub(super) not_compared: Vec<String>,
    /// The first request whose history was not compared.
    pub(super) history_ends_at: Option<InferenceId>,
}

impl Progress {
    pub(super) fn new(
        trace: &Trace,
        keys: &Keys,
        prompts: &[Prompt],
        by_thread: BTreeMap<ThreadId, VecDeque<Step>>,
    ) -> Result<Self> {
        let mut threads = BTreeMap::new();
        for (id, steps) in by_thread {
            let first_request = steps.front().and_then(|step| step.inference).map_or(Seq(u64::MAX), |id| id.0);
            let outline = Outline::of(trace, keys, &trace.session().threads[&id], first_request, prompts)?;
            threads.insert(id, ThreadProgress { outline, steps, compactions: 0 });
        }
        Ok(Self {
            threads,
            horizon: Seq::default(),
            answered: HashSet::new(),
            continued_after: None,
            pieces: HashMap::new(),
            summarised: Vec::new(),
            compactions: 0,
            not_compared: Vec::new(),
            history_ends_at: None,
        })
    }

    pub(super) fn answered(&self) -> u32 {
        self.answered.len() as u32
    }

    /// The recorded requests that are still to come.
    pub(super) fn awaited(&self) -> impl Iterator<Item = InferenceId> {
        self.threads.values().flat_map(|thread| &thread.steps).filter_map(|step| step.inference)
    }

    /// The first step that must still come before the horizon, of the thread `only` or of any.
    pub(super) fn first_missing(&self, only: Option<ThreadId>) -> Option<&Step> {
        let threads = self.threads.iter().filter(|(id, _)| only.is_none_or(|only| only == **id));
        let next = threads.filter_map(|(_, thread)| thread.steps.iter().find(|step| step.is_required));
        next.filter(|step| step.turn.0 < self.horizon)
            .min_by_key(|step| step.inference.map_or(Seq(u64::MAX), |id| id.0))
    }

    /// Moves on to the next run of the agent's program, which repeats nothing of the turns that were not answered.
    pub(super) fn begin(&mut self, prompt: &Prompt) {
        self.horizon = prompt.events.end;
        for thread in self.threads.values_mut() {
            thread.steps.pop_front_if(|step| step.inference.is_none() && step.turn.0 < prompt.events.start);
        }
    }

    pub(super) fn goes_on_after_answer(&mut self, session: &Session, prompt: &Prompt) -> bool {
        let root = session.root().map(|root| root.id);
        let Some(next) = self.first_missing(root).and_then(|step| step.inference) else { return false };
        let mut earlier = session.inferences.range(InferenceId(prompt.events.start)..next).map(|(_, it)| it);
        let latest = earlier.rfind(|it| Some(it.thread) == root && self.answered.contains(&it.id));
        let Some(answer) = latest.filter(|it| is_answer(it) && self.continued_after != Some(it.id)) else {
            return false;
        };
        self.continued_after = Some(answer.id);
        let reason = "since the agent did not by itself, and was told to";
        self.not_compared.push(format!("what made the session go on after request {}, {reason}", answer.number));
        true
    }

    fn parts(&mut self, keys: &Keys, request: &Members<'_>) -> Vec<Arc<[Part]>> {
        let parts = |piece: &str| {
            let values = keys.parts_of_piece(request.wire, piece).into_iter();
            values.map(|value| Part { mark: Mark::of(&value), value }).collect()
        };
        let pieces = request.pieces().into_iter();
        pieces
            .map(|piece| self.pieces.entry(keys::hash(piece.as_bytes())).or_insert_with(|| parts(piece)).clone())
            .collect()
    }

    /// Notes a request for a summary. It may be the only one that carries the latest results.
    pub(super) fn note_compaction(&mut self, keys: &Keys, request: &Members<'_>) {
        self.summarised = self.parts(keys, request);
        self.compactions += 1;
    }

    /// Takes the step that `request` is. The inner error says how it differs from the nearest one.
    pub(super) fn take(
        &mut self,
        trace: &Trace,
        keys: &Keys,
        calls: &Calls,
        request: &Members<'_>,
    ) -> Result<Result<Step, Divergence>> {
        let session = trace.session();
        let pieces = self.parts(keys, request);
        let live: Vec<_> = pieces.iter().flat_map(|parts| parts.iter()).collect();
        let summarised = self.summarised.iter().flat_map(|parts| parts.iter());
        let by_mark = summarised.chain(live.iter().copied()).map(|part| (&part.mark, &part.value)).collect();
        let mut found = Vec::new();
        for (id, place, step) in self.candidates(session) {
            let thread = &self.threads[&id];
            let comparison = Comparison {
                trace,
                keys,
                calls,
                thread: &session.threads[&id],
                outline: &thread.outline,
                step,
                live: &live,
                by_mark: &by_mark,
                has_compacted: self.compactions > 0,
                has_just_compacted: self.compactions > thread.compactions,
            };
            if comparison.is_of_thread() {
                found.push((id, place, comparison.run()?));
            }
        }
        // Of equally good ones, the last is taken. So the list is reversed, and threads take turns as they were started.
        let best =
            found.into_iter().rev().max_by_key(|(_, _, it)| (it.evidence.0 > 0, it.divergence.is_none(), it.evidence));
        let Some((id, place, Finding { divergence, not_compared, .. })) = best else {
            return Ok(Err(self.one_too_many(trace)));
        };
        if let Some(divergence) = divergence {
            return Ok(Err(divergence));
        }
        let not_compared: Vec<_> = not_compared.into_iter().map(|(call, reason)| (call.id, reason)).collect();
        let step = self.advance(id, place);
        not_compared.into_iter().for_each(|(call, reason)| self.leave_out(session, &session.calls[&call], reason));
        Ok(Ok(step))
    }

    /// The steps that may come next, each with its thread and its place among that thread's.
    fn candidates<'a>(&'a self, session: &'a Session) -> impl Iterator<Item = (ThreadId, usize, &'a Step)> {
        let is_started = |id: &ThreadId| {
            let spawn = session.threads[id].spawned_by.and_then(|call| session.calls.get(&call));
            !matches!(spawn.map(|call| call.requester), Some(Requester::Model(by)) if !self.answered.contains(&by))
        };
        let next = self.threads.iter().filter(move |(id, _)| is_started(id)).flat_map(|(id, thread)| {
            let optional = thread.steps.iter().take_while(|step| !step.is_required).count();
            thread.steps.iter().take(optional + 1).enumerate().map(|(place, step)| (*id, place, step))
        });
        next.filter(|(_, _, step)| step.turn.0 < self.horizon)
    }

    /// Takes the step at `place`. One that was not recorded stays, since the agent may try it again.
    fn advance(&mut self, id: ThreadId, place: usize) -> Step {
        let thread = self.threads.get_mut(&id).expect("a candidate's thread is known");
        thread.compactions = self.compactions;
        thread.steps.drain(..place);
        let step = thread.steps[0].clone();
        match step.inference {
            Some(inference) => {
                thread.steps.pop_front();
                self.answered.insert(inference);
                if step.history.is_none() || self.compactions > 0 {
                    self.history_ends_at.get_or_insert(inference);
                }
            }
            None => thread.steps[0] = Step { is_required: false, new_items: 0..0, ..step.clone() },
        }
        step
    }

    /// Notes that the result of `call` was not compared. A sub-agent that it did not start is no longer awaited.
    fn leave_out(&mut self, session: &Session, call: &Call, reason: &str) {
        self.not_compared.push(format!("the result of {} ({}), since {reason}", call.call_id, call.name));
        let mut absent = HashSet::new();
        for thread in session.threads.values() {
            let has_spoken = || {
                let mut origins = thread.items.iter().map(|entry| entry.item.origin);
                origins.any(|origin| matches!(origin, Origin::Model(by) if self.answered.contains(&by)))
            };
            let is_absent = thread.spawned_by == Some(call.id) && !has_spoken();
            if is_absent || thread.parent.is_some_and(|parent| absent.contains(&parent)) {
                absent.insert(thread.id);
                self.threads.remove(&thread.id);
            }
        }
    }

    fn one_too_many(&self, trace: &Trace) -> Divergence {
        let turn = trace.session().root_turns().rfind(|turn| turn.id.0 < self.horizon);
        let event = turn.map(|turn| turn.life.end.unwrap_or(turn.id.0)).unwrap_or_default();
        let mismatch = Mismatch::new("next request", "no further one in this turn", "the agent sent one more");
        mismatch.in_trace(trace, event, turn.map(|turn| turn.id), Cause::Outcome)
    }
}
