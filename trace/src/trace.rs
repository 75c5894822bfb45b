//! A session that has been read: its events, its reduced state, and access to its payloads.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rollbook_core::data::Data;
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::files;
use rollbook_core::flaw::Comparison;
use rollbook_core::json::Object;
use rollbook_core::log::{self, Log, Reader, Scan, Target, Workspace};
use rollbook_core::wire::Undecoded;
use rollbook_sources::{Events, Opened, Packed, SourceFile, Task, pack_files};

use crate::event::{Event, Record};
use crate::{Flaw, FlawKind, Payload, Seq, Session};

/// A session that has been read, from a log, a bundle or another agent's files.
///
/// Reading continues after damage: what could be read is here, and [`Trace::flaws`] says what could not.
#[derive(Clone)]
pub struct Trace {
    path: PathBuf,
    records: Vec<Record>,
    pub(crate) session: Session,
    pub(crate) flaws: Vec<Flaw>,
    /// How its two sources compare, if it has two.
    pub(crate) comparison: Option<Comparison>,
    pub(crate) task: Option<Task>,
    pub(crate) is_abridged: bool,
    /// The log or bundle that it was read from. For an imported session, that log holds `files`.
    reader: Option<Reader>,
    files: Vec<Arc<SourceFile>>,
}

impl Trace {
    /// Reads a log or bundle that is in memory. `name` stands for its path in messages.
    ///
    /// # Errors
    /// If `bytes` hold no event, or are in a newer format.
    pub fn from_bytes(name: impl AsRef<Path>, bytes: impl Into<Bytes>) -> Result<Self> {
        Self::from_log(Reader::new(name.as_ref(), Data::Memory(bytes.into())))
    }

    pub(crate) fn from_log(reader: Reader) -> Result<Self> {
        Self::from_log_by(reader, Self::derive)
    }

    /// Like [`Trace::from_log`]. If the log is an import, `derive` reads the files that it holds.
    pub(crate) fn from_log_by(
        mut reader: Reader,
        derive: impl FnOnce(&str, Vec<Arc<SourceFile>>) -> Result<Self>,
    ) -> Result<Self> {
        let Scan { records, flaws } = reader.scan()?;
        let path = reader.path().to_owned();
        if records.is_empty() {
            let reason = match flaws.first() {
                Some(Flaw { at: crate::Position::Byte { offset, .. }, message, .. }) => {
                    format!("at byte {offset}, {message}")
                }
                _ => "it ends before its first event".into(),
            };
            return Err(Error::NotASession { path, reason });
        }
        let mut trace = match Packed::of(&records, &reader.blobs) {
            Some(Packed { id, files, .. }) => derive(&id, files)?,
            None => Self::new(path.clone(), records, Vec::new(), Vec::new()),
        };
        trace.flaws.splice(0..0, flaws);
        Ok(Self { path, reader: Some(reader), ..trace }.with_embeddings())
    }

    pub(crate) fn new(path: PathBuf, records: Vec<Record>, flaws: Vec<Flaw>, files: Vec<Arc<SourceFile>>) -> Self {
        let mut session = Session::default();
        records.iter().for_each(|record| session.apply(record));
        Self { path, records, session, flaws, comparison: None, task: None, is_abridged: false, reader: None, files }
    }

    fn with_embeddings(mut self) -> Self {
        self.read_embeddings(0);
        self
    }

    /// Fills in the model and the usage of the embeddings from position `from` on. The fold reads no bodies.
    fn read_embeddings(&mut self, from: usize) {
        let mut embeddings = std::mem::take(&mut self.session.embeddings);
        for embedding in embeddings.iter_mut().skip(from) {
            let event = self.record(embedding.seq).map(|record| &record.event);
            let Some(Event::HttpExchanged { method, path, request, response, .. }) = event else { continue };
            if let Undecoded::Embeddings(usage) = Undecoded::of(method, path, &self.read(response).unwrap_or_default())
            {
                embedding.usage = usage;
            }
            embedding.model = self.read(request).ok().and_then(|request| Object::parse(&request)?.string("model"));
        }
        self.session.embeddings = embeddings;
    }

    /// Derives the events of the session `id` from another agent's `files`.
    pub(crate) fn derive(id: &str, files: Vec<Arc<SourceFile>>) -> Result<Self> {
        let opened = Opened::of(files)?;
        Ok(Self::of_events(&opened, opened.derive(id, None)?))
    }

    pub(crate) fn of_events(opened: &Opened, events: Events) -> Self {
        let Events { records, flaws, comparison, task, is_abridged } = events;
        let trace = Self::new(opened.path().to_owned(), records.unwrap_or_default(), flaws, opened.files().to_vec());
        Self { comparison, task, is_abridged, ..trace }
    }

    /// The file that it was read from; of several, the first.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The other agent's files that its events were derived from; none for a log.
    pub fn files(&self) -> Vec<&Path> {
        self.files.iter().map(|file| file.path.as_path()).collect()
    }

    /// Its events, in order.
    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// The event at `seq`.
    pub fn record(&self, seq: Seq) -> Option<&Record> {
        self.records.binary_search_by_key(&seq, |record| record.seq).ok().map(|at| &self.records[at])
    }

    /// Its state after the last event.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The task of an eval that it was a run of, with its score, if its file says. An import keeps it.
    pub fn task(&self) -> Option<&Task> {
        self.task.as_ref()
    }

    /// The faults that were found while it was read.
    pub fn flaws(&self) -> &[Flaw] {
        &self.flaws
    }

