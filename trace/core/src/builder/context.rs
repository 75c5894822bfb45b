//! Numbering a thread's items, and writing which of them are in its context.

use std::collections::HashMap;
use std::ops::Range;

use super::EventWriter;
use crate::event::{Event, Item};
use crate::{Context, Digest, ThreadId};

/// An item that is in the context, with whatever the caller needs to remember about it.
#[derive(Clone)]
pub struct ContextEntry<Note> {
    /// The item's number in its thread, from 0.
    pub position: u32,
    pub note: Note,
}

/// The context of one thread, as a reader of the events so far would see it.
pub struct ContextBuilder<Note = ()> {
    thread: ThreadId,
    /// After removing or moving entries, call [`ContextBuilder::write`], or end a compaction with their `ranges`.
    pub entries: Vec<ContextEntry<Note>>,
    next_position: u32,
}

impl<Note> ContextBuilder<Note> {
    pub fn new(thread: ThreadId) -> Self {
        Self { thread, entries: Vec::new(), next_position: 0 }
    }

    pub fn next_position(&self) -> u32 {
        self.next_position
    }

    /// Writes an item that joins the end of the context, and returns its position.
    pub fn add(&mut self, out: &mut dyn EventWriter, item: Item, note: Note) -> u32 {
        out.write(Event::ItemAdded { thread: self.thread, item });
        self.add_written(note)
    }

    /// Counts an item that joined the context through another event, as the output of a response does.
    pub fn add_written(&mut self, note: Note) -> u32 {
        let position = self.next_position;
        self.next_position += 1;
        self.entries.push(ContextEntry { position, note });
        position
    }

    pub fn positions(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.entries.iter().map(|entry| entry.position)
    }

    pub fn ranges(&self) -> Vec<Range<u32>> {
        Context::ranges(self.positions())
    }

    /// For each of the items that a request has, the entry from index `start` on with the same fingerprint. No entry
    /// is given twice.
    pub fn find_from(
        &self,
        start: usize,
        fingerprint: impl Fn(&Note) -> Digest,
        items: impl Iterator<Item = Digest>,
    ) -> Vec<Option<ContextEntry<Note>>>
    where
        Note: Clone,
    {
        let mut unmatched: HashMap<Digest, Vec<&ContextEntry<Note>>> = HashMap::new();
        for entry in self.entries[start..].iter().rev() {
            unmatched.entry(fingerprint(&entry.note)).or_default().push(entry);
        }
        items.map(|item| unmatched.get_mut(&item)?.pop().cloned()).collect()
    }

    /// Writes that the context has become `entries`.
    pub fn write(&self, out: &mut dyn EventWriter) {
        out.write(Event::ContextReplaced { thread: self.thread, keep: self.ranges() });
    }

    /// Replaces the entries from index `start` on, and writes the context if that changed it.
    pub fn replace_from(&mut self, out: &mut dyn EventWriter, start: usize, entries: Vec<ContextEntry<Note>>) {
        let position = |entry: &ContextEntry<Note>| entry.position;
        let is_same = self.entries[start..].iter().map(position).eq(entries.iter().map(position));
        self.entries.splice(start.., entries);
        if !is_same {
            self.write(out);
        }
    }
}
