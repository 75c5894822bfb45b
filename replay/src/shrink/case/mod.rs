//! A session's source as files of records that can be deleted and edited, and writing it out again.
//!
//! A record stays in its file on disk until it is edited, so a case costs little memory whatever its size.

pub(super) mod links;
pub(super) mod log;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rollbook_core::error::IoContext;
use rollbook_sources::layout::{Layout, Link};
use rollbook_trace::Finding;

use self::log::Outline;
use super::{Result, Scratch};

/// Names a record for as long as it is there, however it is edited.
pub(super) type RecordId = u32;

#[derive(Clone)]
pub(super) struct Case {
    pub(super) parts: Vec<CaseFile>,
}

/// One file.
#[derive(Clone)]
pub(super) struct CaseFile {
    pub(super) name: PathBuf,
    /// Where its unedited records are.
    pub(super) disk: Arc<Path>,
    pub(super) kind: FileKind,
    /// How the session's agent lays its files out.
    pub(super) layout: &'static Layout,
    pub(super) records: Vec<Record>,
}

#[derive(Clone)]
pub(super) enum FileKind {
    /// Each record is a line, with its end.
    Lines,
    /// Lines that refer to payloads in the files beside them.
    PayloadLog,
    /// The first record is a document whose list of records is empty, and the others belong in that list.
    Document,
    /// One record, kept for as long as its folder has a `PayloadLog`.
    Manifest,
    /// Payloads of the log in the folder `bundle`, each kept for as long as a line of that log refers to it.
    Payloads { bundle: PathBuf, is_shard: bool },
    /// A Rollbook log, with each event as JSON.
    Log(Arc<Outline>),
}

#[derive(Clone)]
pub(super) struct Record {
    pub(super) id: RecordId,
    pub(super) body: Body,
    /// Its id in the source, and the ids of the records that it depends on.
    pub(super) link: Option<Arc<Link>>,
}

#[derive(Clone, Hash)]
pub(super) enum Body {
    Disk { offset: u64, len: u64 },
    Memory(Bytes),
}

impl Record {
    pub(super) fn len(&self) -> u64 {
        match &self.body {
            Body::Disk { len, .. } => *len,
            Body::Memory(bytes) => bytes.len() as u64,
        }
    }
}

/// Reads one file's records. It opens the file only when a record is not in memory.
pub(super) struct Reader {
    path: Arc<Path>,
    file: Option<File>,
}

impl Reader {
    pub(super) fn read(&mut self, record: &Record) -> Result<Bytes> {
        match record.body {
            Body::Memory(ref bytes) => Ok(bytes.clone()),
            Body::Disk { offset, len } => {
                let mut bytes = vec![0; len as usize];
                let file = self.file.take().map_or_else(|| File::open(&self.path), Ok).doing("read", &self.path)?;
                let file = self.file.insert(file);
                file.seek(SeekFrom::Start(offset))
                    .and_then(|_| file.read_exact(&mut bytes))
                    .doing("read", &self.path)?;
                Ok(bytes.into())
            }
        }
    }
}

impl CaseFile {
    pub(super) fn reader(&self) -> Reader {
        Reader { path: self.disk.clone(), file: None }
    }

    /// Whether the search deletes its records. The others go only once nothing refers to them.
    pub(super) fn is_primary(&self) -> bool {
        !matches!(self.kind, FileKind::Payloads { .. } | FileKind::Manifest)
    }

    pub(super) fn with(&self, records: Vec<Record>) -> Self {
        Self { name: self.name.clone(), disk: self.disk.clone(), kind: self.kind.clone(), layout: self.layout, records }
    }

    /// Writes the file, and says which record each line, or each event's number, stands for.
    fn write(&self, path: &Path) -> Result<Option<Places>> {
        if let FileKind::Log(outline) = &self.kind {
            return outline.write(self, path);
        }
        let mut out = BufWriter::with_capacity(256 << 10, File::create(path).doing("create", path)?);
        let mut reader = self.reader();
        match self.kind {
            FileKind::Document => {
                let records = self.records.iter().map(|record| reader.read(record)).collect::<Result<Vec<_>>>()?;
                let Some(document) = self.layout.join_document(&records) else { return Ok(None) };
                out.write_all(&document).doing("write", path)?;
            }
            FileKind::Payloads { is_shard: true, .. } if let Some(files) = self.layout.payload_files => {
                let mut shard = zstd::Encoder::new(&mut out, 1).doing("write", path)?;
                for record in &self.records {
                    let id = record.link.as_ref().map_or(&[][..], |link| &link.id);
                    shard.write_all(&files.shard_entry(id, &reader.read(record)?)).doing("write", path)?;
                }
                shard.finish().doing("write", path)?;
            }
            _ => {
                for record in &self.records {
                    out.write_all(&reader.read(record)?).doing("write", path)?;
                }
            }
        }
        out.flush().doing("write", path)?;
        Ok(Some(self.places()))
    }

    pub(super) fn places(&self) -> Places {
        (1..).zip(self.records.iter().map(|record| record.id)).collect()
    }
}

/// Lines or events' numbers, in order, with their records.
pub(super) type Places = Vec<(u64, RecordId)>;

/// A case on disk.
pub(super) struct Written {
    /// Its file, or the folder of its files.
    pub(super) path: PathBuf,
    pub(super) files: Vec<PathBuf>,
    pub(super) places: HashMap<PathBuf, Places>,
}

