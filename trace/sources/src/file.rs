//! One of another agent's files, in any [form](crate::form), on disk or inside an archive or an import.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use rollbook_core::data::Data;
use rollbook_core::error::{IoContext, Result};
use rollbook_core::event::Gap;
use rollbook_core::os::RealPath;
use rollbook_core::{Timestamp, os};

use crate::activity;
use crate::form::{self, Compression, Form, Gunzipped};
use crate::task::OtherScale;

/// A file that is not plain is read into memory, so this is the most that one may unpack to.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// A line that does not end within one read is copied, and an agent's prompt and tools take about 100 KB.
const LARGE_READ_BYTES: u64 = 256 << 10;
/// A session may have more files than a process may keep open. Those past this many are opened for each read.
const MAX_KEPT_OPEN: usize = 32;

/// Each file that is kept open holds a clone of this.
static KEPT_OPEN: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

/// The files of an archive, each by the archive's path followed by its own.
pub(crate) type Members = BTreeMap<PathBuf, Data>;

#[derive(Clone)]
pub struct SourceFile {
    /// Where it is, for messages.
    pub path: PathBuf,
    /// Its path below the folder or archive that it was found in.
    pub(crate) name: String,
    /// Its bytes as they are stored.
    pub(crate) stored: Data,
    /// Whether secrets have been replaced in it.
    pub(crate) redacted: bool,
    /// The archive that it is in.
    archive: Option<Arc<Members>>,
    /// Set for a file that is [opened](Self::opened), and filled when it is first read.
    unpacked: Option<OnceLock<Result<Unpacked, String>>>,
    known: Arc<Known>,
    /// Set for a file that is made [on demand](Self::on_demand).
    maker: Option<Arc<Maker>>,
    /// What reads it, once it has been recognised or if it is [part](Self::part) of a file that was.
    pub(crate) format: OnceLock<Format>,
}

/// The `Agent` that reads a file. That type is built on this one, and so cannot be named here.
type Format = &'static (dyn Any + Send + Sync);
type Maker = dyn Fn() -> io::Result<Vec<u8>> + Send + Sync;

#[derive(Clone)]
struct Unpacked {
    content: Data,
    /// Why the content stops early, if it does.
    error: Option<String>,
    /// The clone of [`KEPT_OPEN`], if the content is an open file.
    _counted: Option<Arc<()>>,
}

/// What has been learnt of a file. Many sessions may inherit from one file, and none should have to learn it again.
#[derive(Default)]
struct Known {
    stored_bytes: OnceLock<u64>,
    form: OnceLock<Form>,
    last_active: OnceLock<Option<Timestamp>>,
    by_type: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl SourceFile {
    pub fn new(path: PathBuf, name: String, stored: Data) -> Self {
        Self {
            path,
            name,
            stored,
            redacted: false,
            archive: None,
            unpacked: None,
            known: Arc::default(),
            maker: None,
            format: OnceLock::new(),
        }
    }

    /// A file whose content `make` takes out of something larger, such as a database. It is empty until
    /// [`Self::as_of_now`] is called, and is taken to have `likely_bytes`.
    pub(crate) fn on_demand(
        path: PathBuf,
        name: String,
        likely_bytes: u64,
        make: impl Fn() -> io::Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        let known = Known { stored_bytes: likely_bytes.into(), ..Known::default() };
        Self {
            known: known.into(),
            maker: Some(Arc::new(make)),
            ..Self::new(path, name, Data::Memory(Default::default()))
        }
    }

    /// One of the sessions in this file, made [on demand](Self::on_demand) as a file in this `format`.
    pub(crate) fn part(
        &self,
        format: Format,
        name: String,
        likely_bytes: u64,
        make: impl Fn() -> io::Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Self { format: format.into(), ..Self::on_demand(self.path.join(&name), name, likely_bytes, make) }.into()
    }

    /// These `files`, with the content that each one that is made on demand has now. Only the result holds that content.
    pub fn as_of_now(files: &[Arc<Self>]) -> Result<Vec<Arc<Self>>> {
        files.iter().map(|file| Ok(file.made()?.map_or_else(|| file.clone(), Arc::new))).collect()
    }

    /// The file with its content, if it is made on demand.
    pub(crate) fn made(&self) -> Result<Option<Self>> {
        let Some(make) = &self.maker else { return Ok(None) };
        let content = Data::Memory(make().doing("read", &self.path)?.into());
        let made = Self::new(self.path.clone(), self.name.clone(), content);
        self.recall::<OtherScale>().into_iter().for_each(|scale| made.remember(scale));
        Ok(Some(Self { maker: self.maker.clone(), format: self.format.clone(), ..made }))
    }

    /// The file at `path` on this machine, under the name `name`.
    pub fn on_disk(path: &Path, name: impl Into<String>) -> Self {
        Self::new(path.to_owned(), name.into(), Data::Path(path.to_owned()))
    }

    /// The file at `path` in `archive`, under the name `name`.
    pub(crate) fn in_archive(archive: &Arc<Members>, path: &Path, name: String) -> Option<Self> {
        Some(Self { archive: Some(archive.clone()), ..Self::new(path.to_owned(), name, archive.get(path)?.clone()) })
    }

    /// The same file, marked as having had its secrets replaced or not.
    pub fn marked(self, redacted: bool) -> Self {
        Self { redacted, ..self }
    }

    /// A file in memory with this path, the name `name` and this `content`, compressed as this one is.
    pub fn with_content(&self, name: String, content: Vec<u8>) -> Result<Self> {
        let stored = self.form().store(content).doing("compress", &self.path)?;
        Ok(Self::new(self.path.clone(), name, Data::Memory(stored.into())))
    }

    /// Whether `path` leads to it on this machine.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.stored, Data::Path(_))
    }

