//! A real working folder, and what is known to be in it. The real scanner takes its snapshots.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;
use tempfile::TempDir;

use super::Bug;

/// Few names and few contents, so that both come back and a blob is named again after a crash. Two have the same size.
const NAMES: [&str; 3] = ["Makefile", "new", "src/notes"];
const CONTENTS: [&str; 4] = ["", "text\n", "note\n", "é output\n"];
/// It overrides whatever the user of this machine ignores everywhere.
const IGNORE_NOTHING: (&str, &str) = (".gitignore", "!*\n");

/// The content of each file.
pub(super) type Files = BTreeMap<&'static str, &'static str>;

/// A new folder, in memory where the system has such a place, since a sync costs nothing there.
pub(super) fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).expect("a temporary folder")
}

pub(super) struct Folder {
    pub(super) files: Files,
    /// What is on the disk. Most histories take no snapshot, so files are written only for one.
    written: Files,
    root: Option<TempDir>,
}

impl Default for Folder {
    fn default() -> Self {
        Self { files: [IGNORE_NOTHING].into(), written: Files::new(), root: None }
    }
}

impl Folder {
    pub(super) fn root(&mut self) -> &Path {
        self.root.get_or_insert_with(scratch).path()
    }

    pub(super) fn change(&mut self, rng: &mut Rng) {
        let name = NAMES[rng.usize(..NAMES.len())];
        match CONTENTS.get(rng.usize(..=CONTENTS.len())) {
            Some(content) => self.files.insert(name, content),
            None => self.files.remove(name),
        };
    }

    /// Brings the disk up to date, and says whether that changed anything.
    pub(super) fn write(&mut self, bug: Option<Bug>) -> bool {
        let root = self.root().to_owned();
        for (name, content) in self.files.iter().filter(|(name, content)| self.written.get(*name) != Some(content)) {
            let path = root.join(name);
            let folder = path.parent().expect("a folder");
            std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, content)).expect("a file");
        }
        let removed = self.written.keys().filter(|name| !self.files.contains_key(*name));
        for name in removed.filter(|_| bug != Some(Bug::MissedRemoval)) {
            std::fs::remove_file(root.join(name)).expect("a file");
        }
        std::mem::replace(&mut self.written, self.files.clone()) != self.files
    }
}
