//! What a conversation consists of, apart from all that its agent adds to it.
//!
//! An agent's reminders, its account of the machine and its lists of skills depend on settings that no session records.
//! So a text in a live request counts only if the recorded thread has it as a prompt or as an answer.

use std::collections::HashSet;

use rollbook_trace::event::{Item, ItemKind, Origin, Role};
use rollbook_trace::{Result, Seq, Thread, Trace};
use serde_json::Value;

use super::steps::Prompt;
use crate::http::serve::keys::{Keys, Side};

/// What tells one part of a conversation from the others.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Mark {
    Prompt(String),
    Answer(String),
    Call(String),
    Result(String),
}

impl Mark {
    /// The mark of a normalised part.
    pub(super) fn of(part: &Value) -> Self {
        let said = || part["content"].as_str().map_or_else(|| part.to_string(), |text| text.trim().into());
        match (part["type"].as_str(), part["call_id"].as_str()) {
            (Some("function_call"), Some(id)) => Self::Call(id.into()),
            (Some("function_call_output"), Some(id)) => Self::Result(id.into()),
            _ if part["role"] == "assistant" => Self::Answer(said()),
            // Agents change the blank space in a prompt, and put some before what may be the mention of a file.
            _ => Self::Prompt(Vec::from_iter(said().split_whitespace()).join(" ").replace(" @", "@")),
        }
    }

    pub(super) fn call_id(&self) -> Option<&str> {
        match self {
            Self::Call(id) | Self::Result(id) => Some(id),
            Self::Prompt(_) | Self::Answer(_) => None,
        }
    }

    pub(super) fn describe(&self) -> String {
        match self {
            Self::Prompt(text) => format!("the prompt: {text}"),
            Self::Answer(text) => format!("the answer: {text}"),
            Self::Call(id) => format!("the call {id}"),
            Self::Result(id) => format!("the result of {id}"),
        }
    }
}

/// The marks of one recorded thread.
#[derive(Default)]
pub(super) struct Outline {
    /// Those of each of its items. An item that does not count has none.
    pub(super) by_item: Vec<Vec<Mark>>,
    pub(super) counted: HashSet<Mark>,
    /// The calls that it has, whether they are its own or were copied from its parent.
    pub(super) call_ids: HashSet<String>,
}

impl Outline {
    /// `first_request` is the thread's. A sub-agent's task is what it was told before that.
    pub(super) fn of(
        trace: &Trace,
        keys: &Keys,
        thread: &Thread,
        first_request: Seq,
        prompts: &[Prompt],
    ) -> Result<Self> {
        let mut outline = Self::default();
        for (at, entry) in thread.items.iter().enumerate() {
            let Item { kind, origin, json, .. } = &entry.item;
            let typed =
                prompts.binary_search_by_key(&at, |prompt| prompt.item).ok().filter(|_| thread.parent.is_none());
            let is_task = thread.parent.is_some() && entry.seq < first_request;
            let item = match (typed, origin, kind) {
                (Some(typed), ..) => Some(Item::message(Role::User, *origin, &prompts[typed].text, &[]).json),
                (_, Origin::User | Origin::Agent, _) if is_task => Some(json.clone()),
                (_, Origin::Model(_), ItemKind::Message(_) | ItemKind::Call(_))
                | (_, Origin::Tool(_), ItemKind::Result(_)) => Some(json.clone()),
                _ => None,
            };
            let parts = item.map(|item| trace.read(&item)).transpose()?;
            let parts = parts.map(|item| keys.parts_of_item(&item, Side::Recorded)).unwrap_or_default();
            let marks: Vec<_> = parts.iter().map(Mark::of).collect();
            outline.counted.extend(marks.iter().cloned());
            outline.by_item.push(marks);
            if let ItemKind::Call(id) | ItemKind::Result(id) = kind {
                outline.call_ids.insert(id.clone());
            }
        }
        Ok(outline)
    }

    /// The first place at which a `live` conversation differs from the items at `positions`, with what each has there.
    pub(super) fn first_difference<'a>(
        &'a self,
        positions: impl Iterator<Item = usize>,
        live: impl Iterator<Item = &'a Mark>,
    ) -> Option<[Option<&'a Mark>; 2]> {
        let recorded = in_order(positions.filter_map(|at| self.by_item.get(at)).flatten());
        let live = in_order(live.filter(|mark| self.counted.contains(mark)));
        let mut pairs = (0..recorded.len().max(live.len())).map(|at| [&recorded, &live].map(|it| it.get(at).copied()));
        let [old, new] = pairs.find(|[old, new]| old != new)?;
        // What one side lacks altogether is named alone, and not against whatever moved into its place.
        Some(match (old.is_some_and(|old| !live.contains(&old)), new.is_some_and(|new| !recorded.contains(&new))) {
            (true, _) => [old, None],
            (_, true) => [None, new],
            _ => [old, new],
        })
    }
}

/// Prompts and calls, then answers, then results by their ids. Wires differ in where a response's text stands among its
/// calls, and results come as their calls end.
fn in_order<'a>(marks: impl Iterator<Item = &'a Mark>) -> Vec<&'a Mark> {
    let mut marks: Vec<_> = marks.collect();
    marks.sort_by_key(|mark| match *mark {
        Mark::Prompt(_) | Mark::Call(_) => (0, ""),
        Mark::Answer(_) => (1, ""),
        Mark::Result(id) => (2, id.as_str()),
    });
    marks
}
