//! One thread's context, kept so that it can go back to what it was after any step.

use std::collections::HashSet;
use std::ops::Range;

/// The end of one state of the context: an index into its links, or `None` for an empty one.
pub(super) type Mark = Option<u32>;

#[derive(Default)]
pub(super) struct Context {
    /// An item's position in the thread, and what came before it in the context.
    links: Vec<(u32, Mark)>,
    end: Mark,
    /// How many items the thread has had.
    items: u32,
    /// Items that no later context has, whichever state it goes back to.
    withdrawn: HashSet<u32>,
}

impl Context {
    /// Appends the thread's next item, and gives its position.
    pub(super) fn add(&mut self) -> u32 {
        self.link(self.items);
        self.items += 1;
        self.items - 1
    }

    fn link(&mut self, position: u32) {
        self.links.push((position, self.end));
        self.end = Some(self.links.len() as u32 - 1);
    }

    pub(super) fn next_position(&self) -> u32 {
        self.items
    }

    pub(super) fn mark(&self) -> Mark {
        self.end
    }

    pub(super) fn go_back(&mut self, mark: Mark) {
        self.end = mark;
    }

    pub(super) fn withdraw(&mut self, position: u32) {
        self.withdrawn.insert(position);
    }

    pub(super) fn replace(&mut self, positions: impl IntoIterator<Item = u32>) {
        self.end = None;
        positions.into_iter().for_each(|position| self.link(position));
    }

    pub(super) fn positions(&self) -> Vec<u32> {
        let link = |mark: Mark| mark.map(|at| self.links[at as usize]);
        let backwards = std::iter::successors(link(self.end), |(_, before)| link(*before));
        let mut positions: Vec<_> = backwards.map(|(at, _)| at).filter(|at| !self.withdrawn.contains(at)).collect();
        positions.reverse();
        positions
    }

    pub(super) fn ranges(&self) -> Vec<Range<u32>> {
        rollbook_core::Context::ranges(self.positions())
    }
}
