//! Rules about what the agent did: its turns, calls, approvals, children and compactions.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Judge, Rule};
use crate::event::{CallStatus, Gap, Outcome, Owner, Trigger, Verdict};
use crate::{Call, CallId, Digest, Inference, InferenceId, Seq, ThreadId, estimate_tokens};

/// A call that fails the same way this many times running is stuck.
const REPEATS: u32 = 3;
/// A compaction should leave less than this share of the tokens.
const LEFT_PERCENT: u64 = 90;

pub(super) fn judge(judge: &mut Judge<'_>) {
    turns(judge);
    children(judge);
    calls(judge);
    approvals(judge);
    compactions(judge);
}

fn turns(judge: &mut Judge<'_>) {
    let session = judge.trace.session();
    for rule in [Rule::TurnEnds, Rule::TurnSucceeds] {
        if session.not_recorded.contains(&Gap::TurnEnds) {
            judge.cannot_tell(rule);
        } else {
            judge.applied(rule, session.turns.values().any(|turn| turn.life.end.is_some()));
        }
    }
    for turn in session.turns.values() {
        match turn.outcome {
            Outcome::Unfinished => judge.found(Rule::TurnEnds, turn.id.0, format!("turn {} has no end", turn.number)),
            Outcome::Failed => {
                let cause = turn.error.as_ref().map(|error| format!(": {}: {}", error.kind.describe(), error.message));
                judge.found(
                    Rule::TurnSucceeds,
                    turn.life.end.unwrap_or(turn.id.0),
                    format!("turn {} failed{}", turn.number, cause.unwrap_or_default()),
                );
            }
            Outcome::Completed | Outcome::Interrupted | Outcome::Unknown => {}
        }
    }
}

fn children(judge: &mut Judge<'_>) {
    let session = judge.trace.session();
    let children: Vec<_> = session.threads.values().filter(|thread| thread.parent.is_some()).collect();
    if session.not_recorded.contains(&Gap::TurnEnds) && !children.is_empty() {
        return judge.cannot_tell(Rule::ChildHasOutcome);
    }
    if session.not_recorded.contains(&Gap::SubAgents) {
        judge.cannot_tell(Rule::ChildHasOutcome);
    } else {
        judge.applied(Rule::ChildHasOutcome, !children.is_empty());
    }
    for child in children {
        let ended = child.turn.and_then(|turn| session.turns.get(&turn)).is_some_and(|turn| turn.life.end.is_some());
        if !ended && child.closed.is_none() {
            let name = child.name.as_ref().map_or_else(|| "a sub-agent".into(), |name| format!("sub-agent {name}"));
            let spawn = child.spawned_by.map_or(child.id.0, |call| call.0);
            judge.found(Rule::ChildHasOutcome, spawn, format!("{name} neither finished nor was closed"));
        }
    }
}

fn calls(judge: &mut Judge<'_>) {
    let trace = judge.trace;
    let calls = &trace.session().calls;
    judge.applied(Rule::CallRunsOnce, !calls.is_empty());
    judge.applied(Rule::AgentMakesProgress, !calls.is_empty());
    // For each call that failed the last time it was made: how, and how many times running.
    let mut failing: HashMap<(ThreadId, Digest), (_, u32)> = HashMap::new();
    // Telling calls apart means reading their arguments, which is spared for a tool that has never failed.
    let mut failed_tools = HashSet::new();
    for call in calls.values() {
        for seq in &call.repeats {
            judge.found(
                Rule::CallRunsOnce,
                *seq,
                format!("{} ({}) was run or answered a second time", call.call_id, call.name),
            );
        }
        if !matches!(call.status, CallStatus::Failed | CallStatus::Invalid | CallStatus::Denied) {
            if !failing.is_empty() && failed_tools.contains(&call.name) {
                failing.remove(&(call.thread, identity(judge, call)));
            }
            continue;
        }
        failed_tools.insert(&call.name);
        // What a long command failed with was printed to the call that saw it exit.
        let how = (call.exit_seen_by.and_then(|poll| calls.get(&poll)).unwrap_or(call))
            .result
            .as_ref()
            .and_then(|result| Some((result.exit_code, Digest::of(&trace.read(&result.output).ok()?))));
        let streak = failing.entry((call.thread, identity(judge, call))).or_insert((how, 0));
        *streak = (how, if streak.0 == how { streak.1 + 1 } else { 1 });
        if streak.1 == REPEATS {
            judge.found(
                Rule::AgentMakesProgress,
                call.id.0,
                format!("the same {} call failed the same way {REPEATS} times running", call.name),
            );
        }
    }
}

