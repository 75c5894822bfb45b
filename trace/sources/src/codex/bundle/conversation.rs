//! A thread's context as its requests show it. A bundle has no event for an item: each is known from the first
//! request or response that holds it, and is recognised in later ones.

use std::collections::{HashMap, HashSet};

use rollbook_core::event::{Item, ItemKind, Origin, Role, Trigger};
use rollbook_core::{CallId, CompactionId, Context, Digest, ThreadId, TurnId, build};

use super::request::Piece;
use crate::{At, Derived};

/// What is kept of an item, at its position among the thread's.
struct Held {
    kind: ItemKind,
    origin: Origin,
    likeness: Digest,
}

/// How a request departs from the context before it.
pub(super) enum ContextChange {
    /// It has a summary that is new. Codex writes no event for a compaction that it does itself.
    Summarised,
    /// It goes on from just before an earlier prompt, with this many items. Nor is there an event for that.
    RolledBack(usize),
}

#[derive(Default)]
pub(super) struct Conversation {
    thread: ThreadId,
    items: Vec<Held>,
    context: Vec<u32>,
    /// The items of the last whole request, and how many of them the context still starts with.
    pub(super) sent: Vec<Piece>,
    aligned: usize,
    /// Each response that is in the context, with the length of the context after it.
    responses: Vec<(String, usize)>,
}

impl Conversation {
    pub(super) fn new(thread: ThreadId) -> Self {
        Self { thread, ..Self::default() }
    }

    /// Adds an item to the end of the context.
    pub(super) fn add(&mut self, at: At, piece: &Piece, origin: Origin, out: &mut Derived) {
        self.context.push(self.items.len() as u32);
        self.hold(at, piece, origin, out);
    }

    fn hold(&mut self, at: At, piece: &Piece, origin: Origin, out: &mut Derived) {
        self.items.push(Held {
            kind: piece.kind.clone(),
            origin: piece.input.unwrap_or(origin),
            likeness: piece.likeness,
        });
        let item = Item::new(piece.kind.clone(), origin, piece.json.clone());
        out.push(at, build!(Event::ItemAdded { thread: self.thread, item }));
    }

    /// Notes that the response `id` ends here.
    pub(super) fn responded(&mut self, id: String) {
        self.responses.push((id, self.context.len()));
    }

    /// How long the context was after the response `id`, if that is still in it.
    pub(super) fn after(&self, id: &str) -> Option<usize> {
        self.responses.iter().rfind(|(response, _)| response == id).map(|(_, len)| *len)
    }

    pub(super) fn len(&self) -> usize {
        self.context.len()
    }

    /// The ids of the calls since the last request that have no result in the context.
    pub(super) fn unanswered(&self) -> Vec<String> {
        let mut open = Vec::new();
        for held in self.context[self.aligned..].iter().map(|at| &self.items[*at as usize]) {
            match &held.kind {
                ItemKind::Call(id) => open.push(id.clone()),
                ItemKind::Result(id) => open.retain(|call| call != id),
                _ => {}
            }
        }
        open
    }

    /// Takes in a whole request: the first `kept` items of the last one, and then `rest`.
    pub(super) fn receive(&mut self, kept: usize, mut rest: Vec<Piece>) {
        self.sent.truncate(kept);
        self.sent.append(&mut rest);
        self.aligned = self.aligned.min(kept);
    }

    /// How the request just received departs from the context, if it does so in one of the usual ways.
    pub(super) fn departure(&self) -> Option<ContextChange> {
        let old: Vec<_> = self.context[self.aligned..].iter().map(|at| &self.items[*at as usize]).collect();
        let new = &self.sent[self.aligned..];
        let same = old.iter().zip(new).take_while(|(old, new)| old.likeness == new.likeness).count();
        let old = &old[same..];
        let new = &new[same..];
        let had: HashSet<_> = old.iter().map(|held| held.likeness).collect();
        let is_summary = |piece: &Piece| piece.input == Some(Origin::Summary) && !had.contains(&piece.likeness);
        if !old.is_empty() && new.iter().any(is_summary) {
            return Some(ContextChange::Summarised);
        }
        let first = old.iter().find(|held| !matches!(held.origin, Origin::Environment | Origin::Instructions))?;
        let all_input = new.iter().all(|piece| piece.input.is_some());
        (first.origin == Origin::User && all_input).then_some(ContextChange::RolledBack(self.aligned + same))
    }

