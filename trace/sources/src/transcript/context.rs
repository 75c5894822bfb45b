//! One thread's context, which can go back to what it was after any step.

use std::collections::HashSet;
use std::ops::Range;

use rollbook_core::ThreadId;
use rollbook_core::builder::{ContextBuilder, ContextEntry};

/// One state of the context. Between two replacements a context only grows, so its length tells the states apart.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    replacements: u32,
    len: u32,
}

pub(super) struct RewindableContext {
    pub(super) current: ContextBuilder,
    /// The context just before each replacement.
    replaced: Vec<Vec<Range<u32>>>,
    /// Items that no later context has, whichever state it goes back to.
    pub(super) withdrawn: HashSet<u32>,
}

impl RewindableContext {
    pub(super) fn new(thread: ThreadId) -> Self {
        Self { current: ContextBuilder::new(thread), replaced: Vec::new(), withdrawn: HashSet::new() }
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { replacements: self.replaced.len() as u32, len: self.current.entries.len() as u32 }
    }

    pub(super) fn positions(&self) -> Vec<u32> {
        self.current.positions().collect()
    }

    /// Makes the context these items, less those that are withdrawn. The caller writes the change.
    pub(super) fn replace(&mut self, positions: impl IntoIterator<Item = u32>) {
        self.replaced.push(self.current.ranges());
        let kept = positions.into_iter().filter(|position| !self.withdrawn.contains(position));
        self.current.entries = kept.map(|position| ContextEntry { position, note: () }).collect();
    }

    /// Goes back to `mark`, or to an empty context.
    pub(super) fn go_back(&mut self, mark: Option<Mark>) {
        let Some(Mark { replacements, len }) = mark else { return self.replace([]) };
        let ranges = self.replaced.get(replacements as usize).cloned().unwrap_or_else(|| self.current.ranges());
        self.replace(ranges.into_iter().flatten().take(len as usize));
    }
}
