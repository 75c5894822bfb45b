//! What must be true of a log, whatever happened to its process.

use rollbook_trace::event::{CallStatus, Event};
use rollbook_trace::{Digest, Rule, Seq, Severity, Trace, check};

/// It replays, no rule finds an error, and no request breaks the prompt cache without a reason.
///
/// # Errors
/// What does not hold.
pub fn sound(trace: &Trace) -> Result<(), String> {
    let replayed = rollbook_replay::replay(trace, &Default::default()).map_err(|error| error.to_string())?;
    if !replayed.ok {
        return Err(format!("it does not replay: {replayed:#?}"));
    }
    let report = check(trace);
    let found = report
        .findings
        .iter()
        .find(|finding| finding.severity == Severity::Error || finding.rule == Rule::PrefixIsStable);
    found.map_or(Ok(()), |finding| Err(format!("it fails a check: {finding:#?}")))
}

/// Every event that was shown as final is still there.
pub(super) fn kept(trace: Option<&Trace>, acknowledged: &[(Seq, Option<Digest>)]) -> Result<(), String> {
    let lost = acknowledged
        .iter()
        .find(|(seq, id)| trace.and_then(|trace| trace.record(*seq)).is_none_or(|record| record.id != *id));
    lost.map_or(Ok(()), |(seq, _)| Err(format!("event {seq} was acknowledged, and is lost")))
}

/// A process that ended in good order left nothing open.
pub(super) fn settled(trace: &Trace) -> Result<(), String> {
    if let Some(call) = trace.session().calls.values().find(|call| call.status == CallStatus::Unfinished) {
        return Err(format!("call {} is never closed", call.id.0));
    }
    for child in trace.session().threads.values().filter(|thread| thread.parent.is_some() && thread.closed.is_none()) {
        let ended = child.turn.and_then(|turn| trace.session().turns[&turn].life.end);
        let ended = ended.ok_or_else(|| format!("thread {} is neither closed nor at an end", child.id.0))?;
        let later = || trace.records().iter().filter(|record| record.seq > ended).map(|record| &record.event);
        if !later().any(|event| matches!(event, Event::ResultDelivered { thread, .. } if *thread == child.id)) {
            return Err(format!("the result of thread {} is never delivered", child.id.0));
        }
    }
    match trace.records().last() {
        Some(last) if last.event == (Event::SessionStopped {}) => Ok(()),
        last => Err(format!("the log ends with {last:?}")),
    }
}
