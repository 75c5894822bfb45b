//! Other agents' files, turned into the same events that Rollbook writes.
//!
//! Files are read in place and never written to. Payloads stay in them, as spans. Importing a session stores only
//! its files' bytes, and its events are derived again on each read, so a better importer improves old imports.

mod atif;
mod blocks;
mod claude;
mod codex;
mod cutter;
mod file;
mod flat;
mod lines;
mod packed;
mod pi;
mod rewrite;
mod story;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::file::SourceFile;
pub(crate) use self::packed::{Packed, StoredFile, pack, pack_files, stored};
use crate::error::{Error, Result};
use crate::event::{Event, Place, Record};
use crate::{Flaw, FlawKind, Position, Seq, Timestamp, Trace};

/// A session's id, and every file that reading it needs. The first file is the one that names it in messages.
pub(crate) type Group = (String, Vec<Arc<SourceFile>>);

/// One agent's way of keeping sessions. A new one joins the list in [`Finder::default`].
trait Format: 'static {
    /// What the start of a file says, as far as grouping needs it.
    type Head;

    /// Tells whether `file` is in this format. `start` is the first few KiB of its content.
    ///
    /// This is asked of every file in a folder, so it should rule most of them out from `start` alone.
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self::Head>>;

    /// A folder, beside a recognised file, that holds only its companions. The search does not enter it.
    fn claims(_file: &SourceFile, _head: &Self::Head) -> Option<PathBuf> {
        None
    }

    /// Sorts files into sessions. [`SourceFile::companion`] adds files that were not recognised themselves.
    fn group(candidates: Vec<Candidate<Self::Head>>) -> Vec<Group>;

    /// How many of a session's files, from the first, its payloads may point into. The others are not unpacked for it.
    fn read_in_place(files: &[Arc<SourceFile>]) -> Result<usize> {
        Ok(files.len())
    }

    /// Derives the events of the session `id`. It may use only `files`, since they are all that an import keeps.
    fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()>;
}

/// A file that holds all or part of another agent's session.
struct Candidate<Head = codex::Head> {
    file: Arc<SourceFile>,
    head: Head,
    /// The user named this very file, so files that it depends on may be looked for beside it.
    alone: bool,
}

/// The files of one format that a search has found so far.
struct Pile<F: Format>(Vec<Candidate<F::Head>>);

/// A [`Pile`] of any format.
trait AnyPile {
    /// Keeps `file` if it is in this format, and then adds the folder that it claims to `claimed`.
    fn offer(&mut self, file: &Arc<SourceFile>, start: &[u8], alone: bool, claimed: &mut Vec<PathBuf>) -> Result<bool>;
    fn group(self: Box<Self>) -> Vec<Group>;
    fn read_in_place(&self, files: &[Arc<SourceFile>]) -> Result<usize>;
    fn read(&self, id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()>;
}

impl<F: Format> AnyPile for Pile<F> {
    fn offer(&mut self, file: &Arc<SourceFile>, start: &[u8], alone: bool, claimed: &mut Vec<PathBuf>) -> Result<bool> {
        let Some(head) = F::recognise(file, start)? else { return Ok(false) };
        claimed.extend(F::claims(file, &head));
        self.0.push(Candidate { file: file.clone(), head, alone });
        Ok(true)
    }

    fn group(self: Box<Self>) -> Vec<Group> {
        F::group(self.0)
    }

    fn read_in_place(&self, files: &[Arc<SourceFile>]) -> Result<usize> {
        F::read_in_place(files)
    }

