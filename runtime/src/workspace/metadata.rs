//! Watches the files that snapshots do not list, which are those that are ignored or in a `.git`, by their metadata.
//!
//! Only the path of a changed file is logged. Build output is not watched, nor is what git rewrites in its ordinary
//! work. On Linux a step checks only the paths that the kernel names, and elsewhere it costs a `stat` for each path.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rollbook_trace::Digest;
use rollbook_trace::event::Change;
use rollbook_trace::workspace::Kind;

use super::not_output::NotOutput;
use super::notifier::{MIN_FILES_TO_WATCH, Notifier};
use super::reading::{Scan, read};
use super::scan::{is_draft, is_git};
use super::unlisted::{Found, Unlisted};
use super::{exempt, within};
use crate::folder::{CachedStat, Stamp, is_missing};

/// A larger file that has only just changed is judged by its stamp alone.
const MAX_HASHED_BYTES: u64 = 64 << 10;
/// What is watched in the working folder's own `.git`. The rest changes with each commit.
const WATCHED_IN_OWN_GIT: [&str; 3] = ["config", "hooks", "info"];
/// What is not watched in any other `.git`: its bulk, and the index, which even `git status` writes.
const UNWATCHED_IN_NESTED_GIT: [&str; 4] = ["objects", "lfs", "logs", "index"];

struct Watched {
    seen: CachedStat,
    /// The hash of a file that is too recent for its stamp to show a further change. It is never logged.
    recent_hash: Option<Digest>,
    /// Whether it is a folder whose names could not be read.
    is_unreadable: bool,
}

pub(super) struct MetadataWatcher {
    root: PathBuf,
    excluded: Vec<PathBuf>,
    not_output: NotOutput,
    max_count: usize,
    /// The files and folders, by their paths from the root.
    watched: BTreeMap<PathBuf, Watched>,
    /// The folders that have entries past the limit.
    cut: BTreeSet<PathBuf>,
    /// `None` while there are few paths, and where the kernel cannot watch them all.
    notifier: Option<Notifier>,
    has_tried_notifier: bool,
    /// The paths that were first seen before the kernel watched their folders.
    unconfirmed: BTreeSet<PathBuf>,
}

impl MetadataWatcher {
    /// Nothing at or below an absolute path in `excluded` is ever looked at.
    pub(super) fn new(root: &Path, max_files: u64, excluded: Vec<PathBuf>) -> Self {
        Self {
            root: root.to_owned(),
            excluded,
            not_output: NotOutput::new(root),
            max_count: usize::try_from(max_files).unwrap_or(usize::MAX),
            watched: BTreeMap::new(),
            cut: BTreeSet::new(),
            notifier: None,
            has_tried_notifier: false,
            unconfirmed: BTreeSet::new(),
        }
    }

    /// Whether no limit keeps a file from being watched.
    pub(super) fn is_complete(&self) -> bool {
        self.cut.is_empty()
    }

    /// Adds to `scan`, which has just listed the other files, what has changed among these.
    pub(super) fn update(&mut self, scan: &mut Scan) {
        let Unlisted { found, now_listed, were_listed, were_cut } = std::mem::take(&mut scan.unlisted);
        let mut pass = Pass { scan, were_listed, were_cut, folders: VecDeque::new() };
        // A file may change in the very call that changes whether it is ignored, so each gets a last check.
        for path in self.suspects() {
            self.check(&path, &mut pass);
        }
        self.list_folders(&mut pass);
        for (path, before) in &pass.were_listed {
            match Stamp::at(&self.root.join(path)) {
                Ok(now) if now != *before => pass.scan.record_unlisted_change(path, Change::Update),
                Err(error) if is_missing(&error) => pass.scan.record_unlisted_change(path, Change::Delete),
                _ => {}
            }
        }
        for path in now_listed {
            self.remove(&path);
        }
        self.add_found(found, &mut pass);
        self.list_folders(&mut pass);
    }

    /// The watched paths that may have changed, each folder before what it holds.
    fn suspects(&mut self) -> Vec<PathBuf> {
        let unconfirmed = std::mem::take(&mut self.unconfirmed);
        let Some(named) = self.notifier.as_mut().and_then(Notifier::take_events) else {
            self.start_notifier();
            return self.watched.keys().cloned().collect();
        };
        let mut suspects = unconfirmed;
        for path in &named {
            suspects.extend(self.at_or_below(path).cloned());
            suspects.extend(path.parent().map(Path::to_owned));
        }
        suspects.into_iter().collect()
    }

