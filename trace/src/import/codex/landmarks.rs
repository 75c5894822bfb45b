//! Recognising a copy of a parent's lines at the start of another rollout. Their times are no guide: a copy may have
//! the parent's or its own.

use std::collections::HashSet;

use super::Head;
use super::line::{Body, Line, Part};
use crate::event::{Origin, Usage};

/// What a copy of a rollout would repeat.
pub(super) struct Landmarks {
    turns: HashSet<String>,
    totals: Vec<Usage>,
}

impl Landmarks {
    pub(super) fn of(lines: &[Line]) -> Self {
        Self {
            turns: lines.iter().filter_map(turn_id).map(str::to_owned).collect(),
            totals: lines.iter().filter_map(total).collect(),
        }
    }

    /// How many of `lines` are a copy. `forked` says that their file claims to start with one.
    pub(super) fn copied(&self, lines: &[Line], forked: bool) -> usize {
        if self.turns.is_empty() {
            return if forked { self.copied_by_totals(lines) } else { 0 };
        }
        let own = lines.iter().position(|line| turn_id(line).is_some_and(|id| !self.turns.contains(id)));
        let before = &lines[..own.unwrap_or(lines.len())];
        if forked || before.iter().any(|line| turn_id(line).is_some()) { before.len() } else { 0 }
    }

    /// Old files have no turn ids. There the copy runs to the first prompt after the last total that it repeats.
    fn copied_by_totals(&self, lines: &[Line]) -> usize {
        let counts = lines.iter().enumerate().filter_map(|(at, line)| Some((at, total(line)?)));
        let repeated = counts.zip(&self.totals).take_while(|((_, ours), theirs)| ours == *theirs);
        let Some(((last, _), _)) = repeated.last() else { return 0 };
        let is_prompt =
            |line: &Line| matches!(&line.body, Body::Item(item) if matches!(item.part, Part::Input(Origin::User)));
        // A total is said again as the next request starts, which may already be the fork's own.
        let same = |line: &Line| total(line).is_some() && total(line) == total(&lines[last]);
        let first = lines[..last].iter().position(same).unwrap_or(last);
        lines[first..].iter().position(is_prompt).map_or(lines.len(), |after| first + after)
    }
}

/// How many of a sub-agent's `lines` are a copy of its parent's, when the parent's file is not here.
///
/// Such a copy ends in the turn that spawned the sub-agent, which was still open.
pub(super) fn copied_by_spawn(head: &Head, lines: &[Line]) -> usize {
    let metas = lines.iter().filter(|line| matches!(line.body, Body::Meta { .. })).count();
    let mut starts = lines.iter().enumerate().filter_map(|(at, line)| Some((at, turn_id(line)?))).peekable();
    let Some(&(first, first_id)) = starts.peek() else { return 0 };
    if let (Some(born), Some(began)) = (minted(&head.thread), minted(first_id)) {
        let own = starts.find(|(_, id)| minted(id) >= Some(born)).map_or(lines.len(), |(at, _)| at);
        return if began < born { own } else { 0 };
    }
    let (mut open, mut after) = (true, lines.iter().enumerate().skip(first + 1));
    let own = after.find(|(_, line)| {
        open &= !matches!(line.body, Body::TurnComplete(_));
        turn_id(line).is_some() && std::mem::replace(&mut open, true)
    });
    own.filter(|_| head.forked_from.is_some() || metas > 1).map_or(0, |(at, _)| at)
}

/// When an id was made, if it is a UUID of version 7, as those of threads and turns are.
fn minted(id: &str) -> Option<(u64, u32)> {
    let id = uuid::Uuid::try_parse(id).ok().filter(|id| id.get_version_num() == 7)?;
    id.get_timestamp().map(|time| time.to_unix())
}

fn turn_id(line: &Line) -> Option<&str> {
    if let Body::TurnStarted { id, .. } = &line.body { Some(id.as_str()).filter(|id| !id.is_empty()) } else { None }
}

fn total(line: &Line) -> Option<Usage> {
    if let Body::TokenCount(Some(counts)) = &line.body { Some(counts.0) } else { None }
}
