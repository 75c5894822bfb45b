//! Zip and tar archives, which are searched as folders are.
//!
//! No member's name is used as a path on this machine. Members are copied into one temporary file that has no name.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rollbook_core::data::Data;
use rollbook_core::error::{Error, IoContext};
use rollbook_core::log::looks_like_log;
use rollbook_core::os;

use crate::file::{Members, SourceFile};
use crate::form::{self, Compression};
use crate::unsupported::{may_hold_sessions, starts_as_json};

/// How many archives may be inside each other. A CI artifact is often a zip that holds a tar.
pub const MAX_NESTING: usize = 3;
/// The most that one archive, with the archives in it, may unpack to.
const MAX_ARCHIVE_BYTES: u64 = 16 << 30;

/// A temporary file that holds the content of files that can be read only once, or only from their start.
#[derive(Default)]
pub struct Spool {
    file: Option<Arc<File>>,
    len: u64,
}

impl Spool {
    /// Copies `content` to its end.
    pub fn keep(&mut self, mut content: impl Read) -> io::Result<Data> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
        let file = self.file.insert(file).clone();
        let copied = io::copy(&mut content, &mut AtEnd(&file));
        let start = std::mem::replace(&mut self.len, file.metadata()?.len());
        Ok(Data::Part { file, start, len: copied? })
    }
}

/// Writes at the end of a file. What is copied may be read from the same file, which on Windows moves its position.
struct AtEnd<'a>(&'a File);

impl io::Write for AtEnd<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::Seek::seek(&mut self.0, io::SeekFrom::End(0))?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum ArchiveKind {
    Zip,
    Tar,
}

/// The start of the first file in the zip `archive`. Unlike [`unpack`], it needs none of the archive's end.
pub(crate) fn start_of_first_member(archive: &SourceFile) -> Option<SourceFile> {
    const HEADER_BYTES: usize = 30;
    let mut content = archive.content().ok()?;
    let mut header = [0; HEADER_BYTES];
    content.read_exact(&mut header).ok().filter(|()| header.starts_with(b"PK"))?;
    let [method, name_len, extra_len] = [8, 26, 28].map(|at| u16::from_le_bytes([header[at], header[at + 1]]));
    let mut names = vec![0; usize::from(name_len) + usize::from(extra_len)];
    content.read_exact(&mut names).ok()?;
    let name = String::from_utf8_lossy(&names[..name_len.into()]).into_owned();
    // The zip crate's reader of streams knows no Zstandard.
    let (start, _) = match method {
        0 => form::start_of(Ok(content)),
        8 => form::start_of(Ok(flate2::bufread::DeflateDecoder::new(content))),
        93 => form::start_of(zstd::Decoder::with_buffer(content).map(zstd::Decoder::single_frame)),
        _ => return None,
    };
    Some(SourceFile::new(archive.path.join(&name), name, Data::Memory(start.into())))
}

impl ArchiveKind {
    /// The kind of archive whose content has this `start`.
    pub fn of(start: &[u8]) -> Option<Self> {
        let is_tar =
            start.get(257..).is_some_and(|magic| magic.starts_with(b"ustar\0") || magic.starts_with(b"ustar  \0"));
        if start.starts_with(b"PK\x03\x04") { Some(Self::Zip) } else { is_tar.then_some(Self::Tar) }
    }
}

/// How much an archive may unpack to. The archives in it share its allowance.
pub struct Allowance {
    limit: u64,
    used: u64,
}

impl Allowance {
    pub fn of(archive: &SourceFile) -> Self {
        Self { limit: form::unpack_limit(archive.stored_bytes(), MAX_ARCHIVE_BYTES), used: 0 }
    }

    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.used = self.used.saturating_add(bytes);
        if self.used > self.limit { Err(form::past_limit(self.limit, MAX_ARCHIVE_BYTES)) } else { Ok(()) }
    }
}

/// The files in `archive` that may be part of a session, and why any of it could not be read.
///
/// Files come before the folders beside them, as in the search of a folder.
pub fn unpack(
    archive: &SourceFile,
    kind: ArchiveKind,
    spool: &mut Spool,
    allowance: &mut Allowance,
) -> (Vec<SourceFile>, Vec<Error>) {
    let mut unpacker = Unpacker { archive, spool, allowance, members: Members::new(), errors: Vec::new() };
    let result = match kind {
        ArchiveKind::Zip => unpacker.zip(),
        ArchiveKind::Tar => unpacker.tar(),
    };
    let Unpacker { members, mut errors, .. } = unpacker;
    errors.extend(result.doing("read", &archive.path).err());
    let members = Arc::new(members);
    let file = |path: &PathBuf| {
        SourceFile::in_archive(&members, path, os::portable_name(path.strip_prefix(&archive.path).ok()?))
    };
    let mut files: Vec<_> = members.keys().filter_map(file).collect();
    files.sort_by(|a, b| a.path.parent().cmp(&b.path.parent()));
    (files, errors)
}

