//! A recording made by an earlier build.

use rollbook_trace::{Stats, Trace};

#[test]
fn the_frozen_bundle_opens_checks_and_replays() {
    let trace = Trace::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/tour.rollbook")).unwrap();
    assert_eq!(
        trace.records().last().unwrap().id.unwrap().to_string(),
        "9982a3d94bcf42a52a81350c53b1885389efe8ce4a08483a18b6f9314662d1d7"
    );
    rollbook_tests::simulation::sound(&trace).unwrap();
    let stats = Stats::of(trace.session());
    assert_eq!(
        (stats.code_cells, stats.compactions, stats.approvals.len(), trace.session().inferences.len()),
        (1, 1, 1, 7)
    );
}
