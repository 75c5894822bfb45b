//! What must hold of any session that could be read, however senseless: every view of it can be made, and they agree.

use std::collections::BTreeSet;

use rollbook_trace::{Breakdown, By, OwnerGraph, Report, Severity, Stats, Trace, check};

use super::assert_json;

pub(super) fn examine(trace: &Trace) -> Report {
    let records = trace.records();
    let session = trace.session();
    assert!(records.is_sorted_by(|earlier, later| earlier.seq < later.seq));

    let report = check(trace);
    assert_eq!(report.ok, report.findings.iter().all(|finding| finding.severity != Severity::Error));
    assert!(trace.flaws().is_empty() || !report.findings.is_empty(), "no finding for {:?}", trace.flaws());

    let stats = Stats::of(session);
    for by in [By::Session, By::Model, By::Version, By::Tool] {
        let mut breakdown = Breakdown::new(by);
        breakdown.add(session);
        let calls: u64 = breakdown.rows().iter().map(|row| row.tool_calls).sum();
        assert_eq!(calls, stats.tools.values().sum::<u64>(), "by {by}");
    }

    let graph = OwnerGraph::of(session).with_snapshots(trace);
    for node in graph.nodes() {
        assert!(!graph.owners(node).contains(&node), "{node:?} owns itself");
    }

    for inference in session.inferences.values() {
        assert_eq!(session.seen_by(inference).count(), inference.context.len());
        let places: BTreeSet<_> = inference.context.positions().collect();
        assert!(places.last() < Some(&session.threads[&inference.thread].items.len()));
    }
    if let Some(last) = session.inferences.values().next_back() {
        let is_read = trace.sent(last).is_ok() && trace.request_body(last.id).is_ok();
        assert!(is_read || !report.ok, "a request cannot be read, and no rule says so");
    }

    let query = trace.query();
    for call in query.calls() {
        let _ = (call.command(), call.input(), call.output(), call.ran(), call.files(), call.inference());
    }
    for turn in query.turns() {
        let _ = (turn.prompt(), turn.answer(), turn.usage());
    }

    let _ = (trace.file_changes(), trace.file_versions());
    if let Some(Ok(tree)) = records.last().map(|last| trace.files_at(last.seq)) {
        for entry in tree.entries() {
            assert!(entry.path.components().all(|part| matches!(part, std::path::Component::Normal(_))));
            if let Ok(Some(content)) = tree.read(&entry.path) {
                assert_eq!(content.len() as u64, entry.size);
            }
        }
    }

    let mut rows = Vec::new();
    let mut trajectory = Vec::new();
    match trace.export_jsonl(&mut rows) {
        Ok(()) => rows.split_inclusive(|byte| *byte == b'\n').for_each(assert_json),
        Err(error) => assert!(!report.ok, "the check passed, and yet: {error}"),
    }
    if trace.export_atif(&mut trajectory).is_ok() {
        assert_json(&trajectory);
    }
    report
}
