//! Finding other agents' sessions among files, and deriving the events of one.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollbook_core::Flaw;
use rollbook_core::error::{Error, Result};
use rollbook_core::event::Record;
use rollbook_core::flaw::Comparison;

use crate::agent::{Agent, Reader};
use crate::agents::AGENTS;
use crate::copies::SkippedCopies;
use crate::derived::{Derived, EventSink};
use crate::detect::{AnyCandidates, SessionFiles};
use crate::file::{self, SourceFile};
use crate::form::SQLITE_MAGIC;
use crate::lines::mentions;
use crate::task::{OtherScale, Task};
use crate::unsupported;

fn readers() -> impl Iterator<Item = (&'static Agent, &'static Reader)> {
    AGENTS.iter().filter_map(|agent| Some((agent, agent.reader.as_ref()?)))
}

/// Collects other agents' files, and sorts them into sessions.
pub struct Finder {
    by_format: Vec<Box<dyn AnyCandidates>>,
    claimed: Vec<PathBuf>,
}

impl Default for Finder {
    fn default() -> Self {
        let by_format = readers().map(|(_, reader)| (reader.candidates)()).collect();
        Self { by_format, claimed: Vec::new() }
    }
}

impl Finder {
    /// Keeps `file` if it is another agent's. `start` is [`SourceFile::start`], and `is_named` says that the user
    /// named this very file.
    ///
    /// # Errors
    /// If it cannot be read, or looks like a session in a format that is not read.
    pub fn offer(&mut self, file: impl Into<Arc<SourceFile>>, start: &[u8], is_named: bool) -> Result<bool> {
        let file = file.into();
        let refuse = |reason| Err(Error::Unsupported { path: file.path.clone(), reason });
        if let Some(reason) = unsupported::look_alike(&file, start)? {
            return refuse(reason);
        }
        for ((agent, _), candidates) in readers().zip(&mut self.by_format) {
            if candidates.offer(&file, start, is_named, &mut self.claimed)? {
                file.format.get_or_init(|| agent);
                return Ok(true);
            }
        }
        unsupported::unrecognised(&file, start)?.map_or(Ok(false), refuse)
    }

    /// Adds the files that `other` has kept.
    pub fn absorb(&mut self, other: Self) {
        self.by_format.iter_mut().zip(other.by_format).for_each(|(own, other)| own.absorb(other));
    }

    /// Why a file with this `start` was not kept, for messages.
    pub fn refusal(start: &[u8]) -> String {
        if start.starts_with(SQLITE_MAGIC) {
            return "it is an SQLite database, and has no agent's sessions in it".into();
        }
        let formats = readers().map(|(agent, _)| agent.title).collect::<Vec<_>>().join(", ");
        format!("from its first lines, it is not a Rollbook session, or one of {formats}")
    }

    /// Whether `folder` holds only the companions of a file that was offered just before.
    pub fn has_claimed(&mut self, folder: &Path) -> bool {
        self.claimed.iter().rposition(|claimed| claimed == folder).map(|at| self.claimed.swap_remove(at)).is_some()
    }

    /// The sessions, each with its format. `errors` gains one for each copy of a file that differs from the copy that is read.
    ///
    /// It loses the refusals of files that turn out to be part of a session. A stream of events is left out if the session
    /// that it tells of is among the others, or among `logs`, the Rollbook logs that were found.
    pub fn sessions(self, logs: &[SourceFile], errors: &mut Vec<Error>) -> Vec<(&'static Agent, SessionFiles)> {
        let mut skipped_copies = SkippedCopies::default();
        let mut sessions = Vec::new();
        let mut streams = Vec::new();
        for ((agent, _), found) in readers().zip(self.by_format) {
            let list = if found.is_second_hand() { &mut streams } else { &mut sessions };
            list.extend(found.group(&mut skipped_copies).into_iter().map(|files| (agent, files)));
        }
        if !streams.is_empty() {
            let ids: HashSet<_> = sessions.iter().map(|(_, (id, _))| id).collect();
            // A log's first event has its id.
            let log_starts = Vec::from_iter(logs.iter().filter_map(|log| log.start().ok()));
            // Only a random id is sure to be that of one session.
            let is_random = |id: &str| uuid::Uuid::try_parse(id).is_ok();
            streams.retain(|(_, (id, _))| {
                !(is_random(id) && (ids.contains(id) || log_starts.iter().any(|it| mentions(it, id))))
            });
            sessions.append(&mut streams);
        }
        if !errors.is_empty() {
            let covered: HashSet<_> =
                sessions.iter().flat_map(|(_, (_, files))| files).map(|file| &file.path).collect();
            errors.retain(|error| !matches!(error, Error::Unsupported { path, .. } if covered.contains(path)));
        }
        errors.append(&mut skipped_copies.0);
        sessions
    }
}

