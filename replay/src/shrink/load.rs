//! Cutting a session's source into records.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rollbook_trace::Trace;

use super::case::{Body, Case, Doing, Layout, Origin, Part, Record, ScratchFile, Written};
use super::links::{self, Link};
use super::{Result, Scratch, json, log};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
/// No importer reads a larger document.
const MAX_DOCUMENT_BYTES: u64 = 512 << 20;
/// No reader unpacks more of a trace bundle's shard.
const MAX_SHARD_BYTES: u64 = 256 << 20;
/// The lists that hold the records of an ATIF trajectory, and of the oldest rollouts.
const LISTS: [&str; 2] = ["steps", "items"];

pub(super) struct Loaded {
    pub(super) case: Case,
    /// The source itself, if writing the case would give the same lines.
    pub(super) source: Option<Written>,
    /// In a trace bundle, the records that start a turn and those that start a request.
    pub(super) starts: [HashSet<Origin>; 2],
}

pub(super) struct Loader {
    pub(super) spill: ScratchFile,
    count: Origin,
    starts: [HashSet<Origin>; 2],
    is_verbatim: bool,
}

/// `is_in_memory` says that the files on disk are not those of `trace`.
pub(super) fn load(trace: &Trace, is_in_memory: bool, scratch: &Scratch) -> Result<Loaded> {
    let mut loader =
        Loader { spill: ScratchFile::new(scratch)?, count: 0, starts: Default::default(), is_verbatim: true };
    // The names of an import's files are not paths on this machine.
    let is_stored = is_in_memory || trace.intact_bytes() > 0;
    let (paths, parts) = if trace.files().is_empty() {
        (Vec::new(), vec![log::load(trace, &mut loader)?])
    } else {
        let paths = if is_stored {
            trace.export_original(scratch.path().join("source/"))?
        } else {
            trace.files().into_iter().map(Path::to_owned).collect()
        };
        let parts = loader.files(&paths, trace.session().agent != "claude-code")?;
        (paths, parts)
    };
    loader.spill.finish()?;
    let source = (loader.is_verbatim && !is_stored).then(|| Written {
        path: trace.path().to_owned(),
        places: paths.iter().cloned().zip(parts.iter().map(Part::places)).collect(),
        files: paths,
    });
    let parts = parts.into_iter().filter(|part| !part.records.is_empty()).collect();
    Ok(Loaded { case: Case { parts }, source, starts: loader.starts })
}

impl Loader {
    pub(super) fn record(&mut self, body: Body, link: Option<Arc<Link>>) -> Record {
        self.count += 1;
        Record { origin: self.count, body, link }
    }

    fn files(&mut self, paths: &[PathBuf], has_header: bool) -> Result<Vec<Part>> {
        // A trace bundle's event log comes first, and its other files follow it.
        let mut parts = Vec::new();
        let mut bundle = None::<PathBuf>;
        for (path, name) in paths.iter().zip(names(paths)?) {
            let mut part =
                Part { name, disk: path.as_path().into(), layout: Layout::Lines, has_header, records: vec![] };
            let inside = bundle.as_ref().and_then(|bundle| Some((bundle, part.name.strip_prefix(bundle).ok()?)));
            let is_trace = part.name.file_stem().is_some_and(|stem| stem.as_encoded_bytes().starts_with(b"trace"));
            match inside.filter(|_| !is_trace).map(|(bundle, inside)| (bundle.clone(), inside.to_owned())) {
                Some((bundle, inside)) => self.companion(&mut part, bundle, &inside)?,
                None => self.text(&mut part)?,
            }
            if let Layout::Steps = part.layout {
                bundle = part.name.parent().map(Path::to_owned);
            }
            parts.push(part);
        }
        Ok(parts)
    }

    /// A file of a trace bundle other than its event log.
    fn companion(&mut self, part: &mut Part, bundle: PathBuf, inside: &Path) -> Result<()> {
        let path = part.disk.clone();
        let whole = Body::Disk { offset: 0, len: path.metadata().doing("read", &path)?.len() };
        if inside == "manifest.json" {
            part.layout = Layout::Whole;
            part.records = vec![self.record(whole, None)];
        } else if inside.extension().is_some_and(|extension| extension == "zst") {
            part.layout = Layout::Payloads { bundle, is_shard: true };
            part.disk = self.spill.path.clone();
            let mut shard = File::open(&path).and_then(zstd::Decoder::new).doing("read", &path)?.take(MAX_SHARD_BYTES);
            while let Some((id, body)) = shard_record(&mut shard) {
                let body = self.spill.put(&body)?;
                part.records.push(self.record(body, Some(Link::new(id, Vec::new()))));
            }
            self.is_verbatim = false;
        } else {
            let link = Link::new(inside.as_os_str().as_encoded_bytes().to_vec(), Vec::new());
            part.layout = Layout::Payloads { bundle, is_shard: false };
            part.records = vec![self.record(whole, Some(link))];
        }
        Ok(())
    }

