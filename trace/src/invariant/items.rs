//! What the rules remember of each item of a thread, once the item itself has been evicted.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use rollbook_core::names::Names;

use crate::event::{ItemKind, Origin, Role};
use crate::{Context, Entry, Seq};

/// It is packed because every item has one: any item can return to a context.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
pub(super) struct ItemNote {
    pub(super) seq: Seq,
    bytes: u32,
    /// For a call or a result, the number of its call id.
    pub(super) call: u32,
    pub(super) part: Part,
    pub(super) is_instructions: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Call,
    Result,
    Prompt,
    Answer,
    Reasoning,
    Other,
}

#[derive(Default)]
pub(super) struct Items {
    notes: Vec<ItemNote>,
    call_ids: Names,
    id_count: usize,
}

impl Items {
    pub(super) fn add(&mut self, Entry { seq, item, .. }: &Entry) {
        let (part, id) = match &item.kind {
            ItemKind::Call(id) => (Part::Call, Some(id)),
            ItemKind::Result(id) => (Part::Result, Some(id)),
            ItemKind::Message(Role::Assistant) => (Part::Answer, None),
            ItemKind::Reasoning => (Part::Reasoning, None),
            _ if item.origin == Origin::User => (Part::Prompt, None),
            _ => (Part::Other, None),
        };
        let (call, is_new) = id.map_or((0, false), |id| self.call_ids.add(id));
        self.id_count += usize::from(is_new);
        let bytes = u32::try_from(item.json.len()).unwrap_or(u32::MAX);
        let is_instructions = item.origin == Origin::Instructions;
        self.notes.push(ItemNote { seq: *seq, bytes, call, part, is_instructions });
    }

    pub(super) fn len(&self) -> usize {
        self.notes.len()
    }

    /// How many different call ids there are.
    pub(super) fn id_count(&self) -> usize {
        self.id_count
    }

    pub(super) fn get(&self, position: usize) -> Option<ItemNote> {
        self.notes.get(position).copied()
    }

    pub(super) fn seq(&self, position: usize) -> Seq {
        self.notes[position].seq
    }

    pub(super) fn part(&self, position: usize) -> Part {
        self.notes.get(position).map_or(Part::Other, |note| note.part)
    }

    pub(super) fn id_number(&self, position: usize) -> usize {
        self.notes[position].call as usize
    }

    /// The id of a call or a result. It is empty for any other item.
    pub(super) fn call_id(&self, position: usize) -> &str {
        let is_paired = matches!(self.part(position), Part::Call | Part::Result);
        if is_paired { self.call_ids.name(self.notes[position].call) } else { "" }
    }

    pub(super) fn bytes(&self, positions: Range<usize>) -> u64 {
        self.notes.get(positions).unwrap_or_default().iter().map(|note| u64::from(note.bytes)).sum()
    }

    /// The first item that the event `seq` or a later one added.
    pub(super) fn position_from(&self, seq: Seq) -> Option<usize> {
        Some(self.notes.partition_point(|note| { note.seq } < seq)).filter(|at| *at < self.len())
    }

    /// The result of each call, and the call of each result. Calls of one reply that share an id are answered in order.
    pub(super) fn partners(&self) -> HashMap<usize, usize> {
        let mut partners = HashMap::new();
        // For each id: the last result before its latest call, and its calls since then that have no result.
        let mut waiting = HashMap::<u32, (Option<usize>, VecDeque<usize>)>::new();
        let mut last_result = None;
        for (position, &ItemNote { call, part, .. }) in self.notes.iter().enumerate() {
            if part == Part::Call {
                let (since, calls) = waiting.entry(call).or_default();
                if std::mem::replace(since, last_result) != last_result {
                    calls.clear();
                }
                calls.push_back(position);
            } else if part == Part::Result {
                last_result = Some(position);
                let call = waiting.get_mut(&call).and_then(|(_, calls)| calls.pop_front());
                partners.extend(call.into_iter().flat_map(|call| [(call, position), (position, call)]));
            }
        }
        partners
    }

    /// The items of `context` that a provider's error points at with `input[N]` or `messages.N`.
    pub(super) fn named_by_place(&self, context: &Context, error: &str) -> Vec<usize> {
        let number_after = |start: &str| {
            let (_, rest) = error.split_once(start)?;
            rest.split(|character: char| !character.is_ascii_digit()).next()?.parse::<usize>().ok()
        };
        let positions = Vec::from_iter(context.positions());
        if let Some(index) = number_after("input[") {
            return Vec::from_iter(positions.get(index).copied());
        }
        let is_models = |at: &usize| matches!(self.part(*at), Part::Call | Part::Answer | Part::Reasoning);
        let mut messages = positions.chunk_by(|one, next| is_models(one) == is_models(next));
        number_after("messages.").and_then(|index| messages.nth(index)).unwrap_or_default().to_vec()
    }
}
