//! Backups of the files that snapshots leave out: those that are ignored, secret, or past a limit.
//!
//! | Such a file | Before a call that may write |
//! | --- | --- |
//! | Is build output or a cache | Nothing is done, and its folder is never entered |
//! | Fits in the limits | It gets a private copy, which is kept only if the file changes |
//! | Does not fit, or cannot be copied | It is read-only until the user approves a change |
//!
//! A copy serves every later call too, so a step costs at most one `stat` for each copied file and each read-only
//! path. On Linux, a step that changes none of the copied files costs none for them.

mod read_only;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use rollbook_trace::workspace::{CopyId, Entry, Kind, PrivateCopies};
use rollbook_trace::{Seq, Store};

use self::read_only::ReadOnly;
use self::survey::{Plan, Size, Survey};
use super::notifier::{MIN_FILES_TO_WATCH, Notifier};
use super::scan::LeftOut;
use super::{exempt, within};
use crate::Snapshots;
use crate::files::is_present;
use crate::folder::{Access, CachedStat, OpenFolder, Stamp};

/// The earlier versions that one process keeps may take this many times the room of the current copies.
const KEPT_FACTOR: u64 = 4;
/// A smaller file is copied again when it is appended to.
const MIN_EXTENDED_BYTES: u64 = 16 << 10;

pub(super) struct Backups {
    root: PathBuf,
    excluded: Vec<PathBuf>,
    limit: Size,
    store: Store,
    session: String,
    /// Made with the first copy.
    copies: Option<PrivateCopies>,
    /// The files that have a copy of their current content, by their paths from the root.
    files: BTreeMap<PathBuf, Copied>,
    /// The folders in which a new file needs a copy too.
    folders: BTreeMap<PathBuf, CachedStat>,
    notifier: Notifier,
    read_only: ReadOnly,
    /// The paths that the session itself has made unreadable. They are not made read-only, so that it can reverse that.
    made_unreadable: Vec<PathBuf>,
    copied_bytes: u64,
    kept_bytes: u64,
    /// The event as of which the copies were last updated.
    updated: Option<Seq>,
}

struct Copied {
    copy: CopyId,
    seen: CachedStat,
}

impl Backups {
    /// Nothing at or below a path in `excluded` is ever read.
    pub(super) fn new(root: &Path, limits: &Snapshots, excluded: Vec<PathBuf>, store: &Store, session: &str) -> Self {
        Self {
            root: root.to_owned(),
            excluded,
            limit: Size { files: limits.max_private_files, bytes: limits.max_private_bytes },
            store: store.clone(),
            session: session.to_owned(),
            copies: None,
            files: BTreeMap::new(),
            folders: BTreeMap::new(),
            notifier: Notifier::default(),
            read_only: ReadOnly::default(),
            made_unreadable: Vec::new(),
            copied_bytes: 0,
            kept_bytes: 0,
            updated: None,
        }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.updated.is_some()
    }

    /// The absolute paths that a command may not change without approval.
    pub(super) fn read_only(&self) -> impl Iterator<Item = PathBuf> {
        // Collecting the components drops the `/` that joining the root's own empty path leaves.
        self.read_only.paths().map(|path| self.root.join(path).components().collect())
    }

    /// Keeps the old copies of changed files, and copies new files. The result holds from the event `now` on.
    ///
    /// `left_out` has at least what the snapshots have come to leave out since the last update.
    pub(super) fn update(&mut self, left_out: Vec<LeftOut>, now: Seq) -> io::Result<()> {
        let mut paths = Vec::new();
        let matters = |path: &Path| {
            self.files.contains_key(path) || path.parent().is_some_and(|folder| self.folders.contains_key(folder))
        };
        if !self.notifier.is_quiet(matters) {
            self.watch();
            let root = self.open_root();
            paths = self.keep_changed(root.as_ref(), now)?;
            paths.extend(self.new_in_folders(root.as_ref()));
        }
        paths.extend(self.read_only.take_changed(&self.root));
        paths.append(&mut self.made_unreadable);
        let mut wanted: BTreeMap<_, _> = paths.into_iter().map(|path| (path, false)).collect();
        let mut verdicts = BTreeMap::new();
        for LeftOut { path, is_ignored } in left_out {
            if !self.tracks(&path) && !self.is_inside_exempt(&path, &mut verdicts) {
                wanted.insert(path, is_ignored);
            }
        }
        let mut survey = Survey::new(self);
        let mut plans: Vec<_> =
            wanted.iter().map(|(path, is_ignored)| (path, survey.plan(path, *is_ignored))).collect();
        // The smallest come first, by the limit that they use more of, so that as little as possible is read-only.
        let bytes_for_a_file = self.limit.bytes / self.limit.files.max(1);
        plans.sort_by_key(|(_, Plan { size, .. })| {
            (size.bytes.max(size.files.saturating_mul(bytes_for_a_file)), size.bytes)
        });
        for (path, plan) in plans {
            let plan = if plan.size.fits(self.room()) { plan } else { Plan::read_only(path) };
            self.execute(plan, now);
        }
        self.read_only.shorten();
        self.updated = Some(now);
        Ok(())
    }