struct Unpacker<'a> {
    archive: &'a SourceFile,
    spool: &'a mut Spool,
    allowance: &'a mut Allowance,
    members: Members,
    errors: Vec<Error>,
}

impl Unpacker<'_> {
    fn zip(&mut self) -> io::Result<()> {
        let archive = Arc::new(self.archive.clone()).opened();
        let mut zip = zip::ZipArchive::new(io::BufReader::new(archive.data()?.reader(0)?))?;
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index)?;
            // Some programs on Windows write their own separator.
            let name = String::from_utf8_lossy(entry.name_raw()).replace('\\', "/");
            let size = entry.size().max(entry.compressed_size());
            // Such a member is kept as it is stored, which makes it one more compressed file.
            let is_zstd = entry.compression() == zip::CompressionMethod::ZSTD;
            if !entry.is_file() {
                continue;
            }
            drop(entry);
            let path = self.path_of(Path::new(&name));
            let entry = if is_zstd { zip.by_index_raw(index) } else { zip.by_index(index) };
            match entry.map_err(io::Error::from).and_then(|entry| worth_keeping(&path, entry)) {
                Ok(Some(content)) => {
                    self.allowance.spend(size)?;
                    // One byte more is asked for, since the checksum is tested when the end is reached.
                    let kept = self.keep(&path, content.take(size.saturating_add(1)));
                    self.errors.extend(kept.doing("read", &path).err());
                }
                Ok(None) => {}
                Err(cause) => self.errors.push(Error::Io { action: "read", path, cause }),
            }
        }
        Ok(())
    }

    fn tar(&mut self) -> io::Result<()> {
        let content = self.archive.form().content(&self.archive.stored)?;
        let mut tar = tar::Archive::new(content.take(self.allowance.limit.saturating_sub(self.allowance.used)));
        let result = self.tar_members(&mut tar);
        // The end of a compressed archive holds its checksum.
        let mut rest = tar.into_inner();
        let result = result.and_then(|()| io::copy(&mut rest, &mut io::sink()).map(drop));
        if rest.limit() == 0 { self.allowance.spend(u64::MAX) } else { result }
    }

    fn tar_members(&mut self, tar: &mut tar::Archive<impl Read>) -> io::Result<()> {
        for entry in tar.entries()? {
            let entry = entry?;
            // Even a member that is not kept has to be unpacked, to reach the next.
            self.allowance.spend(entry.size())?;
            let kind = entry.header().entry_type();
            let path = self.path_of(&entry.path()?);
            if (kind.is_file() || kind.is_gnu_sparse())
                && let Some(content) = worth_keeping(&path, entry)?
            {
                self.keep(&path, content)?;
            }
        }
        Ok(())
    }

    fn path_of(&self, name: &Path) -> PathBuf {
        let parts = name.components().filter(|part| matches!(part, Component::Normal(_)));
        self.archive.path.components().chain(parts).collect()
    }

    fn keep(&mut self, path: &Path, content: impl Read) -> io::Result<()> {
        // Of two members with one name, the later is the newer.
        self.members.insert(path.to_owned(), self.spool.keep(content)?);
        Ok(())
    }
}

/// The whole of `content`, unless it is long and nothing in its name or its start suggests a part of a session.
fn worth_keeping<R: Read>(path: &Path, mut content: R) -> io::Result<Option<impl Read + use<R>>> {
    let (start, error) = form::start_of(Ok(&mut content));
    if let Some(error) = error {
        return Err(error);
    }
    let is_short = (start.len() as u64) < form::START_BYTES;
    let has_json = start.split(|byte| *byte == b'\n').take(4).any(starts_as_json) || form::utf16(&start).is_some();
    let is_packed = Compression::of(&start).is_some() || ArchiveKind::of(&start).is_some();
    let is_database = start.starts_with(form::SQLITE_MAGIC) || start.starts_with(form::SQLITE_LOG_MAGIC);
    let is_wanted =
        is_short || has_json || is_database || is_packed || looks_like_log(&start) || may_hold_sessions(path);
    Ok(is_wanted.then(|| io::Cursor::new(start).chain(content)))
}
