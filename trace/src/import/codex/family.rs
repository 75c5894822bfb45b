//! Which rollouts belong together, and which of a thread's lines are its own work.
//!
//! A sub-agent's file names its parent. A fork or revert either points into another file with `history_base`, or
//! starts with a copy of its parent's lines. Inherited lines give history only, so that no work is counted twice.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::Head;
use super::landmarks::{Landmarks, copied_by_spawn};
use super::line::{self, Body, Line};
use crate::FlawKind;
use crate::data::Data;
use crate::error::Result;
use crate::event::Place;
use crate::import::{At, Candidate, Derived, Group, SourceFile};

/// Sorts rollouts into sessions. A session's own files come first, its root's before all.
///
/// `traced` are the threads that have bundles, which hold their sub-agents too. Also returns each thread's session.
pub(super) fn group(mut candidates: Vec<Candidate>, traced: &HashSet<&str>) -> (Vec<Group>, HashMap<String, String>) {
    // Of two copies of one rollout, the plain one wins, and then the longer.
    candidates
        .sort_by_cached_key(|it| (it.head.rollout.clone(), it.file.is_compressed(), u64::MAX - it.file.stored_bytes()));
    candidates.dedup_by(|later, kept| later.head.rollout == kept.head.rollout);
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
    let (mut line, mut seen) = (Vec::new(), HashMap::new());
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
    pub(super) lines: Vec<Line>,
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
    pub(super) fn threads(&self, id: &str, out: &mut Derived) -> Result<Vec<ThreadLines<'_>>> {
        let mut parents = parents(self.members.iter().map(|(.., head)| head));
        parents.entry(id).and_modify(|parent| *parent = None);
        let mut threads: Vec<ThreadLines<'_>> = Vec::new();
        // A parent is read once for this, however many children it has.
        let mut landmarks = HashMap::new();
        for (index, file, head) in self.members.iter().filter(|(.., head)| root_of(&head.thread, &parents) == id) {
            let mut own = line::read(file, *index, head, Some(out))?;
            self.mark_copied(head, &mut own, &mut landmarks)?;
            let at = At { place: Place { file: *index, line: 1 }, time: head.started };
            if let Some(parent) = head.parent.as_deref().filter(|_| head.thread == id)
                && parents.contains_key(parent)
                && root_of(parent, &parents) == id
            {
                let message = format!("its parent is thread {parent}, whose own parents lead back here");
                out.flaw(FlawKind::MissingParent, at.place, message);
            }
            let mut lines = vec![Line { at, ordinal: None, own: true, body: Body::FileStarted }];
            lines.extend(self.inherited(head, at.place, out)?);
            // In place, since a copy would double the memory that a long thread takes.
            own.splice(0..0, lines);
            match threads.iter_mut().find(|thread| thread.head.thread == head.thread) {
                Some(thread) => thread.lines.append(&mut own),
                None => threads.push(ThreadLines { head, file: *index, lines: own }),
            }
        }
        Ok(threads)
    }

    fn member(&self, rollout: &str) -> Option<&(u32, &'a SourceFile, Head)> {
        self.members.iter().find(|(.., head)| head.rollout == rollout)
    }

    /// The lines that `head` reaches through a chain of `history_base`.
    fn inherited(&self, head: &Head, place: Place, out: &mut Derived) -> Result<Vec<Line>> {
        let (mut lines, mut visited, mut end) = (Vec::new(), HashSet::from([&head.rollout]), u64::MAX);
        let mut next = head.base.as_ref();
        while let Some((rollout, before)) = next {
            let Some((index, file, base)) = self.member(rollout).filter(|_| visited.insert(rollout)) else {
                let problem = if self.member(rollout).is_some() {
                    "whose own history leads back here"
                } else {
                    "which is not among the files given"
                };
                out.flaw(FlawKind::MissingParent, place, format!("the history starts in rollout {rollout}, {problem}"));
                break;
            };
            end = end.min(*before);
            let earlier = line::read(file, *index, base, None)?
                .into_iter()
                .take_while(|line| line.ordinal.is_none_or(|ordinal| ordinal < end));
            lines.splice(0..0, earlier.map(|line| Line { own: false, ..line }));
            next = base.base.as_ref();
        }
        Ok(lines)
    }

    /// Marks the lines at the start of a file that are a copy of its parent's.
    fn mark_copied(&self, head: &Head, lines: &mut [Line], parents: &mut HashMap<u32, Landmarks>) -> Result<()> {
        let parent = head.forked_from.as_ref().or(head.parent.as_ref()).filter(|_| head.base.is_none());
        let copied = match (head.own_from, parent.and_then(|parent| self.member(parent))) {
            (Some(own_from), _) => {
                lines.iter().take_while(|line| line.ordinal.is_some_and(|ordinal| ordinal < own_from)).count()
            }
            (None, Some((index, file, parent))) => {
                let landmarks = match parents.entry(*index) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(slot) => slot.insert(Landmarks::of(&line::read(file, *index, parent, None)?)),
                };
                landmarks.copied(lines, head.forked_from.is_some())
            }
            (None, None) if head.parent.is_some() && head.base.is_none() => copied_by_spawn(head, lines),
            // Without the parent there is no telling, and the copy is all that is left of that work.
            (None, None) => 0,
        };
        lines[..copied].iter_mut().for_each(|line| line.own = false);
        Ok(())
    }
}
