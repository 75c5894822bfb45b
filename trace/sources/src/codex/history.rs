//! A thread's history as Codex keeps it, through compactions, rollbacks and calls that were never answered.

use std::ops::Range;

use rollbook_core::builder::{ContextBuilder, ContextEntry};
use rollbook_core::event::{Item, ItemKind, Origin};
use rollbook_core::{CallId, ThreadId, ToolCall, build, estimate_tokens};

use super::line::{ItemLine, Purpose};
use crate::derived::Derived;

/// How much of the user's own words the oldest compactions keep.
const KEPT_PROMPT_TOKENS: u64 = 20_000;

/// What rollbacks and compactions need to know of an item.
#[derive(PartialEq)]
pub(super) enum Note {
    Prompt {
        bytes: u32,
    },
    /// What Codex adds before a prompt.
    Preamble,
    Other,
}

pub(super) struct History {
    pub(super) context: ContextBuilder<Note>,
    /// Calls in the context that have no output yet, with their positions.
    unanswered: Vec<(u32, ToolCall)>,
}

impl History {
    pub(super) fn new(thread: ThreadId) -> Self {
        Self { context: ContextBuilder::new(thread), unanswered: Vec::new() }
    }

    pub(super) fn add(&mut self, line: &ItemLine, origin: Origin, out: &mut Derived) {
        let note = match line.purpose {
            Purpose::Input(Origin::User) => Note::Prompt { bytes: u32::try_from(line.json.len()).unwrap_or(u32::MAX) },
            Purpose::Input(Origin::Environment | Origin::Instructions) => Note::Preamble,
            _ => Note::Other,
        };
        let position = self.context.add(out, Item::new(line.kind.clone(), origin, line.json.clone()), note);
        match (&line.purpose, &line.kind) {
            (Purpose::Call(asked), ItemKind::Call(_)) => self.unanswered.push((position, asked.call.clone())),
            (_, ItemKind::Result(id)) => self.unanswered.retain(|(_, call)| call.call_id != *id),
            _ => {}
        }
    }

    /// Adds a copy of an item from an earlier context or another thread.
    pub(super) fn carry(&mut self, line: &ItemLine, out: &mut Derived) {
        let origin = match line.purpose {
            Purpose::Input(origin @ (Origin::Instructions | Origin::Environment | Origin::Summary)) => origin,
            _ => Origin::Carried,
        };
        self.add(line, origin, out);
    }

    /// Empties the context, but for the latest prompts if `keep_prompts`. Returns what is left, for the caller to write.
    pub(super) fn clear(&mut self, keep_prompts: bool) -> Vec<Range<u32>> {
        let mut room = if keep_prompts { KEPT_PROMPT_TOKENS } else { 0 };
        for entry in std::mem::take(&mut self.context.entries).into_iter().rev() {
            let Note::Prompt { bytes } = entry.note else { continue };
            let Some(left) = room.checked_sub(estimate_tokens(bytes.into())) else { break };
            room = left;
            self.context.entries.push(entry);
        }
        self.context.entries.reverse();
        self.unanswered.clear();
        self.context.ranges()
    }

    /// Starts again from nothing.
    pub(super) fn restart(&mut self, out: &mut Derived) {
        self.context.replace_from(out, 0, Vec::new());
        self.unanswered.clear();
    }

    /// Drops the last `turns` prompts, what followed them, and the context that was added for the first of them.
    pub(super) fn roll_back(&mut self, turns: usize, out: &mut Derived) {
        let entries = &mut self.context.entries;
        let prompts: Vec<_> =
            (0..entries.len()).filter(|at| matches!(entries[*at].note, Note::Prompt { .. })).collect();
        let (Some(first), Some(cut)) = (prompts.first(), prompts.get(prompts.len().saturating_sub(turns))) else {
            return;
        };
        let preamble = entries[*first..*cut].iter().rev().take_while(|entry| entry.note == Note::Preamble);
        entries.truncate(cut - preamble.count());
        self.unanswered.retain(|(position, _)| entries.iter().any(|entry| entry.position == *position));
        self.context.write(out);
    }

    /// Gives each unanswered call the output that Codex makes up as it sends, right after the call.
    pub(super) fn abort_unanswered(&mut self, owner: impl Fn(&str) -> Option<CallId>, out: &mut Derived) {
        let mut is_reordered = false;
        for (call_position, call) in std::mem::take(&mut self.unanswered) {
            let id = owner(&call.call_id);
            let origin = id.map_or(Origin::Carried, Origin::Tool);
            let item = build!(Item { origin, ..Item::result(id.unwrap_or_default(), &call, "aborted", &[]) });
            self.context.add(out, item, Note::Other);
            let entries = &mut self.context.entries;
            if let Some(call) = entries.iter().rposition(|ContextEntry { position, .. }| *position == call_position) {
                is_reordered |= call + 2 != entries.len();
                entries[call + 1..].rotate_right(1);
            }
        }
        if is_reordered {
            self.context.write(out);
        }
    }
}
