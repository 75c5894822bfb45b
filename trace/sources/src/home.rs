//! Where agents keep their files on this machine. Each agent says so once, in its `detect.rs`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rollbook_core::error::Error;
use rollbook_core::os;

use crate::file::SourceFile;
use crate::form::Compression;

/// What decides where this user's agents keep their files.
pub struct Homes {
    pub home: PathBuf,
    pub cwd: PathBuf,
    /// Looks up an environment variable.
    pub variable: fn(&str) -> Option<String>,
}

impl Homes {
    /// The folder that the variable `name` gives, or else `in_home` below the user's home.
    pub(crate) fn folder(&self, name: &str, in_home: &str) -> PathBuf {
        self.given(name).unwrap_or_else(|| self.home.join(in_home))
    }

    /// The path that the variable `name` gives.
    pub(crate) fn given(&self, name: &str) -> Option<PathBuf> {
        (self.variable)(name).map(|path| self.cwd.join(path))
    }

    /// Like [`Self::given`], for an agent that takes a leading `~` for the user's home.
    pub(crate) fn given_with_tilde(&self, name: &str) -> Option<PathBuf> {
        let path = PathBuf::from((self.variable)(name)?);
        Some(path.strip_prefix("~").map_or_else(|_| self.cwd.join(&path), |below| self.home.join(below)))
    }

    /// The folder that a session worked in if this machine has it, and otherwise the current one.
    pub(crate) fn project(&self, recorded: Option<String>) -> PathBuf {
        recorded.map(PathBuf::from).filter(|it| it.is_absolute() && it.is_dir()).unwrap_or_else(|| self.cwd.clone())
    }
}

/// A folder in which an agent keeps sessions. Logins and settings are often near, so files are chosen by name alone.
pub struct SessionFolder {
    pub path: PathBuf,
    /// Whether the folder with this name is entered. Those directly in `path` have depth 1.
    pub(crate) enters: fn(usize, &str) -> bool,
    /// Whether the file with this depth and name is opened. The name lacks the extension of a compressed file.
    pub(crate) opens: fn(usize, &str) -> bool,
    /// Whether each file is a database of many sessions.
    pub holds_databases: bool,
}

impl SessionFolder {
    /// A folder with files of JSON Lines at any depth.
    pub(crate) fn of_lines(path: PathBuf) -> Self {
        Self { path, enters: |_, _| true, opens: |_, name| name.ends_with(".jsonl"), holds_databases: false }
    }

    /// The files that are named as sessions are, in order. None is opened. `errors` gains what could not be listed.
    pub fn files(&self, errors: &mut Vec<Error>) -> Vec<SourceFile> {
        let mut files = Vec::new();
        let mut entries = walkdir::WalkDir::new(&self.path).follow_links(true).into_iter();
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {
                    if entry.depth() > 0 && !(self.enters)(entry.depth(), &entry.file_name().to_string_lossy()) {
                        entries.skip_current_dir();
                    }
                }
                // Opening a pipe or a device could wait for ever.
                Ok(entry) if entry.file_type().is_file() && self.is_session(entry.depth(), entry.path()) => {
                    files.push(SourceFile::on_disk(entry.path(), self.name_of(entry.path())));
                }
                Ok(_) => {}
                Err(error) => errors.extend(self.loss(error)),
            }
        }
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        files
    }

    fn is_session(&self, depth: usize, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let plain = Compression::EXTENSIONS.iter().find_map(|extension| name.strip_suffix(extension));
        // macOS puts a file of attributes beside each file that it copies to another system.
        !name.starts_with("._") && (self.opens)(depth, plain.unwrap_or(&name))
    }

    fn name_of(&self, path: &Path) -> String {
        let below = path.strip_prefix(&self.path).ok().filter(|below| !below.as_os_str().is_empty());
        os::portable_name(below.unwrap_or(Path::new(path.file_name().unwrap_or_default())))
    }

    /// `error`, if sessions may have been missed because of it. Most agents are not installed, and have no folder.
    fn loss(&self, error: walkdir::Error) -> Option<Error> {
        let path = error.path().unwrap_or(&self.path).to_owned();
        let depth = error.depth();
        // A link to a folder above leads to nothing new.
        let cause: io::Error = error.into_io_error()?;
        let is_lost = match cause.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => depth > 0 && self.is_session(depth, &path),
            _ => true,
        };
        is_lost.then_some(Error::Io { action: "read", path, cause })
    }
}
