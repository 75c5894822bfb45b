//! Other agents' files, turned into the same events that Rollbook writes.
//!
//! Files are read in place and never written to. Payloads stay in them, as spans. Importing a session stores only
//! its files' bytes, and its events are derived again on each read, so a better importer improves old imports.
//!
//! This is an inner crate, and promises nothing to programs outside Rollbook. Use `rollbook-trace`.
#![allow(missing_docs, reason = "it is for Rollbook's own crates")]

mod atif;
mod blocks;
mod claude;
mod codex;
mod copies;
mod cutter;
mod file;
pub mod flat;
mod lines;
mod packed;
mod pi;
mod story;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollbook_core::build;
use rollbook_core::flaw::Comparison;

pub use self::codex::injected_origin;
use self::copies::SkippedCopies;
pub use self::file::SourceFile;
pub use self::packed::{Packed, pack_files};
use rollbook_core::error::{Error, Result};
use rollbook_core::event::{Event, Gap, Place, Record, Settings};
use rollbook_core::{Flaw, FlawKind, Position, Seq, ThreadId, Timestamp};

/// How much of its files an importer that streams has at hand, for each event of the window.
const BYTES_PER_EVENT: u64 = 256;

/// A session's id, and every file that reading it needs. The first file is the one that names it in messages.
pub type Group = (String, Vec<Arc<SourceFile>>);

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

    /// Sorts files into sessions. `SourceFile::companion` adds files that were not recognised themselves.
    fn group(candidates: Vec<Candidate<Self::Head>>, skipped_copies: &mut SkippedCopies) -> Vec<Group>;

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
struct Candidates<F: Format>(Vec<Candidate<F::Head>>);

/// A [`Candidates`] of any format.
trait AnyCandidates {
    /// Keeps `file` if it is in this format, and then adds the folder that it claims to `claimed`.
    fn offer(&mut self, file: &Arc<SourceFile>, start: &[u8], alone: bool, claimed: &mut Vec<PathBuf>) -> Result<bool>;
    fn group(self: Box<Self>, skipped_copies: &mut SkippedCopies) -> Vec<Group>;
    fn read_in_place(&self, files: &[Arc<SourceFile>]) -> Result<usize>;
    fn read(&self, id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()>;
}

impl<F: Format> AnyCandidates for Candidates<F> {
    fn offer(&mut self, file: &Arc<SourceFile>, start: &[u8], alone: bool, claimed: &mut Vec<PathBuf>) -> Result<bool> {
        let Some(head) = F::recognise(file, start)? else { return Ok(false) };
        claimed.extend(F::claims(file, &head));
        self.0.push(Candidate { file: file.clone(), head, alone });
        Ok(true)
    }

    fn group(self: Box<Self>, skipped_copies: &mut SkippedCopies) -> Vec<Group> {
        F::group(self.0, skipped_copies)
    }

    fn read_in_place(&self, files: &[Arc<SourceFile>]) -> Result<usize> {
        F::read_in_place(files)
    }

    fn read(&self, id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
        F::read(id, files, out)
    }
}

/// Collects other agents' files, and sorts them into sessions.
pub struct Finder {
    by_format: Vec<Box<dyn AnyCandidates>>,
    claimed: Vec<PathBuf>,
}

impl Default for Finder {
    fn default() -> Self {
        fn of_format<F: Format>() -> Box<dyn AnyCandidates> {
            Box::new(Candidates::<F>(Vec::new()))
        }
        // The first format that recognises a file gets it.
        let by_format = vec![
            of_format::<flat::Flat>(),
            of_format::<claude::ClaudeCode>(),
            of_format::<pi::Pi>(),
            of_format::<atif::Atif>(),
            of_format::<codex::Codex>(),
        ];
        Self { by_format, claimed: Vec::new() }
    }
}

impl Finder {
    /// Keeps `file` if it is another agent's. `start` is `SourceFile::start`.
    pub fn offer(&mut self, file: SourceFile, start: &[u8], alone: bool) -> Result<bool> {
        Ok(self.place(&file.into(), start, alone)?.is_some())
    }

