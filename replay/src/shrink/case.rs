//! A session's source as files of records that can be deleted and edited, and writing it out again.
//!
//! A record stays in its file on disk until it is edited, so a case costs little memory whatever its size.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use regex::bytes::Regex;
use rollbook_core::os;
use rollbook_trace::Finding;

use super::log::Outline;
use super::{Result, Scratch, json, links};

/// Names a record for as long as it is there, however it is edited.
pub(super) type Origin = u32;

#[derive(Clone)]
pub(super) struct Case {
    pub(super) parts: Vec<Part>,
}

/// One file.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) name: PathBuf,
    /// Where its unedited records are.
    pub(super) disk: Arc<Path>,
    pub(super) layout: Layout,
    /// Its first record says what the file is, and goes only with all the rest.
    pub(super) has_header: bool,
    pub(super) records: Vec<Record>,
}

#[derive(Clone)]
pub(super) enum Layout {
    /// Each record is a line, with its end.
    Lines,
    /// The same, for the events of a Codex trace bundle, which name payloads.
    Steps,
    /// The first record is a document whose list of this name is empty, and the others belong in that list.
    Document(&'static str),
    /// One record, kept for as long as the folder above it has steps.
    Whole,
    /// Payloads of the trace bundle in this folder, each kept for as long as a step names it.
    Payloads { bundle: PathBuf, is_shard: bool },
    /// A Rollbook log, with each event as JSON.
    Log(Arc<Outline>),
}

#[derive(Clone)]
pub(super) struct Record {
    pub(super) origin: Origin,
    pub(super) body: Body,
    /// What others call it, as JSON, and the records that it hangs from.
    pub(super) link: Option<Arc<links::Link>>,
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

/// Reads one part's records, opening its file only if one is there.
pub(super) struct Reader(Arc<Path>, Option<File>);

impl Reader {
    pub(super) fn read(&mut self, record: &Record) -> Result<Bytes> {
        match record.body {
            Body::Memory(ref bytes) => Ok(bytes.clone()),
            Body::Disk { offset, len } => {
                let mut bytes = vec![0; len as usize];
                let file = self.1.take().map_or_else(|| File::open(&self.0), Ok).doing("read", &self.0)?;
                os::read_exact_at(self.1.insert(file), &mut bytes, offset).doing("read", &self.0)?;
                Ok(bytes.into())
            }
        }
    }
}

impl Part {
    pub(super) fn reader(&self) -> Reader {
        Reader(self.disk.clone(), None)
    }

    /// Whether its records are deleted one by one, and not by what names them.
    pub(super) fn is_primary(&self) -> bool {
        !matches!(self.layout, Layout::Payloads { .. } | Layout::Whole)
    }

    pub(super) fn with(&self, records: Vec<Record>) -> Self {
        let Self { name, disk, layout, has_header, .. } = self;
        Self { name: name.clone(), disk: disk.clone(), layout: layout.clone(), has_header: *has_header, records }
    }

