//! Following a trajectory to its continuations and its sub-agents.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use rollbook_core::FlawKind;
use rollbook_core::error::Result;
use rollbook_core::event::Settings;
use rollbook_core::json::Object;

use super::steps::{Reference, Source};
use super::{MAX_EMBEDDING, parse};
use crate::story::{Body, Spawn, Step, Thread};
use crate::{At, Derived, SourceFile};

/// The threads of the trajectory `root`, and whether it names a sub-agent that is not here.
pub(super) fn of<'a>(
    root: Object<'a>,
    files: &'a [Arc<SourceFile>],
    sources: &'a [Source<'a>],
    out: &mut Derived,
) -> Result<(Vec<Thread>, bool)> {
    let waiting = VecDeque::from([(Trajectory { file: 0, depth: 0, document: root }, None)]);
    let mut walk = Walk { files, sources, used: HashSet::from([0]), waiting, threads: Vec::new(), lacks_files: false };
    while let Some((trajectory, spawn)) = walk.waiting.pop_front() {
        walk.thread(trajectory, spawn, out)?;
    }
    Ok((walk.threads, walk.lacks_files))
}

struct Trajectory<'a> {
    file: usize,
    /// How deep it is embedded in its file.
    depth: usize,
    document: Object<'a>,
}

struct Walk<'a> {
    files: &'a [Arc<SourceFile>],
    sources: &'a [Source<'a>],
    /// The files that have been taken up, each of which is told once.
    used: HashSet<usize>,
    waiting: VecDeque<(Trajectory<'a>, Option<Spawn>)>,
    threads: Vec<Thread>,
    lacks_files: bool,
}

impl<'a> Walk<'a> {
    fn start_of(&self, trajectory: &Trajectory<'a>) -> At {
        self.sources[trajectory.file].start_of(&trajectory.document)
    }

    fn thread(&mut self, mut part: Trajectory<'a>, spawn: Option<Spawn>, out: &mut Derived) -> Result<()> {
        let mut thread = Thread { spawn, ..Thread::new(self.start_of(&part), Settings::default(), Vec::new()) };
        thread.name = part.document.object("agent").string("name").filter(|_| !self.threads.is_empty());
        loop {
            let references = self.sources[part.file].read(&part.document, &mut thread);
            self.children(&part, references, out)?;
            let Some(path) = part.document.str("continued_trajectory_ref") else { break };
            let Some(next) = self.open(part.file, &path, self.start_of(&part), out)? else { break };
            part = next;
            // The next file repeats whatever context it starts with.
            thread.steps.push(Step { at: self.start_of(&part), own: true, body: Body::Rewind(None) });
        }
        self.threads.push(thread);
        Ok(())
    }

    fn children(&mut self, parent: &Trajectory<'a>, references: Vec<Reference>, out: &mut Derived) -> Result<()> {
        let inner = |document| Trajectory { file: parent.file, depth: parent.depth + 1, document };
        let documents = parent.document.array("subagent_trajectories").into_iter();
        let mut embedded: Vec<_> = documents.map(|document| Object::of(document).map(inner)).collect();
        if parent.depth == MAX_EMBEDDING && !std::mem::take(&mut embedded).is_empty() {
            let message = format!("sub-agents are embedded more than {MAX_EMBEDDING} deep; those below are not read");
            out.flaw(FlawKind::Damage, self.start_of(parent).place, message);
        }
        let id_of = |child: &Option<Trajectory<'_>>| child.as_ref()?.document.string("trajectory_id");
        let by_id: HashMap<_, _> = embedded.iter().zip(0..).filter_map(|(it, at)| Some((id_of(it)?, at))).collect();
        for Reference { at, step, call_id, id, path } in references {
            let child = match (id.and_then(|id| by_id.get(&id).copied()), path) {
                (Some(index), _) => embedded.get_mut::<usize>(index).and_then(Option::take),
                (None, Some(path)) if self.find(parent.file, &path).is_some() => {
                    self.open(parent.file, &path, at, out)?
                }
                (None, _) => {
                    self.lacks_files = true;
                    None
                }
            };
            let spawn = Spawn { thread: self.threads.len(), step, call_id };
            self.waiting.extend(child.map(|child| (child, Some(spawn))));
        }
        self.waiting.extend(embedded.into_iter().flatten().map(|unnamed| (unnamed, None)));
        Ok(())
    }

    fn find(&self, from: usize, path: &str) -> Option<usize> {
        let name = self.files[from].name_beside(path)?;
        self.files.iter().position(|file| file.name == name)
    }

    /// The file that `path` names, unless it is not here or has been taken up.
    fn open(&mut self, from: usize, path: &str, at: At, out: &mut Derived) -> Result<Option<Trajectory<'a>>> {
        let Some(file) = self.find(from, path) else { return Ok(None) };
        if self.used.insert(file) {
            return Ok(Some(Trajectory {
                file,
                depth: 0,
                document: parse(&self.files[file], self.sources[file].bytes)?,
            }));
        }
        // Files are listed parents first, so a second mention of a later one is no cycle.
        if file <= from {
            out.flaw(
                FlawKind::MissingParent,
                at.place,
                format!("it names {path}, which comes before it in the session"),
            );
        }
        Ok(None)
    }
}