    fn place(&mut self, file: &Arc<SourceFile>, start: &[u8], alone: bool) -> Result<Option<usize>> {
        for (index, of_format) in self.by_format.iter_mut().enumerate() {
            if of_format.offer(file, start, alone, &mut self.claimed)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Whether `folder` holds only the companions of a file that was offered just before.
    pub fn has_claimed(&mut self, folder: &Path) -> bool {
        self.claimed.iter().rposition(|claimed| claimed == folder).map(|at| self.claimed.swap_remove(at)).is_some()
    }

    /// The sessions, and why any file that has something of its own is in none.
    pub fn sessions(self) -> (Vec<Group>, Vec<Error>) {
        let mut skipped_copies = SkippedCopies::default();
        (
            self.by_format.into_iter().flat_map(|of_format| of_format.group(&mut skipped_copies)).collect(),
            skipped_copies.0,
        )
    }
}

/// A session's files, ready to be read.
pub struct Opened {
    path: PathBuf,
    files: Vec<Arc<SourceFile>>,
    format: Box<dyn AnyCandidates>,
}

impl Opened {
    /// The first of `files` that is recognised gives the format.
    pub fn of(files: Vec<Arc<SourceFile>>) -> Result<Self> {
        let path = files.first().map(|file| file.path.clone()).unwrap_or_default();
        let mut finder = Finder::default();
        for file in &files {
            if let Some(format) = finder.place(file, &file.start()?, false)? {
                let format = finder.by_format.swap_remove(format);
                let (in_place, others) = files.split_at(format.read_in_place(&files)?);
                let opened = in_place.iter().map(|file| file.opened().map(Arc::new));
                let files = opened.chain(others.iter().cloned().map(Ok)).collect::<Result<_>>()?;
                return Ok(Self { path, files, format });
            }
        }
        Err(Error::NotASession { path, reason: "its first lines are no longer those of a session".into() })
    }

    /// The file that names the session in messages.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The files that its payloads point into.
    pub fn files(&self) -> &[Arc<SourceFile>] {
        &self.files
    }

    /// Derives the events of the session `id`. If its importer can do without them, only `sink` gets them.
    pub fn derive(&self, id: &str, sink: Option<&mut dyn EventSink>) -> Result<Events> {
        let mut out = Derived { offered: sink.map(|sink| sink as _), ..Derived::default() };
        self.format.read(id, &self.files, &mut out)?;
        file::gaps(&self.files).into_iter().for_each(|gap| out.lacks(gap));
        Ok(Events { records: out.sink.is_none().then_some(out.records), flaws: out.flaws, comparison: out.comparison })
    }
}

/// What a session's files come to.
pub struct Events {
    /// `None` if a sink got them instead.
    pub records: Option<Vec<Record>>,
    pub flaws: Vec<Flaw>,
    /// How its two sources compare, if it has two.
    pub comparison: Option<Comparison>,
}

/// Takes a session's events one at a time, so that they need not be held.
pub trait EventSink {
    /// How many of the latest events it keeps in view.
    fn window(&self) -> u64;

    fn see(&mut self, record: &Record);

    /// What the session does not record. An importer may add to it until the end.
    fn not_recorded(&mut self) -> &mut Vec<Gap>;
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
        Self { place: Place::new(file, 1), time }
    }

    /// A record that has its time in `timestamp`.
    fn of(line: lines::RawLine<'_>, record: &rollbook_core::json::Object<'_>) -> Self {
        let time = record.str("timestamp").and_then(|time| Timestamp::parse(&time));
        Self { place: Place::new(line.file, line.number), time }
    }
}

/// What an importer has produced so far.
#[derive(Default)]
struct Derived<'a> {
    /// Its events, unless `sink` gets them.
    records: Vec<Record>,
    count: u64,
    flaws: Vec<Flaw>,
    comparison: Option<Comparison>,
    /// What becomes `sink` if the importer streams.
    offered: Option<&'a mut dyn EventSink>,
    sink: Option<&'a mut dyn EventSink>,
}

impl Derived<'_> {
    /// Promises, before the first event, that the importer will not look at `records` and that no event has the bytes
    /// of a request. Gives how many bytes of its files it should have at hand.
    fn stream(&mut self) -> u64 {
        self.sink = self.offered.take();
        self.sink.as_ref().map_or(u64::MAX, |sink| sink.window().saturating_mul(BYTES_PER_EVENT))
    }

    /// The position that the next event will have.
    fn next(&self) -> Seq {
        Seq(self.count + 1)
    }

    fn push(&mut self, at: At, event: Event) -> Seq {
        let seq = self.next();
        self.count = seq.0;
        let record = build!(Record { place: Some(at.place), ..Record::new(seq, at.time, event) });
        match &mut self.sink {
            Some(sink) => sink.see(&record),
            None => self.records.push(record),
        }
        seq
    }

    /// Adds to what the session's first event says is not recorded.
    fn lacks(&mut self, gap: Gap) {
        let not_recorded = match (&mut self.sink, self.records.first_mut().map(|record| &mut record.event)) {
            (Some(sink), _) => sink.not_recorded(),
            (None, Some(Event::SessionStarted { not_recorded, .. })) => not_recorded,
            (None, _) => return,
        };
        if !not_recorded.contains(&gap) {
            not_recorded.push(gap);
        }
    }

    /// Keeps a record of a type that the importer does not know. `stats` counts these by `kind`.
    fn unknown(&mut self, at: At, kind: &str) {
        self.push(at, build!(Event::Unknown { kind: kind.into() }));
    }

    /// Tells a thread's `settings`, unless they are those that were `announced` last.
    fn configure(&mut self, at: At, thread: ThreadId, settings: &Settings, announced: &mut Option<Settings>) {
        if announced.as_ref() != Some(settings) {
            *announced = Some(settings.clone());
            self.push(at, build!(Event::Configured { thread, settings: settings.clone().into() }));
        }
    }

    fn flaw(&mut self, kind: FlawKind, Place { file, line, .. }: Place, message: String) {
        self.flaws.push(Flaw::new(kind, Position::Line { file, line }, message));
    }
}

/// `path`, relative to the working folder if it is inside it. The agent may have run on Windows.
fn relative<'a>(cwd: Option<&str>, path: &'a str) -> &'a str {
    let below = |cwd: &str| path.strip_prefix(cwd.trim_end_matches(['/', '\\']))?.strip_prefix(['/', '\\']);
    cwd.and_then(below).or(path.strip_prefix("./")).unwrap_or(path)
}
