//! What must be true of a log, whatever happened to its process.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use rollbook_trace::event::{Access, CallStatus, Event, HookPoint, HookVerdict, Origin, Outcome, Owner, Requester};
use rollbook_trace::{Rule, Severity, Trace, check, workspace};

use super::ledger::Ledger;
use super::setups::Kind;

/// A promise that every history must keep.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Oracle {
    /// After any crash the log opens without damage, and the session goes on or forks.
    Resumes,
    /// Every event that was shown as final is still there.
    Kept,
    /// No effect starts before its event is durable, and a failed write stops the run.
    Durable,
    /// No command or hook starts twice.
    Once,
    /// A command runs in its own sandbox and its result says what became of it, whatever happens to a helper.
    Truthful,
    /// The log replays exactly.
    Replays,
    /// No rule of `check` finds an error, and no request breaks the prompt cache without a reason.
    Checks,
    /// No request is one that a provider refuses.
    Sendable,
    /// The run does not hang, go on for ever or panic.
    Ends,
    /// A process that exits in good order leaves no call or sub-agent open.
    Settles,
    /// No turn completes before the model has been given all that the user has said.
    Heard,
    /// A snapshot gives the files back as they were.
    Files,
    /// A turn's request has the memory as it was when its process started.
    Recalled,
    /// A phase of the memory does nothing but ask the model and patch its draft.
    Confined,
}

/// An error is the oracle that failed, and how.
pub(super) type Judged<T = ()> = Result<T, (Oracle, String)>;

/// It replays, no rule finds an error, and no request breaks the prompt cache without a reason.
///
/// # Errors
/// What does not hold.
pub fn sound(trace: &Trace) -> Result<(), String> {
    replays(trace).and_then(|()| checks(trace)).map_err(|(_, detail)| detail)
}

/// All that holds of a log however its last process ended.
pub(super) fn judge(trace: &Trace, ledger: &Ledger, kind: Kind, rng: &mut Rng) -> Judged {
    replays(trace)?;
    checks(trace)?;
    once(trace)?;
    heard(trace, ledger)?;
    files(trace, ledger, rng)?;
    recalled(trace, ledger)?;
    confined(trace, kind)
}

fn replays(trace: &Trace) -> Judged {
    match rollbook_replay::replay(trace, &Default::default()) {
        Ok(replayed) if replayed.ok => Ok(()),
        other => Err((Oracle::Replays, format!("it does not replay: {other:#?}"))),
    }
}

pub(super) fn checks(trace: &Trace) -> Judged {
    let report = check(trace);
    let found = report.findings.iter().find(|it| it.severity == Severity::Error || it.rule == Rule::PrefixIsStable);
    found.map_or(Ok(()), |finding| Err((Oracle::Checks, format!("it fails a check: {finding:#?}"))))
}

pub(super) fn kept(trace: Option<&Trace>, ledger: &Ledger) -> Judged {
    let lost = ledger
        .acknowledged
        .iter()
        .find(|(seq, id)| trace.and_then(|trace| trace.record(*seq)).is_none_or(|record| record.id != *id));
    lost.map_or(Ok(()), |(seq, _)| Err((Oracle::Kept, format!("event {seq} was acknowledged, and is lost"))))
}

/// The world sees a call that starts twice. It cannot see one that is requested a second time, under a new number.
fn once(trace: &Trace) -> Judged {
    let mut requested = BTreeSet::new();
    let again = trace.session().calls.values().find(|call| {
        let by = match call.requester {
            Requester::Model(inference) => inference.0,
            Requester::CodeCell(cell) => cell.0,
            other => unreachable!("the simulation has no {other:?}"),
        };
        !requested.insert((by, &call.call_id))
    });
    again.map_or(Ok(()), |call| Err((Oracle::Once, format!("call {} repeats {}", call.id.0, call.call_id))))
}

fn heard(trace: &Trace, ledger: &Ledger) -> Judged {
    let session = trace.session();
    let completed = session.root_turns().rfind(|turn| turn.outcome == Outcome::Completed);
    let (Some(root), Some(end)) = (session.root(), completed.and_then(|turn| turn.life.end)) else { return Ok(()) };
    let told = root.items.iter().filter(|entry| entry.item.origin == Origin::User && entry.seq < end);
    let told: BTreeSet<_> = told.map(|entry| trace.content(&entry.item.json).text).collect();
    let unheard: Vec<_> = ledger.said.iter().filter(|(seq, text)| *seq < end && !told.contains(text)).collect();
    let verdicts = session.hooks.values().filter(|hook| hook.point == HookPoint::UserPromptSubmit);
    let verdicts = verdicts.filter_map(|hook| Some(hook.result.as_ref()?.verdict));
    if unheard.len() > verdicts.filter(|it| matches!(it, HookVerdict::Blocked | HookVerdict::Failed)).count() {
        return Err((Oracle::Heard, format!("a turn completes at event {end}, and the model never got {unheard:?}")));
    }
    Ok(())
}

