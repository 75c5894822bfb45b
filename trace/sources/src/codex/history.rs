//! A thread's history as Codex keeps it, through compactions, rollbacks and calls that were never answered.

use rollbook_core::event::{Item, ItemKind, Origin};
use rollbook_core::{CallId, Context, ThreadId, ToolCall, build, estimate_tokens};

use super::line::{ItemLine, Part};
use crate::{At, Derived};

/// How much of the user's own words the oldest compactions keep.
const KEPT_PROMPT_TOKENS: u64 = 20_000;

/// An item that is in the context.
struct Held {
    position: u32,
    bytes: u32,
    voice: Voice,
}

/// As much of an item's origin as rollbacks and compactions go by.
#[derive(PartialEq)]
enum Voice {
    Prompt,
    /// What Codex adds before a prompt.
    Preamble,
    Other,
}

#[derive(Default)]
pub(super) struct History {
    thread: ThreadId,
    context: Vec<Held>,
    added: u32,
    /// Calls in the context that have no output yet, with their positions.
    unanswered: Vec<(u32, ToolCall)>,
}

impl History {
    pub(super) fn new(thread: ThreadId) -> Self {
        Self { thread, ..Self::default() }
    }

    /// Adds an item of the thread's own.
    pub(super) fn add(&mut self, at: At, line: &ItemLine, origin: Origin, out: &mut Derived) {
        match (&line.part, &line.kind) {
            (Part::Call(asked), ItemKind::Call(_)) => self.unanswered.push((self.added, asked.call.clone())),
            (_, ItemKind::Result(id)) => self.unanswered.retain(|(_, call)| call.call_id != *id),
            _ => {}
        }
        let held_as = if let Part::Input(origin) = line.part { origin } else { origin };
        self.push(at, Item::new(line.kind.clone(), origin, line.json.clone()), held_as, out);
    }

    /// Adds a copy of an item from an earlier context or another thread.
    pub(super) fn carry(&mut self, at: At, line: &ItemLine, out: &mut Derived) {
        let origin = match line.part {
            Part::Input(origin @ (Origin::Instructions | Origin::Environment | Origin::Summary)) => origin,
            _ => Origin::Carried,
        };
        self.add(at, line, origin, out);
    }

    pub(super) fn push(&mut self, at: At, item: Item, held_as: Origin, out: &mut Derived) {
        let voice = match held_as {
            Origin::User => Voice::Prompt,
            Origin::Environment | Origin::Instructions => Voice::Preamble,
            _ => Voice::Other,
        };
        let bytes = u32::try_from(item.json.len()).unwrap_or(u32::MAX);
        self.context.push(Held { position: self.added, bytes, voice });
        self.added += 1;
        out.push(at, build!(Event::ItemAdded { thread: self.thread, item }));
    }

    /// Forgets all but what a compaction with no replacement history keeps, or everything. Returns what is left.
    pub(super) fn clear(&mut self, keep_prompts: bool) -> Vec<std::ops::Range<u32>> {
        let mut room = if keep_prompts { KEPT_PROMPT_TOKENS } else { 0 };
        let prompts = std::mem::take(&mut self.context).into_iter().rev().filter(|held| held.voice == Voice::Prompt);
        self.context = prompts
            .take_while(|held| room.checked_sub(estimate_tokens(held.bytes.into())).map(|left| room = left).is_some())
            .collect();
        self.context.reverse();
        self.unanswered.clear();
        self.ranges()
    }

    /// Starts again from nothing.
    pub(super) fn restart(&mut self, at: At, out: &mut Derived) {
        if !self.context.is_empty() {
            self.clear(false);
            self.announce(at, out);
        }
    }

    /// Drops the last `turns` prompts, what followed them, and the context that was added for the first of them.
    pub(super) fn roll_back(&mut self, turns: usize, at: At, out: &mut Derived) {
        let prompts: Vec<_> = (0..self.context.len()).filter(|at| self.context[*at].voice == Voice::Prompt).collect();
        let (Some(first), Some(cut)) = (prompts.first(), prompts.get(prompts.len().saturating_sub(turns))) else {
            return;
        };
        let preamble = self.context[*first..*cut].iter().rev().take_while(|held| held.voice == Voice::Preamble);
        self.context.truncate(cut - preamble.count());
        self.unanswered.retain(|(position, _)| self.context.iter().any(|held| held.position == *position));
        self.announce(at, out);
    }

    /// Gives each unanswered call the output that Codex makes up as it sends, right after the call.
    pub(super) fn abort_unanswered(&mut self, at: At, owner: impl Fn(&str) -> Option<CallId>, out: &mut Derived) {
        let mut reordered = false;
        for (position, call) in std::mem::take(&mut self.unanswered) {
            let id = owner(&call.call_id);
            let origin = id.map_or(Origin::Carried, Origin::Tool);
            self.push(
                at,
                build!(Item { origin, ..Item::result(id.unwrap_or_default(), &call, "aborted", &[]) }),
                origin,
                out,
            );
            if let Some(after) = self.context.iter().rposition(|held| held.position == position).map(|call| call + 1) {
                reordered |= after + 1 != self.context.len();
                self.context[after..].rotate_right(1);
            }
        }
        if reordered {
            self.announce(at, out);
        }
    }

    fn ranges(&self) -> Vec<std::ops::Range<u32>> {
        Context::ranges(self.context.iter().map(|held| held.position))
    }

    fn announce(&self, at: At, out: &mut Derived) {
        out.push(at, build!(Event::ContextReplaced { thread: self.thread, keep: self.ranges() }));
    }
}
