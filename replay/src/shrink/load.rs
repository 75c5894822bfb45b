//! Cutting a session's source into records.

use std::collections::HashSet;
use std::io::{BufRead, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rollbook_core::error::IoContext;
use rollbook_core::files::folder_of;
use rollbook_core::os::RealPath;
use rollbook_sources::SourceFile;
use rollbook_sources::layout::{Companion, Layout, Link, PayloadFiles};
use rollbook_trace::Trace;

use super::case::{Body, Case, CaseFile, FileKind, Record, RecordId, ScratchFile, Written, links, log};
use super::{Result, Scratch};

/// No importer reads a larger document or shard.
const MAX_DOCUMENT_BYTES: u64 = 512 << 20;
/// A log of payloads is recognised within this many lines.
const SNIFF_LINES: usize = 4;

pub(super) struct Loaded {
    pub(super) case: Case,
    /// The source itself, if writing the case would give the same lines.
    pub(super) source: Option<Written>,
    /// In a log of payloads, the records that start a turn and those that start a request.
    pub(super) starts: [HashSet<RecordId>; 2],
}

struct Loader {
    scratch_file: ScratchFile,
    count: RecordId,
    starts: [HashSet<RecordId>; 2],
    /// Whether writing the records would give the same files.
    is_verbatim: bool,
}

/// `is_in_memory` says that the files on disk are not those of `trace`.
pub(super) fn load(trace: &Trace, is_in_memory: bool, scratch: &Scratch) -> Result<Loaded> {
    let mut loader =
        Loader { scratch_file: ScratchFile::new(scratch)?, count: 0, starts: Default::default(), is_verbatim: true };
    let is_stored = is_in_memory || trace.intact_bytes() > 0 || !trace.has_files_on_disk();
    let (paths, parts) = if let Some(agent) = trace.source_agent()? {
        let paths = if is_stored {
            trace.export_original(scratch.path().join("source/"))?
        } else {
            trace.files().into_iter().map(Path::to_owned).collect()
        };
        let parts = loader.files(&paths, &agent.layout)?;
        (paths, parts)
    } else {
        (Vec::new(), vec![log::load(trace, &mut loader.scratch_file)?])
    };
    loader.scratch_file.finish()?;
    let source = (loader.is_verbatim && !is_stored).then(|| Written {
        path: trace.path().to_owned(),
        places: paths.iter().cloned().zip(parts.iter().map(CaseFile::places)).collect(),
        files: paths,
    });
    let parts = parts.into_iter().filter(|part| !part.records.is_empty()).collect();
    Ok(Loaded { case: Case { parts }, source, starts: loader.starts })
}

impl Loader {
    fn record(&mut self, body: Body, link: Option<Arc<Link>>) -> Record {
        self.count += 1;
        Record { id: self.count, body, link }
    }

    fn files(&mut self, paths: &[PathBuf], layout: &'static Layout) -> Result<Vec<CaseFile>> {
        let mut parts = Vec::new();
        // The folder of the latest log of payloads. Its companions come after it.
        let mut bundle = None::<PathBuf>;
        for (path, name) in paths.iter().zip(names(paths)?) {
            let mut part =
                CaseFile { name, disk: path.as_path().into(), kind: FileKind::Lines, layout, records: vec![] };
            let companion = bundle.as_ref().zip(layout.payload_files).and_then(|(bundle, files)| {
                Some((bundle, files, files.companion(part.name.strip_prefix(bundle).ok()?)?))
            });
            match companion {
                Some((bundle, files, companion)) => self.companion(&mut part, bundle, files, companion)?,
                None => self.text(&mut part)?,
            }
            if let FileKind::PayloadLog = part.kind {
                bundle = part.name.parent().map(Path::to_owned);
            }
            parts.push(part);
        }
        Ok(parts)
    }

    fn companion(
        &mut self,
        part: &mut CaseFile,
        bundle: &Path,
        files: &dyn PayloadFiles,
        kind: Companion,
    ) -> Result<()> {
        let file = SourceFile::on_disk(&part.disk, "");
        let whole = Body::Disk { offset: 0, len: file.stored_bytes() };
        part.kind = FileKind::Payloads { bundle: bundle.to_owned(), is_shard: kind == Companion::Shard };
        match kind {
            Companion::Manifest => {
                part.kind = FileKind::Manifest;
                part.records = vec![self.record(whole, None)];
            }
            Companion::Payload => {
                let inside = part.name.strip_prefix(bundle).unwrap_or(&part.name);
                part.records = vec![self.record(whole, Some(links::of_payload(inside.as_os_str().as_encoded_bytes())))];
            }
            Companion::Shard => {
                self.keep_in_scratch(part);
                let shard = read_whole(&file)?;
                for (id, body) in files.shard_entries(&shard) {
                    let body = self.scratch_file.put(&shard[body])?;
                    part.records.push(self.record(body, Some(links::of_payload(&shard[id]))));
                }
            }
        }
        Ok(())
    }

    /// Notes that the records of `part` are not in its file as they are needed, and go to the scratch file.
    fn keep_in_scratch(&mut self, part: &mut CaseFile) {
        part.disk = self.scratch_file.path.clone();
        self.is_verbatim = false;
    }

    /// A file of lines, or a document.
    fn text(&mut self, part: &mut CaseFile) -> Result<()> {
        let file = SourceFile::on_disk(&part.disk, part.name.to_string_lossy());
        let is_plain = file.is_plain();
        if !is_plain {
            self.keep_in_scratch(part);
            part.name = file.plain_name().into();
        }
        let mut content = file.content().doing("read", &file.path)?;
        let mut line = Vec::new();
        let mut offset = 0;
        loop {
            line.clear();
            // What cannot be unpacked is lost to the importer too.
            if let Err(error) = content.read_until(b'\n', &mut line)
                && is_plain
            {
                return Ok(Err(error).doing("read", &file.path)?);
            }
            let may_be_document = offset == 0 && part.layout.may_start_document(&line);
            if line.is_empty() || (may_be_document && self.document(part, &file)?) {
                return Ok(());
            }
            if !is_plain && line == b"\n" {
                continue;
            }
            let len = line.len() as u64;
            let body = if is_plain { Body::Disk { offset, len } } else { self.scratch_file.put(&line)? };
            self.line(part, body, &line);
            offset += len;
        }
    }

    fn line(&mut self, part: &mut CaseFile, body: Body, line: &[u8]) {
        let payload_files = part.layout.payload_files;
        if part.records.len() < SNIFF_LINES && payload_files.is_some_and(|files| files.is_log_line(line)) {
            part.kind = FileKind::PayloadLog;
        }
        let record = self.record(body, links::of(part, line));
        // Such a log may stand beside the file that the events come from, so no event shows where its turns start.
        if let (FileKind::PayloadLog, Some(files)) = (&part.kind, payload_files) {
            let [turns, requests] = &mut self.starts;
            turns.extend(files.starts_turn(line).then_some(record.id));
            requests.extend(files.starts_request(line).then_some(record.id));
        }
        part.records.push(record);
    }

    /// Reads the file as one document, and returns whether it is one.
    fn document(&mut self, part: &mut CaseFile, file: &SourceFile) -> Result<bool> {
        let Some(records) = part.layout.split_document(&read_whole(file)?) else { return Ok(false) };
        for record in records {
            let body = self.scratch_file.put(&record)?;
            part.records.push(self.record(body, None));
        }
        part.kind = FileKind::Document;
        self.keep_in_scratch(part);
        Ok(true)
    }
}

/// As much of a file's content as can be unpacked.
fn read_whole(file: &SourceFile) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let _ = file.content().doing("read", &file.path)?.take(MAX_DOCUMENT_BYTES).read_to_end(&mut bytes);
    Ok(bytes)
}

/// Each file's path below the nearest folder that holds them all.
fn names(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let real = |path: &PathBuf| {
        Ok(folder_of(path).real_path().doing("read", path)?.join(path.file_name().unwrap_or_default()))
    };
    let paths = paths.iter().map(real).collect::<Result<Vec<_>>>()?;
    let mut above = paths.iter().take(1).flat_map(|path| path.ancestors().skip(1));
    let common = above.find(|folder| paths.iter().all(|path| path.starts_with(folder)));
    let depth = common.map_or(0, |folder| folder.components().count());
    let below =
        |path: &PathBuf| path.components().skip(depth).filter(|it| matches!(it, Component::Normal(_))).collect();
    Ok(paths.iter().map(below).collect())
}
