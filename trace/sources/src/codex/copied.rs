//! Recognising a copy of a parent's lines at the start of another rollout. Their times do not help: a copy may have
//! the parent's or its own.

use std::collections::HashSet;

use rollbook_core::error::Result;
use rollbook_core::event::{Origin, Usage};

use super::head::Head;
use super::line::{Body, Purpose};
use super::segment::Segment;

/// A line that helps to tell where a copy ends.
#[derive(PartialEq)]
enum Mark {
    Meta,
    Turn(String),
    Prompt,
    Total(Usage),
    Complete,
}

/// The marks of one rollout.
#[derive(Default)]
pub(super) struct Outline {
    marks: Vec<Mark>,
    /// For each mark, how many lines come before it; and last, how many there are.
    lines_before: Vec<usize>,
}

impl Outline {
    pub(super) fn of(segment: &Segment<'_>) -> Result<Self> {
        let mut outline = Self::default();
        let mut lines = 0;
        segment.any(|line| {
            let mark = match &line.body {
                Body::Meta { .. } => Some(Mark::Meta),
                Body::TurnStarted { id, .. } if !id.is_empty() => Some(Mark::Turn(id.clone())),
                Body::Item(item) if matches!(item.purpose, Purpose::Input(Origin::User)) => Some(Mark::Prompt),
                Body::TokenCount(Some(counts)) => Some(Mark::Total(counts.0)),
                Body::TurnComplete(_) => Some(Mark::Complete),
                _ => None,
            };
            outline.lines_before.extend(mark.is_some().then_some(lines));
            outline.marks.extend(mark);
            lines += 1;
            false
        })?;
        outline.lines_before.push(lines);
        Ok(outline)
    }

    /// How many lines come before the mark `at`; with `None`, all of them.
    fn before(&self, at: Option<usize>) -> usize {
        self.lines_before[at.unwrap_or(self.marks.len())]
    }

    /// How many of a sub-agent's lines are a copy of its parent's, when the parent's file is not here.
    ///
    /// Such a copy ends in the turn that spawned the sub-agent, which was still open.
    pub(super) fn copied_by_spawn(&self, head: &Head) -> usize {
        let marks = || self.marks.iter().enumerate();
        let metas = self.marks.iter().filter(|mark| **mark == Mark::Meta).count();
        let mut starts = marks().filter_map(|(at, mark)| Some((at, turn_id(mark)?))).peekable();
        let Some(&(first, first_id)) = starts.peek() else { return 0 };
        if let (Some(thread_created), Some(turn_created)) = (created_at(&head.thread), created_at(first_id)) {
            let own = starts.find(|(_, id)| created_at(id) >= Some(thread_created)).map(|(at, _)| at);
            return if turn_created < thread_created { self.before(own) } else { 0 };
        }
        let mut open = true;
        let own = marks().skip(first + 1).find(|(_, mark)| {
            open &= **mark != Mark::Complete;
            turn_id(mark).is_some() && std::mem::replace(&mut open, true)
        });
        own.filter(|_| head.forked_from.is_some() || metas > 1).map_or(0, |(at, _)| self.before(Some(at)))
    }
}

/// What a copy of a rollout would repeat.
pub(super) struct CopyFingerprint {
    turns: HashSet<String>,
    /// Kept only where there are no turn ids.
    totals: Vec<Usage>,
}

impl CopyFingerprint {
    pub(super) fn of(Outline { marks, .. }: &Outline) -> Self {
        let turns: HashSet<_> = marks.iter().filter_map(turn_id).map(str::to_owned).collect();
        Self { totals: marks.iter().filter_map(total).filter(|_| turns.is_empty()).collect(), turns }
    }

    /// How many lines of the rollout with this `outline` are a copy. `forked` says that it claims to start with one.
    pub(super) fn copied(&self, outline: &Outline, forked: bool) -> usize {
        if self.turns.is_empty() {
            return if forked { self.copied_by_totals(outline) } else { 0 };
        }
        let marks = &outline.marks;
        let own = marks.iter().position(|mark| turn_id(mark).is_some_and(|id| !self.turns.contains(id)));
        let before = &marks[..own.unwrap_or(marks.len())];
        if forked || before.iter().any(|mark| turn_id(mark).is_some()) { outline.before(own) } else { 0 }
    }

    /// Old files have no turn ids. There the copy runs to the first prompt after the last total that it repeats.
    fn copied_by_totals(&self, outline: &Outline) -> usize {
        let marks = &outline.marks;
        let counts = marks.iter().enumerate().filter_map(|(at, mark)| Some((at, total(mark)?)));
        let repeated = counts.zip(&self.totals).take_while(|((_, ours), theirs)| ours == *theirs);
        let Some(((last, _), _)) = repeated.last() else { return 0 };
        // A total is repeated as the next request starts, which may already be the fork's own.
        let first = marks[..last].iter().position(|mark| *mark == marks[last]).unwrap_or(last);
        outline.before(marks[first..].iter().position(|mark| *mark == Mark::Prompt).map(|after| first + after))
    }
}

/// When an id was made, if it is a UUID of version 7, as those of threads and turns are.
fn created_at(id: &str) -> Option<(u64, u32)> {
    let id = uuid::Uuid::try_parse(id).ok().filter(|id| id.get_version_num() == 7)?;
    id.get_timestamp().map(|time| time.to_unix())
}

fn turn_id(mark: &Mark) -> Option<&str> {
    if let Mark::Turn(id) = mark { Some(id) } else { None }
}

fn total(mark: &Mark) -> Option<Usage> {
    if let Mark::Total(total) = mark { Some(*total) } else { None }
}
