//! The log and the bundle. Checksums and hashes are put right here, from `docs/reference/format.md`, so that a mutation reaches
//! what lies behind them.

use rollbook_trace::event::Event;
use rollbook_trace::{Digest, FlawKind, Trace};
use serde_json::{Value, json};

use super::{choices, session};

const HEADER: usize = 16;
const MARK: [u8; 2] = [0xF7, 0xB0];
const EVENT: u8 = 1;
const BLOB: u8 = 2;
const END: u8 = 4;

fn seal(out: &mut Vec<u8>, header: &[u8]) {
    out.extend([header, &crc32fast::hash(header).to_le_bytes()].concat());
}

fn file_header(is_bundle: bool) -> Vec<u8> {
    let mut out = Vec::new();
    seal(&mut out, &[b"ROLLBOOK".as_slice(), &[1, 0, is_bundle.into(), 0]].concat());
    out
}

fn frame(out: &mut Vec<u8>, kind: u8, body: &[u8]) {
    let len = body.len() as u32;
    let checksum = crc32fast::hash(body);
    seal(out, &[[MARK[0], MARK[1], kind, 0], len.to_le_bytes(), checksum.to_le_bytes()].concat());
    out.extend(body);
}

/// The input is a file. It is read as it is, and again as a log with every frame's length and checksums mended.
pub(super) fn log(input: &[u8]) -> bool {
    read(input);
    let mut sealed = file_header(false);
    let mut starts: Vec<_> = memchr::memmem::find_iter(input, &MARK).collect();
    // A mark may stand in a header by chance.
    starts.dedup_by(|later, earlier| *later < *earlier + HEADER);
    for (start, end) in starts.iter().zip(starts.iter().skip(1).chain([&input.len()])) {
        if let Some(body) = input.get(start + HEADER..*end) {
            frame(&mut sealed, input[start + 2], body);
        }
    }
    let Some(whole) = read(&sealed) else { return false };
    session::examine(&whole);

    let mut rng = choices(input);
    // An import's events are derived from the files in it. Any other event after those makes it a plain log.
    let is_plain = |start: &Trace| start.files().is_empty() && whole.files().is_empty();
    if let Some(start) = read(&sealed[..rng.usize(..sealed.len())]).filter(is_plain) {
        assert!(whole.records().starts_with(start.records()), "a cut log is not the start of the whole");
        let is_torn = |trace: &Trace| trace.flaws().iter().all(|flaw| flaw.kind == FlawKind::TornTail);
        assert!(is_torn(&start) || !is_torn(&whole), "a cut was taken for damage: {:?}", start.flaws());
    }
    let at = rng.usize(..sealed.len());
    let bit = rng.u8(..8);
    sealed[at] ^= 1 << bit;
    assert!(read(&sealed).is_none_or(|flipped| !flipped.flaws().is_empty()), "bit {bit} of byte {at} went unseen");
    true
}

fn read(bytes: &[u8]) -> Option<Trace> {
    let trace = Trace::from_bytes("fuzz", bytes.to_vec()).ok()?;
    assert!(trace.intact_bytes() == bytes.len() as u64 || !trace.flaws().is_empty(), "bytes went unreported");
    Some(trace)
}

/// Each line of the input is an event's envelope as JSON, less `prev`. In it, `{"$blob": content}` stands for a blob.
pub(super) fn bundle(input: &[u8]) -> bool {
    let mut sealed = file_header(true);
    let mut last = None::<Digest>;
    for line in input.split(|byte| *byte == b'\n') {
        let Ok(mut envelope @ Value::Object(_)) = serde_json::from_slice(line) else { continue };
        store_blobs(&mut envelope, &mut sealed);
        envelope["prev"] = json!(last.map(|id| id.to_string()));
        let body = rmp_serde::to_vec(&envelope).unwrap();
        frame(&mut sealed, EVENT, &body);
        last = Some(Digest::of(&body));
    }
    let Some(last) = last else { return false };
    frame(&mut sealed, END, last.as_bytes());
    let Some(trace) = read(&sealed) else { return false };
    session::examine(&trace);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("copy.rollbook");
    if trace.export_bundle_with_files(&path).is_ok() {
        let copy = Trace::open(&path).unwrap();
        assert_eq!((copy.records(), copy.flaws()), (trace.records(), trace.flaws()));
    } else {
        assert!(!trace.flaws().is_empty() && !path.exists(), "a sound session was refused, or left a file");
    }
    trace.flaws().is_empty() && !trace.records().iter().any(|record| matches!(record.event, Event::Unknown { .. }))
}

/// A string is stored as one byte for each character, so that it can spell any bytes. Any other value is stored as JSON.
fn store_blobs(value: &mut Value, out: &mut Vec<u8>) {
    if let Some(content) = value.get("$blob") {
        let plain: Vec<u8> = match content {
            Value::String(text) => text.chars().map(|character| character as u8).collect(),
            other => other.to_string().into(),
        };
        let digest = Digest::of(&plain);
        let len = plain.len() as u64;
        let packed = zstd::bulk::compress(&plain, 1).unwrap();
        frame(out, BLOB, &[&digest.as_bytes()[..], &len.to_le_bytes(), &packed].concat());
        *value = json!({"blob": digest.to_string(), "len": len});
    } else if let Value::Object(members) = value {
        members.values_mut().for_each(|member| store_blobs(member, out));
    } else if let Value::Array(elements) = value {
        elements.iter_mut().for_each(|element| store_blobs(element, out));
    }
}
