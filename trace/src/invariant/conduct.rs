//! Rules about what the agent did: its turns, calls, approvals and children.

use rollbook_core::fault::Fault;
use rollbook_core::reduce::Sweep;

use super::{Found, Judge, Rule};
use crate::event::{Gap, Outcome, Verdict};
use crate::{Call, Position};

pub(super) fn check_swept(judge: &mut Judge<'_>, sweep: &Sweep) {
    turns(judge, sweep);
    calls(judge, sweep);
    approvals(judge, sweep);
}

/// This can wait for the end, since no sweep evicts a thread's latest turn.
pub(super) fn finish(judge: &mut Judge<'_>) {
    children(judge);
}

fn turns(judge: &mut Judge<'_>, sweep: &Sweep) {
    let session = judge.trace.session();
    for rule in [Rule::TurnEnds, Rule::TurnSucceeds] {
        if session.not_recorded.contains(&Gap::TurnEnds) {
            judge.cannot_tell(rule);
        } else {
            judge.applied(rule, session.turns.values().any(|turn| turn.life.end.is_some()));
        }
    }
    for turn in session.turns.values().filter(|turn| sweep.evicts(turn.id.0)) {
        match turn.outcome {
            Outcome::Unfinished => {
                judge.found_in(turn.id.0, Rule::TurnEnds, turn.id.0, format!("turn {} has no end", turn.number));
            }
            Outcome::Failed => {
                let cause = turn.error.as_ref().map(|error| format!(": {}: {}", error.kind.describe(), error.message));
                judge.found_in(
                    turn.id.0,
                    Rule::TurnSucceeds,
                    turn.life.end.unwrap_or(turn.id.0),
                    format!("turn {} failed{}", turn.number, cause.unwrap_or_default()),
                );
            }
            _ => {}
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

fn calls(judge: &mut Judge<'_>, sweep: &Sweep) {
    let calls = &judge.trace.session().calls;
    judge.applied(Rule::CallRunsOnce, !calls.is_empty());
    for call in calls.values().filter(|call| sweep.evicts(call.id.0)) {
        for seq in &call.repeats {
            let message = format!("{} ({}) was run or answered a second time", call.call_id, call.name);
            let found = Found::new(Rule::CallRunsOnce, Position::Event(*seq), message);
            judge.add(Found { object: call.id.0, ..found.of_item(call.thread, Fault::SecondResult) });
        }
    }
}

fn approvals(judge: &mut Judge<'_>, sweep: &Sweep) {
    let session = judge.trace.session();
    if session.not_recorded.contains(&Gap::Approvals) {
        return judge.cannot_tell(Rule::ApprovalPrecedesRun);
    }
    judge.applied(Rule::ApprovalPrecedesRun, !session.approvals.is_empty());
    for approval in session.approvals.values().filter(|approval| sweep.evicts(approval.call.0)) {
        let Some(call @ Call { start: Some((started, grant)), .. }) = session.calls.get(&approval.call) else {
            continue;
        };
        let problem = match approval.answer.filter(|_| approval.life.end < Some(*started)) {
            Some((Verdict::Approved, ..)) if approval.grant == *grant => continue,
            Some((Verdict::Approved, ..)) => "with other arguments than were approved",
            Some(_) => "although it was refused",
            // A question that a crash left open is asked again.
            None if call.approval != Some(approval.id) => continue,
            None => "before its approval was answered",
        };
        let message = format!("{} ({}) ran {problem}", call.call_id, call.name);
        judge.found_in(approval.id.0, Rule::ApprovalPrecedesRun, *started, message);
    }
}
