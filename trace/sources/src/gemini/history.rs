//! Folding a file's edits of the list of messages.
//!
//! | Line | Effect |
//! | --- | --- |
//! | Has an `id` | Adds a message, or replaces the one with that id |
//! | `$set`, or a header | With `messages`, replaces the list |
//! | `$patch` | Gives messages new content, removes some, and moves some to the end |
//! | `$rewindTo` | Removes that message and all after it |
//!
//! When the client replaces its history, as after a summary, it writes each message of the new one under a new id, and
//! then a `$patch` that removes the old. Only their place tells such copies from new work: a `$set` follows each
//! message that is really said.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use rollbook_core::Timestamp;
use rollbook_core::event::{Failure, FailureKind, Origin};
use rollbook_core::json::{self, Object, Raw};

use super::message::{self, Message};
use crate::derived::At;
use crate::lines::RawLine;
use crate::transcript;

/// The members that are parsed in the same pass as their line.
pub(super) const OPENED: &[&str] = &["$set", "$patch", "tokens"];

const TAKEN_BACK: &str = "Gemini CLI took the prompt back, and did not record the error";

/// Something that happened to the list.
pub(super) struct Entry {
    pub(super) at: At,
    pub(super) change: Change,
    /// It is a message that is in the list now.
    is_listed: bool,
}

pub(super) enum Change {
    Said(Message),
    /// A message that joins the context only through the `Replaced` that follows.
    Copied(Message),
    /// The list became the messages of these entries.
    Replaced(Vec<Range<usize>>, Cause),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Compaction,
    Rewind,
    Edit,
}

#[derive(Default)]
pub(super) struct History {
    pub(super) entries: Vec<Entry>,
    by_id: HashMap<String, usize>,
    /// The entries of the messages that are in the list.
    list: Vec<usize>,
    /// The first entry since the latest edit or reply. Those from here on may turn out to be copies.
    unsettled: usize,
    /// The failure that stands for a prompt that was taken back, until a later message gives the reason.
    unexplained: Option<usize>,
    /// The time of the latest message. Edits have none.
    time: Option<Timestamp>,
}

impl History {
    pub(super) fn read(&mut self, line: RawLine<'_>, mut record: Object<'_>) {
        let at = line.at(&record);
        self.time = at.time.or(self.time);
        let at = At { time: self.time, ..at };
        if let Some((patch, _)) = record.take_with_text("$patch") {
            self.patch(line, at, &patch);
        } else if let Some(id) = record.str("$rewindTo") {
            self.rewind(at, &id);
        } else if let Some(id) = record.string("id") {
            self.write(id, at, Message::read(line, at, &mut record));
        } else if let Some((header, _)) = record.take_with_text("$set") {
            match header.get("messages") {
                Some(messages) => self.replace_all(line, at, messages),
                None => self.settle(at, false),
            }
        } else if record.get("sessionId").is_some() {
            let messages = record.get("messages").into_iter().flat_map(json::objects);
            messages.filter(|(_, it)| it.get("id").is_some()).for_each(|(_, message)| self.read(line, message));
        } else {
            let kind = record.str("type").or_else(|| Some(record.members().next()?.0.to_owned().into()));
            self.push(at, Change::Said(Message::Unknown(kind.unwrap_or("(no type)".into()).into())));
        }
    }

    fn push(&mut self, at: At, change: Change) -> usize {
        self.entries.push(Entry { at, change, is_listed: false });
        self.entries.len() - 1
    }

    /// Adds the message `id`, or replaces it.
    fn write(&mut self, id: String, at: At, message: Message) {
        let is_reply = matches!(message, Message::Model(_));
        let known = self.by_id.get(&id).map(|index| &mut self.entries[*index]);
        if let Some(entry) = known.filter(|entry| entry.is_listed || is_reply) {
            entry.at = at;
            if let Change::Said(old) | Change::Copied(old) = &mut entry.change {
                *old = message;
            }
            return;
        }
        match (&message, self.unexplained) {
            (Message::Failed(_) | Message::Cancelled, Some(index)) => {
                self.unexplained = None;
                self.entries[index].change = Change::Said(message);
                return self.write(id, at, Message::Shown);
            }
            (Message::User(_) | Message::Model(_), _) => self.unexplained = None,
            _ => {}
        }
        let index = self.push(at, Change::Said(message));
        self.entries[index].is_listed = true;
        self.by_id.insert(id, index);
        self.list.push(index);
        self.unsettled = if is_reply { index + 1 } else { self.unsettled };
    }

    /// Decides whether the unsettled messages are copies, and notes the list if they are or if it `has_changed`.
    fn settle(&mut self, at: At, has_changed: bool) {
        let unsettled = &self.entries[self.unsettled..];
        let is_filler = |entry: &Entry| matches!(entry.change, Change::Said(Message::Filler { .. }));
        if has_changed || (unsettled.len() > 1 && unsettled.iter().any(is_filler)) {
            let cause = if self.mark_copies() { Cause::Compaction } else { Cause::Edit };
            self.note_list(at, cause);
        }
        self.unsettled = self.entries.len();
    }

