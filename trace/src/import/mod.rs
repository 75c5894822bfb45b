//! Other agents' files, turned into the same events that Rollbook writes.
//!
//! Files are read in place and never written to. Payloads stay in them, as spans. Importing a session stores only
//! its files' bytes, and its events are derived again on each read, so a better importer improves old imports.

mod codex;
mod file;
mod lines;
mod packed;

use std::sync::Arc;

pub(crate) use self::file::SourceFile;
pub(crate) use self::packed::{contains, pack, stored};
use crate::error::Result;
use crate::event::{Event, Place, Record};
use crate::{Flaw, FlawKind, Position, Seq, Timestamp, Trace};

/// A file that holds all or part of another agent's session.
pub(crate) struct Candidate {
    file: Arc<SourceFile>,
    head: codex::Head,
    alone: bool,
}

impl Candidate {
    /// Says whether the user named this very file, so that files that it depends on may be looked for beside it.
    pub(crate) fn alone(self, alone: bool) -> Self {
        Self { alone, ..self }
    }
}

/// Tells from its first lines whether `file` is another agent's.
pub(crate) fn recognise(file: SourceFile) -> Result<Option<Candidate>> {
    Ok(codex::Head::read(&file)?.map(|head| Candidate { file: file.into(), head, alone: false }))
}

/// Sorts files into sessions: each one's id, and every file that reading it needs.
pub(crate) fn group(candidates: Vec<Candidate>) -> Vec<(String, Vec<Arc<SourceFile>>)> {
    codex::group(candidates)
}

/// Derives the events of the session `id` from its `files`.
pub(crate) fn read(id: &str, files: Vec<Arc<SourceFile>>) -> Result<Trace> {
    let files = files.iter().map(|file| file.opened().map(Arc::new)).collect::<Result<Vec<_>>>()?;
    let mut derived = Derived::default();
    codex::read(id, &files, &mut derived)?;
    let path = files.first().map(|file| file.path.clone()).unwrap_or_default();
    Ok(Trace::new(path, derived.records, derived.flaws, files))
}

/// The line that an event is derived from, and its time.
#[derive(Debug, Clone, Copy)]
struct At {
    place: Place,
    time: Option<Timestamp>,
}

/// What an importer has produced so far.
#[derive(Default)]
struct Derived {
    records: Vec<Record>,
    flaws: Vec<Flaw>,
}

impl Derived {
    fn push(&mut self, at: At, event: Event) -> Seq {
        let seq = Seq(self.records.len() as u64 + 1);
        self.records.push(Record { seq, time: at.time, id: None, place: Some(at.place), event });
        seq
    }

    fn flaw(&mut self, kind: FlawKind, Place { file, line }: Place, message: String) {
        self.flaws.push(Flaw { kind, at: Position::Line { file, line }, message });
    }
}
