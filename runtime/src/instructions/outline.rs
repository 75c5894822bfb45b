//! A listing of the working folder, breadth first, bounded in both size and work.
//!
//! The walk is our own because `ignore`'s goes depth first, and would wait for ever on a FIFO named `.gitignore`.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::{Project, read, shown};
use crate::files;
use crate::gitignore::{IGNORE_FILE, Ignores};

const MAX_FOLDERS: usize = 500;
/// How many names are read from one folder, and how many of them are shown.
const NAMES_READ: usize = 2000;
const NAMES_SHOWN: usize = 50;
const IGNORE_FILE_BYTES: u64 = 64 * 1024;

const HEADING: &str = "# Outline of the working folder\n\n";
const UNFINISHED: &str = "[The rest is not shown.]\n";

pub(super) fn message(project: &Project, bytes: usize) -> Option<String> {
    let room = bytes.checked_sub(HEADING.len() + UNFINISHED.len())?;
    let with_file = |ignores: &Ignores, folder: &Path, name: &str| {
        let file = read::start(&folder.join(name), Some(&project.root), IGNORE_FILE_BYTES);
        ignores.with(folder, &file.map(|file| file.text).unwrap_or_default())
    };
    let mut outer = with_file(&Ignores::default(), &project.root, ".git/info/exclude");
    for folder in project.folders().into_iter().filter(|folder| *folder != project.cwd) {
        outer = with_file(&outer, folder, IGNORE_FILE);
    }

    let mut lines = String::new();
    let mut pending = VecDeque::from([(PathBuf::new(), outer)]);
    let mut unfinished = false;
    for _ in 0..MAX_FOLDERS {
        let Some((relative, inherited)) = pending.pop_front() else { break };
        let folder = project.cwd.join(&relative);
        let ignores = with_file(&inherited, &folder, IGNORE_FILE);
        let (entries, more) = list(&folder, &ignores);
        if entries.is_empty() {
            continue;
        }
        let label = if relative.as_os_str().is_empty() { ".".to_owned() } else { shown(&relative) };
        let names = entries.iter().map(|entry| shown(&entry.name) + if entry.is_file { "" } else { "/" });
        let mut names: Vec<_> = names.collect();
        let line =
            |names: &[String], more| format!("{label}/: {}{}\n", names.join(", "), if more { ", ..." } else { "" });
        while !names.is_empty() && lines.len() + line(&names, more || unfinished).len() > room {
            names.pop();
            unfinished = true;
        }
        if !names.is_empty() {
            lines += &line(&names, more || unfinished);
        }
        if unfinished {
            break;
        }
        let subfolders = entries.iter().filter(|entry| !entry.is_file);
        pending.extend(subfolders.map(|entry| (relative.join(&entry.name), ignores.clone())));
    }
    let end = if unfinished || !pending.is_empty() { UNFINISHED } else { "" };
    (!lines.is_empty()).then(|| format!("{HEADING}{lines}{end}"))
}

/// Ordered with folders first. A symbolic link counts as a file, so it is never followed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    is_file: bool,
    name: PathBuf,
}

/// The entries of `folder` that are shown, and whether it has more.
fn list(folder: &Path, ignores: &Ignores) -> (Vec<Entry>, bool) {
    let mut names = files::entries(folder);
    let mut entries = Vec::new();
    for found in names.by_ref().take(NAMES_READ) {
        let is_folder = files::is_folder(&found);
        if found.file_name() != ".git" && !ignores.covers(&found.path(), is_folder) {
            entries.push(Entry { is_file: !is_folder, name: found.file_name().into() });
        }
    }
    entries.sort();
    let more = entries.len() > NAMES_SHOWN || names.next().is_some();
    entries.truncate(NAMES_SHOWN);
    (entries, more)
}
