//! A Rollbook log as lines of JSON, and those as a log again.
//!
//! Events keep their numbers, so what they name stays true. What counts positions is counted again: the items that a
//! context keeps, and the pieces that a request copies.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rollbook_core::error::IoContext;
use rollbook_core::log::Log;
use rollbook_core::wire::{Request, Run};
use rollbook_core::{build, json};
use rollbook_sources::layout::{Layout, Link};
use rollbook_trace::event::Event;
use rollbook_trace::{Context, InferenceId, Payload, Seq, Session, ThreadId, Timestamp, Trace};
use serde::{Deserialize, Serialize};

use super::{CaseFile, FileKind, Places, Record, RecordId, ScratchFile};
use crate::shrink::Result;

/// The fields that hold the number of an event without which this one makes no sense.
pub(in crate::shrink) const OWNERS: [&str; 15] = [
    "hook",
    "thread",
    "parent",
    "spawned_by",
    "turn",
    "inference",
    "call",
    "cell",
    "code_cell",
    "result_of",
    "timer",
    "approval",
    "compaction",
    "model",
    "tool",
];
/// The one member of an object that stands for a string of JSON. In that form it can be shrunk by its structure.
pub(in crate::shrink) const EMBEDDED: &[u8] = b"$json";
/// A byte that is not UTF-8 is carried as the private character this far above it.
const BYTE_PLANE: u32 = 0x10_FF00;

#[derive(Serialize, Deserialize)]
struct Line {
    seq: Seq,
    time_ms: Option<Timestamp>,
    event: Event,
}

/// What positions meant in the whole session.
pub(in crate::shrink) struct Outline {
    /// The event that added each item of a thread.
    items: HashMap<ThreadId, Vec<Seq>>,
    /// Each request, without the content that it adds.
    requests: BTreeMap<Seq, Request>,
    /// The last request that is built on each.
    last_use: HashMap<Seq, Seq>,
}

pub(in crate::shrink) fn load(trace: &Trace, scratch_file: &mut ScratchFile) -> Result<CaseFile> {
    let threads = trace.session().threads.values();
    let items = threads.map(|thread| (thread.id, thread.items.iter().map(|entry| entry.seq).collect())).collect();
    let mut outline = Outline { items, requests: BTreeMap::new(), last_use: HashMap::new() };
    let mut records = Vec::new();
    for record in trace.records().iter().filter(|record| !matches!(record.event, Event::Unknown { .. })) {
        let mut line = Line { seq: record.seq, time_ms: record.time, event: trace.load(record)?.event };
        if let Event::InferenceStarted { request: Some(request), .. } = &line.event {
            let blank = |run: &Run| if let Run::New(_) = run { Run::New(Payload::default()) } else { run.clone() };
            let head = Payload::default();
            let tail = Payload::default();
            let pieces = request.pieces.iter().map(blank).collect();
            outline.requests.insert(record.seq, build!(Request { head, tail, pieces, ..(**request).clone() }));
            outline.last_use.extend(request.base.map(|base| (base.0, record.seq)));
        }
        recode(&mut line.event, as_text);
        let text = embed(&serde_json::to_vec(&line).map_err(Into::into).doing("read", trace.path())?);
        let id = records.len() as RecordId + 1;
        records.push(Record { id, body: scratch_file.put(&text)?, link: link(&text) });
    }
    let name = "session.rollbook".into();
    let disk = scratch_file.path.clone();
    Ok(CaseFile { name, disk, kind: FileKind::Log(outline.into()), layout: &Layout::LINES, records })
}

pub(in crate::shrink) fn link(text: &[u8]) -> Option<Arc<Link>> {
    let nodes = json::nodes(text, 5)?;
    let is_owner = |node: &&json::Node| {
        let is_embedded = node.parent.is_some_and(|parent| nodes[parent].name(text) == EMBEDDED);
        OWNERS.iter().any(|name| name.as_bytes() == node.name(text)) && node.number(text).is_some() && !is_embedded
    };
    let owners = nodes.iter().filter(is_owner).map(|node| text[node.value.clone()].to_vec()).collect();
    let id = text[json::member_span(text, &nodes, "seq")?].to_vec();
    Some(Link { id, parents: owners, has_position: false }.into())
}

fn embed(text: &[u8]) -> Vec<u8> {
    let embedded = |node: &json::Node| {
        text[node.string(text)?].first().filter(|first| b"{[".contains(first))?;
        let inner: String = serde_json::from_slice(&text[node.value.clone()]).ok()?;
        json::nodes(inner.as_bytes(), 0).filter(|_| inner.ends_with(['}', ']']))?;
        Some((node.value.clone(), [b"{\"", EMBEDDED, b"\":", inner.as_bytes(), b"}"].concat()))
    };
    json::splice(text, json::nodes(text, usize::MAX).unwrap_or_default().iter().filter_map(embedded))
}

fn parse(text: &[u8]) -> Option<Line> {
    let nodes = json::nodes(text, usize::MAX)?;
    let quoted = |node: &json::Node| {
        let string = serde_json::to_vec(&String::from_utf8_lossy(&text[node.value.clone()])).ok()?;
        Some((nodes[node.parent?].value.clone(), string))
    };
    let text = json::splice(text, nodes.iter().filter(|node| node.name(text) == EMBEDDED).filter_map(quoted));
    let mut line: Line = serde_json::from_slice(&text).ok()?;
    recode(&mut line.event, as_bytes);
    Some(line)
}