    /// Its size as it was when this was first asked.
    pub fn stored_bytes(&self) -> u64 {
        *self.known.stored_bytes.get_or_init(|| self.stored.size().unwrap_or(0))
    }

    /// About when its session was last at work, which a look at its end tells. It does not change when a file is copied.
    pub fn last_active(&self) -> Option<Timestamp> {
        let by_start = || activity::latest_in(&self.start().ok()?);
        *self
            .known
            .last_active
            .get_or_init(|| activity::latest_at_end(&self.stored).or_else(by_start).or_else(|| self.modified()))
    }

    /// The same file, whose [`Self::last_active`] is known without reading it.
    pub(crate) fn last_active_at(self, time: Option<Timestamp>) -> Self {
        self.known.last_active.get_or_init(|| time);
        self
    }

    /// When it was last written, if it is a file on this machine.
    pub fn modified(&self) -> Option<Timestamp> {
        Timestamp::modified(&self.path).filter(|_| self.is_on_disk())
    }

    pub(crate) fn form(&self) -> Form {
        *self.known.form.get_or_init(|| Form::of(&self.stored, &form::start_of(self.stored.reader(0)).0))
    }

    /// Whether its content is its stored bytes.
    pub fn is_plain(&self) -> bool {
        self.form().is_plain()
    }

