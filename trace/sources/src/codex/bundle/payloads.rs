//! The bodies that a bundle's events refer to: one file each in schema 1, records in zstd shards in schema 3.
//!
//! A reference is only ever looked up among the files that were listed for the bundle, so no path in one is opened.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Component, Path};

use bytes::{Bytes, BytesMut};
use rollbook_core::json::{self, Object};

use super::shard;
use crate::file::SourceFile;

/// The most that one payload or one shard may hold. Codex's own limits are 64 MiB and about 72 MiB.
const MAX_BYTES: usize = 256 << 20;
/// The most that the parts of a bundle's payloads, which are kept for later payloads, may hold together.
const MAX_PARTS_BYTES: usize = 1 << 30;
const MAX_PART_DEPTH: usize = 8;
const MAX_SHARD_RECORDS: usize = 1 << 20;
/// Events come in the order of their payloads, but images go to shards of their own.
const OPEN_SHARDS: usize = 3;
/// References that jump between shards could otherwise have each one unpacked without end.
const MAX_UNPACKINGS: u32 = 16;

/// Why a body cannot be read.
#[derive(Debug, Clone)]
pub(super) enum Absent {
    /// Codex chose not to keep all of it.
    LeftOut,
    /// Its shard stops before it, as that of a killed process may.
    Torn(String),
    Damaged(String),
}

struct Shard {
    number: u64,
    bytes: Bytes,
    records: HashMap<String, Range<usize>>,
    /// Why it could not be unpacked to its end.
    fault: Option<Absent>,
}

pub(super) struct Payloads<'a> {
    /// By their names inside the bundle.
    files: HashMap<&'a Path, &'a SourceFile>,
    /// By their numbers, each with how often it has been unpacked.
    shard_files: HashMap<u64, (&'a SourceFile, u32)>,
    /// The shards that are unpacked. The one that was used last is at the back.
    open: VecDeque<Shard>,
    decoder: zstd::zstd_safe::DCtx<'static>,
    parts: HashMap<String, Bytes>,
    parts_bytes: usize,
}

impl<'a> Payloads<'a> {
    pub(super) fn new(files: HashMap<&'a Path, &'a SourceFile>) -> Self {
        let shard_files = files.iter().filter_map(|(name, file)| Some((shard::number(name)?, (*file, 0)))).collect();
        let decoder = Default::default();
        Self { files, shard_files, open: VecDeque::new(), decoder, parts: HashMap::new(), parts_bytes: 0 }
    }

    /// The body that `reference` names.
    pub(super) fn read(&mut self, reference: &Object<'_>) -> Result<Bytes, Absent> {
        self.assemble(reference, 0)
    }

    fn assemble(&mut self, reference: &Object<'_>, depth: usize) -> Result<Bytes, Absent> {
        if matches!(reference.object("capture").str("status").as_deref(), Some("truncated" | "omitted")) {
            return Err(Absent::LeftOut);
        }
        let stored = if depth == 0 { self.stored(reference)? } else { self.part(reference)? };
        let parts = reference.array("parts");
        if parts.is_empty() {
            return Ok(stored);
        }
        if depth == MAX_PART_DEPTH {
            return Err(Absent::Damaged(format!("its parts nest more than {MAX_PART_DEPTH} deep")));
        }
        let between: Vec<_> = serde_json::from_slice(&stored).map(json::array).unwrap_or_default();
        let between: Vec<_> = between.into_iter().filter_map(json::string).collect();
        if between.len() != parts.len() + 1 {
            return Err(Absent::Damaged(format!("it is not the text around {} parts", parts.len())));
        }
        let mut whole = between[0].as_bytes().to_vec();
        for (part, after) in parts.into_iter().zip(&between[1..]) {
            let part = self.assemble(&Object::of(part).unwrap_or_default(), depth + 1)?;
            if whole.len() + part.len() + after.len() > MAX_BYTES {
                return Err(too_large("with its parts it"));
            }
            whole.extend_from_slice(&part);
            whole.extend_from_slice(after.as_bytes());
        }
        Ok(whole.into())
    }

    /// An image is a part of every later request, long after its shard has been closed.
    fn part(&mut self, reference: &Object<'_>) -> Result<Bytes, Absent> {
        let id = reference.string("raw_payload_id").unwrap_or_default();
        if let Some(known) = self.parts.get(&id) {
            return Ok(known.clone());
        }
        let part = self.stored(reference)?;
        if self.parts_bytes + part.len() <= MAX_PARTS_BYTES {
            self.parts_bytes += part.len();
            self.parts.insert(id, Bytes::copy_from_slice(&part));
        }
        Ok(part)
    }