    /// A file of lines, or a document.
    fn text(&mut self, part: &mut Part) -> Result<()> {
        let path = part.disk.clone();
        let (mut content, is_packed) = content(&path)?;
        if is_packed {
            part.disk = self.spill.path.clone();
            self.is_verbatim = false;
            if part.name.extension().is_some_and(|extension| extension == "zst") {
                part.name.set_extension("");
            }
        }
        let mut line = Vec::new();
        let mut offset = 0;
        loop {
            line.clear();
            // What cannot be unpacked is lost to the importer too.
            content
                .read_until(b'\n', &mut line)
                .or_else(|error| if is_packed { Ok(0) } else { Err(error) })
                .doing("read", &path)?;
            if line.is_empty() {
                return Ok(());
            }
            if offset == 0 && self.document(part, &path, &line)? {
                return Ok(());
            }
            if part.records.len() < 4 && is_step(&line) {
                part.layout = Layout::Steps;
            }
            let len = line.len() as u64;
            let body = if is_packed { self.spill.put(&line)? } else { Body::Disk { offset, len } };
            let record = self.record(body, links::of(&part.layout, &line));
            // Beside a rollout, a bundle's lines give no events that would show where its turns start.
            if let Layout::Steps = part.layout {
                let text = String::from_utf8_lossy(&line);
                for (starts, kind) in self.starts.iter_mut().zip(["\"codex_turn_started\"", "\"inference_started\""]) {
                    starts.extend(text.contains(kind).then_some(record.origin));
                }
            }
            part.records.push(record);
            offset += len;
        }
    }

    /// Reads the file as one document, if it is one.
    fn document(&mut self, part: &mut Part, path: &Path, first_line: &[u8]) -> Result<bool> {
        let list_of = |text: &[u8], nodes: &[json::Node]| {
            let list = |name| Some((name, json::member(text, nodes, name).filter(|span| text[span.start] == b'[')?));
            LISTS.into_iter().find_map(list)
        };
        if json::nodes(first_line, 1).is_some_and(|nodes| list_of(first_line, &nodes).is_none()) {
            return Ok(false);
        }
        let mut text = Vec::new();
        if content(path)?.0.take(MAX_DOCUMENT_BYTES).read_to_end(&mut text).is_err() {
            return Ok(false);
        }
        let text = rollbook_core::json::without_bom(&text);
        let nodes = json::nodes(text, 2).unwrap_or_default();
        let Some((name, list)) = list_of(text, &nodes) else { return Ok(false) };
        let frame = json::splice(text, [(list.clone(), "[]")]);
        let elements = nodes.iter().filter(|node| node.depth == 2 && list.contains(&node.value.start));
        for record in [frame.as_slice()].into_iter().chain(elements.map(|node| &text[node.value.clone()])) {
            let body = self.spill.put(&json::compact(record))?;
            part.records.push(self.record(body, None));
        }
        part.layout = Layout::Document(name);
        part.disk = self.spill.path.clone();
        self.is_verbatim = false;
        Ok(true)
    }
}

fn is_step(line: &[u8]) -> bool {
    json::nodes(line, 1).is_some_and(|nodes| json::member(line, &nodes, "wall_time_unix_ms").is_some())
}

/// A file's content, and whether it is compressed.
fn content(path: &Path) -> Result<(Box<dyn BufRead>, bool)> {
    let mut file = BufReader::with_capacity(256 << 10, File::open(path).doing("read", path)?);
    if file.fill_buf().doing("read", path)?.starts_with(&ZSTD_MAGIC) {
        return Ok((Box::new(BufReader::new(zstd::Decoder::with_buffer(file).doing("read", path)?)), true));
    }
    Ok((Box::new(file), false))
}

/// The id and body of a shard's next record, if it is whole.
fn shard_record(shard: &mut impl Read) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut take = |len: u64| {
        let mut bytes = Vec::new();
        (shard.by_ref().take(len).read_to_end(&mut bytes).ok()? as u64 == len).then_some(bytes)
    };
    let id_len = u16::from_le_bytes(take(2)?.try_into().ok()?);
    let body_len = u64::from_le_bytes(take(8)?.try_into().ok()?);
    Some((take(id_len.into()).filter(|id| !id.is_empty())?, take(body_len)?))
}

/// Each file's path below the nearest folder that holds them all.
fn names(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let real = |path: &PathBuf| {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Ok(folder.canonicalize().doing("read", path)?.join(path.file_name().unwrap_or_default()))
    };
    let paths = paths.iter().map(real).collect::<Result<Vec<_>>>()?;
    let mut above = paths.iter().take(1).flat_map(|path| path.ancestors().skip(1));
    let common = above.find(|folder| paths.iter().all(|path| path.starts_with(folder)));
    let depth = common.map_or(0, |folder| folder.components().count());
    let below =
        |path: &PathBuf| path.components().skip(depth).filter(|it| matches!(it, Component::Normal(_))).collect();
    Ok(paths.iter().map(below).collect())
}
