//! Finding the sessions in files and folders, by content.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rollbook_core::data::Data;
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::log::{Reader, looks_like_log};
use rollbook_core::os;
use rollbook_sources::{Agent, Finder, SessionFiles, SourceFile};

use crate::Trace;

/// A session that has been found and not yet read.
#[derive(Clone)]
pub struct Source {
    path: PathBuf,
    /// For another agent's session, its id and all its files.
    foreign: Option<SessionFiles>,
}

impl Source {
    /// The sessions in these files and folders. Files that belong together make one session.
    ///
    /// A folder is searched to any depth, without following links, and files in it that hold no session are passed
    /// over. The second value lists what could not be read there, and each copy of a file that differs from the one
    /// that is read.
    ///
    /// # Errors
    /// If one of `paths` itself cannot be read or holds no session.
    pub fn find(paths: &[impl AsRef<Path>]) -> Result<(Vec<Self>, Vec<Error>)> {
        let mut search = Search::default();
        for path in paths.iter().map(AsRef::as_ref) {
            let reason = if path.metadata().doing("read", path)?.is_dir() {
                search.folder(path)?
            } else {
                search.file(path, None)?
            };
            if let Some(reason) = reason {
                return Err(Error::NotASession { path: path.to_owned(), reason: reason.into() });
            }
        }
        let Search { logs, foreign, mut unreadable, .. } = search;
        let (foreign, skipped_copies) = foreign.sessions();
        unreadable.extend(skipped_copies);
        let foreign = foreign.into_iter().map(|(id, files)| {
            let path = files.first().map(|file| file.path.clone()).unwrap_or_default();
            Self { path, foreign: Some((id, files)) }
        });
        Ok((logs.into_iter().chain(foreign).collect(), unreadable))
    }

    /// The one session at `path`.
    ///
    /// # Errors
    /// If `path` cannot be read, or holds no session or several.
    pub fn one(path: &Path) -> Result<Self> {
        <[Self; 1]>::try_from(Self::find(&[path])?.0).map(|[source]| source).map_err(|several| Error::SeveralSessions {
            path: path.to_owned(),
            sessions: several.into_iter().map(|source| (source.id(), source.path)).collect(),
        })
    }

    pub(crate) fn log(path: PathBuf) -> Self {
        Self { path, foreign: None }
    }

    /// The session's id. For a log or bundle, which has not been read yet, it is the file's name.
    pub fn id(&self) -> String {
        self.foreign.as_ref().map_or_else(
            || self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            |(id, _)| id.clone(),
        )
    }

    /// Its file; of several, the first.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The size of its files. For a log, that leaves out content that it shares with others.
    pub fn bytes(&self) -> u64 {
        let log = || self.path.metadata().map_or(0, |metadata| metadata.len());
        self.foreign_files().map_or_else(log, |files| files.iter().map(|file| file.stored_bytes()).sum())
    }

    pub(crate) fn foreign_files(&self) -> Option<&[std::sync::Arc<SourceFile>]> {
        self.foreign.as_ref().map(|(_, files)| files.as_slice())
    }

    /// Reads it. Nothing is written, here or beside the source.
    ///
    /// # Errors
    /// If its files cannot be read at all.
    pub fn read(&self) -> Result<Trace> {
        self.read_by(Trace::derive)
    }

    /// Like [`Source::read`], with `derive` to read another agent's files, in place or imported.
    pub(crate) fn read_by(
        &self,
        derive: impl FnOnce(&str, Vec<std::sync::Arc<SourceFile>>) -> Result<Trace>,
    ) -> Result<Trace> {
        if let Some((id, files)) = &self.foreign {
            return derive(id, files.clone());
        }
        Trace::from_log_by(Reader::new(&self.path, Data::open(&self.path).doing("read", &self.path)?), derive)
    }
}

/// Why a file or folder holds no session, if it holds none.
type Refusal = Option<&'static str>;

#[derive(Default)]
struct Search {
    logs: Vec<Source>,
    foreign: Finder,
    unreadable: Vec<Error>,
    /// The device and inode of each file that holds a session, since the paths given may overlap.
    seen: HashSet<(u64, u64)>,
}

impl Search {
    fn folder(&mut self, given: &Path) -> Result<Refusal> {
        let mut found = false;
        let faults_before = self.unreadable.len();
        // Files come before folders, so that a file can claim a folder beside it.
        let order = |entry: &walkdir::DirEntry| (entry.file_type().is_dir(), entry.file_name().to_owned());
        let mut entries = walkdir::WalkDir::new(given).sort_by_key(order).into_iter();
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if entry.file_type().is_file() => match self.file(entry.path(), Some(given)) {
                    Ok(refusal) => found |= refusal.is_none(),
                    Err(error) => self.unreadable.push(error),
                },
                Ok(entry) if entry.file_type().is_dir() && self.foreign.has_claimed(entry.path()) => {
                    entries.skip_current_dir();
                }
                Ok(_) => {}
                Err(error) => {
                    let path = error.path().unwrap_or(given).to_owned();
                    let cause = error.into_io_error().unwrap_or_else(|| std::io::Error::other("links form a loop"));
                    self.unreadable.push(Error::Io { action: "read", path, cause });
                }
            }
        }
        if found {
            return Ok(None);
        }
        let nothing = "no file in this folder is a Rollbook log or bundle, or another agent's session";
        self.unreadable.drain(faults_before..).next_back().map_or(Ok(Some(nothing)), Err)
    }

    fn file(&mut self, path: &Path, folder: Option<&Path>) -> Result<Refusal> {
        let metadata = path.metadata().doing("read", path)?;
        // Opening a pipe or a device could wait for ever, and neither can be read twice.
        if !metadata.is_file() {
            return Ok(Some("it is not a regular file; save it to one first"));
        }
        if metadata.len() == 0 {
            return Ok(Some("the file is empty"));
        }
        let identity = os::identity(&metadata);
        if self.seen.contains(&identity) {
            return Ok(None);
        }
        let name = folder.and_then(|folder| path.strip_prefix(folder).ok());
        let name = name.unwrap_or(Path::new(path.file_name().unwrap_or_default())).to_string_lossy().into_owned();
        let file = SourceFile::on_disk(path, name);
        let start = file.start()?;
        if looks_like_log(&start[..start.len().min(64)]) {
            self.logs.push(Source::log(path.to_owned()));
        } else if !self.foreign.offer(file, &start, folder.is_none())? {
            return Ok(Some(if start.starts_with(&[0xFF, 0xFE]) || start.starts_with(&[0xFE, 0xFF]) {
                "it is UTF-16, and agents write UTF-8; convert it back with `iconv -f UTF-16 -t UTF-8`"
            } else if start.trim_ascii_start().starts_with(b"[") {
                "it starts as a JSON list; if that holds an agent's records, `jq -c '.[]'` puts them one to a line"
            } else {
                "from its first lines, it is not a Rollbook session, or one of Codex, Claude Code, pi or ATIF"
            }));
        }
        self.seen.insert(identity);
        Ok(None)
    }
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
