//! Rules about the integrity of the stored session.

use std::collections::{HashMap, HashSet};

use rollbook_core::fault::Fault;
use rollbook_core::flaw::Difference;

use super::{Found, Judge, Rule, Severity};
use crate::event::Event;
use crate::{Error, FlawKind, Position};

pub(super) fn judge(judge: &mut Judge<'_>) {
    let trace = judge.trace;
    for rule in [Rule::RecordIsIntact, Rule::OrderIsKept, Rule::ParentExists] {
        judge.applied(rule, true);
    }
    for flaw in trace.flaws() {
        let (rule, severity, fault) = match flaw.kind {
            FlawKind::TornTail | FlawKind::Glued => (Rule::RecordIsIntact, Severity::Warning, Fault::DamagedLine),
            FlawKind::Disorder => (Rule::OrderIsKept, Severity::Error, Fault::Disorder),
            FlawKind::MissingParent => (Rule::ParentExists, Severity::Error, Fault::BrokenChain),
            _ => (Rule::RecordIsIntact, Severity::Error, Fault::DamagedLine),
        };
        judge.add(Found { severity, fault: Some(fault), ..Found::new(rule, flaw.at, flaw.message.clone()) });
    }
    match &trace.comparison {
        Some(comparison) if comparison.complete => judge.applied(Rule::SourcesAgree, true),
        _ => judge.cannot_tell(Rule::SourcesAgree),
    }
    for Difference { severity, place, message } in trace.comparison.iter().flat_map(|it| &it.differences) {
        let at = Position::Line { file: place.file, line: place.line };
        judge.found_at(Rule::SourcesAgree, *severity, at, message.clone());
    }
    let mut missing = HashSet::new();
    for (seq, what, id) in trace.session().dangling.iter().filter(|(.., id)| missing.insert(*id)) {
        judge.found(Rule::ParentExists, *seq, format!("it names {what} {id}, which is not in the session"));
    }
    // A base request that was lost with a damaged frame has been reported already.
    if trace.flaws().iter().all(|flaw| flaw.kind != FlawKind::Damage) {
        requests(judge);
    }
    payloads(judge);
}

/// Reads each blob once. A frame's checksum shows only that its bytes are as written; the hash shows that they are
/// right.
fn payloads(judge: &mut Judge<'_>) {
    let trace = judge.trace;
    let mut read = HashSet::new();
    for record in trace.records().iter().filter(|record| record.id.is_some()) {
        let mut event = record.event.clone();
        if let Event::Unknown { kind, .. } = &event {
            let message = format!("this build cannot decode its `{kind}` event, and leaves it out of every view");
            judge.found_at(Rule::RecordIsIntact, Severity::Warning, Position::Event(record.seq), message);
        }
        let unread = event
            .payloads_mut()
            .into_iter()
            .filter(|payload| payload.digest().is_some_and(|digest| read.insert((digest, payload.len()))));
        for error in unread.filter_map(|payload| trace.read(payload).err()) {
            let reason = if let Error::MissingContent { reason, .. } = error { reason } else { error.to_string() };
            judge.found(Rule::RecordIsIntact, record.seq, format!("its content cannot be read: {reason}"));
        }
    }
}

/// A request may copy only pieces that its base request has.
fn requests(judge: &mut Judge<'_>) {
    // The number of pieces in each request, or `None` if the request is broken.
    let mut counts = HashMap::new();
    for record in judge.trace.records() {
        let Event::InferenceStarted { request: Some(request), .. } = &record.event else { continue };
        let base_count = request.base.map_or(Some(Some(0)), |base| counts.get(&base.0).copied());
        let count = base_count.flatten().and_then(|base_count| request.count(base_count));
        let is_base_reported = base_count == Some(None);
        if count.is_none() && !is_base_reported {
            let message = "its request copies pieces that no earlier request has";
            judge.found(Rule::RecordIsIntact, record.seq, message.into());
        }
        counts.insert(record.seq, count);
    }
}
