//! Which items the model had at each moment.

use std::ops::Range;
use std::sync::Arc;

use crate::Seq;
use crate::event::Item;

/// An item in a thread's history.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Entry {
    /// The event that added it.
    pub seq: Seq,
    /// The item.
    pub item: Item,
}

/// The items of a thread that the model has at one moment, as ranges of [`Thread::items`](crate::Thread::items).
///
/// It is what the last compaction or rollback kept, followed by everything added since, so a copy costs nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Context {
    kept: Arc<[Range<u32>]>,
    since: Range<u32>,
}

impl Context {
    /// The context that follows this one, and keeps the given ranges of the thread's items. Ranges are cut to the items
    /// that exist, and a range is dropped if it would make the context longer than the thread.
    pub(super) fn keeping(&self, keep: &[Range<u32>]) -> Self {
        let total = self.since.end;
        let mut room = total;
        let mut fitted = |range: &Range<u32>| {
            let range = range.start..range.end.min(total);
            room = room.checked_sub(range.len() as u32)?;
            (!range.is_empty()).then_some(range)
        };
        Self { kept: keep.iter().filter_map(&mut fitted).collect(), since: total..total }
    }

    pub(super) fn push(&mut self) {
        self.since.end += 1;
    }

    /// The positions of its items, in the order in which the model has them.
    pub fn positions(&self) -> impl Iterator<Item = usize> + '_ {
        self.kept.iter().cloned().chain([self.since.clone()]).flatten().map(|at| at as usize)
    }

    /// Whether it has the item at `position`.
    pub fn contains(&self, position: usize) -> bool {
        u32::try_from(position).is_ok_and(|at| self.kept.iter().chain([&self.since]).any(|range| range.contains(&at)))
    }

    /// How many items it has.
    pub fn len(&self) -> usize {
        self.kept.iter().map(ExactSizeIterator::len).sum::<usize>() + self.since.len()
    }

    /// Whether it has no item.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The positions of the items that were appended to `earlier`, or `None` if more happened than that.
    pub fn added_since(&self, earlier: &Self) -> Option<Range<usize>> {
        let extends =
            self.since.start == earlier.since.start && self.since.end >= earlier.since.end && self.kept == earlier.kept;
        extends.then_some(earlier.since.end as usize..self.since.end as usize)
    }

    /// Positions as the shortest list of ranges, which is how events name them.
    pub fn ranges(positions: impl IntoIterator<Item = u32>) -> Vec<Range<u32>> {
        let mut ranges: Vec<Range<u32>> = Vec::new();
        for at in positions {
            match ranges.last_mut() {
                Some(range) if range.end == at => range.end += 1,
                _ => ranges.push(at..at + 1),
            }
        }
        ranges
    }
}
