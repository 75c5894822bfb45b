//! Rules about progress: calls that keep failing, and compactions that free nothing.
//!
//! Calls and requests are seen once each, in any order. A short note of each is kept, and the notes are judged at the
//! end.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use rollbook_core::names::Names;
use rollbook_core::reduce::Sweep;

use super::context::ContextRules;
use super::polling::{Waiting, starts_job};
use super::{Judge, Rule};
use crate::event::{CallStatus, Owner, Trigger};
use crate::{Call, CallId, Context, InferenceId, Seq, Session, ThreadId, Trace, TurnId, estimate_tokens};

/// An agent is stuck if a call fails the same way this many times in a row.
const REPEATS: u32 = 3;
/// A compaction should leave less than this share of the tokens.
const MAX_KEPT_PERCENT: u64 = 90;

/// The start of a hash, which is enough to tell a session's calls apart.
type Key = [u8; 8];

fn key(heading: &str, content: &[u8]) -> Key {
    let mut key = Key::default();
    blake3::Hasher::new().update(heading.as_bytes()).update(&[0]).update(content).finalize_xof().fill(&mut key);
    key
}

#[derive(Default)]
pub(super) struct ProgressRules {
    /// Each thread's calls, with the key of what each asked for. Polls are left out, and so may be a call that neither
    /// rule needs.
    made: BTreeMap<ThreadId, Vec<(CallId, Key)>>,
    /// The calls that only slept.
    pauses: BTreeSet<(ThreadId, CallId)>,
    /// The probes that failed, each with its turn.
    failed_probes: BTreeMap<CallId, Option<TurnId>>,
    /// For each turn, the calls that left a job running, each with the call that saw it exit.
    jobs: BTreeMap<Option<TurnId>, Vec<(CallId, Option<CallId>)>>,
    /// The calls that failed, each with the key of its failure and the number of its tool in `failed_tools`.
    failed: Vec<(CallId, Key, u32)>,
    failed_tools: Names,
    /// The starts and ends of compactions divide a thread into stretches. These are the first and the last measured
    /// request of each stretch.
    measured: BTreeMap<(ThreadId, Seq), [Measured; 2]>,
}

/// A step of a turn whose usage is known.
#[derive(Clone)]
struct Measured {
    id: InferenceId,
    context: Context,
    tokens: u64,
}

impl ProgressRules {
    pub(super) fn note_swept(&mut self, judge: &mut Judge<'_>, sweep: &Sweep) {
        let trace = judge.trace;
        let session = judge.trace.session();
        judge.applied(Rule::AgentMakesProgress, !session.calls.is_empty());
        let last_compaction = session.compactions.keys().next_back().map(|id| id.0);
        for call in session.calls.values().filter(|call| sweep.evicts(call.id.0)) {
            let has_failed = matches!(call.status, CallStatus::Failed | CallStatus::Invalid | CallStatus::Denied);
            if has_failed {
                self.failed.push((call.id, failure(trace, call), self.failed_tools.add(&call.name).0));
            }
            // Telling calls apart means reading their arguments, so that is skipped where no finding can result.
            let may_matter = self.failed_tools.number(&call.name).is_some() || Some(call.id.0) < last_compaction;
            if may_matter || !sweep.is_last() {
                let asked = asked_by(trace, call);
                self.note_call(trace, call, &asked, has_failed);
                if !sweep.is_last() {
                    self.note_job(trace, call, &asked);
                }
            }
        }
        if sweep.is_last() && !self.failed_probes.is_empty() {
            for call in session.calls.values().filter(|call| sweep.evicts(call.id.0)) {
                self.note_job(trace, call, &asked_by(trace, call));
            }
        }
        self.measure(session, sweep);
    }

    fn note_job(&mut self, trace: &Trace, call: &Call, asked: &str) {
        if starts_job(trace, call, asked) {
            self.jobs.entry(call.turn).or_default().push((call.id, call.exit_seen_by));
        }
    }

    fn note_call(&mut self, trace: &Trace, call: &Call, asked: &str, has_failed: bool) {
        match Waiting::of(trace, call, asked) {
            Waiting::Poll => {}
            Waiting::Pause => self.pauses.extend([(call.thread, call.id)]),
            waiting @ (Waiting::Probe | Waiting::No) => {
                self.failed_probes.extend((waiting == Waiting::Probe && has_failed).then_some((call.id, call.turn)));
                self.made.entry(call.thread).or_default().push((call.id, key(&call.name, asked.as_bytes())));
            }
        }
    }

    /// Whether `call` is a probe that failed while a job of its turn was running.
    fn probes_a_job(&self, call: CallId) -> bool {
        let jobs = self.failed_probes.get(&call).and_then(|turn| self.jobs.get(turn));
        jobs.into_iter().flatten().any(|(start, exit)| *start < call && exit.is_none_or(|exit| call < exit))
    }

    fn measure(&mut self, session: &Session, sweep: &Sweep) {
        let mut edges: Vec<_> = session.compactions.values().flat_map(|it| [Some(it.id.0), it.life.end]).collect();
        edges.sort_unstable();
        for inference in session.inferences.values().filter(|inference| sweep.evicts(inference.id.0)) {
            let (Some(usage), Owner::Turn(_)) = (inference.usage, inference.owner) else { continue };
            let edge = edges[..edges.partition_point(|edge| *edge < Some(inference.id.0))].last().copied().flatten();
            let this = Measured { id: inference.id, context: inference.context.clone(), tokens: usage.input };
            let stretch = self.measured.entry((inference.thread, edge.unwrap_or_default()));
            match stretch.or_insert_with(|| [this.clone(), this.clone()]) {
                [first, _] if this.id < first.id => *first = this,
                [_, last] if this.id > last.id => *last = this,
                _ => {}
            }
        }
    }

