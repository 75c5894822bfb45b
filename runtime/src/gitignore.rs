//! Git's ignore rules, matched without running Git.

use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

pub(crate) const IGNORE_FILE: &str = ".gitignore";

/// The rules in force in one folder, the weakest file first. The last file that has a verdict wins.
#[derive(Clone, Default)]
pub(crate) struct Ignores(Vec<Arc<Gitignore>>);

impl Ignores {
    pub(crate) fn covers(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    /// These rules, followed by those in `text`, which apply from `folder` down.
    pub(crate) fn with(&self, folder: &Path, text: &str) -> Self {
        let mut all = self.clone();
        if !text.is_empty() {
            let mut builder = GitignoreBuilder::new(folder);
            for line in text.trim_start_matches('\u{feff}').lines() {
                // Git also skips a pattern that it cannot parse.
                _ = builder.add_line(None, line);
            }
            all.0.extend(builder.build().ok().map(Arc::new));
        }
        all
    }

    /// Only the rules that come from the folders above `path`.
    pub(crate) fn above(&self, path: &Path) -> Self {
        Self(self.0.iter().filter(|rules| rules.path() != path && path.starts_with(rules.path())).cloned().collect())
    }
}