    /// Cuts the context to its first `len` items.
    pub(super) fn roll_back(&mut self, at: At, len: usize, out: &mut Derived) {
        if len < self.context.len() {
            self.cut(len);
            self.announce(at, out);
        }
    }

    fn cut(&mut self, len: usize) {
        self.context.truncate(len);
        self.aligned = self.aligned.min(len);
        self.responses.truncate(self.responses.partition_point(|(_, after)| *after <= len));
    }

    fn announce(&self, at: At, out: &mut Derived) {
        out.push(
            at,
            build!(Event::ContextReplaced { thread: self.thread, keep: Context::ranges(self.context.iter().copied()) }),
        );
    }

    /// Makes the context that of the request just received. `owner` gives the call that a result answers.
    pub(super) fn follow(&mut self, at: At, owner: impl Fn(&str) -> Option<CallId>, out: &mut Derived) {
        let sent = std::mem::take(&mut self.sent);
        self.replace(at, self.aligned, &sent[self.aligned..], owner, out);
        self.aligned = sent.len();
        self.sent = sent;
    }

    /// Makes the context its first `from` items and then `pieces`. Those that it held already are not added again.
    pub(super) fn replace(
        &mut self,
        at: At,
        from: usize,
        pieces: &[Piece],
        owner: impl Fn(&str) -> Option<CallId>,
        out: &mut Derived,
    ) {
        let mut known: HashMap<Digest, Vec<u32>> = HashMap::new();
        for position in self.context[from..].iter().rev() {
            known.entry(self.items[*position as usize].likeness).or_default().push(*position);
        }
        let found: Vec<_> = pieces.iter().map(|piece| known.get_mut(&piece.likeness)?.pop()).collect();
        // A prompt before an answer or summary that was never seen is history, from a resume, a fork or a compaction.
        let is_history = |(piece, found): (&Piece, &Option<u32>)| {
            let said =
                matches!(piece.kind, ItemKind::Message(Role::Assistant) | ItemKind::Reasoning | ItemKind::Call(_));
            found.is_none() && (said || piece.input == Some(Origin::Summary))
        };
        let history = pieces.iter().zip(&found).rposition(is_history).map_or(0, |last| last + 1);
        let mut appended = self.context[from..].to_vec();
        let mut positions = Vec::with_capacity(pieces.len());
        for (index, (piece, found)) in pieces.iter().zip(found).enumerate() {
            let next = self.items.len() as u32;
            positions.push(found.unwrap_or(next));
            if found.is_some() {
                continue;
            }
            let origin = match (piece.input, &piece.kind) {
                (Some(Origin::User | Origin::Agent), _) if index < history => Origin::Carried,
                (Some(origin), _) => origin,
                (None, ItemKind::Result(id)) => owner(id).map_or(Origin::Carried, Origin::Tool),
                (None, _) => Origin::Carried,
            };
            appended.push(next);
            self.hold(at, piece, origin, out);
        }
        let same = self.context[from..].iter().zip(&positions).take_while(|(old, new)| old == new).count();
        self.cut(from + same);
        self.context.extend(&positions[same..]);
        if positions != appended {
            self.announce(at, out);
        }
    }

    pub(super) fn start_compaction(
        &self,
        at: At,
        turn: Option<TurnId>,
        trigger: Trigger,
        out: &mut Derived,
    ) -> CompactionId {
        CompactionId(out.push(at, build!(Event::CompactionStarted { thread: self.thread, turn, trigger })))
    }

    /// Ends a compaction by emptying the context. What it left is added next.
    pub(super) fn finish_compaction(&mut self, at: At, compaction: CompactionId, out: &mut Derived) {
        self.cut(0);
        out.push(
            at,
            build!(Event::CompactionFinished { compaction, keep: Vec::new(), summary: Vec::new(), error: None }),
        );
    }
}
