//! Logs, frames and streams for the other modules to work on.

use std::ops::Range;
use std::path::PathBuf;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rollbook_core::build;
use rollbook_core::log::{Log, MemoryMedium};
use rollbook_core::wire::{Decoder, Delta, Wire};
use rollbook_trace::event::{Ending, Event, Record, Response};
use rollbook_trace::{CallId, InferenceId, Payload, Seq, Store, Timestamp, Trace};
use tempfile::TempDir;

/// Every run tries the same cases, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` says otherwise.
pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let given = ProptestConfig::default();
    let rng_seed = if given.rng_seed == RngSeed::Random { RngSeed::Fixed(7) } else { given.rng_seed };
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..given }
}

/// Bytes that do not compress.
pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

pub(crate) fn started(id: &str) -> Event {
    build!(Event::SessionStarted {
        id: id.into(),
        agent: "test".into(),
        version: "1".into(),
        behaviour: None,
        forked_from: None,
        not_recorded: Vec::new(),
    })
}

/// An event that carries any bytes.
pub(crate) fn output(bytes: impl Into<Vec<u8>>) -> Event {
    build!(Event::OutputReceived { call: CallId(Seq(1)), bytes: Payload::new(bytes.into()) })
}

/// The bytes that [`output`] was given.
pub(crate) fn output_of(trace: &Trace, record: &Record) -> rollbook_trace::Result<Vec<u8>> {
    let Event::OutputReceived { bytes, .. } = &record.event else { panic!("not an output: {record:?}") };
    trace.read(bytes).map(Vec::from)
}

pub(crate) fn append_all(log: &mut Log, events: impl IntoIterator<Item = Event>) -> Vec<Record> {
    events.into_iter().map(|event| log.append(Some(Timestamp(1_700_000_000_000)), event).unwrap()).collect()
}

/// The session `s`, with one event for each of `outputs`.
pub(crate) fn session(outputs: &[Vec<u8>]) -> impl Iterator<Item = Event> {
    [started("s")].into_iter().chain(outputs.iter().cloned().map(output))
}

/// A log's bytes, its records, and its length after each of them.
pub(crate) struct Written {
    pub(crate) bytes: Vec<u8>,
    pub(crate) records: Vec<Record>,
    pub(crate) ends: Vec<usize>,
}

impl Written {
    pub(crate) fn new(events: impl IntoIterator<Item = Event>) -> Self {
        let memory = MemoryMedium::default();
        let mut log = Log::new(memory.clone());
        let mut records = Vec::new();
        let mut ends = Vec::new();
        for event in events {
            records.extend(append_all(&mut log, [event]));
            ends.push(memory.contents().len());
        }
        Self { bytes: memory.contents(), records, ends }
    }

    pub(crate) fn trace(&self) -> Trace {
        Trace::from_bytes("s.log", self.bytes.clone()).unwrap()
    }
}

/// Outputs that are inline, blobs, repeated, all zeros, and a log of their own.
pub(crate) fn outputs() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let output = prop_oneof![
        (0..4_u64, prop::sample::select(vec![0, 30, 96, 97, 700])).prop_map(|(seed, len)| noise(seed, len)),
        (0..200_usize).prop_map(|len| vec![0; len]),
        Just(quoting_a_log()),
    ];
    prop::collection::vec(output, 1..8)
}

/// Output that holds a whole frame with a late event, and a header whose body is missing. Noise keeps it uncompressed.
pub(crate) fn quoting_a_log() -> Vec<u8> {
    let other = Written::new(session(&vec![Vec::new(); 20]));
    [&noise(1, 1500), &other.bytes[other.ends[19]..], &frame(2, &[0; 9000])[..16], &noise(2, 1500)].concat()
}

fn sealed(twelve: Vec<u8>) -> Vec<u8> {
    [&twelve[..], &crc32fast::hash(&twelve).to_le_bytes()].concat()
}

pub(crate) fn file_header(version: u16, form: u8) -> Vec<u8> {
    sealed([&b"ROLLBOOK"[..], &version.to_le_bytes(), &[form, 0]].concat())
}

