//! Finding the sessions in files and folders, by content.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Trace;
use crate::data::Data;
use crate::error::{Error, IoContext, Result};
use crate::import::{self, Candidate, SourceFile};
use crate::log::{Reader, looks_like_log};

/// A session that has been found and not yet read.
#[derive(Clone)]
pub struct Source {
    path: PathBuf,
    /// For another agent's session, its id and all its files.
    foreign: Option<(String, Vec<Arc<SourceFile>>)>,
}

enum Found {
    Log,
    Foreign(Box<Candidate>),
    Nothing(&'static str),
}

impl Source {
    /// The sessions in these files and folders. Files that belong together make one session.
    ///
    /// A folder is searched to any depth, without following links, and files in it that hold no session are passed
    /// over. The second value lists what could not be read there.
    ///
    /// # Errors
    /// If one of `paths` itself cannot be read or holds no session.
    pub fn find(paths: &[impl AsRef<Path>]) -> Result<(Vec<Self>, Vec<Error>)> {
        let (mut logs, mut foreign, mut unreadable, mut seen) = (Vec::new(), Vec::new(), Vec::new(), HashSet::new());
        for path in paths.iter().map(AsRef::as_ref) {
            let given_folder = path.metadata().doing("read", path)?.is_dir();
            let mut reason = Some("no file in this folder is a Rollbook log or bundle, or another agent's session");
            for entry in walkdir::WalkDir::new(path).sort_by_file_name() {
                let found = match entry {
                    Ok(entry) if given_folder && !entry.file_type().is_file() => continue,
                    Ok(entry) => recognise(entry.path(), path).map(|found| (entry.into_path(), found)),
                    Err(error) => {
                        let at = error.path().unwrap_or(path).to_owned();
                        Err(error.into_io_error().unwrap_or_else(|| std::io::Error::other("links form a loop")))
                            .doing("read", &at)
                    }
                };
                match found {
                    Err(error) if given_folder => unreadable.push(error),
                    Err(error) => return Err(error),
                    Ok((_, Found::Nothing(_))) if given_folder => {}
                    Ok((_, Found::Nothing(why))) => reason = Some(why),
                    Ok((file, found)) => {
                        reason = None;
                        match (seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())), found) {
                            (true, Found::Log) => logs.push(Self::log(file)),
                            (true, Found::Foreign(candidate)) => foreign.push(candidate.alone(!given_folder)),
                            _ => {}
                        }
                    }
                }
            }
            if let Some(reason) = reason {
                return Err(unreadable
                    .pop()
                    .unwrap_or(Error::NotASession { path: path.to_owned(), reason: reason.into() }));
            }
        }
        let foreign = import::group(foreign).into_iter().map(|(id, files)| {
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

    /// Reads it. Nothing is written, here or beside the source.
    ///
    /// # Errors
    /// If its files cannot be read at all.
    pub fn read(&self) -> Result<Trace> {
        match &self.foreign {
            Some((id, files)) => import::read(id, files.clone()),
            None => Trace::from_log(Reader::new(&self.path, Data::open(&self.path).doing("read", &self.path)?)),
        }
    }
}

fn recognise(path: &Path, given: &Path) -> Result<Found> {
    // Opening a pipe or a device could wait for ever, and neither can be read twice.
    if !path.metadata().doing("read", path)?.is_file() {
        return Ok(Found::Nothing("it is not a regular file; save it to one first"));
    }
    let mut start = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)).doing("read", path)?;
    if start.is_empty() {
        return Ok(Found::Nothing("the file is empty"));
    }
    if looks_like_log(&start) {
        return Ok(Found::Log);
    }
    let relative = path.strip_prefix(given).ok().filter(|relative| !relative.as_os_str().is_empty());
    let name = relative.unwrap_or(Path::new(path.file_name().unwrap_or_default())).to_string_lossy().into_owned();
    let candidate = import::recognise(SourceFile::new(path.to_owned(), name, Data::Path(path.to_owned())))?;
    Ok(candidate.map_or(
        Found::Nothing("from its first line, it is not a Rollbook log or bundle, or a Codex rollout"),
        |candidate| Found::Foreign(candidate.into()),
    ))
}
