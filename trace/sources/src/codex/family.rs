//! Putting each thread's lines together from a session's rollouts, and telling which of them are its own work.
//!
//! A fork or revert either points into another file with `history_base`, or starts with a copy of its parent's lines.
//! Inherited lines give history only, so that no work is counted twice.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rollbook_core::FlawKind;
use rollbook_core::error::{Error, Result};
use rollbook_core::event::Place;

use super::copied::{CopyFingerprint, Outline};
use super::head::Head;
use super::line::{Body, Line};
use super::queue::LineQueue;
use super::segment::{Member, Segment};
use crate::derived::{At, Derived};
use crate::file::SourceFile;

/// How many forks and reverts may follow from each other. Each is read with all the history that it inherits.
pub(super) const MAX_BASES: usize = 1000;

/// The parent of each thread.
pub(super) fn parents<'a>(heads: impl Iterator<Item = &'a Head>) -> HashMap<&'a str, Option<&'a str>> {
    heads.map(|head| (head.thread.as_str(), head.parent.as_deref())).collect()
}

/// For each thread, its furthest ancestor whose file is here. Of a cycle of parents, the least id is the root.
pub(super) fn roots<'a>(parents: &HashMap<&'a str, Option<&'a str>>) -> HashMap<&'a str, &'a str> {
    let mut roots = HashMap::with_capacity(parents.len());
    for start in parents.keys().copied() {
        let mut line = Vec::new();
        let mut seen = HashMap::new();
        let mut thread = start;
        let root = loop {
            if let Some(root) = roots.get(thread) {
                break *root;
            }
            if let Some(first) = seen.insert(thread, line.len()) {
                break line[first..].iter().copied().min().unwrap_or(thread);
            }
            line.push(thread);
            match parents[thread].filter(|parent| parents.contains_key(parent)) {
                Some(parent) => thread = parent,
                None => break thread,
            }
        };
        roots.extend(line.into_iter().map(|thread| (thread, root)));
    }
    roots
}

/// The rollouts of one session, and those that it inherits from.
pub(super) struct Family<'a> {
    members: Vec<Member<'a>>,
}

/// The members of a family by what `history_base` calls them.
type ByRollout<'a> = HashMap<&'a str, &'a Member<'a>>;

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
            members.extend(Head::remembered(file)?.map(|head| (index, &**file, head)));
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
        let by_rollout: ByRollout<'_> = self.members.iter().rev().map(|it| (it.2.rollout.as_str(), it)).collect();
        let mut parents = parents(self.members.iter().map(|(.., head)| &**head));
        parents.entry(id).and_modify(|parent| *parent = None);
        let roots = roots(&parents);
        let is_own = |thread: &str| roots.get(thread) == Some(&id);
        let mut threads: Vec<(&Head, u32, Vec<Segment<'_>>)> = Vec::new();
        let mut places = HashMap::new();
        // A parent is read once for this, however many children it has.
        let mut fingerprints = HashMap::new();
        for member @ (index, _, head) in self.members.iter().filter(|(.., head)| is_own(&head.thread)) {
            let mut own = Segment::open(member, None, batch_bytes)?;
            own.copied = copied(head, &by_rollout, &own, batch_bytes, &mut fingerprints)?;
            let at = At::start(*index, head.started);
            if let Some(parent) = head.parent.as_deref().filter(|parent| head.thread == id && is_own(parent)) {
                let message = format!("its parent is thread {parent}, whose own parents lead back here");
                out.flaw(FlawKind::MissingParent, at.place, message);
            }
            let mut segments = vec![Segment::of(Line { at, ordinal: None, is_own: true, body: Body::FileStarted })];
            segments.extend(inherited(member, &by_rollout, batch_bytes, out)?.into_iter().rev());
            segments.push(own);
            let place = *places.entry(&head.thread).or_insert_with(|| {
                threads.push((head, *index, Vec::new()));
                threads.len() - 1
            });
            threads[place].2.append(&mut segments);
        }
        threads.into_iter().map(ThreadLines::of).collect()
    }
}

/// The lines that a rollout reaches through a chain of `history_base`, the latest file first.
fn inherited<'a>(
    (index, file, head): &'a Member<'a>,
    by_rollout: &ByRollout<'a>,
    batch_bytes: u64,
    out: &mut Derived,
) -> Result<Vec<Segment<'a>>> {
    let mut bases = Vec::new();
    let mut visited = HashSet::from([head.rollout.as_str()]);
    let mut end = u64::MAX;
    let mut next = head.base.as_ref();
    while let Some((rollout, before)) = next {
        let member = by_rollout.get(rollout.as_str()).copied();
        let Some(member @ (.., base)) = member.filter(|_| visited.insert(rollout)) else {
            let problem = if member.is_some() {
                "whose own history leads back here"
            } else {
                "which is not among the files given"
            };
            let message = format!("the history starts in rollout {rollout}, {problem}");
            out.flaw(FlawKind::MissingParent, Place::new(*index, 1), message);
            break;
        };
        end = end.min(*before);
        bases.push((member, end));
        next = base.base.as_ref();
    }
    if bases.len() > MAX_BASES {
        let reason =
            format!("its history goes back through more than {MAX_BASES} forks; copy the later ones to a folder");
        return Err(Error::Unsupported { path: file.path.clone(), reason });
    }
    let mut segments = Vec::new();
    let mut has_total = false;
    for (member, end) in bases {
        // A fork counts its tokens from the latest total that it inherits, and nothing before that changes a total.
        if has_total {
            out.is_abridged = true;
            break;
        }
        let segment = Segment::open(member, Some(end), batch_bytes)?;
        has_total = out.may_abridge && segment.any(|line| matches!(line.body, Body::TokenCount(Some(_))))?;
        segments.push(segment);
    }
    Ok(segments)
}

/// How many lines at the start of a file are a copy of its parent's.
fn copied(
    head: &Head,
    by_rollout: &ByRollout<'_>,
    lines: &Segment<'_>,
    batch_bytes: u64,
    parents: &mut HashMap<u32, CopyFingerprint>,
) -> Result<usize> {
    let parent = head.forked_from.as_ref().or(head.parent.as_ref()).filter(|_| head.base.is_none());
    Ok(match (head.own_from, parent.and_then(|parent| by_rollout.get(parent.as_str()).copied())) {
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
            let fingerprint = match parents.entry(*index) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => {
                    slot.insert(CopyFingerprint::of(&Outline::of(&Segment::open(parent, None, batch_bytes)?)?))
                }
            };
            fingerprint.copied(&Outline::of(lines)?, head.forked_from.is_some())
        }
        (None, None) if head.parent.is_some() && head.base.is_none() => Outline::of(lines)?.copied_by_spawn(head),
        // Without the parent's file the copy cannot be found, and it is all that is left of that work anyway.
        (None, None) => 0,
    })
}