/// Converts the payloads that may hold any bytes.
fn recode(event: &mut Event, convert: fn(&[u8]) -> Vec<u8>) {
    let payloads = match event {
        Event::BytesReceived { bytes, .. } | Event::OutputReceived { bytes, .. } => vec![bytes],
        Event::CallFinished { result, .. } => vec![&mut result.output],
        Event::InferenceStarted { request: Some(request), .. } if request.wire.is_none() => request
            .pieces
            .iter_mut()
            .filter_map(|run| if let Run::New(piece) = run { Some(piece) } else { None })
            .collect(),
        _ => Vec::new(),
    };
    for payload in payloads {
        if let Some(bytes) = payload.bytes().filter(|bytes| !bytes.is_ascii()) {
            *payload = Payload::new(convert(bytes));
        }
    }
}

fn as_text(bytes: &[u8]) -> Vec<u8> {
    let mut text = String::new();
    let carried = |byte: &u8| char::from_u32(BYTE_PLANE + u32::from(*byte));
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match u32::from(character) {
                BYTE_PLANE.. => text.extend(character.to_string().as_bytes().iter().filter_map(carried)),
                _ => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().filter_map(carried));
    }
    text.into()
}

fn as_bytes(text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for character in String::from_utf8_lossy(text).chars() {
        match u32::from(character).checked_sub(BYTE_PLANE) {
            Some(byte) => bytes.push(byte as u8),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}

/// A request's pieces, with a blank for each that is gone, and the nearest request before it that was written.
#[derive(Clone, Default)]
struct Chain {
    pieces: Vec<Payload>,
    written: Option<(InferenceId, Vec<Payload>)>,
}

impl Outline {
    /// Writes the events of `part` as a log. `None` if one of them is no longer an event.
    pub(in crate::shrink) fn write(&self, part: &CaseFile, path: &Path) -> Result<Option<Places>> {
        let mut log = Log::new(File::create(path).doing("create", path)?);
        let mut reader = part.reader();
        let mut session = Session::default();
        let mut places = Places::new();
        let mut requests = self.requests.iter().peekable();
        let mut chains = HashMap::new();
        for record in &part.records {
            let Some(Line { seq, time_ms, mut event }) = parse(&reader.read(record)?) else { return Ok(None) };
            match &mut event {
                Event::ContextReplaced { thread, keep, .. } => *keep = self.recount(&session, *thread, keep),
                Event::CompactionFinished { compaction, keep, .. } => {
                    let thread = session.compactions.get(compaction).map(|it| it.thread).unwrap_or_default();
                    *keep = self.recount(&session, thread, keep);
                }
                Event::InferenceStarted { request: Some(request), .. } => {
                    while let Some((earlier, gone)) = requests.next_if(|(earlier, _)| **earlier < seq) {
                        let chain = self.chain(&mut chains, *earlier, gone);
                        chains.extend(chain.map(|chain| (*earlier, chain)));
                    }
                    requests.next_if(|(own, _)| **own == seq);
                    let Some(chain) = self.chain(&mut chains, seq, request) else { return Ok(None) };
                    let left: Vec<_> = chain.pieces.iter().filter(|piece| !piece.is_empty()).cloned().collect();
                    let (base, before) = chain.written.unzip();
                    request.base = base;
                    request.pieces = Run::between(&before.unwrap_or_default(), 0, left.clone());
                    chains.insert(seq, Chain { pieces: chain.pieces, written: Some((InferenceId(seq), left)) });
                }
                _ => {}
            }
            log.skip_to(seq);
            match log.append(time_ms, event) {
                Ok(appended) => session.apply(&appended),
                Err(rollbook_trace::Error::Unrecordable(_)) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
            places.push((seq.0, record.id));
        }
        Ok(Some(places))
    }

    /// Applies the request at `seq` to its base.
    fn chain(&self, chains: &mut HashMap<Seq, Chain>, seq: Seq, request: &Request) -> Option<Chain> {
        let mut chain = match request.base {
            Some(InferenceId(base)) if self.last_use.get(&base) == Some(&seq) => chains.remove(&base)?,
            Some(InferenceId(base)) => chains.get(&base)?.clone(),
            None => Chain::default(),
        };
        request.apply(&mut chain.pieces)?;
        Some(chain)
    }

    /// The new positions of those items in `keep` that have not been deleted.
    fn recount(&self, session: &Session, thread: ThreadId, keep: &[Range<u32>]) -> Vec<Range<u32>> {
        let (Some(old), Some(new)) = (self.items.get(&thread), session.threads.get(&thread)) else { return Vec::new() };
        let moved = |at: usize| {
            let within_event = at - old.partition_point(|seq| *seq < old[at]);
            let now = new.items.partition_point(|entry| entry.seq < old[at]) + within_event;
            new.items.get(now).is_some_and(|entry| entry.seq == old[at]).then_some(now as u32)
        };
        let positions = keep.iter().flat_map(|range| range.start as usize..old.len().min(range.end as usize));
        Context::ranges(positions.filter_map(moved))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_survive_as_text() {
        let bytes = [&b"a\xff\xc3"[..], "é\u{10ff41}".as_bytes()].concat();
        let text = String::from_utf8(as_text(&bytes)).unwrap();
        assert_eq!(as_bytes(text.as_bytes()), bytes);
    }
}