/// What makes two calls the same: the tool, and the command or else the arguments.
fn identity(judge: &Judge<'_>, call: &Call) -> Digest {
    let input = judge.trace.read(call.command.as_ref().unwrap_or(&call.input)).unwrap_or_default();
    Digest::of(&[call.name.as_bytes(), &[0], &input].concat())
}

fn approvals(judge: &mut Judge<'_>) {
    let session = judge.trace.session();
    if session.not_recorded.contains(&Gap::Approvals) {
        return judge.cannot_tell(Rule::ApprovalPrecedesRun);
    }
    judge.applied(Rule::ApprovalPrecedesRun, !session.approvals.is_empty());
    for approval in session.approvals.values() {
        let Some(call @ Call { start: Some((started, grant)), .. }) = session.calls.get(&approval.call) else {
            continue;
        };
        let problem = match approval.answer.filter(|_| approval.life.end < Some(*started)) {
            Some((Verdict::Approved, ..)) if approval.grant == *grant => continue,
            Some((Verdict::Approved, ..)) => "with other arguments than were approved",
            Some((Verdict::Denied | Verdict::Aborted, ..)) => "although it was refused",
            // A question that a crash left open is asked again.
            None if call.approval != Some(approval.id) => continue,
            None => "before its approval was answered",
        };
        judge.found(Rule::ApprovalPrecedesRun, *started, format!("{} ({}) ran {problem}", call.call_id, call.name));
    }
}

fn compactions(judge: &mut Judge<'_>) {
    let session = judge.trace.session();
    judge.applied(Rule::CompactionMakesProgress, session.compactions.values().any(|compaction| compaction.succeeded()));
    // For each thread: its last compaction, and the calls that led up to that.
    let mut previous: HashMap<ThreadId, (Seq, BTreeSet<Digest>)> = HashMap::new();
    for compaction in session.compactions.values().filter(|it| it.succeeded() && it.trigger != Trigger::Manual) {
        let (start, end) = (compaction.id.0, compaction.life.end.unwrap_or(compaction.id.0));
        let size = |(_, inference): (_, &Inference)| {
            inference
                .usage
                .filter(|_| inference.thread == compaction.thread && matches!(inference.owner, Owner::Turn(_)))
                .map(|usage| usage.input)
        };
        // The last request lacks the results that came after it, which may be what filled the window.
        let before = session.inferences.range(..InferenceId(start)).rev().find_map(|last| {
            let added = compaction.before.added_since(&last.1.context).unwrap_or_default();
            let items = session.threads.get(&compaction.thread)?.items.get(added)?;
            Some(size(last)?.saturating_add(estimate_tokens(items.iter().map(|entry| entry.item.json.len()).sum())))
        });
        let after = session.inferences.range(InferenceId(end)..).find_map(size);
        let (since, earlier) = previous.remove(&compaction.thread).unwrap_or_default();
        let made = session
            .calls
            .range(CallId(since)..CallId(start))
            .map(|(_, call)| call)
            .filter(|call| call.thread == compaction.thread);
        let made: BTreeSet<_> = made.map(|call| identity(judge, call)).collect();
        if !made.is_empty() && made == earlier {
            judge.found(
                Rule::CompactionMakesProgress,
                end,
                "the agent made the same calls as before the last compaction, and compacted again".into(),
            );
        } else if let Some((before, after)) =
            before.zip(after).filter(|(before, after)| after.saturating_mul(100) >= before.saturating_mul(LEFT_PERCENT))
        {
            judge.found(
                Rule::CompactionMakesProgress,
                end,
                format!("the context had about {before} tokens before it, and {after} after it"),
            );
        }
        previous.insert(compaction.thread, (start, made));
    }
}