pub(crate) fn frame(kind: u8, body: &[u8]) -> Vec<u8> {
    let header = [[0xF7, 0xB0, kind, 0], (body.len() as u32).to_le_bytes(), crc32fast::hash(body).to_le_bytes()];
    [&sealed(header.concat()), body].concat()
}

/// The kind and extent of each frame of an intact file.
pub(crate) fn frames(file: &[u8]) -> Vec<(u8, Range<usize>)> {
    let mut frames = Vec::new();
    let mut at = 16;
    while at < file.len() {
        let end = at + 16 + u32::from_le_bytes(file[at + 4..at + 8].try_into().unwrap()) as usize;
        frames.push((file[at + 2], at..end));
        at = end;
    }
    frames
}

/// A store in a folder that goes with it.
pub(crate) struct Home {
    pub(crate) folder: TempDir,
    pub(crate) store: Store,
}

impl Home {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { store: Store::new(folder.path().join("störe")), folder }
    }

    /// A store whose session `s` is these bytes.
    pub(crate) fn holding(bytes: &[u8]) -> Self {
        let home = Self::new();
        std::fs::create_dir_all(home.store.home().join("sessions")).unwrap();
        std::fs::write(home.log("s"), bytes).unwrap();
        home
    }

    pub(crate) fn log(&self, id: &str) -> PathBuf {
        self.store.home().join(format!("sessions/{id}.log"))
    }

    pub(crate) fn write(&self, id: &str, outputs: &[Vec<u8>]) -> Trace {
        append_all(&mut self.store.create(id).unwrap(), [started(id)].into_iter().chain(session(outputs).skip(1)));
        self.store.find(id).unwrap().read().unwrap()
    }

    /// The files below `folder` in the store.
    pub(crate) fn files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.store.home().join(folder)).sort_by_file_name().into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
    }

    /// The tails that were saved aside.
    pub(crate) fn tails(&self) -> Vec<Vec<u8>> {
        let torn = |path: &PathBuf| path.extension().is_some_and(|end| end.to_string_lossy().starts_with("torn-"));
        self.files("sessions").into_iter().filter(torn).map(|path| std::fs::read(path).unwrap()).collect()
    }
}

pub(crate) fn bundle_of(trace: &Trace) -> Vec<u8> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("s.rollbook");
    trace.export_bundle(&path).unwrap();
    std::fs::read(path).unwrap()
}

/// A response, with the text and the reasoning that were shown while it arrived.
#[derive(Debug, PartialEq)]
pub(crate) struct Decoded {
    pub(crate) response: Response,
    pub(crate) text: String,
    pub(crate) reasoning: String,
}

pub(crate) const INFERENCE: InferenceId = InferenceId(Seq(9));

/// Decodes `body` in pieces whose sizes go round `sizes`.
pub(crate) fn decode_in(wire: Wire, status: u16, mut body: &[u8], sizes: &[usize]) -> Decoded {
    let mut decoder = Decoder::new(wire, INFERENCE, Some(status));
    let mut text = String::new();
    let mut reasoning = String::new();
    for size in sizes.iter().cycle() {
        let piece;
        (piece, body) = body.split_at(body.len().min(*size));
        decoder.push(piece, &mut |delta| match delta {
            Delta::Text(more) => text.push_str(more),
            Delta::Reasoning(more) => reasoning.push_str(more),
        });
        if body.is_empty() {
            break;
        }
    }
    Decoded { response: decoder.finish(&Ending::Closed), text, reasoning }
}

pub(crate) fn decode(wire: Wire, body: &str) -> Response {
    decode_in(wire, 200, body.as_bytes(), &[usize::MAX]).response
}

/// An event stream with these data.
pub(crate) fn sse(events: &[impl std::fmt::Display]) -> String {
    events.iter().map(|data| format!("data: {data}\n\n")).collect()
}

pub(crate) fn json_of(payload: &Payload) -> serde_json::Value {
    serde_json::from_slice(payload.bytes().unwrap()).unwrap()
}
