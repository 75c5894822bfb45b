//! Finding the sessions in files and folders, by content.

mod fingerprint;
mod listing;
mod search;
mod shares;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollbook_core::data::Data;
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::log::Reader;
use rollbook_sources::{Agent, SessionFiles, SourceFile};

pub use self::fingerprint::file_fingerprint;
pub use self::listing::ListedFile;
use self::search::Search;
pub use self::shares::{SharePlanner, ShareSize};
use crate::Trace;

/// A session that has been found and not yet read.
#[derive(Clone)]
pub struct Source {
    path: PathBuf,
    kind: Kind,
    /// The format that its files were found to be in.
    format: Option<&'static Agent>,
}

#[derive(Clone)]
enum Kind {
    /// A log or bundle at the source's path.
    Log,
    /// A log or bundle that is compressed, in an archive, or from a stream.
    PackedLog(Arc<SourceFile>),
    /// Another agent's session: its id and all its files.
    Foreign(SessionFiles),
}

impl Source {
    /// The sessions in these files, folders and archives. Files that belong together make one session.
    ///
    /// A folder is searched to any depth, through links and archives, and files in it that hold no session are passed
    /// over. The second value lists what could not be read there, the sessions in formats that are not read, and each
    /// copy of a file that differs from the one that is read.
    ///
    /// # Errors
    /// If one of `paths` itself cannot be read or holds no session.
    pub fn find(paths: &[impl AsRef<Path>]) -> Result<(Vec<Self>, Vec<Error>)> {
        let mut search = Search::default();
        let mut members = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            match archive_around(path) {
                Some(archive) => members.push((archive, path)),
                None => search.path(path)?,
            }
        }
        let (mut sources, unreadable) = Self::found_by(search);
        for (archive, path) in members {
            sources.append(&mut Self::in_archive(archive, path)?);
        }
        unless_all_bad((sources, unreadable))
    }

    /// Like [`Source::find`], for the file or archive that `stream` gives. `name` stands for its path in messages.
    ///
    /// # Errors
    /// If `stream` cannot be read or holds no session.
    pub fn find_in_stream(name: impl AsRef<Path>, stream: impl Read) -> Result<(Vec<Self>, Vec<Error>)> {
        let mut search = Search::default();
        search.stream(name.as_ref(), stream)?;
        unless_all_bad(Self::found_by(search))
    }

    /// Like [`Source::find`], among one share of files from a [`SharePlanner`]. No file fails the search, and there may be
    /// no session.
    pub fn find_in_share(files: &[ListedFile]) -> (Vec<Self>, Vec<Error>) {
        let mut search = Search::default();
        search.listed(files);
        Self::found_by(search)
    }

    fn found_by(Search { logs, foreign, mut unreadable, .. }: Search) -> (Vec<Self>, Vec<Error>) {
        let foreign = foreign.sessions(&logs, &mut unreadable);
        let logs = logs.into_iter().map(|file| Self {
            path: file.path.clone(),
            kind: if file.is_on_disk() && file.is_plain() { Kind::Log } else { Kind::PackedLog(file.into()) },
            format: None,
        });
        (logs.chain(foreign.into_iter().map(Self::in_format)).collect(), unreadable)
    }

    pub(crate) fn of_files((id, files): SessionFiles) -> Self {
        let path = files.first().map(|file| file.path.clone()).unwrap_or_default();
        Self { path, kind: Kind::Foreign((id, files)), format: None }
    }

    pub(crate) fn in_format((format, files): (&'static Agent, SessionFiles)) -> Self {
        Self { format: Some(format), ..Self::of_files(files) }
    }

    pub(crate) fn format(&self) -> Option<&'static Agent> {
        self.format
    }

    /// The name of the agent whose files these are. `None` for a log or a bundle, whatever is in it.
    pub fn agent(&self) -> Option<&'static str> {
        self.format.map(|format| format.name)
    }

    /// All its files, also those that it inherits from.
    pub fn paths(&self) -> Vec<&Path> {
        self.foreign_files().map_or_else(|| vec![self.path()], |files| files.iter().map(|it| &*it.path).collect())
    }

    /// Another agent's files, in place or imported, without reading them. `None` for Rollbook's own log.
    pub(crate) fn original_files(&self) -> Result<Option<SessionFiles>> {
        let mut found = None;
        self.read_by(|id, files| {
            found = Some((id.to_owned(), files));
            Ok(Trace::new(self.path.clone(), Vec::new(), Vec::new(), Vec::new()))
        })?;
        Ok(found)
    }

    /// The sessions at `path`, which leads into `archive` as the paths in messages do.
    fn in_archive(archive: &Path, path: &Path) -> Result<Vec<Self>> {
        let (mut named, others): (Vec<_>, Vec<_>) =
            Self::find(&[archive])?.0.into_iter().partition(|source| source.path.starts_with(path));
        if named.is_empty() {
            let has_file = |source: &Self| source.foreign_files().into_iter().flatten().any(|file| file.path == path);
            named.extend(others.into_iter().find(has_file));
        }
        if named.is_empty() {
            let reason = format!("the archive {} has no session by that name", archive.display());
            return Err(Error::NotASession { path: path.to_owned(), reason });
        }
        Ok(named)
    }

    /// The one session at `path`.
    ///
    /// # Errors
    /// If `path` cannot be read, or holds no session or several.
    pub fn one(path: &Path) -> Result<Self> {
        Self::only(path, Self::find(&[path])?.0)
    }

    /// The only one of the `sources` that were found at `path`.
    ///
    /// # Errors
    /// If there are several.
    pub fn only(path: &Path, sources: Vec<Self>) -> Result<Self> {
        <[Self; 1]>::try_from(sources).map(|[source]| source).map_err(|several| Error::SeveralSessions {
            path: path.to_owned(),
            sessions: several.into_iter().map(|source| (source.id(), source.path)).collect(),
        })
    }

    pub(crate) fn log(path: PathBuf) -> Self {
        Self { path, kind: Kind::Log, format: None }
    }

    /// The session's id. For a log or bundle, which has not been read yet, it is the file's name.
    pub fn id(&self) -> String {
        let stem = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        match &self.kind {
            Kind::Log => stem(&self.path),
            Kind::PackedLog(file) => stem(Path::new(file.plain_name())),
            Kind::Foreign((id, _)) => id.clone(),
        }
    }

    /// Its file; of several, the first.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The size of its files. For a log, that leaves out content that it shares with others.
    pub fn bytes(&self) -> u64 {
        match &self.kind {
            Kind::Log => self.path.metadata().map_or(0, |metadata| metadata.len()),
            Kind::PackedLog(file) => file.stored_bytes(),
            Kind::Foreign((_, files)) => files.iter().map(|file| file.stored_bytes()).sum(),
        }
    }

    pub(crate) fn foreign_files(&self) -> Option<&[Arc<SourceFile>]> {
        if let Kind::Foreign((_, files)) = &self.kind { Some(files) } else { None }
    }

    /// Reads it. Nothing is written, here or beside the source.
    ///
    /// # Errors
    /// If its files cannot be read at all.
    pub fn read(&self) -> Result<Trace> {
        self.read_by(Trace::derive)
    }

    /// Like [`Source::read`], with `derive` to read another agent's files, in place or imported.
    pub(crate) fn read_by(&self, derive: impl FnOnce(&str, Vec<Arc<SourceFile>>) -> Result<Trace>) -> Result<Trace> {
        let data = match &self.kind {
            Kind::Log => Data::open(&self.path),
            Kind::PackedLog(file) => unpacked(&file.opened()),
            Kind::Foreign((id, files)) => return derive(id, files.clone()),
        };
        Trace::from_log_by(Reader::new(&self.path, data.doing("read", &self.path)?), derive)
    }
}