    /// Marks the unsettled messages as copies, and says whether one of them is a summary.
    fn mark_copies(&mut self) -> bool {
        let mut has_summary = false;
        let mut is_acknowledged = false;
        for entry in self.entries[self.unsettled..].iter_mut().rev().filter(|entry| entry.is_listed) {
            let Change::Said(message) = &mut entry.change else { continue };
            let mut message = std::mem::replace(message, Message::Shown);
            if let Message::User(user) = &mut message {
                for item in user.items.iter_mut().filter(|item| is_acknowledged || item.origin == Origin::Summary) {
                    item.origin = Origin::Summary;
                    has_summary = true;
                }
            }
            is_acknowledged = matches!(message, Message::Filler { acknowledges_summary: true, .. });
            entry.change = Change::Copied(message);
        }
        has_summary
    }

    fn note_list(&mut self, at: At, cause: Cause) {
        self.push(at, Change::Replaced(transcript::ranges(self.list.iter().copied()), cause));
        self.unsettled = self.entries.len();
    }

    fn listed(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied().filter(|index| self.entries[*index].is_listed)
    }

    fn listed_among(&self, ids: Vec<Raw<'_>>) -> Vec<usize> {
        ids.into_iter().filter_map(|id| self.listed(&json::string(id)?)).collect()
    }

    fn rewind(&mut self, at: At, id: &str) {
        let target = self.listed(id);
        // An id that is not in the list empties it.
        let from = self.list.iter().rposition(|index| Some(*index) == target).unwrap_or(0);
        let is_prompt = |entry: &Entry| matches!(&entry.change, Change::Said(Message::User(it)) if it.prompt.is_some());
        if target.is_some_and(|index| index + 1 == self.entries.len() && is_prompt(&self.entries[index])) {
            let failure = Failure::new(FailureKind::Other, TAKEN_BACK);
            self.unexplained = Some(self.push(at, Change::Said(Message::Failed(failure))));
        }
        self.list.drain(from..).for_each(|index| self.entries[index].is_listed = false);
        self.note_list(at, Cause::Rewind);
    }

    fn patch(&mut self, line: RawLine<'_>, at: At, patch: &Object<'_>) {
        let removed = self.listed_among(patch.array("removeIds"));
        if removed.is_empty() {
            self.settle(at, false);
        }
        removed.iter().for_each(|index| self.entries[*index].is_listed = false);
        let mut successors = HashMap::new();
        successors.extend(self.update(line, at, patch));
        for (_, update) in patch.get("updates").into_iter().flat_map(json::objects) {
            successors.extend(self.update(line, at, &update));
        }
        let moved = self.listed_among(patch.array("orderIds"));
        if removed.is_empty() && successors.is_empty() && moved.is_empty() {
            return;
        }
        let list = self.list.iter().map(|index| successors.get(index).unwrap_or(index));
        self.list = list.copied().filter(|index| self.entries[*index].is_listed).collect();
        let mut is_moved = HashSet::new();
        let moved: Vec<_> = moved.into_iter().filter(|index| is_moved.insert(*index)).collect();
        self.list.retain(|index| !is_moved.contains(index));
        self.list.extend(moved);
        self.settle(at, true);
    }

    /// Gives a message in the user's role its new content, as when an old output is masked. Returns its entry and the
    /// one that takes its place. The update of a reply only lays out the same content in another way.
    fn update(&mut self, line: RawLine<'_>, at: At, update: &Object<'_>) -> Option<(usize, usize)> {
        let id = update.string("id")?;
        let old = self.listed(&id)?;
        let (Change::Said(Message::User(_)) | Change::Copied(Message::User(_))) = self.entries[old].change else {
            return None;
        };
        let user = message::user(line, update.get("content")?, update);
        let new = self.push(at, Change::Copied(Message::User(user.into())));
        self.entries[old].is_listed = false;
        self.entries[new].is_listed = true;
        self.by_id.insert(id, new);
        Some((old, new))
    }

    /// Makes the list these `messages`, most of which are usually in it already.
    fn replace_all(&mut self, line: RawLine<'_>, at: At, messages: Raw<'_>) {
        self.settle(at, false);
        let before = self.list.clone();
        let mut list = Vec::new();
        let mut kept = HashSet::new();
        for (_, mut record) in json::objects(messages) {
            let Some(id) = record.string("id") else { continue };
            if !self.by_id.contains_key(&id) {
                let at = At { time: line.at(&record).time, ..at };
                self.write(id.clone(), at, Message::read(line, at, &mut record));
            }
            list.extend(self.by_id.get(&id).copied().filter(|index| kept.insert(*index)));
        }
        let only_grew = list.starts_with(&before) && list == self.list;
        self.list.iter().for_each(|index| self.entries[*index].is_listed = false);
        list.iter().for_each(|index| self.entries[*index].is_listed = true);
        self.list = list;
        self.settle(at, !only_grew);
    }
}
