//! The files that a user's project had in Git at some time. The commands here run no hook and no filter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rollbook_core::os;
use rollbook_trace::Timestamp;

/// The regular files of one commit that are below one folder.
#[derive(Debug, Default)]
pub struct Commit {
    folder: PathBuf,
    /// For each path from that folder, the name of its content, and whether it is executable.
    files: BTreeMap<PathBuf, (String, bool)>,
}

impl Commit {
    /// The last commit of the current branch that is not later than `time`, or else its latest. It has no files if
    /// `folder` is in no repository, or Git is not installed.
    pub fn before(folder: &Path, time: Option<Timestamp>) -> Self {
        let limit = time.map(|time| format!("--before={}", time.to_rfc3339()));
        let id = limit.and_then(|limit| String::from_utf8(git(folder, &["rev-list", "-1", &limit, "HEAD"])?).ok());
        let id = id.as_deref().map(str::trim).filter(|id| !id.is_empty()).unwrap_or("HEAD");
        let listing = git(folder, &["ls-tree", "-r", "-z", id]).unwrap_or_default();
        Self { folder: folder.into(), files: listing.split(|byte| *byte == 0).filter_map(parse_entry).collect() }
    }

    /// The paths of its files.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }

    /// Whether it has a file at `path`.
    pub fn has(&self, path: &Path) -> bool {
        self.files.contains_key(path)
    }

    /// A file's content, and whether it is executable.
    pub fn read(&self, path: &Path) -> Option<(Vec<u8>, bool)> {
        let (object, is_executable) = self.files.get(path)?;
        Some((git(&self.folder, &["cat-file", "blob", object])?, *is_executable))
    }
}

/// Reads `MODE blob OBJECT<tab>PATH`.
fn parse_entry(entry: &[u8]) -> Option<(PathBuf, (String, bool))> {
    let (facts, path) = entry.split_at(memchr::memchr(b'\t', entry)?);
    let (mode, object) = str::from_utf8(facts).ok()?.split_once(" blob ")?;
    mode.starts_with("100").then(|| (os::name_from(&path[1..]).into(), (object.into(), mode == "100755")))
}

fn git(folder: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    let mut command = Command::new("git");
    command.arg("-C").arg(folder).args(arguments).env("GIT_NO_LAZY_FETCH", "1").stdin(Stdio::null());
    command.output().ok().filter(|output| output.status.success()).map(|output| output.stdout)
}
