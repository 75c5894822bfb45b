//! Following a trajectory to its continuations and its sub-agents.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use rollbook_core::FlawKind;
use rollbook_core::builder::SessionStart;
use rollbook_core::error::Result;
use rollbook_core::event::{Gap, Settings};
use rollbook_core::json::Object;

use super::NAME;
use super::document::{MAX_EMBEDDING, load, parse};
use super::steps::{IndexedFile, Reference};
use crate::derived::{At, Derived};
use crate::file::SourceFile;
use crate::transcript::{self, Body, Spawn, Step, Thread};

pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let contents = files.iter().map(|file| load(file)).collect::<Result<Vec<_>>>()?;
    let sources: Vec<_> = contents.iter().zip(0..).map(|(bytes, index)| IndexedFile::new(index, bytes)).collect();
    let (Some(first), Some(bytes)) = (files.first(), contents.first()) else { return Ok(()) };
    let root = parse(first, bytes)?;
    let agent = root.object("agent");
    // Rollbook's own export says what the session that it was made from lacked.
    let declared = root.object("extra").array("not_recorded").into_iter();
    let mut gaps: Vec<Gap> = declared.filter_map(|gap| serde_json::from_str(gap.get()).ok()).collect();

    let waiting = VecDeque::from([(Trajectory { file: 0, depth: 0, document: root }, None)]);
    let used = HashSet::from([0]);
    let mut walk = Walk { files, sources: &sources, used, waiting, threads: Vec::new(), lacks_files: false };
    while let Some((trajectory, spawn)) = walk.waiting.pop_front() {
        walk.thread(trajectory, spawn, out)?;
    }

    let name = agent.string("name").unwrap_or_else(|| NAME.into());
    let version = agent.string("version").unwrap_or_default();
    let found = walk.gaps();
    gaps.retain(|gap| !found.contains(gap));
    gaps.splice(..0, found);
    transcript::write_events(SessionStart { version, ..SessionStart::new(id, name, gaps) }, walk.threads, out);
    Ok(())
}

struct Trajectory<'a> {
    file: usize,
    /// How deep it is embedded in its file.
    depth: usize,
    document: Object<'a>,
}

struct Walk<'a> {
    files: &'a [Arc<SourceFile>],
    sources: &'a [IndexedFile<'a>],
    /// The files that have been opened. Each is read only once.
    used: HashSet<usize>,
    waiting: VecDeque<(Trajectory<'a>, Option<Spawn>)>,
    threads: Vec<Thread>,
    /// Whether a trajectory names a sub-agent that is not here.
    lacks_files: bool,
}

impl<'a> Walk<'a> {
    fn gaps(&self) -> Vec<Gap> {
        let has_usage = |step: &Step| matches!(&step.body, Body::Reply(reply) if reply.response.usage.is_some());
        let gaps = [
            (Gap::RequestBodies, true),
            (Gap::ToolSchemas, self.threads.iter().all(|thread| thread.settings.tools.is_none())),
            (Gap::HttpStatus, true),
            (Gap::Retries, true),
            (Gap::Approvals, true),
            (Gap::TurnEnds, true),
            (Gap::Usage, !self.threads.iter().flat_map(|thread| &thread.steps).any(has_usage)),
            (Gap::SubAgents, self.lacks_files),
        ];
        gaps.into_iter().filter_map(|(gap, applies)| applies.then_some(gap)).collect()
    }

    fn start_of(&self, trajectory: &Trajectory<'a>) -> At {
        self.sources[trajectory.file].start_of(&trajectory.document)
    }

    fn thread(&mut self, mut part: Trajectory<'a>, spawn: Option<Spawn>, out: &mut Derived) -> Result<()> {
        let mut thread = Thread { spawn, ..Thread::new(self.start_of(&part), Settings::default(), Vec::new()) };
        thread.name = part.document.object("agent").string("name").filter(|_| !self.threads.is_empty());
        loop {
            let references = self.sources[part.file].read(&part.document, &mut thread, out);
            self.children(&part, references, out)?;
            let Some(path) = part.document.str("continued_trajectory_ref") else { break };
            let Some(next) = self.open(part.file, &path, self.start_of(&part), out)? else { break };
            part = next;
            // The next file repeats whatever context it starts with.
            thread.steps.push(Step { at: self.start_of(&part), is_own: true, body: Body::Rewind(None) });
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
        self.files.iter().position(|file| file.plain_name() == name || file.name == name)
    }

    /// The file that `path` names, unless it is not here or has been opened already.
    fn open(&mut self, from: usize, path: &str, at: At, out: &mut Derived) -> Result<Option<Trajectory<'a>>> {
        let Some(file) = self.find(from, path) else { return Ok(None) };
        if self.used.insert(file) {
            let document = parse(&self.files[file], self.sources[file].bytes)?;
            return Ok(Some(Trajectory { file, depth: 0, document }));
        }
        // Files are listed parents first, so a second mention of a later one is no cycle.
        if file <= from {
            let message = format!("it names {path}, which comes before it in the session");
            out.flaw(FlawKind::MissingParent, at.place, message);
        }
        Ok(None)
    }
}
