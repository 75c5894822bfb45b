//! Putting each thread's lines together from a session's rollouts, and telling which of them are its own work.
//!
//! A fork or revert either points into another file with `history_base`, or starts with a copy of its parent's lines.
//! Inherited lines give history only, so that no work is counted twice.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rollbook_core::FlawKind;
use rollbook_core::error::Result;
use rollbook_core::event::Place;

use super::copied::{Landmarks, Outline};
use super::head::Head;
use super::line::{Body, Line};
use super::queue::LineQueue;
use super::segment::Segment;
use crate::derived::{At, Derived};
use crate::file::SourceFile;

/// The parent of each thread.
pub(super) fn parents<'a>(heads: impl Iterator<Item = &'a Head>) -> HashMap<&'a str, Option<&'a str>> {
    heads.map(|head| (head.thread.as_str(), head.parent.as_deref())).collect()
}

/// The furthest ancestor of `thread` whose file is here. Of a cycle of parents, the least id is the root.
pub(super) fn root_of<'a>(thread: &'a str, parents: &HashMap<&'a str, Option<&'a str>>) -> &'a str {
    let ancestors = std::iter::successors(Some(thread), |thread| {
        parents.get(thread)?.filter(|parent| parents.contains_key(parent))
    });
    let mut line = Vec::new();
    let mut seen = HashMap::new();
    for ancestor in ancestors {
        if let Some(first) = seen.insert(ancestor, line.len()) {
            return line[first..].iter().copied().min().unwrap_or(thread);
        }
        line.push(ancestor);
    }
    line.last().copied().unwrap_or(thread)
}

/// The rollouts of one session, and those that it inherits from.
pub(super) struct Family<'a> {
    /// Each rollout, with its index among the session's files.
    members: Vec<(u32, &'a SourceFile, Head)>,
}

/// One thread's lines, across its files and what they inherit.
pub(super) struct ThreadLines<'a> {
    pub(super) head: &'a Head,
    pub(super) file: u32,
    pub(super) lines: LineQueue<'a>,
    /// Whether its files mark turns. If not, each prompt starts one.
    pub(super) marks_turns: bool,
    pub(super) reports_usage: bool,
}

impl<'a> ThreadLines<'a> {
    fn of((head, file, segments): (&'a Head, u32, Vec<Segment<'a>>)) -> Result<Self> {
        let has = |wanted: fn(&Body) -> bool| {
            segments
                .iter()
                .try_fold(false, |found, segment| if found { Ok(true) } else { segment.any(|it| wanted(&it.body)) })
        };
        let marks_turns = has(|body| matches!(body, Body::TurnStarted { .. }))?;
        let reports_usage = has(|body| matches!(body, Body::TokenCount(Some(_)) | Body::UsageRecord { .. }))?;
        Ok(Self { head, file, lines: LineQueue::of(segments), marks_turns, reports_usage })
    }
}

impl<'a> Family<'a> {
    pub(super) fn of(files: &'a [Arc<SourceFile>]) -> Result<Self> {
        let mut members = Vec::new();
        for (index, file) in (0..).zip(files) {
            members.extend(Head::read(file)?.map(|head| (index, &**file, head)));
        }
        Ok(Self { members })
    }

    pub(super) fn has(&self, thread: &str) -> bool {
        self.members.iter().any(|(.., head)| head.thread == thread)
    }

    pub(super) fn path(&self) -> std::path::PathBuf {
        self.members.first().map(|(_, file, _)| file.path.clone()).unwrap_or_default()
    }

