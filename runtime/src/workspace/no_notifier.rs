//! Stands in for the notifier on a system without inotify, where each file is checked at each step.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// It only decides when the notifier is asked.
pub(super) const MIN_FILES_TO_WATCH: usize = 200;

#[derive(Default)]
pub(super) struct Notifier;

impl Notifier {
    pub(super) fn is_quiet(&mut self, _matters: impl Fn(&Path) -> bool) -> bool {
        false
    }

    pub(super) fn take_events(&mut self) -> Option<BTreeSet<PathBuf>> {
        None
    }

    pub(super) fn invalidate(&mut self) {}

    pub(super) fn watch(&mut self, _root: &Path, _folders: BTreeSet<PathBuf>) {}

    pub(super) fn add(&mut self, _root: &Path, _folder: &Path) -> bool {
        false
    }
}
