//! The paths that are read-only until the user approves a change, because they have no copy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rollbook_trace::workspace::Kind;

use crate::folder::Stamp;

/// Each path is a mount in the sandbox. Past this many, paths are replaced by the folders above them.
const MAX_PATHS: usize = 64;
/// The working folder itself replaces them only past this many, since no command could then write anything.
const MAX_TOP_PATHS: usize = 256;

/// The paths, relative to the working folder. None is below another. A folder that replaces several has no stamp.
#[derive(Default)]
pub(super) struct ReadOnly(BTreeMap<PathBuf, Option<Stamp>>);

impl ReadOnly {
    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }

    pub(super) fn covers(&self, path: &Path) -> bool {
        !self.0.is_empty() && path.ancestors().any(|above| self.0.contains_key(above))
    }

    /// Adds `path`, unless it is gone or is a link, which no sandbox can hold.
    pub(super) fn add(&mut self, root: &Path, path: PathBuf) {
        let stamp = Stamp::at(&root.join(&path)).ok();
        if stamp.is_some_and(|stamp| stamp.kind != Kind::Link) && !self.covers(&path) {
            self.insert(path, stamp);
        }
    }

    fn insert(&mut self, path: PathBuf, stamp: Option<Stamp>) {
        let below = self.0.range(path.clone()..).map(|(other, _)| other).take_while(|other| other.starts_with(&path));
        for other in below.cloned().collect::<Vec<_>>() {
            self.0.remove(&other);
        }
        self.0.insert(path, stamp);
    }

    /// Takes out those that are gone or have changed, and so may no longer be too large.
    pub(super) fn take_changed(&mut self, root: &Path) -> Vec<PathBuf> {
        let has_changed = |path: &PathBuf, stamp: &mut Option<Stamp>| {
            Stamp::at(&root.join(path)).map_or(true, |now| stamp.is_some_and(|stamp| stamp != now))
        };
        self.0.extract_if(.., has_changed).map(|(path, _)| path).collect()
    }

    /// Replaces paths by a folder above them until the list is short: the deepest first, and of those the fullest.
    pub(super) fn shorten(&mut self) {
        let deepest = self.paths().map(|path| path.components().count()).max().unwrap_or(0);
        for depth in (0..deepest).rev() {
            if self.0.len() <= if depth == 0 { MAX_TOP_PATHS } else { MAX_PATHS } {
                return;
            }
            let mut counts = BTreeMap::<PathBuf, usize>::new();
            for path in self.paths().filter(|path| path.components().count() > depth) {
                *counts.entry(path.components().take(depth).collect()).or_default() += 1;
            }
            let mut folders: Vec<_> = counts.into_iter().filter(|(_, count)| *count > 1).collect();
            folders.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
            for (folder, _) in folders {
                if self.0.len() > MAX_PATHS {
                    self.insert(folder, None);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ReadOnly;

    #[test]
    fn a_long_list_gives_way_to_its_fullest_folder() {
        let many = (0..100).map(|number| format!("app/media/{number}.mp4"));
        let paths = many.chain(["app/db/a", "app/db/b", "data"].map(String::from));
        let mut list = ReadOnly(paths.map(|path| (path.into(), None)).collect());
        list.shorten();
        assert_eq!(list.paths().collect::<Vec<_>>(), ["app/db/a", "app/db/b", "app/media", "data"]);
    }
}
