//! Measures a file or a folder before any of it is copied, and stops as soon as it is known to be too large.

use std::path::{Path, PathBuf};

use rollbook_trace::workspace::Kind;

use super::Backups;
use crate::folder::{CachedStat, Stamp};
use crate::workspace::exempt;
use crate::workspace::scan::is_never_kept;

/// A folder with more parts that are too large is made read-only as a whole.
const MAX_LARGE_PARTS: usize = 4;
const MAX_DEPTH: usize = 64;

/// An amount of files, or the room for them. A folder counts as a file, since it costs a `stat` at each step too.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Size {
    pub(super) files: u64,
    pub(super) bytes: u64,
}

impl Size {
    pub(super) fn fits(self, room: Self) -> bool {
        self.files <= room.files && self.bytes <= room.bytes
    }
}

/// What is to be done with a path and all below it.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) copy: Vec<PathBuf>,
    pub(super) watch: Vec<(PathBuf, CachedStat)>,
    pub(super) too_large: Vec<PathBuf>,
    pub(super) unreadable: Vec<PathBuf>,
    /// The size of what is to be copied and watched.
    pub(super) size: Size,
}

impl Plan {
    pub(super) fn read_only(path: &Path) -> Self {
        Self { too_large: vec![path.to_owned()], ..Self::default() }
    }

    fn absorb(&mut self, part: Self) {
        self.copy.extend(part.copy);
        self.watch.extend(part.watch);
        self.too_large.extend(part.too_large);
        self.unreadable.extend(part.unreadable);
        self.size.files += part.size.files;
        self.size.bytes += part.size.bytes;
    }
}

pub(super) struct Survey<'a> {
    backups: &'a Backups,
    room: Size,
    /// How many more names may be looked at in folders. It bounds the work in a tree of any size.
    names_left: u64,
}

impl<'a> Survey<'a> {
    pub(super) fn new(backups: &'a Backups) -> Self {
        Self { backups, room: backups.room(), names_left: backups.limit.files.saturating_mul(20).max(10_000) }
    }

    /// `is_ignored` says that an ignore rule matches `path` itself.
    pub(super) fn plan(&mut self, path: &Path, is_ignored: bool) -> Plan {
        let whole = self.backups.root.join(path);
        let is_excluded = self.backups.excluded.iter().any(|excluded| whole.starts_with(excluded));
        if is_excluded || self.backups.tracks(path) || path.file_name().is_some_and(is_never_kept) {
            return Plan::default();
        }
        let Ok(seen) = Stamp::at(&whole).map(CachedStat::new) else { return Plan::default() };
        let size = Size { files: 1, bytes: seen.stamp.size };
        match seen.stamp.kind {
            kind if exempt::by_name(path, kind == Kind::Folder, is_ignored) => Plan::default(),
            Kind::Folder if self.backups.is_marked(path) => Plan::default(),
            Kind::Folder => self.folder(path, seen).unwrap_or_else(|| Plan::read_only(path)),
            Kind::File if !size.fits(self.room) => Plan::read_only(path),
            Kind::File | Kind::Link => Plan { copy: vec![path.to_owned()], size, ..Plan::default() },
            _ => Plan::default(),
        }
    }

    /// `None` if it is too large as a whole.
    fn folder(&mut self, path: &Path, seen: CachedStat) -> Option<Plan> {
        if self.names_left == 0 || path.components().count() > MAX_DEPTH {
            return None;
        }
        let Ok(listing) = self.backups.root.join(path).read_dir() else {
            return Some(Plan { unreadable: vec![path.to_owned()], ..Plan::default() });
        };
        let size = Size { files: 1, bytes: 0 };
        let mut plan = Plan { watch: vec![(path.to_owned(), seen)], size, ..Plan::default() };
        for entry in listing {
            self.names_left = self.names_left.checked_sub(1)?;
            plan.absorb(self.plan(&path.join(entry.ok()?.file_name()), false));
            if !plan.size.fits(self.room) || plan.too_large.len() > MAX_LARGE_PARTS {
                return None;
            }
        }
        Some(plan)
    }
}