    /// Writes the file, and says which record each line, or each event's number, stands for.
    fn write(&self, path: &Path) -> Result<Option<Places>> {
        if let Layout::Log(outline) = &self.layout {
            return outline.write(self, path);
        }
        let mut out = BufWriter::with_capacity(256 << 10, File::create(path).doing("create", path)?);
        let mut reader = self.reader();
        match self.layout {
            Layout::Document(list) => {
                let frame = reader.read(&self.records[0])?;
                let list = json::nodes(&frame, 1).and_then(|nodes| json::member(&frame, &nodes, list));
                let Some(list) = list else { return Ok(None) };
                out.write_all(&frame[..=list.start]).doing("write", path)?;
                for (number, record) in self.records.iter().enumerate().skip(1) {
                    let line =
                        [if number == 1 { &b"\n"[..] } else { b",\n" }, &numbered(&reader.read(record)?, number)];
                    out.write_all(&line.concat()).doing("write", path)?;
                }
                out.write_all(&[b"\n", &frame[list.end - 1..], b"\n"].concat()).doing("write", path)?;
            }
            Layout::Payloads { is_shard: true, .. } => {
                let mut shard = zstd::Encoder::new(&mut out, 1).doing("write", path)?;
                for record in &self.records {
                    let id = record.link.as_ref().map_or(&[][..], |link| &link.id);
                    let body = reader.read(record)?;
                    let lengths = [&(id.len() as u16).to_le_bytes()[..], &(body.len() as u64).to_le_bytes()].concat();
                    shard.write_all(&[&lengths, id, &body].concat()).doing("write", path)?;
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
        (1..).zip(self.records.iter().map(|record| record.origin)).collect()
    }
}

/// ATIF wants its steps numbered without gaps.
fn numbered(step: &[u8], number: usize) -> Vec<u8> {
    let id = json::nodes(step, 1).and_then(|nodes| json::member(step, &nodes, "step_id"));
    json::splice(step, id.map(|id| (id, number.to_string())))
}

/// Lines or events' numbers, in order, with their records.
pub(super) type Places = Vec<(u64, Origin)>;

/// A case on disk.
pub(super) struct Written {
    /// Its file, or the folder of its files.
    pub(super) path: PathBuf,
    pub(super) files: Vec<PathBuf>,
    pub(super) places: HashMap<PathBuf, Places>,
}

impl Written {
    pub(super) fn origin(&self, file: &Path, place: u64) -> Option<Origin> {
        let places = self.places.get(file)?;
        // The line that closes a document belongs to its first record.
        let at = places.binary_search_by_key(&place, |(place, _)| *place).unwrap_or(0);
        places.get(at).map(|(_, origin)| *origin)
    }

    pub(super) fn origin_of(&self, finding: &Finding<String>) -> Option<Origin> {
        self.origin(&finding.file, finding.line.or(finding.event.map(|seq| seq.0))?)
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
        self.parts.iter().any(|part| matches!(part.layout, Layout::Log(_)))
    }

    /// Tells cases apart, so that none is tried twice.
    pub(super) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.parts.iter().for_each(|part| part.name.hash(&mut hasher));
        self.records().for_each(|record| (record.origin, &record.body).hash(&mut hasher));
        hasher.finish()
    }

    /// The case with only the records that `keeps` chooses, linked up again.
    pub(super) fn keeping(&self, keeps: impl Fn(Origin) -> bool) -> Result<Self> {
        let mut parts = Vec::new();
        for part in &self.parts {
            if !part.is_primary() {
                parts.push(part.clone());
            } else if !part.has_header || keeps(part.records[0].origin) {
                parts.push(part.with(links::keeping(part, &keeps)?));
            }
        }
        Self { parts }.pruned()
    }

    /// The case with each record replaced by what `edit` makes of it.
    pub(super) fn edited(&self, mut edit: impl FnMut(&Part, Origin, &Bytes) -> Option<Vec<u8>>) -> Result<Self> {
        let mut parts = Vec::new();
        for part in &self.parts {
            let mut reader = part.reader();
            let mut records = Vec::new();
            for record in &part.records {
                let old = reader.read(record)?;
                let new = edit(part, record.origin, &old).map_or(old, Bytes::from);
                let link = if part.is_primary() { links::of(&part.layout, &new) } else { record.link.clone() };
                records.push(Record { origin: record.origin, link, body: Body::Memory(new) });
            }
            parts.push(part.with(records));
        }
        Self { parts }.pruned()
    }

    /// The case without its empty files, and without what nothing names.
    fn pruned(mut self) -> Result<Self> {
        static NAMES: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?-u)"(?:raw_payload_id|path)"\s*:\s*"(?:\./)?([^"]*)""#).expect("a valid pattern")
        });
        let mut named = HashMap::<PathBuf, HashSet<Vec<u8>>>::new();
        for part in self.parts.iter().filter(|part| matches!(part.layout, Layout::Steps)) {
            let names = named.entry(part.name.parent().unwrap_or(Path::new("")).to_owned()).or_default();
            let mut reader = part.reader();
            for record in &part.records {
                names.extend(NAMES.captures_iter(&reader.read(record)?).map(|name| name[1].to_vec()));
            }
        }
        for part in &mut self.parts {
            match &part.layout {
                Layout::Payloads { bundle, .. } => {
                    let is_named = |link: &links::Link| named.get(bundle).is_some_and(|names| names.contains(&link.id));
                    part.records.retain(|record| record.link.as_deref().is_some_and(is_named));
                }
                Layout::Whole if part.name.parent().is_none_or(|folder| !named.contains_key(folder)) => {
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

/// Names the file and the action in an I/O error.
pub(super) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| rollbook_trace::Error::Io { action, path: path.to_owned(), cause }.into())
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
        self.out.flush().doing("write", &self.path)
    }
}
