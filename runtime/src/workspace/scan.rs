//! Walking the working folder with a stat cache.
//!
//! A look first asks of each folder whether it and its files still have their stamps, which is one `stat` for each.
//! Only the others are listed and read again. They are visited from the top down, so a limit cuts off what is deepest.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rollbook_core::build;
use rollbook_trace::event::Change;
use rollbook_trace::workspace::{Entry, Kind, Packer, Reason};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::ignored::{IGNORE_FILE, Ignores, Outer, RuleFile};
use super::look::{Known, Look};
use super::stamp::{Seen, Stamp};
use crate::{Secrets, Snapshots};

/// Starting a thread costs about as much as a hundred `stat`s.
const FILES_FOR_A_THREAD: usize = 2_000;
const MAX_THREADS: usize = 8;

pub(super) struct Scanner {
    root: PathBuf,
    limits: Snapshots,
    secrets: Secrets,
    /// Rollbook's own folders and the homes of credentials, which may lie inside the working folder.
    excluded: Vec<PathBuf>,
    outer: Outer,
    /// By their paths from the root, whose own is empty.
    folders: BTreeMap<PathBuf, Folder>,
    /// The files and folders in view, and how many there may be.
    count: usize,
    most: usize,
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
    seen: Option<Seen>,
    /// Its mode and what it leaves out, as the snapshots have them.
    listed: Option<(u16, Option<Reason>)>,
    inherited: Ignores,
    own_rules: RuleFile,
    ignores: Ignores,
    files: BTreeMap<OsString, Known>,
    folders: BTreeSet<OsString>,
    ignored: BTreeSet<OsString>,
}

/// A folder that is to be listed again.
#[derive(Default)]
struct Visit {
    /// The rules from above, if they or the folder are new.
    inherited: Option<Ignores>,
    /// It has only come into view, so what it holds is no change.
    quiet: bool,
}

/// By depth, then by path.
type Queue = BTreeMap<(usize, PathBuf), Visit>;