/// Each snapshot builds on those before it, so the last one and any other stand for all.
fn files(trace: &Trace, ledger: &Ledger, rng: &mut Rng) -> Judged {
    for (seq, files) in ledger.snapshots.last_key_value().into_iter().chain(rng.choice(&ledger.snapshots)) {
        let tree = trace.files_at(*seq).map_err(|error| (Oracle::Files, format!("at event {seq}, {error}")))?;
        let is_kept = |(name, content): (&&str, &&str)| {
            tree.read(name.as_ref()).is_ok_and(|kept| kept.is_some_and(|kept| kept == content.as_bytes()))
        };
        if tree.entries().filter(|entry| entry.kind != workspace::Kind::Folder).count() != files.len()
            || !files.iter().all(is_kept)
        {
            let kept = Vec::from_iter(tree.entries());
            return Err((Oracle::Files, format!("at event {seq} the files were {files:?}, and the log has {kept:?}")));
        }
    }
    Ok(())
}

fn recalled(trace: &Trace, ledger: &Ledger) -> Judged {
    let session = trace.session();
    let preamble = session.root().into_iter().flat_map(|root| &root.items);
    let memories: BTreeMap<_, _> = preamble
        .filter(|entry| entry.item.origin == Origin::Environment)
        .map(|entry| (entry.seq, trace.content(&entry.item.json).text))
        .filter(|(_, text)| text.starts_with("<memory>"))
        .collect();
    for (id, remembered) in &ledger.remembered {
        let inference = session.inferences.get(id).filter(|inference| matches!(inference.owner, Owner::Turn(_)));
        let Some(inference) = inference else { continue };
        let given = session.seen_by(inference).filter_map(|entry| memories.get(&entry.seq)).last();
        let holds = match (remembered, given) {
            (Some(fact), given) => given.is_some_and(|text| text.contains(fact)),
            (None, given) => given.is_none_or(|text| text.contains("None any more")),
        };
        if !holds {
            let detail = format!("the memory held {remembered:?}, and the request at event {} has {given:?}", id.0);
            return Err((Oracle::Recalled, detail));
        }
    }
    Ok(())
}

fn confined(trace: &Trace, kind: Kind) -> Judged {
    if kind == Kind::Ordinary {
        return Ok(());
    }
    let patches_draft = |call: &rollbook_trace::Call| {
        (kind, call.name.as_str(), call.access) == (Kind::Consolidation, "apply_patch", Some(Access::Sandboxed))
            && !trace.text(&call.input).contains("outside")
    };
    let escape = trace.records().iter().find(|record| match &record.event {
        Event::CallStarted { call, .. } => !trace.session().calls.get(call).is_some_and(patches_draft),
        Event::HookStarted { .. } | Event::ApprovalRequested { .. } | Event::SnapshotTaken { .. } => true,
        _ => false,
    });
    escape.map_or(Ok(()), |record| Err((Oracle::Confined, format!("{} has {record:?}", kind.name()))))
}

pub(super) fn settled(trace: &Trace) -> Judged {
    let open = |detail: String| Err((Oracle::Settles, detail));
    if let Some(call) = trace.session().calls.values().find(|call| call.status == CallStatus::Unfinished) {
        return open(format!("call {} is never closed", call.id.0));
    }
    for child in trace.session().threads.values().filter(|thread| thread.parent.is_some() && thread.closed.is_none()) {
        let Some(ended) = child.turn.and_then(|turn| trace.session().turns[&turn].life.end) else {
            return open(format!("thread {} is neither closed nor at an end", child.id.0));
        };
        let mut later = trace.records().iter().filter(|record| record.seq > ended).map(|record| &record.event);
        // After a crash, a result waits for the next turn.
        let is_due = trace.session().root_turns().any(|turn| turn.life.end > Some(ended));
        if is_due && !later.any(|event| matches!(event, Event::ResultDelivered { thread, .. } if *thread == child.id)) {
            return open(format!("the result of thread {} is never delivered", child.id.0));
        }
    }
    match trace.records().last() {
        Some(last) if matches!(last.event, Event::SessionStopped { .. }) => Ok(()),
        last => open(format!("the log ends with {last:?}")),
    }
}