    /// Whether [`Source::read_totals`](crate::Source::read_totals) left out history that it inherits. Its totals are
    /// whole, but its events are numbered differently.
    pub fn is_abridged(&self) -> bool {
        self.is_abridged
    }

    /// The session as it stood just after the event at `seq`.
    #[must_use]
    pub fn until(&self, seq: Seq) -> Self {
        let records = self.records.iter().take_while(|record| record.seq <= seq).cloned().collect();
        let prefix = Self::new(self.path.clone(), records, Vec::new(), self.files.clone());
        Self { reader: self.reader.clone(), ..prefix }.with_embeddings()
    }

    /// The content of one of its payloads.
    ///
    /// # Errors
    /// If the content is missing or damaged, or its file can no longer be read.
    pub fn read(&self, payload: &Payload) -> Result<Bytes> {
        let foreign = payload.span().and_then(|span| Some((self.files.get(span.file as usize)?, span)));
        match (payload.bytes(), foreign, &self.reader) {
            (Some(bytes), ..) => Ok(bytes.clone()),
            (None, Some((file, span)), _) => file.read(span),
            (None, None, Some(reader)) => reader.blobs.read(payload),
            (None, None, None) => {
                Err(Error::MissingContent { path: self.path.clone(), reason: "it is another session's".into() })
            }
        }
    }

    /// The content of a payload as text, for showing. If it cannot be read, the text says so.
    pub fn text(&self, payload: &Payload) -> String {
        self.read(payload)
            .map_or_else(|error| format!("[unreadable: {error}]"), |bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// What an item says, for showing. If it cannot be read, its text says so.
    pub fn content(&self, item: &Payload) -> crate::Content {
        crate::Content::parse(self.text(item).as_bytes())
    }

    /// A copy of `record` in which every payload holds its bytes.
    ///
    /// # Errors
    /// If one of them cannot be read.
    pub fn load(&self, record: &Record) -> Result<Record> {
        let mut record = record.clone();
        for payload in record.event.payloads_mut().into_iter().filter(|payload| payload.bytes().is_none()) {
            let bytes = self.read(payload)?;
            if payload.span().is_some() {
                *payload = Payload::new(bytes);
            } else {
                payload.hold(Some(bytes));
            }
        }
        Ok(record)
    }

    /// Whether a process has the log open for writing.
    pub fn is_live(&self) -> bool {
        self.reader.as_ref().is_some_and(Reader::has_writer)
    }

    /// Reads the events that a writer has added since, and says how many there were.
    ///
    /// # Errors
    /// If the file can no longer be read.
    pub fn refresh(&mut self) -> Result<usize> {
        let Some(reader) = self.reader.as_mut().filter(|reader| !reader.is_bundle() && self.files.is_empty()) else {
            return self.reread();
        };
        let Scan { records, flaws } = reader.scan()?;
        self.flaws.retain(|flaw| flaw.kind != FlawKind::TornTail);
        self.flaws.extend(flaws);
        let known_embeddings = self.session.embeddings.len();
        records.iter().for_each(|record| self.session.apply(record));
        let count = records.len();
        self.records.extend(records);
        self.read_embeddings(known_embeddings);
        Ok(count)
    }

    /// Another agent's files are derived afresh, since a later line can change what an earlier one means.
    fn reread(&mut self) -> Result<usize> {
        if self.reader.is_some() {
            return Ok(0);
        }
        let before = self.records.len();
        *self = Self::derive(&self.session.id, self.files.clone())?;
        Ok(self.records.len().saturating_sub(before))
    }

    /// The number of bytes of its log that are whole frames. What follows them is a torn tail.
    pub fn intact_bytes(&self) -> u64 {
        self.reader.as_ref().map_or(0, |reader| reader.offset)
    }

    pub(crate) fn copy(&self, target: Target, workspace: &Workspace<'_>, path: &Path) -> Result<()> {
        files::replace(path, |file| self.copy_into(target, workspace, file, path))
    }

    pub(crate) fn copy_into(
        &self,
        target: Target,
        workspace: &Workspace<'_>,
        out: &mut dyn Write,
        path: &Path,
    ) -> Result<()> {
        let packed;
        let reader = match &self.reader {
            Some(reader) => reader,
            None => {
                let draft = tempfile::tempfile().doing("create a temporary file for", path)?;
                let log = Log::new(draft.try_clone().doing("write", path)?);
                pack_files(&self.session.id, &self.session.agent, &self.files, log, None)?;
                packed = Reader::new(&self.path, Data::File(draft.into()));
                &packed
            }
        };
        // The copy ends where this trace does: the log may have grown since it was read, or the trace may be a prefix.
        let last = self.records.last().and_then(|record| record.id);
        log::copy(&reader.blobs, last, target, workspace, out, path)
    }

    /// The reader of its log, unless the log only holds another agent's files.
    pub(crate) fn reader(&self) -> Option<&Reader> {
        self.reader.as_ref().filter(|_| self.files.is_empty())
    }

    pub(crate) fn source_files(&self) -> &[Arc<SourceFile>] {
        &self.files
    }

    /// The request that the event at `seq` sent, if its bytes were recorded.
    pub(crate) fn recorded_request(&self, seq: Seq) -> Option<&rollbook_core::wire::Request> {
        if let Event::InferenceStarted { request, .. } = &self.record(seq)?.event { request.as_deref() } else { None }
    }
}

impl std::fmt::Debug for Trace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Trace({}, {} events)", self.path.display(), self.records.len())
    }
}