impl Written {
    pub(super) fn record_at(&self, file: &Path, place: u64) -> Option<RecordId> {
        let places = self.places.get(file)?;
        // The line that closes a document belongs to its first record.
        let at = places.binary_search_by_key(&place, |(place, _)| *place).unwrap_or(0);
        places.get(at).map(|(_, id)| *id)
    }

    pub(super) fn record_of(&self, finding: &Finding<String>) -> Option<RecordId> {
        self.record_at(&finding.file, finding.line.or(finding.event.map(|seq| seq.0))?)
    }
}

impl Case {
    pub(super) fn records(&self) -> impl Iterator<Item = &Record> {
        self.parts.iter().flat_map(|part| &part.records)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.records().map(Record::len).sum()
    }

    pub(super) fn is_log(&self) -> bool {
        self.parts.iter().any(|part| matches!(part.kind, FileKind::Log(_)))
    }

    /// Tells cases apart, so that none is tried twice.
    pub(super) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.parts.iter().for_each(|part| part.name.hash(&mut hasher));
        self.records().for_each(|record| (record.id, &record.body).hash(&mut hasher));
        hasher.finish()
    }

    /// The case with only the records that `keeps` chooses, linked up again.
    pub(super) fn keeping(&self, keeps: impl Fn(RecordId) -> bool) -> Result<Self> {
        let mut parts = Vec::new();
        for part in &self.parts {
            if !part.is_primary() {
                parts.push(part.clone());
            } else if !part.layout.has_header || keeps(part.records[0].id) {
                parts.push(part.with(links::keeping(part, &keeps)?));
            }
        }
        Self { parts }.pruned()
    }

    /// The case with each record replaced by what `edit` makes of it.
    pub(super) fn edited(&self, mut edit: impl FnMut(&CaseFile, RecordId, &Bytes) -> Option<Vec<u8>>) -> Result<Self> {
        let mut parts = Vec::new();
        for part in &self.parts {
            let mut reader = part.reader();
            let mut records = Vec::new();
            for record in &part.records {
                let old = reader.read(record)?;
                let new = edit(part, record.id, &old).map_or(old, Bytes::from);
                let link = if part.is_primary() { links::of(part, &new) } else { record.link.clone() };
                records.push(Record { id: record.id, link, body: Body::Memory(new) });
            }
            parts.push(part.with(records));
        }
        Self { parts }.pruned()
    }

    /// The case without its empty files, and without the payloads that nothing refers to.
    fn pruned(mut self) -> Result<Self> {
        let mut named = HashMap::<PathBuf, HashSet<Vec<u8>>>::new();
        for part in self.parts.iter().filter(|part| matches!(part.kind, FileKind::PayloadLog)) {
            let names = named.entry(part.name.parent().unwrap_or(Path::new("")).to_owned()).or_default();
            let mut reader = part.reader();
            for record in &part.records {
                let line = reader.read(record)?;
                let references = part.layout.payload_files.iter().flat_map(|files| files.references(&line));
                names.extend(references.map(<[u8]>::to_vec));
            }
        }
        for part in &mut self.parts {
            match &part.kind {
                FileKind::Payloads { bundle, .. } => {
                    let is_named = |link: &Link| named.get(bundle).is_some_and(|names| names.contains(&link.id));
                    part.records.retain(|record| record.link.as_deref().is_some_and(is_named));
                }
                FileKind::Manifest if part.name.parent().is_none_or(|folder| !named.contains_key(folder)) => {
                    part.records.clear();
                }
                _ => {}
            }
        }
        self.parts.retain(|part| !part.records.is_empty());
        Ok(self)
    }

    /// Writes its files into `folder`, in place of what is there. `None` if edits have left no valid source.
    pub(super) fn write(&self, folder: &Path) -> Result<Option<Written>> {
        if folder.exists() {
            std::fs::remove_dir_all(folder).doing("remove", folder)?;
        }
        let mut files = Vec::new();
        let mut places = HashMap::new();
        for part in &self.parts {
            let path = folder.join(&part.name);
            std::fs::create_dir_all(path.parent().unwrap_or(folder)).doing("create", folder)?;
            let Some(written) = part.write(&path)? else { return Ok(None) };
            places.insert(path.clone(), written);
            files.push(path);
        }
        let path = if let [file] = files.as_slice() { file } else { folder }.to_owned();
        Ok((!files.is_empty()).then_some(Written { path, files, places }))
    }
}

/// A file in the scratch folder for records that are not in the source as they are needed.
pub(super) struct ScratchFile {
    pub(super) path: Arc<Path>,
    out: BufWriter<File>,
    len: u64,
}

impl ScratchFile {
    pub(super) fn new(scratch: &Scratch) -> Result<Self> {
        let path = scratch.path().join("records");
        Ok(Self { out: BufWriter::new(File::create(&path).doing("create", &path)?), path: path.into(), len: 0 })
    }

    pub(super) fn put(&mut self, bytes: &[u8]) -> Result<Body> {
        self.out.write_all(bytes).doing("write", &self.path)?;
        let offset = self.len;
        let len = bytes.len() as u64;
        self.len += len;
        Ok(Body::Disk { offset, len })
    }

    pub(super) fn finish(mut self) -> Result<()> {
        Ok(self.out.flush().doing("write", &self.path)?)
    }
}