/// The agent whose format a session's `files` are in. The first of them that is recognised decides.
fn recognise(files: &[Arc<SourceFile>]) -> Result<Option<(&'static Agent, &'static Reader)>> {
    for file in files {
        if let Some(agent) = file.format.get().and_then(|&format| format.downcast_ref::<Agent>()) {
            return Ok(agent.reader.as_ref().map(|reader| (agent, reader)));
        }
        let start = file.start()?;
        for (agent, reader) in readers() {
            if (reader.candidates)().offer(file, &start, false, &mut Vec::new())? {
                return Ok(Some((agent, reader)));
            }
        }
    }
    Ok(None)
}

impl Agent {
    /// The agent or format that a session's `files` are from.
    pub fn of_files(files: &[Arc<SourceFile>]) -> Result<Option<&'static Self>> {
        Ok(recognise(files)?.map(|(agent, _)| agent))
    }
}

/// A session's files, ready to be read.
pub struct Opened {
    path: PathBuf,
    files: Vec<Arc<SourceFile>>,
    reader: &'static Reader,
    may_abridge: bool,
}

impl Opened {
    pub fn of(files: Vec<Arc<SourceFile>>) -> Result<Self> {
        let mut files = SourceFile::as_of_now(&files)?;
        let path = files.first().map(|file| file.path.clone()).unwrap_or_default();
        let Some((_, reader)) = recognise(&files)? else {
            return Err(Error::NotASession { path, reason: "its first lines are no longer those of a session".into() });
        };
        let with_spans = (reader.candidates)().files_with_spans(&files)?;
        for file in &mut files[..with_spans] {
            *file = file.opened();
        }
        Ok(Self { path, files, reader, may_abridge: false })
    }

    /// Lets the importer leave out inherited history that changes none of the session's totals.
    #[must_use]
    pub fn for_totals(self) -> Self {
        Self { may_abridge: true, ..self }
    }

    /// The file that names the session in messages.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The files that its payloads point into.
    pub fn files(&self) -> &[Arc<SourceFile>] {
        &self.files
    }

    /// Derives the events of the session `id`. If the importer never looks back at them, only `sink` gets them.
    pub fn derive(&self, id: &str, sink: Option<&mut dyn EventSink>) -> Result<Events> {
        let mut out = Derived::offering(sink.map(|sink| sink as _));
        out.may_abridge = self.may_abridge;
        (self.reader.read)(id, &self.files, &mut out)?;
        file::gaps(&self.files).into_iter().for_each(|gap| out.add_gap(gap));
        let is_streamed = out.is_streaming();
        let Derived { records, flaws, comparison, task, is_abridged, .. } = out;
        let has_other_scale = self.files.iter().any(|file| file.recall::<OtherScale>().is_some());
        let task = if has_other_scale { task.map(Task::on_other_scale) } else { task };
        Ok(Events { records: (!is_streamed).then_some(records), flaws, comparison, task, is_abridged })
    }
}

/// What was derived from a session's files.
pub struct Events {
    /// `None` if a sink got them instead.
    pub records: Option<Vec<Record>>,
    pub flaws: Vec<Flaw>,
    /// How its two sources compare, if it has two.
    pub comparison: Option<Comparison>,
    /// The task that it was a run of, if its files say.
    pub task: Option<Task>,
    /// Whether inherited history was left out.
    pub is_abridged: bool,
}
