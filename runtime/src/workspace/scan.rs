//! Walking the working folder with a stat cache.
//!
//! A scan first checks whether each folder and its files still have their stamps, which is one `stat` for each. Only
//! the folders that fail are listed and read again, from the top down, so a limit cuts off what is deepest.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rollbook_core::build;
use rollbook_trace::event::Change;
use rollbook_trace::workspace::{Entry, Kind, Reason};

use super::ignored::{OuterRules, RuleFile};
use super::packing::Packing;
use super::reading::{Scan, TrackedFile};
use super::unlisted::Found;
use crate::folder::{Access, CachedStat, OpenFolder, Stamp, is_missing};
use crate::gitignore::{IGNORE_FILE, Ignores};
use crate::{Secrets, Snapshots, files};

/// Starting a thread costs about as much as a hundred `stat`s.
const FILES_FOR_A_THREAD: usize = 400;
const MAX_THREADS: usize = 8;
const STICKY: u16 = 0o1000;

pub(super) struct Scanner {
    root: PathBuf,
    limits: Snapshots,
    secrets: Secrets,
    /// Rollbook's own folders and the homes of credentials, which may lie inside the working folder.
    excluded: Vec<PathBuf>,
    outer: OuterRules,
    /// The tracked folders, by their paths from the root. The root's own path is empty.
    folders: BTreeMap<PathBuf, Folder>,
    /// How many files and folders are tracked, and how many may be.
    count: usize,
    max_count: usize,
    /// The folders that the current scan has yet to visit, ordered by depth and then by path.
    queue: BTreeMap<(usize, PathBuf), Visit>,
    /// The folders that have been listed since [`Scanner::take_left_out`] was last called.
    visited: BTreeSet<PathBuf>,
}

/// A file whose content is not in the snapshots, or a folder whose files are not.
pub(super) struct LeftOut {
    pub(super) path: PathBuf,
    /// Whether an ignore rule matches this very path.
    pub(super) is_ignored: bool,
}

#[derive(Default)]
struct Folder {
    /// `None` until it has been opened.
    seen: Option<CachedStat>,
    /// Its mode and what it leaves out, as the snapshots have them.
    listed: Option<(u16, Option<Reason>)>,
    inherited: Ignores,
    own_rules: RuleFile,
    ignores: Ignores,
    files: BTreeMap<OsString, TrackedFile>,
    folders: BTreeSet<OsString>,
    ignored: BTreeSet<OsString>,
    /// The name of its `.git`, if it was ever seen to have one.
    git: Option<OsString>,
}

/// A folder that is to be listed again.
#[derive(Default)]
struct Visit {
    /// The rules from above, if they or the folder are new.
    inherited: Option<Ignores>,
    /// The folder was only untracked before, so its files are not changes.
    quiet: bool,
}