impl Scanner {
    pub(super) fn new(root: &Path, limits: &Snapshots, secrets: Secrets, excluded: Vec<PathBuf>) -> Self {
        let most = usize::try_from(limits.max_files).unwrap_or(usize::MAX);
        let outer = Outer::of(root);
        let limits = limits.clone();
        let root = root.to_owned();
        Self {
            root,
            limits,
            secrets,
            excluded,
            outer,
            folders: BTreeMap::new(),
            count: 0,
            most,
            visited: BTreeSet::new(),
        }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn is_new(&self) -> bool {
        self.folders.is_empty()
    }

    /// The files, links and special files, as of the last look.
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
                let is_ignored = folder.ignores.covers(&found.path(), found.file_type().is_ok_and(|it| it.is_dir()));
                rest.push(LeftOut { path: path.join(name), is_ignored });
            }
            if rest.len() as u64 > self.limits.max_private_files.saturating_mul(2) {
                return None;
            }
        }
        Some(rest)
    }

    /// Finds what has changed since the last look. The first one lists everything, and calls nothing a change.
    pub(super) fn look(&mut self, packer: Option<Packer>) -> io::Result<Look> {
        let first = self.is_new();
        let mut look = Look::new(packer, &self.limits, &self.secrets);
        let mut queue: Queue = self.stale().into_iter().map(|path| (place(path), Visit::default())).collect();
        if self.outer.refresh() || first {
            queue.insert(place(PathBuf::new()), Visit { inherited: Some(self.outer.ignores()), quiet: first });
        }
        while let Some(((_, path), visit)) = queue.pop_first() {
            let known = self.folders.remove(&path);
            // Without either, it went with a folder above it.
            if known.is_some() || visit.inherited.is_some() {
                let mut folder = known.unwrap_or_default();
                self.visit(&path, &mut folder, visit, &mut queue, &mut look)?;
                self.visited.insert(path.clone());
                self.folders.insert(path, folder);
            }
        }
        Ok(look)
    }

    fn stale(&self) -> Vec<PathBuf> {
        let all: Vec<_> = self.folders.iter().collect();
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let threads =
            if self.count < 2 * FILES_FOR_A_THREAD { 1 } else { cores().min(self.count / FILES_FOR_A_THREAD) };
        let share = |thread: usize| -> Vec<PathBuf> {
            let own = all.iter().skip(thread).step_by(threads);
            own.filter(|(path, folder)| !self.is_current(path, folder)).map(|(path, _)| (*path).clone()).collect()
        };
        std::thread::scope(|scope| {
            let start = |thread| (thread, std::thread::Builder::new().spawn_scoped(scope, move || share(thread)));
            let others: Vec<_> = (1..threads).map(start).collect();
            let mut stale = share(0);
            for (thread, other) in others {
                stale.extend(other.ok().and_then(|other| other.join().ok()).unwrap_or_else(|| share(thread)));
            }
            stale
        })
    }

    fn is_current(&self, path: &Path, folder: &Folder) -> bool {
        let is_cut = folder.left_out() == Some(Reason::TooMany);
        let Some(seen) = folder.seen.filter(|_| !is_cut || self.count >= self.most) else {
            return is_cut && self.count >= self.most;
        };
        let path = self.root.join(path);
        let Ok((opened, stat)) = open(&path) else {
            return folder.left_out() == Some(Reason::Unreadable)
                && fs::lstat(&path).is_ok_and(|it| seen.vouches_for(&it));
        };
        let unchanged = |(name, known): (&OsString, &Known)| {
            fs::statat(&opened, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|now| known.seen.vouches_for(&now))
        };
        // A file of rules may ignore itself. One that is new shows in the folder's stamp.
        seen.vouches_for(&stat)
            && (folder.own_rules.seen.is_none() || folder.own_rules.is_current(&path.join(IGNORE_FILE)))
            && folder.files.iter().all(unchanged)
    }

    fn visit(
        &mut self,
        path: &Path,
        folder: &mut Folder,
        visit: Visit,
        queue: &mut Queue,
        look: &mut Look,
    ) -> io::Result<()> {
        let whole = self.root.join(path);
        let quiet = visit.quiet || folder.left_out().is_some();
        // Some room is kept for the files that the session itself adds.
        let most = if quiet { self.most } else { self.most.saturating_add(self.most / 10) };
        let new_rules = visit.inherited.is_some();
        if let Some(inherited) = visit.inherited {
            folder.inherited = inherited;
        }
        // On a slow disk, even opening each folder that is left would take too long.
        let is_too_late = folder.listed.is_none() && path != "" && look.is_late();
        let (mode, left_out) = match (!is_too_late).then(|| open(&whole)) {
            None => {
                self.most = self.most.min(self.count);
                folder.ignores = folder.inherited.clone();
                (0o755, Some(Reason::TooMany))
            }
            Some(Ok((opened, stat))) => {
                let old_rules = std::mem::replace(&mut folder.own_rules, RuleFile::read(&whole.join(IGNORE_FILE)));
                let new_rules = new_rules || old_rules.text != folder.own_rules.text;
                if new_rules {
                    folder.ignores = folder.inherited.and(&whole, &folder.own_rules);
                }
                let seen = *folder.seen.insert(Seen::new(&stat));
                let was_ignored = std::mem::take(&mut folder.ignored);
                let (mut names, left_out) = self.new_names(&whole, &opened, folder, most, look);
                names.extend(folder.files.keys().chain(&folder.folders).cloned());
                for name in names {
                    let quiet = quiet || was_ignored.contains(&name);
                    let child = Child { path: path.join(&name), name, opened: &opened, new_rules, quiet };
                    self.child(folder, child, queue, look)?;
                }
                // Nothing in a folder that is wholly out of view is worth a `stat` at each look.
                if left_out == Some(Reason::TooMany) && folder.files.is_empty() && folder.folders.is_empty() {
                    folder.seen = None;
                }
                (seen.stamp.mode, left_out)
            }
            Some(Err(error)) => {
                let is_gone = matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP);
                self.empty(path, folder, is_gone, look)?;
                folder.ignores = folder.inherited.and(&whole, &folder.own_rules);
                folder.seen = fs::lstat(&whole).ok().as_ref().map(Seen::new);
                if !is_gone && !quiet {
                    look.note(path, Change::Update, None);
                }
                (folder.seen.map_or(0o700, |seen| seen.stamp.mode), (!is_gone).then_some(Reason::Unreadable))
            }
        };
        let listed = Some((mode, left_out));
        if std::mem::replace(&mut folder.listed, listed) == listed {
            return Ok(());
        }
        // The root has no entry, but the snapshot counts what is left out there.
        look.differs |= left_out.is_some() || quiet;
        if path == "" {
            Ok(())
        } else {
            look.list(&build!(Entry { left_out, ..Entry::bare(path.to_owned(), Kind::Folder, mode) }), &[])
        }
    }

    /// The names in a folder that are neither known nor ignored, and why those are not all.
    fn new_names(
        &mut self,
        whole: &Path,
        opened: &OwnedFd,
        folder: &mut Folder,
        most: usize,
        look: &Look,
    ) -> (BTreeSet<OsString>, Option<Reason>) {
        let mut names = BTreeSet::new();
        let Ok(listing) = Dir::read_from(opened) else { return (names, Some(Reason::Unreadable)) };
        for found in listing {
            let Ok(found) = found else { return (names, Some(Reason::Unreadable)) };
            let name = OsStr::from_bytes(found.file_name().to_bytes());
            if is_never_kept(name) || folder.files.contains_key(name) || folder.folders.contains(name) {
                continue;
            }
            if look.is_late() {
                // A later look would be as slow, so it does not try for more.
                self.most = self.most.min(self.count);
                return (names, Some(Reason::TooMany));
            }
            let path = whole.join(name);
            let is_folder = match found.file_type() {
                FileType::Unknown => path.symlink_metadata().is_ok_and(|it| it.is_dir()),
                kind => kind == FileType::Directory,
            };
            if folder.ignores.covers(&path, is_folder) || self.excluded.contains(&path) {
                folder.ignored.insert(name.to_owned());
            } else if self.count + names.len() < most {
                names.insert(name.to_owned());
            } else {
                return (names, Some(Reason::TooMany));
            }
        }
        (names, None)
    }

    fn child(&mut self, folder: &mut Folder, child: Child<'_>, queue: &mut Queue, look: &mut Look) -> io::Result<()> {
        let Child { path, name, opened, new_rules, quiet } = child;
        let stat = fs::statat(opened, &name, AtFlags::SYMLINK_NOFOLLOW).ok().filter(|it| !is_placeholder(&name, it));
        let is_folder = stat.is_some_and(|stat| Stamp::of(&stat).kind == FileType::Directory);
        let was_file = folder.files.contains_key(&name);
        let was_folder = folder.folders.contains(&name);
        let changed_kind = if is_folder { was_file } else { was_folder };
        let is_ignored =
            stat.is_some() && (new_rules || changed_kind) && folder.ignores.covers(&self.root.join(&path), is_folder);
        let kept = stat.filter(|_| !is_ignored);
        if (was_file || was_folder) && (kept.is_none() || changed_kind) {
            // What is only ignored now has not been deleted.
            self.forget(folder, &path, stat.is_none() || changed_kind, look)?;
            if kept.is_none() {
                look.list(&Entry::bare(path.clone(), Kind::Gone, 0), &[])?;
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
                queue.insert(place(path), Visit { inherited: Some(folder.ignores.clone()), quiet: quiet && is_new });
            }
        } else if !folder.files.get(&name).is_some_and(|known| known.seen.vouches_for(&stat)) {
            let known = look.file((opened, &name), path, Seen::new(&stat), folder.files.get(&name), quiet)?;
            self.count += usize::from(folder.files.insert(name, known).is_none());
        }
        Ok(())
    }

    /// Takes what is at `path` out of `parent`, and lists all below it as gone.
    fn forget(&mut self, parent: &mut Folder, path: &Path, deleted: bool, look: &mut Look) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default();
        self.count -= 1;
        if parent.files.remove(name).is_some() && deleted {
            look.note(path, Change::Delete, None);
        }
        parent.folders.remove(name);
        self.folders.remove(path).map_or(Ok(()), |mut folder| self.empty(path, &mut folder, deleted, look))
    }

    fn empty(&mut self, path: &Path, folder: &mut Folder, deleted: bool, look: &mut Look) -> io::Result<()> {
        let children: Vec<_> = folder.files.keys().chain(&folder.folders).map(|name| path.join(name)).collect();
        for child in children {
            self.forget(folder, &child, deleted, look)?;
            look.list(&Entry::bare(child, Kind::Gone, 0), &[])?;
        }
        Ok(())
    }
}

