//! Which rollouts belong together, and which of a thread's lines are its own work.
//!
//! A sub-agent's file names its parent. A fork or revert either points into another file with `history_base`, or
//! starts with a copy of its parent's lines. Inherited lines give history only, so that no work is counted twice.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use rollbook_core::FlawKind;
use rollbook_core::data::Data;
use rollbook_core::error::Result;
use rollbook_core::event::Place;

use super::Head;
use super::landmarks::{Landmarks, Outline};
use super::line::{Body, Line};
use super::piece::Piece;
use super::queue::Queue;
use crate::{At, Candidate, Derived, Group, SkippedCopies, SourceFile};

/// Sorts rollouts into sessions. A session's own files come first, its root's before all.
///
/// `traced` are the threads that have bundles, which hold their sub-agents too. Also returns each thread's session.
pub(super) fn group(
    mut candidates: Vec<Candidate>,
    traced: &HashSet<&str>,
    skipped_copies: &mut SkippedCopies,
) -> (Vec<Group>, HashMap<String, String>) {
    // Of two copies of one rollout, the plain one wins, and then the longer.
    candidates
        .sort_by_cached_key(|it| (it.head.rollout.clone(), it.file.is_compressed(), u64::MAX - it.file.stored_bytes()));
    candidates.dedup_by(|later, kept| {
        later.head.rollout == kept.head.rollout && skipped_copies.pass_over(&later.file, &kept.file)
    });
    candidates.sort_by(|a, b| (a.head.started, &a.file.path).cmp(&(b.head.started, &b.file.path)));
    let mut parents = parents(candidates.iter().map(|it| &it.head));
    for thread in traced {
        parents.entry(thread).or_default();
    }
    let by_rollout: HashMap<&str, &Candidate> = candidates.iter().map(|it| (it.head.rollout.as_str(), it)).collect();
    let mut sessions: BTreeMap<&str, Vec<&Candidate>> = BTreeMap::new();
    for candidate in &candidates {
        sessions.entry(root_of(&candidate.head.thread, &parents)).or_default().push(candidate);
    }
    let with_bases = |(id, mut own): (&str, Vec<&Candidate>)| {
        own.sort_by_key(|it| it.head.thread != id);
        let mut files: Vec<_> = own.iter().map(|it| it.file.clone()).collect();
        let mut known: HashSet<String> = own.iter().map(|it| it.head.rollout.clone()).collect();
        for candidate in &own {
            let mut next = inherits_from(&candidate.head);
            while let Some(rollout) = next.take().filter(|rollout| known.insert(rollout.clone())) {
                let given = by_rollout.get(rollout.as_str()).map(|base| (base.file.clone(), base.head.clone()));
                let wanted = candidate.alone && candidate.head.base.is_some();
                if let Some((file, head)) = given.or_else(|| wanted.then(|| nearby(&candidate.file.path, &rollout))?) {
                    files.push(file);
                    next = inherits_from(&head);
                }
            }
        }
        (own.first().and_then(|it| it.head.started), id.to_owned(), files)
    };
    let mut sessions: Vec<_> = sessions.into_iter().map(with_bases).collect();
    sessions.sort_by_key(|(started, ..)| *started);
    let roots = traced.iter().map(|thread| (thread.to_string(), root_of(thread, &parents).to_owned())).collect();
    (sessions.into_iter().map(|(_, id, files)| (id, files)).collect(), roots)
}

fn inherits_from(head: &Head) -> Option<String> {
    head.base.as_ref().map(|(rollout, _)| rollout.clone()).or_else(|| head.forked_from.clone())
}

fn parents<'a>(heads: impl Iterator<Item = &'a Head>) -> HashMap<&'a str, Option<&'a str>> {
    heads.map(|head| (head.thread.as_str(), head.parent.as_deref())).collect()
}

/// The furthest ancestor of `thread` whose file is here. Of a cycle of parents, the least id is the root.
fn root_of<'a>(thread: &'a str, parents: &HashMap<&'a str, Option<&'a str>>) -> &'a str {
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

/// Looks for a rollout in the folder of `file` or, if that is in a Codex home, among its live and archived sessions.
fn nearby(file: &Path, rollout: &str) -> Option<(Arc<SourceFile>, Head)> {
    let file = std::path::absolute(file).ok()?;
    let above = |levels, name| file.ancestors().nth(levels).filter(|folder| folder.ends_with(name))?.parent();
    let home = above(4, "sessions").or(above(1, "archived_sessions")).or(above(4, "archived_sessions"));
    let (folders, depth) = match home {
        Some(home) => (vec![home.join("sessions"), home.join("archived_sessions")], 4),
        None => (vec![file.parent()?.to_owned()], 1),
    };
    let entries =
        folders.into_iter().flat_map(|folder| walkdir::WalkDir::new(folder).max_depth(depth).sort_by_file_name());
    entries.flatten().filter(|entry| entry.file_type().is_file()).find_map(|entry| {
        let name = entry.file_name().to_str().filter(|name| name.contains(rollout))?.to_owned();
        let file = SourceFile::new(entry.path().to_owned(), name, Data::Path(entry.path().to_owned()));
        let head = Head::read(&file).ok()?.filter(|head| head.rollout == rollout)?;
        Some((file.into(), head))
    })
}