    /// Keeps `value` with the file, for [`Self::recall`]. A file has one value of each type, so the type should be private.
    pub(crate) fn remember<T: Send + 'static>(&self, value: T) {
        let mut values = self.known.by_type.lock().unwrap_or_else(PoisonError::into_inner);
        values.retain(|known| !known.is::<T>());
        values.push(Box::new(value));
    }

    pub(crate) fn recall<T: Clone + 'static>(&self) -> Option<T> {
        let values = self.known.by_type.lock().unwrap_or_else(PoisonError::into_inner);
        values.iter().find_map(|known| known.downcast_ref::<T>()).cloned()
    }

    /// What `learn` gave the first time that a value of this type was asked for.
    pub(crate) fn remembered<T: Clone + Send + 'static>(&self, learn: impl FnOnce() -> Result<T>) -> Result<T> {
        self.recall().map_or_else(|| learn().inspect(|learnt: &T| self.remember(learnt.clone())), Ok)
    }

    /// The first few KiB of its content.
    pub fn start(&self) -> Result<Vec<u8>> {
        let (mut start, mut error) = form::start_of(self.stored.reader(0));
        if error.is_none() && !self.known.form.get_or_init(|| Form::of(&self.stored, &start)).is_plain() {
            (start, error) = form::start_of(self.content());
            // What cannot be unpacked is reported when the file is read, if enough of it is there to be recognised.
            error = error.filter(|_| start.is_empty());
        }
        error.map_or(Ok(start), Err).doing("read", &self.path)
    }

    /// Its name without the extension that compressing it added.
    pub fn plain_name(&self) -> &str {
        Compression::EXTENSIONS.iter().find_map(|extension| self.name.strip_suffix(extension)).unwrap_or(&self.name)
    }

    /// Its name without folders or extensions.
    pub(crate) fn stem(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default().split('.').next().unwrap_or_default()
    }

    /// The name that the file at `relative`, seen from this one's folder, has among the same files.
    ///
    /// `None` for a path that is absolute or leaves the folder that the user gave.
    pub(crate) fn name_beside(&self, relative: &str) -> Option<String> {
        Some(os::portable_name(&beside(Path::new(&self.name), relative)?))
    }

    /// The path of the file at `relative`, seen from this one's folder.
    pub(crate) fn path_beside(&self, relative: &str) -> Option<PathBuf> {
        self.name_beside(relative).and(beside(&self.path, relative))
    }

    /// The regular file at `relative`, seen from this one's folder, for `Detect::group`.
    ///
    /// `relative` may come from inside a file, so neither it nor a link may lead out of the folder that the user gave.
    pub(crate) fn companion(&self, relative: &str) -> Option<Arc<Self>> {
        let name = self.name_beside(relative)?;
        let path = self.path_beside(relative)?;
        if let Some(archive) = &self.archive {
            return Self::in_archive(archive, &path, name).map(Arc::new);
        }
        let is_file = self.is_on_disk() && path.symlink_metadata().ok()?.is_file();
        let mut entered = path.ancestors().skip(1).take_while(|folder| !self.path.starts_with(folder));
        let is_inside = entered.all(|folder| folder.symlink_metadata().is_ok_and(|it| it.is_dir()));
        (is_file && is_inside).then(|| Self::on_disk(&path, name).into())
    }

    /// The regular files in the folder at `relative`, seen from this one's folder on this machine, in order.
    pub(crate) fn companions_in(&self, relative: &str) -> Vec<Arc<Self>> {
        let entries = self.path_beside(relative).filter(|_| self.is_on_disk()).and_then(|it| it.read_dir().ok());
        let mut names: Vec<_> =
            entries.into_iter().flatten().flatten().filter_map(|it| it.file_name().into_string().ok()).collect();
        names.sort();
        names.iter().filter_map(|name| self.companion(&format!("{relative}/{name}"))).collect()
    }

    /// The file that it is a link to, if it is one.
    pub(crate) fn link_target(&self) -> Option<Self> {
        let target = (self.is_on_disk() && self.path.is_symlink()).then(|| self.path.real_path().ok())??;
        Some(Self::on_disk(&target, target.file_name()?.to_string_lossy()))
    }

    /// The file as it was before `gzip` was run on it, if it was. Unlike [`Self::content`], this suits binary files.
    pub(crate) fn without_gzip(self) -> Self {
        let Some(name) = self.name.strip_suffix(".gz") else { return self };
        let content = Data::Stored(Arc::new(Gunzipped::of(self.stored.clone(), MAX_UNPACKED_BYTES)));
        Self::new(self.path.with_extension(""), name.into(), content)
    }

    /// The regular files below `folder`, which is beside this one, in order and with no names. No link is followed.
    pub(crate) fn companions_below(&self, folder: &Path) -> Vec<Self> {
        if let Some(archive) = &self.archive {
            let paths = archive.range(folder.to_owned()..).map(|(path, _)| path);
            let below = paths.take_while(|path| path.starts_with(folder));
            return below.filter_map(|path| Self::in_archive(archive, path, String::new())).collect();
        }
        let entries = walkdir::WalkDir::new(folder).follow_root_links(false).min_depth(1).sort_by_file_name();
        let entries = entries.into_iter().take_while(|_| self.is_on_disk()).flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(|entry| Self::on_disk(entry.path(), "")).collect()
    }

    /// Its content from the start. That of a file that is not plain is cut off one byte past the limit on unpacking.
    pub fn content(&self) -> io::Result<Box<dyn BufRead>> {
        if self.unpacked.is_none() && !self.is_plain() {
            return Ok(Box::new(self.form().content(&self.stored)?.take(MAX_UNPACKED_BYTES + 1)));
        }
        Ok(Box::new(self.content_from(0)?))
    }

    /// Like [`Self::content`], for a reader that goes on to the end.
    pub(crate) fn content_in_large_reads(&self) -> io::Result<Box<dyn BufRead>> {
        if !self.is_plain() {
            return self.content();
        }
        // The buffer is zeroed, which takes longer than reading a short file.
        let capacity = self.stored_bytes().clamp(8 << 10, LARGE_READ_BYTES);
        Ok(Box::new(BufReader::with_capacity(capacity as usize, self.stored.reader(0)?)))
    }

    /// Like [`Self::content`], for a reader that is likely to stop after a few lines.
    pub(crate) fn content_in_small_reads(&self) -> io::Result<Box<dyn BufRead>> {
        if self.is_plain() { Ok(Box::new(BufReader::new(self.stored.reader(0)?))) } else { self.content() }
    }

    /// The content of a file that is [opened](Self::opened), from `offset` on.
    pub(crate) fn content_from(&self, offset: u64) -> io::Result<impl BufRead + use<>> {
        Ok(BufReader::with_capacity(64 << 10, self.data()?.reader(offset)?))
    }

    /// The file, made ready to be read at any offset.
    pub fn opened(self: &Arc<Self>) -> Arc<Self> {
        if self.is_plain() && !self.is_on_disk() {
            return self.clone();
        }
        Self { unpacked: Some(OnceLock::new()), ..(**self).clone() }.into()
    }

    /// Its content if it has been [opened](Self::opened), and otherwise its stored bytes.
    pub fn data(&self) -> io::Result<&Data> {
        match self.unpacked.as_ref().map(|it| it.get_or_init(|| self.unpack().map_err(|error| error.to_string()))) {
            None => Ok(&self.stored),
            Some(Ok(unpacked)) => Ok(&unpacked.content),
            Some(Err(error)) => Err(io::Error::other(error.clone())),
        }
    }

    fn unpack(&self) -> io::Result<Unpacked> {
        if let (true, Data::Path(path)) = (self.is_plain(), &self.stored) {
            let counted = Some(KEPT_OPEN.clone()).filter(|all| Arc::strong_count(all) <= MAX_KEPT_OPEN);
            let content = if counted.is_some() { Data::open(path)? } else { self.stored.clone() };
            return Ok(Unpacked { content, error: None, _counted: counted });
        }
        let limit = form::unpack_limit(self.stored.size()?, MAX_UNPACKED_BYTES);
        let mut content = Vec::new();
        let error = self.form().content(&self.stored)?.take(limit + 1).read_to_end(&mut content).err();
        if content.len() as u64 > limit {
            return Err(form::past_limit(limit, MAX_UNPACKED_BYTES));
        }
        let error = error.map(|error| error.to_string());
        Ok(Unpacked { content: Data::Memory(content.into()), error, _counted: None })
    }

    /// Why a compressed file that has been read could not be unpacked to its end.
    pub fn unpack_error(&self) -> Option<&str> {
        self.unpacked.as_ref()?.get()?.as_ref().ok()?.error.as_deref()
    }

    /// Adds its content from `offset` on to `bytes`, as it is, and no more than `max_bytes` bytes of it.
    pub fn read_up_to(&self, offset: u64, max_bytes: u64, bytes: &mut Vec<u8>) -> io::Result<usize> {
        bytes.reserve_exact(usize::try_from(max_bytes).map_err(io::Error::other)?);
        self.data()?.reader(offset)?.take(max_bytes).read_to_end(bytes)
    }
}

/// Where `relative` leads from the folder of `file`, unless it is absolute or climbs out of the start of `file`.
fn beside(file: &Path, relative: &str) -> Option<PathBuf> {
    let mut path = file.parent()?.to_owned();
    for component in Path::new(relative).components() {
        match component {
            Component::Normal(part) => path.push(part),
            Component::CurDir => {}
            Component::ParentDir => path.pop().then_some(())?,
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(path)
}

/// What a session of these files lacks because of the files themselves, whatever their format.
pub(crate) fn gaps(files: &[Arc<SourceFile>]) -> Vec<Gap> {
    Vec::from_iter(files.iter().any(|file| file.redacted).then_some(Gap::Redacted))
}
