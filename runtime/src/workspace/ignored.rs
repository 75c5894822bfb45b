//! Reads the files of ignore rules that apply to the working folder, with or without a repository.

use std::path::{Path, PathBuf};

use ignore::gitignore::gitconfig_excludes_path;

use crate::files::{is_repository, read_start};
use crate::folder::{CachedStat, Stamp};
use crate::gitignore::{IGNORE_FILE, Ignores};

const MAX_BYTES: u64 = 1 << 20;

/// A file of rules as it was read. One that is missing has no text.
#[derive(Default)]
pub(super) struct RuleFile {
    pub(super) seen: Option<CachedStat>,
    pub(super) text: String,
}

impl RuleFile {
    pub(super) fn read(path: &Path) -> Self {
        let seen = Stamp::of_target(path).ok().map(CachedStat::new);
        let bytes = seen.and_then(|_| read_start(path, MAX_BYTES).ok()).unwrap_or_default();
        Self { seen, text: String::from_utf8_lossy(&bytes).into_owned() }
    }

    pub(super) fn is_current(&self, path: &Path) -> bool {
        match (&self.seen, Stamp::of_target(path)) {
            (Some(seen), Ok(now)) => seen.proves_unchanged(&now),
            (seen, now) => seen.is_none() && now.is_err(),
        }
    }
}

/// The rules from outside the working folder: the user's own, the repository's, and those of the folders above.
pub(super) struct OuterRules {
    root: PathBuf,
    /// Each file, weakest first, with the folder that it applies from.
    files: Vec<(PathBuf, PathBuf, RuleFile)>,
}

impl OuterRules {
    pub(super) fn of(root: &Path) -> Self {
        let top = root.ancestors().find(|folder| is_repository(folder)).unwrap_or(root);
        let mut above: Vec<_> = root.ancestors().skip(1).filter(|folder| folder.starts_with(top)).collect();
        above.reverse();
        let general = gitconfig_excludes_path().into_iter().chain([top.join(".git/info/exclude")]).map(|it| (it, top));
        let files = general.chain(above.into_iter().map(|folder| (folder.join(IGNORE_FILE), folder)));
        let files = files.map(|(path, folder)| (path, folder.to_owned(), RuleFile::default())).collect();
        Self { root: root.to_owned(), files }
    }

    /// Reads what has changed, and says whether any rule did.
    pub(super) fn refresh(&mut self) -> bool {
        let mut changed = false;
        for (path, _, file) in self.files.iter_mut().filter(|(path, _, file)| !file.is_current(path)) {
            let old = std::mem::replace(file, RuleFile::read(path));
            changed |= old.text != file.text;
        }
        changed
    }

    /// A working folder that the repository around it ignores is no part of that repository, and takes no rule from it.
    pub(super) fn ignores(&self) -> Ignores {
        let all = self.files.iter().fold(Ignores::default(), |all, (_, folder, file)| all.with(folder, &file.text));
        let is_ignored = |path: &Path| all.above(path).covers(path, true);
        if self.root.ancestors().any(is_ignored) { Ignores::default() } else { all }
    }
}
