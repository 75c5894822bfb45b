//! The files among build output that no build makes: those that Git tracks, and secrets such as `dist/prod.env`.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::files::{entries, git_folders, is_repository, read_start};
use crate::git_index;
use crate::secret_file::has_secret_name;

const MAX_INDEX_BYTES: u64 = 256 << 20;
/// How many names at the top of a folder of output are looked at for secrets.
const MAX_NAMES: usize = 1_000;

pub(super) struct NotOutput {
    root: PathBuf,
    /// What Git tracked when this was first asked, by paths from the root.
    tracked: OnceCell<BTreeSet<PathBuf>>,
}

impl NotOutput {
    pub(super) fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), tracked: OnceCell::new() }
    }

    /// Those at or below `exempt`, which is a path from the root.
    pub(super) fn within(&self, exempt: &Path) -> BTreeSet<PathBuf> {
        let tracked = self.tracked.get_or_init(|| tracked_files(&self.root).unwrap_or_default());
        let tracked = tracked.range(exempt.to_owned()..).take_while(|path| path.starts_with(exempt)).cloned();
        let at_top = entries(&self.root.join(exempt)).take(MAX_NAMES).map(|entry| exempt.join(entry.file_name()));
        tracked.chain(at_top.filter(|path| has_secret_name(path))).collect()
    }
}

fn tracked_files(root: &Path) -> Option<BTreeSet<PathBuf>> {
    let top = root.ancestors().find(|folder| is_repository(folder))?;
    let root_from_top = root.strip_prefix(top).ok()?;
    let repository = git_folders(top).into_iter().next().unwrap_or_else(|| top.join(".git"));
    let index = read_start(&repository.join("index"), MAX_INDEX_BYTES).ok()?;
    let from_root = |path: PathBuf| Some(path.strip_prefix(root_from_top).ok()?.to_owned());
    // The index is the project's own file, and must not lead out of it.
    let is_plain = |path: &PathBuf| path.components().all(|part| matches!(part, std::path::Component::Normal(_)));
    Some(git_index::paths(&index).into_iter().filter(is_plain).filter_map(from_root).collect())
}