    fn stored(&mut self, reference: &Object<'_>) -> Result<Bytes, Absent> {
        if let Some(path) = reference.str("path") {
            return self.file(&path);
        }
        let number = reference.number("shard").ok_or_else(|| Absent::Damaged("it names no file or shard".into()))?;
        let id = reference.str("raw_payload_id").unwrap_or_default();
        let shard = match self.open.iter().position(|shard| shard.number == number).and_then(|at| self.open.remove(at))
        {
            Some(shard) => shard,
            None => self.unpack(number)?,
        };
        let body = shard.records.get(id.as_ref()).map(|range| shard.bytes.slice(range.clone()));
        let lacking = || Absent::Damaged(format!("shard {number} has no record {id}"));
        let body = body.ok_or_else(|| shard.fault.clone().unwrap_or_else(lacking));
        self.open.push_back(shard);
        body
    }

    fn file(&self, path: &str) -> Result<Bytes, Absent> {
        let name: std::path::PathBuf = Path::new(path).components().filter(|part| *part != Component::CurDir).collect();
        let Some(file) = self.files.get(name.as_path()) else {
            return Err(Absent::Damaged(format!("{path} is not a regular file inside the bundle")));
        };
        read_whole(file, path)
    }

    fn unpack(&mut self, number: u64) -> Result<Shard, Absent> {
        let name = format!("shard {number}");
        let Some((file, times)) = self.shard_files.get_mut(&number) else {
            return Err(Absent::Damaged(format!("{name} is not a regular file inside the bundle")));
        };
        *times += 1;
        if *times > MAX_UNPACKINGS {
            return Err(Absent::Damaged(format!("{name} would have to be unpacked more than {MAX_UNPACKINGS} times")));
        }
        let packed = read_whole(file, &name)?;
        // Allocating a buffer this large costs more than unpacking into it, so the oldest one is used again.
        let oldest = (self.open.len() == OPEN_SHARDS).then(|| self.open.pop_front()).flatten();
        let spare = oldest.and_then(|shard| shard.bytes.try_into_mut().ok()).unwrap_or_else(BytesMut::new);
        let mut bytes = Vec::from(spare);
        let mut fault = decompress(&mut self.decoder, &packed, &mut bytes, &name).err();
        let mut records = HashMap::new();
        for (id, body) in shard::entries(&bytes).take(MAX_SHARD_RECORDS) {
            if id.is_empty() {
                fault = Some(Absent::Damaged(format!("{name} holds something else than records")));
                break;
            }
            records.insert(String::from_utf8_lossy(&bytes[id]).into_owned(), body);
        }
        Ok(Shard { number, bytes: bytes.into(), records, fault })
    }
}

fn too_large(what: &str) -> Absent {
    Absent::Damaged(format!("{what} holds more than the {} MiB that are read", MAX_BYTES >> 20))
}

fn read_whole(file: &SourceFile, name: &str) -> Result<Bytes, Absent> {
    let unreadable = |error: io::Error| Absent::Damaged(format!("{name} cannot be read: {error}"));
    let len = file.stored.size().map_err(unreadable)?;
    if len > MAX_BYTES as u64 {
        return Err(too_large(name));
    }
    let mut bytes = vec![0; len as usize];
    file.stored.reader(0).and_then(|mut reader| reader.read_exact(&mut bytes)).map_err(unreadable)?;
    Ok(bytes.into())
}

/// Unpacks as much of a shard as there is into `bytes`.
fn decompress(
    decoder: &mut zstd::zstd_safe::DCtx<'_>,
    packed: &[u8],
    bytes: &mut Vec<u8>,
    name: &str,
) -> Result<(), Absent> {
    use zstd::zstd_safe::{InBuffer, OutBuffer, ResetDirective, get_error_name};
    let damaged = |code| Absent::Damaged(format!("{name} cannot be unpacked up to it: {}", get_error_name(code)));
    // In one call, zstd writes straight to its target. That needs a whole frame, and room that is known to suffice.
    bytes.clear();
    bytes.reserve(24 << 20);
    if decoder.decompress(bytes, packed).is_ok() && !packed.is_empty() {
        return Ok(());
    }
    bytes.clear();
    decoder.reset(ResetDirective::SessionOnly).map_err(damaged)?;
    let mut input = InBuffer::around(packed);
    loop {
        let len = bytes.len();
        if len >= MAX_BYTES {
            return Err(too_large(name));
        }
        bytes.reserve_exact(if len == bytes.capacity() { len.min(MAX_BYTES - len) } else { 0 });
        let wanted = decoder.decompress_stream(&mut OutBuffer::around_pos(bytes, len), &mut input).map_err(damaged)?;
        match (input.pos() == packed.len(), wanted) {
            (true, 0) => return Ok(()),
            (true, _) if bytes.len() < bytes.capacity() => return Err(Absent::Torn(format!("{name} stops before it"))),
            _ => {}
        }
    }
}