/// The rollouts of one session, and those that it inherits from.
pub(super) struct Family<'a> {
    members: Vec<(u32, &'a SourceFile, Head)>,
}

/// One thread's lines, across its files and what they inherit.
pub(super) struct ThreadLines<'a> {
    pub(super) head: &'a Head,
    pub(super) file: u32,
    pub(super) lines: Queue<'a>,
    /// Whether its files mark turns. If not, each prompt starts one.
    pub(super) marks_turns: bool,
    pub(super) reports_usage: bool,
}

impl<'a> ThreadLines<'a> {
    fn of((head, file, pieces): (&'a Head, u32, Vec<Piece<'a>>)) -> Result<Self> {
        let has = |wanted: fn(&Body) -> bool| {
            pieces
                .iter()
                .try_fold(false, |found, piece| if found { Ok(true) } else { piece.any(|it| wanted(&it.body)) })
        };
        let marks_turns = has(|body| matches!(body, Body::TurnStarted { .. }))?;
        let reports_usage = has(|body| matches!(body, Body::TokenCount(Some(_)) | Body::UsageRecord { .. }))?;
        Ok(Self { head, file, lines: Queue::of(pieces), marks_turns, reports_usage })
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
    /// Together, they have the lines of about `bytes` of their files at hand.
    pub(super) fn threads(&self, id: &str, bytes: u64, out: &mut Derived) -> Result<Vec<ThreadLines<'_>>> {
        let batch_bytes = (bytes / self.members.len().max(1) as u64).max(1);
        let mut parents = parents(self.members.iter().map(|(.., head)| head));
        parents.entry(id).and_modify(|parent| *parent = None);
        let mut threads: Vec<(&Head, u32, Vec<Piece<'_>>)> = Vec::new();
        // A parent is read once for this, however many children it has.
        let mut landmarks = HashMap::new();
        for member @ (index, _, head) in self.members.iter().filter(|(.., head)| root_of(&head.thread, &parents) == id)
        {
            let mut own = Piece::open(member, None, batch_bytes)?;
            own.copied = self.copied(head, &own, batch_bytes, &mut landmarks)?;
            let at = At { place: Place::new(*index, 1), time: head.started };
            if let Some(parent) = head.parent.as_deref().filter(|_| head.thread == id)
                && parents.contains_key(parent)
                && root_of(parent, &parents) == id
            {
                let message = format!("its parent is thread {parent}, whose own parents lead back here");
                out.flaw(FlawKind::MissingParent, at.place, message);
            }
            let mut pieces = vec![Piece::of(Line { at, ordinal: None, own: true, body: Body::FileStarted })];
            pieces.extend(self.inherited(head, at.place, batch_bytes, out)?.into_iter().rev());
            pieces.push(own);
            match threads.iter_mut().find(|(first, ..)| first.thread == head.thread) {
                Some((.., earlier)) => earlier.append(&mut pieces),
                None => threads.push((head, *index, pieces)),
            }
        }
        threads.into_iter().map(ThreadLines::of).collect()
    }

    fn member(&self, rollout: &str) -> Option<&(u32, &'a SourceFile, Head)> {
        self.members.iter().find(|(.., head)| head.rollout == rollout)
    }

    /// The lines that `head` reaches through a chain of `history_base`, the latest file first.
    fn inherited(&self, head: &Head, place: Place, batch_bytes: u64, out: &mut Derived) -> Result<Vec<Piece<'_>>> {
        let mut pieces = Vec::new();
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
            pieces.push(Piece::open(member, Some(end), batch_bytes)?);
            next = base.base.as_ref();
        }
        Ok(pieces)
    }

    /// How many lines at the start of a file are a copy of its parent's.
    fn copied(
        &self,
        head: &Head,
        lines: &Piece<'_>,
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
                        slot.insert(Landmarks::of(&Outline::of(&Piece::open(parent, None, batch_bytes)?)?))
                    }
                };
                landmarks.copied(&Outline::of(lines)?, head.forked_from.is_some())
            }
            (None, None) if head.parent.is_some() && head.base.is_none() => Outline::of(lines)?.copied_by_spawn(head),
            // Without the parent there is no telling, and the copy is all that is left of that work.
            (None, None) => 0,
        })
    }
}