/// One name in a folder that is being visited.
struct Child<'a> {
    path: PathBuf,
    name: OsString,
    opened: &'a OwnedFd,
    new_rules: bool,
    quiet: bool,
}

impl Folder {
    fn left_out(&self) -> Option<Reason> {
        self.listed?.1
    }
}

fn place(path: PathBuf) -> (usize, PathBuf) {
    (path.components().count(), path)
}

/// It asks for `.`, which fails in a folder that can be listed and not entered.
fn open(path: &Path) -> Result<(OwnedFd, Stat), Errno> {
    // A `/` at the end would follow a link.
    let path = path.components().as_path();
    let opened =
        fs::open(path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    let stat = fs::statat(&opened, ".", AtFlags::empty())?;
    Ok((opened, stat))
}

/// A repository's own files, and the drafts of a patch that is being applied.
pub(super) fn is_never_kept(name: &OsStr) -> bool {
    let name = name.as_bytes();
    matches!(name, b"." | b"..")
        || name.eq_ignore_ascii_case(b".git")
        || (name.starts_with(b".rollbook-") && name.ends_with(b".tmp"))
}

/// The sandbox puts an empty, sticky folder where a protected one is missing, for as long as a command runs.
fn is_placeholder(name: &OsStr, stat: &Stat) -> bool {
    (name == ".rollbook" || name == ".agents") && Mode::from_raw_mode(stat.st_mode).contains(Mode::SVTX)
}
