//! Finds the few of many paths that may exist, without a system call for each.
//!
//! Nearly all of the places for credentials are missing, and they are looked up before every command. One listing of a
//! home rules most of them out, and a missing folder rules out all that would be in it. Nothing is remembered from one
//! search to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use crate::folder::is_missing;

/// A listing costs about as much as looking up this many names.
const MIN_NAMES_TO_LIST: usize = 16;
/// In a larger folder the names are looked up one by one.
const MAX_LISTED: usize = 500;

/// Absolute paths, by their parts.
#[derive(Default)]
pub(super) struct NameTree {
    /// The paths that end here, as they were spelt.
    paths: Vec<PathBuf>,
    /// The last part in lower case, if a listing would be sure to show it as that.
    listed_as: Option<OsString>,
    children: BTreeMap<OsString, NameTree>,
}

impl NameTree {
    pub(super) fn of<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Self {
        let mut tree = Self::default();
        for path in paths {
            let end = path.components().fold(&mut tree, |above, part| {
                let new = || Self { listed_as: listed_as(part), ..Self::default() };
                above.children.entry(part.as_os_str().to_owned()).or_insert_with(new)
            });
            end.paths.push(path.clone());
        }
        tree
    }

    /// Every path that exists now, and perhaps some that do not.
    pub(super) fn candidates(&self) -> BTreeSet<&OsStr> {
        let mut found = BTreeSet::new();
        self.search(Path::new(""), &mut found);
        found
    }

    fn search<'a>(&'a self, here: &Path, found: &mut BTreeSet<&'a OsStr>) {
        let is_worth_a_look = self.listed_as.is_some() && self.children.len() > 1;
        if is_worth_a_look && here.symlink_metadata().is_err_and(|error| is_missing(&error)) {
            return;
        }
        found.extend(self.paths.iter().map(|path| path.as_os_str()));
        let names = (self.children.len() >= MIN_NAMES_TO_LIST).then(|| names_in(here)).flatten();
        for (name, child) in &self.children {
            if names.as_ref().zip(child.listed_as.as_ref()).is_none_or(|(names, name)| names.contains(name)) {
                child.search(&here.join(name), found);
            }
        }
    }
}

/// A file system may take a name in any case, in another Unicode form, or on Windows shortened or with a padded end.
fn listed_as(part: Component<'_>) -> Option<OsString> {
    let Component::Normal(name) = part else { return None };
    let is_plain = |name: &str| name.is_ascii() && !name.contains(['~', ':']) && !name.ends_with(['.', ' ']);
    name.to_str().is_some_and(is_plain).then(|| name.to_ascii_lowercase())
}

/// All the names in `folder`, in lower case. `None` if they cannot all be read, or are too many.
fn names_in(folder: &Path) -> Option<BTreeSet<OsString>> {
    let entries = folder.read_dir().ok()?.take(MAX_LISTED + 1);
    let names: Vec<_> =
        entries.map(|entry| Some(entry.ok()?.file_name().to_ascii_lowercase())).collect::<Option<_>>()?;
    (names.len() <= MAX_LISTED).then(|| names.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn every_path_that_exists_is_a_candidate_in_a_small_folder_and_in_a_crowded_one() {
        for others in [0, MAX_LISTED] {
            let folder = tempfile::tempdir().unwrap();
            let top = folder.path();
            fs::create_dir(top.join("Folder")).unwrap();
            let files = ["Folder/a".to_owned(), "zoë".into()].into_iter().chain((0..others).map(|it| it.to_string()));
            files.for_each(|name| fs::write(top.join(name), "").unwrap());
            let present = ["Folder", "Folder/", "Folder/a", "Folder/../zoë", "zoë", "later"].map(|name| top.join(name));
            let missing: Vec<_> = (0..40).map(|number| top.join(format!("gone{}/{number}", number / 2))).collect();
            let tree = NameTree::of(present.iter().chain(&missing));
            tree.candidates();
            fs::write(top.join("later"), "").unwrap();
            assert_eq!(tree.candidates(), present.iter().map(|path| path.as_os_str()).collect());
        }
    }
}
