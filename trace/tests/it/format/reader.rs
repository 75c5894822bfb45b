//! A reader of intact logs and bundles that follows `docs/reference/format.md` and uses no Rollbook code.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::schema::{Blobs, Schema, hex};

fn number(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
}

fn assert_crc(bytes: &[u8], stored: &[u8]) {
    assert_eq!(crc32fast::hash(bytes) as usize, number(stored));
}

/// Each envelope, with its `id` added.
pub(super) fn envelopes(path: &Path) -> Vec<Value> {
    let file = std::fs::read(path).unwrap();
    let (header, mut rest) = file.split_at(16);
    assert_crc(&header[..12], &header[12..]);
    assert_eq!((&header[..8], number(&header[8..10]), header[11]), (&b"ROLLBOOK"[..], 1, 0));
    let is_bundle = header[10] == 1;
    let mut ended = false;

    let schema = Schema::new();
    let mut blobs = Blobs::new();
    let mut envelopes = Vec::new();
    let mut last = Value::Null;
    while !rest.is_empty() {
        let (header, body);
        (header, rest) = rest.split_at(16);
        assert_crc(&header[..12], &header[12..]);
        assert_eq!((&header[..2], header[3], ended), (&[0xF7, 0xB0][..], 0, false));
        (body, rest) = rest.split_at(number(&header[4..8]));
        assert_crc(body, &header[8..12]);
        match header[2] {
            1 => {
                let mut envelope = schema.read("Envelope", &rmpv::decode::read_value(&mut &*body).unwrap(), &blobs);
                assert!(envelope["seq"] == envelopes.len() + 1 && envelope["prev"] == last);
                last = hex(blake3::hash(body).as_bytes()).into();
                envelope["id"] = last.clone();
                envelopes.push(envelope);
            }
            kind @ (2 | 3) => {
                let name = hex(&body[..32]);
                let shared = || std::fs::read(path.with_file_name("../blobs").join(&name[..2]).join(&name)).unwrap();
                let packed = if kind == 3 && !is_bundle { shared() } else { body[40..].to_vec() };
                let content = zstd::decode_all(&packed[..]).unwrap();
                assert_eq!(
                    (content.len(), blake3::hash(&content).as_bytes().as_slice()),
                    (number(&body[32..40]), &body[..32]),
                );
                blobs.insert(name, content);
            }
            4 => {
                assert_eq!(hex(body), last);
                ended = true;
            }
            _ => {}
        }
    }
    assert_eq!(ended, is_bundle);
    envelopes
}

fn int(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn bytes(payload: &Value) -> Vec<u8> {
    payload.as_str().map_or_else(|| each(payload).map(|byte| int(byte) as u8).collect(), |text| text.into())
}

fn each(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

/// Each event's sequence number, kind and fields.
fn events(envelopes: &[Value]) -> impl Iterator<Item = (usize, &str, &Value)> {
    envelopes.iter().map(|envelope| {
        let (kind, fields) = envelope["event"].as_object().unwrap().iter().next().unwrap();
        (int(&envelope["seq"]), kind.as_str(), fields)
    })
}

/// The exact body of each request that has one.
pub(super) fn bodies(envelopes: &[Value]) -> BTreeMap<usize, String> {
    let mut pieces = BTreeMap::<usize, Vec<&str>>::new();
    let mut bodies = BTreeMap::new();
    for (seq, _, fields) in events(envelopes).filter(|(.., fields)| fields["request"].is_object()) {
        let request = &fields["request"];
        let mut own = Vec::new();
        for run in each(&request["pieces"]) {
            match run.get("copy") {
                Some(copy) => own.extend(&pieces[&int(&request["base"])][int(&copy["start"])..][..int(&copy["count"])]),
                None => own.push(text(&run["new"])),
            }
        }
        let middle = own.join(text(&request["separator"]));
        bodies.insert(seq, [text(&request["head"]), &middle, text(&request["tail"])].concat());
        pieces.insert(seq, own);
    }
    bodies
}

#[derive(Default)]
struct Thread<'a> {
    items: Vec<&'a str>,
    context: Vec<usize>,
}

impl<'a> Thread<'a> {
    fn add(&mut self, item: &'a Value) {
        self.context.push(self.items.len());
        self.items.push(text(&item["json"]));
    }

    fn keep(&mut self, ranges: &Value) {
        self.context = each(ranges).flat_map(|range| int(&range["start"])..int(&range["end"])).collect();
    }
}

/// The items that each inference saw.
pub(super) fn contexts(envelopes: &[Value]) -> BTreeMap<usize, Vec<&str>> {
    let mut threads = BTreeMap::<usize, Thread<'_>>::new();
    let mut seen = BTreeMap::new();
    // The thread of each event, which is that of whatever the event names.
    let mut thread_of = BTreeMap::new();
    for (seq, kind, fields) in events(envelopes) {
        let owner = ["owner", "requester"].iter().find_map(|key| fields[key].as_object()?.values().next());
        let named = owner.or(["thread", "inference", "call", "compaction"].iter().find_map(|key| fields.get(key)));
        let id = named.and_then(|named| thread_of.get(&(named.as_u64()? as usize)).copied()).unwrap_or(seq);
        thread_of.insert(seq, id);
        let thread = threads.entry(id).or_default();
        match kind {
            "item_added" => thread.add(&fields["item"]),
            "inference_started" if fields["owner"].get("approval").is_some() => drop(seen.insert(seq, Vec::new())),
            "inference_started" => drop(seen.insert(seq, thread.context.iter().map(|at| thread.items[*at]).collect())),
            "inference_finished" if fields["response"]["status"] == "completed" => {
                let start = &envelopes[int(&fields["inference"]) - 1]["event"]["inference_started"];
                if start["owner"].get("turn").is_some() {
                    each(&fields["response"]["output"]).for_each(|item| thread.add(item));
                }
            }
            "context_replaced" => thread.keep(&fields["keep"]),
            "compaction_finished" if fields["error"].is_null() => {
                thread.keep(&fields["keep"]);
                each(&fields["summary"]).for_each(|item| thread.add(item));
            }
            _ => {}
        }
    }
    seen
}

/// The name and content of each file of an import.
pub(super) fn files(envelopes: &[Value]) -> Vec<(&str, String)> {
    let stored = events(envelopes).filter(|(_, kind, _)| *kind == "file_stored");
    let piece = |file: &Value, at: usize| {
        let lifted = bytes(&file["stamps"][at]);
        let mut chunk = text(&file["chunks"][at]);
        let mut stamps = &lifted[..];
        let mut piece = String::new();
        while !stamps.is_empty() {
            let (before, stamp);
            (before, chunk) = chunk.split_at(number(&stamps[..4]));
            (stamp, stamps) = stamps[5..].split_at(number(&stamps[4..5]));
            piece += before;
            piece += std::str::from_utf8(stamp).unwrap();
        }
        assert_eq!(piece.len() + chunk.len(), int(&file["sizes"][at]));
        piece + chunk
    };
    let content = |file: &Value| (0..each(&file["chunks"]).count()).map(|at| piece(file, at)).collect();
    stored.map(|(.., file)| (text(&file["name"]), content(file))).collect()
}