    /// Copies the file at the absolute `path` for a patch, which changes only the files that it names. So a small file
    /// in a read-only folder can be patched with no question.
    pub(super) fn copy_for_patch(&mut self, path: &Path) {
        let (Some(path), Some(now)) = (self.lacking_copy(path), self.updated) else { return };
        let room = self.limit.bytes.min(self.room_in_store());
        let is_excluded = self.excluded.iter().any(|excluded| self.root.join(path).starts_with(excluded));
        if !is_excluded && self.root.join(path).symlink_metadata().is_ok_and(|file| file.len() <= room) {
            // Without a copy it stays read-only.
            let _ = self.copy(path, now);
        }
    }

    /// The absolute `path` from the root, if something is there that is read-only and has no copy.
    pub(super) fn lacking_copy<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let inside = path.strip_prefix(&self.root).ok()?;
        let lacks = self.read_only.covers(inside) && !self.files.contains_key(inside);
        (lacks && is_present(path)).then_some(inside)
    }

    fn tracks(&self, path: &Path) -> bool {
        self.files.contains_key(path) || self.folders.contains_key(path) || self.read_only.covers(path)
    }

    fn room(&self) -> Size {
        // Some room is kept for the files that the session itself adds.
        let allowed = |limit: u64| if self.has_begun() { limit.saturating_add(limit / 10) } else { limit };
        Size {
            files: allowed(self.limit.files).saturating_sub((self.files.len() + self.folders.len()) as u64),
            bytes: allowed(self.limit.bytes).saturating_sub(self.copied_bytes).min(self.room_in_store()),
        }
    }

    fn room_in_store(&self) -> u64 {
        self.limit.bytes.saturating_mul(KEPT_FACTOR + 1).saturating_sub(self.copied_bytes + self.kept_bytes)
    }

    /// Whether a tool has marked `folder` as its own. The working folder is never exempt as a whole.
    fn is_marked(&self, folder: &Path) -> bool {
        folder != "" && exempt::by_marker(&self.root.join(folder))
    }

    /// Build output that no rule ignores is listed by the snapshots, until it passes one of their limits.
    fn is_inside_exempt(&self, path: &Path, verdicts: &mut BTreeMap<PathBuf, bool>) -> bool {
        path.ancestors().skip(1).any(|folder| {
            let is_exempt = || exempt::by_name(folder, true, false) || self.is_marked(folder);
            *verdicts.entry(folder.to_owned()).or_insert_with(is_exempt)
        })
    }

    fn watch(&mut self) {
        if self.files.len() + self.folders.len() < MIN_FILES_TO_WATCH {
            return self.notifier.invalidate();
        }
        let mut folders: Vec<_> = self.files.keys().filter_map(|file| file.parent()).collect();
        folders.dedup_by_key(|folder| folder.as_os_str());
        folders.extend(self.folders.keys().map(PathBuf::as_path));
        let with_those_above: BTreeSet<_> = folders.into_iter().flat_map(Path::ancestors).collect();
        self.notifier.watch(&self.root, with_those_above.into_iter().map(Path::to_owned).collect());
    }

    fn open_root(&self) -> Option<OpenFolder> {
        OpenFolder::open(&self.root, Access::List).ok()
    }

    /// Keeps the copy of each file that is gone or has other content, and gives their paths.
    fn keep_changed(&mut self, root: Option<&OpenFolder>, now: Seq) -> io::Result<Vec<PathBuf>> {
        let Some(copies) = &self.copies else { return Ok(Vec::new()) };
        let has_changed = |path: &PathBuf, copied: &mut Copied| {
            if stat(root, path).is_some_and(|stat| copied.seen.proves_unchanged(&stat)) {
                return false;
            }
            let Ok((source, seen)) = open(&self.root, path) else { return true };
            let is_alike = (seen.stamp.kind, seen.stamp.size) == (copied.seen.stamp.kind, copied.seen.stamp.size);
            let is_same = is_alike && copies.matches(copied.copy, source);
            if is_same {
                copied.seen = seen;
            }
            !is_same
        };
        let mut changed: Vec<_> = self.files.extract_if(.., has_changed).collect();
        changed.retain(|(path, old)| !self.extend(path, old, now));
        let Some(copies) = &self.copies else { return Ok(Vec::new()) };
        for (_, Copied { copy, seen }) in &changed {
            copies.keep(*copy, now)?;
            self.copied_bytes -= seen.stamp.size;
            self.kept_bytes += seen.stamp.size;
        }
        if !changed.is_empty() {
            copies.sync()?;
        }
        Ok(changed.into_iter().map(|(path, _)| path).collect())
    }

    /// Gives the file at `path` a copy that shares the `old` one's content, if it has only been appended to.
    fn extend(&mut self, path: &Path, old: &Copied, now: Seq) -> bool {
        let room = self.room().bytes;
        let (Some(copies), Ok((source, seen))) = (&mut self.copies, open(&self.root, path)) else { return false };
        let growth = seen.stamp.size.saturating_sub(old.seen.stamp.size);
        let are_files = [&old.seen, &seen].iter().all(|it| it.stamp.kind == Kind::File);
        if !are_files || old.seen.stamp.size < MIN_EXTENDED_BYTES || !(1..=room).contains(&growth) {
            return false;
        }
        let entry = Entry::bare(path.to_owned(), Kind::File, seen.stamp.mode);
        let Ok(Some(copy)) = copies.extend(old.copy, &entry, source.take(seen.stamp.size), now) else { return false };
        self.files.insert(path.to_owned(), Copied { copy, seen });
        self.copied_bytes += growth;
        true
    }

    /// The entries of each watched folder that has changed, or the folder itself if it can no longer be listed.
    fn new_in_folders(&mut self, root: Option<&OpenFolder>) -> BTreeSet<PathBuf> {
        let mut paths = BTreeSet::new();
        self.folders.retain(|path, seen| {
            let now = stat(root, path);
            if now.is_some_and(|now| seen.proves_unchanged(&now)) {
                return true;
            }
            let now = now.map(CachedStat::new).filter(|now| now.stamp.kind == Kind::Folder);
            // A folder that was empty may have become a cache. A folder that has copies keeps them even if it is marked.
            let mut below = self.files.range(path.clone()..).take_while(|(file, _)| file.starts_with(path));
            let is_cache = below.next().is_none() && exempt::by_marker(&self.root.join(path));
            let listing = now.filter(|_| !is_cache).and_then(|now| Some((now, self.root.join(path).read_dir().ok()?)));
            let Some((now, listing)) = listing else {
                paths.insert(path.clone());
                return false;
            };
            *seen = now;
            paths.extend(listing.flatten().map(|entry| path.join(entry.file_name())));
            true
        });
        paths
    }

    fn execute(&mut self, plan: Plan, now: Seq) {
        let Plan { copy, watch, mut too_large, mut unreadable, .. } = plan;
        if !watch.is_empty() {
            self.notifier.invalidate();
        }
        self.folders.extend(watch);
        for path in copy {
            match self.copy(&path, now).map_err(|error| error.kind()) {
                Ok(()) | Err(ErrorKind::NotFound) => {}
                Err(ErrorKind::PermissionDenied) => unreadable.push(path),
                // The store's disk may be full.
                Err(_) => too_large.push(path),
            }
        }
        if self.has_begun() {
            self.made_unreadable.append(&mut unreadable);
        }
        too_large.into_iter().chain(unreadable).for_each(|path| self.read_only.add(&self.root, path));
    }

    fn copy(&mut self, path: &Path, now: Seq) -> io::Result<()> {
        if self.files.contains_key(path) {
            return Ok(());
        }
        let (source, seen) = open(&self.root, path)?;
        // A file that this process found in place may have been there for an earlier process's events too.
        let since = (!self.has_begun()).then(|| seen.unchanged_since());
        let copies = match &mut self.copies {
            Some(copies) => copies,
            // The error is wrapped, so that the file counts as one that cannot be copied, and not as missing or
            // unreadable.
            none => {
                none.insert(PrivateCopies::create(&self.store, &self.session, &self.root).map_err(io::Error::other)?)
            }
        };
        let entry = Entry::bare(path.to_owned(), seen.stamp.kind, seen.stamp.mode);
        // A file that grows meanwhile must not outgrow the room that was counted for it.
        let limit = if entry.kind == Kind::File { seen.stamp.size } else { u64::MAX };
        let copy = copies.add(&entry, source.take(limit), now, since);
        self.files.insert(path.to_owned(), Copied { copy: copy.map_err(io::Error::other)?, seen });
        self.copied_bytes += seen.stamp.size;
        self.notifier.invalidate();
        Ok(())
    }
}

impl Drop for Backups {
    /// Discards the copies of files whose stamps show no change, which saves comparing their content later.
    fn drop(&mut self) {
        let Some(copies) = &self.copies else { return };
        let root = self.open_root();
        for (path, Copied { copy, seen }) in &self.files {
            if stat(root.as_ref(), path).is_some_and(|stat| seen.proves_unchanged(&stat)) {
                copies.discard(*copy);
            }
        }
    }
}

fn stat(root: Option<&OpenFolder>, path: &Path) -> Option<Stamp> {
    root?.stamp(if path == "" { Path::new(".") } else { path }).ok()
}

/// Opens a file or reads a link, and follows no link on the way. Anything else counts as not found.
fn open(root: &Path, path: &Path) -> io::Result<(Box<dyn Read>, CachedStat)> {
    let (folder, name) = within::parent(root, path, false)?;
    let seen = CachedStat::new(folder.stamp(name)?);
    Ok((within::open(&folder, name, &seen.stamp)?, seen))
}