    pub(super) fn finish(mut self, judge: &mut Judge<'_>, contexts: &ContextRules) {
        self.made.values_mut().for_each(|calls| calls.sort_unstable());
        self.failed.sort_unstable();
        self.made.iter().for_each(|(thread, calls)| self.streaks(judge, *thread, calls));
        self.compactions(judge, contexts);
    }

    fn streaks(&self, judge: &mut Judge<'_>, thread: ThreadId, calls: &[(CallId, Key)]) {
        // For each call whose latest attempt failed: the key of the failure, and how many times in a row.
        let mut failing: HashMap<&Key, (&Key, u32)> = HashMap::new();
        let mut pauses = self.pauses.range((thread, CallId(Seq(0)))..=(thread, CallId(Seq(u64::MAX)))).peekable();
        for (id, asked) in calls.iter().filter(|(id, _)| !self.probes_a_job(*id)) {
            // An agent that sleeps between two tries is waiting for something to change.
            while pauses.next_if(|(_, pause)| pause < id).is_some() {
                failing = HashMap::new();
            }
            let Ok(at) = self.failed.binary_search_by_key(id, |(id, ..)| *id) else {
                failing.remove(asked);
                continue;
            };
            let (_, how, tool) = &self.failed[at];
            let streak = failing.entry(asked).or_insert((how, 0));
            *streak = (how, if streak.0 == how { streak.1 + 1 } else { 1 });
            if streak.1 == REPEATS {
                let tool = self.failed_tools.name(*tool);
                let message = format!("the same {tool} call failed the same way {REPEATS} times running");
                judge.found_in(id.0, Rule::AgentMakesProgress, id.0, message);
            }
        }
    }

    fn compactions(&self, judge: &mut Judge<'_>, contexts: &ContextRules) {
        let succeeded = || judge.trace.session().compactions.values().filter(|compaction| compaction.succeeded());
        let automatic: Vec<_> = succeeded().filter(|compaction| compaction.trigger != Trigger::Manual).collect();
        judge.applied(Rule::CompactionMakesProgress, succeeded().next().is_some());
        // For each thread: its previous compaction, and the calls that came before that compaction.
        let mut previous: HashMap<ThreadId, (Seq, Vec<&Key>)> = HashMap::new();
        for compaction in automatic {
            let thread = compaction.thread;
            let start = compaction.id.0;
            let end = compaction.life.end.unwrap_or(start);
            // The last request lacks the results that came after it, which may be what filled the window.
            let before = self.measured.range((thread, Seq(0))..(thread, start)).next_back().map(|(_, [_, last])| {
                let added = compaction.before.added_since(&last.context).unwrap_or_default();
                last.tokens.saturating_add(estimate_tokens(contexts.bytes(thread, added)))
            });
            let later = (Bound::Included((thread, end)), Bound::Included((thread, Seq(u64::MAX))));
            let after = self.measured.range(later).next().map(|(_, [first, _])| first.tokens);
            let (since, earlier) = previous.remove(&thread).unwrap_or_default();
            let made = self.made_between(thread, since, start);
            let frees_little =
                |(before, after): &(u64, u64)| after.saturating_mul(100) >= before.saturating_mul(MAX_KEPT_PERCENT);
            if !made.is_empty() && made == earlier {
                let message = "the agent made the same calls as before the last compaction, and compacted again";
                judge.found(Rule::CompactionMakesProgress, end, message.into());
            } else if let Some((before, after)) = before.zip(after).filter(frees_little) {
                let message = format!("the context had about {before} tokens before it, and {after} after it");
                judge.found(Rule::CompactionMakesProgress, end, message);
            }
            previous.insert(thread, (start, made));
        }
    }

    /// What `thread` asked for between two events, as a sorted set.
    fn made_between(&self, thread: ThreadId, from: Seq, to: Seq) -> Vec<&Key> {
        let calls = self.made.get(&thread).map(Vec::as_slice).unwrap_or_default();
        let [from, to] = [from, to].map(|seq| calls.partition_point(|(id, _)| id.0 < seq));
        let mut made: Vec<_> = calls[from..to].iter().map(|(_, asked)| asked).collect();
        made.sort_unstable();
        made.dedup();
        made
    }
}

/// The command of `call`, or else its arguments. With the tool, that is what makes two calls the same.
fn asked_by(trace: &Trace, call: &Call) -> String {
    trace.text(call.command.as_ref().unwrap_or(&call.input))
}

/// What makes two failures the same: the exit code and the output.
fn failure(trace: &Trace, call: &Call) -> Key {
    // A long-running command's last output is in the result of the call that saw it exit.
    let result = call.exit_seen_by.and_then(|poll| trace.session().calls.get(&poll)).unwrap_or(call).result.as_ref();
    let read = result.and_then(|result| Some((result.exit_code, trace.read(&result.output).ok()?)));
    read.map(|(code, output)| key(&format!("{code:?}"), &output)).unwrap_or_default()
}
