//! A thread's context as its requests show it. A bundle has no event for an item: each is known from the first
//! request or response that holds it, and is recognised in later ones.

use std::collections::HashSet;

use rollbook_core::builder::{ContextBuilder, ContextEntry};
use rollbook_core::event::{Item, ItemKind, Origin, Role};
use rollbook_core::{CallId, Digest, ThreadId};

use super::request::SentItem;
use crate::derived::Derived;

/// What is remembered of an item in the context.
#[derive(Clone)]
struct Note {
    kind: ItemKind,
    origin: Origin,
    fingerprint: Digest,
}

/// How a request departs from the context before it.
pub(super) enum ContextChange {
    /// It has a summary that is new. Codex writes no event for a compaction that it does itself.
    Summarised,
    /// It goes on from just before an earlier prompt, with this many items. Codex writes no event for that either.
    RolledBack(usize),
}

pub(super) struct SentContext {
    context: ContextBuilder<Note>,
    /// The items of the last whole request, and how many of them the context still starts with.
    sent: Vec<SentItem>,
    aligned: usize,
    /// Each response that is in the context, with the length of the context after it.
    responses: Vec<(String, usize)>,
}

impl SentContext {
    pub(super) fn new(thread: ThreadId) -> Self {
        Self { context: ContextBuilder::new(thread), sent: Vec::new(), aligned: 0, responses: Vec::new() }
    }

    pub(super) fn add(&mut self, item: &SentItem, origin: Origin, out: &mut Derived) {
        let note =
            Note { kind: item.kind.clone(), origin: item.input.unwrap_or(origin), fingerprint: item.fingerprint };
        self.context.add(out, Item::new(item.kind.clone(), origin, item.json.clone()), note);
    }

    /// Notes that the response `id` ends here.
    pub(super) fn mark_response(&mut self, id: String) {
        self.responses.push((id, self.len()));
    }

    /// How long the context was after the response `id`, if that is still in it.
    pub(super) fn len_after(&self, id: &str) -> Option<usize> {
        self.responses.iter().rfind(|(response, _)| response == id).map(|(_, len)| *len)
    }

    pub(super) fn len(&self) -> usize {
        self.context.entries.len()
    }

    /// The ids of the calls since the last request that have no result in the context.
    pub(super) fn unanswered(&self) -> Vec<String> {
        let mut open = Vec::new();
        for entry in &self.context.entries[self.aligned..] {
            match &entry.note.kind {
                ItemKind::Call(id) => open.push(id.clone()),
                ItemKind::Result(id) => open.retain(|call| call != id),
                _ => {}
            }
        }
        open
    }

    /// Takes in a whole request: the first `kept` items of the last one, and then `rest`.
    pub(super) fn receive(&mut self, kept: usize, mut rest: Vec<SentItem>) {
        self.sent.truncate(kept);
        self.sent.append(&mut rest);
        self.aligned = self.aligned.min(kept);
    }

    /// How the request just received departs from the context, if it does so in one of the usual ways.
    pub(super) fn departure(&self) -> Option<ContextChange> {
        let old = &self.context.entries[self.aligned..];
        let new = &self.sent[self.aligned..];
        let same = old.iter().zip(new).take_while(|(old, new)| old.note.fingerprint == new.fingerprint).count();
        let old = &old[same..];
        let new = &new[same..];
        let had: HashSet<_> = old.iter().map(|entry| entry.note.fingerprint).collect();
        let is_summary = |item: &SentItem| item.input == Some(Origin::Summary) && !had.contains(&item.fingerprint);
        if !old.is_empty() && new.iter().any(is_summary) {
            return Some(ContextChange::Summarised);
        }
        let first =
            old.iter().find(|entry| !matches!(entry.note.origin, Origin::Environment | Origin::Instructions))?;
        let all_input = new.iter().all(|item| item.input.is_some());
        (first.note.origin == Origin::User && all_input).then_some(ContextChange::RolledBack(self.aligned + same))
    }

    /// Cuts the context to its first `len` items, and writes that.
    pub(super) fn roll_back(&mut self, len: usize, out: &mut Derived) {
        self.forget_after(len);
        self.context.replace_from(out, len, Vec::new());
    }

    /// Empties the context, for a compaction whose event says so.
    pub(super) fn clear(&mut self) {
        self.forget_after(0);
        self.context.entries.clear();
    }

    /// Forgets what was known of the context past its first `len` items.
    fn forget_after(&mut self, len: usize) {
        self.aligned = self.aligned.min(len);
        self.responses.truncate(self.responses.partition_point(|(_, after)| *after <= len));
    }

    /// Makes the context that of the request just received. `owner` gives the call that a result answers.
    pub(super) fn follow(&mut self, owner: impl Fn(&str) -> Option<CallId>, out: &mut Derived) {
        let sent = std::mem::take(&mut self.sent);
        self.replace(self.aligned, &sent[self.aligned..], owner, out);
        self.aligned = sent.len();
        self.sent = sent;
    }

    /// Makes the context its first `from` items and then `items`. Those that it held already are not added again.
    pub(super) fn replace(
        &mut self,
        from: usize,
        items: &[SentItem],
        owner: impl Fn(&str) -> Option<CallId>,
        out: &mut Derived,
    ) {
        let found = self.context.find_from(from, |note| note.fingerprint, items.iter().map(|item| item.fingerprint));
        let unchanged = self.context.entries[from..].iter().zip(&found);
        let unchanged = unchanged.take_while(|(old, new)| new.as_ref().is_some_and(|new| new.position == old.position));
        self.forget_after(from + unchanged.count());

        // A prompt before an answer or summary that was never seen is history, from a resume, a fork or a compaction.
        let is_history = |(item, found): (&SentItem, &Option<ContextEntry<Note>>)| {
            let is_answer =
                matches!(item.kind, ItemKind::Message(Role::Assistant) | ItemKind::Reasoning | ItemKind::Call(_));
            found.is_none() && (is_answer || item.input == Some(Origin::Summary))
        };
        let history_len = items.iter().zip(&found).rposition(is_history).map_or(0, |last| last + 1);
        let mut entries = Vec::with_capacity(items.len());
        for (index, (item, found)) in items.iter().zip(found).enumerate() {
            if found.is_none() {
                let origin = match (item.input, &item.kind) {
                    (Some(Origin::User | Origin::Agent), _) if index < history_len => Origin::Carried,
                    (Some(origin), _) => origin,
                    (None, ItemKind::Result(id)) => owner(id).map_or(Origin::Carried, Origin::Tool),
                    (None, _) => Origin::Carried,
                };
                self.add(item, origin, out);
            }
            entries.extend(found.or_else(|| self.context.entries.last().cloned()));
        }
        self.context.replace_from(out, from, entries);
    }
}