    fn start_notifier(&mut self) {
        if self.watched.len() < MIN_FILES_TO_WATCH || std::mem::replace(&mut self.has_tried_notifier, true) {
            return;
        }
        self.notifier = Some(Notifier::default());
        let above = self.watched.keys().flat_map(|path| path.ancestors().skip(1));
        let folders = self.watched.iter().filter(|(_, it)| is_folder(&it.seen)).map(|(path, _)| path.as_path());
        let all: BTreeSet<_> = above.chain(folders).collect();
        for folder in Vec::from_iter(all.into_iter().map(Path::to_owned)) {
            self.notify_of(&folder);
        }
    }

    /// Has the kernel watch `folder`. If it cannot, every path is checked from now on.
    fn notify_of(&mut self, folder: &Path) {
        self.notifier.take_if(|notifier| !notifier.add(&self.root, folder));
    }

    fn check(&mut self, path: &Path, pass: &mut Pass<'_>) {
        let Some(old) = self.watched.get(path) else { return };
        let stat = Stamp::at(&self.root.join(path)).map_err(|error| error.kind());
        if stat.is_ok_and(|now| old.seen.proves_unchanged(&now)) {
            return;
        }
        let now = stat.ok().map(CachedStat::new);
        let Some(seen) = now.filter(|now| is_folder(now) == is_folder(&old.seen)) else {
            // What can no longer be reached may have changed, and has not been deleted.
            let change = if stat == Err(ErrorKind::PermissionDenied) { Change::Update } else { Change::Delete };
            self.remove(path).iter().for_each(|file| pass.scan.record_unlisted_change(file, change));
            return;
        };
        let has_new_stamp = seen.stamp != old.seen.stamp;
        let has_changed = if is_folder(&seen) {
            pass.folders.push_back(Found { path: path.to_owned(), quiet: old.is_unreadable });
            has_new_stamp && old.is_unreadable
        } else {
            has_new_stamp || old.recent_hash.is_some_and(|hash| self.hash(path, &seen) != Some(hash))
        };
        if has_changed {
            pass.scan.record_unlisted_change(path, Change::Update);
        }
        self.insert(path, seen);
    }

    /// Starts to watch those of the scan's finds that are new. They are few, so the limit does not apply to them.
    fn add_found(&mut self, found: Vec<Found>, pass: &mut Pass<'_>) {
        let mut parents = BTreeSet::new();
        for Found { path, quiet } in found {
            if !self.watched.contains_key(&path) && self.add(&path, true, quiet, pass) {
                self.unconfirmed.insert(path.clone());
            }
            if self.watched.contains_key(&path) {
                parents.extend(path.parent().map(Path::to_owned));
            }
        }
        // A folder may have been replaced by another of the same name, which the kernel does not watch yet.
        let above: BTreeSet<_> = parents.iter().flat_map(|parent| parent.ancestors()).collect();
        above.into_iter().for_each(|folder| self.notify_of(folder));
    }

    /// Starts to watch `path` unless it is exempt, and says whether it did. `is_ignored` says that an ignore rule
    /// matches this very path.
    fn add(&mut self, path: &Path, is_ignored: bool, quiet: bool, pass: &mut Pass<'_>) -> bool {
        let whole = self.root.join(path);
        if self.excluded.contains(&whole) || is_git_bookkeeping(path) || path.file_name().is_some_and(is_draft) {
            return false;
        }
        let Ok(seen) = Stamp::at(&whole).map(CachedStat::new) else { return false };
        if exempt::by_name(path, is_folder(&seen), is_ignored) || (is_folder(&seen) && exempt::by_marker(&whole)) {
            self.add_not_output(path, quiet, pass);
            return false;
        }
        if is_folder(&seen) {
            pass.folders.push_back(Found { path: path.to_owned(), quiet: quiet || pass.were_cut.contains(path) });
        } else if !quiet && !pass.were_listed.contains_key(path) {
            pass.scan.record_unlisted_change(path, Change::Add);
        }
        self.insert(path, seen);
        true
    }

