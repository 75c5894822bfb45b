//! What a log shows its history to have reached. A simulation that never gets somewhere proves nothing about it.

use std::collections::BTreeSet;

use rollbook_trace::Trace;
use rollbook_trace::event::{CallStatus, Event, Origin, Requester};

pub(super) fn in_log(trace: &Trace) -> BTreeSet<String> {
    let session = trace.session();
    // Two words each, so that only what is new is formatted.
    let mut words: BTreeSet<(&str, &str)> = BTreeSet::new();
    let mut forks = 0;
    for record in trace.records() {
        words.insert(("event", record.event.kind()));
        words.extend(match &record.event {
            Event::InferenceStarted { request: Some(request), .. } => request.wire.map(|wire| ("wire", wire.path())),
            Event::SnapshotTaken { snapshot, .. } => {
                Some(("snapshot", if snapshot.whole { "whole" } else { "of changes" }))
            }
            Event::ItemAdded { item, .. } if item.origin == Origin::Environment => {
                let text = trace.content(&item.json).text;
                let how = if text.contains("None any more") { "withdrawn" } else { "given" };
                text.starts_with("<memory>").then_some(("memory", how))
            }
            Event::ItemAdded { item, .. } if item.origin == Origin::Notice => trace
                .content(&item.json)
                .text
                .starts_with("<output_schema>")
                .then_some(("answer", "outside its schema")),
            Event::Forked { .. } => {
                forks += 1;
                (forks > 1).then_some(("fork", "of a fork"))
            }
            _ => None,
        });
    }
    for inference in session.inferences.values() {
        words.insert(("request", inference.status.as_str()));
        words.extend(inference.error.as_ref().map(|error| ("provider", error.kind.as_str())));
    }
    for call in session.calls.values() {
        let is_nested = matches!(call.requester, Requester::CodeCell(_));
        words.insert((if is_nested { "nested call" } else { "call" }, call.status.as_str()));
        words.extend((call.status == CallStatus::Succeeded).then_some(("tool", call.name.as_str())));
    }
    for hook in session.hooks.values() {
        let verdict = hook.result.as_ref().map_or("lost", |result| result.verdict.as_str());
        words.extend([("hook", hook.point.as_str()), ("hook", verdict)]);
    }
    for approval in session.approvals.values() {
        let Some((verdict, by, scope)) = approval.answer else { continue };
        words.extend([("approval", verdict.as_str()), ("approval by", by.as_str()), ("approval for", scope.as_str())]);
    }
    let root = session.root().map(|root| root.id);
    for turn in session.turns.values() {
        words.insert((if Some(turn.thread) == root { "turn" } else { "child turn" }, turn.outcome.as_str()));
    }
    if session.threads.values().any(|thread| thread.parent.is_some() && thread.parent != root) {
        words.insert(("child", "of a child"));
    }
    for compaction in session.compactions.values() {
        let unsuccessful = if compaction.life.end.is_some() { "failed" } else { "lost" };
        words.insert(("compaction", if compaction.succeeded() { compaction.trigger.as_str() } else { unsuccessful }));
    }
    words.into_iter().map(|(what, how)| format!("{what} {how}")).collect()
}