    fn read(&self, id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
        F::read(id, files, out)
    }
}

/// Collects other agents' files, and sorts them into sessions.
pub(crate) struct Finder {
    piles: Vec<Box<dyn AnyPile>>,
    claimed: Vec<PathBuf>,
}

impl Default for Finder {
    fn default() -> Self {
        fn pile<F: Format>() -> Box<dyn AnyPile> {
            Box::new(Pile::<F>(Vec::new()))
        }
        // The first format that recognises a file gets it.
        let piles = vec![
            pile::<flat::Flat>(),
            pile::<claude::ClaudeCode>(),
            pile::<pi::Pi>(),
            pile::<atif::Atif>(),
            pile::<codex::Codex>(),
        ];
        Self { piles, claimed: Vec::new() }
    }
}

impl Finder {
    /// Keeps `file` if it is another agent's. `start` is [`SourceFile::start`].
    pub(crate) fn offer(&mut self, file: SourceFile, start: &[u8], alone: bool) -> Result<bool> {
        Ok(self.place(&file.into(), start, alone)?.is_some())
    }

    fn place(&mut self, file: &Arc<SourceFile>, start: &[u8], alone: bool) -> Result<Option<usize>> {
        for (index, pile) in self.piles.iter_mut().enumerate() {
            if pile.offer(file, start, alone, &mut self.claimed)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Whether `folder` holds only the companions of a file that was offered just before.
    pub(crate) fn has_claimed(&mut self, folder: &Path) -> bool {
        self.claimed.iter().rposition(|claimed| claimed == folder).map(|at| self.claimed.swap_remove(at)).is_some()
    }

    pub(crate) fn sessions(self) -> Vec<Group> {
        self.piles.into_iter().flat_map(AnyPile::group).collect()
    }
}

/// Derives the events of the session `id` from its `files`. The first that is recognised gives the format.
pub(crate) fn read(id: &str, files: Vec<Arc<SourceFile>>) -> Result<Trace> {
    let path = files.first().map(|file| file.path.clone()).unwrap_or_default();
    let mut finder = Finder::default();
    for file in &files {
        if let Some(format) = finder.place(file, &file.start()?, false)? {
            let (in_place, others) = files.split_at(finder.piles[format].read_in_place(&files)?);
            let opened = in_place.iter().map(|file| file.opened().map(Arc::new));
            let files = opened.chain(others.iter().cloned().map(Ok)).collect::<Result<Vec<_>>>()?;
            let mut derived = Derived::default();
            finder.piles[format].read(id, &files, &mut derived)?;
            rewrite::declare(&files, &mut derived.records);
            return Ok(Trace::new(path, derived.records, derived.flaws, files).compared(derived.comparison));
        }
    }
    Err(Error::NotASession { path, reason: "its first lines are no longer those of a session".into() })
}

/// The line that an event is derived from, and its time.
#[derive(Debug, Clone, Copy)]
struct At {
    place: Place,
    time: Option<Timestamp>,
}

impl At {
    /// The start of a file.
    fn start(file: u32, time: Option<Timestamp>) -> Self {
        Self { place: Place { file, line: 1 }, time }
    }

    /// A record that has its time in `timestamp`.
    fn of(line: lines::RawLine<'_>, record: &crate::json::Object<'_>) -> Self {
        let time = record.str("timestamp").and_then(|time| Timestamp::parse(&time));
        Self { place: Place { file: line.file, line: line.number }, time }
    }
}

/// What an importer has produced so far.
#[derive(Default)]
struct Derived {
    records: Vec<Record>,
    flaws: Vec<Flaw>,
    comparison: Option<crate::flaw::Comparison>,
}

impl Derived {
    /// The position that the next event will have.
    fn next(&self) -> Seq {
        Seq(self.records.len() as u64 + 1)
    }

    fn push(&mut self, at: At, event: Event) -> Seq {
        let seq = self.next();
        self.records.push(Record { seq, time: at.time, id: None, place: Some(at.place), event });
        seq
    }

    /// Keeps a record of a type that the importer does not know. `stats` counts these by `kind`.
    fn unknown(&mut self, at: At, kind: &str) {
        self.push(at, Event::Unknown { kind: kind.into() });
    }

    fn flaw(&mut self, kind: FlawKind, Place { file, line }: Place, message: String) {
        self.flaws.push(Flaw { kind, at: Position::Line { file, line }, message });
    }
}