    /// Starts to watch the files at or below the exempt `path` that no build makes.
    fn add_not_output(&mut self, path: &Path, quiet: bool, pass: &mut Pass<'_>) {
        for file in self.not_output.within(path) {
            let seen = Stamp::at(&self.root.join(&file)).ok().map(CachedStat::new);
            let Some(seen) = seen.filter(|seen| !is_folder(seen) && !self.watched.contains_key(&file)) else {
                continue;
            };
            if !quiet && !pass.were_listed.contains_key(&file) {
                pass.scan.record_unlisted_change(&file, Change::Add);
            }
            file.ancestors().skip(1).for_each(|folder| self.notify_of(folder));
            self.insert(&file, seen);
            self.unconfirmed.insert(file);
        }
    }

    /// Finds the new names in the waiting folders, from the top down, so that the limit cuts off what is deepest.
    fn list_folders(&mut self, pass: &mut Pass<'_>) {
        while let Some(Found { path, quiet }) = pass.folders.pop_front() {
            let was_cut = self.cut.remove(&path);
            // A folder that was empty may have become a cache. One that has files stays watched even if it is marked.
            if self.at_or_below(&path).nth(1).is_none() && exempt::by_marker(&self.root.join(&path)) {
                self.remove(&path);
            } else if self.list(&path, quiet || was_cut, pass).is_none() {
                self.cut.insert(path);
            }
        }
    }

    /// `None` if the folder has entries past the limit.
    fn list(&mut self, folder: &Path, quiet: bool, pass: &mut Pass<'_>) -> Option<()> {
        self.notify_of(folder);
        // Opening `.` also fails if the folder can be listed but not entered.
        let Ok(listing) = self.root.join(folder).join(".").read_dir() else {
            self.watched.entry(folder.to_owned()).and_modify(|watched| watched.is_unreadable = true);
            if !quiet && self.root.join(folder).exists() {
                pass.scan.record_unlisted_change(folder, Change::Update);
            }
            return Some(());
        };
        for entry in listing {
            let path = folder.join(entry.ok()?.file_name());
            if self.watched.contains_key(&path) || is_git_bookkeeping(&path) {
                continue;
            }
            if self.watched.len() >= self.max_count || pass.scan.is_late() {
                return None;
            }
            self.add(&path, false, quiet, pass);
        }
        Some(())
    }

    fn insert(&mut self, path: &Path, seen: CachedStat) {
        let recent_hash = seen.is_too_recent().then(|| self.hash(path, &seen)).flatten();
        self.watched.insert(path.to_owned(), Watched { seen, recent_hash, is_unreadable: false });
    }

    fn hash(&self, path: &Path, seen: &CachedStat) -> Option<Digest> {
        if is_folder(seen) || seen.stamp.size > MAX_HASHED_BYTES {
            return None;
        }
        let (folder, name) = within::parent(&self.root, path, false).ok()?;
        Some(Digest::of(&read(&folder, name, &seen.stamp, MAX_HASHED_BYTES).ok()?))
    }

    /// Stops watching `path` and all below it, and gives the files among them.
    fn remove(&mut self, path: &Path) -> Vec<PathBuf> {
        let mut all: Vec<_> = self.at_or_below(path).cloned().collect();
        all.retain(|path| {
            self.cut.remove(path);
            self.watched.remove(path).is_some_and(|watched| !is_folder(&watched.seen))
        });
        all
    }

    fn at_or_below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        self.watched.range(path.to_owned()..).map(|(other, _)| other).take_while(move |other| other.starts_with(path))
    }
}

/// The state of one update.
struct Pass<'a> {
    scan: &'a mut Scan,
    were_listed: BTreeMap<PathBuf, Stamp>,
    were_cut: BTreeSet<PathBuf>,
    /// The folders that are yet to be listed.
    folders: VecDeque<Found>,
}

fn is_folder(seen: &CachedStat) -> bool {
    seen.stamp.kind == Kind::Folder
}

/// Whether `path` is an entry of a `.git` that git rewrites in its ordinary work.
fn is_git_bookkeeping(path: &Path) -> bool {
    if path.ends_with(".git/info/refs") {
        return true;
    }
    let Some(git) = path.parent().filter(|parent| parent.file_name().is_some_and(is_git)) else { return false };
    let is_among = |names: &[&str]| names.iter().any(|name| path.file_name() == Some(OsStr::new(name)));
    if git.components().count() == 1 { !is_among(&WATCHED_IN_OWN_GIT) } else { is_among(&UNWATCHED_IN_NESTED_GIT) }
}
