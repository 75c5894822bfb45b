//! The size that a page will have, estimated before any of the work on it.
//!
//! Long texts are cut to fit a budget, so what makes a page too large is the number of its entries.

use rollbook_trace::Trace;

use super::texts::MIN_CUT_BYTES;

/// What one of each usually takes: its entry, and the part of its record that cannot be cut.
const EVENT_BYTES: u64 = 330;
const SOURCE_LINE_BYTES: u64 = 100;
const OBJECT_BYTES: u64 = 320;
const REQUEST_BYTES: u64 = 280;
const ITEM_BYTES: u64 = 250;

/// About how many bytes the page of `trace` has if its texts are cut as short as they can be. It reads no content.
pub(super) fn estimate(trace: &Trace) -> u64 {
    let session = trace.session();
    let events = trace.records().iter().map(|record| EVENT_BYTES + record.place.map_or(0, |_| SOURCE_LINE_BYTES));
    let items = session.threads.values().flat_map(|thread| &thread.items);
    let items = items.map(|entry| ITEM_BYTES + entry.item.json.len().min(MIN_CUT_BYTES as u64));
    let objects = (session.turns.len() + session.inferences.len() + session.calls.len()) as u64;
    events.chain(items).sum::<u64>() + objects * OBJECT_BYTES + session.inferences.len() as u64 * REQUEST_BYTES
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use super::*;
    use crate::page::{Error, MAX_DATA_BYTES, Page, PageSession};

    #[test]
    fn the_estimate_is_near_the_real_size_and_too_many_events_are_refused_by_it() {
        let trace = Trace::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/import.rollbook")).unwrap();
        let session = PageSession { trace: Cow::Borrowed(&trace), diffs: Vec::new() };
        let real = Page::of(&[session], None, None, &rollbook_trace::Prices::default()).unwrap().json.len();
        let estimated = estimate(&trace) as usize;
        assert!((real / 10..real * 5 / 4).contains(&estimated), "{estimated} for {real}");

        let fitting = MAX_DATA_BYTES / estimated;
        assert!(Page::check_size(&vec![&trace; fitting]).is_ok());
        assert!(matches!(Page::check_size(&vec![&trace; fitting + 1]), Err(Error::TooLarge { .. })));
    }
}
