//! What keeps a file with others when the files of many sessions are read in several shares.

use std::path::PathBuf;

/// A reason to read a file in the same share as some others. One too many costs only parallelism, and one too few may
/// split a session or count inherited work twice.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tie {
    /// It stays with every file that has this name, such as a session's id, whatever their formats.
    Name(String),
    /// It stays with the files that have this [`Tie::Name`], but not with others that only follow it.
    Follows(&'static str),
    /// It stays with the file at this path, or with every file below it.
    Path(PathBuf),
    /// Reading it opens what is at or below this path. That matters only if a share's files are copied to be read.
    Opens(PathBuf),
    /// Only all of the file would tell what it belongs with, and only its start was read.
    NeedsWholeFile,
}

impl Tie {
    /// A tie for each of `names` that is there and not empty.
    pub(crate) fn names(names: impl IntoIterator<Item = Option<String>>) -> Vec<Self> {
        names.into_iter().flatten().filter(|name| !name.is_empty()).map(Self::Name).collect()
    }
}