    /// The threads of the session `id`: its root, then the others in the order of their files.
    ///
    /// Together, they hold the lines of about `bytes` of their files in memory.
    pub(super) fn threads(&self, id: &str, bytes: u64, out: &mut Derived) -> Result<Vec<ThreadLines<'_>>> {
        let batch_bytes = (bytes / self.members.len().max(1) as u64).max(1);
        let mut parents = parents(self.members.iter().map(|(.., head)| head));
        parents.entry(id).and_modify(|parent| *parent = None);
        let mut threads: Vec<(&Head, u32, Vec<Segment<'_>>)> = Vec::new();
        // A parent is read once for this, however many children it has.
        let mut landmarks = HashMap::new();
        for member @ (index, _, head) in self.members.iter().filter(|(.., head)| root_of(&head.thread, &parents) == id)
        {
            let mut own = Segment::open(member, None, batch_bytes)?;
            own.copied = self.copied(head, &own, batch_bytes, &mut landmarks)?;
            let at = At::start(*index, head.started);
            if let Some(parent) = head.parent.as_deref().filter(|_| head.thread == id)
                && parents.contains_key(parent)
                && root_of(parent, &parents) == id
            {
                let message = format!("its parent is thread {parent}, whose own parents lead back here");
                out.flaw(FlawKind::MissingParent, at.place, message);
            }
            let mut segments = vec![Segment::of(Line { at, ordinal: None, is_own: true, body: Body::FileStarted })];
            segments.extend(self.inherited(head, at.place, batch_bytes, out)?.into_iter().rev());
            segments.push(own);
            match threads.iter_mut().find(|(first, ..)| first.thread == head.thread) {
                Some((.., earlier)) => earlier.append(&mut segments),
                None => threads.push((head, *index, segments)),
            }
        }
        threads.into_iter().map(ThreadLines::of).collect()
    }

    fn member(&self, rollout: &str) -> Option<&(u32, &'a SourceFile, Head)> {
        self.members.iter().find(|(.., head)| head.rollout == rollout)
    }

    /// The lines that `head` reaches through a chain of `history_base`, the latest file first.
    fn inherited(&self, head: &Head, place: Place, batch_bytes: u64, out: &mut Derived) -> Result<Vec<Segment<'_>>> {
        let mut segments = Vec::new();
        let mut visited = HashSet::from([&head.rollout]);
        let mut end = u64::MAX;
        let mut next = head.base.as_ref();
        while let Some((rollout, before)) = next {
            let Some(member @ (.., base)) = self.member(rollout).filter(|_| visited.insert(rollout)) else {
                let problem = if self.member(rollout).is_some() {
                    "whose own history leads back here"
                } else {
                    "which is not among the files given"
                };
                out.flaw(FlawKind::MissingParent, place, format!("the history starts in rollout {rollout}, {problem}"));
                break;
            };
            end = end.min(*before);
            segments.push(Segment::open(member, Some(end), batch_bytes)?);
            next = base.base.as_ref();
        }
        Ok(segments)
    }

    /// How many lines at the start of a file are a copy of its parent's.
    fn copied(
        &self,
        head: &Head,
        lines: &Segment<'_>,
        batch_bytes: u64,
        parents: &mut HashMap<u32, Landmarks>,
    ) -> Result<usize> {
        let parent = head.forked_from.as_ref().or(head.parent.as_ref()).filter(|_| head.base.is_none());
        Ok(match (head.own_from, parent.and_then(|parent| self.member(parent))) {
            (Some(own_from), _) => {
                let mut copied = 0;
                lines.any(|line| {
                    let is_own = line.ordinal.is_none_or(|ordinal| ordinal >= own_from);
                    copied += usize::from(!is_own);
                    is_own
                })?;
                copied
            }
            (None, Some(parent @ (index, ..))) => {
                let landmarks = match parents.entry(*index) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(slot) => {
                        slot.insert(Landmarks::of(&Outline::of(&Segment::open(parent, None, batch_bytes)?)?))
                    }
                };
                landmarks.copied(&Outline::of(lines)?, head.forked_from.is_some())
            }
            (None, None) if head.parent.is_some() && head.base.is_none() => Outline::of(lines)?.copied_by_spawn(head),
            // Without the parent's file the copy cannot be found, and it is all that is left of that work anyway.
            (None, None) => 0,
        })
    }
}
