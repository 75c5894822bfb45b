//! Where an importer puts the events that it derives, and the faults that it finds.

use rollbook_core::builder::EventWriter;
use rollbook_core::event::{Event, Gap, Place, Record};
use rollbook_core::flaw::Comparison;
use rollbook_core::{Flaw, FlawKind, Position, Seq, Timestamp, build};

use crate::task::Task;

/// How many bytes of its files an importer that streams holds in memory, for each event of the sink's window.
const BYTES_PER_EVENT: u64 = 256;

/// Takes a session's events one at a time, so that they need not be held.
pub trait EventSink {
    /// How many of the latest events it keeps in view.
    fn window(&self) -> u64;

    /// Whether it needs the bodies of requests, which an importer may have to work out.
    fn looks_at_requests(&self) -> bool;

    fn see(&mut self, record: &Record);

    /// What the session does not record. An importer may add to it until the end.
    fn not_recorded(&mut self) -> &mut Vec<Gap>;
}

/// The line that an event is derived from, and the event's time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct At {
    pub(crate) place: Place,
    pub(crate) time: Option<Timestamp>,
}

impl At {
    /// The first line of a file.
    pub(crate) fn start(file: u32, time: Option<Timestamp>) -> Self {
        Self { place: Place::new(file, 1), time }
    }
}

impl Default for At {
    fn default() -> Self {
        Self::start(0, None)
    }
}

/// What an importer has produced so far.
#[derive(Default)]
pub(crate) struct Derived<'a> {
    /// Its events, unless `sink` gets them.
    pub(crate) records: Vec<Record>,
    pub(crate) flaws: Vec<Flaw>,
    pub(crate) comparison: Option<Comparison>,
    pub(crate) task: Option<Task>,
    /// Whether inherited history may be left out, where that changes none of the session's totals.
    pub(crate) may_abridge: bool,
    pub(crate) is_abridged: bool,
    last_seq: Seq,
    /// Where the events that are written next come from.
    at: At,
    /// What becomes `sink` if the importer streams.
    offered: Option<&'a mut dyn EventSink>,
    sink: Option<&'a mut dyn EventSink>,
}

impl EventWriter for Derived<'_> {
    fn write(&mut self, event: Event) -> Seq {
        self.last_seq.0 += 1;
        let record = build!(Record { place: Some(self.at.place), ..Record::new(self.last_seq, self.at.time, event) });
        match &mut self.sink {
            Some(sink) => sink.see(&record),
            None => self.records.push(record),
        }
        self.last_seq
    }
}

impl<'a> Derived<'a> {
    pub(crate) fn offering(sink: Option<&'a mut dyn EventSink>) -> Self {
        Self { offered: sink, ..Self::default() }
    }

    /// Promises, before the first event, that the importer will not look at `records`, and that each request is built on
    /// the one before it in its thread. Returns how many bytes of its files the importer may hold in memory.
    pub(crate) fn stream(&mut self) -> u64 {
        self.sink = self.offered.take();
        self.sink.as_ref().map_or(u64::MAX, |sink| sink.window().saturating_mul(BYTES_PER_EVENT))
    }

    pub(crate) fn needs_requests(&self) -> bool {
        self.offered.as_ref().or(self.sink.as_ref()).is_none_or(|sink| sink.looks_at_requests())
    }

    pub(crate) fn is_streaming(&self) -> bool {
        self.sink.is_some()
    }

    /// The writer for events that come from `at`, as in `thread.start_turn(out.at(at))`.
    pub(crate) fn at(&mut self, at: At) -> &mut Self {
        self.at = at;
        self
    }

    /// Adds to what the session's first event says is not recorded.
    pub(crate) fn add_gap(&mut self, gap: Gap) {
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
    pub(crate) fn unknown(&mut self, at: At, kind: &str) {
        self.at(at).write(build!(Event::Unknown { kind: kind.into() }));
    }

    pub(crate) fn flaw(&mut self, kind: FlawKind, Place { file, line, .. }: Place, message: String) {
        self.flaws.push(Flaw::new(kind, Position::Line { file, line }, message));
    }

    /// Reports a record whose parent is missing, and which is `pause_ms` later than the record before it.
    pub(crate) fn broken_chain(&mut self, place: Place, message: String, pause_ms: Option<u64>) {
        self.flaw(FlawKind::MissingParent, place, message);
        self.flaws.last_mut().into_iter().for_each(|flaw| flaw.pause_ms = pause_ms);
    }
}