/// A file of many sessions may turn out to have none that can be read. Its first fault then says why.
fn unless_all_bad((sources, mut unreadable): (Vec<Source>, Vec<Error>)) -> Result<(Vec<Source>, Vec<Error>)> {
    if sources.is_empty() && !unreadable.is_empty() { Err(unreadable.remove(0)) } else { Ok((sources, unreadable)) }
}

/// The whole content of a log that is not a plain file.
fn unpacked(log: &SourceFile) -> std::io::Result<Data> {
    let data = log.data()?.clone();
    let Some(error) = log.unpack_error() else { return Ok(data) };
    Err(std::io::Error::other(format!(
        "it cannot be unpacked to its end: {error}; unpack it yourself to read the rest"
    )))
}

/// The file that `path` leads into as if it were a folder.
pub(crate) fn archive_around(path: &Path) -> Option<&Path> {
    path.ancestors().find(|place| place.exists()).filter(|place| *place != path && place.is_file())
}

impl Trace {
    /// The agent or format that its files are from; `None` for Rollbook's own log.
    ///
    /// # Errors
    /// If its files cannot be read.
    pub fn source_agent(&self) -> Result<Option<&'static Agent>> {
        Agent::of_files(self.source_files())
    }

    /// Reads the one session at `path`: a log, a bundle, or another agent's file or folder.
    ///
    /// # Errors
    /// If `path` cannot be read, or holds no session or several.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Source::one(path.as_ref())?.read()
    }
}