impl Scanner {
    pub(super) fn new(root: &Path, limits: &Snapshots, secrets: Secrets, excluded: Vec<PathBuf>) -> Self {
        Self {
            root: root.to_owned(),
            limits: limits.clone(),
            secrets,
            excluded,
            outer: OuterRules::of(root),
            folders: BTreeMap::new(),
            count: 0,
            max_count: usize::try_from(limits.max_files).unwrap_or(usize::MAX),
            queue: BTreeMap::new(),
            visited: BTreeSet::new(),
        }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn is_new(&self) -> bool {
        self.folders.is_empty()
    }

    /// The files, links and special files, as of the last scan.
    pub(super) fn files(&self) -> impl Iterator<Item = &Entry> {
        self.folders.values().flat_map(|folder| folder.files.values()).map(|known| &known.entry)
    }

    /// One reason for each file or folder that is not kept whole.
    pub(super) fn left_out(&self) -> impl Iterator<Item = Reason> {
        let folders = self.folders.values().filter_map(Folder::left_out);
        folders.chain(self.files().filter_map(|entry| entry.left_out))
    }

    /// What is left out of the folders that have changed since this was last called.
    pub(super) fn take_left_out(&mut self) -> Vec<LeftOut> {
        let mut all = Vec::new();
        for path in std::mem::take(&mut self.visited) {
            let Some(folder) = self.folders.get(&path) else { continue };
            let unlisted = if folder.left_out().is_some() { self.unlisted(&path, folder) } else { Some(Vec::new()) };
            let Some(unlisted) = unlisted else {
                all.push(LeftOut { path, is_ignored: false });
                continue;
            };
            all.extend(unlisted);
            all.extend(folder.ignored.iter().map(|name| LeftOut { path: path.join(name), is_ignored: true }));
            let without_content = folder.files.values().filter(|known| known.entry.left_out.is_some());
            all.extend(without_content.map(|known| LeftOut { path: known.entry.path.clone(), is_ignored: false }));
        }
        all
    }

    /// The rest of a folder that was not listed to its end. `None` if the folder is better taken as a whole.
    fn unlisted(&self, path: &Path, folder: &Folder) -> Option<Vec<LeftOut>> {
        if folder.files.is_empty() && folder.folders.is_empty() {
            return None;
        }
        let mut rest = Vec::new();
        for found in self.root.join(path).read_dir().ok()?.flatten() {
            let name = found.file_name();
            if !folder.files.contains_key(&name) && !folder.folders.contains(&name) {
                let is_ignored = folder.ignores.covers(&found.path(), files::is_folder(&found));
                rest.push(LeftOut { path: path.join(name), is_ignored });
            }
            if rest.len() as u64 > self.limits.max_private_files.saturating_mul(2) {
                return None;
            }
        }
        Some(rest)
    }

    /// Finds what has changed since the last scan. The first scan lists every file, and reports none as a change.
    pub(super) fn scan(&mut self, packing: Option<Packing>) -> io::Result<Scan> {
        let first = self.is_new();
        let mut scan = Scan::new(packing, &self.limits, &self.secrets);
        self.queue.clear();
        self.stale_folders().into_iter().for_each(|path| self.enqueue(path, Visit::default()));
        if self.outer.refresh() || first {
            self.enqueue(PathBuf::new(), Visit { inherited: Some(self.outer.ignores()), quiet: first });
        }
        while let Some(((_, path), visit)) = self.queue.pop_first() {
            let known = self.folders.remove(&path);
            // A folder that is neither known nor new was removed together with a folder above it.
            if known.is_some() || visit.inherited.is_some() {
                let mut folder = known.unwrap_or_default();
                self.visit(&path, &mut folder, visit, &mut scan)?;
                self.visited.insert(path.clone());
                self.folders.insert(path, folder);
            }
        }
        Ok(scan)
    }

    fn enqueue(&mut self, path: PathBuf, visit: Visit) {
        self.queue.insert((path.components().count(), path), visit);
    }

    /// The folders in which something may have changed.
    fn stale_folders(&self) -> Vec<PathBuf> {
        static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        let threads = (self.count / FILES_FOR_A_THREAD).clamp(1, MAX_THREADS.min(*CORES));
        let all: Vec<_> = self.folders.iter().collect();
        // Each thread takes the next folder that is left, so one that starts late or not at all holds nothing up.
        let next = AtomicUsize::new(0);
        let check = || -> Vec<PathBuf> {
            let taken = std::iter::from_fn(|| all.get(next.fetch_add(1, Ordering::Relaxed)));
            taken.filter(|(path, folder)| !self.is_current(path, folder)).map(|(path, _)| (*path).clone()).collect()
        };
        std::thread::scope(|scope| {
            let start = |_| std::thread::Builder::new().spawn_scoped(scope, check).ok();
            let others: Vec<_> = (1..threads).filter_map(start).collect();
            let mut stale = check();
            for other in others {
                stale.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            stale
        })
    }

    fn is_current(&self, path: &Path, folder: &Folder) -> bool {
        let is_cut = folder.left_out() == Some(Reason::TooMany);
        let Some(seen) = folder.seen.filter(|_| !is_cut || self.count >= self.max_count) else {
            return is_cut && self.count >= self.max_count;
        };
        let path = self.root.join(path);
        let Ok((opened, stat)) = open(&path) else {
            return folder.left_out() == Some(Reason::Unreadable)
                && Stamp::at(&path).is_ok_and(|it| seen.proves_unchanged(&it));
        };
        let unchanged = |(name, known): (&OsString, &TrackedFile)| {
            opened.stamp(name).is_ok_and(|now| known.seen.proves_unchanged(&now))
        };
        // A file of rules may ignore itself. One that is new shows in the folder's stamp.
        seen.proves_unchanged(&stat)
            && (folder.own_rules.seen.is_none() || folder.own_rules.is_current(&path.join(IGNORE_FILE)))
            && folder.files.iter().all(unchanged)
    }

    fn visit(&mut self, path: &Path, folder: &mut Folder, visit: Visit, scan: &mut Scan) -> io::Result<()> {
        let whole = self.root.join(path);
        let quiet = visit.quiet || folder.left_out().is_some();
        // Some room is kept for the files that the session itself adds.
        let max_count = if quiet { self.max_count } else { self.max_count.saturating_add(self.max_count / 10) };
        let new_rules = visit.inherited.is_some();
        if let Some(inherited) = visit.inherited {
            folder.inherited = inherited;
        }
        // On a slow disk, even opening each folder that is left would take too long.
        let is_too_late = folder.listed.is_none() && path != "" && scan.is_late();
        let (mode, left_out) = match (!is_too_late).then(|| open(&whole)) {
            None => {
                self.max_count = self.max_count.min(self.count);
                folder.ignores = folder.inherited.clone();
                (0o755, Some(Reason::TooMany))
            }
            Some(Ok((opened, stat))) => {
                let old_rules = std::mem::replace(&mut folder.own_rules, RuleFile::read(&whole.join(IGNORE_FILE)));
                let new_rules = new_rules || old_rules.text != folder.own_rules.text;
                if new_rules {
                    folder.ignores = folder.inherited.with(&whole, &folder.own_rules.text);
                }
                let seen = *folder.seen.insert(CachedStat::new(stat));
                let was_ignored = std::mem::take(&mut folder.ignored);
                let (mut names, left_out) = self.new_names(&whole, &opened, folder, max_count, scan);
                names.extend(folder.files.keys().chain(&folder.folders).cloned());
                for name in names {
                    if was_ignored.contains(&name) {
                        scan.unlisted.now_listed.push(path.join(&name));
                    }
                    let quiet = quiet || was_ignored.contains(&name);
                    let child = Child { path: path.join(&name), name, opened: &opened, new_rules, quiet };
                    self.visit_child(folder, child, scan)?;
                }
                let unlisted = folder.ignored.iter().chain(&folder.git);
                scan.unlisted.found.extend(unlisted.map(|name| Found { path: path.join(name), quiet }));
                // A folder with no tracked entry is not worth a `stat` at each scan.
                if left_out == Some(Reason::TooMany) && folder.files.is_empty() && folder.folders.is_empty() {
                    folder.seen = None;
                }
                (seen.stamp.mode, left_out)
            }
            Some(Err(error)) => {
                let is_gone = is_missing(&error) || whole.is_symlink();
                self.clear_folder(path, folder, is_gone, scan)?;
                folder.ignores = folder.inherited.with(&whole, &folder.own_rules.text);
                folder.seen = Stamp::at(&whole).ok().map(CachedStat::new);
                if !is_gone && !quiet {
                    scan.record_change(path, Change::Update, None);
                }
                (folder.seen.map_or(0o700, |seen| seen.stamp.mode), (!is_gone).then_some(Reason::Unreadable))
            }
        };
        let listed = Some((mode, left_out));
        if std::mem::replace(&mut folder.listed, listed) == listed {
            return Ok(());
        }
        // The root has no entry, but the snapshot counts what is left out there.
        scan.differs |= left_out.is_some() || quiet;
        if path == "" {
            return Ok(());
        }
        scan.list(&build!(Entry { left_out, ..Entry::bare(path.to_owned(), Kind::Folder, mode) }), &[])
    }

    /// The names in a folder that are neither known nor ignored, and the reason if some were left out.
    fn new_names(
        &mut self,
        whole: &Path,
        opened: &OpenFolder,
        folder: &mut Folder,
        max_count: usize,
        scan: &Scan,
    ) -> (BTreeSet<OsString>, Option<Reason>) {
        let mut names = BTreeSet::new();
        let Ok(listing) = opened.list() else { return (names, Some(Reason::Unreadable)) };
        for found in listing {
            let Ok(found) = found else { return (names, Some(Reason::Unreadable)) };
            let name = found.name.as_os_str();
            if is_git(name) {
                folder.git = Some(name.to_owned());
            }
            if is_never_kept(name) || folder.files.contains_key(name) || folder.folders.contains(name) {
                continue;
            }
            if scan.is_late() {
                // A later scan would be as slow, so it does not try for more.
                self.max_count = self.max_count.min(self.count);
                return (names, Some(Reason::TooMany));
            }
            let path = whole.join(name);
            let is_folder = found.is_folder.unwrap_or_else(|| path.symlink_metadata().is_ok_and(|it| it.is_dir()));
            if folder.ignores.covers(&path, is_folder) || self.excluded.contains(&path) {
                folder.ignored.insert(name.to_owned());
            } else if self.count + names.len() < max_count {
                names.insert(name.to_owned());
            } else {
                return (names, Some(Reason::TooMany));
            }
        }
        (names, None)
    }

    fn visit_child(&mut self, folder: &mut Folder, child: Child<'_>, scan: &mut Scan) -> io::Result<()> {
        let Child { path, name, opened, new_rules, quiet } = child;
        let stat = opened.stamp(&name).ok().filter(|it| !is_placeholder(&name, it));
        let is_folder = stat.is_some_and(|stat| stat.kind == Kind::Folder);
        let was_file = folder.files.contains_key(&name);
        let was_folder = folder.folders.contains(&name);
        let changed_kind = if is_folder { was_file } else { was_folder };
        let is_ignored =
            stat.is_some() && (new_rules || changed_kind) && folder.ignores.covers(&self.root.join(&path), is_folder);
        let kept = stat.filter(|_| !is_ignored);
        if (was_file || was_folder) && (kept.is_none() || changed_kind) {
            // What is only ignored now has not been deleted.
            self.forget(folder, &path, stat.is_none() || changed_kind, scan)?;
            if kept.is_none() {
                scan.list(&Entry::bare(path.clone(), Kind::Gone, 0), &[])?;
            }
        }
        let Some(stat) = kept else {
            folder.ignored.extend(is_ignored.then_some(name));
            return Ok(());
        };
        if is_folder {
            let is_new = folder.folders.insert(name);
            self.count += usize::from(is_new);
            if is_new || new_rules {
                self.enqueue(path, Visit { inherited: Some(folder.ignores.clone()), quiet: quiet && is_new });
            }
        } else if !folder.files.get(&name).is_some_and(|known| known.seen.proves_unchanged(&stat)) {
            let known = scan.read_file((opened, &name), path, CachedStat::new(stat), folder.files.get(&name), quiet)?;
            self.count += usize::from(folder.files.insert(name, known).is_none());
        }
        Ok(())
    }

    /// Takes what is at `path` out of `parent`, and lists all below it as gone.
    fn forget(&mut self, parent: &mut Folder, path: &Path, deleted: bool, scan: &mut Scan) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default();
        self.count -= 1;
        match parent.files.remove(name) {
            Some(_) if deleted => scan.record_change(path, Change::Delete, None),
            Some(known) => _ = scan.unlisted.were_listed.insert(path.to_owned(), known.seen.stamp),
            None => {}
        }
        parent.folders.remove(name);
        self.folders.remove(path).map_or(Ok(()), |mut folder| self.clear_folder(path, &mut folder, deleted, scan))
    }

    fn clear_folder(&mut self, path: &Path, folder: &mut Folder, deleted: bool, scan: &mut Scan) -> io::Result<()> {
        if folder.left_out().is_some() && !deleted {
            scan.unlisted.were_cut.insert(path.to_owned());
        }
        let children: Vec<_> = folder.files.keys().chain(&folder.folders).map(|name| path.join(name)).collect();
        for child in children {
            self.forget(folder, &child, deleted, scan)?;
            scan.list(&Entry::bare(child, Kind::Gone, 0), &[])?;
        }
        Ok(())
    }
}

/// One name in a folder that is being visited.
struct Child<'a> {
    path: PathBuf,
    name: OsString,
    opened: &'a OpenFolder,
    new_rules: bool,
    quiet: bool,
}

impl Folder {
    fn left_out(&self) -> Option<Reason> {
        self.listed?.1
    }
}

/// Opens a folder. The `stat` is of `.`, which fails if the folder can be listed but not entered.
fn open(path: &Path) -> io::Result<(OpenFolder, Stamp)> {
    let opened = OpenFolder::open(path, Access::List)?;
    let stamp = opened.stamp(".")?;
    Ok((opened, stamp))
}

/// A repository's own files, and the drafts of a patch that is being applied.
pub(super) fn is_never_kept(name: &OsStr) -> bool {
    name == "." || name == ".." || is_git(name) || is_draft(name)
}

pub(super) fn is_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

pub(super) fn is_draft(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".rollbook-") && name.as_encoded_bytes().ends_with(b".tmp")
}

/// The sandbox puts an empty, sticky folder where a protected one is missing, for as long as a command runs.
fn is_placeholder(name: &OsStr, stamp: &Stamp) -> bool {
    (name == ".rollbook" || name == ".agents") && stamp.mode & STICKY != 0
}
